"""From a log's rows to checked episodes."""

import warnings
from typing import Any

import numpy as np
import torch

from torchmc import tables
from torchmc.arrays import as_array
from torchmc.episodes import Episodes
from torchmc.errors import EstimateWarning, InputError, check_choice, check_flag
from torchmc.labels import compact
from torchmc.mdp import LARGEST_REWARD
from torchmc.offline.boundaries import end_flags, find_starts
from torchmc.offline.rows import Rows


def read(
    source: Any, *, rewards: str = "on_action", one_step: bool = False, files: str | None = None, **dialect: Any
) -> Episodes:
    check_choice("rewards", rewards, ("on_action", "on_arrival"))
    check_choice("files", files or "separate", ("separate", "continued"))
    rows = Rows(source, tables.Dialect.of(dialect, "rewards", "one_step", "files"))
    start = find_starts(rows, files, check_flag("one_step", one_step))
    last = np.append(np.flatnonzero(start)[1:], len(rows)) - 1
    cut, unfinished = _endings(rows, start, last, files)
    rows.require("state")
    if rewards == "on_arrival":
        final = rows["state"].take(last)
        last = _fold_closing_rows(rows, start, last)
    else:
        final = rows["next_state"].take(last) if "next_state" in rows else None
    _check_cells(rows)
    _warn_of_gaps(rows, "state")
    _warn_of_gaps(rows, "action")

    state, final_state = rows["state"], np.full(len(last), -1)
    if final is not None and (known := ~final.rows_with({"", *tables.MISSING} - set(state.texts()))).any():
        both = tables.merge([state, final.take(known)])
        state = tables.Coded(both.codes[: len(rows)], both.labels)
        final_state[known] = both.codes[len(rows) :]
    of_steps = (
        state.codes,
        rows["action"].codes,
        *(rows.columns.get(role) for role in ("reward", "behavior_prob", "target_prob")),
    )
    of_episodes = np.diff(last, prepend=-1), cut, unfinished, final_state
    tensors: list[Any] = [None if column is None else torch.from_numpy(column) for column in of_steps + of_episodes]
    return Episodes(*tensors, states=compact(state.texts()), actions=compact(rows["action"].texts()))  # type: ignore[misc]


def flatten(columns: dict[str, Any], length: Any) -> dict[str, np.ndarray]:
    """Padded [B, T] arrays as a log's columns. States may have one more entry; a flag may be one for each episode."""
    length, flat = np.asarray(length).ravel(), {}
    if not len(length) or (length < 1).any() or (length % 1).any():
        raise InputError("length must give each episode a whole number of steps, at least 1.")
    length = length.astype(np.int64)
    episode, step = np.nonzero(np.arange(length.max()) < length[:, None])
    for name, values in columns.items():
        array = as_array(values)
        array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
        if name in ("done", "terminated", "truncated") and array.shape == length.shape:
            flat[name] = array[episode] * (step == length[episode] - 1)
        elif array.ndim != 2 or len(array) != len(length) or array.shape[1] < length.max():
            raise InputError(
                f"{name} has shape {list(array.shape)}, but must be [{len(length)}, {length.max()} or more]."
            )
        else:
            flat[name] = array[episode, step]
            if (
                name == "state"
                and "next_state" not in columns
                and array.shape[1] > np.shape(columns.get("action", array))[1]
            ):
                flat["next_state"] = array[episode, step + 1]
    return flat | {"episode": episode, "step": step}


def _endings(rows: Rows, start: np.ndarray, last: np.ndarray, files: str | None) -> tuple[np.ndarray, np.ndarray]:
    """For each episode: whether it was cut, and whether that is just because the log stops."""
    ended, none = end_flags(rows), np.zeros(len(last), bool)
    if ended is None:
        return none, none
    cut = rows["truncated"][last] if "truncated" in rows else none
    if "terminated" in rows:
        cut = ~rows["terminated"][last]
    elif "done" in rows:
        cut = cut | ~rows["done"][last]
    unfinished = cut & ~ended[last]
    if unfinished.any():
        at_an_end = np.isin(rows.numbers[last], rows.first[1 if files == "separate" else -1 :] - 1)
        if ((np.diff(rows.numbers) != 1) & ~start[1:]).any():  # the file's order says nothing, so go by the ids'
            at_an_end[-1] = True
        unfinished &= at_an_end
    return cut, unfinished


def _fold_closing_rows(rows: Rows, start: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Give each reward to the action before it, and drop each episode's last row, which has no action."""
    closing, reward = np.roll(start, -1), rows["reward"]
    rows.refuse(start & closing, "state", "With rewards=on_arrival an episode needs a decision and a closing row.")
    rows.refuse(
        start & (np.abs(reward) > 0),
        "reward",
        "With rewards=on_arrival no action has earned an episode's first reward. Make it 0.",
    )
    rows.refuse(~start & np.isnan(reward), "reward", tables.FILL_IN)
    rows.columns["reward"] = np.roll(reward, -1)
    rows.take(~closing)
    return last - np.arange(1, len(last) + 1)


def _warn_of_gaps(rows: Rows, role: str) -> None:
    """Among words, NA or None may well be a name. Among numbers it more likely stands for an empty cell."""
    labels = rows[role].labels
    words = [] if isinstance(labels, np.ndarray) else [text for text in labels if not text.isdecimal()]
    if 0 < len(words) < len(labels) and all(word in tables.MISSING for word in words):
        place = rows.place(int(rows[role].rows_with(words).argmax()))
        message = f"On {place}, the {role} is {words[0]}, which is taken as a name. If it is missing, fill it in."
        warnings.warn(message, EstimateWarning, stacklevel=4)


def _check_cells(rows: Rows) -> None:
    for role in ("action", "reward", "behavior_prob", "target_prob"):
        if role in rows:
            rows.require(role)
    if max(rows["reward"].max(), -rows["reward"].min()) > LARGEST_REWARD:
        rows.refuse(
            np.abs(rows["reward"]) > LARGEST_REWARD, "reward", f"The limit is {LARGEST_REWARD:g}. Rescale the rewards."
        )
    for role in {"behavior_prob", "target_prob"} & set(rows.columns):
        rows.refuse(rows[role] < 0, role, "That looks like a logarithm: give the probability itself, exp of it.")
        rows.refuse(rows[role] > 1 + 1e-6, role, "A probability is at most 1.")
    if "behavior_prob" not in rows:
        return
    rows.refuse(
        rows["behavior_prob"] == 0,
        "behavior_prob",
        "An action that was taken had a probability above 0. If this row only closes an episode, set "
        "rewards=on_arrival.",
    )
    certain = np.flatnonzero(rows["behavior_prob"] == 1)
    state = rows["state"].codes[certain]
    action = rows["action"].codes[certain]
    only = np.empty(len(rows["state"].labels))
    only[state[::-1]] = action[::-1]
    if (clash := only[state] != action).any():
        warnings.warn(
            f"On {rows.place(certain[clash.argmax()])}, state {rows['state'].labels[state[clash.argmax()]]} has a "
            "second action logged with probability 1. Check that the column holds the logging policy's probabilities.",
            EstimateWarning,
            stacklevel=4,
        )
