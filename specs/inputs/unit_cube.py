"""The parameterisation of a problem's inputs and parameters as a unit cube, without assumptions."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from specs.errors import UsageError, prefix_errors
from specs.inputs.channels import Channel, ValueDomain
from specs.inputs.disturbance import DisturbanceChannel
from specs.inputs.patterns import PatternChannel
from specs.inputs.schema import ADDEND_SCHEMAS, Input, Parameter
from specs.io.tables import read_waveform
from specs.stimulus import Stimulus, Waveform
from specs.trace import Floats


class UnitCube:
    """Maps points [dimension] of [0, 1]^dimension to stimuli of ``stop_time`` seconds, and back.

    ``inputs`` and ``parameters`` map names to ``Input`` and ``Parameter`` entries, or to their form
    in a problem file. File names are relative to ``base_directory``. ``integer_names`` are the
    variables that the model declares as integer, enumeration or Boolean. A file's column must
    be in the variable's entry of ``units``. Raises ``UsageError`` for an invalid entry.
    Time grids are cached by identity, so do not modify one after passing it.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        *,
        stop_time: float,
        base_directory: Path = Path(),
        integer_names: Collection[str] = (),
        units: Mapping[str, str] | None = None,
    ) -> None:
        inputs, parameters = inputs or {}, parameters or {}
        if duplicates := sorted(inputs.keys() & parameters.keys()):
            raise UsageError(
                f"{duplicates[0]} is under both [inputs] and [parameters]. Remove one."
            )
        self.stop_time = float(stop_time)
        self.input_names = tuple(inputs)
        self.parameter_names = tuple(parameters)
        self.names = self.input_names + self.parameter_names
        self.bounds: dict[str, tuple[float, float]] = {}
        """The lowest and highest value of each variable."""
        self.value_slices: dict[str, slice] = {}
        """Each searched variable's values without switch times, or else its pattern's settings."""
        self.value_groups: list[tuple[slice, ValueDomain]] = []
        """The parts of ``value_slices`` whose coordinates share a domain."""
        self.channels: dict[str, Channel | PatternChannel] = {}
        self.fixed_waveforms: dict[str, Waveform] = {}
        self.base_waveforms: dict[str, Waveform] = {}
        """The ``value`` or ``file`` of each variable that has one, without any addend."""
        self.dimension = 0
        self.channel_slices: dict[str, slice] = {}
        for name in self.names:
            if name in inputs:
                entry = _validate_entry(
                    f"inputs.{name}", Input, inputs[name], name in integer_names
                )
            else:
                entry = _validate_entry(
                    f"parameters.{name}", Parameter, parameters[name], name in integer_names
                )
            self._add_variable(name, entry, base_directory, (units or {}).get(name, ""))
        self.discrete_mask = np.zeros(self.dimension, bool)
        """The mask [dimension] of the coordinates that represent discrete values."""
        for group, domain in self.value_groups:
            self.discrete_mask[group] = domain.level_count > 0

    def _add_variable(self, name: str, entry: Input, base_directory: Path, unit: str) -> None:
        base = _load_fixed_waveform(name, entry, base_directory, unit)
        with prefix_errors(entry.file):
            base.require_start_before(self.stop_time)
        if not entry.is_searched:
            self.base_waveforms[name] = base
        channel = _create_channel(name, entry, self.stop_time, base)
        if channel is None or not channel.coordinate_count:
            waveform = base if channel is None else channel.decode_waveform(np.empty(0))
            self.fixed_waveforms[name] = waveform
            self.bounds[name] = float(waveform.values.min()), float(waveform.values.max())
            return
        self.channels[name], self.bounds[name] = channel, channel.bounds
        self.value_groups += [
            (slice(self.dimension + group.start, self.dimension + group.stop), domain)
            for group, domain in channel.value_groups
        ]
        self.value_slices[name] = slice(self.dimension, self.dimension + channel.value_count)
        self.channel_slices[name] = slice(self.dimension, self.dimension + channel.coordinate_count)
        self.dimension += channel.coordinate_count

    def decode_waveform(self, name: str, point: Floats) -> Waveform:
        """Return the waveform of the input or parameter ``name`` at ``point``."""
        if name in self.fixed_waveforms:
            return self.fixed_waveforms[name]
        return self.channels[name].decode_waveform(point[self.channel_slices[name]])

    def decode_point(self, point: Floats) -> Stimulus:
        """Return the stimulus that ``point`` represents, including the fixed variables."""
        point = np.asarray(point, float)
        return Stimulus(
            inputs={name: self.decode_waveform(name, point) for name in self.input_names},
            parameters={
                name: float(self.decode_waveform(name, point).values[0])
                for name in self.parameter_names
            },
        )

    def fit_stimulus(self, stimulus: Stimulus) -> Floats:
        """Return a projected point close to ``stimulus``. Missing variables are mid-range."""
        waveforms, point = _get_waveforms(stimulus), np.full(self.dimension, 0.5)
        for name in self.channels.keys() & waveforms.keys():
            point[self.channel_slices[name]] = self.channels[name].fit_waveform(waveforms[name])
        return self.project_point(point)

    def matches_stimulus(self, point: Floats, stimulus: Stimulus, names: Iterable[str]) -> bool:
        """Whether ``point`` gives the variables ``names`` the values that ``stimulus`` does."""
        waveforms = _get_waveforms(stimulus)
        return all(
            name in waveforms and self._matches_waveform(name, waveforms[name], point)
            for name in names
        )

    def project_point(self, point: Floats, move: Floats | None = None) -> Floats:
        """Return a copy of ``point`` that satisfies ranges, discrete values and rate limits.

        ``move`` [dimension] is the step that led to ``point``. Rate limits then propagate that step
        to adjacent values instead of undoing it.
        """
        projected: Floats = np.fmin(np.fmax(np.asarray(point, float), 0.0), 1.0)
        for name, channel in self.channels.items():
            channel_slice = self.channel_slices[name]
            channel.project_coordinates(
                projected[channel_slice], 0.0 if move is None else move[channel_slice].sum()
            )
        return projected

    def sample_signals(self, point: Floats, time: Floats) -> Floats:
        """Return every input and parameter at ``time`` [sample], in seconds, as [sample, name]."""
        samples = np.empty((len(time), len(self.names)))
        for column, name in enumerate(self.names):
            if channel := self.channels.get(name):
                samples[:, column] = channel.sample_signal(point[self.channel_slices[name]], time)
            else:
                fixed = self.fixed_waveforms[name]
                samples[:, column] = (
                    fixed.values[0] if len(fixed.values) == 1 else fixed.evaluate_at(time)
                )
        return samples

    def pull_back_gradient(
        self, point: Floats, time: Floats, cotangent: Floats, *, switch_times: bool = True
    ) -> Floats:
        """Return the gradient [dimension] by ``point``: the vector-Jacobian product of sampling.

        ``cotangent`` [sample, name] is the gradient by the sampled signals. If ``switch_times`` is
        False, the entries for searched switch times are 0.
        """
        gradient = np.zeros(self.dimension)
        for column, name in enumerate(self.names):
            if channel := self.channels.get(name):
                channel_slice = self.channel_slices[name]
                coordinates, column_cotangent = point[channel_slice], cotangent[:, column]
                gradient[self.value_slices[name]] = channel.pull_back_values(
                    coordinates, time, column_cotangent
                )
                if switch_times and isinstance(channel, Channel) and channel.has_searched_times:
                    gradient[channel_slice][channel.value_count :] = channel.pull_back_switch_times(
                        coordinates, time, column_cotangent
                    )
        return gradient

    def summarize_stimulus(self, stimulus: Stimulus) -> dict[str, dict[str, Any]]:
        """Return the times and values of each input's declared segments, for JSON."""
        return {
            name: self.channels[name].summarize_waveform(waveform)
            if name in self.channels
            else waveform.to_dict()
            for name, waveform in stimulus.inputs.items()
        }

    def _matches_waveform(self, name: str, expected: Waveform, point: Floats) -> bool:
        """Compare at two times in each interval between knots, where both are linear."""
        decoded = self.decode_waveform(name, point)
        edges = np.concatenate([expected.times, decoded.times, [0, self.stop_time]])
        edges = np.unique(np.clip(edges, 0, self.stop_time))
        widths = np.diff(edges)
        is_wide = widths > 1e-13 * self.stop_time
        test_times = (edges[:-1][is_wide, None] + widths[is_wide, None] * [0.25, 0.75]).ravel()
        low, high = self.bounds[name]
        tolerance = 1e-9 * (high - low) + 1e-14 * max(abs(low), abs(high))
        return bool(
            np.all(
                np.abs(expected.evaluate_at(test_times) - decoded.evaluate_at(test_times))
                <= tolerance
            )
        )


