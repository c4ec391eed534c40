"""Playing episodes onto a tape, for Numba's kernels.

A thread plays a group of episodes side by side, one in each lane. A step is a loop over the live lanes in which hardly
a branch depends on a draw, so the processor overlaps the look-ups of many episodes. What limits it is then the number
of instructions, so the usual cases get copies with their options compiled in: None or a literal costs nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from torchmc import rules
from torchmc.compiled import index, inline, pasted
from torchmc.engines.records import EACH_EPISODE, EACH_ROUND
from torchmc.instructions import BLOCK, after, choose, count_below, exp, prefetch, trailing_zeros

MOST_LANES = 64  # the bits of a mask
_CELLS_IN_CACHE = 2**18


@inline
def _where(condition: bool, yes: Any, no: Any) -> Any:
    return yes if condition else no


compiled_rules = rules.bind(inline, where=_where, exp=exp)

# One record holds every lane's numbers, so that one register points at them all.
LANES = np.dtype(
    [
        ("stream", "i8", MOST_LANES),  # the episode's random key
        ("spot", "i8", MOST_LANES),  # where in the alias tables its outcome's draw fell
        ("later", "f8", MOST_LANES),  # u + c N of the step after
        ("weight", "f8", MOST_LANES),  # D
        ("state", "i4", MOST_LANES),  # the latest, as the sampler codes it
        ("start_pair", "u4", MOST_LANES),
        ("count", "i8"),  # of the lanes in use
    ]
)
STEP = np.dtype([("pair", "u4"), ("lane", "u2"), ("plane", "u2")])  # `plane`: the table of sums that it counts in


class Tape(NamedTuple):
    """A group's steps, by time and then by lane."""

    step: Any  # STEP
    reward: Any  # float64


class Acting(NamedTuple):
    """How actions are drawn: see `_draw_pair`."""

    limits: Any  # [S * rows_a_state * width] int32
    width: int
    rows_a_state: int
    epsilon_limit: Any  # None for a fixed policy
    sure: Any  # likewise


@inline
def fill_limits(prob: Any, row: int, actions: int, limits: Any, at: int) -> None:
    running, action = 0.0, index(0)
    while action < index(actions):
        running += prob[index(row) + action]
        limits[index(at) + action] = np.int64(compiled_rules.limit(running)) - 1
        action = after(action)


@inline
def _pick(cells: Any, first: Any, spot: int) -> Any:
    """Where the half of an alias cell that a draw picks begins, for a spot that is counted from `cells[first]`."""
    cell, coin = compiled_rules.alias_cell(spot)
    at = first + index(8 * cell)
    return at + index(4) * index(coin > cells[at])


@pasted
def begin_episodes(world: Any, lanes: Any, key: int, begin: int, count: int, round_begin: int) -> None:
    """Put episodes [begin, begin + count) in the lanes."""
    cells = len(world.start_cells) >> 3
    salt = compiled_rules.salt(-1)
    lane = index(0)
    while lane < index(count):
        lanes.stream[lane] = stream = compiled_rules.child(key, begin + np.int64(lane))
        spot = compiled_rules.alias_spot(0, cells, compiled_rules.draws(stream, salt)[0])
        lanes.state[lane] = world.start_cells[_pick(world.start_cells, index(0), spot) + index(1)]
        lanes.later[lane], lanes.weight[lane] = 0.0, 1.0
        lane = after(lane)
    if world.start_order != EACH_EPISODE:
        of_round = compiled_rules.draws(compiled_rules.child(key, round_begin), salt)[0]
        shared = compiled_rules.alias_spot(0, cells, of_round)
        for i in range(count):
            spot = shared if world.start_order == EACH_ROUND else (begin + i) % cells << 31
            lanes.state[i] = world.start_cells[_pick(world.start_cells, index(0), spot) + index(1)]
    if world.starts_at_pairs:
        for i in range(count):
            lanes.start_pair[i] = lanes.state[i]
            lanes.state[i] = lanes.start_pair[i] // np.uint32(world.actions)


@inline
def _spot(world: Any, pair: int, draw: int) -> int:
    if world.cells_each:
        return compiled_rules.alias_spot(pair * world.cells_each, world.cells_each, draw)
    first = world.first_cell[index(pair)]
    return compiled_rules.alias_spot(np.int64(first), world.first_cell[index(pair + 1)] - first, draw)


@inline
def first_lanes(count: int) -> Any:
    """A set of lanes is a bit mask: going through it needs no look-up, and dropping a lane no store."""
    return ~index(0) >> index(MOST_LANES - count)


@inline
def pop(lanes: Any) -> Any:
    """The first of a set of lanes, and the rest."""
    return trailing_zeros(lanes), lanes & (lanes - index(1))


