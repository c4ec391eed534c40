"""A Gymnasium environment that has no table, and can only be stepped."""

import copy
import itertools
import math
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import engines, rules
from torchmc.engines.records import EACH_EPISODE, Played, World
from torchmc.envs import gym
from torchmc.errors import InputError, check_choice, check_number
from torchmc.labels import JOINER, Labels, compact
from torchmc.mdp import check_cap, check_size

_COPIES = 4  # more would share the vector API's overhead better, but stand idle for longer at the end of a round
MOST_STATES = 1_000_000


class Space:
    """A discrete space, or a tuple of them, numbered from 0 with the last part changing fastest."""

    def __init__(self, space: Any, kind: str) -> None:
        from gymnasium import spaces

        self.is_tuple = isinstance(space, spaces.Tuple)
        self.is_array = isinstance(space, spaces.MultiDiscrete)
        parts = space.spaces if self.is_tuple else list(space) if self.is_array and space.nvec.ndim == 1 else [space]
        if not all(isinstance(part, spaces.Discrete) for part in parts):
            raise InputError(
                f"The {kind} space is {space}, but a table needs a Discrete space or a tuple of them. "
                "Discretise it with a wrapper, such as gymnasium.wrappers.DiscretizeObservation."
            )
        if math.prod(int(part.n) for part in parts) > MOST_STATES:
            raise InputError(f"The {kind} space {space} is past a simulator's limit of {MOST_STATES:,} values.")
        ranges = [range(part.start, part.start + part.n) for part in parts]
        self.kind = kind
        self._values = list(itertools.product(*ranges) if self.is_tuple or self.is_array else ranges[0])
        self._number = {value: number for number, value in enumerate(self._values)}

    def labels(self) -> Labels:
        return compact(
            [JOINER.join(map(str, value)) if isinstance(value, tuple) else str(value) for value in self._values]
        )

    def numbers(self, batch: Any) -> list[int]:
        """Plain Python, which for a handful of copies is several times quicker than NumPy."""
        if self.is_tuple:
            values: Any = zip(*[part.tolist() for part in batch])
        else:
            values = map(tuple, batch.tolist()) if self.is_array else batch.tolist()
        try:
            return [self._number[value] for value in values]
        except KeyError as error:
            raise InputError(f"The environment gave the {self.kind} {error}, which is outside its own space.") from None

    def batch(self, numbers: list[int]) -> Any:
        values = [self._values[number] for number in numbers]
        return tuple(np.array(values).T) if self.is_tuple else np.array(values)


