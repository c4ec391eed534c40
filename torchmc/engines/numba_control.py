"""Numba's kernel for control: whole runs, round after round, at a cost that follows what each round visits."""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import after, index, inline, kernel, pasted, prefetch
from torchmc.engines import records as at
from torchmc.engines.numba_policies import fill_ratio, may_change, refresh, target_value
from torchmc.engines.numba_steps import (
    PAIRS_IN_CACHE,
    advance,
    begin_episodes,
    compiled_rules,
    first_time,
    is_plain,
    walk_back,
)


class Desk(NamedTuple):
    """One thread's memory for the round that it is playing."""

    sums: Any  # [2 * 3 * S * A] float64: the round's; then a plane for repeated visits, which nothing reads
    seen: Any  # [S * A] uint64
    pair_listed: Any  # [S * A] bool
    state_listed: Any  # [S] bool
    pairs: Any  # [S * A + 1] uint32: those that the round has visited
    states: Any  # [S + 1] uint32: those whose policies are out of date


@pasted
def _play(
    world: Any, method: Any, tables: Any, lanes: Any, tape: Any, q: Any, count: int, numbers: Any, width: int
) -> Any:
    """Play the episodes in the lanes, and leave each with the value of its tail. Gives the steps, and the cuts."""
    epsilon_limit, actions = np.int64(compiled_rules.limit(numbers[at.EPSILON])) - 1, index(world.actions)
    head, end, t = index(0), index(count), 0
    while head < end:
        # A falling temperature changes every state's policy; only the states that are met pay for it.
        for i in range(head, end if method.behavior == at.SOFTMAX else head):
            state = index(lanes.state[tape[i].lane])
            if tables.temperature[state] != numbers[at.TEMPERATURE]:
                refresh(method, tables, q, state, actions, width, numbers)
        if t == world.cap:
            break
        head, end, t = end, advance(world, lanes, tape, head, end, t, tables.limits, width, epsilon_limit), t + 1
    for i in range(head, end if method.bootstrap_cuts else head):
        lanes.later[tape[i].lane] = target_value(tables, q, index(lanes.state[tape[i].lane]), actions, numbers)
    return head, end - head


@inline
def _list_pairs(desk: Any, tape: Any, steps: Any, listed: Any) -> Any:
    """Add the pairs that are new to the round."""
    i = index(0)
    while i < steps:
        desk.pairs[listed] = pair = tape[i].pair
        listed, i = listed + index(not desk.pair_listed[pair]), after(i)
        desk.pair_listed[pair] = True
    return listed


@inline
def _mark_repeats(seen: Any, tape: Any, steps: Any, small: bool) -> None:
    i = index(0)
    while i < steps:
        tape[i].plane, i = not first_time(seen, tape[i].pair, tape[i].lane), after(i)
    if small:
        for pair in range(len(seen)):
            seen[pair] = 0
    while i and not small:
        i -= index(1)
        seen[tape[i].pair] = 0


