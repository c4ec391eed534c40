"""Keeping a run's policies up to date with its Q, state by state, for Numba's control kernel."""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import after, choose, index, inline
from torchmc.engines import records as at
from torchmc.engines.numba_steps import compiled_rules, fill_limits


class Policies(NamedTuple):
    """One thread's tables for the run that it is working on. They all follow from the run's Q."""

    limits: Any  # [S * 2 * padded A] int32: for each state, the behaviour without exploring and then the uniform policy
    uniform: Any  # [S * A] float64: the uniform policy
    barred: Any  # [S * A] float64: -inf where the action is not allowed, else 0
    behavior: Any  # [S * A] float64: without exploring
    target: Any  # [S * A] float64: likewise; the same array where the two agree
    top: Any  # [S] float64: the greedy action's Q
    rival: Any  # [S] float64: at least the Q of every other action; inf where the best are tied
    temperature: Any  # [S] float64: what the state's softmax was last computed for
    ratio: Any  # [S * A] float64
    offset: Any  # [S * A] float64
    scratch: Any  # [A, rounded up to a multiple of 4] float64


@inline
def _fill_greedy(tables: Any, q: Any, state: Any, actions: Any, lowest: bool, out: Any) -> None:
    row, end = state * actions, (state + index(1)) * actions
    top, rival, ties, pair = -np.inf, -np.inf, 0, row
    while pair < end:
        value = q[pair] + tables.barred[pair]
        top, rival, pair = max(top, value), max(rival, min(top, value)), after(pair)
    pair = row
    while pair < end:
        best = compiled_rules.tied(q[pair] + tables.barred[pair], top)
        out[pair] = best & ((ties == 0) | (not lowest))
        ties, pair = ties + best, after(pair)
    tables.top[state], tables.rival[state] = top, rival if ties == 1 else np.inf
    while ties > 1 and not lowest and row < end:
        out[row], row = out[row] / ties, after(row)


@inline
def _fill_softmax(tables: Any, q: Any, state: Any, actions: Any, temperature: float, relative: bool, out: Any) -> None:
    row, end = state * actions, (state + index(1)) * actions
    top, bottom, total, pair = -np.inf, np.inf, 0.0, row
    while pair < end:
        tables.scratch[pair - row] = value = q[pair] + tables.barred[pair]
        top, bottom = max(top, value), min(bottom, q[pair] - tables.barred[pair])
        pair = after(pair)
    scale = compiled_rules.softmax_scale(top, bottom, temperature, relative)
    for action in range(len(tables.scratch)):  # a whole number of vectors
        tables.scratch[action] = compiled_rules.softmax_weight(tables.scratch[action], top, scale)
    pair = row
    while pair < end:
        out[pair] = tables.scratch[pair - row]
        total, pair = total + out[pair], after(pair)
    while row < end:
        out[row], row = out[row] * (1 / total), after(row)


@inline
def refresh(method: Any, tables: Any, q: Any, state: Any, actions: Any, width: int, numbers: Any) -> None:
    """Bring a state's policies up to date with Q."""
    if method.behavior == at.GREEDY or not (method.on_policy or method.softmax_target):
        out = tables.behavior if method.behavior == at.GREEDY else tables.target
        _fill_greedy(tables, q, state, actions, method.lowest_ties, out)
    if method.behavior == at.SOFTMAX:
        _fill_softmax(tables, q, state, actions, numbers[at.TEMPERATURE], method.relative_temperature, tables.behavior)
        tables.temperature[state] = numbers[at.TEMPERATURE]
    if method.softmax_target:
        _fill_softmax(tables, q, state, actions, numbers[at.TARGET_TEMPERATURE], False, tables.target)
    fill_limits(
        tables.behavior, np.int64(state * actions), np.int64(actions), tables.limits, np.int64(state) * 2 * width
    )


@inline
def may_change(tables: Any, state: Any, pair: Any, value: float) -> bool:
    """Whether a pair's new Q may change which actions are greedy. Mostly it cannot, and the state needs no work."""
    greedy = tables.behavior[pair] > 0
    tables.top[state] = top = choose(greedy, value, tables.top[state])
    tables.rival[state] = rival = max(tables.rival[state], choose(greedy, -np.inf, value))
    return compiled_rules.tied(rival, top)


@inline
def target_value(tables: Any, q: Any, state: Any, actions: Any, numbers: Any) -> float:
    value, pair = 0.0, state * actions
    while pair < (state + index(1)) * actions:
        value += compiled_rules.mix(tables.target[pair], tables.uniform[pair], numbers[at.TARGET_EPSILON]) * q[pair]
        pair = after(pair)
    return value


@inline
def fill_ratio(tables: Any, pair: Any, epsilon: float, target_epsilon: float) -> None:
    target = compiled_rules.mix(tables.target[pair], tables.uniform[pair], target_epsilon)
    tables.ratio[pair] = compiled_rules.ratio(
        target, compiled_rules.mix(tables.behavior[pair], tables.uniform[pair], epsilon)
    )
