"""The instructions from ``op.BOUND`` on, and their adjoints, in time linear in the samples.

Rows are [sample + 1], and ``window`` is [(first, last), sample] from ``plan_windows``.
"""

import numpy as np

from specs.jit import register_kernel
from specs.stl import opcodes as op
from specs.stl.opcodes import Ints
from specs.stl.windows import compute_edge_tolerance
from specs.trace import Floats


@register_kernel
def compute_temporal_term(
    index: int,
    code: Ints,
    constants: Floats,
    spans: Ints,
    windows: Ints,
    time: Floats,
    rows: Floats,
    scratch: Floats,
    unknown_margin: float,
    nan_margin: float,
    softness: float,
) -> bool:
    """Write the row of instruction ``index``. Returns whether it replaced a NaN.

    An indicator rises from 0 to 1 over margins of about ``softness``; 0 makes it a step.
    """
    opcode, flags, sign = code[index, op.OPCODE], code[index, op.FLAGS], constants[index, op.VALUE]
    out, sample_count = rows[code[index, op.ROW]], len(time)
    left = rows[code[code[index, op.LEFT], op.ROW]]
    right = rows[code[code[index, op.RIGHT], op.ROW]]
    has_nan = False
    if opcode == op.BOUND:
        known_count = windows[code[index, op.SLOT], 0, 0]
        for k in range(known_count):
            has_nan |= left[k] != left[k]
            out[k] = left[k] if left[k] == left[k] else (sign if sign else 1.0) * nan_margin
        out[known_count:] = sign * unknown_margin if sign else 0.0
    elif opcode == op.INDICATOR:
        for k in range(spans[index, 1]):
            out[k] = _compute_indicator(sign * left[k], softness, flags, sample_count)[0]
    elif opcode == op.TO_BOOLEAN:
        for k in range(spans[index, 0], spans[index, 1]):
            out[k] = np.inf if left[k] > 0 else -np.inf
    elif opcode == op.HAS_HISTORY:
        bound = constants[index, op.START]
        out[:] = sign * np.inf
        for k in range(sample_count):
            if time[k] - time[0] + compute_edge_tolerance(time, k, bound) >= bound:
                break
            out[k] = -sign * np.inf
        out[sample_count] = unknown_margin
    elif opcode == op.GATE:
        for k in range(sample_count):
            out[k] = right[k] if sign * left[k] > 0 else 0.0
    elif opcode == op.LATCH:
        source = 0
        for k in range(sample_count):
            source = k if left[k] > 0 else source
            out[k] = right[source]
    elif opcode == op.DIFFERENCE:
        previous = -1
        for k in range(sample_count):
            previous = k - 1 if k and time[k - 1] < time[k] else previous
            out[k] = (left[k] - left[previous]) / (time[k] - time[previous]) if previous >= 0 else 0
    elif opcode == op.LOOKUP:
        table, segment = constants[code[index, op.SLOT] : index], 0
        for k in range(sample_count):
            out[k], _, segment = _interpolate_table(table, left[k], segment)
    elif opcode == op.RESAMPLE:
        window = windows[code[index, op.SLOT]]
        for k in range(sample_count):
            source, weight = _locate_instant(time, window, k, constants[index, op.START], flags)
            out[k] = _weigh_value(left[source], 1 - weight)
            out[k] += weight * left[source + 1] if weight else 0.0
    elif opcode == op.COUNT:
        window = windows[code[index, op.SLOT]]
        _sum_windows(left, window[0], window[1], sample_count, 1, out, scratch)
        for k in range(sample_count):
            if window[1, k] == sample_count and left[sample_count] > 0.5:
                out[k] = np.inf  # Any number of samples may follow.
    elif opcode == op.INTEGRAL:
        window = windows[code[index, op.SLOT]]
        _integrate_windows(time, left, window, constants[index], flags, out, scratch)
        if not softness:
            _snap_to_decimals(out[:sample_count])
    return has_nan


