"""The setting `paper`: hidden modes with neural fields, a given structure, and the whole loop."""

from dataclasses import replace

import numpy as np
import pytest

from fmus.simulator import Simulator
from harness import Problem, falsify
from harness.problem.assessment import select_observed_signals
from specs.stimulus import Stimulus, Waveform
from specs.strategy import Observation
from specs.trace import Trace
from surrogates import Structure
from surrogates.automaton.formatting import format_components
from surrogates.automaton.functions import Function, Row
from surrogates.data.training_data import TrainingData
from surrogates.learning.fields.neural_ode import fit_neural_flow
from surrogates.learning.learner import Learner, learn
from tests.surrogates.automata import build_automaton, build_component, build_edge, build_function

TIME = np.linspace(0, 40, 4001)
BOUNDS = {"u": (0.0, 1.0), "w": (0.0, 1.0)}
HEATER = build_automaton(
    build_component(
        {"x": "0.7"},
        build_function(x="0.8 + 0.2 * u - 0.3 * x"),
        build_function(x="-0.3 * x - 0.2 * w"),
        edges=[build_edge(0, 1, "x - 1.5"), build_edge(1, 0, "0.5 - x")],
        readouts=[build_function(on="1", power="2 + u - x"), build_function(on="0", power="0")],
    )
)
RADIATOR = build_automaton(
    build_component(
        {"x": "0.7"},
        build_function(x="0.9 + 0.2 * u - 0.2 * exp(0.7 * x) * (1 + sin(2 * w) / 4)"),
        build_function(x="-0.4 * tanh(1.5 * x) - 0.2 * sqrt(w + 0.1)"),
        edges=[build_edge(0, 1, "x - 1.5"), build_edge(1, 0, "0.5 - x")],
    )
)


def simulate_heater(seed, signals=("x",), noise=0.0, plant=HEATER):
    rng = np.random.default_rng(seed)
    inputs = {n: Waveform(times=np.arange(0.0, 40, 4), values=rng.random(10)) for n in BOUNDS}
    stimulus = Stimulus(inputs=inputs)
    truth = plant.predict(stimulus, TIME)
    columns = {name: truth.trace[name] for name in (*BOUNDS, *signals)}
    columns["x"] = columns["x"] + noise * rng.normal(size=len(TIME))
    trace = Trace(time=TIME, signals=columns)
    return Observation(stimulus=stimulus, point=None, trace=trace, robustness={})


def learn_as_published(observation, seed=0, **structure):
    rng = np.random.default_rng(seed)
    return learn([observation], rng=rng, method="paper", structure=Structure(**structure))


@pytest.fixture(scope="module")
def cars():
    problem = Problem.load("chasing-cars")
    stimulus = problem.space.decode_point(np.random.default_rng(0).random(problem.space.dimension))
    with Simulator(problem.model, problem.get_settings(internals=True)) as simulator:
        trace = select_observed_signals(problem, simulator.run(stimulus).trace)
    return problem, Observation(stimulus=stimulus, point=None, trace=trace, robustness={})


@pytest.mark.parametrize("observer", [True, False])
def test_followers_keep_two_of_three_modes_with_guards_at_gaps_of_15_and_10(cars, observer):
    problem, observation = cars
    trace = observation.trace if observer else replace(observation.trace, events=None)
    found = learn_as_published(
        replace(observation, trace=trace), components=problem.structure.components
    )
    assert [len(component.modes) for component in found.components] == [1, 2, 2, 2, 2]
    for car, text in enumerate(format_components(found)[1:], start=2):
        gap = f"y{car} - y{car - 1}"
        edges = sorted((e.source, e.target, e.guard, e.resets) for e in text.edges)
        assert edges == [(0, 1, f"{gap} >= 15", []), (1, 0, f"{gap} <= 10", [])]
    predicted = found.predict(observation.stimulus, trace.time).trace
    assert predicted["y1"] == pytest.approx(trace["y1"], abs=0.005 * np.ptp(trace["y1"]))


