"""From Hydra's jobs and sweeps to ours."""

import itertools
import math
import shutil
import sys
import uuid
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Transformer
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from torchmc.app import command, folders, outputs, plans, summaries
from torchmc.app.jobs import Job, check_top_level, current_job, key_of, plain, stay_put
from torchmc.app.running import record_failure, run_jobs
from torchmc.app.studies import Study
from torchmc.errors import InputError, check_count

MOST_JOBS = 100_000
_TASKS = ".tasks"  # where the launcher makes a folder for each of its tasks


class SweepFolder(Callback):
    """Claims a sweep's folder and remembers it, whichever sweeper runs."""

    path: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            if config.resume:
                raise InputError(
                    f"To resume a sweep, leave out -m and its settings: python -m torchmc.train resume={config.resume}"
                )
            folders.claim(
                path := Path(config.hydra.sweep.dir).resolve(),
                folders.SWEEP,
                {"overrides": OmegaConf.to_container(config.hydra.overrides.task)},
            )
        except InputError as error:
            sys.exit(f"Error: {error}")  # Hydra would turn an exception here into a warning
        SweepFolder.path = path

    @classmethod
    def conclude(cls) -> None:
        if cls.path:
            study = Study.read(cls.path)
            print(summaries.sweep(study))
            if study.failures:
                sys.exit(1)


def run_hydra_job(config: DictConfig) -> float:
    """One job as Hydra gives it: a plain run, a resumed run or sweep, or a job of another sweeper."""
    job, hydra = current_job(config), HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        results = run_jobs([job], record_failure)
        return outputs.score(results[0]) if results and "metric" in results[0] else math.nan
    check_top_level(job, "train")
    if job.config["resume"]:
        source = Path(str(job.config["resume"]))
        if (source / folders.SWEEP).exists():
            SweepFolder.path = source
            run_jobs(
                [plans.resumed(job, folder, folder) for folder in folders.job_folders(source, folders.JOB)],
                record_failure,
            )
            return math.nan
        elsewhere = "hydra.run.dir" in map(key_of, hydra.overrides.hydra)
        job = plans.resumed(job, source, job.folder if elsewhere else source)
    (result,) = run_jobs([job])
    print(summaries.run(result, job.folder))
    return outputs.score(result) if "metric" in result else math.nan


class _Setting(NamedTuple):
    text: str
    number: float | None  # if it only changes a number, and so needs no composing


def sweep(context: Any, config: DictConfig, arguments: list[str], max_jobs: int) -> None:
    """The batched sweeper. Each of the launcher's tasks is a batch of jobs."""
    batches = defaultdict(list)
    size = check_count("hydra.sweeper.max_jobs", max_jobs)
    for job in _jobs(context.config_loader, config, arguments):
        batches[plans.launch_key(job.config)].append(job)
        folders.claim(job.folder, folders.JOB, folders.describe(job))  # so that a resumed sweep finds jobs not begun
    tasks = [jobs[first : first + size] for jobs in batches.values() for first in range(0, len(jobs), size)]
    launcher = Plugins.instance().instantiate_launcher(context, partial(_run_task, tasks), config)
    root = Path(config.hydra.sweep.dir).resolve()
    place = f"hydra.sweep.dir={command.quote(str(root))}"
    try:
        for done in launcher.launch([[place, f"hydra.sweep.subdir={_TASKS}/{i}"] for i in range(len(tasks))], 0):
            done.return_value  # noqa: B018  (reading it raises whatever the task did)
    finally:
        shutil.rmtree(root / _TASKS, ignore_errors=True)


def _run_task(tasks: list[list[Job]], config: DictConfig) -> None:
    stay_put()
    run_jobs(tasks[HydraConfig.get().job.num], record_failure)


def _jobs(loader: Any, config: DictConfig, arguments: list[str]) -> list[Job]:
    """Composing takes 100 ms, so it is done once for all the jobs that differ only in numbers."""
    axes = {o.get_key_element(): _settings(o) for o in OverridesParser.create(loader).parse_overrides(arguments)}
    check_count("The number of jobs", math.prod(map(len, axes.values())), high=MOST_JOBS)
    composed: dict[tuple, DictConfig] = {}
    asks_hydra: dict[tuple, bool] = {}  # as by ${hydra:job.num}, which costs a copy of its config for each job
    jobs = []
    owner = uuid.uuid4().hex
    root = Path(config.hydra.sweep.dir).resolve()
    for number, settings in enumerate(itertools.product(*axes.values())):
        overrides = [setting.text for setting in settings]
        shape = tuple(s.text for s in settings if s.number is None)
        if shape not in composed:
            try:
                composed[shape] = loader.load_sweep_config(config, overrides)
            except Exception as error:  # a mistake in a YAML file can surface as almost any
                raise InputError(f"In the job {' '.join(overrides)}: {command.explain(error)}") from None
            asks_hydra[shape] = "${hydra:" in str(OmegaConf.to_container(composed[shape]))
        own = composed[shape]
        for key, setting in zip(axes, settings):
            if setting.number is not None:
                OmegaConf.update(own, key, setting.number)
        with read_write(own.hydra), open_dict(own.hydra):
            own.hydra.job.num = own.hydra.job.id = number
            own.hydra.job.override_dirname = _dirname(overrides, config.hydra.job.config.override_dirname)
        if asks_hydra[shape]:
            HydraConfig.instance().set_config(own)
        jobs.append(Job(plain(own), overrides, root / str(own.hydra.sweep.subdir), owner))
    if len({job.folder for job in jobs}) < len(jobs):
        raise InputError("hydra.sweep.subdir gives two jobs the same folder. Make it depend on every swept key.")
    return jobs


def _dirname(overrides: list[str], form: DictConfig) -> str:
    kept = sorted(override for override in overrides if key_of(override) not in form.exclude_keys)
    return form.item_sep.join(kept).replace("=", form.kv_sep)


def _settings(override: Any) -> list[_Setting]:
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [_Setting(override.input_line, None)]
    if not override.is_discrete_sweep():
        raise InputError(
            f"{override.input_line} is not a list of values. Use a,b,c or range(...), or an optimising sweeper."
        )
    values = list(itertools.islice(override.sweep_iterator(), MOST_JOBS + 1))
    numeric = key == override.key_or_group and all(type(value) in (int, float) for value in values)
    return [_Setting(f"{key}={Transformer.str(value)}", value if numeric else None) for value in values]
