"""Wraps a Python function as a model."""

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from fmus.loading.model_types import Model
from fmus.loading.variables import Variable
from specs.errors import UsageError
from specs.trace import Floats

type Function = Callable[
    [Floats, Mapping[str, Floats], Mapping[str, float]], Mapping[str, ArrayLike]
]


@dataclass(frozen=True, kw_only=True, eq=False)
class FunctionModel(Model):
    """A model that consists of a pickled function and the versions that it requires."""

    pickled: bytes = field(repr=False)
    identity_warning: str | None
    """Why stored records cannot be reused: ``identity`` is then unique to this object."""
    python_version: tuple[int, int]
    package_versions: dict[str, str] = field(repr=False)
    environment: dict[str, str | None] = field(repr=False)


def function_model(
    function: Function,
    *,
    outputs: Iterable[str],
    inputs: Iterable[str] = (),
    parameters: Mapping[str, float] | None = None,
    name: str | None = None,
) -> FunctionModel:
    """Create a model that calls ``function(time, inputs, parameters)`` for each simulation.

    The function gets the sample times, each input's values at those times and each parameter's
    value (``parameters`` gives the defaults). It returns each output's values at those times,
    or fewer to end early. Like an FMU it runs in a worker process. Each simulation gets a new copy
    of the modules and values that it refers to, as they are during this call.
    """
    from fmus.pickling.identity import take_snapshot

    name = name or getattr(function, "__name__", type(function).__name__)
    variables = (
        *(Variable(name=key, causality="input", start=0.0) for key in inputs),
        *(Variable(name=key, causality="output") for key in outputs),
        *(
            Variable(name=key, causality="parameter", variability="fixed", start=float(value))
            for key, value in (parameters or {}).items()
        ),
    )
    if len({"time", *(variable.name for variable in variables)}) <= len(variables):
        raise UsageError(f"The signals of {name} need distinct names, and none may be 'time'.")
    source = _find_source_file(function) or Path(name)
    try:
        snapshot = take_snapshot(function, source.absolute().parent)
    except (TypeError, ValueError, RecursionError, pickle.PicklingError) as error:
        raise UsageError(
            f"{name} cannot be sent to a worker process ({error}). "
            "Create the unpicklable object inside the function."
        ) from error
    # Unlike repr(variables), this does not change when Variable gains a field.
    interface = [(variable.name, variable.causality, variable.start) for variable in variables]
    warning = f"Stored records of {name} are not reused, because {snapshot.warning}."
    return FunctionModel(
        path=source,
        name=name,
        identity=hashlib.sha256(repr((snapshot.identity, interface)).encode()).hexdigest(),
        identity_warning=warning if snapshot.warning else None,
        variables=variables,
        interfaces=("function",),
        source_files=tuple(file for file in snapshot.source_files if file != source.absolute()),
        data_files=snapshot.data_files,
        pickled=snapshot.pickled,
        python_version=sys.version_info[:2],
        package_versions=snapshot.package_versions,
        environment=snapshot.environment,
    )


def _find_source_file(function: object) -> Path | None:
    while isinstance(function, functools.partial):
        function = function.func
    file = getattr(inspect.getmodule(function), "__file__", None)
    return Path(file) if file else None
