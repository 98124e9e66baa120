"""Simulates and searches a problem at given parameter values, and keeps what that shows."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from harness.analysis.automata import learn_automaton
from harness.analysis.repair.minimax import MinimaxOptimizer
from harness.analysis.repair.scoring import MarginScorer
from harness.analysis.repair.surrogate_choice import SurrogateChooser
from harness.analysis.repair.tuned_space import TunedSpace, Values
from harness.dataset.journal import Phase
from harness.dataset.records import Header, Record
from harness.dataset.store import CorruptRecordError
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.run_control import DeadlinePassed
from harness.formatting import format_assignments
from harness.options import BudgetLimit
from harness.problem.assessment import Assessment, evaluate_requirements, read_adapted_record
from harness.problem.problem import Problem
from harness.search.baselines import get_point_key
from harness.search.loop import search_within_run
from harness.search.record_index import RecordIndex
from specs.errors import UsageError
from specs.inputs.schema import Parameter
from specs.trace import Floats

MAX_STORED_RECORDS = 400
TRAINING_RECORD_COUNT = 8
MIN_TRAINING_SCORE = -5.0
"""A trace with a lower score has probably diverged, and would dominate the fit."""
MIN_SEARCH_RECORDS = 8
"""With this many stored records at the same values, the worst of them is a critical input."""


class CandidateEvaluator:
    """``evaluator`` must be on ``problem`` with the ranges of ``space`` searched."""

    def __init__(
        self, evaluator: Evaluator, problem: Problem, space: TunedSpace, optimizer: MinimaxOptimizer
    ) -> None:
        self._evaluator, self._problem, self._space = evaluator, problem, space
        self._optimizer, self._scorer = optimizer, MarginScorer()
        self._joint_problem = evaluator.problem
        self._variants: dict[Values, Problem | None] = {}
        self._inputs: list[Floats] = []
        """Points of a variant's input space, which all variants share."""
        self._input_indices: dict[bytes, int] = {}
        self._headers: dict[Values, dict[int, Header]] = defaultdict(dict)
        """By values and input index, of the record that decides."""
        self._chooser: SurrogateChooser | None = None

    def get_variant(self, values: Values) -> Problem | None:
        """Return the problem with ``values`` fixed, or None if no input meets its assumptions."""
        if values not in self._variants:
            named_values = self._space.name_values(values)
            try:
                variant = self._problem.replace_parameters(
                    {name: Parameter(value=value) for name, value in named_values.items()}
                )
            except UsageError as error:
                if not str(error).startswith("assumptions"):
                    raise
                self._variants[values] = None
            else:
                # A replay through the problem file would use the value that the file fixes.
                is_overridden = named_values.keys() & self._problem.space.fixed_waveforms.keys()
                self._variants[values] = replace(variant, source=None) if is_overridden else variant
        return self._variants[values]

    def load_stored_records(self) -> None:
        """Learn from the newest stored simulations whose values lie within the ranges."""
        joint_problem, evaluator = self._joint_problem, self._evaluator
        index = RecordIndex(evaluator.dataset, joint_problem)
        # The newest first: a search ends with its deepest violations, which become critical.
        for record_id in reversed(index.evidence[-MAX_STORED_RECORDS:]):
            evaluator.control.check_stop()
            with suppress(CorruptRecordError):  # The search at the final values reports it.
                record = self._read_record(index.confirmations.get(record_id, record_id))
                if joint_problem.space.encode_stimulus(record.stimulus) is not None:
                    self._add_record(record, evaluate_requirements(joint_problem, record))
        for values, rows in self._optimizer.scores.items():
            if len(rows) >= MIN_SEARCH_RECORDS:
                self._mark_worst_inputs(values)

    def replay_input(self, values: Values, input_index: int) -> None:
        """Simulate one known input at ``values``. The budget must have a simulation left."""
        evaluator, optimizer = self._evaluator, self._optimizer
        evaluator.control.check_stop()
        if (variant := self.get_variant(values)) is None:
            optimizer.add_scores(
                values, input_index, dict.fromkeys(self._problem.requirements, -np.inf)
            )
            return
        # On the joint problem, only a requirement's first violation costs a confirmation.
        if evaluator.problem is not self._joint_problem:
            evaluator.switch_problem(self._joint_problem, worst_case=False)
        self._set_phase("Trying", values)
        point = variant.space.repair_point(self._inputs[input_index])
        assert point is not None
        record = evaluator.reserve_simulation(variant.space.decode_point(point))()
        assessment = evaluator.commit_record(record, reason="a known input at new values")
        self._add_record(record, assessment, input_index)

    def attack_values(
        self, values: Values, budget: BudgetLimit, *, worst_case: bool, is_thorough: bool
    ) -> Result:
        """Search at admissible ``values``, and make each requirement's worst input critical.

        With ``is_thorough``, the search first replays every counterexample of the dataset.
        """
        variant = self.get_variant(values)
        assert variant is not None
        self._set_phase("Attacking", values)
        result = search_within_run(
            self._evaluator,
            variant,
            budget,
            worst_case=worst_case,
            replays_counterexamples=is_thorough,
        )
        record_ids = [requirement.record for requirement in result.requirements]
        record_ids += [failure.record for failure in result.failures[:1]]
        for record_id in filter(None, dict.fromkeys(record_ids)):
            record = self._read_record(record_id)
            self._add_record(record, evaluate_requirements(variant, record))
        self._mark_worst_inputs(values)
        return result

    def get_simulation_seconds(self) -> float:
        """Return the median wall time of the simulations so far; 0 if there is none."""
        seconds = [header.seconds for rows in self._headers.values() for header in rows.values()]
        return float(np.median(seconds or 0))

    def learn_parameter_dependence(self) -> None:
        """Learn an automaton from traces at the best values so far, and at a spread of others."""
        optimizer = self._optimizer
        tried = [v for v in self._headers if optimizer.get_least_score(v) > MIN_TRAINING_SCORE]
        estimates = optimizer.estimate_scores()
        tried.sort(key=lambda values: -estimates[values].min())
        half = TRAINING_RECORD_COUNT // 2
        tried = tried[:half] + tried[half :: max(1, (len(tried) - half) // half)]
        # One trace for each of the values first, then a second one.
        columns = zip_longest(*(self._headers[values].values() for values in tried))
        headers = list(filter(None, chain.from_iterable(columns)))[:TRAINING_RECORD_COUNT]
        record_ids = [header.confirms or header.id for header in reversed(headers)]
        problem, scales = self._joint_problem, self._scorer.scales
        automaton = None
        with suppress(DeadlinePassed):  # Of this part of a time budget.
            automaton = (
                learn_automaton(self._evaluator, problem, record_ids) if record_ids else None
            )
        if automaton is not None:
            self._chooser = SurrogateChooser(automaton, problem, self._space, scales)

    def predict_best_values(
        self, start: Values, rng: np.random.Generator
    ) -> tuple[Values, float] | None:
        """Return the best values against all known inputs on the automaton, and their score."""
        variant = self.get_variant(start)
        if variant is None or self._chooser is None or not self._chooser.is_usable:
            return None
        self._evaluator.journal.write(Phase(text="Choosing values on the automaton"))
        stimuli = (
            variant.space.decode_point(self._inputs[i]) for i in self._optimizer.list_inputs()
        )
        points = list(map(self._joint_problem.space.fit_stimulus, stimuli))
        return self._chooser.choose_values(points, start, rng, self._evaluator.control.check_stop)

    def publish_values(self, values: Values) -> None:
        """Make the records at ``values`` the run's results, without starting the model."""
        evaluator, variant = self._evaluator, self.get_variant(values)
        if variant is None or evaluator.problem is variant:
            return
        evaluator.switch_problem(variant, worst_case=True)
        for header in self._headers[values].values():
            record = self._read_record(header.id)
            evaluator.results.update_coverage(record)
            evaluator.results.update_results(record, evaluate_requirements(variant, record))

    def _add_record(
        self, record: Record, assessment: Assessment, input_index: int | None = None
    ) -> None:
        values = tuple(record.stimulus.parameters[name] for name in self._space.names)
        if (variant := self.get_variant(values)) is None:
            return
        if input_index is None:
            point = variant.space.fit_stimulus(record.stimulus)
            input_index = self._input_indices.setdefault(get_point_key(point), len(self._inputs))
            self._inputs += [point] * (input_index == len(self._inputs))
        scores = self._scorer.compute_scores(variant, record, assessment)
        if scores.keys() == variant.requirements.keys():  # An old record may lack a signal.
            self._headers[values][input_index] = record.header
            self._optimizer.add_scores(values, input_index, scores)

    def _mark_worst_inputs(self, values: Values) -> None:
        if rows := self._optimizer.scores.get(values):
            for name in self._problem.requirements:
                self._optimizer.add_critical_input(name, min(rows, key=lambda i: rows[i][name]))

    def _read_record(self, record_id: str) -> Record:
        return read_adapted_record(self._evaluator.dataset, record_id, self._joint_problem)

    def _set_phase(self, activity: str, values: Values) -> None:
        text = f"{activity} {format_assignments(self._space.name_values(values))}"
        if self._evaluator.journal.state.phase != text:
            self._evaluator.journal.write(Phase(text=text))
