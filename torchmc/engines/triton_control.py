"""Triton's kernel for control. One program is one run: there is no launch and no host between its rounds.

Where several programs SHARE a run, a launch is one round, and leaves its sums to the host. `numbers` points at the
round's row of the schedule.
"""

import triton
import triton.language as tl
from triton.language import tensor

from torchmc.engines import records
from torchmc.engines.triton_policies import policy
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

EPSILON, TEMPERATURE, RATE, GAIN = map(tl.constexpr, (records.EPSILON, records.TEMPERATURE, records.RATE, records.GAIN))
TARGET_EPSILON, TARGET_TEMPERATURE = map(tl.constexpr, (records.TARGET_EPSILON, records.TARGET_TEMPERATURE))
SCHEDULE_COLUMNS, TOTALS_COLUMNS = map(tl.constexpr, (records.SCHEDULE_COLUMNS, records.TOTALS_COLUMNS))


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
    SPARSE: tl.constexpr,
) -> None:
    """Fold the round's sums into the pairs that are listed, which if it is not SPARSE are all, and clear them."""
    done = listed * 0
    while done < listed:
        place = done + tl.arange(0, LANES)
        live = place < listed
        pair = place
        if SPARSE:
            pair = tl.load(visited + place, live, 0)
        slot = sums + 3 * pair.to(tl.int64)
        # Atomics bypass the L1 cache, so these loads must too.
        total = tl.load(slot, live, 0.0, volatile=True)
        visits = tl.load(slot + 2, live, 0.0, volatile=True)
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


