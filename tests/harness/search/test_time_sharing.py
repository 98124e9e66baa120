import time

import psutil
import pytest

from harness import Dataset, falsify
from harness.dataset.journal import Notice, Simulated
from harness.search.time_shares import TimeShares

NEVER = {"never": "always (level < 5)"}


def list_learner_processes():
    return [p for p in psutil.Process().children() if "serve_rounds" in " ".join(p.cmdline())]


def run_until(problem, should_stop, **options):
    def listener(entry, state):
        if should_stop(entry):
            Dataset.open("falsify-data").run().request("stop")

    result = falsify(problem, budget="5m", listener=listener, **options)
    assert (result.ending, list_learner_processes()) == ("stopped", [])
    return result


def is_proposal_of_automaton(entry):
    return isinstance(entry, Simulated) and entry.automaton is not None


def test_quick_model_is_simulated_while_the_learner_loads_and_learns(tank):
    result = run_until(tank(NEVER), is_proposal_of_automaton, jobs=1)
    proposed = next(filter(is_proposal_of_automaton, result.simulated))
    assert proposed.number > 10
    assert proposed.predicted["never"] == pytest.approx(proposed.robustness["never"], abs=0.1)
    assert result.automaton.is_file()


def test_slow_model_is_simulated_only_for_the_learner(tank):
    problem = tank(NEVER, fault=lambda level, flow: time.sleep(0.3) or level)
    result = run_until(problem, is_proposal_of_automaton, jobs=1)
    assert [entry.automaton for entry in result.simulated[:2]] == [None, 1]
    assert result.simulated[0].reason == "covers the ranges, to learn from"


def test_direct_search_continues_if_the_learner_is_killed(tank):
    def kill_learner(entry):
        if isinstance(entry, Simulated) and entry.number == 1:
            (process,) = list_learner_processes()
            process.kill()
        return isinstance(entry, Notice) and "direct search continues" in entry.text

    assert run_until(tank(NEVER), kill_learner, jobs=1).simulations > 1


def test_finite_input_space_ends_the_run(tank):
    problem = tank(NEVER, inputs={"flow": {"values": [0, 1], "segments": 4}})
    result = falsify(problem, budget="5m")
    assert (result.ending, result.exit_status) == ("input space spent", 0)
    assert list_learner_processes() == []


def measure_learning_fraction(simulation_seconds, learner_gain, direct_gain, core_count=1):
    """Emulates 200 s of rounds of 2 s, with the gains for each second of either side's work."""
    shares, step, learning_steps, round_steps = TimeShares(core_count), 0.1, 0, 0
    shares.record_simulation(simulation_seconds)
    for _ in range(2000):
        if not round_steps and shares.is_learner_due:
            shares.record_round(2.0)
            round_steps = 20
        is_learning = round_steps > 0
        shares.record_gain(
            step * (learner_gain if is_learning else direct_gain), is_learner=is_learning
        )
        shares.advance_time(step, is_learning=is_learning)
        learning_steps, round_steps = learning_steps + is_learning, round_steps - is_learning
    return learning_steps / 2000


def test_time_follows_the_gains_and_the_cost_of_a_simulation():
    assert measure_learning_fraction(0.01, 0, 0) == pytest.approx(1 / 3, abs=0.02)
    assert measure_learning_fraction(0.01, 0, 0.2) == pytest.approx(0.1, abs=0.02)
    assert measure_learning_fraction(0.01, 0.2, 0) > 0.8
    assert measure_learning_fraction(0.4, 0, 0) > 0.8
    assert measure_learning_fraction(0.01, 0, 0.2, core_count=16) == 1