@register_kernel
def backpropagate_temporal_term(
    index: int,
    code: Ints,
    constants: Floats,
    windows: Ints,
    time: Floats,
    rows: Floats,
    adjoints: Floats,
    scratch: Floats,
    softness: float,
) -> None:
    """Add the adjoint of instruction ``index`` to those of its operands."""
    opcode, flags, sign = code[index, op.OPCODE], code[index, op.FLAGS], constants[index, op.VALUE]
    adjoint, left, sample_count = adjoints[index], rows[code[index, op.LEFT]], len(time)
    left_adjoint, right_adjoint = adjoints[code[index, op.LEFT]], adjoints[code[index, op.RIGHT]]
    if opcode == op.BOUND:
        for k in range(windows[code[index, op.SLOT], 0, 0]):
            left_adjoint[k] += adjoint[k]
    elif opcode == op.INDICATOR:
        for k in range(sample_count):
            slope = _compute_indicator(sign * left[k], softness, flags, sample_count)[1]
            left_adjoint[k] += adjoint[k] * sign * slope
    elif opcode == op.GATE:
        for k in range(sample_count):
            right_adjoint[k] += adjoint[k] if sign * left[k] > 0 else 0.0
    elif opcode == op.LATCH:
        source = 0
        for k in range(sample_count):
            source = k if left[k] > 0 else source
            right_adjoint[source] += adjoint[k]
    elif opcode == op.DIFFERENCE:
        previous = -1
        for k in range(sample_count):
            previous = k - 1 if k and time[k - 1] < time[k] else previous
            if previous >= 0:
                left_adjoint[k] += adjoint[k] / (time[k] - time[previous])
                left_adjoint[previous] -= adjoint[k] / (time[k] - time[previous])
    elif opcode == op.LOOKUP:
        table, segment = constants[code[index, op.SLOT] : index], 0
        for k in range(sample_count):
            _, slope, segment = _interpolate_table(table, left[k], segment)
            left_adjoint[k] += adjoint[k] * slope
    elif opcode == op.RESAMPLE:
        window = windows[code[index, op.SLOT]]
        for k in range(sample_count):
            source, weight = _locate_instant(time, window, k, constants[index, op.START], flags)
            _add_to_pair(left_adjoint, source, adjoint[k] * (1 - weight), adjoint[k] * weight)
    elif opcode == op.COUNT:
        window = windows[code[index, op.SLOT]]
        _sum_adjoints(adjoint, window[0], window[1], sample_count, 1, scratch)
        left_adjoint[:sample_count] += scratch[:sample_count]
    elif opcode == op.INTEGRAL:
        window = windows[code[index, op.SLOT]]
        _backpropagate_integral(
            time, adjoint, window, constants[index], flags, left_adjoint, scratch
        )


@register_kernel
def _compute_indicator(
    margin: float, softness: float, flags: int, sample_count: int
) -> tuple[float, float]:
    """Return 1 for a positive ``margin`` and else 0, softened, and the derivative.

    The softening has heavy tails, so that a search gets a slope far from any crossing. A count
    takes only its mean over the samples, as their sum would outweigh the count itself.
    """
    step = 1.0 if margin > 0 else 0.0
    if not (softness and 1e-200 < abs(margin) < np.inf):
        return step, 0.0
    deviation = 0.5 * softness / (abs(margin) + softness)
    deviation /= sample_count if flags & op.IS_COUNTED else 1
    return step - np.sign(margin) * deviation, deviation / (abs(margin) + softness)


@register_kernel
def _interpolate_table(table: Floats, value: float, segment: int) -> tuple[float, float, int]:
    """Return the value, the slope and the segment. ``table`` is [point, (x, y, unused)]."""
    if not table[0, 0] < value < table[-1, 0]:
        end_value = table[0, 1] if value <= table[0, 0] else table[-1, 1]
        return end_value if value == value else value, 0.0, segment
    if not table[segment, 0] <= value < table[segment + 1, 0]:
        segment = int(np.searchsorted(table[:, 0], value, side="right")) - 1
    slope = (table[segment + 1, 1] - table[segment, 1]) / (
        table[segment + 1, 0] - table[segment, 0]
    )
    return table[segment, 1] + slope * (value - table[segment, 0]), slope, segment


