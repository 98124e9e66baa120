"""Finds the few sparse laws that explain a signal, by RANSAC (Fischler and Bolles 1981).

The unit of data is one polynomial piece of the signal. Its errors are correlated, so it counts as
a few Gauss points however many samples it has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specs.trace import Floats
from surrogates.automaton.functions import Row
from surrogates.data.derivatives import Flags, Indices
from surrogates.learning.sparse_regression import Library, fit_sparse_weights

MAX_SEED_SIZE = 30  # In pieces.
TRIAL_COUNT = 60
MAX_MSE = 0.5  # Relative to the squared error bounds: 1 / 9 from noise, the rest from truncation.
TERM_COST = 0.025  # As a fraction of the unexplained data, at least.
MAX_LAW_COUNT = 6
MIN_CONSENSUS = 0.1  # A law may fit a smaller fraction by chance.


@dataclass(frozen=True, kw_only=True, eq=False)
class Pieces:
    """A regression problem, with each point divided by its error bound."""

    library: Library
    matrix: Floats
    """[term, piece, point]"""
    target: Floats
    """[piece, point]"""
    information: Floats
    """[piece]: the description length, in nats, that a law saves on each of its free values."""
    freedoms: Floats
    """[piece]: the number of those values."""
    segments: Indices
    """[piece]: pieces with no kink between them have the same number, and likely the same mode."""

    @cached_property
    def gains(self) -> Floats:
        return self.information * self.freedoms

    def compute_cost(self, weights: Floats) -> float:
        """Return a law's description length. Each weight could fit one free value exactly."""
        return float(self.library.prices[weights != 0].sum() * self.information.max())

    def fit_law(self, pieces: Indices | Flags, terms: Indices) -> Floats | None:
        """Return sparse weights [term] among ``terms`` that fit ``pieces``, if there are any."""
        matrix = self.matrix[terms][:, pieces].reshape(len(terms), -1)
        prices, weights = self.library.prices[terms], np.zeros(len(self.matrix))
        fitted = fit_sparse_weights(matrix, self.target[pieces].ravel(), prices, MAX_MSE, True)
        if fitted is None:
            return None
        weights[terms] = fitted
        return weights

    def compute_residuals(self, weights: Floats) -> Floats:
        """Return the RMS residual [piece] of the law ``weights`` [term]."""
        terms = np.flatnonzero(weights)
        residuals = self.target - np.tensordot(weights[terms], self.matrix[terms], 1)
        return np.asarray(np.sqrt(np.mean(residuals**2, axis=1)))

    def find_inliers(self, weights: Floats) -> Flags:
        """Return whether the law ``weights`` [term] explains each piece."""
        return self.compute_residuals(weights) ** 2 <= 2 * MAX_MSE


def find_laws(data: Pieces, earlier: Sequence[Row], rng: np.random.Generator) -> list[Row]:
    """Return a few laws that explain many pieces each. The ``earlier`` ones are tried first."""
    laws: list[Floats] = []
    residuals = np.full(len(data.target), np.inf)
    while len(laws) < MAX_LAW_COUNT and (is_open := residuals**2 > 2 * MAX_MSE).any():
        law = _find_consensus(data, is_open, list(map(data.library.get_weights, earlier)), rng)
        is_gained = data.find_inliers(law) & is_open
        # Little is gained on a piece that another law nearly explains.
        gain = (data.freedoms * np.minimum(data.information, np.log1p(residuals))) @ is_gained
        is_chance = data.gains @ is_gained < data.gains @ is_open / (2 * MAX_LAW_COUNT - len(laws))
        if is_chance or gain <= data.compute_cost(law) * (2.5 if laws else 1):
            break
        laws = _merge_law(data, laws, law)
        residuals = np.minimum(residuals, data.compute_residuals(law))
    # A long law may join two modes by a variable that happened to differ between them.
    laws.sort(key=data.compute_cost, reverse=True)
    for law in tuple(laws) if len(laws) > 1 else ():
        laws = [other for other in laws if other is not law]
        is_own = data.find_inliers(law) & ~np.any(list(map(data.find_inliers, laws)), axis=0)
        if is_own.any():
            simpler = data.fit_law(is_own, np.flatnonzero(np.r_[1, law[1:]]))
            laws.append(law if simpler is None else simpler)
    return list(map(data.library.build_row, laws))


