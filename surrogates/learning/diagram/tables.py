"""Laws that are a lookup table in one variable, or in two."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from specs.trace import Floats
from surrogates.automaton.functions import Row, Table
from surrogates.learning.diagram.regression import (
    TOLERANCE,
    Columns,
    Laws,
    compute_scales,
    find_repeats,
    standardize_rows,
)

MAX_KNOT_COUNT = 40
MAX_TABLE_ERROR = 5e-3  # Of the standard deviation.
MAX_AXIS_COUNT = 60  # Variables among which a surface chooses its two.
SURFACE_DEGREE = 4
MAX_ROUGHNESS = 4  # A table's total variation, in ranges.
MIN_TRAVEL = 1.5  # In ranges. Anything is a smooth function of a variable that only rises.


def find_tables(columns: Columns, variables: Sequence[str], targets: Sequence[str]) -> Laws:
    """Return the ``targets`` that are piecewise-linear functions of one of ``variables``."""
    stride = 1 + len(columns["time"]) // 300
    table = np.array([columns[name][::stride] for name in targets])
    table /= np.ptp(table, axis=1, keepdims=True) + 1e-150
    orders = (np.argsort(columns[name][::stride]) for name in variables)
    roughness = np.round([np.abs(np.diff(table[:, order])).sum(axis=1) for order in orders], 6)
    fits = {}
    for target, values in zip(targets, roughness.T, strict=True):
        names = [variables[i] for i in values.argsort(stable=True) if values[i] < MAX_ROUGHNESS]
        tables = (_fit_table(name, columns[name], columns[target]) for name in names[:3])
        if fit := next(filter(None, tables), None):
            fits[target] = fit
    # A rough table may hide a small term that one of the close ones gives.
    max_error = 3 * min((error for _, error in fits.values()), default=0) + MAX_TABLE_ERROR / 50
    return {name: Row(table=table) for name, (table, error) in fits.items() if error < max_error}


def find_surfaces(
    columns: Columns, variables: Sequence[str], targets: Sequence[str]
) -> dict[str, tuple[list[str], float]]:
    """Return by target the two variables in which a polynomial fits best, and the error."""
    table = standardize_rows(np.array([columns[name] for name in variables]))
    pairs = np.array(list(combinations(np.flatnonzero(~find_repeats(table))[:MAX_AXIS_COUNT], 2)))
    if not len(pairs):
        return {}
    powers = np.tanh(table / 2)[..., None] ** np.arange(SURFACE_DEGREE + 1)
    exponents = np.array(
        [(i, j) for i, j in np.ndindex(powers.shape[2:] * 2) if i + j <= SURFACE_DEGREE]
    ).T
    matrices = powers[..., exponents[0]][pairs[:, 0]] * powers[..., exponents[1]][pairs[:, 1]]
    values = standardize_rows(np.array([columns[name] for name in targets])).T
    moments, gram = matrices.mT @ values, matrices.mT @ matrices + 1e-8 * np.eye(matrices.shape[2])
    squares = np.sum(values**2, axis=0) - np.sum(moments * np.linalg.solve(gram, moments), axis=1)
    return {
        name: (
            [variables[i] for i in pairs[row.argmin()]],
            np.sqrt(max(row.min(), 1e-9) / len(values)),
        )
        for name, row in zip(targets, squares.T, strict=True)
    }


def _fit_table(name: str, column: Floats, values: Floats) -> tuple[Table, float] | None:
    """Add the knot with the largest error, until few are left (Douglas and Peucker 1973)."""
    levels, indices = np.unique(column, return_index=True)
    heights, chosen, scale = values[indices], [0, len(levels) - 1], compute_scales(values)
    is_revisited = np.abs(np.diff(column)).sum() > MIN_TRAVEL * np.ptp(column)
    for _ in range(min(MAX_KNOT_COUNT, len(levels) // 2)):
        errors = np.abs(np.interp(levels, levels[chosen], heights[chosen]) - heights)
        if errors.max() < (MAX_TABLE_ERROR / 50 if is_revisited else TOLERANCE) * scale:
            break
        chosen = sorted([*chosen, int(errors.argmax())])
    knots, heights = levels[chosen], heights[chosen]
    error = np.abs(np.interp(column, knots, heights) - values).max() / scale
    if len(levels) < 6 or error > (MAX_TABLE_ERROR if is_revisited else TOLERANCE):
        return None
    # Each end continues with its slope, for three times the range.
    margin, slopes = 3 * np.ptp(knots), np.diff(heights) / np.diff(knots)
    table = Table(
        reads=name,
        knots=np.r_[knots[0] - margin, knots, knots[-1] + margin],
        values=np.r_[heights[0] - margin * slopes[0], heights, heights[-1] + margin * slopes[-1]],
    )
    return table, float(error)
