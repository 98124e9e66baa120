"""The equation of one signal: a derivative of some order obeys one of a few laws at each sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from specs.stl.parser import parse_term
from specs.trace import Floats
from surrogates.automaton.functions import Row, evaluate_term
from surrogates.data.derivatives import ERROR_BOUND, Flags, Indices, find_runs
from surrogates.data.switches import MIN_RESET_SIZE
from surrogates.data.training_data import TrainingData, der
from surrogates.learning.modes.consensus import MAX_MSE, Pieces, find_laws
from surrogates.learning.sparse_regression import Library, evaluate_row, fit_robustly

GAUSS_POINTS, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)
MAX_PIECE_COUNT = 600
SOLVER_TOLERANCE = 1e-4  # Of a derivative's size. A solver follows its equations this closely.
MIN_RESET_COUNT = 3  # In each direction. Fewer do not show modes, unless their laws are exact.
COARSE_TOLERANCE = 0.15  # Tells modes apart whose laws are not polynomials.


@dataclass(frozen=True, kw_only=True, eq=False)
class Equation:
    """The laws of the derivative of ``signal`` of ``order``; for order 0, of the signal itself."""

    signal: str
    order: int
    laws: Sequence[Row]
    is_exact: bool
    """Whether the laws leave no more than the noise and the solver's error."""
    costs: Floats
    """[law, sample]: negative log-likelihoods, or NaN where no law fits."""
    fits: Flags
    """[law, sample]: several laws fit a sample that is ambiguous."""
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple(der(self.signal, k) for k in range(self.order))

    @property
    def reads(self) -> set[str]:
        return set().union(*(law.reads for law in self.laws))


