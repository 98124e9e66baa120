"""Reads the signals of a binary file on demand, and joins their time axes into one table."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError
from specs.io.csv_header import Column
from specs.io.encoding import MAX_BYTES
from specs.io.reader import TableReader, require_ascending_time, translate_parser_errors
from specs.io.timestamps import TimestampError, convert_to_seconds
from specs.trace import Floats

MAX_VALUES = MAX_BYTES // 8
MAX_START_INTERVALS = 2
"""A signal that starts at most this many sample intervals late takes its first value until then."""
MAX_START_SECONDS = 1.0
"""Up to this delay, the intervals of the slowest signal count instead of the signal's own."""

type Loader = Callable[[], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class TimeAxis:
    sample_count: int
    load: Loader
    seconds_per_unit: Fraction | None = Fraction(1)
    """None if the file states no unit."""


@dataclass(frozen=True, kw_only=True)
class Series:
    names: tuple[str, ...]
    """All select it. It is listed under the first that no other series has."""
    axis: TimeAxis | None
    """None for a constant, of which ``load`` returns one value."""
    load: Loader
    unit: str = ""


class SeriesReader(TableReader):
    """``default_axis`` gives the rows if only constants are read."""

    def __init__(
        self,
        path: Path,
        format_name: str,
        series: Sequence[Series],
        default_axis: TimeAxis,
        missing_column_hint: str = "",
    ) -> None:
        self.path, self._format_name = path, format_name
        self._series, self._default_axis, self._hint = series, default_axis, missing_column_hint
        counts = Counter(name for entry in series for name in {*entry.names})
        self.columns = [
            Column(
                next((name for name in entry.names if counts[name] == 1), entry.names[0]),
                frozenset(entry.names),
                entry.unit,
            )
            for entry in series
        ]
        self.has_multiple_time_axes = len({entry.axis for entry in series} - {None}) > 1

    def list_signal_names(self, *, numeric_only: bool = False) -> list[str]:
        return [column.name for column in self.columns if column.name != "time"]

    def get_missing_column_hint(self) -> str:
        return self._hint

    def raise_row_error(self, row: int, message: str) -> NoReturn:
        raise UsageError(f"{self.path}, sample {row + 1}: {message}.") from None

    def read_columns(self, indices: Mapping[str, int]) -> dict[str, Floats]:
        """The rows are the sample times of all selected signals, each of which is held."""
        selected = {name: self._series[index] for name, index in indices.items()}
        axes = {entry.axis for entry in selected.values() if entry.axis} or {self._default_axis}
        self._require_size_limit(max(axis.sample_count for axis in axes), len(selected))
        times = {axis: self._load_time(axis) for axis in axes}
        time, rows = _join_time_axes(times)
        self._require_size_limit(len(time), len(selected))
        table = {}
        for name, entry in selected.items():
            values = self._load_floats(entry.load)
            if entry.axis is None:
                values = np.full(len(time), values[0])
            elif len(values) != len(times[entry.axis]):
                raise UsageError(
                    f"{self.path}: {name!r} has {len(values)} values for "
                    f"{len(times[entry.axis])} times. Export it as a scalar signal."
                )
            elif rows:
                values = np.append(values, np.nan)[rows[entry.axis]]
            table[name] = values
        has_unit = any(axis.seconds_per_unit for axis in axes)
        try:
            return table | {"time": convert_to_seconds(time, Fraction(1) if has_unit else None)}
        except TimestampError as error:
            self.raise_row_error(error.row, str(error))

    def _require_size_limit(self, row_count: int, signal_count: int) -> None:
        if row_count * (signal_count + 1) > MAX_VALUES:
            raise UsageError(
                f"{self.path}: {row_count} rows of {signal_count + 1} columns take more than "
                f"{MAX_BYTES >> 30} GiB. Split or decimate the file."
            )

    def _load_floats(self, load: Loader) -> Floats:
        with translate_parser_errors(self.path, self._format_name):
            values = load()
            is_single = values.dtype.kind == "f" and values.dtype.itemsize == 4
            return widen_floats(values) if is_single else np.array(values, float)

    def _load_time(self, axis: TimeAxis) -> Floats:
        time = self._load_floats(axis.load)
        if not len(time):
            raise UsageError(f"{self.path}: there are no samples. Record or export it again.")
        if not (is_finite := np.isfinite(time)).all():
            self.raise_row_error(int(np.argmin(is_finite)), "the time is missing. Fill it in")
        require_ascending_time(self, time)
        scale = axis.seconds_per_unit or Fraction(1)
        return time * scale.numerator / scale.denominator


def widen_floats(values: NDArray[np.float32]) -> Floats:
    """Convert single precision to its shortest decimal, as a CSV export does.

    A plain cast turns 0.1 into 0.10000000149, which violates ``x <= 0.1``.
    """
    with np.errstate(all="ignore"):
        result = np.array(values, float)
        pending = np.flatnonzero(np.isfinite(result) & (result != 0))
        exponents = np.floor(np.log10(np.abs(result[pending]))).astype(int)
        powers_of_ten = np.array([float(10**power) for power in range(60)])
        for digit_count in range(6, 10):
            exact, shifts = result[pending], digit_count - 1 - exponents
            factor, divisor = (powers_of_ten[np.maximum(s, 0)] for s in (shifts, -shifts))
            rounded = np.rint(exact * factor / divisor) * divisor / factor
            is_equal = rounded.astype(np.float32) == exact
            result[pending[is_equal]] = rounded[is_equal]
            pending, exponents = pending[~is_equal], exponents[~is_equal]
    return result


def _join_time_axes(
    times: Mapping[TimeAxis, Floats],
) -> tuple[Floats, dict[TimeAxis, NDArray[np.intp]]]:
    """Return the union of ``times``, and for each axis its sample at each row, or -1 for none.

    The mapping is empty if all axes are equal. A repeated time, as at an event, stays repeated.
    """
    first_time, *other_times = times.values()
    if all(np.array_equal(first_time, time) for time in other_times):
        return first_time, {}
    instants = np.unique(np.concatenate([first_time, *other_times]))
    bounds = {
        axis: (np.searchsorted(time, instants), np.searchsorted(time, instants, "right"))
        for axis, time in times.items()
    }
    counts = np.max([stop - start for start, stop in bounds.values()], axis=0)
    instant_indices = np.repeat(np.arange(len(instants)), counts)
    repetitions = np.arange(len(instant_indices)) - (np.cumsum(counts) - counts)[instant_indices]
    max_delays = {
        axis: MAX_START_INTERVALS * float(np.median(np.diff(time))) if len(time) > 1 else 0.0
        for axis, time in times.items()
    }
    shared_max_delay, rows = min(max(max_delays.values()), MAX_START_SECONDS), {}
    for axis, (start, stop) in bounds.items():
        indices = np.minimum(start[instant_indices] + repetitions, stop[instant_indices] - 1)
        is_on_time = times[axis][0] - instants[0] <= max(max_delays[axis], shared_max_delay)
        rows[axis] = np.maximum(indices, 0) if is_on_time else indices
    return instants[instant_indices], rows
