"""The exception for invalid user input, and functions that build its messages."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_MAX_DIRECTORY_LENGTH = 247
"""On Windows without long paths. A file's path may have 259 characters."""


class UsageError(ValueError):
    """Invalid user input. The message names the location, the cause and the remedy."""


def suggest_names(name: str, known_names: Iterable[str], max_count: int = 12) -> str:
    """Return a sentence with the known names closest to ``name``, or the first ``max_count``."""
    names_by_lowercase, lowercase_name = (
        {other.lower(): other for other in known_names},
        name.lower(),
    )
    component_matches = [
        key
        for key in names_by_lowercase
        if key.startswith(f"{lowercase_name}[") or key.endswith(f".{lowercase_name}")
    ]
    if matches := component_matches[:3] or get_close_matches(lowercase_name, names_by_lowercase, 3):
        return f"Did you mean {' or '.join(repr(names_by_lowercase[other]) for other in matches)}?"
    listing = ", ".join(list(names_by_lowercase.values())[:max_count]) or "none"
    return f"There are: {listing}{', ...' if len(names_by_lowercase) > max_count else '.'}"


def format_unknown_name(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Return the error message for an unknown ``name`` of a ``kind`` such as "signal"."""
    return f"There is no {kind} {name!r}. {suggest_names(name, known_names)}"


def require_signals(required_names: Iterable[str], known_names: Collection[str]) -> None:
    """Raise ``UsageError`` if a required name other than "time" is not in ``known_names``."""
    for name in sorted(required_names):
        if name not in known_names and name != "time":
            raise UsageError(format_unknown_name("signal", name, known_names))


def format_windows_hint(error: OSError) -> str:
    """Return a space and the remedy for an error that Windows misnames, or an empty string."""
    if sys.platform == "win32" and isinstance(path := error.filename2 or error.filename, str):
        length = len(str(Path(path).absolute()))
        if length > _MAX_DIRECTORY_LENGTH and isinstance(error, FileNotFoundError):
            return (
                f" The path has {length} characters. Use a shorter one, or enable long paths in "
                "Windows (LongPathsEnabled)."
            )
        if isinstance(error, PermissionError) and Path(path).is_file():
            return " If another program has the file open, close it there."
    return ""


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of any ``UsageError`` raised in the block with ``location``."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{location}: {error}") from None
