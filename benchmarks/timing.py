"""Timing programs side by side, and printing tables for the docs."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any


def race(programs: dict[str, Callable[[], Any]], turns: int = 5) -> dict[str, tuple[float, Any]]:
    """Each program's median seconds and its answer. They take turns, so that a slow spell hits all alike."""
    answers = {name: program() for name, program in programs.items()}  # also compiles
    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(turns):
        for name, program in programs.items():
            time.sleep(0.03)  # OpenMP's idle threads spin for a while, at the next program's expense
            turn_ends = time.perf_counter() + 0.15
            while (started := time.perf_counter()) < turn_ends:
                program()
                seconds[name].append(time.perf_counter() - started)
    return {name: (statistics.median(seconds[name]), answers[name]) for name in programs}


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def chosen(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names that contain any of the wanted words, or all of them."""
    return [name for name in names if not wanted or any(word in name for word in wanted)]
