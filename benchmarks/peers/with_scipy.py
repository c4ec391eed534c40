"""What a skilled SciPy user writes to solve an MDP: sparse value iteration, and sparse policy iteration."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from benchmarks.peers.workloads import Workload


def solvers(work: Workload) -> dict[str, Callable[[], np.ndarray]]:
    states, actions, outcomes = work.prob.shape
    # Action-major rows make the maximum over actions a fast reduction.
    prob, next_state = (
        table.swapaxes(0, 1).ravel() for table in (work.gamma * work.prob * ~work.terminated, work.next_state)
    )
    moves = sparse.csr_array(
        (prob, next_state, np.arange(0, len(prob) + 1, outcomes, dtype=np.int32)), (states * actions, states)
    )
    moves.eliminate_zeros()
    reward, identity = (work.prob * work.reward).sum(-1).T.ravel(), sparse.eye_array(states, format="csr")

    def look_ahead(v: np.ndarray) -> np.ndarray:
        return (reward + moves @ v).reshape(actions, states)

    def value_iteration() -> np.ndarray:
        v, before = np.zeros(states), np.inf
        while np.abs(v - before).max() > 1e-10:
            before, v = v, look_ahead(v).max(0)
        return v

    def policy_iteration() -> np.ndarray:
        v, chosen, state = np.zeros(states), np.zeros(states, int), np.arange(states)
        while True:
            q = look_ahead(v)
            better = q.max(0) > q[chosen, state] + 1e-10
            if v.any() and not better.any():
                return v
            chosen = np.where(better, q.argmax(0), chosen)
            system, earned = identity - moves[chosen * states + state], reward[chosen * states + state]
            v = linalg.spsolve(system, earned) if states < 2000 else linalg.bicgstab(system, earned, v, rtol=1e-12)[0]

    return {"value iteration": value_iteration, "policy iteration": policy_iteration}
