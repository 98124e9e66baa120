"""Makes the margins of requirements in different units comparable."""

import math

import numpy as np

from harness.dataset.records import Record
from harness.problem.assessment import Assessment, get_requirement_traces
from harness.problem.problem import Problem
from specs.explanation import Explanation, explain
from specs.stl.syntax_tree import Comparison

MIN_MAGNITUDE = 1e-12
"""Gives a tie the sign of its verdict."""


class MarginScorer:
    """Divides each margin by a scale, which the first record of the requirement fixes."""

    def __init__(self) -> None:
        self.scales: dict[str, float] = {}
        self._deadlines: dict[str, float] = {}
        """Of each requirement on a mode, whose margin is always 1 or -1: the time margin counts."""

    def compute_scores(
        self, problem: Problem, record: Record, assessment: Assessment
    ) -> dict[str, float]:
        """Return a score by requirement, as ``MinimaxOptimizer`` defines it."""
        if assessment.failed:
            return dict.fromkeys(problem.requirements, -math.inf)
        scores = {}
        for name, margin in assessment.margins.items():
            if name not in self.scales and math.isfinite(margin):
                trace = get_requirement_traces(problem, record)[name]
                explanation = explain(problem.requirements[name], trace, problem.stop_time)
                self.scales[name] = _select_scale(explanation)
                if (response := explanation.margins.response) and abs(margin) == 1:
                    self._deadlines[name] = response.deadline
            score = margin / self.scales.get(name, 1.0)
            if name in self._deadlines and name in assessment.time_margins:
                score = assessment.time_margins[name] / self._deadlines[name]
            magnitude = max(abs(score), MIN_MAGNITUDE)
            scores[name] = -magnitude if name in assessment.violated else magnitude
        return scores


def _select_scale(explanation: Explanation) -> float:
    """The distance of the compared quantity from its limit at time 0, which few parameters move."""
    part = explanation.critical_part
    if part is None or part.quantity is None or part.threshold is None:
        return 1.0
    assert isinstance(part.formula, Comparison)
    is_pointwise = part.formula.left.is_arithmetic and part.formula.right.is_arithmetic
    distances = np.abs(part.quantity - part.threshold)
    scales = [distances[0] * is_pointwise, abs(part.threshold[0]), np.fmax.reduce(distances)]
    return next((float(scale) for scale in scales if 0 < scale < math.inf), 1.0)
