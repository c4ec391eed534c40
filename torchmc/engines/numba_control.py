"""Numba's kernel for control: whole runs, round after round, touching only what each round visited."""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import after, choose, index, inline, kernel
from torchmc.engines import records as at
from torchmc.engines.numba_steps import advance, begin_episodes, compiled_rules, fill_limits, first_time, walk_back


class Desk(NamedTuple):
    """One thread's memory for the run that it is working on. All but the lists follow from the run's Q."""

    limits: Any  # [2 * S * padded A] int32: the behaviour without exploring, then the uniform policy
    uniform: Any  # [S] float64: 1 / the number of allowed actions
    behavior: Any  # [S * A] float64: without exploring
    target: Any  # [S * A] float64: likewise; the same array where the two agree
    barred: Any  # [S * A] float64: -inf where the action is not allowed, else 0
    top: Any  # [S] float64: the greedy action's Q
    rival: Any  # [S] float64: at least the Q of every other action; inf where the best are tied
    temperature: Any  # [S] float64: what the state's softmax was last computed for
    ratio: Any  # [S * A] float64
    offset: Any  # [S * A] float64
    sums: Any  # [3 * (S * A + lanes)] float64: the round's, then a slot for each lane's repeated visits
    seen: Any  # [S * A] uint64
    pair_listed: Any  # [S * A] bool
    state_listed: Any  # [S] bool
    pairs: Any  # [S * A + 1] uint32: those that the round has visited
    states: Any  # [S + 1] uint32


@inline
def _fill_greedy(world: Any, desk: Any, q: Any, state: Any, lowest: bool, out: Any) -> None:
    row, end = state * index(world.actions), (state + index(1)) * index(world.actions)
    top, rival, ties, pair = -np.inf, -np.inf, 0, row
    while pair < end:
        value = q[pair] + desk.barred[pair]
        top, rival, pair = max(top, value), max(rival, min(top, value)), after(pair)
    pair = row
    while pair < end:
        best = compiled_rules.tied(q[pair] + desk.barred[pair], top)
        out[pair] = best & ((ties == 0) | (not lowest))
        ties, pair = ties + best, after(pair)
    desk.top[state], desk.rival[state] = top, rival if ties == 1 else np.inf
    if ties > 1 and not lowest:
        for pair in range(row, end):
            out[pair] /= ties


@inline
def _fill_softmax(world: Any, q: Any, row: Any, temperature: float, relative: bool, out: Any) -> None:
    top, bottom, total = -np.inf, np.inf, 0.0
    for pair in range(row, row + index(world.actions)):
        if world.allowed[pair]:
            top, bottom = max(top, q[pair]), min(bottom, q[pair])
    scale = compiled_rules.softmax_scale(top, bottom, temperature, relative)
    for pair in range(row, row + index(world.actions)):
        out[pair] = compiled_rules.softmax_weight(q[pair], top, scale) if world.allowed[pair] else 0.0
        total += out[pair]
    for pair in range(row, row + index(world.actions)):
        out[pair] /= total


@inline
def _refresh(world: Any, method: Any, desk: Any, q: Any, state: Any, numbers: Any, width: int) -> None:
    """Bring a state's policies up to date with Q."""
    row = index(state) * index(world.actions)
    if method.behavior == at.GREEDY:
        _fill_greedy(world, desk, q, index(state), method.lowest_ties, desk.behavior)
    elif method.behavior == at.SOFTMAX:
        _fill_softmax(world, q, row, numbers[at.TEMPERATURE], method.relative_temperature, desk.behavior)
        desk.temperature[state] = numbers[at.TEMPERATURE]
    if method.softmax_target:
        _fill_softmax(world, q, row, numbers[at.TARGET_TEMPERATURE], False, desk.target)
    elif method.behavior != at.GREEDY and not method.on_policy:
        _fill_greedy(world, desk, q, index(state), method.lowest_ties, desk.target)
    fill_limits(desk.behavior, np.int64(row), world.actions, desk.limits, np.int64(state) * width)


@inline
def _target_value(world: Any, desk: Any, q: Any, state: int, numbers: Any) -> float:
    value = 0.0
    for pair in range(index(state * world.actions), index((state + 1) * world.actions)):
        uniform = desk.uniform[state] * world.allowed[pair]
        value += compiled_rules.mix(desk.target[pair], uniform, numbers[at.TARGET_EPSILON]) * q[pair]
    return value


@inline
def _play(world: Any, method: Any, desk: Any, lanes: Any, q: Any, count: int, numbers: Any, totals: Any) -> Any:
    """Play the episodes in the lanes, and leave each with the value of its tail. Gives the number of steps."""
    width = len(desk.limits) // (2 * world.states)
    epsilon_limit = np.int64(compiled_rules.limit(numbers[at.EPSILON])) - 1
    head, end, t = index(0), index(count), 0
    while head < end:
        if method.behavior == at.SOFTMAX:
            # A falling temperature changes every state's policy; only the states that are met pay for it.
            for i in range(head, end):
                state = index(lanes.state[lanes.tape_lane[i]])
                if desk.temperature[state] != numbers[at.TEMPERATURE]:
                    _refresh(world, method, desk, q, state, numbers, width)
        if t == world.cap:
            break
        head, end, t = end, advance(world, lanes, head, end, t, desk.limits, width, epsilon_limit), t + 1
    for lane in range(count):
        lanes.later[lane], lanes.weight[lane] = 0.0, 1.0
    if method.bootstrap_cuts:
        for i in range(head, end):
            lanes.later[lanes.tape_lane[i]] = _target_value(world, desk, q, lanes.state[lanes.tape_lane[i]], numbers)
    totals[at.STEPS] += head
    totals[at.CUTS] += end - head
    return head


