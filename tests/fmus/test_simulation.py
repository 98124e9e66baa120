import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmus.model import load_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform

MODEL_EXCHANGE_VARIANTS = [(2, "model-exchange"), (3, "model-exchange")]
ALL_VARIANTS = [
    *MODEL_EXCHANGE_VARIANTS,
    (1, "co-simulation"),
    (2, "co-simulation"),
    (3, "co-simulation"),
]


def create_waveform(points, linear=False):
    times, values = np.array(points, dtype=float).T
    return Waveform(times=times, values=values, linear=linear)


def simulate_trace(simulator, inputs=None, confirm=False, **parameters):
    outcome = simulator.run(Stimulus(inputs=inputs or {}, parameters=parameters), confirm)
    assert (outcome.status, outcome.message) == (Status.OK, "")
    return outcome.trace


@pytest.mark.parametrize("variant", ALL_VARIANTS)
def test_every_type_of_input_takes_effect_at_its_step(simulator, variant):
    inputs = {
        "u": create_waveform([(0, 1), (0.305, -2)]),
        "bus.count": create_waveform([(0, -3), (0.3, 7)]),
        "gear": create_waveform([(0, 1), (1.1, 2)]),
        "enabled": create_waveform([(0, 1), (2, 0)]),
    }
    trace = simulate_trace(simulator(*variant), inputs, x=-1)
    time = trace.time
    assert_allclose(time, np.arange(201) / 100)
    for name, waveform in inputs.items():
        assert_array_equal(trace[name], waveform.evaluate_at(time))
    assert_array_equal(trace["echo"], trace["bus.count"] * trace["gear"] * trace["enabled"])
    assert_allclose(trace["x"], np.minimum(time, 0.305) - 2 * np.maximum(time - 0.305, 0) - 1)
    assert set(trace["resource"]) == {42}
    assert trace.units == {"u": "V", "h": "m"}


@pytest.mark.parametrize("variant", MODEL_EXCHANGE_VARIANTS)
def test_random_waveforms_are_integrated_exactly(simulator, variant):
    rng = np.random.default_rng(0)
    fine_times = (np.arange(200_000) + 0.5) / 100_000
    for _ in range(20):
        times = np.sort(rng.integers(-20, 250, 8)) / 100 + rng.choice([0, 0.003])
        times[3] = times[2]
        u = Waveform(times=times, values=rng.uniform(-5, 5, 8), linear=rng.random() < 0.6)
        trace = simulate_trace(simulator(*variant), {"u": u})
        assert_allclose(trace["u"], u.evaluate_at(trace.time), atol=1e-8)
        assert_allclose(
            trace["x"][1:], np.cumsum(u.evaluate_at(fine_times))[999::1000] / 100_000, atol=1e-8
        )


@pytest.mark.parametrize("stiffness", [0, 1e2, 1e5, 1e9, 1e14])
def test_stiff_model_is_accurate_with_bounded_evaluation_count(simulator, stiffness):
    ramp = {"u": create_waveform([(0, 0), (1, 1), (1, 2), (2, 0)], linear=True)}
    trace = simulate_trace(simulator(internals=False), ramp, stiffness=stiffness)
    assert_allclose(trace["y"], np.sin(trace.time), atol=2e-8)
    assert trace["x"][-1] == pytest.approx(1.5, abs=1e-7)
    assert trace["calls"][-1] < 10_000


def test_stiffness_detection_persists_across_frequent_events(simulator):
    trace = simulate_trace(simulator(internals=False), stiffness=1e5, period=0.01)
    assert_allclose(trace["y"], np.sin(trace.time), atol=2e-8)
    assert trace["calls"][-1] < 30_000


def test_trace_is_independent_of_previous_runs_and_recorded_variables(simulator):
    parameters = {"stiffness": 1e6, "gravity": 5, "period": 0.3}
    first = simulate_trace(simulator(), **parameters)
    simulate_trace(simulator(), {"u": create_waveform([(0, 3)])}, confirm=True, stiffness=1e8)
    # Reading internal signals takes further calls.
    for repeated, names in (
        (simulate_trace(simulator(), **parameters), ("x", "y", "h", "calls")),
        (simulate_trace(simulator(internals=False), **parameters), ("x", "y", "h")),
    ):
        for name in names:
            assert_array_equal(repeated[name], first[name])


