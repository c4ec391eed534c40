"""A finite Markov decision process as outcome tables."""

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchmc.arrays import SUM_TOLERANCE, as_floats, first_true, shaped
from torchmc.errors import InputError, check_count, check_number
from torchmc.labels import Labels
from torchmc.layout import Layout

DEFAULT_MAX_STEPS = 1000
MOST_STEPS = 10_000_000
MOST_OUTCOMES = 250_000_000  # the sampler's 32-bit indices reach four times as far
LARGEST_REWARD = 1e100  # squares of weighted returns must stay finite

T = TypeVar("T")


def check_size(states: int, actions: int, outcomes: int) -> None:
    if states * actions * outcomes > MOST_OUTCOMES:
        raise InputError(
            f"{states:,} states x {actions:,} actions x {outcomes:,} outcomes is past the limit of "
            f"{MOST_OUTCOMES:,} table entries. Use a smaller model."
        )


def check_cap(max_steps: int | None) -> int:
    return DEFAULT_MAX_STEPS if max_steps is None else check_count("max_steps", max_steps, high=MOST_STEPS)


class MDP:
    """S states, A actions, and up to K outcomes for each pair. Treat the tables as read-only.

    `next_state`, `prob`, `reward` and `terminated` are [S, A, K]; `start` is [S] and `allowed` [S, A]. The rows of
    pairs that are not allowed, and of terminal states, may be left as zeros. `max_steps` is a safety limit on a
    simulated episode and no part of the task. `policies` are named [S, A] tables that come with the model.
    """

    def __init__(
        self,
        *,
        next_state: Any,
        prob: Any,
        reward: Any,
        terminated: Any,
        start: Any,
        gamma: float,
        max_steps: int | None = None,
        allowed: Any = None,
        states: Sequence[object] | None = None,
        actions: Sequence[object] | None = None,
        policies: Mapping[str, Any] | None = None,
        layout: Layout | None = None,
    ) -> None:
        self.gamma = check_number("gamma", gamma, 0, 1)
        self.max_steps = check_cap(max_steps)
        if len(getattr(prob, "shape", ())) == 3:
            check_size(*prob.shape)
        prob = as_floats("prob", prob)
        if prob.ndim != 3 or not prob.numel():
            raise InputError(f"prob has shape {list(prob.shape)}, but must be [states, actions, outcomes].")
        size = prob.shape
        self.states = _labels("states", states, size[0])
        self.actions = _labels("actions", actions, size[1])
        self.policies = {name: as_floats(name, table) for name, table in (policies or {}).items()}
        self.layout = layout
        self.allowed = _flags("allowed", torch.ones(size[:2]) if allowed is None else allowed, size[:2], "[S, A]")
        self.start = self._checked_start(shaped("start", start, size[:1], "[S]"))
        self.prob = torch.where(self.allowed[..., None], prob, 0.0).contiguous()
        self._refuse(~(self.prob >= 0), "a probability of {}", self.prob, "Probabilities lie between 0 and 1.")
        self.terminated = _flags("terminated", terminated, size, "[S, A, K]")
        self.reward = self._checked_reward(shaped("reward", reward, size, "[S, A, K]"))
        self.next_state = self._checked_next_state(shaped("next_state", next_state, size, "[S, A, K]"))
        self.terminal = self._find_terminal()
        self._close_rows()
        self._derived: dict[object, Any] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def __repr__(self) -> str:
        states, actions, outcomes = self.prob.shape
        return f"MDP({states=}, {actions=}, {outcomes=}, gamma={self.gamma}, max_steps={self.max_steps})"

    def replace(self, *, gamma: float | None = None, max_steps: int | None = None, start: Any = None) -> "MDP":
        """The same tables with another discount, step cap or start distribution."""
        other = copy.copy(self)
        other.gamma = self.gamma if gamma is None else check_number("gamma", gamma, 0, 1)
        other.max_steps = self.max_steps if max_steps is None else check_cap(max_steps)
        if start is not None:
            other.start = self._checked_start(shaped("start", start, self.shape[:1], "[S]"))
            other.terminal, other._derived = other._find_terminal(), {}
        return other

    def derived(self, build: Callable[..., T], *arguments: object) -> T:
        """`build(self, *arguments)`, computed once. It may not depend on gamma or the step cap."""
        key = build, arguments
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        return self._derived[key]

    def fingerprint(self) -> str:
        """Equal for models that play the same episodes and give them the same returns."""
        return hashlib.sha256(repr(self).encode() + self.derived(MDP._digest_of_tables)).hexdigest()

    def _digest_of_tables(self) -> bytes:
        digest = hashlib.sha256()
        for table in self.next_state, self.prob, self.reward, self.terminated, self.start, self.allowed:
            digest.update(np.ascontiguousarray(table).data)
        return digest.digest()

    @classmethod
    def from_dense(
        cls, P: Any, R: Any, *, gamma: float, start: Any = None, terminal: Any = None, **options: Any
    ) -> "MDP":
        """From P [S, A, S] and R, which is [S, A, S], [S, A] or [S] (paid on leaving a state).

        Entering a `terminal` state (a mask, or a list of states) ends the episode; by default those are the states
        that only return to themselves, for no reward. `start` defaults to uniform on the others.
        """
        from torchmc.envs.arrays import from_dense

        return from_dense(P, R, gamma=gamma, start=start, terminal=terminal, **options)

    @classmethod
    def from_gymnasium(cls, env: Any, *, gamma: float = 0.99, max_steps: int | None = None, **kwargs: Any) -> "MDP":
        """From a Gymnasium environment that publishes its table `P`, or from its id and arguments."""
        from torchmc.envs.gym import from_gymnasium

        return from_gymnasium(env, gamma=gamma, max_steps=max_steps, **kwargs)

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> "MDP":
        """From a table of transitions (CSV, Parquet) or an `.npz` of arrays. Options are those of `envs.file`."""
        from torchmc.envs.files import file

        return file(path, **options)

    def save(self, path: str | Path) -> None:
        """As an `.npz` that `load` reads."""
        from torchmc.envs.files import save

        save(self, path)

    def _refuse(self, bad: Tensor, what: str, values: Tensor, remedy: str) -> None:
        if (at := first_true(bad)) is not None:
            found = what.format(f"{values[tuple(at)].item():.10g}")
            raise InputError(f"State {self.states[at[0]]}, action {self.actions[at[1]]} has {found}. {remedy}")

    def _checked_start(self, start: Tensor) -> Tensor:
        if (at := first_true(~(start >= 0))) is not None:
            raise InputError(f"start gives state {self.states[at[0]]} a probability of {start[at[0]]}; use 0 to 1.")
        if not abs(start.sum() - 1) <= SUM_TOLERANCE:
            raise InputError(f"start sums to {start.sum():.10g}. It is a probability for each state, and sums to 1.")
        return start / start.sum()

    def _checked_reward(self, reward: Tensor) -> Tensor:
        reward = torch.where(self.allowed[..., None], reward, 0.0).contiguous()
        remedy = f"Rewards are finite, and at most {LARGEST_REWARD:g} in size; forbid an action with `allowed`."
        self._refuse(~(reward.abs() <= LARGEST_REWARD), "a reward of {}", reward, remedy)
        return reward

    def _checked_next_state(self, next_state: Tensor) -> Tensor:
        next_state = torch.where(self.prob > 0, next_state, 0.0)
        whole = next_state.clamp(0, len(self.states) - 1).to(torch.int32).contiguous()
        remedy = f"States are whole numbers from 0 to {len(self.states) - 1}."
        self._refuse(whole != next_state, "the next state {}", next_state, remedy)
        return whole

    def _find_terminal(self) -> Tensor:
        """[S]: the states that are no start and are entered, but only by terminating outcomes."""
        terminal = np.zeros(len(self.states), bool)
        next_state = self.next_state.numpy()
        ends = self.terminated.numpy()
        possible = self.prob.numpy() > 0
        terminal[next_state[possible & ends]] = True
        terminal[next_state[possible & ~ends]] = False
        return torch.from_numpy(terminal) & (self.start == 0)

    def _close_rows(self) -> None:
        """Check that each row is a distribution. An empty row of a terminal state becomes a free exit."""
        self.allowed |= (self.terminal & ~self.allowed.any(1))[:, None]
        if (at := first_true(~self.allowed.any(1))) is not None:
            raise InputError(
                f"State {self.states[at[0]]} has no allowed action. Allow one, or mark every outcome that enters "
                "it as terminated."
            )
        state, action = (self.allowed & self.terminal[:, None] & (self.prob.sum(-1) == 0)).nonzero().unbind(1)
        self.prob[state, action, 0], self.reward[state, action, 0] = 1.0, 0.0
        self.next_state[state, action, 0] = state.int()
        self.terminated[state, action, 0] = True
        total = self.prob.sum(-1)
        off = self.allowed & ~((total - 1).abs() <= SUM_TOLERANCE)
        self._refuse(off, "probabilities that sum to {}", total, "Make them sum to 1, or do not allow the action.")
        self.prob /= torch.where(self.allowed, total, 1.0)[..., None]


def _flags(name: str, values: Any, shape: tuple[int, ...], axes: str) -> Tensor:
    flags = shaped(name, values, shape, axes)
    if (at := first_true((flags != 0) & (flags != 1))) is not None:
        raise InputError(f"{name}{at} is {flags[tuple(at)].item():g}, but must be true or false.")
    return (flags != 0).contiguous()


def _labels(name: str, labels: Sequence[object] | None, count: int) -> Labels:
    if labels is None or (isinstance(labels, range) and labels == range(count)):
        return range(count)
    texts = tuple(
        label.decode() if isinstance(label, bytes) else str(label) for label in (labels if np.iterable(labels) else ())
    )
    if not len(texts) == len(set(texts)) == count:
        raise InputError(f"{name} must be {count} different labels, but has {len(texts)}, {len(set(texts))} different.")
    return texts
