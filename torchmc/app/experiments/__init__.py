"""The books' figures. Each experiment gives a title, a figure, and a table of our numbers beside the reference."""

import inspect
import time
from collections.abc import Callable
from typing import Any

from torchmc import storage, tables
from torchmc.app import folders
from torchmc.app.experiments import blackjack, examples, li
from torchmc.app.jobs import Job, key_of
from torchmc.app.reports import as_columns
from torchmc.errors import InputError, check_choice, check_count

EXPERIMENTS: dict[str, Callable] = {
    "li_study": li.study,
    "blackjack_values": blackjack.values,
    "blackjack_policy": blackjack.policy,
    "blackjack_offpolicy": blackjack.offpolicy,
    "infinite_variance": examples.infinite_variance,
    "racetrack": examples.racetrack,
}


def run_experiment(job: Job) -> dict[str, Any]:
    name = job.config["experiment_name"]
    check_choice("experiment", name, EXPERIMENTS)
    folders.check_unused(job.folder)
    sizes = [key for key in ("episodes", "runs") if key in inspect.signature(EXPERIMENTS[name]).parameters]
    common = {key: job.config[key] for key in ("seed", "device", "engine")}
    if idle := [key for key in map(key_of, job.overrides) if key not in (*sizes, *common, "experiment")]:
        raise InputError(f"experiment={name} fixes {idle[0]}. It takes only: {', '.join([*sizes, *common])}.")
    started = time.perf_counter()
    title, figure, rows = EXPERIMENTS[name](**{key: check_count(key, job.config[key]) for key in sizes}, **common)
    table = {key: [row[key] for row in rows] for key in rows[0]}
    folders.claim(job.folder, folders.JOB, folders.describe(job))
    with storage.replacing(job.folder / "figure.png") as temporary:
        figure.savefig(temporary)
    tables.write(job.folder / "table.csv", as_columns(table))
    return folders.write_result(
        job, "experiment", {"title": title, "table": table, "seconds": time.perf_counter() - started}
    )
