"""Exact robustness of STL, in time linear in the number of samples for any window length.

The semantics are those of Donzé and Maler 2010, "Robust satisfaction of temporal logic over
real-valued signals", restricted to the samples.
"""

import numpy as np

from specs.jit import EntryPoint, register_kernel
from specs.stl import opcodes as op
from specs.stl.guidance import INDICATOR_SOFTNESS, shape_min_max, shape_visits, shape_window
from specs.stl.opcodes import Ints, apply_arithmetic
from specs.stl.temporal_terms.kernels import compute_temporal_term
from specs.trace import Floats


@register_kernel
def _compute_arithmetic(opcode: int, left: Floats, right: Floats, out: Floats) -> None:
    if opcode == op.ADD:
        for k in range(len(out)):
            out[k] = left[k] + right[k]
    elif opcode == op.SUBTRACT:
        for k in range(len(out)):
            out[k] = left[k] - right[k]
    elif opcode == op.MULTIPLY:
        for k in range(len(out)):
            out[k] = left[k] * right[k]
    elif opcode == op.ABS:
        for k in range(len(out)):
            out[k] = abs(left[k])
    else:
        for k in range(len(out)):
            out[k] = apply_arithmetic(opcode, left[k], right[k])


@register_kernel
def _compute_margins(
    opcode: int, constants: Floats, left: Floats, right: Floats, out: Floats, nan_margin: float
) -> bool:
    """Write a predicate's margins to ``out``. Returns whether ``nan_margin`` replaced a NaN."""
    weight, tie_margin = constants[op.VALUE], constants[op.TIE_MARGIN]
    nan_count = 0
    if opcode == op.LESS:
        for k in range(len(out)):
            margin = (right[k] - left[k]) * weight
            nan_count += margin != margin
            out[k] = nan_margin if margin != margin else tie_margin if margin == 0 else margin
    else:
        for k in range(len(out)):
            error = abs(right[k] - left[k])
            nan_count += error != error
            out[k] = nan_margin if error != error else weight if error == 0 else -error * weight
    return nan_count > 0


@register_kernel
def _apply_tolerance(
    opcode: int, constants: Floats, tolerances: Floats, left: Floats, right: Floats, out: Floats
) -> None:
    """Turn violations within ``tolerances`` into ties. ``out`` covers the operands' last samples.

    A quantity that approaches its bound asymptotically, as a decay does 0, reaches it only by
    rounding. So there a tie satisfies even a strict comparison.
    """
    weight, offset = constants[op.VALUE], len(left) - len(out)
    approach_count = 0
    for k in range(len(left)):
        tolerance = tolerances[k]
        margin = (right[k] - left[k]) * weight
        if not tolerance or not abs(margin) <= 10 * tolerance:
            approach_count = 0
        elif opcode == op.EQUAL:
            if k >= offset and weight > 0 and abs(margin) <= tolerance:
                out[k - offset] = weight
        elif margin > 0:
            approach_count += 1
        elif k >= offset and margin >= -tolerance:
            out[k - offset] = op.TIE if approach_count > 2 else constants[op.TIE_MARGIN]


@register_kernel
def compute_leaf(
    index: int,
    code: Ints,
    constants: Floats,
    spans: Ints,
    time: Floats,
    signals: Floats,
    rows: Floats,
    unknown_margin: float,
    nan_margin: float,
) -> bool:
    """Write the row of the term or predicate ``index``. Returns whether a margin was NaN.

    The arguments are as for ``evaluate_program``.
    """
    opcode, row = code[index, op.OPCODE], rows[code[index, op.ROW]]
    start, stop = spans[index, 0], min(spans[index, 1], len(time))
    out = row[start:stop]
    row[-1] = unknown_margin
    if opcode in (op.CONSTANT, op.BOOLEAN):
        value = row[-1] = constants[index, op.VALUE]
        for k in range(len(out)):
            out[k] = value
    elif opcode in (op.TIME, op.LOAD):
        source = (
            time[start:stop] if opcode == op.TIME else signals[start:stop, code[index, op.SLOT]]
        )
        for k in range(len(out)):
            out[k] = source[k]
    else:
        left = rows[code[code[index, op.LEFT], op.ROW], :stop]
        right = rows[code[code[index, op.RIGHT], op.ROW], :stop]
        if opcode >= op.LESS:
            leaf_constants = constants[index]
            has_nan = _compute_margins(
                opcode, leaf_constants, left[start:], right[start:], out, nan_margin
            )
            if leaf_constants[op.TOLERANCE_COLUMN] and len(out):
                tolerances = signals[:, int(leaf_constants[op.TOLERANCE_COLUMN])]
                _apply_tolerance(opcode, leaf_constants, tolerances, left, right, out)
            return has_nan
        _compute_arithmetic(opcode, left[start:], right[start:], out)
    return False


