"""Running training jobs, together where they can share a launch."""

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torchmc.app import folders, plans, presets, single, training
from torchmc.app.jobs import Job, check_top_level
from torchmc.errors import InputError


def run_jobs(jobs: list[Job], on_failure: Callable[[Job, InputError], None] | None = None) -> list[dict[str, Any]]:
    """Gives the results of those that finish. Without `on_failure`, the first bad job raises."""
    results: list[dict[str, Any]] = []
    batches: dict[tuple, list[plans.Plan]] = defaultdict(list)

    def attempt(concerned: list[Job], work: Callable, *arguments: Any) -> Any:
        try:
            return work(*arguments)
        except InputError as error:
            if on_failure is None:
                raise
            for job in concerned:
                on_failure(job, error)

    def start(job: Job) -> None:
        check_top_level(job, "train")
        if job.config["experiment_name"]:
            from torchmc.app.experiments import run_experiment

            return results.append(run_experiment(job))
        plan = plans.make_plan(job)
        if plan.name == "predict" or plan.name in presets.PLANNERS:
            return results.append((single.run_prediction if plan.name == "predict" else single.run_planner)(plan))
        training.member(plan)  # a bad option must fail its own job, and not the batch
        progress = plan.checkpoint and (plan.checkpoint["episodes"], *plan.checkpoint["curves"]["x"])
        batches[plans.launch_key(job.config), progress].append(plan)

    presets.forget_env()
    for job in jobs:
        attempt([job], start, job)
    for batch in batches.values():
        results += attempt([plan.job for plan in batch], lambda batch: training.Training(batch).run(), batch) or []
    return results


def record_failure(job: Job, error: InputError) -> None:
    """In a sweep: say so now, and leave a note for the summary, which may be made on another machine."""
    print(f"Job {job.folder.name} ({' '.join(job.overrides)}) failed: {error}", file=sys.stderr)
    job.folder.mkdir(parents=True, exist_ok=True)
    folders.write_json(job.folder / folders.FAILURE, {"overrides": job.overrides, "error": str(error)})
