"""Compiles terms, including those that depend on samples after the end of the trace.

A term is compiled with a polarity: 1 if a larger value makes the requirement more robust, -1 if
less, and 0 if it may do either. What is unknown takes the value that the polarity favors, as an
unknown predicate does. Where the polarity is lost, as under ``abs``, the whole subterm is unknown
from the first sample at which it reads past the trace.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from specs.stl import opcodes as op
from specs.stl.syntax_tree import FormulaNode, Shift
from specs.stl.temporal_terms.nodes import (
    Aggregate,
    BackwardDifference,
    Conditional,
    Latch,
    LookupTable,
    TimeShift,
    ValueAt,
)
from specs.stl.terms import Node, Number, Operation, Signal, Term, Window, estimate_magnitude


class TermCompiler(ABC):
    """The list of instructions, and the part of ``Program`` that emits those of terms."""

    def __init__(
        self,
        names: Sequence[str],
        scales: Mapping[str, float] | None,
        held_signals: Collection[str],
    ) -> None:
        self.names = tuple(names)
        self._scales, self._held_signals = scales, frozenset(held_signals)
        self._instructions: list[list[int]] = []
        self._constants: list[tuple[float, float, float]] = []
        self._compiled_terms: dict[tuple[Term, int], int] = {}
        self.term_indices: dict[Term, int] = {}
        self.source_nodes: list[FormulaNode | None] = []
        """The subformula that each instruction was compiled from; None for a term."""
        self.window_count = self.tape_row_count = 0
        self.has_unpolarized_terms = False
        """If so, no value can stand for the best case of a NaN."""

    @abstractmethod
    def _compile_condition(self, node: FormulaNode, polarity: int) -> int:
        """Emit ``polarity`` times the robustness of a formula within a term."""

    def _emit_instruction(
        self,
        opcode: int,
        source: FormulaNode | None,
        operands: Sequence[int] = (),
        constants: tuple[float, float, float] = (0.0, 0.0, 0.0),
        *,
        slot: int = 0,
        window_kind: int = op.IN_WINDOW,
        shaping: int = op.UNSHAPED,
        flags: int = 0,
    ) -> int:
        left, right = (operands[0], operands[-1]) if operands else (-1, -1)
        index = len(self._instructions)
        if opcode in op.WINDOWED_OPCODES:
            slot, self.window_count = self.window_count, self.window_count + 1
        self._instructions.append(
            [opcode, left, right, index, slot, window_kind, shaping, self.tape_row_count, flags]
        )
        self.tape_row_count += op.TAPE_ROW_COUNTS.get(opcode, 0)
        self._constants.append(constants)
        self.source_nodes.append(source)
        return index

    def _compile_term(self, term: Term, polarity: int) -> int:
        key = term, 0 if term.is_arithmetic else polarity
        if key not in self._compiled_terms:
            index = self._compiled_terms[key] = self._emit_term(term, polarity)
            self.term_indices.setdefault(term, index)
        return self._compiled_terms[key]

    def _emit_term(self, term: Term, polarity: int) -> int:
        match term:
            case Number(value):
                return self._emit_instruction(op.CONSTANT, None, (), (value, 0.0, 0.0))
            case Signal("time"):
                return self._emit_instruction(op.TIME, None)
            case Signal(name):
                return self._emit_instruction(op.LOAD, None, slot=self.names.index(name))
            case Operation(operator, operands):
                signs = term.list_operand_signs()
                indices = [
                    self._compile_term(operand, polarity * sign * all(signs))
                    for operand, sign in zip(operands, signs, strict=True)
                ]
                index = self._emit_instruction(op.ARITHMETIC[operator], None, indices)
                return index if all(signs) else self._bound_if_looks_ahead(index, term, polarity)
            case Aggregate():
                return self._emit_aggregate(term, polarity)
            case TimeShift(operand, offset) | ValueAt(operand, offset):
                flags = self._get_hold_flag(operand) | op.IS_ABSOLUTE * isinstance(term, ValueAt)
                index = self._compile_bounded(operand, polarity)
                return self._emit_over_window(op.RESAMPLE, index, Window(offset, offset), flags)
            case Latch(operand, condition):
                indices = [self._compile_condition(condition, 1), self._compile_term(operand, 0)]
                index = self._emit_instruction(op.LATCH, None, indices)
            case Conditional(condition, if_true, if_false):
                condition_index, indices = self._compile_condition(condition, 1), []
                for sign, branch in ((1, if_true), (-1, if_false)):
                    gate_operands = condition_index, self._compile_term(branch, 0)
                    indices.append(
                        self._emit_instruction(op.GATE, None, gate_operands, (sign, 0, 0))
                    )
                index = self._emit_instruction(op.ADD, None, indices)
            case BackwardDifference(operand):
                index = self._emit_instruction(
                    op.DIFFERENCE, None, [self._compile_term(operand, 0)]
                )
            case LookupTable(operand, breakpoints, values):
                operand_index, slot = self._compile_term(operand, 0), len(self._instructions)
                for point in zip(breakpoints, values, strict=True):
                    self._emit_instruction(op.TABLE_POINT, None, (), (*point, 0.0))
                index = self._emit_instruction(op.LOOKUP, None, [operand_index], slot=slot)
            case _:
                raise TypeError(f"No instruction for {term!r}")
        return self._bound_if_looks_ahead(index, term, polarity)

    def _emit_aggregate(self, term: Aggregate, polarity: int) -> int:
        operator, window, operand = term.operator, term.window, term.operand
        if not isinstance(operand, Term):
            sign, is_count = polarity or 1, operator == "count"
            index = self._compile_condition(operand, sign)
            index = self._emit_instruction(
                op.INDICATOR, None, [index], (sign, 0, 0), flags=op.IS_COUNTED * is_count
            )
            return self._emit_over_window(
                op.COUNT if is_count else op.INTEGRAL, index, window, op.IS_HELD
            )
        if operator in ("integral", "mean"):
            flags = self._get_hold_flag(operand) | op.IS_MEAN * (operator == "mean")
            return self._emit_over_window(
                op.INTEGRAL, self._compile_bounded(operand, polarity), window, flags
            )
        # The smooth extremum needs values of about 1. A power of 2 changes no exact value.
        magnitude = float(estimate_magnitude(operand, self._scales)) if self._scales else 1.0
        scale = Number(2.0 ** math.frexp(magnitude)[1] if 1e-150 < magnitude < 1e150 else 1.0)
        is_scaled = self._scales is not None
        index = self._compile_bounded(
            Operation("/", (operand, scale)) if is_scaled else operand, polarity
        )
        constants = 1.0 if operator == "min" else -1.0, window.start, window.end
        index = self._emit_instruction(op.WINDOW, None, [index], constants, flags=op.IS_TERM)
        if not is_scaled:
            return index
        return self._emit_instruction(op.MULTIPLY, None, [index, self._compile_term(scale, 0)])

    def _emit_over_window(self, opcode: int, operand_index: int, window: Window, flags: int) -> int:
        constants = 0.0, window.start, window.end
        return self._emit_instruction(opcode, None, [operand_index], constants, flags=flags)

    def _compile_bounded(self, term: Term, polarity: int) -> int:
        """Compile the operand of a window: its row has no NaN, and a value after the trace."""
        self.has_unpolarized_terms |= not polarity
        index = self._compile_term(term, polarity)
        return self._emit_instruction(op.BOUND, None, [index], (polarity, 0.0, -math.inf))

    def _bound_if_looks_ahead(self, index: int, node: Node, polarity: int) -> int:
        """Mark row ``index`` as unknown wherever ``node`` reads past the trace."""
        next_count = sum(
            isinstance(subnode, Shift) and subnode.operator == "next"
            for subnode in node.iterate_subtree()
        )
        if not polarity or not (node.horizon or node.min_end_time > -math.inf or next_count):
            return index
        constants = polarity, node.horizon, node.min_end_time
        return self._emit_instruction(op.BOUND, None, [index], constants, window_kind=next_count)

    def _get_hold_flag(self, term: Term) -> int:
        """A term of discrete signals is held between samples, and any other interpolated."""
        declared = {
            n.name for n in term.iterate_subtree() if isinstance(n, Signal) and n.is_discrete
        }
        return op.IS_HELD * bool(term.signals and term.signals <= self._held_signals | declared)
