"""The user's cache directory. Its contents are rebuilt on demand, and processes share it."""

import hashlib
import os
import tempfile
from pathlib import Path

from specs.atomic_write import write_atomically
from specs.errors import UsageError

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def get_configured_cache_root() -> Path:
    """Return ``FMU_FALSIFY_CACHE`` or the platform's default. It may be missing or read-only."""
    import platformdirs

    root = os.environ.get("FMU_FALSIFY_CACHE") or platformdirs.user_cache_dir("fmu-falsify", False)
    return Path(root).absolute()


def create_cache_directory(name: str) -> Path:
    """Return a writable subdirectory of the cache, or of a private temporary directory if the
    cache is read-only. Raises ``UsageError`` if neither is writable."""
    directory = get_configured_cache_root() / name
    try:
        return _create_writable_directory(directory)
    except OSError as error:
        try:
            return _create_writable_directory(_create_temporary_root() / name)
        except OSError:
            raise UsageError(
                f"Cannot write to {directory}: {error.strerror}. "
                "Set FMU_FALSIFY_CACHE to a writable directory."
            ) from error


def _create_writable_directory(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=directory).close()
    return directory


def _create_temporary_root() -> Path:
    user_id = os.getuid() if os.name == "posix" else 0  # On Windows, TEMP is per user.
    root = Path(tempfile.gettempdir()) / f"fmu_falsify_cache_{user_id}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    # The cache holds executable code, so no other user may be able to write to it.
    if os.name == "posix" and (status.st_uid != user_id or status.st_mode & 0o077):
        raise PermissionError(root)
    return root


def write_cache_entry(path: Path, payload: bytes) -> None:
    """Store ``payload`` with a checksum, for ``read_cache_entry``."""
    write_atomically(path, hashlib.sha256(payload).digest() + payload)


def read_cache_entry(path: Path) -> bytes | None:
    """Return the payload, or None if the entry is missing, unreadable or corrupt."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    return payload if hashlib.sha256(payload).digest() == checksum else None
