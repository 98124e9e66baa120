"""Runs the same kernels in plain Python for small jobs and through numba for large ones.

Loading numba takes longer than evaluating a small log without it.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from specs.kernel_cache import KernelCache

JIT_THRESHOLD = 300_000
"""The work, in samples times instructions, that takes plain Python as long as loading numba."""

_KERNEL_MODULES = (
    "opcodes windows exact_robustness guidance smooth_robustness tolerance temporal_terms/kernels"
)
_STL_DIRECTORY = Path(__file__).with_name("stl")
_CACHE = KernelCache(
    [Path(__file__), *(_STL_DIRECTORY / f"{m}.py" for m in _KERNEL_MODULES.split())]
)
_unregistered_kernels: list[Callable[..., Any]] = []
_lock = threading.Lock()
_total_work = 0


def register_kernel[F: Callable[..., Any]](function: F) -> F:
    """Register ``function`` so that a compiled ``EntryPoint`` can call it."""
    _unregistered_kernels.append(function)
    return function


def should_compile(work: int) -> bool:
    """Add ``work`` to this process's total, and return whether that exceeds ``JIT_THRESHOLD``."""
    global _total_work
    _total_work += work
    return _total_work > JIT_THRESHOLD


class EntryPoint[**P, R]:
    """A kernel that Python calls: interpreted as ``plain``, or through numba as ``compiled``."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._compiled: Callable[P, R] | None = None

    def select_implementation(self, compiled: bool) -> Callable[P, R]:
        return self.compiled if compiled else self.plain

    def plain(self, *args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return self._function(*args, **kwargs)

    @property
    def compiled(self) -> Callable[P, R]:
        if self._compiled is None:
            from numba.extending import register_jitable

            with _lock:
                while _unregistered_kernels:
                    register_jitable(error_model="numpy")(_unregistered_kernels.pop())
                self._compiled = _CACHE.compile_function(
                    self._function, nogil=True, error_model="numpy"
                )
        return self._compiled
