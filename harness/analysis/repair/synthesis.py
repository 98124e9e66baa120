"""Alternates between choosing values against all known counterexamples and attacking them.

This is counterexample-guided inductive synthesis (Solar-Lezama et al. 2006). The attack is the
search of ``run``, so values are accepted on the same grounds as a pass of ``run``.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from harness.analysis.repair.evaluations import CandidateEvaluator
from harness.analysis.repair.minimax import MinimaxOptimizer, scalarize_scores
from harness.analysis.repair.tuned_space import TunedSpace, Values
from harness.dataset.journal import Notice, StopReason
from harness.dataset.paths import resolve_dataset_path
from harness.dataset.runs import Listener
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.retention_policy import MIN_EXPENSIVE_SECONDS
from harness.execution.run_context import execute_run
from harness.execution.run_control import StopRun
from harness.formatting import format_assignments
from harness.junit import format_junit
from harness.options import DEFAULT_DATASET, LEARNING_METHODS, BudgetLimit, Observe, Options
from harness.problem.problem import Problem
from specs.errors import UsageError

MIN_RELATIVE_IMPROVEMENT = 0.03
"""The choice has converged when its expected improvement is below this fraction of its score."""
FINAL_ATTACK_FRACTION = 0.25
"""The part of the budget that the choice leaves to the attack on the final values."""
MIN_FINAL_SIMULATIONS = 8
ATTACKS_PER_REQUIREMENT = 2
"""The simulations of a brief attack, which is the least that accepted values have withstood."""
MAX_PREDICTION_ERROR = 0.1
"""As a fraction of the margin. An automaton that errs by less is taken to be right."""
SCORE_TOLERANCE = 0.002
"""A difference of scores that matters only where the margin is as small."""
MAX_LEARNING_ROUNDS = 3
LEARNING_FRACTION = 0.3
"""The part of a time budget after which a round of learning is abandoned."""


@dataclass(frozen=True, kw_only=True)
class RepairResult:
    parameters: dict[str, float]
    """The best values found, whether or not they repair the model."""
    is_repaired: bool
    """Whether a search at ``parameters`` passed: no violation, failure or untested requirement."""
    conflict: list[str]
    """A smallest set of requirements that no tried values satisfy together. Else empty."""
    message: str
    last: Result
    """The results at ``parameters``, with the counts of the whole repair."""

    @property
    def simulations(self) -> int:
        return self.last.simulations

    @property
    def exit_status(self) -> int:
        return 0 if self.is_repaired else 1

    def to_junit(self, name: str) -> str:
        """The JUnit XML of ``run`` at ``parameters``. Untested values are no pass."""
        if self.is_repaired or self.last.exit_status:
            return self.last.to_junit(name)
        return format_junit(name, [("repair", "error", self.message, [])], self.last.seconds)

    def to_json(self) -> str:
        """The JSON of ``run`` at ``parameters``, with this object's other fields."""
        return self.last.to_json(
            parameters=self.parameters,
            repaired=self.is_repaired,
            conflict=self.conflict,
            message=self.message,
        )


def repair(
    problem: Problem,
    tune: Mapping[str, tuple[float, float]],
    *,
    requirements: Sequence[str] | None = None,
    observe: Observe | None = None,
    dataset: Path | str | None = DEFAULT_DATASET,
    listener: Listener | None = None,
    **options: Any,
) -> RepairResult:
    """Find values within ``tune``, (low, high) by parameter, that the search cannot falsify.

    Prefers the values with the largest least margin. Other options are those of ``falsify``. An
    interrupted repair returns the best values so far.
    """
    problem = problem.select_requirements(requirements, observe)
    space, run_options = TunedSpace(problem, tune), Options(**options)
    syntheses: list[_Synthesis] = []

    def run_synthesis(evaluator: Evaluator) -> StopReason:
        syntheses.append(_Synthesis(evaluator, problem, space))
        with threadpool_limits(1):  # Sums split among threads would differ between machines.
            return syntheses[0].run_to_end()

    result = execute_run(
        problem.replace_parameters(space.entries),
        run_options,
        resolve_dataset_path(dataset),
        listener,
        run_synthesis,
        f"repair {run_options.method_name}",
    )
    return syntheses[0].create_result(result)


