"""Minimizes a surrogate objective over the input space, by evolution and by gradient descent."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np

from specs.inputs.space import InputSpace
from specs.search.input_sampler import InputSampler
from specs.search.population import ScoredPoint, create_child, select_fittest
from specs.trace import Floats
from surrogates.search.surrogate_objective import SurrogateObjective
from surrogates.threads import THREAD_COUNT, CancellablePool

INITIAL_SAMPLE_COUNT = 300
OFFSPRING_COUNT = 32
MAX_GENERATIONS = 60


class GuidanceFunction(Protocol):
    """A function to minimize: a ``SurrogateObjective`` or an ``Ensemble``."""

    space: InputSpace
    effort: float

    def compute_guidance(self, point: Floats, requirements: Sequence[str]) -> list[float]: ...


def evaluate_points(
    objective: GuidanceFunction, points: Iterable[Floats], requirements: Sequence[str]
) -> tuple[Floats, Floats]:
    """Return the repaired points [point, dimension] and their guidance [point, requirement].

    Points that cannot be repaired are dropped. The evaluation uses ``THREAD_COUNT`` threads.
    """
    repaired_points = [
        p for point in points if (p := objective.space.repair_point(point)) is not None
    ]

    def evaluate_partition(partition_index: int) -> list[list[float]]:
        rows = []
        for point in repaired_points[partition_index::THREAD_COUNT]:
            pool.raise_if_cancelled()
            rows.append(objective.compute_guidance(point, requirements))
        return rows

    values = np.empty((len(repaired_points), len(requirements)))
    with CancellablePool(THREAD_COUNT) as pool:
        for partition_index, rows in enumerate(pool.map(evaluate_partition, range(THREAD_COUNT))):
            values[partition_index::THREAD_COUNT] = np.reshape(rows, (-1, len(requirements)))
    return np.reshape(repaired_points, (len(repaired_points), objective.space.dimension)), values


def score_points(
    objective: GuidanceFunction, points: Iterable[Floats], requirement: str
) -> list[ScoredPoint]:
    """Return the result of ``evaluate_points`` for one requirement, in the order of ``points``."""
    repaired, values = evaluate_points(objective, points, [requirement])
    return list(map(ScoredPoint, repaired, values[:, 0], strict=True))


def evolve_population(
    objective: GuidanceFunction,
    requirement: str,
    initial_points: Sequence[ScoredPoint],
    sampler: InputSampler,
    report_value: Callable[[float], None],
    max_generations: int = MAX_GENERATIONS,
) -> list[ScoredPoint]:
    """Run an elitist evolutionary search, and return the final population, best first.

    It stops when the best value stalls, or after ``max_generations``; twice as many are allowed
    while there is no violation. ``report_value`` receives each generation's best value.
    """
    population = select_fittest(initial_points)
    best_values = [population[0].value]

    while len(best_values) <= max_generations * (1 if best_values[-1] < 0 else 2):
        offspring = score_points(
            objective,
            [
                create_child(population, sampler)
                for _ in range(round(OFFSPRING_COUNT * objective.effort))
            ],
            requirement,
        )
        population = select_fittest([*offspring, *population])
        best_values.append(best := population[0].value)
        report_value(best)
        stall_window = 6 if best < 0 else 25
        if len(best_values) > stall_window and best_values[-stall_window - 1] - best < (
            0.15 if best < 0 else 0.05
        ) * abs(best):
            break
    return population


def minimize_smooth_robustness(
    objective: SurrogateObjective,
    requirement: str,
    start: Floats,
    sharpness: float,
    iterations: int,
    report_value: Callable[[float], None],
) -> Floats:
    """Minimize the log-sum-exp robustness from ``start``, by single-shooting L-BFGS-B.

    Returns an unrepaired point of the unit cube. ``report_value`` receives each value evaluated.
    """
    from scipy.optimize import minimize

    def compute_value_and_gradient(point: Floats) -> tuple[float, Floats]:
        value, gradient = objective.compute_smooth_robustness(
            objective.space.project_point(point), requirement, sharpness
        )
        report_value(value)
        return value, gradient

    options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxls": 8}
    bounds = [(0, 1)] * len(start)
    result = minimize(
        compute_value_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    )
    return np.asarray(result.x)


def search_globally(
    objective: SurrogateObjective,
    requirement: str,
    initial_points: Sequence[ScoredPoint],
    sampler: InputSampler,
    report_value: Callable[[float], None],
) -> list[ScoredPoint]:
    """Evolve a population, and refine its best point by L-BFGS. Returns the points, best first."""
    population = evolve_population(objective, requirement, initial_points, sampler, report_value)
    point, refined_points = population[0].point, []
    for sharpness in (30, 300):  # Predicates are scaled to about 1.
        point = minimize_smooth_robustness(
            objective, requirement, point, sharpness, 15, lambda _: None
        )
        refined_points.append(point)
    return select_fittest([*population, *score_points(objective, refined_points, requirement)])


def search_with_paper_method(
    objective: SurrogateObjective,
    requirement: str,
    previous_points: Floats,
    rng: np.random.Generator,
    report_value: Callable[[float], None],
) -> list[Floats]:
    """Search as Kötz and Åkesson do: L-BFGS on the smooth robustness, with sharpness 2.

    It starts from the random point with the lowest ratio of robustness to distance from
    ``previous_points`` [point, dimension]. Returns the end point and the start point, in ascending
    order of exact robustness.
    """
    sampled_points = (
        objective.space.repair_point(rng.random(objective.space.dimension))
        for _ in range(INITIAL_SAMPLE_COUNT // 3)
    )
    points = [point for point in sampled_points if point is not None]

    def compute_start_score(point: Floats) -> float:
        distance = np.linalg.norm(previous_points - point, axis=1).min(initial=np.sqrt(len(point)))
        return objective.compute_robustness(point)[requirement] / max(float(distance), 1e-12)

    start = min(points, key=compute_start_score)
    # With sharpness 2 the descent can move away from a violation, so the start is kept too.
    result_points = [
        minimize_smooth_robustness(objective, requirement, start, 2, 30, report_value),
        start,
    ]
    return sorted(result_points, key=lambda point: objective.compute_robustness(point)[requirement])
