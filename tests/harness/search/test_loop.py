import json
import os
import time
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from harness import Dataset, Problem, falsify
from harness.dataset.journal import Paused, Simulated
from harness.execution.workers import LocalWorkers
from harness.search.baselines import RandomSearch, get_point_key
from harness.search.loop import BY_NAME
from specs import parse
from specs.errors import UsageError
from specs.inputs.space import InputSpace
from specs.strategy import Observation, Proposal, Task

NEVER = {"never": "always (level < 5)"}


class RecordingSearch(RandomSearch):
    observations = None

    def tell(self, observation):
        self.observations.append(observation)
        super().tell(observation)


def create_recording_factory(observations):
    def factory(task, rng):
        strategy = RecordingSearch(task, rng)
        strategy.observations = observations
        return strategy

    return factory


def test_every_start_is_counted_and_counterexample_is_confirmed(tank, tmp_path):
    starts = tmp_path / "starts"
    result = falsify(
        tank({"low": "always (level < 3)", **NEVER}, starts=starts), method="random", budget=60
    )
    assert (result.simulations, result.confirmations, result.exit_status) == (60, 1, 1)
    assert len(starts.read_text()) == len(Dataset.open(result.dataset)) == 61
    low = result["low"]
    assert low.inputs["flow"]["times"] == [0, 1, 2, 3]
    assert low.robustness == pytest.approx(3 - sum(low.inputs["flow"]["values"]))
    assert low.simulations == next(s.number for s in result.simulated if "low" in s.violated) < 60
    assert (result["never"].verdict, result["never"].simulations) == ("not falsified", 60)
    assert result["never"].robustness == min(s.robustness["never"] for s in result.simulated)


@pytest.mark.parametrize("method", BY_NAME)
def test_same_seed_gives_same_result(tank, method):
    results = [falsify(tank(), method=method, seed=3, dataset=name) for name in "ab"]
    assert results[0].falsified == ["low"]
    assert results[0].simulations == results[1].simulations
    assert results[0]["low"].inputs == results[1]["low"].inputs


@pytest.mark.parametrize("method", BY_NAME)
@pytest.mark.parametrize("count", [1, 3])
def test_strategies_visit_each_point_of_a_finite_space_once(method, count):
    space = InputSpace({"u": {"values": [0, 1], "segments": 3}}, stop_time=3)
    task = Task(space=space, time=np.arange(4.0), requirements={"r": parse("always (u < 2)")})
    strategy, seen = BY_NAME[method](task, np.random.default_rng(0)), []
    while len(seen) < 8 and (proposals := strategy.ask(["r"], min(count, 8 - len(seen)))):
        for point in (proposal.point for proposal in proposals):
            seen.append(get_point_key(point))
            observations = {"stimulus": space.decode_point(point), "robustness": {"r": 1.0}}
            strategy.tell(Observation(point=point, trace=None, **observations))
    assert len(set(seen)) == len(seen) == 8


@pytest.mark.parametrize("method", ["cma", "direct"])
def test_optimizers_minimize_robustness(tank, method):
    problem = tank(
        {"full": "always (level < 3.9)"}, inputs={"flow": {"range": [0, 1], "segments": 8}}
    )
    assert falsify(problem, method=method, budget=400).falsified


def test_exhausted_input_space_ends_the_run(tank):
    result = falsify(tank(NEVER), method="corners")
    assert (result.simulations, result.ending, result.exit_status) == (16, "input space spent", 0)


def test_proposals_are_repaired_to_satisfy_assumptions(tank):
    class OutOfRangeSearch(RandomSearch):
        def ask(self, unresolved, count):
            return [Proposal(point=1 + self.rng.random(4))]

    problem = tank(NEVER, assumptions={"gentle": "always (flow <= 0.5)"})
    result = falsify(problem, method=OutOfRangeSearch, budget=2)
    flows = [record.trace["flow"].max() for record in Dataset.open(result.dataset)]
    assert flows
    assert max(flows) <= 0.5


def test_worst_case_returns_the_minimum_robustness(tank):
    problem = tank({"low": "always (level < 1)"})
    first = falsify(problem, method="random", seed=1, dataset="a")
    worst = falsify(problem, method="random", seed=1, dataset="b", budget=40, worst_case=True)
    assert worst.simulations == 40
    assert worst["low"].simulations == first["low"].simulations
    assert worst["low"].robustness == min(s.robustness["low"] for s in worst.simulated)
    assert worst["low"].robustness < first["low"].robustness


