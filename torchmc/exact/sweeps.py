"""The loops of dynamic programming over sparse rows."""

from typing import Any

import numpy as np

from torchmc.compiled import index, inline, kernel
from torchmc.exact.model import Rows
from torchmc.instructions import after, choose
from torchmc.parallel import in_parallel, shares_of

_SETTLED = 1e-15  # a sweep's change to each value, over that value


def look_ahead(rows: Rows, v: np.ndarray, gamma: float) -> np.ndarray:
    """[rows]: the mean of r + gamma v'."""
    out = np.empty(len(rows.reward))
    in_parallel(lambda share: _fill_look_ahead(rows, v, gamma, out, share.start, share.stop), shares_of(len(out), 1))
    return out


def improve(rows: Rows, allowed: np.ndarray, v: np.ndarray, gamma: float, action: np.ndarray, noise: float) -> int:
    """Make the actions greedy for V. Gives the number that change."""

    def work(share: slice) -> int:
        return _improve(rows, allowed, v, gamma, action, noise, share.start, share.stop)

    return sum(in_parallel(work, shares_of(*allowed.shape)))


@inline
def _backup(rows: Any, row: Any, v: Any, gamma: float) -> float:
    total = 0.0
    i = index(rows.first[row])
    end = index(rows.first[row + index(1)])
    while i < end:
        total, i = total + rows.prob[i] * v[rows.next_state[i]], after(i)
    return rows.reward[row] + gamma * total


@inline
def _in_order(i: int, states: int, sweep: int) -> Any:
    """Sweeps alternate direction, so that values travel the length of a corridor in two of them."""
    return index(i if sweep % 2 else states - 1 - i)


@kernel
def _fill_look_ahead(rows: Any, v: Any, gamma: float, out: Any, first: int, end: int) -> None:
    for row in range(first, end):
        out[row] = _backup(rows, index(row), v, gamma)


@kernel
def sweep_chain(rows: Any, v: Any, gamma: float, sweeps: int) -> bool:
    """Gauss-Seidel, in place. Says whether v has settled to within rounding."""
    for sweep in range(sweeps):
        settled = True
        for i in range(len(v)):
            state = _in_order(i, len(v), sweep)
            value = _backup(rows, state, v, gamma)
            settled &= abs(value - v[state]) <= _SETTLED * abs(value)
            v[state] = value
        if settled:
            return True
    return False


@inline
def _size_of_terms(rows: Any, row: Any, v: Any) -> float:
    """What a backup's rounding is in proportion to."""
    size = abs(rows.reward[row])
    for i in range(rows.first[row], rows.first[row + index(1)]):
        size += rows.prob[i] * abs(v[rows.next_state[i]])
    return size


@inline
def _best(rows: Any, allowed: Any, v: Any, gamma: float, state: Any, held: int, noise: float) -> tuple[int, float]:
    """A state's greedy action, and its Q. The action `held` gives way only to a clearly better one. At gamma 1 that
    is what keeps a policy from trading a way out for an endless loop that looks just as good."""
    row = state * index(allowed.shape[1])
    top = -np.inf
    best = held
    of_held = 0.0
    for action in range(allowed.shape[1]):
        q = _backup(rows, row + index(action), v, gamma)
        q = q if allowed[state, action] else -np.inf
        best = choose(q > top, action, best)
        of_held = choose(action == held, q, of_held)
        top = max(top, q)
    if top > of_held + noise:
        terms = _size_of_terms(rows, row + index(best), v) + _size_of_terms(rows, row + index(held), v)
        if top > of_held + noise + 1e-12 * min(terms, 1e300):
            return best, top
    return held, of_held


@kernel
def _improve(rows: Any, allowed: Any, v: Any, gamma: float, action: Any, noise: float, first: int, end: int) -> int:
    switched = 0
    for state in range(first, end):
        best = _best(rows, allowed, v, gamma, index(state), action[state], noise)[0]
        switched += best != action[state]
        action[state] = best
    return switched


@kernel
def sweep_best(rows: Any, allowed: Any, v: Any, gamma: float, action: Any, noise: float, first: int, end: int) -> bool:
    """Sweeps [first, end) of value iteration, in place, or until two running change no action.

    Says whether v has settled to within rounding.
    """
    quiet = 0
    for sweep in range(first, end):
        settled = True
        quiet += 1
        for i in range(len(v)):
            state = _in_order(i, len(v), sweep)
            best, value = _best(rows, allowed, v, gamma, state, action[state], noise)
            settled &= abs(value - v[state]) <= _SETTLED * abs(value)
            quiet *= best == action[state]
            action[state], v[state] = best, value
        if settled:
            return True
        if quiet > 1:
            break
    return False


@kernel
def fill_one_hot(action: Any, policy: Any) -> None:
    for state in range(len(action)):
        policy[state, action[state]] = 1.0


@kernel
def find_idle(rows: Any, allowed: Any, action: Any) -> None:
    """For each state, an action with which it can earn exactly nothing from now on, or -1."""
    changed, sweep = True, 0
    while changed:
        changed, sweep = False, sweep + 1
        for i in range(len(action)):
            state = np.int64(_in_order(i, len(action), sweep))
            if action[state] >= 0:
                found = -1
                for a in range(allowed.shape[1]):
                    pair = state * allowed.shape[1] + a
                    idle = allowed[state, a] and rows.reward[pair] == 0
                    for k in range(rows.first[pair], rows.first[pair + 1]):
                        idle = idle and action[rows.next_state[k]] >= 0
                    found = a if idle else found
                action[state], changed = found, changed or found < 0