@inline
def _draw_pair(actions: int, state: int, draw: int, limits: Any, width: int, epsilon_limit: Any, sure: Any) -> int:
    """With an `epsilon_limit`, each state has two rows of limits, and a step that explores reads the second.

    A state with a `sure` pair needs neither row, which halves the time from it to its action.
    """
    row = state
    if epsilon_limit is not None:
        explores = compiled_rules.explores(draw, epsilon_limit)
        row = 2 * state + explores
        if sure is not None and sure[index(state)] >= 0:
            random = state * actions + compiled_rules.uniform_choice(draw, actions)
            return choose(explores, random, np.int64(sure[index(state)]))
    action, block = count_below(limits, row * width, draw), index(1)
    while index(BLOCK) * block < index(width):
        action += count_below(limits, index(row * width) + index(BLOCK) * block, draw)
        block = after(block)
    return state * actions + action


@inline
def _act(world: Any, lanes: Any, tape: Any, i: Any, lane: Any, salt: int, policy: Any, width: int, sure: Any) -> Any:
    """Gives the pair, and the draw for its outcome."""
    for_action, for_outcome = compiled_rules.draws(lanes.stream[lane], salt)
    state = np.int64(lanes.state[lane])
    pair = _draw_pair(world.actions, state, for_action, policy.limits, width, policy.epsilon_limit, sure)
    tape.step[i].pair, tape.step[i].lane = pair, lane
    return pair, for_outcome


@inline
def _land(world: Any, lanes: Any, tape: Any, i: Any, lane: Any, half: Any) -> Any:
    """Gives the lane's bit if its episode has ended, which is when its state is negative."""
    lanes.state[lane] = state = world.cells[half + index(1)]
    tape.reward[i] = world.rewards[(half >> index(1)) + index(1)]
    return index(np.uint32(state) >> 31) << lane


@inline
def _step_in_cache(world: Any, lanes: Any, tape: Any, i: Any, live: Any, salt: int, policy: Any, cells: int) -> Any:
    """For a world whose pairs each have `cells` cells."""
    waiting = live
    while waiting:
        lane, waiting = pop(waiting)
        pair, draw = _act(world, lanes, tape, i, lane, salt, policy, BLOCK, policy.sure)
        own = index(8 * cells * pair)
        half = own if cells == 1 else _pick(world.cells, own, compiled_rules.alias_spot(0, cells, draw))
        live ^= _land(world, lanes, tape, i, lane, half)
        i = after(i)
    return i, live


@pasted
def _step(world: Any, lanes: Any, tape: Any, steps: Any, live: Any, salt: int, policy: Any, forced: bool) -> Any:
    """In two loops, so that each can prefetch for the other."""
    i, waiting = steps, live
    while waiting:
        lane, waiting = pop(waiting)
        pair, draw = _act(world, lanes, tape, i, lane, salt, policy, policy.width, None)
        if forced:
            tape.step[i].pair = pair = np.int64(lanes.start_pair[lane])
        lanes.spot[lane] = spot = _spot(world, pair, draw)
        prefetch(world.cells, 8 * compiled_rules.alias_cell(spot)[0])
        i = after(i)
    i, waiting, stride = steps, live, policy.rows_a_state * policy.width
    while waiting:
        lane, waiting = pop(waiting)
        live ^= _land(world, lanes, tape, i, lane, _pick(world.cells, index(0), lanes.spot[lane]))
        prefetch(policy.limits, lanes.state[lane] * stride)
        prefetch(world.first_cell, 0 if world.cells_each else lanes.state[lane] * world.actions)
        i = after(i)
    return i, live


@inline
def is_in_cache(world: Any) -> bool:
    """Whether the world is small, narrow and even enough for `_step_in_cache`."""
    return world.actions <= BLOCK and world.cells_each > 0 and len(world.cells) <= _CELLS_IN_CACHE


@pasted
def advance(world: Any, lanes: Any, tape: Any, steps: Any, live: Any, t: int, policy: Any) -> Any:
    """Put step t of the live lanes on the tape, after its `steps`. Gives the steps then, and the lanes that go on."""
    salt, forced = compiled_rules.salt(t), t == 0 and world.starts_at_pairs
    if forced or not is_in_cache(world):
        return _step(world, lanes, tape, steps, live, salt, policy, forced)
    if world.cells_each == 1:
        return _step_in_cache(world, lanes, tape, steps, live, salt, policy, 1)
    return _step_in_cache(world, lanes, tape, steps, live, salt, policy, world.cells_each)


@inline
def play(world: Any, lanes: Any, tape: Any, key: int, begin: int, count: int, limits: Any) -> Any:
    """Play a group of episodes under a fixed policy. Gives the steps, and the lanes that were cut."""
    begin_episodes(world, lanes, key, begin, count, begin)
    policy = Acting(limits, len(limits) // world.states, 1, None, None)
    steps, live, t = index(0), first_lanes(count), 0
    while live and t < world.cap:
        steps, live = advance(world, lanes, tape, steps, live, t, policy)
        t += 1
    return steps, live
