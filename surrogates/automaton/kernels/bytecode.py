"""A small register machine that evaluates an automaton's functions and their derivatives.

Interpreting instructions lets one cached kernel run every automaton; compiling each new automaton
would take longer than searching it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.functions import evaluate_rbf
from surrogates.automaton.kernels.jit import compile_inline

# An instruction is (opcode, out, a, b, p, n); r are the registers and c the constants.
ADD_PRODUCT = 0  # r[out] += c[p] r[a] r[b]
PRODUCT = 1  # r[out] = c[p] r[a] r[b]
AFFINE = 2  # r[out] = c[p] r[a] + c[p + 1]
LINEAR_LAYER = 3  # r[out : out + n] = W (r[a : a + b], 1), with W at weights[p]
TANH_LAYER = 4  # the same, through tanh
TABLE = 5  # r[out] += the table with n knots at c[p], at r[a]
RBF = 6  # r[out] += n basis functions at r[a : a + b], with centres and then weights at c[p]
SCALAR_OPERATORS = (
    "/", "^", "min", "max", "abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "sign",
)  # fmt: skip
DIVIDE, POWER, MIN, MAX, ABS, SQRT, EXP, LOG, SIN, COS, TAN, TANH, SIGN = range(7, 20)

# Each mode has one section of code for each stage.
READOUT, FLOW, GUARDS = range(3)
ONE, TIME, FIRST_STATE = range(3)  # The first registers. States, inputs and readouts follow.


class Program(NamedTuple):
    """An assembled automaton. A section is a (start, end) range of rows of ``code``."""

    code: NDArray[np.uint32]
    """[instruction, (opcode, out, a, b, p, n)]"""
    constants: Floats
    weights: Floats
    """The weights of all networks, in the order of their first use."""
    sections: NDArray[np.int64]
    """[mode, stage, (start, end)], with the modes of all components numbered together."""
    first_modes: NDArray[np.int64]
    """[component]: the index of its mode 0."""
    edges: NDArray[np.int64]
    """[edge, column], sorted by source."""
    edge_ranges: NDArray[np.int64]
    """[mode, (start, end)]: the range of its outgoing edges."""
    timing: Floats
    """[edge, (delay, period, slack)]"""
    limits: Floats
    """[state, (low, high)]"""
    initial_section: tuple[int, int]
    """The section that computes the initial states."""
    first_result: int
    """The first result register. A flow, a reset or the initial section writes one per state."""
    register_count: int
    flows_read_readouts: bool


TARGET, GUARD, RESET_START, RESET_END = range(4)  # Columns of Program.edges.

_evaluate_rbf = compile_inline(evaluate_rbf)


@compile_inline
def execute_code(program: Program, r: Floats, start: int, end: int) -> None:
    """Execute the instructions ``start:end`` on the registers ``r``, in place."""
    code, c = program.code, program.constants
    for i in range(start, end):
        opcode, out, a, b, p = code[i, 0], code[i, 1], code[i, 2], code[i, 3], code[i, 4]
        if opcode == ADD_PRODUCT:
            r[out] += c[p] * r[a] * r[b]
        elif opcode == PRODUCT:
            r[out] = c[p] * r[a] * r[b]
        elif opcode == AFFINE:
            r[out] = c[p] * r[a] + c[p + 1]
        elif opcode <= TANH_LAYER:
            _evaluate_layer(
                program.weights[p:], r[a : a + b], r[out : out + code[i, 5]], opcode == TANH_LAYER
            )
        elif opcode == TABLE:
            r[out] += _interpolate_table(c[p : p + 2 * code[i, 5]], r[a])[0]
        elif opcode == RBF:
            r[out] += _evaluate_rbf_network(c[p:], r[a : a + b], r[a + b : a + b + code[i, 5]])
        else:
            r[out] = _evaluate_scalar(opcode, r[a], r[b])[0]


@compile_inline
def backpropagate_code(program: Program, r: Floats, dr: Floats, start: int, end: int) -> None:
    """Reverse-mode differentiate the instructions ``start:end``, which were just executed on ``r``.

    Updates the register cotangents ``dr`` in place.
    """
    code, c = program.code, program.constants
    for i in range(end - 1, start - 1, -1):
        opcode, out, a, b, p = code[i, 0], code[i, 1], code[i, 2], code[i, 3], code[i, 4]
        cotangent = dr[out]
        if opcode in (LINEAR_LAYER, TANH_LAYER):
            input_cotangents = dr[a : a + b]
            for unit in range(code[i, 5]):
                cotangent = dr[out + unit] * (
                    1 - r[out + unit] ** 2 if opcode == TANH_LAYER else 1.0
                )
                dr[out + unit] = 0.0
                if cotangent != 0.0:
                    row = p + unit * (b + 1)
                    add_scaled(input_cotangents, cotangent, program.weights[row:])
            continue
        if opcode not in (ADD_PRODUCT, TABLE, RBF):
            dr[out] = 0.0
        if cotangent == 0.0:
            continue
        if opcode <= PRODUCT:
            dr[a] += cotangent * c[p] * r[b]
            dr[b] += cotangent * c[p] * r[a]
        elif opcode == AFFINE:
            dr[a] += cotangent * c[p]
        elif opcode == TABLE:
            dr[a] += cotangent * _interpolate_table(c[p : p + 2 * code[i, 5]], r[a])[1]
        elif opcode == RBF:
            _backpropagate_rbf_network(
                c[p:], r[a : a + b], r[a + b : a + b + code[i, 5]], cotangent, dr[a : a + b]
            )
        else:
            _, partial_a, partial_b = _evaluate_scalar(opcode, r[a], r[b])
            dr[a] += cotangent * partial_a
            dr[b] += cotangent * partial_b


@compile_inline
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


@compile_inline
def _evaluate_layer(weights: Floats, inputs: Floats, units: Floats, apply_tanh: bool) -> None:
    for unit in range(len(units)):
        row = weights[unit * (len(inputs) + 1) :]
        total = row[len(inputs)]
        for j in range(len(inputs)):
            total += row[j] * inputs[j]
        units[unit] = total
    if apply_tanh:
        for unit in range(len(units)):
            units[unit] = approximate_tanh(units[unit])


@compile_inline
def approximate_tanh(x: float) -> float:
    """Return tanh(x) within 1e-9, from exp(2x) = (a Padé approximant of exp(x / 4)) ** 8."""
    y = min(max(x, -12.0), 12.0) / 4
    even, odd = 1680 + y * y * (180 + y * y), y * (840 + 20 * y * y)
    numerator, denominator = (even + odd) ** 8, (even - odd) ** 8
    return (numerator - denominator) / (numerator + denominator)


@compile_inline
def _evaluate_rbf_network(constants: Floats, inputs: Floats, squared_distances: Floats) -> float:
    """Return the network's output, and fill ``squared_distances`` [centre] for the reverse pass."""
    n = len(squared_distances)
    for j in range(n):
        squared_distances[j] = 0.0
    for i in range(len(inputs)):
        coordinate, centres = inputs[i], constants[i * n :]
        for j in range(n):
            squared_distances[j] += (coordinate - centres[j]) ** 2
    total, weights = 0.0, constants[len(inputs) * n :]
    for j in range(n):
        total += weights[j] * _evaluate_rbf(math.sqrt(squared_distances[j]))
    return total


