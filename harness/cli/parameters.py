"""Arguments and options that several commands take, and their result files."""

import glob
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from harness.dataset.paths import validate_output
from harness.options import Method, Observe
from specs.atomic_write import write_atomically
from specs.errors import UsageError

if TYPE_CHECKING:
    from harness.execution.result import Result

ProblemName = Annotated[
    str, Argument(metavar="PROBLEM", help="A problem file, or a bundled one such as chasing-cars.")
]
DatasetPath = Annotated[Path, Argument(metavar="DATASET", help="A directory or a packed .h5 file.")]
DatasetOption = Annotated[
    Path, Option("--dataset", metavar="DIR", help="Where simulations are stored and reused from.")
]
Requirements = Annotated[
    list[str] | None,
    Option("--requirement", metavar="NAME", help="Only this one; repeatable. Default: all."),
]
Requirement = Annotated[str, Option("--requirement", metavar="NAME")]
MethodOption = Annotated[Method, Option("--method", help="nha and paper learn an automaton.")]
Budget = Annotated[
    int, Option("--budget", metavar="N", help="The maximum number of new simulations.")
]
SearchBudget = Annotated[
    str,
    Option("--budget", metavar="N|TIME", help="New simulations, or a time: 60s, 10m or 2h."),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="The same seed gives the same result.")]
ObserveOption = Annotated[
    Observe | None, Option("--observe", help="The learner's signals. Overrides the problem file.")
]
Jobs = Annotated[
    int | None,
    Option(
        "--jobs",
        metavar="N",
        help="Parallel jobs. Default: 1; all cores for a time budget; all of a cluster.",
    ),
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
]
TimeLimit = Annotated[
    float | None, Option("--time-limit", metavar="SECONDS", help="End a run after this wall time.")
]
WorstCase = Annotated[
    bool, Option("--worst-case", help="Continue after a violation to minimise the margin.")
]
Monitor = Annotated[bool, Option("--monitor", help="Open the window.")]
CounterexampleFile = Annotated[
    str | None,
    Option(metavar="FILE", help="A CSV file or stored simulation. Default: the dataset's."),
]
JsonFile = Annotated[Path | None, Option("--json", metavar="FILE", help="Results for scripts.")]
JunitFile = Annotated[Path | None, Option("--junit", metavar="FILE", help="Results for CI.")]


def expand_wildcards[T: (Path, str)](paths: list[T]) -> list[T]:
    """Replace each pattern with * or ? by its matches on Windows, whose shells do not."""
    if sys.platform != "win32":
        return paths
    expanded_paths: list[T] = []
    for path in paths:
        matches = sorted(glob.glob(str(path).replace("[", "[[]")))  # noqa: PTH207
        expanded_paths += map(type(path), matches) if matches else [path]
    return expanded_paths


def prepare_outputs(
    *paths: Path | None, inputs: Iterable[Path | str | None] = (), is_archive: bool = False
) -> None:
    """Validate the output ``paths`` before any work, and create their directories.

    ``inputs`` are the files and datasets that the command reads. None may be overwritten.
    With ``is_archive``, the command adds to an existing HDF5 file instead of replacing it.
    """
    input_paths = [Path(path) for path in inputs if path and Path(path).exists()]
    outputs = [path for path in paths if path]
    for index, path in enumerate(outputs):
        if path.is_dir():
            raise UsageError(f"{path} is a directory. Give the name of a file to write.")
        if path.resolve() in (other.resolve() for other in outputs[:index]):
            raise UsageError(f"{path} is given for two outputs. Give each its own file.")
        if path.exists() and any(map(path.samefile, input_paths)):
            raise UsageError(f"{path} is an input of this command. Give another output file.")
        validate_output(path, *input_paths, is_archive=is_archive)
        path.parent.mkdir(parents=True, exist_ok=True)


def write_results(result: Result, name: str, json: Path | None, junit: Path | None) -> None:
    """Write ``result`` to each of ``json`` and ``junit`` that is set. ``name`` names the suite."""
    if json:
        write_atomically(json, result.to_json().encode())
    if junit:
        write_atomically(junit, result.to_junit(name).encode())
