"""Continuous piecewise-affine laws, as of limiters, dead zones, end stops and backlash."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np

from specs.stl.terms import Signal
from specs.trace import Floats
from surrogates.automaton.functions import Monomial, Row
from surrogates.data.derivatives import Flags
from surrogates.learning.diagram.regression import (
    TOLERANCE,
    Columns,
    ExactRegression,
    Terms,
    compute_scales,
    select_parents,
    standardize_rows,
)
from surrogates.learning.sparse_regression import evaluate_row

MAX_PIECE_COUNT = 6
MAX_ERROR = 0.05  # RMS, of the standard deviation. A piece may be too rare to be found.
TRIAL_COUNT = 120


def find_limiter(
    columns: Columns, variables: Sequence[str], target: str, rng: np.random.Generator
) -> Row | None:
    """Return ``target`` as minima and maxima of affine laws in ``variables``, or None."""
    values, scale = columns[target], compute_scales(columns[target])
    table = np.array([columns[name] for name in variables])
    # The simplest pieces are a constant or one variable, and these are found even if they are rare.
    pieces = [Row(terms=(((), limit),)) for limit in (values.min(), values.max())]
    pieces += [Row(terms=(((name,), sign),)) for sign in (1.0, -1.0) for name in variables]
    operands = np.vstack([values * 0 + values.min(), values * 0 + values.max(), table, -table])
    matches = np.abs(operands - values) < TOLERANCE * scale
    is_open, chosen = np.ones(len(values), bool), list[Row]()
    while is_open.sum() > 1 and len(chosen) < MAX_PIECE_COUNT:
        counts = np.count_nonzero(matches & is_open, axis=1)
        if counts.max() > max(is_open.sum() / 20, 1):
            chosen.append(pieces[counts.argmax()])
        else:
            # A further piece most likely reads what the others do.
            parents = sorted(set().union(*(piece.reads for piece in chosen)))
            piece = _find_piece(columns, parents, values, is_open, rng) if parents else None
            remaining = {name: columns[name][is_open] for name in (target, *variables)}
            piece = piece or _find_piece(
                columns, _list_parents(remaining, target), values, is_open, rng
            )
            if piece is None:
                break
            chosen.append(piece)
        is_open &= np.abs(evaluate_row(chosen[-1], columns) - values) > 10 * TOLERANCE * scale
    if is_open.mean() > 0.05 or not any(piece.reads for piece in chosen):
        return None
    operands = np.array([evaluate_row(piece, columns) for piece in chosen])
    matches = np.abs(operands - values) <= 10 * TOLERANCE * scale
    is_used = np.ones(len(chosen), bool)
    for index in range(len(chosen)):
        is_used[index] = False
        is_used[index] = np.any(matches[index] & ~matches[is_used].any(axis=0))
    # At each sample, it is the least of the pieces that are no less (Tarela et al. 1990).
    masks = np.unique(((operands > values) | matches)[:, ~is_open] & is_used[:, None], axis=1).T
    masks = masks[[np.all(masks <= mask, axis=1).sum() == 1 for mask in masks]]
    is_constant = np.array([not piece.reads for piece in chosen])
    masks &= ~is_constant | (
        operands[:, 0] <= np.where(masks & is_constant, operands[:, 0], np.inf).min(1)[:, None]
    )
    result = np.max([operands[mask].min(axis=0) for mask in masks], axis=0)
    if np.sqrt(np.mean((result - values) ** 2)) > MAX_ERROR * scale:
        return None
    texts = np.array(
        [" + ".join(_format_term(*term) for term in piece.terms) or "0" for piece in chosen]
    )
    minima = [reduce("min({}, {})".format, texts[mask]) for mask in masks]
    return Row(known=str(reduce("max({}, {})".format, minima)).replace("+ -", "- "))


def _list_parents(columns: Columns, target: str) -> list[str]:
    """Add to the greedy choice, which misses a small difference of two similar variables."""
    variables = [name for name in columns if name != target]
    stride = 1 + len(columns[target]) // 300
    regression = ExactRegression({(name,): columns[name][::stride] for name in variables})
    ranked = [
        variables[i]
        for i in np.argsort(-regression.compute_importances(columns[target][::stride]))[:4]
    ]
    return list(dict.fromkeys([*select_parents(columns, variables, target), *ranked]))


def _format_term(monomial: Monomial, weight: float) -> str:
    text = "*".join([f"{weight:.10g}", *map(str, map(Signal, monomial))])
    return re.sub(r"^(-?)1\*", r"\1", text)


def _find_piece(
    columns: Columns,
    parents: Sequence[str],
    values: Floats,
    is_open: Flags,
    rng: np.random.Generator,
) -> Row | None:
    """Return the affine law that fits most open samples, by RANSAC on a few short windows."""
    table = np.array([columns[name][is_open] for name in parents])
    matrix, target = (
        np.c_[standardize_rows(table).T, np.ones(table.shape[1])],
        standardize_rows(values)[is_open],
    )
    size = len(parents) // 2 + 1  # Of a window. Two determine a law, and two more test it.
    starts = rng.integers(len(target), size=(TRIAL_COUNT, 4, 1))
    starts[::2, 2:] = starts[::2, :2]  # Fewer windows more often lie in one piece.
    seeds = (starts + np.arange(size)).reshape(TRIAL_COUNT, -1) % len(target)
    ridge = np.broadcast_to(1e-11 * np.eye(matrix.shape[1]), (TRIAL_COUNT, *[matrix.shape[1]] * 2))
    factors = np.linalg.qr(np.concatenate([matrix[seeds], ridge], axis=1))
    weights = np.linalg.solve(
        factors.R, factors.Q[:, : seeds.shape[1]].mT @ target[seeds][..., None]
    )
    stride = 1 + len(target) // 300
    counts = np.sum(
        np.abs(matrix[::stride] @ weights[..., 0].T - target[::stride, None]) < TOLERANCE, 0
    )
    inliers = np.abs(matrix @ weights[counts.argmax(), :, 0] - target) < TOLERANCE
    if inliers.sum() < max(2 * size + 4, len(target) / 10):
        return None
    terms: Terms = {(name,): row[inliers] for name, row in zip(parents, table, strict=True)}
    return ExactRegression(terms).fit_law(values[is_open][inliers])
