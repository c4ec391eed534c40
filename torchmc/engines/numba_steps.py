"""The loops that Numba's kernels are made of.

A thread plays a group of episodes side by side, one in each lane. Every loop runs over all live lanes or over the
whole tape and has no branch that depends on a draw, so the processor overlaps the look-ups of many episodes.
"""

from typing import Any, NamedTuple

import numpy as np

from torchmc import rules
from torchmc.compiled import BLOCK, after, count_below, index, inline, prefetch
from torchmc.engines.records import COUNT, EACH_ROUND, IN_TURN, TOTAL, WEIGHT

MASK_BITS = 64  # first visits are kept as one bit a lane
_CELLS_IN_CACHE = 2**18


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
    cell: Any  # [lanes] uint32: the alias cell that the lane drew
    for_action: Any  # [lanes] int32: the next draws
    for_outcome: Any  # [lanes] int32; once it has picked a cell, what is left of it picks the half
    tape_lane: Any  # uint8
    tape_pair: Any  # uint32
    tape_slot: Any  # uint32: where a step's sums go, if not to its pair
    tape_reward: Any  # float64

    @classmethod
    def allocate(cls, lanes: int, cap: int) -> "Lanes":
        each = (np.empty(lanes, kind) for kind in ("i8", "i4", "f8", "f8", "u4", "i4", "i4"))
        tapes = (np.empty(lanes * (cap + 1), kind) for kind in ("u1", "u4", "u4", "f8"))
        return cls(*each, *tapes)


@inline
def fill_limits(prob: Any, row: int, actions: int, limits: Any, at: int) -> None:
    running, action = 0.0, index(0)
    while action < index(actions):
        running += prob[index(row) + action]
        limits[index(at) + action] = np.int64(compiled_rules.limit(running)) - 1
        action = after(action)


@inline
def begin_episodes(world: Any, lanes: Any, key: int, begin: int, count: int, round_begin: int) -> None:
    """Put episodes [begin, begin + count) in the lanes. A start pair waits on the tape for `advance`."""
    cells = len(world.start_cells) >> 3
    for lane in range(count):
        stream = drawer = compiled_rules.child(key, begin + lane)
        if world.start_order == EACH_ROUND:
            drawer = compiled_rules.child(key, round_begin)
        cell, coin = compiled_rules.alias_cell(compiled_rules.draws(drawer, -1)[0], cells)
        if world.start_order == IN_TURN:
            cell = (begin + lane) % cells
        start = world.start_cells[index(8 * cell + 1 + 4 * (coin > world.start_cells[index(8 * cell)]))]
        lanes.stream[lane], lanes.state[lane] = stream, start
        lanes.tape_lane[lane], lanes.tape_pair[lane] = lane, start
        lanes.for_action[lane], lanes.for_outcome[lane] = compiled_rules.draws(stream, 0)
        if world.starts_at_pairs:
            lanes.state[lane] = start // world.actions


@inline
def _draw_cell(world: Any, lanes: Any, lane: Any, pair: int, large: bool) -> None:
    first = world.first_cell[index(pair)]
    cell, coin = compiled_rules.alias_cell(lanes.for_outcome[lane], world.first_cell[index(pair + 1)] - first)
    lanes.cell[lane], lanes.for_outcome[lane] = first + cell, coin
    if large:
        prefetch(world.cells, 8 * (first + cell))


@inline
def _act(world: Any, lanes: Any, i: Any, end: Any, limits: Any, width: int, epsilon_limit: int, large: bool) -> None:
    """A lane that explores reads row S + state of `limits`. A negative `epsilon_limit` says that none does."""
    while i < end:
        lane = lanes.tape_lane[i]
        row, draw = np.int64(lanes.state[lane]), lanes.for_action[lane]
        pair = row * world.actions
        if epsilon_limit >= 0:
            row += world.states * compiled_rules.explores(draw, epsilon_limit)
        pair, block = pair + count_below(limits, row * width, draw), index(1)
        while large and index(BLOCK) * block < index(width):
            pair, block = pair + count_below(limits, index(row * width) + index(BLOCK) * block, draw), after(block)
        lanes.tape_pair[i] = pair
        _draw_cell(world, lanes, lane, pair, large)
        i = after(i)


