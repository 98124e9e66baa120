"""Lists the variables of a MAT file as a tree, whose large arrays are loaded on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_TEXT_LENGTH = 10_000
_NUMERIC_CLASSES = {"double", "single", "logical"} | {
    f"{sign}int{bit_count}" for sign in ("", "u") for bit_count in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Array:
    """A numeric array. ``shape`` is MATLAB's, of at least two dimensions."""

    shape: tuple[int, ...]
    load: Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class MatlabObject:
    """An instance of a class, whose storage format is not documented."""

    class_name: str


type Struct = dict[str, Value]
type Value = Array | MatlabObject | str | Struct | list[Struct] | None
"""A list is a structure array. None is a value that holds no signal, such as a cell array."""


def read_level5_variables(path: Path) -> Struct:
    """Read a MAT file up to version 7."""
    from scipy.io import loadmat, whosmat

    def load_variable(name: str) -> Any:
        return loadmat(path, variable_names=[name])[name]

    try:
        entries = whosmat(path)
    except TypeError:  # SciPy cannot list a file that holds an object, which has no shape.
        variables = loadmat(path).items()
        return {n: _convert_scipy_value(v) for n, v in variables if not n.startswith("__")}
    return {
        name: Array(shape, cache(partial(load_variable, name)))
        if class_name in _NUMERIC_CLASSES
        else _convert_scipy_value(load_variable(name))
        for name, shape, class_name in entries
        if class_name in (*_NUMERIC_CLASSES, "struct", "object", "opaque") and name[:2] != "__"
    }


def _convert_scipy_value(value: Any) -> Value:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabOpaque):
        return MatlabObject(str(value.flat[0]["_Class"]))
    if isinstance(value, matlab.MatlabObject):
        return MatlabObject(value.classname)
    if type(value) is not np.ndarray:
        return None
    if value.dtype.names:
        structs = [
            {name: _convert_scipy_value(element[name]) for name in value.dtype.names}
            for element in value.ravel("F")
        ]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype.kind == "U":
        return str(value.flat[0]) if value.size else ""
    return Array(value.shape, lambda: value) if value.dtype.kind in "biuf" else None


def read_hdf5_variables(file: Any) -> Struct:
    """Read a MAT file of version 7.3 from an ``h5py.File``, which must stay open for the arrays.

    Links and storage that lead out of the file are not followed.
    """
    import h5py

    visited_groups = set()

    def list_members(group: Any) -> dict[str, Any]:
        return {
            name: group[name]
            for name in group
            if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink)
        }

    def convert_node(node: Any) -> Value:
        class_name = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
        if "MATLAB_object_decode" in node.attrs:
            return MatlabObject(class_name)
        if isinstance(node, h5py.Group):
            return convert_struct(node) if class_name == "struct" else None
        if node.external or node.is_virtual or node.attrs.get("MATLAB_empty"):
            return None
        if class_name == "char" and node.size <= MAX_TEXT_LENGTH:
            return str(node[()].astype("<u2").tobytes().decode("utf-16-le", "replace"))
        if class_name in _NUMERIC_CLASSES and node.dtype.kind in "biuf":
            return Array(node.shape[::-1], cache(lambda: node[()].T))
        return None

    def convert_struct(group: Any) -> Value:
        if group.id in visited_groups:
            return None
        visited_groups.add(group.id)
        members = list_members(group)
        # In a structure array, each field is an array of references that has no class.
        if not members or any("MATLAB_class" in member.attrs for member in members.values()):
            return {name: convert_node(member) for name, member in members.items()}
        fields = ([convert_node(file[ref]) for ref in m[()].flat] for m in members.values())
        return [dict(zip(members, values, strict=True)) for values in zip(*fields, strict=True)]

    return {name: convert_node(node) for name, node in list_members(file).items()}
