"""Prediction for a few chosen states or pairs, at a cost that does not depend on the rest of the table."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import engines, estimators, policies, ragged, rules
from torchmc.engines import sampler, torch_engine
from torchmc.engines.records import Played, World
from torchmc.errors import EstimateWarning, InputError, check_choice, check_count
from torchmc.labels import Labels
from torchmc.learn.spread import Spread
from torchmc.learn.sums import Quotient
from torchmc.mdp import MDP, MOST_STEPS

_PAIRS_WORTH_PACKING = 2**20  # above this, reading a policy's rows as they are met beats packing all of them
_STEPS_AT_ONCE = 2**22
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class ChosenValues:
    value: Tensor  # [starts]: V of each state, or Q of each pair
    stderr: Tensor  # [starts]
    steps: int
    cut_share: float


def predict_from(
    mdp: MDP,
    target: Any,
    behavior: Any = None,
    *,
    states: Sequence | None = None,
    pairs: Sequence | None = None,
    episodes: int,
    estimator: str = "weighted",
    seed: int = 0,
    device: str = "auto",
    engine: str = "auto",
) -> ChosenValues:
    """V of the given states, or Q of the given (state, action) pairs, from `episodes` episodes that start at each.

    There is no table to bootstrap from, so episodes may run for up to 100 times the step cap, or until the discount
    leaves nothing of their tail. A start whose episodes are cut even then has no value: NaN.
    """
    if not isinstance(mdp, MDP):
        raise InputError("Only an MDP can be started from a chosen state. For a simulator or a log, use predict.")
    check_choice("estimator", estimator, estimators.FOR_PREDICTION)
    starts = _starts(mdp, states, pairs)
    episodes = check_count("episodes", episodes, 2)
    target = policies.as_table(target, mdp, "target")
    behavior = target if behavior is None else policies.as_table(behavior, mdp, "behavior")
    lazy = engine == "torch" or (
        engine == "auto" and target.numel() > max(_PAIRS_WORTH_PACKING, 1000 * episodes * len(starts))
    )
    choice = engines.choose("torch" if lazy else engine, device, at_once=0, episodes=0)
    fading = next(cap for cap in (1, 3, 10, 30, 100) if cap == 100 or mdp.gamma ** (cap * mdp.max_steps) < _NEGLIGIBLE)
    world = sampler.starting_from(sampler.world(mdp, choice), choice, starts, pairs=pairs is not None)
    world = world._replace(cap=min(fading * mdp.max_steps, MOST_STEPS))
    play = _player(mdp, world, choice, behavior, lazy)
    key = int(sampler.run_keys(seed, 1)[0])
    coefficients = estimators.named(estimator, mdp.gamma)

    spread, cuts, steps, begin = None, torch.zeros(len(starts)), 0, 0
    while begin < episodes * len(starts):
        size = len(starts) * max(1, _STEPS_AT_ONCE // len(starts) // (steps // begin + 1 if begin else world.cap))
        played = Played(
            *(table.cpu() for table in Played.joined(play(key, begin, min(begin + size, episodes * len(starts)))))
        )
        rho = _ratios(mdp, target, behavior, played, pairs is not None)
        first = ragged.first_steps(played.length)
        no_tail = rho.new_zeros(len(first))
        samples = torch_engine.samples(played, mdp.gamma, coefficients, rho, None, no_tail)
        total, weight = ((rho * table)[first].view(-1, len(starts)).numpy() for table in samples)
        weight = weight if coefficients.weighted else np.ones_like(weight)
        spread = spread or Spread(np.nan_to_num(Quotient(total.sum(0), weight.sum(0)).estimate())[None])
        spread.add(slice(1), Quotient(total, weight))
        cuts += (played.final >= 0).view(-1, len(starts)).sum(0)
        steps, begin = steps + len(played.pair), begin + len(first)

    assert spread is not None
    value = torch.from_numpy(spread.estimate()[0])
    stderr = torch.from_numpy(spread.stderr()[0])
    if (lost := cuts / episodes * mdp.gamma**world.cap > _NEGLIGIBLE).any():
        value[lost] = stderr[lost] = torch.nan
        warnings.warn(
            f"Episodes from {int(lost.sum())} of the starts had not ended after {world.cap:,} steps, so those values "
            "are NaN. Raise max_steps, or use a gamma below 1.",
            EstimateWarning,
            stacklevel=2,
        )
    return ChosenValues(value, stderr, steps, float(cuts.sum()) / begin)


def _player(
    mdp: MDP, world: World, choice: engines.Choice, behavior: Tensor, lazy: bool
) -> Callable[..., list[Played]]:
    if not lazy:
        table = policies.checked(behavior, mdp, "behavior")
        return partial(choice.engine.rollout, world, sampler.behavior(table, table, choice).limits)

    def limits(lane: Tensor, state: Tensor, draw: Tensor) -> Tensor:
        rows = policies.check_rows(behavior[state.cpu()], state.cpu(), mdp, "behavior")
        return torch_engine.limits_of(rows).to(choice.device)

    return partial(torch_engine.rollout_with, world, limits)


def _ratios(mdp: MDP, target: Tensor, behavior: Tensor, played: Played, from_pairs: bool) -> Tensor:
    if behavior is target:
        return torch.ones_like(played.reward)
    state, place = (played.pair // mdp.shape[1]).unique(return_inverse=True)
    pi, b = (
        policies.check_rows(table[state], state, mdp, name)
        for table, name in ((target, "target"), (behavior, "behavior"))
    )
    policies.check_coverage(pi, b, mdp, state)
    rho = rules.ratio(pi, b)[place, played.pair % mdp.shape[1]]
    if from_pairs:
        rho[ragged.first_steps(played.length)] = 1  # the first action was given, not drawn
    return rho


def _starts(mdp: MDP, states: Sequence | None, pairs: Sequence | None) -> list[int]:
    if states is not None and pairs is None and np.ndim(states) == 1 and len(states):
        return [_place(state, mdp.states, "state") for state in states]
    if pairs is None or states is not None or np.shape(pairs)[1:] != (2,):
        raise InputError("Give either states=[...] or pairs=[(state, action), ...].")
    places = [(_place(state, mdp.states, "state"), _place(action, mdp.actions, "action")) for state, action in pairs]
    for state, action in places:
        if not mdp.allowed[state, action]:
            raise InputError(f"Action {mdp.actions[action]} is not allowed in state {mdp.states[state]}.")
    return [state * mdp.shape[1] + action for state, action in places]


def _place(item: Any, labels: Labels, kind: str) -> int:
    """Text is a label, and a number is an index."""
    if not isinstance(item, str):
        return check_count(kind, item.item() if hasattr(item, "item") else item, 0, len(labels) - 1)
    if isinstance(labels, range) or item not in labels:
        raise InputError(f"The model has no {kind} {item!r}. Give one of its labels, or an index as a number.")
    return labels.index(item)
