"""The identity of a Python model: a hash of all that its pickle contains or refers to.

The pickle's bytes are unsuitable: they vary with hash seeds, paths, line numbers and addresses.
"""

import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from fmus.loading.data_files import extend_identity, hash_data_files
from fmus.pickling.bytecode import get_constants
from fmus.pickling.modules import get_package_version, is_user_module
from fmus.pickling.pickler import (
    LOCATION_ATTRIBUTES,
    GlobalValues,
    ModelPickler,
    Namespace,
    SourceReference,
    Submodules,
)

_CODE_ATTRIBUTES = (
    *("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)
_COSMETIC_ATTRIBUTES = ("__doc__", "__firstlineno__", "__module__", "__slotnames__")
# These reach code or data that is neither in the pickle nor in a file that the model names.
_OPAQUE_MODULES = frozenset(
    [
        "subprocess",
        "socket",
        "http",
        "urllib",
        "requests",
        "httpx",
        "ctypes",
        "cffi",
        "runpy",
        "matlab",
        "win32com",
    ]
)
_OPAQUE_NAMES = frozenset(
    ["import_module", "__import__", "spec_from_file_location", "load_library", "popen"]
)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A callable as it was at one moment, and what another process needs to run the same model."""

    pickled: bytes = field(repr=False)
    identity: str
    warning: str | None
    """Why the identity could not be established, in which case it is unique."""
    source_files: tuple[Path, ...]
    data_files: dict[str, str]
    package_versions: dict[str, str]
    environment: dict[str, str | None]
    """The environment variables that the model may read. None stands for unset."""


def take_snapshot(function: object, directory: Path) -> Snapshot:
    """Pickle and hash ``function``. Propagates pickling errors.

    Paths inside ``directory`` are hashed relative to it.
    """
    pickler = ModelPickler()
    hasher = _Hasher(pickler, directory)
    digest = hasher.hash_value(function)
    unpicklable = hasher.replace_unpicklable()
    warnings = [
        f"{module.__name__}.{name} cannot be pickled" for module, name in unpicklable.items()
    ]
    pickled = pickler.dump_bytes(function, list(unpicklable))

    environment = {}
    if {"environ", "getenv"} & hasher.names:
        keys = sorted(string for string in hasher.strings if string.isidentifier())
        environment = {key: os.environ.get(key) for key in keys}
    strings = hasher.strings | set(filter(None, environment.values()))
    files = hash_data_files(strings, {file.parent for file in hasher.source_files})
    # A module's own __file__ is no data.
    files = {
        p: value for p, value in files.items() if Path(p).absolute() not in hasher.source_files
    }
    outputs = {Path(path).name for path in hasher.written_paths}
    written = {path for path in files if Path(path).name in outputs}
    data_files = {path: value for path, value in files.items() if path not in written}
    if hasher.read_count and written:
        warnings.append("it may read a file that it writes")
    if hasher.builds_file_names or hasher.read_count > len(data_files):
        warnings.append("it reads a file whose name is not a constant, or that does not exist")
    packages = {name.partition(".")[0] for name in hasher.installed_modules}
    opaque = packages & _OPAQUE_MODULES | hasher.names & _OPAQUE_NAMES
    opaque |= {"os.system"} if {"os", "system"} <= hasher.names else set()
    warnings += [f"it uses {name}" for name in sorted(opaque)]

    # An extension module inside a user package is versioned separately.
    versioned = {
        name if is_user_module(package := name.partition(".")[0]) else package
        for name in hasher.installed_modules | {"numpy"}
    }
    versioned.discard("cloudpickle")  # It transports the model, and is no part of it.
    versions = {name: v for name in sorted(versioned) if (v := get_package_version(name))}
    context = sys.version_info[:2], versions, environment, uuid.uuid4() if warnings else None
    identity = hashlib.sha256(digest + repr(context).encode()).hexdigest()
    return Snapshot(
        pickled=pickled,
        identity=extend_identity(identity, data_files),
        warning=warnings[0] if warnings else None,
        source_files=tuple(
            sorted({*hasher.source_files, *(Path(path).absolute() for path in data_files)})
        ),
        data_files=data_files,
        package_versions=versions,
        environment=environment,
    )


class _Hasher:
    """Visits the objects that ``pickler`` would, and collects what they refer to."""

    def __init__(self, pickler: ModelPickler, directory: Path) -> None:
        self._pickler, self._directory = pickler, str(directory)
        # Holding each object keeps its id from being reused.
        self._visited: dict[int, tuple[int, object]] = {}
        self._discarded: list[object] = []
        self._errors: dict[int, Exception] = {}
        self._unpicklable: list[tuple[ModuleType, str]] = []
        self.names: set[str] = set()
        self.strings: set[str] = set()
        self.installed_modules: set[str] = set()
        self.source_files: set[Path] = set()
        self.written_paths: set[str] = set()
        self.read_count = 0
        self.builds_file_names = False

    def hash_value(self, value: Any) -> bytes:
        digest = hashlib.sha256(type(value).__name__.encode())
        for part in self._encode_value(value):
            digest.update(part)
        return digest.digest()

    def replace_unpicklable(self) -> dict[ModuleType, str]:
        """Register a replacement with the pickler for each unpicklable global.

        Returns the modules whose source must be executed, each with a global that requires it.
        """
        used = self.names | self.strings
        required = {
            module: name
            for module, name in self._unpicklable
            if name in used or isinstance(getattr(module, name), type)
        }
        for module in required:  # An unpicklable object may use any global of its module.
            self.hash_value(module)
        replacements = self._pickler.replacements
        for module, name in self._unpicklable:
            key = id(getattr(module, name))
            if module in required:
                source = Path(inspect.getfile(module)).read_bytes()
                replacements[key] = SourceReference(name, vars(module), source)
            else:
                replacements.setdefault(key, None)
        return required

    def _encode_value(self, value: Any) -> Iterator[bytes]:
        kind = type(value)
        if kind is str or isinstance(value, PurePath):
            self.strings.add(str(value))
            yield str(value).removeprefix(self._directory).encode(errors="backslashreplace")
        elif kind in (bytes, bytearray, pickle.PickleBuffer):
            yield bytes(value)
        elif value is None or value is ... or kind in (bool, int, float, complex):
            yield (hex(value) if kind is int else repr(value)).encode()
        elif kind is tuple:
            yield from map(self.hash_value, value)
        elif kind is frozenset:
            yield from self._encode_set(value)
        elif kind is CodeType:
            yield repr([getattr(value, name) for name in _CODE_ATTRIBUTES]).encode()
            yield self.hash_value(get_constants(value))
        elif id(value) in self._errors:
            raise self._errors[id(value)]
        elif id(value) in self._visited:
            yield b"reference %d" % self._visited[id(value)][0]
        elif kind is not Submodules:
            self._visited[id(value)] = len(self._visited), value
            try:
                yield from self._encode_object(value)
            except Exception as error:
                self._errors[id(value)] = error
                raise

    def _encode_set(self, items: set[Any] | frozenset[Any]) -> Iterator[bytes]:
        digests = []
        for item in items:
            count = len(self._visited)
            digests.append(self.hash_value(item))
            while len(self._visited) > count:  # No digest may depend on the order of iteration.
                self._discarded.append(self._visited.popitem())
        yield from sorted(digests)

    def _encode_object(self, value: Any) -> Iterator[bytes]:
        kind = type(value)
        if kind is list:
            yield from map(self.hash_value, value)
        elif kind is set:
            yield from self._encode_set(value)
        elif kind is dict:
            yield from (
                self.hash_value(item) for item in value.items() if not _is_cosmetic(item[0])
            )
        elif kind is np.ndarray and not value.dtype.hasobject:
            yield repr((value.dtype, value.shape)).encode() + value.tobytes()
        elif kind is Namespace:
            self._add_source_file(value.variables)
        elif kind is GlobalValues:
            yield from self._encode_globals(value)
        elif kind is TypeVar:
            yield value.__name__.encode()
        elif kind.__module__.startswith("numba.") and hasattr(value, "py_func"):
            # Its pickle has a random id.
            self.installed_modules.add("numba")
            yield self.hash_value((value.py_func, value.targetoptions, str(value.locals)))
        elif kind.__module__ == "torch.storage":  # Its pickle has addresses.
            yield self.hash_value(
                (str(getattr(value, "dtype", "")), bytes(value.untyped().tolist()))
            )
        else:
            yield from self._encode_reduction(value)

    def _encode_reduction(self, value: Any) -> Iterator[bytes]:
        reduced = self._pickler.reducer_override(value)
        if reduced is NotImplemented:
            if isinstance(value, ModuleType) and value.__name__ in sys.modules:
                self.installed_modules.add(value.__name__)
                yield value.__name__.encode()
                return
            if isinstance(value, type | FunctionType):
                reduced = value.__qualname__
            elif reducer := self._pickler.dispatch_table.get(type(value)):
                reduced = reducer(value)
            else:
                reduced = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if isinstance(reduced, str):
            module = pickle.whichmodule(value, reduced)  # type: ignore[attr-defined]
            if is_user_module(module):
                raise pickle.PicklingError(f"{module}.{reduced} can be pickled only by name")
            self.installed_modules.add(module)
            yield f"{module}.{reduced}".encode()
            return
        if isinstance(value, FunctionType):
            self._add_references(value)
        for part in reduced:
            yield self.hash_value(list(part) if isinstance(part, Iterator) else part)

    def _encode_globals(self, values: GlobalValues) -> Iterator[bytes]:
        module = values.variables.get("__name__", "")
        for name, value in values.get_values().items():
            if _is_cosmetic(name) or name in LOCATION_ATTRIBUTES:
                continue
            try:
                yield name.encode() + self.hash_value(value)
            except RecursionError:
                raise
            except Exception:  # An object's __reduce__ may raise anything.
                is_imported = getattr(sys.modules.get(module), "__dict__", None) is values.variables
                if module == "__main__" or not is_imported:
                    raise
                self._unpicklable.append((sys.modules[module], name))

    def _add_source_file(self, variables: dict[str, Any]) -> None:
        file = variables.get("__file__")
        if file and is_user_module(variables.get("__name__")) and Path(file).is_file():
            self.source_files.add(Path(file).absolute())

    def _add_references(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__")
        if module in sys.modules and not is_user_module(module):
            self.installed_modules.add(module)  # A closure that a library created.
            return
        references = self._pickler.get_references(function)
        self.names |= references.names
        self.read_count += references.read_count
        self.builds_file_names |= references.builds_file_names
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        variables = GlobalValues(function.__globals__, references.global_names).get_values()
        variables |= {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        targets = [
            target.argval if target.opname == "LOAD_CONST" else variables.get(target.argval)
            for target in references.write_targets
        ]
        self.written_paths.update(str(path) for path in targets if isinstance(path, str | PurePath))


def _is_cosmetic(key: object) -> bool:
    return isinstance(key, str) and key in _COSMETIC_ATTRIBUTES
