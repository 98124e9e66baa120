"""The messages that the parent and its worker process exchange."""

from dataclasses import dataclass
from pathlib import Path

from fmus.loading.model_types import Model
from fmus.protocol.input_table import InputTable
from fmus.protocol.outcome import Status
from fmus.protocol.settings import Plan

ERROR_LOG_PREFIX = "\x1e"
"""Prefixes the lines of a worker's output that the FMU logged with an error status."""


@dataclass(frozen=True, kw_only=True, eq=False)
class WorkerConfig:
    """The first message. The reply is None once the model is loaded, or else an error message."""

    model: Model
    plan: Plan
    directory: Path
    libraries: tuple[Path, ...]
    """The unpacked shared library of each FMU, as ``<FMU>/binaries/<platform>/<name>``."""
    frees_instance: bool = True
    """False if freeing an instance made an earlier worker hang."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One simulation, sent after the worker has replied None to signal that it is ready.

    The reply is a JobResult or an OSError. Sending None instead of a job requests a new process.
    """

    input_table: InputTable
    is_confirmation: bool
    """Whether to use the tolerances of a confirmation run."""
    refinement: int
    """Samples for each interval of the plan's grid."""


@dataclass(frozen=True)
class JobResult:
    """The worker's reply to a job."""

    status: Status
    cause: str = ""
    valid_until: float = float("inf")
    """Rows at or after this time, in seconds, are invalid."""
    part_number: int = 0
    """The part of a system that caused the stop, counted from 1, or 0 for none."""
