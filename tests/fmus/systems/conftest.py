"""Strict test FMUs to use as parts. Each test fails if one of them sees an illegal call."""

import re
from functools import cache

import pytest

from fmus.model import load_system
from fmus.simulator import Settings, Simulator
from tests.fmu_builder import (
    declare_derivative,
    declare_input,
    declare_output,
    declare_parameter,
)
from tests.fmus.strict_fmu import build_strict_fmu
from tests.fmus.systems.stimuli import create_stimulus

FIXED_STEP = 'canHandleVariableCommunicationStepSize="false"'
ONCE = 'canBeInstantiatedOnlyOncePerProcess="true"'
BLOCK = {
    "u": declare_input(0),
    "r": declare_input(0),
    "k": declare_parameter(1),
    "y": declare_output(),
}
STATE = BLOCK | {"y": declare_output(0), "rate": declare_derivative("y")}
SWITCH = {
    "b": declare_input(0, "Boolean"),
    "n": declare_input(0, "Integer"),
    "flag": declare_output(type="Boolean"),
    "count": declare_output(type="Integer"),
}
FAULTS = """if (t >= 0.5) {
    if (k == 1) { say(ERROR, "too hot"); return ERROR; }
    if (k == 2) abort();
    if (k == 3) y = rate = NAN;
    if (k == 4) for (;;) {}
}"""
# By name: the variables, the direct dependencies of y, and the arguments of build_fmu.
PARTS = {
    "gain": (BLOCK, "u r", {"on_get": "y = k * u + r;"}),
    "cubic": (BLOCK, "u r", {"on_get": "y = r - u * u * u;"}),
    "integrator": (STATE, "", {"rates": "rate = k * u;", "step": "y += h * k * u;"}),
    "clock": (BLOCK, "", {"on_get": "y = t;"}),
    "sampler": (
        BLOCK | {"y": declare_output(0, variability="discrete")},
        "u",
        {"event": "if (t >= spare[0] * k) y = u, spare[0]++; next = spare[0] * k;"},
    ),
    "delay": (
        BLOCK | {"y": declare_output(0)},
        "",
        {
            "step": "if (h != 0.25) return ERROR; y = u;",
            "flags": f"{FIXED_STEP} {ONCE}",
            "experiment": 'stepSize="0.25"',
        },
    ),
    "switch": (SWITCH, None, {"on_get": "flag = !b; count = n + 1;"}),
    "faulty": (STATE, "", {"rates": FAULTS, "step": FAULTS}),
}


@pytest.fixture(autouse=True)
def require_legal_calls(tmp_path, monkeypatch):
    notes = tmp_path / "notes"
    monkeypatch.setenv("FMU_NOTES", str(notes))
    yield
    assert not notes.exists(), notes.read_text()


@pytest.fixture(scope="session")
def build_part(tmp_path_factory):
    """``build_part(name, kind)`` returns the path of the FMU that ``PARTS`` describes."""

    @cache
    def build_cached_part(name, kind="me", version=2, is_declared=True):
        variables, dependencies, arguments = PARTS[name]
        path = tmp_path_factory.mktemp("part") / f"{name}.fmu"
        if version == 1:
            variables = {key: v for key, v in variables.items() if key in ("u", "r", "y")}
            arguments = {"on_get": "y = 2 * u + r;"}

        def declare_dependencies(xml):
            if dependencies is None or not is_declared:
                return xml
            indices = [str([*variables].index(n) + (version == 2)) for n in dependencies.split()]
            output = r'(<Outputs><Unknown index="\d+"|<Output valueReference="\d+")'
            return re.sub(output, rf'\1 dependencies="{" ".join(indices)}"', xml)

        return build_strict_fmu(
            path,
            variables,
            kind=kind,
            version=version,
            transform_xml=declare_dependencies,
            **arguments,
        )

    return build_cached_part


@pytest.fixture
def simulate():
    """Simulates a model, or parts with their connections, once over 1 s."""

    def simulate_once(model, connections=None, inputs=None, parameters=None, step=None, **settings):
        if isinstance(model, dict):
            model = load_system(model, connections or {}, step=step)
        with Simulator(model, Settings(1, **{"sample_interval": 0.05} | settings)) as simulator:
            return simulator.run(create_stimulus(inputs, parameters))

    return simulate_once
