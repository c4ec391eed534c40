"""Numba's kernel for control: whole runs, round after round, at a cost that follows what each round visits.

A round's sums are kept by place. In a sparse round a pair gets the next free place when it is first met, so the sums
stay in the cache however large the table is. In a dense round, which is no smaller than the table, a pair is its place.
"""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import index, inline, kernel, pasted
from torchmc.engines import records as at
from torchmc.engines.numba_policies import may_change, ratio, refresh, target_value
from torchmc.engines.numba_samples import PAIRS_IN_CACHE, first_time, is_plain, walk_back
from torchmc.engines.numba_steps import Acting, advance, begin_episodes, compiled_rules, first_lanes, pop
from torchmc.instructions import after, prefetch, take_next

_AHEAD = index(12)  # how far ahead in a list to prefetch, take_next


class Desk(NamedTuple):
    """One thread's memory for the round that it is playing. It is left as zeros where it began as zeros."""

    sums: Any  # [2 * 3 * S * A] float64, by place: the round's; then a plane for repeated visits, which nothing reads
    ratio: Any  # [S * A] float64, by place
    offset: Any  # [S * A] float64, by place
    seen: Any  # [S * A] uint64, by place
    place: Any  # [S * A] uint32: 1 more than the pair's place in a sparse round, or 0 if it has none
    pairs: Any  # [S * A + 1] uint32: those that the round has visited
    states: Any  # [S + 1] uint32: those whose policies are out of date


