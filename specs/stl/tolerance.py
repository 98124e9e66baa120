"""The tolerance of each comparison on a simulated trace, which absorbs the solver's error."""

from collections.abc import Iterator, Mapping

import numpy as np

from specs.jit import EntryPoint
from specs.stl.syntax_tree import Comparison
from specs.stl.terms import Number, Operation, Signal, Term, estimate_magnitude
from specs.trace import Floats, Trace

MAX_MAGNITUDE_TO_BOUND = 1000
"""A signal counts as at most this many times as large as the bound that it is compared with."""
_JUMP_RATIO = 1e-6


class Tolerances:
    """Computes tolerances for ``trace``. ``signals`` are those of the formula, each [sample]."""

    def __init__(self, trace: Trace, signals: Mapping[str, Floats], compiled: bool) -> None:
        time, precision = np.require(trace.time, float, ["C", "W"]), trace.precision
        self._magnitudes = {"time": np.abs(time)}
        self._precisions, self._solver_precision = {"time": 0.0}, precision
        self._constant_magnitudes: dict[str, float] = {}
        self._near_zero_signals: set[str] = set()
        max_jump_duration = _JUMP_RATIO * float(np.diff(time).max(initial=0))
        for name, values in signals.items():
            magnitudes = self._magnitudes[name] = np.abs(values)
            _accumulate_magnitudes.select_implementation(compiled)(
                time, max_jump_duration, magnitudes
            )
            self._precisions[name] = _estimate_precision(values, precision)
            change_count = np.count_nonzero(np.diff(values))
            if not change_count:
                self._constant_magnitudes[name] = float(magnitudes[0])
            is_near_zero = magnitudes.max() < precision and 2 * change_count < len(time)
            if is_near_zero and trace.has_state_events:
                self._near_zero_signals.add(name)

    def compute_tolerance(self, comparison: Comparison) -> Floats | float:
        """Return the tolerance [sample], or one for all samples, in the unit of ``comparison``."""
        precision = max((self._precisions[name] for name in comparison.signals), default=0.0)
        if comparison.windows:  # Sums over time inherit the error of the events' times.
            precision = max(precision, self._solver_precision)
        other_sides = {
            side
            for side in (comparison.left, comparison.right)
            if not (isinstance(side, Signal) and side.name in self._near_zero_signals)
        }
        if other_sides == {Number(0.0)}:
            # It left 0 only by an event's hysteresis, which exporters define in absolute units.
            return precision
        difference = Operation("-", (comparison.left, comparison.right))
        bound = min(filter(None, self._list_bounds(difference)), default=np.inf)
        with np.errstate(all="ignore"):
            magnitudes = estimate_magnitude(difference, self._magnitudes)
            tolerance = precision * np.minimum(magnitudes, MAX_MAGNITUDE_TO_BOUND * bound)
        return np.where(np.isfinite(tolerance), tolerance, 0.0)

    def _list_bounds(self, term: Term) -> Iterator[float]:
        """The magnitudes of the constant summands of ``term``."""
        if isinstance(term, Operation) and term.operator in ("+", "-", "min", "max", "neg", "abs"):
            for operand in term.operands:
                yield from self._list_bounds(operand)
        elif term.signals <= self._constant_magnitudes.keys():
            yield float(estimate_magnitude(term, self._constant_magnitudes))


@EntryPoint
def _accumulate_magnitudes(time: Floats, max_jump_duration: float, magnitudes: Floats) -> None:
    """Replace ``magnitudes`` by their running maximum, which restarts where an event resets them.

    An integration error persists as a signal decays, but a reset keeps only a rounding error.
    """
    previous = maximum = 0.0
    for index in range(len(time)):
        magnitude = magnitudes[index]
        is_drop = magnitude < _JUMP_RATIO * previous and previous > 1e-3 * maximum
        if is_drop and time[index] - time[index - 1] <= max_jump_duration:
            maximum *= _JUMP_RATIO
        previous, maximum = magnitude, max(maximum, magnitude)
        magnitudes[index] = maximum


def _estimate_precision(values: Floats, solver_precision: float) -> float:
    """0 for integers, and at least the machine epsilon for values in single precision."""
    if (values == np.rint(values)).all():
        return 0.0
    with np.errstate(over="ignore"):
        is_float32 = (values == values.astype(np.float32)).all()
    return max(solver_precision, is_float32 * float(np.finfo(np.float32).eps))
