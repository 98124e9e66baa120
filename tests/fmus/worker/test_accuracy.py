"""Events and accuracy in model exchange, independent of units and horizon."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmus.model import load_model
from fmus.simulator import Settings, Simulator, Status
from specs.events import merge_events
from specs.stimulus import Stimulus, Waveform
from tests.fmu_builder import (
    build_fmu,
    declare_derivative,
    declare_input,
    declare_output,
    declare_parameter,
)
from tests.fmus.test_simulation import create_waveform, simulate_trace


def test_accuracy_does_not_depend_on_the_unit_of_a_state(tmp_path):
    variables = {
        "scale": declare_parameter(1),
        "x": declare_output(0),
        "w": declare_output(0),
        "noise": declare_output(0),
        "dx": declare_derivative("x"),
        "dw": declare_derivative("w"),
        "dnoise": declare_derivative("noise"),
        "calls": declare_output(0),
    }
    rates = "dx = 2000 * w; dw = 2000 * (scale - x); dnoise = (t + 0.1) - 0.1 - t; calls++;"
    model = load_model(build_fmu(tmp_path / "M.fmu", variables, kind="me", rates=rates))
    with Simulator(model, Settings(1, 0.01)) as simulator:
        for scale in (1e-15, 1e-9, 1, 1e9):
            trace = simulate_trace(simulator, scale=scale)
            assert_allclose(trace["x"] / scale, 1 - np.cos(2000 * trace.time), atol=1e-4)
            assert trace["calls"][-1] < 300_000


def test_rounding_noise_in_small_states_does_not_stall_the_solver(tmp_path):
    """In a chain at equilibrium, the last states first move by the rounding of large ones."""
    variables = {"calls": declare_output(0)}
    rates = "calls++;"
    for index in range(4):
        for name, start in ((f"speed{index}", 20), (f"force{index}", 0)):
            variables |= {name: declare_output(start), f"d{name}": declare_derivative(name)}
        target = f"speed{index - 1}" if index else "19"
        rates += f"dspeed{index} = force{index};"
        rates += f"dforce{index} = 0.5 * ({target} - speed{index}) - 2 * force{index};"
    model = load_model(build_fmu(tmp_path / "M.fmu", variables, kind="me", rates=rates))
    with Simulator(model, Settings(100, 0.1)) as simulator:
        for confirm in (False, True):
            assert simulate_trace(simulator, confirm=confirm)["calls"][-1] < 20_000


def test_state_event_is_repeated_if_noise_hid_it_from_the_model(tmp_path):
    """The relation in event mode is 1e-9 behind the indicator, as after an iterative solver."""
    variables = {"x": declare_output(0), "dx": declare_derivative("x"), "on": declare_output(0)}
    indicator = "GetEventIndicators(void *c, double *x, size_t n) {"
    path = build_fmu(
        tmp_path / "M.fmu",
        variables,
        kind="me",
        indicator_count=1,
        rates="dx = on;",
        event="on = t > 0.33 + 1e-9;",
        transform_api=lambda api: api.replace(indicator, indicator + " *x = ME->t - 0.33;"),
    )
    with Simulator(load_model(path), Settings(1, 0.1)) as simulator:
        assert simulate_trace(simulator)["x"][-1] == pytest.approx(0.67, abs=1e-5)


@pytest.mark.parametrize("stop_time", [2, 3e7])
def test_short_pulses_between_samples_are_recorded_at_any_horizon(tmp_path, stop_time):
    start = 0.503 * stop_time
    model = load_model(
        build_fmu(
            tmp_path / "M.fmu",
            {"u": declare_input(0), "surge": declare_output(0)},
            kind="me",
            initialise=f"next = {start};",
            event="if (next >= 0 && t >= next) surge = !surge, next = surge ? t + 2e-4 : -1;",
        )
    )
    pulse = Waveform(times=np.array([0, start + 1e-3, start + 1.2e-3]), values=np.array([0, 5, 0]))
    with Simulator(model, Settings(stop_time, stop_time / 100)) as simulator:
        outcome = simulator.run(Stimulus(inputs={"u": pulse}))
    assert outcome.status is Status.OK
    assert len(outcome.trace.time) == 101 and outcome.trace["surge"].max() == 0
    assert_allclose(outcome.trace.events.time - start, [0, 2e-4], atol=1e-8)
    merged = merge_events(outcome.trace, outcome.input_steps)
    assert (merged["surge"].max(), merged["u"].max()) == (1, 5)
    assert (np.diff(merged.time) > 0).all()


def test_merging_keeps_the_grid_and_is_idempotent(simulator):
    trace = simulate_trace(
        simulator(), {"u": create_waveform([(0, 1), (0.3, 2)])}, gravity=2, period=0.125
    )
    merged = merge_events(trace)
    on_grid = np.isin(merged.time, trace.time)
    repeated = merge_events(merged)
    for name in trace:
        assert_array_equal(merged[name][on_grid], trace[name])
        assert_array_equal(repeated[name], merged[name])
    assert (np.diff(merged["ticks"]) >= 0).all() and (np.diff(merged.time) > 0).all()
    assert merged["v"].min() == pytest.approx(-2)
    assert_array_equal(merged["v"][merged.time == 1], trace["v"][100])
    without_events = simulate_trace(simulator())
    assert merge_events(without_events) is without_events
