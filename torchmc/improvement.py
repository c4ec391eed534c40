"""Policy improvement: from V by looking one step ahead, and the condition that guarantees it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchmc import exact, policies
from torchmc.arrays import shaped
from torchmc.exact.evaluation import check_model, solution
from torchmc.mdp import MDP


class Check(NamedTuple):
    holds: bool  # in every state
    advantage: Tensor  # [S]: the new policy's mean of the old policy's Q, less the old policy's own
    failing: list  # the labels of the states where that is negative
    unknown: list  # and of those where Q has no data to tell


def look_ahead(mdp: MDP, v: Any) -> Tensor:
    """Q [S, A] = E[r + gamma V'], NaN where the action is not allowed or may lead to a state whose V is NaN."""
    later = np.ascontiguousarray(shaped("v", v, check_model(mdp).shape[:1], "[S]"))
    return solution(mdp, later, later, mdp.allowed).q


def improve(mdp: MDP, v: Any, *, epsilon: float = 0.0) -> Tensor:
    """The policy that is greedy, or epsilon-greedy, for a one-step look-ahead on V."""
    return policies.epsilon_greedy(look_ahead(mdp, v), epsilon, mdp.allowed)


def check(mdp: MDP, old: Any, new: Any, *, q: Any = None, tolerance: float = 0.0) -> Check:
    """Whether sum_a new(a|s) Q(s, a) >= V(s) everywhere, for the old policy's exact values or an estimate `q`."""
    old = policies.checked(old, mdp, "old policy")
    new = policies.checked(new, mdp, "new policy")
    q = exact.evaluate(mdp, old).q if q is None else shaped("q", q, mdp.shape, "[S, A]")
    advantage = torch.where((new != old) & ~mdp.terminal[:, None], (new - old) * q, 0.0).sum(1)
    rounding = 1e-10 * ((new - old).abs() * q.nan_to_num().abs()).sum(1)
    failing, unknown = (
        [mdp.states[s] for s in mask.nonzero().ravel()]
        for mask in (advantage < -tolerance - rounding, advantage.isnan())
    )
    return Check(not failing and not unknown, advantage, failing, unknown)
