"""Users' arrays and lists as checked tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc.errors import InputError

SUM_TOLERANCE = 1e-5  # float32 rows and probabilities printed to six places are within it


def as_floats(name: str, values: Any) -> Tensor:
    """A float64 tensor on the CPU, which may share the caller's memory."""
    if isinstance(values, Tensor):
        return values.detach().to("cpu", torch.float64)
    try:
        return torch.from_numpy(np.require(values, np.float64, ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None


def as_array(values: Any) -> np.ndarray:
    """Of whatever kind the values are: numbers, flags or text."""
    if isinstance(values, Tensor):
        return (as_floats("A tensor", values) if values.is_floating_point() else values.cpu()).numpy()
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("The rows of an array must be equally long. Pad them, or lay them end to end.") from None


def shaped(name: str, values: Any, shape: tuple[int, ...], axes: str) -> Tensor:
    table = as_floats(name, values)
    if table.shape != shape:
        raise InputError(f"{name} has shape {list(table.shape)}, but must be {axes} = {list(shape)}.")
    return table


def first_true(mask: Tensor) -> list[int] | None:
    """The index of the first True, if there is one."""
    flat = mask.cpu().numpy()
    return [int(i) for i in np.unravel_index(flat.argmax(), flat.shape)] if flat.any() else None
