"""A log as its estimators see it: rewards and log weights, and sums of them by episode and by time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from torchmc.compiled import kernel


class Fit(NamedTuple):
    """What a model of the log says."""

    first_value: np.ndarray  # [B]: V of each episode's first state, from a model that has not seen the episode
    surprise: np.ndarray  # [N]: r + gamma V' - Q, likewise
    value: float  # the start value under the model of the whole log


@dataclass
class Steps:
    reward: np.ndarray  # [N]
    log_ratio: np.ndarray  # [N]
    length: np.ndarray  # [B]
    gamma: float
    fit_model: Callable[[], Fit | None] = lambda: None

    def __post_init__(self) -> None:
        self.last = self.length.cumsum() - 1
        self.log_weight = self.running_sum(self.log_ratio)  # [N]: log w_t
        self.discount = self.gamma ** np.arange(self.length.max())  # by time

    @cached_property
    def fit(self) -> Fit | None:
        return self.fit_model()

    @cached_property
    def returns(self) -> np.ndarray:
        """[B]"""
        return self.total(self.reward, None)

    @cached_property
    def shares(self) -> np.ndarray:
        """[B]: whole episodes' weights, summing to 1; NaN if all are 0."""
        return torch.from_numpy(self.log_weight[self.last]).softmax(0).numpy()

    @cached_property
    def weight(self) -> np.ndarray:
        """[N]: w_t, infinite where it is out of range."""
        return torch.from_numpy(self.log_weight).exp().numpy()

    @cached_property
    def by_time(self) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of SUM w_t for each t, and [N]: each step's share of it."""
        ended, top = np.full((2, len(self.discount) + 1), -1e308)
        np.logaddexp.at(ended, self.length, self.log_weight[self.last])
        share = np.empty_like(self.log_weight)
        _fill_below_top(self.log_weight, self.length, top, share)
        total = self.sum_by_time(torch.from_numpy(share).exp_().numpy(), None)
        log_total = np.logaddexp(top[:-1] + np.log(total), np.logaddexp.accumulate(ended)[:-1])
        return log_total, self.scaled(share, np.exp(top[:-1] - log_total))

    def sum_by_time(self, values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """[T]: SUM weight_t values_t."""
        out = np.zeros(len(self.discount))
        _fill_sums_by_time(values, np.empty(0) if weight is None else weight, self.length, out)
        return out

    def running_sum(self, values: np.ndarray) -> np.ndarray:
        """[N]: within each episode."""
        out = np.empty_like(values)
        _fill_running_sum(values, self.length, out)
        return out

    def total(self, values: np.ndarray, weight: np.ndarray | None, by_time: np.ndarray | None = None) -> np.ndarray:
        """[B]: sum_t by_time[t] weight_t values_t. `by_time` defaults to the discount."""
        out = np.empty(len(self.length))
        by_time = self.discount if by_time is None else by_time
        _fill_totals(values, np.empty(0) if weight is None else weight, by_time, self.length, out)
        return out

    def scaled(self, values: np.ndarray, by_time: np.ndarray) -> np.ndarray:
        """[N]: `values`, multiplied in place by a factor for each time."""
        _scale_by_time(values, self.length, by_time)
        return values


@kernel
def _fill_running_sum(values: Any, length: Any, out: Any) -> None:
    end = 0
    for steps in length:
        out[end] = values[end]
        for i in range(end + 1, end + steps):
            out[i] = out[i - 1] + values[i]
        end += steps


@kernel
def _fill_totals(values: Any, weight: Any, by_time: Any, length: Any, out: Any) -> None:
    i = 0
    for episode in range(len(length)):
        total = 0.0
        for t in range(length[episode]):
            term = by_time[t] * values[i]
            total += term * weight[i] if len(weight) and term else term  # a weight out of range may multiply 0
            i += 1
        out[episode] = total


@kernel
def _fill_below_top(values: Any, length: Any, top: Any, out: Any) -> None:
    """The largest value at each time, and how far each step is below it."""
    for second_pass in False, True:
        i = 0
        for steps in length:
            for t in range(steps):
                if second_pass:
                    out[i + t] = values[i + t] - top[t]
                else:
                    top[t] = max(top[t], values[i + t])
            i += steps


@kernel
def _fill_sums_by_time(values: Any, weight: Any, length: Any, out: Any) -> None:
    i = 0
    for steps in length:
        for t in range(steps):
            out[t] += values[i + t] * weight[i + t] if len(weight) else values[i + t]
        i += steps


@kernel
def _scale_by_time(values: Any, length: Any, factor: Any) -> None:
    i = 0
    for steps in length:
        for t in range(steps):
            values[i + t] *= factor[t]
        i += steps
