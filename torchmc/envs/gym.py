"""Gymnasium's environments."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from torchmc.envs.arrays import outcome_tables
from torchmc.errors import InputError, check_flag
from torchmc.layout import BLANK, Layout
from torchmc.mdp import MDP

if TYPE_CHECKING:
    from torchmc.simulator import Simulator

_CAP_WITHOUT_A_LIMIT = 200  # with 1,000, ordinary importance sampling seldom learns CliffWalking


def gymnasium(
    id: str,
    kwargs: Mapping[str, Any] | None = None,
    *,
    simulate: bool = False,
    gamma: float = 0.99,
    max_steps: int | None = None,
) -> "MDP | Simulator":
    """The environment's table if it has a true one, and otherwise, or with `simulate`, a simulator of it."""
    from torchmc.simulator import Simulator

    env = make(id, kwargs or {})
    if check_flag("simulate", simulate) or _why_no_table(env.unwrapped) or _why_wrapped(env):
        return Simulator(id, gamma=gamma, max_steps=max_steps, **(kwargs or {}))
    return from_gymnasium(env, gamma=gamma, max_steps=max_steps)


def make(env_id: str, kwargs: Mapping[str, Any]) -> Any:
    import gymnasium

    try:
        return gymnasium.make(env_id, **kwargs)
    except (gymnasium.error.Error, ImportError, TypeError, KeyError) as error:
        raise InputError(f"Gymnasium cannot make {env_id}: {error}") from None


def step_cap(env: Any) -> int:
    """The least of its time limits. Its `spec` shows only the outermost, and none if it was not made by id."""
    limits = [layer._max_episode_steps for layer in _wrappers(env) if hasattr(layer, "_max_episode_steps")]
    return min(limits, default=_CAP_WITHOUT_A_LIMIT)


def _wrappers(env: Any) -> Iterator[Any]:
    while env is not env.unwrapped:
        yield env
        env = env.env


def from_gymnasium(env: Any, *, gamma: float, max_steps: int | None, **kwargs: Any) -> MDP:
    if kwargs and not isinstance(env, str):
        raise InputError(f"{', '.join(kwargs)} can only be passed with an id: this environment is already made.")
    env = make(env, kwargs) if isinstance(env, str) else env
    inner = env.unwrapped
    if reason := _why_no_table(inner) or _why_wrapped(env):
        raise InputError(f"{type(inner).__name__} {reason}. Learn by stepping it instead: torchmc.Simulator(...).")
    shape = int(inner.observation_space.n), int(inner.action_space.n)
    try:
        outcomes = [(*pair, *outcome) for pair in np.ndindex(shape) for outcome in inner.P[pair[0]][pair[1]]]
        state, action, prob, next_state, reward, terminated = np.array(outcomes, float).T
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"P[state][action] must list (probability, next state, reward, terminated) for every pair: {error!r}"
        ) from None
    return MDP(
        **outcome_tables(shape, state, action, next_state=next_state, prob=prob, reward=reward, terminated=terminated),
        start=inner.initial_state_distrib,
        gamma=gamma,
        max_steps=step_cap(env) if max_steps is None else max_steps,
        layout=_layout(inner),
    )


def _why_no_table(inner: Any) -> str | None:
    if not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        return "does not publish a table (P and initial_state_distrib)"
    if any(not hasattr(space, "n") or space.start != 0 for space in (inner.observation_space, inner.action_space)):
        return "does not number its states and actions from 0"
    if getattr(inner, "fickle_passenger", False):
        return "with fickle_passenger changes destination outside its table P, so the table is not the environment"
    return None


def _why_wrapped(env: Any) -> str | None:
    for layer in _wrappers(env):
        name = type(layer).__name__
        if name not in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"):
            return f"is wrapped in {name}, which its table P knows nothing of"
    return None


def _layout(inner: Any) -> Layout | None:
    if type(inner).__name__ == "FrozenLakeEnv":
        return Layout.of_grid(
            [b"".join(row).decode().replace("F", BLANK).replace("S", BLANK) for row in inner.desc], "←↓→↑"
        )
    if type(inner).__name__ == "CliffWalkingEnv":
        return Layout.of_grid([BLANK * 12] * 3 + [BLANK + "C" * 10 + "G"], "↑→↓←")
    return None