class Derivative:
    """A derivative of a signal, less its known part, as the target of a regression.

    ``values`` and ``errors`` are [sample]. ``points`` [piece, Gauss point] are samples, and
    ``is_usable`` [piece] marks where the derivative stands out from its noise.
    """

    def __init__(self, data: TrainingData, signal: str, order: int) -> None:
        self.data, self.signal, self.order, self._jet = data, signal, order, data.get_jet(signal)
        self.values, self.errors = self._jet.derivatives[order], self._jet.errors[order]
        starts, ends = find_runs(np.cumsum(self._jet.is_knot))
        self._starts, self._lengths = starts, ends - starts
        self._freedoms = np.clip(self._jet.degrees + 1.0 - order, 1, len(GAUSS_POINTS))
        offsets = self._lengths[:, None] * (1 + GAUSS_POINTS) / 2
        self.points: Indices = starts[:, None] + offsets.astype(np.intp)
        # Long pieces are no transients, so they show the size of the laws' values.
        # The longest are a state at rest, and count no more.
        magnitudes = np.abs(self.values[self.points] - (not order) * self.values.mean()).mean(
            axis=1
        )
        errors = self.errors[self.points].mean(axis=1)
        floor = 1e-6 * data.compute_spread(signal) / data.horizon**order
        lengths = np.minimum(self._lengths, data.horizon / data.interval / 100)
        weights = lengths**3 * (magnitudes > 2 * errors + 1e3 * floor) + 1e-9
        self.size = floor + np.quantile(magnitudes, 0.9, weights=weights, method="inverted_cdf")
        self.is_usable = errors < self.size / 2
        self.known = data.known.get(signal, "") if order == 1 else ""
        self.values = self.values - evaluate_term(parse_term(self.known or "0"), data.columns)

    def find_exact_equation(
        self, library: Library, earlier: Sequence[Row], rng: np.random.Generator
    ) -> Equation | None:
        """Return sparse laws that leave only noise in nearly all of the derivative, or None."""
        durations = self._lengths * self.is_usable
        if durations.sum() < 0.05 * len(self.values):
            return None  # Noise, or too few samples for the signal's dynamics.
        allowed = SOLVER_TOLERANCE * self.size + self.errors
        chosen = np.sort(rng.permutation(np.flatnonzero(self.is_usable))[:MAX_PIECE_COUNT])
        points = self.points[chosen]
        is_kink = self.data.find_kinks(self.signal, self.order + 1) | self.data.jumps
        pieces = Pieces(
            library=library,
            matrix=library.build_matrix(points) / allowed[points],
            target=self.values[points] / allowed[points],
            information=np.log1p(self.size / allowed[points].mean(axis=1)),
            freedoms=self._freedoms[chosen],
            segments=np.cumsum(is_kink)[points[:, 0]],
        )
        if not (laws := find_laws(pieces, earlier, rng)):
            return None
        squares = np.mean(self._compute_residuals(laws, allowed) ** 2, axis=2)
        is_inlier = (squares <= 2 * MAX_MSE) & self.is_usable
        # A transient after a switch is short, and a missing mode is not.
        is_unexplained = np.repeat(self.is_usable & ~is_inlier.any(axis=0), self._lengths)
        starts, ends = find_runs(is_unexplained)
        lengths = (ends - starts)[is_unexplained[starts]]
        is_long = lengths > self.data.horizon / self.data.interval / 200
        if max(lengths[is_long].sum() / 0.03, lengths.sum() / 0.2) > durations.sum():
            return None
        for index, law in enumerate(laws):  # Weighted by the errors alone, which is more precise.
            samples = self.points[is_inlier[index] & (is_inlier.sum(axis=0) == 1)].ravel()
            # Any function of stepped inputs is a few laws with one weight for each level.
            weight_count = sum(set(term) <= set(self.data.inputs) for term, _ in law.terms)
            level_count = len(np.unique(np.cumsum(self.data.jumps)[samples]))
            if (
                len(laws) > 1
                and weight_count >= max(level_count, 2)
                and not self.data.smooth_inputs
            ):
                return None
            laws[index] = library.refit_row(law, samples, self.values, self.errors + allowed / 1e3)
        return self._build_equation(laws, squares, is_exact=True)

    def find_coarse_equation(self, library: Library) -> Equation | None:
        """Return two approximate laws if the state or else its rate jumps both ways, or None.

        A switch and its way back jump in opposite directions, so the direction of the latest jump
        labels each piece, whatever the laws are.
        """
        orders = (self.order - 1, self.order) if self.order else ()
        return next(filter(None, (self._split_by_jumps(library, k) for k in orders)), None)

    def _split_by_jumps(self, library: Library, order: int) -> Equation | None:
        if len(smooth := np.flatnonzero(~self._jet.is_rough)) < 2:
            return None
        last, first = (
            self._starts[smooth[:-1]] + self._lengths[smooth[:-1]] - 1,
            self._starts[smooth[1:]],
        )
        rate = self._jet.derivatives[order]
        jumps = (rate[first] - rate[last]) * self.data.detect_jumps(self.signal, order, last, first)
        # A step of an input or of a discrete signal explains a transient.
        steps = [np.diff(self.data.columns[n], prepend=0) != 0 for n in self.data.discrete]
        step_counts = np.cumsum(np.any([self.data.jumps, *steps], axis=0))
        jumps[step_counts[first] > step_counts[np.maximum(last - 1, 0)]] = 0
        jumps[np.abs(jumps) < MIN_RESET_SIZE * rate.std()] = 0
        resets = np.flatnonzero(np.abs(jumps) > maximum_filter1d(np.abs(jumps), 5) / 4)
        if min(np.sum(jumps[resets] > 0), np.sum(jumps[resets] < 0)) < MIN_RESET_COUNT:
            return None
        allowed = COARSE_TOLERANCE * self.size + self.errors
        latest = np.searchsorted(first[resets], self._starts, "right") - 1
        # Interpolation between a solver's steps distorts a piece's mean least.
        means = self.values[self.points] @ GAUSS_WEIGHTS / 2
        is_transient = np.abs(self.values[self.points]).max(axis=1) > 3 * self.size
        is_used = self.is_usable & (latest >= 0) & ~is_transient
        laws = []
        for sign in (1, -1):
            if len(pieces := np.flatnonzero(is_used & (sign * jumps[resets][latest] > 0))) < 2:
                return None
            matrix = library.build_matrix(self.points[pieces]) @ GAUSS_WEIGHTS / 2
            errors = allowed[self.points[pieces]].mean(axis=1) / 2
            laws.append(
                library.build_row(fit_robustly(matrix, means[pieces], library.prices, errors))
            )
        squares = (self._compute_residuals(laws, allowed) @ GAUSS_WEIGHTS / 2) ** 2
        # Where the nearer law agrees with the label, its residual is curvature and no outlier.
        squares -= squares.min(axis=0) * (
            is_used & (squares.argmin(axis=0) == (jumps[resets][latest] < 0))
        )
        return self._build_equation(
            laws, np.where(is_transient & self.is_usable, 1e6, squares), is_exact=False
        )

    def _compute_residuals(self, laws: Sequence[Row], allowed: Floats) -> Floats:
        """Return [law, piece, Gauss point], relative to ``allowed`` [sample]."""
        residuals = np.array([self.values - evaluate_row(law, self.data.columns) for law in laws])
        return np.asarray((residuals / allowed)[:, self.points])

    def _build_equation(self, laws: Sequence[Row], squares: Floats, is_exact: bool) -> Equation:
        """``squares`` [law, piece] are the mean squared residuals, relative to their bounds."""
        max_square = (2 if is_exact else 15) * MAX_MSE
        is_outlier = (squares.min(axis=0) > 2 * max_square) | (self._jet.is_rough & ~self.is_usable)
        fits = squares <= np.minimum(np.maximum(2 * MAX_MSE, squares.min(axis=0)), max_square)
        costs = np.minimum(ERROR_BOUND**2 / 2 * self._freedoms * squares, 50) / self._lengths
        return Equation(
            signal=self.signal,
            order=self.order,
            laws=[replace(law, known=self.known) for law in laws],
            is_exact=is_exact,
            costs=np.repeat(np.where(is_outlier, np.nan, costs), self._lengths, axis=1),
            fits=np.repeat(fits, self._lengths, axis=1),
        )
