import numpy as np
import pytest

from fmus.function import function_model
from harness import Problem
from harness.cli import main


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tank():
    """Creates problems on a level that is the integral of its inflow: at most 4 * gain."""

    def create_problem(requirements=None, *, leak=0.0, fault=None, starts=None, **keys):
        def tank(time, inputs, parameters):
            if starts:
                with open(starts, "a") as file:  # noqa: PTH123
                    file.write("x")
            flow = inputs["flow"]
            level = np.append(0, np.cumsum((parameters["gain"] * flow - leak)[:-1] * np.diff(time)))
            return {"level": fault(level, flow) if fault else level}

        model = function_model(tank, inputs=["flow"], outputs=["level"], parameters={"gain": 1})
        defaults = {
            "stop_time": 4,
            "sample_interval": 0.1,
            "inputs": {"flow": {"range": [0, 1], "segments": 4}},
        }
        requirements = requirements or {"low": "always (level < 3)"}
        return Problem.of(model, requirements=requirements, **defaults | keys)

    return create_problem


@pytest.fixture
def cli(capsys):
    """Runs a command, and returns its status and output."""

    def run_command(*arguments):
        status = main([*map(str, arguments)])
        output = capsys.readouterr()
        return status, output.out + output.err

    return run_command
