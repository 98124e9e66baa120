"""Logs and input files, in the format that their suffix names."""

import csv
import gzip
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from specs.atomic_write import replace_file
from specs.errors import UsageError, format_unknown_name, prefix_errors
from specs.io.csv_header import escape_spreadsheet_cell as escape_spreadsheet_cell
from specs.io.csv_header import find_columns, format_header, is_same_unit
from specs.io.formats import EXCEL_SUFFIXES, MDF_SUFFIXES, open_table
from specs.io.matlab_writer import write_matlab_inputs, write_matlab_trace
from specs.io.reader import TableReader
from specs.stimulus import Stimulus, Waveform
from specs.trace import Floats, Trace

_LINEAR_MARKER = "linear({})"
"""A column of ones under this name marks an input that is interpolated linearly, not held."""
_NO_UNITS: Mapping[str, str] = MappingProxyType({})


def read_table(
    path: Path | str,
    columns: Collection[str] | None = None,
    *,
    optional_columns: Collection[str] = (),
    units: Mapping[str, str] = _NO_UNITS,
) -> Trace:
    """Read ``columns`` and those of ``optional_columns`` that exist, or all numeric columns.

    A name selects the column of exactly that name, or else one such as ``name [unit]``. Errors in
    other columns are ignored. A column whose unit contradicts ``units`` raises ``UsageError``.
    """
    with open_table(Path(path)) as reader:
        return read_trace(reader, columns, optional_columns=optional_columns, units=units)


def read_trace(
    reader: TableReader,
    columns: Collection[str] | None = None,
    *,
    optional_columns: Collection[str] = (),
    units: Mapping[str, str] = _NO_UNITS,
) -> Trace:
    """As ``read_table``, from a file that ``open_table`` has opened."""
    if columns is None:
        columns = reader.list_signal_names(numeric_only=True)
    indices = _select_columns(reader, columns, optional_columns, units)
    signals = reader.read_columns(indices)
    stated_units = {name: unit for name, i in indices.items() if (unit := reader.columns[i].unit)}
    return Trace(time=signals.pop("time"), signals=signals, units=stated_units)


def drop_incomplete_rows(log: Trace, path: Path) -> Trace:
    """Return ``log`` without the rows that have an empty cell. ``path`` is its file."""
    is_complete = np.isfinite([*log.values()]).all(axis=0)
    if len(np.unique(log.time[is_complete])) < 2:
        raise UsageError(f"{path}: fewer than two rows have every signal. Fill in the empty cells.")
    signals = {name: values[is_complete] for name, values in log.signals.items()}
    return replace(log, time=log.time[is_complete], signals=signals)


def read_waveform(path: Path, column: str, *, linear: bool = False, unit: str = "") -> Waveform:
    """Read one ``column`` as an input, selected as in ``read_table``."""
    with open_table(path) as reader:
        table = reader.read_columns(_select_columns(reader, [column], (), {column: unit}))
        return _create_waveform(reader, table, column, linear)


def read_stimulus(
    path: Path | str, parameters: Collection[str] = (), *, units: Mapping[str, str] = _NO_UNITS
) -> Stimulus:
    """Read every column as an input, except those of ``parameters``, which must be constant.

    ``units`` maps the model's variable names to their units, or to "". Those names select columns
    as in ``read_table``, other numeric columns keep their exact names, and the rest are ignored.
    """
    with open_table(Path(path)) as reader:
        return _read_stimulus(reader, parameters, units)


def _read_stimulus(
    reader: TableReader, parameters: Collection[str], units: Mapping[str, str]
) -> Stimulus:
    indices = _select_columns(reader, reader.list_signal_names(numeric_only=bool(units)), (), units)
    for name, index in _select_columns(reader, (), units, units).items():
        exact_name = reader.columns[index].name
        if exact_name not in units:
            indices.pop(exact_name, None)
        if exact_name not in units or exact_name == name:
            indices[name] = index
    table = reader.read_columns(indices)
    markers = {_LINEAR_MARKER.format(name) for name in table}
    inputs, constants = {}, {}
    for name in table:
        if name == "time" or name in markers:
            continue
        linear = bool(np.any(table.get(_LINEAR_MARKER.format(name), 0)))
        waveform = _create_waveform(reader, table, name, linear)
        if name not in parameters:
            inputs[name] = waveform
        elif (changes := np.flatnonzero(np.diff(table[name]))).size:
            reader.raise_row_error(
                changes[0] + 1, f"the parameter {name!r} changes. Give it one value"
            )
        else:
            constants[name] = float(waveform.values[0])
    return Stimulus(inputs=inputs, parameters=constants)


def require_writable_format(path: Path) -> None:
    """Raise ``UsageError`` if the suffix of ``path`` names a format that is only read."""
    if path.suffix.lower() in (*EXCEL_SUFFIXES, *MDF_SUFFIXES):
        raise UsageError(f"{path}: {path.suffix} is not written. Use .csv, .csv.gz or .mat.")


