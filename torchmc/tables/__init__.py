"""The one reader and writer of users' tables: logs, policies and models. DuckDB does the parsing."""

from torchmc.tables.cells import Coded, merge
from torchmc.tables.header import Dialect, MissingColumn
from torchmc.tables.reader import Table
from torchmc.tables.writer import write

__all__ = ["Coded", "Dialect", "MissingColumn", "Table", "merge", "write"]
