"""Log-sum-exp robustness and its reverse-mode gradient, in linear time and without overflow.

See Pant, Abbas and Mangharam 2017, "Smooth operator: control using the smooth robustness of
temporal logic". A sum of exp(-sharpness * x) is stored as a pair (key, mantissa) that represents
mantissa * exp(-sharpness * key). Keys are values rounded to a grid so coarse that adjacent samples
nearly always share one, and then adding two pairs is adding their mantissas. A sample costs one
exponential and a window one logarithm.
"""

import numpy as np

from specs.jit import EntryPoint, register_kernel
from specs.stl import opcodes as op
from specs.stl.exact_robustness import compute_leaf, compute_minimum
from specs.stl.opcodes import Ints, compute_partials
from specs.stl.temporal_terms.kernels import backpropagate_temporal_term, compute_temporal_term
from specs.trace import Floats

_KEY_SPACING = 256.0  # Mantissas stay within exp(±128), far from overflow and underflow.
_MAX_EXPONENT = 40.0  # 1 + exp(-40) rounds to 1.


@register_kernel
def _compute_soft_min(a: float, b: float, sharpness: float) -> tuple[float, float]:
    """Return the smooth minimum of ``a`` and ``b``, and its derivative by ``a``."""
    exponent = 0.0 if a == b else abs(a - b) * sharpness
    if exponent > _MAX_EXPONENT:
        return min(a, b), 1.0 if a < b else 0.0
    smaller_weight = np.exp(-exponent)
    derivative = (1.0 if a < b else smaller_weight) / (1 + smaller_weight)
    return min(a, b) - np.log(1 + smaller_weight) / sharpness, derivative


@register_kernel
def _add_pairs(
    key: float, mantissa: float, other_key: float, other_mantissa: float, sharpness: float
) -> tuple[float, float]:
    if key == other_key:
        return key, mantissa + other_mantissa
    if other_key < key:
        key, mantissa, other_key, other_mantissa = other_key, other_mantissa, key, mantissa
    exponent = (other_key - key) * sharpness
    if exponent < 1.5 * _KEY_SPACING:
        return key, mantissa + other_mantissa * np.exp(-exponent)
    return key, mantissa


@register_kernel
def _sum_windows(
    pairs: Floats,
    first_indices: Ints,
    last_indices: Ints,
    sharpness: float,
    sums: Floats,
    suffix_sums: Floats,
) -> None:
    """Write sliding sums of ``pairs`` [(key, mantissa), sample] to ``sums``.

    The algorithm is that of the exact sliding minimum. A window may be empty.
    """
    split = next_index = 0
    key, mantissa = np.inf, 0.0
    for k in range(len(first_indices)):
        first, last = first_indices[k], last_indices[k]
        if first > last:
            sums[0, k], sums[1, k] = np.inf, 0.0
            continue
        if first >= split:
            key, mantissa = np.inf, 0.0
            for sample in range(last, first - 1, -1):
                key, mantissa = _add_pairs(
                    key, mantissa, pairs[0, sample], pairs[1, sample], sharpness
                )
                suffix_sums[0, sample], suffix_sums[1, sample] = key, mantissa
            split = next_index = last + 1
            key, mantissa = np.inf, 0.0
        while next_index <= last:
            key, mantissa = _add_pairs(
                key, mantissa, pairs[0, next_index], pairs[1, next_index], sharpness
            )
            next_index += 1
        sums[0, k], sums[1, k] = _add_pairs(
            key, mantissa, suffix_sums[0, first], suffix_sums[1, first], sharpness
        )


@register_kernel
def _reduce_window(values: Floats, sense: float, sharpness: float, weights: Floats) -> float:
    """Return the smooth minimum or maximum of one window. Writes its gradient to ``weights``."""
    minimum, total = compute_minimum(values, sense), 0.0
    for k in range(len(values)):
        exponent = (
            0.0 if sense * values[k] == minimum else (sense * values[k] - minimum) * sharpness
        )
        weights[k] = np.exp(-exponent) if exponent < _MAX_EXPONENT else 0.0
        total += weights[k]
    for k in range(len(values)):
        weights[k] *= 1 / total
    return float(sense * (minimum - np.log(total) / sharpness))


@register_kernel
def _compute_sliding_soft_min(
    values: Floats,
    sense: float,
    window: Ints,
    sharpness: float,
    out: Floats,
    tape: Floats,
    scratch: Floats,
) -> None:
    """Write ``out``. Saves the samples' pairs in ``tape[:2]`` and the windows' in ``tape[2:]``."""
    first_indices, last_indices = window[0], window[1]
    start, stop, step = first_indices[0], last_indices[-1] + 1, _KEY_SPACING / sharpness
    if len(out) == 1:
        out[0] = _reduce_window(values[start:stop], sense, sharpness, tape[0, start:stop])
        return
    for k in range(start, stop):
        value = sense * values[k]
        scaled_value = value / step
        if abs(scaled_value) < 2.0**40:
            key = tape[0, k] = np.rint(scaled_value) * step
            tape[1, k] = np.exp((key - value) * sharpness)
        else:
            tape[0, k], tape[1, k] = value, 1.0
    _sum_windows(tape[:2], first_indices, last_indices, sharpness, tape[2:], scratch[:2])
    for k in range(len(out)):
        out[k] = sense * (tape[2, k] - np.log(tape[3, k]) / sharpness)


