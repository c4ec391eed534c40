"""A log's rows, from one table or several, each of which can still be traced to its line."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from torchmc import tables
from torchmc.errors import InputError
from torchmc.labels import natural_order

REQUIRED = ("state", "action", "reward")
ROLES = ("episode", "step", *REQUIRED, "behavior_prob", "target_prob", "next_state", "done", "terminated", "truncated")


class Rows:
    def __init__(self, source: Any, dialect: tables.Dialect) -> None:
        self.dialect = dialect
        self.tables = [tables.Table(part, ROLES, REQUIRED, dialect) for part in _expand(source)]
        self.first = np.cumsum([0, *(len(table["reward"]) for table in self.tables)])  # each table's first row
        self.origin: np.ndarray | None = None  # each row's number as read, once rows have been moved or dropped
        self.columns: dict[str, Any] = {}
        for role in ROLES:
            parts = [table[role] for table in self.tables if role in table]
            if 0 < len(parts) < len(self.tables):
                lacking = next(table.name for table in self.tables if role not in table)
                raise InputError(
                    f"{lacking} has no {role} column, but another of the files has. Give all the same columns."
                )
            if parts:
                coded = isinstance(parts[0], tables.Coded)
                self.columns[role] = (
                    parts[0] if len(parts) == 1 else tables.merge(parts) if coded else np.concatenate(parts)
                )

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> Any:
        return self.columns[role]

    def __len__(self) -> int:
        return len(self["reward"])

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number as read."""
        return np.arange(len(self)) if self.origin is None else self.origin

    @property
    def file(self) -> np.ndarray:
        return np.searchsorted(self.first, self.numbers, side="right") - 1

    def take(self, rows: np.ndarray) -> None:
        self.origin = self.numbers[rows]
        self.columns = {
            role: column.take(rows) if isinstance(column, tables.Coded) else column[rows]
            for role, column in self.columns.items()
        }

    def place(self, row: int) -> str:
        table, number = self._trace(row)
        return table.place(number)

    def refuse(self, bad: np.ndarray, role: str, remedy: str) -> None:
        if bad.any():
            table, number = self._trace(int(bad.argmax()))
            raise table.error(number, role, remedy)

    def require(self, role: str) -> None:
        column = self[role]
        self.refuse(column.empty() if isinstance(column, tables.Coded) else np.isnan(column), role, tables.FILL_IN)

    def _trace(self, row: int) -> tuple[tables.Table, int]:
        file = self.file[row]
        return self.tables[file], int(self.numbers[row] - self.first[file])


def _expand(source: Any) -> list:
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("The list of logs is empty.")
        return [part for item in source for part in _expand(item)]
    if isinstance(source, str | Path) and not Path(source).exists():
        return sorted(glob.glob(str(source)), key=natural_order) or [source]
    return [source]
