"""Sums of samples, from which every estimate of prediction is a quotient, and the simulation that makes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from torchmc import engines
from torchmc.engines import sampler
from torchmc.engines.records import COUNT, TOTAL, WEIGHT, Batch, Behavior, World
from torchmc.estimators import Estimator
from torchmc.parallel import split

_STEPS_A_LAUNCH = {"numba": 2**28, "torch": 2**24, "triton": 2**34}  # at most; Ctrl-C waits for a launch to end


class Quotient(NamedTuple):
    total: np.ndarray
    weight: np.ndarray

    def estimate(self) -> np.ndarray:
        """NaN where there is no weight, and so no total."""
        with np.errstate(all="ignore"):
            return self.total / self.weight


@dataclass
class Sums:
    """For each row of a batch."""

    q: Quotient  # [rows, S, A]
    count: np.ndarray  # [rows, S, A]
    cut_at: np.ndarray  # [rows, S]
    steps: np.ndarray  # [rows]
    sum_states: Callable[[], Quotient]

    @cached_property
    def v(self) -> Quotient:
        """[rows, S]. Summed on first use, since on a large table that takes as long as many episodes."""
        return self.sum_states()


class Source(Protocol):
    """Episodes that can be gone over again: simulated, or logged."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def first_visit(self) -> bool: ...

    @property
    def gamma(self) -> float: ...

    @property
    def longest(self) -> int: ...

    def sums(self, key: np.ndarray, begin: np.ndarray, end: np.ndarray, tail: np.ndarray | None) -> Sums:
        """Over episodes [begin, end) of each row. `tail` [rows, S] values the state where an episode was cut."""

    def without_rewards(self) -> "Source": ...


def reach(source: Source) -> float:
    """The discounted number of steps, at most, whose return includes one cut episode's tail."""
    return source.longest if source.gamma == 1 else (1 - source.gamma**source.longest) / (1 - source.gamma)


@dataclass(frozen=True)
class Simulated:
    choice: engines.Choice
    world: World
    behavior: Behavior
    estimator: Estimator
    first_visit: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.world.states, self.world.actions

    @property
    def gamma(self) -> float:
        return self.world.gamma

    @property
    def longest(self) -> int:
        return self.world.cap

    def without_rewards(self) -> "Simulated":
        return replace(self, world=sampler.without_rewards(self.world, self.choice))

    def sums(self, key: np.ndarray, begin: np.ndarray, end: np.ndarray, tail: np.ndarray | None) -> Sums:
        size = max(1, _STEPS_A_LAUNCH[self.choice.name] // self.world.cap)
        longest = int((end - begin).max())
        blocks = []
        for rows in split(len(key), -(-len(key) * min(size, longest) // size)):
            block: list[np.ndarray] = []
            for done in range(0, longest, size):
                first = np.minimum(begin[rows] + done, end[rows])
                part = self._tally(
                    key[rows], first, np.minimum(first + size, end[rows]), None if tail is None else tail[rows]
                )
                block = [np.add(old, new, out=old) for old, new in zip(block, part)] if block else part
            blocks.append(block)
        planes, cut_at, steps = blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(*blocks))
        planes = planes.reshape(len(key), -1, *self.shape, 3)
        pairs = planes.sum(1) if self.first_visit else planes[:, 0]
        column = WEIGHT if self.estimator.weighted else COUNT

        def sum_states() -> Quotient:
            rho = engines.on_host(self.behavior.ratio).reshape(self.shape)
            factors = rho, rho if self.estimator.weighted else np.ones_like(rho)
            return Quotient(
                *(np.einsum("rsa,sa->rs", planes[:, 0, ..., c], f) for c, f in zip((TOTAL, column), factors))
            )

        return Sums(Quotient(pairs[..., TOTAL], pairs[..., column]), pairs[..., COUNT], cut_at, steps, sum_states)

    def _tally(self, key: np.ndarray, begin: np.ndarray, end: np.ndarray, tail: np.ndarray | None) -> list[np.ndarray]:
        batch = Batch(*map(self.choice.put, (key, begin, end)))
        tails = None if tail is None else self.choice.put(tail)
        tally = self.choice.engine.tally(self.world, self.behavior, self.estimator, batch, tails, self.first_visit)
        return list(map(engines.on_host, tally))
