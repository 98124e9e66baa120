"""Keeps a pipeline from reading an earlier command's results when this one fails.

Reads the raw arguments, because the failure may be that they do not parse.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from specs.atomic_write import write_atomically

_RESULT_PREFIX = re.compile(
    rb'\s*((<\?xml[^>]*>\s*)?<testsuite|\{\s*"(simulations|holds_at|old_run)")'
)


def remove_stale_results(arguments: Sequence[str]) -> None:
    """Delete the files of ``--json`` and ``--junit``, if they hold results and nothing else."""
    for path in () if "--help" in arguments else _find_paths(arguments, "--json", "--junit"):
        if path.is_file():
            with path.open("rb") as file:
                is_result = _RESULT_PREFIX.match(file.read(200))
            if is_result:
                path.resolve().unlink()


def write_error_junit(arguments: Sequence[str], message: str) -> None:
    """Write one failed test case to the file of ``--junit``, unless that exists."""
    from harness.junit import format_junit

    for path in _find_paths(arguments, "--junit"):
        with suppress(OSError):  # The command's own error has been printed.
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                text = format_junit("fmu-falsify", [("command", "error", message, [])])
                write_atomically(path, text.encode())


def _find_paths(arguments: Sequence[str], *options: str) -> Iterator[Path]:
    for argument, next_argument in pairwise([*arguments, ""]):
        option, _, value = argument.partition("=")
        if option in options and (path := value or next_argument) and not path.startswith("--"):
            yield Path(path)
