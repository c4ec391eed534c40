"""Alias tables, so that a draw costs the same for 3 outcomes or 300.

Each pair owns one cell for each of its possible outcomes, or, where that wastes little, as many as the widest pair has.
A cell is two halves of 16 bytes, and a half is (threshold int32, next state int32, reward float64), so one cache line
settles a step. A draw picks a cell, and then its second half if the rest of the draw is above the first half's
threshold. A terminating outcome holds ~state.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc.compiled import kernel
from torchmc.engines import Choice, on_host
from torchmc.engines.numba_steps import compiled_rules, fill_limits
from torchmc.engines.records import EACH_EPISODE, EACH_ROUND, IN_TURN, Behavior, World
from torchmc.errors import check_count
from torchmc.instructions import BLOCK
from torchmc.mdp import MDP
from torchmc.parallel import in_parallel, shares_of
from torchmc.policies import Spaces, uniform


def check_seed(seed: int) -> int:
    return check_count("seed", seed, 0, 2**63 - 2)


def run_keys(seed: int, runs: int) -> np.ndarray:
    keys = np.empty(runs, np.int64)
    _fill_keys(check_seed(seed), keys)
    return keys


@kernel
def _fill_keys(seed: int, keys: Any) -> None:
    for run in range(len(keys)):
        keys[run] = compiled_rules.child(compiled_rules.scramble(seed + 1), run)


def world(mdp: MDP, choice: Choice, starts: str = "environment") -> World:
    first_cell, each, cells, rewards, allowed = mdp.derived(_outcome_tables, choice)
    at_pairs = starts != "environment"
    order = EACH_ROUND if starts == "one_pair" else EACH_EPISODE
    start_cells = mdp.derived(_start_table, at_pairs, choice)
    return World(
        first_cell, each, cells, rewards, start_cells, order, at_pairs, allowed, *mdp.shape, mdp.max_steps, mdp.gamma
    )


def starting_from(world: World, choice: Choice, starts: list[int], *, pairs: bool) -> World:
    """Episode e starts from the state or pair starts[e % len(starts)]."""
    cells = np.zeros((len(starts), 8), np.int32)
    cells[:, 1] = cells[:, 5] = starts
    return world._replace(start_cells=choice.put(cells.ravel()), start_order=IN_TURN, starts_at_pairs=pairs)


def without_rewards(world: World, choice: Choice) -> World:
    memory = on_host(world.cells).copy()
    memory.view(np.float64)[1::2] = 0
    cells, rewards = _both_views(memory, choice)
    return world._replace(cells=cells, rewards=rewards)


def padded(actions: int) -> int:
    return -(-actions // BLOCK) * BLOCK


def behavior(policy: Tensor, target: Tensor, choice: Choice) -> Behavior:
    states, actions = policy.shape
    limits = np.empty((states, padded(actions)), np.int32)
    ratio = np.empty((states, actions))
    tables = policy.numpy(), target.numpy(), limits, ratio
    in_parallel(
        lambda share: _fill_behavior(actions, *(table[share].ravel() for table in tables)), shares_of(states, actions)
    )
    return Behavior(choice.put(limits), choice.put(ratio.ravel()))


def exploring(env: Spaces, choice: Choice) -> tuple[Any, Any]:
    """The uniform policy and its limits, both flat."""
    allowed = env.allowed.numpy()
    limits = np.full((len(allowed), padded(allowed.shape[1])), 0x7FFFFFFF, np.int32)
    # Rounded up, so that counting them gives exactly `rules.uniform_choice`.
    limits[:, : allowed.shape[1]] = ((allowed.cumsum(1) << 31) - 1) // allowed.sum(1, keepdims=True)
    return choice.put(uniform(env.allowed).numpy().ravel()), choice.put(limits.ravel())


@kernel
def _fill_behavior(actions: int, policy: Any, target: Any, limits: Any, ratio: Any) -> None:
    width = len(limits) // (len(policy) // actions)
    for state in range(len(policy) // actions):
        fill_limits(policy, state * actions, actions, limits, state * width)
        for at in range(state * width + actions, (state + 1) * width):
            limits[np.uint64(at)] = 0x7FFFFFFF
    for pair in range(len(policy)):
        ratio[pair] = compiled_rules.ratio(target[pair], policy[pair])


def _outcome_tables(mdp: MDP, choice: Choice) -> tuple:
    code = np.where(mdp.terminated.numpy(), ~mdp.next_state.numpy(), mdp.next_state.numpy())
    prob, code, reward = (
        table.reshape(mdp.allowed.numel(), -1) for table in (mdp.prob.numpy(), code, mdp.reward.numpy())
    )
    counts = np.count_nonzero(prob, axis=1)
    each = int(counts.max()) if counts.max() * len(counts) <= 2 * counts.sum() else 0
    first_cell, cells = _alias_tables(prob, code, reward, np.maximum(counts, each))
    return choice.put(first_cell), each, *_both_views(cells, choice), choice.put(mdp.allowed.numpy().ravel())


def _both_views(memory: np.ndarray, choice: Choice) -> tuple[Any, Any]:
    cells = choice.put(memory)
    return cells, cells.view(torch.float64 if isinstance(cells, Tensor) else np.float64)


def _start_table(mdp: MDP, at_pairs: bool, choice: Choice) -> Any:
    chance = (mdp.allowed & ~mdp.terminal[:, None]).double() if at_pairs else mdp.start
    prob = (chance / chance.sum()).numpy().reshape(1, -1)
    code = np.arange(prob.size, dtype=np.int32)[None]
    return choice.put(_alias_tables(prob, code, np.zeros_like(prob), np.count_nonzero(prob, axis=1))[1])


def _alias_tables(prob: np.ndarray, code: np.ndarray, reward: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    first_cell = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
    # NumPy asks for huge pages, which large tables gain from, but does not align to cache lines.
    memory = np.zeros(8 * int(first_cell[-1]) + 16, np.int32)
    cells = memory[-memory.ctypes.data % 64 // 4 :][: 8 * int(first_cell[-1])]
    scratch = np.empty(prob.shape[1]), np.empty(prob.shape[1], np.int64)
    _fill_cells(prob, code, reward, first_cell, cells, cells.view(np.float64), *scratch)
    return first_cell, cells


@kernel
def _fill_cells(
    prob: Any, code: Any, reward: Any, first_cell: Any, cells: Any, rewards: Any, mass: Any, stack: Any
) -> None:
    """Vose's method. Cells under their fair share stack up from the left of `stack`, the others from the right."""
    for row in range(len(prob)):
        first = np.int64(first_cell[row])
        count = first_cell[row + 1] - first_cell[row]
        light, heavy, k, last = 0, count, 0, 0
        for i in range(count):
            while k < prob.shape[1] and prob[row, k] == 0:
                k += 1
            mass[i] = 0.0  # a cell beyond the possible outcomes has none of its own, and will be given away whole
            if k < prob.shape[1]:
                last, mass[i], k = k, prob[row, k] * count, k + 1
            for half in range(2 * (first + i), 2 * (first + i) + 2):
                cells[4 * half], cells[4 * half + 1] = 0x7FFFFFFF, code[row, last]
                rewards[2 * half + 1] = reward[row, last]
            if mass[i] < 1:
                stack[light], light = i, light + 1
            else:
                stack[heavy - 1], heavy = i, heavy - 1
        while light > 0 and heavy < count:
            taker, giver = stack[light - 1], stack[heavy]
            cells[8 * (first + taker)] = np.int64(compiled_rules.limit(max(mass[taker], 0.0))) - 1
            cells[8 * (first + taker) + 5] = cells[8 * (first + giver) + 1]
            rewards[4 * (first + taker) + 3] = rewards[4 * (first + giver) + 1]
            mass[giver] -= 1 - mass[taker]
            if mass[giver] < 1:
                stack[light - 1] = giver
                heavy += 1
            else:
                light -= 1
