"""A table's columns as arrays. Text is never retyped by guesswork, and no row is dropped but a blank one."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from torchmc.errors import InputError
from torchmc.tables import cells, header
from torchmc.tables.cells import Coded
from torchmc.tables.sources import open_source

LABELS = ("episode", "state", "action", "next_state")
FLAGS = ("done", "terminated", "truncated")
FILL_IN = "Fill it in, or delete the row."
_TOTALS = ("total", "totals", "grand total")
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|FLOAT|DECIMAL.*|BOOLEAN")


class Table:
    """A CSV, TSV, Parquet or JSON Lines file, a data frame, or a mapping of columns.

    `table[role]` is a `Coded` for a label, booleans for a flag, and otherwise floats, NaN where the cell is empty.
    """

    def __init__(self, source: Any, roles: Sequence[str], required: Sequence[str], dialect: header.Dialect) -> None:
        dialect.check(roles)
        self._source = open_source(source, required, dialect)
        self.name, self.place = self._source.name, self._source.place
        self._columns = header.match(self._source.names, dialect, roles, required, self._source.heading)
        self._spare = header.spare_columns(self._source.names, self._columns)
        self._values = self._read(dialect.decimal)

    def __contains__(self, role: str) -> bool:
        return role in self._values

    def __getitem__(self, role: str) -> Any:
        return self._values[role]

    def refuse(self, bad: np.ndarray, role: str, remedy: str) -> None:
        """Raise for the first bad row, if there is one, quoting its cell."""
        if bad.any():
            raise self.error(int(bad.argmax()), role, remedy)

    def error(self, row: int, role: str, remedy: str) -> InputError:
        shown = ", ".join(f"coalesce(c{i}::VARCHAR, '')" for i in self._columns[role])
        texts = self._source.query(f"SELECT {shown} FROM {self._source.sql} LIMIT 1 OFFSET {row}")[0]
        found = " and ".join(
            f"{self._source.names[i].strip()} is {repr(text) if text.strip() else 'empty'}"
            for i, text in zip(self._columns[role], texts)
        )
        return InputError(f"On {self.place(row)}, {found}. {remedy}")

    @property
    def spare_names(self) -> list[str]:
        """Of the columns that have no role."""
        return list(self._spare)

    def spare_columns(self) -> dict[str, np.ndarray]:
        """Those columns, with a number that stands for each different cell."""
        hashes = ", ".join(f"hash(c{i}) AS c{i}" for i in self._spare.values())
        found = self._source.query(f"SELECT {hashes} FROM {self._source.sql}", "fetchnumpy") if hashes else {}
        return dict(zip(self._spare, found.values()))

    def is_guess(self, role: str) -> bool:
        """Whether the role's column goes by another name."""
        return header.plain_name(self._source.names[self._columns[role][0]]) != header.plain_name(role)

    def require(self, *roles: str) -> None:
        for role in roles:
            self.refuse(self[role].empty() if role in LABELS else np.isnan(self[role]), role, FILL_IN)

    def _read(self, decimal: str | None) -> dict[str, Any]:
        numbers = {role: places[0] for role, places in self._columns.items() if role not in LABELS + FLAGS}
        found = self._first_pass(numbers.values(), decimal)
        if not len(next(iter(found.values()))):
            raise InputError(f"{self.name} has no rows of data.")
        if not decimal and self._mark_is_in_doubt([found[f"{role}{i}"] for role, i in numbers.items()]):
            found |= self._fetch(numbers, self._decimal_mark(numbers))
        texts = self._texts(
            [i for role in LABELS for i in self._columns.get(role, ()) if found[f"{role}{i}"].min() < 0]
        )
        values: dict[str, Any] = {}
        for role, places in self._columns.items():
            column = found[f"{role}{places[0]}"]
            if role in LABELS:
                values[role] = reduce(Coded.join, (Coded.of(found[f"{role}{i}"], texts.get(i, {})) for i in places))
                self._refuse_totals(values[role], role)
            elif role in FLAGS:
                self.refuse(column < 0, role, "Use 1 or 0, or true or false.")
                values[role] = column > 0
            else:
                or_time = ", or a time such as 2024-01-31 13:05:00" if role == "step" else ""
                remedy = f"It must be a finite number, with one decimal mark in the file{or_time}."
                self.refuse(np.isinf(column), role, remedy)
                values[role] = column
        return values

    def _mark_is_in_doubt(self, columns: list[np.ndarray]) -> bool:
        """Some cell is no plain number; or the file has semicolons, as where 1.200 is 1200, and nothing like 0.5."""
        if any(np.isinf(column).any() for column in columns):
            return True
        return self._source.separator == ";" and not any(((column > 0) & (column < 1)).any() for column in columns)

    def _refuse_totals(self, column: Coded, role: str) -> None:
        last = column.codes[-1]
        if (
            role != "next_state"
            and str(column.labels[last]).casefold() in _TOTALS
            and (column.codes == last).sum() == 1
        ):
            raise self.error(len(column.codes) - 1, role, "That looks like a row of totals. Delete it.")

    def _first_pass(self, numbers: Collection[int], decimal: str | None) -> dict[str, np.ndarray]:
        if not decimal and (shortcut := self._source.shortcut(numbers)):
            with contextlib.suppress(InputError):
                return self._fetch(self._columns, None, shortcut)
        self._source.make_readable()
        return self._fetch(self._columns, decimal)

    def _fetch(
        self, roles: Collection[str], decimal: str | None, scan: tuple[str, list[str]] | None = None
    ) -> dict[str, np.ndarray]:
        """Each column of the roles, under its role and its number."""
        sql, types = scan or (self._source.sql, self._source.types)
        listed = [
            f"{_cell_sql(role, f'c{i}', types[i], decimal)} AS {role}{i}" for role in roles for i in self._columns[role]
        ]
        return self._source.query(f"SELECT {', '.join(listed)} FROM {sql}", "fetchnumpy")

    def _decimal_mark(self, numbers: Mapping[str, int]) -> str:
        """The mark that the file's numbers show. If none does, 1,234 could be either of two numbers."""
        shows = [
            " OR ".join(cells.shows_decimal_sql(f"c{i}::VARCHAR", mark) for i in numbers.values()) for mark in ".,"
        ]
        ((points, commas),) = self._source.query(
            f"SELECT count_if({shows[0]}), count_if({shows[1]}) FROM {self._source.sql}"
        )
        if not (points or commas):
            remedy = "The mark could set off thousands or decimals. Say which with decimal='.' or decimal=','."
            for role, one, other in zip(numbers, *(self._fetch(numbers, mark).values() for mark in ".,")):
                self.refuse(np.isfinite(one) & np.isfinite(other) & (one != other), role, remedy)
        return "," if (commas or 0) > (points or 0) else "."

    def _texts(self, places: list[int]) -> dict[int, dict[int, str]]:
        """For each column, the text behind each hash."""
        if places:
            lists = ", ".join(f"list(DISTINCT c{i}::VARCHAR) AS c{i}" for i in places)
            self._source.query(f"CREATE TEMP TABLE texts AS SELECT {lists} FROM {self._source.sql}")
        coded = f"SELECT {cells.label_sql('text')}, text FROM (SELECT unnest(c{{}}) AS text FROM texts)"
        return {
            i: {code: cells.clean_label(text) for code, text in self._source.query(coded.format(i))} for i in places
        }


def _cell_sql(role: str, column: str, kind: str, decimal: str | None) -> str:
    if role in LABELS:
        return cells.label_sql(f"{column}::VARCHAR")
    if role in FLAGS:
        return cells.flag_sql(f"{column}::VARCHAR")
    if _NUMERIC.fullmatch(kind):
        return f"coalesce({column}::DOUBLE, 'nan'::DOUBLE)"
    number = cells.number_sql(f"{column}::VARCHAR", decimal)
    if role == "step" and decimal:  # only the order of steps matters, so a time will do; it counts in microseconds
        return f"if(isinf({number}), coalesce({cells.time_sql(f'{column}::VARCHAR')}, {number}), {number})"
    return number
