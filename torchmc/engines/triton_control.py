"""Triton's kernel for control. One program is one run: there is no launch and no host between its rounds.

A lane works out its state's policy from Q when it needs it, so nothing is kept up to date but Q itself.
`model` is (the run's Q, allowed, the fixed behaviour), and `numbers` points at the round's row of the schedule.
"""

import triton
import triton.language as tl
from triton.language import tensor

from torchmc.engines import records
from torchmc.engines.triton_steps import (
    LANES,
    add_sample,
    any_lane,
    begin_episodes,
    compiled_rules,
    first_time,
    forget,
    land,
    read_step,
    write_step,
)

GREEDY, SOFTMAX, FIXED = map(tl.constexpr, (records.GREEDY, records.SOFTMAX, records.FIXED))
EPSILON, TEMPERATURE, RATE, GAIN = map(tl.constexpr, (records.EPSILON, records.TEMPERATURE, records.RATE, records.GAIN))
TARGET_EPSILON, TARGET_TEMPERATURE = map(tl.constexpr, (records.TARGET_EPSILON, records.TARGET_TEMPERATURE))
SCHEDULE_COLUMNS, TOTALS_COLUMNS = map(tl.constexpr, (records.SCHEDULE_COLUMNS, records.TOTALS_COLUMNS))


@triton.jit
def _entry(model: tensor, pair: tensor, live: tensor) -> tensor:
    return tl.load(model[0] + pair, live, 0.0), tl.load(model[1] + pair, live, 0) != 0


@triton.jit
def _weight(model: tensor, pair: tensor, live: tensor, top: tensor, scale: tensor, KIND: tl.constexpr) -> tensor:
    value, allowed = _entry(model, pair, live)
    if KIND == GREEDY:
        weight = compiled_rules.tied(value, top).to(tl.float64)
    elif KIND == SOFTMAX:
        weight = compiled_rules.softmax_weight(tl.where(allowed, value, top), top, scale)
    else:
        weight = tl.load(model[2] + pair, live, 0.0)
    return tl.where(allowed, weight, 0.0)


@triton.jit
def _policy(
    model: tensor, row: tensor, live: tensor, temperature: tensor, epsilon: tensor, draw: tensor, asked: tensor,
    KIND: tl.constexpr, RELATIVE: tl.constexpr, LOWEST: tl.constexpr, ACTIONS: tl.constexpr,
) -> tensor:  # fmt: skip
    """For the state whose pairs begin at `row`: the pair that the draw picks, the probability of the pair `asked`,
    and the state's value. The compiler drops whichever of them a caller ignores."""
    zero = tl.zeros([LANES], tl.float64)
    top, bottom, choices, total = zero - float("inf"), zero + float("inf"), zero, zero
    for action in range(ACTIONS):
        value, allowed = _entry(model, row + action, live)
        top, bottom = tl.where(allowed & (value > top), value, top), tl.where(allowed & (value < bottom), value, bottom)
        choices += allowed.to(tl.float64)
    top, bottom = tl.where(live, top, 0.0), tl.where(live, bottom, 0.0)
    scale = compiled_rules.softmax_scale(top, bottom, temperature, tl.full([LANES], RELATIVE, tl.int1))
    for action in range(ACTIONS):
        total += _weight(model, row + action, live, top, scale, KIND)
    if LOWEST and KIND == GREEDY:
        total = zero + 1
    share, even = 1 / tl.where(live, total, 1.0), 1 / tl.where(live, choices, 1.0)
    explores = compiled_rules.explores(draw, compiled_rules.limit(epsilon).to(tl.int64) - 1)
    rank = compiled_rules.uniform_choice(draw, choices.to(tl.int64))
    pair, chance, mean, running, given = row, zero, zero, zero, zero
    for action in range(ACTIONS):
        value, allowed = _entry(model, row + action, live)
        core, uniform = _weight(model, row + action, live, top, scale, KIND) * share, tl.where(allowed, even, 0.0)
        if LOWEST and KIND == GREEDY:
            core = tl.where(given > 0, 0.0, core)
            given += core
        running, rank = running + core, rank - allowed.to(tl.int64)
        pair += tl.where(explores, rank >= 0, compiled_rules.limit(running).to(tl.int64) - 1 < draw).to(tl.int32)
        prob = compiled_rules.mix(core, uniform, epsilon)
        chance, mean = tl.where(row + action == asked, prob, chance), mean + prob * value
    return pair, chance, mean


