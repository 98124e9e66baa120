import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

from fmus.function import function_model
from harness import Problem, falsify, repair
from harness.dataset.journal import Simulated
from specs.errors import UsageError

FLOW = {"flow": {"range": [0.5, 1], "segments": 2}}
NARROW = {"low": "always (level < 6)", "filled": "eventually (level > 2.95)"}
"""The final level lies between 2 and 4 times the gain, so that must be 1.475 to 1.5."""

LAG = """model Lag
  parameter Real gain = 1;
  parameter Integer stages = 1;
  input Real load;
  output Real error(start = 0, fixed = true);
  output Real effort;
equation
  effort = gain * stages * error;
  der(error) = load - error - effort;
end Lag;"""
LAG_PROBLEM = """[model]
file = "Lag.mo"
stop_time = 8
sample_interval = 0.02
[inputs]
load = { range = [0, 1], segments = 2 }
[requirements]
accurate = "always (error < 0.25)"
gentle = "always (effort < 0.81)"
"""
"""Under a constant load, 1 / (1 + k) < 0.25 and k / (1 + k) < 0.81 hold for k from 3 to 4.26."""


def repair_tank(problem, ranges=(0, 5), **options):
    return repair(problem, {"gain": ranges}, **{"method": "corners", "budget": 60} | options)


@pytest.mark.parametrize("seed", range(2))
def test_repair_lands_in_a_narrow_safe_range(tank, seed):
    result = repair_tank(tank(NARROW, inputs=FLOW), seed=seed)
    assert (result.is_repaired, result.conflict, result.simulations <= 60) == (True, [], True)
    assert 1.48 < result.parameters["gain"] < 1.495
    assert all(r.parameters == result.parameters for r in result.last.requirements)


def test_repair_prefers_the_largest_margin_in_three_parameters():
    def compute_outputs(time, inputs, parameters):
        distance = np.linalg.norm([parameters["a"] - 1, parameters["b"] - 2, parameters["c"] + 3])
        return {"y": time * inputs["u"] * distance**2}

    model = function_model(
        compute_outputs, inputs=["u"], outputs=["y"], parameters=dict.fromkeys("abc", 0)
    )
    problem = Problem.of(
        model,
        stop_time=1,
        sample_interval=0.5,
        inputs={"u": {"range": [0, 1]}},
        requirements={"r": "always (y < 3)"},
    )
    result = repair(problem, dict.fromkeys("abc", (-5, 5)), method="corners", budget=100)
    assert result.is_repaired
    assert result.parameters == pytest.approx({"a": 1, "b": 2, "c": -3}, abs=0.6)


def test_margin_that_no_value_moves_hides_no_other(tank):
    problem = tank({"low": NARROW["low"], "fixed": "always (flow < 1.001)"}, inputs=FLOW)
    assert repair_tank(problem).parameters["gain"] < 0.5


def test_conflicting_requirements_are_named(tank):
    requirements = {**NARROW, "filled": "eventually (level > 4)", "easy": "always (level > -1)"}
    result = repair_tank(tank(requirements, inputs=FLOW), budget=100)
    assert (result.exit_status, result.conflict) == (1, ["low", "filled"])
    assert "low and filled conflict" in result.message
    assert 1.5 <= result.parameters["gain"] <= 2
    assert result.last.falsified


def test_requirement_that_no_value_satisfies_is_named(tank):
    result = repair_tank(tank(NARROW, inputs=FLOW), (2, 3))
    assert (result.conflict, result.parameters) == (["low"], {"gain": 2})


def test_values_at_which_simulations_fail_are_avoided(tank):
    problem = tank(
        NARROW, inputs=FLOW, fault=lambda level, flow: np.where(level > 7, np.nan, level)
    )
    result = repair_tank(problem)
    assert result.is_repaired
    assert 1.475 < result.parameters["gain"] < 1.5


