"""What every command does at its edge: arguments in, and errors out without a traceback."""

import atexit
import gc
import io
import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from torchmc.errors import InputError, suggestion

_USERS_ERRORS = InputError, HydraException, OmegaConfBaseException, OSError, MemoryError
_DEBUGGING = os.environ.get("HYDRA_FULL_ERROR") == "1"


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
    except Exception as error:
        if _DEBUGGING or not (isinstance(error, _USERS_ERRORS) or _from_config_file(error)):
            raise
        sys.exit(f"Error: {explain(error)}")


def _from_config_file(error: BaseException) -> bool:
    """A mistake in a YAML file can surface as almost any error, but always while Hydra composes."""
    return any(frame.name == "load_configuration" for frame in traceback.extract_tb(error.__traceback__))


def explain(error: BaseException) -> str:
    text = str(error).partition("Config search path")[0].strip()
    if isinstance(error, UnicodeError):
        return "A config file is not UTF-8 text. Save the files of your config folder as UTF-8."
    if not isinstance(error, _USERS_ERRORS):
        return f"A config file is not valid: {text}"
    if isinstance(error, MemoryError):
        return f"There is not enough memory. Use fewer runs, or a smaller model or log. {text}"
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path, or write elsewhere with hydra.run.dir."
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


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quoted(argument: str) -> str:
    """Hydra's grammar refuses file names such as données.csv or export (1).csv, unless they are in quotes."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or re.fullmatch(r"[A-Za-z0-9_./+\-]*", value):
        return argument

    if os.path.exists(value):
        return f"{key}={quote(value)}"
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        if value.startswith("[") and value.endswith("]"):
            return f"{key}=[{','.join(quote(item.strip()) for item in value[1:-1].split(','))}]"
        sweeping = (
            {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv) and not key.startswith("hydra") and value != ","
        )
        return f"{key}={','.join(map(quote, value.split(','))) if sweeping else quote(value)}"
    return argument