@triton.jit
def _update(
    q: tensor,
    past: tensor,
    count: tensor,
    sums: tensor,
    visited: tensor,
    listed: tensor,
    numbers: tensor,
    WEIGHTED: tl.constexpr,
) -> None:
    """Fold the round's sums into the pairs that it visited, and clear them."""
    done = listed * 0
    while done < listed:
        place = done + tl.arange(0, LANES)
        live = place < listed
        pair = tl.load(visited + place, live, 0)
        slot = sums + 3 * pair.to(tl.int64)
        # Atomics bypass the L1 cache, so these loads must too.
        total, visits = tl.load(slot, live, 0.0, volatile=True), tl.load(slot + 2, live, 0.0, volatile=True)
        weight = visits
        if WEIGHTED:
            weight = tl.load(slot + 1, live, 0.0, volatile=True)
        moved = live & (weight > 0)
        value, mass = compiled_rules.update(
            tl.load(q + pair, live, 0.0), tl.load(past + pair, live, 0.0), total, tl.where(moved, weight, 1.0),
            tl.load(numbers + RATE), tl.load(numbers + GAIN),
        )  # fmt: skip
        tl.store(q + pair, value, moved)
        tl.store(past + pair, mass, moved)
        tl.store(count + pair, tl.load(count + pair, live, 0) + visits.to(tl.int64), live)
        for column in tl.static_range(3):
            tl.store(slot + column, 0.0, live)
        done += LANES


