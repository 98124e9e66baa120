"""Integration of the harness with the learner."""

import pytest

from harness import Dataset, falsify
from tests.harness.strategies import create_strategy_with_gain


def test_journal_links_each_simulation_to_its_automaton(tank):
    result = falsify(
        tank({"never": "always (level < 5)"}), method=create_strategy_with_gain(1.0), budget=3
    )
    run = Dataset.open(result.dataset).run()
    assert [entry.automaton for entry in run.state.simulated] == [1, 1, 1]
    record = run.dataset.read_record(run.state.simulated[0].record)
    predicted = run.automaton(1).predict(record.stimulus, record.trace.time).trace
    assert predicted["level"] == pytest.approx(record.trace["level"], abs=0.03)
    assert "level" in result.automaton.with_suffix(".txt").read_text(encoding="utf-8")