@pytest.fixture
def refute_violations(monkeypatch):
    """Emulates a solver whose tighter tolerance makes every violation vanish."""
    run = LocalWorkers._run_simulation

    def run_with_zero_level(self, stimulus, confirm):
        outcome = run(self, stimulus, confirm)
        signals = {**outcome.trace.signals, "level": outcome.trace["level"] * (not confirm)}
        return replace(outcome, trace=replace(outcome.trace, signals=signals))

    monkeypatch.setattr(LocalWorkers, "_run_simulation", run_with_zero_level)


def test_refutation_counts_as_a_simulation_and_is_stored(tank, refute_violations):
    problem = tank({"empty": "always (level < 0.01)"})
    result = falsify(problem, method="random", budget=4)
    assert (result.simulations, result.confirmations, result.exit_status) == (4, 0, 0)
    assert [s.purpose for s in result.simulated] == ["search", "refutation", "search", "search"]
    second_result = falsify(problem, method="random", budget=0)
    assert (second_result.simulated, second_result.reused, second_result.exit_status) == ([], 3, 0)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("budget", [1, 3, 5])
def test_refutations_never_exceed_the_budget(tank, refute_violations, budget, jobs):
    problem = tank({"empty": "always (level < 0.01)"}, starts="starts")
    result = falsify(problem, method="random", budget=budget, jobs=jobs)
    assert (result.simulations, len(Path("starts").read_text())) == (budget, budget)
    assert (result.falsified, result.exit_status) == ([], 0)


def test_last_simulation_can_give_a_confirmed_counterexample(tank):
    result = falsify(tank({"empty": "always (level < 0.01)"}), method="random", budget=1)
    assert (result.falsified, result.simulations, result.confirmations) == (["empty"], 1, 1)


def test_unconfirmed_violation_gives_status_3(tank, refute_violations):
    falsify(tank(NEVER), method="random", budget=4)
    result = falsify(tank({"empty": "always (level < 0.01)"}), method="random", budget=1)
    assert (result.simulations, result.falsified, result.exit_status) == (1, [], 3)


def test_crash_is_reported_and_the_run_continues(tank):
    problem = tank(NEVER, fault=lambda level, flow: os._exit(7) if flow[:30].min() == 1 else level)
    result = falsify(problem, method="corners")
    assert (result.simulations, result.failed, result.exit_status) == (16, 2, 3)
    assert {failure.status for failure in result.failures} == {"crashed"}
    suite = ElementTree.fromstring(result.to_junit("tank")).find("testsuite")
    assert (suite.get("errors"), suite.get("failures")) == ("3", "0")
    second_result = falsify(problem, method="corners")
    assert (
        second_result.simulations,
        second_result.failed,
        len(second_result.failures),
        second_result.exit_status,
    ) == (0, 0, 2, 3)


def test_run_stops_early_if_every_simulation_fails(tank):
    result = falsify(tank(fault=lambda level, flow: 1 / 0), method="random")
    assert (result.simulations, result.failed, result.exit_status) == (5, 5, 3)
    assert "ZeroDivisionError" in result.failures[0].message
    assert json.loads(result.to_json())["requirements"][0]["robustness"] is None


def test_failed_simulation_is_evaluated_as_a_truncated_trace(tank):
    requirements = {"low": "always (level < 0.01)", "fills": "eventually (level > 9)"}
    problem = tank(
        requirements, fault=lambda level, flow: np.append(level[:20], level[20:] * np.nan)
    )
    result = falsify(problem, method="random", budget=2)
    assert (result.falsified, result.failed, result.confirmations) == (["low"], 2, 1)


def test_termination_is_no_failure_if_requirements_are_decided(tank):
    early = tank({"early": "always[0,1] (level < 5)"}, fault=lambda level, flow: level[:20])
    assert falsify(early, method="random", budget=2).exit_status == 0
    late = tank(NEVER, fault=lambda level, flow: level[:20])
    result = falsify(late, method="random", budget=7, dataset="late")
    assert (result.simulations, result.exit_status) == (7, 3)


