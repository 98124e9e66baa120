"""Sparse polynomial regression, and the search for the few laws that explain a signal."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np

from specs.stl.parser import parse_term
from specs.trace import Floats
from surrogates.automaton.functions import Monomial, Row, evaluate_monomial, evaluate_term
from surrogates.automaton.kernels.jit import compile_kernel
from surrogates.data.derivatives import Indices

MAX_TERM_COUNT = 10
MAX_PICK_COUNT = 20  # Greedy choice goes astray among similar terms, and pruning puts it right.


class Library:
    """Monomials in some variables, with a price that makes ``own`` ones and low degrees cheaper."""

    def __init__(
        self,
        columns: Mapping[str, Floats],
        variables: Sequence[str],
        own: Collection[str],
        degree: int = 3,
    ) -> None:
        self.columns = {name: columns[name] for name in ("time", *variables)}
        near = [name for name in variables if name in own]
        self.monomials: list[Monomial] = [(), *((name,) for name in variables)]
        if degree > 1:
            pairs = combinations_with_replacement(variables, 2)
            self.monomials += [p for p in pairs if len(variables) <= 12 or set(p) & set(near)]
        cubed = variables if len(variables) <= 5 else near
        if degree > 2 and len(cubed) <= 6:
            self.monomials += combinations_with_replacement(cubed, 3)
        self.prices = np.array(
            [0.5 + sum(0.5 if name in own else 0.8 for name in term) for term in self.monomials]
        )
        linear = np.array([len(term) < 2 for term in self.monomials])
        is_local = np.array([set(term) <= set(own) for term in self.monomials])
        self.tiers = np.arange(len(linear)), *map(np.flatnonzero, (linear, linear & is_local))
        """Ever narrower choices of monomials."""

    def build_matrix(self, samples: Indices) -> Floats:
        """[monomial, sample]"""
        columns = {name: column[samples] for name, column in self.columns.items()}
        return np.array([evaluate_monomial(monomial, columns) for monomial in self.monomials])

    def get_weights(self, row: Row) -> Floats:
        """Terms that are not in the library are left out."""
        terms = dict(row.terms)
        return np.array([terms.get(monomial, 0.0) for monomial in self.monomials])

    def refit_row(self, row: Row, samples: Indices, target: Floats, errors: Floats) -> Row:
        """Return ``row`` with its weights fitted to ``target`` at ``samples``, if they suffice."""
        weights = self.get_weights(row)
        terms = np.flatnonzero(weights)
        matrix = (self.build_matrix(samples)[terms] * weights[terms, None] / errors[samples]).T
        residuals = target[samples] / errors[samples] - matrix.sum(axis=1)
        weights[terms] *= 1 + np.linalg.lstsq(matrix, residuals)[0]
        return self.build_row(weights)

    def build_row(self, weights: Floats) -> Row:
        return Row(
            terms=tuple((self.monomials[i], float(weights[i])) for i in weights.nonzero()[0])
        )


def evaluate_row(row: Row, columns: Mapping[str, Floats]) -> Floats:
    """Return the sum of a row's terms and its known expression, without table and networks."""
    terms = (weight * evaluate_monomial(monomial, columns) for monomial, weight in row.terms)
    return np.asarray(sum(terms, evaluate_term(parse_term(row.known or "0"), columns)))


@compile_kernel
def select_terms(
    matrix: Floats, target: Floats, prices: Floats, goal: float
) -> tuple[Indices, float]:
    """Orthogonal least squares: take the constant, then the best buy, until ``goal`` is met."""
    chosen = np.zeros(min(MAX_PICK_COUNT, len(matrix), max(len(target) - 1, 1)), dtype=np.intp)
    sizes = np.zeros(len(matrix))
    for j in range(len(matrix)):
        for value in matrix[j]:
            sizes[j] += value * value
    misfit, best = 0.0, 0
    for count in range(len(chosen)):
        chosen[count] = best
        axis = matrix[best].copy()
        length, along = 0.0, 0.0
        for i in range(len(axis)):
            length += axis[i] * axis[i]
            along += axis[i] * target[i]
        misfit = 0.0
        for i in range(len(axis)):
            target[i] -= along / length * axis[i]
            misfit += target[i] * target[i]
        lowest = np.inf
        for j in range(len(matrix)):
            column, shared, left, correlation = matrix[j], 0.0, 0.0, 0.0
            for i in range(len(axis)):
                shared += axis[i] * column[i]
            for i in range(len(axis)):
                column[i] -= shared / length * axis[i]
                left += column[i] * column[i]
                correlation += column[i] * target[i]
            if left > 1e-16 * sizes[j]:
                cost = np.log(max(misfit - correlation**2 / left, goal)) + 0.3 * prices[j]
                if cost < lowest:
                    lowest, best = cost, j
        if misfit <= goal or lowest == np.inf:
            return chosen[: count + 1], misfit
    return chosen, misfit


def fit_sparse_weights(
    matrix: Floats, target: Floats, prices: Floats, goal: float, strict: bool = False
) -> Floats | None:
    """Weights of a few rows of ``matrix`` whose sum has a mean squared error of at most ``goal``.

    Where none does: None if ``strict``, else those terms that each cut the error by much.
    """
    goal *= len(target)
    picked, misfit = select_terms(matrix.copy(), target.copy(), prices, goal)
    if strict and misfit > goal:
        return None
    chosen, weights = list(picked), np.zeros(len(matrix))
    while chosen:
        q, r = np.linalg.qr(matrix[chosen].T)
        inverse = np.linalg.inv(r)
        fitted = inverse @ (q.T @ target)
        without = misfit + fitted**2 / (inverse**2).sum(axis=1)
        is_redundant = without <= (goal if strict else max(goal, 2 * misfit))
        if not is_redundant.any():
            weights[chosen] = fitted
            break
        drop = int(
            np.argmin(np.where(is_redundant, np.log(without + goal) - prices[chosen], np.inf))
        )
        misfit = without[drop]
        del chosen[drop]
    return None if strict and len(chosen) > MAX_TERM_COUNT else weights


def fit_robustly(matrix: Floats, target: Floats, prices: Floats, errors: Floats) -> Floats:
    """``fit_sparse_weights`` with outliers weighted away. ``errors`` [sample] are positive."""
    sample_weights = 1 / (errors + np.median(errors))
    for _ in range(4):
        goal = float(np.mean((errors * sample_weights) ** 2))
        weights = fit_sparse_weights(matrix * sample_weights, target * sample_weights, prices, goal)
        assert weights is not None
        residuals = np.abs(target - weights @ matrix)
        scales = errors + 3 * np.median(residuals)
        sample_weights = 1 / scales / (1 + (residuals / scales) ** 2)
    return np.asarray(weights)