@triton.jit(do_not_specialize=["starts", "states", "cap", "round_size", "rounds", "words", "parts", "copies"])
def learn(
    tables: tensor, fixed: tensor, constants: tensor, span: tensor, schedule: tensor, runs: tensor, tape: tensor,
    seen: tensor, sums: tensor, visited: tensor, starts: tensor, states: tensor, cap: tensor, round_size: tensor,
    rounds: tensor, words: tensor, parts: tensor, copies: tensor, ACTIONS: tl.constexpr, ORDER: tl.constexpr,
    AT_PAIRS: tl.constexpr, SHARE: tl.constexpr, SPARSE: tl.constexpr,
    FIRST_VISIT: tl.constexpr, BOOTSTRAP: tl.constexpr, BEHAVIOR: tl.constexpr, TARGET: tl.constexpr,
    RELATIVE: tl.constexpr, ON_POLICY: tl.constexpr, LOWEST: tl.constexpr, WEIGHTED: tl.constexpr,
    CORRECTS: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, LANES)
    pairs = states.to(tl.int64) * ACTIONS
    run, part = program // parts, program % parts
    gamma = tl.load(constants)
    d0 = tl.load(constants + 1)
    d1 = tl.load(constants + 2)
    clip = tl.load(constants + 3)
    key = tl.load(runs[0] + run)
    q = runs[2] + run * pairs
    past = runs[3] + run * pairs
    count = runs[4] + run * pairs
    tape = tape + program * cap * LANES + lane
    seen = seen + program * words * LANES + lane
    sums = sums + (run * copies + part % copies) * pairs * 3
    visited = visited + run * pairs
    model = q, tables[4], fixed
    numbers = schedule + tl.load(runs[1] + run) * rounds * SCHEDULE_COLUMNS
    zero = tl.zeros([LANES], tl.float64)
    no_draw = tl.zeros([LANES], tl.int64)
    steps, cuts, earned, weights, squares = zero, zero, zero, zero, zero
    first, last = tl.load(span), tl.load(span + 1)
    while first < last:
        epsilon = tl.load(numbers + EPSILON)
        temperature = tl.load(numbers + TEMPERATURE)
        target_epsilon = tl.load(numbers + TARGET_EPSILON)
        target_temperature = tl.load(numbers + TARGET_TEMPERATURE)
        begin, end = first + part * LANES, tl.minimum(first + round_size, last)
        listed = tl.zeros([], tl.int32) + (0 if SPARSE else states * ACTIONS)
        while begin < end:
            playing = begin + lane < end
            stream, state = begin_episodes(tables, starts, key, begin + lane, first, playing, ORDER)
            live = playing
            length = tl.zeros([LANES], tl.int32)
            t = tl.zeros([], tl.int64)
            while any_lane(live) & (t < cap):
                for_action, for_outcome = compiled_rules.draws(stream, compiled_rules.salt(t))
                forced = length < (1 if AT_PAIRS else 0)
                drawn = policy(
                    model, state * ACTIONS, live & ~forced, temperature, epsilon, for_action, state, BEHAVIOR,
                    RELATIVE, LOWEST, ACTIONS,
                )  # fmt: skip
                pair = tl.where(forced, state, drawn[0])
                repeated = tl.zeros([LANES], tl.int1)
                if FIRST_VISIT:
                    repeated = ~first_time(seen, pair, live)
                half, landed = land(tables, pair, for_outcome, live)
                write_step(tape, t, pair, half, repeated, live)
                state = tl.where(live, landed, state)
                length = length + live.to(tl.int32)
                live, t = live & (landed >= 0), t + 1
            steps = steps + length.to(tl.float64)
            cuts = cuts + live.to(tl.float64)
            later = zero
            weight = zero + 1
            if BOOTSTRAP:
                later = policy(
                    model, state * ACTIONS, live, target_temperature, target_epsilon, no_draw, state, TARGET,
                    RELATIVE and ON_POLICY, LOWEST, ACTIONS,
                )[2]  # fmt: skip
            while t > 0:
                t -= 1
                live = t < length
                pair, reward, flags = read_step(tables, tape, t, live)
                total = compiled_rules.sample(reward, weight, later, gamma)
                counted = live & (flags == 0)
                visits = add_sample(sums + 3 * pair.to(tl.int64), total, weight, counted)
                if SPARSE:  # this waits for the atomic to come back, which a small table need not
                    new = counted & (visits == 0)
                    tl.store(visited + listed + tl.cumsum(new.to(tl.int32), 0) - 1, pair, new)
                    listed += tl.sum(new.to(tl.int32))
                earned, rho, u = earned + reward, zero + 1, zero
                if not ON_POLICY:
                    row = pair - pair % ACTIONS
                    b = policy(
                        model, row, live, temperature, epsilon, no_draw, pair, BEHAVIOR, RELATIVE, LOWEST, ACTIONS
                    )
                    pi = policy(
                        model, row, live, target_temperature, target_epsilon, no_draw, pair, TARGET, False, LOWEST,
                        ACTIONS,
                    )  # fmt: skip
                    rho = compiled_rules.ratio(pi[1], b[1])
                    if CORRECTS:
                        u = compiled_rules.correction(
                            compiled_rules.trace(rho, clip), pi[2], tl.load(q + pair, live, 0.0)
                        )
                back, before = compiled_rules.hand_back(total, weight, rho, compiled_rules.trace(rho, clip), u, d0, d1)
                later = tl.where(live, back, later)
                weight = tl.where(live, before, weight)
                if FIRST_VISIT:
                    forget(seen, pair, live)
            weight = tl.where(playing, weight, 0.0)
            weights = weights + weight
            squares = squares + weight * weight
            begin = begin + parts * LANES
        if not SHARE:
            tl.debug_barrier()
            _update(q, past, count, sums, visited, listed, numbers, WEIGHTED, SPARSE)
            tl.debug_barrier()
        first, numbers = end, numbers + SCHEDULE_COLUMNS
    columns = steps, cuts, earned, weights, squares
    for column in tl.static_range(TOTALS_COLUMNS):
        tl.atomic_add(runs[5] + run * TOTALS_COLUMNS + column, tl.sum(columns[column]), sem="relaxed")
