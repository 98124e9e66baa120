"""Bounds on simulation counts and prediction error, which fail when the search gets worse.

Another machine's rounding acts like another seed, so each bound is about twice the mean.
"""

import numpy as np
import pytest

from fmus.simulator import Simulator
from harness import Problem, falsify
from specs.strategy import Observation
from surrogates.learning.learner import learn

SEED = 0


@pytest.mark.parametrize(
    ("name", "requirement", "max_simulations"),
    [
        ("chasing-cars", "CC4", 3),
        ("chasing-cars", "CCx", 3),
        ("automatic-transmission", "AT1", 5),
        ("automatic-transmission", "AT6a", 6),
        ("convoy", "distance", 8),
        ("cold-store", "alarm", 6),
    ],
)
def test_requirement_is_falsified_in_few_simulations(name, requirement, max_simulations):
    """A second seed covers the rare run that takes much longer. It runs only if the first fails."""
    problem = Problem.load(name).select_requirements([requirement], "outputs")
    results = (
        falsify(problem, budget=max_simulations, seed=seed, dataset=f"seed-{seed}")
        for seed in (SEED, SEED + 1)
    )
    assert any(result[requirement].verdict == "falsified" for result in results)


@pytest.mark.parametrize(
    ("name", "training_count", "max_error"),
    [("chasing-cars", 1, 1e-4), ("automatic-transmission", 3, 0.5), ("cold-store", 3, 0.9)],
)
def test_automaton_predicts_unseen_inputs(name, training_count, max_error):
    """The error is the median, over inputs and outputs, of RMS error over standard deviation."""
    problem, rng = (
        Problem.load(name).select_requirements(observe="outputs"),
        np.random.default_rng(SEED),
    )
    observations = []
    with Simulator(problem.model, problem.get_settings()) as simulator:
        for point in rng.random((training_count + 8, problem.space.dimension)):
            stimulus = problem.space.decode_point(problem.space.repair_point(point))
            trace = simulator.run(stimulus).trace
            observations.append(
                Observation(stimulus=stimulus, point=None, trace=trace, robustness={})
            )
    automaton = learn(observations[:training_count], rng=rng)
    errors = []
    for observation in observations[training_count:]:
        actual = observation.trace
        predicted = automaton.predict(observation.stimulus, actual.time).trace
        for signal in problem.outputs:
            deviation = np.std([other.trace[signal] for other in observations])
            errors.append(np.sqrt(np.mean((predicted[signal] - actual[signal]) ** 2)) / deviation)
    assert np.median(errors) < max_error
