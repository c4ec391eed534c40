"""The loops that Numba's kernels are made of.

A thread plays a group of episodes side by side, one in each lane. Every loop runs over all live lanes or over the
whole tape and has no branch that depends on a draw, so the processor overlaps the look-ups of many episodes. What
limits them is the number of instructions, so the usual cases get copies with their options compiled in: an argument
that is None or a literal costs nothing.
"""

from typing import Any

import numpy as np

from torchmc import rules
from torchmc.compiled import BLOCK, after, count_below, exp, index, inline, pasted, prefetch
from torchmc.engines.records import COUNT, EACH_EPISODE, EACH_ROUND, TOTAL, WEIGHT
from torchmc.estimators import NO_CLIP

MOST_LANES = 128
MASK_BITS = 64  # first visits are kept as one bit a lane
PAIRS_IN_CACHE = 2**14
_CELLS_IN_CACHE = 2**18


@inline
def _where(condition: bool, yes: Any, no: Any) -> Any:
    return yes if condition else no


compiled_rules = rules.bind(inline, where=_where, exp=exp)

# One record holds every lane's numbers, so that one register points at them all.
_EACH_LANE = np.dtype(
    [
        ("stream", "i8", MOST_LANES),  # the episode's random key
        ("bits", "i8", MOST_LANES),  # of its next step
        ("spot", "i8", MOST_LANES),  # where in the alias tables its outcome's draw fell
        ("later", "f8", MOST_LANES),  # u + c N of the step after
        ("weight", "f8", MOST_LANES),  # D
        ("state", "i4", MOST_LANES),  # the latest, as the sampler codes it
        ("count", "i8"),  # of the lanes in use
    ]
)
# "draws" is "bits" read as halves: the outcome's draw at 2 * lane, and the action's after it.
_FIELDS = dict(_EACH_LANE.fields or {})
LANES = np.dtype(_FIELDS | {"draws": (np.dtype(("<u4", 2 * MOST_LANES)), _FIELDS["bits"][1])})  # type: ignore[call-overload]
# The tape lists a group's steps by time, then by lane. `plane` says in which table of sums a step counts.
STEP = np.dtype([("reward", "f8"), ("pair", "u4"), ("lane", "u2"), ("plane", "u2")])


@inline
def fill_limits(prob: Any, row: int, actions: int, limits: Any, at: int) -> None:
    running, action = 0.0, index(0)
    while action < index(actions):
        running += prob[index(row) + action]
        limits[index(at) + action] = np.int64(compiled_rules.limit(running)) - 1
        action = after(action)


@inline
def _pick(cells: Any, spot: int) -> Any:
    """Where the half of an alias cell that a draw picks begins."""
    cell, coin = compiled_rules.alias_cell(spot)
    return index(8 * cell) + index(4) * index(coin > cells[index(8 * cell)])


@pasted
def begin_episodes(world: Any, lanes: Any, tape: Any, key: int, begin: int, count: int, round_begin: int) -> None:
    """Put episodes [begin, begin + count) in the lanes. A start pair waits on the tape for `advance`."""
    cells, lane = len(world.start_cells) >> 3, index(0)
    while lane < index(count):
        lanes.stream[lane] = stream = compiled_rules.child(key, begin + np.int64(lane))
        spot = compiled_rules.alias_spot(0, cells, compiled_rules.draws(stream, -1)[0])
        lanes.state[lane] = world.start_cells[_pick(world.start_cells, spot) + index(1)]
        lanes.bits[lane], tape[lane].lane = compiled_rules.bits(stream, 0), lane
        lanes.later[lane], lanes.weight[lane], lane = 0.0, 1.0, after(lane)
    if world.start_order != EACH_EPISODE:
        draw = compiled_rules.draws(compiled_rules.child(key, round_begin), -1)[0]
        for i in range(count):
            spot = (
                compiled_rules.alias_spot(0, cells, draw)
                if world.start_order == EACH_ROUND
                else (begin + i) % cells << 31
            )
            lanes.state[i] = world.start_cells[_pick(world.start_cells, spot) + index(1)]
    if world.starts_at_pairs:
        for i in range(count):
            tape[i].pair, lanes.state[i] = lanes.state[i], np.uint32(lanes.state[i]) // np.uint32(world.actions)


@inline
def _spot(world: Any, pair: int, draw: int, even: bool) -> int:
    if even:
        return compiled_rules.alias_spot(pair * world.cells_each, world.cells_each, draw)
    first = world.first_cell[index(pair)]
    return compiled_rules.alias_spot(np.int64(first), world.first_cell[index(pair + 1)] - first, draw)


@inline
def _act(
    world: Any, lanes: Any, tape: Any, i: Any, end: Any, limits: Any, width: int, epsilon_limit: Any, small: bool
) -> None:
    """With an `epsilon_limit`, each state has two rows of `limits`, and a lane that explores reads the second."""
    while i < end:
        lane = index(tape[i].lane)
        row, draw = np.int64(lanes.state[lane]), np.int64(lanes.draws[index(2) * lane + index(1)])
        pair = row * world.actions
        if epsilon_limit is not None:
            row = 2 * row + compiled_rules.explores(draw, epsilon_limit)
        pair, block = pair + count_below(limits, row * width, draw), index(1)
        while not small and index(BLOCK) * block < index(width):
            pair, block = pair + count_below(limits, index(row * width) + index(BLOCK) * block, draw), after(block)
        tape[i].pair = pair
        lanes.spot[lane] = spot = _spot(
            world, pair, np.int64(lanes.draws[index(2) * lane]), small or world.cells_each > 0
        )
        if not small:
            prefetch(world.cells, 8 * compiled_rules.alias_cell(spot)[0])
        i = after(i)


