"""The CPU engine's host side: memory, and sharing the work among threads."""

from typing import Any

import numpy as np
import torch

from torchmc.compiled import in_parallel, split, threads
from torchmc.engines import numba_control, numba_kernels
from torchmc.engines.numba_policies import Policies
from torchmc.engines.numba_steps import LANES, MASK_BITS, MOST_LANES, STEP
from torchmc.engines.records import FIXED, GREEDY, Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.estimators import Estimator

_TAPE_STEPS = 2**24
_EPISODES_WORTH_A_THREAD = 128
_EPISODES_TO_SHARE_A_ROUND = 2**14


def _memory(world: World, first_visit: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A thread's lanes, and its tape."""
    lanes, count = np.empty(1, LANES), min(MASK_BITS if first_visit else MOST_LANES, max(1, _TAPE_STEPS // world.cap))
    lanes["count"] = count
    return lanes, np.empty(count * (world.cap + 1), STEP)


def tally(
    world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: np.ndarray | None, first_visit: bool
) -> Tally:
    (key, begin, end), rows = batch, len(batch.key)
    policy = behavior._replace(limits=behavior.limits.ravel())
    tails = np.empty((rows, 0)) if tail is None else np.ascontiguousarray(tail)
    pairs, planes, size = len(policy.ratio), 3 if first_visit else 1, end - begin
    # How a row is cut up depends on that row alone, so that a run has the same bits alone as in a batch.
    parts = np.minimum(np.maximum(size // _EPISODES_WORTH_A_THREAD, 1), threads())

    def work(thread: int) -> tuple[np.ndarray, ...]:
        part = np.where(parts > 1, thread, (thread - np.arange(rows)) % threads())
        share = Batch(key, *(begin + size * np.minimum(part + edge, parts) // parts for edge in (0, 1)))
        seen = np.zeros(pairs + world.states if first_visit else 0, np.uint64)
        out = np.zeros((rows, 3 * planes * pairs)), np.zeros((rows, world.states)), np.zeros(rows, np.uint64)
        numba_kernels.tally(world, policy, estimator, share, tails, seen, _memory(world, first_visit), out)
        return out

    (sums, cut_at, steps), *others = in_parallel(work, range(min(threads(), max(rows, parts.max()))))
    for other in others:
        sums += other[0]
        cut_at += other[1]
        steps += other[2]
    return Tally(sums.reshape(rows, planes, pairs, 3)[:, :2], cut_at, steps.view(np.int64))


def rollout(world: World, limits: np.ndarray, key: int, begin: int, end: int) -> list[Played]:
    def work(share: slice) -> list[Played]:
        memory, pieces, first, room = _memory(world), [], begin + share.start, 0
        while (left := begin + share.stop - first) > 0:
            room += len(memory[1])
            out: Any = np.empty(room, np.int32), np.empty(room), np.empty(left, np.int64), np.empty(left, np.int64)
            kept, used = numba_kernels.rollout(world, limits.ravel(), key, first, memory, Played(*out))
            pieces.append(
                Played(*(torch.from_numpy(table[:size]) for table, size in zip(out, (used, used, kept, kept))))
            )
            first, room = first + kept, int(1.1 * used / kept * (left - kept))
        return pieces

    shares = split(end - begin, min(threads(), (end - begin) // _EPISODES_WORTH_A_THREAD))
    return [piece for share in in_parallel(work, shares) for piece in share]


def learn(world: World, method: Method, rounds: Rounds, runs: Runs) -> None:
    """Threads take whole runs; or, where a round is large both in itself and beside the table, parts of each round."""

    def work(share: slice) -> None:
        own = Runs(*[table[share] for table in runs])
        numba_control.learn(world, method, rounds, own, *_workspace(world, method), 0, 1)

    if threads() == 1 or method.round_size < max(_EPISODES_TO_SHARE_A_ROUND, len(method.uniform)):
        in_parallel(work, split(len(runs.key), threads()))
        return
    spaces = [_workspace(world, method) for _ in range(threads())]
    for run in range(len(runs.key)):
        for k, first in enumerate(range(rounds.begin, rounds.end, method.round_size)):
            one_round = Rounds(first, rounds.end, rounds.schedule[:, k : k + 1].copy())
            _share_round(world, method, one_round, Runs(*[table[run : run + 1] for table in runs]), spaces)


def _share_round(world: World, method: Method, one_round: Rounds, run: Runs, spaces: list[tuple]) -> None:
    totals = np.zeros((len(spaces), *run.totals.shape))

    def work(part: int) -> None:
        own = run._replace(totals=totals[part])
        numba_control.learn(world, method, one_round, own, *spaces[part], part, len(spaces))

    in_parallel(work, range(len(spaces)))
    run.totals[:] += totals.sum(0)
    for _, desk, _ in spaces[1:]:
        spaces[0][1].sums[:] += desk.sums
        desk.sums[:] = desk.pair_listed[:] = 0
    numba_control.learn(world, method, one_round, run, *spaces[0], len(spaces), len(spaces))


def _workspace(world: World, method: Method) -> tuple[Policies, numba_control.Desk, tuple]:
    states, pairs = world.states, len(method.uniform)
    behavior = method.fixed if method.behavior == FIXED else np.empty(pairs)
    same_target = method.on_policy or (method.behavior == GREEDY and not method.softmax_target)
    tables = Policies(
        limits=method.uniform_limits.reshape(states, -1).repeat(2, 0).ravel(),
        uniform=method.uniform,
        barred=np.where(world.allowed, 0.0, -np.inf),
        behavior=behavior,
        target=behavior if same_target else np.empty(pairs),
        top=np.empty(states),
        rival=np.empty(states),
        temperature=np.empty(states),
        ratio=np.empty(pairs),
        offset=np.empty(pairs),
        scratch=np.zeros(-(-world.actions // 4) * 4),
    )
    desk = numba_control.Desk(
        sums=np.zeros(3 * pairs * (1 + method.first_visit)),
        seen=np.zeros(pairs, np.uint64),
        pair_listed=np.zeros(pairs, bool),
        state_listed=np.zeros(states, bool),
        pairs=np.empty(pairs + 1, np.uint32),
        states=np.empty(states + 1, np.uint32),
    )
    return tables, desk, _memory(world, method.first_visit)
