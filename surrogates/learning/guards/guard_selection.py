"""Chooses the guard of each edge of a component, letting each learn from the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from surrogates.automaton.definition import Mode
from surrogates.automaton.functions import Monomial
from surrogates.learning.guards.guard_candidates import find_related_guard, is_shortcut
from surrogates.learning.guards.guard_samples import GuardCandidate, SwitchHistory
from surrogates.learning.guards.surfaces import (
    FALSE_TRIGGER_COST,
    GuardSamples,
    refine_sampled_guard,
)
from surrogates.learning.guards.threshold_guards import (
    NOISES,
    Pair,
    Shape,
    ThresholdModel,
    select_threshold_model,
)

MAX_EDGE_COUNT = 40
MAX_SCHEDULED_EDGE_COUNT = 16
MIN_LOOP_SHARE = 0.3


def choose_guards(history: SwitchHistory, modes: Sequence[Mode]) -> dict[Pair, GuardCandidate]:
    """Return guards by source and target mode, also for ways back that no trace has taken."""
    switches = history.switches
    ends = (end[switches.is_located].tolist() for end in (switches.source, switches.target))
    counts = Counter(zip(*ends, strict=True))
    # A rare self-loop is a missed visit to another mode.
    pairs = [
        (source, target)
        for (source, target), count in counts.most_common(MAX_EDGE_COUNT)
        if source != target or count > MIN_LOOP_SHARE * np.sum(switches.source == source)
    ]
    variants = {(a, b): history.collect_variants(a, b) for a, b in sorted(pairs)}
    candidates = {
        pair: found
        for pair, evidence in variants.items()
        if (found := history.fit_candidates(evidence))
    }
    shared = _find_shared_features(list(candidates.values()), history.prices)
    chosen = {pair: _select_guard(found, shared, history) for pair, found in candidates.items()}
    if len(chosen) <= MAX_SCHEDULED_EDGE_COUNT and not all(o.is_proven for o in chosen.values()):
        variants |= {
            (b, a): history.collect_variants(b, a) for a, b in chosen if (b, a) not in variants
        }
        chosen |= _fit_threshold_guards(chosen, variants, history)
    for pair, found in candidates.items():
        chosen[pair] = (
            find_related_guard(pair, found[0].evidence, chosen, modes, history.names)
            or chosen[pair]
        )
    for pair in sorted(chosen, key=lambda pair: chosen[pair].evidence.count_switches()):
        if is_shortcut(pair, chosen):
            del chosen[pair]
    return chosen


def _sum_feature_costs(
    features: Sequence[Monomial], shared: frozenset[Monomial], prices: Mapping[Monomial, float]
) -> float:
    return sum(prices[feature] * (0.15 if feature in shared else 1) for feature in features)


def _find_shared_features(
    edges: Sequence[Sequence[GuardCandidate]], prices: Mapping[Monomial, float]
) -> frozenset[Monomial]:
    """The edges of a component tend to read the same variables: the one or two that serve best."""
    ranked = [
        sorted(
            e, key=lambda o: o.fit.misfit + _sum_feature_costs(o.fit.features, frozenset(), prices)
        )[:25]
        for e in edges
    ]
    features = sorted(
        {f for candidates in ranked for candidate in candidates[:8] for f in candidate.fit.features}
    )

    def compute_length(shared: frozenset[Monomial]) -> float:
        each = (
            min(o.fit.misfit + _sum_feature_costs(o.fit.features, shared, prices) for o in e)
            for e in ranked
        )
        return sum(each) + sum(prices[feature] for feature in shared)

    return min(
        (frozenset(c) for size in range(3) for c in combinations(features, size)),
        key=compute_length,
    )


def _select_guard(
    candidates: Sequence[GuardCandidate], shared: frozenset[Monomial], history: SwitchHistory
) -> GuardCandidate:
    def compute_length(candidate: GuardCandidate) -> float:
        return candidate.fit.misfit + _sum_feature_costs(
            candidate.fit.features, shared, history.prices
        )

    best = min(candidates, key=compute_length)
    if (
        best.evidence.resolution
        and best.evidence.count_switches()[0] > 20
        and best.fit.slack < best.evidence.resolution
    ):
        return replace(best, fit=refine_sampled_guard(best.evidence, best.fit))
    if best.fit.is_exact:
        return best
    nonlinear = []
    for features in dict.fromkeys([frozenset(best.fit.features), shared]):
        names = sorted({name for feature in features for name in feature})
        for pivot, rises, noise in product(names, (True, False), NOISES):
            if 2 <= len(names) <= 3 and pivot not in history.data.inputs:
                others = tuple(name for name in names if name != pivot)
                falling = frozenset([] if rises else [(0, 1)])
                shape = Shape(pivot=pivot, others=others, falling=falling, noise=noise)
                model = ThresholdModel(shape, {(0, 1): best.evidence}, history.scales)
                nonlinear.append(
                    GuardCandidate.add_feature_cost(model.fit_guard((0, 1)), best.evidence)
                )
    return min([best, *nonlinear], key=compute_length)


def _fit_threshold_guards(
    chosen: Mapping[Pair, GuardCandidate],
    variants: Mapping[Pair, Sequence[GuardSamples]],
    history: SwitchHistory,
) -> dict[Pair, GuardCandidate]:
    """Guards from the likeliest schedule, unless an edge's own is clearly better."""
    inputs = [name for name in history.data.inputs if name in history.names]
    signals = [name for name in history.names[:-2] if name not in inputs]
    if not signals:
        return {}
    model = select_threshold_model(
        {p: r for p, r in variants.items() if r}, signals, inputs, history.scales
    )
    candidates = {
        p: GuardCandidate.add_feature_cost(model.fit_guard(p), evidence)
        for p, evidence in model.edges.items()
    }

    # The steps of a discrete signal are placed only to a sample, and line up by chance too easily.
    bonus = 3 * FALSE_TRIGGER_COST if history.discrete else 0.0

    def is_preferred(candidate: GuardCandidate, own: GuardCandidate | None) -> bool:
        if own is None:
            return candidate.fit.false_trigger_rate < 0.1
        is_confirmed = own.is_proven and own.evidence.count_switches()[0] > 4
        return not is_confirmed and candidate.fit.misfit < own.fit.misfit + bonus

    return {
        pair: candidate
        for pair, candidate in candidates.items()
        if is_preferred(candidate, chosen.get(pair))
    }
