"""Systems through problem files and commands, with the examples of docs/systems."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from fmus import plants
from fmus.model import load_system
from fmus.simulator import Settings, Simulator
from harness import Problem
from specs.errors import UsageError
from tests.fmu_builder import build_fmu, declare_input, declare_output, read_columns
from tests.fmus.systems.stimuli import create_stimulus

EXAMPLE = plants.find_problem_file("governed-drive")
PAGE = (Path(__file__).parents[3] / "docs/systems/README.md").read_text(encoding="utf-8")


@pytest.fixture
def sources(change_to_tmp_path):
    for name in ("Drive.mo", "Governor.mo"):
        shutil.copy(EXAMPLE.with_name(name), name)


def test_bundled_system_agrees_with_its_equations():
    def compute_derivatives(_, state):
        speed, applied, integral = state
        torque = np.clip(2 * (100 - speed) + integral, 0, 40)
        return (applied - 20 - 0.1 * speed) / 1.5, (torque - applied) / 0.3, 100 - speed

    problem = Problem.load("governed-drive")
    with Simulator(problem.model, problem.get_settings(internals=True)) as simulator:
        trace = simulator.run(create_stimulus({"control.target": 100, "drive.load": 20})).trace
    expected = solve_ivp(
        compute_derivatives, (0, 30), (60, 6, 6), t_eval=trace.time, rtol=1e-11, atol=1e-11
    ).y
    assert trace.states == ("drive.speed", "drive.applied", "control.integral")
    assert trace["control.torque"].max() == 40
    assert_allclose([trace[name] for name in trace.states], expected, atol=1e-5)


def test_counterexample_is_found_in_parallel_and_replayed(cli):
    arguments = "--method", "corners", "--budget", 400, "--jobs", 2, "--json", "result.json"
    assert cli("run", "governed-drive", *arguments)[0] == 1
    (requirement,) = json.loads(Path("result.json").read_text())["requirements"]
    (command,) = requirement["replay"]
    status, output = cli(*shlex.split(command)[1:])
    assert status == 0 and "overspeed: violated" in output
    columns = read_columns("replay.csv")
    assert 190 - columns["drive.speed"].max() == pytest.approx(requirement["robustness"])
    assert "control.torque" in columns
    assert cli("report", "falsify-data", "--output", "report.html")[0] == 0


def test_init_proposes_connections(cli, sources):
    assert cli("init", "Drive.mo", "Governor.mo")[0] == 0
    path = Path("system.toml")
    path.write_text(path.read_text().replace('first = "FILL IN"', 'r = "always Drive.speed < 1"'))
    model = Problem.load(path).model
    connections = {connection.target: connection.source for connection in model.connections}
    assert connections == {"Drive.torque": "Governor.torque", "Governor.speed": "Drive.speed"}
    assert cli("init", "Governor.mo", "Governor.mo", "--output", "twice.toml")[0] == 0
    assert '\n"Governor_2.target" = "Governor.target"' in Path("twice.toml").read_text()


@pytest.mark.parametrize(("limit", "expected_status"), [(40, 0), (45, 1)])
def test_back_to_back_example(cli, sources, limit, expected_status):
    build_fmu(
        "Generated.fmu",
        {"target": declare_input(0), "speed": declare_input(0), "torque": declare_output(0)},
        flags='canHandleVariableCommunicationStepSize="false"',
        experiment='stepSize="0.01"',
        step=f"""spare[0] += h * (target - speed);
            torque = fmin(fmax(2 * (target - speed) + 6 + spare[0], 0), {limit});""",
    )
    name, text = re.search(r'```toml title="(.*?)"\n(.*?)```', PAGE, re.S).groups()
    Path(name).write_text(text)
    assert cli("run", name, "--method", "random", "--budget", 20)[0] == expected_status


def test_python_example(sources, capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    assert "('control.torque', 'drive.torque')" in capsys.readouterr().out


def test_coupling_error_is_not_a_counterexample(cli):
    variables = {"u": declare_input(0), "y": declare_output(1)}
    build_fmu("Decay.fmu", variables, step="y += h * u;")
    Path("p.toml").write_text(
        """[model]\nstop_time = 1\nstep = 0.1\nparts = { a = "Decay.fmu" }
        connections = { "a.u" = { source = "a.y", factor = -15 } }
        [requirements]\npositive = "always (a.y > -0.1)" """
    )
    assert "positive: violated" in cli("simulate", "p.toml", "--output", "coarse.csv")[1]
    assert cli("run", "p.toml", "--method", "random", "--budget", 5)[0] == 0


def test_package_directory_uses_libraries_and_keeps_delay_lines_intact():
    """Also checks that a part sees the edges of a discrete input. The build takes ten seconds."""
    files = {
        "lib/Data/package.mo": "package Data constant Real lag = 0.25; end Data;",
        "Lines/package.mo": "package Lines end Lines;",
        "Lines/Pipe.mo": """within Lines; model Pipe
            input Real u; input Boolean trigger;
            output Real y = delay(u, Data.lag), x(start = 0, fixed = true), clock = time;
            output Boolean high = sin(10 * time) > 0.5;
            output Integer count(start = 0, fixed = true);
            equation der(x) = u; when trigger then count = pre(count) + 1; end when;
            end Pipe;""",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("p.toml").write_text(
        """[model]\nstop_time = 2\nsample_interval = 0.01\nlibraries = ["lib/Data"]
        [model.parts]
        a = { file = "Lines", class = "Lines.Pipe" }\nb = { file = "Lines", class = "Lines.Pipe" }
        [model.connections]
        "a.u" = "a.clock"\n"b.u" = "a.y"\n"b.trigger" = "a.high"
        """
    )
    problem = Problem.load("p.toml")
    with Simulator(problem.model, Settings(2, 0.01)) as simulator:
        trace = simulator.run(create_stimulus()).trace
    assert trace["b.count"][-1] == 4
    assert_allclose(trace["b.y"], np.maximum(trace.time - 0.5, 0), atol=1e-4)
    assert_allclose(trace["b.x"], np.maximum(trace.time - 0.25, 0) ** 2 / 2, atol=1e-6)
    exported = problem.model.parts[0].model.file
    system = load_system({"a": exported, "b": exported}, {"b.u": "a.y"})
    assert system.interfaces[0] == "mixed" and "'a' has a delay" in system.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "file is missing"),
        ('file = "A.fmu"\nparts = { a = "A.fmu" }', "parts and connections replace file"),
        ('parts = { a = { fiel = "A.fmu" } }', "no key 'fiel'. Did you mean 'file'"),
        ('parts = { a = "A.fmu" }', "part 'a': There is no model file"),
        ('file = "p.toml"\nstep = 0.1', "step applies only to a system"),
        ('parts = { a = "A.fmu" }\n[model.connections]\na.u = "a.y"', 'in quotes: "a.u"'),
        ('[model.connections]\n"a.u" = "a.y"\n"a.u" = "a.z"\n', '"a.u" is given twice'),
    ],
)
def test_invalid_model_section_is_refused(text, message):
    Path("p.toml").write_text(f"[model]\nstop_time = 1\n{text}")
    with pytest.raises(UsageError, match=message):
        Problem.load("p.toml")
