"""Steps, pulses, ramps and sines, whose time, size, duration and frequency may be searched."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from specs.errors import UsageError
from specs.inputs.channels import ValueDomain
from specs.inputs.schema import Input
from specs.inputs.superposition import add_waveforms, subtract_waveform
from specs.stimulus import Waveform
from specs.trace import Floats

KNOTS_PER_PERIOD = 32
"""A sine is a polyline with knots at its peaks. It errs by at most 0.5% of the amplitude."""
MAX_PERIODS = 10_000
OFFSET = "offset"
"""The setting for the input's own ``range`` or ``values``: a constant added to the pattern."""

_SINE_PERIOD = np.round(np.sin(2 * np.pi * np.arange(KNOTS_PER_PERIOD) / KNOTS_PER_PERIOD), 15)

type PatternSettings = Mapping[str, float]


class LogarithmicDomain(ValueDomain):
    """A positive range in which each octave has the same width in coordinates."""

    def decode_values(self, coordinates: Floats) -> Floats:
        values = self.low ** (1 - coordinates) * self.high**coordinates
        return np.clip(values, self.low, self.high)

    def encode_values(self, values: Floats) -> Floats:
        ratios = np.clip(values, self.low, self.high) / self.low
        return np.asarray(np.log(ratios) / (math.log(self.high / self.low) or 1))


