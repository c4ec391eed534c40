"""A job as a plain record, taken from Hydra's config."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from torchmc.errors import InputError, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = str(_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf")  # a wheel; a checkout


@dataclass
class Job:
    config: dict[str, Any]
    overrides: list[str]
    folder: Path
    owner: str | None = None  # the same for each attempt at a job that a cluster may start again


def stay_put() -> None:
    """Undo `hydra.job.chdir`. A job writes to its folder by name, and its inputs are relative to where it began."""
    if HydraConfig.get().job.chdir:
        os.chdir(HydraConfig.get().runtime.cwd)


def current_job(config: DictConfig) -> Job:
    stay_put()
    hydra = HydraConfig.get()
    slurm_id = os.environ.get("SLURM_JOB_ID") if hydra.mode == RunMode.MULTIRUN else None
    owner = slurm_id and f"slurm {slurm_id} {hydra.job.num}"
    folder = Path(hydra.runtime.output_dir)
    try:
        return Job(plain(config), list(hydra.overrides.task), folder, owner)
    finally:
        # Hydra has made the folder. It is made again once the input has passed its checks.
        if folder.is_dir() and not any(folder.iterdir()) and folder.resolve() != Path.cwd():
            folder.rmdir()


def plain(config: DictConfig) -> dict[str, Any]:
    """With interpolations resolved, since each read of an OmegaConf node is slow."""

    def resolved(value: Any) -> Any:
        return (
            OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value
        )

    try:
        return {str(key): resolved(config[key]) for key in config if key != "hydra"}
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} is required. Add {error.full_key}=... to the command.") from None


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def check_top_level(job: Job, command: str) -> None:
    """Hydra lets `+key=value` add any key, and one that nothing reads would pass for a setting."""
    known = _top_level_keys(command)
    for key in (key_of(override).partition(".")[0] for override in job.overrides):
        if key in job.config and key not in known and not any("${" + key in other for other in job.overrides):
            nested = [f"{group}.{key}" for group in known if key in _as_mapping(job.config.get(group))]
            hint = f" Did you mean {nested[0]}?" if nested else suggestion(key, known)
            raise InputError(f"{key} is not a key of this config, so it would have no effect.{hint}")
    for group in {"env", "algo"} & set(known):
        if "name" not in _as_mapping(job.config.get(group)):
            like = "grid" if group == "env" else "onpolicy"
            raise InputError(f"The {group} config must build on another: begin it with `defaults: [{like}, _self_]`.")
    if missing := [key for key in known if key not in job.config]:
        raise InputError(f"The config lacks {missing[0]}. Set it, or leave it at its default, but do not remove it.")


def _as_mapping(value: Any) -> dict:
    return value if isinstance(value, dict) else {}


@cache
def _top_level_keys(command: str) -> list[str]:
    own = [str(key) for key in OmegaConf.load(Path(CONF) / f"{command}.yaml") if key not in ("defaults", "hydra")]
    return [*own, "env", "algo"] if command == "train" else own