@triton.jit(do_not_specialize=["starts", "states", "cap", "round_size", "rounds", "words"])
def learn(
    tables: tensor, fixed: tensor, constants: tensor, span: tensor, schedule: tensor, runs: tensor, tape: tensor,
    seen: tensor, sums: tensor, visited: tensor, starts: tensor, states: tensor, cap: tensor, round_size: tensor,
    rounds: tensor, words: tensor, ACTIONS: tl.constexpr, ORDER: tl.constexpr, AT_PAIRS: tl.constexpr,
    FIRST_VISIT: tl.constexpr, BOOTSTRAP: tl.constexpr, BEHAVIOR: tl.constexpr, TARGET: tl.constexpr,
    RELATIVE: tl.constexpr, ON_POLICY: tl.constexpr, LOWEST: tl.constexpr, WEIGHTED: tl.constexpr,
    CORRECTS: tl.constexpr,
) -> None:  # fmt: skip
    run, lane, pairs = tl.program_id(0).to(tl.int64), tl.arange(0, LANES), states.to(tl.int64) * ACTIONS
    gamma, d0, d1, clip = tl.load(constants), tl.load(constants + 1), tl.load(constants + 2), tl.load(constants + 3)
    key, q, past, count = tl.load(runs[0] + run), runs[2] + run * pairs, runs[3] + run * pairs, runs[4] + run * pairs
    tape, seen = tape + run * cap * LANES + lane, seen + run * words * LANES + lane
    sums, visited, model = sums + run * pairs * 3, visited + run * pairs, (q, tables[4], fixed)
    numbers = schedule + tl.load(runs[1] + run) * rounds * SCHEDULE_COLUMNS
    zero, no_draw = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.int64)
    steps, cuts, earned, weights, squares = zero, zero, zero, zero, zero
    first, last = tl.load(span), tl.load(span + 1)
    while first < last:
        epsilon, temperature = tl.load(numbers + EPSILON), tl.load(numbers + TEMPERATURE)
        target_epsilon, target_temperature = tl.load(numbers + TARGET_EPSILON), tl.load(numbers + TARGET_TEMPERATURE)
        begin, end, listed = first, tl.minimum(first + round_size, last), tl.zeros([], tl.int32)
        while begin < end:
            playing = begin + lane < end
            stream, state = begin_episodes(tables, starts, key, begin + lane, first, playing, ORDER)
            live, length, t = playing, tl.zeros([LANES], tl.int32), tl.zeros([], tl.int64)
            while any_lane(live) & (t < cap):
                for_action, for_outcome = compiled_rules.draws(stream, compiled_rules.salt(t))
                forced = length < (1 if AT_PAIRS else 0)
                drawn = _policy(
                    model, state * ACTIONS, live & ~forced, temperature, epsilon, for_action, state, BEHAVIOR,
                    RELATIVE, LOWEST, ACTIONS,
                )  # fmt: skip
                pair, repeated = tl.where(forced, state, drawn[0]), tl.zeros([LANES], tl.int1)
                if FIRST_VISIT:
                    repeated = ~first_time(seen, pair, live)
                half, landed = land(tables, pair, for_outcome, live)
                write_step(tape, t, pair, half, repeated, live)
                state, length = tl.where(live, landed, state), length + live.to(tl.int32)
                live, t = live & (landed >= 0), t + 1
            steps, cuts, later, weight = steps + length.to(tl.float64), cuts + live.to(tl.float64), zero, zero + 1
            if BOOTSTRAP:
                later = _policy(
                    model, state * ACTIONS, live, target_temperature, target_epsilon, no_draw, state, TARGET,
                    RELATIVE and ON_POLICY, LOWEST, ACTIONS,
                )[2]  # fmt: skip
            while t > 0:
                t -= 1
                live = t < length
                pair, reward, flags = read_step(tables, tape, t, live)
                total, counted = compiled_rules.sample(reward, weight, later, gamma), live & (flags == 0)
                new = counted & (add_sample(sums + 3 * pair.to(tl.int64), total, weight, counted) == 0)
                tl.store(visited + listed + tl.cumsum(new.to(tl.int32), 0) - 1, pair, new)
                listed, earned, rho, u = listed + tl.sum(new.to(tl.int32)), earned + reward, zero + 1, zero
                if not ON_POLICY:
                    row = pair - pair % ACTIONS
                    b = _policy(
                        model, row, live, temperature, epsilon, no_draw, pair, BEHAVIOR, RELATIVE, LOWEST, ACTIONS
                    )
                    pi = _policy(
                        model, row, live, target_temperature, target_epsilon, no_draw, pair, TARGET, False, LOWEST,
                        ACTIONS,
                    )  # fmt: skip
                    rho = compiled_rules.ratio(pi[1], b[1])
                    if CORRECTS:
                        u = compiled_rules.correction(
                            compiled_rules.trace(rho, clip), pi[2], tl.load(q + pair, live, 0.0)
                        )
                back, before = compiled_rules.hand_back(total, weight, rho, compiled_rules.trace(rho, clip), u, d0, d1)
                later, weight = tl.where(live, back, later), tl.where(live, before, weight)
                if FIRST_VISIT:
                    forget(seen, pair, live)
            weight = tl.where(playing, weight, 0.0)
            weights, squares, begin = weights + weight, squares + weight * weight, begin + LANES
        tl.debug_barrier()
        _update(q, past, count, sums, visited, listed, numbers, WEIGHTED)
        tl.debug_barrier()
        first, numbers = end, numbers + SCHEDULE_COLUMNS
    columns = steps, cuts, earned, weights, squares
    for column in tl.static_range(TOTALS_COLUMNS):
        tl.atomic_add(runs[5] + run * TOTALS_COLUMNS + column, tl.sum(columns[column]), sem="relaxed")