def test_timed_out_record_is_not_reused(tank):
    problem = tank(fault=lambda level, flow: time.sleep(60), timeout=0.2)
    assert falsify(problem, method="random", budget=1).failures[0].status == "timed_out"
    second_result = falsify(problem, method="random", budget=0)
    assert (second_result.reused, second_result.failures) == (0, [])


def test_time_limit_aborts_a_simulation_without_recording_a_failure(tank):
    problem = tank(fault=lambda level, flow: time.sleep(600))
    result = falsify(problem, method="random", time_limit=0.5, jobs=2)
    assert (result.ending, result.simulations, result.failed) == ("time limit", 2, 0)
    assert (len(Dataset.open(result.dataset)), result.exit_status) == (0, 3)


def test_jobs_run_concurrently_with_each_other_and_with_ask(tank, tmp_path):
    gate, starts = tmp_path / "gate", tmp_path / "starts"

    def wait_for_gate(level, flow):
        while flow[0] == 0 and not gate.exists():
            time.sleep(0.01)
        return level

    class GateOpeningSearch(RandomSearch):
        ask_count = 0

        def ask(self, unresolved, count):
            self.ask_count += 1
            if self.ask_count == 1:
                return [Proposal(point=np.zeros(4)), *super().ask(unresolved, count - 1)]
            gate.touch()  # The first simulation cannot end before this.
            return super().ask(unresolved, count)

    problem = tank(NEVER, fault=wait_for_gate, starts=starts, timeout=20)
    result = falsify(problem, method=GateOpeningSearch, budget=9, jobs=2)
    assert (result.simulations, result.failed, len(starts.read_text())) == (9, 0, 9)


def test_reader_can_pause_resume_and_stop_a_run(tank):
    def listener(entry, state):
        run = Dataset.open("falsify-data").run()
        assert run.state.simulations == state.simulations
        if isinstance(entry, Simulated) and entry.number in (2, 4):
            assert run.live
            run.request("pause" if entry.number == 2 else "stop")
        elif isinstance(entry, Paused) and entry.paused:
            paused.append(state.simulations)
            run.request("resume")

    paused = []
    result = falsify(tank(NEVER), method="random", listener=listener)
    assert (paused, result.simulations, result.ending, result.exit_status) == ([2], 4, "stopped", 3)
    assert not Dataset.open(result.dataset).run().live


@pytest.mark.parametrize("observe", ["all", "outputs"])
def test_observe_limits_the_signals_passed_to_the_strategy(observe):
    text = Path(Problem.load("chasing-cars").model.path).as_posix()
    Path("cars.toml").write_text(
        f"""[model]\nfile = '{text}'\nstop_time = 20\nsample_interval = 0.1
        [inputs]\nthrottle = {{ range = [0.5, 1] }}\nbrake = 0
        [requirements]\nslow = 'always (v2 < 1000)'"""
    )
    problem, observations = Problem.load("cars.toml"), []
    falsify(problem, method=create_recording_factory([]), budget=1)  # Stores states and events.
    falsify(problem, method=create_recording_factory(observations), budget=1, observe=observe)
    assert len(observations) == 2
    for trace in (observation.trace for observation in observations):
        if observe == "outputs":
            assert set(trace.signals) == {"throttle", "brake", "y1", "y2", "y3", "y4", "y5"}
            assert (trace.states, trace.events) == ((), None)
        else:
            assert {"v2", "der(v2)"} <= trace.signals.keys()
            assert "v2" in trace.states
            assert len(trace.events.time)
    result = falsify(problem, method="random", budget=1, dataset="plain")
    (record,) = Dataset.open(result.dataset)
    assert (record.trace.states, "v2" in record.trace, "v3" in record.trace) == ((), True, False)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ({"budget": -1}, "0 or more"),
        ({"jobs": 0}, "1 to"),
        ({"method": "best"}, "nha, paper"),
        ({"requirements": ["lwo"]}, "no requirement 'lwo'.*'low'"),
        ({"observe": "output"}, "'outputs'"),
    ],
)
def test_invalid_options_are_refused_before_any_write(tank, option, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        falsify(tank(), **option)
    assert not Path("falsify-data").exists()
