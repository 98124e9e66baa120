"""Symbolic regression: a law as a sparse polynomial in its variables and in a few units.

A unit is an elementary function of a weighted sum of few variables. Terms and units are added
greedily, as in projection pursuit, and the units' weights are fitted by variable projection.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, combinations, combinations_with_replacement, islice

import numpy as np

from specs.stl.terms import Signal
from specs.trace import Floats
from surrogates.automaton.functions import Row
from surrogates.learning.diagram.regression import Columns, compute_scales

type Terms = tuple[tuple[int, ...], ...]
"""The indices of each term's factors: the variables, and then the units."""

TANH, RECTIFIER, ROOT, EXP = "tanh({})", "max(0, {})", "sign({0})*sqrt(abs({0}))", "exp({})"
SIN = "sin({})"
FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    TANH: np.tanh,
    RECTIFIER: lambda x: np.maximum(x, 0),
    ROOT: lambda x: np.sign(x) * np.sqrt(np.abs(x)),
    SIN: np.sin,
    EXP: lambda x: np.exp(np.minimum(x, 30)),
}
MIN_ERROR = 1e-4  # Of the standard deviation. A closer fit gains nothing.
WEIGHT_COST, FACTOR_COST = 0.05, 0.0125  # In the logarithm of the error.
MAX_DEGREE = 4
MAX_UNIT_COUNT = 3
MAX_STEP_COUNT = 24
MAX_FAILURE_COUNT = 5
MAX_BLOCK_SIZE = 50


