"""Walks on a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchmc.errors import InputError, check_count, check_number
from torchmc.layout import BLANK, WALL, Layout
from torchmc.mdp import MDP, check_size

_MOVES: Any = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def grid(
    size: int | Sequence[int] = 6,
    *,
    walls: Sequence[Sequence[int]] = (),
    goals: Sequence[Sequence[int]] | None = None,
    slip: float = 0.2,
    step_reward: float = -1.0,
    goal_reward: float = 9.0,
    gamma: float = 0.95,
    max_steps: int | None = 500,
) -> MDP:
    """Li's cleaning robot. `size` is a side or (rows, columns); cells are (row, column); the goal is top right.

    Actions 0 to 3 are down, right, up and left. A move goes to either side with probability slip / 2, and stays put
    at a wall or an edge. Entering a goal pays `goal_reward` in place of `step_reward`, and ends the episode. The
    start is uniform on the other open cells.
    """
    sides = list(size) if isinstance(size, Sequence) and not isinstance(size, str) else [size, size]
    if len(sides) != 2:
        raise InputError(f"size is {size}, but must be a number or [rows, columns].")
    rows, columns = (check_count("size", side) for side in sides)
    check_size(rows * columns, 4, 3)
    slip = check_number("slip", slip, 0, 1)
    wall = _cells("walls", walls, rows, columns)
    goal = _cells("goals", [(0, columns - 1)] if goals is None else goals, rows, columns)
    start = ~wall & ~goal
    if (wall & goal).any() or not start.any():
        raise InputError("No cell can be both a wall and a goal, and at least one must be neither.")

    state = np.arange(rows * columns)[:, None, None]
    cell = np.stack(np.divmod(state, columns), -1)
    taken = _MOVES[(np.arange(4)[:, None] + [0, 1, 3]) % 4]  # [A, K, 2]: straight on, then to each side
    moved = np.clip(cell + taken, 0, [rows - 1, columns - 1]) @ [columns, 1]
    landed = np.where(wall[moved] | ~start[state], state, moved)
    reward = np.where(goal[landed], check_number("goal_reward", goal_reward), check_number("step_reward", step_reward))
    marks = np.where(wall, WALL, np.where(goal, "G", BLANK)).reshape(rows, columns)
    return MDP(
        next_state=landed,
        prob=np.broadcast_to([1 - slip, slip / 2, slip / 2], landed.shape),
        reward=reward * start[state],
        terminated=~start[landed],
        start=start / start.sum(),
        gamma=gamma,
        max_steps=max_steps,
        layout=Layout.of_grid(["".join(row) for row in marks], "↓→↑←"),
    )


def gridworld(*, gamma: float = 1.0, max_steps: int | None = 200) -> MDP:
    """Sutton & Barto's Example 4.1: 4 x 4, two terminal corners, -1 a step."""
    return grid(4, goals=[(0, 0), (3, 3)], slip=0, goal_reward=-1, gamma=gamma, max_steps=max_steps)


def _cells(name: str, cells: Any, rows: int, columns: int) -> np.ndarray:
    mask = np.zeros((rows, columns), bool)
    for cell in cells if np.iterable(cells) else [cells]:
        if np.shape(cell) != (2,):
            raise InputError(f"{name} must be a list of [row, column] cells, such as [[1, 2]], but holds {cell}.")
        row, column = cell
        mask[
            check_count(f"A row of {name}", row, 0, rows - 1),
            check_count(f"A column of {name}", column, 0, columns - 1),
        ] = True
    return mask.ravel()
