"""Callbacks through which the learner and the search report progress and notices."""

import traceback
import warnings
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Protocol

BUG_MESSAGE = "Learning failed because of a bug in fmu-falsify"
"""The start of a warning that the tests turn into an error."""


class Reporter(Protocol):
    """Receives a journal entry: its ``kind``, such as ``notice`` or ``phase``, and its fields."""

    def __call__(self, kind: str, **fields: object) -> None: ...


def discard_report(kind: str, **fields: object) -> None:
    """A ``Reporter`` that does nothing."""


def create_series_reporter(report: Reporter, kind: str) -> Callable[[float], None]:
    """Return a callback that reports each value, capped at 1e30, with a ``step`` index from 0."""
    step_counter = count()
    return lambda value: report(kind, step=next(step_counter), value=min(float(value), 1e30))


def deduplicate_notices(report: Reporter) -> Reporter:
    """Wrap ``report`` so that it drops a notice whose text it has already received."""
    reported_texts: set[str] = set()

    def report_unless_duplicate(kind: str, **fields: object) -> None:
        if kind == "notice":
            if (text := str(fields["text"])) in reported_texts:
                return
            reported_texts.add(text)
        report(kind, **fields)

    return report_unless_duplicate


def report_bug(report: Reporter, error: Exception) -> None:
    """Report an unexpected ``error`` that the search survives.

    The traceback goes to stderr as a warning, and its locations into a notice in the journal.
    """
    cause = error.__cause__ or error.__context__
    if cause is not None and not isinstance(cause, Exception):
        raise cause  # An interrupt within a numba call surfaces as the cause of a SystemError.
    frames = traceback.extract_tb(error.__traceback__)
    locations = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    report("notice", text=f"{BUG_MESSAGE}: {error!r} at {locations}. The search continues.")
    details = "".join(traceback.format_exception(error))
    warnings.warn(f"{BUG_MESSAGE}. Please report this.\n{details}", RuntimeWarning, stacklevel=2)
