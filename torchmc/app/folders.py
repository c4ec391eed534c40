"""A job's folder: claiming it, and the JSON files in it."""

import json
import math
import os
from pathlib import Path
from typing import Any

import yaml

from torchmc import storage
from torchmc.app.jobs import Job
from torchmc.errors import InputError

JOB = "job.json"
RESULT = "result.json"
FAILURE = "failure.json"
SWEEP = "sweep.json"


def check_unused(folder: Path) -> None:
    if any((folder / name).exists() for name in (JOB, RESULT, SWEEP)):
        raise _in_use(folder)


def claim(folder: Path, name: str, contents: dict[str, Any]) -> None:
    """Take a folder by being the one to create its first file, which settles a race between two jobs."""
    check_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(exist_ok=False)
    except FileExistsError:
        raise _in_use(folder) from None
    except OSError as error:
        key = "hydra.sweep.dir" if name == SWEEP else "hydra.run.dir"
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another with {key}=FOLDER.") from None
    (folder / FAILURE).unlink(missing_ok=True)
    try:
        write_json(folder / name, contents)
    except InputError:
        (folder / name).unlink()  # an empty one would bar the folder for good
        raise


def describe(job: Job, **more: Any) -> dict[str, Any]:
    return {"config": job.config, "overrides": job.overrides, "owner": job.owner, **more}


def write_config(job: Job) -> None:
    """Where Hydra's users look for it."""
    (job.folder / ".hydra").mkdir(exist_ok=True)
    for name, contents in ("config", job.config), ("overrides", job.overrides):
        with storage.replacing(job.folder / ".hydra" / f"{name}.yaml") as temporary:
            temporary.write_text(as_yaml(contents), "utf-8")


def as_yaml(contents: Any) -> str:
    return yaml.dump(
        contents, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False, allow_unicode=True
    )


def write_result(job: Job, kind: str, result: dict[str, Any]) -> dict[str, Any]:
    if (job.folder / RESULT).exists() or not (job.folder / ".hydra" / "config.yaml").exists():
        write_config(job)
    return write_json(job.folder / RESULT, {"kind": kind, **result, "overrides": job.overrides, "config": job.config})


def write_json(path: Path, contents: dict[str, Any]) -> dict[str, Any]:
    """Strict JSON, a key to a line, with null for a number that is undefined or out of range. Gives what it wrote."""
    contents = _strict({"format": storage.FORMAT, **contents})
    lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in contents.items())
    with storage.replacing(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return contents


def read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except ValueError:
        contents = None
    if isinstance(contents, dict):
        storage.check_format(contents.get("format"), path)
    if not isinstance(contents, dict) or "overrides" not in contents:  # every kind has them
        raise InputError(f"{path} is damaged. Restore it from a copy, or run again.")
    return contents


def job_folders(sweep: Path, marker: str) -> list[Path]:
    """Those under a sweep's folder that hold the given file, in the order of their numbers."""
    return sorted((path.parent for path in sweep.rglob(marker)), key=lambda folder: (len(str(folder)), str(folder)))


def shown(folder: Path) -> str:
    """Short, if it is under the working directory."""
    inside = folder.resolve().is_relative_to(Path.cwd())
    return os.path.relpath(folder) if inside else str(folder)


def _in_use(folder: Path) -> InputError:
    remedy = f"Choose another folder; or, if it is one of train's, continue it with resume={shown(folder)}."
    return InputError(f"{shown(folder)} already holds a run. {remedy}")


def _strict(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
