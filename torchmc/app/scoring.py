"""How good learnt policies are: exactly where there is a table, and by fresh episodes where there is not."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchmc import exact, ragged
from torchmc.app.curves import Mean
from torchmc.exact.evaluation import start_value, values
from torchmc.exact.model import pair_rows
from torchmc.mdp import MDP
from torchmc.parallel import split
from torchmc.simulator import Simulator

_DENSE_STATES = 100  # up to here, solving every run's dense system at once is the quickest
_POLICIES_AT_ONCE = 256


class Scorer:
    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp

    @cached_property
    def optimum(self) -> exact.Solution:
        return exact.solve(self.mdp)

    @cached_property
    def uniform_value(self) -> float:
        allowed = self.mdp.allowed.numpy()
        return float(self.values((allowed / allowed.sum(1, keepdims=True))[None])[0])

    @property
    def cost(self) -> float:
        """Of scoring one policy, roughly, in steps of learning."""
        states = self.mdp.shape[0]
        entries = len(self.mdp.derived(pair_rows).prob)
        return (
            2 * states**2 if self._dense else 200_000 + 50 * entries / self.mdp.shape[1] + 5 * self.mdp.allowed.numel()
        )

    def values(self, policy: np.ndarray) -> np.ndarray:
        """[runs]: the start value of each policy of [runs, S, A]. NaN for one that has none."""
        solve = self._solve_dense if self._dense else self._solve_sparse
        blocks = [policy[share] for share in split(len(policy), len(policy) // _POLICIES_AT_ONCE)]
        return np.concatenate([solve(block) for block in blocks])

    def _solve_dense(self, policy: np.ndarray) -> np.ndarray:
        moves, reward = self._dense_model
        chains = np.einsum("rsa,sat->rst", policy, moves)
        v = np.linalg.solve(np.eye(len(moves)) - chains, (policy * reward).sum(-1, keepdims=True))
        return (v[..., 0] * self.mdp.start.numpy()).sum(1)

    def _solve_sparse(self, policy: np.ndarray) -> np.ndarray:
        return np.array([start_value(self.mdp, values(self.mdp, np.ascontiguousarray(table))) for table in policy])

    def q_error(self, q: Tensor) -> np.ndarray:
        """[runs]: the root mean square of Q - Q*, over the pairs with data."""
        return root_mean_square(q.numpy() - self.optimum.q.numpy())

    @property
    def _dense(self) -> bool:
        return self.mdp.gamma < 1 and self.mdp.shape[0] <= _DENSE_STATES

    @cached_property
    def _dense_model(self) -> tuple[np.ndarray, np.ndarray]:
        """gamma P [S, A, S], and the mean reward [S, A]."""
        rows, (states, actions) = self.mdp.derived(pair_rows), self.mdp.shape
        place = rows.row_of_entries() * states + rows.next_state
        moves = np.bincount(place, self.mdp.gamma * rows.prob, states * actions * states)
        return moves.reshape(states, actions, states), rows.reward.reshape(states, actions)


def root_mean_square(errors: np.ndarray) -> np.ndarray:
    """[runs], over whatever is not NaN."""
    return torch.from_numpy(errors.reshape(len(errors), -1) ** 2).nanmean(1).sqrt().numpy()


def played_value(simulator: Simulator, policy: Tensor, key: int, episodes: int) -> Mean:
    """The return within the step cap, over episodes that learning has not seen."""
    played = simulator.play(policy, ~key, 0, episodes)
    return Mean.of(ragged.returns(played.reward, played.length, simulator.gamma)[ragged.first_steps(played.length)])
