"""A training job with its config checked, its environment built, and what it resumes from loaded."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchmc import storage
from torchmc.app import folders, presets
from torchmc.app.jobs import Job, key_of
from torchmc.engines.sampler import check_seed
from torchmc.errors import InputError, check_choice, check_count, check_number
from torchmc.learn.control import DEFAULT_EPISODES
from torchmc.learn.options import MOST_RUNS, PER_RUN, PRESETS
from torchmc.mdp import MDP
from torchmc.simulator import Simulator

CHECKPOINT = "checkpoint.pt"
_MAY_CHANGE = ("episodes", "device", "engine", "curve_points", "checkpoint_seconds", "resume")
_DEFAULT_RUNS = 8
_PAIRS_FOR_ONE_RUN = 2_000_000  # above this, eight runs would take gigabytes
_SIMULATOR_EPISODES = 200_000


@dataclass
class Plan:
    job: Job
    env: MDP | Simulator
    fingerprint: str
    name: str  # of the algorithm
    options: dict[str, Any]
    episodes: int
    runs: int
    checkpoint: dict[str, Any] | None
    has_folder: bool

    def take_folder(self) -> None:
        described = folders.describe(self.job, model=self.fingerprint)
        if self.has_folder:
            folders.write_json(self.job.folder / folders.JOB, described)
        else:
            folders.claim(self.job.folder, folders.JOB, described)
        if not (self.job.folder / folders.RESULT).exists():  # an earlier result keeps its config until it is replaced
            folders.write_config(self.job)


def make_plan(job: Job) -> Plan:
    """Writes nothing."""
    source = Path(job.config["resume"]) if job.config["resume"] else job.folder if _is_another_attempt(job) else None
    has_folder = source is not None and source.resolve() == job.folder.resolve()
    if not has_folder:
        folders.check_unused(job.folder)
    config, options = job.config, dict(job.config["algo"])
    name = options.pop("name", None)
    check_choice("algo.name", name, [*PRESETS, "predict", *presets.PLANNERS])
    check_seed(config["seed"])
    check_count("curve_points", config["curve_points"], high=10_000)
    check_number("checkpoint_seconds", config["checkpoint_seconds"], 0)
    env = presets.make_env(config)
    tabled, fingerprint = isinstance(env, MDP), env.fingerprint()
    default_episodes = config["env"].get("episodes", DEFAULT_EPISODES) if tabled else _SIMULATOR_EPISODES
    episodes = check_count("episodes", default_episodes if config["episodes"] is None else config["episodes"])
    default_runs = _DEFAULT_RUNS if tabled and env.allowed.numel() <= _PAIRS_FOR_ONE_RUN else 1
    runs = check_count("runs", default_runs if config["runs"] is None else config["runs"], high=MOST_RUNS)
    checkpoint = None if source is None else _checkpoint(source, config, fingerprint, episodes)
    return Plan(job, env, fingerprint, name, options, episodes, runs, checkpoint, has_folder)


def resumed(job: Job, source: Path, folder: Path) -> Job:
    """The job that `source` holds, with whatever this command changes, to be continued in `folder`."""
    if not (source / folders.JOB).is_file():
        raise InputError(f"There is no run to resume in {source}. Give the folder that the run printed, or start anew.")
    stored = folders.read_json(source / folders.JOB)
    config = stored.get("config", {})
    given = [key_of(override) for override in job.overrides]
    if set(config) != set(job.config) or config["experiment_name"]:
        raise InputError(f"{source} does not hold a training run, so there is nothing to resume.")
    for key in given:
        path = [*key.split("."), *["name"] * (key in ("env", "algo"))]
        if key not in _MAY_CHANGE and (was := _look_up(config, path)) != (now := _look_up(job.config, path)):
            raise InputError(
                f"The run in {source} has {'.'.join(path)}={was}, so it cannot go on with {now}. Only "
                f"{', '.join(_MAY_CHANGE[:-1])} can change; for anything else, start a new run."
            )
    if ":" in str(config["env"].get("id", "")) and "env.id" not in given:
        raise InputError(
            f"That run's environment imports a module. To allow it, add env=gymnasium env.id={config['env']['id']}"
        )
    changed = {key: job.config[key] for key in given if key in _MAY_CHANGE}
    overrides = [o for o in stored["overrides"] if key_of(o) not in changed] + [
        o for o in job.overrides if key_of(o) in _MAY_CHANGE[:-1]
    ]
    return replace(job, config=config | changed | {"resume": str(source)}, overrides=overrides, folder=folder)


def launch_key(config: dict[str, Any]) -> str:
    """Equal for jobs whose runs can share a launch."""
    algo = {key: value for key, value in config["algo"].items() if key not in PER_RUN}
    shared = {key: value for key, value in config.items() if key not in ("seed", "runs", "resume")}
    return json.dumps([shared | {"algo": algo}, config["algo"].get("temperature") is None])


def identity(config: dict[str, Any]) -> str:
    """Equal for a job and its continuation."""
    return json.dumps({key: value for key, value in config.items() if key not in _MAY_CHANGE}, sort_keys=True)


def _is_another_attempt(job: Job) -> bool:
    path = job.folder / folders.JOB
    return bool(job.owner) and path.is_file() and folders.read_json(path).get("owner") == job.owner


def _checkpoint(source: Path, config: dict[str, Any], fingerprint: str, episodes: int) -> dict[str, Any] | None:
    """None for a run that stopped before its first, and so begins again."""
    if folders.read_json(source / folders.JOB).get("model", fingerprint) != fingerprint:
        raise InputError(f"The model has changed since the run in {source} began. Restore it, or start a new run.")
    if not (source / CHECKPOINT).exists():
        return None
    checkpoint = storage.load(source / CHECKPOINT, "checkpoint")
    if (checkpoint["model"], checkpoint["identity"]) != (fingerprint, identity(config)):
        raise InputError(
            f"{source / CHECKPOINT} belongs to another run than {folders.JOB} there. Restore the right one."
        )
    if checkpoint["episodes"] > episodes:
        raise InputError(
            f"The run in {source} has played {checkpoint['episodes']:,} episodes. Ask for at least as many."
        )
    return checkpoint


def _look_up(config: Any, path: list[str]) -> Any:
    for key in path:
        config = config.get(key) if isinstance(config, dict) else None
    return config