@register_kernel
def _backpropagate_window(
    adjoints: Floats,
    window: Ints,
    sharpness: float,
    tape: Floats,
    operand_adjoint: Floats,
    scratch: Floats,
    inverse_windows: Ints,
) -> None:
    """Add to each sample's adjoint the sum over the windows that contain it, also a sliding sum."""
    first_indices, last_indices = window[0], window[1]
    start, stop = first_indices[0], last_indices[-1] + 1
    if len(adjoints) == 1:
        for k in range(start, stop):
            operand_adjoint[k] += adjoints[0] * tape[0, k]
        return
    for k in range(len(adjoints)):
        is_active = abs(adjoints[k]) > 1e-100 and abs(tape[2, k]) < np.inf
        tape[2, k], tape[3, k] = (
            (-tape[2, k], adjoints[k] / tape[3, k]) if is_active else (np.inf, 0.0)
        )
    low, high = 0, -1
    for k in range(stop - start):
        while last_indices[low] < start + k:
            low += 1
        while high + 1 < len(adjoints) and first_indices[high + 1] <= start + k:
            high += 1
        inverse_windows[0, k], inverse_windows[1, k] = low, high
    _sum_windows(
        tape[2:],
        inverse_windows[0, : stop - start],
        inverse_windows[1],
        sharpness,
        scratch[2:],
        scratch[:2],
    )
    for k in range(stop - start):
        exponent = (tape[0, start + k] + scratch[2, k]) * sharpness
        if exponent < 1.5 * _KEY_SPACING:
            operand_adjoint[start + k] += (
                tape[1, start + k] * scratch[3, k] * (np.exp(-exponent) if exponent else 1.0)
            )


@register_kernel
def _backpropagate_leaf(
    index: int,
    code: Ints,
    constants: Floats,
    span: Ints,
    rows: Floats,
    adjoints: Floats,
    gradient: Floats,
) -> None:
    opcode = code[index, op.OPCODE]
    left_index = code[index, op.LEFT]
    right_index = code[index, op.RIGHT]
    start, stop = span[0], min(span[1], len(gradient))
    adjoint = adjoints[index, start:stop]
    if opcode == op.LOAD:
        column = gradient[start:stop, code[index, op.SLOT]]
        for k in range(len(adjoint)):
            column[k] = adjoint[k] if abs(adjoint[k]) < np.inf else 0.0
    elif left_index >= 0:
        left = rows[left_index, start:stop]
        right = rows[right_index, start:stop]
        out = rows[index, start:stop]
        left_adjoint = adjoints[left_index, start:stop]
        right_adjoint = adjoints[right_index, start:stop]
        weight = constants[index, op.VALUE]
        if opcode in (op.LESS, op.SUBTRACT):
            weight = weight if opcode == op.LESS else -1.0
            for k in range(len(adjoint)):
                left_adjoint[k] -= weight * adjoint[k]
            for k in range(len(adjoint)):
                right_adjoint[k] += weight * adjoint[k]
            return
        for k in range(len(adjoint)):
            if adjoint[k] != 0:
                if opcode == op.EQUAL:
                    left_partial = weight * np.sign(right[k] - left[k])
                    right_partial = -left_partial
                else:
                    left_partial, right_partial = compute_partials(
                        opcode, left[k], right[k], out[k]
                    )
                left_adjoint[k] += adjoint[k] * left_partial
                right_adjoint[k] += adjoint[k] * right_partial


@register_kernel
def _compute_binary_operator(
    index: int, code: Ints, sense: float, span: Ints, sharpness: float, rows: Floats, tape: Floats
) -> None:
    start, stop = span[0], span[1]
    left, right = rows[code[index, op.LEFT], start:stop], rows[code[index, op.RIGHT], start:stop]
    out = rows[index, start:stop]
    if code[index, op.OPCODE] == op.MIN_MAX:
        for k in range(len(out)):
            value, tape[0, k] = _compute_soft_min(sense * left[k], sense * right[k], sharpness)
            out[k] = sense * value
        return
    next_value = -np.inf
    for step in range(len(out)):
        k = step if code[index, op.OPCODE] == op.SINCE else len(out) - 1 - step
        deferred, tape[0, k] = _compute_soft_min(sense * left[k], next_value, sharpness)
        value, tape[1, k] = _compute_soft_min(-sense * right[k], -deferred, sharpness)
        next_value = -value
        out[k] = sense * next_value


