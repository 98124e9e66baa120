"""The traces that a model is fitted to, end to end in one table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from specs.trace import Events, Floats, Trace
from surrogates.automaton.functions import Row, format_start_name
from surrogates.data.derivatives import Flags, Indices, Jet, estimate_jet, find_runs

MAX_LEVEL_COUNT = 12
LIMIT_MARGIN = 0.5  # How far a state may leave its observed range, in widths of that range.


def der(name: str, order: int = 1) -> str:
    return "der(" * order + name + ")" * order


def format_signed_square(name: str) -> str:
    return f"{name}*abs({name})"


class TrainingData:
    """Evenly sampled traces that hold the same signals, inputs and parameters among them.

    ``bounds`` gives the range of each input and parameter; one trace seldom shows it. ``known``
    gives, by signal, an expression for the known part of its derivative.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        bounds: Mapping[str, tuple[float, float]],
        known: Mapping[str, str] | None = None,
    ) -> None:
        self.traces = tuple(traces)
        first = traces[0]
        self.bounds = bounds = {
            format_start_name(n) if format_start_name(n) in first else n: b
            for n, b in bounds.items()
        }
        shared = [name for name in first if all(name in trace for trace in traces)]
        self.columns = {name: np.concatenate([t[name] for t in traces]) for name in shared}
        self.known = {k: v for k, v in (known or {}).items() if Row(known=v).reads <= {*shared}}
        self.time = self.columns["time"]
        self.interval = float(first.time[1] - first.time[0])
        self.horizon = max(float(trace.time[-1] - trace.time[0]) for trace in traces)
        edges = np.cumsum([0, *(len(trace.time) for trace in traces)])
        self.starts = edges[:-1]
        self.spans = [slice(int(begin), int(end)) for begin, end in pairwise(edges)]
        self.inputs = tuple(name for name, (low, high) in bounds.items() if low < high)
        self.states = tuple(name for name in first.states if {name, der(name)} <= set(shared))
        others = {"time", *bounds, *map(der, self.states)}
        self.signals = tuple(name for name in shared if name not in others)
        self.jumps = np.zeros(len(self.time), dtype=bool)
        """Marks each sample that an input step or a new trace divides from the one before."""
        for name in set(self.inputs) - set(self.smooth_inputs):
            self.jumps |= detect_steps(self.columns[name])
        self.jumps[self.starts] = True
        self._jets: dict[str, Jet] = {}
        self._derived: dict[str, tuple[str, int]] = {}
        self._squared: dict[str, str] = {}

    def copy_raw_data(self) -> TrainingData:
        """Return the data without the columns that were added or denoised since."""
        return TrainingData(self.traces, self.bounds, self.known)

    def truncate_newest(self) -> TrainingData:
        """Without the last fifth of the newest trace, which is left to test on."""
        *older, last = self.traces
        end = len(last.time) * 4 // 5
        signals = {name: column[:end] for name, column in last.signals.items()}
        cut = replace(last, time=last.time[:end], signals=signals)
        return TrainingData([*older, cut], self.bounds, self.known)

    def select_columns(self, signals: Collection[str]) -> TrainingData:
        """Return the data without the signals other than ``signals``."""
        dropped = {
            name
            for signal in self.signals
            if signal not in signals
            for name in (signal, der(signal))
        }
        traces = [
            replace(trace, signals={k: v for k, v in trace.signals.items() if k not in dropped})
            for trace in self.traces
        ]
        return TrainingData(traces, self.bounds, self.known)

    def compute_spread(self, name: str) -> float:
        """The typical variation of a variable; never 0."""
        if name in self.inputs:
            return (self.bounds[name][1] - self.bounds[name][0]) / 3
        column = self.columns[name][:: 1 + len(self.time) // 20_000]
        size = float(np.abs(column).max())
        deviation = float(column.std())  # It underflows to 0 for values below 1e-162.
        return deviation if deviation and np.ptp(column) > 1e-9 * size else size or 1.0

    def compute_centre(self, name: str) -> float:
        return float(np.mean(self.bounds[name] if name in self.inputs else self.columns[name]))

    def get_jet(self, signal: str) -> Jet:
        """Return the derivatives of a continuous signal. This also denoises its column."""
        if signal not in self._jets:
            column = self.columns[signal]
            jets = [vars(estimate_jet(column[s], self.interval, self.jumps[s])) for s in self.spans]
            fields = {key: np.concatenate([jet[key] for jet in jets], axis=-1) for key in jets[0]}
            jet = self._jets[signal] = Jet(**fields)
            if signal in self.states:
                jet.derivatives[:2], jet.errors[:2] = (column, self.columns[der(signal)]), 0.0
            self.columns[signal] = np.where(
                jet.errors[0] < 0.01 * self.compute_spread(signal), jet.derivatives[0], column
            )
        return self._jets[signal]

    def add_derivative(self, signal: str, order: int) -> str:
        """Make sure that a derivative of a signal is among the columns, and give its name."""
        name = der(signal, order)
        if name not in self.columns:
            self.columns[name] = self.get_jet(signal).derivatives[order]
            self._derived[name] = signal, order
        return name

    def add_signed_square(self, variable: str) -> str:
        """Add a column for the square of a variable, with its sign, and give its name."""
        name, column = format_signed_square(variable), self.columns[variable]
        self.columns[name], self._squared[name] = column * np.abs(column), variable
        return name

    def add_column(self, name: str, values: Floats, before: Floats, after: Floats) -> None:
        """Add a variable [sample], with its values on both sides of each event."""
        assert self.events is not None
        indices, events = self.events
        self.columns[name] = values
        self.events = (
            indices,
            replace(
                events, before={**events.before, name: before}, after={**events.after, name: after}
            ),
        )

    def extrapolate_variable(self, name: str, samples: Indices, times: Floats) -> Floats:
        """Return a variable, extrapolated from each of ``samples`` to a time close to it."""
        if name in self._squared:
            root = self.extrapolate_variable(self._squared[name], samples, times)
            return root * np.abs(root)
        if name == "time":
            return times
        signal, order = self._derived.get(name, (name, 0))
        if signal not in self.continuous and signal not in self.smooth_inputs:
            return np.asarray(self.columns[name][samples])
        return self.get_jet(signal).extrapolate_derivative(
            order, samples, times - self.time[samples]
        )[0]

    def get_source(self, name: str) -> tuple[str, int]:
        """Return the signal of which the variable ``name`` is a derivative, and the order."""
        return self._derived.get(name, (name, 0))

    def compare_sides(
        self, signal: str, order: int, last: Indices, first: Indices, times: Floats
    ) -> tuple[Floats, Floats]:
        """Return the jump of a derivative at ``times``, and its error bound.

        The two sides are extrapolated from the samples ``last`` and ``first``.
        """
        (before, before_error), (after, after_error) = (
            self.get_jet(signal).extrapolate_derivative(order, side, times - self.time[side])
            for side in (last, first)
        )
        return after - before, before_error + after_error

    def detect_jumps(
        self,
        signal: str,
        order: int,
        last: Indices,
        first: Indices,
        margin: float = 1.0,
        min_size: float = 1e-3,
    ) -> Flags:
        """Return whether a derivative is discontinuous between ``last`` and ``first``.

        It is if its two sides stay ``min_size`` times its spread apart, there and within ``margin``
        samples.
        """
        jumps, errors = np.transpose(
            [
                self.compare_sides(
                    signal, order, last, first, self.time[side] + shift * self.interval
                )
                for side, shift in ((last, -margin), (first, margin))
            ],
            (1, 0, 2),
        )
        tolerance = (
            2 * errors.mean(axis=0) + min_size * self.get_jet(signal).derivatives[order].std()
        )
        return np.asarray((jumps.min(axis=0) > tolerance) | (jumps.max(axis=0) < -tolerance))

    def find_kinks(self, signal: str, max_order: int) -> Flags:
        """Mark each sample before which a derivative of at most ``max_order`` jumps."""
        first = np.flatnonzero(self.get_jet(signal).is_knot[1:]) + 1
        is_kink = np.zeros(len(self.time), dtype=bool)
        for order in range(max_order + 1):
            is_kink[first] |= self.detect_jumps(signal, order, first - 1, first)
        return is_kink

    @cached_property
    def smooth_inputs(self) -> tuple[str, ...]:
        """Inputs that change at most samples."""
        return tuple(n for n in self.inputs if np.mean(np.diff(self.columns[n]) != 0) > 0.5)

    @cached_property
    def discrete(self) -> tuple[str, ...]:
        """Signals that step among a few values, as a gear or a relay does."""
        return tuple(name for name in self.signals if self._is_discrete(name))

    @cached_property
    def continuous(self) -> tuple[str, ...]:
        return tuple(name for name in self.signals if name not in self.discrete)

    def _is_discrete(self, name: str) -> bool:
        column = self.columns[name]
        changes = np.flatnonzero(np.diff(column)) + 1
        if len(changes) > len(column) // 4 or name in self.states:
            return False
        values = np.unique(column[np.r_[0, changes]])
        # One that takes a new level with each step of an input is a function of that input.
        prompt = self.jumps[changes] | self.jumps[changes - 1]
        echoes = len(values) > 2 and prompt.mean() > 0.3 and bool(np.any(values % 1))
        return len(values) <= MAX_LEVEL_COUNT and not echoes

    def estimate_relative_degree(self, signal: str) -> int:
        """Return the lowest derivative of ``signal`` that steps with the inputs, or at most 2."""
        first = np.setdiff1d(np.flatnonzero(self.jumps), self.starts)
        for order in range(2):
            # Switches that happen to coincide with a step look like a response.
            chance = 4 * self.find_kinks(signal, order).mean()
            if self.detect_jumps(signal, order, first - 1, first, 0, 0.02).sum() > (
                0.2 + chance
            ) * len(first):
                return order
        return 2

    def estimate_limits(self, signal: str) -> tuple[float, float]:
        """Return the range to which a state is confined.

        An extreme at which it abruptly comes to rest is a limit. Others get a margin.
        """
        values = np.concatenate([trace[signal] for trace in self.traces])
        low, high = float(values.min()), float(values.max())
        width = high - low or abs(high) or 1.0
        starts, ends = find_runs(
            np.cumsum(np.abs(np.diff(values, prepend=values[0])) > 1e-7 * width)
        )
        # A sampled signal holds every value for a while, and one that settles has no last step.
        is_long = ends - starts >= 3 * np.median(ends - starts)
        is_abrupt = np.abs(values[starts] - values[np.maximum(starts - 2, 0)]) > 1e-5 * width
        rests = values[starts[is_long & is_abrupt & ~np.isin(starts, self.starts)]]
        return (
            low if np.any(rests < low + 1e-3 * width) else low - LIMIT_MARGIN * width,
            high if np.any(rests > high - 1e-3 * width) else high + LIMIT_MARGIN * width,
        )

    def follows_inputs(self, signal: str) -> bool:
        """Whether a signal steps when an input does, so that it cannot be a state."""
        inner = np.setdiff1d(np.flatnonzero(self.jumps), self.starts)
        return len(inner) > 0 and bool(detect_steps(self.columns[signal])[inner].mean() > 0.4)

    @cached_property
    def events(self) -> tuple[np.ndarray, Events] | None:
        """The switches that the plant itself reported, and the first sample after each."""
        observed = [trace.events for trace in self.traces if trace.events is not None]
        if len(observed) < len(self.traces):
            return None
        samples = [
            span.start + np.searchsorted(self.time[span], events.time - 1e-9 * self.interval)
            for span, events in zip(self.spans, observed, strict=True)
        ]
        names = set(self.columns).intersection(*(events.before for events in observed))
        return np.concatenate(samples), Events(
            time=np.concatenate([events.time for events in observed]),
            before={n: np.concatenate([events.before[n] for events in observed]) for n in names},
            after={n: np.concatenate([events.after[n] for events in observed]) for n in names},
        )


def detect_steps(column: Floats) -> Flags:
    """Marks each sample that differs from the one before by far more than its neighbours do."""
    change = np.abs(np.diff(column, prepend=column[0]))
    return np.asarray(change > 6 * np.maximum(np.roll(change, 1), np.roll(change, -1)))
