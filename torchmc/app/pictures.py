"""A policy, its values and its visits, laid out on a page. The terminal, TensorBoard and the report all draw this."""

import math
import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchmc.layout import BLANK, WALL, Layout
from torchmc.mdp import MDP
from torchmc.simulator import Simulator

MOST_CELLS = 10_000
_DIGITS = string.digits + string.ascii_lowercase


@dataclass
class Picture:
    titles: list[str]
    marks: Any  # [panels, rows, columns] characters: the map, with the policy's symbols
    values: Any  # likewise, numbers
    visits: Any
    paths: list  # of [row, column] cells: the likeliest way from each start, on a map without symbols
    rows: list[str]  # as in `Layout`
    columns: list[str]

    def __post_init__(self) -> None:
        self.marks = np.array(self.marks)
        self.values = np.array(self.values, float)
        self.visits = np.array(self.visits, float)

    @classmethod
    def of(cls, env: MDP | Simulator, policy: Any, v: Any = None, count: Any = None) -> "Picture | None":
        """From one run's tables. None if there are too many cells to draw."""
        policy, blank = np.asarray(policy), np.full(env.shape[0], np.nan)
        if (env.layout.marks.size if env.layout else env.shape[0]) > MOST_CELLS:
            return None
        layout = env.layout or _in_rows(*env.shape)
        paths = _likeliest_paths(env, policy) if isinstance(env, MDP) and env.layout and not layout.symbols else []
        return cls(
            list(layout.maps),
            layout.policy_marks(policy),
            layout.spread(blank if v is None else np.asarray(v)),
            layout.spread(blank if count is None else np.asarray(count).sum(-1).astype(float), total=True),
            [layout.cell[path, 1:].tolist() for path in paths],
            list(layout.rows),
            list(layout.columns),
        )

    def text(self) -> str:
        marks = self.marks.copy()
        for row, column in self.paths[len(self.paths) // 2] if self.paths else ():
            marks[0, row, column] = "o"
        width = max(map(len, self.columns[1:]), default=1)

        def line(label: str, cells: Any) -> str:
            return f"{label:>2} " + " ".join(cell.rjust(width) for cell in cells)

        panels = [[line(*row) for row in zip(self.rows[1:] or [""] * len(panel), panel)] for panel in marks]
        if self.columns:
            heading = line("", self.columns[1:])
            panels = [[f"   {title}".ljust(len(heading)), heading, *rows] for title, rows in zip(self.titles, panels)]
        return "\n".join(map("   ".join, zip(*panels)))


def _in_rows(states: int, actions: int) -> Layout:
    """For a model with no map: its states in order, row by row, each showing its action's number."""
    width = math.isqrt(states - 1) + 1
    cells = (BLANK * states).ljust(-(-states // width) * width, WALL)
    rows = [cells[first : first + width] for first in range(0, len(cells), width)]
    grid = Layout.of_grid(rows, _DIGITS[:actions].ljust(actions, "+"))
    return Layout({f"States in order, {width} to a row": rows}, grid.cell[:states], grid.symbols)


def _likeliest_paths(mdp: MDP, policy: np.ndarray) -> list[list[int]]:
    paths = [[state] for state in mdp.start.nonzero().ravel().tolist()]
    for path in paths:
        while len(path) < 200:
            pair = path[-1], int(policy[path[-1]].argmax())
            outcome = (*pair, int(mdp.prob[pair].argmax()))
            if mdp.terminated[outcome] or int(mdp.next_state[outcome]) in path:
                break
            path.append(int(mdp.next_state[outcome]))
    return paths