@register_kernel
def compute_minimum(values: Floats, sense: float) -> float:
    """Return the minimum of ``sense * values``. Four accumulators let the processor pipeline it."""
    a = b = c = d = sense * values[-1]
    for k in range(len(values) // 4):
        a, b = min(a, sense * values[4 * k]), min(b, sense * values[4 * k + 1])
        c, d = min(c, sense * values[4 * k + 2]), min(d, sense * values[4 * k + 3])
    for k in range(len(values) // 4 * 4, len(values)):
        a = min(a, sense * values[k])
    return float(min(a, b, c, d))


@register_kernel
def _compute_sliding_minimum(
    values: Floats,
    sense: float,
    first_indices: Ints,
    last_indices: Ints,
    out: Floats,
    suffix_minima: Floats,
) -> None:
    """Write each window's minimum, or with ``sense`` -1 its maximum, to ``out``.

    It combines a stored suffix minimum before ``split`` with a running minimum from there on.
    """
    if len(out) == 1:
        out[0] = sense * compute_minimum(values[first_indices[0] : last_indices[0] + 1], sense)
        return
    split = next_index = 0
    running_minimum = np.inf
    for k in range(len(out)):
        first, last = first_indices[k], last_indices[k]
        if first >= split:
            running_minimum = np.inf
            for sample in range(last, first - 1, -1):
                running_minimum = suffix_minima[sample] = min(
                    running_minimum, sense * values[sample]
                )
            split = next_index = last + 1
            running_minimum = np.inf
        while next_index <= last:
            running_minimum = min(running_minimum, sense * values[next_index])
            next_index += 1
        out[k] = sense * min(running_minimum, suffix_minima[first])


@register_kernel
def _compute_until(left: Floats, right: Floats, sense: float, out: Floats) -> None:
    """Write the robustness of an unbounded ``until`` to ``out``, by backward recursion."""
    next_value = -np.inf
    for k in range(len(out) - 1, -1, -1):
        next_value = max(sense * right[k], min(sense * left[k], next_value))
        out[k] = sense * next_value


@EntryPoint
def evaluate_program(
    code: Ints,
    constants: Floats,
    spans: Ints,
    windows: Ints,
    time: Floats,
    signals: Floats,
    rows: Floats,
    unknown_margin: float,
    nan_margin: float,
    use_guidance: bool,
) -> tuple[float, bool]:
    """Return robustness, or guidance, at the first sample, and whether any margin was NaN.

    ``spans`` and ``windows`` come from ``plan_windows``, and ``signals`` is [sample, column].
    ``rows`` [row, sample + 1] receives the results; its last row is scratch space. A predicate's
    margin is ``unknown_margin`` after the trace, and ``nan_margin`` where it would be NaN.
    """
    has_nan = False
    for index in range(len(code)):
        opcode, sense = code[index, op.OPCODE], constants[index, op.VALUE]
        if opcode < op.MIN_MAX:
            has_nan |= compute_leaf(
                index, code, constants, spans, time, signals, rows, unknown_margin, nan_margin
            )
            if use_guidance and code[index, op.SHAPING] == op.VISIT_TIME:
                start, stop = spans[index, 0], min(spans[index, 1], len(time))
                shape_visits(time[start:stop], rows[code[index, op.ROW], start:stop])
            continue
        if opcode >= op.BOUND:
            softness = INDICATOR_SOFTNESS if use_guidance else 0.0
            has_nan |= compute_temporal_term(
                index,
                code,
                constants,
                spans,
                windows,
                time,
                rows,
                rows[-1],
                unknown_margin,
                nan_margin,
                softness,
            )
            continue
        start, stop = spans[index, 0], spans[index, 1]
        out = rows[code[index, op.ROW], start:stop]
        operand = rows[code[code[index, op.LEFT], op.ROW]]
        left, right = operand[start:stop], rows[code[code[index, op.RIGHT], op.ROW], start:stop]
        if opcode == op.MIN_MAX:
            for k in range(len(out)):
                out[k] = sense * min(sense * left[k], sense * right[k])
            if use_guidance:
                shape_min_max(left, right, sense, out)
        elif opcode == op.UNTIL:
            _compute_until(left, right, sense, out)
        elif opcode == op.SINCE:
            _compute_until(left[::-1], right[::-1], sense, out[::-1])
        else:
            slot, shaping = code[index, op.SLOT], code[index, op.SHAPING]
            first_indices, last_indices = windows[slot, 0, start:stop], windows[slot, 1, start:stop]
            if code[index, op.WINDOW_KIND] in (
                op.WINDOW_START,
                op.WINDOW_END,
                op.NEXT,
                op.PREVIOUS,
            ):
                for k in range(len(out)):  # These windows hold one sample.
                    out[k] = operand[first_indices[k]]
                continue
            _compute_sliding_minimum(operand, sense, first_indices, last_indices, out, rows[-1])
            if use_guidance and shaping != op.UNSHAPED:
                shape_window(operand, sense, shaping, first_indices, last_indices, out, rows[-1])
    return rows[code[-1, op.ROW], 0], has_nan
