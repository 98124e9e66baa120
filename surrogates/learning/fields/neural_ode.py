"""Flows as tanh networks, trained by multiple shooting: the fields of Kötz and Åkesson."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torchdiffeq import odeint_adjoint

from specs.stl.parser import parse_term
from surrogates.automaton.functions import Function, Network, Row, evaluate_term
from surrogates.data.derivatives import Flags, Indices, subsample_evenly
from surrogates.data.training_data import TrainingData
from surrogates.learning.sparse_regression import evaluate_row

UNIT_COUNT = 24
STEEPNESS = 0.4  # Of a unit at first, over a variable's spread.
MAX_SAMPLE_COUNT = 3000
MAX_SEGMENT_COUNT = 400
SEGMENT_STEP_COUNT = 3
TRACE_STEP_COUNT = 600
ITERATION_COUNT = 40


def fit_neural_flow(
    data: TrainingData,
    flow: Function,
    reads: Sequence[str],
    mask: Flags,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Function:
    """Return ``flow`` with a network of ``reads`` in place of each law that is not affine.

    It is fitted to the samples in ``mask``. ``report`` receives each value of the loss.
    """
    states = [
        state
        for state, row in flow.rows.items()
        if row.radials or any(len(monomial) > 1 for monomial, _ in row.terms)
    ]
    if not states or not mask.any():
        return flow
    rows = {state: Row(known=flow.rows[state].known) for state in states}
    network = _regress_network(data, rows, reads, np.flatnonzero(mask), rng)
    # Runge-Kutta's 3/8 rule evaluates a field at thirds of a step, which must be samples.
    step = 3 * max(1, round(data.horizon / data.interval / TRACE_STEP_COUNT / 3))
    length, cut_counts = step * SEGMENT_STEP_COUNT, np.cumsum(data.jumps | ~mask)
    starts = np.flatnonzero(mask[:-length] & (cut_counts[length:] == cut_counts[:-length]))
    if len(starts := subsample_evenly(starts, MAX_SEGMENT_COUNT)):
        network = _train_network(data, rows, network, starts, step, report)
    return Function(
        rows=rows | {k: v for k, v in flow.rows.items() if k not in rows}, network=network
    )


def _regress_network(
    data: TrainingData,
    rows: dict[str, Row],
    reads: Sequence[str],
    samples: Indices,
    rng: np.random.Generator,
) -> Network:
    """Return random hidden units, with an output layer that is regressed on the derivatives."""
    samples = subsample_evenly(samples, MAX_SAMPLE_COUNT)
    columns = {name: column[samples] for name, column in data.columns.items()}
    rates, errors = [], []
    for state, row in rows.items():
        signal, order = data.get_source(state)
        jet = data.get_jet(signal)
        rates.append(jet.derivatives[order + 1, samples] - evaluate_row(row, columns))
        errors.append(jet.errors[order + 1, samples])
    gain = np.std(rates, axis=1) + 1e-150
    slopes = rng.normal(size=(UNIT_COUNT // 2, len(reads))) * STEEPNESS / np.sqrt(len(reads))
    biases = rng.uniform(0.3, 1, size=(UNIT_COUNT // 2, 1))
    # Mirrored pairs can bend a value both evenly and oddly along each direction.
    hidden = np.block([[slopes, biases], [-slopes, biases]]).ravel()
    network = Network(
        reads=tuple(reads),
        centre=np.array([data.compute_centre(name) for name in reads]),
        spread=np.array([data.compute_spread(name) for name in reads]),
        gain=gain,
        hidden=(UNIT_COUNT,),
        weights=np.r_[hidden, np.zeros(len(gain) * (len(reads) + UNIT_COUNT + 1))],
    )
    features, layer = network.compute_features(columns), []
    for rate, error, size in zip(rates, errors, gain, strict=True):
        weighted = features.T / ((error / size) ** 2 + 1e-8) / len(samples)
        gram = weighted @ features + 0.01 * np.eye(len(weighted))
        layer.append(np.linalg.solve(gram, weighted @ rate / size))
    return replace(network, weights=np.r_[hidden, *layer])


def _train_network(
    data: TrainingData,
    rows: dict[str, Row],
    network: Network,
    starts: Indices,
    step: int,
    report: Callable[[float], None],
) -> Network:
    """Fit all weights to the segments that begin at ``starts``, in steps of ``step`` samples."""
    terms = [parse_term(row.known or "0") for row in rows.values()]
    names = {"time", *network.reads}.union(*(term.signals for term in terms))
    indices = np.arange(step * SEGMENT_STEP_COUNT + 1)[:, None] + starts
    columns = {name: torch.tensor(data.columns[name][indices]) for name in names}
    measured = torch.stack([columns[state][::step] for state in rows], dim=-1)
    centre, spread, gain = map(torch.tensor, (network.centre, network.spread, network.gain))
    hidden, output = layers = [
        torch.tensor(w, requires_grad=True) for w in network.iterate_layers()
    ]

    best_loss, weights = np.inf, network.weights

    def compute_rates(sample: Tensor, x: Tensor) -> Tensor:
        """Return the change [segment, state] per sample. Other variables are the recorded ones."""
        values = {name: column[round(sample.item())] for name, column in columns.items()}
        values |= dict(zip(rows, x.unbind(dim=1), strict=True))
        inputs = (torch.stack([values[name] for name in network.reads], dim=1) - centre) / spread
        features = torch.cat([inputs, torch.tanh(inputs @ hidden[:, :-1].T + hidden[:, -1])], dim=1)
        known = torch.stack([evaluate_term(term, values, torch) for term in terms], dim=1)
        return (known + gain * (features @ output[:, :-1].T + output[:, -1])) * data.interval

    def compute_loss() -> Tensor:
        nonlocal best_loss, weights
        optimizer.zero_grad()
        clock = step * torch.arange(SEGMENT_STEP_COUNT + 1, dtype=torch.float64)
        path = odeint_adjoint(
            compute_rates, measured[0], clock, method="rk4", adjoint_params=layers
        )
        loss: Tensor = ((path - measured) / (gain * step * data.interval)).square().mean()
        loss.backward()
        report(loss.item())
        if loss.item() < best_loss:  # A step that is too long for the plant gives NaN.
            best_loss, weights = (
                loss.item(),
                torch.cat([w.ravel() for w in layers]).detach().numpy(),
            )
        return loss

    optimizer = torch.optim.LBFGS(layers, max_iter=ITERATION_COUNT, line_search_fn="strong_wolfe")
    with threadpool_limits(1):  # Sums that are split among threads differ between machines.
        optimizer.step(compute_loss)
    return replace(network, weights=weights)