@pasted
def _fill_coefficients(method: Any, tables: Any, q: Any, pairs: Any, small: bool, actions: Any, numbers: Any) -> None:
    """Of the listed pairs, or of all of a small table."""
    epsilon, target_epsilon = numbers[at.EPSILON], numbers[at.TARGET_EPSILON]
    for pair in range(index(len(q) if small else 0)):
        fill_ratio(tables, pair, epsilon, target_epsilon)
    for pair in pairs:
        fill_ratio(tables, pair, epsilon, target_epsilon)
        if method.estimator.bootstraps:
            c = compiled_rules.trace(tables.ratio[pair], method.estimator.clip)
            value = target_value(tables, q, index(pair // np.uint32(actions)), actions, numbers)
            tables.offset[pair] = compiled_rules.correction(c, value, q[pair])


@inline
def _prefetch_pair(tables: Any, q: Any, past: Any, count: Any, pair: Any) -> None:
    prefetch(q, pair)
    prefetch(past, pair)
    prefetch(count, pair)
    prefetch(tables.behavior, pair)
    prefetch(tables.barred, pair)


@pasted
def _update(method: Any, tables: Any, desk: Any, runs: Any, run: int, listed: Any, actions: Any, numbers: Any) -> Any:
    """Fold the round's sums into Q and clear them. Lists the states whose policies may change, and counts them."""
    q, past, count, stale, i = runs.q[run], runs.weight[run], runs.count[run], index(0), index(0)
    large = len(q) > PAIRS_IN_CACHE
    rate, gain, column = numbers[at.RATE], numbers[at.GAIN], index(at.WEIGHT if method.estimator.weighted else at.COUNT)
    while i < listed:
        if large and i + index(12) < listed:
            _prefetch_pair(tables, q, past, count, desk.pairs[i + index(12)])
        pair, i = desk.pairs[i], after(i)
        slot = index(3) * pair
        if desk.sums[slot + column] > 0:
            q[pair], past[pair] = compiled_rules.update(
                q[pair], past[pair], desk.sums[slot + index(at.TOTAL)], desk.sums[slot + column], rate, gain
            )
        count[pair] += np.int64(desk.sums[slot + index(at.COUNT)])
        desk.sums[slot] = desk.sums[slot + index(1)] = desk.sums[slot + index(2)] = 0.0
        desk.pair_listed[pair] = False
    # In a loop of its own, so that it does not wait for the divisions.
    greedy_only, i = method.behavior == at.GREEDY and not method.softmax_target, index(0)
    while i < listed:
        pair, i = desk.pairs[i], after(i)
        state = pair // np.uint32(actions)
        if not greedy_only or may_change(tables, state, pair, q[pair]):
            desk.states[stale] = state
            stale += index(not desk.state_listed[state])
            desk.state_listed[state] = True
    return stale


@kernel
def learn(
    world: Any, method: Any, rounds: Any, runs: Any, tables: Any, desk: Any, memory: Any, part: int, parts: int
) -> None:
    """Where several threads share a round, each plays its `part` and leaves the sums on its desk. A last call, whose
    `part` is `parts`, plays nothing and makes the update from them all."""
    lanes, tape, actions, estimator = memory[0][0], memory[1], index(world.actions), method.estimator
    width, pairs = len(tables.limits) // (2 * world.states), world.states * world.actions
    for run in range(len(runs.key)):
        q, totals, schedule = runs.q[run], runs.totals[run], rounds.schedule[runs.setting[run]]
        for state in range(world.states):
            desk.states[state] = state
        stale, small = index(world.states), part == parts
        for k in range(len(schedule)):
            numbers, first, listed, played = schedule[k], rounds.begin + k * method.round_size, index(0), index(0)
            for i in range(stale):
                desk.state_listed[desk.states[i]] = False
                refresh(method, tables, q, index(desk.states[i]), actions, width, numbers)
            size = min(method.round_size, rounds.end - first)
            last = first + size * min(part + 1, parts) // parts
            for begin in range(first + size * part // parts, last, lanes.count):
                count, known = min(lanes.count, last - begin), listed
                begin_episodes(world, lanes, tape, runs.key[run], begin, count, first)
                steps, cuts = _play(world, method, tables, lanes, tape, q, count, numbers, width)
                if not small:
                    listed = _list_pairs(desk, tape, steps, listed)
                if method.first_visit:
                    _mark_repeats(desk.seen, tape, steps, small)
                plane, weights, squares = pairs if method.first_visit else 0, float(count), float(count)
                if method.on_policy:
                    earned = walk_back(lanes, tape, steps, world.gamma, estimator, None, None, desk.sums, plane, False)
                else:
                    _fill_coefficients(method, tables, q, desk.pairs[known:listed], small, actions, numbers)
                    if is_plain(estimator) and not plane and pairs <= PAIRS_IN_CACHE:
                        earned = walk_back(
                            lanes, tape, steps, world.gamma, estimator, tables.ratio, None, desk.sums, None, False
                        )
                    else:
                        earned = walk_back(
                            lanes,
                            tape,
                            steps,
                            world.gamma,
                            estimator,
                            tables.ratio,
                            tables.offset,
                            desk.sums,
                            plane,
                            True,
                        )
                    weights = squares = 0.0
                    for lane in range(count):
                        weights, squares = weights + lanes.weight[lane], squares + lanes.weight[lane] ** 2
                for column, amount in enumerate((float(steps), float(cuts), earned, weights, squares)):
                    totals[column] += amount
                played += steps
            if 1 < parts != part:
                return
            for pair in range(index(pairs if small else 0)):
                desk.pairs[listed] = pair
                listed += index(desk.sums[index(3) * pair + index(at.COUNT)] > 0)
            stale = _update(method, tables, desk, runs, run, listed, actions, numbers)
            # Where the table is no larger than a round, going over all of it beats listing what was visited.
            small = pairs <= 2 * played and not estimator.bootstraps
        for i in range(stale):
            desk.state_listed[desk.states[i]] = False