@inline
def _land(world: Any, lanes: Any, tape: Any, i: Any, end: Any, t: int, limits: Any, stride: int, small: bool) -> Any:
    tail = end
    while i < end:
        lane = tape[i].lane
        half = _pick(world.cells, lanes.spot[lane])
        lanes.state[lane] = state = world.cells[half + index(1)]
        tape[i].reward = world.rewards[(half >> index(1)) + index(1)]
        tape[tail].lane = lane  # the next lane overwrites one that has ended
        tail += index(state >= 0)
        lanes.bits[lane] = compiled_rules.bits(lanes.stream[lane], t + 1)
        if not small:
            prefetch(limits, state * stride)
            prefetch(world.first_cell, 0 if world.cells_each else state * world.actions)
        i = after(i)
    return tail


@inline
def _stride(width: int, epsilon_limit: Any) -> int:
    return width if epsilon_limit is None else 2 * width


@pasted
def advance(
    world: Any, lanes: Any, tape: Any, head: Any, end: Any, t: int, limits: Any, width: int, epsilon_limit: Any
) -> Any:
    """Step t of the lanes listed at [head, end) of the tape. Lists those that go on, and gives that list's end.

    It is two loops because each then has a short chain of dependent look-ups, and can prefetch for the other.
    """
    if t == 0 and world.starts_at_pairs:
        for lane in range(end):
            lanes.spot[lane] = _spot(world, np.int64(tape[lane].pair), np.int64(lanes.draws[index(2) * lane]), False)
    elif width == BLOCK and world.cells_each and len(world.cells) <= _CELLS_IN_CACHE:
        _act(world, lanes, tape, head, end, limits, BLOCK, epsilon_limit, True)
        return _land(world, lanes, tape, head, end, t, limits, 0, True)
    else:
        _act(world, lanes, tape, head, end, limits, width, epsilon_limit, False)
    return _land(world, lanes, tape, head, end, t, limits, _stride(width, epsilon_limit), False)


@inline
def play(world: Any, lanes: Any, tape: Any, key: int, begin: int, count: int, limits: Any) -> Any:
    """Play a group of episodes under a fixed policy. Those that were cut are left listed at [steps, end)."""
    begin_episodes(world, lanes, tape, key, begin, count, begin)
    head, end, t, width = index(0), index(count), 0, len(limits) // world.states
    while head < end and t < world.cap:
        head, end, t = end, advance(world, lanes, tape, head, end, t, limits, width, None), t + 1
    return head, end


@inline
def first_time(seen: Any, item: Any, lane: Any) -> Any:
    """Whether the lane meets the item for the first time. Whoever calls this clears `seen` afterwards."""
    before, bit = seen[item], index(1) << index(lane)
    seen[item] = before | bit
    return (before & bit) == index(0)


@inline
def walk_back(
    lanes: Any,
    tape: Any,
    i: Any,
    gamma: float,
    estimator: Any,
    ratio: Any,
    offset: Any,
    sums: Any,
    plane: Any,
    large: bool,
) -> float:
    """Add N, D and 1 of each of the first i steps to its sums. Gives the sum of their rewards.

    `ratio` is None on-policy. `offset` is u, and None if the estimator neither bootstraps nor clips. `plane` is the
    number of pairs in a table of sums, and None if every step counts in the first.
    """
    earned = 0.0
    while i:
        i -= index(1)
        lane, pair, reward = tape[i].lane, tape[i].pair, tape[i].reward
        slot = index(3) * (index(pair) if plane is None else pair + index(plane) * tape[i].plane)
        if large and i > index(24):
            prefetch(sums, index(3) * tape[i - index(24)].pair)
            if ratio is not None:
                prefetch(ratio, tape[i - index(24)].pair)
        weight = 1.0 if ratio is None else lanes.weight[lane]
        total = compiled_rules.sample(reward, weight, lanes.later[lane], gamma)
        sums[slot + index(TOTAL)] += total
        sums[slot + index(COUNT)] += 1.0
        earned += reward
        if ratio is None:
            lanes.later[lane] = total
        else:
            rho = ratio[pair]
            sums[slot + index(WEIGHT)] += weight
            c, u = rho, -0.0  # adding -0.0 compiles to nothing
            if offset is not None:
                c, u = compiled_rules.trace(rho, estimator.clip), offset[pair] if estimator.bootstraps else 0.0
            lanes.later[lane], lanes.weight[lane] = compiled_rules.hand_back(
                total, weight, rho, c, u, estimator.d0, estimator.d1
            )
    return earned


@inline
def is_plain(estimator: Any) -> bool:
    return estimator.clip >= NO_CLIP and not estimator.bootstraps
