"""The base classes of the syntax tree, and arithmetic terms over signals."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

FUNCTIONS = ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "sign")
_KEYWORD_PATTERN = (
    r"(?i)(always|eventually|until|next|previous|not|and|or|implies|iff|true|false)_?\b"
)
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "neg": 3, "^": 4}
_ATOM_PRECEDENCE = 5
_UNQUOTED_NAME = re.compile(r"[^\W\d]\w*(\[\d+\])*(\.[^\W\d]\w*(\[\d+\])*)*")


@dataclass(frozen=True)
class Window:
    """A closed interval in seconds after the current sample. An infinite end is the stop time."""

    start: float = 0.0
    end: float = math.inf

    def __str__(self) -> str:
        return "" if self == Window() else f"[{Number(self.start)},{Number(self.end)}]"


@dataclass(frozen=True)
class Node:
    """An immutable term or formula. It prints as text that parses back to it.

    A node that reads other samples declares which, and all else follows from that.
    """

    @property
    def own_window(self) -> Window | None:
        """The times at which the node reads its operands. A negative bound looks back."""
        return None

    @property
    def is_sample_based(self) -> bool:
        """Whether the node itself depends on which instants are samples."""
        return False

    @cached_property
    def subnodes(self) -> tuple[Node, ...]:
        """The terms and formulas among the fields."""
        values = (getattr(self, field.name) for field in fields(self))
        items = (item for v in values for item in (v if isinstance(v, tuple) else (v,)))
        return tuple(item for item in items if isinstance(item, Node))

    def iterate_subtree(self) -> Iterator[Node]:
        """Yield this node and every term and formula below it, in pre-order."""
        yield self
        for subnode in self.subnodes:
            yield from subnode.iterate_subtree()

    def map_signals(self, function: Callable[[Signal], Term]) -> Any:
        """Return a copy with each signal replaced by the result of ``function``."""

        def map_value(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(map_value, value))
            return value.map_signals(function) if isinstance(value, Node) else value

        if isinstance(self, Signal):
            return function(self)
        return replace(self, **{f.name: map_value(getattr(self, f.name)) for f in fields(self)})

    @cached_property
    def signals(self) -> frozenset[str]:
        """The names of the signals in the subtree, including "time" if it is used."""
        if isinstance(self, Signal):
            return frozenset({self.name})
        return frozenset().union(*(subnode.signals for subnode in self.subnodes))

    @property
    def windows(self) -> list[Window]:
        """Those of all nodes in the subtree, in pre-order."""
        return [window for node in self.iterate_subtree() if (window := node.own_window)]

    @cached_property
    def horizon(self) -> float:
        """The lookahead in seconds; infinite if it exceeds every stop time."""
        operand_horizon = max((subnode.horizon for subnode in self.subnodes), default=0.0)
        if (window := self.own_window) is None:
            return operand_horizon
        if window.end < math.inf:
            return operand_horizon + max(window.end, 0.0)  # A past window may be cut at now.
        return math.inf if operand_horizon else max(window.start, 0.0)

    @property
    def min_end_time(self) -> float:
        """The absolute time that a trace must reach for any value; inf for the stop time."""
        if self.own_window and self.own_window.end == math.inf:
            return math.inf
        return max((subnode.min_end_time for subnode in self.subnodes), default=-math.inf)


class Term(Node):
    """A node whose value is a number."""

    @cached_property
    def is_arithmetic(self) -> bool:
        """Whether it consists only of numbers, signals and operations."""
        return all(isinstance(n, Number | Signal | Operation) for n in self.iterate_subtree())

    @property
    def min_duration(self) -> float:
        """A lower bound on the seconds of trace before anything is known of the value."""
        return 0.0

    def estimate_own_magnitude(self, scales: Mapping[str, Any]) -> Any:
        """The case of ``estimate_magnitude`` for a term that is not arithmetic."""
        return 1.0


@dataclass(frozen=True)
class Number(Term):
    value: float

    def __str__(self) -> str:
        return repr(float(self.value)).removesuffix(".0")


@dataclass(frozen=True)
class EnumerationItem(Number):
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Signal(Term):
    name: str
    is_discrete: bool = False
    """Whether it keeps its value until the next sample."""

    def __str__(self) -> str:
        base_name = self.name[4:-1] if re.fullmatch(r"der\(.*\)", self.name) else self.name
        if _UNQUOTED_NAME.fullmatch(base_name) and not re.match(_KEYWORD_PATTERN, base_name):
            return self.name
        return '"' + self.name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Operation(Term):
    """``+ - * / ^ min max`` of two operands, or ``neg`` or one of ``FUNCTIONS`` of one."""

    operator: str
    operands: tuple[Term, ...]

    def __str__(self) -> str:
        if self.operator not in _PRECEDENCE:
            return f"{self.operator}({', '.join(map(str, self.operands))})"
        precedence = _PRECEDENCE[self.operator]
        if self.operator == "neg":
            return f"-{_format_operand(self.operands[0], precedence + 1)}"
        if self.operator == "^":
            return "^".join(_format_operand(operand, _ATOM_PRECEDENCE) for operand in self.operands)
        left, right = self.operands
        left_text = _format_operand(left, precedence)
        return f"{left_text} {self.operator} {_format_operand(right, precedence + 1)}"

    @property
    def min_duration(self) -> float:
        select = min if self.operator in ("min", "max") else max
        return select(operand.min_duration for operand in self.operands)

    def list_operand_signs(self) -> list[int]:
        """For each operand, 1 if the result rises with it, -1 if it falls, and 0 if not known."""
        match self.operator, self.operands:
            case "+" | "min" | "max", _:
                return [1, 1]
            case "-", _:
                return [1, -1]
            case "neg", _:
                return [-1]
            case ("*" | "/", (_, Number(factor))) | ("*", (Number(factor), _)):
                return [int(np.sign(factor))] * 2
        return [0] * len(self.operands)


def _format_operand(term: Term, min_precedence: int) -> str:
    text = str(term)
    if isinstance(term, Operation):
        precedence = _PRECEDENCE.get(term.operator, _ATOM_PRECEDENCE)
    else:
        precedence = _PRECEDENCE["neg"] if text.startswith("-") else _ATOM_PRECEDENCE
    return text if precedence >= min_precedence else f"({text})"


def estimate_magnitude(term: Term, scales: Mapping[str, Any]) -> Any:
    """Estimate the magnitude of the variation of ``term``, in its unit.

    ``scales`` gives that magnitude for each signal (default 1), as numbers or as arrays of one
    shape. The result is a number or an array of that shape.
    """
    match term:
        case Number(value):
            return abs(value)
        case Signal(name):
            return abs(scales.get(name, 1.0))
        case Operation("+" | "-" | "min" | "max" | "neg" | "abs", operands):
            varying = [operand for operand in operands if operand.signals] or operands
            return reduce(np.maximum, (estimate_magnitude(operand, scales) for operand in varying))
        case Operation("*", (left, right)):
            return estimate_magnitude(left, scales) * estimate_magnitude(right, scales)
        case Operation("/", (left, right)):
            divisor = estimate_magnitude(right, scales)
            return estimate_magnitude(left, scales) / (divisor + (divisor == 0))
        case Operation("sqrt", (operand,)):
            return estimate_magnitude(operand, scales) ** 0.5
        case Operation("^", (base, Number(exponent))) if abs(exponent) <= 10:
            return np.clip(estimate_magnitude(base, scales), 1e-30, 1e30) ** exponent
    return term.estimate_own_magnitude(scales)
