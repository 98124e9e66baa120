"""Loads an FMU's shared library in a worker, and resets its static data."""

import contextlib
import ctypes
import os
import struct
import sys
from pathlib import Path

import fmpy

from fmus.worker import windows
from specs.errors import UsageError

# From the ELF specification.
_PT_LOAD, _PT_DYNAMIC, _PT_TLS, _PT_GNU_RELRO = 1, 2, 7, 0x6474E552
_PF_W, _DT_INIT_ARRAYSZ = 2, 27
_LOAD_WITH_ALTERED_SEARCH_PATH = 8
"""Windows then finds dependencies beside the library and on PATH. ctypes' default omits PATH."""
_PROCESS_STATE_FUNCTIONS = (b"rand48", b"setenv", b"putenv", b"pthread_create", b"dlopen", b"\0Py_")
"""A library that imports one of these can keep state outside its own memory."""


class Library:
    """A loaded shared library. Raises UsageError if the library at ``path`` does not load."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if sys.platform == "win32":  # For the libraries that this one loads at run time.
            os.environ["PATH"] = os.pathsep.join([str(path.parent), *os.get_exec_path()])
        self._load_library()
        self._snapshot = _snapshot_static_data(path, self._dll._handle)

    def _load_library(self) -> None:
        try:
            # Some libraries resolve their dependencies relative to the working directory.
            with contextlib.chdir(self._path.parent):
                self._dll = ctypes.CDLL(str(self._path), winmode=_LOAD_WITH_ALTERED_SEARCH_PATH)
        except OSError as error:
            cause = str(error).replace(str(self._path.parents[2]), "the FMU")
            if sys.platform == "win32" and isinstance(error, FileNotFoundError):
                # ctypes' message would not name the missing library.
                cause = windows.describe_missing_imports(self._path)
            raise UsageError(
                f"its binary does not load ({cause}). "
                "Install what is missing, or export the FMU so that it needs no other library."
            ) from error

    def find_symbol(self, name: str) -> int:
        """The address of ``name``, valid until ``reload``, or 0 if it is not exported."""
        try:
            return ctypes.cast(self._dll[name], ctypes.c_void_p).value or 0
        except AttributeError:
            return 0

    def restore_static_data(self) -> bool:
        """Return the static data to its state after loading. False if that is not possible."""
        if self._snapshot is None:
            return False
        ctypes.memmove(self._snapshot[0], self._snapshot[1], len(self._snapshot[1]))
        self._dll.srand(1)  # The C library's initial seed.
        return True

    def reload(self) -> bool:
        """Unload and load the library. False if the system did not unload it."""
        fmpy.freeLibrary(self._dll._handle)
        if _is_loaded(self._path):
            return False
        if sys.platform == "win32":
            windows.reset_random_seed()
        self._load_library()
        self._snapshot = None
        return True


def _is_loaded(path: Path) -> bool:
    if sys.platform == "win32":
        get_handle = ctypes.WinDLL("kernel32").GetModuleHandleW
        get_handle.restype = ctypes.c_void_p
        return bool(get_handle(str(path)))
    try:
        ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _snapshot_static_data(path: Path, handle: int) -> tuple[int, bytes] | None:
    """The address and content of the writable segment, if it holds all of the library's state.

    That requires a Linux library without constructors, thread-local data or own dependencies.
    """
    if sys.platform != "linux":
        return None
    image = path.read_bytes()
    # The handle points to a link_map. Dependencies loaded with the library follow it in that list.
    base_address, _, _, next_library = (ctypes.c_uint64 * 4).from_address(handle)
    (table_offset,) = struct.unpack_from("Q", image, 32)
    (segment_count,) = struct.unpack_from("H", image, 56)
    table = image[table_offset : table_offset + 56 * segment_count]
    writable, read_only_end, constructor_count = [], 0, 0
    for kind, flags, offset, address, _, file_size, size, _ in struct.iter_unpack("2I6Q", table):
        if kind == _PT_TLS:
            return None
        if kind == _PT_LOAD and flags & _PF_W:
            writable.append((address, address + size))
        elif kind == _PT_GNU_RELRO:
            read_only_end = address + size
        elif kind == _PT_DYNAMIC:
            entries = dict(struct.iter_unpack("2Q", image[offset : offset + file_size]))
            constructor_count = entries.get(_DT_INIT_ARRAYSZ, 0) // 8 - 1  # One is the compiler's.
    writable = [(max(start, read_only_end), end) for start, end in writable if end > read_only_end]
    if next_library or constructor_count > 0 or len(writable) != 1:
        return None
    if any(name in image for name in _PROCESS_STATE_FUNCTIONS):
        return None
    start, end = writable[0]
    return base_address + start, ctypes.string_at(base_address + start, end - start)
