"""The user's own model: a table of transitions, or an `.npz` of arrays."""

import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchmc import storage, tables
from torchmc.arrays import SUM_TOLERANCE
from torchmc.envs.arrays import outcome_tables
from torchmc.errors import EstimateWarning, InputError, check_choice, check_number, suggestion
from torchmc.labels import Labels, compact
from torchmc.mdp import MDP, check_size

_REQUIRED = ("state", "action", "next_state", "prob", "reward")
_TABLES = ("next_state", "prob", "reward", "terminated", "start")
_DEFAULT_GAMMA = 0.99


def file(
    path: str | Path,
    *,
    gamma: float | None = None,
    max_steps: int | None = None,
    start: Any = None,
    missing: str = "error",
    **dialect: Any,
) -> MDP:
    """`gamma` defaults to the one in an `.npz`, or 0.99.

    `start` is a state, a list of equally likely states, or a mapping of states to probabilities. By default it is
    the file's own (in a table, a column `start`), or else uniform on the states where there is something to do.
    `missing="forbid"` takes a pair without rows as not allowed. `dialect` is as for `Episodes.read`.
    """
    check_choice("missing", missing, ("error", "forbid"))
    if isinstance(path, str | Path) and Path(path).suffix.lower() == ".npz":
        mdp = _from_arrays(Path(path))
        return mdp.replace(gamma=gamma, max_steps=max_steps, start=None if start is None else _start(start, mdp.states))
    table = tables.Table(path, (*_REQUIRED, "terminated", "done", "start"), _REQUIRED, tables.Dialect.of(dialect))
    if table.spare_names and not ("terminated" in table or "done" in table):
        warnings.warn(
            f"{table.name} has no column terminated, so nothing ends an episode. If {' or '.join(table.spare_names)} "
            "marks the ends, name it with columns.terminated=NAME.",
            EstimateWarning,
            stacklevel=3,
        )
    fields = _from_table(table, start, forbid_missing=missing == "forbid")
    return MDP(**fields, gamma=_DEFAULT_GAMMA if gamma is None else gamma, max_steps=max_steps)


def save(mdp: MDP, path: str | Path) -> None:
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"A model is saved as an .npz, so {path} must end in that.")
    arrays = {name: np.asarray(getattr(mdp, name)) for name in (*_TABLES, "allowed", "gamma", "max_steps")}
    arrays |= {
        name: np.array(getattr(mdp, name)) for name in ("states", "actions") if isinstance(getattr(mdp, name), tuple)
    }
    arrays |= {f"policy_{name}": table.numpy() for name, table in mdp.policies.items()}
    with storage.replacing(path) as temporary, open(temporary, "wb") as out:
        np.savez_compressed(out, format=storage.FORMAT, **arrays)  # type: ignore[arg-type]


def _from_arrays(path: Path) -> MDP:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: array.item() if array.ndim == 0 else array for name, array in archive.items()}
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as an .npz of plain arrays: {error}") from None
    storage.check_format(arrays.pop("format", storage.FORMAT), path)
    named = {name.removeprefix("policy_"): arrays.pop(name) for name in list(arrays) if name.startswith("policy_")}
    needed, dense = (("P", "R"), True) if "P" in arrays else (_TABLES, False)
    optional = ("gamma", "max_steps", "allowed", "states", "actions", *(("start", "terminal") if dense else ()))
    if set(needed) - set(arrays) or set(arrays) - {*needed, *optional}:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. It must hold {', '.join(_TABLES)}; or P and R. "
            f"It may also hold {', '.join(optional)}."
        )
    return (MDP.from_dense if dense else MDP)(**{"gamma": _DEFAULT_GAMMA, **arrays}, policies=named)


def _from_table(table: tables.Table, start: Any, *, forbid_missing: bool) -> dict[str, Any]:
    table.require(*_REQUIRED)
    both = tables.merge([table["state"], table["next_state"]])
    action = table["action"].codes
    prob = table["prob"]
    state, next_state = np.split(both.codes, 2)
    states = compact(both.texts())
    actions = compact(table["action"].texts())
    shape = len(states), len(actions)
    check_size(*shape, 1)
    ends = next((table[role] for role in ("terminated", "done") if role in table), np.zeros(len(state), bool))
    pair = state * shape[1] + action
    allowed: Any = np.bincount(pair, minlength=shape[0] * shape[1]).reshape(shape) > 0

    table.refuse((prob < 0) | (prob > 1), "prob", "A probability lies between 0 and 1.")
    unknown = ~allowed.any(1)[next_state] & ~ends
    table.refuse(
        unknown, "next_state", "No row starts from that state. Correct the label, or mark this row terminated."
    )
    total = np.bincount(pair, prob)[pair]
    if (off := np.abs(total - 1) > SUM_TOLERANCE).any():
        row = int(off.argmax())
        raise table.error(
            row, "state", f"With action {actions[action[row]]}, its probabilities sum to {total[row]:.10g}, not 1."
        )
    if not forbid_missing and (incomplete := ~allowed.all(1)[state]).any():
        row = int(incomplete.argmax())
        lacking = actions[allowed[state[row]].argmin()]
        raise table.error(
            row,
            "state",
            f"It has no row for action {lacking}. Add one, or set missing=forbid if such actions are not allowed.",
        )

    if start is not None:
        chance = _start(start, states)
    elif "start" in table:
        chance, given = np.zeros(shape[0]), ~np.isnan(table["start"])
        np.maximum.at(chance, state[given], table["start"][given])
        table.refuse(
            given & (table["start"] != chance[state]),
            "start",
            "Another row of this state gives another start probability.",
        )
    else:
        active = np.bincount(state, (next_state != state) | (table["reward"] != 0), shape[0]) > 0
        chance = (active if active.any() else allowed.any(1)) / (active.sum() or allowed.any(1).sum())
    columns = {"next_state": next_state, "prob": prob, "reward": table["reward"], "terminated": ends}
    return outcome_tables(shape, state, action, **columns) | {
        "start": chance,
        "allowed": allowed,
        "states": states,
        "actions": actions,
    }


def _start(start: Any, states: Labels) -> np.ndarray:
    if not isinstance(start, Mapping):
        chosen = list(start) if isinstance(start, Sequence) and not isinstance(start, str) else [start]
        if len(set(map(str, chosen))) < len(chosen) or np.ndim(chosen[0] if chosen else 0):
            raise InputError("start must list different states. For probabilities, give a mapping: {state: 0.5, ...}.")
        start = dict.fromkeys(chosen, 1 / max(1, len(chosen)))
    place = {str(label): i for i, label in enumerate(states)}
    chance = np.zeros(len(states))
    for label, prob in start.items():
        if str(label) not in place:
            raise InputError(f"start names {label}, which is not a state of the model.{suggestion(label, place)}")
        chance[place[str(label)]] = check_number(f"The start probability of {label}", prob, 0, 1)
    return chance
