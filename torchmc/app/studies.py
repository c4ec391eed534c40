"""A sweep's results, with the jobs that differ only in their seeds pooled."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from torchmc.app import folders
from torchmc.app.curves import Curves, Mean
from torchmc.app.jobs import key_of

METRICS = {"greedy_value": "Value of the greedy policy", "v_error": "RMS error of V", "estimate": "Estimated value"}


@dataclass
class Variant:
    settings: dict[str, str]  # the swept keys, but for the seed
    results: list[dict[str, Any]]

    @property
    def label(self) -> str:
        return (
            " ".join(f"{key.removeprefix('algo.')}={value}" for key, value in self.settings.items())
            or self.results[0]["algo"]
        )

    @property
    def metric(self) -> str:
        return self.results[0]["metric"]

    @property
    def score(self) -> Mean:
        return Mean.of([value for result in self.results for value in result[self.metric]])

    def curve(self, name: str) -> tuple[list[int], Mean]:
        """Over the jobs that have the same points as the first: a resumed job's may differ."""
        curves = [Curves(**result["curves"]) for result in self.results]
        return curves[0].x, Mean.pooled([each[name] for each in curves if each.x == curves[0].x])


@dataclass
class Study:
    folder: Path
    variants: list[Variant]  # best first
    failures: list[tuple[str, str]]  # the job, and what went wrong
    finished: int  # jobs, also those with no score, such as experiments

    @classmethod
    def read(cls, folder: str | Path) -> "Study":
        """From the folder of a sweep, or of one run."""
        folder = Path(folder)
        done = folders.job_folders(folder, folders.RESULT)
        results = [result for job in done if (result := folders.read_json(job / folders.RESULT))["kind"] == "train"]
        given = [{key_of(o): o.partition("=")[2].strip("'\"") for o in result["overrides"]} for result in results]
        swept = [
            key
            for key in dict.fromkeys(k for g in given for k in g)
            if key not in ("seed", "runs") and len({g.get(key) for g in given}) > 1
        ]
        pooled: dict[tuple, dict[int, dict]] = defaultdict(dict)
        # Jobs with one seed share their runs, so only the one with the most is counted.
        for result, settings in sorted(zip(results, given), key=lambda job: job[0]["curves"]["runs"]):
            pooled[tuple(settings.get(key, "default") for key in swept)][result["config"]["seed"]] = result
        variants = [Variant(dict(zip(swept, values)), list(same.values())) for values, same in pooled.items()]
        variants.sort(
            key=lambda v: (
                v.metric,
                np.nan_to_num(v.score.mean if v.metric == "v_error" else -v.score.mean, nan=np.inf),
            )
        )
        failures = []
        for job in dict.fromkeys(
            folders.job_folders(folder, folders.FAILURE) + folders.job_folders(folder, folders.JOB)
        ):
            if not (job / folders.RESULT).exists():
                note = folders.read_json(job / (folders.FAILURE if (job / folders.FAILURE).exists() else folders.JOB))
                failures.append(
                    (f"{job.name} ({' '.join(note['overrides'])})", note.get("error", "It has not finished."))
                )
        return cls(folder, variants, failures, len(done))

    @property
    def swept(self) -> list[str]:
        return list(self.variants[0].settings)

    @property
    def optimum(self) -> float | None:
        """What the scores should reach, if that is the same for all."""
        results = [result for variant in self.variants for result in variant.results]
        values = {result["optimal_value"] if result["metric"] == "greedy_value" else None for result in results}
        return values.pop() if len(values) == 1 else None

    def table(self) -> dict[str, list]:
        scores = [variant.score for variant in self.variants]
        settings = {key: [variant.settings[key] for variant in self.variants] for key in self.swept}
        numbers = {
            "mean": [s.mean for s in scores],
            "low": [s.band[0] for s in scores],
            "high": [s.band[1] for s in scores],
        }
        return {
            "rank": list(range(1, len(scores) + 1)),
            **settings,
            "metric": [v.metric for v in self.variants],
            **numbers,
            "runs": [s.runs for s in scores],
        }