@register_kernel
def _locate_instant(
    time: Floats, window: Ints, k: int, offset: float, flags: int
) -> tuple[int, float]:
    """Return the last sample up to the instant that ``k`` reads, and the weight of the next."""
    first, last = window[0, k], window[1, k]
    if first <= last or flags & op.IS_HELD:
        return last, 0.0
    instant = offset if flags & op.IS_ABSOLUTE else time[k] + offset
    return last, (instant - time[last]) / (time[first] - time[last])


@register_kernel
def _weigh_value(value: float, weight: float) -> float:
    """A weight of 0 also cancels an infinite value, which stands for an unknown one."""
    return weight * value if weight else 0.0


@register_kernel
def _add_to_pair(values: Floats, index: int, increment: float, next_increment: float) -> None:
    values[index] += increment
    if next_increment:
        values[index + 1] += next_increment


@register_kernel
def _sum_windows(
    values: Floats,
    first_indices: Ints,
    last_indices: Ints,
    sample_count: int,
    extension: int,
    out: Floats,
    suffix_sums: Floats,
) -> None:
    """Write the sum of ``values[first : last + extension]`` within the trace, for each window.

    Like the sliding minimum it never subtracts, so it has no cancellation. ``suffix_sums`` may
    be ``values``: no entry is read as a value after it has been replaced.
    """
    split = next_index = 0
    prefix_sum = 0.0
    for k in range(sample_count):
        first, stop = first_indices[k], min(last_indices[k], sample_count - 1) + extension
        if first >= stop:
            out[k] = 0.0
            continue
        if first >= split:
            total = 0.0
            for sample in range(stop - 1, first - 1, -1):
                total = suffix_sums[sample] = total + values[sample]
            split = next_index = stop
            prefix_sum = 0.0
        while next_index < stop:
            prefix_sum += values[next_index]
            next_index += 1
        out[k] = suffix_sums[first] + prefix_sum


@register_kernel
def _sum_adjoints(
    adjoint: Floats,
    first_indices: Ints,
    last_indices: Ints,
    sample_count: int,
    extension: int,
    out: Floats,
) -> None:
    """The transpose of ``_sum_windows``."""
    out[:] = 0.0
    for k in range(sample_count):
        first, stop = first_indices[k], min(last_indices[k], sample_count - 1) + extension
        if first < stop:
            out[first] += adjoint[k]
            out[stop] -= adjoint[k]
    for k in range(1, sample_count):
        out[k] += out[k - 1]


@register_kernel
def _compute_piece_weights(
    sample_times: tuple[float, float], start: float, end: float, flags: int
) -> tuple[float, float]:
    """The weights of two adjacent samples in the integral over a part of their interval."""
    interval, width = sample_times[1] - sample_times[0], end - start
    if width <= 1e-9 * interval or not interval:  # Only rounding made the piece.
        return 0.0, 0.0
    if flags & op.IS_HELD:
        return width, 0.0
    next_weight = width * (0.5 * (start + end) - sample_times[0]) / interval
    return width - next_weight, next_weight


