"""The master, against known solutions. The parts reject every illegal FMI call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmus.model import Source, load_system
from fmus.simulator import Settings, Simulator, Status
from tests.fmus.systems.stimuli import create_stimulus

FEEDBACK = {"plant.u": "control.y", "control.u": "plant.y"}
RING = {"a.u": "b.y", "b.u": "a.y"}
STEP_TIME = 0.2


def measure_feedback_errors(control, plant, step=None):
    """Return the errors of y' = r - 3 y after a step of r, in a search and in a confirmation."""
    system = load_system({"control": control, "plant": plant}, FEEDBACK, step=step)
    stimulus = create_stimulus({"control.r": [(0, 0), (STEP_TIME, 3)]}, {"control.k": -3})
    with Simulator(system, Settings(1, 0.1)) as simulator:
        first, second, confirmation = (
            simulator.run(stimulus, confirm, refine=False) for confirm in (False, False, True)
        )
    assert first.status is confirmation.status is Status.OK, first.message
    assert_array_equal(first.trace["plant.y"], second.trace["plant.y"])
    time, trace = first.trace.time, first.trace
    assert_allclose(trace["control.y"], trace["control.r"] - 3 * trace["plant.y"], atol=1e-6)
    expected = 1 - np.exp(-3 * np.maximum(time - STEP_TIME, 0))
    return [np.abs(outcome.trace["plant.y"] - expected).max() for outcome in (first, confirmation)]


@pytest.mark.parametrize(("version", "is_declared"), [(2, True), (3, False)])
def test_model_exchange_has_no_coupling_error(build_part, version, is_declared):
    parts = (build_part(name, "me", version, is_declared) for name in ("gain", "integrator"))
    assert max(measure_feedback_errors(*parts)) < 1e-9


@pytest.mark.parametrize(
    ("control_kind", "plant_kind", "version", "is_declared"),
    [("cs", "cs", 2, True), ("cs", "cs", 3, False), ("cs", "me", 2, True), ("me", "cs", 2, True)],
)
def test_coupling_error_falls_with_step(build_part, control_kind, plant_kind, version, is_declared):
    control = build_part("gain", control_kind, version, is_declared)
    plant = build_part("integrator", plant_kind, version, is_declared)
    error, confirmation_error = measure_feedback_errors(control, plant, step=0.01)
    assert 1e-3 < error < 0.02
    assert confirmation_error == pytest.approx(error / 100, rel=0.1)


@pytest.mark.parametrize("kind", ["me", "cs"])
def test_feedthrough_chain_has_no_delay(build_part, simulate, kind):
    parts = dict.fromkeys("abc", build_part("gain", kind))
    connections = {"a.u": Source("b.y", factor=2, offset=1), "b.u": "c.y", "b.r": "c.r"}
    inputs = {"c.r": [(0, 1), (0.5, 2), (0.72, 3), (1, 4)]}
    trace = simulate(parts, connections, inputs, record=("a.u",)).trace
    assert_array_equal(trace["a.y"], 4 * trace["c.r"] + 1)
    assert_array_equal(trace["a.u"], trace["a.y"])


def test_fmi1_parts_initialize_in_order(build_part, simulate):
    parts = dict.fromkeys("ac", build_part("gain", "cs", 1)) | {"b": build_part("gain", "cs")}
    trace = simulate(parts, {"a.u": "b.y", "b.u": "c.y"}, {"c.r": 3}).trace
    assert_array_equal(trace["a.y"], np.full(21, 6))


def test_fixed_step_parts_keep_their_step_in_a_confirmation(build_part):
    delay = build_part("delay", "cs")  # Its state is static, and it is used twice.
    parts = {"first": delay, "second": delay, "clock": build_part("clock", "cs")}
    system = load_system(parts, {"first.u": "clock.y", "second.u": "first.y"})
    with Simulator(system, Settings(1.1, 0.05)) as simulator:
        for confirm in (False, True):
            trace = simulator.run(create_stimulus(), confirm).trace
            assert_allclose(trace["clock.y"], trace.time)
            for name, delay_time in (("first.y", 0.25), ("second.y", 0.5)):
                held_time = np.floor(trace.time / 0.25 + 1e-9) * 0.25
                assert_allclose(trace[name], np.maximum(held_time - delay_time, 0), atol=1e-12)


def test_simultaneous_time_events_pass_the_new_value(build_part, simulate):
    parts = dict.fromkeys("ab", build_part("sampler")) | {"clock": build_part("clock")}
    periods = {"a.k": 0.3, "b.k": 0.1}  # In floating point, 3 * 0.1 is later than 0.3.
    trace = simulate(parts, {"a.u": "b.y", "b.u": "clock.y"}, parameters=periods).trace
    assert_allclose(trace["a.y"], np.floor(trace.time / 0.3 + 1e-9) * 0.3)
    assert_allclose(trace.events.time, np.arange(1, 11) * 0.1)


@pytest.mark.parametrize("kind", ["me", "cs"])
def test_discrete_values_are_passed_at_once(build_part, simulate, kind):
    parts = dict.fromkeys("ab", build_part("switch", kind))
    inputs = {"b.b": [(0, 0), (0.5, 1)], "b.n": [(0, 4), (0.25, -7)]}
    trace = simulate(parts, {"a.b": "b.flag", "a.n": "b.count"}, inputs).trace
    assert_array_equal(trace["a.flag"], trace["b.b"])
    assert_array_equal(trace["a.count"], trace["b.n"] + 2)