@inline
def _review(desk: Any, lanes: Any, steps: Any, listed: Any, first_visit: bool) -> Any:
    """List the pairs that are new to the round, and send repeated visits past the table. Also sums the rewards."""
    earned, i = 0.0, index(0)
    while i < steps:
        pair = lanes.tape_pair[i]
        desk.pairs[listed] = pair
        listed += index(not desk.pair_listed[pair])
        desk.pair_listed[pair] = True
        if first_visit:
            lane = lanes.tape_lane[i]
            lanes.tape_slot[i] = pair if first_time(desk.seen, pair, lane) else np.uint32(len(desk.seen) + lane)
        earned, i = earned + lanes.tape_reward[i], after(i)
    return listed, earned


@inline
def _fill_coefficients(world: Any, method: Any, desk: Any, q: Any, pair: Any, numbers: Any) -> None:
    state = pair // np.uint32(world.actions)
    target = compiled_rules.mix(desk.target[pair], desk.uniform[state], numbers[at.TARGET_EPSILON])
    behavior = compiled_rules.mix(desk.behavior[pair], desk.uniform[state], numbers[at.EPSILON])
    desk.ratio[pair] = rho = compiled_rules.ratio(target, behavior)
    if method.estimator.bootstraps:
        value = _target_value(world, desk, q, np.int64(state), numbers)
        desk.offset[pair] = compiled_rules.correction(compiled_rules.trace(rho, method.estimator.clip), value, q[pair])


@inline
def _may_change(desk: Any, state: Any, pair: Any, value: float) -> bool:
    """Whether a pair's new Q may change which actions are greedy. Mostly it cannot, and the state needs no work."""
    greedy = desk.behavior[pair] > 0
    desk.top[state] = top = choose(greedy, value, desk.top[state])
    desk.rival[state] = rival = max(desk.rival[state], choose(greedy, -np.inf, value))
    return compiled_rules.tied(rival, top)


@inline
def _update(world: Any, method: Any, desk: Any, runs: Any, run: int, listed: Any, numbers: Any) -> None:
    """Fold the round's sums into Q, clear them, and refresh the states that they belong to."""
    q, past, count, changed = runs.q[run], runs.weight[run], runs.count[run], index(0)
    greedy_only = method.behavior == at.GREEDY and not method.softmax_target
    for i in range(listed):
        pair = desk.pairs[i]
        slot = index(3) * pair
        total, visits = desk.sums[slot + index(at.TOTAL)], desk.sums[slot + index(at.COUNT)]
        weight = desk.sums[slot + index(at.WEIGHT)] if method.estimator.weighted else visits
        if weight > 0:
            q[pair], past[pair] = compiled_rules.update(
                q[pair], past[pair], total, weight, numbers[at.RATE], numbers[at.GAIN]
            )
        count[pair] += np.int64(visits)
        desk.sums[slot] = desk.sums[slot + index(1)] = desk.sums[slot + index(2)] = 0.0
        desk.pair_listed[pair], desk.seen[pair] = False, 0
        desk.states[changed] = state = pair // np.uint32(world.actions)
        stale = not greedy_only or _may_change(desk, state, pair, q[pair])
        changed += index(stale & (not desk.state_listed[state]))
        desk.state_listed[state] |= stale
    width = len(desk.limits) // (2 * world.states)
    for i in range(changed):
        desk.state_listed[desk.states[i]] = False
        _refresh(world, method, desk, q, index(desk.states[i]), numbers, width)


@inline
def _round(
    world: Any, method: Any, desk: Any, lanes: Any, runs: Any, run: int, first: int, end: int, numbers: Any
) -> None:
    q, totals, listed = runs.q[run], runs.totals[run], index(0)
    for begin in range(first, end, len(lanes.state)):
        count, known = min(len(lanes.state), end - begin), listed
        begin_episodes(world, lanes, runs.key[run], begin, count, first)
        steps = _play(world, method, desk, lanes, q, count, numbers, totals)
        listed, earned = _review(desk, lanes, steps, listed, method.first_visit)
        totals[at.RETURNS] += earned
        if not method.on_policy:
            for i in range(known, listed):
                _fill_coefficients(world, method, desk, q, desk.pairs[i], numbers)
        if method.first_visit and begin + count < end:
            for i in range(steps):
                desk.seen[lanes.tape_pair[i]] = 0
        slots = lanes.tape_slot if method.first_visit else lanes.tape_pair
        if method.on_policy:
            walk_back(lanes, steps, slots, world.gamma, method.estimator, None, desk.offset, desk.sums, False)
        else:
            walk_back(lanes, steps, slots, world.gamma, method.estimator, desk.ratio, desk.offset, desk.sums, False)
        for lane in range(count):
            totals[at.WEIGHTS] += lanes.weight[lane]
            totals[at.SQUARED_WEIGHTS] += lanes.weight[lane] * lanes.weight[lane]
    _update(world, method, desk, runs, run, listed, numbers)


@kernel
def learn(world: Any, method: Any, rounds: Any, runs: Any, desk: Any, lanes: Any) -> None:
    width = len(desk.limits) // (2 * world.states)
    for run in range(len(runs.key)):
        schedule = rounds.schedule[runs.setting[run]]
        for state in range(index(world.states)):
            _refresh(world, method, desk, runs.q[run], state, schedule[0], width)
        for k in range(len(schedule)):
            first = rounds.begin + k * method.round_size
            _round(
                world, method, desk, lanes, runs, run, first, min(first + method.round_size, rounds.end), schedule[k]
            )
