"""Whether a trace tests a requirement: premises that never hold, and missing temporal operators.

See Beer, Ben-David, Eisner and Rodeh 2001, "Efficient detection of vacuity in temporal model
checking".
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from numpy.typing import ArrayLike

from specs.errors import UsageError
from specs.stl.formula import Formula
from specs.stl.monitor import Verdict
from specs.stl.syntax_tree import (
    Comparison,
    FormulaNode,
    Implies,
    Junction,
    Not,
    PastTemporal,
    Shift,
    Since,
    Temporal,
    Until,
    compute_min_duration,
)
from specs.stl.temporal_terms.nodes import Aggregate, ValueAt
from specs.stl.terms import Node, Number, Signal, Window

_FALSE_WITHIN_TRACE = Comparison(Number(0.0), ">", Number(1.0))


@dataclass(frozen=True)
class CoverageGoal:
    """A premise must hold at a sample where the requirement evaluates it."""

    premise: FormulaNode
    trap_property: FormulaNode
    """Violated by exactly the traces that reach the goal."""
    lookahead: float = 0.0
    """Seconds of trace that must follow that sample, for the conclusion to be decidable."""

    @cached_property
    def _trap_formula(self) -> Formula:
        return Formula(self.trap_property)

    def is_reached(self, trace: Mapping[str, ArrayLike], stop_time: float | None = None) -> bool:
        """Whether ``trace`` reaches the goal. The arguments are as for ``Formula.judge``."""
        try:
            return self._trap_formula.judge(trace, stop_time).verdict is Verdict.VIOLATED
        except UsageError:  # The premise holds nowhere, and is undefined behind an `or`.
            return False

    def describe_unreached(self, trace_kind: str) -> str:
        """Return a sentence for a goal that no ``trace_kind``, such as "simulation", reached."""
        timing = f" at least {self.lookahead:g} s before the end" if self.lookahead else ""
        return (
            f"The premise {self.premise} held in no {trace_kind}{timing}, "
            "so what it implies is untested."
        )


def list_coverage_goals(formula: Formula) -> list[CoverageGoal]:
    """Return the goals of each implication of ``formula`` that is not negated or a premise."""
    return list(dict.fromkeys(_generate_goals(formula.root)))


def _generate_goals(node: FormulaNode) -> Iterator[CoverageGoal]:
    match node:
        case Junction("and", (Implies(left, right), converse)) if converse == Implies(right, left):
            pass  # An equivalence is also tested where both sides are false.
        case Junction(_, operands):
            for operand in operands:
                yield from _generate_goals(operand)
        case Implies(premise, conclusion):
            yield CoverageGoal(premise, Not(premise))
            if 0 < (lookahead := compute_min_duration(conclusion, False)) < math.inf:
                trace_continues = Temporal("always", Window(lookahead), _FALSE_WITHIN_TRACE)
                yield CoverageGoal(premise, Implies(premise, trace_continues), lookahead)
            for goal in _generate_goals(conclusion):
                yield replace(goal, trap_property=Implies(premise, goal.trap_property))
        case Temporal(_, window, operand):
            for goal in _generate_goals(operand):
                yield replace(goal, trap_property=Temporal("always", window, goal.trap_property))
        case PastTemporal(_, window, operand):
            for goal in _generate_goals(operand):
                trap_property = PastTemporal("historically", window, goal.trap_property)
                yield replace(goal, trap_property=trap_property)
        case Since(left, window, right):
            yield from _generate_goals(PastTemporal("historically", Window(0.0, window.end), left))
            yield from _generate_goals(PastTemporal("historically", window, right))
        case Shift(operator, operand):
            for goal in _generate_goals(operand):
                yield replace(goal, trap_property=Shift(operator, goal.trap_property))
        case Until(left, window, right):
            yield from _generate_goals(Temporal("always", Window(0.0, window.end), left))
            yield from _generate_goals(Temporal("always", window, right))


def require_temporal_operator(formula: Formula, constant_signals: Collection[str]) -> None:
    """Raise ``UsageError`` if ``formula`` constrains a varying signal at the first sample only.

    A premise may do so: it is then an initial condition.
    """
    _require_temporal_operator(formula.root, constant_signals)


def _require_temporal_operator(node: FormulaNode, constant_signals: Collection[str]) -> None:
    match node:
        case Junction(_, operands) if _is_temporal(node):
            for operand in operands:
                _require_temporal_operator(operand, constant_signals)
        case Implies(_, operand) | Not(operand) | Shift(_, operand) if _is_temporal(node):
            _require_temporal_operator(operand, constant_signals)
        case _ if not _is_temporal(node) and _list_current_signals(node) - {
            "time",
            *constant_signals,
        }:
            raise UsageError(
                f"{node} is outside every temporal operator, so it is evaluated at the first "
                f"sample only. Write always ({node}), or always[0,0] for the initial value."
            )


def _is_temporal(node: Node) -> bool:
    """Whether ``node`` has a future operator or aggregate, and so spans more than one instant."""
    return any(
        isinstance(subnode, Temporal | Until)
        or (isinstance(subnode, Aggregate) and subnode.window.end > 0)
        for subnode in node.iterate_subtree()
    )


def _list_current_signals(node: Node) -> set[str]:
    """The signals that ``node`` reads other than at an absolute time."""
    if isinstance(node, Signal | ValueAt):
        return {node.name} if isinstance(node, Signal) else set()
    return set().union(*map(_list_current_signals, node.subnodes))
