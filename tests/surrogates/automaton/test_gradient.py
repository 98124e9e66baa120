"""Gradients of rollouts against finite differences, across events."""

import numpy as np
import pytest
import torch

from specs import parse
from specs.inputs.space import InputSpace
from specs.strategy import Task
from surrogates.search.surrogate_objective import SurrogateObjective
from tests.surrogates import reference_rollout
from tests.surrogates.automata import AUTOMATA, INPUTS, TIME, get_output_names

# A step is linearised at its midpoint, so one that spans a kink is only first-order accurate.
NONSMOOTH_TOLERANCES = {"operators": 5e-3, "tables": 5e-3, "limits": 1e-2}


def compute_finite_differences(function, point, step=1e-6):
    """Return central differences as [coordinate of ``point``, ...]."""
    perturbations = step * np.eye(point.size).reshape(-1, *point.shape)
    return np.array(
        [(function(point + n) - function(point - n)) / (2 * step) for n in perturbations]
    )


def assert_close(gradient, expected, relative_tolerance):
    scale = np.abs(expected).max()
    assert scale > 1e-2
    assert np.ravel(gradient) == pytest.approx(np.ravel(expected), abs=relative_tolerance * scale)


# The gradient ignores an edge's delay and period, so that it is nonzero for the search.
@pytest.mark.parametrize("name", [name for name in AUTOMATA if name not in ("delay", "period")])
def test_the_gradient_of_a_rollout_agrees_with_finite_differences(name):
    automaton = AUTOMATA[name]
    cotangent = np.random.default_rng(1).normal(size=(len(TIME), len(get_output_names(automaton))))

    def roll_out(inputs):
        return automaton.simulator.run(TIME, inputs, get_output_names(automaton))

    expected = compute_finite_differences(
        lambda inputs: np.sum(roll_out(inputs).signals * cotangent), INPUTS
    )
    assert_close(
        roll_out(INPUTS).compute_gradient(cotangent), expected, NONSMOOTH_TOLERANCES.get(name, 1e-4)
    )


@pytest.mark.parametrize("name", ["resets", "follower"])
def test_the_gradient_agrees_with_that_of_odeint_event(name):
    automaton, inputs = AUTOMATA[name], torch.tensor(INPUTS, requires_grad=True)
    last_state = automaton.states[-1:]
    reference_rollout.roll_out(automaton, TIME, inputs, last_state, 1e-9).sum().backward()
    gradient = automaton.simulator.run(TIME, INPUTS, last_state).compute_gradient(
        np.ones((len(TIME), 1))
    )
    assert_close(gradient, inputs.grad.numpy(), 1e-4)


@pytest.mark.parametrize("shape", ["constant", "linear"])
@pytest.mark.parametrize(
    ("name", "requirement"),
    [
        ("follower", "always[0,3] eventually[0,1] (z < 3)"),
        ("resets", "(x < 0.9 or v < 1) until[1,3] (x > 0.5 and u < 0.8)"),
        ("networks", "always (abs(y - z) < 2)"),
    ],
)
def test_the_gradient_of_smooth_robustness_agrees_with_finite_differences(name, requirement, shape):
    input_definition = {"range": [0.2, 1], "segments": 4, "shape": shape}
    space = InputSpace({"u": input_definition, "w": input_definition}, stop_time=4)
    time = np.linspace(0, 4, 401)
    task = Task(space=space, time=time, requirements={"r": parse(requirement)})
    objective = SurrogateObjective(task, AUTOMATA[name], time)
    point = np.random.default_rng(2).uniform(0.1, 0.9, space.dimension)
    expected = compute_finite_differences(
        lambda point: objective.compute_smooth_robustness(point, "r", 2)[0], point
    )
    assert_close(objective.compute_smooth_robustness(point, "r", 2)[1], expected, 1e-3)
