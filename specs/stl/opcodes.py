"""The instruction set that formulas compile to, and its arithmetic.

An instruction computes one row, with a value for each sample, from the rows of earlier
instructions. A row has one extra entry, which represents all times after the end of the trace.
"""

import numpy as np
from numpy.typing import NDArray

from specs.jit import register_kernel

type Ints = NDArray[np.int64]

# Columns of `code`. LEFT and RIGHT are the operands' instruction indices, or -1. ROW is the result
# row's index. SLOT is a signal's column or a window's index. TAPE_OFFSET is the first of the
# rows that the instruction saves for the backward pass.
OPCODE, LEFT, RIGHT, ROW, SLOT, WINDOW_KIND, SHAPING, TAPE_OFFSET, FLAGS = range(9)
# Columns of `constants`. VALUE is a literal, a predicate's weight, or a sense: 1 for min and -1 for
# max. START and END are a window's bounds in seconds.
VALUE, START, END = range(3)
# Predicates reuse those two columns. TIE_MARGIN is the margin where both sides are equal, and
# TOLERANCE_COLUMN is the column of `signals` with the comparison's tolerance, or 0 for none.
TIE_MARGIN, TOLERANCE_COLUMN = START, END

# Opcodes, in an order that the kernels rely on: terms, predicates, then logical operators. MIN_MAX
# is `and` or `or`, WINDOW a sliding minimum or maximum, UNTIL and SINCE are unbounded.
CONSTANT, TIME, LOAD, ADD, SUBTRACT, MULTIPLY, ABS = range(7)
NEGATE, DIVIDE, POWER, MIN, MAX, SQRT, EXP, LOG, SIN, COS, TAN, TANH, SIGN = range(7, 20)
LESS, EQUAL, BOOLEAN, MIN_MAX, WINDOW, UNTIL, SINCE = range(20, 27)
# Those of temporal_terms/kernels.py follow.
# BOUND copies a row, with the value that the polarity in VALUE favors where it is NaN or unknown.
# It is unknown without START more seconds, WINDOW_KIND more samples, or the absolute time END.
# INDICATOR turns margins into 0 and 1, and TO_BOOLEAN into infinite margins. HAS_HISTORY holds from
# START seconds into the trace. GATE is RIGHT where LEFT has the sign VALUE, and else 0. LOOKUP
# reads the TABLE_POINT instructions from SLOT up to itself, each with its point as constants.
BOUND, INDICATOR, TO_BOOLEAN, HAS_HISTORY, GATE, LATCH, DIFFERENCE = range(27, 34)
TABLE_POINT, LOOKUP, RESAMPLE, COUNT, INTEGRAL = range(34, 39)
WINDOWED_OPCODES = WINDOW, BOUND, RESAMPLE, COUNT, INTEGRAL
TAPE_ROW_COUNTS = {MIN_MAX: 1, UNTIL: 2, SINCE: 2, WINDOW: 4}
# Bits of FLAGS. IS_HELD holds each sample until the next, in place of interpolating.
IS_TERM, IS_HELD, IS_MEAN, IS_ABSOLUTE, IS_COUNTED = 1, 2, 4, 8, 16

ARITHMETIC = {
    "+": ADD, "-": SUBTRACT, "*": MULTIPLY, "/": DIVIDE, "^": POWER, "neg": NEGATE, "abs": ABS,
    "min": MIN, "max": MAX, "sqrt": SQRT, "exp": EXP, "log": LOG, "sin": SIN, "cos": COS,
    "tan": TAN, "tanh": TANH, "sign": SIGN,
}  # fmt: skip

# Values of WINDOW_KIND, the samples that a WINDOW instruction reads: those in the window, those
# from the current sample up to the window, the window's first, an adjacent sample, those
# after a past window up to the current sample, or the window's last.
IN_WINDOW, BEFORE_WINDOW, WINDOW_START, NEXT, PREVIOUS, AFTER_WINDOW, WINDOW_END = range(7)
# Values of SHAPING: how guidance modifies a WINDOW instruction or, with VISIT_TIME, a predicate.
UNSHAPED, BLENDED, DWELL_TIME, VISIT_TIME = range(4)

TIE = 1e-300
"""Replaces a margin of 0, signed by the verdict, so that one pass gives robustness and verdict."""


def round_tie_to_zero(value: float) -> float:
    """Return 0 for a multiple of ``TIE``, and any other ``value`` unchanged."""
    return 0.0 if abs(value) < 1e6 * TIE else float(value)


@register_kernel
def apply_arithmetic(opcode: int, a: float, b: float) -> float:
    """Apply one of the opcodes from ``NEGATE`` to ``SIGN``; a unary one ignores ``b``.

    The other arithmetic opcodes have dedicated loops, which vectorise.
    """
    if opcode == NEGATE:
        result = -a
    elif opcode == DIVIDE:
        result = a / b
    elif opcode == POWER:
        result = a * a if b == 2 else a**b
    elif opcode == MIN:
        result = np.minimum(a, b)
    elif opcode == MAX:
        result = np.maximum(a, b)
    elif opcode == SQRT:
        result = np.sqrt(a)
    elif opcode == EXP:
        result = np.exp(a)
    elif opcode == LOG:
        result = np.log(a)
    elif opcode == SIN:
        result = np.sin(a)
    elif opcode == COS:
        result = np.cos(a)
    elif opcode == TAN:
        result = np.tan(a)
    elif opcode == TANH:
        result = np.tanh(a)
    else:
        result = np.sign(a)
    return result


@register_kernel
def compute_partials(opcode: int, a: float, b: float, result: float) -> tuple[float, float]:
    """Return the partial derivatives of ``result``, the value of ``opcode``, by ``a`` and ``b``."""
    partial_a, partial_b = 0.0, 0.0
    if opcode in (ADD, SUBTRACT):
        partial_a, partial_b = 1.0, 1.0 if opcode == ADD else -1.0
    elif opcode == ABS:
        partial_a = np.sign(a)
    elif opcode == MULTIPLY:
        partial_a, partial_b = b, a
    elif opcode == NEGATE:
        partial_a = -1.0
    elif opcode == DIVIDE:
        partial_a, partial_b = 1 / b, -result / b
    elif opcode == POWER:
        partial_a, partial_b = b * a ** (b - 1), result * np.log(a) if a > 0 else 0.0
    elif opcode in (MIN, MAX):
        partial_a, partial_b = (1.0, 0.0) if result == a else (0.0, 1.0)
    elif opcode == SQRT:
        partial_a = 0.5 / result
    elif opcode == EXP:
        partial_a = result
    elif opcode == LOG:
        partial_a = 1 / a
    elif opcode == SIN:
        partial_a = np.cos(a)
    elif opcode == COS:
        partial_a = -np.sin(a)
    elif opcode == TAN:
        partial_a = 1 + result * result
    elif opcode == TANH:
        partial_a = 1 - result * result
    return partial_a, partial_b
