"""What each way of fitting a field learns from few traces."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime
from scipy.signal import lfilter

from specs.trace import Trace
from surrogates.data.training_data import TrainingData
from surrogates.learning.composition import compose_automaton, lengthen_step
from surrogates.learning.delays import find_dead_times
from surrogates.learning.fields.gaussian_process import GaussianProcess, Prior
from surrogates.learning.latent.batch import Batch
from surrogates.learning.latent.field import STARTS, LatentField
from surrogates.learning.latent.fitting import Fit, Likelihood
from surrogates.learning.learner import Learner
from surrogates.learning.validation import Validator

TIME = np.arange(1001) / 50
BOUNDS = {"u": (0.0, 1.0), "w": (0.0, 1.0)}


def compute_engine_rates(x, u, w):
    """All states show. ``u`` drives the first through a table, and ``w`` brakes the second."""
    slip = (x[0] - x[1]) * (1 + abs(x[0] - x[1]))
    return [3 * np.interp(u, [0, 0.3, 0.6, 1], [0.2, 1, 1.4, 1.5]) - x[0] - slip, slip - w - x[1]]


def compute_spring_rates(x, u, w):
    """The speed and the actuator are hidden."""
    return [x[1], x[2] - 4 * x[0] - 0.5 * x[1] + w, 5 * (np.tanh(2 * u - 1) - x[2])]


def compute_heater_rates(x, u, w):
    """A hidden lag of ``u`` heats above a threshold, and ``w`` scales the loss."""
    return [4 * max(x[1] - 0.4, 0) - (0.3 + w) * x[0], 1.5 * (u - x[1]), 0]


def simulate_plant(plant, seed):
    levels = np.random.default_rng(seed).random((10, 2))
    x, rows = np.zeros(2 if plant is compute_engine_rates else 3), []
    for held in levels:
        exact = {"t_eval": TIME[:101], "rtol": 1e-10, "atol": 1e-12}
        path = solve_ivp(lambda _, x, *u: plant(x, *u), (0, 2), x, args=tuple(held), **exact).y
        x = path[:, -1]
        rows.append(path.T[:-1])
    states, inputs = np.vstack([*rows, x]), levels[np.minimum(np.arange(1001) // 100, 9)]
    outputs = dict(zip("xy" if plant is compute_engine_rates else "x", states.T, strict=False))
    return Trace(time=TIME, signals={**outputs, "u": inputs[:, 0], "w": inputs[:, 1]})


def fit_field(plant, name, trace_count=1, known=None):
    data = TrainingData([simulate_plant(plant, seed) for seed in range(trace_count)], BOUNDS, known)
    start = next(start for start in STARTS if start.name == name)
    field = LatentField(start, data, data.continuous, (), np.random.default_rng(0))
    with np.errstate(all="ignore"):
        automaton = compose_automaton(data, [field.fit_component(data, lambda _: None)], field.step)
    return automaton, field, Validator(data, {"x"})


def compute_test_error(plant, name, trace_count=1):
    automaton, _, validator = fit_field(plant, name, trace_count)
    return validator.compute_error(
        automaton, [simulate_plant(plant, seed) for seed in (11, 12, 13)]
    )


@pytest.fixture(scope="module")
def engine():
    learner = Learner(BOUNDS, {"x"}, method="nha", structure=None, rng=np.random.default_rng(0))
    with np.errstate(all="ignore"):
        models = learner.update([simulate_plant(compute_engine_rates, 0)])
    return learner, {model.name: model for model in models}


def test_one_trace_shows_which_input_acts_on_which_state(engine):
    automaton, trace = engine[1]["equations"].automaton, simulate_plant(compute_engine_rates, 0)
    modes, simulator = [0] * len(automaton.components), automaton.simulator
    rates = simulator.evaluate_flow(modes, trace)
    by_u, by_w = (
        np.std(simulator.evaluate_flow(modes, {**trace, name: 1 - trace[name]}) - rates, axis=0)
        for name in "uw"
    )
    assert by_w[0] < by_u[0] / 30 and by_u[1] < by_w[1] / 30


def test_latent_states_stand_in_for_hidden_ones():
    assert compute_test_error(compute_spring_rates, "whitened network") < 0.15


def test_growth_finds_a_lag_a_limiter_and_a_product():
    error = compute_test_error(compute_heater_rates, "sparse terms", 2)
    assert error < min(0.1, compute_test_error(compute_heater_rates, "affine response", 2) / 3)


@pytest.mark.parametrize("noise", [0, 0.001])
def test_dead_time_of_an_input_is_found(noise):
    def simulate_delayed(seed):
        rng = np.random.default_rng(seed)
        u, w = rng.random((2, 21)).repeat(50, axis=1)[:, : len(TIME)]
        heat = lfilter([0.07], [1, -0.93], np.pad(u, (83, 0), "edge")[: len(TIME)])
        x = lfilter([0.04], [1, -0.96], heat**2 - 0.2 * w)
        return Trace(time=TIME, signals={"x": rng.normal(x, noise), "u": u, "w": w})

    learner = Learner(BOUNDS, {"x"}, method="nha", structure=None, rng=np.random.default_rng(0))
    with np.errstate(all="ignore"):
        automaton = learner.update([simulate_delayed(0), simulate_delayed(1)])[0].automaton
    unseen = simulate_delayed(11)
    errors = automaton.predict_from_signals(unseen).trace["x"] - unseen["x"]
    assert "delay(u)" in automaton.states
    assert errors.std() < 0.2 * unseen["x"].std()


def test_plant_without_dead_time_gets_no_delay():
    for plant in (compute_engine_rates, compute_spring_rates, compute_heater_rates):
        data = TrainingData([simulate_plant(plant, 0)], BOUNDS)
        assert not find_dead_times(data, data.continuous)


def test_inexact_law_prints_with_its_error(engine):
    assert re.search(r"der\(x\) = .*network.* ± \d", str(engine[1]["equations"].automaton))


@pytest.mark.parametrize("known", [None, {"x": "-w * x"}])
@pytest.mark.parametrize("name", ["sparse terms", "whitened network"])
def test_the_automaton_rolls_out_as_its_graph_does(name, known):
    automaton, field, validator = fit_field(compute_heater_rates, name, known=known)
    data, fit = validator.data, field._fit
    free = Fit(fit.graph, fit.batch, Likelihood(memory=np.inf, sample_count=1, max_correlation=0))
    expected = (free.roll_out(free.weights)[1] + fit.batch.measured)[0, :, 0]
    predicted = automaton.predict_from_signals(data.traces[0]).trace["x"][1::2]
    assert (predicted - data.compute_centre("x")) / data.compute_spread("x") == pytest.approx(
        expected, abs=0.03
    )


@pytest.mark.parametrize("name", ["sparse terms", "whitened network"])
def test_sensitivities_match_differences_on_traces_of_unequal_length(name):
    _, field, _ = fit_field(compute_heater_rates, name)
    traces = [simulate_plant(compute_heater_rates, seed) for seed in (0, 1)]
    data, rng = TrainingData(traces, BOUNDS).truncate_newest(), np.random.default_rng(0)
    batch = Batch(data, ["x"], data.inputs, field._fit.batch.scales, field.step)
    fit = Fit(field._fit.graph, batch, field._fit.likelihood).optimize_weights(1)
    fit.linearize_loss()
    direction = 1e-6 * rng.normal(size=len(fit.weights))
    after, before = (fit._compute_loss(fit.weights + sign * direction)[2] for sign in (1, -1))
    expected = ((after - before) * fit._scales).ravel() / 2
    assert np.linalg.norm(fit.jacobian @ direction - expected) < 0.05 * np.linalg.norm(expected)
    # The reverse pass is the transpose of the forward pass.
    cotangent, products = rng.normal(size=len(expected)), np.ones((2, batch.step_count, 1), "f4")
    forward = fit.compute_sensitivities(products, np.array([len(fit.rows) - 1]))[:, 0] @ cotangent
    backward = fit.pull_back_cotangents(cotangent[:, None])[:, :, -1].sum()
    assert backward == pytest.approx(forward, rel=1e-3)


@pytest.mark.parametrize("name", ["equations", "whitened network"])
def test_variants_differ_more_on_a_new_input_than_on_the_trace(engine, name):
    learner, models = engine
    traces = [simulate_plant(compute_engine_rates, seed) for seed in (0, 1)]
    means = [models[name].automaton.predict_from_signals(trace).trace["x"] for trace in traces]
    seen, unseen = np.mean(
        [
            [
                np.std(variant.predict_from_signals(t).trace["x"] - mean)
                for t, mean in zip(traces, means, strict=True)
            ]
            for variant in learner.sample_variants(models[name], 4)
        ],
        axis=0,
    )
    assert 1.5 * seen < unseen < 0.5


def test_a_step_is_lengthened_only_as_far_as_rollouts_stay_the_same():
    automaton, _, validator = fit_field(compute_engine_rates, "network")
    traces = validator.data.traces
    steps = [
        lengthen_step(automaton, (50, 3), validator, traces, limit).step for limit in (1e-2, 1e-12)
    ]
    assert steps == pytest.approx([3 * automaton.step, automaton.step])


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_of_the_marginal_likelihood_matches_differences(seed):
    rng = np.random.default_rng(seed)
    points, guess = rng.normal(size=(25, 3)), Prior.create_vague(3, slice(2, 3))
    process = GaussianProcess(points, np.sin(points[:, 0]) + points[:, 2], np.full(25, 0.01), guess)
    logs = np.log(guess.sizes) + rng.normal(0, 0.5, len(guess.sizes))
    differences = approx_fprime(logs, lambda at: process._compute_loss(at)[0], 1e-6)
    assert process._compute_loss(logs)[1] == pytest.approx(differences, abs=1e-3)
