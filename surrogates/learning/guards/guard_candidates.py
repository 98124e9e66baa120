"""What the laws and the other edges of a component tell about an edge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from surrogates.automaton.definition import Mode
from surrogates.automaton.functions import Row
from surrogates.learning.guards.guard_samples import GuardCandidate
from surrogates.learning.guards.surfaces import GuardSamples, fit_guard_offset
from surrogates.learning.guards.threshold_guards import Pair
from surrogates.learning.sparse_regression import evaluate_row

MAX_MISLABELLED_FRACTION = 0.05  # A share of visits.


def is_shortcut(pair: Pair, chosen: Mapping[Pair, GuardCandidate]) -> bool:
    """Whether an edge is two others, with no time spent in the mode between them."""
    source, target = pair

    def is_satisfied(candidate: GuardCandidate) -> bool:
        evidence, guard = chosen[pair].evidence, candidate.fit.guard
        if guard.network is not None or not candidate.fit.is_exact:
            return False
        values = [
            evaluate_row(guard.rows["guard"], indices)
            for indices in (evidence.crossed, evidence.passed)
        ]
        return bool(np.all(np.concatenate(values) > -0.02))

    return any(
        is_satisfied(chosen[source, between]) and is_satisfied(chosen[between, target])
        for start, between in chosen
        if start == source and between not in pair and (between, target) in chosen
    )


def find_related_guard(
    pair: Pair,
    evidence: GuardSamples,
    chosen: Mapping[Pair, GuardCandidate],
    modes: Sequence[Mode],
    names: Sequence[str],
) -> GuardCandidate | None:
    """A guard from elsewhere that is exact here.

    Saturation switches where two laws agree. An edge seen seldom may share the guard of another
    into the same mode, lie parallel to the way back, or lie where a variable changes sign.
    """
    (source, target), own = pair, chosen[pair]
    for row in _iterate_law_differences(modes[source], modes[target]):
        fit = fit_guard_offset(evidence, row, False) if row.reads <= set(names) else None
        # Near that surface both laws fit, so a few samples there carry the wrong label.
        if fit and not own.is_proven and fit.false_trigger_rate < MAX_MISLABELLED_FRACTION:
            fit = replace(fit, false_trigger_rate=0.0)
        if fit and fit.is_exact:
            return GuardCandidate(fit=fit, evidence=evidence)
    hints = []
    if not own.fit.is_exact or own.evidence.count_switches()[0] <= 5:
        for other, candidate in chosen.items():
            if (
                candidate.is_proven
                and other != pair
                and (other[1] == target or other == pair[::-1])
            ):
                hints.append((candidate.fit.guard.rows["guard"], other[1] != target))
        hints += [
            (Row(terms=(((name,), 1.0),)), False) for name in names if evidence.count_switches()[0]
        ]
    fits = (
        fit_guard_offset(evidence, row, shift) for row, shift in hints if row.reads <= set(names)
    )
    return next(
        (GuardCandidate(fit=fit, evidence=evidence) for fit in fits if fit and fit.is_exact), None
    )


def _iterate_law_differences(first: Mode, second: Mode) -> Iterator[Row]:
    """For each value that two modes give by different sparse laws, one less the other."""
    for one, other in ((first.flow, second.flow), (first.readout, second.readout)):
        for name, row in one.rows.items() if one.network is None else ():
            terms = dict(row.terms)
            for monomial, weight in other.rows[name].terms:
                terms[monomial] = terms.get(monomial, 0.0) - weight
            if any(monomial and weight for monomial, weight in terms.items()):
                yield Row(terms=tuple(terms.items()))
