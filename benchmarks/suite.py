"""The problems that the benchmarks run on."""

from pathlib import Path

FIRST_SEED = 2000
"""The learner was developed on lower seeds."""

PLANTS_DIRECTORY = Path(__file__).parent / "plants"
CARS = [PLANTS_DIRECTORY / f"cars/{name}.toml" for name in ("disguised", "seven")]
DEVELOPMENT = ["convoy", "cold-store", *sorted(PLANTS_DIRECTORY.glob("development/*/problem.toml"))]
HELD_OUT = sorted(PLANTS_DIRECTORY.glob("held_out/*/problem.toml"))
IMPERFECT_CARS = [PLANTS_DIRECTORY / f"cars/{name}.toml" for name in ("noisy", "nonlinear")]
PORTS = ["fuel-control", "neural-maglev", "neural-maglev/nnx", "steam-condenser/fine"]
AFC33, SC = "fuel-control/power", "steam-condenser"


def get_problem_label(problem: str | Path) -> str:
    """Return a bundled problem's name, or a short name for a problem file."""
    path = Path(problem)
    if path.suffix != ".toml":
        return str(problem)
    return path.parent.name if path.stem == "problem" else path.stem
