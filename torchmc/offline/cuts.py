"""What to do about a log's episodes that did not terminate."""

from typing import NamedTuple

import numpy as np

from torchmc.episodes import Episodes
from torchmc.errors import InputError, check_choice
from torchmc.labels import listed


class Treatment(NamedTuple):
    log: Episodes  # without the episodes that were set aside
    cut: int  # in the log as given
    set_aside: int
    horizon: int | None  # if every cut is a time limit of this many steps
    bootstraps: bool

    @property
    def blind(self) -> int:
        """How many episodes are bootstrapped from a state that the log has no data for."""
        return int((~self.log.visited[self.log.final_state[self.log.cut].numpy()]).sum()) if self.bootstraps else 0


def treat(log: Episodes, cut: str) -> Treatment:
    """`cut` is "terminal", "bootstrap", or "auto": a time limit if the cuts look like one, and else "bootstrap"."""
    check_choice("cut", cut, ("auto", "bootstrap", "terminal"))
    count, set_aside = int(log.cut.sum()), 0
    if not count or cut == "terminal":
        return Treatment(log, count, 0, None, False)
    if not (cut == "auto" and _time_limit(log)) and log.unfinished.any() and not log.unfinished.all():
        log, set_aside = log[~log.unfinished], int(log.unfinished.sum())
    if cut == "auto" and (horizon := _time_limit(log)):
        return Treatment(log, count, set_aside, horizon, False)
    if len(lost := (log.cut & (log.final_state < 0)).nonzero().ravel()):
        raise InputError(
            f"{len(lost):,} episodes were cut before their end, and the log does not say in what state (counting from "
            f"1 in order of id, they are: {listed(range(1, len(log) + 1), lost.tolist())}). Add a next_state column, "
            "so that the rest of them can be valued, or set cut=terminal to count nothing after a cut."
        )
    return Treatment(log, count, set_aside, None, bool(log.cut.any()))


def or_mean(v: np.ndarray, known: np.ndarray) -> np.ndarray:
    """V, with the mean of the others for a state without data."""
    return np.where(known, v, v[known].mean())


def _time_limit(log: Episodes) -> int | None:
    longest = int(log.length.max())
    return longest if log.cut.any() and (log.length[log.cut] == longest).all() else None
