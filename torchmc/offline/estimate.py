"""What a policy is worth, from a log of another's episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from torchmc.episodes import Episodes
from torchmc.errors import InputError, check_choice, check_number
from torchmc.offline import cuts, trust
from torchmc.offline.estimators import ESTIMATORS, apply, finite
from torchmc.offline.intervals import Likelihood, check_level
from torchmc.offline.logged import check_gamma
from torchmc.offline.model import Model
from torchmc.offline.policies import OnLog, behavior_on, check_log, is_counts, log_ratio, target_on
from torchmc.offline.steps import Fit, Steps


@dataclass(frozen=True)
class Estimate:
    """A number that is undefined or out of range is None."""

    value: float | None
    low: float | None
    high: float | None
    declined: str | None  # why there is no interval
    level: float
    estimates: dict[str, float | None]
    stderrs: dict[str, float | None]
    logged_value: float  # the mean return of the log itself
    episodes: int  # used
    steps: int
    ess: float  # effective sample size
    largest_share: float | None  # of all the weight, in one episode
    mean_weight: float | None  # near 1 in a log that shows all that the target does
    unlogged_prob: float | None  # the target's probability on actions never logged in their state, over all steps
    cut_episodes: int
    set_aside: int
    horizon: int | None  # the value is that of this many steps
    bootstrapped: bool
    blind_cuts: int  # of those bootstrapped, the ones cut in a state that the log has no data for
    behavior_estimated: bool
    log_weights: torch.Tensor = field(repr=False, compare=False)  # [episodes]
    gain: tuple[float, float, float] | None = None  # over the logged policy, with its interval; `rank` gives it

    @property
    def notes(self) -> list[str]:
        """How far to trust it, in plain words."""
        return trust.notes(self)


def estimate(log: Episodes | Any, target: Any = None, *, gamma: float | None = None, **options: Any) -> Estimate:
    """The target's value at the start of an episode. `log` is `Episodes`, or anything that `Episodes.read` takes.

    The target is a table [S, A], a `Policy`, a file or a data frame, or None for the log's `target_prob`. Options:

    - `behavior`: "counts" to estimate the logging policy, or that policy itself, in place of `behavior_prob`.
    - `returns`: (least, most) that an episode can earn. With it an interval is never declined for want of data.
    - `interval`: "likelihood"; "bound", which holds at any sample size and needs `returns`; or "none".
    - `level`: 0.95. `cut`: "auto", "bootstrap" or "terminal". `estimators`: the names wanted, by default all.
    """
    return _Study(log, gamma, **options).estimate(target)


def rank(
    log: Episodes | Any, targets: Mapping[str, Any], *, gamma: float | None = None, **options: Any
) -> dict[str, Estimate]:
    """Several targets, each with its `gain`, best first. Those that the log cannot support come last."""
    if not isinstance(targets, Mapping):
        raise InputError("targets must give each policy a name: {'bold': policy, ...}.")
    study = _Study(log, gamma, **options)
    found = {name: study.estimate(target, with_gain=True) for name, target in targets.items()}
    return dict(
        sorted(found.items(), key=lambda item: (item[1].value is None, bool(item[1].declined), -(item[1].value or 0)))
    )


class _Study:
    """What is the same for every target."""

    def __init__(
        self,
        log: Any,
        gamma: float | None,
        *,
        behavior: Any = None,
        returns: Sequence[float] | None = None,
        interval: str = "likelihood",
        level: float = 0.95,
        cut: str = "auto",
        estimators: Sequence[str] = tuple(ESTIMATORS),
        **unknown: Any,
    ) -> None:
        if unknown:
            raise InputError(
                f"{next(iter(unknown))} is not an option here: they are behavior, returns, interval, level, cut and "
                "estimators. Options for reading a log go to Episodes.read."
            )
        estimators = [estimators] if isinstance(estimators, str) else estimators
        self.gamma, self.level = check_gamma(gamma), check_level(level)
        check_choice("interval", interval, ("likelihood", "bound", "none"))
        for name in estimators:
            check_choice("An estimator", name, ESTIMATORS)
        if returns is not None and (
            np.shape(returns) != (2,) or not check_number("returns", returns[0]) < check_number("returns", returns[1])
        ):
            raise InputError(f"returns is {returns}, but must be [least, most]: the range of an episode's return.")
        if interval == "bound" and returns is None:
            raise InputError("interval=bound needs the range of an episode's return: returns=[least,most].")
        self.returns = returns
        self.interval = interval
        self.names = estimators
        self.estimated = is_counts(behavior)
        self.cuts = cuts.treat(check_log(log), cut)
        self.log, self.pair = self.cuts.log, self.cuts.log.pair.numpy()
        self.behavior = behavior_on(self.log, self.pair, behavior)
        self.visits = np.bincount(self.pair, minlength=np.prod(self.log.shape)).reshape(self.log.shape)

    def estimate(self, policy: Any, with_gain: bool = False) -> Estimate:
        target = target_on(self.log, self.pair, policy)
        steps = self._steps(target)
        results = {name: apply(name, steps) for name in self.names}
        log_weight = steps.log_weight[steps.last]
        any_weight = not np.isnan(steps.shares[0])
        likelihood = Likelihood(log_weight, steps.returns, self._bounds(steps.returns))
        covered = None if target.table is None else (target.table * (self.visits > 0)).sum(1) @ self.visits.sum(1)
        found = Estimate(
            value=likelihood.value if any_weight else None,
            low=None,
            high=None,
            declined=None,
            level=self.level,
            estimates={name: value for name, (value, _) in results.items()},
            stderrs={name: stderr for name, (_, stderr) in results.items()},
            logged_value=float(steps.returns.mean()),
            episodes=len(self.log),
            steps=self.log.steps,
            ess=float(1 / (steps.shares @ steps.shares)) if any_weight else 0.0,
            largest_share=finite(steps.shares.max()),
            mean_weight=finite(torch.from_numpy(log_weight).exp().mean().item()),
            unlogged_prob=None if covered is None else max(0.0, round(1 - float(covered) / self.log.steps, 12)),
            cut_episodes=self.cuts.cut,
            set_aside=self.cuts.set_aside,
            horizon=self.cuts.horizon,
            bootstrapped=self.cuts.bootstraps,
            blind_cuts=self.cuts.blind,
            behavior_estimated=self.estimated,
            log_weights=torch.from_numpy(log_weight),
        )
        reason = trust.reason_to_decline(
            found, steps.returns, has_range=self.returns is not None, too_heavy=likelihood.too_heavy
        )
        if reason or self.interval == "none":
            return replace(found, declined=reason)
        low, high = likelihood.bound(self.level) if self.interval == "bound" else likelihood.interval(self.level)
        gain: Any = tuple(map(float, likelihood.gain(self.level))) if with_gain else None
        return replace(found, low=float(low), high=float(high), gain=gain)

    def _steps(self, target: OnLog) -> Steps:
        @cache
        def model() -> Model | None:
            if target.table is None:
                return None
            return Model(self.log, self.pair, target.table, self.gamma, self.cuts.horizon, self.cuts.bootstraps)

        reward = self.log.reward.numpy()
        if self.cuts.bootstraps:
            fitted = model()
            if fitted is None or np.isnan(tails := fitted.tails()).any():
                raise InputError(
                    "The rest of the cut episodes cannot be valued: that needs the target as a table, and under it "
                    "episodes that end or a gamma below 1. Set cut=terminal to count nothing after a cut."
                )
            reward = reward.copy()
            reward[fitted.last] += self.gamma * tails
        ratios = log_ratio(target.prob, self.behavior)

        def fit() -> Fit | None:
            fitted = model()
            return fitted.fit() if fitted else None

        return Steps(reward, ratios, self.log.length.numpy(), self.gamma, fit)

    def _bounds(self, returns: np.ndarray) -> tuple[float, float]:
        seen = float(returns.min()), float(returns.max())
        if self.returns is None:
            return seen
        least, most = self.returns
        slack = 1e-9 * (most - least)
        if seen[0] < least - slack or seen[1] > most + slack:
            raise InputError(
                f"returns is [{least}, {most}], but the log's returns run from {seen[0]:.6g} to "
                f"{seen[1]:.6g}. Widen it."
            )
        return min(least, seen[0]), max(most, seen[1])
