"""Where a model's states lie on a page."""

from dataclasses import dataclass

import numpy as np

WALL = "#"
BLANK = "."


@dataclass(frozen=True, eq=False)
class Layout:
    maps: dict[str, list[str]]  # a title and rows of characters for each panel; all panels have one size
    cell: np.ndarray  # [S, 3] panel, row and column; the panel is -1 for a state that is not drawn
    symbols: str = ""  # a character for each action, if a cell holds only one state
    rows: tuple[str, ...] = ()  # a title, then a label for each row
    columns: tuple[str, ...] = ()

    @classmethod
    def of_grid(cls, rows: list[str], symbols: str) -> "Layout":
        """One state a cell, row by row."""
        return cls({"": rows}, np.indices((1, len(rows), len(rows[0]))).reshape(3, -1).T, symbols)

    @property
    def marks(self) -> np.ndarray:
        """[panels, rows, columns] characters."""
        return np.array([[list(row) for row in rows] for rows in self.maps.values()])

    def spread(self, values: np.ndarray, *, total: bool = False) -> np.ndarray:
        """[panels, rows, columns]: the mean or total of each cell's states, NaN where none has a value."""
        marks = self.marks
        known = (self.cell[:, 0] >= 0) & np.isfinite(values)
        place = np.ravel_multi_index(tuple(self.cell[known].T), marks.shape)
        count = np.bincount(place, minlength=marks.size)
        summed = np.bincount(place, values[known], marks.size)
        cells = np.where(count > 0, summed if total else summed / np.maximum(count, 1), np.nan).reshape(marks.shape)
        return np.where(marks == WALL, np.nan, cells)

    def policy_marks(self, policy: np.ndarray) -> np.ndarray:
        """The map, with the likeliest action's symbol in each blank cell that has a state."""
        marks = self.marks
        if self.symbols:
            action = self.spread(policy.argmax(-1).astype(float))
            drawn = (marks == BLANK) & np.isfinite(action)
            marks[drawn] = np.array(list(self.symbols))[action[drawn].astype(int)]
        return marks
