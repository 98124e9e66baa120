import os
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fmus.function import function_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform


def create_amplifier(offset):
    def amplify(time, inputs, parameters):
        y = parameters["gain"] * inputs["u"] + offset
        match parameters["fault"]:
            case 1:
                raise ValueError("too hot")
            case 2:
                y[5] = np.inf
            case 3:
                y = y[:5]
            case 4:
                os._exit(1)
            case 5:
                return {"z": y}
        return {"y": y}

    return function_model(amplify, inputs=["u"], outputs=["y"], parameters={"gain": 2, "fault": 0})


@pytest.fixture(scope="module")
def simulator():
    with Simulator(
        create_amplifier(1), Settings(1, 0.1, record=("gain",), internals=True)
    ) as simulator:
        yield simulator


def test_closure_is_simulated_as_model(simulator):
    ramp = Waveform(times=np.array([0.0, 1.0]), values=np.array([0.0, 5.0]), linear=True)
    for parameters, gain in (({"gain": 3}, 3), ({}, 2)):
        outcome = simulator.run(Stimulus(inputs={"u": ramp}, parameters=parameters), confirm=True)
        assert outcome.status is Status.OK and outcome.trace.events is None
        assert_allclose(outcome.trace["y"], gain * 5 * simulator.time + 1)
        assert set(outcome.trace["gain"]) == {gain}


@pytest.mark.parametrize(
    ("fault", "status", "expected_message", "sample_count"),
    [
        (1, Status.FAILED, "ValueError(too hot)", 0),
        (2, Status.NON_FINITE, "At 0.5 s, y is not finite", 5),
        (3, Status.TERMINATED, "outputs end", 5),
        (4, Status.CRASHED, "exit status 1", 0),
        (5, Status.FAILED, "lacks the output 'y'", 0),
    ],
)
def test_function_faults_are_returned_as_outcomes(
    simulator, fault, status, expected_message, sample_count
):
    outcome = simulator.run(Stimulus(parameters={"fault": fault}))
    assert (outcome.status, len(outcome.trace.time)) == (status, sample_count)
    assert expected_message in outcome.message


def test_identity_depends_on_closure_values():
    assert (
        create_amplifier(1).identity == create_amplifier(1).identity != create_amplifier(2).identity
    )


def test_unpicklable_function_and_duplicate_names_are_rejected():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent"):
        function_model(lambda *_: lock, outputs=["y"])
    with pytest.raises(UsageError, match="distinct names"):
        function_model(lambda *_: {}, inputs=["y"], outputs=["y"])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_step_applies_at_the_same_sample_on_any_time_axis(scale):
    model = function_model(lambda _, inputs, __: {"y": inputs["u"]}, inputs=["u"], outputs=["y"])
    times = np.array([0, 0.3 * (1 + 1e-14), 0.6 * (1 + 1e-6)]) * scale
    stimulus = Stimulus(inputs={"u": Waveform(times=times, values=np.arange(3.0))})
    with Simulator(model, Settings(scale, 0.1 * scale)) as simulator:
        assert list(simulator.run(stimulus).trace["y"]) == [0] * 3 + [1] * 4 + [2] * 4
