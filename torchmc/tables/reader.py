"""A table's columns as arrays. Text is never retyped by guesswork, and no row is dropped but a blank one."""

import contextlib
import csv
import glob
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchmc.arrays import as_array
from torchmc.errors import InputError
from torchmc.tables import cells, header
from torchmc.tables.cells import Coded, literal

LABELS = ("episode", "state", "action", "next_state")
FLAGS = ("done", "terminated", "truncated")
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|FLOAT|DECIMAL.*|BOOLEAN")


def connect() -> Any:
    """A connection with temporary tables of its own."""
    connection = _database(os.getpid()).cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def _database(process: int) -> Any:
    """Opening one takes 20 ms, which a sweep would pay for each job. A forked child needs its own."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})


class Table:
    """A CSV, TSV, Parquet or JSON Lines file, a data frame, or a mapping of columns.

    `table[role]` is a `Coded` for a label, booleans for a flag, and otherwise floats, NaN where the cell is empty.
    """

    def __init__(self, source: Any, roles: Sequence[str], required: Sequence[str], dialect: header.Dialect) -> None:
        dialect.check(roles)
        self._database, self._dialect, self._separator, self._skip = connect(), dialect, "", 0
        self._path = Path(source) if isinstance(source, str | Path) else None
        self.name = str(self._path or "the table")
        self._types: list[str] = []
        if self._path is None:
            names = self._open_frame(source)
        elif not self._path.is_file():
            raise InputError(f"There is no file {self._path}.")
        else:
            names = self._open_file(self._path, required)
        heading = self.name
        if self._path and self._skip:
            line, _ = next(islice(header.records(self._path, dialect.encoding, self._separator), self._skip - 1, None))
            heading = f"line {line} of {self.name}"
        self._names, self._columns = names, header.match(names, dialect, roles, required, heading)
        self._values = self._read()

    def __contains__(self, role: str) -> bool:
        return role in self._values

    def __getitem__(self, role: str) -> Any:
        return self._values[role]

    def place(self, row: int) -> str:
        """Where a row stands, as the user would look for it."""
        if self._separator:
            lines = (line for line, _ in self._rows())
        elif self._path and self._is_json:
            lines = (line for line, text in header.lines(self._path, "utf-8") if text.strip())
        else:
            return f"row {row + 1} of {self.name}"
        return f"line {next(islice(lines, row, None))} of {self.name}"

    def refuse(self, bad: np.ndarray, role: str, remedy: str) -> None:
        """Raise for the first bad row, if there is one, quoting its cell."""
        if bad.any():
            raise self.error(int(bad.argmax()), role, remedy)

    def error(self, row: int, role: str, remedy: str) -> InputError:
        shown = ", ".join(f"coalesce(c{i}::VARCHAR, '')" for i in self._columns[role])
        texts = self._query(f"SELECT {shown} FROM {self._source} LIMIT 1 OFFSET {row}")[0]
        found = " and ".join(
            f"{self._names[i].strip()} is {repr(text) if text.strip() else 'empty'}"
            for i, text in zip(self._columns[role], texts)
        )
        return InputError(f"On {self.place(row)}, {found}. {remedy}")

    def require(self, *roles: str) -> None:
        for role in roles:
            self.refuse(self[role].empty() if role in LABELS else np.isnan(self[role]), role, "Fill it in.")

    @property
    def _is_json(self) -> bool:
        return self._path is not None and bool(
            {".jsonl", ".ndjson", ".json"} & set(map(str.lower, self._path.suffixes[-2:]))
        )

    def _open_frame(self, frame: Any) -> list[str]:
        if isinstance(frame, Mapping):
            names = [str(name) for name in frame]
            columns = {f"c{i}": as_array(values) for i, values in enumerate(frame.values())}
            if len({column.shape for column in columns.values()}) != 1 or columns["c0"].ndim != 1:
                shapes = ", ".join(f"{name} {list(column.shape)}" for name, column in zip(names, columns.values()))
                raise InputError(f"Columns must be flat and equally long, but are: {shapes}.")
            frame = {
                name: np.ascontiguousarray(column, object if column.dtype.kind in "US" else None)
                for name, column in columns.items()
            }
        elif hasattr(frame, "columns"):
            names = [str(name) for name in frame.columns]
            if hasattr(frame, "select_dtypes"):  # pandas has kinds of column that DuckDB has not, such as pd.cut's
                frame = frame.set_axis([f"c{i}" for i in range(len(names))], axis=1)
                spans = {name: column.dt.total_seconds() for name, column in frame.items() if column.dtype.kind == "m"}
                frame = frame.astype(
                    {
                        name: "string"
                        for name, kind in frame.dtypes.items()
                        if kind.kind == "O" and kind.name != "object"
                    }
                ).assign(**spans)
        else:
            raise InputError(f"Expected a path, a data frame or a mapping of columns, but got {type(frame).__name__}.")
        self._database.register("frame", frame)
        self._open_typed("frame")
        return names

    def _open_typed(self, scan: str) -> list[str]:
        names, self._types = map(list, zip(*(row[:2] for row in self._query(f"DESCRIBE FROM {scan}"))))
        self._source = f"{scan} AS source({', '.join(f'c{i}' for i in range(len(names)))})"
        return names

    def _open_file(self, path: Path, required: Sequence[str]) -> list[str]:
        exact = literal(glob.escape(str(path.resolve())))
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a workbook. Save the sheet as CSV UTF-8.")
        if path.suffix.lower() in (".parquet", ".pq"):
            return self._open_typed(f"read_parquet({exact}, hive_partitioning = false)")
        if self._is_json:
            scan = f"read_ndjson_objects({exact}, hive_partitioning = false)"
            keys = self._query(f"SELECT DISTINCT unnest(json_keys(json)) FROM {scan} ORDER BY 1")
            pointers = ("/" + key.replace("~", "~0").replace("/", "~1") for (key,) in keys)
            self._source = (
                f"(SELECT {', '.join(f'json ->> {literal(p)} AS c{i}' for i, p in enumerate(pointers))} FROM {scan})"
            )
            return [key for (key,) in keys]
        self._separator, self._skip, names = header.find_header(path, self._dialect, required)
        self._width = len(names)
        self._source = self._scan(path)
        return names

    def _scan(self, path: Path, types: list[str] | None = None) -> str:
        """Strictly: with padding or skipping allowed, DuckDB can drop the rows after a stray quote without a word."""
        every, types = [f"c{i}" for i in range(self._width)], types or ["VARCHAR"] * self._width
        filled = "c0 >= '!'" if types[0] == "VARCHAR" else "c0 IS NOT NULL"  # settles nearly every row cheaply
        return (
            f"(FROM read_csv({literal(glob.escape(str(path.resolve())))}, auto_detect = false, "
            f"header = {self._skip > 0}, delim = {literal(self._separator)}, quote = '\"', escape = '\"', "
            f"hive_partitioning = false, columns = {dict(zip(every, types))}) "
            f"WHERE CASE WHEN {filled} THEN true ELSE regexp_matches(concat({', '.join(every)}), '\\S') END)"
        )

    def _tidy(self) -> None:
        """Go on from a copy with only the header and the rows, for a file that is not a plain rectangle of UTF-8."""
        assert self._path is not None
        self._scratch = tempfile.TemporaryDirectory()
        copy, named = (
            Path(self._scratch.name) / "tidy.csv",
            max(i for i, name in enumerate(self._names) if name.strip()),
        )
        with open(copy, "w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self._separator)
            writer.writerows([["header"] * self._width] * (self._skip > 0))
            for line, row in self._rows():
                if len(row) <= named or "".join(row[self._width :]).strip():
                    remedy = (
                        "fewer cells than the header. Fill it out"
                        if len(row) <= named
                        else f"more cells than the header. Quote a cell that holds {self._separator!r}"
                    )
                    raise InputError(f"The row on line {line} of {self.name} has {remedy}.")
                writer.writerow((row + [""] * self._width)[: self._width])
        self._source = self._scan(copy)

    def _read(self) -> dict[str, Any]:
        numbers = {role: places[0] for role, places in self._columns.items() if role not in LABELS + FLAGS}
        found = self._fetch_plain(numbers.values())
        if found is None:
            if self._separator and not self._is_rectangular():
                self._tidy()
            found = self._fetch(self._selected(self._types))
        if not len(next(iter(found.values()))):
            raise InputError(f"{self.name} has no rows of data.")
        if not self._dialect.decimal and any(np.isinf(found[f"{role}{i}"]).any() for role, i in numbers.items()):
            decimal = self._decimal_mark(numbers)
            found |= self._fetch({f"{role}{i}": self._sql(role, i, decimal) for role, i in numbers.items()})
        texts = self._texts(
            [i for role in LABELS for i in self._columns.get(role, ()) if found[f"{role}{i}"].min() < 0]
        )
        values: dict[str, Any] = {}
        for role, places in self._columns.items():
            column = found[f"{role}{places[0]}"]
            if role in LABELS:
                values[role] = reduce(Coded.join, (Coded.of(found[f"{role}{i}"], texts.get(i, {})) for i in places))
            elif role in FLAGS:
                self.refuse(column < 0, role, "Use 1 or 0, or true or false.")
                values[role] = column > 0
            else:
                self.refuse(
                    np.isinf(column), role, "It must be a finite number, with one decimal mark for the whole file."
                )
                values[role] = column
        return values

    def _fetch_plain(self, numbers: Collection[int]) -> dict[str, np.ndarray] | None:
        """The quickest way, for a clean text file: DuckDB parses the numbers as it scans."""
        if self._path and self._may_be_plain and not self._dialect.decimal:
            types = ["DOUBLE" if i in numbers else "VARCHAR" for i in range(self._width)]
            with contextlib.suppress(InputError):
                return self._fetch(self._selected(types), self._scan(self._path, types))
        return None

    def _is_rectangular(self) -> bool:
        with contextlib.suppress(InputError):
            return self._may_be_plain and bool(self._query(f"SELECT count(COLUMNS(*)) FROM {self._source}"))
        return False

    @property
    def _may_be_plain(self) -> bool:
        return bool(self._separator) and self._skip <= 1 and self._dialect.encoding == "utf-8"

    def _selected(self, types: list[str]) -> dict[str, str]:
        places = ((role, i) for role, columns in self._columns.items() for i in columns)
        return {f"{role}{i}": self._sql(role, i, self._dialect.decimal, types) for role, i in places}

    def _sql(self, role: str, i: int, decimal: str | None, types: list[str] | None = None) -> str:
        if role in LABELS:
            return cells.label_sql(f"c{i}::VARCHAR")
        if role in FLAGS:
            return cells.flag_sql(f"c{i}::VARCHAR")
        if (types := types or self._types) and _NUMERIC.fullmatch(types[i]):
            return f"coalesce(c{i}::DOUBLE, 'nan'::DOUBLE)"
        number = cells.number_sql(f"c{i}::VARCHAR", decimal)
        if role == "step" and decimal:  # only the order of steps matters, so a time will do; it counts in microseconds
            return f"if(isinf({number}), coalesce(epoch_us(TRY_CAST(c{i} AS TIMESTAMP))::DOUBLE, {number}), {number})"
        return number

    def _decimal_mark(self, numbers: Mapping[str, int]) -> str:
        """The mark that the file's numbers show. If none does, 1,234 could be either of two numbers."""
        shows = [
            " OR ".join(cells.shows_decimal_sql(f"c{i}::VARCHAR", mark) for i in numbers.values()) for mark in ".,"
        ]
        points, commas = self._query(f"SELECT count_if({shows[0]}), count_if({shows[1]}) FROM {self._source}")[0]
        if not (points or commas):
            for role, i in numbers.items():
                either = self._fetch({mark: self._sql(role, i, mark) for mark in ".,"})
                differ = np.isfinite(either["."] + either[","]) & (either["."] != either[","])
                self.refuse(
                    differ,
                    role,
                    "The mark could set off thousands or decimals. Say which with decimal='.' or decimal=','.",
                )
        return "," if (commas or 0) > (points or 0) else "."

    def _texts(self, places: list[int]) -> dict[int, dict[int, str]]:
        """For each column, the text behind each hash."""
        if not places:
            return {}
        lists = ", ".join(f"list(DISTINCT c{i}::VARCHAR) AS c{i}" for i in places)
        self._query(f"CREATE TEMP TABLE distinct_texts AS SELECT {lists} FROM {self._source}")
        found = {
            i: self._query(
                f"SELECT {cells.label_sql('text')}, text FROM (SELECT unnest(c{i}) AS text FROM distinct_texts)"
            )
            for i in places
        }
        return {i: {code: cells.clean_label(text) for code, text in rows} for i, rows in found.items()}

    def _fetch(self, selected: Mapping[str, str], source: str | None = None) -> dict[str, np.ndarray]:
        listed = ", ".join(f'{sql} AS "{name}"' for name, sql in selected.items())
        return self._query(f"SELECT {listed} FROM {source or self._source}", "fetchnumpy")

    def _query(self, sql: str, fetch: str = "fetchall") -> Any:
        import duckdb

        try:
            relation = self._database.sql(sql)
            return None if relation is None else getattr(relation, fetch)()
        except duckdb.Error as error:
            raise InputError(f"Cannot read {self.name}: {str(error).splitlines()[0][:300]}") from None

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows of data in a text file, each with its line."""
        assert self._path is not None
        records = header.records(self._path, self._dialect.encoding, self._separator, careful_from=self._skip)
        return ((line, row) for line, row in islice(records, self._skip, None) if "".join(row).strip())
