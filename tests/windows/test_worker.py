"""Crashes of the model, and how its DLL finds other DLLs."""

import os
from pathlib import Path

import pytest

from fmus.model import load_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus
from tests.fmu_builder import build_fmu, compile_library, declare_output, declare_parameter

VARIABLES = {"fault": declare_parameter(0), "y": declare_output(0)}
CRASH = 'puts("about to crash"); *(volatile int *)0 = 0;'


def create_simulator(**options):
    return Simulator(load_model(build_fmu("M.fmu", VARIABLES, **options)), Settings(1, 0.5))


def test_crash_is_an_outcome_in_ctypes_calls_and_in_the_compiled_loop():
    """Wine reports the second crash on the terminal, as an unhandled page fault."""
    with create_simulator(
        initialise=f"if (fault == 1) {{ {CRASH} }}", step=f"if (fault == 2) {{ {CRASH} }}"
    ) as simulator:
        for fault in (1, 2):
            outcome = simulator.run(Stimulus(parameters={"fault": fault}))
            assert outcome.status is Status.CRASHED
            assert "(access violation)" in outcome.message and "about to crash" in outcome.message


def test_hang_times_out_with_a_partial_trace():
    model = load_model(build_fmu("M.fmu", VARIABLES, step="while (*(volatile double *)&t > 0.2);"))
    with Simulator(model, Settings(1, 0.5, timeout=5)) as simulator:
        outcome = simulator.run(Stimulus())
    assert (outcome.status, outcome.trace.time.tolist()) == (Status.TIMED_OUT, [0, 0.5])


def test_static_data_and_random_seed_are_reset_between_simulations():
    with create_simulator(shared="static int count;", step="y = rand() + ++count;") as simulator:
        first, second = (simulator.run(Stimulus()).trace["y"].tolist() for _ in range(2))
    assert first == second and first[1] != first[2]


def test_crash_on_freeing_every_instance_does_not_prevent_simulation():
    with create_simulator(destroy=CRASH) as simulator:
        assert simulator.run(Stimulus()).status is Status.OK


def test_dependencies_are_found_beside_the_binary_and_on_path(monkeypatch):
    Path("runtime").mkdir()
    paths = {name: Path("runtime", f"{name}.dll").absolute() for name in ("beside", "on_path")}
    for index, (name, path) in enumerate(paths.items()):
        code = f"int get_{name}(void) {{ return {10**index}; }}"
        path.write_bytes(compile_library(code, name=name))
    simulator = create_simulator(
        shared="void *LoadLibraryA(const char *); int get_beside(void), get_on_path(void);",
        step='y = get_beside() + get_on_path() + 100 * !!LoadLibraryA("late.dll");',
        link_options=paths.values(),
        files={
            "binaries/win64/beside.dll": paths["beside"].read_bytes(),
            "binaries/win64/late.dll": compile_library("int unused;", name="late"),
        },
    )
    paths["beside"].unlink()
    with pytest.raises(UsageError, match=r"M\.dll needs on_path\.dll, which must be"), simulator:
        pass
    monkeypatch.setenv("PATH", str(paths["on_path"].parent), prepend=os.pathsep)
    with simulator:
        assert simulator.run(Stimulus()).trace["y"][-1] == 111
