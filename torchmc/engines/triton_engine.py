"""The CUDA engine's host side: memory, and launches."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from torchmc.engines import ROUND_TO_FILL_WARPS, torch_engine, triton_control, triton_kernels
from torchmc.engines.records import GREEDY, SOFTMAX, Batch, Behavior, Method, Played, Rounds, Runs, Tally, World
from torchmc.engines.triton_steps import LANES
from torchmc.estimators import Estimator

WARP: int = LANES.value
_PROGRAMS = 4096
_SCRATCH_BYTES = 2**31
_PAIRS_AN_EPISODE = 16  # up to this many, going over the whole table costs a round less than listing its visits


def launch(kernel: Any, programs: int, world: World, *arguments: Any, **named: Any) -> None:
    """Run a kernel, giving it the arguments that all have in common."""
    tables = world.first_cell, world.cells, world.rewards, world.start_cells, world.allowed.view(torch.uint8)
    sizes = {"starts": len(world.start_cells) // 8, "states": world.states, "cap": world.cap}
    shape = {"ACTIONS": world.actions, "ORDER": world.start_order, "AT_PAIRS": world.starts_at_pairs}
    with torch.cuda.device(world.cells.device) if world.cells.is_cuda else nullcontext():
        # Fused multiply-adds would round differently from the other engines.
        kernel[(programs,)](tables, *arguments, **sizes, **shape, **named, num_warps=1, enable_fp_fusion=False)


def tally(
    world: World, behavior: Behavior, estimator: Estimator, batch: Batch, tail: Tensor | None, first_visit: bool
) -> Tally:
    rows = len(batch.key)
    pairs = len(behavior.ratio)
    planes = 1 + first_visit
    groups = max(1, -(-int((batch.end - batch.begin).max()) // WARP))
    words = _words(world, first_visit)
    programs = min(rows * groups, _PROGRAMS, _programs_that_fit(world, words))
    copies = _copies(programs, rows * pairs)
    sums = behavior.ratio.new_zeros(copies, rows, planes, pairs, 3)
    cut_at = behavior.ratio.new_zeros(rows, world.states)
    steps = torch.zeros_like(batch.key)
    launch(
        triton_kernels.tally, programs, world, *behavior, _constants(world, estimator),
        tuple(column.contiguous() for column in batch), cut_at if tail is None else tail.contiguous(),
        *_scratch(world, programs, words), sums, cut_at, steps, rows=rows, groups=groups, copies=copies, words=words,
        FIRST_VISIT=first_visit, BOOTSTRAP=tail is not None,
    )  # fmt: skip
    return Tally(sums.sum(0), cut_at, steps)


def rollout(world: World, limits: Tensor, key: int, begin: int, end: int) -> list[Played]:
    pieces, size = [], WARP * _programs_that_fit(world, 0)
    for first in range(begin, end, size):
        count = min(size, end - first)
        programs = -(-count // WARP)
        tape, _ = _scratch(world, programs, 0)
        length = tape.new_empty(programs * WARP)
        final = tape.new_empty(programs * WARP)
        batch = tuple(tape.new_tensor([number]) for number in (key, first, first + count))
        launch(triton_kernels.rollout, programs, world, limits, batch, tape, length, final)
        words = tape.mT[torch.arange(world.cap, device=tape.device) < length.view(programs, WARP, 1)]
        pieces.append(
            Played((words & 0xFFFFFFFF) >> 2, world.rewards[2 * (words >> 32) + 1], length[:count], final[:count])
        )
    return pieces


def learn(world: World, method: Method, rounds: Rounds, runs: Runs) -> None:
    """A program takes a whole run; or, where runs are too few to fill the GPU and rounds large, part of each round."""
    (count, pairs), words = runs.q.shape, _words(world, method.first_visit)
    parts = min(method.round_size // WARP, min(_PROGRAMS, _programs_that_fit(world, words)) // count)
    if method.round_size >= max(ROUND_TO_FILL_WARPS, pairs // 256) and parts >= ROUND_TO_FILL_WARPS // WARP:
        return _share_rounds(world, method, rounds, runs, parts)
    size = min(count, _programs_that_fit(world, words, 28 * pairs))
    sums = runs.q.new_zeros(size, 1, pairs, 3)
    visited = runs.q.new_empty(size, pairs, dtype=torch.int32)
    memory = *_scratch(world, size, words), sums, visited
    for first in range(0, count, size):
        _launch_control(world, method, rounds, Runs(*(table[first : first + size] for table in runs)), memory, 1)


def _share_rounds(world: World, method: Method, rounds: Rounds, runs: Runs, parts: int) -> None:
    count, pairs = runs.q.shape
    sums = runs.q.new_empty(count, _copies(parts, count * pairs), pairs, 3)
    scratch = _scratch(world, count * parts, _words(world, method.first_visit))
    memory = *scratch, sums, runs.q.new_empty(1, dtype=torch.int32)
    for k, first in enumerate(range(rounds.begin, rounds.end, method.round_size)):
        schedule = rounds.schedule[:, k : k + 1].contiguous()
        sums.zero_()
        one_round = Rounds(first, min(first + method.round_size, rounds.end), schedule)
        _launch_control(world, method, one_round, runs, memory, parts)
        torch_engine.update(runs, sums.sum(1), schedule[runs.setting, 0], method.estimator)


def _launch_control(world: World, method: Method, rounds: Rounds, runs: Runs, memory: tuple, parts: int) -> None:
    count, pairs = runs.q.shape
    target = method.behavior if method.on_policy else SOFTMAX if method.softmax_target else GREEDY
    span = runs.key.new_tensor([rounds.begin, rounds.end])
    copies = memory[2].shape[1]
    launch(
        triton_control.learn, count * parts, world, method.fixed, _constants(world, method.estimator), span,
        rounds.schedule, tuple(runs), *memory, round_size=method.round_size, rounds=rounds.schedule.shape[1],
        words=_words(world, method.first_visit), parts=parts, copies=copies, SHARE=parts > 1,
        SPARSE=parts == 1 and pairs > _PAIRS_AN_EPISODE * method.round_size, FIRST_VISIT=method.first_visit,
        BOOTSTRAP=method.bootstrap_cuts, BEHAVIOR=method.behavior, TARGET=target, RELATIVE=method.relative_temperature,
        ON_POLICY=method.on_policy, LOWEST=method.lowest_ties, WEIGHTED=method.estimator.weighted,
        CORRECTS=method.estimator.bootstraps,
    )  # fmt: skip


def _copies(programs: int, pairs: int) -> int:
    """Of a table of sums. With one copy of a small table, the atomics would wait for each other."""
    return max(1, min(256, programs, 2**20 // pairs))


def _constants(world: World, estimator: Estimator) -> Tensor:
    return world.rewards.new_tensor([world.gamma, estimator.d0, estimator.d1, estimator.clip])


def _words(world: World, first_visit: bool) -> int:
    """The 32-bit words in which a lane marks the pairs and states that it has met."""
    return world.states * (world.actions + 1) // 32 + 1 if first_visit else 0


def _programs_that_fit(world: World, words: int, other_bytes: int = 0) -> int:
    return max(1, _SCRATCH_BYTES // (WARP * (8 * world.cap + 4 * words) + other_bytes))


def _scratch(world: World, programs: int, words: int) -> tuple[Tensor, Tensor]:
    tape = world.cells.new_empty(programs, world.cap, WARP, dtype=torch.int64)
    return tape, world.cells.new_zeros(programs * words * WARP + 1)
