"""The protocol that the reader of each file format implements, and their common errors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NoReturn, Protocol

import numpy as np

from specs.errors import UsageError
from specs.io.csv_header import Column
from specs.trace import Floats


class TableReader(Protocol):
    """An open table. Every method raises ``UsageError`` for an invalid file."""

    path: Path
    columns: list[Column]
    has_multiple_time_axes: bool = False
    """Whether the rows depend on which columns are read."""

    def list_signal_names(self, *, numeric_only: bool = False) -> list[str]:
        """Return the column names except time."""

    def read_columns(self, indices: Mapping[str, int]) -> dict[str, Floats]:
        """Return the columns at ``indices`` and ``time`` in seconds, as [row]. Missing is NaN."""

    def raise_row_error(self, row: int, message: str) -> NoReturn:
        """Raise a ``UsageError`` that locates ``row`` of the columns that were read last."""

    def get_missing_column_hint(self) -> str:
        """Return a sentence on why this file may lack a column, or ""."""


def require_ascending_time(reader: TableReader, time: Floats) -> None:
    """Raise the row error of ``reader`` where ``time`` first decreases."""
    if (decreasing_rows := np.flatnonzero(time[1:] < time[:-1])).size:
        earlier, later = time[decreasing_rows[0] : decreasing_rows[0] + 2]
        reader.raise_row_error(
            decreasing_rows[0] + 1, f"time runs back from {earlier:g} to {later:g}. Sort the rows"
        )


def import_extra(module_name: str, extra: str, path: Path) -> ModuleType:
    """Import the optional library for ``path``, or raise a ``UsageError`` that names ``extra``."""
    try:
        return import_module(module_name)
    except ImportError:
        raise UsageError(
            f"{path}: this format needs {module_name}. "
            f'Install it: pip install "fmu-falsify[{extra}]"'
        ) from None


@contextmanager
def translate_parser_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise ``UsageError`` for any exception, as libraries raise many types for corrupt files."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{path}: not a valid {format_name} file ({str(error)[:200] or type(error).__name__}). "
            "Export it again, or give it the suffix of its format."
        ) from None
