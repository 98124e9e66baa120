"""The ``explain`` command: what a violation needs, with each claim confirmed on the FMU."""

import bisect
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from harness.analysis.automata import (
    create_surrogate_task,
    find_stored_automata,
    learn_automaton,
    predict_robustness,
)
from harness.analysis.causes.factors import (
    create_cause,
    list_factors,
    list_references,
    list_variables,
)
from harness.analysis.causes.reduction import Predictor, Reduction
from harness.analysis.input_trials import InputTrials
from harness.dataset.findings import ModePath, ViolationCauses
from harness.dataset.journal import Notice, Phase, StopReason
from harness.dataset.paths import resolve_dataset_path
from harness.dataset.records import Record
from harness.dataset.runs import Listener
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.run_context import execute_run
from harness.formatting import format_assignments
from harness.options import DEFAULT_DATASET, DEFAULT_EXPLAIN_BUDGET, Options
from harness.problem.assessment import get_requirement_traces, read_adapted_record
from harness.problem.modes import extract_mode_sequences, list_mode_signals
from harness.problem.problem import Problem
from harness.search.record_index import RecordIndex
from specs.explanation import explain as explain_verdict
from specs.stimulus import Stimulus
from specs.stl.monitor import Verdict
from specs.trace import Floats

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton

MAX_LISTED_MODES = 6
MAX_TRAINING_RECORDS = 6


def explain(
    problem: Problem,
    requirement: str,
    counterexample: Stimulus | None = None,
    *,
    budget: int = DEFAULT_EXPLAIN_BUDGET,
    dataset: Path | str | None = DEFAULT_DATASET,
    listener: Listener | None = None,
) -> Result:
    """Find what ``counterexample``, by default the dataset's, needs to violate ``requirement``.

    The requirement's result has the ``causes``. Its counterexample is the input in which all else
    is at a constant reference.
    """

    def run_explainer(evaluator: Evaluator) -> StopReason:
        return _Explainer(evaluator, requirement).explain_stimulus(counterexample)

    problem, options = (
        problem.select_requirements([requirement]),
        Options(budget=budget, method=None),
    )
    dataset_path = resolve_dataset_path(dataset)
    return execute_run(problem, options, dataset_path, listener, run_explainer, "explain")