@inline
def _land(world: Any, lanes: Any, i: Any, end: Any, t: int, limits: Any, width: int, large: bool) -> Any:
    tail = end
    while i < end:
        lane = lanes.tape_lane[i]
        cell = index(8) * lanes.cell[lane]
        half = cell + index(4) * index(lanes.for_outcome[lane] > world.cells[cell])
        lanes.state[lane] = state = world.cells[half + index(1)]
        lanes.tape_reward[i] = world.rewards[(half >> index(1)) + index(1)]
        lanes.tape_lane[tail] = lane  # the next lane overwrites one that has ended
        tail += index(state >= 0)
        lanes.for_action[lane], lanes.for_outcome[lane] = compiled_rules.draws(lanes.stream[lane], t + 1)
        if large:
            prefetch(limits, state * width)
            prefetch(world.first_cell, state * world.actions)
        i = after(i)
    return tail


@inline
def advance(world: Any, lanes: Any, head: Any, end: Any, t: int, limits: Any, width: int, epsilon_limit: int) -> Any:
    """Step t of the lanes listed at [head, end) of the tape. Lists those that go on, and gives that list's end.

    It is two loops because each then has a short chain of dependent look-ups, and can prefetch for the other. Small
    tables with few actions get a copy with neither prefetching nor a loop over blocks.
    """
    if t == 0 and world.starts_at_pairs:
        for lane in range(end):
            _draw_cell(world, lanes, lane, np.int64(lanes.tape_pair[lane]), False)
    elif width == BLOCK and len(world.cells) <= _CELLS_IN_CACHE:
        _act(world, lanes, head, end, limits, BLOCK, epsilon_limit, False)
        return _land(world, lanes, head, end, t, limits, BLOCK, False)
    else:
        _act(world, lanes, head, end, limits, width, epsilon_limit, True)
    return _land(world, lanes, head, end, t, limits, width, True)


@inline
def play(world: Any, lanes: Any, key: int, begin: int, count: int, limits: Any) -> Any:
    """Play a group of episodes under a fixed policy. Gives the number of steps on the tape."""
    begin_episodes(world, lanes, key, begin, count, begin)
    head, end, t, width = index(0), index(count), 0, len(limits) // world.states
    while head < end and t < world.cap:
        head, end, t = end, advance(world, lanes, head, end, t, limits, width, -1), t + 1
    return head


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
    """Add each step's N, D and 1 to its slot. On-policy, `ratio` is None. `offset` is u, where there is one."""
    i = steps
    while i:
        i -= index(1)
        if large and i > index(16):
            prefetch(sums, index(3) * slots[i - index(16)])
            if ratio is not None:
                prefetch(ratio, lanes.tape_pair[i - index(16)])
        lane, pair, slot = lanes.tape_lane[i], lanes.tape_pair[i], index(3) * slots[i]
        weight = 1.0 if ratio is None else lanes.weight[lane]
        total = compiled_rules.sample(lanes.tape_reward[i], weight, lanes.later[lane], gamma)
        sums[slot + index(TOTAL)] += total
        sums[slot + index(WEIGHT)] += weight
        sums[slot + index(COUNT)] += 1.0
        if ratio is None:
            lanes.later[lane] = total
            continue
        rho = ratio[pair]
        c, u = compiled_rules.trace(rho, estimator.clip), offset[pair] if estimator.bootstraps else 0.0
        lanes.later[lane], lanes.weight[lane] = compiled_rules.hand_back(
            total, weight, rho, c, u, estimator.d0, estimator.d1
        )