def _merge_law(data: Pieces, laws: list[Floats], law: Floats) -> list[Floats]:
    """Add ``law`` to ``laws``, or replace one of them by a cheaper law that explains both."""
    monomials = data.library.monomials
    for index, other in enumerate(laws):
        union = data.find_inliers(law) | data.find_inliers(other)
        # The two may differ by a factor that is constant in each, as a parameter is.
        used = [set(monomials[i]) for i in np.flatnonzero((law != 0) | (other != 0))]
        terms = [
            i for i, m in enumerate(monomials) if not m or any(u and u <= set(m) for u in used)
        ]
        merged = data.fit_law(union, np.array(terms))
        if merged is not None and data.compute_cost(merged) < 0.7 * sum(
            map(data.compute_cost, (law, other))
        ):
            return [*laws[:index], merged, *laws[index + 1 :]]
    return [*laws, law]


def _find_consensus(
    data: Pieces, is_open: Flags, earlier: Sequence[Floats], rng: np.random.Generator
) -> Floats:
    """Return the cheap law that explains most of the pieces that ``is_open`` marks."""
    total, library = data.gains @ is_open, data.library
    shares = data.gains * is_open / total
    best, best_score, consensus = np.zeros(len(data.matrix)), -np.inf, ~is_open & is_open

    def evaluate_law(weights: Floats, bonus: float = 0.0) -> None:
        nonlocal best, best_score, consensus
        inliers = data.find_inliers(weights) & is_open
        cost = max(
            TERM_COST * library.prices[weights != 0].sum(), data.compute_cost(weights) / total
        )
        score = float(shares @ inliers - cost)
        if score + bonus > best_score:
            best, best_score = weights, score
        # A long law may score badly until its set is extended.
        consensus = max(consensus, inliers, key=lambda pieces: shares @ pieces)

    def sample_pieces(among: Flags, segment_count: int = 0) -> Indices:
        if segment_count:
            centres = rng.choice(len(shares), segment_count, p=shares * among / (shares @ among))
            # At times only part of a segment, in case it hides a switch too gentle to be seen.
            radius = len(shares) if rng.random() < 0.6 else rng.integers(1, 4)
            is_near = np.abs(np.arange(len(shares))[:, None] - centres) < radius
            among = is_open & np.any(
                is_near & (data.segments[:, None] == data.segments[centres]), 1
            )
        return rng.permutation(np.flatnonzero(among))[:MAX_SEED_SIZE]

    for law in (best, *earlier):
        evaluate_law(law)
    for trial in range(TRIAL_COUNT):
        coverage = shares @ consensus
        if best_score > 0.9 or (trial == TRIAL_COUNT // 2 and coverage < MIN_CONSENSUS):
            break
        if trial < 2:
            seed = sample_pieces(is_open)
        elif trial % 3 == 2 and MIN_CONSENSUS <= coverage < 0.999:
            seed = np.r_[sample_pieces(consensus), sample_pieces(is_open & ~consensus, 1)]
        else:  # A single segment is the seed most likely to lie in one mode.
            seed = sample_pieces(is_open, int(rng.choice([1, 1, 1, 2, 3, 5])))
        # Among many terms, greedy selection can fit a short seed with the wrong ones.
        for terms in library.tiers:
            if (weights := data.fit_law(seed, terms)) is None:
                break
            evaluate_law(weights)
            if np.count_nonzero(weights) <= 1:
                break
    for _ in range(2):
        inliers = data.find_inliers(best) & is_open
        for terms in (*library.tiers, np.flatnonzero(np.r_[1, best[1:]])) if inliers.any() else ():
            if (weights := data.fit_law(inliers, terms)) is not None:
                evaluate_law(weights, bonus=TERM_COST / 4)  # It is more precise than a seed's fit.
    return best
