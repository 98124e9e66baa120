"""The result of one simulation."""

from dataclasses import dataclass
from enum import StrEnum, auto

from specs.trace import Events, Trace


class Status(StrEnum):
    """The reason why a simulation stopped."""

    OK = auto()
    TERMINATED = auto()
    """The model requested termination before the stop time."""
    FAILED = auto()
    """The model reported an error, such as a failed assertion, or could not be integrated."""
    NON_FINITE = auto()
    ZENO = auto()
    """Events accumulated, so that simulated time could not advance."""
    CRASHED = auto()
    TIMED_OUT = auto()


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """The result of ``Simulator.run``."""

    status: Status
    trace: Trace
    """Unless the status is OK, it has only the samples before the stop, possibly none."""
    message: str
    """Empty if OK. Otherwise the time and cause of the stop, and the model's error log."""
    seconds: float
    """Wall time of the simulation."""
    input_steps: Events | None = None
    """Both sides of the input steps that are not in ``trace.events``, where that is not None."""
    restart_count: int = 0
    """The earlier starts of this simulation, which failed while internal signals were read."""
