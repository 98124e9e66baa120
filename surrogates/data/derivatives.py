"""Derivatives of a noisy signal that is smooth except at its switches.

The signal is partitioned into polynomial pieces of minimum description length (optimal
partitioning, Jackson et al. 2005). Noise makes the pieces longer, and exact data is small noise.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.kernels.jit import compile_kernel
from surrogates.data.noise import estimate_noise, find_update_samples

type Flags = NDArray[np.bool_]
type Indices = NDArray[np.intp]

COEFFICIENT_COUNT = 6  # Of a piece, at most.
COEFFICIENT_COST = 4.0  # In nats. A breakpoint costs as much.
BEAM_WIDTH = 24
ERROR_BOUND = 3.0  # In standard deviations.


@dataclass(frozen=True, kw_only=True, eq=False)
class Jet:
    """A signal's value and derivatives at each sample, from the polynomial piece that holds it."""

    derivatives: Floats
    """[order, sample]"""
    errors: Floats
    """[order, sample]: bounds on the errors of ``derivatives``."""
    is_knot: Flags
    """[sample]: whether a piece starts here."""
    degrees: Indices
    """[piece]"""
    is_rough: Flags
    """[piece]: whether it is too short or fits too badly to rule out a switch within it."""

    def extrapolate_derivative(
        self, order: int, samples: Indices, offsets: Floats
    ) -> tuple[Floats, Floats]:
        """Return a derivative and its error bound, ``offsets`` seconds after ``samples``."""
        powers = np.arange(COEFFICIENT_COUNT - order)[:, None]
        factors = offsets**powers / np.cumprod(np.maximum(powers, 1), axis=0)
        terms = factors * self.derivatives[order:, samples]
        return terms.sum(axis=0), np.abs(factors * self.errors[order:, samples])[:2].sum(axis=0)


def estimate_jet(values: Floats, interval: float, is_step: Flags) -> Jet:
    """Smooth and differentiate ``values`` [sample], which are ``interval`` seconds apart.

    No piece spans the start of a sample that ``is_step`` marks.
    """
    updates = np.arange(len(values))[find_update_samples(values)]
    measured, noise = values[updates], estimate_noise(values[updates])
    is_forced = np.diff(np.cumsum(is_step)[updates], prepend=-1) > 0
    starts, degrees = _partition_signal(measured / noise, is_forced).T
    lengths = np.diff(starts, append=len(measured))
    derivatives, errors = np.empty((2, COEFFICIENT_COUNT, len(measured)))
    is_rough = lengths < 5
    for length, degree in set(zip(lengths.tolist(), degrees.tolist(), strict=True)):
        pieces = (lengths == length) & (degrees == degree)
        samples = starts[pieces, None] + np.arange(length)
        basis, gains = _build_basis(length, degree)
        offsets = measured[samples] - measured[samples[:, :1]]
        fitted = offsets @ basis[0].T @ basis[1:]
        variances = np.sum((offsets - fitted[0]) ** 2, axis=1) / max(length - degree - 1, 1)
        is_rough[pieces] |= variances > (ERROR_BOUND * noise) ** 2
        fitted[0] += measured[samples[:, :1]]
        derivatives[:, samples] = fitted
        errors[:, samples] = gains[:, None] * np.sqrt(np.maximum(variances, noise**2))[:, None]
    scale = (interval * (updates[1] - updates[0])) ** -np.arange(COEFFICIENT_COUNT, dtype=float)
    is_knot = np.isin(np.arange(len(values)), [0, *updates[starts[1:]]])
    jet = Jet(
        derivatives=derivatives * scale[:, None],
        errors=ERROR_BOUND * errors * scale[:, None],
        is_knot=is_knot,
        degrees=degrees,
        is_rough=is_rough,
    )
    if len(updates) == len(values):
        return jet
    latest = np.maximum(np.searchsorted(updates, np.arange(len(values)), "right") - 1, 0)
    delays = interval * (np.arange(len(values)) - updates[latest])
    rows = np.array(
        [jet.extrapolate_derivative(k, latest, delays) for k in range(COEFFICIENT_COUNT)]
    )
    return replace(jet, derivatives=rows[:, 0], errors=rows[:, 1])


