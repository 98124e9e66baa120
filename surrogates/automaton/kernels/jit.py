"""The numba decorators of this package's kernels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from numba import njit

from specs.kernel_cache import KernelCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp"}}
_DIRECTORY = Path(__file__).parent
_CACHE = KernelCache([*_DIRECTORY.glob("*.py"), _DIRECTORY.with_name("functions.py")])


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile an entry point that releases the GIL. Its machine code is cached on disk."""
    return _CACHE.compile_function(function, nogil=True, **_OPTIONS)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that is inlined into kernels. Python cannot call it.

    It must not allocate: reference counting is disabled, because that and the calls would cost five
    times as much as the arithmetic.
    """
    inline_options: dict[str, Any] = _OPTIONS | {
        "_nrt": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return cast(F, njit(forceinline=True, **inline_options)(function))
