"""Each kind of table as something for SQL to select from, with columns c0, c1 and so on."""

import contextlib
import csv
import glob
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchmc.arrays import as_array
from torchmc.errors import InputError
from torchmc.tables import header
from torchmc.tables.cells import literal

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".tsv": "tsv",
}


def connect() -> Any:
    """A connection with temporary tables of its own."""
    connection = _database(os.getpid()).cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def _database(process: int) -> Any:
    """Opening one takes 20 ms, which a sweep would pay for each job. A forked child needs its own."""
    import duckdb

    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "pandas_analyze_sample": 2**40,  # a column of objects would be cast to the type of a sample: 0.4 to 0
        "temp_directory": str(Path(tempfile.gettempdir()) / f"torchmc-{uuid.uuid4().hex}"),  # made only to spill
    }
    return duckdb.connect(config=settings)


class Source:
    def __init__(self, name: str) -> None:
        self.name = self.heading = name  # `heading` is where the names of the columns stand
        self.database = connect()
        self.names: list[str] = []
        self.types: list[str] = []
        self.sql = ""
        self.separator = ""  # of a text table

    def query(self, sql: str, fetch: str = "fetchall") -> Any:
        import duckdb

        try:
            relation = self.database.sql(sql)
            return None if relation is None else getattr(relation, fetch)()
        except duckdb.Error as error:
            raise InputError(f"Cannot read {self.name}: {str(error).splitlines()[0][:300]}") from None

    def place(self, row: int) -> str:
        """Where a row stands, as the user would look for it."""
        return f"row {row + 1} of {self.name}"

    def shortcut(self, numbers: Collection[int]) -> tuple[str, list[str]] | None:
        """A quicker scan, and its types, that fails unless the table is clean and these columns plain numbers."""
        return None

    def make_readable(self) -> None:
        """Called before `sql` is scanned in full, if there is no shortcut or it failed."""

    def _describe(self, scan: str) -> None:
        self.names, self.types = map(list, zip(*(row[:2] for row in self.query(f"DESCRIBE FROM {scan}"))))
        self.sql = f"{scan} AS source({', '.join(f'c{i}' for i in range(len(self.names)))})"


def format_of(path: Path) -> str:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "csv")


def open_source(source: Any, required: Sequence[str], dialect: header.Dialect) -> Source:
    if not isinstance(source, str | Path):
        return _Frame(source)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV UTF-8.")
    if format_of(path) == "parquet":
        return _Parquet(path)
    return _JsonLines(path) if format_of(path) == "json" else _Text(path, required, dialect)


def _exactly(path: Path) -> str:
    """Arguments that keep DuckDB from taking a name as a pattern, or its folders as columns."""
    return f"{literal(glob.escape(str(path.resolve())))}, hive_partitioning = false"


class _Frame(Source):
    def __init__(self, frame: Any) -> None:
        super().__init__("the table")
        if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
            raise InputError(f"Expected a path, a data frame or a mapping of columns, but got {type(frame).__name__}.")
        names = [str(name) for name in getattr(frame, "columns", frame)]
        if isinstance(frame, Mapping):
            frame = _from_mapping(frame)
        elif hasattr(frame, "select_dtypes"):
            frame = _from_pandas(frame)
        self.database.register("frame", frame)
        self._describe("frame")
        self.names = names


def _from_mapping(columns: Mapping) -> dict[str, np.ndarray]:
    arrays = [as_array(values) for values in columns.values()]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in zip(columns, arrays))
        raise InputError(f"A mapping must hold columns that are flat and equally long, but has: {shapes}.")
    return {f"c{i}": np.ascontiguousarray(a, object if a.dtype.kind in "US" else None) for i, a in enumerate(arrays)}


def _from_pandas(frame: Any) -> Any:
    """pandas has kinds of column that DuckDB has not, such as the bins of `pd.cut`."""
    frame = frame.set_axis([f"c{i}" for i in range(frame.shape[1])], axis=1)
    spans = {name: column.dt.total_seconds() for name, column in frame.items() if column.dtype.kind == "m"}
    texts = {name: "string" for name, kind in frame.dtypes.items() if kind.kind == "O" and kind.name != "object"}
    return frame.astype(texts).assign(**spans)


