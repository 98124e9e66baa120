"""The block diagram that the learner recovers from a plant's internal signals."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fmus.model import load_model
from fmus.simulator import Simulator
from harness import Problem, falsify
from harness.problem.assessment import select_observed_signals
from specs.signals.aliases import align_traces
from specs.strategy import Observation
from surrogates.automaton.automaton import Automaton
from surrogates.data.preprocessing import to_training_trace
from surrogates.data.training_data import TrainingData
from surrogates.learning.diagram.diagram import DIAGRAM, learn_diagram
from surrogates.learning.diagram.solver import Solver
from surrogates.learning.diagram.symbolic import fit_symbolic_law
from surrogates.learning.learner import Learner
from surrogates.learning.sparse_regression import evaluate_row
from surrogates.learning.validation import Validator


@cache
def simulate_oven(interface="auto"):
    problem = Problem.of(
        load_model(Path(__file__).with_name("Oven.mo")),
        stop_time=100,
        sample_interval=0.05,
        interface=interface,
        inputs={
            "setPoint": {"range": [25, 70], "segments": 10},
            "airFlow": {"range": [0, 2], "segments": 20},
        },
        requirements={"hot": "always (measured < 74)"},
    )
    return problem, simulate_problem(problem, 6)


def simulate_problem(problem, count):
    space, traces = problem.space, []
    with Simulator(problem.model, problem.get_settings(internals=True)) as simulator:
        for point in np.random.default_rng(0).random((count, space.dimension)):
            stimulus = space.decode_point(point)
            trace = select_observed_signals(problem, simulator.run(stimulus).trace)
            observation = Observation(stimulus=stimulus, point=point, trace=trace, robustness={})
            traces.append(to_training_trace(observation, space.names, problem.time[1]))
    return traces


def learn_best(problem, traces, declarations=None):
    learner = Learner(
        problem.space.bounds,
        problem.requirement_signals,
        method="nha",
        structure=None,
        rng=np.random.default_rng(0),
        declarations=declarations or problem.declarations,
    )
    with threadpool_limits(1), np.errstate(all="ignore"):
        return learner.update(traces)[0]


def compute_max_error(automaton, traces, name):
    errors = [automaton.predict_from_signals(trace).trace[name] - trace[name] for trace in traces]
    return np.sqrt(np.mean(np.square(errors), axis=1)).max() / np.std([t[name] for t in traces])


@pytest.mark.parametrize("dependencies", ["declared", None, ("airFlow",)])
def test_two_traces_give_the_diagram_whatever_is_declared(dependencies):
    problem, traces = simulate_oven()
    declarations = {
        name: declared
        if dependencies == "declared"
        else replace(declared, dependencies=dependencies)
        for name, declared in problem.declarations.items()
    }
    model = learn_best(problem, traces[:2], declarations)
    assert model.name == DIAGRAM
    assert compute_max_error(model.automaton, traces[2:], "measured") < 0.02


def test_diagram_prints_in_the_plants_names_and_is_stored():
    problem, traces = simulate_oven()
    automaton = learn_best(problem, traces[:2]).automaton
    text = str(automaton)
    assert "-> [isVenting = 1] when measured >= 52" in text
    assert "every 0.25 s" in text and "lateHeat :=" in text
    restored = Automaton.from_arrays(automaton.to_arrays())
    assert compute_max_error(restored, traces[2:], "measured") < 0.02


def test_trace_without_internal_signals_leaves_the_diagram_whole():
    problem, traces = simulate_oven()
    names = "setPoint", "airFlow", "measured"
    signals = {name: traces[2][name] for name in names}
    log = replace(traces[2], signals=signals, states=(), events=None, aliases={})
    model = learn_best(problem, [log, *traces[:2]])
    assert compute_max_error(model.automaton, traces[3:], "measured") < 0.02


def test_co_simulation_without_events_is_still_predicted():
    problem, traces = simulate_oven("co-simulation")
    assert (
        compute_max_error(learn_best(problem, traces[:3]).automaton, traces[3:], "measured") < 0.5
    )


def test_recorded_modes_of_the_cars_get_exact_guards():
    problem = Problem.load("chasing-cars").select_requirements(["CC4"], "all")
    traces = simulate_problem(problem, 3)
    model = learn_best(problem, traces[:1])
    assert model.name == DIAGRAM and "when y5 - y4 >= 15" in str(model.automaton)
    assert compute_max_error(model.automaton, traces[1:], "y5") < 1e-3


@pytest.fixture(scope="module")
def press_diagram():
    """Returns the diagram of a plant whose intermediate variables are hidden, and new traces."""
    problem = Problem.of(
        load_model(Path(__file__).with_name("Press.mo")),
        stop_time=40,
        sample_interval=0.02,
        inputs={name: {"range": [-1, 1], "segments": 10} for name in ("force", "setPoint")},
        requirements={"safe": "always (position < 2 and pressure < 9 and heat < 9)"},
    )
    traces = simulate_problem(problem, 5)
    model = learn_best(problem, traces[:3])
    assert model.name == DIAGRAM
    return model.automaton, traces[3:]


def test_impact_becomes_a_loop_with_a_reset(press_diagram):
    automaton, traces = press_diagram
    assert "when position >= 0.5; speed := -0.8*speed" in str(automaton)
    assert compute_max_error(automaton, traces, "position") < 0.05


def test_hidden_command_of_a_sampled_controller_becomes_a_held_state(press_diagram):
    automaton, traces = press_diagram
    assert "held(der(pressure))" in automaton.states
    assert compute_max_error(automaton, traces, "pressure") < 0.01


def test_relay_keeps_its_lockout_and_its_time_stamp_is_no_mode(press_diagram):
    automaton, _ = press_diagram
    assert "when heat - setPoint >= 0.2 and clock(isCooling) >= 1.5" in str(automaton)
    assert "[switchTime" not in str(automaton)


def test_hidden_controller_gets_latent_states_and_the_plant_keeps_its_laws():
    problem = Problem.load(
        Path(__file__).parents[3] / "benchmarks/plants/development/insulin_pump/problem.toml"
    )
    traces = simulate_problem(problem, 4)
    validator = Validator(TrainingData(align_traces(traces[:2]), problem.space.bounds), {"glucose"})
    with threadpool_limits(1), np.errstate(all="ignore"):
        model = learn_diagram(validator, problem.declarations, np.random.default_rng(0))
    assert "der(depotRate[1]) = -0.00030864*depotRate[1] + 0.00030864*infusion" in str(
        model.automaton
    )
    assert not model.has_structure
    assert compute_max_error(model.automaton, traces[2:], "glucose") < 0.4


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "law",
    [
        lambda a, b, c: b * np.sin(a + 0.5) + c,
        lambda a, b, c: 3 * np.tanh(2 * (a - b)) - 0.5 * c,
        lambda a, b, c: b * np.exp(0.8 * a) - c,
        lambda a, b, c: np.sign(a - b) * np.sqrt(np.abs(a - b)) + a * c,
        lambda a, b, c: c * np.maximum(a - 0.4, 0) + b**3,
    ],
)
def test_symbolic_law_holds_beyond_the_range_of_its_samples(law, seed):
    rng = np.random.default_rng(seed)

    def sample_columns(limit):
        a, b, c, unrelated = rng.uniform(-limit, limit, (4, 250))
        return {"time": a, "a": a, "b": b, "c": c + 300, "d": unrelated, "y": law(a, b, c)}

    with np.errstate(all="ignore"):
        row = fit_symbolic_law(sample_columns(1), list("abcd"), "y")
    columns = sample_columns(1.5)
    assert np.std(evaluate_row(row, columns) - columns["y"]) < 0.01 * np.std(columns["y"])


def test_search_leaves_the_observed_ranges_to_find_a_further_mode():
    """The input that is worst on the first trace's model keeps ``wear`` below its limit."""
    path = Path("Brake.mo")
    path.write_text(
        """model Brake
          input Real load; input Real drag;
          output Real speed(start = 0, fixed = true);
          Real wear(start = 0, fixed = true);
          Real grip = min(1, max(0.2, 8 - wear));
        equation
          der(wear) = drag;
          der(speed) = load - grip * speed - 0.1 * drag;
        end Brake;"""
    )
    problem = Problem.of(
        load_model(path),
        stop_time=10,
        sample_interval=0.01,
        inputs={name: {"range": [0, 1], "segments": 20} for name in ("load", "drag")},
        requirements={"slow": "always (speed < 1.5)"},
    )
    assert falsify(problem, budget=3, seed=0)["slow"].verdict == "falsified"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "law",
    [
        lambda a, b, c: 40 * (a - b) + 3,
        lambda a, b, c: a * c - 2 * b / (c + 300),
        lambda a, b, c: np.clip(5 * (a - b), -0.5, 1),
        lambda a, b, c: 3 * (a - b) - np.clip(3 * (a - b), -0.5, 0.5),
        lambda a, b, c: np.maximum(-0.3, np.minimum(a, np.minimum(b, c))),
    ],
)
def test_law_among_similar_variables_holds_on_new_samples(law, seed):
    rng = np.random.default_rng(seed)

    def sample_columns():
        walks = np.cumsum(rng.normal(size=(13, 1500)), axis=1)
        walks = (walks - walks.mean(axis=1, keepdims=True)) / walks.std(axis=1, keepdims=True)
        columns = {f"x{i}": walks[0] + 0.3 * walk for i, walk in enumerate(walks[1:])}
        columns["kelvin"] = columns["x11"] + 300
        return columns | {
            "time": np.arange(1500.0),
            "y": law(*map(columns.get, ("x3", "x7", "x11"))),
        }

    solver = Solver(sample_columns(), [f"x{i}" for i in range(12)], rng)
    with np.errstate(all="ignore"):
        solver.solve_goals(["y"])
    columns = sample_columns()
    np.testing.assert_allclose(evaluate_row(solver.laws["y"], columns), columns["y"], atol=1e-6)
