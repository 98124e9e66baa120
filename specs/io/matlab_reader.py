"""Finds the signals in a MAT file: arrays beside a time vector, and Simulink's structures."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError
from specs.io.csv_header import SECONDS_PER_UNIT, Column, find_time_columns
from specs.io.matlab_variables import (
    Array,
    MatlabObject,
    Struct,
    read_hdf5_variables,
    read_level5_variables,
)
from specs.io.reader import translate_parser_errors
from specs.io.series_reader import MAX_VALUES, Series, SeriesReader, TimeAxis

FORMAT_NAME = "MAT"
MAX_ELEMENTS = 10_000
"""An array with more elements per sample is no signal."""

_TEXT_CLASSES = ("string", "categorical", "missing")
_SAVE_STRUCT = "save('log.mat', '-struct', 's')"
_CONVERT_DATASET = (
    "s = struct; for k = 1:NAME.numElements, e = NAME{k}; "
    "s.(matlab.lang.makeUniqueStrings(matlab.lang.makeValidName(e.Name), fieldnames(s))) = "
    "struct('time', e.Values.Time, 'signals', struct('values', e.Values.Data)); end"
)
_CONVERSIONS = {
    "timeseries": "s = struct('time', NAME.Time, 'FIELD', NAME.Data)",
    "table": "s = table2struct(NAME, 'ToScalar', true)",
    "timetable": "s = table2struct(timetable2table(NAME, 'ConvertRowTimes', false), 'ToScalar', "
    "true); r = NAME.Properties.RowTimes; s.time = seconds(r - r(1))",
    "Simulink.SimulationData.Dataset": _CONVERT_DATASET,
    "Simulink.SimulationOutput": _CONVERT_DATASET.replace("NAME", "NAME.logsout"),
    "duration": "s = load(FILE); s.NAME = seconds(NAME)",
    "datetime": "s = load(FILE); s.NAME = seconds(NAME - NAME(1))",
}
"""By class, the MATLAB statements that copy the object NAME into a plain structure ``s``."""


def open_matlab_file(path: Path, resources: ExitStack) -> SeriesReader:
    """``resources`` closes the file."""
    from scipy.io.matlab import matfile_version

    with translate_parser_errors(path, FORMAT_NAME):
        if matfile_version(path)[0] == 2:
            import h5py

            variables = read_hdf5_variables(resources.enter_context(h5py.File(path, "r")))
        else:
            variables = read_level5_variables(path)
        finder = _SignalFinder(path)
        series = list(finder.find_in_struct(variables, "", None))
    hint = _describe_objects(path, finder.objects)
    if not finder.axes:
        hint = hint or (
            "Save one named time, t or tout beside the signals. For a matrix m whose first column "
            "is the time: time = m(:,1); y = m(:,2:end); save('log.mat', 'time', 'y')"
        )
        raise UsageError(f"{path}: there is no time vector. {hint}")
    if hint and not series:
        raise UsageError(f"{path}: {hint}")
    hint = hint or " ".join(finder.skipped_array_notes[:3])
    return SeriesReader(path, FORMAT_NAME, series, finder.axes[0], hint)


class _SignalFinder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.axes: list[TimeAxis] = []
        self.objects: dict[str, str] = {}
        """The class of each object, by its MATLAB expression."""
        self.skipped_array_notes: list[str] = []

    def find_in_struct(
        self, fields: Struct, prefix: str, axis: TimeAxis | None
    ) -> Iterator[Series]:
        """``axis`` is that of the enclosing structure, which applies unless ``fields`` has one."""
        signals = fields.get("signals")
        signals = [signals] if isinstance(signals, dict) else signals
        if not (isinstance(signals, list) and all("values" in signal for signal in signals)):
            signals = None
        time_name, own_axis = self._find_time_axis(fields, prefix, 1 if signals else 2)
        axis = own_axis or axis
        for name, value in fields.items():
            if name == "signals" and signals:
                yield from self._find_in_simulink_signals(signals, prefix, axis)
            elif isinstance(value, Array) and name != time_name:
                names = (name, prefix + name) if own_axis else (prefix + name, name)
                yield from self._split_array(value, names, axis)
            elif isinstance(value, dict):
                yield from self.find_in_struct(value, f"{prefix}{name}.", axis)
            elif isinstance(value, list):
                for number, element in enumerate(value, 1):
                    yield from self.find_in_struct(element, f"{prefix}{name}[{number}].", axis)
            elif isinstance(value, MatlabObject) and value.class_name not in _TEXT_CLASSES:
                expression = (prefix + name).replace("[", "(").replace("]", ")")
                self.objects[expression] = value.class_name

    def _find_time_axis(
        self, fields: Struct, prefix: str, min_length: int
    ) -> tuple[str | None, TimeAxis | None]:
        vectors = [
            (name, value)
            for name, value in fields.items()
            if isinstance(value, Array) and not name.lower().startswith("dat")  # Dates count days.
            if math.prod(value.shape) == max(value.shape) >= min_length
        ]
        matches = find_time_columns([Column(name) for name, _ in vectors])
        if not matches:
            return None, None
        if len(matches) > 1:
            names = " and ".join(repr(prefix + vectors[index][0]) for index, _ in matches[:2])
            raise UsageError(f"{self._path}: {names} may both be the time. Rename one.")
        (name, vector), unit = vectors[matches[0][0]], matches[0][1]
        load = partial(_load_element, vector, None)
        self.axes.append(TimeAxis(max(vector.shape), load, SECONDS_PER_UNIT.get(unit.lower())))
        return name, self.axes[-1]

    def _find_in_simulink_signals(
        self, signals: list[Struct], prefix: str, axis: TimeAxis | None
    ) -> Iterator[Series]:
        for number, signal in enumerate(signals, 1):
            label, block = (
                text if isinstance(text := signal.get(key), str) else ""
                for key in ("label", "blockName")
            )
            # Simulink puts a propagated label in angle brackets.
            names = [label.removeprefix("<").removesuffix(">"), block.rpartition("/")[2]]
            names = [name for name in names if name]
            names += [prefix + name for name in names]
            if prefix:
                names.append(prefix[:-1] + (f"[{number}]" if len(signals) > 1 else ""))
            if isinstance(values := signal["values"], Array):
                yield from self._split_array(values, (*names,) or (f"signals[{number}]",), axis)

    def _split_array(
        self, array: Array, names: tuple[str, ...], axis: TimeAxis | None
    ) -> Iterator[Series]:
        """Yield a series for each element, named as in ``x[1]`` or ``x[1,2]``."""
        shape, size = array.shape, math.prod(array.shape)
        if size == 1:
            yield Series(names=names, axis=None, load=partial(_load_element, array, None))
            return
        # Simulink logs vectors as [sample, element], and matrices as [row, column, sample].
        dimensions = (0, 1) if len(shape) == 2 else (len(shape) - 1, 0)
        time_dimension = next(
            (d for d in dimensions if axis and shape[d] == axis.sample_count), None
        )
        if time_dimension is None or size // shape[time_dimension] > MAX_ELEMENTS:
            reason = "fits no time vector" if time_dimension is None else "has too many columns"
            dimension_text = "x".join(map(str, shape))
            self.skipped_array_notes.append(f"The {dimension_text} array {names[0]} {reason}.")
            return
        element_shape = shape[:time_dimension] + shape[time_dimension + 1 :]
        for index in np.ndindex(element_shape):
            subscripts = [
                str(i + 1) for i, length in zip(index, element_shape, strict=True) if length > 1
            ]
            suffix = f"[{','.join(subscripts)}]" if subscripts else ""
            selection = (*index[:time_dimension], slice(None), *index[time_dimension:])
            yield Series(
                names=tuple(name + suffix for name in names),
                axis=axis,
                load=partial(_load_element, array, selection),
            )


def _load_element(array: Array, selection: tuple[int | slice, ...] | None) -> NDArray[Any]:
    """Return ``selection`` of ``array``, or for None all its values, as a vector."""
    if math.prod(array.shape) > MAX_VALUES:
        raise ValueError(f"an array has more than {MAX_VALUES} values")
    values = array.load()
    if np.iscomplexobj(values):
        raise ValueError("a signal is complex: save its real and imaginary parts")
    return values.ravel() if selection is None else values[selection]


def _describe_objects(path: Path, objects: dict[str, str]) -> str:
    """Return a sentence with the MATLAB line that saves one of ``objects`` as plain arrays."""
    if not objects:
        return ""
    name = next((name for name in objects if objects[name] in _CONVERSIONS), next(iter(objects)))
    statements = _CONVERSIONS.get(objects[name], "s = struct(NAME)")
    statements = statements.replace("FIELD", name.rpartition(".")[2]).replace("NAME", name)
    statements = statements.replace("FILE", "'{}'".format(path.name.replace("'", "''")))
    return (
        f"{name} is a {objects[name]} object, which only MATLAB can read. Load the file there "
        f"and run: {statements}; {_SAVE_STRUCT}"
    )
