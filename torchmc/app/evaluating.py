"""The evaluate command's job."""

from pathlib import Path
from typing import Any

import numpy as np

from torchmc import tables
from torchmc.app import folders, summaries
from torchmc.app.jobs import Job, check_top_level
from torchmc.episodes import Episodes
from torchmc.errors import InputError
from torchmc.learn.prediction import predict
from torchmc.offline.estimate import Estimate, estimate, rank
from torchmc.offline.logged import check_gamma
from torchmc.saved import Policy

_FOR_READING = "names", "rewards", "one_step", "files", "decimal", "encoding"
_FOR_ESTIMATING = "returns", "interval", "level", "cut"


def run(job: Job) -> None:
    check_top_level(job, "evaluate")
    folders.check_unused(job.folder)
    config = job.config
    gamma = check_gamma(config["gamma"])
    columns = {role: name for role, name in config["columns"].items() if name is not None}
    targets = {name: _policy(name, config, columns) for name in _texts(config["target"])} or {"target_prob": None}
    log = Episodes.read(_texts(config["log"]), columns=columns, **{key: config[key] for key in _FOR_READING})
    behavior = _policy(config["behavior"], config, columns)
    options = {"gamma": gamma, "behavior": behavior} | {key: config[key] for key in _FOR_ESTIMATING}
    if len(targets) > 1:
        found = rank(log, targets, **options)
    else:
        found = {name: estimate(log, policy, **options) for name, policy in targets.items()}
    name, best = next(iter(found.items()))
    cut = "terminal" if best.horizon or config["cut"] == "terminal" else "bootstrap"
    by_state = _by_state(log[~log.unfinished] if best.set_aside else log, targets[name], behavior, gamma, cut)

    folders.claim(job.folder, folders.JOB, folders.describe(job))
    for file_name, table in by_state.items():
        tables.write(job.folder / file_name, table)
    result = as_result(best) | {"target": name, "gamma": gamma}
    result["ranking"] = [_ranked(*item) for item in found.items()] if len(found) > 1 else []
    print(summaries.evaluation(folders.write_result(job, "evaluate", result), job.folder))


def as_result(found: Estimate) -> dict[str, Any]:
    """As `result.json` has it."""
    decades = found.log_weights.numpy() / np.log(10)
    counts, edges = np.histogram(decades[np.isfinite(decades)].round(9), 30)
    return {name: value for name, value in vars(found).items() if name not in ("stderrs", "log_weights", "gain")} | {
        "estimates": {name: {"value": value, "stderr": found.stderrs[name]} for name, value in found.estimates.items()},
        "notes": found.notes,
        "weights": {"log10_edges": edges, "counts": counts, "zeros": int(np.isinf(decades).sum())},
    }


def _texts(value: Any) -> list[str]:
    return [] if value is None else [str(item) for item in (value if isinstance(value, list) else [value])]


def _policy(name: Any, config: dict[str, Any], columns: dict[str, Any]) -> Any:
    """A policy file may name its state and action columns plainly, or as the log does."""
    if name is None or name in ("uniform", "counts"):
        return name
    if not Path(str(name)).exists():
        raise InputError(f"There is no policy file or run folder {name}.")
    dialect = {key: config[key] for key in ("decimal", "encoding")}
    try:
        return Policy.load(str(name), **dialect)
    except tables.MissingColumn:
        as_in_log = {role: columns[role] for role in ("state", "action") if role in columns}
        return Policy.load(str(name), columns=as_in_log, **dialect)


def _ranked(name: str, found: Estimate) -> dict[str, Any]:
    gain = dict(zip(("gain", "gain_low", "gain_high"), found.gain or [None] * 3))
    return {"target": name, "value": found.value, "low": found.low, "high": found.high, **gain, "ess": found.ess}


def _by_state(log: Episodes, target: Any, behavior: Any, gamma: float, cut: str) -> dict[str, dict[str, Any]]:
    """Every-visit weighted estimates. A pair that was never logged has no row."""
    found = predict(log, target, behavior, gamma=gamma, cut=cut)
    count = found.count[0].numpy()
    (state, action), seen = count.nonzero(), np.flatnonzero(count.any(1))
    of_states = {"v": found.v[0, seen], "stderr": found.v_stderr[0, seen], "count": count.sum(1)[seen]}
    of_pairs = {"q": found.q[0, state, action], "stderr": found.stderr[0, state, action], "count": count[state, action]}
    return {
        "states.csv": {"state": tables.Coded(seen, log.states), **of_states},
        "pairs.csv": {
            "state": tables.Coded(state, log.states),
            "action": tables.Coded(action, log.actions),
            **of_pairs,
        },
    }
