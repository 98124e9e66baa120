"""A solver's errors must not change a verdict. Uses a real FMU."""

import shlex
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest

from fmus.model import load_model
from harness import Dataset, Problem, falsify
from specs import parse
from specs.errors import UsageError
from specs.io.tables import read_table

SOURCE = """
model Edges
  input Real load;
  parameter Real period = 0.01;
  output Real x(start = 0, fixed = true);
  output Real drive(start = 0, fixed = true);
  output Real level(start = 1, fixed = true) "Drains, and rests at 0";
  output Real stock(start = 0, fixed = true) "Is empty from the start";
  output Real lag(start = 0, fixed = true) "Creeps up to 1";
  output Real valve = min(3, time);
  output Real pressure = 87 + 0.002 * sin(time);
  output Real clock(start = 0, fixed = true) "Passes 1 between the samples only";
  output Integer gear = if time > 4 then 2 else 1;
  output Boolean alarm = level <= 0;
equation
  der(x) = drive - load;
  der(level) = if level > 0 then -0.7 - 0.1 * load else 0;
  der(stock) = if stock >= 0 then -load else 0;
  der(lag) = 20 * (1 - lag);
  der(clock) = 1;
  when clock > 1.0237 then
    reinit(clock, -20);
  end when;
  when sample(0, period) then
    drive = -2 * x;
  end when;
end Edges;
"""
SATISFIED = [
    "always (level >= 0)",
    "always (stock >= 0)",
    "always[5,10] (level == 0)",
    "always (lag <= 1)",
    "always[5,10] (lag < 1)",
    "always (level <= 0 -> alarm)",
    "always (valve * 0.1 <= 0.3)",
]
VIOLATED = [
    "always (level > 0)",
    "always (valve < 3)",
    "always (gear != 2)",
    "always (pressure >= 87)",
    "always (pressure < 87.001999)",
    "always (level >= 1e-7)",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("edges") / "Edges.mo"
    path.write_text(SOURCE)
    return load_model(path)


def create_problem(model, texts, sample_interval=0.01, **keys):
    return Problem.of(
        model,
        stop_time=10,
        sample_interval=sample_interval,
        inputs={"load": {"range": [0.5, 1], "segments": 4}},
        requirements={text: text for text in texts},
        **keys,
    )


@pytest.mark.parametrize("budget", [1, 4])
def test_solver_error_is_not_reported_as_a_violation(model, budget):
    result = falsify(create_problem(model, SATISFIED + VIOLATED), method="random", budget=budget)
    assert (result.falsified, result.simulations) == (VIOLATED, budget)
    assert not any(requirement_result.unconfirmed for requirement_result in result.requirements)
    stored = Dataset.open(result.dataset).read_record(result[VIOLATED[0]].record).trace
    assert stored["level"].min() < 0 and stored["stock"].min() < 0


def test_refined_grid_refutes_the_last_simulation_without_another_start(model):
    problem = create_problem(model, ["eventually (clock > 1.01)"], sample_interval=0.1)
    result = falsify(problem, method="random", budget=1)
    assert (result.simulations, result.confirmations, result.exit_status) == (1, 0, 0)
    second_result = falsify(problem, method="random", budget=0)
    assert (second_result.simulated, second_result.exit_status) == ([], 0)


@pytest.mark.parametrize(("period", "interval"), [(0.01, 0.01), (0.04, 0.001), (0.1, 0.05)])
def test_fmpy_replays_a_sampled_model(model, period, interval):
    text = "always[2,10] (x > -0.2)"
    problem = create_problem(model, [text], interval, parameters={"period": period})
    requirement_result = falsify(problem, method="random", budget=1)[text]
    program, *arguments = shlex.split(requirement_result.replay[-1])
    subprocess.run([Path(sysconfig.get_path("scripts"), program), *arguments], check=True)
    replayed = parse(text).judge(read_table("replay.csv"))
    assert replayed.robustness == pytest.approx(requirement_result.robustness, rel=1e-4)


@pytest.mark.parametrize(
    ("binary", "expected_message"), [(None, "no binaries"), (b"?", "does not load")]
)
def test_unloadable_binary_is_refused_before_any_write(model, binary, expected_message):
    with zipfile.ZipFile(model.file) as source, zipfile.ZipFile("Broken.fmu", "w") as broken:
        broken.writestr("modelDescription.xml", source.read("modelDescription.xml"))
        for name in source.namelist():
            if binary and name.startswith("binaries/") and not name.endswith("/"):
                broken.writestr(name, binary)
    with pytest.raises(UsageError, match=expected_message):
        falsify(create_problem(load_model("Broken.fmu"), VIOLATED), method="random")
    assert not Path("falsify-data").exists()
