"""A Gaussian process of one requirement's score, over parameter values and a few fixed inputs."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist

from specs.trace import Floats

type Indices = NDArray[np.intp]

HYPERPARAMETER_TRIALS = 10
NUGGET = 1e-8
"""Relative to the variance. Simulations are deterministic, so it only conditions the matrix."""


class MarginProcess:
    """Inputs share most of their dependence on the parameters, so each informs the others.

    The kernel is Matérn 5/2 plus a linear trend, times a correlation between inputs (Bonilla, Chai
    and Williams 2007). Coordinates are [observation, dimension] in the unit cube.
    """

    def __init__(self, dimension: int, rng: np.random.Generator) -> None:
        self._rng = rng
        # Logarithms of the length scales, and of the variance that is specific to one input.
        self._prior_mean = self._hyperparameters = np.log([*[0.6] * dimension, 0.05])
        self._prior_std = np.array([*[1.0] * dimension, 2.0])

    def fit_scores(self, coordinates: Floats, input_indices: Indices, scores: Floats) -> None:
        """Condition on ``scores`` [observation], and take a few steps to likelier kernels."""
        self._coordinates, self._input_indices = coordinates, input_indices
        self._mean = float(scores.mean())
        self._targets = scores - self._mean
        best = self._hyperparameters
        min_loss = self._factorize_kernel(best)
        for _ in range(HYPERPARAMETER_TRIALS):
            step = self._rng.normal(size=len(best)) * self._rng.choice([0.1, 0.5])
            trial = np.clip(best + step * self._prior_std, -12, 3)
            if (loss := self._factorize_kernel(trial)) < min_loss:
                best, min_loss = trial, loss
        self._factorize_kernel(best)

    def predict_scores(self, coordinates: Floats, input_index: int) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation [point] of one input's score."""
        covariance = self._compute_kernel(coordinates, np.full(len(coordinates), input_index))
        explained = solve_triangular(self._factor, covariance.T, lower=True, check_finite=False)
        specific = np.exp(self._hyperparameters[-1])
        prior = (2 + np.sum((coordinates - 0.5) ** 2, axis=1)) * (1 + specific)
        variance = np.maximum(prior - np.sum(explained**2, axis=0), 0)
        return self._mean + covariance @ self._weights, np.sqrt(self._variance * variance)

    def _compute_kernel(self, coordinates: Floats, input_indices: Indices) -> Floats:
        lengths, specific = np.exp(self._hyperparameters[:-1]), np.exp(self._hyperparameters[-1])
        distance = np.sqrt(5) * cdist(coordinates / lengths, self._coordinates / lengths)
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        trend = 1 + (coordinates - 0.5) @ (self._coordinates - 0.5).T
        is_same_input = input_indices[:, None] == self._input_indices
        return np.asarray((matern + trend) * (1 + specific * is_same_input))

    def _factorize_kernel(self, hyperparameters: Floats) -> float:
        """Adopt ``hyperparameters``, and return their negative log posterior."""
        self._hyperparameters, count = hyperparameters, len(self._targets)
        kernel = self._compute_kernel(self._coordinates, self._input_indices)
        self._factor = cholesky(kernel + NUGGET * np.eye(count), lower=True, check_finite=False)
        self._weights = cho_solve((self._factor, True), self._targets, check_finite=False)
        # The prior term keeps a few equal scores from implying certainty.
        self._variance = float(self._targets @ self._weights + 0.03) / count
        prior = np.sum(((hyperparameters - self._prior_mean) / self._prior_std) ** 2) / 2
        return float(
            count / 2 * np.log(self._variance) + np.log(np.diag(self._factor)).sum() + prior
        )
