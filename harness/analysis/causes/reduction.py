"""Reduces a counterexample to the factors that it needs. An automaton guides; the FMU decides."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from harness.analysis.causes.factors import Factor, group_stretches
from harness.analysis.input_trials import InputTrials
from harness.execution.run_control import Budget
from specs.inputs.space import InputSpace
from specs.trace import Floats

type Factors = frozenset[Factor]
type Predictor = Callable[[Floats], float]

MAX_STRETCHES = 8
PATH_FRACTION = 0.4
"""The part of the budget for following the automaton. The rest tests each stretch."""


class Reduction:
    """``kept`` starts as ``factors``. The FMU has confirmed a violation for each value it takes.

    All other coordinates are those of ``reference``, which must not violate the requirement.
    """

    def __init__(
        self,
        space: InputSpace,
        trials: InputTrials,
        budget: Budget,
        counterexample: Floats,
        reference: Floats,
        factors: Sequence[Factor],
    ) -> None:
        self._space, self._trials, self._budget = space, trials, budget
        self._counterexample, self.reference, self._factors = counterexample, reference, factors
        self.kept: Factors = frozenset(factors)
        self._max_stretch_count = MAX_STRETCHES

    def create_point(self, kept: Factors) -> Floats:
        """Return the admissible point nearest to the reference with the factors ``kept``."""
        point = self.reference.copy()
        for factor in kept:
            point[factor.coordinates] = self._counterexample[factor.coordinates]
        repaired = self._space.repair_point(point)
        assert repaired is not None
        return repaired

    def list_stretches(self) -> list[list[Factor]]:
        return group_stretches(self.kept, self._max_stretch_count)

    def get_margin_without(self, stretch: Sequence[Factor]) -> float | None:
        """Return the FMU's margin without ``stretch``; None unless that was seen to be a pass."""
        return self._trials.get_passing_margin(self.create_point(self.kept.difference(stretch)))

    def reduce_factors(
        self, horizon: float, predict: Predictor | None, guide: Predictor | None
    ) -> None:
        """Shrink ``kept`` until each stretch is necessary. Raises ``StopRun`` at the budget's end.

        The violation is decided by ``horizon`` seconds. ``predict`` estimates a point's
        robustness, and ``guide`` a value of the same sign without plateaus.
        """
        path = self._plan_path(horizon, guide)
        is_predicted = self._follow_path(path, predict)
        self._max_stretch_count = min(MAX_STRETCHES, max(self._budget.remaining_count * 3 // 4, 1))
        if not is_predicted:
            self._drop_blocks()
        while self._drop_stretches(guide):
            pass

    def _plan_path(self, horizon: float, guide: Predictor | None) -> list[Factors]:
        """Return ever smaller sets from ``kept`` to none, dropping the least helpful factor first.

        Without ``guide`` that is the earliest, as a plant forgets, and a parameter comes last.
        """
        remaining = [f for f in self._factors if f.interval is None or f.interval[0] <= horizon]
        remaining.sort(key=lambda factor: factor.interval[1] if factor.interval else math.inf)
        path = list(dict.fromkeys([self.kept, frozenset(remaining)]))
        while remaining:
            values = [guide(self.create_point(path[-1] - {f})) for f in remaining] if guide else [0]
            path.append(path[-1] - {remaining.pop(int(np.argmin(values)))})
        return path

    def _follow_path(self, path: Sequence[Factors], predict: Predictor | None) -> bool:
        """Move to the last set that violates. Returns whether ``predict`` was always right."""
        points = list(map(self.create_point, path))
        predicted = np.array([predict(point) if predict else np.nan for point in points])
        predicted = np.clip(predicted, -1e100, 1e100)
        is_predicted, low, high = bool(predicted[0] < 0 <= predicted[-1]), 0, len(path) - 1
        for _ in range(math.ceil(PATH_FRACTION * self._budget.remaining_count)):
            if high - low < 2:
                break
            # The estimate is the prediction plus its error, interpolated between both ends.
            ends = np.array([self._trials.get_robustness(points[i]) for i in (low, high)])
            errors = np.nan_to_num(np.clip(ends, -1e100, 1e100) - predicted[[low, high]])
            errors = np.linspace(errors[0], errors[1], high - low + 1)
            violating = np.flatnonzero((predicted[low : high + 1] + errors)[1:-1] < 0)
            if is_predicted and not len(violating):
                break
            index = low + 1 + violating[-1] if len(violating) else (low + high) // 2
            if is_violation := self._try_factors(path[index]):
                low = index
            else:
                high = index
            is_predicted &= bool(predicted[index] < 0) == is_violation
        return is_predicted

    def _drop_blocks(self) -> None:
        """Try without stretches and their halves, while enough budget is left to test the rest."""
        blocks = self.list_stretches()
        while blocks and self._budget.remaining_count > len(self.list_stretches()) + 2:
            block = max(blocks, key=len)
            blocks.remove(block)
            if not self._try_factors(self.kept.difference(block)) and len(block) > 1:
                blocks += [block[: len(block) // 2], block[len(block) // 2 :]]

    def _drop_stretches(self, guide: Predictor | None) -> bool:
        """Try without each stretch, the likeliest to go first. Returns whether any was dropped."""
        stretches, kept = self.list_stretches(), self.kept
        stretches.sort(
            key=lambda s: guide(self.create_point(kept.difference(s))) if guide else len(s)
        )
        for stretch in stretches:
            self._try_factors(self.kept.difference(stretch))
        return self.kept != kept

    def _try_factors(self, kept: Factors) -> bool:
        if is_violation := self._trials.is_violation(self.create_point(kept)):
            self.kept = kept
        return is_violation
