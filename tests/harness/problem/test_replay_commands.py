"""Each printed command, and each row for ARCH-COMP, reproduces its violation."""

import csv
import json
import shlex
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fmus.model import load_model
from harness import Campaign, Problem
from harness.problem.replay_commands import read_input
from specs.errors import UsageError
from specs.io.tables import read_table
from tests.fmu_builder import (
    build_fmu,
    declare_input,
    declare_output,
    declare_parameter,
    format_problem,
)

VARIABLES = {"u": declare_input(0), "y": declare_output(0), "gain": declare_parameter(1)}
CORNERS = "--method", "corners", "--json", "r.json"


def write_problem(variables=VARIABLES, build_options=None, **keys):
    build_fmu(Path("M.fmu"), variables, step="y += h * gain * u;", **build_options or {})
    defaults = {"inputs": "u = { range = [0, 1] }", "r": "always (y < 3)"}
    Path("p.toml").write_text(format_problem("M.fmu", **defaults | keys))


@pytest.mark.parametrize(
    ("build_options", "expected_count"),
    [({"experiment": 'startTime="0.5"'}, 2), ({"source_only": True}, 1)],
)
def test_commands_reproduce_the_violation(cli, build_options, expected_count):
    variables = {"K[1,2]": declare_parameter(0), **VARIABLES}
    variables["gain"] = declare_parameter(1) | {"variability": "tunable"}
    write_problem(variables, build_options, parameters='"K[1,2]" = -7\ngain = 4')
    assert cli("run", "p.toml", *CORNERS)[0] == 1
    commands = json.loads(Path("r.json").read_text())["requirements"][0]["replay"]
    assert len(commands) == expected_count
    for program, *arguments in map(shlex.split, commands):
        subprocess.run([Path(sysconfig.get_path("scripts"), program), *arguments], check=True)
        assert read_table("replay.csv")["y"][-1] == pytest.approx(4)
        Path("replay.csv").unlink()


def test_replay_of_a_mined_counterexample_uses_the_mined_constant(cli):
    write_problem(r="always (y < limit)")
    with Path("p.toml").open("a") as file:
        file.write("[definitions]\nlimit = 9\n")
    assert cli("mine", "p.toml", "--requirement", "r", "--constant", "limit", *CORNERS)[0] == 0
    command = json.loads(Path("r.json").read_text())["counterexample"]["replay"][0]
    assert "r: violated" in cli(*shlex.split(command)[1:])[1]


def test_fixed_parameter_overrides_the_input_file(cli, caplog):
    write_problem(parameters="gain = 2")
    Path("in.csv").write_text("time,u,gain\n0,1,3\n")
    assert cli("simulate", "p.toml", "--input", "in.csv", "--output", "out.csv")[0] == 0
    assert (read_table("out.csv")["y"][-1], "gain = 3" in caplog.text) == (pytest.approx(2), True)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("time,u\n43200,0\n43201,1\n", "starts at 43200 s"), ("time,u [km/h]\n0,0\n1,1\n", "km/h")],
)
def test_input_file_with_another_origin_or_unit_is_refused(text, expected_message):
    write_problem()
    model = load_model("M.fmu")
    variables = tuple(replace(variable, unit="m/s") for variable in model.variables)
    keys = {"stop_time": 1, "requirements": {"r": "always (y < 3)"}}
    model = replace(model, variables=variables)
    Path("in.csv").write_text(text)
    with pytest.raises(UsageError, match=expected_message):
        Problem.of(model, inputs={"u": {"file": "in.csv"}}, **keys)
    with pytest.raises(UsageError, match=expected_message):
        read_input("in.csv", Problem.of(model, inputs={"u": 0}, **keys), Path("data"))


def test_arch_comp_row_of_a_linear_input_violates_when_held(tank):
    inputs = {"flow": {"range": [0, 1], "segments": 2, "shape": "linear"}}
    problem = tank({"r": "always (level < 2.5)"}, inputs=inputs)
    Campaign(problems=[problem], methods=["corners"], seeds=range(3)).run("out")
    with Path("out/arch-comp-corners.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["falsified"] for row in rows] == ["yes"] * 3
    for row in rows:
        times, values = np.array([s.split() for s in row["input"][1:-1].split(";")], float).T
        assert np.diff(times, append=4) @ values >= 2.5


def test_absurd_seed_count_is_refused(tank):
    with pytest.raises(UsageError, match="at most 100,000 runs"):
        Campaign(problems=[tank()], seeds=range(10**30)).run("out")
