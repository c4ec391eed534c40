"""Numba's kernels for a fixed policy: sums for prediction, and episodes to keep."""

from typing import Any

from torchmc.compiled import index, inline, kernel
from torchmc.engines.numba_steps import first_time, play, walk_back


@inline
def _mark_first_visits(world: Any, lanes: Any, steps: Any, seen: Any) -> None:
    """Send a state's first visit to plane 0, a pair's other first visits to plane 1, and the rest past both."""
    pairs, actions = index(world.states * world.actions), index(world.actions)
    for i in range(steps):
        lane, pair = lanes.tape_lane[i], index(lanes.tape_pair[i])
        new_state = first_time(seen, pairs + pair // actions, lane)
        slot = pair + pairs * index(not new_state)
        lanes.tape_slot[i] = slot if first_time(seen, pair, lane) else index(2) * pairs + lane
    for i in range(steps):
        seen[lanes.tape_pair[i]] = seen[pairs + index(lanes.tape_pair[i]) // actions] = 0


@kernel
def tally(
    world: Any, behavior: Any, estimator: Any, batch: Any, tail: Any, seen: Any, lanes: Any, sums: Any, cut_at: Any,
    steps: Any,
) -> None:  # fmt: skip
    """First visits only, if `seen` is not empty. An empty `tail` takes cuts as terminal."""
    for row in range(len(batch.key)):
        for begin in range(batch.begin[row], batch.end[row], len(lanes.state)):
            count = min(len(lanes.state), batch.end[row] - begin)
            played = play(world, lanes, batch.key[row], begin, count, behavior.limits)
            steps[row] += played
            for lane in range(count):
                state = lanes.state[lane]
                lanes.later[lane], lanes.weight[lane] = 0.0, 1.0
                if state >= 0:
                    cut_at[row, state] += 1
                    lanes.later[lane] = tail[row, state] if tail.size else 0.0
            slots = lanes.tape_pair
            if len(seen):
                _mark_first_visits(world, lanes, played, seen)
                slots = lanes.tape_slot
            ratio = behavior.ratio
            if len(ratio) > 2**14:
                walk_back(lanes, played, slots, world.gamma, estimator, ratio, ratio, sums[row], True)
            else:
                walk_back(lanes, played, slots, world.gamma, estimator, ratio, ratio, sums[row], False)


@kernel
def rollout(world: Any, limits: Any, key: int, begin: int, lanes: Any, cursor: Any, out: Any) -> Any:
    """Play episodes from `begin` into the arrays of `out`, while there is room. Gives the episodes and steps kept."""
    done = used = 0
    while done < len(out.length):
        count = min(len(lanes.state), len(out.length) - done)
        played = play(world, lanes, key, begin + done, count, limits)
        if used + played > len(out.pair):
            break
        for lane in range(count):
            cursor[lane] = 0
        for i in range(played):
            cursor[lanes.tape_lane[i]] += 1
        for lane in range(count):
            out.length[done + lane], out.final[done + lane] = cursor[lane], lanes.state[lane]
            cursor[lane], used = used, used + cursor[lane]
        for i in range(played):
            at = index(cursor[lanes.tape_lane[i]])
            out.pair[at], out.reward[at] = lanes.tape_pair[i], lanes.tape_reward[i]
            cursor[lanes.tape_lane[i]] = at + index(1)
        done += count
    return done, used
