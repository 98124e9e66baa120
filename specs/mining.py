"""Parameter mining: the value of a free constant at which a trace starts to violate a formula.

See Asarin, Donzé, Maler and Nickovic 2011, "Parametric identification of temporal properties".
"""

import math
import struct
from collections.abc import Mapping
from dataclasses import replace

from numpy.typing import ArrayLike

from specs import parse
from specs.errors import UsageError
from specs.stl.formula import Formula
from specs.stl.monitor import Verdict
from specs.stl.symbols import ModelSymbols
from specs.stl.syntax_tree import (
    Comparison,
    FormulaNode,
    Implies,
    Not,
    PastTemporal,
    Since,
    Temporal,
    Until,
)
from specs.stl.temporal_terms.nodes import Aggregate, Conditional, Latch, TimeShift, ValueAt
from specs.stl.terms import Number, Operation, Term, Window

UNBOUNDED = 1e100
"""The magnitude of the default bounds."""
_WINDOWED = Temporal, Until, PastTemporal, Since
_INCREASING_OPERATORS = ("+", "min", "max", "exp", "log", "sqrt", "tanh", "sign")


class Template:
    """A parametric STL formula that is monotone in ``constant``, used in comparisons or windows.

    ``polarity`` is 1 if a larger value is easier to satisfy, as in ``x <= c``, and -1 if harder.
    ``bounds`` is the (low, high) range to search. Raises ``UsageError`` unless the syntax of
    ``text`` shows that it is monotone.
    """

    def __init__(
        self,
        text: str,
        constant: str,
        definitions: Mapping[str, float | str] | None = None,
        bounds: tuple[float, float] | None = None,
        symbols: ModelSymbols | None = None,
    ) -> None:
        self._symbols = symbols
        self.text, self.constant = text, constant
        self._definitions = dict(definitions or {})
        if bounds is not None and not bounds[0] < bounds[1]:
            raise UsageError(f"The range of {constant} must be ascending, got {list(bounds)}.")
        self.bounds = bounds or (-UNBOUNDED if self._is_valid_value(-UNBOUNDED) else 0.0, UNBOUNDED)
        if (
            bounds is None
            and self._is_valid_value(1.0)
            and not all(map(self._is_valid_value, self.bounds))
        ):
            raise UsageError(
                f"Some values of {constant} make a window end before it starts. Specify a range."
            )
        low_formula, high_formula = map(self.instantiate_formula, self.bounds)
        self._is_window_bound = low_formula.windows != high_formula.windows
        polarities = _compute_formula_polarities(low_formula.root, high_formula.root)
        if not polarities:
            raise UsageError(f"The requirement does not depend on {constant}. Use that name in it.")
        if len(polarities) > 1:
            raise UsageError(
                f"A larger {constant} may make the requirement either easier or harder to meet. "
                "Use it in one direction only, as in abs(x) <= c."
            )
        (self.polarity,) = polarities

    def instantiate_formula(self, value: float) -> Formula:
        """Return the formula with ``value`` substituted for the constant."""
        return parse(self.text, {**self._definitions, self.constant: value}, self._symbols)

    def tightest(self, trace: Mapping[str, ArrayLike], stop_time: float | None = None) -> float:
        """Return the strictest value that ``trace`` does not violate, by bisection.

        Infinite if the trace violates all values within ``bounds``, or none of them. The
        arguments are as for ``Formula.judge``.
        """

        def is_violated(ordinal: int) -> bool:
            judgement = self.instantiate_formula(_convert_to_float(ordinal)).judge(trace, stop_time)
            return judgement.verdict is Verdict.VIOLATED

        violated_ordinal, satisfied_ordinal = map(
            _convert_to_ordinal, self.bounds[:: self.polarity]
        )
        if is_violated(satisfied_ordinal):
            return self.polarity * math.inf
        if not is_violated(violated_ordinal):
            return -self.polarity * math.inf
        while abs(satisfied_ordinal - violated_ordinal) > 1:  # Bisection: at most 64 steps.
            middle = (violated_ordinal + satisfied_ordinal) // 2
            violated_ordinal, satisfied_ordinal = (
                (middle, satisfied_ordinal) if is_violated(middle) else (violated_ordinal, middle)
            )
        value = _convert_to_float(satisfied_ordinal)
        if self._is_window_bound:
            # The tolerance at window edges puts the boundary slightly before a sample time.
            rounded = float(f"{value:.7g}")
            return value if is_violated(_convert_to_ordinal(rounded)) else rounded
        return value

    def _is_valid_value(self, value: float) -> bool:
        try:
            self.instantiate_formula(value)
        except UsageError:
            return False
        return True


def _convert_to_ordinal(value: float) -> int:
    """Map floats to integers in order, so that adjacent floats differ by 1."""
    bits: int = struct.unpack("q", struct.pack("d", abs(value)))[0]
    return bits if value >= 0 else -bits


