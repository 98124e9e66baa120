"""Fits the weights of a term graph to rollouts, by Levenberg-Marquardt.

The loss is that of Gaussian errors whose size is unknown for each signal, plus a Gaussian prior on
the weights. So a noisy signal counts for less, and the prior gives way as the fit gets closer. The
score adds the description length of the structure, and Laplace's approximation of the rest.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.functions import Monomial
from surrogates.learning.latent import kernels
from surrogates.learning.latent.batch import Batch
from surrogates.learning.latent.graph import LATENT_LIMIT, Graph, Key
from surrogates.learning.latent.kernels import Singles

# Prior standard deviations of weights.
TERM_DEVIATIONS = 2.0, 1.0, 0.25, 0.125  # By degree. Those of a latent state are half as large.
UNIT_DEVIATIONS = {"tanh": 0.5, "rectifier": 0.3}
NETWORK_DEVIATION = DECAY_DEVIATION = 0.3
# Description lengths, in nats.
TERM_COST, FACTOR_COST, NODE_COST = 1.2, 0.9, 2.0


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    """How the residuals of a rollout are weighed."""

    memory: float
    """The fraction of the horizon over which a rollout forgets its errors.

    A free rollout would reward unstable flows, as small changes can steer those along any trace.
    """
    sample_count: float
    """The number of independent residuals that a trace counts as."""
    max_correlation: float
    """Of consecutive residuals. It is removed, which teaches more if the model can be right."""
    min_error: float = 1e-3
    """Relative to a signal's spread."""
    is_scheduled: bool = False
    """Whether a table over time takes the error that all traces share."""


def get_prior_deviation(
    key: Key, signals: Container[str], tanh_units: Container[str] = ()
) -> float:
    """Return a weight's prior standard deviation. It favours affine models and stable lags."""
    (kind, name), monomial = key
    if kind in UNIT_DEVIATIONS:
        return UNIT_DEVIATIONS[kind]
    if monomial and monomial[0] in tanh_units:
        return NETWORK_DEVIATION
    if kind == "flow" and name not in signals:
        return DECAY_DEVIATION if monomial == (name,) else TERM_DEVIATIONS[len(monomial)] / 2
    return TERM_DEVIATIONS[len(monomial)]


def get_term_cost(key: Key) -> float:
    """Return a term's description length. A node's offset and its own decay are free."""
    (kind, name), monomial = key
    is_free = not monomial or (kind, monomial) == ("flow", (name,))
    return 0.0 if is_free else TERM_COST + FACTOR_COST * len(monomial)


