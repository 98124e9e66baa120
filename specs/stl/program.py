"""Compiles a formula to the instructions of ``opcodes``.

Negation is pushed into the predicates (negation normal form), so every row is monotone in its
operand rows, and +inf or -inf can represent the best or worst case of all unknown values.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce

import numpy as np

from specs.stl import opcodes as op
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
)
from specs.stl.temporal_terms.compiler import TermCompiler
from specs.stl.temporal_terms.nodes import Aggregate, BackwardDifference
from specs.stl.terms import Operation, Term, Window, estimate_magnitude

_NEGATED_OPERATORS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Program(TermCompiler):
    """The instructions of ``root``, in ``code`` and ``constants`` [instruction, field].

    ``names`` are the columns of the signal array. ``scales`` and ``discrete`` are as for
    ``Objective``; if ``discrete`` is None, no window gets dwell-time shaping. Operands precede
    their uses, so the last instruction computes the whole formula. Integrals and shifts hold
    ``held_signals`` between samples. With ``boolean_premises``, a premise has an infinite margin.
    """

    def __init__(
        self,
        root: FormulaNode,
        names: Sequence[str],
        scales: Mapping[str, float] | None = None,
        discrete: Collection[str] | None = None,
        *,
        held_signals: Collection[str] = (),
        boolean_premises: bool = False,
    ) -> None:
        super().__init__(names, scales, held_signals)
        self._discrete, self._boolean_premises = discrete, boolean_premises
        self._side_indices: dict[tuple[Comparison, int], list[int]] = {}
        self.subformula_indices: list[tuple[FormulaNode, int, int]] = []
        """Each subformula in post-order, with its polarity (1 or -1) and instruction index."""
        self._compile_formula(root, 1, False)
        self.code: op.Ints = np.array(self._instructions, np.int64)
        """Every instruction has a separate row, as gradients and explanations require."""
        self.constants = np.array(self._constants, float)
        self.arithmetic_mask = self.code[:, op.OPCODE] < op.LESS
        self.has_indicators = op.INDICATOR in self.code[:, op.OPCODE]

    @cached_property
    def packed_code(self) -> tuple[op.Ints, int]:
        """A copy of ``code`` that reuses each row after its last use, and its number of rows."""
        code = self.code.copy()
        operand_sets = [
            {instruction[op.LEFT], instruction[op.RIGHT]} - {-1}
            for instruction in self._instructions
        ]
        last_use = {
            operand: index
            for index, operand_set in enumerate(operand_sets)
            for operand in operand_set
        }
        free_rows: list[int] = []
        row_count = 0
        for index, operand_set in enumerate(operand_sets):
            code[index, op.ROW] = free_rows.pop() if free_rows else row_count
            row_count = max(row_count, int(code[index, op.ROW]) + 1)
            free_rows += [
                code[operand, op.ROW] for operand in operand_set if last_use[operand] == index
            ]
        return code, row_count

    def get_side_index(self, comparison: Comparison, polarity: int, side: Term) -> int:
        """The instruction that computes ``side`` for ``comparison`` under ``polarity``."""
        return self._side_indices[comparison, polarity][side != comparison.left]

    def _compile_condition(self, node: FormulaNode, polarity: int) -> int:
        subformula_count = len(self.subformula_indices)
        index = self._compile_formula(node, polarity, True)
        del self.subformula_indices[subformula_count:]  # Explanations end at the comparison.
        return index

    def _compile_formula(self, node: FormulaNode, polarity: int, in_premise: bool) -> int:
        """Emit ``polarity`` times the robustness of ``node``. Returns the instruction index."""
        match node:
            case Comparison():
                index = self._compile_predicate(node, polarity, in_premise)
            case Not(operand):
                index = self._compile_formula(operand, -polarity, in_premise)
            case Junction(operator, operands):
                sense = polarity if operator == "and" else -polarity
                if not operands:
                    index = self._emit_instruction(
                        op.BOOLEAN, node, (), (sense * math.inf, 0.0, 0.0)
                    )
                else:  # Lazily, so that only two operands need a row at any time.
                    indices = (
                        self._compile_formula(operand, polarity, in_premise) for operand in operands
                    )
                    index = reduce(lambda a, b: self._emit_min_max(node, sense, a, b), indices)
            case Implies(premise, conclusion):
                negated_premise = self._compile_formula(premise, -polarity, True)
                if self._boolean_premises and polarity > 0 and not in_premise:
                    negated_premise = self._emit_instruction(op.TO_BOOLEAN, None, [negated_premise])
                conclusion_index = self._compile_formula(conclusion, polarity, in_premise)
                index = self._emit_min_max(node, -polarity, negated_premise, conclusion_index)
            case Temporal(operator, window, operand):
                sense = polarity if operator == "always" else -polarity
                is_timed = (sense > 0 or not window.start) and not in_premise
                is_dwell = is_timed and self._is_dwell_condition(node)
                operand_index = self._compile_formula(operand, polarity, in_premise)
                shaping = op.DWELL_TIME if is_dwell else op.BLENDED
                index = self._emit_window(node, sense, operand_index, window, op.IN_WINDOW, shaping)
            case Shift(operator, operand):
                operand_index = self._compile_formula(operand, polarity, in_premise)
                window_kind = op.NEXT if operator == "next" else op.PREVIOUS
                index = self._emit_window(node, 1, operand_index, Window(), window_kind)
            case Until():
                index = self._compile_until(node, polarity, in_premise)
            case PastTemporal(operator, window, operand):
                sense = polarity if operator == "historically" else -polarity
                operand_index = self._compile_formula(operand, polarity, in_premise)
                index = self._emit_past_window(node, sense, operand_index, window)
            case Since():
                index = self._compile_since(node, polarity, in_premise)
            case _:
                raise TypeError(f"No instruction for {node!r}")
        self.subformula_indices.append((node, polarity, index))
        return index

    def _compile_predicate(self, node: Comparison, polarity: int, in_premise: bool) -> int:
        operator = node.operator if polarity > 0 else _NEGATED_OPERATORS[node.operator]
        weight = {"<": 1, ">": -1}.get(operator[0], 0)
        indices = [self._compile_term(node.left, -weight), self._compile_term(node.right, weight)]
        self._side_indices[node, polarity] = indices
        if operator in ("==", "!="):  # Modes have no unit, so these are never scaled.
            constants = 1.0 if operator == "==" else -1.0, 0, 0
            index = self._emit_instruction(
                op.EQUAL, node, indices, constants, shaping=op.VISIT_TIME * in_premise
            )
            return self._bound_if_looks_ahead(index, node, 1)
        scale = 1.0 if self._scales is None else _estimate_scale(node, self._scales)
        tie_margin = op.TIE if operator.endswith("=") else -op.TIE
        return self._emit_instruction(op.LESS, node, indices, (weight / scale, tie_margin, 0.0))

    def _compile_until(self, node: Until, polarity: int, in_premise: bool) -> int:
        """Compile ``until`` as a conjunction of three linear-time conditions.

        The right operand holds somewhere in the window; the left holds up to the window's start;
        and from there an unbounded ``until`` holds. See Donzé, Ferrère and Maler 2013, "Efficient
        robust monitoring for STL".
        """
        left = self._compile_formula(node.left, polarity, in_premise)
        right = self._compile_formula(node.right, polarity, in_premise)
        window = node.window
        unbounded_until = self._emit_instruction(
            op.UNTIL, node, (left, right), (polarity, 0.0, 0.0)
        )
        if window.start:
            at_window_start = self._emit_window(
                node, polarity, unbounded_until, window, op.WINDOW_START
            )
            before_window = self._emit_window(node, polarity, left, window, op.BEFORE_WINDOW)
            unbounded_until = self._emit_min_max(node, polarity, before_window, at_window_start)
        right_in_window = self._emit_window(
            node, -polarity, right, window, op.IN_WINDOW, op.BLENDED
        )
        return self._emit_min_max(node, polarity, unbounded_until, right_in_window)

    def _compile_since(self, node: Since, polarity: int, in_premise: bool) -> int:
        """The mirror image of ``_compile_until``."""
        left = self._compile_formula(node.left, polarity, in_premise)
        right = self._compile_formula(node.right, polarity, in_premise)
        window = Window(-node.window.end, -node.window.start)
        unbounded = self._emit_instruction(op.SINCE, node, (left, right), (polarity, 0.0, 0.0))
        if node.window.start:
            at_window_end = self._emit_window(node, polarity, unbounded, window, op.WINDOW_END)
            after_window = self._emit_window(node, polarity, left, window, op.AFTER_WINDOW)
            unbounded = self._emit_min_max(node, polarity, after_window, at_window_end)
        right_in_window = self._emit_past_window(node, -polarity, right, node.window)
        return self._emit_min_max(node, polarity, unbounded, right_in_window)

    def _emit_past_window(
        self, source: FormulaNode, sense: int, operand_index: int, ago: Window
    ) -> int:
        """A window that lies before the trace is empty: its minimum is inf, its maximum -inf."""
        window = Window(-ago.end, -ago.start)
        index = self._emit_window(source, sense, operand_index, window, op.IN_WINDOW, op.BLENDED)
        if not ago.start:
            return index
        guard = self._emit_instruction(op.HAS_HISTORY, source, (), (-sense, ago.start, 0.0))
        return self._emit_min_max(source, -sense, guard, index)

    def _emit_min_max(self, source: FormulaNode, sense: int, left: int, right: int) -> int:
        return self._emit_instruction(op.MIN_MAX, source, (left, right), (sense, 0.0, 0.0))

    def _emit_window(
        self,
        source: FormulaNode,
        sense: int,
        operand_index: int,
        window: Window,
        window_kind: int,
        shaping: int = op.UNSHAPED,
    ) -> int:
        constants = sense, window.start, window.end
        return self._emit_instruction(
            op.WINDOW, source, (operand_index,), constants, window_kind=window_kind, shaping=shaping
        )

    def _is_dwell_condition(self, node: Temporal) -> bool:
        """Whether the window is bounded and its operand discrete: only timing has a gradient."""
        if self._discrete is None or not node.window.start < node.window.end < math.inf:
            return False
        return all(
            descendant.operator in ("==", "!=") or descendant.signals <= set(self._discrete)
            if isinstance(descendant, Comparison)
            else isinstance(descendant, Not | Junction | Implies)
            for descendant in node.operand.iterate_nodes()
        )


def _estimate_scale(node: Comparison, scales: Mapping[str, float]) -> float:
    """The magnitude by which the margin of ``node`` is divided."""
    scale = estimate_magnitude(Operation("-", (node.left, node.right)), scales)
    # The magnitude of a signal says little of its sums and slopes. Their bound says more.
    if any(
        isinstance(subnode, BackwardDifference)
        or (isinstance(subnode, Aggregate) and subnode.operator not in ("mean", "max", "min"))
        for subnode in node.iterate_subtree()
    ):
        bounds = (
            estimate_magnitude(side, scales) for side in (node.left, node.right) if not side.signals
        )
        scale = next(bounds, 0.0) or scale
    return float(scale) if 1e-150 < scale < 1e150 else 1.0