@compile_inline
def _backpropagate_rbf_network(
    constants: Floats,
    inputs: Floats,
    squared_distances: Floats,
    cotangent: float,
    input_cotangents: Floats,
) -> None:
    n = len(squared_distances)
    for j in range(n):
        slope = (
            -2
            * cotangent
            * constants[len(inputs) * n + j]
            / (1 + math.sqrt(squared_distances[j])) ** 3
        )
        for i in range(len(inputs)):
            input_cotangents[i] += slope * (inputs[i] - constants[i * n + j])


@compile_inline
def _interpolate_table(table: Floats, x: float) -> tuple[float, float]:
    """Return the value and slope at ``x``. ``table`` holds the knots and then the values."""
    n = len(table) // 2
    if not table[0] < x < table[n - 1]:
        return table[n] if x <= table[0] else table[-1], 0.0
    i = np.searchsorted(table[:n], x, side="right") - 1
    slope = (table[n + i + 1] - table[n + i]) / (table[i + 1] - table[i])
    return table[n + i] + slope * (x - table[i]), slope


@compile_inline
def _evaluate_scalar(opcode: int, a: float, b: float) -> tuple[float, float, float]:
    """Return the value, and its partial derivatives with respect to ``a`` and ``b``."""
    if opcode == DIVIDE:
        return a / b, 1 / b, -a / b**2
    if opcode == POWER:
        return a**b, b * a ** (b - 1), a**b * math.log(a) if a > 0 else 0.0
    if opcode in (MIN, MAX):
        return (a, 1.0, 0.0) if (a <= b) == (opcode == MIN) else (b, 0.0, 1.0)
    if opcode == ABS:
        return abs(a), math.copysign(1.0, a), 0.0
    if opcode == SQRT:
        return (math.sqrt(a), 0.5 / math.sqrt(a), 0.0) if a > 0 else (0.0, 0.0, 0.0)
    if opcode == EXP:
        return math.exp(a), math.exp(a), 0.0
    if opcode == LOG:
        return math.log(a), 1 / a, 0.0
    if opcode == SIN:
        return math.sin(a), math.cos(a), 0.0
    if opcode == COS:
        return math.cos(a), -math.sin(a), 0.0
    if opcode == TAN:
        return math.tan(a), 1 + math.tan(a) ** 2, 0.0
    if opcode == TANH:
        return math.tanh(a), 1 - math.tanh(a) ** 2, 0.0
    return np.sign(a), 0.0, 0.0
