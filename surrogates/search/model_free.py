"""Search without a model of the dynamics: mutations of the best points, ranked by regression."""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from specs.search.input_sampler import InputSampler
from specs.trace import Floats

POOL_SIZE = 300
MAX_REGRESSION_POINTS = 150
MAX_LOW_DIMENSION = 3


def rank_corners(ranked_points: list[tuple[Floats, float]], sampler: InputSampler) -> list[Floats]:
    """Return all corners of the unit cube, in ascending order of a lower confidence bound.

    ``ranked_points`` comes from ``History.get_ranked_points``. Returns no corners if it is empty,
    or above ``MAX_LOW_DIMENSION``, where they would cost more than a local search.
    """
    if sampler.dimension > MAX_LOW_DIMENSION or not ranked_points:
        return []
    corners = np.array(list(product((0.0, 1.0), repeat=sampler.dimension)))
    mean, std = _predict_rank_scores(ranked_points[:MAX_REGRESSION_POINTS], corners)
    return list(corners[np.argsort(mean - 2 * std, kind="stable")])


def suggest_points(
    ranked_points: list[tuple[Floats, float]], sampler: InputSampler, round_index: int
) -> list[Floats]:
    """Return unrepaired points, in ascending order of a lower confidence bound.

    They are corners if ``round_index`` is a multiple of 3, and otherwise mostly mutations of the
    best ``ranked_points``. With fewer than two of those, they are corners in random order.
    """
    rng = sampler.rng
    if round_index % 3 == 0 or len(ranked_points) < 2:
        corners = [np.round(rng.random(sampler.dimension)) for _ in range(4)]
        pool = [*corners, *(np.round(sampler.sample_point()) for _ in range(round_index // 3 * 2))]
    else:
        parents = (
            ranked_points[int(min(len(ranked_points), 5) * rng.random() ** 3)][0]
            for _ in range(POOL_SIZE)
        )
        pool = [sampler.mutate_point(sampler.mutate_point(parent)) for parent in parents]
        pool += [sampler.sample_point() for _ in range(POOL_SIZE // 10)]
    points = np.clip(pool, 0, 1)
    if len(ranked_points) < 2:
        return list(points)
    mean, std = _predict_rank_scores(ranked_points[:MAX_REGRESSION_POINTS], points)
    return list(points[np.argsort(mean - rng.uniform(0.3, 2) * std, kind="stable")])


def _predict_rank_scores(
    ranked_points: list[tuple[Floats, float]], points: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation [point] of a Gaussian process at ``points``.

    It is fitted to the normal scores of the ranks. Its length scale and noise variance maximize the
    marginal likelihood over a small grid.
    """
    training_points = np.array([point for point, _ in ranked_points])
    values = [value for _, value in ranked_points]  # Sorted. scipy.stats is slow to import.
    twice_rank = np.searchsorted(values, values) + np.searchsorted(values, values, "right") + 1
    target = ndtri(twice_rank / (2 * len(values) + 2))
    training_distances, query_distances = (
        cdist(training_points, training_points),
        cdist(training_points, points),
    )
    fits = []
    for length_scale in np.sqrt(training_points.shape[1]) * np.array([0.05, 0.15, 0.4, 1.0]):
        for noise in (0.02, 0.3):
            factor = cho_factor(
                _evaluate_matern(training_distances / length_scale)
                + noise * np.eye(len(training_points))
            )
            weights = cho_solve(factor, target)
            neg_log_likelihood = target @ weights / 2 + np.log(np.diag(factor[0])).sum()
            fits.append((neg_log_likelihood, length_scale, factor, weights))
    _, length_scale, factor, weights = min(fits, key=lambda fit: fit[0])
    cross_covariance = _evaluate_matern(query_distances / length_scale)
    variance = 1 - np.sum(cross_covariance * cho_solve(factor, cross_covariance), axis=0)
    return weights @ cross_covariance, np.sqrt(np.maximum(variance, 0))


def _evaluate_matern(distance: Floats) -> Floats:
    """Evaluate the Matérn 3/2 kernel at ``distance``, in length scales."""
    return np.asarray((1 + np.sqrt(3) * distance) * np.exp(-np.sqrt(3) * distance))
