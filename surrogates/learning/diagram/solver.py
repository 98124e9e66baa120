"""Explains recorded variables one by one, each from those that were explained before it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from specs.stl.terms import Signal
from specs.trace import Floats
from surrogates.automaton.functions import Row
from surrogates.data.derivatives import Flags, Indices, subsample_evenly
from surrogates.learning.diagram.limiters import find_limiter
from surrogates.learning.diagram.regression import (
    TOLERANCE,
    Laws,
    compute_scales,
    iterate_exact_laws,
    select_parents,
    standardize_rows,
)
from surrogates.learning.diagram.symbolic import fit_symbolic_law
from surrogates.learning.diagram.tables import find_surfaces, find_tables
from surrogates.learning.fields.gaussian_process import sample_farthest_points
from surrogates.learning.sparse_regression import Library, evaluate_row, fit_sparse_weights

MAX_SAMPLE_COUNT = 4000  # To verify laws on.
SEED_SAMPLE_COUNT = 250  # To find them on, with two more for each variable.
MAX_TARGET_COUNT = 120
MAX_ATTEMPT_COUNT = 600  # Bounds the time that a large plant takes.
MAX_APPROXIMATION_COUNT = 5
MAX_APPROXIMATION_ERROR = 0.25  # Of a variable that later laws may read.
PARENT_COST = 0.7  # A further variable must lower the logarithm of the error by this much.


class Solver:
    """``laws`` gives variables from the roots and from earlier ones. The others are ``unknown``.

    ``columns`` holds ``time`` and all variables, as [sample].
    """

    def __init__(
        self, columns: Mapping[str, Floats], roots: Iterable[str], rng: np.random.Generator
    ) -> None:
        self.columns, self.known, self.rng = dict(columns), list(roots), rng
        self.laws: Laws = {}
        self.inexact: dict[str, list[str]] = {}
        """By variable whose law is an approximation, its parents."""
        self.partitions: dict[str, list[str]] = {}
        """By discrete root, the indicators of its values."""
        self._samples = subsample_evenly(np.arange(len(columns["time"])), MAX_SAMPLE_COUNT)
        self._attempt_count, self._exhausted_at = 0, (0, 0)
        """The latter counts the known variables and counterexamples at the last exact search."""
        self._counterexamples: set[int] = set()
        """Samples that have refuted a law. They show rare cases, such as a brief saturation."""

    @property
    def unknown(self) -> list[str]:
        known = {"time", *self.known}
        return [name for name in self.columns if name not in known]

    def add_root(self, name: str, indicators: Mapping[str, Floats]) -> None:
        """Make ``name`` known, with the ``indicators`` of its values if it is discrete."""
        self.columns |= indicators
        self.known += [name, *indicators]
        self.partitions |= {name: list(indicators)} if indicators else {}

    def list_independent(self, roots: Iterable[str]) -> list[str]:
        """Return the known variables whose laws do not read ``roots``, not even through others."""
        dependent = set(roots)
        for name, law in self.laws.items():
            dependent.update([name] * bool(law.reads & dependent))
        return [name for name in self.known if name not in dependent]

    def solve_linear(self, name: str) -> bool:
        """Look for an exact linear law, and return whether ``name`` is then known."""
        self._accept_laws(
            next(self._iterate_laws(self.known, [name] * (name not in self.known)), {})
        )
        return name in self.known

    def solve_declared(self, name: str, parents: Sequence[str]) -> None:
        """Look for an exact law in the declared ``parents`` alone."""
        self._accept_laws(next(filter(None, self._iterate_laws(parents, [name])), {}))

    def solve_goals(self, goals: Collection[str], may_approximate: bool = False) -> None:
        """Add laws, the simplest kind first, until the ``goals`` are known or none is found."""
        while not set(goals) <= set(self.known) and self._attempt_count < MAX_ATTEMPT_COUNT:
            progress, laws = (len(self.known), len(self._counterexamples)), {}
            targets = self.list_targets(goals)
            if progress != self._exhausted_at:
                laws = next(filter(None, self._iterate_laws(self.known, targets)), {})
                self._attempt_count += 1 + len(targets) * len(self.known) // 1000
                if not laws and progress[1] < len(self._counterexamples):
                    continue
                laws = laws or self._find_curves(targets) or self._find_switched_laws(targets)
                self._exhausted_at = progress[0], len(self._counterexamples)
            if not (laws := laws or self._approximate_best(targets * may_approximate)):
                return
            self._accept_laws(laws)

    def list_targets(self, goals: Collection[str]) -> list[str]:
        """Return some of the unknown ``goals``, and some locals that may lead to them."""
        others = [n for n in self.unknown if n not in goals and not n.startswith("der(")]
        return [n for n in self.unknown if n in goals][:MAX_TARGET_COUNT] + others[
            :MAX_TARGET_COUNT
        ]

    def approximate_law(self, name: str, variables: Sequence[str]) -> tuple[Row, float]:
        """Return a sparse quadratic law in a few ``variables``, and its relative RMS error."""
        columns = self._select_columns(subsample_evenly(self._samples, 500), [name, *variables])
        target, scale = columns[name], compute_scales(columns[name])
        variables = select_parents(columns, variables, name)
        library = Library(columns, variables, variables, degree=2)
        matrix = library.build_matrix(np.arange(len(target)))
        weights = fit_sparse_weights(matrix, target, library.prices, float(1e-4 * scale) ** 2)
        assert weights is not None
        error = float(np.std(target - weights @ matrix))
        return replace(library.build_row(weights), error=error), float(error / scale + TOLERANCE)

    def fit_symbolic_law(
        self, name: str, variables: Sequence[str], mask: Flags
    ) -> tuple[Row, float]:
        """Return a law in a few ``variables`` for the samples in ``mask``, and its error."""
        samples = subsample_evenly(np.flatnonzero(mask), MAX_SAMPLE_COUNT)
        columns = self._select_columns(samples, [name, *variables])
        variables = select_parents(columns, variables, name)
        points = standardize_rows(np.array([columns[n] for n in (name, *variables)])).T
        spread = samples[sample_farthest_points(points, SEED_SAMPLE_COUNT)]
        law = fit_symbolic_law(self._select_columns(spread, [name, *variables]), variables, name)
        error = float(np.std(evaluate_row(law, columns) - columns[name]))
        return replace(law, error=error), error / float(compute_scales(columns[name]))

    def _accept_laws(self, laws: Laws) -> None:
        self.laws |= laws
        self.known += laws

    def _select_columns(self, samples: Indices, names: Iterable[str] = ()) -> dict[str, Floats]:
        return {name: self.columns[name][samples] for name in ("time", *(names or self.columns))}

    def _iterate_laws(
        self, variables: Sequence[str], targets: Sequence[str], mask: Flags | None = None
    ) -> Iterator[Laws]:
        """Yield the laws of ``iterate_exact_laws`` that hold on all samples, or on ``mask``."""
        samples = self._samples if mask is None else np.flatnonzero(mask)
        seeds = subsample_evenly(samples, SEED_SAMPLE_COUNT + 2 * len(variables))
        seeds = np.union1d(seeds, np.intersect1d(samples, list(self._counterexamples)).astype(int))
        columns = self._select_columns(seeds, [*variables, *targets])
        for laws in iterate_exact_laws(columns, variables, targets, self.rng) if targets else ():
            for name, law in list(laws.items()):
                table = self._select_columns(samples, [name, *law.reads])
                errors = np.abs(evaluate_row(law, table) - table[name])
                if not errors.max() <= 100 * TOLERANCE * compute_scales(self.columns[name]):
                    del laws[name]
                    if len(self._counterexamples) < SEED_SAMPLE_COUNT:
                        self._counterexamples.update(samples[np.argsort(errors)[-4:]].tolist())
            yield laws

    def _find_curves(self, targets: Sequence[str]) -> Laws:
        columns = self._select_columns(self._samples)
        moving = [name for name in self.known if len(np.unique(columns[name][::7])) > 2] or ["time"]
        if laws := find_tables(columns, moving, targets):
            return laws
        for name in targets:  # One limiter at a time, as it may give others by a simpler law.
            self._attempt_count += 1 + len(moving) // 50
            if self._attempt_count < MAX_ATTEMPT_COUNT and (
                law := find_limiter(columns, moving, name, self.rng)
            ):
                return {name: law}
        return {}

    def _approximate_best(self, targets: Sequence[str]) -> Laws:
        """Approximate the variable that few others give most closely."""
        names = [name for name in targets if not name.startswith("der(")]
        if not names or len(self.inexact) >= MAX_APPROXIMATION_COUNT:
            return {}
        columns = self._select_columns(subsample_evenly(self._samples, SEED_SAMPLE_COUNT))
        options = [(name, *fit) for name, fit in find_surfaces(columns, self.known, names).items()]
        for name in names:
            law, error = self.approximate_law(name, self.known)
            options.append((name, sorted(law.reads), error))
        name, parents, error = min(options, key=lambda o: np.log(o[2]) + PARENT_COST * len(o[1]))
        if error > MAX_APPROXIMATION_ERROR:
            return {}
        self.inexact[name] = parents
        return {name: self.approximate_law(name, parents)[0]}

    def _find_switched_laws(self, targets: Sequence[str]) -> Laws:
        """Return the variables that have an exact law for each value of a discrete root."""
        for indicators in self.partitions.values():
            sums = dict.fromkeys(targets, Row())
            masks = {name: self.columns[name] > 0 for name in indicators}
            for indicator in sorted(masks, key=lambda name: -masks[name].sum()):
                found: Laws = {}
                for laws in self._iterate_laws(self.known, list(sums), masks[indicator]):
                    found = laws | found
                sums = {
                    name: _add_switched_law(total, indicator, found[name])
                    for name, total in sums.items()
                    if name in found
                }
            if sums:
                return dict([min(sums.items(), key=lambda item: len(item[1].terms))])
        return {}


def _add_switched_law(total: Row, indicator: str, law: Row) -> Row:
    terms = [((indicator, *monomial), weight) for monomial, weight in law.terms]
    parts = [total.known, law.known and f"{Signal(indicator)}*({law.known})"]
    return Row(terms=(*total.terms, *terms), known=" + ".join(filter(None, parts)))