class PatternChannel:
    """The parameterisation of ``base`` plus the pattern of ``entry``, over ``stop_time`` seconds.

    Its coordinates are the settings ``searched_keys``. The methods are those of ``Channel``.
    """

    def __init__(self, name: str, entry: Input, stop_time: float, base: Waveform) -> None:
        assert entry.addend_key is not None
        self.entry, self.stop_time, self.base = entry, stop_time, base
        self.kind = entry.addend_key
        has_offset = entry.range is not None or entry.values is not None
        self.domains = {OFFSET: ValueDomain(entry if has_offset else Input(range=(0, 0)))}
        for key, (low, high) in getattr(entry, self.kind):
            domain_type = LogarithmicDomain if key == "frequency" else ValueDomain
            is_integer = entry.integer and key == "size"
            self.domains[key] = domain_type(Input(range=(low, high), integer=is_integer))
        self._validate_timing(f"inputs.{name}.{self.kind}")
        self.searched_keys = [key for key, domain in self.domains.items() if domain.span]
        self.coordinate_count = self.value_count = len(self.searched_keys)
        self.value_groups = [
            (slice(index, index + 1), self.domains[key])
            for index, key in enumerate(self.searched_keys)
        ]
        self.has_searched_times = bool({*self.searched_keys} - {OFFSET, "size"})
        sizes = [0.0, self.domains["size"].low, self.domains["size"].high]
        sizes += [-size for size in sizes if self.kind == "sine"]
        self.bounds = (
            float(base.values.min()) + self.domains[OFFSET].low + min(sizes),
            float(base.values.max()) + self.domains[OFFSET].high + max(sizes),
        )

    def decode_settings(self, coordinates: Floats) -> dict[str, float]:
        """Return the value of every setting, fixed ones included, by key."""
        settings = {key: domain.low for key, domain in self.domains.items()}
        for key, coordinate in zip(self.searched_keys, coordinates, strict=True):
            settings[key] = float(self.domains[key].decode_values(np.asarray(coordinate)))
        return settings

    def get_active_interval(self, settings: PatternSettings) -> tuple[float, float]:
        """Return the times in seconds between which the pattern is not 0."""
        duration = settings["duration"] if self.kind == "pulse" else math.inf
        return settings["time"], min(settings["time"] + duration, self.stop_time)

    def decode_waveform(self, coordinates: Floats) -> Waveform:
        return add_waveforms(self.base, self._create_waveform(self.decode_settings(coordinates)))

    def sample_signal(self, coordinates: Floats, time: Floats) -> Floats:
        pattern = self._create_waveform(self.decode_settings(coordinates))
        return self.base.evaluate_at(time) + pattern.evaluate_at(time)

    def pull_back_values(self, coordinates: Floats, time: Floats, cotangent: Floats) -> Floats:
        """Return the gradient by all coordinates, from central differences."""
        settings, gradient = self.decode_settings(coordinates), np.zeros(self.coordinate_count)
        for index, key in enumerate(self.searched_keys):
            value, domain = settings[key], self.domains[key]
            scale, step = domain.span, 1.0
            if key == "frequency":
                scale, step = value * math.log(domain.high / domain.low), 0.01 / self.stop_time
            elif key in ("time", "duration"):  # A jump has to move by a whole sample.
                step = self.stop_time / max(len(time) - 1, 1)
            low = value - step if key in (OFFSET, "size", "time") else max(value - step, value / 2)
            earlier, later = (
                self._create_waveform({**settings, key: v}).evaluate_at(time)
                for v in (low, value + step)
            )
            gradient[index] = scale * (cotangent @ (later - earlier)) / (value + step - low)
        return gradient

    def project_coordinates(self, coordinates: Floats, direction: float = 0.0) -> None:
        """Round the discrete settings in place."""
        for group, domain in self.value_groups:
            if domain.level_count:
                coordinates[group] = domain.encode_values(domain.decode_values(coordinates[group]))

    def fit_waveform(self, waveform: Waveform) -> Floats:
        """Return the coordinates that decode to ``waveform`` if any do, or else approximate it."""
        residual = subtract_waveform(waveform, self.base)
        fits = [self._fit_amplitudes(residual, timing) for timing in self._list_timings(residual)]
        _, settings = min(fits, key=lambda fit: fit[0])
        return np.array(
            [self.domains[k].encode_values(np.asarray(settings[k])) for k in self.searched_keys]
        )

    def summarize_waveform(self, waveform: Waveform) -> dict[str, Any]:
        """Return the knots of ``waveform``, and the settings under the pattern's key, for JSON."""
        settings = self.decode_settings(self.fit_waveform(waveform))
        if OFFSET not in self.searched_keys:
            del settings[OFFSET]
        rounded = {key: float(f"{value:.12g}") for key, value in settings.items()}
        return {**waveform.to_dict(), self.kind: rounded}

    def _validate_timing(self, location: str) -> None:
        start = self.domains["time"]
        if start.high > self.stop_time or start.low == self.stop_time:
            raise UsageError(
                f"{location}: time reaches {start.high:g} s, but stop_time is "
                f"{self.stop_time:g} s. Lower time or raise stop_time."
            )
        if self.kind == "sine" and self.domains["frequency"].high * self.stop_time > MAX_PERIODS:
            raise UsageError(
                f"{location}: a sine has at most {MAX_PERIODS} periods. Lower frequency to "
                f"{MAX_PERIODS / self.stop_time:g} Hz, or lower stop_time."
            )

    def _create_waveform(self, settings: PatternSettings) -> Waveform:
        """Return the offset plus the pattern, without the base."""
        start = settings["time"]
        match self.kind:
            case "step":
                times, values = np.array([start]), np.ones(1)
            case "pulse":
                times, values = np.array([start, start + settings["duration"]]), np.array([1.0, 0])
            case "ramp":
                times, values = np.array([start, start + settings["duration"]]), np.array([0, 1.0])
            case _:
                knot_rate = KNOTS_PER_PERIOD * settings["frequency"]
                indices = np.arange(max(math.ceil((self.stop_time - start) * knot_rate), 0) + 1)
                times, values = (
                    start + indices / knot_rate,
                    _SINE_PERIOD[indices % KNOTS_PER_PERIOD],
                )
        if start > 0:
            times, values = np.append(0.0, times), np.append(0.0, values)
        return Waveform(
            times=times,
            values=settings[OFFSET] + settings["size"] * values,
            linear=self.kind in ("ramp", "sine"),
        )

    def _list_timings(self, residual: Waveform) -> Iterator[dict[str, float]]:
        """Yield the settings other than size and offset that the breakpoints suggest."""
        breakpoints = np.unique(residual.times)
        for start in dict.fromkeys([*breakpoints[1::-1].tolist(), self.domains["time"].high]):
            timing, delays = {"time": start}, breakpoints[breakpoints > start] - start
            if "duration" in self.domains:
                timing["duration"] = delays[0] if len(delays) else math.inf
            if self.kind == "sine":  # The last knot gives the spacing with less rounding error.
                spacing = delays[-1] / round(delays[-1] / delays[0]) if len(delays) else math.inf
                timing["frequency"] = 1 / (KNOTS_PER_PERIOD * spacing)
            yield {key: self._project_setting(key, value) for key, value in timing.items()}

    def _fit_amplitudes(
        self, residual: Waveform, timing: PatternSettings
    ) -> tuple[float, PatternSettings]:
        """Return the largest error, and ``timing`` with the least-squares size and offset."""
        unit_pattern = self._create_waveform({**timing, OFFSET: 0.0, "size": 1.0})
        edges = np.concatenate([unit_pattern.times, residual.times, [self.stop_time]])
        edges = np.unique(np.minimum(edges, self.stop_time))
        is_wide = np.diff(edges) > 1e-11 * self.stop_time
        quartiles = (edges[:-1] + np.diff(edges) * [[0.25], [0.75]])[:, is_wide]
        time = np.append(quartiles, self.stop_time)
        basis, target = unit_pattern.evaluate_at(time), residual.evaluate_at(time)
        centred = basis - basis.mean()
        size = self._project_setting("size", float(centred @ target / (centred @ centred or 1)))
        offset = self._project_setting(OFFSET, float(np.mean(target - size * basis)))
        # A step at time 0 is a constant: the size supplies what the offset's range cannot.
        size = float(basis @ (target - offset) / (basis @ basis or 1))
        size = self._project_setting("size", size)
        error = float(np.abs(offset + size * basis - target).max())
        return error, {**timing, OFFSET: offset, "size": size}

    def _project_setting(self, key: str, value: float) -> float:
        domain = self.domains[key]
        if domain.level_count:
            return float(domain.decode_values(domain.encode_values(np.asarray(value))))
        return float(min(max(value, domain.low), domain.high))