@register_kernel
def _backpropagate_binary_operator(
    index: int, code: Ints, span: Ints, adjoints: Floats, tape: Floats
) -> None:
    start, stop = span[0], span[1]
    left = adjoints[code[index, op.LEFT], start:stop]
    right = adjoints[code[index, op.RIGHT], start:stop]
    adjoint = adjoints[index, start:stop]
    if code[index, op.OPCODE] == op.MIN_MAX:
        for k in range(len(adjoint)):
            left[k] += adjoint[k] * tape[0, k]
            right[k] += adjoint[k] * (1 - tape[0, k])
        return
    carry = 0.0
    for step in range(len(adjoint)):
        k = len(adjoint) - 1 - step if code[index, op.OPCODE] == op.SINCE else step
        total = adjoint[k] + carry if abs(carry) > 1e-100 else adjoint[k]  # Subnormals are slow.
        deferred = total * (1 - tape[1, k])
        right[k] += total * tape[1, k]
        left[k] += deferred * tape[0, k]
        carry = deferred * (1 - tape[0, k])


@EntryPoint
def differentiate_program(
    code: Ints,
    constants: Floats,
    spans: Ints,
    windows: Ints,
    time: Floats,
    signals: Floats,
    sharpness: float,
    penalty_index: int,
    workspace: Floats,
    inverse_windows: Ints,
    gradient: Floats,
) -> float:
    """Return smooth robustness, and write its derivative by ``signals`` to ``gradient``.

    Both are [sample, column], and ``gradient`` must start as zeros. If ``penalty_index`` >= 0, the
    result is instead the sum of squares of the negative values in that instruction's row, and the
    gradient is that of minus half the sum. ``workspace`` has two rows for each instruction, four
    scratch rows, and the tape; ``inverse_windows`` is two rows of integer scratch space. The other
    arguments are as for ``evaluate_program``.
    """
    instruction_count = len(code)
    rows = workspace[:instruction_count]
    adjoints = workspace[instruction_count : 2 * instruction_count]
    scratch = workspace[2 * instruction_count : 2 * instruction_count + 4]
    tapes = workspace[2 * instruction_count + 4 :]
    for index in range(instruction_count):
        start, stop, sense = spans[index, 0], spans[index, 1], constants[index, op.VALUE]
        adjoint, tape = adjoints[index, start:stop], tapes[code[index, op.TAPE_OFFSET] :]
        for k in range(len(adjoint)):
            adjoint[k] = 0.0
        if code[index, op.OPCODE] < op.MIN_MAX:
            compute_leaf(index, code, constants, spans, time, signals, rows, np.inf, np.inf)
        elif code[index, op.OPCODE] == op.WINDOW:
            window = windows[code[index, op.SLOT], :, start:stop]
            operand = rows[code[index, op.LEFT]]
            _compute_sliding_soft_min(
                operand, sense, window, sharpness, rows[index, start:stop], tape, scratch
            )
        elif code[index, op.OPCODE] >= op.BOUND:
            compute_temporal_term(
                index,
                code,
                constants,
                spans,
                windows,
                time,
                rows,
                scratch[0],
                np.inf,
                np.inf,
                1 / sharpness,
            )
        else:
            _compute_binary_operator(index, code, sense, spans[index], sharpness, rows, tape)
    result = rows[-1, 0]
    if penalty_index < 0:
        adjoints[-1, 0] = 1.0 if abs(result) < np.inf else 0.0
    else:
        result = 0.0
        for k in range(spans[penalty_index, 0], spans[penalty_index, 1]):
            adjoints[penalty_index, k] = (
                -rows[penalty_index, k] if -np.inf < rows[penalty_index, k] < 0 else 0.0
            )
            result += adjoints[penalty_index, k] ** 2
    for index in range(instruction_count - 1, -1, -1):
        start, stop, tape = spans[index, 0], spans[index, 1], tapes[code[index, op.TAPE_OFFSET] :]
        if code[index, op.OPCODE] < op.MIN_MAX:
            _backpropagate_leaf(index, code, constants, spans[index], rows, adjoints, gradient)
        elif code[index, op.OPCODE] == op.WINDOW:
            window = windows[code[index, op.SLOT], :, start:stop]
            operand_adjoint = adjoints[code[index, op.LEFT]]
            _backpropagate_window(
                adjoints[index, start:stop],
                window,
                sharpness,
                tape,
                operand_adjoint,
                scratch,
                inverse_windows,
            )
        elif code[index, op.OPCODE] >= op.BOUND:
            backpropagate_temporal_term(
                index, code, constants, windows, time, rows, adjoints, scratch[0], 1 / sharpness
            )
        else:
            _backpropagate_binary_operator(index, code, spans[index], adjoints, tape)
    return float(result)
