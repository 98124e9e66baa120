"""Loads a model: an FMU, a Modelica source, an SSP package, or a system of such files."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from fmus.loading.model_types import CO_SIMULATION, MODEL_EXCHANGE, Fmu, Model
from fmus.systems.builder import SystemBuilder
from fmus.systems.system import System, Transformation
from specs.errors import UsageError, prefix_errors

__all__ = [
    "CO_SIMULATION",
    "MODEL_EXCHANGE",
    "Fmu",
    "Model",
    "PartFile",
    "Source",
    "System",
    "load_model",
    "load_system",
]

type FilePath = str | PathLike[str]
_SSP_SUFFIXES = (".ssp", ".ssd")


@dataclass(frozen=True)
class PartFile:
    """A part's file, with the Modelica class to build and the interface that it must use."""

    path: FilePath
    class_name: str | None = None
    interface: str | None = None


@dataclass(frozen=True)
class Source:
    """The source of a connection. The target gets ``factor * value + offset``, in its own unit."""

    name: str
    factor: float = 1.0
    offset: float = 0.0
    convert_units: bool = True


def load_model(
    path: FilePath,
    class_name: str | None = None,
    *,
    libraries: Iterable[FilePath] = (),
    step: float | None = None,
) -> Fmu | System:
    """Load an ``.fmu``, ``.ssp`` or ``.ssd`` file, or build a ``.mo`` file or package directory.

    Executes none of the model's code. ``class_name`` selects one of several models in a Modelica
    source, which may use ``libraries``. ``step`` is a system's communication step in seconds.
    Raises ``UsageError`` if the file is missing or invalid, or does not build.
    """
    from fmus.loading.fmu import load_fmu
    from fmus.systems.ssp import read_ssp

    path = _find_model_file(path)
    if path.suffix.lower() not in _SSP_SUFFIXES:
        if step is not None:
            raise UsageError("step applies only to a system. For one FMU, set sample_interval.")
        return load_fmu(path, class_name, [*map(Path, libraries)])
    _reject_part_options(PartFile(path, class_name))
    builder = SystemBuilder()
    experiment = read_ssp(builder, path)
    with prefix_errors(path.name):
        return builder.build_system(
            path=path,
            name=experiment.name,
            step=_validate_step(experiment.step if step is None else step),
            start_time=experiment.start_time,
            stop_time=experiment.stop_time,
        )


def load_system(
    parts: Mapping[str, FilePath | PartFile],
    connections: Mapping[str, str | Source] = {},
    *,
    libraries: Iterable[FilePath] = (),
    step: float | None = None,
) -> System:
    """Load each file of ``parts`` under its name, and connect them. See ``load_model``.

    ``connections`` maps an input, as ``part.name``, to the output or other input that feeds it.
    """
    from fmus.loading.fmu import load_fmu
    from fmus.systems.ssp import read_ssp

    builder, library_paths = SystemBuilder(), [*map(Path, libraries)]
    models: dict[tuple[Path, str | None], Fmu] = {}
    for name, entry in parts.items():
        with prefix_errors(f"part {name!r}"):
            part_file = entry if isinstance(entry, PartFile) else PartFile(entry)
            path = _find_model_file(part_file.path)
            if path.suffix.lower() in _SSP_SUFFIXES:
                _reject_part_options(part_file)
                read_ssp(builder, path, f"{name}.")
                continue
            if (key := (path, part_file.class_name)) not in models:
                models[key] = load_fmu(*key, library_paths, is_part=True)
            builder.add_part(name, models[key], part_file.interface)
    for target, source_entry in connections.items():
        source = Source(source_entry) if isinstance(source_entry, str) else source_entry
        transformation = Transformation(float(source.factor), float(source.offset))
        with prefix_errors(f"connection {target!r}"):
            builder.add_connection(
                source.name, target, transformation, converts_units=source.convert_units
            )
    return builder.build_system(step=_validate_step(step))


def _find_model_file(path: FilePath) -> Path:
    path = Path(path).absolute()
    if (path / "package.mo").is_file():
        return path / "package.mo"
    if not path.is_file():
        raise UsageError(
            f"There is no model file {path}. Give the path of an .fmu, .mo, .ssp or .ssd file."
        )
    return path


def _reject_part_options(part_file: PartFile) -> None:
    if part_file.class_name or part_file.interface:
        key = "class" if part_file.class_name else "interface"
        raise UsageError(f"{key} does not apply to the SSP file {part_file.path}. Remove it.")


def _validate_step(step: float | None) -> float | None:
    if step is not None and not 0 < step < math.inf:
        raise UsageError(f"step is {step}, but must be a positive number of seconds.")
    return step
