"""Numba's kernels for a fixed policy: sums for prediction, and episodes to keep."""

from typing import Any

import numpy as np

from torchmc.compiled import index, inline, kernel
from torchmc.engines.numba_samples import PAIRS_IN_CACHE, first_time, is_plain, walk_back
from torchmc.engines.numba_steps import play, pop


@inline
def _mark_first_visits(world: Any, tape: Any, steps: Any, seen: Any) -> None:
    """Send a state's first visit to plane 0, a pair's other first visits to plane 1, and the rest to plane 2."""
    pairs = index(world.states * world.actions)
    actions = np.uint32(world.actions)
    for i in range(steps):
        lane, pair = tape.step[i].lane, tape.step[i].pair
        tape.step[i].plane = 2 - first_time(seen, pairs + pair // actions, lane) - first_time(seen, pair, lane)
    for i in range(steps):
        seen[tape.step[i].pair] = seen[pairs + tape.step[i].pair // actions] = 0


@kernel
def tally(world: Any, behavior: Any, estimator: Any, batch: Any, tail: Any, seen: Any, memory: Any, out: Any) -> None:
    """First visits only, if `seen` is not empty. An empty `tail` takes cuts as terminal."""
    lanes = memory[0][0]
    tape = memory[1]
    sums, cut_at, steps = out
    ratio = behavior.ratio
    for row in range(len(batch.key)):
        how = world.gamma, estimator, sums[row]
        for begin in range(batch.begin[row], batch.end[row], lanes.count):
            count = min(lanes.count, batch.end[row] - begin)
            played, cut = play(world, lanes, tape, batch.key[row], begin, count, behavior.limits)
            steps[row] += played
            while cut:
                lane, cut = pop(cut)
                state = lanes.state[lane]
                cut_at[row, state] += 1
                lanes.later[lane] = tail[row, state] if tail.size else 0.0
            if len(seen):
                _mark_first_visits(world, tape, played, seen)
            if len(seen) or len(ratio) > PAIRS_IN_CACHE or not is_plain(estimator):
                plane = len(ratio) if len(seen) else 0
                walk_back(lanes, tape, played, how, ratio, ratio, plane, True)
            else:
                walk_back(lanes, tape, played, how, ratio, None, None, False)


@kernel
def rollout(world: Any, limits: Any, key: int, begin: int, memory: Any, out: Any) -> Any:
    """Play episodes from `begin` into the arrays of `out`, while there is room. Gives the episodes and steps kept."""
    lanes, tape = memory[0][0], memory[1]
    done, used, cursor = 0, 0, lanes.spot
    while done < len(out.length):
        count = min(lanes.count, len(out.length) - done)
        played = play(world, lanes, tape, key, begin + done, count, limits)[0]
        if used + played > len(out.pair):
            break
        for lane in range(count):
            cursor[lane] = 0
        for i in range(played):
            cursor[tape.step[i].lane] += 1
        for lane in range(count):
            out.length[done + lane] = cursor[lane]
            out.final[done + lane] = lanes.state[lane]
            cursor[lane], used = used, used + cursor[lane]
        for i in range(played):
            at = index(cursor[tape.step[i].lane])
            out.pair[at] = tape.step[i].pair
            out.reward[at] = tape.reward[i]
            cursor[tape.step[i].lane] = at + index(1)
        done += count
    return done, used
