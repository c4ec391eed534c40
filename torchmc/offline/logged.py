"""Per-state and per-pair sums from a log: the estimators of `estimators.py`, with weights kept as logarithms."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from torchmc import estimators
from torchmc.compiled import kernel
from torchmc.episodes import Episodes
from torchmc.errors import InputError, check_number
from torchmc.estimators import Estimator
from torchmc.learn.sums import Quotient, Sums
from torchmc.offline import cuts
from torchmc.offline.policies import behavior_on, check_log, log_ratio, target_on


class Samples(NamedTuple):
    """For each step: N = D (mean + reach x the value of the episode's tail)."""

    log_weight: np.ndarray  # log D
    mean: np.ndarray
    reach: np.ndarray


def samples(log: Episodes, log_rho: np.ndarray, gamma: float, estimator: Estimator) -> Samples:
    """For an estimator that does not bootstrap."""
    out = Samples(*np.empty((3, log.steps)))
    _walk_back(log.reward.numpy(), log.length.numpy(), log_rho, gamma, estimator, out)
    return out


@kernel
def _walk_back(reward: Any, length: Any, log_rho: Any, gamma: float, estimator: Any, out: Any) -> None:
    """N / D obeys g = r + gamma c' D' / D g', in which nothing grows with the weights."""
    log_d0 = np.log(estimator.d0)
    log_d1 = np.log(estimator.d1)
    log_clip = np.log(estimator.clip)
    i = len(reward)
    for episode in range(len(length) - 1, -1, -1):
        i -= 1
        out.log_weight[i], out.mean[i], out.reach[i] = 0.0, reward[i], gamma
        for _ in range(length[episode] - 1):
            i -= 1
            carried = log_d1 + log_rho[i + 1] + out.log_weight[i + 1]
            if estimator.d0 == 0:
                out.log_weight[i], factor = carried, gamma / estimator.d1
            else:
                out.log_weight[i] = np.logaddexp(log_d0, carried) if estimator.d1 else log_d0
                growth = min(log_rho[i + 1], log_clip) + out.log_weight[i + 1] - out.log_weight[i]
                factor = gamma * np.exp(growth) if gamma else 0.0
            # A factor of 0 must also stop what has overflowed.
            out.mean[i] = reward[i] + (factor * out.mean[i + 1] if factor else 0.0)
            out.reach[i] = factor * out.reach[i + 1] if factor else 0.0


class Weighting(NamedTuple):
    """What each step adds to its pair, or to its state."""

    item: np.ndarray
    scale: np.ndarray  # of its sample
    weight: np.ndarray

    @classmethod
    def of(
        cls, item: np.ndarray, items: int, log_weight: np.ndarray, counted: np.ndarray, weighted: bool
    ) -> "Weighting":
        log_weight = np.where(counted, log_weight, -np.inf)
        if weighted:  # each item's weights share an exponent, which cancels
            top = np.full(items, -1e308)
            np.maximum.at(top, item, log_weight)
            log_weight -= top[item]
        scale = torch.from_numpy(log_weight).exp_().numpy()
        return cls(item, scale, scale if weighted else counted)

    def sum(self, steps: slice, sample: np.ndarray, items: int) -> np.ndarray:
        """[2, items]: the total and the weight. A total that is out of range is NaN."""
        with np.errstate(invalid="ignore", over="ignore"):
            terms = np.where(sample == 0, 0, self.scale[steps] * sample), self.weight[steps]
        sums = np.array([np.bincount(self.item[steps], term, items) for term in terms])
        return np.where(np.isfinite(sums), sums, np.nan)


def counted_visits(log: Episodes, item: np.ndarray, items: int, first_visit: bool) -> np.ndarray:
    """[N] bool"""
    counted = np.ones(log.steps, bool)
    if first_visit:
        _mark_first_visits(item, log.length.numpy(), np.full(items, -1), counted)
    return counted


@kernel
def _mark_first_visits(item: Any, length: Any, last_episode: Any, first: Any) -> None:
    """`ragged.first_visits` without its sort, which on a large log takes longer than all else."""
    begin = 0
    for episode in range(len(length)):
        for i in range(begin, begin + length[episode]):
            first[i] = last_episode[item[i]] != episode
            last_episode[item[i]] = episode
        begin += length[episode]


@dataclass(frozen=True)
class Logged:
    """A `Source` for prediction. A row's key is the number of its first episode in the log."""

    log: Episodes
    edges: np.ndarray  # [B + 1]: each episode's first step
    samples: Samples
    pairs: Weighting
    states: Weighting
    counted: np.ndarray
    gamma: float
    longest: int
    first_visit: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.log.shape

    @property
    def start(self) -> np.ndarray:
        return np.bincount(self.states.item[self.edges[:-1]], minlength=self.shape[0]) / len(self.log)

    def without_rewards(self) -> "Logged":
        return replace(self, samples=self.samples._replace(mean=np.zeros_like(self.samples.mean)))

    def sums(self, key: np.ndarray, begin: np.ndarray, end: np.ndarray, tail: np.ndarray | None) -> Sums:
        rows, (states, actions) = len(key), self.shape
        q = np.empty((2, rows, states * actions))
        v = np.empty((2, rows, states))
        count = np.empty((rows, states * actions))
        cut_at = np.empty((rows, states))
        for row, (first, last) in enumerate(zip(key + begin, key + end)):
            steps = slice(self.edges[first], self.edges[last])
            final = self.log.final_state.numpy()[first:last]
            cut = self.log.cut.numpy()[first:last]
            sample = self.samples.mean[steps]
            if tail is not None and cut.any():
                worth = np.repeat(np.where(cut, tail[row, final], 0), np.diff(self.edges[first : last + 1]))
                sample = sample + self.samples.reach[steps] * worth
            q[:, row] = self.pairs.sum(steps, sample, states * actions)
            v[:, row] = self.states.sum(steps, sample, states)
            count[row] = np.bincount(self.pairs.item[steps], self.counted[steps], states * actions)
            cut_at[row] = np.bincount(final[cut].clip(0), minlength=states)
        played = self.edges[key + end] - self.edges[key + begin]
        shape = (rows, states, actions)
        return Sums(Quotient(*q.reshape(2, *shape)), count.reshape(shape), cut_at, played, lambda: Quotient(*v))


def check_gamma(gamma: float | None) -> float:
    if gamma is None:
        raise InputError("A log does not say how to discount. Give gamma: 1 for the plain sum of rewards, or say 0.99.")
    return check_number("gamma", gamma, 0, 1)


def logged(
    log: Episodes, target: Any, behavior: Any, gamma: float | None, estimator: str, first_visit: bool, cut: str
) -> Logged:
    gamma, log = check_gamma(gamma), cuts.treat(check_log(log), cut).log
    pair = log.pair.numpy()
    state = log.state.long().numpy()
    states, actions = log.shape
    log_rho = log_ratio(target_on(log, pair, target).prob, behavior_on(log, pair, behavior))
    coefficients = estimators.named(estimator, gamma)
    found = samples(log, log_rho, gamma, coefficients)
    counted = counted_visits(log, pair, states * actions, first_visit)
    first_in_state = counted_visits(log, state, states, first_visit)
    return Logged(
        log=log,
        edges=np.concatenate([[0], log.length.numpy().cumsum()]),
        samples=found,
        pairs=Weighting.of(pair, states * actions, found.log_weight, counted, coefficients.weighted),
        states=Weighting.of(state, states, found.log_weight + log_rho, first_in_state, coefficients.weighted),
        counted=counted,
        gamma=gamma,
        longest=int(log.length.max()),
        first_visit=first_visit,
    )
