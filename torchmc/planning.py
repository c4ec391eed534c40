"""Planning a study from a model: how noisy importance sampling will be, and which behaviour makes it least so.

With k = pi^2 / b, a prime for the next state, and M the second moment of an episode's estimate:

    per-decision    M = sum_a k E[r^2 + 2 gamma r v' + gamma^2 M']
    ordinary        M = sum_a k E[r^2 N' + 2 gamma r L' + gamma^2 M']
                    L = sum_a k E[r N' + gamma L'],  N = sum_a k E[N']

After termination v = M = L = 0 and N = 1.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import exact, policies, rules
from torchmc.errors import InputError, check_choice, check_number
from torchmc.exact.evaluation import check_model, start_value
from torchmc.exact.model import chain, pair_rows
from torchmc.mdp import MDP
from torchmc.offline.intervals import critical_value

_MOST_ITERATIONS = 100_000


def variance(mdp: MDP, target: Any, behavior: Any, *, estimator: str = "ordinary", horizon: int | None = None) -> float:
    """Of one episode's estimate of the start value, with no limit on the steps or within `horizon`. May be inf."""
    check_choice("estimator", estimator, ("ordinary", "per_decision"))
    target = policies.checked(target, check_model(mdp), "target")
    behavior = policies.checked(behavior, mdp, "behavior")
    gamma = mdp.gamma
    reward = mdp.reward.numpy()
    pi = target.numpy()
    value = _target_values(mdp, target, horizon)
    idle = torch.zeros_like(mdp.allowed)
    if estimator == "per_decision":  # an action after which nothing is ever earned need not be tried
        idle = torch.from_numpy(_moments(mdp, 1.0 * _may_earn(mdp, pi), np.zeros(len(pi))) == 0)
    policies.check_coverage(torch.where(idle, 0.0, target), behavior, mdp)
    k = np.where(behavior > 0, pi * rules.ratio(target, behavior).numpy(), 0)

    def mean(terms: Any) -> np.ndarray:
        return np.where(k > 0, k * _expect(mdp, terms), 0).sum(1)

    with np.errstate(all="ignore"):
        if horizon is not None:
            n, first, second = np.ones(len(k)), np.zeros(len(k)), np.zeros(len(k))
            for _ in range(int(horizon)):
                after = _next(mdp, n, 1) if estimator == "ordinary" else 1
                second = mean(
                    reward**2 * after + 2 * gamma * reward * _next(mdp, first) + gamma**2 * _next(mdp, second)
                )
                if estimator == "ordinary":
                    n = mean(after)
                    first = mean(reward * after + gamma * _next(mdp, first))
                else:
                    first = (pi * _expect(mdp, reward + gamma * _next(mdp, first))).sum(1)
        elif estimator == "per_decision":
            second = _series(mdp, k, gamma**2, mean(reward**2 + 2 * gamma * reward * _next(mdp, value.v.numpy())))
        else:
            after = _next(mdp, _series(mdp, k, 1.0, mean(mdp.terminated.numpy())), 1)
            first = _series(mdp, k, gamma, mean(reward * after))
            second = _series(mdp, k, gamma**2, mean(reward**2 * after + 2 * gamma * reward * _next(mdp, first)))
        spread = start_value(mdp, second) - value.value**2
    return max(spread, 0.0) if math.isfinite(spread) else math.inf


def episodes_needed(
    mdp: MDP, target: Any, behavior: Any, *, precision: float, level: float = 0.95, **options: Any
) -> float:
    """For a normal interval of +/- `precision`; inf if the variance is. Options are those of `variance`."""
    z = critical_value(level)
    needed = variance(mdp, target, behavior, **options) * (z / check_number("precision", precision, 1e-100)) ** 2
    return max(1, math.ceil(needed)) if math.isfinite(needed) else math.inf


def best_behavior(mdp: MDP, target: Any) -> Tensor:
    """The behaviour under which the per-decision estimator has the least variance: pi sqrt(u), normalised.

    It drops actions after which nothing is earned, which would bias the other estimators.
    """
    target = policies.checked(target, check_model(mdp), "target")
    pi = target.numpy()
    v = np.nan_to_num(_target_values(mdp, target, None).v.numpy())
    second = v**2  # from 0, u can turn negative
    for _ in range(_MOST_ITERATIONS):
        before, share = second, pi * np.sqrt(_moments(mdp, second, v).clip(0))
        second = share.sum(1) ** 2
        if np.abs(second - before).max() <= 1e-12 * second.max():
            break
    share = np.where(share.any(1, keepdims=True), share, pi)
    return torch.from_numpy(share / share.sum(1, keepdims=True))


def _target_values(mdp: MDP, target: Tensor, horizon: int | None) -> exact.Solution:
    found = exact.evaluate(mdp, target, horizon=horizon)
    if math.isnan(found.value):
        raise InputError("The target's episodes may never end, so it has no value. Use a gamma below 1, or a horizon.")
    return found


def _next(mdp: MDP, table: np.ndarray, at_end: float = 0) -> np.ndarray:
    """[S, A, K]: the next state's entry."""
    return np.where(mdp.terminated.numpy(), at_end, table[mdp.next_state.numpy()])


def _expect(mdp: MDP, terms: Any) -> np.ndarray:
    """[S, A]: over each pair's outcomes."""
    return np.where(mdp.prob.numpy() > 0, mdp.prob.numpy() * terms, 0).sum(-1)


def _moments(mdp: MDP, second: np.ndarray, v: np.ndarray) -> np.ndarray:
    """u [S, A]: the second moment of the per-decision estimate after each pair."""
    reward = mdp.reward.numpy()
    return _expect(mdp, reward**2 + 2 * mdp.gamma * reward * _next(mdp, v) + mdp.gamma**2 * _next(mdp, second))


def _may_earn(mdp: MDP, policy: np.ndarray) -> np.ndarray:
    """[S] bool: whether the policy can meet a reward from here."""
    return _reached(_matrix(mdp, policy).T, (policy * _expect(mdp, mdp.reward.numpy() ** 2)).any(1))


def _matrix(mdp: MDP, weights: np.ndarray) -> Any:
    matrix = chain(mdp.derived(pair_rows), np.ascontiguousarray(weights)).matrix(len(weights)).copy()
    matrix.sum_duplicates()
    return matrix


def _reached(graph: Any, sources: np.ndarray) -> np.ndarray:
    from scipy.sparse.csgraph import dijkstra

    return np.isfinite(dijkstra(graph, indices=np.flatnonzero(sources), min_only=True)) if sources.any() else sources


def _series(mdp: MDP, k: np.ndarray, factor: float, first: np.ndarray) -> np.ndarray:
    """The sum of (factor K)^n first, over the states that matter to the start. It is inf if that diverges."""
    from scipy.sparse import eye_array, linalg

    matrix, total = _matrix(mdp, k), np.zeros(len(first))
    live = np.flatnonzero(_reached(matrix, mdp.start.numpy() > 0) & _reached(matrix.T, first != 0))
    if not len(live):
        return total
    try:
        solver = linalg.splu((eye_array(len(live)) - factor * matrix[live][:, live]).tocsc())
    except RuntimeError:  # singular
        return total + np.inf
    # A matrix with no negative entry has a spectral radius under 1 exactly when this solution is positive.
    total[live] = solver.solve(first[live]) if (solver.solve(np.ones(len(live))) > 0).all() else np.inf
    return total
