from pathlib import Path

import pytest

from harness import Dataset, falsify
from harness.dataset.journal import Simulated
from harness.dataset.maintenance import pack
from harness.dataset.retention import find_prunable_headers
from tests.harness.strategies import record_observations

NEVER = {"never": "always (level < 5)"}
LOW = {"low": "always (level < 1)"}


def test_stored_violation_costs_no_simulation_and_is_confirmed_once(tank):
    falsify(tank(NEVER), method="random", budget=5)
    first, second = (falsify(tank(LOW), method="random") for _ in range(2))
    assert (first.simulations, first.confirmations, first.reused) == (0, 1, 5)
    assert (second.simulations, second.confirmations, second.falsified) == (0, 0, ["low"])
    assert first["low"].simulations == 0
    assert Path(second["low"].counterexample).exists()


@pytest.mark.parametrize(
    ("change", "training_count"),
    [
        ({"leak": 5.0}, 0),
        ({"parameters": {"gain": 0.01}}, 0),
        ({"inputs": {"flow": {"range": [0, 0.01], "segments": 4}}}, 3),
        ({"inputs": {"flow": {"range": [0, 0.2], "segments": 3}}}, 3),
        ({"assumptions": {"gentle": "always (flow <= 0.01)"}}, 3),
        ({"stop_time": 0.5}, 3),
    ],
)
def test_incompatible_records_are_used_only_as_training_data(tank, change, training_count):
    same = {"parameters": {"gain": 1}}
    falsify(tank(NEVER, **same), method="random", budget=3)
    result, observations = record_observations(tank(LOW, **same | change))
    assert (result.falsified, result.simulations, result.reused) == ([], 1, training_count)
    assert [(o.point, o.trace is None) for o in observations] == [(None, False)] * training_count


def test_strategy_gets_every_stored_input_and_a_bounded_number_of_traces(tank):
    falsify(tank(NEVER), method="random", budget=70)
    _, observations = record_observations(tank(NEVER))
    with_trace = [observation for observation in observations if observation.trace is not None]
    assert len(observations) == 70
    assert 24 <= len(with_trace) <= 48
    assert min(observations, key=lambda observation: observation.robustness["never"]) in with_trace


def test_earlier_counterexamples_are_replayed_first_after_a_model_change(tank):
    requirements = {"low": "always (level < 3.5)", "lower": "always (level < 1.5)"}
    falsify(tank(requirements), method="corners")
    result = falsify(tank(requirements, leak=0.2), method="random", budget=6)
    assert result.simulated[0].purpose == "regression"
    assert (result["low"].verdict, result["low"].regression) == ("not falsified", "fixed")
    assert (result["lower"].verdict, result["lower"].regression) == ("falsified", "remains")
    dataset = Dataset.open(result.dataset)
    headers, prunable_headers = list(dataset.read_headers()), find_prunable_headers(dataset)
    assert prunable_headers
    assert {h.model.hash for h in prunable_headers} == {headers[0].model.hash}
    assert not {h.id for h in prunable_headers} & {
        id for h in headers if h.confirms for id in (h.id, h.confirms)
    }


@pytest.mark.parametrize("method", ["random", "cma"])
def test_interrupted_run_resumes(tank, method):
    def interrupt(entry, state):
        if isinstance(entry, Simulated) and entry.number == 11:
            raise KeyboardInterrupt

    options = {"method": method, "budget": 25, "seed": 2}
    with pytest.raises(KeyboardInterrupt):
        falsify(tank(NEVER), listener=interrupt, **options)
    resumed = falsify(tank(NEVER), **options)
    falsify(tank(NEVER), dataset="uninterrupted", **options)
    assert (resumed.reused, resumed.simulations) == (11, 14)
    parts, uninterrupted = (
        [r.trace["level"][-1] for r in Dataset.open(p)] for p in ("falsify-data", "uninterrupted")
    )
    assert parts == pytest.approx(uninterrupted)
    assert falsify(tank(NEVER), **options).simulations == 25


def test_corrupt_record_is_reported_skipped_and_not_deleted(tank):
    dataset = Dataset.open(falsify(tank(NEVER), method="random", budget=3).dataset)
    corrupt_path = dataset.get_record_path(dataset.list_record_ids()[0])
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:700])
    result = falsify(tank(NEVER), method="random", budget=1)
    assert (result.reused, result.exit_status) == (2, 0)
    assert any(corrupt_path.stem in notice for notice in result.notices)
    assert corrupt_path.exists()


def test_packed_dataset_is_reused_and_not_modified(tank):
    pack([Dataset.open(falsify(tank(NEVER), method="random", budget=3).dataset)], Path("all.h5"))
    before = Path("all.h5").read_bytes()
    result = falsify(tank(LOW), method="random", dataset="all.h5")
    assert (result.simulations, result.reused, result.falsified) == (0, 3, ["low"])
    assert Path("all.h5").read_bytes() == before
