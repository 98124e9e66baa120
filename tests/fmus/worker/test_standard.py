"""The importer against the FMI standard, with FMUs that reject every illegal call."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fmus.loading.archive import unpack_archive
from fmus.model import load_model
from fmus.protocol.settings import list_model_warnings
from fmus.simulator import Settings, Simulator, Status
from fmus.worker.library import Library
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform
from tests.fmu_builder import (
    build_fmu,
    declare_clock,
    declare_derivative,
    declare_input,
    declare_output,
    declare_parameter,
)
from tests.fmus.strict_fmu import build_strict_fmu

INTERFACES = [(1, "cs"), (2, "cs"), (3, "cs"), (2, "me"), (3, "me")]
SETTINGS = Settings(1, 0.1)
STEP_INPUT = {"u": Waveform(times=np.array([0, 0.5]), values=np.array([1.0, -1.0]))}
TANK = {"u": declare_input(1), "level": declare_output(0)}


@pytest.fixture
def read_notes(tmp_path, monkeypatch):
    path = tmp_path / "notes"
    path.touch()
    monkeypatch.setenv("FMU_NOTES", str(path))
    return lambda: path.read_text().splitlines()


@pytest.fixture
def load_strict(tmp_path):
    return lambda *arguments, **keywords: load_model(
        build_strict_fmu(tmp_path / "M.fmu", *arguments, **keywords)
    )


@pytest.mark.parametrize(("version", "kind"), INTERFACES)
def test_calling_sequence_for_each_status(load_strict, read_notes, version, kind):
    fail = 'if (t > 0.55 && status && !spare[0]++) { say(status, "bad table"); return status; }'
    variables = TANK | {"status": declare_parameter(0), "flow": declare_derivative("level")}
    if version == 1:
        variables = TANK | {"status": {"causality": "internal", "start": 0}}
    model = load_strict(
        variables,
        version=version,
        kind=kind,
        step=f"level += h * u; {fail}".replace("status", "(int) status"),
        rates=f"flow = u; {fail}".replace("status", "(int) status") * (version > 1),
        terminate='note("terminated");',
        destroy='if (status == FATAL) note("freed after a fatal error");',
    )
    ramp = {"u": Waveform(times=np.array([0, 1.0]), values=np.array([1, 1.001]), linear=True)}
    with Simulator(model, SETTINGS) as simulator:
        success_count = 0
        for status in (4, 0, 1, 2, 3, 0):
            is_success = status <= 1 or (status == 2 and kind == "me")
            for inputs, expected in ((STEP_INPUT, 0), (ramp, 1)):
                outcome = simulator.run(Stimulus(inputs=inputs, parameters={"status": status}))
                success_count += is_success
                if is_success:
                    assert outcome.status is Status.OK, outcome.message
                    assert outcome.trace["level"][-1] == pytest.approx(expected, abs=1e-3)
                else:
                    assert outcome.status is Status.FAILED and "bad table" in outcome.message
    assert read_notes() == ["terminated"] * success_count


@pytest.mark.parametrize(
    ("shared", "state", "flags", "reuses_process"),
    [
        ("static double total;", "total", "", True),
        ("static __thread double total;", "total", "", False),
        (
            "static double *total; __attribute__((constructor)) void f() { total = calloc(8, 1); }",
            "*total",
            "",
            False,
        ),
        ("static double total;", "total", 'canBeInstantiatedOnlyOncePerProcess="true"', False),
    ],
)
def test_no_state_passes_between_simulations(load_strict, shared, state, flags, reuses_process):
    model = load_strict(
        TANK | {"process": declare_output(0), "draw": declare_output(0)},
        flags=flags,
        shared=f"#include <unistd.h>\n{shared}",
        step=f"level = {state} += h * u; process = getpid(); draw = rand();",
    )
    with Simulator(model, SETTINGS) as simulator:
        traces = [simulator.run(Stimulus(), confirm).trace for confirm in (False, False, True)]
    assert [trace["level"][-1] for trace in traces] == pytest.approx([1, 1, 1])
    assert len({trace["draw"][-1] for trace in traces}) == 1
    first, second, confirmation = (trace["process"][-1] for trace in traces)
    assert confirmation not in (first, second)
    assert (first == second) == reuses_process


def test_reloading_resets_static_data(tmp_path):
    model = load_model(build_fmu(tmp_path / "M.fmu", TANK, shared="int counter = 7;"))
    library = Library(unpack_archive(model, "co-simulation", tmp_path / "unpacked"))
    ctypes.c_int.from_address(library.find_symbol("counter")).value = 8
    assert library.reload()
    assert ctypes.c_int.from_address(library.find_symbol("counter")).value == 7


def test_co_simulation_sample_at_an_input_step_shows_feedthrough(load_strict):
    model = load_strict({"u": declare_input(1), "y": declare_output()}, on_get="y = 2 * u;")
    with Simulator(model, SETTINGS) as simulator:
        trace = simulator.run(Stimulus(inputs=STEP_INPUT)).trace
    assert_allclose(trace["u"], STEP_INPUT["u"].evaluate_at(trace.time))
    assert_allclose(trace["y"], 2 * trace["u"])


def test_co_simulation_without_feedthrough_takes_no_extra_step(load_strict):
    model = load_strict({"u": declare_input(1), "count": declare_output(0)}, step="count++;")
    with Simulator(model, SETTINGS) as simulator:
        assert_allclose(simulator.run(Stimulus(inputs=STEP_INPUT)).trace["count"], np.arange(11))


@pytest.mark.parametrize(
    ("kind", "flags", "attributes", "tick_times"),
    [
        ("me", "", {"intervalDecimal": 0.25}, [0, 0.25, 0.5, 0.75, 1]),
        ("me", "", {"interval": 0.35, "shift": 0.15}, [0.15, 0.5, 0.85]),
        (
            "cs",
            'hasEventMode="true"',
            {"intervalDecimal": 0.35, "shiftDecimal": 0.15},
            [0.15, 0.5, 0.85],
        ),
    ],
)
def test_periodic_clock_ticks(load_strict, read_notes, kind, flags, attributes, tick_times):
    variables = {
        "u": declare_input(1, variability="discrete", clocks="pulse"),
        "pulse": declare_clock(intervalVariability="fixed", **attributes),
        "total": declare_output(0, variability="discrete", clocks="pulse"),
    }
    model = load_strict(variables, version=3, kind=kind, flags=flags, tick="total += u * (1 + t);")
    with Simulator(model, SETTINGS) as simulator:
        trace = simulator.run(Stimulus(inputs=STEP_INPUT)).trace
    ticks = np.array(tick_times, float)
    increments = STEP_INPUT["u"].evaluate_at(ticks) * (1 + ticks)
    assert_allclose(trace["total"], (ticks <= trace.time[:, None] + 1e-9) @ increments)
    assert not read_notes() and not model.fmpy_compatible


@pytest.mark.parametrize(
    ("kind", "variability"), [("me", "triggered"), ("me", "countdown"), ("cs", "constant")]
)
def test_unsupported_clock_is_rejected(load_strict, kind, variability):
    clock = declare_clock(intervalVariability=variability, intervalDecimal=0.1)
    with pytest.raises(UsageError, match="clock 'pulse'"):
        Simulator(load_strict(TANK | {"pulse": clock}, version=3, kind=kind), SETTINGS)


def test_time_event_that_is_due_now_is_handled_and_a_stale_one_ignored(load_strict, read_notes):
    model = load_strict(
        {"count": declare_output(0, variability="discrete")},
        kind="me",
        initialise="next = 0;",
        event="if (entered && t >= next && count < 5) next = ++count < 2 ? 0 : 0.5;",
    )
    with Simulator(model, SETTINGS) as simulator:
        assert_allclose(simulator.run(Stimulus()).trace["count"], [2] * 5 + [5] * 6)
    assert not read_notes()


def test_termination_error_fails_and_termination_crash_keeps_the_result(load_strict):
    model = load_strict(TANK, terminate="if (u > 0) abort(); return ERROR;", step="level = 1;")
    with Simulator(model, SETTINGS) as simulator:
        assert simulator.run(Stimulus(inputs=STEP_INPUT)).status is Status.FAILED
        outcome = simulator.run(Stimulus())
    assert (outcome.status, len(outcome.trace.time)) == (Status.OK, 11)


def test_prefixed_and_missing_functions_huge_start_and_uncategorized_log(tmp_path):
    arguments = {"version": 3, "prefix": True, "omit": ["fmi3GetFMUState"]}
    step = 'if (t > 0.45) { if (logging) say(FATAL, "no pump"); return FATAL; } level = cap;'
    variables = TANK | {"cap": declare_input(1e308)}
    model = load_model(build_fmu(tmp_path / "M.fmu", variables, step=step, **arguments))
    with Simulator(model, SETTINGS) as simulator:
        outcome = simulator.run(Stimulus())
    assert "no pump" in outcome.message and outcome.trace["level"][-1] == 1e308
    assert not model.fmpy_compatible


def test_model_warnings(tmp_path):
    variables = TANK | {"guess": declare_output(0, initial="approx")}
    model = load_model(build_fmu(tmp_path / "M.fmu", variables, experiment='startTime="37"'))
    start_warning, guess_warning = list_model_warnings(model, ["level", "guess"])
    assert "starts at 37 s" in start_warning and "'guess'" in guess_warning
    assert model.fmpy_compatible
