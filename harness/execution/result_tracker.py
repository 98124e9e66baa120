"""The result of each requirement in a run, kept up to date in the journal."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from harness.dataset.findings import SearchEvidence
from harness.dataset.journal import Evidence, RequirementResult
from harness.dataset.records import Record
from harness.dataset.runs import RunWriter
from harness.dataset.store import Dataset
from harness.execution.result_evidence import (
    Improvement,
    compute_prediction_error,
    detect_falling_margin,
    measure_coverage,
)
from harness.execution.result_settings import create_settings_entry
from harness.problem import replay_commands
from harness.problem.assessment import (
    Assessment,
    compute_rank,
    get_requirement_traces,
    read_adapted_record,
)
from harness.problem.problem import Problem
from specs.atomic_write import write_atomically
from specs.explanation import Explanation, explain
from specs.io.tables import write_stimulus
from specs.stl.analysis.units import infer_margin_unit
from specs.stl.analysis.vacuity import list_coverage_goals
from specs.stl.syntax_tree import Comparison

type Replacement = Literal["never", "if deeper", "always"]
"""When a new counterexample replaces the one that a requirement has."""

UNCONFIRMED = "A simulation violates it, but the run ended before confirming that. Run again."


class ResultTracker:
    def __init__(
        self, problem: Problem, dataset: Dataset, journal: RunWriter, worst_case: bool
    ) -> None:
        self._problem = problem
        self._dataset = dataset
        self._journal = journal
        self.worst_case = worst_case
        self._replacement: Replacement = "if deeper" if worst_case else "never"
        self._unreached_goals = {
            name: list_coverage_goals(formula) for name, formula in problem.requirements.items()
        }
        self._reused_ids: list[str] = []
        """Not yet in the journal."""
        self._improvements: dict[str, list[Improvement]] = defaultdict(list)
        self._finalized_count: int | None = None
        """The run's count of simulations when the results were last finalised."""
        journal.write(create_settings_entry(problem))

    def __getitem__(self, name: str) -> RequirementResult:
        return self._journal.state.standings[name]

    @property
    def unresolved(self) -> list[str]:
        """The requirements that are not yet falsified or, with ``worst_case``, all."""
        names = self._problem.requirements
        return [name for name in names if self[name].verdict != "falsified" or self.worst_case]

    @property
    def has_failures(self) -> bool:
        return bool(self._journal.state.failures)

    @contextmanager
    def replace_counterexamples(self, replacement: Replacement) -> Iterator[None]:
        """Apply the policy ``replacement`` within the block."""
        previous, self._replacement = self._replacement, replacement
        try:
            yield
        finally:
            self._replacement = previous

    def improves_result(self, name: str, assessment: Assessment) -> bool:
        """Whether ``assessment`` would replace the current result of requirement ``name``."""
        result = self[name]
        current_rank = compute_rank(result.margin, result.time_margin, result.robustness)
        is_deeper = assessment.get_rank(name) < current_rank
        if result.verdict == "falsified":
            replaces = {"never": False, "if deeper": is_deeper, "always": True}[self._replacement]
            return name in assessment.violated and replaces
        # A tie that holds may rank before a tie that violates.
        is_closer = is_deeper and not result.unconfirmed
        return name in assessment.violated or result.record is None or is_closer

    def list_new_violations(self, assessment: Assessment) -> list[str]:
        """Return the violated requirements whose result ``assessment`` would replace."""
        return [name for name in assessment.violated if self.improves_result(name, assessment)]

    def update_results(self, record: Record, assessment: Assessment) -> None:
        """A violation becomes a verdict only if ``record`` is a confirmation."""
        self._write_evidence()
        for name in assessment.robustness:
            if self.improves_result(name, assessment):
                self._set_result(name, record, assessment)

    def update_coverage(self, record: Record, is_new: bool = False) -> bool:
        """Add ``record`` to the evidence. Returns whether a premise holds for the first time."""
        previous_goals = dict(self._unreached_goals)
        if not is_new:
            self._reused_ids.append(record.header.id)
        if any(self._unreached_goals.values()):
            for name, trace in get_requirement_traces(self._problem, record).items():
                self._unreached_goals[name] = [
                    goal
                    for goal in self._unreached_goals[name]
                    if not goal.is_reached(trace, self._problem.stop_time)
                ]
        return previous_goals != self._unreached_goals

    def amend_result(self, name: str, **changes: Any) -> None:
        """Write the result of ``name`` to the journal again, with the fields ``changes``."""
        self._journal.write(self[name].model_copy(update=changes))

    def mark_inconclusive(self, name: str, reason: str) -> None:
        """Unless ``name`` is falsified, now or later, it does not pass. The first reason stays."""
        if self[name].verdict != "falsified" and not self[name].inconclusive_reason:
            self.amend_result(name, inconclusive_reason=reason)

    def finalize_results(self) -> None:
        """Give each requirement that was not falsified its closest approach and its evidence."""
        self._write_evidence()
        journal, state = self._journal, self._journal.state
        names = [
            name
            for name, result in state.standings.items()
            if result.verdict != "falsified" and result.record and not result.unconfirmed
        ]
        if not names or self._finalized_count == state.simulations:
            return
        self._finalized_count = state.simulations
        coverage, premise_counts = measure_coverage(
            self._problem, self._dataset, journal.id, state, names
        )
        journal.write(coverage)
        for name in names:
            record = read_adapted_record(self._dataset, str(self[name].record), self._problem)
            evidence = SearchEvidence(
                closest_simulation=self._improvements[name][-1][0],
                closest_input=str(self._write_input("closest", name, record)),
                is_still_falling=detect_falling_margin(self._improvements[name], state),
                premise_counts=premise_counts[name],
                prediction_error=compute_prediction_error(state, name),
            )
            if goals := self._unreached_goals[name]:
                goal = min(goals, key=lambda goal: goal.lookahead)
                sentence = goal.describe_unreached("simulation")
                self.amend_result(
                    name, explanation=sentence, vacuous=not goal.lookahead, evidence=evidence
                )
                self.mark_inconclusive(name, sentence)
                continue
            explanation = self._explain_record(name, record)
            sentence, unit = explanation.sentence, self._infer_unit(explanation)
            if explanation.vacuous_premises:
                premise = explanation.vacuous_premises[0]
                sentence = f"The premise {premise} held in other simulations, not in the closest."
            self.amend_result(
                name, explanation=sentence, time=explanation.time, unit=unit, evidence=evidence
            )

    def _write_evidence(self) -> None:
        if self._reused_ids:
            self._journal.write(Evidence(records=self._journal.state.evidence + self._reused_ids))
            self._reused_ids = []

    def _set_result(self, name: str, record: Record, assessment: Assessment) -> None:
        previous, problem = self[name], self._problem
        result = RequirementResult(
            name=name,
            robustness=assessment.robustness[name],
            margin=assessment.margins[name],
            time_margin=assessment.time_margins.get(name),
            simulations=self._journal.state.simulations,
            record=record.header.id,
            inputs=problem.space.summarize_stimulus(record.stimulus),
            parameters=dict(record.stimulus.parameters),
            regression=previous.regression,
            inconclusive_reason=previous.inconclusive_reason,
        )
        if name in assessment.violated and record.header.confirms is None:
            if previous.verdict == "falsified":
                return
            result.unconfirmed, result.explanation = True, UNCONFIRMED
        elif name in assessment.violated:
            path = self._write_input("counterexamples", name, record)
            result.verdict, result.inconclusive_reason = "falsified", ""
            explanation = self._explain_record(name, record)
            result.explanation, result.time = explanation.sentence, explanation.time
            result.unit = self._infer_unit(explanation)
            result.counterexample = str(path)
            result.replay = [
                *replay_commands.format_simulate_command(problem, path, precise=True),
                *replay_commands.format_fmpy_command(problem, path, record.stimulus),
            ]
            if result.replay:
                text = "".join(f"{command}\n" for command in result.replay)
                write_atomically(path.with_suffix(".replay.txt"), text.encode())
            if previous.verdict == "falsified" and self._replacement != "always":
                result.simulations = previous.simulations
        number = self._journal.state.simulations if self._journal.state.simulated else 0
        self._improvements[name].append((number, assessment.get_rank(name)))
        self._journal.write(result)

    def _write_input(self, directory_name: str, name: str, record: Record) -> Path:
        path = self._journal.directory / directory_name / f"{_make_file_stem(name)}.csv"
        path.parent.mkdir(exist_ok=True)
        write_stimulus(path, record.stimulus, self._problem.stop_time)
        return path

    def _infer_unit(self, explanation: Explanation) -> str:
        part, model = explanation.critical_part, self._problem.model
        if part is None or not isinstance(part.formula, Comparison):
            return ""
        units = {n: model.get_variable(n).unit for n in part.formula.signals if n in model}
        return infer_margin_unit(part.formula, units)

    def _explain_record(self, name: str, record: Record) -> Explanation:
        trace = get_requirement_traces(self._problem, record)[name]
        return explain(self._problem.requirements[name], trace, self._problem.stop_time)


def _make_file_stem(requirement_name: str) -> str:
    """Valid on any file system, and distinct even on one that ignores case."""
    digest = hashlib.sha256(requirement_name.encode()).hexdigest()[:4]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', requirement_name)[:40].strip('-')}-{digest}"
