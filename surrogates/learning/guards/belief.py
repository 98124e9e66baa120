"""A Gaussian belief about weights, narrowed by linear equations and inequalities.

Each is taken in by matching moments (assumed density filtering), and any of them may be an outlier.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from specs.trace import Floats

OUTLIER_PROBABILITY = 0.02
MAX_INEQUALITY_COUNT = 60


@dataclass(frozen=True, kw_only=True, eq=False)
class Constraints:
    """``rows @ weights`` against ``bounds``, give or take ``noise``."""

    rows: Floats
    bounds: Floats
    noise: Floats


class Belief:
    def __init__(self, mean: Floats, covariance: Floats) -> None:
        self.mean, self.covariance = mean.copy(), covariance.copy()
        self.negative_log_likelihood = 0.0
        """Minus the log-probability of all facts so far."""

    def condition_on_equations(self, constraints: Constraints) -> None:
        """An outlier is taken to fall anywhere within a few units."""
        for row, bound, noise in zip(
            constraints.rows, constraints.bounds, constraints.noise, strict=True
        ):
            cross_covariance = self.covariance @ row
            variance, innovation = row @ cross_covariance + noise**2, bound - row @ self.mean
            density = math.exp(-(innovation**2) / variance / 2) / math.sqrt(2 * math.pi * variance)
            self.negative_log_likelihood -= math.log(density + OUTLIER_PROBABILITY / 3)
            if density > OUTLIER_PROBABILITY / 3:
                self._update_moments(cross_covariance, innovation / variance, 1 / variance)

    def condition_on_inequalities(self, constraints: Constraints) -> None:
        """The least expected goes first, since the rest mostly follow from it."""
        margins = constraints.rows @ self.mean - constraints.bounds + constraints.noise
        variances = (
            np.sum(constraints.rows @ self.covariance * constraints.rows, axis=1)
            + constraints.noise**2
        )
        for _ in range(min(MAX_INEQUALITY_COUNT, len(margins))):
            scores = margins / np.sqrt(variances)
            if (score := scores[worst := int(np.argmin(scores))]) > 2:
                return
            likelihood = ndtr(score) + OUTLIER_PROBABILITY
            inverse_mills_ratio = math.exp(-(score**2) / 2) / math.sqrt(2 * math.pi) / likelihood
            shift = inverse_mills_ratio / math.sqrt(variances[worst])
            shrink = max(inverse_mills_ratio * (inverse_mills_ratio + score), 0) / variances[worst]
            cross_covariance = self.covariance @ constraints.rows[worst]
            self._update_moments(cross_covariance, shift, shrink)
            self.negative_log_likelihood -= math.log(likelihood / (1 + OUTLIER_PROBABILITY))
            effects = constraints.rows @ cross_covariance
            margins += shift * effects
            variances -= shrink * effects**2
            margins[worst] = np.inf
        self.negative_log_likelihood -= (
            np.log(ndtr(margins / np.sqrt(variances)) + OUTLIER_PROBABILITY).clip(max=0).sum()
        )

    def _update_moments(self, cross_covariance: Floats, shift: float, shrink: float) -> None:
        self.mean += shift * cross_covariance
        self.covariance -= np.outer(shrink * cross_covariance, cross_covariance)
