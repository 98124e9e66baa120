"""Pickling a function together with the user's modules, as they are in this process.

cloudpickle's own ``register_pickle_by_value`` does not suffice: it recurses without end on modules
that import each other, separates a module's attributes from its functions' globals, and reuses a
class, with its state, for all loads in one process.
"""

import ctypes
import functools
import importlib
import importlib.util
import io
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _dynamic_class_reduce

from fmus.pickling.bytecode import CodeReferences, scan_code
from fmus.pickling.modules import is_user_module

LOCATION_ATTRIBUTES = ("__name__", "__package__", "__file__", "__path__")
_LOADER_ATTRIBUTES = ("__builtins__", "__cached__", "__loader__", "__spec__", "__annotate__")
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__")
_LRU_CACHE_TYPE = type(functools.cache(len))


@dataclass(frozen=True)
class SourceReference:
    """A global that cannot be pickled. Loading it executes the source of its module."""

    name: str
    variables: dict[str, Any]
    source: bytes


@dataclass(eq=False)
class Namespace:
    """Stands for a dictionary of globals, and loads as a new module."""

    variables: dict[str, Any]


class ModelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's modules, classes and functions by value, and installed ones by name."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.replacements: dict[int, SourceReference | None] = {}
        """By ``id``, the objects that are not pickled. Those with the value None load as None."""
        self._namespaces: dict[int, Namespace] = {}
        self._references: dict[CodeType, CodeReferences] = {}

    def dump_bytes(self, root: object, modules: list[ModuleType]) -> bytes:
        """Pickle ``root`` for ``load_pickled``, with all the globals of ``modules``."""
        self.dump((root, modules))
        return self._buffer.getvalue()

    def get_references(self, function: FunctionType) -> CodeReferences:
        """Return the cached ``scan_code`` result for ``function``."""
        if function.__code__ not in self._references:
            self._references[function.__code__] = scan_code(function.__code__)
        return self._references[function.__code__]

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if id(value) not in self.replacements:
            return None
        reference = self.replacements[id(value)]
        if reference is None:
            return ()
        return reference.name, self._get_namespace(reference.variables), reference.source

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ctypes.CDLL):
            raise pickle.PicklingError("a loaded shared library cannot be pickled")
        if isinstance(value, Namespace):
            return _create_module, (get_location(value.variables),)
        if isinstance(value, ModuleType) and is_user_module(value.__name__):
            attributes = GlobalValues(vars(value), set(vars(value)) - {*_LOADER_ATTRIBUTES})
            arguments = (self._get_namespace(vars(value)),)
            return _register_module, arguments, (attributes,), None, None, _set_module_state
        if isinstance(value, GlobalValues):
            return dict, (value.get_values(),)
        if isinstance(value, CellType):
            try:
                return _create_cell, (), (value.cell_contents,), None, None, _set_cell_state
            except ValueError:  # The variable is unassigned.
                return _create_cell, ()
        if isinstance(value, _LRU_CACHE_TYPE) and not _is_installed(value):
            return _create_lru_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType) and not _is_installed(value):
            return self._reduce_function(value)
        if isinstance(value, type) and is_user_module(value.__module__):
            reduced = _dynamic_class_reduce(value)
        else:
            reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Without its tracking id, the class is created anew by each load.
            constructor, (*arguments_, _, extra), *state = reduced
            return constructor, (*arguments_, None, extra), *state
        return reduced

    def _get_namespace(self, variables: dict[str, Any]) -> Namespace:
        return self._namespaces.setdefault(id(variables), Namespace(variables))

    def _reduce_function(self, function: FunctionType) -> tuple[Any, ...]:
        references, variables = self.get_references(function), function.__globals__
        names = references.global_names
        is_dynamic = {"globals", "eval", "exec"} & names or "modules" in references.names
        modules = _import_modules(references, variables.get("__package__"))
        if is_dynamic and variables.get("__name__") != "__main__":
            modules += filter(None, [sys.modules.get(variables.get("__name__", ""))])
        packages = [*modules, *map(variables.get, sorted(names))]
        submodules = Submodules(_list_submodules(packages, references.names))
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
        state = attributes | vars(function), GlobalValues(variables, names), modules, submodules
        arguments = function.__code__, self._get_namespace(variables), function.__closure__
        return _create_function, arguments, state, None, None, _set_function_state