@lru_cache(maxsize=256)
def _build_basis(length: int, degree: int) -> tuple[Floats, Floats]:
    """Return the orthonormal polynomials of a piece, and each derivative's noise gain.

    The first array is [1 + order, polynomial, sample]: all polynomials, and then the derivatives of
    those that each order uses. Up to order 2 that is at least the polynomial of that order, to be
    unbiased. The gains [order, sample] include one more polynomial, for the truncation error.
    """
    count = min(COEFFICIENT_COUNT + 1, length)
    positions, legendre = np.linspace(-1, 1, length), np.polynomial.legendre
    coefficients = np.linalg.inv(np.linalg.qr(legendre.legvander(positions, count - 1), mode="r"))
    orders = np.arange(COEFFICIENT_COUNT)
    scale = 2 / max(length - 1, 1)
    basis = np.array(
        [legendre.legval(positions, legendre.legder(coefficients, k, scale)) for k in orders]
    )
    excess = np.arange(count)[:, None] - np.maximum(degree, np.minimum(orders, 2))[:, None, None]
    gains = np.sqrt(np.sum(basis**2 * (excess <= 1), axis=1))
    gains[np.maximum(degree, orders) + 2 > length] = 1e20  # No sample is left to test the fit.
    return np.concatenate([basis[:1], basis * (excess <= 0)]), gains


@compile_kernel
def _partition_signal(values: Floats, is_forced: Flags) -> Indices:
    """Return [piece, (start, degree)] for ``values``, whose noise is at least 1.

    A beam of open pieces is extended sample by sample, each by Givens rotations of its QR factors.
    """
    n = COEFFICIENT_COUNT
    costs, choices = np.zeros(len(values) + 1), np.zeros((len(values) + 1, 2), np.intp)
    factors, row = np.zeros((BEAM_WIDTH, n + 1, n + 1)), np.empty(n + 1)
    starts, totals = np.full(BEAM_WIDTH, -1), np.full(BEAM_WIDTH, np.inf)
    for sample in range(len(values)):
        if is_forced[sample]:
            starts[:], totals[:] = -1, np.inf
        # A young piece has not yet had the samples to show its worth.
        worst = np.argmax(np.where((starts >= 0) & (sample - starts <= n + 2), -np.inf, totals))
        starts[worst], factors[worst], costs[sample + 1] = sample, 0.0, np.inf
        for slot in range(BEAM_WIDTH):
            start, factor = starts[slot], factors[slot]
            if start < 0:
                continue
            length, row[0], row[n] = sample + 1 - start, 1.0, values[sample] - values[start]
            for j in range(1, n):
                row[j] = row[j - 1] * (length - 1)
            for i in range(n + 1):
                norm = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
                if norm > 0:
                    cosine, sine = factor[i, i] / norm, row[i] / norm
                    for j in range(i, n + 1):
                        upper = factor[i, j]
                        factor[i, j] = cosine * upper + sine * row[j]
                        row[j] = cosine * row[j] - sine * upper
            squares, totals[slot] = 0.0, 1e300
            for degree in range(n - 1, -1, -1):
                squares += factor[degree + 1, n] ** 2
                # One sample more than the coefficients fits by chance too easily.
                if length > degree + 2 or degree == 0:
                    variance = squares / (length - degree - 1) if length > 1 else 1e20
                    misfit = length / 2 * (variance if variance < 1 else 1 + math.log(variance))
                    total = costs[start] + misfit + COEFFICIENT_COST * (degree + 2)
                    totals[slot] = min(totals[slot], total)
                    if total < costs[sample + 1]:
                        costs[sample + 1] = total
                        choices[sample + 1, 0], choices[sample + 1, 1] = start, degree
    ends = [len(values)]
    while choices[ends[-1], 0] > 0:
        ends.append(choices[ends[-1], 0])
    return np.asarray(choices[np.array(ends[::-1])])


def find_runs(keys: NDArray[np.number] | Flags) -> tuple[Indices, Indices]:
    """Return the start and the end index of each run of equal ``keys``."""
    cuts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return np.r_[0, cuts], np.r_[cuts, len(keys)]


def subsample_evenly(items: Indices, max_count: int) -> Indices:
    """Return at most ``max_count`` evenly spaced ``items``."""
    return items.take(np.linspace(0, len(items) - 1, min(max_count, len(items))).astype(np.intp))