@register_kernel
def _integrate_edges(
    time: Floats,
    window: Ints,
    constants: Floats,
    flags: int,
    operand: Floats,
    result: Floats,
    is_transposed: bool,
) -> None:
    """Complete the integrals or means in ``result``, which has the sums over whole intervals.

    That adds the pieces at the edges of each window, and its overhang after the trace. If
    ``is_transposed``, both rows are adjoints, and ``result`` becomes that of those sums. One loop
    serves both, as a call with arrays at each sample would double the time.
    """
    sample_count, final = len(time), len(time) - 1
    start_bound, end_bound, max_time = constants[op.START], constants[op.END], constants[op.VALUE]
    start_time, end_time = time[0], time[final]
    for k in range(sample_count):
        before, first = max(window[0, k] - 1, 0), min(window[0, k], final)
        last, after = min(window[1, k], final), min(window[1, k] + 1, final)
        start, end = max(time[k] + start_bound, start_time), max(time[k] + end_bound, start_time)
        head = _compute_piece_weights(
            (time[before], time[first]), start, min(time[first], end), flags
        )
        tail, interior, overhang = (0.0, 0.0), 0.0, 0.0
        if window[0, k] <= last:
            tail = _compute_piece_weights((time[last], time[after]), time[last], end, flags)
            interior = time[last] - time[first]
        if window[1, k] == sample_count:
            overhang = max(min(end, max_time) - max(start, end_time), 0.0)
        length = interior + head[0] + head[1] + tail[0] + tail[1] + overhang
        if flags & op.IS_MEAN and not length:
            if is_transposed:
                operand[window[1, k]] += result[k]
            result[k] = 0.0 if is_transposed else operand[window[1, k]]
        elif is_transposed:
            adjoint = result[k] = result[k] / length if flags & op.IS_MEAN else result[k]
            operand[before] += adjoint * head[0]
            operand[first] += adjoint * head[1]
            operand[last] += adjoint * tail[0]
            operand[after] += adjoint * tail[1]
        else:
            total = result[k] + _weigh_value(operand[sample_count], overhang)
            total += _weigh_value(operand[before], head[0]) + _weigh_value(operand[first], head[1])
            total += _weigh_value(operand[last], tail[0]) + _weigh_value(operand[after], tail[1])
            result[k] = total / length if flags & op.IS_MEAN else total


@register_kernel
def _integrate_windows(
    time: Floats,
    values: Floats,
    window: Ints,
    constants: Floats,
    flags: int,
    out: Floats,
    scratch: Floats,
) -> None:
    sample_count = len(time)
    areas = scratch
    for k in range(sample_count - 1):
        interval = time[k + 1] - time[k]
        next_weight = 0.0 if flags & op.IS_HELD else 0.5 * interval
        areas[k] = _weigh_value(values[k], interval - next_weight) + _weigh_value(
            values[k + 1], next_weight
        )
    _sum_windows(areas, window[0], window[1], sample_count, 0, out, scratch)
    _integrate_edges(time, window, constants, flags, values, out, False)


@register_kernel
def _backpropagate_integral(
    time: Floats,
    adjoint: Floats,
    window: Ints,
    constants: Floats,
    flags: int,
    operand_adjoint: Floats,
    scratch: Floats,
) -> None:
    sample_count = len(time)
    _integrate_edges(time, window, constants, flags, operand_adjoint, adjoint, True)
    _sum_adjoints(adjoint, window[0], window[1], sample_count, 0, scratch)
    for k in range(sample_count - 1):
        weight = scratch[k] * (time[k + 1] - time[k])
        next_weight = 0.0 if flags & op.IS_HELD else 0.5 * weight
        _add_to_pair(operand_adjoint, k, weight - next_weight, next_weight)


@register_kernel
def _snap_to_decimals(values: Floats) -> None:
    """Remove the rounding error of a sum near a short decimal, so that 3 * 0.1 <= 0.3 holds."""
    decade, scale = 1.0, 1e9
    for k in range(len(values)):
        magnitude = abs(values[k])
        if not 1e-290 < magnitude < 1e290:
            continue
        if not decade <= magnitude < 10 * decade:
            exponent = np.floor(np.log10(magnitude))
            decade, scale = 10.0**exponent, 10.0 ** max(9 - exponent, 0.0)
        scaled = values[k] * scale
        if abs(np.rint(scaled) - scaled) <= 2e-12 * abs(scaled):
            values[k] = np.rint(scaled) / scale
