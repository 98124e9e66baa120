"""Combines models that fit about equally well, so that a search exploits no one's errors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from specs.trace import Floats
from surrogates.learning.posterior import VARIANT_SCALE
from surrogates.search.surrogate_objective import SurrogateObjective

VARIANT_PAIR_COUNT = 2
MAX_GUIDANCE = 100.0  # So that one rollout that diverges does not outweigh all others.
VIOLATION_SATURATION = 0.3  # Beyond this depth, a violation is not more probable.
MIN_STD = 0.03  # Predicates are scaled to about 1.


class Ensemble:
    """Guides a search to the most probable violation, which need not be the deepest.

    ``members`` differ in structure, and their guidance is averaged with ``weights``. ``variants``
    are perturbed copies of the first, at ``VARIANT_SCALE`` standard deviations. If
    ``predicts_violation``, they are evaluated only at points where the average is a violation.
    """

    def __init__(
        self,
        members: Sequence[SurrogateObjective],
        weights: Sequence[float],
        variants: Sequence[SurrogateObjective] = (),
        predicts_violation: bool = False,
    ) -> None:
        self.space, self._predicts_violation = members[0].space, predicts_violation
        self.effort = min(member.effort for member in members)
        self._members, self._weights, self._variants = members, weights, variants

    def compute_guidance(self, point: Floats, requirements: Sequence[str]) -> list[float]:
        """Return the value to minimize for each of ``requirements``.

        With variants, a predicted violation gives its negative depth in standard deviations, and a
        positive prediction is reduced by its uncertainty, which favours exploration.
        """

        def evaluate_models(models: Sequence[SurrogateObjective]) -> Floats:
            return _saturate_guidance([m.compute_guidance(point, requirements) for m in models])

        values = evaluate_models(self._members)
        mean = np.average(values, axis=0, weights=self._weights)
        if not self._variants or (self._predicts_violation and mean.min() >= 0):
            return list(mean)
        variance = (
            np.mean((evaluate_models(self._variants) - values[0]) ** 2, axis=0) / VARIANT_SCALE**2
        )
        std = np.sqrt(variance + MIN_STD**2)
        return list(np.where(mean < 0, mean / std, mean / (1 + np.minimum(std, 1) / (0.1 + mean))))


def _saturate_guidance(guidance: ArrayLike) -> Floats:
    values = np.minimum(guidance, MAX_GUIDANCE)
    return np.where(
        values < 0, VIOLATION_SATURATION * np.tanh(values / VIOLATION_SATURATION), values
    )
