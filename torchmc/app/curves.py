"""Curves over several runs, kept as each point's mean and spread so that jobs can be pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Mean(NamedTuple):
    """Over runs. It is NaN if any run's number is."""

    mean: Any
    sd: Any
    runs: int

    @classmethod
    def of(cls, values: Any) -> "Mean":
        values = np.asarray(values, float).ravel()
        return cls(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else 0.0, len(values))

    @classmethod
    def pooled(cls, parts: Sequence["Mean"]) -> "Mean":
        runs = sum(part.runs for part in parts)
        mean = sum(part.runs * part.mean for part in parts) / runs
        squares = sum((part.runs - 1) * part.sd**2 + part.runs * (part.mean - mean) ** 2 for part in parts)
        return cls(mean, np.sqrt(squares / max(1, runs - 1)), runs)

    @property
    def band(self) -> tuple[Any, Any]:
        """The 95% interval of the mean; NaN for one run."""
        from scipy.special import stdtrit

        half = stdtrit(self.runs - 1, 0.975) * self.sd / math.sqrt(self.runs)
        return self.mean - half, self.mean + half


@dataclass
class Curves:
    runs: int
    axis: str = "episodes"
    x: list[int] = field(default_factory=list)
    mean: dict[str, list] = field(default_factory=dict)
    sd: dict[str, list] = field(default_factory=dict)

    def add(self, x: int, values: dict[str, Any]) -> None:
        """A point: for each curve, every run's number."""
        self.x.append(x)
        for name, numbers in values.items():
            point = Mean.of(numbers)
            self.mean.setdefault(name, []).append(point.mean)
            self.sd.setdefault(name, []).append(point.sd)

    def __getitem__(self, name: str) -> Mean:
        return Mean(np.array(self.mean[name], float), np.array(self.sd[name], float), self.runs)
