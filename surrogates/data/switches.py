"""From the mode at each sample to the instants between samples at which it changed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from specs.trace import Floats
from surrogates.automaton.definition import Mode
from surrogates.data.derivatives import Flags, Indices, find_runs
from surrogates.data.training_data import TrainingData, der

UNKNOWN = -1
MIN_RESET_SIZE = 0.05  # Of a state's spread. Only exact laws tell less from a fast transient.
MAX_GAP = 4  # Samples. A wider stretch of unknown mode may hide more than one switch.


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledComponent:
    """A component whose modes are known, but not yet its edges."""

    name: str
    signals: tuple[str, ...]
    """The recorded signals that show its switches."""
    states: tuple[str, ...]
    modes: Sequence[Mode]
    labels: Indices
    """The mode at each sample of the data, or ``UNKNOWN``."""
    is_exact: bool = False
    """Whether the modes' laws fit as closely as a solver follows them."""
    reads: Collection[str] | None = None
    """If given, the only variables besides its states that its guards and networks may read."""
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)


class Switches:
    """Every change of mode and every jump of the state. Arrays run over the switches."""

    def __init__(self, data: TrainingData, component: LabelledComponent) -> None:
        self._data = data
        labels = component.labels
        known = np.flatnonzero(labels != UNKNOWN)
        trace = np.searchsorted(data.starts, known, side="right")
        is_suspect = (np.diff(labels[known]) != 0) | (np.diff(known) > 1)
        for signal in set(component.signals) & set(data.continuous):
            is_suspect |= data.get_jet(signal).is_knot[known[1:]]
        is_suspect &= np.diff(trace) == 0
        # The labelled samples on either side.
        self.last, self.first = known[:-1][is_suspect], known[1:][is_suspect]
        self._signals = component.signals
        self.time, is_intersection, self._event = self._locate_switches(component)
        has_jump = np.zeros(len(self.time), dtype=bool)
        for state in component.states:
            change = np.abs(
                self.get_values_after(state) - self.get_values_before(state)
            ) / data.compute_spread(state)
            has_jump |= self.detect_resets(state) & (component.is_exact | (change > MIN_RESET_SIZE))
        # A step of an input bends every signal, and is no switch.
        steps = np.cumsum(data.jumps)
        has_jump &= self._event >= 0 if data.events else steps[self.last] == steps[self.first]
        gap = self.first - self.last
        is_switch = (labels[self.last] != labels[self.first]) | (has_jump & (gap <= MAX_GAP))
        # A transient can hide the mode after a switch. A longer gap may hide other switches.
        starts, ends = find_runs(labels)
        lengths = np.repeat(ends - starts, ends - starts)
        max_gap = np.maximum(3 * np.minimum(lengths[self.last], lengths[self.first]), 20)
        is_located = (gap <= MAX_GAP) | (is_intersection & (gap <= max_gap))
        self.last, self.first, self.time, self._event, self.is_located = (
            array[is_switch]
            for array in (self.last, self.first, self.time, self._event, is_located)
        )
        self.source, self.target = labels[self.last], labels[self.first]

    def get_values_before(self, name: str) -> Floats:
        return self._extrapolate_side(name, self.last, after=False)

    def get_values_after(self, name: str) -> Floats:
        return self._extrapolate_side(name, self.first, after=True)

    def detect_resets(self, state: str) -> Flags:
        """Return whether ``state`` is discontinuous at each switch."""
        data = self._data
        change = np.abs(self.get_values_after(state) - self.get_values_before(state))
        is_clear = data.detect_jumps(*data.get_source(state), self.last, self.first)
        return np.asarray(
            (change > 1e-3 * data.compute_spread(state)) & (is_clear | (self._event >= 0))
        )

    def bound_jump_error(self, state: str) -> Floats:
        """Return a bound on the error of ``get_values_after`` less ``get_values_before``."""
        source = self._data.get_source(state)
        errors = self._data.compare_sides(*source, self.last, self.first, self.time)[1]
        return np.where(self._event < 0, errors, 0.0)

    def _extrapolate_side(self, name: str, samples: Indices, after: bool) -> Floats:
        data = self._data
        is_observed, observed = np.zeros(len(samples), bool), np.zeros(len(samples))
        if data.events and name in (
            side := data.events[1].after if after else data.events[1].before
        ):
            is_observed = self._event >= 0
            observed[is_observed] = side[name][self._event[is_observed]]
        if is_observed.all():
            return observed
        if data.get_source(name)[0] not in self._signals:  # It may switch within the gap too.
            offsets = np.ceil((self.time - data.time[self.last]) / data.interval - 1e-6)
            samples = np.clip(self.last + offsets.astype(int) - (not after), self.last, self.first)
        return np.where(is_observed, observed, data.extrapolate_variable(name, samples, self.time))

    def _locate_switches(self, component: LabelledComponent) -> tuple[Floats, Flags, Indices]:
        """Return each switch's time, whether its sides intersect there, and its event or -1."""
        data = self._data
        # A step shows no more than the sample at which it has happened.
        time = data.time[self.first - (self.first - self.last > 1)]
        is_intersection = np.zeros(len(time), dtype=bool)
        for signal in reversed(component.signals):
            if signal in data.continuous:
                intersection = intersect_sides(data, signal, self.last, self.first)
                time = np.where(np.isnan(intersection), time, intersection)
                is_intersection |= ~np.isnan(intersection)
        chosen = np.full(len(time), -1)
        if data.events is None:
            return time, is_intersection, chosen
        indices, events = data.events
        change = np.zeros(len(indices))
        for name in (*component.signals, *map(der, component.signals)):
            if name in events.before:
                change += np.abs(events.after[name] - events.before[name]) / data.compute_spread(
                    name
                )
        starts, ends = (np.searchsorted(indices, p, side="right") for p in (self.last, self.first))
        for switch in np.flatnonzero(ends > starts):
            within = slice(starts[switch], ends[switch])
            distance = np.abs(events.time[within] - time[switch]) / data.interval
            chosen[switch] = within.start + np.argmax(change[within] - 1e-6 * distance)
            time[switch] = events.time[chosen[switch]]
        return time, is_intersection, chosen


@np.errstate(all="ignore")
def intersect_sides(data: TrainingData, signal: str, last: Indices, first: Indices) -> Floats:
    """Return the time at which the curves of ``signal`` at ``last`` and ``first`` touch or cross.

    It is NaN where they do neither nearby, as at a step.
    """
    middle = (data.time[last] + data.time[first]) / 2
    radius = data.time[first] - middle + data.interval
    result = np.full(len(last), np.nan)
    for order in (0, 1):
        time = middle
        for _ in range(6):  # Newton's method.
            (jump, error), (slope, slope_error) = (
                data.compare_sides(signal, k, last, first, time) for k in (order, order + 1)
            )
            limit = radius + np.minimum(error / np.abs(slope), 20 * data.interval)
            time = np.clip(time - jump / slope, middle - 2 * limit, middle + 2 * limit)
        is_root = (np.abs(time - middle) <= limit) & (np.abs(slope) > slope_error)
        if order:
            distance, error = data.compare_sides(signal, 0, last, first, time)
            is_root &= np.abs(distance) < 0.02 * np.abs(slope) * data.interval**2 + error
        result = np.where(is_root, time, result)
    return result
