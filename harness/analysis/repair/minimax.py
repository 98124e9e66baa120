"""Chooses parameter values that maximise the least margin over a growing set of inputs.

This is Bayesian optimisation by expected improvement (Jones, Schonlau and Welch 1998), with one
model for each requirement, since the least of several smooth margins is not smooth.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from harness.analysis.repair.margin_process import MarginProcess
from harness.analysis.repair.tuned_space import TunedSpace, Values
from specs.trace import Floats

MAX_SCORE = np.pi / 4
"""The limit of a compressed score."""
MAX_FITTED_OBSERVATIONS = 160
"""Of more, a model uses those nearest to the best values."""
CANDIDATE_COUNT = 256
DRAW_COUNT = 128
TIE_BREAK_WEIGHT = 0.02
DOUBT_STD_COUNT = 2.0
"""An input is replayed if its score may, within this many standard deviations, be the least."""


class MinimaxOptimizer:
    """Holds the scores of the pairs of values and input that were simulated.

    A score is a requirement's scaled margin: negative if violated, -inf if the simulation failed,
    inf if no premise held. Inputs are identified by index.
    """

    def __init__(
        self, space: TunedSpace, requirements: Sequence[str], rng: np.random.Generator
    ) -> None:
        self._space, self._rng = space, rng
        self.critical_inputs: dict[str, list[int]] = {name: [] for name in requirements}
        """By requirement, the inputs that were its worst at some values."""
        self.scores: dict[Values, dict[int, Mapping[str, float]]] = defaultdict(dict)
        self._processes = {name: MarginProcess(space.dimension, rng) for name in requirements}
        self._best_coordinates = np.full(space.dimension, 0.5)
        self._is_fitted = False
        quantiles = ndtri((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT)
        self._draws = np.array([rng.permutation(quantiles) for _ in requirements])

    def add_scores(self, values: Values, input_index: int, scores: Mapping[str, float]) -> None:
        """Record one simulation. An input becomes critical where it is the only violation."""
        others = self.scores[values].values()
        for name, score in scores.items():
            if score < 0 and all(other.get(name, 0) >= 0 for other in others):
                self.add_critical_input(name, input_index)
        self.scores[values][input_index], self._is_fitted = scores, False

    def add_critical_input(self, requirement: str, input_index: int) -> None:
        """Model the requirement's score on this input, which must have been simulated."""
        if input_index not in self.critical_inputs[requirement]:
            self.critical_inputs[requirement].append(input_index)
            self._is_fitted = False

    def list_inputs(self) -> list[int]:
        """Return the inputs that are critical to any requirement, the newest first."""
        return sorted(set().union(*self.critical_inputs.values()), reverse=True)

    def get_least_score(self, values: Values, requirement: str | None = None) -> float:
        """Return the least simulated score at ``values``, of one requirement or of all."""
        rows = self.scores.get(values, {}).values()
        scores = (s for row in rows for name, s in row.items() if requirement in (None, name))
        return min(scores, default=np.inf)

    def estimate_scores(self) -> dict[Values, Floats]:
        """Return each requirement's worst score [requirement], compressed, at all values tried.

        The models stand in for the critical inputs that were not simulated there.
        """
        tried = list(self.scores)
        coordinates = np.array([self._space.encode_values(values) for values in tried])
        estimates = np.array(
            [[self.get_least_score(v, name) for name in self.critical_inputs] for v in tried]
        )
        estimates = _compress_scores(estimates)
        for column, (name, indices) in enumerate(self.critical_inputs.items()):
            for index in indices:
                mean, _ = self._get_process(name).predict_scores(coordinates, index)
                mean[[index in self.scores[values] for values in tried]] = np.inf
                estimates[:, column] = np.minimum(estimates[:, column], mean)
        return dict(zip(tried, estimates, strict=True))

    def find_best_values(self) -> tuple[Values, float]:
        """Return the tried values with the largest ``scalarize_scores``, and that number."""
        estimates = {v: float(scalarize_scores(s)) for v, s in self.estimate_scores().items()}
        values = max(estimates, key=estimates.__getitem__)
        self._best_coordinates = self._space.encode_values(values)
        return values, estimates[values]

    def select_input(self, values: Values, max_score: float = np.inf) -> int | None:
        """Return the input to simulate next at ``values``; None if none may lower their score.

        An input that stays above ``max_score`` does not count.
        """
        coordinates = self._space.encode_values(values)[None]
        bounds = [
            (float(mean[0] - DOUBT_STD_COUNT * std[0]), index)
            for name, indices in self.critical_inputs.items()
            for index in indices
            if index not in self.scores.get(values, {})
            for mean, std in [self._get_process(name).predict_scores(coordinates, index)]
        ]
        if not bounds:
            return None
        bound, index = min(bounds)
        least_score = _compress_scores(np.array(min(self.get_least_score(values), max_score)))
        return index if values not in self.scores or bound < least_score else None

    def propose_values(self, best_score: float) -> tuple[Values | None, float]:
        """Return new values, if any are left, and their expected gain over ``best_score``."""
        rng, space = self._rng, self._space
        shape = CANDIDATE_COUNT, space.dimension

        def perturb_centres(centres: Floats, min_exponent: float, max_exponent: float) -> Floats:
            radii = 10 ** rng.uniform(min_exponent, max_exponent, (CANDIDATE_COUNT, 1))
            return rng.choice(centres, CANDIDATE_COUNT) + radii * rng.normal(size=shape)

        candidates = np.vstack(
            [
                rng.uniform(-0.05, 1.05, shape),
                perturb_centres(self._best_coordinates[None], -3.5, -0.5),
            ]
        )
        for max_exponent in (-0.7, -1.2, -1.7, -2.2):
            candidates = space.project_coordinates(candidates)
            order = np.argsort(-self._compute_improvement(candidates, best_score), kind="stable")
            ranked = candidates[order]
            candidates = np.vstack([ranked[:8], perturb_centres(ranked[:8], -4, max_exponent)])
        for coordinates in ranked:
            roundings = [space.decode_coordinates(coordinates, digits) for digits in range(2, 7)]
            if roundings := [values for values in roundings if values not in self.scores]:
                rounded = np.array([space.encode_values(values) for values in roundings])
                gains = self._compute_improvement(rounded, best_score)
                index = int(np.argmax(gains >= 0.9 * gains.max()))  # The fewest digits.
                return roundings[index], float(gains[index])
        return None, 0.0

    def propose_distant_values(self) -> Values | None:
        """Return values far from all that were tried, if any are left."""
        space = self._space
        candidates = self._rng.uniform(0.02, 0.98, (4 * CANDIDATE_COUNT, space.dimension))
        candidates = space.project_coordinates(candidates)
        tried = np.array([space.encode_values(values) for values in self.scores])
        distances = np.linalg.norm(candidates[:, None] - tried, axis=2).min(axis=1)
        # The walls count as neighbours, since a corner tells little about the interior.
        wall_distances = 0.5 - np.abs(candidates - 0.5).max(axis=1)
        best = candidates[np.argmax(np.minimum(distances, 0.02 + 4 * wall_distances))]
        roundings = (space.decode_coordinates(best, digits) for digits in (2, 6))
        return next((values for values in roundings if values not in self.scores), None)

    def _compute_improvement(self, coordinates: Floats, best_score: float) -> Floats:
        """Return the expected improvement [point]. Ties at 0 rank by the likeliest score."""
        draws = np.full((len(coordinates), DRAW_COUNT, len(self._draws)), MAX_SCORE)
        points = np.arange(len(coordinates))
        for column, (name, indices) in enumerate(self.critical_inputs.items()):
            if indices:
                process = self._get_process(name)
                predictions = np.array([process.predict_scores(coordinates, i) for i in indices])
                mean, std = predictions[predictions[:, 0].argmin(axis=0), :, points].T
                draws[..., column] = mean[:, None] + std[:, None] * self._draws[column]
        gains = scalarize_scores(np.minimum(draws, MAX_SCORE)) - best_score
        return np.asarray(np.maximum(gains, 0).mean(axis=1) + 1e-12 * np.exp(gains.max(axis=1)))

    def _get_process(self, requirement: str) -> MarginProcess:
        if not self._is_fitted:
            self._is_fitted = True
            for name, indices in self.critical_inputs.items():
                if indices:
                    self._fit_process(name, indices)
        return self._processes[requirement]

    def _fit_process(self, name: str, indices: Sequence[int]) -> None:
        observations = [
            (self._space.encode_values(values), index, row[name])
            for values, rows in self.scores.items()
            for index, row in rows.items()
            if index in indices and name in row
        ]
        coordinates, input_indices, scores = map(np.array, zip(*observations, strict=True))
        distances = np.linalg.norm(coordinates - self._best_coordinates, axis=1)
        nearest = np.argsort(distances, kind="stable")[:MAX_FITTED_OBSERVATIONS]
        # An infinite score would be a cliff in the model, so it lies just beyond the finite ones.
        finite = _compress_scores(scores[np.isfinite(scores)])
        limits = finite.min(initial=0) - 0.2, finite.max(initial=0.2)
        scores = np.clip(_compress_scores(scores), *limits)
        self._processes[name].fit_scores(
            coordinates[nearest], input_indices[nearest], scores[nearest]
        )


def scalarize_scores(scores: Floats) -> Floats:
    """Return the least of ``scores`` [..., requirement], with ties among passes broken by the mean.

    Otherwise a small margin that no parameter moves would hide all others (Knowles 2006).
    """
    least, mean = scores.min(axis=-1), np.clip(scores, 0, 1).mean(axis=-1)
    return np.asarray(least + TIE_BREAK_WEIGHT * mean * (least >= 0))


def _compress_scores(scores: Floats) -> Floats:
    """Keep the sign and small values, but flatten the exponential growth of an unstable plant."""
    return np.asarray(np.arctan(2 * scores) / 2)
