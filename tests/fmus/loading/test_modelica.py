import platform
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmus.loading.openmodelica import find_compiler
from fmus.model import load_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform

SOURCE = """
model Helper
  Real unused = 1;
end Helper;

model Line "Größe"
  input Real u;
  parameter Real limit = 100, divisor = 100, finish = 100;
  output Real x(start = 0, fixed = true, unit = "m");
  output Real square = x ^ 2;
  output Real late = delay(x, 0.25);
  output Real outlet;
  output Real ratio = 1 / (if time > divisor then u - u else 1);
  output Real held(start = 0, fixed = true);
  output Boolean begun = time >= 0.5;
  output Boolean high = u > 1.5;
  Real inlet;
  Real travelled(start = 0, fixed = true);
equation
  der(x) = u;
  der(travelled) = 2;
  (inlet, outlet) = spatialDistribution(x, 0, travelled, true, {0, 1}, {0, 0});
  when sample(0, 0.001) then
    held = u;
  end when;
  when time > finish then
    terminate("finished early");
  end when;
  assert(x < limit, "x passed its limit");
end Line;
"""


def create_step_input(*points):
    times, values = np.array(points, dtype=float).T
    return {"u": Waveform(times=times, values=values)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    # No part of a directory name may be interpreted as a command.
    path = tmp_path_factory.mktemp("a b'); exit(7); é") / "Line.mo"
    path.write_text(SOURCE, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def line_simulator(source):
    with Simulator(load_model(source), Settings(3, 0.01, internals=True)) as simulator:
        yield simulator


def test_build_cache_is_independent_of_source_path(source, tmp_path):
    model = load_model(source)
    build_time = model.file.stat().st_mtime_ns
    copy = load_model(shutil.copy(source, tmp_path))
    assert (copy.identity, copy.file.stat().st_mtime_ns) == (model.identity, build_time)
    assert (model.name, model.path) == ("Line", source)


def test_an_output_that_is_a_state_keeps_its_name_and_start_value(line_simulator):
    assert set(line_simulator.model.states) == {"x", "travelled"}
    trace = line_simulator.run(
        Stimulus(inputs=create_step_input((0, 2)), parameters={"x": 5})
    ).trace
    assert_allclose(trace["x"], 5 + 2 * trace.time)
    assert_array_equal(trace["der(x)"], trace["u"])


@pytest.mark.parametrize("confirm", [False, True])
def test_delays_clocks_and_algebraic_outputs(line_simulator, confirm):
    outcome = line_simulator.run(
        Stimulus(inputs=create_step_input((0, 1), (1.3, 2))), confirm, refine=False
    )
    assert outcome.status is Status.OK
    trace, time = outcome.trace, outcome.trace.time

    def x(time):
        return np.maximum(time, 0) + np.maximum(time - 1.3, 0)

    assert_allclose(trace["square"], x(time) ** 2, atol=1e-9)
    assert_allclose(trace["late"], x(time - 0.25), atol=1e-9)
    assert_allclose(trace["outlet"], x(time - 0.5), atol=1e-6)
    assert_array_equal(trace["held"], trace["u"])
    assert_array_equal(trace["high"], trace["u"] > 1.5)
    assert_array_equal(trace["begun"], time >= 0.5)
    assert len(trace.events.time) >= 3000


@pytest.mark.parametrize(
    ("parameters", "statuses", "expected_message"),
    [
        ({"limit": 1.0055}, {Status.FAILED}, "x passed its limit"),
        ({"divisor": 1.0055}, {Status.FAILED}, "ivision by zero"),
        ({"finish": 1.0055}, {Status.TERMINATED, Status.CRASHED}, "At 1.0055 s"),
    ],
)
def test_assertion_division_by_zero_and_terminate_stop_simulation(
    line_simulator, parameters, statuses, expected_message
):
    outcome = line_simulator.run(Stimulus(inputs=create_step_input((0, 1)), parameters=parameters))
    assert outcome.status in statuses and expected_message in outcome.message
    assert_allclose(outcome.trace["x"], np.arange(101) / 100)
    assert line_simulator.run(Stimulus()).status is Status.OK


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model M\n Real x\nequation x = 1; end M;", r"Bad\.mo:3.*SEMICOLON"),
        ("model M Real x; equation x = speeed; end M;", "speeed not found"),
        ("model M NoSuchLibrary.Part part; end M;", "NoSuchLibrary.Part not found"),
        ("model A end A; model B end B;", r"several models \(A, B\)"),
        ("package P end P;", "no model"),
    ],
)
def test_compiler_errors_are_reported(tmp_path, text, message):
    (tmp_path / "Bad.mo").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_model(tmp_path / "Bad.mo")


def test_class_name_with_script_commands_is_rejected(source):
    with pytest.raises(UsageError, match="not a class name"):
        load_model(source, "Line); exit(7")


@pytest.mark.parametrize(("machine", "message"), [("x86_64", "forbids"), ("arm64", "no build")])
def test_missing_compiler_raises_if_offline_or_platform_is_unsupported(
    monkeypatch, tmp_path, machine, message
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.delenv("OPENMODELICAHOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("FMU_FALSIFY_CACHE", str(tmp_path))
    monkeypatch.setenv("FMU_FALSIFY_OFFLINE", "1")
    with pytest.raises(UsageError, match=f"{message}.*openmodelica.org"):
        find_compiler()


def test_compiler_on_path_takes_precedence(monkeypatch, tmp_path):
    installed = find_compiler().executable
    monkeypatch.setenv("FMU_FALSIFY_CACHE", str(tmp_path))
    monkeypatch.setenv("FMU_FALSIFY_OFFLINE", "1")
    monkeypatch.setenv("PATH", str(installed.parent))
    assert find_compiler().executable == installed
