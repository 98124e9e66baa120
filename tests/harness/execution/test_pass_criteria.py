"""A run passes only if it tested its requirements, and its result files say so."""

import json
import os
import signal
import subprocess
import sysconfig
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from fmus.model import load_model
from harness import Dataset, Problem, falsify
from harness.search.baselines import RandomSearch
from specs.errors import UsageError
from tests.fmu_builder import build_fmu, declare_input, declare_output, format_problem

COMMAND = Path(sysconfig.get_path("scripts"), "fmu-falsify")
CORNERS = "--method", "corners", "--budget", 4


def write_problem(requirement, step="y += h * u;"):
    build_fmu(Path("M.fmu"), {"u": declare_input(0), "y": declare_output(0)}, step=step)
    Path("p.toml").write_text(
        format_problem("M.fmu", inputs="u = { range = [0, 1] }", r=requirement)
    )


def list_junit_outcomes(path="r.xml"):
    return [(child.tag, child.text) for child in ElementTree.parse(path).iterfind(".//testcase/*")]


@pytest.mark.parametrize(
    ("text", "expected_vacuous", "expected_status"),
    [
        ("always (flow > 5 -> level < 9)", True, 3),
        ("always (flow > 0.5 -> level > -1)", False, 0),
        ("always ((flow > 0.5 -> level < 9) and (level > 7 -> flow < 2))", True, 3),
        ("always (time > 3.5 -> eventually[0,1] level > 9)", False, 3),
    ],
)
def test_premise_must_hold_in_some_simulation(tank, text, expected_vacuous, expected_status):
    problem = tank({"r": text}, inputs={"flow": {"range": [0, 1]}})
    for result in (falsify(problem, method="corners", budget=budget) for budget in (2, 0)):
        (entry,) = json.loads(result.to_json())["requirements"]
        assert (entry["vacuous"], result.exit_status) == (expected_vacuous, expected_status)
        assert ("untested" in result.to_junit("tank")) == bool(expected_status)


def test_requirement_without_temporal_operator_is_refused(tank):
    with pytest.raises(UsageError, match=r"always \(level < 3\)"):
        tank({"r": "level < 3"})
    assert tank({"r": "gain < 3"}).constant_signals == {"gain"}


def test_hang_until_the_time_limit_is_no_pass(tank):
    problem = tank(
        {"r": "always (level < 9)"},
        inputs={"flow": {"range": [0, 1]}},
        fault=lambda level, flow: time.sleep(600) if flow[0] > 0.9 else level,
    )
    falsify(problem, method="random", budget=1)
    result = falsify(problem, method="corners", time_limit=1)
    assert (result.ending, result.exit_status) == ("time limit", 3)
    assert "may hang" in result.get_inconclusive_reason(result["r"])


def test_time_limit_interrupts_a_strategy(tank):
    class EndlessSearch(RandomSearch):
        def ask(self, unresolved, count):
            while True:
                time.sleep(0.01)

    assert falsify(tank(), method=EndlessSearch, time_limit=0.1).ending == "time limit"


