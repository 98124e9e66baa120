"""Explains the verdict of a requirement on a trace: one sentence, and the data to plot."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from specs.stl import opcodes as op
from specs.stl.analysis.margins import Margins, compute_margins
from specs.stl.analysis.vacuity import list_coverage_goals
from specs.stl.formula import Formula
from specs.stl.monitor import MAX_CELLS, Monitor, Verdict
from specs.stl.syntax_tree import Comparison, FormulaNode, Implies
from specs.stl.temporal_terms.nodes import ValueAt
from specs.stl.terms import Node, Signal, Term
from specs.trace import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class SubformulaResult:
    """The result of one subformula, at the samples where the requirement evaluates it."""

    formula: FormulaNode
    polarity: bool
    """The polarity. False in a premise or under ``not``, where falsity favours the requirement."""
    false_intervals: Floats
    """The intervals in which it is false, as [interval, (first, last)] in seconds."""
    label: str = ""
    """For a comparison, the text of the tested quantity."""
    quantity: Floats | None = None
    threshold: Floats | None = None
    """The two sides of a comparison, each as [sample] over the whole trace."""

    @property
    def text(self) -> str:
        """The subformula in the syntax of requirements."""
        return str(self.formula)


@dataclass(frozen=True, kw_only=True, eq=False)
class Explanation:
    """A verdict and its margins, with the comparison and sample that determine them."""

    verdict: Verdict
    robustness: float
    margins: Margins
    sentence: str
    critical_part: SubformulaResult | None = None
    """The comparison that determines the margin, or else the robustness, at ``time`` in seconds."""
    time: float | None = None
    values: Mapping[str, float] = field(default_factory=dict)
    """The signals of the deciding comparison at ``time``."""
    parts: tuple[SubformulaResult, ...] = ()
    """Every subformula in post-order, so the last is the whole requirement."""
    vacuous_premises: tuple[str, ...] = ()
    """The premises that never hold, so that their conclusions are untested."""


def explain(
    formula: Formula, trace: Mapping[str, ArrayLike], stop_time: float | None = None
) -> Explanation:
    """Evaluate ``formula`` on ``trace`` as ``Formula.judge`` does, and explain the verdict.

    If instructions times samples exceed ``MAX_CELLS``, the explanation has no parts.
    """
    monitor = formula.create_monitor(trace, stop_time)
    judgement = monitor.compute_judgement()
    verdict, robustness = judgement.verdict, judgement.robustness
    margins = compute_margins(formula, trace, stop_time, robustness)
    if len(monitor.program.code) * len(monitor.time) > MAX_CELLS:
        sentence = "The requirement and the trace are too large together to explain."
        return Explanation(
            verdict=verdict, robustness=robustness, margins=margins, sentence=sentence
        )
    if math.isfinite(margins.margin) and margins.margin != robustness:
        monitor = formula.create_monitor(trace, stop_time, boolean_premises=True)
    evaluation = _Evaluation(monitor, verdict is Verdict.VIOLATED)
    goals = () if verdict is Verdict.VIOLATED else list_coverage_goals(formula)
    vacuous_premises = tuple(
        str(goal.premise)
        for goal in goals
        if not goal.lookahead and not goal.is_reached(trace, stop_time)
    )
    index, sample, context = evaluation.find_critical_predicate()
    critical_part = evaluation.parts_by_index.get(index) if sample < len(monitor.time) else None
    time, values, sentence = None, {}, "It does not depend on the signals."
    if critical_part is not None and isinstance(critical_part.formula, Comparison):
        time = float(monitor.time[sample])
        values = {
            name: float(monitor.signals[sample, column])
            for column, name in enumerate(monitor.program.names)
            if name in critical_part.formula.signals
        }
        current_names = _list_current_signals(critical_part.formula)
        labelled_values = {
            str(Signal(n)): value for n, value in values.items() if n in current_names
        }
        if critical_part.quantity is not None:
            labelled_values = {
                critical_part.label: float(critical_part.quantity[sample]),
                **labelled_values,
            }
        value_text = ", ".join(f"{name} = {value:.7g}" for name, value in labelled_values.items())
        location = f"at {time:.10g} s, where {value_text}"
        if verdict is Verdict.VIOLATED:
            outcome = "fails" if critical_part.polarity else "holds, but must not,"
            sentence = f"{critical_part.text} {outcome} {location}{context}."
        else:
            sentence = f"The nearest miss is {critical_part.text} {location}."
            # An equality that holds has the margin 1 at every sample, so only its timing informs.
            if (response := margins.response) and critical_part.formula.operator in ("==", "!="):
                time, values = response.request_time, {}
                sentence = (
                    f"The slowest response takes {response.delay:.7g} s of the "
                    f"{response.deadline:.7g} s allowed, from {time:.10g} s."
                )
    else:
        critical_part = None
        if monitor.program.code[index, op.OPCODE] == op.HAS_HISTORY and sample < len(monitor.time):
            time = float(monitor.time[sample])
            node = monitor.program.source_nodes[index]
            sentence = f"At {time:.10g} s the window of {node} lies before the trace{context}."
    if vacuous_premises:
        sentence = f"The premise {vacuous_premises[0]} does not hold in this trace."
    elif verdict is Verdict.INCONCLUSIVE:
        sentence = (
            f"Nothing is violated up to {monitor.time[-1]:.10g} s, where the trace ends, "
            "but the verdict depends on what comes after."
        )
    return Explanation(
        verdict=verdict,
        robustness=robustness,
        margins=margins,
        sentence=sentence,
        critical_part=critical_part,
        time=time,
        values=values,
        parts=tuple(evaluation.parts),
        vacuous_premises=vacuous_premises,
    )


def _list_current_signals(node: Node) -> frozenset[str]:
    """The signals that ``node`` reads outside every window."""
    if isinstance(node, Signal):
        return node.signals
    subnodes = () if node.own_window or isinstance(node, ValueAt) else node.subnodes
    return frozenset().union(*map(_list_current_signals, subnodes))


class _Evaluation:
    """The rows of every instruction, for the best-case and the worst-case continuation."""

    def __init__(self, monitor: Monitor, is_violated: bool) -> None:
        self.monitor, self.program, self.is_violated = monitor, monitor.program, is_violated
        self.sample_count = len(monitor.time)
        # Plots need every term at every sample.
        monitor.spans[self.program.arithmetic_mask] = 0, self.sample_count
        self.best_case = monitor.compute_rows(math.inf)
        self.worst_case = self.best_case if monitor.is_complete else monitor.compute_rows(-math.inf)
        self.parts = [self._create_part(*result) for result in self.program.subformula_indices]
        self.parts_by_index: dict[int, SubformulaResult] = {}
        for part, (_, _, index) in zip(self.parts, self.program.subformula_indices, strict=True):
            self.parts_by_index.setdefault(index, part)

    def find_critical_predicate(self) -> tuple[int, int, str]:
        """Return the instruction and sample index that determine the robustness, and a clause.

        The clause names the enclosing window and premise, for the explanation's sentence.
        """
        code, time = self.program.code, self.monitor.time
        index, sample, premise_text, window_text = len(code) - 1, 0, "", ""
        while op.MIN_MAX <= code[index, op.OPCODE] <= op.SINCE and sample < self.sample_count:
            left, right = int(code[index, op.LEFT]), int(code[index, op.RIGHT])
            sense = self.program.constants[index, op.VALUE]
            source = self.program.source_nodes[index]
            value = self.best_case[index, sample]
            if code[index, op.OPCODE] == op.WINDOW:
                first, last = self.monitor.windows[code[index, op.SLOT], :, sample]
                if sense < 0 and not window_text and first < last < self.sample_count:
                    window_text = (
                        f", its best chance from {time[first]:.10g} to {time[last]:.10g} s"
                    )
                matches = self.best_case[left, first : last + 1] == value
                index, sample = left, int(first + np.argmax(matches))
            elif code[index, op.OPCODE] in (op.UNTIL, op.SINCE):
                start, stop = self.monitor.spans[index]
                is_until = code[index, op.OPCODE] == op.UNTIL
                remaining = (
                    np.arange(sample, stop) if is_until else np.arange(sample, start - 1, -1)
                )
                left_matches = self.best_case[left, remaining] == value
                offset = int(np.argmax(left_matches | (self.best_case[right, remaining] == value)))
                index, sample = left if left_matches[offset] else right, int(remaining[offset])
            elif self.is_violated and sense < 0 and isinstance(source, Implies):
                # Both operands cause the violation; the conclusion is the informative one.
                premise_text = f", although {source.premise} holds at {time[sample]:.10g} s"
                index = right
            else:
                index = left if self.best_case[left, sample] == value else right
        return index, sample, window_text + premise_text

    def _get_span(self, index: int) -> slice:
        start, stop = self.monitor.spans[index]
        return slice(start, min(stop, self.sample_count))

    def _create_part(self, formula: FormulaNode, polarity: int, index: int) -> SubformulaResult:
        span = self._get_span(index)
        is_false = (
            self.best_case[index, span] < 0 if polarity > 0 else self.worst_case[index, span] > 0
        )
        edges = np.flatnonzero(np.diff(is_false, prepend=False, append=False)).reshape(-1, 2)
        false_intervals = self.monitor.time[span][edges - np.arange(2)]
        if not isinstance(formula, Comparison):
            return SubformulaResult(
                formula=formula, polarity=polarity > 0, false_intervals=false_intervals
            )
        quantity_term, threshold_term = formula.left, formula.right
        if not quantity_term.signals:
            quantity_term, threshold_term = threshold_term, quantity_term
        return SubformulaResult(
            formula=formula,
            polarity=polarity > 0,
            false_intervals=false_intervals,
            label=str(quantity_term),
            quantity=self._get_term_values(quantity_term, formula, polarity),
            threshold=self._get_term_values(threshold_term, formula, polarity),
        )

    def _get_term_values(self, term: Term, comparison: Comparison, polarity: int) -> Floats:
        """The best-case values [sample] of a side of ``comparison``; NaN where they are unknown."""
        index = self.program.get_side_index(comparison, polarity, term)
        values = self.best_case[index, :-1]
        return values if term.is_arithmetic else np.where(np.isfinite(values), values, np.nan)
