"""The bundled plants, by name.

Each directory contains one Modelica model, or the parts of one system. Its ``problem.toml`` has the
directory's name, as in ``fuel-control``; any other appends its stem, as in ``fuel-control/power``.
"""

from pathlib import Path


def list_problem_names() -> list[str]:
    """Return the sorted names of all bundled problems."""
    return sorted(_index_problems())


def find_problem_file(name: str) -> Path | None:
    """Return the path of the bundled problem file ``name``, or None if there is none."""
    return _index_problems().get(name)


def _index_problems() -> dict[str, Path]:
    return {_get_problem_name(path): path for path in Path(__file__).parent.glob("*/*.toml")}


def _get_problem_name(problem: Path) -> str:
    plant = problem.parent.name.replace("_", "-")
    return plant if problem.stem == "problem" else f"{plant}/{problem.stem}"
