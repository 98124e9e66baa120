"""Atomic writes: a file is complete or unchanged, even if the writing process is killed."""

import errno
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from specs.errors import UsageError

TEMPORARY_SUFFIX = ".part"
SHARING_TIMEOUT = 5.0 if sys.platform == "win32" else 0.0
"""Seconds to wait for a reader. Windows cannot replace or delete a file that is open."""


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces that of ``path`` once it is complete.

    As with ``open``, a symbolic link is followed, the permissions of an existing file are kept, a
    pipe or a device such as /dev/stdout is written directly, and errors name ``path``.
    """
    descriptor = find_standard_stream(path)
    if descriptor or is_special_file(path):
        with tempfile.TemporaryDirectory() as directory:
            temporary = Path(directory, path.name)
            with _attribute_errors(temporary, path):
                yield temporary
                with open(descriptor or path, "wb", closefd=not descriptor) as stream:
                    stream.write(temporary.read_bytes())
    elif path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    else:
        with replace_path(path.resolve(), path) as temporary:
            yield temporary
            with suppress(OSError):
                shutil.copymode(path, temporary)


def write_atomically(path: Path, content: bytes) -> None:
    """Write ``content`` atomically: ``path`` is complete or unchanged, even after a crash."""
    with replace_file(path) as temporary:
        temporary.write_bytes(content)


@contextmanager
def replace_path(target: Path, displayed_path: Path) -> Iterator[Path]:
    """Yield a temporary path that then replaces ``target``, even if that is a symbolic link."""
    temporary = target.with_name(f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")
    try:
        with _attribute_errors(temporary, displayed_path):
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            retry_while_open(lambda: temporary.replace(target))
    finally:
        with suppress(OSError):
            temporary.unlink()


def retry_while_open(operation: Callable[[], object]) -> None:
    """Call ``operation``, which replaces or deletes a file, until a reader has closed that file.

    The reader may be the window or a virus scanner. Raises PermissionError on timeout.
    """
    deadline = time.monotonic() + SHARING_TIMEOUT
    while True:
        try:
            operation()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)
        else:
            return


@contextmanager
def _attribute_errors(temporary: Path, path: Path) -> Iterator[None]:
    """Make an error in writing ``temporary`` name ``path``, which the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    except UsageError as error:
        error.args = (str(error).replace(str(temporary), str(path)),)
        raise


def find_standard_stream(path: Path) -> int | None:
    """Return the descriptor of stdout or stderr, if ``path`` is the file that it writes to."""
    for descriptor in (1, 2):
        with suppress(OSError):
            # On Windows, the console, pipes and NUL all have the inode number 0.
            if (status := path.stat()).st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def is_special_file(path: Path) -> bool:
    """Whether ``path`` is a pipe, a device or a socket."""
    return path.exists() and not path.is_file() and not path.is_dir()