class _Synthesis:
    def __init__(self, evaluator: Evaluator, problem: Problem, space: TunedSpace) -> None:
        self._evaluator, self._problem, self._space = evaluator, problem, space
        self._budget = evaluator.budget
        self._rng = np.random.default_rng(evaluator.options.seed)
        self._optimizer = MinimaxOptimizer(space, list(problem.requirements), self._rng)
        self._candidates = CandidateEvaluator(evaluator, problem, space, self._optimizer)
        self._attacked: dict[Values, float] = {}
        """By values, how many inputs a search has chosen there; inf if none is left."""
        self._best = self._select_initial_values()
        self._exploration_count = 0
        is_learning = evaluator.options.method in LEARNING_METHODS
        self._learning_rounds_left = MAX_LEARNING_ROUNDS if is_learning else 0

    def run_to_end(self) -> StopReason:
        try:
            self._candidates.load_stored_records()
            if not all(self._optimizer.critical_inputs.values()):
                self._attack_briefly(self._best, is_thorough=True)
            stop_reason = self._alternate_steps() if self._optimizer.scores else "budget spent"
            if self._evaluator.problem is not self._candidates.get_variant(self._best):
                self._candidates.attack_values(self._best, 0, worst_case=False, is_thorough=True)
        except (StopRun, KeyboardInterrupt) as stop:
            self._best = self._select_final_values()
            self._candidates.publish_values(self._best)
            stop_reason = stop.stop_reason if isinstance(stop, StopRun) else "interrupted"
        values = format_assignments(self._space.name_values(self._best))
        self._evaluator.journal.write(Notice(text=f"These are the results at {values}."))
        return stop_reason

    def create_result(self, result: Result) -> RepairResult:
        """``result`` is that of the finished run."""
        is_repaired = result.exit_status == 0 and self._is_tested(self._best)
        conflict = [] if is_repaired else self._find_conflict()
        if is_repaired:
            message = "The search violated no requirement at these values."
        elif result.failures and not result.falsified:
            message = "Simulations fail at these values."
        elif len(conflict) > 1:
            message = (
                f"{', '.join(conflict[:-1])} and {conflict[-1]} conflict: each held at some of "
                f"the {len(self._optimizer.scores)} values tried, but not all at the same."
            )
        elif conflict:
            message = (
                f"{conflict[0]} was violated at all {len(self._optimizer.scores)} values tried."
            )
        elif result.exit_status == 3:
            message = (
                "No requirement was violated at these values, but the search is no clean pass."
            )
        else:
            message = "The run ended before any values had withstood a search."
        if not is_repaired and result.ending in ("budget spent", "time limit"):
            message += " Run it again to continue from the stored simulations."
        elif conflict and result.ending == "no better values found":
            message += " Widen the ranges, tune other parameters or relax a requirement."
        return RepairResult(
            parameters=self._space.name_values(self._best),
            is_repaired=is_repaired,
            conflict=conflict,
            message=message,
            last=result,
        )

    def _alternate_steps(self) -> StopReason:
        budget, optimizer = self._budget, self._optimizer
        while budget.remaining_count > 0:
            with budget.restrict_to(budget.get_share(1 - FINAL_ATTACK_FRACTION)):
                self._cover_ranges()
                has_converged = self._choose_on_automaton() or self._choose_by_regression()
            self._best, score = optimizer.find_best_values()
            if score < 0 and has_converged and not self._learning_rounds_left:
                return "no better values found"
            if score >= 0 and (result := self._attack_thoroughly(self._best)):
                if self._is_tested(self._best):
                    return "no better values found" if result.exit_status else "repaired"
                break
        self._best = self._select_final_values()
        return "budget spent"

    def _cover_ranges(self) -> None:
        """Try the few scattered values that both kinds of model need to start from."""
        optimizer = self._optimizer
        while self._budget.remaining_count > 0 and (
            len(optimizer.scores) < 2 * self._space.dimension + 2
            and (values := optimizer.propose_distant_values())
        ):
            self._replay_critical_inputs(values, optimizer.find_best_values()[1])

    def _choose_on_automaton(self) -> bool:
        """Follow the automaton while it predicts well. Returns whether its choice has held."""
        optimizer, budget = self._optimizer, self._budget
        # Where time is scarce and simulations are quick, they are a better use of it than learning.
        is_quick = self._candidates.get_simulation_seconds() < MIN_EXPENSIVE_SECONDS
        if budget.remaining_count <= 0 or (budget.is_timed and is_quick):
            self._learning_rounds_left = 0
        if not self._learning_rounds_left:
            return False
        self._learning_rounds_left -= 1
        with budget.restrict_to(budget.get_share(LEARNING_FRACTION)):
            self._candidates.learn_parameter_dependence()
        while budget.remaining_count > 0:
            choice = self._candidates.predict_best_values(
                optimizer.find_best_values()[0], self._rng
            )
            if choice is None:
                return False
            values, predicted = choice
            self._replay_critical_inputs(values, -math.inf)
            tolerance = MAX_PREDICTION_ERROR * abs(predicted) + SCORE_TOLERANCE
            if not abs(optimizer.get_least_score(values) - predicted) <= tolerance or predicted < 0:
                return False
            if values not in self._attacked:
                self._attack_briefly(values, is_thorough=False)
            elif optimizer.get_least_score(values) < 0:
                return False
            if optimizer.get_least_score(values) >= (1 - MAX_PREDICTION_ERROR) * predicted:
                return optimizer.find_best_values()[0] == values
        return False

    def _choose_by_regression(self) -> bool:
        """Improve the best values, attacking them now and then. Returns whether they converged."""
        optimizer, dimension = self._optimizer, self._space.dimension
        step_count = 0
        while self._budget.remaining_count > 0:
            best, score = optimizer.find_best_values()
            if self._replay_critical_inputs(best, -math.inf):
                continue
            # Aiming at a pass leads away from a local optimum that is a violation.
            target = max(score, 0) if step_count % 2 else score
            values, gain = optimizer.propose_values(target)
            min_gain = min(MIN_RELATIVE_IMPROVEMENT * abs(score), SCORE_TOLERANCE)
            has_converged = target == score and gain <= min_gain
            is_due = has_converged or (score >= 0 and step_count >= 2 + 3 * dimension)
            if is_due and best not in self._attacked and self._candidates.get_variant(best):
                self._attack_briefly(best, is_thorough=False)
                step_count = 0
                continue
            if has_converged and score < 0 and self._exploration_count < 4 + 4 * dimension:
                self._exploration_count += 1  # The models may have missed a region.
                values = optimizer.propose_distant_values()
            elif has_converged:
                return True
            step_count += 1
            if values is not None:
                self._replay_critical_inputs(values, score)
        return False

    def _replay_critical_inputs(self, values: Values, score_to_beat: float) -> bool:
        """Replay inputs while ``values`` may beat that score. Returns whether any was replayed."""
        optimizer, count = self._optimizer, 0
        while self._budget.remaining_count > 0 and (
            (index := optimizer.select_input(values)) is not None
        ):
            self._candidates.replay_input(values, index)
            count += 1
            if scalarize_scores(optimizer.estimate_scores()[values]) < score_to_beat:
                break
        return count > 0

    def _attack_briefly(self, values: Values, is_thorough: bool) -> None:
        """Look for a worse input to each requirement."""
        count = (ATTACKS_PER_REQUIREMENT + is_thorough) * len(
            self._problem.requirements
        ) + is_thorough
        limit = self._budget.get_share(0.1) if self._budget.is_timed else count
        self._attack_values(values, limit, worst_case=True, is_thorough=is_thorough)

    def _attack_thoroughly(self, values: Values) -> Result | None:
        """Spend the rest of the budget on ``values``. Returns the last search if they withstand it.

        It ends early once the automaton has shown that it predicts every requirement.
        """
        optimizer, budget = self._optimizer, self._budget
        for index in optimizer.list_inputs():
            is_open = optimizer.get_least_score(values) >= 0 and budget.remaining_count > 0
            if is_open and index not in optimizer.scores[values]:
                self._candidates.replay_input(values, index)
        # In stages, since a search goes on after violating some of several requirements.
        count, fraction = max(MIN_FINAL_SIMULATIONS, 3 * len(self._problem.requirements)), 0.5
        while optimizer.get_least_score(values) >= 0:
            limit = budget.get_share(fraction) if budget.is_timed else count
            worst_case = self._evaluator.options.worst_case
            result = self._attack_values(values, limit, worst_case=worst_case, is_thorough=True)
            is_over = budget.remaining_count <= 0 or result.ending != "budget spent"
            if optimizer.get_least_score(values) >= 0 and (is_over or _is_predicted(result)):
                return result
            count, fraction = 2 * count, 1.0
        return None

    def _is_tested(self, values: Values) -> bool:
        """Whether ``values`` withstood a search, and every known input that may violate there."""
        optimizer = self._optimizer
        return (
            self._attacked.get(values, 0)
            >= ATTACKS_PER_REQUIREMENT * len(self._problem.requirements)
            and optimizer.get_least_score(values) >= 0
            and optimizer.select_input(values, 0.0) is None
        )

    def _select_final_values(self) -> Values:
        """When time or budget ends, tested values are worth more than a larger untested margin."""
        if tested := list(filter(self._is_tested, sorted(self._attacked))):
            return max(tested, key=self._optimizer.get_least_score)
        return self._optimizer.find_best_values()[0] if self._optimizer.scores else self._best

    def _attack_values(self, values: Values, limit: BudgetLimit, **options: bool) -> Result:
        result = self._candidates.attack_values(values, limit, **options)
        count = sum(entry.purpose == "search" for entry in result.simulated)
        if count or result.ending != "budget spent":
            total = self._attacked.get(values, 0) + count
            self._attacked[values] = total if result.ending == "budget spent" else math.inf
        return result

    def _select_initial_values(self) -> Values:
        """The problem's own values where they lie within the ranges, and else the middle."""
        problem, space = self._problem, self._space
        middle = space.decode_coordinates(np.full(space.dimension, 0.5), 3)
        values = []
        for name, domain, default in zip(space.names, space.domains, middle, strict=True):
            entry = problem.file.parameters.get(name)
            value = problem.get_start_value(name) if entry is None else entry.value
            values.append(
                value if value is not None and domain.low <= value <= domain.high else default
            )
        draws = (space.decode_coordinates(self._rng.random(space.dimension), 3) for _ in range(20))
        for candidate in (tuple(values), *draws):
            if self._candidates.get_variant(candidate):
                return candidate
        raise UsageError(
            "No values were found within the ranges of --tune that satisfy [assumptions]. "
            "Narrow the ranges."
        )

    def _find_conflict(self) -> list[str]:
        if not self._optimizer.scores:
            return []
        names = list(self._problem.requirements)
        holds = np.array(list(self._optimizer.estimate_scores().values())) >= 0
        if holds.all(axis=1).any():
            return []
        columns = list(range(len(names)))
        if not holds.any(axis=0).all():
            columns = [int(np.argmin(holds.any(axis=0)))]
        for column in list(columns):
            if (others := [c for c in columns if c != column]) and not holds[:, others].all(
                axis=1
            ).any():
                columns = others
        return [names[column] for column in columns]


def _is_predicted(result: Result) -> bool:
    """Whether the automaton proposed a whole final attack, and erred far less than the margins."""
    entries = [entry for entry in result.simulated if entry.automaton and entry.predicted]
    return len(entries) >= MIN_FINAL_SIMULATIONS // 2 and all(
        abs(entry.predicted.get(name, math.inf) - robustness)
        <= MAX_PREDICTION_ERROR * abs(robustness)
        for entry in entries
        for name, robustness in entry.robustness.items()
    )
