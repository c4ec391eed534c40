"""What every command does at its edge: arguments in, plain records on, and errors out without a traceback."""

import atexit
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from torchmc.errors import InputError, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = str(_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf")  # a wheel; a checkout
_DEBUGGING = os.environ.get("HYDRA_FULL_ERROR") == "1"


@dataclass
class Job:
    config: dict[str, Any]
    overrides: list[str]
    folder: Path
    owner: str | None = None  # the same for each attempt at a job that a cluster may start again


def current_job(config: DictConfig) -> Job:
    hydra = HydraConfig.get()
    requeued = hydra.mode.name == "MULTIRUN" and os.environ.get("SLURM_JOB_ID")  # type: ignore[union-attr]
    owner = f"slurm {requeued} {hydra.job.num}" if requeued else None
    folder = Path(hydra.runtime.output_dir)
    try:
        return Job(plain(config), list(hydra.overrides.task), folder, owner)
    finally:
        remove_if_empty(folder)  # it is made again once the input has passed its checks


def plain(config: DictConfig) -> dict[str, Any]:
    """With interpolations resolved, since each read of an OmegaConf node is slow."""
    try:
        values = {key: config[key] for key in config if key != "hydra"}
        return {
            str(key): OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            if OmegaConf.is_config(value)
            else value
            for key, value in values.items()
        }
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} is required. Add {error.full_key}=... to the command.") from None


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()) and folder.resolve() != Path.cwd():
        folder.rmdir()


@contextmanager
def importing() -> Iterator[None]:
    """Importing torch makes a million lasting objects. Keeping the collector off them saves a second a command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


@contextmanager
def as_command() -> Iterator[None]:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra passes errors on to us
    sys.argv[1:] = map(_quoted, sys.argv[1:])
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # arrows and labels, on a console that lacks them
    try:
        with plain_errors():
            yield
    finally:
        os.environ["HYDRA_FULL_ERROR"] = str(int(_DEBUGGING))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with one message. Inside a task function this also keeps Hydra from adding a line of its own."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, HydraException, OmegaConfBaseException, OSError, MemoryError) as error:
        if _DEBUGGING:
            raise
        sys.exit(f"Error: {explain(error)}")


def explain(error: BaseException) -> str:
    text = str(error).partition("Config search path")[0].strip()
    if isinstance(error, MemoryError):
        return f"There is not enough memory. Use fewer runs, or a smaller model or log. {text}"
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return (
            f"There is no {group} called {name}.{suggestion(name, error.options)} Choose from: "
            f"{', '.join(error.options)}."
        )
    if unknown := re.match(r"Could not override '(.*?)'\.\s+To append", text):
        adding = f" To pass a new argument, write +{unknown[1]}=..." if re.match(r"env\.\w+\.", unknown[1]) else ""
        return f"{unknown[1]} is not a key of this config. --help lists the keys.{adding}"
    cause = error.__cause__
    return f"{text}\n{str(cause).splitlines()[0]}" if isinstance(cause, OmegaConfBaseException) else text


def _quoted(argument: str) -> str:
    """Hydra's grammar refuses file names such as données.csv or export (1).csv, unless they are in quotes."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or re.fullmatch(r"[A-Za-z0-9_./+\-]*", value):
        return argument

    def quote(text: str) -> str:
        return QuotedString(text, Quote.single).with_quotes()

    if os.path.exists(value):
        return f"{key}={quote(value)}"
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        if value.startswith("[") and value.endswith("]"):
            return f"{key}=[{','.join(quote(item.strip()) for item in value[1:-1].split(','))}]"
        sweeping = {"-m", "--multirun"} & set(sys.argv) and not key.startswith("hydra") and value != ","
        return f"{key}={','.join(map(quote, value.split(','))) if sweeping else quote(value)}"
    return argument
