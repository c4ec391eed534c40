"""The estimators of a log's start value. To add one, write its function and list it in `ESTIMATORS`.

An episode has steps t = 0 to T - 1, and w_t = rho_0 ... rho_t. After it ends it keeps its last weight and earns 0.
Each estimator gives its value, and each episode's share of its error, from which the standard error follows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchmc.offline.steps import Steps

Result = tuple[float, np.ndarray | None]


def ordinary(steps: Steps) -> Result:
    """MEAN w_(T-1) G"""
    return _mean(np.where(steps.returns == 0, 0, np.exp(steps.log_weight[steps.last]) * steps.returns))


def weighted(steps: Steps) -> Result:
    """SUM w_(T-1) G / SUM w_(T-1)"""
    return _quotient(steps.shares * steps.returns, steps.shares)


def per_decision(steps: Steps) -> Result:
    """MEAN sum_t gamma^t w_t r_t"""
    return _mean(steps.total(steps.reward, steps.weight))


def weighted_per_decision(steps: Steps, reward: np.ndarray | None = None) -> Result:
    """sum_t gamma^t SUM w_t r_t / SUM w_t. A time at which no weight is left adds 0."""
    reward = steps.reward if reward is None else reward
    log_total, share = steps.by_time
    if log_total[0] < -1e307:
        return np.nan, None
    mean = steps.discount * steps.sum_by_time(reward, share)
    own = steps.total(reward, share)
    error = own - steps.total(share, None, mean)
    for sign in 1, -1:  # an ended episode goes on thinning out the later means
        later = np.logaddexp.accumulate((np.log(np.maximum(sign * mean, 0)) - log_total)[::-1])[::-1]
        error -= sign * np.exp(steps.log_weight[steps.last] + np.append(later, -np.inf)[steps.length])
    return own.sum(), error


def discounting_aware(steps: Steps) -> Result:
    """MEAN sum_t c_t w_t (r_0 + ... + r_t), with c_t = (1 - gamma) gamma^t, or gamma^t at the last step."""
    return _mean(steps.total(steps.running_sum(steps.reward) * _stopping(steps), steps.weight))


def weighted_discounting_aware(steps: Steps) -> Result:
    """As `discounting_aware`, over SUM sum_t c_t w_t."""
    log_share = np.log(steps.scaled(_stopping(steps), steps.discount)) + steps.log_weight
    share = torch.from_numpy(log_share).softmax(0).numpy()
    ones = np.ones_like(steps.discount)
    return _quotient(steps.total(steps.running_sum(steps.reward), share, ones), steps.total(share, None, ones))


def doubly_robust(steps: Steps) -> Result:
    """MEAN V(s_0) + sum_t gamma^t w_t (r_t + gamma V(s_(t+1)) - Q(s_t, a_t))"""
    if steps.fit is None:
        return np.nan, None
    return _mean(steps.fit.first_value + steps.total(steps.fit.surprise, steps.weight))


def weighted_doubly_robust(steps: Steps) -> Result:
    """As `doubly_robust`, with each w_t over MEAN w_t."""
    if steps.fit is None:
        return np.nan, None
    first, spread = _mean(steps.fit.first_value)
    rest, error = weighted_per_decision(steps, steps.fit.surprise)
    return first + rest, None if error is None else spread + error


def model(steps: Steps) -> Result:
    """The target's exact value in the tabular model of the log. Its bias is unknown, so it has no standard error."""
    return np.nan if steps.fit is None else steps.fit.value, None


ESTIMATORS: dict[str, Callable[[Steps], Result]] = {
    function.__name__: function
    for function in (
        ordinary,
        weighted,
        per_decision,
        weighted_per_decision,
        discounting_aware,
        weighted_discounting_aware,
        doubly_robust,
        weighted_doubly_robust,
        model,
    )
}


def apply(name: str, steps: Steps) -> tuple[float | None, float | None]:
    """The value and its standard error; None for one that is undefined or out of range."""
    with np.errstate(all="ignore"):
        value, error = ESTIMATORS[name](steps)
        count = len(steps.length)
        stderr = np.nan if error is None or count < 2 else np.sqrt((error**2).sum() * count / (count - 1))
    return finite(value), finite(stderr)


def finite(number: Any) -> float | None:
    return float(number) if np.isfinite(number) else None


def _mean(terms: np.ndarray) -> tuple[float, np.ndarray]:
    return terms.mean(), (terms - terms.mean()) / len(terms)


def _quotient(totals: np.ndarray, shares: np.ndarray) -> Result:
    """Of sums whose denominator is already 1."""
    return totals.sum(), totals - shares * totals.sum() if np.count_nonzero(shares) > 1 else None


def _stopping(steps: Steps) -> np.ndarray:
    """[N]: c_t without its discount."""
    chance = np.full(len(steps.reward), 1 - steps.gamma)
    chance[steps.last] = 1
    return chance
