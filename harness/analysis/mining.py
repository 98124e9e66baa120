"""Finds the tightest value of a constant that the search cannot violate."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.dataset.journal import RequirementResult, StopReason
from harness.dataset.paths import resolve_dataset_path
from harness.dataset.runs import Listener
from harness.dataset.store import Dataset
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.run_context import execute_run
from harness.options import DEFAULT_BUDGET, DEFAULT_DATASET, BudgetArgument, Observe, Options
from harness.problem.assessment import get_requirement_traces, read_adapted_record
from harness.problem.problem import Problem
from harness.search.loop import search_within_run
from specs.errors import UsageError, format_unknown_name, prefix_errors
from specs.mining import UNBOUNDED, Template


@dataclass(frozen=True, kw_only=True)
class MiningResult:
    holds_at: float | None
    """No simulation violates the requirement at this value. None if one does at any value."""
    violated_at: float | None
    """The counterexample violates it at this value, which is close to ``holds_at``."""
    counterexample: RequirementResult | None
    simulations: int
    last: Result
    """The run, whose results are those of the search at ``holds_at``."""

    def to_json(self) -> str:
        counterexample = self.counterexample
        summary = {
            "holds_at": self.holds_at,
            "violated_at": self.violated_at,
            "simulations": self.simulations,
            "counterexample": counterexample
            and counterexample.model_dump(include={"inputs", "parameters", "replay"}),
        }
        return json.dumps(summary, indent=1, allow_nan=False) + "\n"


def mine(
    problem: Problem,
    requirement: str,
    constant: str,
    *,
    budget: BudgetArgument = DEFAULT_BUDGET,
    tolerance: float | None = None,
    bounds: tuple[float, float] | None = None,
    dataset: Path | str | None = DEFAULT_DATASET,
    observe: Observe | None = None,
    listener: Listener | None = None,
    **options: Any,
) -> MiningResult:
    """Loosen ``constant`` just past each counterexample, until the budget finds no more.

    The requirement must get only easier, or only harder, as the constant grows. ``tolerance`` is
    how far past; by default a thousandth of the value. ``bounds`` limit the constant.
    Other options are those of ``falsify``.
    """
    problem = problem.select_requirements([requirement], observe)
    constants = {n: v for n, v in problem.file.definitions.items() if not isinstance(v, str)}
    if constant not in constants:
        raise UsageError(f"[definitions]: {format_unknown_name('constant', constant, constants)}")
    if tolerance is not None and not tolerance > 0:
        raise UsageError(f"tolerance must be greater than 0, got {tolerance:g}.")
    with prefix_errors(requirement):
        template = Template(
            problem.texts[requirement], constant, problem.file.definitions, bounds, problem.symbols
        )
    low, high = template.bounds
    initial_value = value = min(max(constants[constant], low), high)
    strictest_value = low if template.polarity > 0 else high
    counterexample, violated_at = None, None

    def run_searches(evaluator: Evaluator) -> StopReason:
        nonlocal value, counterexample, violated_at
        # Direct search violates a value only narrowly, so it would take hundreds of steps.
        is_timed = evaluator.budget.is_timed
        first_budget = evaluator.budget.get_share(0.5) if is_timed else 1
        result = search_within_run(
            evaluator, evaluator.problem, first_budget, worst_case=is_timed or None
        )
        while True:
            if result.falsified:
                counterexample, violated_at = result[requirement], value
            tightest = _find_tightest_value(template, problem, result)
            if result.falsified and math.isinf(tightest):
                break
            if math.isfinite(tightest):
                step = tolerance or 1e-3 * abs(tightest or initial_value or 1.0)
                step *= template.polarity
                if result.falsified:
                    violated_at = tightest - step
                # Without a counterexample yet, step to the violating side so that one is confirmed.
                value = min(max(tightest + (step if result.falsified else -step), low), high)
            else:  # The least robust trace gives no bound, as when its premise never holds.
                value = strictest_value
            result = search_within_run(evaluator, problem.replace_definition(constant, value))
            if not result.falsified:
                break
        return result.ending or "budget spent"

    run_options = Options(budget=budget, **options)
    result = execute_run(
        problem.replace_definition(constant, value),
        run_options,
        resolve_dataset_path(dataset),
        listener,
        run_searches,
        f"mine {run_options.method_name}",
    )
    if abs(value) == UNBOUNDED:
        value = initial_value
    return MiningResult(
        holds_at=None if result.falsified else value,
        violated_at=violated_at,
        counterexample=counterexample,
        simulations=result.simulations,
        last=result,
    )


def _find_tightest_value(template: Template, problem: Problem, result: Result) -> float:
    """Return the strictest value that the result's trace satisfies; infinite if unbounded."""
    (requirement_result,) = result.requirements
    if requirement_result.record is None or result.dataset is None:
        return math.inf
    record = read_adapted_record(Dataset.open(result.dataset), requirement_result.record, problem)
    (trace,) = get_requirement_traces(problem, record).values()
    return template.tightest(trace, problem.stop_time)
