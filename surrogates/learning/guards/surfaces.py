"""Guards: surfaces through the points where an edge was taken that keep the others on one side.

Candidates compete on description length: a point that lies on the surface is nearly free, while
each variable read and each visit to the mode that the guard would have cut short has a price.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from specs.trace import Floats
from surrogates.automaton.functions import Function, Monomial, Row, evaluate_monomial
from surrogates.data.derivatives import Indices
from surrogates.learning.sparse_regression import evaluate_row

MIN_DISTANCE = 1e-5  # Of a guard's range over its mode. Nothing is gained by fitting closer.
SURFACE_TOLERANCE = 3e-3  # A point this near lies on the surface.
OUTLIER_DISTANCE = 0.3  # A point further from the surface is an outlier.
FALSE_TRIGGER_COST = 3.0
MAX_VARIABLE_COUNT = 5
BEAM_WIDTH = 4

Columns = Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True, eq=False)
class GuardSamples:
    """Variables by name, in three kinds of place."""

    crossed: Columns
    """Where the guard was 0."""
    uncertainty: Columns
    """How far each of those places may be off, where switches wait for a tick."""
    resolution: float
    """A tick as a share of a visit. No guard can be told to fit closer than that."""
    passed: Columns
    """Where it was at least 0."""
    stayed: Columns
    """Where it was negative."""
    visits: Indices
    """Where each visit to the mode starts among ``stayed``."""
    dwell: float = 0.0
    """The least time in the mode. What happened sooner says nothing about the guard."""
    dwell_gain: float = 0.0
    """The description length that the dwell saves."""

    def count_switches(self) -> tuple[int, int]:
        return len(self.crossed["time"]), len(self.passed["time"])

    def split(self, stacked: Floats) -> list[Floats]:
        """Split values at ``stack_features`` into crossed, passed, stayed and the uncertainty."""
        *parts, perturbed = np.split(
            stacked, np.cumsum([*self.count_switches(), len(self.stayed["time"])]), -1
        )
        return [*parts, perturbed - parts[0]]

    def stack_features(self, features: Sequence[Monomial]) -> Floats:
        """[feature, crossed then passed then stayed then blurred]"""
        perturbed = {name: self.crossed[name] + self.uncertainty[name] for name in self.crossed}
        parts = (self.crossed, self.passed, self.stayed, perturbed)
        return np.array(
            [np.concatenate([evaluate_monomial(f, part) for part in parts]) for f in features]
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class GuardFit:
    features: tuple[Monomial, ...]
    guard: Function
    misfit: float
    """Its description length without the price of its variables."""
    slack: float
    false_trigger_rate: float

    @property
    def is_exact(self) -> bool:
        return self.slack < SURFACE_TOLERANCE and self.false_trigger_rate < 0.02


def fit_hyperplanes(
    evidence: GuardSamples, features: Sequence[Monomial], prices: Mapping[Monomial, float]
) -> list[GuardFit]:
    """The best hyperplanes over few features, sparsest first, until one is exact."""
    table = evidence.stack_features(features)
    usable = [j for j, row in enumerate(table) if np.ptp(row) > 1e-9 * np.abs(row).max()]
    subsets: list[tuple[int, ...]] = [(j,) for j in usable]
    fits: list[GuardFit] = []
    for size in range(1, min(MAX_VARIABLE_COUNT, sum(evidence.count_switches()) + 1) + 1):
        if not subsets:
            break
        weights, offsets, values = _compute_null_vectors(evidence, table[np.array(subsets)])
        misfit, slack, false_trigger_rate = score_guards(
            evidence, values, np.full(len(subsets), size)
        )
        price = [sum(prices[features[j]] for j in subset) for subset in subsets]
        order = np.argsort(misfit + price, kind="stable")
        for i in order[: 60 if size <= 2 else BEAM_WIDTH]:
            chosen = tuple(features[j] for j in subsets[i])
            terms = (*zip(chosen, map(float, weights[i]), strict=True), ((), float(offsets[i])))
            guard = Function(rows={"guard": Row(terms=terms)})
            fits.append(
                GuardFit(
                    features=chosen,
                    guard=guard,
                    misfit=misfit[i],
                    slack=slack[i],
                    false_trigger_rate=false_trigger_rate[i],
                )
            )
        best = min(fits, key=lambda fit: fit.misfit + sum(prices[f] for f in fit.features))
        if best.is_exact and evidence.count_switches()[0] > size + 1:
            break
        if size == 1 and len(usable) <= 50:
            subsets = list(combinations(usable, 2))
        else:
            grown = ({*subsets[i], j} for i in order[:BEAM_WIDTH] for j in usable)
            subsets = sorted({tuple(sorted(subset)) for subset in grown if len(subset) > size})
    return fits


def _compute_null_vectors(evidence: GuardSamples, table: Floats) -> tuple[Floats, Floats, Floats]:
    """For each [feature, place] in ``table``: the null space of [X, 1], with outliers trimmed.

    Gives weights, offset and the guard's value at each place, scaled to be about -1 in the mode.
    """
    centre, spread = table.mean(axis=2, keepdims=True), table.std(axis=2, keepdims=True)
    table = (table - centre) / spread
    crossed, passed, stays, uncertainty = evidence.split(table)
    points = crossed if crossed.size else passed
    middle = stays.mean(axis=2, keepdims=True)
    scatter = (stays - middle) @ (stays - middle).mT / stays.shape[2] + 1e-9 * np.eye(
        table.shape[1]
    )
    point_weights = np.ones_like(points[:, :1])
    for _ in range(6 if crossed.shape[2] > 5 else 1):
        point_weights /= point_weights.sum(axis=2, keepdims=True)
        anchor = (points * point_weights).sum(axis=2, keepdims=True)
        moment = ((points - anchor) * point_weights) @ (points - anchor).mT
        # Unit size over the mode rules out surfaces that all of its samples lie on.
        whiten = np.linalg.inv(
            np.linalg.cholesky(scatter + (middle - anchor) @ (middle - anchor).mT)
        )
        # Where the points leave the surface open, it is put as far as possible from the mode.
        moment += (1e-9 if crossed.size else 1.0) * scatter
        normal = whiten.mT @ np.linalg.eigh(whiten @ moment @ whiten.mT)[1][..., :1]
        if crossed.size:
            distance = np.abs(normal.mT @ (points - anchor))
            median, perturbed = (
                np.median(distance, axis=2, keepdims=True) + 1e-9,
                np.abs(normal.mT @ uncertainty),
            )
            point_weights = (distance <= 3 * median + perturbed) / (perturbed + median / 3) ** 2
    normal *= np.where(normal.mT @ (middle - anchor) > 0, -1, 1)
    values = (normal.mT @ (table - anchor))[:, 0]
    shift = np.zeros(len(values))
    if not crossed.size:  # Halfway between the two sides.
        _, beyond, within, _ = evidence.split(values)
        shift = (beyond.min(axis=1) + within.max(axis=1)) / 2
    weights = (normal / spread)[..., 0]
    offsets = -(weights * (centre + anchor * spread)[..., 0]).sum(axis=1) - shift
    return weights, offsets, values - shift[:, None]


def score_guards(
    evidence: GuardSamples, values: Floats, freedom: Floats
) -> tuple[Floats, Floats, Floats]:
    """Description length, typical distance of crossings, and share of visits cut short."""
    crossed, passed, stays, uncertainty = evidence.split(values)
    count = crossed.shape[1]
    distances = np.maximum(np.abs(crossed) - np.abs(uncertainty), 0)
    slack = np.median(distances, axis=1) if count else np.zeros(len(values))
    distances = np.sort(np.maximum(distances, evidence.resolution), axis=1)
    # Lying near the surface means little if the mode's other samples do so too.
    crowding = np.mean(stays > -3 * slack[:, None] - MIN_DISTANCE, axis=1)
    typical = np.maximum(distances, np.maximum(slack, crowding)[:, None])
    typical *= np.sqrt(count / np.maximum(count - freedom, 0.5))[:, None]
    # As many points as the guard has weights can always be met, and prove nothing.
    is_redundant = np.clip(np.arange(1, count + 1) - freedom[:, None], 0, 1)
    length = (
        is_redundant * np.log(np.clip(typical, MIN_DISTANCE, OUTLIER_DISTANCE) / OUTLIER_DISTANCE)
    ).sum(axis=1)
    wrong = np.concatenate([np.maximum.reduceat(stays, evidence.visits, axis=1), -passed], axis=1)
    wrong = (
        np.clip((wrong - np.minimum(3 * slack, 0.05)[:, None] - MIN_DISTANCE) / 0.1, 0, 1) ** 0.5
    )
    # A variable that has all but settled cannot time a switch.
    near_zero_share = np.mean(np.abs(stays) < 0.02, axis=1)
    # A surface met by every crossing is still useless if it is also met at other times.
    gain_per_crossing = -length / max(count, 1)
    false_trigger_rate = np.maximum(wrong.mean(axis=1), crowding)
    length += min(count, 3) * np.log(np.maximum(near_zero_share / 0.05, 1))
    return (
        length + (FALSE_TRIGGER_COST + gain_per_crossing) * wrong.sum(axis=1) - evidence.dwell_gain,
        slack,
        false_trigger_rate,
    )


def fit_guard_offset(evidence: GuardSamples, row: Row, shift: bool) -> GuardFit | None:
    """The guard on which ``row`` is 0 or, with ``shift``, has its usual value at the crossings."""
    terms = {(): 0.0} | dict(row.terms)
    values = np.array(list(terms.values())) @ evidence.stack_features(list(terms))
    crossed = evidence.split(values)[0]
    if shift and not len(crossed):
        return None
    offset = float(np.median(crossed)) if shift else 0.0
    stays = evidence.split(values - offset)[2]
    size = float(np.sqrt(np.mean(stays**2))) * (-1 if stays.mean() > 0 else 1)
    if not size:
        return None
    terms[()] -= offset
    guard = Row(terms=tuple((term, weight / size) for term, weight in reversed(terms.items())))
    misfit, slack, false_trigger_rate = score_guards(
        evidence, (values[None] - offset) / size, np.array([1.0 * shift])
    )
    return GuardFit(
        features=(),
        guard=Function(rows={"guard": guard}),
        misfit=misfit[0] + shift,
        slack=slack[0],
        false_trigger_rate=false_trigger_rate[0],
    )


def round_weights(evidence: GuardSamples, fit: GuardFit) -> GuardFit:
    """Return a guard on a plain sum or difference of its variables, if that fits as well."""
    terms = [(monomial, weight) for monomial, weight in fit.guard.rows["guard"].terms if monomial]
    if fit.guard.network is not None or len(terms) < 2:
        return fit
    row = Row(terms=tuple((monomial, float(np.sign(weight))) for monomial, weight in terms[::-1]))
    rounded = fit_guard_offset(evidence, row, shift=True)
    is_close = np.ptp(np.log(np.abs([weight for _, weight in terms]))) < 0.02
    return rounded if rounded and is_close and rounded.slack < 2 * fit.slack + MIN_DISTANCE else fit


def shift_past_samples(evidence: GuardSamples, fit: GuardFit) -> GuardFit:
    """Move an exact linear guard just past the samples that touch it, as a start at rest may."""
    if fit.guard.network is not None or not fit.is_exact:
        return fit
    row = fit.guard.rows["guard"]
    values = evaluate_row(row, evidence.stayed)
    reach = float(values[values < SURFACE_TOLERANCE].max(initial=-1)) + 1e-9
    if reach <= 0:
        return fit
    terms = dict(row.terms)
    terms[()] = terms.get((), 0.0) - reach
    return replace(fit, guard=Function(rows={"guard": Row(terms=tuple(terms.items()))}))


def refine_sampled_guard(evidence: GuardSamples, fit: GuardFit) -> GuardFit:
    """Move a linear guard to pass through the blur of every crossing, as far as it can."""
    from scipy.optimize import linprog

    features, old = zip(*fit.guard.rows["guard"].terms, strict=True)
    crossed, _, _, uncertainty = evidence.split(evidence.stack_features(features))
    weights = np.array(old)
    count = crossed.shape[1]
    sides = np.hstack([crossed - uncertainty, -crossed - uncertainty]).T * weights
    change = linprog(
        np.r_[np.zeros(len(weights)), np.ones(count)],
        A_ub=np.hstack([sides, -np.vstack([np.eye(count)] * 2)]),
        b_ub=np.zeros(2 * count),
        bounds=[(1, 1), *[(0.8, 1.2)] * (len(weights) - 1), *[(0, None)] * count],
    )
    if not change.success:
        return fit
    terms = zip(features, (weights * change.x[: len(weights)]).tolist(), strict=True)
    return replace(fit, guard=Function(rows={"guard": Row(terms=tuple(terms))}))
