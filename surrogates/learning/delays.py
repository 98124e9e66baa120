"""Held states and dead times, as registers that take new values at the ticks of a clock."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surrogates.automaton.definition import Component, Edge, Mode
from surrogates.automaton.functions import Function, Row, build_constant_row
from surrogates.data.training_data import TrainingData
from surrogates.learning.guards.edges import fit_initial_values

type Registers = dict[str, tuple[float, str]]
"""By held state, its period in seconds, and the variable whose value it takes at each tick."""

MAX_REGISTER_COUNT = 30  # For one delay.
RESOLUTION = 1 / 500  # Of the horizon.
BLOCK_COUNT = 200  # In a trace. Means over blocks resist noise.
ORDER = 5  # Of the autoregression. Shorter dead times are left to latent states.
MAX_RESIDUAL_SHARE = 0.6  # Of the autoregression's variance, with the delayed variable.


def find_dead_times(data: TrainingData, signals: Sequence[str]) -> Registers:
    """Return registers for the variables that act on one of ``signals`` after a dead time.

    That is where a delayed copy explains most of what a linear autoregression leaves. Each copy
    is added to ``data`` as ``format_delay(source)``.
    """
    names = [*signals, *data.inputs]
    size = max(1, round(data.horizon / data.interval / BLOCK_COUNT))
    max_lag = round(data.horizon / data.interval / size / 5)
    if max_lag < 2 * ORDER:
        return {}
    windows = []
    for span in (span for span in data.spans if span.stop - span.start > size):
        table = np.array([data.columns[n][span] / data.compute_spread(n) for n in names])
        means = table[:, : table.shape[1] // size * size].reshape(len(names), -1, size).mean(axis=2)
        padded = np.pad(means, ((0, 0), (max_lag, 0)), "edge")
        windows.append(sliding_window_view(padded, max_lag + 1, axis=1)[:, ORDER:])
    past = np.concatenate(windows, axis=1)[..., ::-1]  # [variable, block, lag]
    recent = [*past[: len(signals), :, 1 : ORDER + 1], *past[len(signals) :, :, : ORDER + 1]]
    basis = np.linalg.qr(np.column_stack([np.ones(past.shape[1]), *recent])).Q
    past = past - basis @ (basis.T @ past)
    residuals = past[: len(signals), :, 0]
    # Three adjacent lags also stand for a delay between blocks, and for a hidden lag after it.
    taps = sliding_window_view(past[..., ORDER + 1 :], 3, axis=2).swapaxes(1, 2)
    moments = taps.mT @ residuals.T
    gains = np.sum(moments * np.linalg.solve(taps.mT @ taps + 1e-9 * np.eye(3), moments), axis=2)
    shares = 1 - gains / (np.sum(residuals**2, axis=1) + 1e-7 * past.shape[1])
    registers: Registers = {}
    for table in sorted(shares.transpose(2, 0, 1), key=np.min):
        index, lag = np.unravel_index(table.argmin(), table.shape)
        target, shift = format_delay(source := names[index]), int(lag + ORDER + 1) * size
        # At the shortest lag, the autoregression's order is merely too low.
        if lag and table.min() < MAX_RESIDUAL_SHARE and target not in registers:
            parts = (data.columns[source][span] for span in data.spans)
            data.columns[target] = np.concatenate(
                [np.pad(x, (shift, 0), "edge")[:-shift] for x in parts]
            )
            registers |= build_shift_register(data, source, target, shift * data.interval)
    return registers


def format_delay(name: str, seconds: float | None = None) -> str:
    """Return the name of a delayed copy of the variable ``name``."""
    return f"delay({name})" if seconds is None else f"delay({name}, {seconds:.5g})"


def build_shift_register(data: TrainingData, source: str, target: str, delay: float) -> Registers:
    """Return registers that pass ``source`` on to the column ``target`` in ``delay`` seconds."""
    count = int(np.clip(delay / RESOLUTION / data.horizon, 2, MAX_REGISTER_COUNT))
    period = delay / (count - 0.5)  # Half a period passes before the first tick.
    names = [*(format_delay(source, (i + 0.5) * period) for i in range(count - 1)), target]
    data.columns |= dict.fromkeys(names, data.columns[target])
    return {name: (period, previous) for previous, name in pairwise([source, *names])}


def build_samplers(data: TrainingData, registers: Registers) -> list[Component]:
    """Return one component for the ``registers`` of each period."""
    always, components = Function(rows={"guard": build_constant_row(1)}), []
    for period in dict.fromkeys(period for period, _ in registers.values()):
        rows = {n: Row(terms=(((s,), 1.0),)) for n, (p, s) in registers.items() if p == period}
        reset, flow = Function(rows=rows), Function(rows=dict.fromkeys(rows, Row()))
        edge = Edge(source=0, target=0, guard=always, reset=reset, delay=period / 2, period=period)
        components.append(
            Component(
                name=f"sampled every {period:g} s",
                initial=fit_initial_values(data, list(rows)),
                modes=(Mode(name="always", flow=flow),),
                edges=(edge,),
            )
        )
    return components
