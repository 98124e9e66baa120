"""Names and paths within a dataset, and checks on those that are read and written."""

import atexit
import re
import secrets
import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from specs.atomic_write import is_special_file, replace_path
from specs.errors import UsageError

JOURNAL = "journal.jsonl"
INDEX = "index.h5"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def generate_id() -> str:
    """Return a unique id that sorts by creation time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}"


def parse_creation_time(id: str) -> datetime | None:
    """Return the time in an id from ``generate_id``, or None for any other id."""
    with suppress(ValueError):
        time = datetime.fromisoformat(f"{id[:8]}T{id[9:15]}Z")
        if 1970 < time.year < 2200:  # Others may overflow in local time or in pandas.
            return time
    return None


def validate_id(id: str) -> str:
    """Return ``id``. Raises ValueError unless it is safe as one component of a path."""
    if not re.fullmatch(r"[\w-]{1,64}", id):
        raise ValueError("its id must be 1 to 64 letters, digits, hyphens or underscores")
    return id


def get_member_path(root: Path, name: str) -> Path:
    """Return ``root / name``, which need not exist.

    The directory is untrusted. Raises UsageError if the path resolves to one outside
    ``root``, or to a pipe or a device.
    """
    path = root / name
    if not path.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{path} leads out of the dataset by a symbolic link. Use a copy instead.")
    if is_special_file(path):
        raise UsageError(f"{path} is not a regular file. Delete it.")
    return path


def validate_output(path: Path, *datasets: Path, is_archive: bool = False) -> None:
    """Raise UsageError if writing ``path`` would alter one of ``datasets``, or any stored data.

    With ``is_archive``, the caller adds to an existing HDF5 file instead of replacing it.
    """
    resolved = path.resolve()
    directories = [dataset.resolve() for dataset in datasets]
    directories += [parent for parent in resolved.parents if (parent / INDEX).is_file()]
    members = [root / name for root in directories for name in ("simulations", "runs", INDEX)]
    if any(map(resolved.is_relative_to, members)):
        raise UsageError(f"{path} is part of a dataset. Give another output file.")
    if resolved.is_file() and not is_archive:
        with resolved.open("rb") as file:
            if file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
                raise UsageError(f"{path} is an HDF5 file. Give another output file.")


def write_member(root: Path, name: str, content: bytes) -> None:
    """Write ``root / name`` atomically, replacing a symbolic link instead of following it."""
    get_member_path(root, str(Path(name).parent))
    with replace_path(root / name, root / name) as temporary:
        temporary.write_bytes(content)


def resolve_dataset_path(dataset: Path | str | None) -> Path:
    """Return ``dataset``, or for None a new temporary directory that is removed at exit."""
    if dataset is None:
        dataset = tempfile.mkdtemp(prefix="fmu-falsify-")
        atexit.register(shutil.rmtree, dataset, ignore_errors=True)
    return Path(dataset)
