"""The CPU engine's host side: memory, and sharing the work among threads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import policies
from torchmc.compiled import in_parallel, split, threads
from torchmc.engines import numba_control, numba_kernels, sampler
from torchmc.engines.numba_steps import MASK_BITS, Lanes
from torchmc.engines.records import FIXED, GREEDY, Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.estimators import Estimator

_LANES = 128
_TAPE_STEPS = 2**24
_EPISODES_WORTH_A_THREAD = 128


def _arrays(record: Any) -> Any:
    return type(record)(*(field.numpy() if isinstance(field, Tensor) else field for field in record))


def _lanes(world: World, first_visit: bool = False) -> Lanes:
    lanes = min(MASK_BITS if first_visit else _LANES, max(1, _TAPE_STEPS // world.cap))
    return Lanes.allocate(lanes, world.cap)


def tally(
    world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: Tensor | None, first_visit: bool
) -> Tally:
    world, (key, begin, end), rows = _arrays(world), _arrays(batch), len(batch.key)
    policy = Behavior(behavior.limits.numpy().ravel(), behavior.ratio.numpy())
    tails = np.empty((rows, 0)) if tail is None else tail.contiguous().numpy()
    pairs, planes = len(policy.ratio), 1 + first_visit
    # How a row is cut up depends on that row alone, so that a run has the same bits alone as in a batch.
    size = end - begin
    parts = np.clip(size // _EPISODES_WORTH_A_THREAD, 1, threads())

    def work(thread: int) -> tuple[np.ndarray, ...]:
        part = np.where(parts > 1, thread, (thread - np.arange(rows)) % threads())
        share = Batch(
            key, begin + size * np.minimum(part, parts) // parts, begin + size * np.minimum(part + 1, parts) // parts
        )
        seen = np.zeros(pairs + world.states if first_visit else 0, np.uint64)
        out = (
            np.zeros((rows, 3 * (planes * pairs + MASK_BITS))),
            np.zeros((rows, world.states)),
            np.zeros(rows, np.uint64),
        )
        numba_kernels.tally(world, policy, estimator, share, tails, seen, _lanes(world, first_visit), *out)
        return out

    (sums, cut_at, steps), *others = in_parallel(work, range(min(threads(), max(rows, parts.max()))))
    for other in others:
        sums += other[0]
        cut_at += other[1]
        steps += other[2]
    return Tally(
        *map(
            torch.from_numpy, (sums[:, : -3 * MASK_BITS].reshape(rows, planes, pairs, 3), cut_at, steps.view(np.int64))
        )
    )


def rollout(world: World, limits: Tensor, key: int, begin: int, end: int) -> Played:
    world, flat_limits = _arrays(world), limits.numpy().ravel()
    length, final = np.empty(end - begin, np.int64), np.empty(end - begin, np.int64)

    def work(share: slice) -> list[tuple[np.ndarray, np.ndarray]]:
        lanes, pieces, done = _lanes(world), [], share.start
        room = len(lanes.tape_pair)
        while done < share.stop:
            out = Played(np.empty(room, np.int32), np.empty(room), length[done : share.stop], final[done : share.stop])  # type: ignore[arg-type]
            kept, used = numba_kernels.rollout(
                world, flat_limits, key, begin + done, lanes, np.empty(_LANES, np.int64), out
            )
            pieces.append((out.pair[:used], out.reward[:used]))
            done += kept
            room = len(lanes.tape_pair) + int(1.1 * used / kept * (share.stop - done))
        return pieces  # type: ignore[return-value]

    shares = split(end - begin, min(threads(), (end - begin) // _EPISODES_WORTH_A_THREAD))
    pieces = [piece for share in in_parallel(work, shares) for piece in share]
    pair, reward = (np.concatenate(column) for column in zip(*pieces))
    return Played(*map(torch.from_numpy, (pair, reward, length, final)))


def learn(world: World, method: Method, rounds: Rounds, runs: Runs) -> None:
    uniform = policies.uniform(world.allowed.view(world.states, world.actions))
    exploring = sampler.behavior(uniform, uniform, uniform.device).limits.numpy().ravel()
    chance = uniform.numpy().max(1)
    world, method, rounds, runs = map(_arrays, (world, method, rounds, runs))

    def work(share: slice) -> None:
        desk, lanes = _desk(world, method, exploring, chance), _lanes(world, method.first_visit)
        numba_control.learn(world, method, rounds, Runs(*(table[share] for table in runs)), desk, lanes)

    in_parallel(work, split(len(runs.key), threads()))


def _desk(world: World, method: Method, exploring: np.ndarray, uniform: np.ndarray) -> numba_control.Desk:
    states, pairs = world.states, world.states * world.actions
    behavior = method.fixed if method.behavior == FIXED else np.empty(pairs)
    same_target = method.on_policy or (method.behavior == GREEDY and not method.softmax_target)
    return numba_control.Desk(
        limits=np.concatenate([exploring, exploring]),
        uniform=uniform,
        behavior=behavior,
        target=behavior if same_target else np.empty(pairs),
        barred=np.where(world.allowed, 0.0, -np.inf),
        top=np.empty(states),
        rival=np.empty(states),
        temperature=np.empty(states),
        ratio=np.ones(pairs),
        offset=np.empty(pairs),
        sums=np.zeros(3 * (pairs + MASK_BITS)),
        seen=np.zeros(pairs, np.uint64),
        pair_listed=np.zeros(pairs, bool),
        state_listed=np.zeros(states, bool),
        pairs=np.empty(pairs + 1, np.uint32),
        states=np.empty(states + 1, np.uint32),
    )
