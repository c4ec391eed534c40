"""Which of a table's columns plays which role."""

import csv
import difflib
import gzip
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchmc.errors import InputError, check_choice, suggestion

SYNONYMS = {
    "episode": "episode_id episode_index episode_number eps_id ep ep_id trajectory trajectory_id traj traj_id",
    "step": "t timestep step_id step_index step_number",
    "state": "states s o obs observation observations state_id",
    "action": "actions a act action_id",
    "reward": "rewards r rew",
    "behavior_prob": "behaviour_prob behavior_probability behaviour_probability behavior behaviour propensity "
    "propensity_score pscore action_prob pi_b logging_prob prob probability",
    "target_prob": "target_probability pi_e evaluation_prob",
    "next_state": "next_states next_obs next_observation new_obs s_next s_prime state_prime",
    "done": "dones is_done",
    "terminated": "is_terminated terminal terminals termination terminations is_terminal ended is_final",
    "truncated": "is_truncated timeout timeouts truncation truncations time_limit_truncated",
    "prob": "probability p",
    "start": "start_prob start_probability is_start initial initial_prob",
}
_SEPARATORS = ",;\t|"
_HEADER_ROWS = 50
_LONGEST_CELL = 2_000_000  # as DuckDB's longest line


class MissingColumn(InputError):
    pass


@dataclass
class Dialect:
    """How a table is laid out. Only what cannot be told from the file itself needs saying."""

    columns: dict[str, Any] = field(default_factory=dict)  # role: a column, several (for a state), or "" for none
    names: list[str] | None = None  # of all the columns, for a file with no header
    decimal: str | None = None  # "." or ",", where numbers such as 1,234 leave it open
    encoding: str = "utf-8"  # or any that Python has: cp1252, utf-16, gbk

    @classmethod
    def of(cls, options: Mapping[str, Any], *other_options: str) -> "Dialect":
        for name in options:
            check_choice("An option", name, [*vars(cls()), *other_options])
        return cls(**options)

    def check(self, roles: Sequence[str]) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError):
            raise InputError(f"encoding is {self.encoding!r}. Name one such as utf-8, cp1252, utf-16 or gbk.") from None
        if self.names is not None and np.ndim(self.names) != 1:
            raise InputError(f"names is {self.names!r}, but must list every column: names=[episode,state,...].")
        check_choice("decimal", self.decimal or ".", (".", ","))
        if not isinstance(self.columns, Mapping):
            raise InputError("columns must map roles to the table's own names: {'reward': 'gain'}.")
        for role in self.columns:
            check_choice("A key of columns", role, roles)


def lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(
            path, "rt", encoding="utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding, newline=""
        ) as file:
            yield from enumerate(file, 1)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Save it as CSV UTF-8, or set encoding to cp1252, latin-1, utf-16 or gbk."
        ) from None
    except (OSError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def records(
    path: Path, encoding: str, separator: str, careful_from: float = math.inf
) -> Iterator[tuple[int, list[str]]]:
    """Each row of a text table, with the line that it starts on. From row `careful_from`, a stray quote is an error."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    texts, line, count = (text for _, text in lines(path, encoding)), 1, 0
    lenient, strict = (
        csv.reader(texts, delimiter=separator, strict=careful, skipinitialspace=True) for careful in (False, True)
    )
    try:
        while (row := next(strict if count >= careful_from else lenient, None)) is not None:
            yield line, row
            line, count = lenient.line_num + strict.line_num + 1, count + 1
    except csv.Error as error:
        if count >= careful_from:
            raise InputError(
                f"The row on line {line} of {path} has a stray quote ({error}). Remove it, or double it."
            ) from None


def find_header(path: Path, dialect: Dialect, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of rows before the data, and the names: from the row that names the most roles."""
    heads = {
        mark: [row for _, row in islice(records(path, dialect.encoding, mark), _HEADER_ROWS)] for mark in _SEPARATORS
    }
    if dialect.names:
        width = len(dialect.names)
        separator = max(heads, key=lambda mark: sum(len(row) == width for row in heads[mark]))
        return separator, 0, [str(name) for name in dialect.names]
    candidates = [(mark, i + 1, row) for mark, rows in heads.items() for i, row in enumerate(rows) if any(row)]
    if not candidates:
        raise InputError(f"{path} is empty.")

    def score(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        return (
            sum(bool(_candidates(role, candidate[2], dialect)) for role in required),
            -candidate[1],
            len(candidate[2]),
        )

    return max(candidates, key=score)


def match(
    names: Sequence[str], dialect: Dialect, roles: Sequence[str], required: Sequence[str], place: str
) -> dict[str, list[int]]:
    """The columns of each role that the table has."""
    found: dict[str, list[int]] = {}
    shown = f"The columns are: {', '.join(name for name in names if name)}."
    for role, chosen in dialect.columns.items():
        for name in _as_list(chosen):
            places = _named(name, names)
            if len(places) != 1:
                problem = "several columns" if places else "no column"
                raise InputError(
                    f"{place} has {problem} named {name}, for the {role}.{suggestion(name, names)} {shown}"
                )
            found.setdefault(role, []).append(places[0])
        if len(found.get(role, ())) > 1 and role not in ("state", "next_state", "action", "episode"):
            raise InputError(f"columns.{role} must be one column, but is {list(chosen)}.")
    taken = {i for places in found.values() for i in places}
    for role in roles:
        places = [] if role in dialect.columns else [i for i in _candidates(role, names, dialect) if i not in taken]
        if len(places) > 1:
            both = " and ".join(names[i] for i in places)
            raise InputError(f"In {place}, {both} could each be the {role}. Choose with columns.{role}=NAME.")
        if places:
            found[role] = places
    if missing := [role for role in required if role not in found]:
        raise MissingColumn(
            f"{place} has no column for: {', '.join(missing)}. {shown} Name one with columns.{missing[0]}=NAME, "
            "or if there is no header, list them all with names=[...]."
        )
    spare = {plain_name(name): name for name in spare_columns(names, found)}
    for role in (role for role in roles if role not in found and role not in dialect.columns):
        if near := difflib.get_close_matches(plain_name(role), spare, 1, 0.85):
            name = spare[near[0]]
            raise InputError(f"In {place}, is {name} the {role}? Set columns.{role}={name}, or columns.{role}=''.")
    return found


def spare_columns(names: Sequence[str], found: Mapping[str, list[int]]) -> dict[str, int]:
    """The name and place of each column that has no role."""
    used = {i for places in found.values() for i in places}
    return {name.strip(): i for i, name in enumerate(names) if i not in used and name.strip()}


def _candidates(role: str, names: Sequence[str], dialect: Dialect) -> list[int]:
    """A role's own name wins over its synonyms."""
    if role in dialect.columns:
        return [i for name in _as_list(dialect.columns[role]) for i in _named(name, names)]
    return _named(role, names) or [i for synonym in SYNONYMS[role].split() for i in _named(synonym, names)]


def _named(name: str, names: Sequence[str]) -> list[int]:
    """Whatever the case, spacing and punctuation, unless only the punctuation tells several apart."""
    alike = [i for i, other in enumerate(names) if plain_name(other) == plain_name(name)]
    exact = [i for i in alike if names[i].strip() == name]
    return exact if len(exact) == 1 and re.search(r"[^\w\s.\-]", "".join(names[i] for i in alike)) else alike


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A closing prime is no mere punctuation: s' is the next state."""
    return re.sub(r"[\W_]", "", re.sub(r"^([^']+)['′’]\s*$", r"\1prime", str(name))).casefold()


def _as_list(chosen: Any) -> list[str]:
    if chosen is None or chosen == "":
        return []
    return list(chosen) if isinstance(chosen, Sequence | Mapping) and not isinstance(chosen, str) else [chosen]
