"""One concrete input to a plant."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from specs.errors import UsageError
from specs.trace import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Waveform:
    """Knot ``values`` at ascending ``times`` in seconds: zero-order hold, or ``linear``.

    Of two knots at one time, the later applies from that time on. The last value is held.
    """

    times: Floats
    values: Floats
    linear: bool = False

    def evaluate_at(self, time: Floats) -> Floats:
        """Return the values at ``time``, in seconds, as an array of the same shape."""
        # A sample that rounding put just before a step belongs after it.
        shifted_time = time + 1e-12 * np.abs(time)
        knot_indices = np.maximum(np.searchsorted(self.times, shifted_time, side="right") - 1, 0)
        if self.linear:
            return np.interp(np.maximum(time, self.times[knot_indices]), self.times, self.values)
        return self.values[knot_indices]

    def compute_limits(self, times: Floats) -> Floats:
        """Return the left and right limits at each of ``times``, as [time, side]."""
        knots, values = self.times, self.values
        first, last = np.searchsorted(knots, times), np.searchsorted(knots, times, "right") - 1
        if not self.linear:
            return values[np.maximum(np.column_stack([first - 1, last]), 0)]
        after = np.interp(times, knots, values)
        before = np.where(first < last, values[np.minimum(first, len(knots) - 1)], after)
        return np.column_stack([before, after])

    def to_dict(self) -> dict[str, Any]:
        """Return the knots' "times" and "values", and the "shape" if it is linear, for JSON."""
        shape = {"shape": "linear"} if self.linear else {}
        return {"times": self.times.tolist(), "values": self.values.tolist(), **shape}

    def require_start_before(self, stop_time: float) -> None:
        """Raise ``UsageError`` if a simulation would see only the first value, held backwards."""
        if self.times[0] >= stop_time:
            raise UsageError(
                f"time starts at {self.times[0]:g} s, but simulations run from 0 to "
                f"{stop_time:g} s. Subtract the start from the time column."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Stimulus:
    """Every input signal and every parameter that a problem sets, searched or fixed."""

    inputs: Mapping[str, Waveform] = field(default_factory=dict)
    parameters: Mapping[str, float] = field(default_factory=dict)
