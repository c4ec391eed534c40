"""How far a return might lie from those seen, for an estimate whose samples are all alike.

Such samples show no scatter, but that makes the estimate certain only if nothing else can happen. Otherwise the rule
of three applies: after n of them, another kind of return may still have a chance of 3 / n.
"""

from typing import Any, NamedTuple

import numpy as np

from torchmc.mdp import MDP


class Surprises(NamedTuple):
    q: Any  # [S, A], or one number for all
    v: Any  # [S], likewise
    value: Any


def in_log(reward: np.ndarray) -> Surprises:
    size = _size(reward)
    return Surprises(size, size, size)


def in_model(mdp: MDP, target: np.ndarray) -> Surprises:
    """0 where a return is certain: the episode ends at once with one reward, or model and target leave no chance."""
    possible, reward, taken = mdp.prob.numpy() > 0, mdp.reward.numpy(), target > 0
    no_chance = possible.sum(-1).max() == 1 and taken.sum(-1).max() == 1
    ends = mdp.terminated.numpy()
    low = np.where(ends, reward, -np.inf).min(-1, where=possible, initial=np.inf)
    high = np.where(ends, reward, np.inf).max(-1, where=possible, initial=-np.inf)
    size = 0.0 if no_chance else _size(reward[possible])
    of_states = size * (low.min(-1, where=taken, initial=np.inf) < high.max(-1, where=taken, initial=-np.inf))
    return Surprises(size * (low < high), of_states, of_states[mdp.start.numpy() > 0].max())


def allow_for(surprise: Any, stderr: np.ndarray, estimate: np.ndarray, count: Any) -> np.ndarray:
    """The standard errors, with those of 0 raised so that a 95% interval covers what the rule of three does."""
    return np.where(stderr <= 1e-12 * np.abs(estimate), 1.5 * surprise / np.maximum(count, 1), stderr)


def _size(reward: np.ndarray) -> float:
    return max(reward.max(), 0) - min(reward.min(), 0)
