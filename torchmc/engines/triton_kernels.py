"""Triton's kernels for a fixed policy: sums for prediction, and episodes to keep."""

import triton
import triton.language as tl
from triton.language import tensor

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


@triton.jit
def _play(
    tables: tensor, limits: tensor, key: tensor, episode: tensor, live: tensor, tape: tensor, seen: tensor,
    starts: tensor, states: tensor, cap: tensor, ACTIONS: tl.constexpr, ORDER: tl.constexpr, AT_PAIRS: tl.constexpr,
    FIRST_VISIT: tl.constexpr,
) -> tensor:  # fmt: skip
    """Gives each lane's last state and length. Flag 1 marks a pair's repeated visit, flag 2 a state's."""
    stream, state = begin_episodes(tables, starts, key, episode, 0, live, ORDER)
    length, t = tl.zeros([LANES], tl.int32), tl.zeros([], tl.int64)
    while any_lane(live) & (t < cap):
        for_action, for_outcome = compiled_rules.draws(stream, compiled_rules.salt(t))
        forced = length < (1 if AT_PAIRS else 0)
        pair = state * ACTIONS
        row = limits + state.to(tl.int64) * ((ACTIONS + 7) // 8 * 8)
        for action in tl.static_range(ACTIONS - 1):
            pair += (tl.load(row + action, live & ~forced, 0) < for_action).to(tl.int32)
        pair = tl.where(forced, state, pair)
        flags = tl.zeros([LANES], tl.int32)
        if FIRST_VISIT:
            flags += tl.where(first_time(seen, pair, live), 0, 1)
            flags += tl.where(first_time(seen, states * ACTIONS + pair // ACTIONS, live), 0, 2)
        half, landed = land(tables, pair, for_outcome, live)
        write_step(tape, t, pair, half, flags, live)
        state = tl.where(live, landed, state)
        length = length + live.to(tl.int32)
        live, t = live & (landed >= 0), t + 1
    return state, length


@triton.jit(do_not_specialize=["starts", "states", "cap", "rows", "groups", "copies", "words"])
def tally(
    tables: tensor, limits: tensor, ratio: tensor, numbers: tensor, batch: tensor, tail: tensor, tape: tensor,
    seen: tensor, sums: tensor, cut_at: tensor, steps: tensor, starts: tensor, states: tensor, cap: tensor,
    rows: tensor, groups: tensor, copies: tensor, words: tensor, ACTIONS: tl.constexpr, ORDER: tl.constexpr,
    AT_PAIRS: tl.constexpr, FIRST_VISIT: tl.constexpr, BOOTSTRAP: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take turns at the `groups` groups of LANES episodes that each row has."""
    program = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, LANES)
    pairs = states.to(tl.int64) * ACTIONS
    gamma = tl.load(numbers)
    d0 = tl.load(numbers + 1)
    d1 = tl.load(numbers + 2)
    clip = tl.load(numbers + 3)
    tape = tape + program * cap * LANES + lane
    seen = seen + program * words * LANES + lane
    job = program
    while job < rows.to(tl.int64) * groups:
        row = job // groups
        episode = tl.load(batch[1] + row) + job % groups * LANES + lane
        playing = episode < tl.load(batch[2] + row)
        state, length = _play(
            tables, limits, tl.load(batch[0] + row), episode, playing, tape, seen, starts, states, cap,
            ACTIONS, ORDER, AT_PAIRS, FIRST_VISIT,
        )  # fmt: skip
        cut = playing & (state >= 0)
        tl.atomic_add(cut_at + row * states + state, tl.full([LANES], 1, tl.float64), cut, sem="relaxed")
        tl.atomic_add(steps + row, tl.sum(length).to(tl.int64), sem="relaxed")
        later = tl.zeros([LANES], tl.float64)
        weight = tl.full([LANES], 1, tl.float64)
        if BOOTSTRAP:
            later = tl.load(tail + row * states + state, cut, 0.0)
        table = sums + (program % copies * rows + row) * (1 + FIRST_VISIT) * pairs * 3
        t = tl.max(length)
        while t > 0:
            t -= 1
            live = t < length
            pair, reward, flags = read_step(tables, tape, t, live)
            total = compiled_rules.sample(reward, weight, later, gamma)
            rho = tl.load(ratio + pair, live, 0.0)
            add_sample(table + ((flags >> 1) * pairs + pair) * 3, total, weight, live & ((flags & 1) == 0))
            back, before = compiled_rules.hand_back(total, weight, rho, compiled_rules.trace(rho, clip), 0.0, d0, d1)
            later = tl.where(live, back, later)
            weight = tl.where(live, before, weight)
            if FIRST_VISIT:
                forget(seen, pair, live)
                forget(seen, states * ACTIONS + pair // ACTIONS, live)
        job += tl.num_programs(0)


@triton.jit(do_not_specialize=["starts", "states", "cap"])
def rollout(
    tables: tensor, limits: tensor, batch: tensor, tape: tensor, length: tensor, final: tensor, starts: tensor,
    states: tensor, cap: tensor, ACTIONS: tl.constexpr, ORDER: tl.constexpr, AT_PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    """Each program plays one group of the batch's one row, and leaves it on its tape."""
    program, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    place = program * LANES + lane
    episode = tl.load(batch[1]) + place
    tape = tape + program * cap * LANES + lane
    state, steps = _play(
        tables, limits, tl.load(batch[0]), episode, episode < tl.load(batch[2]), tape, tape, starts, states, cap,
        ACTIONS, ORDER, AT_PAIRS, False,
    )  # fmt: skip
    tl.store(length + place, steps.to(tl.int64))
    tl.store(final + place, state.to(tl.int64))
