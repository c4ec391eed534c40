"""Standard errors of a quotient of sums, from independent groups of samples."""

import numpy as np

from torchmc.learn.sums import Quotient


class Spread:
    """How groups scatter about the quotient. Sums are taken about a `centre` near it, so that none loses precision."""

    def __init__(self, centre: np.ndarray) -> None:
        self.centre, self.moments = centre, np.zeros((5, *centre.shape))

    def add(self, runs: slice, groups: Quotient) -> np.ndarray:
        """Take in groups, listed run after run. Gives how far each lies from the centre."""
        centre = self.centre[runs, None]
        total, weight = (table.reshape(len(centre), -1, *centre.shape[2:]) for table in groups)
        off = total - centre * weight
        for moment, term in zip(self.moments, (weight, weight**2, off, off * weight, off**2)):
            moment[runs] += term.sum(1)
        return off

    def estimate(self) -> np.ndarray:
        return self.centre + Quotient(self.moments[2], self.moments[0]).estimate()

    def stderr(self) -> np.ndarray:
        """NaN where nearly all the weight lies in one group."""
        weight, squared_weight, off, cross, squares = self.moments
        with np.errstate(all="ignore"):
            shift, effective = off / weight, weight**2 / squared_weight
            scatter = np.maximum(squares - 2 * shift * cross + shift**2 * squared_weight, 0)
            return np.where(effective > 1.5, np.sqrt(scatter * effective / (effective - 1)) / weight, np.nan)
