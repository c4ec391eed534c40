"""A tabular model of a log: each pair's mean reward, and how often it led where."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchmc.episodes import Episodes
from torchmc.exact.evaluation import chain_values
from torchmc.exact.model import Rows, chain
from torchmc.exact.sweeps import look_ahead
from torchmc.offline.cuts import or_mean
from torchmc.offline.steps import Fit


class _Counts(NamedTuple):
    moves: Any  # sparse [S * A, S + 2]; the last two columns count terminations, and cuts
    reward: np.ndarray  # [S * A]: summed


@dataclass
class Model:
    """Fitted on each half of the episodes, so that the doubly robust estimators can use the other half's."""

    log: Episodes
    pair: np.ndarray
    target: np.ndarray  # [S, A]
    gamma: float
    horizon: int | None
    bootstraps: bool

    def __post_init__(self) -> None:
        from scipy.sparse import coo_array

        log, (states, actions) = self.log, self.log.shape
        self.last = log.length.numpy().cumsum() - 1
        self.next = np.roll(log.state.numpy().astype(np.int32), -1)
        self.next[self.last] = np.where(log.cut, log.final_state if self.bootstraps else states + 1, states)
        self.half = np.repeat((np.arange(len(log)) % 2).astype(np.int8), log.length)
        row = (self.pair + states * actions * self.half.astype(np.int64)).astype(np.int32)
        pairs = states * actions
        moves = coo_array((np.ones(log.steps), (row, self.next)), (2 * pairs, states + 2)).tocsr()
        reward = np.bincount(row, log.reward, 2 * pairs)
        self.halves = [_Counts(moves[part], reward[part]) for part in (slice(pairs), slice(pairs, None))]
        self.whole = _Counts(*(a + b for a, b in zip(*self.halves)))

    @cached_property
    def _whole_v(self) -> np.ndarray:
        """[S]: under the model of the whole log. A log that bootstraps has no horizon."""
        return self._values(self.whole, self.horizon)[1]

    def tails(self) -> np.ndarray:
        """[B]: V of the state where each episode was cut, else 0. NaN where the model's episodes never end."""
        return np.append(or_mean(self._whole_v, self.log.visited), [0, 0])[self.next[self.last]]

    def fit(self) -> Fit:
        q, v = (np.nan_to_num(np.array(tables)) for tables in zip(*map(self._values, self.halves[::-1])))
        later = np.pad(v, ((0, 0), (0, 2)))[self.half, self.next]
        if self.bootstraps:
            later[self.last] = self.tails()  # as the other estimators value them
        first = self.last - self.log.length.numpy() + 1
        starts = self.log.state.numpy()[first]
        surprise = self.log.reward.numpy() + self.gamma * later - q[self.half, self.pair]
        return Fit(v[self.half[first], starts], surprise, self._whole_v[starts].mean())

    def _values(self, counts: _Counts, horizon: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Q [S * A] and V [S]. The target keeps to the actions with data; a pair without any is worth its state."""
        states = self.log.shape[0]
        visits = counts.moves.sum(axis=1)
        ended, cut = counts.moves[:, states:].toarray().T
        known = np.maximum(visits - cut if horizon else visits, 1)  # at a time limit the next state is only unseen
        moves, seen = counts.moves[:, :states], visits.reshape(self.log.shape)
        prob = moves.data / np.repeat(known, np.diff(moves.indptr))
        columns = moves.indptr.astype(np.uint32), moves.indices.astype(np.uint32), prob
        rows = Rows(*columns, counts.reward / np.maximum(visits, 1), np.where(visits > 0, (ended + cut) / known, 1))
        policy = self.target * (seen > 0)
        policy = np.where(policy.any(1, keepdims=True), policy, seen)
        policy[~seen.any(1), 0] = 1
        steps = chain(rows, policy / policy.sum(1, keepdims=True))
        v = np.zeros(states) if horizon else chain_values(steps, self.gamma)
        for _ in range(horizon or 0):
            v = look_ahead(steps, v, self.gamma)
        return np.where(visits > 0, look_ahead(rows, v, self.gamma), np.repeat(v, self.log.shape[1])), v
