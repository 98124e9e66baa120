import json
import time
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

from harness import Campaign, Dataset, falsify, mine
from harness.dataset.journal import Paused, Simulated
from harness.execution import retention_policy
from harness.execution.run_context import execute_run
from harness.options import Options, parse_budget
from harness.search.baselines import RandomSearch
from harness.search.loop import search_within_run
from specs.errors import UsageError

NEVER = {"never": "always (level < 5)"}


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ("100", 100),
        (1e3, 1000),
        ("60s", timedelta(minutes=1)),
        ("1.5m", timedelta(seconds=90)),
        ("2 h", timedelta(hours=2)),
        (timedelta(days=1), timedelta(days=1)),
    ],
)
def test_budget_is_a_count_or_a_time(budget, expected):
    assert parse_budget(budget) == expected


@pytest.mark.parametrize(
    "budget", ["", "s", "10ms", "-5s", "-5", "1.5", 1.5, "infs", "9" * 30 + "h", timedelta(-1)]
)
def test_invalid_budget_is_refused(budget):
    with pytest.raises(UsageError, match="budget must be"):
        parse_budget(budget)


def test_time_budget_ends_a_run_that_passes(tank):
    falsify(tank(NEVER), method="random", budget=1)  # Evidence, however slow the machine is.
    result = falsify(tank(NEVER), method="random", budget="0.5s")
    assert (result.ending, result.exit_status) == ("budget spent", 0)
    assert result.seconds >= 0.5


def test_searches_within_a_run_share_its_budget_and_records(tank):
    requirements = {"low": "always (level < 3)", **NEVER}
    weak, strong = (
        tank(requirements, starts="starts", parameters={"gain": gain}) for gain in (0.5, 100)
    )
    results = []

    def run_searches(evaluator):
        results.append(search_within_run(evaluator, weak, evaluator.budget.get_share(0.25)))
        results.append(search_within_run(evaluator, strong.select_requirements(["low"])))
        results.append(search_within_run(evaluator, weak, 0))
        results.append(search_within_run(evaluator, weak, 1000))
        return results[-1].ending

    options = Options(budget=12, method="random")
    final = execute_run(weak, options, Path("data").absolute(), None, run_searches, "test")
    assert [result.simulations for result in results] == [3, 4, 4, 12]
    assert [result.falsified for result in results] == [[], ["low"], [], []]
    assert [len(result.requirements) for result in results] == [2, 1, 2, 2]
    assert results[2]["low"].robustness == results[0]["low"].robustness
    assert (final.exit_status, len(Path("starts").read_text())) == (0, 13)
    dataset = Dataset.open("data")
    assert len(dataset.list_run_ids()) == 1
    assert dataset.run().state.standings["low"].robustness == final["low"].robustness


def test_time_budget_aborts_a_simulation_and_does_not_pass(tank):
    problem = tank(fault=lambda level, flow: time.sleep(600))
    result = falsify(problem, method="direct", budget="0.3s", jobs=1)
    assert (result.ending, result.simulations, result.exit_status) == ("budget spent", 1, 3)


def test_time_budget_interrupts_a_strategy(tank):
    class EndlessSearch(RandomSearch):
        def ask(self, unresolved, count):
            while True:
                time.sleep(0.01)

    assert falsify(tank(), method=EndlessSearch, budget="0.1s").ending == "budget spent"


def test_time_budget_counts_every_start_and_stores_few(tank):
    requirements = {"full": "always (level < 3.9)", **NEVER}
    inputs = {"flow": {"range": [0, 1], "segments": 8}}
    problem = tank(requirements, starts="starts", inputs=inputs)
    result = falsify(problem, method="corners", budget="1h", jobs=2)
    assert (result.ending, result.simulations) == ("input space spent", 256)
    assert len(Path("starts").read_text()) == 256 + result.confirmations
    dataset = Dataset.open(result.dataset)
    assert len(dataset) == 256 + result.confirmations - result.unstored < 50
    assert (dataset.run().state.simulations, dataset.run().state.unstored) == (256, result.unstored)
    assert json.loads(result.to_json())["unstored"] == result.unstored
    record_ids = dataset.list_record_ids()
    repeated = falsify(problem, method="corners", budget="0s")
    assert (repeated.falsified, repeated.simulations) == (["full"], 0)
    assert repeated["never"].robustness == result["never"].robustness == pytest.approx(1)
    assert dataset.list_record_ids() == record_ids


