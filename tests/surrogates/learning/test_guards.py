"""The guards that few switches lead to."""

import numpy as np
import pytest
from scipy.stats import truncnorm

from specs.trace import Trace
from surrogates.automaton.automaton import Automaton
from surrogates.data.training_data import TrainingData
from surrogates.learning.guards.belief import Belief, Constraints
from surrogates.learning.guards.edges import learn_edges
from surrogates.learning.modes.discrete import label_discrete

TIME = np.arange(1201) / 20
BOUNDS = {"pedal": (0.0, 1.0), "other": (0.0, 1.0)}


def build_constraints(rows, bounds, noise):
    return Constraints(
        rows=np.array(rows, float), bounds=np.array(bounds, float), noise=np.full(len(rows), noise)
    )


def test_equations_give_the_line_and_an_outlier_does_not_move_it():
    belief = Belief(np.zeros(2), 4 * np.eye(2))
    belief.condition_on_equations(
        build_constraints([[0, 1], [1, 1], [0.5, 1], [0.3, 1]], [1, 0.5, 0.75, 2], 0.01)
    )
    assert belief.mean == pytest.approx([-0.5, 1], abs=0.05)


@pytest.mark.parametrize("bound", [-1, -0.3, 0.2])
def test_an_inequality_gives_the_truncated_normal(bound):
    belief = Belief(np.zeros(1), np.eye(1))
    belief.condition_on_inequalities(build_constraints([[1]], [bound], 1e-6))
    exact = truncnorm(bound, np.inf)
    assert belief.mean[0] == pytest.approx(exact.mean(), abs=0.05)
    assert belief.covariance[0, 0] == pytest.approx(exact.var(), abs=0.07)


def simulate_gearbox(speed, pedal, rng):
    """Three gears, with a second input and a second signal that have no say."""
    gears = [1]
    for v, p in zip(speed[1:], pedal[1:], strict=True):
        gear = gears[-1]
        up, down = v > 20 * gear + 15 * p, v < 20 * gear - 26 + 15 * p
        gears.append(int(np.clip(gear + up - down, 1, 3)))
    other, heat = np.repeat(rng.random(7), 172)[:1201], np.sin(TIME / 7 + 6 * rng.random())
    signals = {"pedal": pedal, "other": other, "speed": speed, "heat": heat}
    return Trace(time=TIME, signals={**signals, "gear": np.array(gears, float)})


def learn_shifts(traces, signal="gear"):
    data = TrainingData(traces, BOUNDS)
    variables = [*data.inputs, *data.continuous]
    with np.errstate(all="ignore"):
        component = learn_edges(data, label_discrete(data, signal), variables)
    return Automaton(inputs=tuple(variables), components=(component,), step=data.interval)


def simulate_drive(seed):
    rng = np.random.default_rng(seed)
    pedal = np.repeat(rng.random(12), 101)[:1201]
    return simulate_gearbox(35 - 35 * np.cos(TIME / rng.uniform(5, 7)), pedal, rng)


@pytest.mark.parametrize("seed", range(3))
def test_two_traces_show_a_shift_schedule(seed):
    automaton, unseen = (
        learn_shifts([simulate_drive(seed), simulate_drive(seed + 5)]),
        simulate_drive(seed + 10),
    )
    assert all(edge.guard.reads == {"speed", "pedal"} for edge in automaton.components[0].edges)
    assert np.mean(automaton.predict_from_signals(unseen).trace["gear"] == unseen["gear"]) > 0.97


def test_ways_back_are_expected_before_any_trace_takes_them():
    rng, pedal = np.random.default_rng(0), np.full(len(TIME), 0.5)
    automaton = learn_shifts([simulate_gearbox(TIME * 70 / 60, pedal, rng)])
    down_again = simulate_gearbox(70 * np.sin(np.pi * TIME / 60), pedal, rng)
    gears = automaton.predict_from_signals(down_again).trace["gear"]
    assert gears[np.r_[True, np.diff(gears) != 0]].tolist() == [1, 2, 3, 2, 1]
    assert np.mean(gears == down_again["gear"]) > 0.9


@pytest.mark.parametrize("seed", range(12))
def test_labels_that_follow_no_rule_still_give_an_automaton(seed):
    rng, trace = np.random.default_rng(seed), simulate_drive(seed)
    cuts = np.sort(rng.integers(1, len(TIME), rng.choice([1, 2, 5, 30])))
    labels = rng.integers(rng.choice([2, 5]), size=len(cuts) + 1)
    flag = labels[np.searchsorted(cuts, np.arange(len(TIME)), side="right")].astype(float)
    kept = [*BOUNDS, *["speed", "heat"][: seed % 3]]
    trace = Trace(time=TIME, signals={name: trace[name] for name in kept} | {"flag": flag})
    predicted = learn_shifts([trace], "flag").predict_from_signals(trace).trace["flag"]
    assert predicted[0] in flag and set(predicted) <= set(flag)
