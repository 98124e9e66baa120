"""The compiled rollout against torchdiffeq, which reads the same definition."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from specs.stl.terms import FUNCTIONS
from surrogates.automaton.automaton import Automaton
from tests.surrogates import reference_rollout
from tests.surrogates.automata import AUTOMATA, INPUTS, OPERATORS, TIME, get_output_names

# A fixed step is less accurate where it spans a kink.
NONSMOOTH_TOLERANCES = {"operators": 1e-5, "tables": 1e-5, "limits": 1e-4}


@pytest.mark.parametrize("name", AUTOMATA)
def test_a_compiled_rollout_agrees_with_odeint_event(name):
    automaton = AUTOMATA[name]
    rollout = automaton.simulator.run(TIME, INPUTS, get_output_names(automaton))
    with torch.no_grad():
        expected = reference_rollout.roll_out(
            automaton, TIME, torch.tensor(INPUTS), get_output_names(automaton), 1e-9
        )
    assert rollout.is_complete
    assert rollout.signals == pytest.approx(
        expected.numpy(), abs=NONSMOOTH_TOLERANCES.get(name, 1e-6)
    )


def test_the_examples_use_every_operator():
    for operator in ("+", "-", "*", "/", "^", "min(", "max(", *(f"{f}(" for f in FUNCTIONS)):
        assert any(operator in text for text in OPERATORS)


@pytest.mark.parametrize("name", ["guards", "follower", "delay", "period"])
def test_the_switching_examples_switch_often(name):
    time = np.linspace(0, TIME[-1], 801)
    inputs = INPUTS[np.searchsorted(TIME, time, side="right") - 1]
    modes = AUTOMATA[name].simulator.run(time, inputs, ["x"]).get_modes()
    assert np.count_nonzero(np.diff(modes, axis=0)) >= 6


def test_a_state_saturates_at_its_limits_and_leaves_them():
    x = AUTOMATA["limits"].simulator.run(TIME, INPUTS, ["x"]).signals[:, 0]
    assert (x.min(), x.max()) == (0, 1)
    assert 0 < x[-1] <= 1


@pytest.mark.parametrize("name", ["terms", "resets", "follower"])
def test_a_finer_time_grid_does_not_change_the_trajectory(name):
    automaton = AUTOMATA[name]
    fine_time = np.linspace(0, TIME[-1], 4001)
    inputs = INPUTS[np.arange(len(fine_time)) // 500]
    coarse = automaton.simulator.run(TIME, INPUTS, get_output_names(automaton)).signals
    dense = automaton.simulator.run(fine_time, inputs, get_output_names(automaton)).signals
    assert dense[::500] == pytest.approx(coarse, abs=1e-7)


@pytest.mark.parametrize("name", ["radial", "networks"])
def test_serialization_round_trip_preserves_the_rollout(name):
    automata = AUTOMATA[name], Automaton.from_arrays(AUTOMATA[name].to_arrays())
    first, second = (a.simulator.run(TIME, INPUTS, get_output_names(a)).signals for a in automata)
    assert np.array_equal(first, second)


def test_an_automaton_stored_by_the_first_release_opens():
    stored = json.loads(Path(__file__).with_name("automaton-v1.json").read_text())
    structure = np.frombuffer(json.dumps(stored.pop("structure")).encode(), np.uint8)
    arrays = {key: np.array(values) for key, values in stored.items()}
    automata = AUTOMATA["guards"], Automaton.from_arrays({"structure": structure, **arrays})
    first, second = (a.simulator.run(TIME, INPUTS, get_output_names(a)).signals for a in automata)
    assert np.array_equal(first, second)