def _create_channel(
    name: str, entry: Input, stop_time: float, base: Waveform
) -> Channel | PatternChannel | None:
    """Return None if the variable is just its ``base``."""
    if entry.disturbance is not None:
        is_integer = entry.integer or entry.disturbance.integer
        disturbance = entry.disturbance.model_copy(update={"integer": is_integer})
        return DisturbanceChannel(name, disturbance, stop_time, base)
    if entry.addend_key:
        return PatternChannel(name, entry, stop_time, base)
    return Channel(name, entry, stop_time) if entry.is_searched else None


def _validate_entry(
    location: str, schema: type[Parameter], raw_entry: Any, is_integer: bool
) -> Input:
    """Return the validated entry. A parameter is represented as an input of one segment."""
    try:
        fields = schema.model_validate(raw_entry).model_dump()
        return Input.model_validate({**fields, "integer": is_integer or fields["integer"]})
    except ValidationError as error:
        first_error = error.errors()[0]
        is_nested = any(key in ADDEND_SCHEMAS for key in first_error["loc"])
        key_path = ".".join([location, *map(str, first_error["loc"][: 1 + is_nested])])
        raise UsageError(
            f"{key_path}: {first_error['msg'].removeprefix('Value error, ')}."
        ) from None


def _get_waveforms(stimulus: Stimulus) -> dict[str, Waveform]:
    constants = {
        name: _create_constant_waveform(value) for name, value in stimulus.parameters.items()
    }
    return {**constants, **stimulus.inputs}


def _create_constant_waveform(value: float) -> Waveform:
    return Waveform(times=np.zeros(1), values=np.array([value], float))


def _load_fixed_waveform(name: str, entry: Input, base_directory: Path, unit: str) -> Waveform:
    if entry.file is None:
        return _create_constant_waveform(entry.value or 0.0)
    path = base_directory / entry.file
    waveform = read_waveform(path, entry.column or name, linear=entry.shape == "linear", unit=unit)
    if entry.integer and np.any(waveform.values % 1):
        raise UsageError(f"{path}: {name} takes only integers. Round its column.")
    return waveform
