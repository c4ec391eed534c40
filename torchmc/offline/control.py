"""Learning a policy from a log."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import estimators, policies
from torchmc.compiled import index, kernel
from torchmc.engines.numba_steps import compiled_rules
from torchmc.episodes import Episodes
from torchmc.errors import EstimateWarning, InputError, check_count, check_number
from torchmc.learn.learner import Control
from torchmc.learn.options import Options, preset
from torchmc.learn.sums import Quotient
from torchmc.offline import cuts
from torchmc.offline.estimate import estimate
from torchmc.offline.logged import Weighting, check_gamma, counted_visits, samples
from torchmc.offline.policies import behavior_on, check_log, log_ratio
from torchmc.parallel import in_parallel, split, threads
from torchmc.saved import Policy

_MOST_ROUNDS, _MOST_STALLS = 500, 30
_SETTLED = 1e-4  # a round's change to Q, over Q's size and the root of a pair's mean count
_APPLY = ("estimator", "visits", "ties", "cut", "forgetting")


def control_from_log(
    log: Episodes,
    method: str | Options,
    gamma: float | None,
    seed: int,
    *,
    hold_out: float = 0.3,
    behavior: Any = None,
    **changes: Any,
) -> Control:
    options = preset(method, **changes)
    gamma = check_gamma(gamma)
    log = check_log(log)
    if options.target != "greedy":
        raise InputError("A log's behavior cannot change, so use an off-policy method, such as offpolicy_retrace.")
    if idle := [name for name in changes if name not in _APPLY]:
        raise InputError(
            f"{idle[0]} has no effect on a log. The options that do are hold_out, behavior, {', '.join(_APPLY)}."
        )
    log = dataclasses.replace(log, behavior_prob=torch.from_numpy(behavior_on(log, log.pair.numpy(), behavior)))
    held = round(check_number("hold_out", hold_out, 0, 0.9) * len(log))
    kept_back = np.random.default_rng(check_count("seed", seed, 0)).permutation(len(log)) < min(held, len(log) - 1)
    seen = cuts.treat(log[~kept_back], options.cut).log
    q, count = _learn(seen, options, gamma)
    cut_share = float(seen.cut.double().mean())
    learnt = Control(q[None], count[None], count > 0, len(seen), seen.steps, cut_share, "torch", options.ties)
    if not kept_back.any():
        return learnt
    # Where the policy has no recommendation, it is scored as doing what the log did.
    unseen, policy = log[kept_back], learnt.policy[0]
    assert unseen.behavior_prob is not None
    chance = torch.where(policy.any(1)[unseen.state], policy.ravel()[unseen.pair], unseen.behavior_prob)
    scored = dataclasses.replace(unseen, target_prob=chance)
    table = None if not policy.any(1)[unseen.state].all() else Policy(policy, log.states, log.actions)
    cut = "auto" if options.cut == "bootstrap" else "terminal"
    return dataclasses.replace(learnt, held_out=estimate(scored, table, gamma=gamma, cut=cut))


def _learn(log: Episodes, options: Options, gamma: float) -> tuple[Tensor, Tensor]:
    """Rounds of control in which each round is the whole log. Gives Q, NaN without data, and the counts.

    A round replaces Q for as long as that brings it closer to rest. On a finite log the policy can go round in a
    circle instead, so each round that turns back without shrinking lowers the rate, as forgetting does.
    """
    rounds = _Rounds(log, options, gamma)
    count = torch.from_numpy(np.bincount(rounds.pair[rounds.counted], minlength=math.prod(log.shape))).view(log.shape)
    q = rounds.estimate(None, torch.zeros(log.shape, dtype=torch.float64))
    known = q.isfinite()
    choices = known | ~known.any(1, keepdim=True)
    q = torch.where(known, q, 0.0)
    tolerance = _SETTLED * math.sqrt(known.sum() / count.sum())
    least_change = math.inf
    stalls, lately = 0, torch.zeros_like(q)
    for _ in range(_MOST_ROUNDS):
        target = policies.greedy_among(q, choices, lowest=options.ties == "lowest")
        step = rounds.estimate(target, q).sub_(q).nan_to_num_(0.0, 0.0, 0.0)
        change = float(step.norm())
        stalls += bool(change > 0.999 * least_change and (step * lately).sum() < 0)
        lately = 0.9 * lately + step
        least_change = min(change, least_change)
        q += step * ((options.forgetting + 1) / (options.forgetting + 1 + stalls))
        if change <= tolerance * q.norm() or stalls == _MOST_STALLS:
            break
    else:
        message = f"Q has not settled after {_MOST_ROUNDS} passes over the log. Use a lower gamma, or more episodes."
        warnings.warn(message, EstimateWarning, stacklevel=4)
    return torch.where(known, q, torch.nan), count


class _Rounds:
    def __init__(self, log: Episodes, options: Options, gamma: float) -> None:
        assert log.behavior_prob is not None
        self.log = log
        self.gamma = gamma
        self.estimator = estimators.named(options.estimator, gamma)
        self.pair, self.behavior = log.pair.numpy(), log.behavior_prob.numpy()
        self.counted = counted_visits(log, self.pair, math.prod(log.shape), options.visits == "first")
        self.visited = log.visited
        self.has_tail = log.cut.numpy() & (options.cut == "bootstrap")

    def estimate(self, target: Tensor | None, q: Tensor) -> Tensor:
        """[S, A]: one pass's Q, NaN without weight. The target None is the logged policy, which every step tells of."""
        log, pairs = self.log, q.numel()
        v = np.zeros(len(q)) if target is None else (target * q).sum(1).numpy()
        tail = np.where(self.has_tail, cuts.or_mean(v, self.visited)[log.final_state.numpy()], 0)
        if target is not None and self.estimator.bootstraps:
            tables = np.stack([target.numpy().ravel(), q.numpy().ravel(), v.repeat(q.shape[1])], 1)
            sums = self._bootstrapped(tables, tail)
        else:
            log_rho = log_ratio(self.behavior if target is None else target.numpy().ravel()[self.pair], self.behavior)
            found = samples(log, log_rho, self.gamma, self.estimator)
            sample = found.mean + found.reach * np.repeat(tail, log.length) if tail.any() else found.mean
            weighting = Weighting.of(self.pair, pairs, found.log_weight, self.counted, self.estimator.weighted)
            sums = weighting.sum(slice(None), sample, pairs)
        return torch.from_numpy(Quotient(*sums).estimate()).view(log.shape)

    def _bootstrapped(self, tables: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """[2, S * A]. Clipped traces cannot overflow, so these sums need no logarithms."""
        steps = self.pair, self.log.reward.numpy(), self.behavior, self.counted
        edges = np.concatenate([[0], self.log.length.numpy().cumsum()])

        def work(share: slice) -> np.ndarray:
            sums = np.zeros((len(tables), 2))
            _add_samples(
                steps, edges[share.start : share.stop + 1], tail[share], tables, self.gamma, self.estimator, sums
            )
            return sums

        parts = min(threads(), self.log.steps // (4 * len(tables) + 2**15))  # each part has a table of its own
        return np.sum(in_parallel(work, split(len(tail), parts)), 0).T


@kernel
def _add_samples(steps: Any, edges: Any, tail: Any, tables: Any, gamma: float, estimator: Any, sums: Any) -> None:
    """`tables` has a row for each pair: the target's probability, Q, and its state's V."""
    pairs, reward, behavior, counted = steps
    for episode in range(len(tail)):
        later, weight = tail[episode], 1.0
        for i in range(edges[episode + 1] - 1, edges[episode] - 1, -1):
            pair = index(pairs[i])
            total = compiled_rules.sample(reward[i], weight, later, gamma)
            if counted[i]:
                sums[pair, 0] += total
                sums[pair, 1] += weight if estimator.weighted else 1.0
            rho = tables[pair, 0] / behavior[i]
            c = compiled_rules.trace(rho, estimator.clip)
            u = compiled_rules.correction(c, tables[pair, 2], tables[pair, 1])
            later, weight = compiled_rules.hand_back(total, weight, rho, c, u, estimator.d0, estimator.d1)