class Simulator:
    """From a Gymnasium id (with its arguments), or a class or function that makes an environment.

    Its time limit, if it has one, is the step cap.
    """

    layout = None

    def __init__(
        self, env: str | Callable, *, gamma: float = 0.99, max_steps: int | None = None, **kwargs: Any
    ) -> None:
        from gymnasium import vector, wrappers

        if not (isinstance(env, str) or callable(env)):
            raise InputError("A simulator needs several copies: give an id, a class or a function, not an instance.")
        self.gamma = check_number("gamma", gamma, 0, 1)
        self.name = env if isinstance(env, str) else repr(env)
        make = partial(gym.make, env, kwargs) if isinstance(env, str) else partial(env, **kwargs)
        probe = make()
        self.max_steps = check_cap(gym.step_cap(probe) if max_steps is None else max_steps)
        self._seen = Space(probe.observation_space, "observation")
        self._done = Space(probe.action_space, "action")
        probe.close()
        self.states, self.actions = self._seen.labels(), self._done.labels()
        check_size(*self.shape, 1)
        self.allowed = torch.ones(self.shape, dtype=torch.bool)
        self.terminal = torch.zeros(self.shape[0], dtype=torch.bool)
        self.policies: dict[str, Tensor] = {}
        if isinstance(env, str):
            copies = partial(gym.make, env, kwargs | {"max_episode_steps": self.max_steps, "disable_env_checker": True})
        else:
            copies = partial(lambda: wrappers.TimeLimit(make(), self.max_steps))
        self._copies = vector.SyncVectorEnv(
            [copies] * _COPIES, copy=False, autoreset_mode=vector.AutoresetMode.NEXT_STEP
        )
        first, second = (getattr(each.unwrapped, "P", None) for each in self._copies.envs[:2])
        if isinstance(first, dict) and first != second:
            raise InputError(f"{self.name} is made anew at random, so its copies differ. Fix its map or its seed.")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def replace(self, *, gamma: float) -> "Simulator":
        other = copy.copy(self)
        other.gamma = check_number("gamma", gamma, 0, 1)
        return other

    def fingerprint(self) -> str:
        return repr((self.name, self.shape, self.gamma, self.max_steps))

    def choose(self, engine: str, device: str) -> engines.Choice:
        check_choice("engine (for a simulator)", engine, ("auto", "torch"))
        check_choice("device (for a simulator)", str(device), ("auto", "cpu"))
        return engines.Choice("torch", engines.CPU)

    def world(self) -> World:
        """With no tables to sample from."""
        allowed = self.allowed.ravel()
        return World(None, 0, None, None, None, EACH_EPISODE, False, allowed, *self.shape, self.max_steps, self.gamma)

    def play_round(self, core: Tensor, epsilon: Tensor, key: Tensor, begin: int, end: int, first: int) -> Played:
        """The tensor engine's `Player`."""
        tables = rules.mix(core, 1 / self.shape[1], epsilon[:, None, None])
        runs = [self.play(table, run_key, begin, end) for table, run_key in zip(tables, key.tolist())]
        return Played.joined(runs)

    def play(self, policy: Tensor, key: int, begin: int, end: int) -> Played:
        """Each copy begins a new episode while any are left to begin, and every episode begun is played to its end.

        Stopping at a number of finished episodes instead would favour the short ones.
        """
        random = np.random.default_rng([key % 2**64, begin])
        table = policy.numpy()
        draws = itertools.chain.from_iterable(iter(lambda: random.random(512).tolist(), None))

        @cache
        def limits(state: int) -> list[float]:
            running = list(itertools.accumulate(table[state].tolist()))
            return [share / running[-1] for share in running]

        state = self._seen.numbers(self._copies.reset(seed=random.integers(2**63, size=_COPIES).tolist())[0])
        pairs: list[list[int]] = [[] for _ in range(end - begin)]
        rewards: list[list[float]] = [[] for _ in pairs]
        final = [0] * len(pairs)
        waiting = iter(range(len(pairs)))
        actions = self.shape[1]
        playing = [next(waiting, -1) for _ in range(_COPIES)]
        resetting = [False] * _COPIES
        while max(playing) >= 0:
            action = [bisect_right(limits(s), next(draws)) for s in state]
            observed, reward, terminated, truncated, _ = self._copies.step(self._done.batch(action))
            landed = self._seen.numbers(observed)
            for i, (paid, ended, cut) in enumerate(zip(reward.tolist(), terminated.tolist(), truncated.tolist())):
                # The step after an episode's end only resets that copy, and ignores its action.
                if (episode := playing[i]) >= 0 and not resetting[i]:
                    pairs[episode].append(state[i] * actions + action[i])
                    rewards[episode].append(paid)
                    if ended or cut:
                        final[episode] = ~landed[i] if ended else landed[i]
                        playing[i] = next(waiting, -1)
                resetting[i] = ended or cut
            state = landed
        earned = np.fromiter(itertools.chain.from_iterable(rewards), np.float64)
        if not np.isfinite(earned).all():
            raise InputError(f"{self.name} gave a reward of {earned[~np.isfinite(earned)][0]}. Rewards must be finite.")
        taken = np.fromiter(itertools.chain.from_iterable(pairs), np.int64)
        return Played(
            *map(torch.from_numpy, (taken, earned, np.array([len(steps) for steps in pairs]), np.array(final)))
        )
