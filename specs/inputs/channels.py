"""Maps coordinates of the unit cube to one input signal or parameter, and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError
from specs.inputs.schema import Input
from specs.stimulus import Waveform
from specs.trace import Floats

# A smooth segment is a piecewise-linear approximation of 3s² - 2s³, which never overshoots.
_SMOOTH_STEP_COUNT = 16
_STEP_FRACTIONS = np.linspace(0, 1, _SMOOTH_STEP_COUNT + 1)
_SMOOTHSTEP_VALUES = _STEP_FRACTIONS**2 * (3 - 2 * _STEP_FRACTIONS)
_PEAK_TO_MEAN_SLOPE = {"constant": 1.0, "linear": 1.0, "smooth": 1.5}
_MAX_CACHED_GRIDS = 8

Interpolation = tuple[NDArray[np.intp], Floats | None]
"""For each sample, the index of the preceding knot and the weight of the next; None if held."""


class ValueDomain:
    """The range or set of values that one coordinate in [0, 1] represents."""

    def __init__(self, entry: Input) -> None:
        self.levels = None if entry.values is None else np.unique(np.array(entry.values, float))
        self.level_count = 0  # The number of discrete values; 0 for a continuous range.
        if self.levels is not None:
            self.low, self.high = float(self.levels[0]), float(self.levels[-1])
            self.level_count = len(self.levels)
        elif entry.range is not None:
            self.low, self.high = entry.range
            if entry.integer:
                self.low, self.high = float(math.ceil(self.low)), float(math.floor(self.high))
                self.level_count = int(self.high - self.low) + 1
        self.span = self.high - self.low

    def decode_values(self, coordinates: Floats) -> Floats:
        """Return the value of each coordinate, in the variable's unit."""
        if not self.level_count:
            interpolated = self.low * (1 - coordinates) + self.high * coordinates
            return np.minimum(np.maximum(interpolated, self.low), self.high)
        # Bins of equal width, so that uniform coordinates give uniform values.
        level_index = np.minimum(
            np.maximum(np.floor(coordinates * self.level_count), 0), self.level_count - 1.0
        )
        return (
            self.low + level_index
            if self.levels is None
            else self.levels[level_index.astype(np.intp)]
        )

    def encode_values(self, values: Floats) -> Floats:
        """Return the coordinates of the admissible values nearest to ``values``."""
        if self.levels is not None:
            level_index = np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, values)
            return level_index / max(self.level_count - 1, 1)
        offset = np.round(values - self.low) if self.level_count else values - self.low
        return np.clip(offset / (self.span or 1), 0, 1)

    def step_towards(self, start: float, target: float, max_step: float) -> float:
        """Return the admissible value nearest to ``target`` within ``max_step`` of ``start``."""
        if self.levels is not None:
            reachable = self.levels[np.abs(self.levels - start) <= max_step]
            return float(reachable[np.argmin(np.abs(reachable - target))])
        step = math.floor(max_step) if self.level_count else max_step
        return start + math.copysign(step, target - start)