def test_time_budget_stores_the_first_failures_and_counts_all(tank, monkeypatch):
    monkeypatch.setattr(retention_policy, "MAX_STORED_FAILURES", 20)
    problem = tank(
        NEVER,
        inputs={"flow": {"values": [0, 1], "segments": 7}},
        fault=lambda level, flow: level * (float("nan") if flow[0] else 1),
    )
    result = falsify(problem, method="corners", budget="1h", jobs=1)
    assert (result.simulations, result.failed, result.exit_status) == (128, 64, 3)
    assert 20 <= len(result.failures) < 40


def test_time_budget_stores_the_only_simulation_in_which_a_premise_holds(tank):
    # The premise of the first implication decides the rank, and holds with the same margin often.
    text = "always (time >= 0 -> level > -1) and always (level > 3.9 -> flow > -5)"
    problem = tank({"r": text}, inputs={"flow": {"range": [0, 1], "segments": 7}})
    assert not falsify(problem, method="corners", budget="1h", jobs=1)["r"].vacuous
    assert not falsify(problem, method="corners", budget=0)["r"].vacuous


def test_stopped_run_resumes_with_the_time_outside_its_pause(tank):
    def pause_and_stop(entry, state):
        run = Dataset.open("falsify-data").run()
        if isinstance(entry, Simulated) and entry.number == 1:
            run.request("pause")
        elif isinstance(entry, Paused):
            time.sleep(0.3 * entry.paused)
            run.request("resume" if entry.paused else "stop")

    options = {"method": "corners", "budget": "1h", "jobs": 1}
    first = falsify(tank(NEVER), listener=pause_and_stop, **options)
    falsify(tank(NEVER), **options)
    used_seconds = 3600 - Dataset.open("falsify-data").run().state.started.budget_seconds
    assert first.ending == "stopped"
    assert 0 < used_seconds < first.seconds - 0.29


def test_mine_takes_a_time_budget(tank):
    problem = tank({"r": "always (level <= c)"}, definitions={"c": 1})
    mined = mine(problem, "r", "c", method="corners", budget=timedelta(hours=1))
    assert mined.holds_at == pytest.approx(4, rel=2e-3)


def test_campaign_takes_a_time_budget_and_resumes(tank):
    campaign = Campaign(
        problems=[tank(starts="starts")], methods=["direct"], seeds=[0], budget="1h"
    )
    (score,) = campaign.run("results").scores
    start_count = len(Path("starts").read_text())
    assert score.falsified
    assert campaign.run("results").scores == [score]
    assert len(Path("starts").read_text()) == start_count


def test_summary_suggests_a_time_budget_only_after_a_count_found_nothing(cli):
    def run_command(budget, requirement):
        arguments = "--method", "random", "--budget", budget, "--requirement", requirement
        return cli("run", "neural-maglev", *arguments)

    assert "--budget 60s" in run_command(5, "NN04")[1]
    assert "--budget 60s" not in run_command("0.1s", "NN04")[1]
    status, output = run_command("1 minute", "NN04")
    assert (status, "a time such as 60s" in output) == (2, True)


def test_command_with_a_time_budget_falsifies_and_leaves_no_process(cli):
    children = set(psutil.Process().children())
    assert cli("run", "automatic-transmission", "--requirement", "AT53", "--budget", "5m")[0] == 1
    assert cli("run", "missing.toml", "--budget", "5m")[0] == 2
    assert set(psutil.Process().children()) <= children
