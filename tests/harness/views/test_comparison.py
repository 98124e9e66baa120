"""Comparing two runs, on the command line and in the report."""

import json
from pathlib import Path

import numpy as np
import pytest
from lxml import html

from fmus.function import function_model
from harness import Dataset, Problem
from harness.dataset.journal_lines import decode_line
from harness.views.catalog import Catalog
from harness.views.comparison import compare_runs

REQUIREMENTS = {"low": "always (level < 3)", "lax": "always (level < 9)"}


@pytest.fixture
def changed_runs(tank, run_points):
    """The gain falls to 0.5. The second run replays the flow of 1 by itself."""
    old = run_points(tank(REQUIREMENTS), 0.25, 1, 0.875)
    requirements = REQUIREMENTS | {"new": "always (flow < 2)"}
    return old, run_points(tank(requirements, parameters={"gain": 0.5}), 0.25, 0.125)


def read_comparison(cli, *arguments):
    status, output = cli("compare", "data", "--json", "result.json", *arguments)
    assert status == 0, output
    return json.loads(Path("result.json").read_text()), output


def test_changes_and_results_on_the_same_inputs(changed_runs, cli):
    summary, output = read_comparison(cli)
    assert [list(change.values()) for change in summary["changes"]] == [
        ["problem", "parameters.gain", 1, 0.5],
        ["problem", "requirements.new", None, "always (flow < 2)"],
    ]
    assert summary["inputs"] == {"both": 2, "only_old": 1, "only_new": 1}
    low, _, new = summary["requirements"]
    assert (low["old"]["verdict"], low["new"]["verdict"]) == ("falsified", "not falsified")
    sides = [low["same_inputs"][key] for key in ("old", "new")]
    assert [(s["violations"], round(s["margin"], 9)) for s in sides] == [(1, -1), (0, 1)]
    assert [[side and side["verdict"] for side in row.values()] for row in low["inputs"]] == [
        ["not violated", "not violated"],
        ["violated", "not violated"],
        ["violated", None],
        [None, "not violated"],
    ]
    assert new["old"] is None
    for text in ("1 → 0 of 2", "-1 → 1", "low: 1 violating input simulated only in the old run"):
        assert text in output


def test_runs_are_selected_by_prefix(changed_runs, cli):
    old, new = changed_runs
    summary, _ = read_comparison(cli, "--run", new.run[:-3], "--run", old.run[-6:])
    assert (summary["old_run"], summary["new_run"]) == (new.run, old.run)
    assert read_comparison(cli, "--run", old.run)[0]["new_run"] == new.run
    for runs, message in [(["2"], "2 runs match"), (["x"], "no run x"), ([new.run], "Both runs")]:
        status, output = cli("compare", "data", "--json=result.json", *(f"--run={r}" for r in runs))
        assert (status, message in output, Path("result.json").exists()) == (2, True, False)
    assert cli("report", "data", "--output", "old.html", "--run", old.run[:-3])[0] == 0
    assert "1 of 2 requirements falsified" in html.parse("old.html").findtext(".//h1")
    cli("report", "data", "--output", "new.html")
    section = html.parse("new.html").getroot().get_element_by_id("comparison").text_content()
    assert all(text in section for text in ("parameters.gain", "falsified → not falsified"))


def test_one_run_cannot_be_compared(tank, run_points, cli):
    run_points(tank(), 0.5)
    status, output = cli("compare", "data")
    assert (status, "needs two" in output) == (2, True)


def test_model_change_failure_and_deadline(run_points, cli):
    def respond(time, inputs, parameters):
        level = np.where(time >= parameters["delay"], inputs["u"], 0)
        return {"y": np.where(level * parameters["delay"] > 1.5, np.nan, level)}

    for delay in (1, 2):
        model = function_model(respond, inputs=["u"], outputs=["y"], parameters={"delay": delay})
        problem = Problem.of(
            model,
            stop_time=4,
            sample_interval=0.5,
            inputs={"u": {"range": [0, 1], "segments": 1}},
            requirements={"prompt": "always[0,0] (u > 0.1 -> eventually[0,3] y > 0.1)"},
        )
        run_points(problem, 0.5, 1)
    summary, output = read_comparison(cli)
    assert [change["name"] for change in summary["changes"]] == ["version", "parameter delay"]
    shared = summary["requirements"][0]["same_inputs"]
    assert (shared["count"], shared["old"]["time_margin"], shared["new"]["time_margin"]) == (
        1,
        2,
        1,
    )
    assert "1 shared input left out" in output
    cli("report", "data", "--output", "report.html")
    rows = [
        [cell.text_content() for cell in row] for row in html.parse("report.html").find(".//table")
    ]
    assert [row[4] for row in rows] == ["Time margin", "1 s"]


def test_only_admitted_records_count_as_reused(tank, run_points):
    old = run_points(tank(REQUIREMENTS), 0.25, 1)
    new = run_points(tank(REQUIREMENTS, inputs={"flow": {"range": [0, 0.5], "segments": 4}}))
    comparison = compare_runs(Catalog(Dataset.open("data")), old.run, new.run)
    first_id, second_id = (entry.record for entry in old.simulated[:2])
    assert comparison.inputs[:2] == [(first_id, first_id), (second_id, None)]
    assert comparison.changes == [("problem", "inputs.flow.range", "[0.0, 1.0]", "[0.0, 0.5]")]


def test_searched_parameter_belongs_to_the_input(tank, run_points):
    runs = [
        run_points(
            tank(leak=leak, inputs={"flow": 0.1}, parameters={"gain": {"range": [1, 2]}}), *p
        )
        for leak, p in ((0, [0, 0.5]), (0.01, [0.5, 1]))
    ]
    comparison = compare_runs(Catalog(Dataset.open("data")), *(result.run for result in runs))
    assert comparison.count_inputs() == {"both": 1, "only_old": 1, "only_new": 1}


def test_corrupt_record_and_journals_of_an_earlier_release(changed_runs, tank, run_points, cli):
    reusing = run_points(tank(REQUIREMENTS, parameters={"gain": 0.5}))
    for journal in Path("data/runs").glob("*/journal.jsonl"):
        lines = journal.read_bytes().splitlines(keepends=True)
        kept = (line for line in lines if decode_line(line).kind not in ("settings", "evidence"))
        journal.write_bytes(b"".join(kept))
    old, _ = changed_runs
    Path(f"data/simulations/{old.simulated[0].record}.h5").write_bytes(b"gone")
    summary, output = read_comparison(cli, "--run", old.run, "--run", reusing.run)
    assert summary["inputs"] == {"both": 1, "only_old": 1, "only_new": 2}
    assert [change["name"] for change in summary["changes"]] == ["parameters.gain"]
    assert all(text in output for text in ("earlier release", "1 unreadable record"))


def test_pruned_records_are_left_out_and_not_called_corrupt(tank, run_points, cli):
    for leak in (0, 0.5):
        run_points(tank(REQUIREMENTS, leak=leak), 1, 0.25)
    assert "Deleted 1 record" in cli("dataset", "prune", "data", "--yes")[1]
    summary, _ = read_comparison(cli)
    assert (summary["inputs"]["both"], summary["notes"][1]) == (1, "Left out: 1 pruned record.")
    assert cli("report", "data", "--output", "report.html") == (0, "Wrote report.html\n")
