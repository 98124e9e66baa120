"""The syntax tree of terms beyond arithmetic. docs/requirements.md defines their values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from specs.stl.syntax_tree import FormulaNode
from specs.stl.terms import Number, Signal, Term, Window, estimate_magnitude

type AggregateOperator = Literal["integral", "mean", "max", "min", "duration", "count"]
CONDITION_AGGREGATES = "duration", "count"


@dataclass(frozen=True)
class Aggregate(Term):
    """Reduces a window of ``operand``, which is a formula for ``CONDITION_AGGREGATES``."""

    operator: AggregateOperator
    window: Window
    operand: Term | FormulaNode

    def __str__(self) -> str:
        return f"{self.operator}{self.window}({self.operand})"

    @property
    def own_window(self) -> Window:
        return self.window

    @property
    def is_sample_based(self) -> bool:
        return self.operator == "count"

    @property
    def min_duration(self) -> float:
        # The other aggregates are bounded on one side by a part of their window.
        needs_all = self.operator in ("integral", "mean") and self.window.end < math.inf
        return max(0.0, self.window.end if needs_all else 0.0)

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        length = self.window.end - self.window.start
        length = length if length < math.inf else np.max(scales.get("time", 1.0))
        if not isinstance(self.operand, Term):
            return length if self.operator == "duration" else 1.0
        return estimate_magnitude(self.operand, scales) * (
            length if self.operator == "integral" else 1
        )


@dataclass(frozen=True)
class TimeShift(Term):
    """``operand`` at ``offset`` seconds after the current sample."""

    operand: Term
    offset: float

    def __str__(self) -> str:
        sign = "-" if self.offset < 0 else "+"
        return f"{_format_callee(self.operand)}[t {sign} {Number(abs(self.offset))}]"

    @property
    def own_window(self) -> Window:
        return Window(self.offset, self.offset)

    @property
    def min_duration(self) -> float:
        return max(0.0, self.offset)

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        return estimate_magnitude(self.operand, scales)


@dataclass(frozen=True)
class ValueAt(Term):
    """``operand`` at the absolute time ``time``, in seconds."""

    operand: Term
    time: float

    def __str__(self) -> str:
        return f"{_format_callee(self.operand)}({Number(self.time)})"

    @property
    def min_end_time(self) -> float:
        return max(self.time + self.operand.horizon, self.operand.min_end_time)

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        return estimate_magnitude(self.operand, scales)


@dataclass(frozen=True)
class Latch(Term):
    """``operand`` at the latest sample at which ``condition`` held, or else at the first."""

    operand: Term
    condition: FormulaNode

    def __str__(self) -> str:
        return f"latch({self.operand}, {self.condition})"

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        return estimate_magnitude(self.operand, scales)


@dataclass(frozen=True)
class Conditional(Term):
    condition: FormulaNode
    if_true: Term
    if_false: Term

    def __str__(self) -> str:
        return f"(if {self.condition} then {self.if_true} else {self.if_false})"

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        return np.maximum(*(estimate_magnitude(t, scales) for t in (self.if_true, self.if_false)))


@dataclass(frozen=True)
class BackwardDifference(Term):
    """The slope of ``operand`` since the previous sample time; 0 at the first."""

    operand: Term

    def __str__(self) -> str:
        return f"der({self.operand})"

    @property
    def is_sample_based(self) -> bool:
        return True

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        return estimate_magnitude(self.operand, scales) / (np.max(scales.get("time", 1.0)) or 1.0)


@dataclass(frozen=True)
class LookupTable(Term):
    """Interpolates linearly between ascending ``breakpoints``, and holds the outer ``values``."""

    operand: Term
    breakpoints: tuple[float, ...]
    values: tuple[float, ...]

    def __str__(self) -> str:
        rows = (", ".join(str(Number(x)) for x in row) for row in (self.breakpoints, self.values))
        return "interp({}, [{}], [{}])".format(self.operand, *rows)

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        return max(map(abs, self.values))


def _format_callee(term: Term) -> str:
    return str(term) if isinstance(term, Signal) and "(" not in term.name else f"({term})"
