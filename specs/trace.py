"""Sampled signals from a simulation or a log."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError

if TYPE_CHECKING:
    from pandas import DataFrame

type Floats = NDArray[np.float64]


def import_pandas() -> ModuleType:
    """Return pandas, which is optional. Raises UsageError if it is not installed."""
    try:
        import pandas
    except ImportError:
        raise UsageError(
            "to_dataframe needs pandas. Install it: pip install 'fmu-falsify[notebook]'"
        ) from None
    return pandas


@dataclass(frozen=True, kw_only=True, eq=False)
class Events:
    """The model's event times [event] in seconds, and each signal [event] before and after them."""

    time: Floats
    before: Mapping[str, Floats]
    after: Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Alias:
    """A signal that equals ``factor * source + offset``, or ``offset`` if ``source`` is None.

    Field names are stored keys.
    """

    source: str | None
    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace(Mapping[str, Floats]):
    """Named signals [sample] on one time axis in seconds; ``trace["time"]`` is that axis.

    A sample at the time of a step or an event has the value after it. Booleans are 0 and 1.
    """

    time: Floats
    signals: Mapping[str, Floats]
    states: tuple[str, ...] = ()
    """The signals that are continuous states. The derivative of ``x`` is the signal ``der(x)``."""
    events: Events | None = None
    """None if events were not recorded; empty if they were recorded and none occurred."""
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    """The internal signals that ``signals`` omits because, in this trace, they are constant or
    repeat another one. ``specs.signals.aliases`` restores them."""
    units: Mapping[str, str] = field(default_factory=dict)
    precision: float = 0.0
    """The solver's error relative to a signal's magnitude. A smaller violation counts as a tie."""
    has_state_events: bool = True
    """Whether a state may have stopped at an event that the solver located slightly late."""

    def __getitem__(self, name: str) -> Floats:
        return self.time if name == "time" else self.signals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(("time", *self.signals))

    def __len__(self) -> int:
        return 1 + len(self.signals)

    def __repr__(self) -> str:
        span = f" from {self.time[0]:g} to {self.time[-1]:g} s" if len(self.time) else ""
        names = ", ".join(list(self.signals)[:10]) + ", ..." * (len(self.signals) > 10)
        return f"<Trace of {len(self.time)} samples{span}: {names}>"

    def to_dataframe(self) -> DataFrame:
        """Return a column for each signal, indexed by time. ``attrs["units"]`` has the units."""
        pandas = import_pandas()
        index = pandas.Index(self.time, name="time")
        frame: DataFrame = pandas.DataFrame(dict(self.signals), index)
        frame.attrs["units"] = dict(self.units)
        return frame
