"""Tables out, in the forms that the reader takes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchmc.storage import replacing
from torchmc.tables.cells import Coded, literal, spreadsheet_text
from torchmc.tables.sources import connect, format_of

_OPTIONS = {
    "parquet": "FORMAT parquet",
    "json": "FORMAT json",
    "tsv": "FORMAT csv, DELIMITER '\t'",
    "csv": "FORMAT csv",
}


def write(path: str | Path, columns: Mapping[str, Any]) -> None:
    """As CSV, or by the suffix as TSV, Parquet or JSON Lines. A column is numbers, text, or a `Coded`.

    NaN, and a code of -1, leave the cell empty.
    """
    import duckdb

    form = _OPTIONS[format_of(Path(path))]
    escape = spreadsheet_text if "csv" in form else str
    frame, selected = {}, []
    for i, (name, column) in enumerate(columns.items()):
        if isinstance(column, Coded) and isinstance(column.labels, range):
            frame[f"c{i}"] = np.ascontiguousarray(column.codes)
            sql = f"nullif(c{i}, -1)"
        elif isinstance(column, Coded):
            frame[f"c{i}"] = np.array([*map(escape, column.texts()), ""], object)[column.codes]
            sql = f"nullif(c{i}::VARCHAR, '')"
        else:
            values = np.ascontiguousarray(column)
            is_text = values.dtype.kind in "UO"
            frame[f"c{i}"] = np.array([escape(str(text)) for text in values], object) if is_text else values
            sql = f"if(isfinite(c{i}), c{i}, NULL)" if values.dtype.kind == "f" else f"c{i}"
        selected.append(f'{sql} AS "{escape(name).replace(chr(34), 2 * chr(34))}"')
    with replacing(path) as temporary, connect() as database:
        database.register("frame", frame)
        try:
            database.execute(
                f"COPY (SELECT {', '.join(selected)} FROM frame) TO {literal(temporary.resolve())} ({form})"
            )
        except duckdb.IOException as error:
            raise OSError(str(error).rpartition(": ")[2]) from None