class _Explainer:
    def __init__(self, evaluator: Evaluator, requirement: str) -> None:
        self._evaluator, self._problem, self._name = evaluator, evaluator.problem, requirement
        self._trials = InputTrials(evaluator, requirement, "part of the counterexample")
        self._automaton: Automaton | None = None

    def explain_stimulus(self, stimulus: Stimulus | None) -> StopReason:
        evaluator, space = self._evaluator, self._problem.space
        point = self._trials.select_counterexample(stimulus)
        original = self._read_counterexample()
        self._automaton = self._obtain_automaton(original)
        predict, guide = self._create_predictors()
        evaluator.journal.write(Phase(text="Explaining"))
        for reference in list_references(self._problem, point, predict):
            if not self._trials.is_violation(reference):
                break
            evaluator.journal.write(Notice(text=self._describe_violating_reference(reference)))
        else:  # The last reference is now the counterexample, and needs no factor.
            point = reference
        factors = list_factors(space, point, reference)
        reduction = Reduction(space, self._trials, evaluator.budget, point, reference, factors)
        self._trials.is_violation(point)  # A reference may have replaced it as the counterexample.
        try:
            reduction.reduce_factors(self._find_horizon(original), predict, guide)
        finally:
            causes = self._describe_causes(reduction, original)
            evaluator.results.amend_result(self._name, causes=causes)
        return "explained"

    def _obtain_automaton(self, counterexample: Record) -> Automaton | None:
        """A stored automaton that predicts the violation, or else one learned with it."""
        from surrogates.automaton.functions import format_start_name

        evaluator, problem = self._evaluator, self._problem
        if not problem.space.dimension:
            return None
        for automaton in find_stored_automata(evaluator):
            names = problem.space.names
            if (
                len(automaton.inputs) == len(names)
                and all(
                    a in (n, format_start_name(n))
                    for a, n in zip(automaton.inputs, names, strict=True)
                )
                and predict_robustness(automaton, problem, self._name, counterexample.stimulus) < 0
            ):
                evaluator.save_automaton(automaton)
                return automaton
        record_ids = RecordIndex(evaluator.dataset, problem).evidence[-MAX_TRAINING_RECORDS:]
        newest = counterexample.header.confirms or counterexample.header.id
        return learn_automaton(
            evaluator, problem, [*(i for i in record_ids if i != newest), newest]
        )

    def _create_predictors(self) -> tuple[Predictor, Predictor] | tuple[None, None]:
        """Return the automaton's robustness and its guidance, as functions of a point."""
        from surrogates.search.surrogate_objective import SurrogateObjective, build_search_grid

        if (automaton := self._automaton) is None:
            return None, None
        task, name = create_surrogate_task(self._problem), self._name
        objective = SurrogateObjective(task, automaton, build_search_grid(task, automaton.step))
        if name not in objective.objectives:
            return None, None

        def compute_guidance(point: Floats) -> float:
            self._evaluator.control.check_stop()
            return objective.compute_guidance(point, [name])[0]

        return lambda point: objective.compute_robustness(point)[name], compute_guidance

    def _read_counterexample(self) -> Record:
        record_id, problem = str(self._evaluator.results[self._name].record), self._problem
        signals = list_mode_signals(problem)
        return read_adapted_record(
            self._evaluator.dataset, record_id, problem, extra_signals=signals
        )

    def _find_horizon(self, record: Record) -> float:
        """The time in seconds by which the violation is certain, and has been at its worst."""
        formula, stop_time = self._problem.requirements[self._name], self._problem.stop_time
        trace = get_requirement_traces(self._problem, record)[self._name]

        def is_decided(count: int) -> bool:
            signals = {name: values[:count] for name, values in trace.signals.items()}
            prefix = replace(trace, time=trace.time[:count], signals=signals)
            return formula.judge(prefix, stop_time).verdict is Verdict.VIOLATED

        count = bisect.bisect_left(range(len(trace.time)), True, lo=2, key=is_decided)
        decided_time = float(trace.time[min(count, len(trace.time)) - 1])
        return max(decided_time, explain_verdict(formula, trace, stop_time).time or 0.0)

    def _decode_reference(self, reference: Floats) -> dict[str, float]:
        return {
            v.label: float(np.median(v.domain.decode_values(reference[v.coordinates])))
            for v in list_variables(self._problem.space)
        }

    def _describe_violating_reference(self, reference: Floats) -> str:
        values = format_assignments(self._decode_reference(reference))
        return f"{self._name} is also violated with {values or 'nothing varied'} throughout."

    def _describe_causes(self, reduction: Reduction, original: Record) -> ViolationCauses:
        record, reference = self._read_counterexample(), reduction.reference
        point, horizon = reduction.create_point(reduction.kept), self._find_horizon(record)
        needed = [
            create_cause(stretch, point, reference, reduction.get_margin_without(stretch))
            for stretch in reduction.list_stretches()
        ]
        modes = []
        for sequence in extract_mode_sequences(self._problem, record, self._automaton):
            count = bisect.bisect_right(sequence.times, horizon)
            last = slice(max(count - MAX_LISTED_MODES, 0), count)
            modes.append(
                ModePath(
                    name=sequence.name,
                    is_learned=sequence.is_learned,
                    times=sequence.times[last],
                    modes=sequence.modes[last],
                )
            )
        return ViolationCauses(
            original_record=original.header.id,
            needed=needed,
            references=self._decode_reference(reference),
            modes=modes,
            is_complete=all(cause.margin_without is not None for cause in needed),
        )
