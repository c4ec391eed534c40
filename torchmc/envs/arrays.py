"""Outcome tables from other shapes of model."""

from typing import Any

import numpy as np

from torchmc.arrays import as_floats
from torchmc.errors import InputError
from torchmc.mdp import MDP, check_size


def outcome_tables(shape: tuple[int, int], state: Any, action: Any, **columns: Any) -> dict[str, Any]:
    """Each column of a list of outcomes, as a table [S, A, K] that is padded with zeros."""
    pair = np.asarray(state, np.int64) * shape[1] + np.asarray(action, np.int64)
    order, count = np.argsort(pair, kind="stable"), np.bincount(pair)
    check_size(*shape, width := int(count.max(initial=1)))
    place = pair[order] * width + np.arange(len(pair)) - np.repeat(count.cumsum() - count, count)
    tables = {name: np.zeros((*shape, width)) for name in columns}
    for name, values in columns.items():
        tables[name].ravel()[place] = np.asarray(values)[order]
    return tables


def from_dense(P: Any, R: Any, *, gamma: float, start: Any = None, terminal: Any = None, **options: Any) -> MDP:
    P, R = as_floats("P", P).numpy(), as_floats("R", R).numpy()
    if P.ndim != 3 or P.shape[0] != P.shape[2]:
        raise InputError(f"P has shape {list(P.shape)}, but must be [S, A, S]. For [A, S, S], swap its first two axes.")
    if R.shape != P.shape[: R.ndim] or R.ndim == 0:
        raise InputError(f"R has shape {list(R.shape)}, but must be [S, A, S], [S, A] or [S], as P is {list(P.shape)}.")
    state, action, next_state = P.nonzero()
    reward = R[(state, action, next_state)[: R.ndim]]
    ends = np.ones(len(P), bool)
    if terminal is None:
        ends[state[(next_state != state) | (reward != 0)]] = False
    else:
        chosen = np.asarray(terminal)
        if chosen.dtype == bool and chosen.shape == ends.shape:
            ends = chosen
        elif (
            chosen.dtype != bool and np.isin(chosen, np.arange(len(P))).all() and len(np.unique(chosen)) == chosen.size
        ):
            ends = np.isin(np.arange(len(P)), chosen)
        else:
            raise InputError(
                f"terminal must be {len(P)} booleans, or a list of different states from 0 to {len(P) - 1}."
            )
    # A terminal state is worth 0, whatever its rows say.
    columns = {
        "next_state": next_state,
        "prob": P[state, action, next_state],
        "reward": np.where(ends[state], 0, reward),
    }
    tables = outcome_tables(P.shape[:2], state, action, **columns, terminated=ends[next_state] | ends[state])
    for_terminal = ends[:, None] & ~tables["prob"].any(-1) & (terminal is not None)
    tables["prob"][for_terminal, 0] = tables["terminated"][for_terminal, 0] = 1
    tables["next_state"][for_terminal, 0] = for_terminal.nonzero()[0]
    return MDP(**tables, start=~ends / max(1, (~ends).sum()) if start is None else start, gamma=gamma, **options)
