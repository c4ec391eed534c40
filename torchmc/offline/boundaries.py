"""Where a log's episodes begin and end."""

import numpy as np

from torchmc import tables
from torchmc.errors import InputError
from torchmc.offline.rows import Rows

_FILES_REMEDY = "Set files=separate if each file has its own episodes, or files=continued if they are one log."


def find_starts(rows: Rows, files: str | None, one_step: bool) -> np.ndarray:
    """[rows] bool: the first row of each episode. Puts the rows in order of episode and step."""
    if one_step:
        return np.ones(len(rows), bool)
    if "step" in rows:
        rows.require("step")
    start = _by_id(rows, files) if "episode" in rows else _by_position(rows, files)
    if "step" in rows:
        _check_steps(rows, start)
    return start


def end_flags(rows: Rows) -> np.ndarray | None:
    """[rows] bool: those that any flag marks as an episode's last."""
    flags = [rows[role] for role in ("done", "terminated", "truncated") if role in rows]
    return np.logical_or.reduce(flags) if flags else None


def _by_id(rows: Rows, files: str | None) -> np.ndarray:
    rows.refuse(rows["episode"].rows_with(["", *tables.MISSING]), "episode", tables.FILL_IN)
    if len(rows.tables) > 1 and files == "separate":
        rows.columns["episode"] = tables.Coded.of(rows.file * len(rows["episode"].labels) + rows["episode"].codes, {})
    episode = rows["episode"].codes
    if len(rows.tables) > 1 and files is None and "step" not in rows:
        file, home = rows.file, np.empty(len(rows["episode"].labels), np.int64)
        home[episode[::-1]] = file[::-1]
        rows.refuse(home[episode] != file, "episode", f"An earlier file has that episode too. {_FILES_REMEDY}")
    in_order = (episode[1:] >= episode[:-1]).all()
    if in_order and "step" in rows:
        in_order = not ((rows["step"][1:] < rows["step"][:-1]) & (episode[1:] == episode[:-1])).any()
    if not in_order:
        rows.take(np.lexsort((rows["step"], episode)) if "step" in rows else np.argsort(episode, kind="stable"))
    start = _after(rows["episode"].codes[1:] != rows["episode"].codes[:-1], True)
    if "step" in rows and (repeated := _after(rows["step"][1:] == rows["step"][:-1]) & ~start).any():
        remedy = _FILES_REMEDY if len(rows.tables) > 1 else "Remove the repeat, or give each episode its own id."
        rows.refuse(
            repeated, "step", f"The same episode has that step on {rows.place(repeated.argmax() - 1)}. {remedy}"
        )
    if (ended := end_flags(rows)) is not None:
        rows.refuse(
            _after(ended[:-1]) & ~start,
            "episode",
            "The step before it ended that episode. Give each episode its own id.",
        )
    return start


def _by_position(rows: Rows, files: str | None) -> np.ndarray:
    """After an end flag, or where the step counter goes back."""
    ended = end_flags(rows)
    if "step" not in rows and "done" not in rows and "terminated" not in rows:
        raise InputError(
            f"Nothing in {rows.tables[0].name} marks where an episode ends. Add an episode id, a done flag or a step "
            "counter (name it with columns.episode, columns.done or columns.step), or set one_step=true if every row "
            "is a whole episode."
        )
    start = _after(np.zeros(len(rows) - 1, bool) if ended is None else ended[:-1], True)
    if "step" in rows:
        step = rows["step"]
        back = _after(step[1:] <= step[:-1])
        rows.refuse(
            back & ~start & (step > step.min()),
            "step",
            "It neither follows the step before nor starts anew. Remove the repeat, or add an episode id.",
        )
        start |= back
        if ended is None and not back.any() and len(rows) > 1 and step[0] not in (0, 1):
            raise InputError(
                f"The steps of {rows.tables[0].name} never restart, so they mark no episodes. Add an episode id."
            )
    elif ended is not None and "episode" not in rows.dialect.columns:
        _refuse_hidden_ids(rows, ended)
    joins = rows.first[1:-1]
    if files is None and "step" not in rows and not start[joins].all():
        row = joins[start[joins].argmin()] - 1
        raise InputError(f"The episode on {rows.place(row)} has not ended where its file does. {_FILES_REMEDY}")
    start[joins] |= files == "separate"
    return start


def _refuse_hidden_ids(rows: Rows, ended: np.ndarray) -> None:
    """End flags alone would cut interleaved episodes in the wrong places. A column that sorts them out gives it away:
    each of its values ends once, with its last row, and yet it changes where nothing has ended."""
    for table, first, end in zip(rows.tables, rows.first, rows.first[1:]):
        ends = ended[first:end]
        for name, cells in table.spare_columns().items():
            _, from_end, group = np.unique(cells[::-1], return_index=True, return_inverse=True)
            closed = ends[::-1][from_end]
            is_an_id = closed.sum() == ends.sum() > 1 and closed[group][~ends[::-1]].sum() > 0.5 * (~ends).sum()
            if is_an_id and (switches := (cells[1:] != cells[:-1]) & ~ends[:-1]).any():
                raise InputError(
                    f"On {table.place(int(switches.argmax()) + 1)}, {name} changes although no episode has ended. If "
                    f"it tells episodes apart, set columns.episode={name}; if not, set columns.episode=''."
                )


def _check_steps(rows: Rows, start: np.ndarray) -> None:
    """Where steps are mostly counted one by one, a row that is missing would pass unseen."""
    step, inner = rows["step"], len(rows) - np.count_nonzero(start)
    jumps = _after(np.diff(step) != 1) & ~start
    remedy = "Add what is missing. If the column only gives the order, sort the rows by it and set columns.step=''."
    if 2 * np.count_nonzero(jumps) <= inner:
        rows.refuse(jumps, "step", f"The step before it is not in the log. {remedy}")
        firsts = step[start]
        if 2 * np.count_nonzero(firsts == firsts.min()) > len(firsts):
            late = np.zeros_like(start)
            late[np.flatnonzero(start)[firsts != firsts.min()]] = True
            rows.refuse(late, "step", f"Its episode begins there, while others begin at {firsts.min():g}. {remedy}")


def _after(between: np.ndarray, first: bool = False) -> np.ndarray:
    """From a flag for each two neighbouring rows, a flag for the later one."""
    return np.concatenate([[first], between])