@inline
def _state_of(tables: Any, pair: Any) -> Any:
    return index(pair // np.uint32(tables.actions))


@pasted
def _play(world: Any, method: Any, tables: Any, lanes: Any, tape: Any, q: Any, count: int, numbers: Any) -> Any:
    """Play the episodes in the lanes, and leave each with the value of its tail. Gives the steps, and the cuts."""
    epsilon_limit = np.int64(compiled_rules.limit(numbers[at.EPSILON])) - 1
    policy = Acting(tables.limits, tables.width, 2, epsilon_limit, tables.sure)
    steps, live, t = index(0), first_lanes(count), 0
    while live:
        # A softmax is dear, so it is worked out only for the states that are met.
        waiting = live if method.behavior == at.SOFTMAX else index(0)
        while waiting:
            lane, waiting = pop(waiting)
            state = index(lanes.state[lane])
            if tables.summary[state].temperature != numbers[at.TEMPERATURE]:
                refresh(method, tables, q, state, numbers)
        if t == world.cap:
            break
        steps, live = advance(world, lanes, tape, steps, live, t, policy)
        t += 1
    cuts = 0
    while live:
        lane, live = pop(live)
        if method.bootstrap_cuts:
            lanes.later[lane] = target_value(tables, q, index(lanes.state[lane]), numbers)
        cuts += 1
    return steps, cuts


@pasted
def _give_places(desk: Any, tape: Any, steps: Any, listed: Any) -> Any:
    """List the pairs that are new to the round, and turn the tape's pairs into places. Gives the number listed."""
    i = index(0)
    while i < steps:
        prefetch(desk.place, tape.step[min(i + index(2) * _AHEAD, steps)].pair)
        desk.pairs[listed] = pair = tape.step[i].pair
        known = index(desk.place[pair])
        listed += index(known == 0)
        desk.place[pair] = place = known + listed * index(known == 0)
        tape.step[i].pair = place - index(1)
        i = after(i)
    return listed


@pasted
def _mark_repeats(seen: Any, tape: Any, steps: Any, places: Any) -> None:
    i = index(0)
    while i < steps:
        tape.step[i].plane = not first_time(seen, tape.step[i].pair, tape.step[i].lane)
        i = after(i)
    if places <= index(8) * steps:
        for place in range(places):
            seen[place] = 0
    else:
        for step in range(steps):
            seen[tape.step[step].pair] = 0


@pasted
def _fill_coefficients(method: Any, tables: Any, desk: Any, q: Any, place: Any, end: Any, numbers: Any) -> None:
    """rho and u for some places of a sparse round."""
    while place < end:
        soon = desk.pairs[min(place + _AHEAD, end)]
        prefetch(tables.target, soon)
        prefetch(tables.uniform, soon)
        pair = desk.pairs[place]
        desk.ratio[place] = rho = ratio(tables, pair, numbers[at.EPSILON], numbers[at.TARGET_EPSILON])
        if method.estimator.bootstraps:
            value = target_value(tables, q, _state_of(tables, pair), numbers)
            desk.offset[place] = compiled_rules.correction(
                compiled_rules.trace(rho, method.estimator.clip), value, q[pair]
            )
        place = after(place)


@pasted
def _fill_all_coefficients(method: Any, tables: Any, desk: Any, q: Any, numbers: Any) -> None:
    epsilon = numbers[at.EPSILON]
    target_epsilon = numbers[at.TARGET_EPSILON]
    for pair in range(len(q)):
        desk.ratio[pair] = ratio(tables, pair, epsilon, target_epsilon)
    for state in range(len(tables.summary) if method.estimator.bootstraps else 0):
        value = target_value(tables, q, index(state), numbers)
        for pair in range(state * tables.actions, (state + 1) * tables.actions):
            c = compiled_rules.trace(desk.ratio[pair], method.estimator.clip)
            desk.offset[pair] = compiled_rules.correction(c, value, q[pair])


@pasted
def _add_samples(gamma: float, method: Any, desk: Any, lanes: Any, tape: Any, steps: Any) -> float:
    """Gives the sum of the rewards."""
    how = (gamma, method.estimator, desk.sums)
    plane = len(desk.ratio) if method.first_visit else 0
    if method.on_policy:
        return walk_back(lanes, tape, steps, how, None, None, plane, False)
    if is_plain(method.estimator) and not method.first_visit:
        return walk_back(lanes, tape, steps, how, desk.ratio, None, None, False)
    return walk_back(lanes, tape, steps, how, desk.ratio, desk.offset, plane, False)


@pasted
def _add_totals(totals: Any, on_policy: bool, lanes: Any, count: int, steps: Any, cuts: int, earned: float) -> None:
    weights = squares = float(count) if on_policy else 0.0
    for lane in range(0 if on_policy else count):
        weights += lanes.weight[lane]
        squares += lanes.weight[lane] ** 2
    totals[at.STEPS] += steps
    totals[at.CUTS] += cuts
    totals[at.RETURNS] += earned
    totals[at.WEIGHTS] += weights
    totals[at.SQUARED_WEIGHTS] += squares


@pasted
def _list_visited(desk: Any) -> Any:
    """After a dense round."""
    listed = index(0)
    for pair in range(index(len(desk.ratio))):
        desk.pairs[listed] = pair
        listed += index(desk.sums[index(3) * pair + index(at.COUNT)] > 0)
    return listed


@pasted
def _update(method: Any, desk: Any, runs: Any, run: int, listed: Any, dense: bool, numbers: Any) -> None:
    """Fold the round's sums into Q, and clear them."""
    q, past, count = runs.q[run], runs.weight[run], runs.count[run]
    rate, gain = numbers[at.RATE], numbers[at.GAIN]
    column = index(at.WEIGHT if method.estimator.weighted else at.COUNT)
    i = index(0)
    while i < listed:
        pair = desk.pairs[i]
        if len(q) > PAIRS_IN_CACHE:
            soon = desk.pairs[min(i + _AHEAD, listed)]
            prefetch(q, soon)
            prefetch(past, soon)
            prefetch(count, soon)
        slot = index(3) * (index(pair) if dense else i)
        total = desk.sums[slot + index(at.TOTAL)]
        weight = desk.sums[slot + column]
        if weight > 0:
            q[pair], past[pair] = compiled_rules.update(q[pair], past[pair], total, weight, rate, gain)
        count[pair] += np.int64(desk.sums[slot + index(at.COUNT)])
        desk.sums[slot] = desk.sums[slot + index(1)] = desk.sums[slot + index(2)] = 0.0
        i = after(i)


@pasted
def _list_stale(method: Any, tables: Any, desk: Any, q: Any, listed: Any) -> Any:
    """List the states whose policies the update may have changed, and count them. Frees the places."""
    stale, i = index(0), index(0)
    while i < listed:
        if len(q) > PAIRS_IN_CACHE:
            soon = desk.pairs[min(i + _AHEAD, listed - index(1))]
            prefetch(tables.summary, _state_of(tables, soon))
            prefetch(tables.behavior, soon)
            prefetch(desk.place, soon)
        pair = desk.pairs[i]
        state, desk.place[pair] = _state_of(tables, pair), 0
        if method.behavior == at.SOFTMAX:
            tables.summary[state].temperature = 0.0
        elif method.behavior == at.FIXED or method.softmax_target or may_change(tables, state, pair, q[pair]):
            desk.states[stale] = state
            stale += index(not tables.summary[state].listed)
            tables.summary[state].listed = True
        i = after(i)
    return stale


@pasted
def _list_all_stale(method: Any, tables: Any, desk: Any) -> Any:
    """For a run that this thread has just taken up."""
    for state in range(len(tables.summary)):
        desk.states[state], tables.summary[state].temperature = state, 0.0
    return index(0 if method.behavior == at.SOFTMAX else len(tables.summary))


@kernel
def learn(
    world: Any, method: Any, rounds: Any, runs: Any, tables: Any, desk: Any, memory: Any, queue: Any, part: Any
) -> None:
    """Take runs through the rounds, until none is left. Threads share `queue`: how many are taken, then the runs.

    `part` is (i, n), and (0, 1) for whole rounds. Where n threads share a round, each plays its ith part and leaves the
    sums on its desk. A last call with i = n plays nothing, and makes the update from them all.
    """
    lanes, tape, shared = memory[0][0], memory[1], part[1] > 1
    while True:
        ticket = take_next(queue) + 1
        if ticket >= len(queue):
            return
        run = queue[ticket]
        q, schedule = runs.q[run], rounds.schedule[runs.setting[run]]
        stale, dense = _list_all_stale(method, tables, desk), shared
        for k in range(len(schedule)):
            numbers, first = schedule[k], rounds.begin + k * method.round_size
            for i in range(stale):
                prefetch(q, desk.states[min(i + _AHEAD, stale)] * tables.actions)
                tables.summary[desk.states[i]].listed = False
                refresh(method, tables, q, index(desk.states[i]), numbers)
            size = min(method.round_size, rounds.end - first)
            own_first = first + size * part[0] // part[1]
            own_end = first + size * min(part[0] + 1, part[1]) // part[1]
            listed, played = index(0), index(0)
            for begin in range(own_first, own_end, lanes.count):
                count, known = min(lanes.count, own_end - begin), listed
                begin_episodes(world, lanes, runs.key[run], begin, count, first)
                steps, cuts = _play(world, method, tables, lanes, tape, q, count, numbers)
                if not dense:
                    listed = _give_places(desk, tape, steps, listed)
                if method.first_visit:
                    _mark_repeats(desk.seen, tape, steps, index(len(q)) if dense else listed)
                if not method.on_policy and not dense:
                    _fill_coefficients(method, tables, desk, q, known, listed, numbers)
                elif not method.on_policy and (begin == own_first or method.behavior == at.SOFTMAX):
                    _fill_all_coefficients(method, tables, desk, q, numbers)
                earned = _add_samples(world.gamma, method, desk, lanes, tape, steps)
                _add_totals(runs.totals[run], method.on_policy, lanes, count, steps, cuts, earned)
                played += steps
            if shared and part[0] < part[1]:
                return
            listed = _list_visited(desk) if dense else listed
            _update(method, desk, runs, run, listed, dense, numbers)
            stale = _list_stale(method, tables, desk, q, listed)
            dense = len(q) <= 2 * played