def test_the_paper_s_method_falsifies_the_cars(cars, tmp_path):
    result = falsify(cars[0], method="paper", requirements=["CC1"], budget=5, dataset=tmp_path)
    assert (result.falsified, result.notices) == (["CC1"], [])
    assert "on the automaton" in result.simulated[result["CC1"].simulations - 1].reason


@pytest.mark.parametrize("method", ["paper", "nha"])
@pytest.mark.parametrize("seed", range(2))
def test_hidden_relay_between_laws_that_are_no_polynomials_is_found(method, seed):
    training, unseen = (simulate_heater(s, plant=RADIATOR) for s in (seed, seed + 5))
    found = learn([training], rng=np.random.default_rng(seed), method=method)
    (component,) = format_components(found)
    assert [mode.equations[0].count("network") > 0 for mode in component.modes] == [True, True]
    predicted = found.predict(unseen.stimulus, TIME).trace["x"]
    assert np.std(predicted - unseen.trace["x"]) < 0.3 * np.std(unseen.trace["x"])


def test_structure_bounds_the_modes_and_what_laws_read():
    found = learn_as_published(
        simulate_heater(0), components=[{"states": ["x"], "modes": 1, "reads": ["u"]}]
    )
    (mode,) = found.components[0].modes
    assert mode.flow.reads <= {"x", "u"}


def test_multiple_shooting_fits_a_network_to_a_noisy_state():
    plant = build_automaton(build_component({"x": "0"}, build_function(x="u * w - x^3")))
    data = TrainingData([simulate_heater(0, plant=plant, noise=0.01).trace], BOUNDS)
    flow, losses = Function(rows={"x": Row(terms=((("u", "w"), 1.0),))}), []
    rng, mask = np.random.default_rng(0), np.ones(len(TIME), bool)
    fitted = fit_neural_flow(data, flow, ["u", "w", "x"], mask, rng, losses.append)
    automaton = build_automaton(build_component({"x": "0"}, fitted))
    unseen = simulate_heater(1, plant=plant).trace
    assert min(losses) < losses[0]
    assert np.std(automaton.predict_from_signals(unseen).trace["x"] - unseen["x"]) < 0.05


def test_outputs_that_are_no_states_are_read_out():
    signals = ("x", "on", "power")
    found = learn_as_published(
        simulate_heater(0, signals), components=[{"states": ["x"], "modes": 3}]
    )
    unseen = simulate_heater(1, signals)
    predicted = found.predict(unseen.stimulus, TIME).trace
    for name in signals:
        assert np.mean(np.abs(predicted[name] - unseen.trace[name])) < 0.02 * np.ptp(
            unseen.trace[name]
        )


def test_known_dynamics_carry_beyond_the_data():
    law = "u - x^3"
    plant = build_automaton(build_component({"x": "0"}, build_function(x=f"{law} + 0.5 * w")))
    observation = simulate_heater(0)
    observation = replace(observation, trace=plant.predict(observation.stimulus, TIME).trace)
    far = {"time": TIME, "u": np.full(len(TIME), 26.0), "w": np.full(len(TIME), 2.0)}
    informed = learn_as_published(observation, known={"x": law})
    assert informed.predict_from_signals(far).trace["x"][-1] == pytest.approx(3, abs=0.01)
    assert learn_as_published(observation).predict_from_signals(far).trace["x"][
        -1
    ] != pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("method", ["paper", "nha"])
def test_a_structure_that_names_unseen_signals_is_used_as_far_as_it_can_be(method):
    structure = Structure(components=[{"states": ["x", "v"], "modes": 2}], known={"x": "v"})
    notices, rng = [], np.random.default_rng(0)

    def report(kind, **fields):
        notices.extend([fields["text"]] if kind == "notice" else [])

    learner = Learner(BOUNDS, {"x"}, method=method, structure=structure, rng=rng, report=report)
    (found,) = learner.update([simulate_heater(0).trace])[0].automaton.components
    assert (found.states, len(found.modes)) == (("x",), 2)
    assert [notice.split(",")[0] for notice in notices] == ["[structure] names v"]


def test_the_same_seed_gives_the_same_automaton():
    observation = simulate_heater(0, noise=0.003)
    first, second = (learn_as_published(observation).to_arrays() for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)
