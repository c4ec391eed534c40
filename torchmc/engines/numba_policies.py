"""Keeping a run's policies up to date with its Q, state by state, for Numba's control kernel."""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import index, inline
from torchmc.engines import records as at
from torchmc.engines.numba_steps import compiled_rules, fill_limits
from torchmc.instructions import after, choose

SUMMARY = np.dtype(
    [
        ("top", "f8"),  # the greedy action's Q
        ("rival", "f8"),  # at least the Q of every other action; inf where the best are tied
        ("temperature", "f8"),  # what the state's softmax was last computed for
        ("listed", "i8"),  # whether the state is among those waiting for `refresh`
    ]
)


class Policies(NamedTuple):
    """One thread's tables for the run that it is working on. They all follow from the run's Q."""

    limits: Any  # [S * 2 * padded A] int32: for each state, the behaviour without exploring and then the uniform policy
    sure: Any  # [S] int32: the one pair that a state with no mask takes when it does not explore, or else -1
    uniform: Any  # [S * A] float64: the uniform policy, so 0 where an action is not allowed
    behavior: Any  # [S * A] float64: without exploring
    target: Any  # [S * A] float64: likewise; the same array where the two agree
    summary: Any  # [S] SUMMARY
    scratch: Any  # [A, rounded up to a multiple of 4] float64
    keeps_sure: bool  # else `sure` stays at -1
    actions: int
    width: int  # padded A


@inline
def _if_allowed(tables: Any, pair: Any, value: float, otherwise: float) -> float:
    return compiled_rules.where(tables.uniform[pair] > 0, value, otherwise)


@inline
def _fill_greedy(tables: Any, q: Any, state: Any, lowest: bool, out: Any) -> Any:
    """Gives the pair that has all the probability, or -1."""
    row = state * index(tables.actions)
    end = row + index(tables.actions)
    top, rival, pair = -np.inf, -np.inf, row
    while pair < end:
        value = _if_allowed(tables, pair, q[pair], -np.inf)
        top, rival = max(top, value), max(rival, min(top, value))
        pair = after(pair)
    ties, chosen, pair = 0, row, row
    while pair < end:
        best = compiled_rules.tied(q[pair], top) & (tables.uniform[pair] > 0)
        out[pair] = best & ((ties == 0) | (not lowest))
        chosen = choose(best & (ties == 0), pair, chosen)
        ties += best
        pair = after(pair)
    tables.summary[state].top = top
    tables.summary[state].rival = rival if ties == 1 else np.inf
    if ties > 1 and not lowest:
        _scale(out, row, end, 1 / ties)
        return -1
    return np.int64(chosen)


@inline
def _fill_softmax(tables: Any, q: Any, state: Any, temperature: float, relative: bool, out: Any) -> None:
    row = state * index(tables.actions)
    end = row + index(tables.actions)
    top, bottom, pair = -np.inf, np.inf, row
    while pair < end:
        tables.scratch[pair - row] = value = _if_allowed(tables, pair, q[pair], -np.inf)
        top = max(top, value)
        bottom = min(bottom, _if_allowed(tables, pair, q[pair], np.inf))
        pair = after(pair)
    scale = compiled_rules.softmax_scale(top, bottom, temperature, relative)
    for action in range(len(tables.scratch)):  # a whole number of vectors
        tables.scratch[action] = compiled_rules.softmax_weight(tables.scratch[action], top, scale)
    total, pair = 0.0, row
    while pair < end:
        out[pair] = tables.scratch[pair - row]
        total += out[pair]
        pair = after(pair)
    _scale(out, row, end, 1 / total)


@inline
def _scale(table: Any, i: Any, end: Any, factor: float) -> None:
    while i < end:
        table[i] *= factor
        i = after(i)


@inline
def refresh(method: Any, tables: Any, q: Any, state: Any, numbers: Any) -> None:
    """Bring a state's policies up to date with Q."""
    sure = -1
    if method.behavior == at.GREEDY or not (method.on_policy or method.softmax_target):
        out = tables.behavior if method.behavior == at.GREEDY else tables.target
        chosen = _fill_greedy(tables, q, state, method.lowest_ties, out)
        if tables.keeps_sure and tables.uniform[state * index(tables.actions)] == 1 / tables.actions:
            tables.sure[state] = sure = chosen
    if method.behavior == at.SOFTMAX:
        _fill_softmax(tables, q, state, numbers[at.TEMPERATURE], method.relative_temperature, tables.behavior)
        tables.summary[state].temperature = numbers[at.TEMPERATURE]
    if method.softmax_target:
        _fill_softmax(tables, q, state, numbers[at.TARGET_TEMPERATURE], False, tables.target)
    row = np.int64(state)
    if sure < 0:
        fill_limits(tables.behavior, row * tables.actions, tables.actions, tables.limits, 2 * row * tables.width)


@inline
def may_change(tables: Any, state: Any, pair: Any, value: float) -> bool:
    """Whether a pair's new Q may change which actions are greedy. Mostly it cannot, and the state needs no work."""
    summary, greedy = tables.summary[state], tables.behavior[pair] > 0
    summary.top = choose(greedy, value, summary.top)
    summary.rival = max(summary.rival, choose(greedy, -np.inf, value))
    return compiled_rules.tied(summary.rival, summary.top)


@inline
def target_value(tables: Any, q: Any, state: Any, numbers: Any) -> float:
    value, pair = 0.0, state * index(tables.actions)
    end = pair + index(tables.actions)
    while pair < end:
        value += compiled_rules.mix(tables.target[pair], tables.uniform[pair], numbers[at.TARGET_EPSILON]) * q[pair]
        pair = after(pair)
    return value


@inline
def ratio(tables: Any, pair: Any, epsilon: float, target_epsilon: float) -> float:
    target = compiled_rules.mix(tables.target[pair], tables.uniform[pair], target_epsilon)
    return compiled_rules.ratio(target, compiled_rules.mix(tables.behavior[pair], tables.uniform[pair], epsilon))
