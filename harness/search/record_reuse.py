"""Uses stored records in a run: as evidence for its results, and as a strategy's history."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from harness.dataset.journal import Notice, Phase, Reused, Simulated
from harness.dataset.records import OK, SIMULATOR_REVISION, Record
from harness.dataset.runs import Run
from harness.dataset.store import CorruptRecordError
from harness.execution.evaluator import Evaluator
from harness.problem.assessment import (
    MAX_TRAINING_TRACES,
    Assessment,
    evaluate_requirements,
    read_adapted_record,
    select_observed_signals,
)
from harness.search.baselines import get_point_key
from harness.search.record_index import RecordIndex
from harness.search.regression import RegressionQueue
from specs.strategy import Observation, Strategy
from specs.trace import Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class _StoredResult:
    record_id: str
    """Of the record that decides: the confirmation, if there is one."""
    original_id: str
    point: Floats
    assessment: Assessment
    is_confirmation: bool
    is_current: bool
    """False if an earlier simulator made it. Its input may then be simulated again."""


class StoredRecordEvaluator:
    """Evaluates the stored records one at a time, and keeps no trace in memory."""

    def __init__(self, evaluator: Evaluator, replays_counterexamples: bool = True) -> None:
        self._evaluator = evaluator
        self._problem = evaluator.problem
        self._index = index = RecordIndex(evaluator.dataset, self._problem)
        self._training_ids = deque(index.training, maxlen=MAX_TRAINING_TRACES)
        self._stored: list[_StoredResult] = []
        self._by_point: dict[bytes, _StoredResult] = {}
        outdated_ids = index.outdated_confirmations if replays_counterexamples else []
        self.regression = RegressionQueue(
            self._problem,
            evaluator.results,
            self._read_records(reversed(outdated_ids)),
            self._read_records(reversed(index.inconclusive)),
        )
        if index.evidence:
            evaluator.journal.write(
                Phase(text=f"Evaluating {len(index.evidence)} stored simulations")
            )
        failures = [
            failure
            for record in self._read_evidence()
            if (failure := self._evaluate_record(record))
        ]
        # A record of the current simulator supersedes an earlier one's with the same input.
        self._stored = [
            stored
            for stored in self._stored
            if stored.is_current or get_point_key(stored.point) not in self._by_point
        ]
        used_count = sum(bool(s.assessment.robustness) or s.assessment.failed for s in self._stored)
        if evaluator.options.learns:
            used_count = len(self._stored) + len(self._training_ids)
        evaluator.journal.write(Reused(count=used_count, failures=failures))
        self._report_unused_records()

    def list_outcomes(self) -> list[tuple[Floats, bool]]:
        """Each stored point, and whether its simulation failed."""
        return [(stored.point, stored.assessment.failed) for stored in self._stored]

    def find_record(self, point: Floats, requirement: str) -> tuple[Record, Assessment] | None:
        """The stored evidence on ``requirement`` for this input."""
        stored = self._by_point.get(get_point_key(point))
        if stored is None or requirement not in stored.assessment.robustness:
            return None
        return next(((r, stored.assessment) for r in self._read_records([stored.record_id])), None)

    def apply_stored_results(self) -> None:
        """Update the results, confirming stored violations, the deepest first."""
        evaluator, results = self._evaluator, self._evaluator.results
        final: dict[str, _StoredResult] = {}
        for name in self._problem.requirements:
            candidates = [s for s in self._stored if name in s.assessment.robustness]
            for stored in sorted(candidates, key=lambda s: _rank(s, name, results.worst_case)):
                if stored.record_id in final:
                    continue
                # Another requirement's counterexample may have falsified this one, less deeply.
                prefers_deeper = stored.is_confirmation or results.worst_case
                with results.replace_counterexamples("if deeper" if prefers_deeper else "never"):
                    if not results.improves_result(name, stored.assessment):
                        break
                    for record in self._read_records([stored.record_id]):
                        assessment = evaluator.apply_record(record, stored.assessment)
                        is_current = stored.is_current or assessment is not stored.assessment
                        final[stored.record_id] = replace(
                            stored, assessment=assessment, is_current=is_current
                        )
                if results[name].unconfirmed:
                    break
        self._stored = [final.get(stored.record_id, stored) for stored in self._stored]
        for stored in self._stored:
            if stored.is_current:
                self.regression.tell(stored.point, stored.assessment)

    def warm_start_strategy(self, strategy: Strategy) -> None:
        """Tell ``strategy`` every stored input, with the traces of the newest and the closest."""
        problem, learns = self._problem, self._evaluator.options.learns
        unresolved = self._evaluator.results.unresolved
        complete = [stored for stored in self._stored if not stored.assessment.failed]
        selected_ids = {stored.original_id for stored in complete[-MAX_TRAINING_TRACES:]}
        for name in unresolved:
            evaluated = (stored for stored in complete if name in stored.assessment.robustness)
            count = -(-MAX_TRAINING_TRACES // len(unresolved))
            closest = heapq.nsmallest(count, evaluated, key=lambda s: s.assessment.get_rank(name))
            selected_ids |= {stored.original_id for stored in closest}
        for record in self._read_records(self._training_ids if learns else (), all_signals=True):
            if set(record.stimulus.inputs) == set(problem.space.input_names):
                trace = select_observed_signals(problem, record.trace)
                strategy.tell(
                    Observation(stimulus=record.stimulus, point=None, trace=trace, robustness={})
                )
        for stored in self._stored:
            trace, assessment = None, stored.assessment
            if self._evaluator.options.reads_traces and stored.original_id in selected_ids:
                for record in self._read_records([stored.original_id], all_signals=True):
                    trace = select_observed_signals(problem, record.trace)
            # An input whose trace lacks a signal has to be simulated again to be evaluated.
            has_signals = assessment.failed or {*unresolved} <= assessment.robustness.keys()
            is_decided = has_signals and stored.is_current
            if is_decided or trace is not None:
                strategy.tell(
                    Observation(
                        stimulus=problem.space.decode_point(stored.point),
                        point=stored.point if is_decided else None,
                        trace=trace,
                        robustness=assessment.robustness,
                        margins=assessment.margins,
                        failed=assessment.failed,
                    )
                )

    def _evaluate_record(self, record: Record) -> Simulated | None:
        """Add ``record`` to the stored results. Returns its journal entry if it is a failure."""
        evaluator, problem, header = self._evaluator, self._problem, record.header
        evaluator.control.check_stop()
        if (point := problem.space.encode_stimulus(record.stimulus)) is None:
            self._index.exclusion_reasons["an input that the problem does not admit"] += 1
            if header.status == OK and not header.confirms:
                self._training_ids.append(header.id)
            return None
        assessment = evaluate_requirements(problem, record)
        evaluator.results.update_coverage(record)
        if confirmation_id := self._index.confirmations.get(header.id):
            for confirmation in self._read_records([confirmation_id]):
                refined = evaluate_requirements(problem, confirmation)
                if not confirmation.trace or refined.robustness.keys() >= {*assessment.robustness}:
                    record, assessment = confirmation, refined
        if not assessment.failed:
            evaluator.max_simulation_seconds = max(evaluator.max_simulation_seconds, header.seconds)
            if len(assessment.robustness) < len(problem.requirements):
                self._index.exclusion_reasons["no record of a signal that a requirement names"] += 1
        stored = _StoredResult(
            record_id=record.header.id,
            original_id=header.id,
            point=point,
            assessment=assessment,
            is_confirmation=record.header.confirms is not None,
            is_current=record.header.simulator_revision >= SIMULATOR_REVISION,
        )
        self._stored.append(stored)
        if stored.is_current:
            self._by_point[get_point_key(point)] = stored
        if assessment.failed:
            return evaluator.create_entry(record, assessment, 0, reason="stored")
        return None

    def _report_unused_records(self) -> None:
        evaluator, dataset = self._evaluator, self._evaluator.dataset
        started = evaluator.journal.state.started
        is_repair = started and started.method.startswith("repair ")  # It tries many values.
        if (reasons := self._index.exclusion_reasons) and not is_repair:
            counts = "; ".join(f"{count} with {reason}" for reason, count in reasons.most_common(5))
            text = f"Stored simulations that are not reused as evidence: {counts}."
            evaluator.journal.write(Notice(text=text))
        for message in dataset.corruption_messages:
            evaluator.journal.write(Notice(text=message))
        lost_ids = dataset.corrupt_records.keys() - self._index.confirmations.keys()
        for run_id in dataset.list_run_ids() if lost_ids else ():
            state = Run(dataset, run_id).state
            started = state.started
            if started and not self._index.is_related(started.model, started.model_hash, run_id):
                continue
            for entry in (entry for entry in state.simulated if entry.record in lost_ids):
                for name in self._problem.requirements.keys() & entry.violated:
                    evaluator.results.mark_inconclusive(
                        name,
                        f"The record {entry.record} violated it, but is corrupt. "
                        "Merge it from a backup, or delete its file.",
                    )

    def _read_evidence(self) -> Iterator[Record]:
        """A confirmation is evidence by itself if its original is corrupt or missing."""
        orphan_ids = dict(self._index.confirmations)
        for record in self._read_records(self._index.evidence):
            orphan_ids.pop(record.header.id, None)
            yield record
        yield from self._read_records(orphan_ids.values())

    def _read_records(
        self, record_ids: Iterable[str], all_signals: bool = False
    ) -> Iterator[Record]:
        """Skips corrupt records, which the dataset lists."""
        dataset = self._evaluator.dataset
        for record_id in record_ids:
            try:
                record = read_adapted_record(
                    dataset, record_id, self._problem, all_signals=all_signals
                )
            except CorruptRecordError:
                continue
            yield record


def _rank(stored: _StoredResult, name: str, worst_case: bool) -> tuple[float, ...]:
    """Violations first and, unless ``worst_case``, those that need no confirmation."""
    violates = name in stored.assessment.violated
    is_confirmed = violates and stored.is_confirmation and not worst_case
    return not violates, not is_confirmed, *stored.assessment.get_rank(name)
