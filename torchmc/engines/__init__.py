"""Three engines over one set of rules. Each is a module with `tally`, `rollout` and `learn`."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torchmc.engines.records import Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.errors import InputError, check_choice
from torchmc.estimators import Estimator
from torchmc.parallel import threads

ENGINES = ("auto", "torch", "numba", "triton")
CPU = torch.device("cpu")
ROUND_TO_FILL_WARPS = 256  # on a GPU, a round this large is shared by several warps; a smaller one gets one
# What a GPU needs to beat each thread of the CPU, taking a warp at 2 million steps a second and a thread at 100.
_EPISODES_AT_ONCE = 2048
_STEPS_TO_REPAY_A_LAUNCH = 2**18
_STEPS_TO_REPAY_STARTING_CUDA = 2**27
_STEPS_AN_EPISODE = 50  # a guess


class Engine(Protocol):
    def tally(
        self, world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: Any, first_visit: bool, /
    ) -> Tally:
        """Play a batch and sum its samples. `tail` [rows, S] values a cut episode's last state; None makes it 0."""

    def rollout(self, world: World, limits: Any, key: int, begin: int, end: int, /) -> list[Played]:
        """Play episodes [begin, end) of one run and keep them, in pieces."""

    def learn(self, world: World, method: Method, rounds: Rounds, runs: Runs, /) -> None:
        """Take every run through some rounds of control."""


class Choice(NamedTuple):
    name: str
    device: torch.device

    @property
    def engine(self) -> Engine:
        return _engine(self.name)

    def put(self, array: np.ndarray) -> Any:
        """An array as the engine takes it: as it is for Numba, else as a tensor on the device."""
        return array if self.name == "numba" else torch.from_numpy(array).to(self.device)


def on_host(table: np.ndarray | Tensor) -> np.ndarray:
    """The reverse of `Choice.put`. It may share the table's memory."""
    return table if isinstance(table, np.ndarray) else table.cpu().numpy()


@cache
def _engine(name: str) -> Any:
    return import_module(f"torchmc.engines.{name}_engine")


def choose(engine: str, device: str | torch.device, *, at_once: int, episodes: int) -> Choice:
    """Settle "auto". `at_once` is how many of the `episodes` can be played side by side."""
    check_choice("engine", engine, ENGINES)
    if device == "auto":
        wanted = engine == "triton" or (engine == "auto" and _gpu_is_quicker(at_once, episodes))
        device = "cuda" if wanted and torch.cuda.is_available() and find_spec("triton") else "cpu"
    place = _device(device)
    if engine == "auto":
        engine = "numba" if place.type == "cpu" else "triton" if find_spec("triton") else "torch"
    if engine == "numba" and place.type != "cpu":
        raise InputError("engine=numba runs on the CPU. Use device=cpu, or engine=auto.")
    if engine == "triton" and not find_spec("triton"):
        raise InputError("engine=triton needs Triton: pip install triton. Or use engine=auto.")
    if engine == "triton" and place.type == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError("engine=triton needs a CUDA GPU (or TRITON_INTERPRET=1, to debug). Use engine=auto.")
    return Choice(engine, place)


def _gpu_is_quicker(at_once: int, episodes: int) -> bool:
    least_steps = _STEPS_TO_REPAY_A_LAUNCH if torch.cuda.is_initialized() else _STEPS_TO_REPAY_STARTING_CUDA
    return at_once >= _EPISODES_AT_ONCE * threads() and episodes * _STEPS_AN_EPISODE >= least_steps * threads()


def check_memory(needed: int, device: torch.device, what: str) -> None:
    if needed < 2**28:
        return
    if device.type == "cuda":
        room = torch.cuda.mem_get_info(device)[1]
    elif hasattr(os, "sysconf"):
        room = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    else:
        return
    if needed > room:
        raise InputError(
            f"{what} need about {needed / 1e9:,.1f} GB, but the {device.type} has {room / 1e9:,.1f} GB. Ask for fewer."
        )


def _device(name: str | torch.device) -> torch.device:
    if name == "cpu":
        return CPU
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdigit()):
        raise InputError(f"device is {name!r}, but must be auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}, but PyTorch finds no such CUDA GPU here. Use device=cpu or device=auto.")
    return torch.device(name)
