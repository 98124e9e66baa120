"""Simplifies a counterexample: fewer steps, rounder values."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from harness.analysis.automata import find_stored_automata, predict_robustness
from harness.analysis.input_trials import InputTrials
from harness.dataset.journal import Notice, Phase, StopReason
from harness.dataset.paths import resolve_dataset_path
from harness.dataset.runs import Listener
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.run_context import execute_run
from harness.options import DEFAULT_BUDGET, DEFAULT_DATASET, Options
from harness.problem.problem import Problem
from specs.inputs.channels import ValueDomain
from specs.inputs.space import InputSpace
from specs.stimulus import Stimulus
from specs.trace import Floats

type Predicate = Callable[[Floats], bool]
type ValueGroup = tuple[slice, ValueDomain]


def simplify(
    problem: Problem,
    requirement: str,
    counterexample: Stimulus | None = None,
    *,
    budget: int = DEFAULT_BUDGET,
    dataset: Path | str | None = DEFAULT_DATASET,
    listener: Listener | None = None,
) -> Result:
    """Simplify ``counterexample``, by default the dataset's. The result is always confirmed.

    Every step keeps the input admissible and violating, and lowers its complexity. The newest
    automaton of the model, if the dataset has one, tries each step before the model does.
    """
    problem = problem.select_requirements([requirement])

    def run_simplifier(evaluator: Evaluator) -> StopReason:
        return _Simplifier(evaluator, requirement).simplify_stimulus(counterexample)

    options = Options(budget=budget, method=None)
    return execute_run(
        problem,
        options,
        resolve_dataset_path(dataset),
        listener,
        run_simplifier,
        activity="simplify",
    )


def compute_complexity(space: InputSpace, point: Floats) -> tuple[int, int]:
    """The number of steps, and of significant digits in the values stepped to."""
    parts = [_count_steps_and_digits(domain, point[part]) for part, domain in space.value_groups]
    return sum(steps for steps, _ in parts), sum(digits for _, digits in parts)


def _count_steps_and_digits(domain: ValueDomain, coordinates: Floats) -> tuple[int, int]:
    values = domain.decode_values(coordinates)
    levels = values[np.append(True, values[1:] != values[:-1])].tolist()
    return len(levels) - 1, sum(map(_count_digits, levels))


@lru_cache(maxsize=2**16)
def _count_digits(value: float) -> int:
    return len(f"{abs(value):.11e}"[:13].replace(".", "").rstrip("0"))


class _Simplifier:
    def __init__(self, evaluator: Evaluator, requirement: str) -> None:
        self._evaluator = evaluator
        self._name = requirement
        self._space = evaluator.problem.space
        self._trials = InputTrials(evaluator, requirement, "a simpler input")
        self._is_violation = self._trials.is_violation

    def simplify_stimulus(self, stimulus: Stimulus | None) -> StopReason:
        evaluator, start = self._evaluator, self._trials.select_counterexample(stimulus)
        evaluator.journal.write(Phase(text="Simplifying"))
        self._point = start
        try:
            if predict := self._find_surrogate():
                self._follow_path(list(_descend_greedily(self._space, start, predict)))
                self._descend_with(lambda point: predict(point) and self._is_violation(point))
            else:
                self._descend_with(self._is_violation)
        finally:
            before, after = (compute_complexity(self._space, p) for p in (start, self._point))
            text = f"Steps: {before[0]} to {after[0]}. Digits: {before[1]} to {after[1]}."
            evaluator.journal.write(Notice(text=text))
        return "nothing simpler found"

    def _follow_path(self, path: list[Floats]) -> None:
        """Move to the end of the surrogate's path, halving it until the model confirms that."""
        while path and not self._is_violation(path[-1]):
            path = path[: len(path) // 2]
        self._point = path[-1] if path else self._point

    def _descend_with(self, is_violation: Predicate) -> None:
        for point in _descend_greedily(self._space, self._point, is_violation):
            self._point = point

    def _find_surrogate(self) -> Predicate | None:
        """The newest automaton's verdict, if there is one that predicts the counterexample."""
        automaton = next(find_stored_automata(self._evaluator), None)

        def predict_violation(point: Floats) -> bool:
            assert automaton is not None
            stimulus = self._space.decode_point(point)
            return predict_robustness(automaton, self._evaluator.problem, self._name, stimulus) < 0

        return predict_violation if automaton and predict_violation(self._point) else None


def _descend_greedily(
    space: InputSpace, point: Floats, is_violation: Predicate
) -> Iterator[Floats]:
    """Yield ever simpler points for which ``is_violation`` holds, until no edit gives another."""
    complexity, improved = compute_complexity(space, point), True
    while improved:
        improved = False
        for group, block, digit_count in _list_edits(space):
            if digit_count is None:
                candidates = _flatten_block(point, *group, block)
            else:
                candidates = _round_block(point, *group, block, digit_count)
            for candidate in candidates:
                if (repaired := space.repair_point(candidate)) is None:
                    continue
                new_complexity = compute_complexity(space, repaired)
                if new_complexity < complexity and is_violation(repaired):
                    point, complexity, improved = repaired, new_complexity, True
                    yield point
                    break


def _list_edits(space: InputSpace) -> Iterator[tuple[ValueGroup, slice, int | None]]:
    """Blocks to flatten, largest first; then blocks to round, to 1 to 3 digits of the range."""
    for level in range(space.dimension.bit_length() + 1):
        for group in space.value_groups:
            part, _ = group
            if 2**level < 2 * (count := part.stop - part.start):
                boundaries = np.unique(np.linspace(0, count, 2**level + 1).round().astype(int))
                for start, stop in pairwise(boundaries + part.start):
                    yield group, slice(start, stop), None
    for digit_count in (1, 2, 3):
        for group in space.value_groups:
            part, _ = group
            yield group, part, digit_count
            yield from ((group, slice(i, i + 1), digit_count) for i in range(part.start, part.stop))


def _flatten_block(
    point: Floats, part: slice, domain: ValueDomain, block: slice
) -> Iterator[Floats]:
    """Copies of ``point`` with one value in ``block``. A rejection costs O(len(block))."""
    start, stop = max(block.start - 1, part.start), min(block.stop + 1, part.stop)
    neighborhood = point[start:stop]
    if (neighborhood == neighborhood[0]).all():
        return
    complexity = _count_steps_and_digits(domain, neighborhood)
    for level in (*point[start : block.start], *point[block.stop : stop], np.median(point[block])):
        edited = neighborhood.copy()
        edited[block.start - start : block.stop - start] = level
        if _count_steps_and_digits(domain, edited) < complexity:
            yield np.concatenate([point[:start], edited, point[stop:]])


def _round_block(
    point: Floats, part: slice, domain: ValueDomain, block: slice, digit_count: int
) -> Iterator[Floats]:
    """``point`` with the values of ``block`` rounded wherever they occur, if any change."""
    if not domain.span or (
        block.start > part.start and point[block.start - 1] == point[block.start]
    ):
        return
    decimals = digit_count - math.ceil(math.log10(domain.span))

    def round_coordinates(coordinates: Floats) -> Floats:
        return domain.encode_values(np.round(domain.decode_values(coordinates), decimals))

    if np.abs(round_coordinates(point[block]) - point[block]).max() > 1e-13:
        candidate, selected_mask = point.copy(), np.isin(point[part], point[block])
        candidate[part] = np.where(selected_mask, round_coordinates(point[part]), point[part])
        yield candidate
