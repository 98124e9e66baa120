import pytest

from harness import Dataset, falsify, simplify
from specs.errors import UsageError
from specs.io.tables import read_stimulus
from tests.harness.strategies import create_strategy_with_gain

STEP_DOWN = {"r": "always (level < 2 or flow > 0.3)"}
INPUTS = {"flow": {"range": [0, 1], "segments": 16}}


def test_simplify_preserves_the_violation_with_fewer_steps_and_digits(tank):
    requirement = {"r": "always (level < 2 or flow > 0.3)"}  # Needs one step down.
    problem = tank(requirement, inputs={"flow": {"range": [0, 1], "segments": 8}})
    with pytest.raises(UsageError, match="no counterexample"):
        simplify(problem, "r")
    result_before = falsify(problem, method="random")
    result = simplify(problem, "r")
    values = read_stimulus(result["r"].counterexample).inputs["flow"].values
    assert len(values) == 2 < len(set(result_before["r"].inputs["flow"]["values"]))
    assert [round(value, 2) for value in values] == list(values)
    assert Dataset.open(result.dataset).read_record(result["r"].record).header.confirms
    assert result["r"].robustness <= 0


def test_surrogate_reduces_simulations_in_simplify_and_gives_no_verdict(tank):
    problem, costs = tank(STEP_DOWN, inputs=INPUTS), {}
    for name, method in {
        "none": "random",
        "right": create_strategy_with_gain(1.0),
        "wrong": create_strategy_with_gain(3.0),
    }.items():
        falsify(problem, method=method, dataset=name)
        result = simplify(problem, "r", dataset=name)
        record = Dataset.open(name).read_record(result["r"].record)
        assert record.header.confirms
        assert problem.requirements["r"].robustness(record.trace) <= 0
        costs[name] = result.simulations
    assert 0 < 4 * costs["right"] < costs["none"]


@pytest.mark.parametrize("method", ["nha", "cma", "random", "corners"])
def test_pulse_is_falsified_and_simplified(tank, method):
    pulse = {"time": [0, 3], "duration": [0.2, 3], "size": [0, 1]}
    problem = tank({"r": "always (level < 2.2)"}, inputs={"flow": {"value": 0.1, "pulse": pulse}})
    assert falsify(problem, method=method).falsified
    assert falsify(problem, method=method)["r"].simulations == 0
    settings = simplify(problem, "r")["r"].inputs["flow"]["pulse"]
    assert all(round(value, 2) == value for value in settings.values())
    assert 0.4 + settings["size"] * min(settings["duration"], 4 - settings["time"]) > 2.1


def test_disturbance_is_simplified_and_its_base_is_kept(tank, tmp_path):
    (tmp_path / "cycle.csv").write_text("time,flow\n0,0\n1.3,0.77\n4,0.123\n")
    disturbance = {"range": [-0.2, 0.4], "segments": 8}
    flow = {"file": "cycle.csv", "shape": "linear", "disturbance": disturbance}
    problem = tank({"r": "always (level < 2.3)"}, inputs={"flow": flow})
    assert falsify(problem, method="random").falsified
    summary = simplify(problem, "r")["r"].inputs["flow"]
    (offset,) = {round(value, 9) for value in summary["disturbance"]["values"]}
    assert offset == round(offset, 1)
    assert summary["values"][summary["times"].index(1.3)] == pytest.approx(0.77 + offset)
    (tmp_path / "cycle.csv").write_text("time,flow\n0,0\n")
    assert tank(problem.texts, inputs={"flow": flow}).fingerprint != problem.fingerprint
