"""The only code that starts the model in a run: it simulates, stores, counts and confirms."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fmus.protocol.outcome import Outcome
from harness.dataset.evaluation import resample_trace
from harness.dataset.journal import (
    ENTRY_ADAPTER,
    Abandoned,
    Learned,
    ProblemChanged,
    Simulated,
    Unstored,
)
from harness.dataset.records import Record
from harness.dataset.runs import RunWriter
from harness.dataset.store import DirectoryDataset
from harness.execution.result_tracker import ResultTracker
from harness.execution.retention_policy import MIN_EXPENSIVE_SECONDS, RetentionPolicy
from harness.execution.run_control import Budget, RunControl, StopRun
from harness.execution.workers import Workers, WorkersClosedError
from harness.options import BudgetLimit, Options
from harness.problem import replay_commands
from harness.problem.assessment import (
    Assessment,
    create_record,
    evaluate_requirements,
    select_signals,
)
from harness.problem.problem import Problem
from specs.stimulus import Stimulus
from specs.trace import Trace

MAX_SLOWDOWN = 3
"""A simulation that takes this many times as long as any before it is assumed to hang."""
CONFIRMATION_GRACE_SECONDS = 10.0
"""Past the time limit, beyond what a confirmation is expected to take."""


class Evaluator:
    """Simulates inputs within a run's budget, stores the records and confirms violations.

    ``training_workers`` record what the method may learn from. ``workers`` are the same, or others
    that record no internal signals.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        dataset: DirectoryDataset,
        journal: RunWriter,
        workers: Workers,
        training_workers: Workers,
        budget_limit: BudgetLimit,
    ) -> None:
        self.problem = problem
        self.options = options
        self.dataset = dataset
        self.journal = journal
        self.workers = workers
        self._training_workers = training_workers
        self.budget = Budget(budget_limit, journal)
        self.control = RunControl(journal, options.time_limit)
        self.results = ResultTracker(problem, dataset, journal, options.worst_case)
        self.max_simulation_seconds = 0.0
        """The wall time of the slowest simulation that finished."""
        self._max_abandoned_seconds = 0.0
        self._predicted_confirmations: dict[str, Record] = {}
        """By id of a record that was simulated precisely, what its confirmation will show."""
        self._has_refutation = False
        self._retention = RetentionPolicy()
        self._unstored: dict[str, bool] = {}
        """By id of a record whose storage ``commit_record`` decides: whether it has internals."""
        self._restart_counts: dict[str, int] = {}
        """By id of a record that is not yet counted, the starts that its simulation aborted."""

    def close_workers(self) -> None:
        """Abort the running simulations. None can follow. Any thread may call it."""
        self.workers.close()
        self._training_workers.close()

    def switch_problem(self, problem: Problem, worst_case: bool | None = None) -> None:
        """Continue the run on ``problem`` with empty results. No simulation may be running.

        It may have other requirements, definitions, inputs and parameters, but the workers keep
        their model, time grid and recorded signals. ``worst_case`` defaults to the run's option.
        """
        if problem.simulation_config != self.problem.simulation_config:
            raise ValueError("problem must have the model, interface and time grid of the run.")
        self.problem = problem
        self.journal.write(
            ProblemChanged(
                requirements=problem.texts,
                definitions=problem.file.definitions,
                symbols=problem.symbols,
            )
        )
        worst_case = self.options.worst_case if worst_case is None else worst_case
        self.results = ResultTracker(problem, self.dataset, self.journal, worst_case)

    def evaluate_input(self, stimulus: Stimulus, **origin: Any) -> Assessment:
        """Simulate ``stimulus`` in this thread, and commit its record."""
        return self.commit_record(self.reserve_simulation(stimulus)(), **origin)

    def reserve_simulation(
        self, stimulus: Stimulus, *, needs_internals: bool = True, is_optional: bool = False
    ) -> Callable[[], Record]:
        """Reserve budget, and return the simulation: to be run in any thread, then committed.

        A refuted confirmation counts against the budget, so a simulation reserves two units. Near
        the end of the budget it reserves one and uses the confirmation's solver settings, so that
        only a nondeterministic model could refute it. Those settings also apply after any
        refutation: the plant may be chaotic, and a violation under others would be refuted again.

        Under a time budget, a record that ``is_optional`` is stored only if it improves a result,
        or the retention policy admits it.
        """
        precise = self._has_refutation or self.budget.remaining_count < 2 * self.workers.jobs
        self.budget.reserved_count += 1 if precise else 2
        return partial(self._simulate_and_store, stimulus, precise, needs_internals, is_optional)

    def commit_record(self, record: Record, **origin: Any) -> Assessment:
        """Count a new simulation, and return what it shows once any violation is confirmed.

        ``origin`` holds fields of its journal entry.
        """
        assessment = evaluate_requirements(self.problem, record)
        self._count_restarts(record)
        predicted = self._predicted_confirmations.pop(record.header.id, None)
        self.budget.reserved_count -= 1 if predicted else 2
        reaches_premise = self.results.update_coverage(record, is_new=True)
        if not self._apply_retention(record, assessment, reaches_premise):
            return assessment
        if predicted and self.results.list_new_violations(assessment):
            refined = evaluate_requirements(self.problem, predicted)
            if not self.results.list_new_violations(refined):  # Refuted, with no second start.
                self.dataset.add_record(predicted)
                record, assessment = predicted, refined
        number = self.journal.state.simulations + 1
        self.journal.write(self.create_entry(record, assessment, number, **origin))
        return self.apply_record(record, assessment, is_prepaid=predicted is not None)

    def apply_record(
        self, record: Record, assessment: Assessment, is_prepaid: bool = False
    ) -> Assessment:
        """Update the results with a new or stored record, after confirming any new violation."""
        # A stored violation is confirmed even on a budget of 0, until one has been refuted.
        is_free = is_prepaid or self.budget.is_timed
        has_budget = is_free or self.budget.remaining_count >= int(self._has_refutation)
        names = record.header.confirms is None and self.results.list_new_violations(assessment)
        if names and has_budget and not self.workers.closed:
            try:
                record, assessment = self._confirm_violations(record, names)
            except WorkersClosedError:
                self.journal.write(Abandoned())
                self.results.update_results(record, assessment)
                raise StopRun("time limit") from None
        self.results.update_results(record, assessment)
        return assessment

    def commit_abandoned(self) -> None:
        """Count a simulation that the end of the run aborted. If it hung, nothing passes."""
        self.journal.write(Abandoned())
        time_limit = min(self.control.time_limit or math.inf, self.budget.run_deadline)
        if time_limit == math.inf:
            return
        seconds, start_up_seconds = self._max_abandoned_seconds, min(2.0, time_limit / 2)
        if seconds > MAX_SLOWDOWN * self.max_simulation_seconds + start_up_seconds:
            reason = f"A simulation had not finished after {seconds:.3g} s, and may hang."
            for name in self.problem.requirements:
                self.results.mark_inconclusive(name, reason)

    def report_progress(self, kind: str, **fields: Any) -> None:
        """Write a learner's journal entry. Raises ``StopRun`` if the run is to end."""
        self.journal.write(ENTRY_ADAPTER.validate_python({"kind": kind, **fields}))
        self.control.check_stop()

    def save_automaton(self, automaton: Any) -> None:
        """Store ``automaton`` as the run's newest."""
        number, text = len(self.journal.state.automata) + 1, str(automaton)
        self.journal.save_automaton(number, automaton.to_arrays(), text)
        self.journal.write(Learned(number=number, errors=dict(automaton.errors), text=text))

    def create_entry(
        self, record: Record, assessment: Assessment, number: int, **origin: Any
    ) -> Simulated:
        """Return the journal entry of ``record``. ``origin`` holds further fields of it."""
        header = record.header
        failed = assessment.failed and origin.get("purpose") != "confirmation"
        path, precise = self.dataset.get_record_path(header.id), header.confirms is not None
        return Simulated(
            number=number,
            record=header.id,
            status=header.status,
            message=header.message,
            failed=failed,
            seconds=header.seconds,
            robustness=assessment.robustness,
            margins=assessment.margins,
            time_margins=assessment.time_margins,
            violated=assessment.violated,
            replay=replay_commands.format_simulate_command(self.problem, path, precise)
            if failed
            else [],
            **origin,
        )

    def _apply_retention(self, record: Record, assessment: Assessment, is_needed: bool) -> bool:
        """Store an optional record, or else count it as unstored. Returns whether it is stored."""
        if (has_internals := self._unstored.pop(record.header.id, None)) is None:
            return True
        if (
            self._retention.admit_simulation(failed=assessment.failed, has_internals=has_internals)
            or is_needed
            or any(self.results.improves_result(name, assessment) for name in assessment.robustness)
        ):
            self.dataset.add_record(record)
            return True
        state = self.journal.state
        self.journal.write(
            Unstored(
                simulations=state.simulations + 1,
                failed=state.failed + assessment.failed,
                count=state.unstored + 1,
                seconds=state.unstored_seconds + record.header.seconds,
            )
        )
        return False

    def _simulate_and_store(
        self, stimulus: Stimulus, precise: bool, needs_internals: bool, is_optional: bool
    ) -> Record:
        workers = self._training_workers if needs_internals else self.workers
        start_time = time.monotonic()
        try:
            outcome = workers.run(stimulus, confirm=precise)
        except WorkersClosedError:
            seconds = time.monotonic() - start_time
            self._max_abandoned_seconds = max(self._max_abandoned_seconds, seconds)
            raise
        seconds = time.monotonic() - start_time
        self.max_simulation_seconds = max(self.max_simulation_seconds, seconds)
        trace = resample_trace(outcome.trace, self.problem.time) if precise else outcome.trace
        record = self._create_record(stimulus, outcome, trace)
        if is_optional and self.budget.is_timed and outcome.seconds < MIN_EXPENSIVE_SECONDS:
            self._unstored[record.header.id] = needs_internals
        else:
            self.dataset.add_record(record)
        if precise:
            self._predicted_confirmations[record.header.id] = self._create_confirmation(
                record, outcome
            )
        return record

    def _confirm_violations(self, original: Record, names: list[str]) -> tuple[Record, Assessment]:
        grace_seconds = CONFIRMATION_GRACE_SECONDS + MAX_SLOWDOWN * original.header.seconds
        with self.control.call_at_time_limit(self.close_workers, grace_seconds):
            outcome = self.workers.run(original.stimulus, confirm=True)
        record = self._create_confirmation(original, outcome)
        self.dataset.add_record(record)
        self._count_restarts(record)
        assessment = evaluate_requirements(self.problem, record)
        is_confirmed = not {*names}.isdisjoint(assessment.violated) or bool(
            self.results.list_new_violations(assessment)
        )
        self._has_refutation |= not is_confirmed
        entry = self.create_entry(
            record,
            assessment,
            self.journal.state.simulations + (not is_confirmed),
            purpose="confirmation" if is_confirmed else "refutation",
            reason=f"replay for {', '.join(names)}",
        )
        self.journal.write(entry)
        return record, assessment

    def _create_confirmation(self, original: Record, outcome: Outcome) -> Record:
        # A confirmation is long and is never training data, so states and events are dropped.
        trace = select_signals(outcome.trace, self.problem.recorded_signals)
        return self._create_record(original.stimulus, outcome, trace, original.header.id)

    def _create_record(
        self, stimulus: Stimulus, outcome: Outcome, trace: Trace, confirms: str | None = None
    ) -> Record:
        header = {"run": self.journal.id, "seed": self.options.seed, "versions": _get_versions()}
        record = create_record(self.problem, stimulus, outcome, trace, confirms=confirms, **header)
        if outcome.restart_count:
            self._restart_counts[record.header.id] = outcome.restart_count
        return record

    def _count_restarts(self, record: Record) -> None:
        for _ in range(self._restart_counts.pop(record.header.id, 0)):
            self.journal.write(Abandoned())


@cache
def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in ("fmu-falsify", "FMPy", "numpy")}