@pytest.mark.parametrize("variant", MODEL_EXCHANGE_VARIANTS)
def test_state_events_are_located_with_values_before_and_after(simulator, variant):
    trace = simulate_trace(simulator(*variant), gravity=2)
    events = trace.events
    assert events.time[0] == pytest.approx(1, abs=1e-9)
    assert (events.before["v"][0], events.after["v"][0]) == pytest.approx((-2, 1.4))
    assert trace["v"][100] == pytest.approx(1.4), "a sample at an event holds the value after it"
    assert trace["h"][-1] == pytest.approx(0.4, abs=1e-9)
    assert trace.states == ("x", "y", "h", "v")
    assert_allclose(trace["der(y)"], np.cos(trace.time))


def test_an_event_shorter_than_a_step_is_not_missed(load_reference_model):
    with Simulator(load_reference_model(2), Settings(1000, sample_interval=0.03)) as simulator:
        trace = simulate_trace(simulator, {"u": create_waveform([(0, 0.9)])})
    assert_array_equal(trace["near_one"], abs(trace["x"] - 1) < 0.02)
    assert trace["near_one"].any()


@pytest.mark.parametrize("variant", MODEL_EXCHANGE_VARIANTS)
def test_time_event_reads_simultaneous_input_step(simulator, variant):
    assert 3 * 0.1 > 0.3 and 3 * 0.3 < 0.9, "rounding separates them, in either order"
    for period, step in ((0.1, 0.3), (0.3, 0.9)):
        trace = simulate_trace(
            simulator(*variant), {"u": create_waveform([(0, 0), (step, -1)])}, period=period
        )
        assert_array_equal(trace["held"], trace["u"])
        assert_array_equal(trace["ticks"], np.floor(trace.time / period + 1e-9))


def test_input_steps_are_not_recorded_as_model_events(simulator):
    trace = simulate_trace(
        simulator(), {"u": create_waveform([(0, 0), (0.5, -1), (1.5, 0)])}, period=0.75
    )
    assert_allclose(trace.events.time, [0.75, 1.5])
    assert_array_equal(trace.events.before["u"], [-1, -1])
    assert_array_equal(trace.events.after["u"], [-1, 0])


def test_events_beyond_buffer_capacity_are_recorded(simulator):
    events = simulate_trace(simulator(), period=2**-14).events
    assert_array_equal(events.after["ticks"], np.arange(1, 2**15 + 1))
    assert_array_equal(events.before["ticks"], np.arange(2**15))


def test_states_are_not_recorded_without_internals(simulator):
    trace = simulate_trace(simulator(internals=False), gravity=2)
    assert set(trace.events.before) == set(trace.signals) and trace.states == ()
    assert "calls" in trace and "v" not in trace and "der(x)" not in trace
    assert simulate_trace(simulator(2, "co-simulation")).events is None


def test_confirmation_refines_grid_and_adds_event_times(simulator):
    stimulus = Stimulus(inputs={"u": create_waveform([(0, 0), (1, -1)])}, parameters={"gravity": 3})
    coarse = simulator().run(stimulus).trace
    trace = simulator().run(stimulus, confirm=True).trace
    assert np.isin(coarse.time, trace.time).all() and len(trace.time) > 800
    assert (np.diff(trace.time) > 0).all()
    fastest = trace["v"].argmin()
    assert trace.time[fastest] == pytest.approx(np.sqrt(2 / 3), abs=1e-7)
    assert trace["v"][fastest] == pytest.approx(-3 * trace.time[fastest], abs=1e-11)
    assert trace["v"].max() == pytest.approx(0.7 * np.sqrt(6), abs=1e-11)
    assert set(trace["u"][trace.time >= 1]) == {-1}
    assert_array_equal(simulator().run(stimulus, True, refine=False).trace.time, coarse.time)


@pytest.mark.parametrize("interface", ["model-exchange", "co-simulation"])
def test_array_elements_are_set_and_read(simulator, interface):
    trace = simulate_trace(
        simulator(3, interface), {"w[1]": create_waveform([(0, 0), (2, 1)], linear=True)}
    )
    assert_allclose(trace["twice[1]"], trace.time, rtol=1e-6)
    assert set(trace["twice[2]"]) == {2}, "an element that is not given keeps its start value"


def test_negated_alias_has_opposite_sign(simulator):
    trace = simulate_trace(simulator(1, "co-simulation"), {"u": create_waveform([(0, 1)])})
    assert_allclose(trace["minus_x"], -trace.time)


