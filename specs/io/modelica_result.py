"""Reads the result files of Dymola and OpenModelica, which are MAT files of level 4.

The matrices are memory-mapped, since SciPy would load every variable to return one.
"""

import re
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specs.io.reader import translate_parser_errors
from specs.io.series_reader import Series, SeriesReader, TimeAxis

FORMAT_NAME = "Modelica result"
_MATRIX_HEADER = struct.Struct("<5I")
_DTYPES = ("<f8", "<f4", "<i4", "<i2", "<u2", "u1")
# A description ends with [unit], [unit|displayUnit] or [unit:#(type=Integer)].
_UNIT = re.compile(r"\[(?!.*\.\.)([\w./()+-]*)(?:[|:][^\[\]]*)?\]$")


def is_modelica_result(file_prefix: bytes) -> bool:
    """Whether the first matrix of a MAT file is ``Aclass``."""
    return file_prefix[_MATRIX_HEADER.size :].startswith(b"Aclass\0")


def open_modelica_result(path: Path) -> SeriesReader:
    """Aliases get their sign, and parameters are constants."""
    with translate_parser_errors(path, FORMAT_NAME):
        matrices = _map_matrices(path)
        if "binTrans" in _decode_rows(matrices["Aclass"]):
            matrices = {name: matrix.T for name, matrix in matrices.items()}
        if "names" in matrices:  # Version 1.0 has one matrix and no aliases.
            names, blocks = _decode_rows(matrices["names"]), {1: matrices["data"]}
            locations = [(1, index + 1) for index in range(len(names))]
        else:
            names = _decode_rows(matrices["name"])
            locations = matrices["dataInfo"][:, :2].astype(int).tolist()
            numbers = {2, *(number for number, _ in locations)} - {0}
            blocks = {number: matrices[f"data_{number}"] for number in numbers}
        descriptions = (
            _decode_rows(matrices["description"])
            if "description" in matrices
            else [""] * len(names)
        )
        last_number = max(blocks)
        axes = {
            number: TimeAxis(len(block), partial(_load_column, block, 1))
            for number, block in blocks.items()
            if number == last_number or len(block) > 2  # Parameters have a start and an end row.
        }
        series = []
        for name, description, (number, column) in zip(names, descriptions, locations, strict=True):
            if name.lower() == "time" and column == 1:
                continue
            number = number or last_number  # Block 0 stands for the time axis.
            unit_match = _UNIT.search(description)
            series.append(
                Series(
                    names=(name.replace(", ", ","), name),
                    axis=axes.get(number),
                    load=partial(_load_column, blocks[number], column),
                    unit=unit_match[1] if unit_match else "",
                )
            )
    return SeriesReader(path, FORMAT_NAME, series, axes[last_number])


def _map_matrices(path: Path) -> dict[str, NDArray[Any]]:
    content, matrices, offset = np.memmap(path, mode="r"), {}, 0
    while offset < len(content):
        type_code, row_count, column_count, _, name_length = _MATRIX_HEADER.unpack_from(
            content.data, offset
        )
        name_start = offset + _MATRIX_HEADER.size
        start, dtype = name_start + name_length, np.dtype(_DTYPES[type_code // 10])
        name = bytes(content[name_start:start][:64]).rstrip(b"\0").decode("latin-1")
        offset = start + row_count * column_count * dtype.itemsize
        if offset > len(content) or not name:
            raise ValueError(f"the matrix {name!r} is incomplete, as after an aborted simulation")
        matrices[name] = content[start:offset].view(dtype).reshape(column_count, row_count).T
    return matrices


def _decode_rows(characters: NDArray[Any]) -> list[str]:
    rows = np.ascontiguousarray(characters, np.uint8)
    return [bytes(row).partition(b"\0")[0].decode(errors="replace").rstrip() for row in rows]


def _load_column(block: NDArray[Any], column: int) -> NDArray[Any]:
    """``column`` counts from 1, and is negative for a negated alias."""
    if not column:
        raise ValueError("dataInfo refers to column 0")
    values = block[:, abs(column) - 1]
    return values if column > 0 else 0 - values
