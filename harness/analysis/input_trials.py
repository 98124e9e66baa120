"""Tries variants of a counterexample on the model, for ``simplify`` and ``explain``."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from harness.dataset.runs import Run
from harness.dataset.store import CorruptRecordError
from harness.execution.evaluator import Evaluator
from harness.execution.run_control import StopRun
from harness.problem.assessment import Assessment, evaluate_requirements, read_adapted_record
from harness.search.baselines import get_point_key
from harness.search.record_reuse import StoredRecordEvaluator
from specs.errors import UsageError
from specs.stimulus import Stimulus
from specs.trace import Floats


class InputTrials:
    """Simulates each point at most once for ``requirement``. ``reason`` goes into the journal."""

    def __init__(self, evaluator: Evaluator, requirement: str, reason: str) -> None:
        self._evaluator, self._name, self._reason = evaluator, requirement, reason
        self._space = evaluator.problem.space
        self._stored = StoredRecordEvaluator(evaluator)
        self._assessments: dict[bytes, Assessment] = {}
        self._confirmation_ids: dict[bytes, str] = {}
        """By point that is a confirmed violation."""

    def select_counterexample(self, stimulus: Stimulus | None) -> Floats:
        """Make ``stimulus``, or else the one last reported, the run's counterexample.

        Returns its point. Raises ``UsageError`` if there is none, or it is none.
        """
        evaluator, name = self._evaluator, self._name
        if stimulus is not None:
            if (point := self._space.encode_stimulus(stimulus)) is None:
                raise UsageError(
                    "The problem does not admit this input. Check its ranges and segments."
                )
            if not self.is_violation(point):
                raise UsageError(f"This input does not violate {name}. Give a counterexample.")
            return point
        self._stored.apply_stored_results()
        if (result := evaluator.results[name]).verdict != "falsified":
            raise UsageError(
                f"{evaluator.dataset.path} holds no counterexample to {name} for this model and "
                "these parameters. Find one with `run`, or give one with --input."
            )
        point = self._encode_record(str(result.record))
        assert point is not None
        self._confirmation_ids[key := get_point_key(point)] = str(result.record)
        record = read_adapted_record(evaluator.dataset, str(result.record), evaluator.problem)
        self._assessments[key] = evaluate_requirements(evaluator.problem, record)
        reported = self._find_reported_point()
        is_stored = reported is not None and self._stored.find_record(reported, name)
        return (
            reported
            if reported is not None and is_stored and self.is_violation(reported)
            else point
        )

    def is_violation(self, point: Floats) -> bool:
        """Simulate, unless stored. A confirmed violation becomes the run's counterexample.

        Raises ``StopRun`` if that needs a simulation and the budget is spent.
        """
        evaluator, key = self._evaluator, get_point_key(point)
        evaluator.control.check_stop()
        if key in self._assessments and key not in self._confirmation_ids:
            return False
        previous_id = evaluator.results[self._name].record
        with evaluator.results.replace_counterexamples("always"):
            if record_id := self._confirmation_ids.get(key):
                record = read_adapted_record(evaluator.dataset, record_id, evaluator.problem)
                evaluator.apply_record(record, self._assessments[key])
                return True
            if stored := self._stored.find_record(point, self._name):
                self._assessments[key] = evaluator.apply_record(*stored)
            elif evaluator.budget.remaining_count > 0:
                stimulus = _round_values(self._space.decode_point(point))
                self._assessments[key] = evaluator.evaluate_input(stimulus, reason=self._reason)
            else:
                raise StopRun("budget spent")
        result = evaluator.results[self._name]
        is_adopted = result.record != previous_id or (stored and stored[0].header.id == previous_id)
        if result.verdict == "falsified" and is_adopted:
            self._confirmation_ids[key] = str(result.record)
        return key in self._confirmation_ids

    def get_robustness(self, point: Floats) -> float:
        """Return the robustness of a point that was tried; NaN if it is unknown."""
        assessment = self._assessments.get(get_point_key(point))
        return assessment.robustness.get(self._name, math.nan) if assessment else math.nan

    def get_passing_margin(self, point: Floats) -> float | None:
        """Return the margin of ``point`` if it was tried, and neither violated nor failed."""
        assessment = self._assessments.get(get_point_key(point))
        if assessment is None or assessment.failed or self._name in assessment.violated:
            return None
        return assessment.margins.get(self._name)

    def _find_reported_point(self) -> Floats | None:
        """The counterexample of the newest run that has one, if the problem admits it."""
        dataset = self._evaluator.dataset
        for run_id in reversed(dataset.list_run_ids()):
            started = dataset.read_start_entry(run_id)
            if run_id == self._evaluator.journal.id or not started or started.method == "explain":
                continue
            if self._name in started.requirements:
                result = Run(dataset, run_id).state.standings[self._name]
                if result.verdict == "falsified" and result.record:
                    return self._encode_record(result.record)
        return None

    def _encode_record(self, record_id: str) -> Floats | None:
        with suppress(CorruptRecordError, UsageError):  # It may have been pruned since.
            record = read_adapted_record(
                self._evaluator.dataset, record_id, self._evaluator.problem
            )
            return self._space.encode_stimulus(record.stimulus)
        return None


def _round_values(stimulus: Stimulus) -> Stimulus:
    """Remove the rounding errors of the unit cube: 0.3, not 0.30000000000000004."""

    def round_value(value: float) -> float:
        return float(f"{value:.14g}")

    inputs = {
        name: replace(waveform, values=np.array([*map(round_value, waveform.values)]))
        for name, waveform in stimulus.inputs.items()
    }
    parameters = {name: round_value(value) for name, value in stimulus.parameters.items()}
    return Stimulus(inputs=inputs, parameters=parameters)
