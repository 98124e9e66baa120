"""Guidance: robustness, shaped to have a gradient on its plateaus. Shaping preserves the sign.

A minimum or maximum depends only on its active operand. While an operator is satisfied, guidance
also weights the inactive operands; once it is violated, it does not. A discrete condition has no
informative margin, so its duration is used instead.
"""

from specs.jit import register_kernel
from specs.stl import opcodes as op
from specs.stl.opcodes import Ints
from specs.trace import Floats

MAX_INACTIVE_WEIGHT = 0.25
"""Largest relative increase of a minimum. Small, so that the active operand dominates."""
INDICATOR_SOFTNESS = 0.05
"""The scaled margin at which a duration counts a sample by a quarter, or by three."""
SHORT_VISIT_FRACTION = 0.05  # Of the time span over which the predicate is evaluated.
_MIN_MARGIN, _MAX_MARGIN = 1e-9, 1e9  # Keep prefix sums of margins and reciprocals accurate.


@register_kernel
def shape_min_max(left: Floats, right: Floats, sense: float, out: Floats) -> None:
    """Shape ``out``, the minimum (``sense`` 1) or maximum (-1) of two rows [sample], in place."""
    if sense < 0:  # Violating an `or` requires violating both operands, so their margins add.
        for k in range(len(out)):
            out[k] += max(min(left[k], right[k]), 0.0)
    else:
        for k in range(len(out)):
            ratio = min(out[k], _MAX_MARGIN) / max(left[k], right[k])
            out[k] *= 1 + MAX_INACTIVE_WEIGHT * (1 - ratio) if out[k] > 0 else 1.0


@register_kernel
def shape_window(
    values: Floats,
    sense: float,
    shaping: int,
    first_indices: Ints,
    last_indices: Ints,
    out: Floats,
    scratch: Floats,
) -> None:
    """Shape ``out``, the sliding minimum (``sense`` 1) or maximum (-1) of ``values``, in place.

    ``out`` and the index arrays are [window]; ``values`` and ``scratch`` are [sample + 1].
    """
    if shaping == op.DWELL_TIME:
        _shape_dwell_time(values, sense, first_indices, last_indices, out)
        return
    # Prefix sums of reciprocal margins for `always`, and of positive margins for `eventually`.
    start, stop = first_indices[0], last_indices[-1] + 1
    margins, sums = values[start:stop], scratch[start:stop]
    if sense > 0:
        for k in range(len(sums)):
            sums[k] = 1 / max(margins[k], _MIN_MARGIN) if margins[k] > 0 else 0.0
    else:
        for k in range(len(sums)):
            sums[k] = min(max(margins[k], 0.0), _MAX_MARGIN)
    total = 0.0
    for k in range(len(sums)):
        total = sums[k] = total + sums[k]
    for k in range(len(out)):
        if 0 < out[k] < _MAX_MARGIN:
            first, last = first_indices[k], last_indices[k]
            preceding_sum = scratch[first - 1] if first > start else 0.0
            mean = (scratch[last] - preceding_sum) / (last - first + 1)
            if sense > 0:
                out[k] *= 1 + MAX_INACTIVE_WEIGHT * (1 - min(out[k] * mean, 1.0))
            else:
                out[k] = 0.5 * (out[k] + min(mean, out[k]))


@register_kernel
def shape_visits(time: Floats, margins: Floats) -> None:
    """Scale a negated premise's ``margins`` [sample] towards 0 where a mode visit is short.

    A small change of the input may remove such a visit, so it is a less robust violation.
    """
    entry_index = -1
    for k in range(1, len(margins)):
        if margins[k] < 0 <= margins[k - 1]:
            entry_index = k
        elif margins[k - 1] < 0 <= margins[k] and entry_index >= 0:
            fraction = (time[k] - time[entry_index]) / (SHORT_VISIT_FRACTION * (time[-1] - time[0]))
            margins[entry_index:k] *= min(max(fraction, _MIN_MARGIN), 1.0)


@register_kernel
def _shape_dwell_time(
    values: Floats, sense: float, first_indices: Ints, last_indices: Ints, out: Floats
) -> None:
    """Scale ``out`` by the time between the end of its window and the end of the condition.

    For a deadline (``sense`` -1), the condition is that the response has not come.
    """
    end_index, sample_count = 0, len(values) - 1
    for k in range(len(out)):
        end_index = max(end_index, first_indices[k])
        while end_index < sample_count and sense * values[end_index] > 0:
            end_index += 1
        if end_index < sample_count:
            excess = (end_index - last_indices[k] - 0.5) / (last_indices[k] - first_indices[k] + 1)
            out[k] *= excess / (1 + excess) if excess > 0 else -excess
