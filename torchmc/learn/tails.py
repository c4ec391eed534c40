"""The value of what a cut episode did not get to play.

A cut episode's return ends with V of its last state, and V is the mean of those returns: a linear fixed point. Episodes
are a function of their numbers, so it is found by going over the same ones again, and nothing has to be stored or
forgotten. The less of the weight lies on tails, the fewer episodes are needed to value them, so the search runs on a
prefix, and one last pass takes in all the episodes.
"""

from dataclasses import dataclass

import numpy as np

from torchmc.learn.sums import Source, Sums, reach

_PILOT_EPISODES = 256
_PILOT_PAIRS = 2**16  # on a larger table any pass is dear, so the first is the full one
_LIGHT_SHARE = 0.2
_NOTICEABLE = 0.005  # a share of the weight
_MOST_PASSES = 60
_MEMORY = 20  # passes that the extrapolation looks back over


@dataclass
class Tails:
    """Rows of episodes [begin, end), and the tail values learnt for them so far."""

    source: Source
    key: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    guess: float = 0.0  # every tail's value at first; if it is not 0, a state without data keeps it

    def __post_init__(self) -> None:
        self.episodes = self.end - self.begin
        self.tail = np.full((len(self.key), self.source.shape[0]), self.guess)
        self.tolerance = 0.1 / np.sqrt(self.episodes.clip(10_000))  # a small part of the sampling error
        self.doubtful = False  # whether much of an estimate may still rest on the guess

    def sums(self) -> Sums:
        """Over all the episodes, with their tails valued."""
        everyone = np.arange(len(self.key))
        learnt_on = np.zeros_like(self.episodes)
        small = np.prod(self.source.shape) <= _PILOT_PAIRS
        size = np.minimum(self.episodes, _PILOT_EPISODES) if small else self.episodes
        sums, scale = self._pass(everyone, size), None
        while True:
            whole, share = (size == self.episodes).all(), self._share(sums)
            least, wanted = self._prefixes(share, sums.steps / size)
            rows = np.flatnonzero(wanted > 2 * learnt_on)
            if whole and not len(rows):
                break
            v = self._filled(sums)
            scale = np.abs(v).mean(1) + self.guess if scale is None else scale
            if not whole:
                self.tail[:], learnt_on = v, size.copy()
                rows = np.flatnonzero(wanted > 0)
            self.tail[rows], learnt_on[rows] = v[rows], wanted[rows]
            self._learn(rows, least[rows], wanted[rows], share[rows], scale[rows])
            sums, size = self._pass(everyone, self.episodes), self.episodes
        if share.max() > _NOTICEABLE:
            blind = (sums.cut_at * (sums.v.weight == 0)).sum(1) * reach(self.source) / sums.steps
            self.doubtful |= bool(blind.max() > _NOTICEABLE or share.max() > 0.5)
        return sums

    def _pass(self, rows: np.ndarray, size: np.ndarray) -> Sums:
        return self.source.sums(self.key[rows], self.begin[rows], self.begin[rows] + size, self.tail[rows])

    def _share(self, sums: Sums) -> np.ndarray:
        """[rows]: about how much of an estimate comes from tails; overall, or in the states where the cuts fall."""
        cuts, (row, state) = sums.cut_at.sum(1), sums.cut_at.nonzero()
        cut, visits = sums.cut_at[row, state], sums.count[row, state].sum(1)
        # Scale first visits up to steps, and count a state's cuts from the second on: one alone may be chance.
        visits = visits * (sums.steps / sums.count.sum((1, 2)))[row] if len(row) and self.source.first_visit else visits
        local = np.bincount(row, cut * (cut - 1) / np.maximum(visits, cut), len(cuts)) / np.maximum(cuts, 1)
        return np.minimum(1, reach(self.source) * np.maximum(cuts / sums.steps, local))

    def _prefixes(self, share: np.ndarray, mean_length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[rows]: enough episodes to meet the states; and also to keep the tails' noise to a tenth of the variance."""
        least = np.minimum(self.episodes, np.maximum(_PILOT_EPISODES, 10 * self.source.shape[0] / mean_length))
        wanted = np.clip(self.episodes * (3 * share) ** 2, least, self.episodes)
        return least.astype(np.int64), np.where(share > self.tolerance, wanted, 0).astype(np.int64)

    def _learn(
        self, rows: np.ndarray, least: np.ndarray, wanted: np.ndarray, share: np.ndarray, scale: np.ndarray
    ) -> None:
        """Light tails settle on a few episodes and climb to `wanted`: one pass on each rung damps the noise of the
        rung below by more than it adds. Heavy ones must settle on all that are wanted."""
        shrink = np.minimum((3 * share) ** 2, 0.5)
        rungs = np.ceil(np.log(wanted / least) / -np.log(shrink) - 0.2).astype(np.int64) * (share < _LIGHT_SHARE)
        self._settle(rows, np.where(rungs > 0, least, wanted), share, scale)
        for rung in range(rungs.max(initial=0) - 1, -1, -1):
            size, climbing = (wanted * shrink**rung).astype(np.int64), rungs > rung
            self.tail[rows[climbing]] = self._filled(self._pass(rows[climbing], size[climbing]))

    def _filled(self, sums: Sums) -> np.ndarray:
        """V, with the mean of the other states for a state without data."""
        v = sums.v.estimate()
        known = np.isfinite(v)
        mean = np.where(known, v, 0).sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)
        return np.where(known, v, self.guess or mean)

    def _settle(self, rows: np.ndarray, size: np.ndarray, share: np.ndarray, scale: np.ndarray) -> None:
        """Iterate tail <- V to its fixed point, with Anderson's extrapolation from the latest passes."""
        allowed_change = self.tolerance[rows] * scale * np.maximum(1 - share, 0.01) / share
        outputs = residuals = np.empty((len(rows), 0, self.tail.shape[1]))
        for _ in range(_MOST_PASSES):
            if not len(rows):
                return
            sums = self._pass(rows, size)
            v = self._filled(sums)
            residual = (v - self.tail[rows]) * np.sqrt(sums.cut_at / np.maximum(sums.cut_at.sum(1, keepdims=True), 1))
            outputs = np.concatenate([outputs[:, -_MEMORY:], v[:, None]], 1)
            residuals = np.concatenate([residuals[:, -_MEMORY:], residual[:, None]], 1)
            change = np.linalg.norm(residual, axis=1)
            self.tail[rows] = v - _extrapolation(np.diff(outputs, axis=1), np.diff(residuals, axis=1), residual)
            going = change > allowed_change
            rows = rows[going]
            size = size[going]
            allowed_change = allowed_change[going]
            outputs, residuals = outputs[going], residuals[going]
        self.doubtful |= len(rows) > 0


def _extrapolation(output_steps: np.ndarray, residual_steps: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The mix of earlier steps that best cancels the residual. The ridge keeps it finite with no fixed point."""
    gram = residual_steps @ residual_steps.mT
    ridge = 1e-12 * (np.einsum("rii->ri", gram) + (residual**2).sum(1, keepdims=True)) + 1e-300
    mix = np.linalg.solve(gram + ridge[..., None] * np.eye(gram.shape[1]), residual_steps @ residual[..., None])
    return (mix.mT @ output_steps)[:, 0]
