"""Writes tables as Simulink's structure with time, which root inports load."""

import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_VARIABLE_NAME = re.compile(r"(?!(?:inputs|constants)$)[A-Za-z][A-Za-z0-9_]{0,62}")


def write_matlab_trace(path: Path, columns: Mapping[str, ArrayLike]) -> None:
    """Write ``columns``, which include "time", as the structure ``trace``."""
    _save_variables(path, {"trace": _create_structure(columns)})


def write_matlab_inputs(
    path: Path, columns: Mapping[str, ArrayLike], constants: Mapping[str, float]
) -> None:
    """Write ``columns`` as the structure ``inputs``, and each of ``constants`` as a variable.

    Those whose names are invalid in MATLAB go into a second structure, ``constants``.
    """
    variables: dict[str, Any] = {
        name: float(value) for name, value in constants.items() if _VARIABLE_NAME.fullmatch(name)
    }
    time = np.asarray(columns["time"])
    if others := {n: np.full(len(time), v) for n, v in constants.items() if n not in variables}:
        variables["constants"] = _create_structure({"time": time, **others})
    _save_variables(path, {"inputs": _create_structure(columns), **variables})


def _save_variables(path: Path, variables: Mapping[str, Any]) -> None:
    from scipy.io import savemat

    with path.open("wb") as file:
        savemat(file, variables, oned_as="column")


def _create_structure(columns: Mapping[str, ArrayLike]) -> dict[str, Any]:
    """Consecutive columns ``u[1]`` to ``u[n]`` form one vector signal, as they do one port."""
    ports: list[tuple[str, list[str]]] = []
    signal_names = (name for name in columns if name != "time")
    for label, group in groupby(signal_names, lambda name: re.sub(r"\[\d+\]$", "", name)):
        names = list(group)
        is_vector = len(names) > 1 and names == [f"{label}[{i + 1}]" for i in range(len(names))]
        ports += [(label, names)] if is_vector else [(name, [name]) for name in names]
    signals = np.empty(
        (1, len(ports)), [(key, object) for key in ("values", "dimensions", "label")]
    )
    for index, (label, names) in enumerate(ports):
        values = np.column_stack([columns[name] for name in names])
        signals[0, index] = values, float(len(names)), label
    return {"time": np.asarray(columns["time"], float), "signals": signals}
