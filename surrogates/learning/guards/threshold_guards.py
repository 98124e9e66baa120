"""Guards that compare one signal with thresholds, each a smooth function of other variables.

Few switches cannot place any one threshold, but all edges of a component together can: thresholds
move alike, and that of the way back lies a little to the other side. So even an edge that no trace
has taken gets a guard.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np
from scipy.linalg import block_diag

from specs.trace import Floats
from surrogates.automaton.functions import Function, Network, Row
from surrogates.data.derivatives import Indices, subsample_evenly
from surrogates.learning.guards.belief import Belief, Constraints
from surrogates.learning.guards.surfaces import Columns, GuardFit, GuardSamples, score_guards

type Pair = tuple[int, int]
type Scales = Mapping[str, tuple[float, float]]
"""By variable, its centre and spread."""

KNOTS = np.linspace(-1.6, 1.6, 7)  # In spreads of the variable.
NOISES = 0.01, 0.03, 0.1  # How far off its threshold the pivot may be at a switch.
MAX_SHAPE_COUNT = 80
MAX_CROSSING_COUNT = 30
MAX_INTERIOR_SAMPLE_COUNT = 80
# The prior's deviations, in spreads: common to all edges, to both ways of one, and of each alone.
SLOPE = 0.7, 0.15, 0.1
BEND = 0.1, 0.03, 0.03
LEVEL = 0.0, 1.5, 0.2
HYSTERESIS = 0.35


@dataclass(frozen=True, kw_only=True)
class Shape:
    pivot: str
    others: tuple[str, ...]
    falling: frozenset[Pair]
    """The edges, from the lower mode to the higher, that the pivot takes by falling."""
    noise: float
    parallel: bool = False
    """Whether the thresholds are straight and differ by constants only."""

    def get_direction(self, edge: Pair) -> int:
        source, target = edge
        return (1 if source <= target else -1) * (-1 if sort_pair(edge) in self.falling else 1)


def sort_pair(edge: Pair) -> Pair:
    return min(edge), max(edge)


class ThresholdModel:
    """What is known of the thresholds, given their shape."""

    def __init__(self, shape: Shape, edges: Mapping[Pair, GuardSamples], scales: Scales) -> None:
        self.shape, self.edges = shape, edges
        self._centre, self._spread = scales[shape.pivot]
        axes = np.eye(len(shape.others))
        hidden = np.reshape([2 * np.r_[axis, -knot] for axis in axes for knot in KNOTS], -1)
        units = len(axes) * len(KNOTS)
        self._network = Network(
            reads=shape.others,
            centre=np.array([scales[name][0] for name in shape.others]),
            spread=np.array([scales[name][1] for name in shape.others]),
            gain=np.ones(1),
            hidden=(units,),
            weights=np.r_[hidden, np.zeros(len(axes) + units + 1)],
        )
        self._belief = self._create_prior()
        crossings, bounds = zip(*map(self._build_constraints, edges), strict=True)
        self._belief.condition_on_equations(_join_constraints(crossings))
        self._belief.condition_on_inequalities(_join_constraints(bounds))
        self.negative_log_likelihood = self._belief.negative_log_likelihood - sum(
            evidence.dwell_gain for evidence in edges.values()
        )

    def fit_guard(self, edge: Pair) -> GuardFit:
        evidence, shape, side = self.edges[edge], self.shape, self.shape.get_direction(edge)
        width = len(self._belief.mean) // len(self.edges)
        own = slice(first := list(self.edges).index(edge) * width, first + width)
        last, covariance = self._belief.mean[own], self._belief.covariance[own, own]
        features = tuple((name,) for name in (shape.pivot, *shape.others))
        heights, basis = self._compute_basis(
            dict(zip((shape.pivot, *shape.others), evidence.stack_features(features), strict=True))
        )
        values = side * (heights - basis @ last)
        size = float(np.sqrt(np.mean(evidence.split(values)[2] ** 2))) or 1.0
        crossed = basis[: evidence.count_switches()[0]]
        leverage = np.sum(crossed @ covariance * crossed) / shape.noise**2
        (misfit,), (slack,), (false_trigger_rate,) = score_guards(
            evidence, values[None] / size, np.array([leverage])
        )
        slope = side / self._spread / size
        terms = (((shape.pivot,), slope), ((), -slope * self._centre))
        if shape.others:
            network = replace(
                self._network,
                gain=np.array([-side / size]),
                weights=np.r_[self._network.weights[:-width], last],
                doubt=np.asarray(np.linalg.cholesky(covariance + 1e-12 * np.eye(width)), float),
            )
            guard = Function(rows={"guard": Row(terms=terms)}, network=network)
        else:
            terms = (terms[0], ((), terms[1][1] - side * float(last[0]) / size))
            guard = Function(rows={"guard": Row(terms=terms)})
            slack = max(slack, np.sqrt(covariance[0, 0]) / size)
        return GuardFit(
            features=features,
            guard=guard,
            misfit=misfit,
            slack=slack,
            false_trigger_rate=false_trigger_rate,
        )

    def _create_prior(self) -> Belief:
        edges, count = list(self.edges), len(self.shape.others)
        deviations = np.repeat([SLOPE, BEND, LEVEL], [count, count * len(KNOTS), 1], axis=0).T
        if self.shape.parallel:
            deviations[0, count:-1] = deviations[1:, :-1] = 1e-3
        paired = np.array([[sort_pair(a) == sort_pair(b) for a in edges] for b in edges])
        groups = np.ones(paired.shape), paired, np.eye(len(edges))
        covariance = sum(np.kron(g, np.diag(d**2)) for g, d in zip(groups, deviations, strict=True))
        mean = np.zeros((len(edges), deviations.shape[1]))
        mean[:, -1] = [self.shape.get_direction(edge) * HYSTERESIS / 2 for edge in edges]
        return Belief(mean.ravel(), np.asarray(covariance))

    def _compute_basis(self, columns: Columns) -> tuple[Floats, Floats]:
        """The pivot, and what the weights of its threshold multiply."""
        heights = (columns[self.shape.pivot] - self._centre) / self._spread
        if not self.shape.others:
            return heights, np.ones((len(heights), 1))
        return heights, self._network.compute_features(columns)

    def _build_constraints(self, edge: Pair) -> tuple[Constraints, Constraints]:
        """Where the threshold lay, and on which side of it the pivot was elsewhere."""
        evidence, side, noise = self.edges[edge], self.shape.get_direction(edge), self.shape.noise
        heights, basis = self._compute_basis(evidence.crossed)
        some = subsample_evenly(np.arange(len(heights)), MAX_CROSSING_COUNT)
        uncertainty = np.abs(evidence.uncertainty[self.shape.pivot][some]) / self._spread
        crossings = Constraints(rows=basis[some], bounds=heights[some], noise=noise + uncertainty)
        beyond, passed = self._compute_basis(evidence.passed)
        within, stayed = self._compute_basis(evidence.stayed)
        close = _find_closest_samples(
            side * within, stayed[:, : len(self.shape.others)], evidence.visits
        )
        bounds = side * np.r_[within[close], -beyond]
        rows = side * np.vstack([stayed[close], -passed])
        return crossings, Constraints(rows=rows, bounds=bounds, noise=np.full(len(bounds), noise))


def select_threshold_model(
    variants: Mapping[Pair, Sequence[GuardSamples]],
    signals: Sequence[str],
    inputs: Sequence[str],
    scales: Scales,
) -> ThresholdModel:
    """One of ``signals`` is the pivot. Its thresholds depend on one other variable at most."""
    pairs = frozenset(map(sort_pair, variants))

    def compute_cost(model: ThresholdModel) -> float:
        shape = model.shape
        price = sum(1 if name in inputs else 2 for name in shape.others)
        # Modes are mostly numbered in the order in which the pivot passes through them.
        return model.negative_log_likelihood + price + 5 * (0 < len(shape.falling) < len(pairs))

    def refine_model(best: ThresholdModel) -> ThresholdModel:
        for edge, (_, *others) in variants.items():
            for evidence in others:
                best = min(
                    best,
                    ThresholdModel(best.shape, {**best.edges, edge: evidence}, scales),
                    key=compute_cost,
                )
        for pair in sorted(pairs) if len(pairs) > 1 else ():
            flipped = replace(best.shape, falling=best.shape.falling ^ {pair})
            best = min(best, ThresholdModel(flipped, best.edges, scales), key=compute_cost)
        kinds = product(NOISES, {False, bool(best.shape.others)})
        shapes = (replace(best.shape, noise=noise, parallel=parallel) for noise, parallel in kinds)
        return min(
            (ThresholdModel(shape, best.edges, scales) for shape in shapes), key=compute_cost
        )

    shapes = (
        Shape(pivot=pivot, others=others, falling=falling, noise=NOISES[1])
        for others in [(), *((name,) for name in (*inputs, *signals))]
        for pivot in signals
        for falling in (frozenset[Pair](), pairs)
        if pivot not in others
    )
    plain = {edge: evidence[0] for edge, evidence in variants.items()}
    ranked = sorted(
        (ThresholdModel(s, plain, scales) for s in islice(shapes, MAX_SHAPE_COUNT)),
        key=compute_cost,
    )
    return min(map(refine_model, ranked[:3]), key=compute_cost)


def _find_closest_samples(heights: Floats, others: Floats, visits: Indices) -> Indices:
    """The highest sample of each visit, wherever the other variables were about the same."""
    cells = np.searchsorted(visits, np.arange(len(heights)), side="right")
    for column in others.T:
        cells = cells * 64 + np.clip(np.round(6 * column), -31, 31).astype(int)
    order = np.argsort(-heights, kind="stable")
    return subsample_evenly(
        order[np.unique(cells[order], return_index=True)[1]], MAX_INTERIOR_SAMPLE_COUNT
    )


def _join_constraints(parts: Sequence[Constraints]) -> Constraints:
    return Constraints(
        rows=block_diag(*(part.rows for part in parts)),
        bounds=np.concatenate([part.bounds for part in parts]),
        noise=np.concatenate([part.noise for part in parts]),
    )
