"""A win64 FMU and its problem file."""

from pathlib import Path

from tests.fmu_builder import (
    build_fmu,
    declare_derivative,
    declare_input,
    declare_output,
    format_problem,
)

VIOLATED, SATISFIED = "always (y < 0.5)", "always (y < 2)"


def create_project(requirement=VIOLATED, **snippets):
    """Write the working directory's M.toml, on a lag whose output y reaches at most 0.63."""
    variables = {"u": declare_input(0), "y": declare_output(0), "dy": declare_derivative("y")}
    build_fmu("M.fmu", variables, kind="me", system="windows", rates="dy = u - y;", **snippets)
    inputs = "u = { range = [0, 1], segments = 2 }"
    Path("M.toml").write_text(
        format_problem("M.fmu", interval=0.01, inputs=inputs, low=requirement)
    )