class _Parquet(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._describe(f"read_parquet({_exactly(path)})")


class _JsonLines(Source):
    """Every value is taken as text, since DuckDB's guess at a key's type would retype labels."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path, scan = path, f"read_ndjson_objects({_exactly(path)})"
        self.names = [key for (key,) in self.query(f"SELECT DISTINCT unnest(json_keys(json)) FROM {scan} ORDER BY 1")]
        if not self.names:
            raise InputError(f"{path} does not hold a JSON object on each line. Save it as JSON Lines, or as CSV.")
        self.types = ["VARCHAR"] * len(self.names)
        pointers = [literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in self.names]
        self.sql = (
            f"(SELECT {', '.join(f'json ->> {pointer} AS c{i}' for i, pointer in enumerate(pointers))} FROM {scan})"
        )

    def place(self, row: int) -> str:
        lines = (line for line, text in header.lines(self._path, "utf-8") if text.strip())
        return f"line {next(islice(lines, row, None))} of {self.name}"


class _Text(Source):
    def __init__(self, path: Path, required: Sequence[str], dialect: header.Dialect) -> None:
        super().__init__(str(path))
        self._path, self._encoding = path, dialect.encoding
        self.separator, self._skip, self.names = header.find_header(path, dialect, required)
        self._may_be_plain = self._skip <= 1 and dialect.encoding == "utf-8"
        self.types = ["VARCHAR"] * len(self.names)
        self.sql = self._scan(path, self.types)
        if self._skip:
            line, _ = next(islice(header.records(path, self._encoding, self.separator), self._skip - 1, None))
            self.heading = f"line {line} of {self.name}"

    def place(self, row: int) -> str:
        return f"line {next(islice(self._rows(), row, None), ('?',))[0]} of {self.name}"

    def shortcut(self, numbers: Collection[int]) -> tuple[str, list[str]] | None:
        types = ["DOUBLE" if i in numbers else "VARCHAR" for i in range(len(self.names))]
        return (self._scan(self._path, types), types) if self._may_be_plain else None

    def make_readable(self) -> None:
        """Unless the file is a plain rectangle of UTF-8, go on from a copy that is."""
        with contextlib.suppress(InputError):
            if self._may_be_plain and self.query(f"SELECT count(COLUMNS(*)) FROM {self.sql}"):
                return
        self._scratch, width = tempfile.TemporaryDirectory(), len(self.names)
        copy = Path(self._scratch.name) / "tidy.csv"
        last_named = max(i for i, n in enumerate(self.names) if n.strip())
        with open(copy, "w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator)
            writer.writerows([["header"] * width] * (self._skip > 0))
            for line, row in self._rows():
                if len(row) <= last_named:
                    remedy = "Fill it out, or delete it."
                    raise InputError(f"The row on line {line} of {self.name} has fewer cells than the header. {remedy}")
                if "".join(row[width:]).strip():
                    remedy = f"Quote a cell that holds {self.separator!r}."
                    raise InputError(f"The row on line {line} of {self.name} has more cells than the header. {remedy}")
                writer.writerow((row + [""] * width)[:width])
        self.sql = self._scan(copy, self.types)

    def _scan(self, path: Path, types: list[str]) -> str:
        """Strictly: with padding or skipping allowed, DuckDB can drop the rows after a stray quote without a word."""
        every = [f"c{i}" for i in range(len(types))]
        filled = (
            "c0 BETWEEN '!' AND '~'" if types[0] == "VARCHAR" else "c0 IS NOT NULL"
        )  # settles nearly every row cheaply
        return (
            f"(FROM read_csv({_exactly(path)}, auto_detect = false, header = {self._skip > 0}, "
            f"delim = {literal(self.separator)}, quote = '\"', escape = '\"', columns = {dict(zip(every, types))}) "
            f"WHERE CASE WHEN {filled} THEN true ELSE regexp_matches(concat({', '.join(every)}), '[^\\s\\pZ]') END)"
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows of data, each with its line."""
        records = header.records(self._path, self._encoding, self.separator, careful_from=self._skip)
        return ((line, row) for line, row in islice(records, self._skip, None) if "".join(row).strip())
