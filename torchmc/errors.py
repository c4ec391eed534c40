"""The error for bad input, and the checks of single options that raise it."""

import difflib
import math
import numbers
from collections.abc import Collection
from typing import Any

_REAL: Any = int, float, numbers.Real  # the last covers the others, but is slow to test


class InputError(ValueError):
    """Something the user can put right. Commands print its message and no traceback."""


class EstimateWarning(UserWarning):
    """A number was returned, but it is incomplete or should not be trusted."""


def suggestion(word: object, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(str(word), choices, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(choices)}.{suggestion(value, choices)}")


def _is_finite(value: Any) -> bool:
    return value.bit_length() < 1000 if isinstance(value, int) else math.isfinite(value)


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, _REAL) or not _is_finite(value):
        raise InputError(f"{name} is {value!r}, but must be a finite number.")
    if not low <= value <= high:
        span = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
        raise InputError(f"{name} is {value}, but must be {span}.")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    """Text such as "no" would pass for true."""
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} is {value!r}, but must be true or false.")
    return bool(value)


def check_count(name: str, value: Any, low: int = 1, high: int = 2**53) -> int:
    """A whole number in [low, high]; 1e6 counts as one."""
    if type(value) is int and low <= value <= high:
        return value
    if not check_number(name, value, low).is_integer():
        raise InputError(f"{name} is {value}, but must be a whole number.")
    if value > high:
        raise InputError(f"{name} is {int(value):,}, but the limit is {high:,}.")
    return int(value)


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f'{what} is not installed. In the torchmc folder, run: pip install ".[{extra}]"')
