"""Adds waveforms exactly, and recovers the breakpoints of one summand."""

from dataclasses import replace

import numpy as np

from specs.stimulus import Waveform
from specs.trace import Floats

RELATIVE_TOLERANCE = 1e-12
"""Differences of times or values below this fraction of their magnitude are rounding errors."""


def add_waveforms(first: Waveform, second: Waveform) -> Waveform:
    """Return the sum, whose knots are those of both operands from time 0 on."""
    times, limits = _add_limits(first, second)
    if not (first.linear or second.linear):
        return Waveform(times=times, values=limits[:, 1])
    return _create_polyline(times, limits, limits[:, 0] != limits[:, 1])


def subtract_waveform(total: Waveform, base: Waveform) -> Waveform:
    """Return ``total - base`` as a polyline with knots only at 0 and at its breakpoints.

    A breakpoint is a jump or a change of slope that exceeds the rounding error.
    """
    times, limits = _add_limits(total, replace(base, values=-base.values))
    is_distinct = np.diff(times) > RELATIVE_TOLERANCE * times[1:]
    first_mask, last_mask = np.append(True, is_distinct), np.append(is_distinct, True)
    times, before, after = times[first_mask], limits[first_mask, 0], limits[last_mask, 1]
    tolerance = RELATIVE_TOLERANCE * max(np.abs(total.values).max(), np.abs(base.values).max())
    widths = np.diff(times)
    slopes = np.append((before[1:] - after[:-1]) / widths, 0.0)
    min_widths = np.minimum(widths, np.append(widths[1:], np.inf))
    jump_mask = np.abs(after - before) > tolerance
    knot_mask = jump_mask | np.append(True, np.abs(np.diff(slopes)) * min_widths > tolerance)
    limits = np.column_stack([before, after])
    return _create_polyline(times[knot_mask], limits[knot_mask], jump_mask[knot_mask])


def _add_limits(first: Waveform, second: Waveform) -> tuple[Floats, Floats]:
    times = np.unique(np.maximum(np.concatenate([[0.0], first.times, second.times]), 0))
    return times, first.compute_limits(times) + second.compute_limits(times)


def _create_polyline(times: Floats, limits: Floats, jump_mask: np.ndarray) -> Waveform:
    """``limits`` is [time, side]. Each jump after time 0 gets two knots."""
    row_mask = np.column_stack([jump_mask & (times > 0), np.ones(len(times), bool)])
    return Waveform(
        times=np.column_stack([times, times])[row_mask], values=limits[row_mask], linear=True
    )
