"""Monte Carlo prediction: a fixed policy's V and Q, with standard errors."""

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmc import engines, estimators, policies
from torchmc.engines import sampler
from torchmc.episodes import Episodes
from torchmc.errors import EstimateWarning, check_choice, check_count
from torchmc.learn import surprises
from torchmc.learn.options import CUTS, MOST_RUNS, VISITS
from torchmc.learn.rollouts import check_env, refuse_for_logs, rollout
from torchmc.learn.spread import Spread
from torchmc.learn.sums import Quotient, Simulated, Source, Sums, reach
from torchmc.learn.tails import Tails
from torchmc.mdp import MDP
from torchmc.parallel import split
from torchmc.simulator import Simulator

DEFAULT_EPISODES = 100_000
_GROUPS = 64
_SMALL_TABLE = 2**16  # pairs
_PAIRS_AT_ONCE = 2**22


class Errors(NamedTuple):
    q: Tensor
    v: Tensor
    value: Tensor


class Prediction:
    """Estimates for each run, NaN without data. Standard errors are computed on first use, by playing again."""

    def __init__(
        self,
        source: Source,
        key: np.ndarray,
        episodes: int,
        start: np.ndarray,
        cut: str,
        engine: str,
        find_surprises: Callable[[], surprises.Surprises],
    ) -> None:
        self._surprises = find_surprises
        self._source = source
        self._key = key
        self._start = start
        self._bootstrap = cut == "bootstrap"
        self.episodes, self.engine = episodes, engine
        self._span = np.zeros_like(key), np.full_like(key, episodes)
        tails = Tails(source, key, *self._span) if self._bootstrap else None
        self._sums = tails.sums() if tails else source.sums(key, *self._span, None)
        self._tail = tails.tail if tails else None
        self.steps = int(self._sums.steps.sum())
        self.cut_share = float(self._sums.cut_at.sum()) / (episodes * len(key))
        self.q = torch.from_numpy(self._sums.q.estimate())  # [runs, S, A]
        self.converged = not (tails and tails.doubtful) or self._withhold_guesses()

    @cached_property
    def v(self) -> Tensor:
        """[runs, S]"""
        return torch.from_numpy(self._sums.v.estimate())

    @cached_property
    def value(self) -> Tensor:
        """[runs]: the mean of V over the start distribution."""
        return policies.state_values(torch.from_numpy(self._start), self.v)

    @cached_property
    def count(self) -> Tensor:
        """[runs, S, A] int64: the visits counted."""
        return torch.from_numpy(self._sums.count.astype(np.int64))

    @property
    def weight(self) -> Tensor:
        """[runs, S, A]: each Q's denominator. From a log, weights have their own scale in each pair."""
        return torch.from_numpy(self._sums.q.weight)

    @property
    def stderr(self) -> Tensor:
        """Of `q`; NaN where nearly all the weight lies in one group of episodes."""
        return self._errors.q

    @property
    def v_stderr(self) -> Tensor:
        return self._errors.v

    @property
    def value_stderr(self) -> Tensor:
        return self._errors.value

    @property
    def unresolved(self) -> Tensor:
        """[runs, S]: the share of each V that rests on no data, but on the guess for the tails of cut episodes."""
        return self._unresolved[1]

    @cached_property
    def _unresolved(self) -> tuple[Tensor, Tensor]:
        """With no rewards and a guess of 1, whatever is left in an estimate came from the guess."""
        if not (self._bootstrap and self.cut_share):
            return self.q * 0, self.v * 0
        sums = Tails(self._source.without_rewards(), self._key, *self._span, guess=1.0).sums()
        q, v = (torch.from_numpy(table.estimate()).abs().clamp_max(1) for table in (sums.q, sums.v))
        return q, v

    def _withhold_guesses(self) -> bool:
        """Blank the estimates that are mostly guess, and say whether the rest are free of it."""
        for table, share in zip((self.q, self.v), self._unresolved):
            table[share > 0.5] = torch.nan
        visits = self._sums.count.sum(-1)
        overall = float((self.unresolved.nan_to_num().numpy() * visits).sum() / visits.sum())
        if overall > 0.01:
            warnings.warn(
                f"Not converged: {self.cut_share:.0%} of episodes were cut, and {overall:.0%} of the estimates' "
                "weight rests on tails that no episode tells about. Estimates that are mostly such are NaN. "
                "Raise max_steps or episodes, or use a gamma below 1.",
                EstimateWarning,
                stacklevel=4,
            )
        return overall <= 0.01

    @property
    def _tail_share(self) -> float:
        """About how much of the estimates' weight lies on the tails of cut episodes."""
        return self._bootstrap * self.cut_share * reach(self._source) * self.episodes / self._sums.steps.mean()

    def _grouping(self) -> tuple[int, float]:
        """How many groups, and by what to widen their standard error: with few, Student's t matters.

        Each group values its own tails, and where they carry much weight it needs many episodes that end or fade out.
        Each group also costs a pass over the table, which for a large one is most of the cost.
        """
        groups = _GROUPS if self.q[0].numel() <= max(_SMALL_TABLE, self._sums.steps.mean() / _GROUPS) else _GROUPS // 4
        if self._tail_share >= 0.1:
            endings = self.episodes * (1 - self.cut_share * self._source.gamma**self._source.longest)
            groups = min(groups, int(np.clip(endings // 100, 4, _GROUPS // 2)))
        elif groups == _GROUPS:
            return min(self.episodes, groups), 1.0
        from scipy.special import stdtrit

        groups = min(self.episodes, groups)
        return groups, stdtrit(groups - 1, 0.975) / 1.96

    def _group_sums(self, runs: slice, begin: np.ndarray, end: np.ndarray) -> Sums:
        """Of the groups of episodes [begin, end), run after run."""
        key = self._key[runs]
        batch = key.repeat(len(begin)), np.tile(begin, len(key)), np.tile(end, len(key))
        if self._tail_share >= 0.005:  # tails that all groups shared would add nothing to their scatter
            return Tails(self._source, *batch).sums()
        return self._source.sums(*batch, None if self._tail is None else self._tail[runs].repeat(len(begin), 0))

    @cached_property
    def _errors(self) -> Errors:
        """From independent groups of episodes, which is right for every-visit and weighted estimates too."""
        groups, widening = self._grouping()
        edges = self.episodes * np.arange(groups + 1) // groups
        pairs = self.q[0].numel()
        q = Spread(self.q.numpy())
        v = Spread(self.v.numpy())
        value = Spread(np.zeros(len(self._key)))
        pull = Quotient(self._start + np.zeros_like(self._sums.v.weight), self._sums.v.weight).estimate()
        for runs in split(len(self._key), -(-len(self._key) * groups * pairs // _PAIRS_AT_ONCE)):
            for some in split(groups, -(-(runs.stop - runs.start) * groups * pairs // _PAIRS_AT_ONCE)):
                sums = self._group_sums(runs, edges[:-1][some], edges[1:][some])
                q.add(runs, sums.q)
                moved = np.where(self._start > 0, v.add(runs, sums.v) * pull[runs, None], 0).sum(-1).ravel()
                value.add(runs, Quotient(moved, np.full_like(moved, 1 / groups)))
        counts = self._sums.count, self._sums.count.sum(-1), self.episodes
        each = zip(self._surprises(), (q, v, value), (self.q, self.v, self.value), counts)
        stderrs = [
            surprises.allow_for(surprise, widening * spread.stderr(), estimate.numpy(), count)
            for surprise, spread, estimate, count in each
        ]
        errors = Errors(*map(torch.from_numpy, stderrs))
        unsure = (errors.v.isnan() & torch.from_numpy(self._start > 0)).double() @ torch.from_numpy(self._start) > 0.5
        return errors._replace(value=torch.where(unsure, torch.nan, errors.value))


def check_options(estimator: str, visits: str, cut: str) -> None:
    check_choice("estimator", estimator, estimators.FOR_PREDICTION)
    check_choice("visits", visits, VISITS)
    check_choice("cut", cut, CUTS)


def predict(
    env: MDP | Simulator | Episodes,
    target: Any,
    behavior: Any = None,
    *,
    episodes: int | None = None,
    estimator: str = "weighted",
    visits: str = "every",
    cut: str = "bootstrap",
    runs: int = 1,
    seed: int = 0,
    device: str = "auto",
    engine: str = "auto",
    gamma: float | None = None,
) -> Prediction:
    """Estimate the target policy's values from episodes of the behaviour policy, which by default is the target.

    A policy is a table [S, A], an action for each state, "uniform", "optimal", one of the environment's named
    policies, or a file. A log brings its own behaviour probabilities (or takes `behavior="counts"`), and needs `gamma`.
    """
    check_options(estimator, visits, cut)
    if isinstance(env, Episodes):
        refuse_for_logs(episodes, runs)
        return _from_log(env, target, behavior, gamma, estimator, visits, cut, runs=1)

    env = check_env(env, gamma)
    runs = check_count("runs", runs, high=MOST_RUNS)
    episodes = check_count("episodes", DEFAULT_EPISODES if episodes is None else episodes)
    target = policies.checked(target, env, "target")
    if behavior is None:
        behavior = target
    else:
        behavior = policies.checked(behavior, env, "behavior")
        policies.check_coverage(target, behavior, env)
    if isinstance(env, Simulator):
        played = rollout(env, behavior, episodes=episodes * runs, seed=seed, device=device, engine=engine)
        return _from_log(played, target, None, env.gamma, estimator, visits, cut, runs)

    choice = engines.choose(engine, device, at_once=episodes * runs, episodes=episodes * runs)
    engines.check_memory(runs * target.numel() * (160 if visits == "first" else 96), choice.device, f"{runs:,} runs")
    source = Simulated(
        choice,
        sampler.world(env, choice),
        sampler.behavior(behavior, target, choice),
        estimators.named(estimator, env.gamma),
        visits == "first",
    )
    unseen = partial(surprises.in_model, env, target.numpy())
    return Prediction(source, sampler.run_keys(seed, runs), episodes, env.start.numpy(), cut, choice.name, unseen)


def _from_log(
    log: Episodes, target: Any, behavior: Any, gamma: float | None, estimator: str, visits: str, cut: str, runs: int
) -> Prediction:
    """Each run takes an equal stretch of the log."""
    from torchmc.offline.logged import logged

    source = logged(log, target, behavior, gamma, estimator, visits == "first", cut)
    each, unseen = len(source.log) // runs, partial(surprises.in_log, log.reward.numpy())
    return Prediction(source, np.arange(runs) * each, each, source.start, cut, "torch", unseen)