@dataclass(frozen=True, eq=False)
class Law:
    """A fit to ``target`` [sample] in the variables ``table`` [variable, sample]; the first is 1.

    Unit i is ``functions[i]`` of ``weights[i] @ table``. Weights of 0 are not fitted.
    """

    table: Floats
    target: Floats
    terms: Terms
    functions: tuple[str, ...]
    weights: Floats

    @cached_property
    def factors(self) -> Floats:
        pairs = zip(self.functions, self.arguments, strict=True)
        return np.vstack([self.table, *(FUNCTIONS[function](x) for function, x in pairs)])

    @cached_property
    def arguments(self) -> Floats:
        return self.weights @ self.table

    @cached_property
    def solution(self) -> tuple[Floats, Floats, Floats]:
        """The terms' values [term, sample], their inverse Gram matrix, and their coefficients."""
        matrix = _multiply_factors(self.factors, self.terms)
        gram = matrix @ matrix.T
        inverse = np.linalg.inv(gram + np.diag(1e-12 * np.diag(gram) + 1e-30))
        return matrix, inverse, inverse @ (matrix @ self.target)

    @cached_property
    def residuals(self) -> Floats:
        return self.target - self.solution[2] @ self.solution[0]

    @cached_property
    def score(self) -> float:
        error = np.nan_to_num(np.sqrt(np.mean(self.residuals**2)), nan=np.inf) + MIN_ERROR
        cost = WEIGHT_COST * (len(self.terms) + np.count_nonzero(self.weights))
        return float(np.log(error) + cost + FACTOR_COST * sum(map(len, self.terms)))

    def compute_slopes(self) -> Floats:
        """Return the law's derivative by each weight, as [unit, variable, sample]."""
        (matrix, _, coefficients), slopes = self.solution, np.zeros_like(self.arguments)
        for i, function in enumerate(self.functions):
            factors = self.factors.copy()
            factors[len(self.table) + i] = FUNCTIONS[function](self.arguments[i] + 1e-6)
            slopes[i] = coefficients @ (_multiply_factors(factors, self.terms) - matrix) / 1e-6
        return slopes[:, None] * self.table

    def fit_weights(self, max_evaluation_count: int) -> Law:
        """Return the law with the weights of its units fitted (Kaufman 1975)."""
        from scipy.optimize import leastsq

        @cache
        def replace_weights(*values: float) -> Law:
            np.place(weights := np.zeros(is_free.shape), is_free, values)
            return replace(self, weights=weights)

        def compute_jacobian(values: Floats) -> Floats:
            law = replace_weights(*values)
            (matrix, inverse, _), slopes = law.solution, law.compute_slopes()[is_free]
            return np.asarray(slopes @ matrix.T @ inverse @ matrix - slopes).T

        if not (is_free := self.weights != 0).any():
            return self
        values, *_ = leastsq(
            lambda values: replace_weights(*values).residuals,
            self.weights[is_free],
            Dfun=compute_jacobian,
            full_output=True,  # Otherwise it warns on reaching maxfev.
            ftol=1e-2,
            maxfev=max_evaluation_count,
            factor=1.0,
        )
        return replace_weights(*values)

    def prune_terms(self, start: int) -> Law:
        """Return the law without those of ``terms[start:]`` that cost more than they explain."""
        if len(self.terms) <= start:
            return self
        _, inverse, coefficients = self.solution
        index = start + int(np.argmin((coefficients**2 / np.diag(inverse))[start:]))
        terms = self.terms[:index] + self.terms[index + 1 :]
        used = sorted({*range(len(self.table))}.union(*terms))
        units = [i - len(self.table) for i in used[len(self.table) :]]
        pruned = replace(
            self,
            terms=tuple(tuple(map(used.index, term)) for term in terms),
            functions=tuple(self.functions[i] for i in units),
            weights=self.weights[units],
        )
        return pruned.prune_terms(start) if pruned.score < self.score else self

    def iterate_extensions(self, pool: Law) -> Iterator[Law]:
        """Yield the law with the best further term, block of terms, weight, and ``pool`` units."""
        slopes, count = self.compute_slopes(), len(self.factors)
        basis = np.linalg.qr(np.vstack([self.solution[0], slopes[self.weights != 0]]).T).Q
        residuals = self.residuals - basis @ (self.residuals @ basis)

        def compute_gains(features: Floats) -> Floats:
            norms = np.sum(features**2, axis=-1) * (1 + 1e-11) + 1e-30
            explained = np.sum((features @ basis) ** 2, axis=-1)
            return np.asarray((features @ residuals) ** 2 / (norms - explained))

        stems = {t[:i] + t[i + 1 :] for t in self.terms for i in range(len(t) + 1)}
        products = {tuple(sorted((*s, i))) for s in stems for i in range(1, count)}
        if terms := sorted(t for t in products - {*self.terms} if len(t) <= MAX_DEGREE):
            best = compute_gains(_multiply_factors(self.factors, terms)).argmax()
            yield replace(self, terms=(*self.terms, terms[best]))
        # Terms that nearly cancel each other gain nothing one at a time.
        monomials = chain.from_iterable(
            combinations_with_replacement(range(1, count), k + 1) for k in range(MAX_DEGREE)
        )
        block = islice((term for term in monomials if term not in self.terms), MAX_BLOCK_SIZE)
        pruned = replace(self, terms=(*self.terms, *block)).prune_terms(len(self.table))
        yield from [pruned] * (pruned.score < self.score - 1e-3)
        if self.functions:
            weights = self.weights.copy()
            weights.flat[np.argmax(compute_gains(slopes) * (weights == 0))] += 1e-3
            yield replace(self, weights=weights)
        if pool.functions and len(self.functions) < MAX_UNIT_COUNT:
            gains = compute_gains(self.factors[:, None] * pool.factors[len(self.table) :])
            for function in FUNCTIONS:
                masked = gains * np.equal(pool.functions, function)
                factor, unit = np.unravel_index(masked.argmax(), gains.shape)
                if masked.max() > gains.max() / 2:
                    yield replace(
                        self,
                        terms=(*self.terms, (int(factor), count)[not factor :]),
                        functions=(*self.functions, function),
                        weights=np.vstack([self.weights, pool.weights[unit]]),
                    )


def _multiply_factors(factors: Floats, terms: Sequence[tuple[int, ...]]) -> Floats:
    indices = [(*term, *[0] * (MAX_DEGREE - len(term))) for term in terms]
    return np.asarray(factors[indices, :].prod(axis=1))


