"""The loops that Numba's kernels are made of.

A thread plays a group of episodes side by side, one in each lane. Every loop runs over all live lanes or over the
whole tape and has no branch that depends on a draw, so the processor overlaps the look-ups of many episodes.
"""

from typing import Any, NamedTuple

import numpy as np

from torchmc import rules
from torchmc.compiled import BLOCK, count_below, index, inline, prefetch
from torchmc.engines.records import COUNT, EACH_ROUND, IN_TURN, TOTAL, WEIGHT

MASK_BITS = 64  # first visits are kept as one bit a lane


@inline
def _where(condition: bool, yes: Any, no: Any) -> Any:
    return yes if condition else no


compiled_rules = rules.bind(inline, where=_where, exp=np.exp)


class Lanes(NamedTuple):
    """One thread's memory for a group of episodes. The tape lists their steps by time, then by lane."""

    stream: Any  # [lanes] int64: the episode's random key
    state: Any  # [lanes] int32: the latest state, as the sampler codes it
    later: Any  # [lanes] float64: u + c N of the step after
    weight: Any  # [lanes] float64: D
    cell: Any  # [live] uint32: the alias cell that each live lane drew
    coin: Any  # [live] int32: the draw that picks its half
    tape_lane: Any  # uint8
    tape_pair: Any  # uint32
    tape_slot: Any  # uint32: where a step's sums go, if not to its pair
    tape_reward: Any  # float64

    @classmethod
    def allocate(cls, lanes: int, cap: int) -> "Lanes":
        each = (np.empty(lanes, kind) for kind in (np.int64, np.int32, np.float64, np.float64, np.uint32, np.int32))
        tapes = (np.empty(lanes * (cap + 1), kind) for kind in (np.uint8, np.uint32, np.uint32, np.float64))
        return cls(*each, *tapes)


@inline
def fill_limits(prob: Any, row: int, actions: int, limits: Any, at: int) -> None:
    running = 0.0
    for action in range(actions):
        running += prob[index(row + action)]
        limits[index(at + action)] = np.int64(compiled_rules.limit(running)) - 1


@inline
def begin_episodes(world: Any, lanes: Any, key: int, begin: int, count: int, round_begin: int) -> None:
    """Put episodes [begin, begin + count) in the lanes. A start pair waits on the tape for `draw_outcomes`."""
    cells = len(world.start_cells) >> 3
    for lane in range(count):
        stream = drawer = compiled_rules.child(key, begin + lane)
        if world.start_order == EACH_ROUND:
            drawer = compiled_rules.child(key, round_begin)
        cell, coin = compiled_rules.alias_cell(compiled_rules.halves(compiled_rules.child(drawer, -1))[0], cells)
        if world.start_order == IN_TURN:
            cell = (begin + lane) % cells
        start = world.start_cells[index(8 * cell + 1 + 4 * (coin > world.start_cells[index(8 * cell)]))]
        lanes.stream[lane], lanes.state[lane] = stream, start
        lanes.tape_lane[lane], lanes.tape_pair[lane] = lane, start
        if world.starts_at_pairs:
            lanes.state[lane] = start // world.actions


@inline
def _draw_cell(world: Any, lanes: Any, i: Any, pair: int, draw: int, large: bool) -> None:
    first = world.first_cell[index(pair)]
    cell, coin = compiled_rules.alias_cell(draw, world.first_cell[index(pair + 1)] - first)
    lanes.cell[i], lanes.coin[i] = first + cell, coin
    if large:
        prefetch(world.cells, 8 * (first + cell))


@inline
def draw_actions(
    world: Any, lanes: Any, at: Any, live: Any, t: int, limits: Any, width: int, epsilon_limit: int, large: bool
) -> None:
    """Step t of the live lanes, which are listed on the tape from `at`.

    A lane that explores reads row S + state of `limits`. A negative `epsilon_limit` says that none does.
    """
    if t == 0 and world.starts_at_pairs:
        for i in range(live):
            for_outcome = compiled_rules.halves(compiled_rules.child(lanes.stream[i], 0))[1]
            _draw_cell(world, lanes, i, np.int64(lanes.tape_pair[i]), for_outcome, False)
        return
    for i in range(live):
        lane = lanes.tape_lane[at + i]
        for_action, for_outcome = compiled_rules.halves(compiled_rules.child(lanes.stream[lane], t))
        state = row = np.int64(lanes.state[lane])
        if epsilon_limit >= 0:
            row += world.states * compiled_rules.explores(for_action, epsilon_limit)
        pair = state * world.actions
        for block in range(0, width, BLOCK):
            pair += count_below(limits, row * width + block, for_action)
        lanes.tape_pair[at + i] = pair
        _draw_cell(world, lanes, i, pair, for_outcome, large)


