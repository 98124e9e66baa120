import json
from pathlib import Path

import numpy as np
import pytest

from fmus.function import function_model
from harness import Dataset, Problem, assert_not_falsified, explain, falsify
from harness.analysis.causes import explanation
from harness.rendering.simulation import SimulationViewBuilder
from harness.views.report import render_report
from harness.views.run_list import find_main_run
from specs.errors import UsageError
from specs.io.tables import read_stimulus


def compute_alarm(time, inputs, parameters):
    """Positive only if a is high from 2 to 4 s, b is low from 6 to 7 s, and gain is high."""
    a, b = inputs["a"][(time >= 2) & (time < 4)].min(), inputs["b"][(time >= 6) & (time < 7)].max()
    return {
        "alarm": min(a - 0.7, 0.3 - b, parameters["gain"] - 1.5) * (time > 8) - 9.0 * (time <= 8)
    }


@pytest.fixture
def alarm():
    model = function_model(
        compute_alarm, inputs=["a", "b", "c"], outputs=["alarm"], parameters={"gain": 1, "idle": 1}
    )
    return Problem.of(
        model,
        stop_time=10,
        sample_interval=0.1,
        inputs={name: {"range": [0, 1], "segments": 10} for name in "abc"},
        parameters={name: {"range": [0, 2]} for name in ("gain", "idle")},
        requirements={"r": "always (alarm < 0)"},
    )


@pytest.fixture
def no_automaton(monkeypatch):
    monkeypatch.setattr(explanation, "learn_automaton", lambda *arguments: None)


def list_stretches(result):
    return [(c.name, c.start, c.end, c.low > c.reference) for c in result["r"].causes.needed]


def test_known_cause_is_found_without_an_automaton(alarm, no_automaton):
    assert falsify(alarm, method="corners").falsified
    result = explain(alarm, "r", budget=60)
    assert list_stretches(result) == [
        ("a", 2, 4, True),
        ("b", 6, 7, False),
        ("gain", None, None, True),
    ]
    assert result["r"].causes.is_complete
    assert [c.margin_without for c in result["r"].causes.needed] == pytest.approx([0.2, 0.2, 0.5])
    reduced = read_stimulus(result["r"].counterexample, ["gain", "idle"])
    assert reduced.inputs["c"].values.tolist() == [0.5]
    assert reduced.parameters == {"gain": 2, "idle": 1}


@pytest.mark.parametrize("budget", [0, 1, 4])
def test_small_budget_confirms_no_claim_that_it_did_not_test(alarm, no_automaton, budget):
    falsify(alarm, method="corners")
    result = explain(alarm, "r", budget=budget)
    assert (result.simulations, result.ending) == (budget, "budget spent")
    assert not (result["r"].causes and result["r"].causes.is_complete)
    assert result["r"].verdict == "falsified"


@pytest.mark.parametrize("seed", range(2))
def test_automaton_finds_the_known_cause_in_few_simulations(tank, seed):
    """With a flow of 0.5 elsewhere, the level exceeds 1.35 only with 3 of 8 segments at 1."""
    problem = tank(
        {"r": "always[0,2] (level < 1.35)"},
        inputs={"flow": {"range": [0, 1], "segments": 16}},
        sample_interval=0.01,
    )
    falsify(problem, method="corners", seed=seed)
    result = explain(problem, "r")
    stretches = list_stretches(result)
    assert all(end <= 2 and is_high for _, _, end, is_high in stretches)
    assert sum(end - start for _, start, end, _ in stretches) == 0.75
    assert result["r"].causes.is_complete
    assert result.simulations <= 2 + len(stretches)
    assert explain(problem, "r").simulations == 0


def test_pulse_settings_are_causes(tank, no_automaton):
    pulse = {"time": [0, 1], "duration": [0.1, 3], "size": [0, 1]}
    problem = tank({"r": "always (level < 2.5)"}, inputs={"flow": {"pulse": pulse}})
    falsify(problem, method="corners")
    assert [c.setting for c in explain(problem, "r")["r"].causes.needed] == ["size", "duration"]


def test_violation_by_every_constant_input_needs_nothing(tank, no_automaton):
    problem = tank({"r": "eventually (level > 9)"})
    falsify(problem, method="random")
    result = explain(problem, "r")
    assert (result["r"].causes.needed, result["r"].causes.is_complete) == ([], True)
    assert "also violated with flow = 0.5" in result.notices[0]


def test_requirement_without_a_counterexample_is_refused(tank):
    with pytest.raises(UsageError, match="holds no counterexample to low"):
        explain(tank(), "low")


def test_stretches_are_shaded_in_the_views_of_the_search(alarm, no_automaton):
    search = falsify(alarm, method="corners")
    explain(alarm, "r", budget=60)
    run = find_main_run(Dataset.open(search.dataset))
    view = SimulationViewBuilder(run).build_view(search["r"].record, "r")
    bands = {name: [b.intervals.tolist() for b in view.signals[name].bands] for name in "abc"}
    assert (run.id, bands) == (search.run, {"a": [[[2, 4]]], "b": [[[6, 7]]], "c": []})
    assert "<td>2 to 4 s</td>" in render_report(run)


def test_command_prints_stretches_and_modes(cli, no_automaton):
    assert (
        cli("run", "automatic-transmission", "--requirement", "AT51", "--method", "corners")[0] == 1
    )
    status, output = cli(
        "explain", "automatic-transmission", "--requirement", "AT51", "--json", "e.json"
    )
    summary = json.loads(Path("e.json").read_text())
    assert (status, summary["simulations"] <= 15) == (0, True)
    assert "Modes of gear on that input: 1 from 0 s, 2 from" in output
    assert all(np.isfinite(c["end"]) for c in summary["requirements"][0]["causes"]["needed"])


def test_assertion_replays_the_known_counterexample_and_explains_it(tank, no_automaton):
    requirement, options = {"r": "always (level < 3.7)"}, {"method": "corners", "budget": 16}
    with pytest.raises(AssertionError, match="Needs flow at 1 from 0 to 4 s"):
        assert_not_falsified(tank(requirement), "r", **options)
    with pytest.raises(AssertionError, match=r"r is falsified, margin -0.26"):
        assert_not_falsified(tank(requirement, leak=0.01), "r", method="random", budget=1)
    assert (
        assert_not_falsified(tank(requirement, leak=0.2), "r", **options)["r"].regression == "fixed"
    )
    with pytest.raises(AssertionError, match=r"inconclusive.*held in no simulation"):
        assert_not_falsified(tank({"r": "always (flow > 2 -> level < 1)"}), "r", **options)