def _convert_to_float(ordinal: int) -> float:
    return math.copysign(struct.unpack("d", struct.pack("q", abs(ordinal)))[0], ordinal)


def _compute_formula_polarities(old: FormulaNode, new: FormulaNode) -> set[int]:
    """Return the possible signs of the change in robustness from ``old`` to ``new``.

    The two formulas differ only in their numbers.
    """
    if isinstance(old, Comparison) and isinstance(new, Comparison):
        polarities = _compute_term_polarities(old.right, new.right) | _multiply_signs(
            -1, _compute_term_polarities(old.left, new.left)
        )
        if old.operator in ("==", "!="):
            return polarities | _multiply_signs(-1, polarities)
        return _multiply_signs(1 if old.operator[0] == "<" else -1, polarities)
    polarities = set()
    for index, (old_child, new_child) in enumerate(zip(old.children, new.children, strict=True)):
        is_negated = isinstance(old, Not | Implies) and index == 0
        polarities |= _multiply_signs(
            -1 if is_negated else 1, _compute_formula_polarities(old_child, new_child)
        )
    if isinstance(old, _WINDOWED) and isinstance(new, _WINDOWED):
        is_universal = getattr(old, "operator", "") in ("always", "historically")
        widening_signs = _compute_widening_signs(old.window, new.window)
        polarities |= _multiply_signs(-1 if is_universal else 1, widening_signs)
    return polarities


def _compute_term_polarities(old: Term, new: Term) -> set[int]:
    """Return the possible signs of ``new - old``, for terms that differ only in their numbers."""
    if isinstance(old, Number) and isinstance(new, Number):
        return _compute_change_signs(old.value, new.value)
    if old == new:
        return set()
    if not (isinstance(old, Operation) and isinstance(new, Operation)):
        return _compute_temporal_polarities(old, new)
    operand_polarities = [
        _compute_term_polarities(*pair) for pair in zip(old.operands, new.operands, strict=True)
    ]
    first, last = operand_polarities[0], operand_polarities[-1]
    if old.operator in _INCREASING_OPERATORS:
        return first | last
    if old.operator == "neg":
        return _multiply_signs(-1, first)
    if old.operator == "-":
        return first | _multiply_signs(-1, last)
    if old.operator in ("*", "/") and not last and (sign := _infer_sign(old.operands[1])):
        return _multiply_signs(sign, first)
    if old.operator == "*" and not first and (sign := _infer_sign(old.operands[0])):
        return _multiply_signs(sign, last)
    return {1, -1} if first | last else set()


def _compute_temporal_polarities(old: Term, new: Term) -> set[int]:
    """As ``_compute_term_polarities``, for two different terms that are not arithmetic."""
    match old, new:
        case Aggregate(operator, window, operand), Aggregate(_, new_window, new_operand):
            widening_signs = _compute_widening_signs(window, new_window)
            polarities = _multiply_signs(-1 if operator == "min" else 1, widening_signs)
            if operator in ("integral", "mean"):
                polarities |= _multiply_signs(-1, polarities)
            if isinstance(operand, Term) and isinstance(new_operand, Term):
                return polarities | _compute_term_polarities(operand, new_operand)
            assert isinstance(operand, FormulaNode) and isinstance(new_operand, FormulaNode)
            return polarities | _compute_formula_polarities(operand, new_operand)
        case Conditional(), Conditional() if old.condition == new.condition:
            true_polarities = _compute_term_polarities(old.if_true, new.if_true)
            return true_polarities | _compute_term_polarities(old.if_false, new.if_false)
        case ((TimeShift() | ValueAt() | Latch()), (TimeShift() | ValueAt() | Latch())) if (
            replace(old, operand=new.operand) == new
        ):
            return _compute_term_polarities(old.operand, new.operand)
    return {1, -1}


def _compute_widening_signs(old: Window, new: Window) -> set[int]:
    return _compute_change_signs(old.end, new.end) | _compute_change_signs(new.start, old.start)


def _infer_sign(term: Term) -> int:
    """1 if never negative, -1 if never positive, 0 if it may be either."""
    match term:
        case Number(value):
            return 1 if value >= 0 else -1
        case Operation("abs" | "sqrt" | "exp") | Operation("^", (_, Number(2))):
            return 1
        case Operation("*" | "/", (left, right)):
            return _infer_sign(left) * _infer_sign(right)
        case Operation("+", (left, right)) if _infer_sign(left) == _infer_sign(right):
            return _infer_sign(left)
    return 0


def _compute_change_signs(old: float, new: float) -> set[int]:
    return set() if old == new else {1 if new > old else -1}


def _multiply_signs(sign: int, signs: set[int]) -> set[int]:
    return {sign * other_sign for other_sign in signs}
