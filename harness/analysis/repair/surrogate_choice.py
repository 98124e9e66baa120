"""Chooses parameter values on an automaton that has the tuned parameters among its inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.analysis.automata import create_surrogate_task
from harness.analysis.repair.minimax import scalarize_scores
from harness.analysis.repair.tuned_space import TunedSpace, Values
from harness.problem.problem import Problem
from specs.trace import Floats

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton

MIN_POPULATION_SIZE = 20
GENERATION_COUNT = 40


class SurrogateChooser:
    """``problem`` searches the ranges of ``space``. ``scales`` divide each requirement's margin."""

    def __init__(
        self, automaton: Automaton, problem: Problem, space: TunedSpace, scales: Mapping[str, float]
    ) -> None:
        from surrogates.search.surrogate_objective import SurrogateObjective, build_search_grid

        task = create_surrogate_task(problem)
        time = build_search_grid(task, automaton.step)
        self._objective = SurrogateObjective(task, automaton, time)
        self._space = space
        self._scales = np.array([scales.get(name, 1.0) for name in self._objective.objectives])
        self.is_usable = bool(self._objective.objectives)
        """Whether the automaton has the signals of any requirement."""
        self._columns = [problem.space.value_slices[name].start for name in space.names]

    def choose_values(
        self,
        inputs: Sequence[Floats],
        start: Values,
        rng: np.random.Generator,
        check_stop: Callable[[], None],
    ) -> tuple[Values, float]:
        """Return the values with the largest least score over ``inputs``, and that score.

        ``inputs`` are points of the problem's space. The method is differential evolution (Storn
        and Price 1997).
        """
        space, points = self._space, [point.copy() for point in inputs]
        size = max(MIN_POPULATION_SIZE, 8 * space.dimension)
        population = rng.random((size, space.dimension))
        population[0] = space.encode_values(start)
        scores = np.array([self._predict_score(points, member, -np.inf) for member in population])
        for _ in range(GENERATION_COUNT):
            check_stop()
            for index, member in enumerate(population):
                first, second = population[rng.choice(size, 2, replace=False)]
                leader = population[rng.choice(np.argsort(-scores)[: size // 5])]
                step = rng.uniform(0.4, 0.9) * (leader - member + first - second)
                trial = np.clip(member + step * (rng.random(len(step)) < 0.9), 0, 1)
                if (score := self._predict_score(points, trial, scores[index])) > scores[index]:
                    population[index], scores[index] = trial, score
        best = population[scores.argmax()]
        best_scores = self._predict_scores(points, best)
        for digit_count in range(2, 7):
            values = space.decode_coordinates(best, digit_count)
            rounded_scores = self._predict_scores(points, space.encode_values(values))
            if np.all(rounded_scores >= best_scores - 0.05 * np.abs(best_scores)):
                break
        return values, float(rounded_scores.min())

    def _predict_score(self, points: list[Floats], coordinates: Floats, cutoff: float) -> float:
        return float(scalarize_scores(self._predict_scores(points, coordinates, cutoff)))

    def _predict_scores(
        self, points: list[Floats], coordinates: Floats, cutoff: float = -np.inf
    ) -> Floats:
        """Return the worst scores [requirement]. An input below ``cutoff`` ends the evaluation.

        That input moves to the front of ``points``, as it is likely to end the next one too.
        """
        space, objectives = self._space, self._objective.objectives
        pairs = zip(space.domains, space.decode_coordinates(coordinates), strict=True)
        fractions = [(value - domain.low) / domain.span for domain, value in pairs]
        scores = np.full(len(objectives), np.inf)
        for index, point in enumerate(points):
            point[self._columns] = fractions
            rollout = self._objective.roll_out(point)
            if not rollout.is_complete:
                return np.full(len(objectives), -np.inf)
            robustness = [objective.exact(rollout.signals) for objective in objectives.values()]
            scores = np.minimum(scores, robustness / self._scales)
            if scalarize_scores(scores) < cutoff:
                points.insert(0, points.pop(index))
                break
        return scores