@pytest.mark.parametrize("version", [2, 3])
def test_fixed_step_fmu_has_no_time_drift(load_reference_model, version):
    model = load_reference_model(version, 0.001)
    assert (model.fixed_step, model.interfaces) == (0.001, ("co-simulation",))
    with Simulator(model, Settings(300)) as simulator:
        trace = simulate_trace(simulator, {"u": create_waveform([(0, 1), (100.0005, 0)])})
    assert_allclose(np.diff(trace.time), 0.02)
    assert trace["x"][-1] == pytest.approx(100.001)


def test_durations_must_be_multiples_of_fixed_step(load_reference_model):
    with pytest.raises(UsageError, match=r"sample_interval is 0.0125 s.*such as 0.012\."):
        Simulator(load_reference_model(2, 0.001), Settings(1, sample_interval=0.0125))
    with pytest.raises(UsageError, match=r"stop_time is 1\.0004 s"):
        Simulator(load_reference_model(2, 0.001), Settings(1.0004))


def test_static_state_is_reset_between_simulations(load_reference_model):
    with Simulator(load_reference_model(2, 0.001), Settings(1, record=("runs",))) as simulator:
        counts = [
            simulate_trace(simulator, confirm=confirm)["runs"][0]
            for confirm in (False, False, True)
        ]
    assert counts == [1, 1, 1]


@pytest.mark.parametrize(("stop_time", "interval"), [(100, 0.01), (30, 0.002), (3e-3, 2e-7)])
def test_default_sample_interval_is_rounded(load_reference_model, stop_time, interval):
    time = Simulator(load_reference_model(2), Settings(stop_time)).time
    assert_allclose(np.diff(time), interval)
    assert time[-1] == stop_time


@pytest.mark.parametrize(
    ("stimulus", "message"),
    [
        (Stimulus(inputs={"enabeld": create_waveform([(0, 1)])}), "Did you mean 'enabled'"),
        (Stimulus(inputs={"count": create_waveform([(0, 1)])}), "Did you mean 'bus.count'"),
        (Stimulus(inputs={"y": create_waveform([(0, 1)])}), "causality is output"),
        (Stimulus(parameters={"gravty": 1}), "Did you mean 'gravity'"),
        (Stimulus(parameters={"y": 1}), "no parameter or start value 'y'"),
        (Stimulus(parameters={"gravity": np.nan}), "finite"),
        (Stimulus(inputs={"gear": create_waveform([(0, 3)])}), r"1 \(low\), 2 \(high\)"),
        (Stimulus(inputs={"enabled": create_waveform([(0, 0.5)])}), "0 and 1"),
        (Stimulus(inputs={"bus.count": create_waveform([(0, 40_000)])}), "to 32767"),
        (
            Stimulus(inputs={"bus.count": create_waveform([(0, 0), (1, 5)], linear=True)}),
            "cannot ramp",
        ),
        (Stimulus(inputs={"u": create_waveform([(1, 0), (0, 1)])}), "ascending"),
    ],
)
def test_invalid_stimulus_is_rejected(simulator, stimulus, message):
    with pytest.raises(UsageError, match=message):
        simulator(3, "model-exchange").run(stimulus)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"record": ("tick",)}, "Did you mean 'ticks'"),
        ({"interface": "exchange"}, "'auto' or 'model-exchange' or 'co-simulation'"),
        ({"sample_interval": 1e-12}, "Raise sample_interval"),
        ({"sample_interval": 1e-7}, "limit of 5,000,000"),
        ({"sample_interval": 0}, "positive"),
        ({"timeout": np.nan}, "positive"),
    ],
)
def test_invalid_settings_are_rejected(load_reference_model, settings, message):
    with pytest.raises(UsageError, match=message):
        Simulator(load_reference_model(2), Settings(1, **settings))


def test_pickled_models_run_in_threads_without_their_file(build_reference_files, write_archive):
    path = write_archive(build_reference_files())
    pickled = pickle.dumps((load_model(path), Settings(1)))
    path.unlink()

    def simulate_final_value(level):
        with Simulator(*pickle.loads(pickled)) as simulator:
            return simulate_trace(simulator, {"u": create_waveform([(0, level)])})["x"][-1]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(simulate_final_value, [2, 3])) == pytest.approx([2, 3])
