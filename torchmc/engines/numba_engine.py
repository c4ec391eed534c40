"""The CPU engine's host side: memory, and sharing the work among threads."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchmc.engines import numba_control, numba_kernels
from torchmc.engines.numba_policies import SUMMARY, Policies
from torchmc.engines.numba_steps import LANES, MOST_LANES, STEP, Tape, is_in_cache
from torchmc.engines.records import FIXED, GREEDY, Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.estimators import Estimator
from torchmc.parallel import in_parallel, split, threads

_TAPE_STEPS = 2**24
_EPISODES_WORTH_A_THREAD = 128
_EPISODES_TO_SHARE_A_ROUND = 2**14


def _memory(world: World) -> tuple[np.ndarray, Tape]:
    """A thread's lanes, and its tape."""
    lanes = np.empty(1, LANES)
    count = min(MOST_LANES, max(1, _TAPE_STEPS // world.cap))
    lanes["count"] = count
    room = count * world.cap + 1  # prefetching reads one step past the last
    return lanes, Tape(np.empty(room, STEP), np.empty(room))


def tally(
    world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: np.ndarray | None, first_visit: bool
) -> Tally:
    (key, begin, end), rows = batch, len(batch.key)
    policy = behavior._replace(limits=behavior.limits.ravel())
    tails = np.empty((rows, 0)) if tail is None else np.ascontiguousarray(tail)
    pairs = len(policy.ratio)
    planes = 3 if first_visit else 1
    size = end - begin
    # How a row is cut up depends on that row alone, so that a run has the same bits alone as in a batch.
    parts = np.minimum(np.maximum(size // _EPISODES_WORTH_A_THREAD, 1), threads())

    def work(thread: int) -> tuple[np.ndarray, ...]:
        part = np.where(parts > 1, thread, (thread - np.arange(rows)) % threads())
        share = Batch(key, *(begin + size * np.minimum(part + edge, parts) // parts for edge in (0, 1)))
        seen = np.zeros(pairs + world.states if first_visit else 0, np.uint64)
        out = np.zeros((rows, 3 * planes * pairs)), np.zeros((rows, world.states)), np.zeros(rows, np.uint64)
        numba_kernels.tally(world, policy, estimator, share, tails, seen, _memory(world), out)
        return out

    (sums, cut_at, steps), *others = in_parallel(work, range(min(threads(), max(rows, parts.max()))))
    for other in others:
        sums += other[0]
        cut_at += other[1]
        steps += other[2]
    return Tally(sums.reshape(rows, planes, pairs, 3)[:, :2], cut_at, steps.view(np.int64))


def rollout(world: World, limits: np.ndarray, key: int, begin: int, end: int) -> list[Played]:
    def work(share: slice) -> list[Played]:
        memory = _memory(world)
        pieces = []
        first = begin + share.start
        room = 0
        while (left := begin + share.stop - first) > 0:
            room += len(memory[1].reward)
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
    if method.round_size >= max(_EPISODES_TO_SHARE_A_ROUND, len(method.uniform) // 8) and threads() > 1:
        return _share_rounds(world, method, rounds, runs)
    count = len(runs.key)
    workers = min(threads(), count, count * (rounds.end - rounds.begin) // _EPISODES_WORTH_A_THREAD or 1)
    # Threads that worked on neighbouring runs would write to the same cache lines.
    queue = np.array([0, *range(0, count, 4), *range(1, count, 4), *range(2, count, 4), *range(3, count, 4)])

    def work(thread: int) -> None:
        numba_control.learn(world, method, rounds, runs, *_workspace(world, method), queue, (0, 1))

    in_parallel(work, range(workers))


def _share_rounds(world: World, method: Method, rounds: Rounds, runs: Runs) -> None:
    spaces = [_workspace(world, method) for _ in range(threads())]
    parts = len(spaces)
    sums, *other_sums = [desk.sums for _, desk, _ in spaces]
    totals = np.zeros((parts + 1, *runs.totals.shape))

    def work(run: int, one_round: Rounds, part: int) -> None:
        own = runs._replace(totals=totals[part])
        numba_control.learn(world, method, one_round, own, *spaces[part % parts], np.array([0, run]), (part, parts))

    for run in range(len(runs.key)):
        for k, first in enumerate(range(rounds.begin, rounds.end, method.round_size)):
            one_round = Rounds(first, rounds.end, rounds.schedule[:, k : k + 1].copy())
            in_parallel(partial(work, run, one_round), range(parts))
            for other in other_sums:
                sums += other
                other[:] = 0
            work(run, one_round, parts)
            runs.totals[run] += totals[:, run].sum(0)
            totals[:, run] = 0


def _workspace(world: World, method: Method) -> tuple[Policies, numba_control.Desk, tuple]:
    """Tables by place are as long as there are pairs, but memory that a sparse round never touches costs nothing."""
    states, pairs = world.states, len(method.uniform)
    behavior = method.fixed if method.behavior == FIXED else np.zeros(pairs)
    same_target = method.on_policy or (method.behavior == GREEDY and not method.softmax_target)
    tables = Policies(
        limits=method.uniform_limits.reshape(states, -1).repeat(2, 0).ravel(),
        sure=np.full(states, -1, np.int32),
        uniform=method.uniform,
        behavior=behavior,
        target=behavior if same_target else np.zeros(pairs),
        summary=np.zeros(states, SUMMARY),
        scratch=np.zeros(-(-world.actions // 4) * 4),
        keeps_sure=method.behavior == GREEDY and is_in_cache.py_func(world),
        actions=world.actions,
        width=len(method.uniform_limits) // states,
    )
    desk = numba_control.Desk(
        sums=np.zeros(3 * pairs * (1 + method.first_visit)),
        ratio=np.empty(pairs),
        offset=np.empty(pairs),
        seen=np.zeros(pairs, np.uint64),
        place=np.zeros(pairs, np.uint32),
        pairs=np.empty(pairs + 1, np.uint32),
        states=np.empty(states + 1, np.uint32),
    )
    return tables, desk, _memory(world)
