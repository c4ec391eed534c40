"""Intervals for E[w g], from episodes' weights w and returns g, which use the knowledge that E[w] = 1.

Weight that the log has missed may earn any return within `bounds`, and that is what keeps them honest when weights
are heavy-tailed.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from torchmc.errors import check_number

_LARGEST_LOG_WEIGHT = 200.0  # to the likelihood, a larger weight is no different from an infinite one


def check_level(level: float) -> float:
    return check_number("level", level, 0.5, 0.9999)


def critical_value(level: float) -> float:
    """Half the width of a normal interval, in standard errors."""
    return NormalDist().inv_cdf((1 + check_level(level)) / 2)


class Likelihood:
    """Empirical likelihood: v is plausible if max_(b, t) SUM log(1 + b (w - 1) + t (w g - v)) is near its least."""

    def __init__(self, log_weight: np.ndarray, returns: np.ndarray, bounds: tuple[float, float]) -> None:
        self.low, self.span = bounds[0], bounds[1] - bounds[0]
        self.w = np.exp(log_weight.clip(max=_LARGEST_LOG_WEIGHT))
        self.g = (returns - self.low) / (self.span or 1)
        tilt = _tilt(self.w)
        self.peak = np.log(tilted := 1 - tilt + tilt * self.w).sum()
        self._chance = 1 / (len(self.w) * tilted)
        share = np.exp(log_weight - log_weight.max()) if self.w.any() or np.isfinite(log_weight.max()) else self.w + 1
        earned = self._chance * self.w
        missed = max(0.0, 1 - self._chance @ self.w)
        weighted = share @ self.g / share.sum()
        # Whether the log refutes E[w] = 1. Chance seldom takes the peak past 8, nor rounding the mean past 1.01.
        self.too_heavy = bool(self.peak > 8 and self.w.mean() > 1.01)
        self._best = float(np.clip(weighted if self.too_heavy else earned @ self.g + missed * weighted, 0, 1))

    @property
    def value(self) -> float:
        """The most likely value, with missed weight earning the weighted mean return."""
        return self.low + self.span * self._best

    def interval(self, level: float) -> tuple[float, float]:
        def walls(v: float) -> list[list[float]]:  # a weight without bound at either end of the returns; a weight of 0
            return [[0, 1, 0], [0, 1, 1], [1, -1, -v]]

        low, high = self._search(self.w * self.g, walls, self._best, 0.0, level)
        return self.low + self.span * low, self.low + self.span * high

    def gain(self, level: float) -> tuple[float, float, float]:
        """E[w g] - E[g], the gain over the logged policy, with its interval. Pairing makes that narrower."""

        def walls(v: float) -> list[list[float]]:
            return [[0, 1, 0], [0, 1, 1], [1, -1, -v], [1, -1, -1 - v]]

        best = self._best - (self._chance @ self.g + (1 - self._chance.sum()) * self.g.mean())
        low, high = self._search((self.w - 1) * self.g, walls, best, -1.0, level)
        return self.span * round(best, 12), self.span * low, self.span * high

    def bound(self, level: float) -> tuple[float, float]:
        """An interval that holds at any sample size, by betting against each value with a fixed mix of stakes."""
        from scipy.optimize import brentq
        from scipy.special import logsumexp

        stakes = 0.99 * 0.5 ** np.arange(np.log2(len(self.w)) // 2 + 6)

        def least_mean(x: np.ndarray) -> float:
            def excess(v: float) -> float:
                wealth = [np.log1p(stake * (x / v - 1)).sum() for stake in stakes]
                return logsumexp(wealth) - np.log(len(stakes) * 2 / (1 - level))

            return 0.0 if excess(1e-12) < 0 else 1.0 if excess(1.0) > 0 else brentq(excess, 1e-12, 1.0, xtol=1e-9)

        low = min(least_mean(self.w * self.g), self._best)
        high = max(1 - least_mean(self.w * (1 - self.g)), self._best)
        return self.low + self.span * low, self.low + self.span * high

    def _search(self, x: np.ndarray, walls: Callable, best: float, least: float, level: float) -> tuple[float, float]:
        from scipy.optimize import brentq

        critical, terms = critical_value(level), np.stack([self.w - 1, x])

        def excess(v: float) -> float:
            terms[1] = x - v
            return np.sqrt(2 * max(0.0, _maximum(terms, np.array(walls(v))) - self.peak)) - critical

        def end(edge: float) -> float:
            # Step out from the best value, so that the search spends no time far from the answer.
            inside = best
            stride = max(x.std() / np.sqrt(len(x)), 1e-4) * np.sign(edge - best)
            while abs(edge - inside) > 2e-9:
                fits = abs(2.5 * stride) < abs(edge - inside) - 1e-9
                outside = inside + 2.5 * stride if fits else edge - 1e-9 * np.sign(stride)
                if excess(outside) > 0:
                    return inside if inside == best and excess(best) > 0 else brentq(excess, inside, outside, xtol=1e-8)
                inside, stride = outside, 3 * stride
            return edge

        return end(least), end(1.0)


def _tilt(w: np.ndarray) -> float:
    """The b in [0, 1] that maximises SUM log(1 + b (w - 1))."""
    from scipy.optimize import brentq

    def slope(b: float) -> float:
        return ((w - 1) / (1 - b + b * w)).sum()

    top = 1 - 1e-12
    return 0.0 if slope(0) <= 0 else top if slope(top) >= 0 else brentq(slope, 0, top, xtol=1e-14)


def _maximum(terms: np.ndarray, walls: np.ndarray) -> float:
    """max SUM log(1 + theta . terms) where walls @ (1, theta) >= 0: Newton's method behind a fading barrier."""
    # What is kept is each logarithm's argument, updated by a factor, so that rounding cannot take one to 0.
    slopes = walls[:, 1:].T
    inside, slack = 1 + 0.5 * terms[0], walls[:, 0] + 0.5 * slopes[0]
    for barrier in 1.0, 1e-2, 1e-4, 1e-7:
        for _ in range(100):
            scaled, pushed = terms / inside, slopes / slack
            gradient = scaled.sum(1) + barrier * pushed.sum(1)
            step = np.linalg.lstsq(scaled @ scaled.T + barrier * pushed @ pushed.T, gradient, rcond=1e-15)[0]
            if (promise := gradient @ step) < max(0.1 * barrier, 1e-7):
                break
            along, toward = step @ scaled, step @ pushed
            size = min(1.0, 0.98 / max(-toward.min(), -along.min(), 1e-9))
            while size > 1e-12:
                if np.log1p(size * along).sum() + barrier * np.log1p(size * toward).sum() >= 0.1 * size * promise:
                    break
                size /= 2
            inside = inside * (1 + size * along)
            slack = slack * (1 + size * toward)
    return np.log(inside).sum()
