"""Learning a policy from a log."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import estimators, policies, rules
from torchmc.episodes import Episodes
from torchmc.errors import InputError, check_count, check_number
from torchmc.learn.learner import Control
from torchmc.learn.options import Options, preset
from torchmc.offline import cuts
from torchmc.offline.estimate import estimate
from torchmc.offline.logged import Weighting, check_gamma, counted_visits, samples
from torchmc.offline.policies import behavior_on, check_log, log_ratio
from torchmc.saved import Policy

_MOST_ROUNDS = 200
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
    options, gamma, log = preset(method, **changes), check_gamma(gamma), check_log(log)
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
    learnt = Control(
        q[None], count[None], count > 0, len(seen), seen.steps, float(seen.cut.double().mean()), "torch", options.ties
    )
    if not kept_back.any():
        return learnt
    # Where the policy has no recommendation, it is scored as doing what the log did.
    unseen, policy = log[kept_back], learnt.policy[0]
    assert unseen.behavior_prob is not None
    chance = torch.where(policy.any(1)[unseen.state], policy.ravel()[unseen.pair], unseen.behavior_prob)
    scored = dataclasses.replace(unseen, target_prob=chance)
    table = None if not policy.any(1)[unseen.state].all() else Policy(policy, log.states, log.actions)
    return dataclasses.replace(
        learnt, held_out=estimate(scored, table, gamma=gamma, cut="auto" if options.cut == "bootstrap" else "terminal")
    )


def _learn(log: Episodes, options: Options, gamma: float) -> tuple[Tensor, Tensor]:
    """Rounds of control in which each round is the whole log. Gives Q, NaN without data, and the counts."""
    assert log.behavior_prob is not None
    pair, estimator, pairs = log.pair.numpy(), estimators.named(options.estimator, gamma), log.shape[0] * log.shape[1]
    counted = counted_visits(log, pair, pairs, options.visits == "first")
    count = torch.from_numpy(np.bincount(pair[counted], minlength=pairs)).view(log.shape)
    choices = (count > 0) | ~count.any(1, keepdim=True)
    q, past = torch.zeros(2, *log.shape, dtype=torch.float64)
    for k in range(1, _MOST_ROUNDS + 1):
        target = policies.greedy(torch.where(past > 0, q, torch.nan), choices, ties=options.ties)
        log_rho, v = log_ratio(target.numpy().ravel()[pair], log.behavior_prob.numpy()), (target * q).sum(1).numpy()
        if k == 1:
            log_rho[:] = 0  # start from the values of the logged policy, which every step tells about
        u = None
        if estimator.bootstraps:
            u = rules.correction(np.minimum(np.exp(log_rho), estimator.clip), v[log.state], q.numpy().ravel()[pair])
        found = samples(log, log_rho, gamma, estimator, u)
        tail = np.where(log.cut.numpy() & (options.cut == "bootstrap"), v[log.final_state.numpy()], 0)
        weighting = Weighting.of(pair, pairs, found.log_weight, counted, estimator.weighted)
        sums = weighting.sum(slice(None), found.mean + found.reach * np.repeat(tail, log.length), pairs)
        total, weight = torch.from_numpy(sums).view(2, *log.shape)
        moved, before = (weight > 0) & total.isfinite(), q
        # Weights are scaled afresh in each round, so a round counts by its number alone.
        new = rules.update(q, past, total / weight, 1.0, q.new_zeros(()), float(k) ** options.forgetting)
        q, past = torch.where(moved, new[0], q), torch.where(moved, new[1], past)
        if k > 1 and (q - before).abs().max() <= 1e-6 * q.abs().max():
            break
    return torch.where(past > 0, q, torch.nan), count
