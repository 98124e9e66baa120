"""What a run makes of stored records after the model or the problem has changed."""

import os
from dataclasses import replace

import pytest

from harness import Dataset, falsify

RARE = {"rare": "always (abs(flow - 0.7315) > 0.0005 or level < 0.1)"}
NARROW, WIDE = ({"flow": {"range": ends, "segments": 2}} for ends in ([0.7312, 0.7318], [0, 1]))


@pytest.mark.parametrize(
    "change",
    [{"leak": 0.01}, {"parameters": {"gain": 0.9}}, {"stop_time": 3}, {"sample_interval": 0.05}],
    ids=str,
)
def test_counterexample_is_replayed_first_after_a_change(tank, change):
    assert falsify(tank(RARE, inputs=NARROW), method="corners").falsified
    result = falsify(tank(RARE, inputs=WIDE, **change), method="random", budget=3)
    assert (result.simulations, result["rare"].regression, result.exit_status) == (1, "remains", 1)
    assert any("not reused as evidence: 1 with another" in notice for notice in result.notices)


@pytest.mark.parametrize("parameters", [{"gain": 1}, {"gain": {"range": [0.5, 2]}}], ids=str)
def test_start_value_set_explicitly_keeps_the_records(tank, parameters):
    falsify(tank({"r": "always (level < 9)"}), method="random", budget=3)
    problem = tank({"r": "always (level < gain)"}, parameters=parameters)
    result = falsify(problem, method="random", budget=0)
    assert (result.reused, result.falsified, result["r"].parameters) == (3, ["r"], {"gain": 1})


def test_each_requirement_is_evaluated_on_its_own_counterexample(tank):
    requirements = {"low": "always (level < 0.1)", "high": "always[3,4] (level > 3.9)"}
    for name, ends in (("low", [0.9, 0.95]), ("high", [0.05, 0.1])):
        problem = tank(requirements, inputs={"flow": {"range": ends}})
        falsify(problem, requirements=[name], method="corners")
    problem = tank(requirements, inputs={"flow": {"range": [0, 1]}}, leak=1e-6)
    for result in (falsify(problem, method="random") for _ in range(2)):
        assert max(result["low"].robustness, result["high"].robustness) < -3


def test_no_pass_before_the_counterexample_is_replayed(tank):
    falsify(tank({"rare": "always (level < 9)"}, inputs=WIDE, leak=0.01), method="random", budget=2)
    falsify(tank(RARE, inputs=NARROW), method="corners")
    result = falsify(tank(RARE, inputs=WIDE, leak=0.01), method="random", budget=0)
    assert (result.reused, result.exit_status) == (2, 3)


@pytest.mark.parametrize(("corrupt_indices", "expected_status"), [([2], 1), ([3], 1), ([2, 3], 3)])
def test_corrupt_record_never_turns_a_violation_into_a_pass(tank, corrupt_indices, expected_status):
    falsify(tank({"rare": "always (level < 9)"}, inputs=WIDE), method="random", budget=2)
    dataset = Dataset.open(falsify(tank(RARE, inputs=NARROW), method="corners").dataset)
    for index in corrupt_indices:
        os.truncate(dataset.get_record_path(dataset.list_record_ids()[index]), 700)
    assert (
        falsify(tank(RARE, inputs=WIDE), method="random", budget=0).exit_status == expected_status
    )


def test_input_of_an_earlier_simulator_is_simulated_again_once(tank, monkeypatch):
    problem = tank({"r": "always (level < 9)"}, inputs=WIDE)
    with monkeypatch.context() as patch:
        patch.setattr("harness.problem.assessment.SIMULATOR_REVISION", 0)
        falsify(problem, method="corners")
    results = [falsify(replace(problem), method="corners") for _ in range(2)]
    assert [(result.reused, result.simulations) for result in results] == [(4, 4), (4, 0)]
