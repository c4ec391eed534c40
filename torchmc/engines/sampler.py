"""Alias tables, so that a draw costs the same for 3 outcomes or 300.

Each pair owns one cell for each of its possible outcomes. A cell is two halves of 16 bytes, and a half is
(threshold int32, next state int32, reward float64), so one cache line settles a step. A draw picks a cell, and then
its second half if the rest of the draw is above the first half's threshold. A terminating outcome holds ~state.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmc import rules
from torchmc.compiled import BLOCK, kernel
from torchmc.engines.numba_steps import compiled_rules, fill_limits
from torchmc.engines.records import EACH_EPISODE, EACH_ROUND, IN_TURN, Behavior, World
from torchmc.errors import check_count
from torchmc.mdp import MDP


def run_keys(seed: int, runs: int) -> Tensor:
    seeds = np.array([check_count("seed", seed, 0, 2**63 - 2) + 1])
    return torch.from_numpy(rules.child(rules.scramble(seeds), np.arange(runs)))


def world(mdp: MDP, device: torch.device, starts: str = "environment") -> World:
    first_cell, cells, allowed = mdp.derived(_outcome_tables, device)
    at_pairs = starts != "environment"
    order = EACH_ROUND if starts == "one_pair" else EACH_EPISODE
    start_cells = mdp.derived(_start_table, at_pairs, device)
    tables = first_cell, cells, cells.view(torch.float64), start_cells
    return World(*tables, order, at_pairs, allowed, *mdp.shape, mdp.max_steps, mdp.gamma)


def starting_from(world: World, starts: Tensor, *, pairs: bool) -> World:
    """Episode e starts from the state or pair starts[e % len(starts)]."""
    cells = torch.zeros(len(starts), 8, dtype=torch.int32)
    cells[:, 1] = cells[:, 5] = starts
    return world._replace(start_cells=cells.ravel().to(world.cells.device), start_order=IN_TURN, starts_at_pairs=pairs)


def without_rewards(world: World) -> World:
    rewards = world.rewards.clone()
    rewards[1::2] = 0
    return world._replace(cells=rewards.view(torch.int32), rewards=rewards)


def padded(actions: int) -> int:
    return -(-actions // BLOCK) * BLOCK


def behavior(policy: Tensor, target: Tensor, device: torch.device) -> Behavior:
    states, actions = policy.shape
    limits, ratio = np.empty((states, padded(actions)), np.int32), np.empty(states * actions)
    _fill_behavior(policy.numpy().ravel(), target.numpy().ravel(), actions, limits.ravel(), ratio)
    return Behavior(torch.from_numpy(limits).to(device), torch.from_numpy(ratio).to(device))


@kernel
def _fill_behavior(policy: Any, target: Any, actions: int, limits: Any, ratio: Any) -> None:
    width = len(limits) // (len(policy) // actions)
    for state in range(len(policy) // actions):
        fill_limits(policy, state * actions, actions, limits, state * width)
        for at in range(state * width + actions, (state + 1) * width):
            limits[np.uint64(at)] = 0x7FFFFFFF
    for pair in range(len(policy)):
        ratio[pair] = compiled_rules.ratio(target[pair], policy[pair])


def _outcome_tables(mdp: MDP, device: torch.device) -> tuple[Tensor, ...]:
    code = np.where(mdp.terminated.numpy(), ~mdp.next_state.numpy(), mdp.next_state.numpy())
    tables = (table.reshape(mdp.allowed.numel(), -1) for table in (mdp.prob.numpy(), code, mdp.reward.numpy()))
    return tuple(table.to(device) for table in (*_alias_tables(*tables), mdp.allowed.ravel()))


def _start_table(mdp: MDP, at_pairs: bool, device: torch.device) -> Tensor:
    chance = (mdp.allowed & ~mdp.terminal[:, None]).double() if at_pairs else mdp.start
    prob = (chance / chance.sum()).numpy().reshape(1, -1)
    return _alias_tables(prob, np.arange(prob.size, dtype=np.int32)[None], np.zeros_like(prob))[1].to(device)


def _alias_tables(prob: np.ndarray, code: np.ndarray, reward: np.ndarray) -> tuple[Tensor, Tensor]:
    first_cell = np.concatenate([[0], np.count_nonzero(prob, axis=1).cumsum()]).astype(np.int32)
    # NumPy asks for huge pages, which large tables gain from, but does not align to cache lines.
    memory = np.zeros(8 * int(first_cell[-1]) + 16, np.int32)
    cells = memory[-memory.ctypes.data % 64 // 4 :][: 8 * int(first_cell[-1])]
    width = prob.shape[1]
    _fill_cells(
        prob, code, reward, first_cell, cells, cells.view(np.float64), np.empty(width), np.empty(width, np.int64)
    )
    return torch.from_numpy(first_cell), torch.from_numpy(cells)


@kernel
def _fill_cells(
    prob: Any, code: Any, reward: Any, first_cell: Any, cells: Any, rewards: Any, mass: Any, stack: Any
) -> None:
    """Vose's method. Cells under their fair share stack up from the left of `stack`, the others from the right."""
    for row in range(len(prob)):
        first, count = np.int64(first_cell[row]), first_cell[row + 1] - first_cell[row]
        light, heavy, i = 0, count, 0
        for k in range(prob.shape[1]):
            if prob[row, k] > 0:
                for half in range(2 * (first + i), 2 * (first + i) + 2):
                    cells[4 * half], cells[4 * half + 1] = 0x7FFFFFFF, code[row, k]
                    rewards[2 * half + 1] = reward[row, k]
                mass[i] = prob[row, k] * count
                if mass[i] < 1:
                    stack[light] = i
                    light += 1
                else:
                    heavy -= 1
                    stack[heavy] = i
                i += 1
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
