import json
import re
from pathlib import Path

import pytest

from harness import Dataset, falsify
from harness.cli.summary import print_summary
from harness.views.report import render_report
from specs import parse
from specs.io.tables import read_stimulus
from specs.stl.analysis.units import infer_margin_unit
from specs.strategy import Proposal


def create_scripted_strategy(levels):
    """Return a strategy that holds the input at each of ``levels`` in turn."""

    class ScriptedSearch:
        def __init__(self, task, rng):
            self.points = [rng.random(task.space.dimension) * 0 + level for level in levels]

        def ask(self, unresolved, count):
            return [Proposal(point=self.points.pop(0))] if self.points else []

        def tell(self, observation):
            pass

    return ScriptedSearch


def test_demo_prints_a_table_and_stores_the_replay_commands(cli):
    status, output = cli("demo", "--method", "corners")
    lines = output[: output.index("Next: ")].splitlines()
    assert status == 0
    assert max(map(len, lines)) <= 100
    assert re.search(r"^CC1 +falsified +-[\d.]+ m +[\d.]+ s +\d+$", output, re.M)
    (replay_file,) = Path(lines[-1].strip()).glob("counterexamples/CC1-*.replay.txt")
    assert replay_file.read_text().startswith("fmu-falsify simulate chasing-cars --input")


def test_summary_of_six_violations_has_at_most_24_lines(tank, capsys):
    text = "always[0,2] (flow > 0.5 -> eventually[0,1] (level + 0.123 * flow * flow < 0.{}))"
    problem = tank({f"r{index}": text.format(index + 1) for index in range(6)})
    print_summary(falsify(problem, method=create_scripted_strategy([1])))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize(
    ("levels", "closest", "is_still_falling"),
    [
        ([0.1, 0.2, 0.3, 0.4, 0.55, 0.7], 6, True),
        ([0.1, 0.7, 0.3, 0.4, 0.55, 0.2], 2, False),
        ([0.1, 0.7, 0.55], 2, None),
    ],
)
def test_evidence_for_not_falsified(tank, capsys, levels, closest, is_still_falling):
    problem = tank({"r": "always (level < 3 and (flow > 0.5 -> level < 9))"})
    result = falsify(problem, method=create_scripted_strategy(levels))
    summary = json.loads(result.to_json())
    evidence = summary["requirements"][0]["evidence"]
    assert evidence["closest_simulation"] == closest
    assert evidence["is_still_falling"] is is_still_falling
    assert evidence["premise_counts"] == {"flow > 0.5": 2}
    assert read_stimulus(evidence["closest_input"]).inputs["flow"].values == pytest.approx([0.7])
    assert summary["coverage"]["searched"] == {"flow": "0 to 1 in 4 constant segments"}
    print_summary(result)
    for text in (capsys.readouterr().out, render_report(Dataset.open(result.dataset).run())):
        assert f"held in 2 of {len(levels)} simulations" in " ".join(text.split())
        assert "flow: 0 to 1 in 4 constant segments" in text
        assert "no proof" in text


def test_coverage_names_the_mode_that_was_not_reached(cli):
    options = "--method random --budget 2 --requirement energy --json result.json"
    assert cli("run", "battery-cooler", *options.split())[0] == 0
    modes = json.loads(Path("result.json").read_text())["coverage"]["modes"]
    assert [m["unvisited_modes"] for m in modes if m["name"] == "mode"] == [["Derate"]]


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("abs(v - 25) < 2", "m/s"),
        ("3 > max[0,1](v[t + 1] - v)", "m/s"),
        ("integral(v) < 2", "(m/s).s"),
        ("duration(v > 1) < 2", "s"),
        ("3.6 * v < 2", ""),
        ("v < x", ""),
        ("v == 2", ""),
    ],
)
def test_margin_unit(text, unit):
    assert infer_margin_unit(parse(text).root, {"v": "m/s", "x": "m"}) == unit
