"""An MDP's expectations as sparse rows."""

from typing import Any, NamedTuple

import numpy as np

from torchmc.compiled import inline, kernel
from torchmc.mdp import MDP


class Rows(NamedTuple):
    """For each pair, or each state of a policy's chain: the outcomes that go on, in compressed sparse rows."""

    first: Any  # [rows + 1] uint32
    next_state: Any  # uint32
    prob: Any
    reward: Any  # [rows]: the mean, over all outcomes
    ends: Any  # [rows]: the chance of terminating

    def row_of_entries(self) -> np.ndarray:
        """For each entry of `next_state` and `prob`, the row that it is in."""
        return np.repeat(np.arange(len(self.reward)), np.diff(self.first))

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


def chain_of_actions(rows: Rows, action: np.ndarray) -> Rows:
    """The Markov chain of the policy that takes `action[state]`."""
    out = _empty(len(action), len(rows.prob))
    _fill_chosen(rows, action, out)
    return _trimmed(out)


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


@inline
def _append(rows: Any, pair: int, share: float, state: int, at: int, out: Any) -> int:
    """Add a share of a pair's row to a state's, which so far ends at `at`. Gives its new end."""
    out.reward[state] += share * rows.reward[pair]
    out.ends[state] += share * rows.ends[pair]
    for i in range(rows.first[pair], rows.first[pair + 1]):
        out.next_state[at] = rows.next_state[i]
        out.prob[at] = share * rows.prob[i]
        at += 1
    return at


@kernel
def _fill_chain(rows: Any, policy: Any, out: Any) -> None:
    at = 0
    for state in range(len(policy)):
        for action in range(policy.shape[1]):
            if policy[state, action] > 0:
                at = _append(rows, state * policy.shape[1] + action, policy[state, action], state, at, out)
        out.first[state + 1] = at


@kernel
def _fill_chosen(rows: Any, action: Any, out: Any) -> None:
    at, actions = 0, len(rows.reward) // len(action)
    for state in range(len(action)):
        out.first[state + 1] = at = _append(rows, state * actions + action[state], 1.0, state, at, out)