def test_assumptions_restrict_the_tuned_values(tank):
    problem = tank({"filled": NARROW["filled"]}, inputs=FLOW, assumptions={"a": "gain < 3"})
    result = repair_tank(problem)
    assert result.is_repaired
    assert 1.475 < result.parameters["gain"] < 3


def test_vacuous_requirement_is_no_repair(tank):
    result = repair_tank(tank({"r": "always (flow > 2 -> level < 1)"}, inputs=FLOW))
    assert (result.exit_status, result.last["r"].vacuous) == (1, True)


@pytest.mark.parametrize("budget", [0, 1, 5, 9])
def test_small_budget_is_kept_and_accepts_no_unsafe_value(tank, budget):
    result = repair_tank(tank(NARROW, inputs=FLOW), budget=budget)
    assert (result.simulations <= budget, result.is_repaired) == (True, False)
    assert 0 <= json.loads(result.to_json())["parameters"]["gain"] <= 5


def test_interrupted_repair_keeps_its_best_values_and_continues(tank):
    def interrupt_run(entry, state):
        if isinstance(entry, Simulated) and entry.number == 14:
            raise KeyboardInterrupt

    problem = tank(NARROW, inputs=FLOW)
    first = repair_tank(problem, listener=interrupt_run)
    assert (first.last.ending, first.is_repaired) == ("interrupted", False)
    assert first.last["low"].parameters == first.parameters != {"gain": 1}
    second, fresh = repair_tank(problem), repair_tank(problem, dataset="fresh")
    assert second.is_repaired
    assert second.simulations < fresh.simulations


def test_time_budget(tank):
    result = repair_tank(tank(NARROW, inputs=FLOW), budget="60s", jobs=1)
    assert result.is_repaired  # The four corners exhaust the input space long before the time.
    assert 1.475 < result.parameters["gain"] < 1.5


def test_stored_counterexample_is_the_starting_point(tank):
    problem = tank(
        {"r": "always (level < 3.99)"}, inputs={"flow": {"range": [0, 1], "segments": 6}}
    )
    assert falsify(problem, method="corners").falsified
    result = repair_tank(problem, (0.999, 2), method="random", budget=20)  # Random inputs all pass.
    assert (result.is_repaired, result.conflict) == (False, ["r"])


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"gian": (0, 1)}, "--tune gian: .*no parameter.*'gain'"),
        ({"level": (0, 1)}, "causality is output"),
        ({"flow": (0, 1)}, "this is an input"),
        ({"gain": (2, 1)}, "from 2 to 1 is empty"),
        ({"gain": (1, 1)}, "holds one value"),
        ({"gain": (0, np.inf)}, "must be finite"),
        ({}, "tunes 1 to 12"),
    ],
)
def test_invalid_range_is_refused(tank, ranges, message):
    with pytest.raises(UsageError, match=message):
        repair(tank(), ranges)
    assert not Path("falsify-data").exists()


def test_command_repairs_an_fmu_with_the_learner(cli):
    Path("Lag.mo").write_text(LAG)
    Path("p.toml").write_text(LAG_PROBLEM)
    status, output = cli("repair", "p.toml", "--tune", "gain", -0.5, 20, "--json", "r.json")
    summary = json.loads(Path("r.json").read_text())
    assert (status, summary["simulations"] <= 40) == (0, True)
    assert 3.1 < summary["parameters"]["gain"] < 3.7
    assert {requirement["verdict"] for requirement in summary["requirements"]} == {"not falsified"}
    section = output[output.index("[parameters]") : output.index("Next:")]
    assert tomllib.loads(section)["parameters"] == summary["parameters"]
    Path("p.toml").write_text(LAG_PROBLEM + section)
    assert cli("run", "p.toml", "--budget", 0)[0] == 0

    Path("p.toml").write_text(LAG_PROBLEM)
    options = "--tune", "stages", 1, 9, "--method", "corners", "--dataset", "integers"
    status, output = cli("repair", "p.toml", *options)
    assert (status, "\nstages = 4\n" in output) == (0, True)
