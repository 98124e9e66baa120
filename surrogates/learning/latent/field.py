"""Keeps a term graph for the continuous signals up to date, from one of several starting points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from specs.trace import Floats
from surrogates.automaton.definition import Component
from surrogates.automaton.functions import Table
from surrogates.data.training_data import TrainingData
from surrogates.learning.latent.batch import MAX_STEP_COUNT, Batch
from surrogates.learning.latent.fitting import Fit, Likelihood
from surrogates.learning.latent.graph import Graph, Key, create_names
from surrogates.learning.latent.growth import grow_graph

LATENT_COUNT = 3
ITERATION_COUNT = 12
GROWTH_STEP_COUNT = 5  # For each signal in a round.
MAX_GROWING_SIGNAL_COUNT = 6  # More signals take one step each, which bounds a round's time.
SHORT_MEMORY = 1 / 40


@dataclass(frozen=True, kw_only=True)
class Start:
    """A starting point. Few traces leave the model open, and these resolve that differently."""

    name: str
    likelihood: Likelihood
    unit_count: int | None
    """The size of a network on all variables. If None, each signal grows its own terms."""
    joint_step_count: int = 0
    """Steps in which all signals grow terms together."""


STARTS = (
    Start(
        name="sparse terms",
        likelihood=Likelihood(memory=1 / 2, sample_count=100, max_correlation=0.9),
        unit_count=None,
    ),
    Start(
        name="whitened network",
        likelihood=Likelihood(memory=1 / 8, sample_count=200, max_correlation=0.97, min_error=2e-4),
        unit_count=12,
        joint_step_count=2,
    ),
    Start(
        name="network",
        likelihood=Likelihood(memory=1 / 8, sample_count=40, max_correlation=0),
        unit_count=12,
    ),
    Start(
        name="affine response",
        likelihood=Likelihood(
            memory=np.inf, sample_count=40, max_correlation=0, min_error=1e-4, is_scheduled=True
        ),
        unit_count=0,
    ),
)


class LatentField:
    """Models ``signals`` as one component that reads the inputs and the ``drivers``.

    Those are variables of other components: indicators of modes, and delayed signals.
    """

    def __init__(
        self,
        start: Start,
        data: TrainingData,
        signals: Sequence[str],
        drivers: Sequence[str],
        rng: np.random.Generator,
    ) -> None:
        self.signals, self.drivers, self._start, self._rng = signals, drivers, start, rng
        self.step = data.interval * -(-round(data.horizon / data.interval) // MAX_STEP_COUNT)
        self._scales = {
            name: (data.compute_centre(name), data.compute_spread(name))
            for name in (*signals, *data.inputs, *drivers)
        }
        self._scales |= {name: (0.0, 1.0) for name in drivers if name.startswith("[")}
        self._signal_graphs: dict[str, Graph] = {}
        self._fit: Fit | None = None

    def fit_component(self, data: TrainingData, report: Callable[[float], None]) -> Component:
        """Continue from the previous fit. ``report`` receives each iteration's RMS residual."""
        inputs, start = [*data.inputs, *self.drivers], self._start
        batch = Batch(data, self.signals, inputs, self._scales, self.step)
        if start.unit_count is None:
            for signal in self.signals:
                others = [*inputs, *(other for other in batch.parents if other != signal)]
                self._grow_signal(Batch(data, [signal], others, self._scales, self.step), report)
            graph, likelihood = self._merge_graphs(), replace(start.likelihood, memory=1 / 4)
        else:
            likelihood, previous = start.likelihood, self._fit.graph if self._fit else None
            graph = previous or Graph.create_linear(batch).add_network(
                batch, LATENT_COUNT, start.unit_count, self._rng
            )
            graph = self._approach_data(graph, batch, previous is None, report)
        self._fit = Fit(graph, batch, likelihood).optimize_weights(ITERATION_COUNT, report)
        self._fit = grow_graph(self._fit, start.joint_step_count, self._rng, report)
        # A model may lean on the pull towards the measurements, and drift without it.
        if self._compute_free_error(self._fit.graph, batch) > 4 * self._fit.compute_error():
            longer = Fit(self._fit.graph, batch, replace(likelihood, memory=8 * likelihood.memory))
            fits = self._fit, longer.optimize_weights(ITERATION_COUNT // 2, report)
            self._fit = min(fits, key=lambda fit: self._compute_free_error(fit.graph, batch))
        return self._build_component(self._fit.weights)

    def sample_components(self, scale: float) -> list[Component]:
        """Return the last fit moved by ``scale`` times a posterior draw, and by its opposite.

        Units stay: the flows are linear in the other weights, so large changes still fit.
        """
        fit = self._fit
        assert fit is not None
        is_free = np.array([node[0] in ("flow", "output") for node, _ in fit.keys])
        factor, change = cholesky(fit.hessian[np.ix_(is_free, is_free)]), np.zeros(len(is_free))
        change[is_free] = scale * solve_triangular(factor, self._rng.standard_normal(len(factor)))
        return [self._build_component(fit.weights + sign * change) for sign in (1, -1)]

    def _compute_free_error(self, graph: Graph, batch: Batch) -> float:
        return Fit(graph, batch, replace(self._start.likelihood, memory=np.inf)).compute_error()

    def _approach_data(
        self, graph: Graph, batch: Batch, is_new: bool, report: Callable[[float], None]
    ) -> Graph:
        """Fit short predictions first if the rollouts are far off, which avoids local minima."""
        likelihood = replace(self._start.likelihood, max_correlation=0, is_scheduled=False)
        is_far = not Fit(graph, batch, likelihood).compute_error() < 0.1
        for memory in [1e-9] * is_new + [SHORT_MEMORY] * is_far:
            graph = (
                Fit(graph, batch, replace(likelihood, memory=memory))
                .optimize_weights(5, report)
                .graph
            )
        return graph

    def _grow_signal(self, batch: Batch, report: Callable[[float], None]) -> None:
        """Grow one signal's graph. The other signals are inputs, so their errors hide nothing."""
        (signal,), likelihood = batch.signals, self._start.likelihood
        previous = self._signal_graphs.get(signal)
        if previous:  # A parent may have turned out to depend on the others.
            readable = {*batch.input_names, *(name for _, name in previous.gains)}
            previous = previous.remove_terms(
                k for k in previous.weights if not readable >= set(k[1])
            )
        graph = self._approach_data(
            previous or Graph.create_linear(batch), batch, not previous, report
        )
        stages = [(SHORT_MEMORY, 2)] * (not previous) + [(likelihood.memory, GROWTH_STEP_COUNT)]
        if len(self.signals) > MAX_GROWING_SIGNAL_COUNT:
            stages = [(likelihood.memory, 1)]
        for memory, step_count in stages:
            fit = Fit(graph, batch, replace(likelihood, memory=memory))
            graph = grow_graph(fit.optimize_weights(5, report), step_count, self._rng, report).graph
        self._signal_graphs[signal] = graph

    def _merge_graphs(self) -> Graph:
        merged = Graph(gains={}, weights={})
        names = {
            kind: iter(create_names(prefix, self._scales))
            for kind, prefix in (("flow", "latent"), ("rectifier", "excess"))
        }
        for signal, graph in self._signal_graphs.items():
            new_names = {n: next(names[k]) for k, n in graph.gains if k in names and n != signal}

            def rename_key(key: Key, new_names: dict[str, str] = new_names) -> Key:
                (kind, name), monomial = key
                return (kind, new_names.get(name, name)), tuple(
                    new_names.get(v, v) for v in monomial
                )

            merged = Graph(
                gains=merged.gains
                | {rename_key((node, ()))[0]: gain for node, gain in graph.gains.items()},
                weights=merged.weights
                | {rename_key(key): weight for key, weight in graph.weights.items()},
                means=merged.means | {rename_key(key): mean for key, mean in graph.means.items()},
                fixed=merged.fixed | {rename_key(key) for key in graph.fixed},
            )
        # The signals' states come first.
        gains = sorted(merged.gains.items(), key=lambda item: item[0][1] not in self.signals)
        return replace(merged, gains=dict(gains))

    def _build_component(self, weights: Floats) -> Component:
        fit = self._fit
        assert fit is not None
        batch, tables = fit.batch, {}
        if fit.likelihood.is_scheduled and len(batch.mask) > 1:
            means = np.sum(fit.roll_out(weights)[1] * batch.mask, axis=0) / batch.mask.sum(axis=0)
            knots = batch.data.time[0] + self.step * batch.stride * (np.arange(len(means)) + 0.5)
            for signal, mean in zip(self.signals, means.T, strict=True):
                tables[signal] = Table(
                    reads="time", knots=knots, values=-self._scales[signal][1] * mean
                )
        return fit.replace_weights(weights).build_component(batch, self._start.name, tables)
