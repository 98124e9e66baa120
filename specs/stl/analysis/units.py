"""Infers the unit of a comparison's margin from the units of its signals."""

from collections.abc import Iterable, Mapping

from specs.stl.syntax_tree import Comparison
from specs.stl.temporal_terms.nodes import (
    Aggregate,
    BackwardDifference,
    Conditional,
    Latch,
    TimeShift,
    ValueAt,
)
from specs.stl.terms import Operation, Signal, Term


def infer_margin_unit(comparison: Comparison, units: Mapping[str, str]) -> str:
    """Return the unit in which both sides are measured, or "" if there is none or it is unknown.

    ``units`` is by signal name. The margin of an equality may be a truth value, and has no unit.
    """
    if comparison.operator in ("==", "!="):
        return ""
    return _infer_common_unit([comparison.left, comparison.right], {**units, "time": "s"})


def _infer_common_unit(terms: Iterable[Term], units: Mapping[str, str]) -> str:
    """A number takes the unit of the terms beside it."""
    distinct = {_infer_unit(term, units) for term in terms if term.signals}
    return distinct.pop() if len(distinct) == 1 else ""


def _infer_unit(term: Term, units: Mapping[str, str]) -> str:
    match term:
        case Signal(name):
            return units.get(name, "")
        case Operation("+" | "-" | "min" | "max" | "neg" | "abs", operands):
            return _infer_common_unit(operands, units)
        case Conditional(_, if_true, if_false):
            return _infer_common_unit([if_true, if_false], units)
        case Aggregate("duration"):
            return "s"
        case Aggregate("integral", _, Term() as operand):
            return (unit := _infer_unit(operand, units)) and f"{_enclose_quotient(unit)}.s"
        case BackwardDifference(operand):
            return (unit := _infer_unit(operand, units)) and f"{_enclose_quotient(unit)}/s"
        case (
            Aggregate("mean" | "max" | "min", _, Term() as operand)
            | TimeShift(operand)
            | ValueAt(operand)
            | Latch(operand)
        ):
            return _infer_unit(operand, units)
    return ""  # A factor may convert the unit, as in 3.6 * speed.


def _enclose_quotient(unit: str) -> str:
    return f"({unit})" if "/" in unit else unit
