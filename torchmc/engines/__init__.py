"""Three engines over one set of rules. Each is a module with `tally`, `rollout` and `learn`."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchmc.engines.records import Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.errors import InputError, check_choice
from torchmc.estimators import Estimator

ENGINES = ("auto", "torch", "numba", "triton")
_EPISODES_TO_FILL_A_GPU = 8192
_EPISODES_TO_REPAY_A_GPU = 2**20  # starting CUDA takes a second or so


class Engine(Protocol):
    def tally(
        self, world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: Tensor | None, first: bool, /
    ) -> Tally:
        """Play a batch and sum its samples. `tail` [rows, S] values a cut episode's last state; None makes it 0."""

    def rollout(self, world: World, limits: Tensor, key: int, begin: int, end: int, /) -> list[Played]:
        """Play episodes [begin, end) of one run and keep them, in pieces."""

    def learn(self, world: World, method: Method, rounds: Rounds, runs: Runs, /) -> None:
        """Take every run through some rounds of control."""


class Choice(NamedTuple):
    name: str
    device: torch.device

    @property
    def engine(self) -> Engine:
        return import_module(f"torchmc.engines.{self.name}_engine")  # type: ignore[return-value]


def choose(engine: str, device: str | torch.device, *, at_once: int, episodes: int) -> Choice:
    """Settle "auto". `at_once` is how many of the `episodes` can be played side by side."""
    check_choice("engine", engine, ENGINES)
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    has_triton = engine in ("auto", "triton") and device != "cpu" and torch.cuda.is_available() and find_spec("triton")
    if device == "auto":
        wide = at_once >= _EPISODES_TO_FILL_A_GPU and episodes >= _EPISODES_TO_REPAY_A_GPU
        device = "cuda" if has_triton and (wide or engine == "triton") else "cpu"
    place = _device(device)
    if engine == "auto":
        engine = "numba" if place.type == "cpu" else "triton" if has_triton else "torch"
    if engine == "numba" and place.type != "cpu":
        raise InputError("engine=numba runs on the CPU. Use device=cpu, or engine=auto.")
    if engine == "triton" and not find_spec("triton"):
        raise InputError("engine=triton needs Triton: pip install triton. Or use engine=auto.")
    if engine == "triton" and place.type == "cpu" and not interpreted:
        raise InputError("engine=triton needs a CUDA GPU (or TRITON_INTERPRET=1, to debug). Use engine=auto.")
    return Choice(engine, place)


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
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdigit()):
        raise InputError(f"device is {name!r}, but must be auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}, but PyTorch finds no such CUDA GPU here. Use device=cpu or device=auto.")
    return torch.device(name)