class Submodules(list[ModuleType]):
    """Pickled only so that a load imports them. Which are imported here is no part of a model."""


@dataclass(eq=False)
class GlobalValues:
    """Some of a module's variables. Loads as a dictionary."""

    variables: dict[str, Any]
    names: set[str]

    def get_values(self) -> dict[str, Any]:
        names = sorted(self.names & self.variables.keys())
        return {name: self.variables[name] for name in names}


def get_location(variables: dict[str, Any]) -> dict[str, Any]:
    """Return the ``LOCATION_ATTRIBUTES`` among a module's globals."""
    location = {name: variables[name] for name in LOCATION_ATTRIBUTES if name in variables}
    if "__path__" in location:
        location["__path__"] = list(location["__path__"])
    return location


def _is_installed(function: Any) -> bool:
    """Whether another process can import the function by name from an installed module."""
    target = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        target = getattr(target, name, None)
    return target is function and not is_user_module(function.__module__)


def _import_modules(references: CodeReferences, package: str | None) -> list[ModuleType]:
    """Execute the import statements inside a function, and return their modules."""
    modules = []
    for relative_name, members in references.imports:
        with suppress(ImportError):  # The function may handle it, or never reach the statement.
            name = importlib.util.resolve_name(relative_name, package)
            __import__(name, fromlist=members)
            parts = name.split(".")
            names = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            names += [f"{name}.{member}" for member in members]
            modules += [sys.modules[name] for name in names if name in sys.modules]
    return modules


def _list_submodules(values: list[object], names: set[str]) -> list[ModuleType]:
    """The imported submodules that code with ``names`` can reach, as in ``scipy.signal.lsim``."""
    submodules = []
    for package in values:
        if isinstance(package, ModuleType) and "__path__" in vars(package):
            children = (sys.modules.get(f"{package.__name__}.{name}") for name in sorted(names))
            for child in filter(None, children):
                submodules += [child, *_list_submodules([child], names)]
    return submodules


def load_pickled(pickled: bytes) -> Any:
    """Load a new copy, and put the user's modules that it contains in ``sys.modules``."""
    return _Unpickler(io.BytesIO(pickled)).load()[0]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._executed: dict[ModuleType, dict[str, Any]] = {}

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        if not reference:
            return None
        name, module, source = reference
        if module not in self._executed:
            variables = vars(_register_module(module))
            loaded = variables.copy()
            exec(compile(source, variables["__file__"], "exec"), variables)
            self._executed[module] = variables.copy()
            variables.update(loaded)  # The client's values take precedence over the source's.
        return self._executed[module][name]


def _create_module(location: dict[str, Any]) -> ModuleType:
    module = ModuleType(location.get("__name__", "anonymous"))
    vars(module).update(location)
    return module


def _register_module(module: ModuleType) -> ModuleType:
    sys.modules[module.__name__] = module
    return module


def _set_module_state(module: ModuleType, state: tuple[dict[str, Any]]) -> None:
    vars(module).update(state[0])


def _create_cell() -> CellType:
    return CellType()


def _set_cell_state(cell: CellType, state: tuple[Any]) -> None:
    cell.cell_contents = state[0]


def _create_lru_cache(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _create_function(
    code: CodeType, module: ModuleType, closure: tuple[CellType, ...] | None
) -> FunctionType:
    vars(module).setdefault("__builtins__", __builtins__)
    return FunctionType(code, vars(module), closure=closure)


def _set_function_state(function: FunctionType, state: tuple[Any, ...]) -> None:
    attributes, variables, *_ = state
    function.__globals__.update(variables)
    for name, value in attributes.items():
        setattr(function, name, value)
