"""Compiling with numba, with the machine code cached in the user's cache directory.

``njit(cache=True)`` does not suffice: it watches only the function's own file, needs a writable
installation or a global setting, fails on a corrupt file, and its index is subject to races.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from specs.cache import create_cache_directory, read_cache_entry, write_cache_entry
from specs.errors import UsageError


class KernelCache:
    """Compiles the kernels of one package. A change to any of ``source_files``, or to a kernel's
    own file, recompiles. Creating an instance does not import numba."""

    def __init__(self, source_files: Iterable[Path]) -> None:
        self._source_files = sorted(source_files)

    @cached_property
    def directory(self) -> Path | None:
        """The directory of the entries, or None if no cache directory is writable."""
        sources = b"".join(path.read_bytes() for path in self._source_files)
        try:
            return create_cache_directory(f"kernels/{hashlib.sha256(sources).hexdigest()[:16]}")
        except UsageError:
            return None

    def is_empty(self) -> bool:
        return self.directory is None or not any(self.directory.glob("*.nbc"))

    def compile_function[F: Callable[..., Any]](self, function: F, **options: Any) -> F:
        """The equivalent of ``numba.njit(cache=True, **options)(function)``."""
        import numba

        dispatcher: Any = numba.njit(**options)(function)
        dispatcher._cache = _OverloadCache(self, function, options)
        return cast(F, dispatcher)

    def compile_callback(self, function: Callable[..., Any], signature: str, **options: Any) -> Any:
        """The equivalent of ``numba.cfunc(signature, cache=True, **options)(function)``."""
        from numba.core import ccallback, sigutils

        callback: Any = ccallback.CFunc(
            function, sigutils.normalize_signature(signature), {}, options
        )
        callback._cache = _OverloadCache(self, function, options)
        callback.compile()
        return callback


class _OverloadCache:
    """Implements numba's cache interface with one checksummed file per signature."""

    def __init__(
        self, cache: KernelCache, function: Callable[..., Any], options: dict[str, Any]
    ) -> None:
        self._cache = cache
        self._function = function
        self._source = Path(inspect.getfile(function)).read_bytes()
        self._options = {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in options.items()
        }

    @property
    def cache_path(self) -> Path | None:
        return self._cache.directory

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        from numba.core.compiler import CompileResult
        from numba.core.runtime.nrt import rtsys
        from numba.cpython import hashing  # noqa: F401 - Defines symbols that a kernel may link to.

        # Not target_context.refresh(), which also imports the compiler's registries and SciPy.
        rtsys.initialize(target_context)
        path = self._get_entry_path(signature, target_context.codegen())
        payload = read_cache_entry(path) if path else None
        return CompileResult._rebuild(target_context, *pickle.loads(payload)) if payload else None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        from numba.core.serialize import dumps

        path = self._get_entry_path(signature, compile_result.codegen)
        # Dynamic globals are addresses, which are valid only in this process.
        if path and not compile_result.library.has_dynamic_globals:
            with suppress(OSError):  # A full disk costs only the next process's start-up time.
                write_cache_entry(path, dumps(compile_result._reduce()))

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path | None:
        import numba

        if self.cache_path is None:
            return None
        versions = sys.version, numba.__version__, np.__version__, codegen.magic_tuple()
        key = repr((self._function.__qualname__, signature, self._options, versions))
        digest = hashlib.sha256(key.encode() + self._source).hexdigest()[:32]
        return (
            self.cache_path / f"{self._function.__module__}.{self._function.__name__}-{digest}.nbc"
        )
