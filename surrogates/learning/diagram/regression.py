"""Finds exact sparse laws among recorded variables, whose values have no error but rounding.

All that is linear in the variables is projected out first. That removes their collinearity, and
leaves a few nonlinear features to be chosen from thousands, on a random sketch of the samples.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from scipy.linalg import orth

from specs.stl.terms import Signal
from specs.trace import Floats
from surrogates.automaton.functions import Monomial, Row
from surrogates.data.derivatives import Flags
from surrogates.learning.sparse_regression import fit_sparse_weights, select_terms

type Columns = Mapping[str, Floats]
type Laws = dict[str, Row]
type Terms = dict[Monomial | str, Floats]
"""By monomial or expression, its values [sample]."""

TOLERANCE = 1e-7  # Of a variable's standard deviation.
SKETCH_SIZE = 40
MAX_FACTOR_COUNT = 70
MAX_FIT_COUNT = 30  # For each count of features. A later call finds the other laws.
MAX_PARENT_COUNT = 8
MAX_FEATURE_COUNT = 6  # In one law.
PRODUCT = "{}*{}"
OPERATIONS: dict[str, Callable[[Floats, Floats], Floats]] = {
    PRODUCT: np.multiply,
    "{}/{}": np.divide,
    "max({}, {})": np.maximum,
    "max({}, -{})": lambda a, b: np.maximum(a, -b),
    "{}*abs({})": lambda a, b: a * np.abs(b),
}


def compute_scales(table: Floats) -> Floats:
    """Return the standard deviation of each row, or more where rounding would exceed TOLERANCE."""
    return np.asarray(table.std(axis=-1) + 1e-6 * np.abs(table).max(axis=-1) + 1e-150)


def standardize_rows(table: Floats) -> Floats:
    """Return ``table`` [variable, sample] with each row centred and scaled."""
    centred = table - table.mean(axis=-1, keepdims=True)
    return np.asarray(centred / compute_scales(table)[..., None])


def iterate_exact_laws(
    columns: Columns, variables: Sequence[str], targets: Sequence[str], rng: np.random.Generator
) -> Iterator[Laws]:
    """Yield laws in ``variables`` for some ``targets``: the linear ones, then by feature count."""
    variables = [name for name in variables if np.ptp(columns[name])] or ["time"]
    table = np.array([columns[name] for name in variables])
    linear: Terms = dict(zip(zip(variables), table, strict=True))
    basis = orth(np.c_[np.ones(table.shape[1]), standardize_rows(table).T], 1e-10)
    # The first sketch is blind to all that is linear, and the second only to constants.
    sketch = rng.standard_normal((len(basis), SKETCH_SIZE)) / np.sqrt(len(basis) * SKETCH_SIZE)
    sketches = np.c_[sketch - basis @ (basis.T @ sketch), (sketch - sketch.mean(axis=0))[:, :12]]
    targets_table = standardize_rows(np.array([columns[name] for name in targets]))
    residuals, shapes = np.hsplit(targets_table @ sketches, [SKETCH_SIZE])
    is_open = np.linalg.norm(residuals, axis=1) > TOLERANCE
    regression = ExactRegression(linear)
    yield {
        name: law
        for name, is_nonlinear in zip(targets, is_open, strict=True)
        if not is_nonlinear and (law := regression.fit_law(columns[name]))
    }
    if not is_open.any():
        return

    # Of variables that differ only in unit, the first is a factor. Mere offsets come last.
    is_scaled, is_shifted = find_repeats(table), find_repeats(standardize_rows(table))
    order = np.lexsort((~_find_independent(standardize_rows(table)), is_shifted, is_scaled))
    factors = order[: min(np.sum(~is_scaled), MAX_FACTOR_COUNT)]
    keys, parts = [], []
    for template, operation in OPERATIONS.items():
        for second in factors:
            if template != "{}/{}" or table[second].min() * table[second].max() > 0:
                firsts = (
                    factors if template in ("{}/{}", "{}*abs({})") else factors[factors <= second]
                )
                values = operation(table[firsts], table[second])
                parts.append(
                    values @ sketches / (np.abs(values).max(axis=1, keepdims=True) + 1e-150)
                )
                keys += [(template, first, second) for first in firsts]
    features, feature_shapes = np.hsplit(np.concatenate(parts), [SKETCH_SIZE])
    norms = np.linalg.norm(features, axis=1)
    is_kept = np.flatnonzero(norms > 1e-11)
    if not len(is_kept):
        return
    features = features[is_kept] / norms[is_kept, None]

    # Orthogonal least squares, for all targets at once.
    names, residuals = np.array(targets)[is_open], residuals[is_open]
    axes, chosen = np.zeros((len(names), 0, SKETCH_SIZE)), np.zeros((len(names), 0), int)
    # Of features that differ by linear terms alone, the one most like the target needs the fewest.
    feature_shapes /= np.linalg.norm(feature_shapes, axis=1, keepdims=True) + 1e-150
    remainders = 1 - 1e-9 * np.abs(shapes[is_open] @ feature_shapes[is_kept].T)
    remainders += 1e-16 * np.arange(len(features))
    was_exact = np.zeros(len(names), bool)
    for _ in range(MAX_FEATURE_COUNT):
        best = np.argmax((residuals @ features.T) ** 2 / np.maximum(remainders, 1e-10), axis=1)
        axis = features[best] - (features[best, None] @ axes.mT @ axes)[:, 0]
        axis /= np.linalg.norm(axis, axis=1, keepdims=True) + 1e-150
        axes, chosen = np.concatenate([axes, axis[:, None]], axis=1), np.c_[chosen, best]
        residuals = residuals - axis * np.sum(axis * residuals, axis=1, keepdims=True)
        remainders -= (axis @ features.T) ** 2
        laws = {}
        is_exact = np.linalg.norm(residuals, axis=1) < TOLERANCE
        for i in np.flatnonzero(is_exact & ~was_exact)[:MAX_FIT_COUNT]:
            terms = dict(linear)
            for template, *pair in (keys[index] for index in is_kept[chosen[i]]):
                operands = tuple(variables[j] for j in pair)
                key = operands if template == PRODUCT else template.format(*map(Signal, operands))
                terms[key] = OPERATIONS[template](*table[pair])
            if law := ExactRegression(terms).fit_law(columns[names[i]]):
                laws[str(names[i])] = law
        was_exact = is_exact
        yield laws


def select_parents(columns: Columns, variables: Sequence[str], target: str) -> list[str]:
    """Return the few ``variables`` that best explain ``target`` in a linear regression."""
    if len(variables) <= MAX_PARENT_COUNT:
        return list(variables)
    stride = 1 + len(columns[target]) // 500
    matrix = standardize_rows(np.array([columns[name][::stride] for name in (target, *variables)]))
    values, matrix[0] = matrix[0].copy(), 1
    picks = select_terms(matrix, values, np.zeros(len(matrix)), 1e-8)[0]
    return [variables[index - 1] for index in sorted(picks[1:][:MAX_PARENT_COUNT])]


def _find_independent(table: Floats) -> Flags:
    """Return whether each row, of about size 1, is no linear combination of earlier ones."""
    diagonal = np.abs(np.diag(np.linalg.qr(table.T, mode="r")))
    return np.pad(diagonal > 1e-8, (0, len(table) - len(diagonal)))


def find_repeats(table: Floats) -> Flags:
    """Return whether each row is a multiple of an earlier one."""
    directions = table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-150)
    return np.asarray(np.abs(np.triu(directions @ directions.T, 1)).max(axis=0) > 1 - 1e-13)


class ExactRegression:
    """Fits targets [sample] exactly by a few of the same ``terms``."""

    def __init__(self, terms: Terms) -> None:
        self._keys, self._table = list(terms), np.array(list(terms.values()))
        self._matrix = np.vstack([np.ones(self._table.shape[1]), standardize_rows(self._table)])
        is_independent = _find_independent(self._matrix)
        factors = np.linalg.qr(self._matrix[is_independent].T)
        inverse, self._duals = np.linalg.inv(factors.R), np.zeros_like(self._matrix)
        self._duals[is_independent] = (
            inverse @ factors.Q.T / np.linalg.norm(inverse, axis=1)[:, None]
        )

    def compute_importances(self, target: Floats) -> Floats:
        """Return what each term adds to a regression on those that are no sum of earlier ones."""
        return np.asarray(np.abs(self._duals[1:] @ standardize_rows(target)))

    def fit_law(self, target: Floats) -> Row | None:
        """Return the shortest exact law that is found, or None."""
        is_needed, fits = np.r_[True, self.compute_importances(target) > TOLERANCE], []
        prices = np.r_[0, np.linspace(1, 1.01, len(self._keys))]
        # Greedy choice goes astray among terms that are sums of others, yet those may be shorter.
        for rows in [is_needed, is_needed | True][: 1 + (is_needed.sum() > 3)]:
            goal = standardize_rows(target), prices[rows], TOLERANCE**2
            if (fit := fit_sparse_weights(self._matrix[rows], *goal, strict=True)) is not None:
                fits.append(np.bincount(np.flatnonzero(rows), fit, len(rows))[1:])
        if not fits:
            return None
        scale = compute_scales(target)
        weights = min(fits, key=np.count_nonzero) * scale / compute_scales(self._table)
        offset = float(target.mean() - weights @ self._table.mean(axis=1))
        used = [(self._keys[i], float(weights[i])) for i in np.flatnonzero(weights)]
        used += [((), offset)] * bool(abs(offset) > TOLERANCE * scale)
        return Row(
            terms=tuple((key, weight) for key, weight in used if isinstance(key, tuple)),
            known=" + ".join(f"{w:.12g}*{key}" for key, w in used if isinstance(key, str)),
        )