def _list_units(table: Floats, centres: Floats, scales: Floats) -> list[tuple[str, Floats]]:
    """Return functions, and weights to start from: on one variable, or on a plain sum of two."""
    axes = np.eye(len(table))
    moving = [i for i, row in enumerate(table) if len(np.unique(row)) > 2]
    plain = axes * scales[:, None] + axes[0] * centres[:, None]
    knots = np.c_[np.quantile(table, [0.15, 0.5, 0.85], axis=1).T, np.zeros(len(table))]
    arguments = [axes[i] - knot * axes[0] for i in moving for knot in knots[i]]
    pairs = [(i, j) for i, j in combinations(moving, 2) if 0.1 < scales[i] / scales[j] < 10]
    arguments += [plain[i] + sign * plain[j] for i, j in pairs for sign in (1, -1)]
    shapes = (TANH, 1), (TANH, 4), (RECTIFIER, 1), (RECTIFIER, -1), (ROOT, 1)
    units = [(EXP, axes[i] * gain) for i in moving for gain in (0.5, -0.5)]
    angles = [plain[i] for i in moving if np.ptp(plain[i] @ table) > 1]  # In radians.
    units += [(SIN, angle + phase * axes[0]) for angle in angles for phase in (1e-9, np.pi / 2)]
    return units + [
        (function, gain * weights / spread + 1e-9 * axes[0])
        for weights in arguments
        if abs(np.mean(weights @ table)) < 4 * (spread := np.std(weights @ table))
        for function, gain in shapes
    ]


def fit_symbolic_law(columns: Columns, variables: Sequence[str], target: str) -> Row:
    """Return a short expression in a few ``variables`` that is close to ``target``."""
    names = [name for name in variables if np.ptp(columns[name])]
    raw = np.array([np.ones_like(columns[target]), *(columns[name] for name in names)])
    scales, means = np.r_[1, compute_scales(raw[1:])], np.r_[0, raw[1:].mean(axis=1)]
    # Laws are sparse in the plant's own variables, unless those lie far from 0.
    centres = np.array([float(f"{mean:.3g}") for mean in means]) * (np.abs(means) > 3 * scales)
    table, scale = (raw - centres[:, None]) / scales[:, None], compute_scales(columns[target])
    linear = ((), *zip(range(1, len(table))))
    best = law = Law(table, columns[target] / scale, linear, (), np.zeros((0, len(table))))
    units = _list_units(table, centres, scales)
    weights = np.reshape([weights for _, weights in units], (-1, len(table)))
    pool, failure_count = replace(law, functions=tuple(f for f, _ in units), weights=weights), 0
    for _ in range(MAX_STEP_COUNT):
        if best.residuals.std() < MIN_ERROR or failure_count == MAX_FAILURE_COUNT:
            break
        extensions = (other.fit_weights(8) for other in law.iterate_extensions(pool))
        law = min(extensions, key=lambda law: law.score, default=law)
        failure_count += 1
        if (pruned := law.prune_terms(len(table))).score < best.score - 1e-3:
            best, law, failure_count = pruned, pruned, 0
    texts = [
        f"({Signal(name)} - {centre:g})" if centre else str(Signal(name))
        for name, centre in zip(names, centres[1:], strict=True)
    ]
    return Row(known=_format_law(best.fit_weights(40).prune_terms(1), texts, scales, float(scale)))


def _format_law(law: Law, names: Sequence[str], scales: Floats, scale: float) -> str:
    """Return ``scale`` times ``law``, whose variables are ``names`` over ``scales[1:]``."""
    texts, scales = ["1", *names], np.r_[scales, np.ones(len(law.functions))]

    def format_sum(terms: Terms, weights: Floats) -> str:
        return " + ".join(
            "*".join([f"{weight / scales[list(term)].prod():.9g}", *(texts[i] for i in term)])
            for term, weight in zip(terms, weights, strict=True)
            if weight
        )

    for function, weights in zip(law.functions, law.weights, strict=True):
        texts.append(function.format(format_sum(((), *zip(range(1, len(weights)))), weights)))
    text = format_sum(law.terms, scale * law.solution[2])
    return text.replace("+ -", "- ").replace("- -", "+ ")
