"""Files that a model reads at run time. They are part of its identity, but are not sent with it."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from specs.errors import UsageError

MAX_PATH_LENGTH = 1024


def hash_file(path: Path) -> str:
    """The SHA-256 of the file's content, or "" if it is missing or unreadable."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def hash_data_files(strings: Iterable[str], directories: Iterable[Path] = ()) -> dict[str, str]:
    """Map each regular file that a model's ``strings`` name to its digest.

    A string may be relative to the working directory, to one of ``directories``, or to a directory
    that another string names. A relative key stays relative, as the model opens it.
    """
    names = {text for text in strings if 0 < len(text) <= MAX_PATH_LENGTH and text.isprintable()}
    roots = {Path(), *directories}
    paths = {root / name for root in roots for name in names}
    paths |= {Path.home() / name[2:] for name in names if name.startswith("~/")}
    # A separator between two other strings, as in directory + "/" + name, is no directory.
    roots |= {path for path in paths if path.is_dir() and path != Path("/")}
    paths |= {root / name.lstrip("/\\") for root in roots for name in names}
    return {str(path): hash_file(path) for path in sorted(paths) if path.is_file()}


def extend_identity(identity: str, digests: Mapping[str, str]) -> str:
    """Combine ``identity`` with files' digests, regardless of the files' directories.
    Without files it stays the same, so that stored records of self-contained models apply."""
    entries = sorted({(Path(path).name, digest) for path, digest in digests.items()})
    return hashlib.sha256(repr((identity, entries)).encode()).hexdigest() if entries else identity


def verify_data_files(digests: Mapping[str, str]) -> None:
    """Raise ``UsageError`` unless each file is as ``hash_data_files`` found it."""
    for path, digest in digests.items():
        if hash_file(Path(path)) != digest:
            raise UsageError(
                f"the data file {Path(path).absolute()} is missing or has changed since the model "
                "was loaded. Load the model again, and give every worker the same file."
            )