def test_nonlinear_loop_is_solved(build_part, simulate):
    parts = {"a": build_part("cubic"), "b": build_part("gain"), "clock": build_part("clock")}
    inputs = {"a.r": [(0, 10), (0.3, -500), (0.6, 0)]}
    trace = simulate(parts, RING | {"b.r": "clock.y"}, inputs, {"b.k": 4}).trace
    assert len(trace.time) == 21
    assert_allclose(trace["b.y"], 4 * trace["a.y"] + trace.time, atol=1e-9)
    assert_allclose(trace["a.y"], trace["a.r"] - trace["b.y"] ** 3, atol=1e-8)


def test_random_linear_networks_match_their_solution(build_part):
    names, rng = "abcdef", np.random.default_rng(0)
    for _ in range(2):
        sources, factors = rng.integers(0, 6, (6, 2)), rng.uniform(-3, 3, (6, 2))
        matrix, connections = np.zeros((6, 6)), {}
        for (row, column), source in np.ndenumerate(sources):
            matrix[row, source] += factors[row, column]
            target = f"{names[row]}.{'ur'[column]}"
            connections[target] = Source(f"{names[source]}.y", factors[row, column], offset=1)
        system = load_system(dict.fromkeys(names, build_part("gain")), connections)
        with Simulator(system, Settings(1, 0.5)) as simulator:
            for gain in rng.uniform(-5, 5, 10):
                outcome = simulator.run(create_stimulus(parameters={"a.k": gain}))
                scaled, offsets = matrix.copy(), np.array([1 + gain, 2, 2, 2, 2, 2])
                scaled[0, sources[0, 0]] += (gain - 1) * factors[0, 0]
                expected = np.linalg.solve(np.eye(6) - scaled, offsets)
                assert_allclose([outcome.trace[f"{n}.y"][-1] for n in names], expected, rtol=1e-9)


def test_loop_without_solution_names_its_variables(build_part, simulate):
    outcome = simulate(dict.fromkeys("ab", build_part("gain")), RING, {"a.r": [(0, 0), (0.5, 1)]})
    assert outcome.status is Status.FAILED
    assert outcome.message == "At 0.5 s, the algebraic loop through a.u, b.u has no solution."
    outcome = simulate({"a": build_part("switch")}, {"a.b": "a.flag"})
    assert "loop through a.b has no solution" in outcome.message


def test_co_simulation_loop_needs_gain_below_one(build_part):
    system = load_system(dict.fromkeys("ab", build_part("gain", "cs")), RING)
    with Simulator(system, Settings(1, 0.1)) as simulator:
        stable, unstable = (
            simulator.run(create_stimulus({"a.r": 3}, {"a.k": gain})) for gain in (-0.5, -2)
        )
    assert_allclose(stable.trace["b.y"], np.full(11, 2))
    assert unstable.status is Status.FAILED and "has a gain of 2," in unstable.message


@pytest.mark.parametrize("kind", ["me", "cs"])
def test_failure_names_its_part(build_part, kind):
    healthy = build_part("integrator", kind)
    parts = {"a": healthy, "pump": build_part("faulty", kind), "z": healthy}
    system = load_system(parts, {"a.u": "pump.y", "pump.u": "z.y"})
    statuses = Status.FAILED, Status.CRASHED, Status.NON_FINITE, Status.TIMED_OUT
    with Simulator(system, Settings(1, 0.1, timeout=1)) as simulator:
        for fault, status in enumerate(statuses[: 4 if kind == "cs" else 3], 1):
            outcome = simulator.run(create_stimulus(parameters={"pump.k": fault}))
            assert outcome.status is status and "in part 'pump'" in outcome.message
            assert len(outcome.trace.time) >= 5


@pytest.mark.parametrize(
    ("version", "interface"),
    [(1, "co-simulation"), (2, "model-exchange"), (3, "co-simulation"), (3, "model-exchange")],
)
def test_system_of_one_part_equals_the_fmu(load_reference_model, simulate, version, interface):
    model, settings = load_reference_model(version), {"interface": interface, "internals": True}
    inputs = {"u": [(0, 2), (0.33, 1), (0.6, -1)], "bus.count": [(0, 1), (0.5, 3)], "enabled": 1}
    inputs |= {"w[2]": [(0, 1), (0.4, 5)]} if version == 3 else {}
    parameters = {"gravity": 9.81, "period": 0.3, "stiffness": 2}
    expected = simulate(model, None, inputs, parameters, **settings).trace
    part_inputs, part_parameters = (
        {f"p.{k}": v for k, v in d.items()} for d in (inputs, parameters)
    )
    trace = simulate({"p": model.path}, None, part_inputs, part_parameters, **settings).trace
    for name in expected.signals.keys() - {"calls"}:
        values = expected[name]
        name = name.replace("der(", "der(p.") if name.startswith("der(") else f"p.{name}"
        assert_allclose(trace[name], values, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("interface", ["model-exchange", "co-simulation"])
def test_part_can_end_the_simulation(load_reference_model, simulate, interface):
    parts = dict.fromkeys("ab", load_reference_model(2).path)
    parameters = {"b.fault": 5, "b.fault_time": 0.52}
    outcome = simulate(parts, {"b.u": "a.y"}, parameters=parameters, interface=interface)
    assert outcome.status is Status.TERMINATED and "in part 'b'" in outcome.message
    assert outcome.trace.time[-1] == pytest.approx(0.5 if interface == "model-exchange" else 0.55)


def test_chattering_names_its_part(load_reference_model, simulate):
    parts = dict.fromkeys("abc", load_reference_model(2).path)
    outcome = simulate(parts, parameters={"b.fault": 9, "b.fault_time": 0.5})
    assert outcome.status is Status.ZENO and "in part 'b'" in outcome.message
