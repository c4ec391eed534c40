"""How this package uses Numba: the compiler's settings, and its cache on disk."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core import event

index = np.uint64  # an unsigned index spares Numba's test for negative ones

# Kernels allocate nothing, so reference counting (an atomic operation for every array passed) can be off.
_SETTINGS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INLINE_SETTINGS: dict[str, Any] = _SETTINGS | {"forceinline": True, "no_cpython_wrapper": True}
inline: Callable[[Callable], Any] = numba.njit(**INLINE_SETTINGS)
# For a large function with one caller: pasted in before compiling, so that it is not also compiled on its own.
pasted: Callable[[Callable], Any] = numba.njit(inline="always", **_SETTINGS)
# The files whose code or constants go into kernels of other files.
_INLINED = "compiled.py", "instructions.py", "rules.py", "estimators.py", "engines/records.py", "engines/numba_*.py"


def kernel(function: Callable) -> Any:
    """Compiled once per machine, and run without the GIL.

    Numba's cache notices changes only to the function's own file. Its key includes the function's name, so the
    name carries a digest of every file whose code gets inlined. It covers the processor too, since the cache has no
    lock, and a cluster's different nodes may fill it at once.
    """
    function.__qualname__ += "_" + _digest()
    try:
        return numba.njit(cache=True, nogil=True, **_SETTINGS)(function)
    except RuntimeError:  # neither the package's folder nor the user's can be written
        return numba.njit(nogil=True, **_SETTINGS)(function)


@cache
def _digest() -> str:
    paths = [path for pattern in _INLINED for path in sorted(Path(__file__).parent.glob(pattern))]
    processor = llvm.get_host_cpu_name().encode()
    return hashlib.sha256(processor + b"".join(path.read_bytes() for path in paths)).hexdigest()[:10]


class _Announcer(event.Listener):
    said = False

    def on_start(self, event: event.Event) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("torchmc"):
            self.said = True
            print("torchmc: compiling kernels, once for this machine...", file=sys.stderr, flush=True)

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