def test_time_limit_aborts_a_confirmation_that_hangs(tank, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.execution.evaluator.CONFIRMATION_GRACE_SECONDS", 0)
    flag_path = tmp_path / "hang"
    problem = tank(
        {"r": "always (level < 0.01)"},
        fault=lambda level, flow: time.sleep(600) if flag_path.exists() else level,
    )

    def set_flag(entry, state):
        if entry.kind == "simulated":
            flag_path.touch()

    result = falsify(problem, method="random", time_limit=1.5, listener=set_flag)
    assert (result.ending, result["r"].unconfirmed, result.exit_status) == ("time limit", True, 3)


@pytest.mark.parametrize("method", ["corners", "nha"])
def test_interior_is_searched_if_the_ends_of_a_range_fail(tank, method):
    problem = tank(
        {"r": "always (level < 0.1)"},
        fault=lambda level, flow: level * (1 if np.abs(flow - 0.5).max() < 0.45 else np.nan),
    )
    assert falsify(problem, method=method, budget=8).falsified == ["r"]


def test_cma_is_invariant_to_the_unit_of_robustness(tank):
    def list_inputs(unit):
        problem = tank({"r": f"always ({unit} * level < {5 * unit})"})
        result = falsify(problem, method="cma", budget=30, dataset=f"data{unit}")
        return [
            record.stimulus.inputs["flow"].values.tolist()
            for record in Dataset.open(result.dataset)
        ]

    assert list_inputs(1e-15) == list_inputs(1)


def test_input_pulse_between_two_samples_is_a_violation():
    variables = {"u": declare_input(0), "y": declare_output(0)}
    model = load_model(build_fmu(Path("M.fmu"), variables, kind="me", on_get="y = u;"))
    Path("pulse.csv").write_text("time,u\n0,0\n0.53,1\n0.54,0\n")

    def run_search(text, budget):
        keys = {"inputs": {"u": {"file": "pulse.csv"}}, "requirements": {"r": text}}
        problem = Problem.of(model, stop_time=1, sample_interval=0.1, **keys)
        return falsify(problem, method="random", budget=budget).exit_status

    assert [run_search("always (y < 2)", 9), run_search("always (y < 0.5)", 0)] == [0, 1]


def test_start_value_is_no_evidence_on_its_variable():
    variables = {"u": declare_input(0), "y": declare_output(0)}
    variables["level"] = declare_output(0) | {"causality": "local"}
    model = load_model(build_fmu(Path("M.fmu"), variables, step="level += h * u;"))

    def run_search(text, budget):
        keys = {"inputs": {"u": {"range": [0, 1]}}, "parameters": {"level": 0.5}}
        problem = Problem.of(
            model, stop_time=1, sample_interval=0.1, requirements={"r": text}, **keys
        )
        return falsify(problem, method="corners", budget=budget).exit_status

    assert run_search("always (y < 1)", 2) == 0
    assert [run_search("always (level < 1)", budget) for budget in (0, 2)] == [3, 1]


@pytest.mark.parametrize("arguments", [["missing.toml"], ["p.toml", "--budget", "many"]])
def test_usage_error_replaces_earlier_results(cli, arguments):
    write_problem("always (y < 2)")
    outputs = "--junit", "r.xml", "--json=r.json"
    assert (cli("run", "p.toml", *CORNERS, *outputs)[0], list_junit_outcomes()) == (0, [])
    assert cli("run", *arguments, *outputs)[0] == 2
    assert ([tag for tag, _ in list_junit_outcomes()], Path("r.json").exists()) == (
        ["error"],
        False,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "p.toml", "--json", "p.toml"],
        ["run", "p.toml", "--junit", "M.fmu"],
        ["run", "missing.toml", "--junit", "M.fmu"],
        ["simulate", "p.toml", "--input", "in.csv", "--output", "link.csv"],
        ["check", "in.csv", "--spec", "always u < 2", "--json", "in.csv"],
    ],
)
def test_output_never_replaces_an_input(cli, arguments):
    write_problem("always (y < 2)")
    Path("in.csv").write_text("time,u\n0,0\n1,1\n")
    Path("link.csv").symlink_to("in.csv")
    expected = Path(arguments[-1]).read_bytes()
    assert (cli(*arguments)[0], Path(arguments[-1]).read_bytes()) == (2, expected)


def test_closed_pipe_costs_neither_status_nor_result():
    write_problem("always (y < 0.5)")
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "wb") as pipe:
        arguments = [COMMAND, "run", "p.toml", *map(str, CORNERS), "--junit", "r.xml"]
        assert subprocess.run(arguments, stdout=pipe, stderr=pipe).returncode == 1
    ((tag, text),) = list_junit_outcomes()
    assert (tag, text.startswith("y < 0.5 fails")) == ("failure", True)


def test_sigterm_writes_the_result():
    write_problem("always (y < 2)", step='note("step"); for (;;);')
    with subprocess.Popen(
        [COMMAND, "run", "p.toml", *map(str, CORNERS), "--json", "r.json"],
        env={**os.environ, "FMU_NOTES": str(Path("notes").absolute())},
    ) as process:
        while process.poll() is None and not Path("notes").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, json.loads(Path("r.json").read_text())["ending"]) == (
        3,
        "interrupted",
    )
