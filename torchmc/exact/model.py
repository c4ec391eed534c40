"""An MDP's expectations as sparse rows, and the loops over them."""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import after, in_parallel, index, inline, kernel, shares_of
from torchmc.mdp import MDP


class Rows(NamedTuple):
    """For each pair, or each state of a policy's chain: the outcomes that go on, in compressed sparse rows."""

    first: Any  # [rows + 1] uint32
    next_state: Any  # uint32
    prob: Any
    reward: Any  # [rows]: the mean, over all outcomes
    ends: Any  # [rows]: the chance of terminating

    def matrix(self, states: int) -> Any:
        from scipy.sparse import csr_array

        columns = self.prob, self.next_state.view(np.int32), self.first.view(np.int32)
        return csr_array(columns, shape=(len(self.reward), states))


def pair_rows(mdp: MDP) -> Rows:
    """Use through `mdp.derived`."""
    tables = (
        table.numpy().reshape(mdp.allowed.numel(), -1)
        for table in (mdp.next_state, mdp.prob, mdp.reward, mdp.terminated)
    )
    rows = _empty(mdp.allowed.numel(), mdp.prob.numel())
    _fill_pairs(*tables, rows)
    return _trimmed(rows)


def chain(rows: Rows, policy: np.ndarray) -> Rows:
    """The Markov chain of a policy [S, A]."""
    out = _empty(len(policy), len(rows.prob))
    _fill_chain(rows, policy, out)
    return _trimmed(out)


def look_ahead(rows: Rows, v: np.ndarray, gamma: float) -> np.ndarray:
    """[rows]: the mean of r + gamma v'."""
    out = np.empty(len(rows.reward))
    in_parallel(lambda share: _fill_look_ahead(rows, v, gamma, out, share.start, share.stop), shares_of(len(out), 1))
    return out


def _empty(rows: int, entries: int) -> Rows:
    return Rows(np.zeros(rows + 1, np.uint32), np.empty(entries, np.uint32), np.empty(entries), *np.zeros((2, rows)))


def _trimmed(rows: Rows) -> Rows:
    return rows._replace(next_state=rows.next_state[: rows.first[-1]], prob=rows.prob[: rows.first[-1]])


@kernel
def _fill_pairs(next_state: Any, prob: Any, reward: Any, terminated: Any, out: Any) -> None:
    at = 0
    for pair in range(len(prob)):
        for k in range(prob.shape[1]):
            out.reward[pair] += prob[pair, k] * reward[pair, k]
            if terminated[pair, k]:
                out.ends[pair] += prob[pair, k]
            elif prob[pair, k] > 0:
                out.next_state[at], out.prob[at] = next_state[pair, k], prob[pair, k]
                at += 1
        out.first[pair + 1] = at


@kernel
def _fill_chain(rows: Any, policy: Any, out: Any) -> None:
    at = 0
    for state in range(len(policy)):
        for action in range(policy.shape[1]):
            share, pair = policy[state, action], state * policy.shape[1] + action
            if share > 0:
                out.reward[state] += share * rows.reward[pair]
                out.ends[state] += share * rows.ends[pair]
                for i in range(rows.first[pair], rows.first[pair + 1]):
                    out.next_state[at], out.prob[at] = rows.next_state[i], share * rows.prob[i]
                    at += 1
        out.first[state + 1] = at


@inline
def _backup(rows: Any, row: Any, v: Any, gamma: float) -> float:
    total, i, end = 0.0, index(rows.first[row]), index(rows.first[row + index(1)])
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
        change = size = 0.0
        for i in range(len(v)):
            state = _in_order(i, len(v), sweep)
            value = _backup(rows, state, v, gamma)
            change, size = max(change, abs(value - v[state])), max(size, abs(value))
            v[state] = value
        if change <= 1e-15 * size:
            return True
    return False


@inline
def _improve_state(q: Any, row: Any, allowed: Any, action: Any, state: Any, noise: float) -> bool:
    """Replace a state's action only by a clearly better one. At gamma 1 that is what keeps a policy from trading a
    way out for an endless loop that looks just as good."""
    held = best = action[state]
    bar = q[row + index(held)] + noise + 1e-12 * min(abs(q[row + index(held)]), 1e300)
    for a in range(allowed.shape[1]):
        better = allowed[state, a] & (q[row + index(a)] > bar)
        best, bar = a if better else best, q[row + index(a)] if better else bar
    action[state] = best
    return best != held


@kernel
def improve(q: Any, allowed: Any, action: Any, noise: float) -> int:
    """Make the actions greedy for a flat Q. Gives the number that change."""
    switched = 0
    for state in range(len(action)):
        switched += _improve_state(q, index(state * allowed.shape[1]), allowed, action, index(state), noise)
    return switched


@kernel
def sweep_best(rows: Any, allowed: Any, v: Any, action: Any, gamma: float, noise: float, sweeps: Any, q: Any) -> None:
    """The given range of sweeps of value iteration, in place, or until one changes no action. `q` is scratch, [A]."""
    for sweep in range(sweeps[0], sweeps[1]):
        switched = False
        for i in range(len(v)):
            state = _in_order(i, len(v), sweep)
            for a in range(len(q)):
                q[a] = _backup(rows, state * index(len(q)) + index(a), v, gamma)
            switched |= _improve_state(q, index(0), allowed, action, state, noise)
            v[state] = q[action[state]]
        if sweep and not switched:
            return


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
