"""The one reader and writer of users' tables: logs, policies and models. DuckDB does the parsing."""

from torchmc.tables.cells import MISSING, Coded, merge
from torchmc.tables.header import Dialect, MissingColumn
from torchmc.tables.reader import FILL_IN, Table
from torchmc.tables.writer import write

__all__ = ["FILL_IN", "MISSING", "Coded", "Dialect", "MissingColumn", "Table", "merge", "write"]
