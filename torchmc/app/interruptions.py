"""Holding back Ctrl-C and a cluster's signals until the work can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def held_back() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Gives a function to call wherever it is safe to stop. If a signal has come, it saves and then passes it on.

    Passing it on, rather than exiting, leaves submitit free to ignore SIGTERM and to requeue on SIGUSR2.
    """
    waiting: list[int] = []
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        requeue = [
            s for name in ("SIGUSR1", "SIGUSR2") if (s := getattr(signal, name, None)) and callable(signal.getsignal(s))
        ]
        for number in signal.SIGINT, signal.SIGTERM, *requeue:
            handlers[number] = signal.signal(number, lambda number, _: waiting.append(number))

    def at_safe_point(save: Callable[[], None]) -> None:
        if waiting:
            save()
        while waiting:
            number = waiting.pop(0)
            if not callable(handlers[number]):
                raise SystemExit(128 + number)
            handlers[number](number, None)

    try:
        yield at_safe_point
        at_safe_point(lambda: None)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
