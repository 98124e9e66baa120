"""Compiled rollouts of a term graph along recorded traces, and their sensitivities.

A graph's rows are its units, its outputs and its flows, in that order. Each is a weighted sum of
products of three registers. The registers hold 1, the inputs, the states, and then the rows. The
derivative with respect to a weight is that with respect to its row's offset, times its product.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.kernels.bytecode import add_scaled, approximate_tanh
from surrogates.automaton.kernels.jit import compile_inline, compile_kernel

type Singles = NDArray[np.float32]


class Layout(NamedTuple):
    """The structure of a graph. The first states belong to the outputs."""

    row_starts: NDArray[np.uintp]
    """[row + 1]: the terms are sorted by row."""
    factors: NDArray[np.uintp]
    """[term, 3]: registers. Unsigned indices need no check for negative ones, which is faster."""
    limits: Floats
    """[state, (low, high)]"""
    input_count: int
    tanh_count: int
    unit_count: int
    """The tanh units come first. The others are rectifiers."""
    output_count: int


@compile_inline
def _evaluate_rows(layout: Layout, weights: Floats, x: Floats, r: Floats) -> None:
    first_state, factors = 1 + layout.input_count, layout.factors
    for i in range(len(x)):
        r[first_state + i] = min(max(x[i], layout.limits[i, 0]), layout.limits[i, 1])
    for row in range(len(layout.row_starts) - 1):
        total = 0.0
        for k in range(layout.row_starts[row], layout.row_starts[row + 1]):
            total += weights[k] * r[factors[k, 0]] * r[factors[k, 1]] * r[factors[k, 2]]
        if row < layout.unit_count:
            total = approximate_tanh(total) if row < layout.tanh_count else max(total, 0.0)
        r[first_state + len(x) + row] = total


@compile_kernel
def roll_out(
    layout: Layout, weights: Floats, starts: Floats, inputs: Floats, measured: Floats, gain: float
) -> Floats:
    """Return the registers [trace, step, register] at the middle of each Runge-Kutta step.

    Time is counted in steps. Each output's state is drawn to ``measured`` [trace, step, output] at
    the rate ``gain``: a high one makes the fit easy, and 0 gives a free rollout.
    """
    n, first_row = len(layout.limits), 1 + layout.input_count + len(layout.limits)
    first_output = first_row + layout.unit_count
    r = np.ones(first_output + layout.output_count + n)
    registers = np.empty((len(inputs), inputs.shape[1], len(r)))
    x, stage, slope, middle, end = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    for trace in range(len(inputs)):
        end[:] = starts[trace]
        for step in range(inputs.shape[1]):
            for i in range(layout.input_count):
                r[1 + i] = inputs[trace, step, i]
            for i in range(n):
                x[i] = middle[i] = end[i] = min(
                    max(end[i], layout.limits[i, 0]), layout.limits[i, 1]
                )
            for node, share, half in ((0.0, 4, 5), (0.5, 8, 4), (0.5, 8, 4), (1.0, 4, -1)):
                for i in range(n):
                    stage[i] = x[i] + node * slope[i]
                _evaluate_rows(layout, weights, stage, r)
                for i in range(n):
                    slope[i] = r[len(r) - n + i]
                    if i < layout.output_count:
                        slope[i] += gain * (measured[trace, step, i] - r[first_output + i])
                    end[i] += share / 24 * slope[i]
                    middle[i] += half / 24 * slope[i]
            _evaluate_rows(layout, weights, middle, r)
            for i in range(len(r)):
                registers[trace, step, i] = r[i]
    return registers


@compile_inline
def _differentiate_rows(layout: Layout, weights: Floats, r: Floats, rows: Floats) -> None:
    """Fill ``rows`` [row, state and then row offset] with the derivatives at registers ``r``."""
    n, first_state, units = len(layout.limits), 1 + layout.input_count, layout.unit_count
    for row in range(len(rows)):
        value, scale, derivatives = r[first_state + n + row], 1.0, rows[row]
        if row < units:
            scale = 1 - value**2 if row < layout.tanh_count else 1.0 * (value > 0)
        for column in range(len(derivatives)):
            derivatives[column] = scale * (column == n + row)
        for k in range(layout.row_starts[row], layout.row_starts[row + 1]):
            a, b, c = layout.factors[k, 0], layout.factors[k, 1], layout.factors[k, 2]
            for register, others in ((a, r[b] * r[c]), (b, r[a] * r[c]), (c, r[a] * r[b])):
                index, slope = np.intp(register) - first_state, scale * weights[k] * others
                if index >= n:
                    add_scaled(derivatives[: n + units], slope, rows[index - n])
                elif index >= 0:
                    derivatives[index] += slope


@compile_inline
def _integrate_rows(
    layout: Layout, r: Floats, gain: float, rows: Floats, series: Floats, result: Floats
) -> None:
    """Turn the derivatives of outputs and flows, ``rows``, into those over a whole step."""
    n, p = len(layout.limits), layout.output_count
    for i in range(n):
        if i < p:
            add_scaled(rows[p + i], -gain, rows[i])
        is_free = layout.limits[i, 0] < r[1 + layout.input_count + i] < layout.limits[i, 1]
        for j in range(0 if is_free else rows.shape[1]):
            rows[p + i, j] = 0.0
            rows[min(j, p + n - 1), i] = 0.0
        series[0, i] = is_free
    for order in (5, 4, 3, 2):  # Horner's scheme, which also takes the outputs to mid-step.
        for i in range(p, p + n):
            for j in range(rows.shape[1]):
                series[i, j] = result[i, j]
        for i in range(p + n):
            for j in range(rows.shape[1]):
                result[i, j] = rows[i, j]
            for j in range(n if order < 5 else 0):
                if rows[i, j]:
                    add_scaled(result[i], rows[i, j] / order, series[p + j])
    for i in range(n):
        result[p + i, i] += series[0, i]


@compile_kernel
def linearize_steps(layout: Layout, weights: Floats, registers: Floats, gain: float) -> Singles:
    """Return [trace, step, output and then next state, state and then row offset].

    ``registers`` are those of ``roll_out``. A Runge-Kutta step, linearised at its middle, is a
    Taylor series of the exponential. A state at its limit forgets its past.
    """
    n, p, row_count = len(layout.limits), layout.output_count, len(layout.row_starts) - 1
    result = np.empty((len(registers), registers.shape[1], p + n, n + row_count), np.float32)
    rows, series, product = (
        np.empty((row_count, n + row_count)),
        np.empty(result.shape[2:]),
        np.empty(result.shape[2:]),
    )
    first = layout.unit_count
    for trace, step in np.ndindex(registers.shape[:2]):
        _differentiate_rows(layout, weights, registers[trace, step], rows)
        _integrate_rows(layout, registers[trace, step], gain, rows[first:], series, product)
        for i in range(p + n):
            for j in range(n + row_count):
                result[trace, step, i, j] = product[i, j]
    return result


@compile_kernel
def propagate_forward(
    steps: Singles, products: Singles, rows: NDArray[np.uintp], starts: Singles, stride: int
) -> Singles:
    """Return the outputs' sensitivities [trace, block of ``stride`` steps, output, weight].

    ``steps`` is [trace, step, output and then next state, state and then row offset]. A weight adds
    ``products`` [trace, step, weight] to one of ``rows``, and ``starts`` [state, weight] at first.
    """
    n = len(starts)
    output_count = steps.shape[2] - n
    result = np.zeros((len(steps), steps.shape[1] // stride, output_count, len(rows)), np.float32)
    following = np.empty((steps.shape[2], len(rows)), np.float32)
    states = starts.copy()
    for trace in range(len(steps)):
        states[:] = starts
        for step in range(result.shape[1] * stride):
            matrix, product = steps[trace, step], products[trace, step]
            np.dot(np.ascontiguousarray(matrix[:, :n]), states, following)
            for i in range(len(matrix)):
                forcing = matrix[i, n:]
                for j in range(len(rows)):
                    following[i, j] += forcing[rows[j]] * product[j]
                if i < output_count:
                    add_scaled(result[trace, step // stride, i], 1 / stride, following[i])
                else:
                    for j in range(
                        len(rows)
                    ):  # The offset avoids denormal numbers, which are slow.
                        states[i - output_count, j] = following[i, j] + np.float32(1e-20)
    return result


@compile_kernel
def propagate_backward(steps: Singles, cotangents: Singles, stride: int) -> Singles:
    """Map ``cotangents`` [trace, block, output, k] to the row offsets' [trace, step, row, k]."""
    output_count, count = cotangents.shape[2:]
    n = steps.shape[2] - output_count
    result = np.zeros((len(steps), steps.shape[1], steps.shape[3] - n, count), np.float32)
    for trace in range(len(steps)):
        costates = np.zeros((steps.shape[2], count), np.float32)
        for step in range(cotangents.shape[1] * stride - 1, -1, -1):
            costates[:output_count] = cotangents[trace, step // stride] / np.float32(stride)
            pulled = steps[trace, step].T @ costates
            costates[output_count:], result[trace, step] = pulled[:n], pulled[n:]
    return result