def write_table(path: Path | str, columns: Mapping[str, ArrayLike]) -> None:
    """Write ``columns`` of equal length atomically, at full precision. Booleans become 0 and 1.

    The suffix .mat gives a MAT file, .gz compressed CSV, and any other CSV.
    """
    path = Path(path)
    floats = {name: np.asarray(values, float) for name, values in columns.items()}
    with _replace_table_file(path) as temporary:
        if path.suffix.lower() == ".mat":
            write_matlab_trace(temporary, floats)
            return
        table = np.column_stack([*floats.values()])
        open_file = gzip.open if path.suffix.lower() == ".gz" else open
        with open_file(temporary, "wt", encoding="utf-8", newline="") as file:
            file.write(format_header(list(columns)) + "\n")
            writer = csv.writer(file, lineterminator="\n")
            for start in range(0, len(table), 10_000):
                writer.writerows(table[start : start + 10_000].tolist())


@contextmanager
def _replace_table_file(path: Path) -> Iterator[Path]:
    require_writable_format(path)
    with replace_file(path) as temporary:
        try:
            yield temporary
        except OSError as error:
            message = f"{path}: cannot be written ({error.strerror}). Check the path."
            raise UsageError(message) from None


def write_stimulus(
    path: Path | str,
    stimulus: Stimulus,
    stop_time: float | None = None,
    dtypes: Mapping[str, DTypeLike] = MappingProxyType({}),
) -> None:
    """Write the inputs and parameters as ``write_table`` does, with a row at ``stop_time``.

    A MAT file has the inputs in their order, as Simulink's ports, with ``dtypes`` or as doubles.
    A step gets two rows at one time, so the file also replays in tools that interpolate.
    """
    waveforms = stimulus.inputs
    end_times = [0.0] if stop_time is None else [0.0, stop_time]
    times = np.unique(
        np.concatenate([end_times, *(waveform.times for waveform in waveforms.values())])
    )
    if len(times) == 1:  # FMPy misreads a table of one row.
        times = np.append(times, times[0] + 1)
    limits_by_name = {name: waveform.compute_limits(times) for name, waveform in waveforms.items()}
    row_mask = np.zeros((len(times), 2), bool)
    row_mask[:, 1] = True
    for limits in limits_by_name.values():
        row_mask[1:, 0] |= limits[1:, 0] != limits[1:, 1]
    columns = {"time": np.column_stack([times, times])[row_mask]}
    columns |= {name: limits[row_mask] for name, limits in limits_by_name.items()}
    constants = {
        _LINEAR_MARKER.format(name): 1.0 for name, waveform in waveforms.items() if waveform.linear
    }
    constants = {**stimulus.parameters, **constants}
    if Path(path).suffix.lower() == ".mat":
        typed_columns = {
            n: _cast_if_exact(values, dtypes.get(n, float)) for n, values in columns.items()
        }
        with _replace_table_file(Path(path)) as temporary:
            write_matlab_inputs(temporary, typed_columns, constants)
        return
    for name, value in constants.items():
        columns[name] = np.full(row_mask.sum(), value)
    write_table(path, columns)


def _cast_if_exact(values: Floats, dtype: DTypeLike) -> ArrayLike:
    """Return ``values`` as ``dtype``, or unchanged if that would alter one."""
    with np.errstate(invalid="ignore"):
        cast_values = values.astype(dtype)
    return cast_values if np.array_equal(cast_values, values) else values


def _create_waveform(
    reader: TableReader, table: Mapping[str, Floats], name: str, linear: bool
) -> Waveform:
    times, values = table["time"], table[name]
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        reader.raise_row_error(row, f"the input {name!r} has no finite value. Fill in the cell")
    if not linear:
        is_last_at_time = np.append(times[1:] != times[:-1], True)
        times, values = times[is_last_at_time], values[is_last_at_time]
        changes = np.insert(values[1:] != values[:-1], 0, True)
        times, values = times[changes], values[changes]
    return Waveform(times=times, values=values, linear=linear)


def _select_columns(
    reader: TableReader,
    required: Collection[str],
    optional: Collection[str],
    units: Mapping[str, str],
) -> dict[str, int]:
    """Map each name to the index of its column, in the order of the file."""
    indices = {}
    with prefix_errors(reader.path):
        for name, index in find_columns(reader.columns, {*required, *optional} - {"time"}).items():
            column, expected_unit = reader.columns[index], units.get(name, "")
            # In a name that matches exactly, brackets are part of the name.
            is_unit = column.name != name or column.unit not in name or name.isidentifier()
            if is_unit and not is_same_unit(column.unit, expected_unit):
                raise UsageError(
                    f"the column {column.name!r} is in {column.unit}, but the model's {name} is in "
                    f"{expected_unit}. Convert the values, and give the unit as {expected_unit}."
                )
            indices[name] = index
        if missing := sorted({*required} - {"time", *indices}):
            message = format_unknown_name("column", missing[0], reader.list_signal_names())
            raise UsageError(f"{message} {reader.get_missing_column_hint()}".rstrip())
    return indices
