"""Sparse laws, modes, guards and resets, learned from one trace with no labels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from threadpoolctl import threadpool_limits

from fmus.simulator import Simulator
from harness import Problem
from harness.problem.assessment import select_observed_signals
from specs.stimulus import Waveform
from specs.strategy import Observation
from specs.trace import Trace
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.formatting import format_components
from surrogates.automaton.phase_portrait import sample_vector_field
from surrogates.data.preprocessing import to_training_trace
from surrogates.data.training_data import TrainingData
from surrogates.learning.discovery import EquationFinder
from surrogates.learning.learner import Learner


def learn_automaton(traces, bounds):
    learner = Learner(
        bounds, set(traces[0]), method="nha", structure=None, rng=np.random.default_rng(0)
    )
    with threadpool_limits(1):  # As in a search.
        return learner.update(traces)[0].automaton


def simulate_cars(count, internals=False, interface="auto", **parameters):
    problem, rng = Problem.load("chasing-cars"), np.random.default_rng(3)
    settings = replace(problem.get_settings(internals), interface=interface)
    traces = []
    with Simulator(problem.model, settings) as simulator:
        for point in rng.random((count, problem.space.dimension)):
            stimulus = replace(problem.space.decode_point(point), parameters=parameters)
            trace = select_observed_signals(problem, simulator.run(stimulus).trace)
            seen = Observation(stimulus=stimulus, point=point, trace=trace, robustness={})
            traces.append(to_training_trace(seen, problem.space.names, 0.01))
    return problem, traces


@pytest.mark.parametrize("internals", [False, True])
def test_one_trace_of_the_cars_predicts_robustness(internals):
    problem, (first, *others) = simulate_cars(6, internals)
    automaton = learn_automaton([first], problem.space.bounds)
    assert sorted(len(component.modes) for component in automaton.components) == [1, 2, 2, 2, 2]
    guards = [{edge.guard for edge in text.edges} for text in format_components(automaton)]
    assert {"y5 - y4 >= 15", "y5 - y4 <= 10"} in guards
    assert max(automaton.errors.values()) < 1e-4
    for trace in others:
        predicted = automaton.predict_from_signals(trace).trace
        for formula in problem.requirements.values():
            assert formula.robustness(predicted) == pytest.approx(
                formula.robustness(trace), abs=0.01
            )


def test_names_order_units_and_constants_do_not_matter():
    _, traces = simulate_cars(2, chaseGap=18.0, keepGap=11.0, acceleration=1.4)
    names = {"y4": "m", "y2": "z", "y5": "a", "y1": "k", "y3": "e"}
    first, second = (
        Trace(
            time=trace.time / 60,
            signals={"p": 100 * trace["throttle"], "d": trace["brake"] - 1}
            | {new: 1000 * trace[old] for old, new in names.items()},
        )
        for trace in traces
    )
    automaton = learn_automaton([first], {"d": (-1, 0), "p": (0, 100)})
    assert (
        np.abs(automaton.predict_from_signals(second).trace["a"] - second["a"]).max() < 10
    )  # Millimetres.


def test_noisy_rounded_positions_give_the_same_modes_and_guards():
    problem, (first, second) = simulate_cars(2)
    rng = np.random.default_rng(0)
    measured = {name: np.round(rng.normal(first[name], 0.002), 3) for name in problem.outputs}
    automaton = learn_automaton(
        [replace(first, signals={**first.signals, **measured})], problem.space.bounds
    )
    assert [len(component.modes) for component in automaton.components] == [1, 2, 2, 2, 2]
    assert np.std(automaton.predict_from_signals(second).trace["y5"] - second["y5"]) < 1


def test_late_switches_are_learned_as_checked_on_a_grid():
    problem, (first, second) = simulate_cars(2, interface="co-simulation")
    automaton = learn_automaton([first], problem.space.bounds)
    assert {edge.period for part in automaton.components for edge in part.edges} == {0.01}
    assert np.abs(automaton.predict_from_signals(second).trace["y2"] - second["y2"]).max() < 10


def test_an_automaton_survives_storage_and_draws_its_fields():
    problem, (trace,) = simulate_cars(1)
    automaton = learn_automaton([trace], problem.space.bounds)
    restored = Automaton.from_arrays(automaton.to_arrays())
    assert str(restored) == str(automaton)
    assert np.array_equal(
        restored.predict_from_signals(trace).trace["y5"],
        automaton.predict_from_signals(trace).trace["y5"],
    )
    field = sample_vector_field(restored, 1, 1)
    assert (field.x_name, field.y_name) == ("y2", "der(y2)")
    assert np.allclose(field.dx, field.y) and np.allclose(field.dy, -1)


def simulate_hybrid(flow, guard, jump, start, seed, stop=40):
    """The first state of a reference solution; ``guard`` and ``jump`` see time in the mode."""
    time = np.arange(stop * 100 + 1) / 100
    u = Waveform(
        times=np.arange(0.0, stop, 5), values=np.random.default_rng(seed).random(stop // 5)
    )
    x, mode, t, entered, out = np.array(start, float), 0, 0.0, 0.0, np.empty_like(time)
    while t < stop:
        level = u.evaluate_at(np.array([t]))[0]

        def event(now, y, mode=mode, entered=entered):
            return guard(mode, y, now - entered)

        event.terminal, event.direction = True, 1
        piece = solve_ivp(
            lambda _, y, mode=mode, level=level: flow(mode, y, level),
            (t, (t // 5 + 1) * 5),
            x,
            events=event,
            dense_output=True,
            rtol=1e-11,
            atol=1e-12,
            max_step=0.1,
        )
        inside = (time >= t) & (time <= piece.t[-1])
        if inside.any():
            out[inside] = piece.sol(time[inside])[0]
        t, x = piece.t[-1], piece.y[:, -1]
        if piece.status == 1:
            (mode, x), entered = jump(mode, x), t
    return Trace(time=time, signals={"u": u.evaluate_at(time), "x": out})


def compute_heating(mode, x, u):
    return [-0.4 * x[0] + u + 4 * mode]


def toggle_mode(mode, x):
    return 1 - mode, x


PLANTS = {
    "hysteresis": (
        compute_heating,
        lambda mode, x, _: x[0] - 6 if mode else 4 - x[0],
        toggle_mode,
        [5],
    ),
    "timer": (
        compute_heating,
        lambda mode, x, clock: clock - 0.737 if mode else 4 - x[0],
        toggle_mode,
        [5],
    ),
    "impacts": (
        lambda _, x, u: [x[1], -3 - 2 * u],
        lambda _, x, __: -x[0],
        lambda mode, x: (mode, np.array([1e-12, 1 - 0.7 * x[1]])),
        [1, 0],
    ),
    "reversals with laws that are no polynomials": (
        lambda mode, x, u: [
            x[1],
            (0.3 + 0.5 * np.exp(-(x[1] ** 2))) * -mode - 0.1 * np.tanh(3 * x[1]),
        ],
        lambda mode, x, _: -x[0] if mode else x[0] - 1,
        lambda mode, x: (1 - mode, x * [1, -1]),
        [0.5, 0.7],
    ),
}


@pytest.mark.parametrize("name", PLANTS)
def test_kinds_of_switching(name):
    first, second = (simulate_hybrid(*PLANTS[name], seed) for seed in (1, 2))
    automaton = learn_automaton([first], {"u": (0, 1)})
    assert np.abs(
        automaton.predict_from_signals(second).trace["x"] - second["x"]
    ).max() < 0.02 * np.ptp(second["x"])


@pytest.fixture(scope="module")
def convoy_data():
    problem, rng, traces = Problem.load("convoy"), np.random.default_rng(0), []
    with Simulator(problem.model, problem.get_settings()) as simulator:
        for headway in (0.1, 0.4, 0.7):
            levels = rng.permutation(16) % 2 * 0.9 + rng.uniform(0, 0.1, 16)
            point = np.r_[np.repeat(levels, 2), headway]
            stimulus = problem.space.decode_point(point)
            trace = simulator.run(stimulus).trace
            seen = Observation(stimulus=stimulus, point=point, trace=trace, robustness={})
            traces.append(to_training_trace(seen, problem.space.names, 0.05))
    return traces, problem.space.bounds


@pytest.mark.parametrize("seed", range(6))
def test_learned_modes_do_not_depend_on_rounding_or_the_seed(convoy_data, seed):
    (traces, bounds), rng = convoy_data, np.random.default_rng(seed)
    traces = [
        replace(trace, signals={**trace.signals, "gap2": rng.normal(trace["gap2"], 1e-12)})
        for trace in traces
    ]
    data = TrainingData(traces, bounds)
    with threadpool_limits(1):
        components = EquationFinder(data, (), (), rng).find_components()
    assert {part.name: len(part.modes) for part in components} == {
        **dict.fromkeys(["gap2", "gap3", "gap4"], 1),
        **dict.fromkeys(["speed1", "speed2", "speed3", "speed4"], 3),
    }


def test_guards_may_read_products_and_rates_from_the_laws(convoy_data):
    traces, bounds = convoy_data
    automaton = learn_automaton(traces, bounds)
    truck = next(component for component in automaton.components if component.name == "speed2")
    guards = {frozenset(edge.guard.reads) for edge in truck.edges}
    assert {"gap2", "headway", "speed2"} in guards
    assert {"gap2", "der(gap2)*abs(der(gap2))"} in guards
    restored = Automaton.from_arrays(automaton.to_arrays())
    for trace in traces:
        assert restored.predict_from_signals(trace).trace["gap2"] == pytest.approx(
            trace["gap2"], abs=0.5
        )
