"""What a worker needs only on Windows, where there is no fork and a crash is an exception."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

EXCEPTION_NAMES = {
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer divide by zero",
    0xC00000FD: "stack overflow",
    0xC0000144: "unhandled exception",
    0xC0000374: "heap corruption",
    0xC0000409: "abort or stack buffer overrun",
    0xE06D7363: "unhandled C++ exception",
}
"""By exception code, which is also the exit status of a crashed process. Names as in ctypes."""
_UNHANDLED_EXCEPTION = 0xC0000144
_SEM_FAILCRITICALERRORS, _SEM_NOGPFAULTERRORBOX = 1, 2
_OUT_TO_STDERR, _IONBF, _MSVCRT_FILE_SIZE = 1, 4, 48
_REMOVE_DIRECTORY_SCRIPT = """\
import os, shutil, sys, time
deadline = time.monotonic() + 30
while os.path.exists(sys.argv[1]) and time.monotonic() < deadline:
    time.sleep(0.1)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def get_exception_code(error: Exception) -> int | None:
    """Return the code if ``error`` is a native crash that ctypes caught, and otherwise None."""
    if type(error) is OSError and (message := str(error)).startswith("exception: "):
        codes = (code for code, name in EXCEPTION_NAMES.items() if name in message)
        return next(codes, _UNHANDLED_EXCEPTION)
    code = (getattr(error, "winerror", None) or 0) % 2**32
    return code if code >= 0xC0000000 else None


if sys.platform == "win32":
    import _winapi

    # Python and Visual C++ use the first runtime, and MinGW by default the second.
    _C_RUNTIMES = ctypes.cdll.ucrtbase, ctypes.cdll.msvcrt

    def configure_error_reporting() -> None:
        """Send crashes and failed assertions to the log. A dialog would block until a timeout."""
        ctypes.windll.kernel32.SetErrorMode(_SEM_FAILCRITICALERRORS | _SEM_NOGPFAULTERRORBOX)
        for runtime in _C_RUNTIMES:
            runtime._set_error_mode(_OUT_TO_STDERR)
        # Python's option -u unbuffers only its own runtime.
        get_streams = ctypes.cdll.msvcrt["__iob_func"]
        get_streams.restype = ctypes.c_void_p
        for descriptor in (1, 2):
            stream = ctypes.c_void_p(get_streams() + descriptor * _MSVCRT_FILE_SIZE)
            ctypes.cdll.msvcrt.setvbuf(stream, None, _IONBF, ctypes.c_size_t())

    def reset_random_seed() -> None:
        """Restore the initial state of ``rand`` in the runtimes, which stay loaded."""
        for runtime in _C_RUNTIMES:
            runtime.srand(1)

    def describe_missing_imports(library: Path) -> str:
        """Return a phrase with the DLLs that ``library`` names and that do not load.

        Searching for the names needs no parser, but may also find optional libraries.
        """
        names = re.findall(rb"(?i)(?<=\0)[\w.+-]{1,200}\.dll(?=\0)", library.read_bytes())
        missing_names = []
        for name in sorted({*map(bytes.decode, names)}):
            try:
                if name.lower() != library.name.lower():
                    ctypes.CDLL(name, winmode=0)
            except OSError:
                missing_names.append(name)
        listing = ", ".join(missing_names) or "a DLL"
        return f"{library.name} needs {listing}, which must be in its directory or on PATH"

    def wait_for_parent_exit() -> None:
        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, os.getppid())
        except OSError:  # It has already exited.
            return
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)

    def terminate_process(exit_code: int) -> NoReturn:
        """Unlike ``os._exit``, this runs no library's exit code, which may crash or deadlock."""
        _winapi.TerminateProcess(_winapi.GetCurrentProcess(), exit_code)
        raise AssertionError("TerminateProcess returned")

    def remove_directory_after_exit(directory: Path) -> None:
        """Start a process that removes ``directory``, whose loaded and open files are locked."""
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVE_DIRECTORY_SCRIPT, directory],
            cwd=directory.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