@inline
def draw_outcomes(world: Any, lanes: Any, at: Any, live: Any, limits: Any, width: int, large: bool) -> Any:
    """Finish the step, and list the lanes that go on after it. Gives their number and the sum of the rewards."""
    going, earned = index(0), 0.0
    for i in range(live):
        cell = index(lanes.cell[i])
        half = index(2) * cell + index(lanes.coin[i] > world.cells[index(8) * cell])
        state, reward = world.cells[index(4) * half + index(1)], world.rewards[index(2) * half + index(1)]
        lane = lanes.tape_lane[at + i]
        lanes.state[lane], lanes.tape_reward[at + i] = state, reward
        lanes.tape_lane[at + live + going] = lane
        going += index(state >= 0)
        earned += reward
        if large:
            prefetch(limits, state * width)
            prefetch(world.first_cell, state * world.actions)
    return going, earned


@inline
def advance(world: Any, lanes: Any, at: Any, live: Any, t: int, limits: Any, width: int, epsilon_limit: int) -> Any:
    """One step of every live lane. The usual case gets a copy of the loops with its sizes compiled in."""
    large = len(world.cells) > 2**18
    if width == BLOCK and not large:
        draw_actions(world, lanes, at, live, t, limits, BLOCK, epsilon_limit, False)
        return draw_outcomes(world, lanes, at, live, limits, BLOCK, False)
    draw_actions(world, lanes, at, live, t, limits, width, epsilon_limit, True)
    return draw_outcomes(world, lanes, at, live, limits, width, True)


@inline
def play(world: Any, lanes: Any, key: int, begin: int, count: int, limits: Any) -> Any:
    """Play a group of episodes under a fixed policy. Gives the number of steps on the tape."""
    begin_episodes(world, lanes, key, begin, count, begin)
    at, live, t, width = index(0), index(count), 0, len(limits) // world.states
    while live and t < world.cap:
        going = advance(world, lanes, at, live, t, limits, width, -1)[0]
        at, live, t = at + live, going, t + 1
    return at


@inline
def first_time(seen: Any, item: Any, lane: Any) -> Any:
    """Whether the lane meets the item for the first time. Whoever calls this clears `seen` afterwards."""
    before, bit = seen[item], index(1) << index(lane)
    seen[item] = before | bit
    return (before & bit) == index(0)


@inline
def walk_back(
    lanes: Any, steps: Any, slots: Any, gamma: float, estimator: Any, ratio: Any, offset: Any, sums: Any, large: bool
) -> None:
    """Add each step's N, D and 1 to its slot. `offset` is u, and is read only if the estimator bootstraps."""
    i = steps
    while i:
        i -= index(1)
        if large and i > index(16):
            prefetch(sums, index(3) * slots[i - index(16)])
            prefetch(ratio, lanes.tape_pair[i - index(16)])
        lane, pair, slot = lanes.tape_lane[i], lanes.tape_pair[i], index(3) * slots[i]
        weight, rho = lanes.weight[lane], ratio[pair]
        total = compiled_rules.sample(lanes.tape_reward[i], weight, lanes.later[lane], gamma)
        sums[slot + index(TOTAL)] += total
        sums[slot + index(WEIGHT)] += weight
        sums[slot + index(COUNT)] += 1.0
        c, u = compiled_rules.trace(rho, estimator.clip), offset[pair] if estimator.bootstraps else 0.0
        lanes.later[lane], lanes.weight[lane] = compiled_rules.hand_back(
            total, weight, rho, c, u, estimator.d0, estimator.d1
        )
