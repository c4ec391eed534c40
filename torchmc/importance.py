"""Importance sampling on its own: the mean of h under one distribution, from samples of another."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmc.arrays import SUM_TOLERANCE, as_floats, first_true, shaped
from torchmc.errors import InputError
from torchmc.offline.estimators import apply
from torchmc.offline.policies import log_ratio
from torchmc.offline.steps import Steps


class Sampled(NamedTuple):
    value: float | None
    variance: float | None  # of the estimate
    stderr: float | None
    ess: float


def estimate(h: Any, target: Any, proposal: Any, *, weighted: bool = False) -> Sampled:
    """From h(x) and the two densities at each sample x: MEAN w h, or SUM w h / SUM w, with w = target / proposal."""
    h, target, proposal = _aligned(h, target=target, proposal=proposal)
    if (at := first_true(proposal == 0)) is not None:
        raise InputError(
            f"proposal[{at[0]}] is 0, but a sample was drawn there. Give the density that it was drawn from."
        )
    steps = Steps(h.numpy(), log_ratio(target.numpy(), proposal.numpy()), np.ones(len(h), np.int64), 1.0)
    value, stderr = apply("weighted" if weighted else "ordinary", steps)
    return Sampled(
        value, None if stderr is None else stderr**2, stderr, float(np.nan_to_num(1 / (steps.shares @ steps.shares)))
    )


def variance(h: Any, target: Any, proposal: Any) -> float:
    """The exact variance of one sample of the ordinary estimate, for distributions over the same finite set."""
    h, target, proposal = _aligned(h, target=target, proposal=proposal)
    for name, distribution in ("target", target), ("proposal", proposal):
        if abs(distribution.sum() - 1) > SUM_TOLERANCE:
            raise InputError(f"{name} sums to {distribution.sum():.10g}, but must be a distribution.")
    if (at := first_true((h * target != 0) & (proposal == 0))) is not None:
        raise InputError(f"proposal[{at[0]}] is 0 where h x target is not, so the estimate would be biased. Raise it.")
    return float(torch.where(proposal > 0, proposal * (h * target / proposal - h @ target) ** 2, 0).sum())


def optimal_proposal(h: Any, target: Any) -> Tensor:
    """The proposal of least variance: in proportion to |h| x target. If that is 0 everywhere, the target."""
    h, target = _aligned(h, target=target)
    best = h.abs() * target if (h * target).any() else target
    return best / best.sum()


def _aligned(h: Any, **densities: Any) -> list[Tensor]:
    h = as_floats("h", h)
    if h.ndim != 1 or not len(h) or not h.isfinite().all():
        raise InputError("h must be a flat list of finite numbers.")
    tables = [shaped(name, values, h.shape, "as h") for name, values in densities.items()]
    for name, table in zip(densities, tables):
        if (at := first_true(~((table >= 0) & table.isfinite()))) is not None:
            raise InputError(f"{name}[{at[0]}] is {table[at[0]]}, but a density is finite and at least 0.")
    return [table.contiguous() for table in (h, *tables)]
