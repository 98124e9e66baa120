"""The syntax tree of signal temporal logic (STL), and the properties that follow from syntax.

See Maler and Nickovic 2004, "Monitoring temporal properties of continuous signals".
docs/requirements.md defines the semantics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from specs.stl.terms import Node, Term, Window

MAX_CONJUNCTS = 256
"""An implication that would split into more conjuncts is not split."""


class FormulaNode(Node):
    """A node whose value is true or false."""

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        """The operands that are formulas, from left to right."""
        return ()

    def iterate_nodes(self) -> Iterator[FormulaNode]:
        """Yield this node and the formulas below it, in pre-order, but none within a term."""
        yield self
        for child in self.children:
            yield from child.iterate_nodes()


@dataclass(frozen=True)
class Comparison(FormulaNode):
    """An atomic predicate on two terms."""

    left: Term
    operator: str
    """One of ``< <= > >= == !=``. A Boolean signal ``b`` on its own is ``b != 0``."""
    right: Term

    def __str__(self) -> str:
        return f"{self.left} {self.operator} {self.right}"


@dataclass(frozen=True)
class Not(FormulaNode):
    """Logical negation."""

    operand: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"not {_format_operand(self.operand)}"


@dataclass(frozen=True)
class Junction(FormulaNode):
    """A conjunction or disjunction. Without operands, ``and`` is true and ``or`` is false."""

    operator: Literal["and", "or"]
    operands: tuple[FormulaNode, ...]

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return self.operands

    def __str__(self) -> str:
        match self.operator, self.operands:
            case "and", (current, Not(Shift("previous", previous))) if current == previous:
                return f"rise({current})"
            case "and", (Not(current), Shift("previous", previous)) if current == previous:
                return f"fall({current})"
        identity = "true" if self.operator == "and" else "false"
        return f" {self.operator} ".join(map(_format_connective_operand, self.operands)) or identity


@dataclass(frozen=True)
class Implies(FormulaNode):
    """Logical implication."""

    premise: FormulaNode
    conclusion: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return self.premise, self.conclusion

    def __str__(self) -> str:
        return " -> ".join(map(_format_connective_operand, self.children))


@dataclass(frozen=True)
class Temporal(FormulaNode):
    """The operand holds at every sample of the window, or at some sample."""

    operator: Literal["always", "eventually"]
    window: Window
    operand: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"{self.operator}{self.window} {_format_operand(self.operand)}"

    @property
    def own_window(self) -> Window:
        return self.window


@dataclass(frozen=True)
class PastTemporal(FormulaNode):
    """The operand held at every sample, or at some, from ``window.start`` to ``.end`` ago."""

    operator: Literal["historically", "once"]
    window: Window
    operand: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"{self.operator}{self.window} ({self.operand})"

    @property
    def own_window(self) -> Window:
        return Window(-self.window.end, -self.window.start)


@dataclass(frozen=True)
class Shift(FormulaNode):
    """The operand at the adjacent sample. The first sample is its own ``previous``."""

    operator: Literal["next", "previous"]
    operand: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"{self.operator} {_format_operand(self.operand)}"

    @property
    def is_sample_based(self) -> bool:
        return True


@dataclass(frozen=True)
class Until(FormulaNode):
    """``right`` holds at a sample of the window, and ``left`` from now until just before it."""

    left: FormulaNode
    window: Window
    right: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return self.left, self.right

    def __str__(self) -> str:
        return f"{_format_operand(self.left)} until{self.window} {_format_operand(self.right)}"

    @property
    def own_window(self) -> Window:
        return self.window


@dataclass(frozen=True)
class Since(FormulaNode):
    """``right`` held at a sample of the past window, and ``left`` from just after it until now."""

    left: FormulaNode
    window: Window
    right: FormulaNode

    @property
    def children(self) -> tuple[FormulaNode, ...]:
        return self.left, self.right

    def __str__(self) -> str:
        return f"{_format_operand(self.left)} since{self.window} {_format_operand(self.right)}"

    @property
    def own_window(self) -> Window:
        return Window(-self.window.end, 0.0)  # The left operand is read up to now.


def _format_operand(node: FormulaNode) -> str:
    return str(node) if isinstance(node, Not | Temporal | PastTemporal | Shift) else f"({node})"


def _format_connective_operand(node: FormulaNode) -> str:
    return str(node) if isinstance(node, Comparison) else _format_operand(node)


def split_conjuncts(node: FormulaNode) -> list[FormulaNode]:
    """Return nodes, possibly repeated, whose conjunction is equivalent to ``node``."""
    match node:
        case Junction("and", operands) if operands:
            return [conjunct for operand in operands for conjunct in split_conjuncts(operand)]
        case Temporal("always", _, operand) | Shift(_, operand):
            return [replace(node, operand=conjunct) for conjunct in split_conjuncts(operand)]
        case Implies(premise, conclusion):
            premises = [_negate_node(conjunct) for conjunct in split_conjuncts(Not(premise))]
            conclusions = split_conjuncts(conclusion)
            if len(premises) * len(conclusions) <= MAX_CONJUNCTS:
                return [Implies(left, right) for left in premises for right in conclusions]
        case Not(Not(operand)):
            return split_conjuncts(operand)
        case Not(Junction("or", operands)) if operands:
            return split_conjuncts(Junction("and", tuple(map(Not, operands))))
        case Not(Implies(premise, conclusion)):
            return split_conjuncts(premise) + split_conjuncts(Not(conclusion))
        case Not(Temporal("eventually", window, operand)):
            disjuncts = [_negate_node(conjunct) for conjunct in split_conjuncts(Not(operand))]
            return [Not(Temporal("eventually", window, disjunct)) for disjunct in disjuncts]
    return [node]


def _negate_node(node: FormulaNode) -> FormulaNode:
    return node.operand if isinstance(node, Not) else Not(node)


def compute_min_duration(node: FormulaNode, truth_value: bool) -> float:
    """Return the minimum duration of a trace that shows ``node`` to have ``truth_value``.

    The duration is in seconds, and infinite if no trace can.
    """
    match node:
        case Comparison(left, _, right):
            return max(left.min_duration, right.min_duration)
        case Not(operand):
            return compute_min_duration(operand, not truth_value)
        case Implies(premise, conclusion):
            return compute_min_duration(Junction("or", (Not(premise), conclusion)), truth_value)
        case Junction(operator, operands):
            times = [compute_min_duration(operand, truth_value) for operand in operands]
            needs_all = (operator == "and") == truth_value
            return max(times, default=0.0) if needs_all else min(times, default=math.inf)
        case Shift(operator, operand):
            operand_time = compute_min_duration(operand, truth_value)
            return operand_time * (1 + 1e-8) + 1e-300 if operator == "next" else operand_time
        case Temporal(operator, window, operand):
            operand_time = compute_min_duration(operand, truth_value)
            if (operator == "always") != truth_value:
                return window.start + operand_time
            if window.end < math.inf:
                return window.end + operand_time
            return math.inf if operand_time else window.start  # Also evaluated at the stop time.
        case Until(left, window, right):
            eventually = compute_min_duration(Temporal("eventually", window, right), truth_value)
            if truth_value:
                return max(eventually, compute_min_duration(left, True) if window.start else 0.0)
            left_violation_time = max(
                compute_min_duration(left, False),
                0.0 if window.start else compute_min_duration(right, False),
            )
            return min(eventually, left_violation_time)
    return 0.0  # A lower bound, for the past operators.
