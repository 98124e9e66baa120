"""Gaussian-process regression that finds out which variables matter, and how far each reaches.

The function is an affine one plus two smooth ones, since a rate is often the balance of forces
that each depend on few variables. Variables and values are of about size 1.
"""

from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.spatial.distance import cdist

from specs.trace import Floats
from surrogates.automaton.functions import evaluate_rbf
from surrogates.data.derivatives import Indices

MIN_NOISE = 3e-3  # The least noise.
MIN_RELEVANCE = 5e-3  # A variable with a smaller slope or scale is left out.
PRIOR_RATE = 3.0  # The rate of an exponential prior on each slope, scale and height.
ITERATIONS = 25


class Prior:
    """``sizes`` holds the noise, the typical slopes, and each smooth part's height and scales.

    A scale is the inverse of the length over which a variable changes that part.
    """

    def __init__(self, sizes: Floats) -> None:
        self.sizes = sizes
        affine, *smooth = sizes.reshape(3, -1)
        self.noise, self.slopes = float(affine[0]), affine[1:]
        self.heights, self.scales = [part[0] for part in smooth], [part[1:] for part in smooth]

    @classmethod
    def create_vague(cls, variables: int, driving: slice) -> Self:
        """The smooth parts start apart: only the last reads the ``driving`` variables much."""
        sizes = np.array([[0.05, 0.6], [1.0, 0.2], [1.0, 0.1]]).repeat([1, variables], axis=1)
        sizes[1:, 1:][:, driving] = [[0.03], [0.2]]
        return cls(sizes.ravel())

    def compute_distances(self, points: Floats) -> list[Floats]:
        return [cdist(scaled := points * scales, scaled) for scales in self.scales]

    def factorize_covariance(
        self, points: Floats, kernels: Iterable[Floats], errors: Floats
    ) -> Floats:
        """The lower Cholesky factor of the covariance of noisy values at ``points``."""
        covariance = points * self.slopes**2 @ points.T + 1
        for height, kernel in zip(self.heights, kernels, strict=True):
            covariance += height**2 * kernel
        covariance.flat[:: len(points) + 1] += self.noise**2 + errors**2 + MIN_NOISE**2
        return np.asarray(cholesky(covariance, lower=True, check_finite=False))


class GaussianProcess:
    """The posterior after some ``values`` with known ``errors``, under the likeliest prior."""

    def __init__(self, points: Floats, values: Floats, errors: Floats, guess: Prior) -> None:
        from scipy.optimize import minimize

        self.points, self.values, self.errors = points, values, errors
        start = np.log(
            np.maximum(guess.sizes, 4 * MIN_RELEVANCE)
        )  # A variable left out may matter now.
        logs = minimize(
            self._compute_loss,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-7, 4)] * len(start),
            options={"maxiter": ITERATIONS, "maxfun": 2 * ITERATIONS},
        ).x
        self.prior = Prior(np.exp(logs) * (logs > np.log(MIN_RELEVANCE)))

    def compute_weights(self) -> Floats:
        """The mean is the sum of each point's covariance function times its weight."""
        return np.asarray(cho_solve((self._factorize_covariance(self.points), True), self.values))

    def predict_left_out(self) -> Floats:
        """Return the prediction of each value from all others (Rasmussen and Williams, 5.12)."""
        inverse = cho_solve(
            (self._factorize_covariance(self.points), True), np.eye(len(self.points))
        )
        return np.asarray(self.values - inverse @ self.values / np.diag(inverse))

    def sample_changes(self, probes: Floats, count: int, rng: np.random.Generator) -> Floats:
        """[draw, point and then probe]: changes of weights that the posterior allows at probes."""
        factor = self._factorize_covariance(np.vstack([self.points, probes]))
        normal = np.pad(rng.normal(size=(len(probes), count)), ((len(self.points), 0), (0, 0)))
        return np.asarray(solve_triangular(factor.T, normal).T)

    def _factorize_covariance(self, points: Floats) -> Floats:
        errors = np.pad(self.errors, (0, len(points) - len(self.errors)))
        return self.prior.factorize_covariance(
            points, map(evaluate_rbf, self.prior.compute_distances(points)), errors
        )

    def _compute_loss(self, logs: Floats) -> tuple[float, Floats]:
        """Minus the log-probability of the values and of a prior, and its gradient."""
        prior, points = Prior(np.exp(logs)), self.points
        distances = prior.compute_distances(points)
        factor = prior.factorize_covariance(
            points, kernels := list(map(evaluate_rbf, distances)), self.errors
        )
        inverse = lapack.dpotri(factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        weights = inverse @ self.values
        excess = inverse - np.outer(weights, weights)
        along = np.sum(excess @ points * points, axis=0)
        by_square = [np.trace(excess), *along]
        for height, distance, kernel in zip(prior.heights, distances, kernels, strict=True):
            slope_weights = excess / (1 + distance) / (1 + distance) ** 2
            separations = slope_weights.sum(axis=1) @ points**2 - np.sum(
                slope_weights @ points * points, axis=0
            )
            by_square += [np.vdot(excess, kernel), *(-2 * height**2 * separations)]
        prices = PRIOR_RATE * np.r_[0, prior.sizes[1:]]
        loss = weights @ self.values / 2 + np.log(np.diag(factor)).sum() + prices.sum()
        return loss, prior.sizes**2 * by_square + prices


def sample_farthest_points(points: Floats, count: int) -> Indices:
    """Each next point is the one farthest from those before it."""
    chosen, nearest, squares = [0], np.full(len(points), np.inf), np.sum(points**2, axis=1)
    for _ in range(count - 1):
        last = chosen[-1]
        np.minimum(nearest, squares - points @ (2 * points[last]) + squares[last], out=nearest)
        chosen.append(int(nearest.argmax()))
    return np.unique(chosen)