class Fit:
    """A graph on a batch. ``optimize_weights`` updates ``graph``, its Jacobian and ``score``."""

    def __init__(
        self, graph: Graph, batch: Batch, likelihood: Likelihood, correlations: Floats | None = None
    ) -> None:
        self.graph, self.batch, self.likelihood = graph, batch, likelihood
        kinds = "tanh", "rectifier", "output", "flow"
        self.rows = [node for kind in kinds for node in graph.gains if node[0] == kind]
        tanh_units, states = graph.list_nodes("tanh"), graph.list_nodes("flow")
        units = [*tanh_units, *graph.list_nodes("rectifier")]
        self.registers = {
            name: 1 + i for i, name in enumerate([*batch.input_names, *states, *units])
        }
        nodes = [*self.rows, *(("initial", state) for state in states)]
        indices = {node: i for i, node in enumerate(nodes)}
        self._keys = sorted(graph.weights, key=lambda key: indices[key[0]])
        self._row_indices = np.array([indices[node] for node, _ in self._keys])
        self._gains = np.array([graph.gains[node] for node, _ in self._keys])
        self._is_free = np.array([key not in graph.fixed for key in self._keys])
        self.keys = [key for key in self._keys if key not in graph.fixed]
        self.weights = np.array([graph.weights[key] for key in self.keys])
        self._means = np.array([graph.means.get(key, 0.0) for key in self.keys])
        self._all_weights = np.array([graph.weights[key] for key in self._keys])
        self.precisions = (
            np.array([get_prior_deviation(key, batch.signals, tanh_units) for key in self.keys])
            ** -2
        )
        latent_limits = [(-LATENT_LIMIT, LATENT_LIMIT)] * (len(states) - len(batch.signals))
        self._layout = kernels.Layout(
            row_starts=np.searchsorted(self._row_indices, np.arange(len(self.rows) + 1)).astype(
                np.uintp
            ),
            factors=index_factors([monomial for _, monomial in self._keys], self.registers),
            limits=np.array([*batch.limits, *latent_limits]),
            input_count=len(batch.input_names),
            tanh_count=len(tanh_units),
            unit_count=len(units),
            output_count=len(batch.signals),
        )
        self._gain = min(1 / (likelihood.memory * batch.step_count), 0.5)
        if correlations is None:
            errors = self.roll_out(self.weights)[1]
            ratios = np.sum(errors[:, 1:] * errors[:, :-1], axis=(0, 1)) / np.sum(
                errors**2, axis=(0, 1)
            )
            correlations = np.clip(np.nan_to_num(ratios), 0, likelihood.max_correlation)
        self.correlations: Floats = correlations
        self.score = np.inf

    def roll_out(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the registers [trace, step, register] and the errors [trace, block, signal]."""
        batch, scaled = self.batch, self._scale_weights(weights)
        starts = np.zeros((len(batch.starts), len(self._layout.limits)))
        starts[:, : len(batch.signals)] = batch.starts
        starts += scaled[self._layout.row_starts[-1] :]
        values = kernels.roll_out(
            self._layout, scaled, starts, batch.inputs, batch.measured, self._gain
        )
        errors = values[..., 1 + len(self.registers) :][..., : len(batch.signals)] - batch.measured
        blocks = errors[:, : batch.mask.shape[1] * batch.stride].reshape(
            *batch.mask.shape[:2], batch.stride, -1
        )
        return values, blocks.mean(axis=2)

    def compute_error(self) -> float:
        """Return the mean squared error of the rollouts."""
        return float(np.mean((self.roll_out(self.weights)[1] * self.batch.mask) ** 2))

    def optimize_weights(
        self, iteration_count: int, report: Callable[[float], None] = lambda _: None
    ) -> Self:
        """Lower the loss. ``report`` receives the RMS residual of each iteration."""
        loss, self.values, self._residuals = self._compute_loss(self.weights)
        damping, idle_count = 3.0, 0
        for _ in range(iteration_count):
            self.linearize_loss()
            report(float(np.sqrt(np.mean(self._residuals**2))))
            previous_loss = loss
            for _ in range(8):
                change = np.linalg.solve(
                    self.hessian + np.diag(damping * self.precisions), self.gradient
                )
                trial = self._compute_loss(self.weights - change)
                if trial[0] < loss:
                    (loss, self.values, self._residuals), damping = trial, damping / 4
                    self.weights = self.weights - change
                    break
                damping = 6 * damping + 3
            idle_count = idle_count + 1 if previous_loss - loss < 0.5 else 0
            if idle_count == 2 or loss == previous_loss:
                break
        self.graph = self.replace_weights(self.weights)
        occam_cost = (np.linalg.slogdet(self.hessian)[1] - np.log(self.precisions).sum()) / 2
        self.score = loss + occam_cost + self.compute_costs().sum() + NODE_COST * len(self.rows)
        return self

    def linearize_loss(self) -> None:
        """Set the weighted ``residuals`` and ``jacobian``, and the loss's Gauss-Newton model."""
        layout, values = self._layout, self.values
        self._steps = kernels.linearize_steps(
            layout, self._scale_weights(self.weights), values, self._gain
        )
        self._scales = np.sqrt(
            self._count_samples()
            / self.batch.mask.sum()
            / self._estimate_variances(self._residuals)
        )
        self.residuals = (self._residuals * self._scales).ravel()
        table = np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)
        a, b, c = layout.factors[self._is_free].T
        products = np.ascontiguousarray((table[a] * table[b] * table[c]).transpose(1, 2, 0))
        self.jacobian = self.compute_sensitivities(
            products * self._gains[self._is_free].astype(np.float32),
            self._row_indices[self._is_free],
        )
        self.hessian = self.jacobian.T @ self.jacobian + np.diag(self.precisions)
        self.hessian[np.diag_indices(len(self.weights))] *= (
            1 + 1e-10
        )  # Rounding may leave it indefinite.
        if not np.isfinite(self.hessian).all():  # The rollouts are chaotic.
            self.jacobian[:], self.hessian = 0, np.diag(self.precisions)
        self.gradient = self.jacobian.T @ self.residuals + self.precisions * (
            self.weights - self._means
        )

    def compute_sensitivities(self, products: Singles, rows: NDArray[np.intp]) -> Floats:
        """Return [residual, term] for terms adding ``products`` [trace, step, term] to ``rows``."""
        is_initial = rows >= len(self.rows)
        starts = (np.arange(len(self._layout.limits))[:, None] == rows - len(self.rows)) * products[
            0, 0
        ]
        products[..., is_initial] = 0
        sensitivities = kernels.propagate_forward(
            self._steps,
            products,
            (rows * ~is_initial).astype(np.uintp),
            np.ascontiguousarray(starts),
            self.batch.stride,
        )
        weighted = self._filter_errors(sensitivities)
        weighted *= self._scales[:, None].astype(np.float32)
        return weighted.clip(-1e5, 1e5, out=weighted).reshape(-1, len(rows)).astype(float)

    def pull_back_cotangents(self, cotangents: Floats) -> Singles:
        """Map ``cotangents`` [residual, k] to those of the row offsets, [trace, step, row, k]."""
        blocks = cotangents.reshape(*self._residuals.shape, -1) * self._scales[:, None]
        blocks *= self.batch.mask[..., None]
        blocks[:, :-1] -= self.correlations[:, None] * blocks[:, 1:]
        return kernels.propagate_backward(self._steps, blocks.astype(np.float32), self.batch.stride)

    def compute_costs(self) -> Floats:
        """Return the description length of each of ``keys``."""
        return np.array([get_term_cost(key) * (key not in self.graph.means) for key in self.keys])

    def replace_weights(self, weights: Floats) -> Graph:
        """Return the graph with ``weights`` for ``keys``."""
        fitted = dict(zip(self.keys, weights.tolist(), strict=True))
        return replace(self.graph, weights=self.graph.weights | fitted)

    def _scale_weights(self, weights: Floats) -> Floats:
        self._all_weights[self._is_free] = weights
        return np.asarray(self._all_weights * self._gains)

    def _count_samples(self) -> float:
        return float(self.likelihood.sample_count * self.batch.mask.mean(axis=1).sum())

    def _estimate_variances(self, residuals: Floats) -> Floats:
        squares = np.sum(residuals**2, axis=(0, 1)) / self.batch.mask.sum()
        return np.asarray(squares + self.likelihood.min_error**2)

    def _filter_errors(self, errors: NDArray[Any]) -> NDArray[Any]:
        """Turn ``errors`` [trace, block, signal, k] into residuals, in place."""
        if self.likelihood.is_scheduled and len(errors) > 1:
            errors -= errors.mean(axis=0)
        errors[:, 1:] -= self.correlations[:, None].astype(errors.dtype) * errors[:, :-1]
        errors *= self.batch.mask[..., None].astype(errors.dtype)
        return errors

    def _compute_loss(self, weights: Floats) -> tuple[float, Floats, Floats]:
        values, errors = self.roll_out(weights)
        residuals = self._filter_errors(errors[..., None])[..., 0]
        misfit = self._count_samples() * np.log(self._estimate_variances(residuals)).sum()
        return (
            float(
                np.nan_to_num(
                    (misfit + self.precisions @ (weights - self._means) ** 2) / 2, nan=1e30
                )
            ),
            values,
            residuals,
        )


def index_factors(monomials: Iterable[Monomial], registers: dict[str, int]) -> NDArray[np.uintp]:
    """Return the three registers of each monomial, padded with register 0, which holds 1."""
    return np.array(
        [[*(registers[name] for name in term), 0, 0, 0][:3] for term in monomials], np.uintp
    )
