"""Sharing work among threads. Compiled kernels release the GIL, so the threads run at once."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba


def threads() -> int:
    """NUMBA_NUM_THREADS, or else the cores that this process may use."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(threads(), "torchmc")


def in_parallel(work: Callable, shares: Iterable) -> list:
    first, *others = shares
    if not others:
        return [work(first)]
    futures = [_pool(os.getpid()).submit(work, share) for share in others]
    return [work(first), *(future.result() for future in futures)]


def split(count: int, parts: int) -> list[slice]:
    """Up to `parts` slices of nearly equal size that cover range(count)."""
    if (parts := min(parts, count)) <= 1:
        return [slice(0, count)]
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def shares_of(rows: int, work_each: int) -> list[slice]:
    """A share for each thread, if there is enough work to repay waking them."""
    return split(rows, min(threads(), rows * work_each // 2**16))
