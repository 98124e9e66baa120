"""Requirements that use what the model declares, and their margins in runs and checks."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import Problem, falsify
from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from specs.errors import UsageError

HEATER = """\
model Heater
  type Mode = enumeration(Idle, Boost);
  parameter Real delay = 2;
  input Real u;
  output Real x(start = 0, fixed = true);
  output Real y = 2 * x;
  output Mode mode = if u > 0.5 then Mode.Boost else Mode.Idle;
equation
  der(x) = u;
end Heater;
"""


def write_problem(requirement, parameters=""):
    Path("Heater.mo").write_text(HEATER)
    Path("p.toml").write_text(
        f"""[model]\nfile = "Heater.mo"\nstop_time = 8\nsample_interval = 0.5
        [inputs]\nu = {{ range = [0, 1], segments = 4 }}
        [parameters]\n{parameters}
        [requirements]\nr = '{requirement}'"""
    )
    return "p.toml"


def test_journal_reproduces_a_requirement_with_items_parameters_and_derivatives():
    text = "always[0,delay] (mode == Boost -> der(y) + der(x) < 0.1)"
    problem = Problem.load(write_problem(text, "delay = 3"))
    formula = problem.requirements["r"]
    assert (formula.horizon, formula.signals) == (3, {"mode", "y", "der(x)"})
    result = falsify(problem, method="corners", budget=9)
    assert (result["r"].robustness, result["r"].margin) == (-1, pytest.approx(-2.9))
    state = Run(Dataset.open(result.dataset), result.run).state
    assert state.parse_requirement("r") == formula
    assert state.standings["r"].margin == state.simulated[-1].margins["r"] == result["r"].margin


@pytest.mark.parametrize(
    ("requirement", "parameters", "message"),
    [
        ("always mode != 3", "", "r: column 16.*never 3. Use one of Idle = 1, Boost = 2"),
        ("always mode != Bost", "", "r: column 16.*never Bost"),
        ("always[0,delay] x < 1", "delay = { range = [1, 2] }", "r: column 10.*fixed parameter"),
    ],
)
def test_invalid_item_or_bound_is_refused(requirement, parameters, message):
    with pytest.raises(UsageError, match=message):
        Problem.load(write_problem(requirement, parameters))


@pytest.mark.parametrize(
    ("requirement", "expected_margin"),
    [
        ("always (mode == Boost -> x < delay)", -5),
        ("integral(mode) < 2", -1),
        ("always der(x) < 1", -5),
        ("always der(y) < 1", -8),
    ],
)
def test_check_uses_the_declarations_of_the_model(cli, requirement, expected_margin):
    Path("log.csv").write_text("time,mode,x,der(y)\n0,1,0,9\n1,2,6,0\n2,2,7,0\n")
    arguments = "check", "log.csv", "--problem", write_problem(requirement), "--json", "r.json"
    assert cli(*arguments)[0] == 1
    (entry,) = json.loads(Path("r.json").read_text())["requirements"]
    assert (entry["margin"], entry["time_margin"]) == (expected_margin, None)


def test_check_reports_a_time_margin_and_no_margin_without_a_premise(cli):
    Path("log.csv").write_text("time,on\n0,0\n1,1\n2,1\n3,0\n9,0\n")
    specs = "always (rise(on) -> eventually[0,5] not on)", "always (on > 1 -> on)"
    _, output = cli("check", "log.csv", "--spec", specs[0], "--spec", specs[1], "--json", "r.json")
    entries = json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)["requirements"]
    assert [(entry["margin"], entry["time_margin"]) for entry in entries] == [(1, 3), (None, None)]
    assert "time margin 3 s" in output


def test_worst_case_has_the_least_margin(tank):
    problem = tank({"r": "always (sign(flow + 1) == 1 -> 100 * level < 1)"})
    result = falsify(problem, method="random", budget=20, worst_case=True)
    margins = [entry.margins["r"] for entry in result.simulated]
    assert np.argmin(margins) > 0
    assert (result["r"].robustness, result["r"].margin) == (-1, pytest.approx(min(margins)))
    assert (
        falsify(problem, method="random", budget=0, worst_case=True)["r"].margin
        == result["r"].margin
    )


def test_closest_trace_has_the_least_time_margin(tank):
    problem = tank({"r": "eventually[0,4] sign(level - 0.3) == 1"})
    result = falsify(problem, method="random", budget=10)
    time_margins = [entry.time_margins["r"] for entry in result.simulated]
    assert result["r"].time_margin == min(time_margins) < time_margins[0]
    assert "of the 4 s allowed" in result["r"].explanation


def test_derivative_is_searched_on_the_automaton():
    result = falsify(Problem.load(write_problem("always der(x) < 2")), budget=2)
    assert result.simulated[-1].predicted["r"] == pytest.approx(1, abs=0.05)


def test_simulate_prints_margins(cli):
    problem = write_problem("always[0,1] (mode == Boost -> eventually[0,3] y > 3.5)")
    Path("in.csv").write_text("time,u\n0,1\n")
    _, output = cli("simulate", problem, "--input", "in.csv", "--output", "out.csv")
    assert "r: not violated, robustness 2.5, time margin 1 s" in output
    problem = write_problem("always (mode == Boost -> y < 6)")
    _, output = cli("simulate", problem, "--input", "in.csv", "--output", "out.csv")
    assert "r: violated, robustness -1, margin -10" in output


def test_assumption_names_items_and_default_parameters():
    Path("Gearbox.mo").write_text(
        """model Gearbox
          type Gear = enumeration(Low, High);
          parameter Real delay = 2, limit = 0.25;
          input Gear gear(start = Gear.Low);
          input Real u;
          output Real x(start = 0, fixed = true);
        equation
          der(x) = if gear == Gear.High then delay * u else limit * u;
        end Gearbox;"""
    )
    Path("p.toml").write_text(
        """[model]\nfile = "Gearbox.mo"\nstop_time = 8
        [inputs]\nu = { range = [0, 1], segments = 2 }\ngear = { values = [2] }
        [assumptions]\na = "always[0,delay] (gear == High -> u <= limit)"
        """
    )
    space = Problem.load("p.toml").space
    stimulus = space.decode_point(space.repair_point(np.ones(space.dimension)))
    early, late = stimulus.inputs["u"].evaluate_at(np.array([1.0, 7.0]))
    assert (early, late) == (pytest.approx(0.25, abs=0.01), 1)