class Channel:
    """The parameterisation of one searched variable over ``stop_time`` seconds.

    Its ``coordinates`` [coordinate_count] are ``value_count`` knot values, then any searched switch
    times. ``time`` is [sample] in seconds, and ``cotangent`` [sample] is a gradient by the result
    of ``sample_signal``.
    """

    def __init__(self, name: str, entry: Input, stop_time: float) -> None:
        self.entry, self.stop_time = entry, stop_time
        self.domain = ValueDomain(entry)
        self.is_piecewise_constant = entry.shape == "constant"
        self.value_count = entry.segment_count + (not self.is_piecewise_constant)
        self.value_groups = [(slice(0, self.value_count), self.domain)]
        self.bounds = self.domain.low, self.domain.high
        self.has_searched_times = entry.switch_times == "searched"
        searched_time_count = entry.segment_count - 1 if self.has_searched_times else 0
        self.coordinate_count = self.value_count + searched_time_count
        self._interpolation_cache: dict[int, tuple[Floats, Interpolation]] = {}
        self._min_hold = entry.min_hold or stop_time / entry.segment_count / 100
        self._free_duration = stop_time - entry.segment_count * self._min_hold
        self._edges = np.arange(entry.segment_count + 1) * stop_time / entry.segment_count
        self._edges[-1] = stop_time
        if isinstance(entry.switch_times, tuple):
            self._edges[1:-1] = entry.switch_times
            if self._edges[-2] >= stop_time:
                raise UsageError(
                    f"inputs.{name}: the switch at {self._edges[-2]:g} s is not before "
                    f"stop_time ({stop_time:g} s). Remove it or raise stop_time."
                )
        if self._free_duration < -1e-12 * stop_time:
            raise UsageError(
                f"inputs.{name}: {entry.segment_count} segments of at least {self._min_hold:g} s "
                f"do not fit into {stop_time:g} s. Lower min_hold or segments."
            )

    def decode_knot_times(self, coordinates: Floats) -> Floats:
        """Return the time of each knot, as [value_count] in seconds. Do not modify the result."""
        edges = self._edges
        if self.has_searched_times:
            edges = edges.copy()
            fractions = np.sort(np.clip(coordinates[self.value_count :], 0, 1))
            edges[1:-1] = (
                np.arange(1, self.entry.segment_count) * self._min_hold
                + fractions * self._free_duration
            )
        return edges[: self.value_count]

    def decode_values(self, coordinates: Floats) -> Floats:
        """Return the value of each knot, as [value_count]."""
        return self.domain.decode_values(coordinates[: self.value_count])

    def decode_waveform(self, coordinates: Floats) -> Waveform:
        """Return the waveform, with each smooth segment approximated by linear ones."""
        times, values = self.decode_knot_times(coordinates).copy(), self.decode_values(coordinates)
        if self.entry.shape == "smooth":
            times = _subdivide_intervals(times, _STEP_FRACTIONS)
            values = _subdivide_intervals(values, _SMOOTHSTEP_VALUES)
        return Waveform(times=times, values=values, linear=not self.is_piecewise_constant)

    def sample_signal(self, coordinates: Floats, time: Floats) -> Floats:
        """Return the signal's value at each ``time``, as [sample]."""
        values = self.decode_values(coordinates)
        knot_indices, weight = self._compute_interpolation(coordinates, time)
        if weight is None:
            return values[knot_indices]
        return values[knot_indices] + weight * np.diff(values)[knot_indices]

    def pull_back_values(self, coordinates: Floats, time: Floats, cotangent: Floats) -> Floats:
        """Return the gradient by the value coordinates, treating discrete ones as continuous."""
        knot_indices, weight = self._compute_interpolation(coordinates, time)
        gradient = np.zeros(self.value_count)
        gradient += np.bincount(knot_indices, cotangent, self.value_count)
        if weight is not None:
            next_knot_gradient = np.bincount(knot_indices, cotangent * weight, self.value_count)
            gradient += np.roll(next_knot_gradient, 1) - next_knot_gradient
        return gradient * self.domain.span

    def pull_back_switch_times(
        self, coordinates: Floats, time: Floats, cotangent: Floats
    ) -> Floats:
        """Return the gradient by the switch-time coordinates, from one-sample differences."""
        gradient = np.zeros(self.coordinate_count - self.value_count)
        if self._free_duration > 0 and time[-1] > time[0]:
            step = (time[-1] - time[0]) / (len(time) - 1) / self._free_duration
            for index in range(len(gradient)):
                perturbation = step * (np.arange(self.coordinate_count) == self.value_count + index)
                later = self.sample_signal(coordinates + perturbation, time)
                earlier = self.sample_signal(coordinates - perturbation, time)
                gradient[index] = cotangent @ (later - earlier) / (2 * step)
        return gradient

    def project_coordinates(self, coordinates: Floats, direction: float = 0.0) -> None:
        """In place, sort the switch times, round discrete values and enforce ``max_rate``.

        Of two adjacent values that exceed the rate, the later is changed; with a nonzero
        ``direction``, the one whose change has that sign.
        """
        if self.has_searched_times:
            coordinates[self.value_count :].sort()
        if self.domain.level_count:
            coordinates[: self.value_count] = self.domain.encode_values(
                self.decode_values(coordinates)
            )
        if self.entry.max_rate is None:
            return
        max_mean_slope = self.entry.max_rate / _PEAK_TO_MEAN_SLOPE[self.entry.shape]
        max_steps = np.diff(self.decode_knot_times(coordinates)) * max_mean_slope
        requested_values = self.decode_values(coordinates)
        values = requested_values.tolist()
        forward_steps = [
            (index, index + 1, max_step) for index, max_step in enumerate(max_steps.tolist())
        ]
        reversed_steps = reversed(forward_steps) if direction else ()
        backward_steps = [(right, left, max_step) for left, right, max_step in reversed_steps]
        for steps, pass_direction in ((backward_steps, direction), (forward_steps, 0.0)):
            for fixed_index, free_index, max_step in steps:
                difference = values[fixed_index] - values[free_index]
                if abs(difference) > max_step * (1 + 1e-12) and difference * pass_direction >= 0:
                    # The factor allows for the rounding error of encoding and decoding.
                    max_step *= 1 + 1e-12 if self.domain.level_count else 1 - 1e-9
                    values[free_index] = self.domain.step_towards(
                        values[fixed_index], values[free_index], max_step
                    )
        changed_indices = np.flatnonzero(requested_values != values)
        coordinates[changed_indices] = self.domain.encode_values(np.array(values)[changed_indices])

    def fit_waveform(self, waveform: Waveform) -> Floats:
        """Return the coordinates that decode to ``waveform`` if any do, or else approximate it."""
        coordinates = np.zeros(self.coordinate_count)
        if self.has_searched_times:
            starts = np.arange(1, self.entry.segment_count) * self._min_hold
            delays = self._estimate_switch_times(waveform) - starts
            coordinates[self.value_count :] = delays / (self._free_duration or 1)
        coordinates[: self.value_count] = self.domain.encode_values(
            waveform.evaluate_at(self.decode_knot_times(coordinates))
        )
        return np.clip(coordinates, 0, 1)

    def summarize_waveform(self, waveform: Waveform) -> dict[str, Any]:
        """Return the knots' "times" and "values", and any "shape", for JSON."""
        times = self.decode_knot_times(self.fit_waveform(waveform))
        if self.has_searched_times and len(waveform.times) == len(times):
            times = waveform.times  # Avoids the rounding error of encoding and decoding.
        shape = {} if self.is_piecewise_constant else {"shape": self.entry.shape}
        return {"times": times.tolist(), "values": waveform.evaluate_at(times).tolist(), **shape}

    def _estimate_switch_times(self, waveform: Waveform) -> Floats:
        edges = waveform.times[:: _SMOOTH_STEP_COUNT if self.entry.shape == "smooth" else 1]
        if len(edges) != self.value_count and self.is_piecewise_constant:
            edges = waveform.times[1:][np.diff(waveform.values) != 0]
        edges = np.unique(np.concatenate([[0], edges[edges < self.stop_time], [self.stop_time]]))
        while (
            len(edges) <= self.entry.segment_count
        ):  # Add redundant switches in the widest segments.
            widest = int(np.argmax(np.diff(edges)))
            edges = np.insert(edges, widest + 1, edges[widest] + self._min_hold)
        return edges[1 : self.entry.segment_count]

    def _compute_interpolation(self, coordinates: Floats, time: Floats) -> Interpolation:
        if cached := self._interpolation_cache.get(id(time)):
            return cached[1]
        knots = self.decode_knot_times(coordinates)
        index_waveform = Waveform(
            times=knots,
            values=np.arange(len(knots), dtype=float),
            linear=not self.is_piecewise_constant,
        )
        position = index_waveform.evaluate_at(time)
        if self.is_piecewise_constant:
            interpolation: Interpolation = position.astype(np.intp), None
        else:
            knot_indices = np.minimum(position.astype(np.intp), len(knots) - 2)
            weight = position - knot_indices
            if self.entry.shape == "smooth":
                weight = np.interp(weight, _STEP_FRACTIONS, _SMOOTHSTEP_VALUES)
            interpolation = knot_indices, weight
        if not self.has_searched_times:
            if len(self._interpolation_cache) >= _MAX_CACHED_GRIDS:
                self._interpolation_cache = {}
            # The reference to `time` keeps its id from being reused.
            self._interpolation_cache[id(time)] = time, interpolation
        return interpolation

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_interpolation_cache": {}}  # Ids are specific to a process.


def _subdivide_intervals(points: Floats, fractions: Floats) -> Floats:
    interior_points = points[:-1, None] + np.diff(points)[:, None] * fractions[:-1]
    return np.append(interior_points.ravel(), points[-1])
