"""What a cell's text means: SQL for numbers and flags, and the coding of labels."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchmc.labels import JOINER, natural_order

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ISO_TIME = r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
MISSING = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None", "NULL", "null")  # as programs spell an empty cell
_GROUPED = {".": r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?%?", ",": r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?%?"}


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def number_sql(cell: str, decimal: str | None) -> str:
    """NaN for an empty cell and infinity for a bad one. With no decimal mark given, only plain numbers pass."""
    value = f"TRY_CAST({cell} AS DOUBLE)"
    if decimal:
        text, group = _tidy(cell), "," if decimal == "." else "."
        grouped = f"regexp_full_match({text}, '{_GROUPED[decimal]}')"
        digits = (
            f"CASE WHEN NOT contains({text}, '{group}') THEN {text} WHEN {grouped} THEN "
            f"replace({text}, '{group}', '') END"
        )
        value = (
            f"TRY_CAST(rtrim(replace({digits}, ',', '.'), '%') AS DOUBLE) / if({text} LIKE '%\\%' ESCAPE '\\', 100, 1)"
        )
    return f"coalesce({value}, if(coalesce(trim({cell}), '') = '', 'nan', 'inf')::DOUBLE)"


def shows_decimal_sql(cell: str, mark: str) -> str:
    """Whether the cell can only be a number if this is the decimal mark."""
    other, text = "," if mark == "." else ".", _tidy(cell)
    return (
        f"(regexp_full_match({text}, '[-+]?[\\d{other}]*[{mark}]\\d+([eE][-+]?\\d+)?%?') "
        f"AND NOT regexp_full_match({text}, '{_GROUPED[other]}'))"
    )


def _tidy(cell: str) -> str:
    return f"regexp_replace(replace(trim({cell}), '−', '-'), '[ \\x{{a0}}\\x{{202f}}’''](\\d{{3}}|%)', '\\1', 'g')"


def flag_sql(cell: str) -> str:
    """1, 0, or -1 for anything else."""
    tidy = f"regexp_replace(trim({cell}), '^([01])[.,]0*$', '\\1')"
    return f"coalesce(TRY_CAST({cell} AS BOOLEAN)::TINYINT, TRY_CAST({tidy} AS BOOLEAN)::TINYINT, -1::TINYINT)"


def time_sql(cell: str) -> str:
    """Microseconds, or NULL. Only the ISO form passes: DuckDB would drop a PM, and take 31/01/24 for the year 31."""
    text = f"trim({cell})"
    moment = f"if(regexp_matches({text}, ':.*[-+Z]'), {text}::TIMESTAMPTZ, ({text}::TIMESTAMP || '+00')::TIMESTAMPTZ)"
    return f"if(regexp_full_match({text}, '{_ISO_TIME}'), epoch_us(TRY({moment}))::DOUBLE, NULL)"


def label_sql(cell: str) -> str:
    """A plain whole number as itself, and any other text as a negative hash, since fetching text is slow."""
    number = f"TRY_CAST({cell} AS UINTEGER)"
    return f"CASE WHEN {number}::VARCHAR = {cell} THEN {number}::BIGINT ELSE -1 - (hash({cell}) >> 1)::BIGINT END"


def clean_label(text: str | None) -> str:
    """Undo what saving does to a label: padding, 7.0 for 7, and the quote that keeps a formula text."""
    text = unicodedata.normalize("NFC", (text or "").strip())
    if text.startswith("'") and text.lstrip("'").startswith(FORMULA_STARTS):
        return text[1:]
    return re.sub(r"^(-?(?:0|[1-9]\d*))[.,]0{1,2}$", r"\1", text)


def spreadsheet_text(label: str) -> str:
    """A label that a spreadsheet would run as a formula gets a quote in front."""
    risky = label.lstrip("'").startswith(FORMULA_STARTS) and not re.fullmatch(r"-\d+(\.\d+)?", label)
    return "'" + label if risky else label


class Coded(NamedTuple):
    """A column of labels. Those that are all whole numbers stay numbers. Either way they are in natural order."""

    codes: np.ndarray  # [rows] int64
    labels: Any  # text, or an array of whole numbers

    @classmethod
    def of(cls, values: np.ndarray, texts: dict[int, str]) -> "Coded":
        """From the values of `label_sql`, and the text of the negative ones."""
        if len(values) and not texts and (top := int(values.max())) < 4 * len(values):
            present = np.zeros(top + 1, bool)
            present[values] = True
            return cls(values if present.all() else (present.cumsum() - 1)[values], np.flatnonzero(present))
        distinct = np.unique(values)
        codes = np.searchsorted(distinct, values)
        return _sorted(codes, [texts.get(v, str(v)) for v in distinct.tolist()]) if texts else cls(codes, distinct)

    def texts(self) -> tuple[str, ...]:
        return tuple(map(str, self.labels))

    def empty(self) -> np.ndarray:
        """[rows] bool"""
        return self.rows_with([""])

    def rows_with(self, labels: Collection[str]) -> np.ndarray:
        """[rows] bool"""
        chosen = (
            [] if isinstance(self.labels, np.ndarray) else [i for i, text in enumerate(self.labels) if text in labels]
        )
        return np.isin(self.codes, chosen) if chosen else np.zeros(len(self.codes), bool)

    def join(self, other: "Coded") -> "Coded":
        """Two columns as one, which is empty where either is."""
        both = Coded.of(self.codes * len(other.labels) + other.codes, {})
        parts = [(str(self.labels[i]), str(other.labels[j])) for i, j in zip(*divmod(both.labels, len(other.labels)))]
        # Escaping keeps (a|b, c) apart from (a, b|c).
        return _sorted(both.codes, [a + JOINER + b.replace(JOINER, "\\" + JOINER) if a and b else "" for a, b in parts])

    def take(self, rows: np.ndarray | slice) -> "Coded":
        """Some rows, with only the labels that they use."""
        kept = Coded.of(self.codes[rows], {})
        return Coded(
            kept.codes,
            self.labels[kept.labels] if isinstance(self.labels, np.ndarray) else [self.labels[i] for i in kept.labels],
        )


def merge(columns: Sequence[Coded]) -> Coded:
    """The columns end to end, over one list of labels."""
    if len(columns) == 1:
        return columns[0]
    offsets = np.cumsum([0, *(len(column.labels) for column in columns)])
    codes = np.concatenate([column.codes + offset for column, offset in zip(columns, offsets)])
    if all(isinstance(column.labels, np.ndarray) for column in columns):
        labels, places = np.unique(np.concatenate([column.labels for column in columns]), return_inverse=True)
        return Coded(places[codes], labels)
    return _sorted(codes, [text for column in columns for text in column.texts()])


def _sorted(codes: np.ndarray, texts: list[str]) -> Coded:
    labels = sorted(set(texts), key=natural_order)
    place = {label: i for i, label in enumerate(labels)}
    return Coded(np.array([place[text] for text in texts], np.int64)[codes], labels)
