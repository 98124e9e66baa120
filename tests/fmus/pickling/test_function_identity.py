import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from fmus.function import function_model
from fmus.simulator import Settings, Simulator, Status
from specs.errors import UsageError
from specs.stimulus import Stimulus


@pytest.fixture
def load_project(tmp_path, monkeypatch):
    """Writes files, reimports ``plant``, and returns the model of ``plant.plant``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name in list(sys.modules):
            if name.partition(".")[0] in ("plant", "physics"):
                del sys.modules[name]

    def load(files):
        unload_modules()
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        importlib.invalidate_caches()
        return function_model(importlib.import_module("plant").plant, outputs=["y"])

    yield load
    unload_modules()


def format_plant(header, expression, statement="pass"):
    return f"{header}\ndef plant(*_):\n    {statement}\n    return {{'y': {expression}}}\n"


def simulate_outputs(model, count=1):
    with Simulator(model, Settings(1, 0.5)) as simulator:
        outcomes = [simulator.run(Stimulus()) for _ in range(count)]
    assert all(outcome.status is Status.OK for outcome in outcomes), outcomes[-1].message
    return [outcome.trace["y"][0] for outcome in outcomes]


CALLABLE_OBJECT = """
import dataclasses, enum, physics
class Mode(enum.Enum):
    ON = 1
@dataclasses.dataclass
class Base:
    mode: Mode = Mode.ON
    def get_gain(self): return physics.GAIN * self.mode.value
class Plant(Base):
    def __call__(self, *_: Undefined): return {'y': super().get_gain()}
plant = Plant()
"""
# In each project the output is the number that replaces "$".
PROJECTS = {
    "attribute": {
        "plant.py": format_plant("import physics", "getattr(physics, 'GA' + 'in'.upper())"),
        "physics.py": "import plant, threading\nGAIN = $\nUNUSED = threading.Lock()",
    },
    "lazy import": {
        "plant.py": format_plant("", "get_gain()", "from physics.gears import get_gain"),
        "physics/gears.py": "def get_gain():\n    from . import ratio\n    return ratio.GAIN",
        "physics/ratio.py": "GAIN = $",
    },
    "cached function": {
        "plant.py": format_plant("from physics import get_gain", "get_gain()"),
        "physics.py": "import functools\n@functools.cache\ndef get_gain(): return int('$')",
    },
    "callable object": {"plant.py": CALLABLE_OBJECT, "physics.py": "GAIN = $"},
    "partial": {
        "plant.py": "import functools, physics\nplant = functools.partial(physics.run, gain=$)",
        "physics.py": "import scipy.special\n"
        "def run(*_, gain): return {'y': gain * scipy.special.exp2(0)}",
    },
    "data file": {
        "plant.py": format_plant(
            "import numpy, pathlib\nTABLES = pathlib.Path(__file__).parent / 'tables'",
            "numpy.loadtxt(TABLES / 'gain.txt')",
        ),
        "tables/gain.txt": "$",
    },
}


def fill_project(name, gain):
    return {file: text.replace("$", str(gain)) for file, text in PROJECTS[name].items()}


@pytest.mark.parametrize("name", PROJECTS)
def test_identity_changes_with_dependencies(load_project, name):
    first, second, third = (load_project(fill_project(name, gain)) for gain in (3, 1, 3))
    assert first.identity == third.identity != second.identity
    assert first.identity_warning is None
    files = {Path(file).absolute() for file in PROJECTS[name] if file != "plant.py"}
    assert files <= {first.path, *first.source_files}
    for file in Path().rglob("*.py"):  # A worker must not depend on its own copy.
        file.write_text("raise SystemExit")
    assert simulate_outputs(third) == [3]


def test_identity_is_independent_of_process_directory_and_comments(tmp_path):
    script = (
        "from fmus.function import function_model\nfrom plant import plant\n"
        "print(function_model(plant, outputs=['y']).identity)"
    )
    source = CALLABLE_OBJECT + "plant.tags = {'a', 'b', 'c', 'd'}, object(), __file__"
    identities = set()
    for seed, comment in (("1", ""), ("2", '"""A docstring."""\r\n# A comment.\r\n')):
        directory = tmp_path / seed
        directory.mkdir()
        (directory / "plant.py").write_text(comment + source)
        (directory / "physics.py").write_text(comment + "GAIN = 2\nf = lambda x: x in {'a', 'b'}")
        environment = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", script]
        identities.add(subprocess.check_output(command, cwd=directory, env=environment))
    assert len(identities) == 1


def test_model_has_the_globals_and_environment_at_its_creation(load_project, monkeypatch):
    source = format_plant("import os\nGAIN = 1", "GAIN * float(os.environ.get('PLANT_SCALE', 1))")
    models = [load_project({"plant.py": source})]
    plant = sys.modules["plant"]
    plant.GAIN = 3
    models.append(function_model(plant.plant, outputs=["y"]))
    monkeypatch.setenv("PLANT_SCALE", "2")
    models.append(function_model(plant.plant, outputs=["y"]))
    plant.GAIN = 100
    assert len({model.identity for model in models}) == 3
    assert [simulate_outputs(model) for model in models[1:]] == [[3], [6]]


STATEFUL = """
import functools, itertools
calls = 0
class Counter: pass
@functools.cache
def get_list(): return []
def advance(default=[], counter=[0]):
    global calls
    calls += 1
    default.append(1)
    get_list().append(1)
    Counter.count = getattr(Counter, 'count', 0) + 1
    return len(default) + len(get_list()) + Counter.count
"""


@pytest.mark.parametrize("statement", ["import physics", "physics = __import__('physics')"])
def test_no_state_passes_between_simulations(load_project, statement):
    plant = format_plant("", "physics.advance() + physics.calls", statement)
    model = load_project({"plant.py": plant, "physics.py": STATEFUL})
    assert simulate_outputs(model, 3) == [4, 4, 4]


@pytest.mark.parametrize(
    ("header", "expression", "reason"),
    [
        ("import threading\nLOCK = threading.Lock()", "2 * LOCK.acquire(False)", "plant.LOCK"),
        ("N = 1", "float(open(f'gain{N}.txt').read())", "reads a file"),
        ("import subprocess", "float(subprocess.getoutput('echo 2'))", "subprocess"),
    ],
)
def test_unknown_identity_is_unique(load_project, header, expression, reason):
    files = {"plant.py": format_plant(header, expression), "gain1.txt": "2"}
    first, second = load_project(files), load_project(files)
    assert first.identity != second.identity and reason in first.identity_warning
    assert simulate_outputs(first, 2) == [2, 2]


@pytest.mark.parametrize(
    "statement",
    ["open(LOG, 'a').write('x')", "LOG.write_text('x')", "numpy.savetxt('log.txt', [1])"],
)
def test_output_file_is_not_a_dependency(load_project, statement):
    header = "import numpy, pathlib\nLOG = pathlib.Path('log.txt')"
    files = {"plant.py": format_plant(header, "1", statement)}
    assert load_project(files).identity == load_project(files | {"log.txt": "x"}).identity


def test_worker_rejects_different_data_file_or_package_version(load_project):
    model = load_project(fill_project("data file", 1))
    with pytest.raises(UsageError, match=r"version 0\.1 of numpy"):
        simulate_outputs(replace(model, package_versions={"numpy": "0.1"}))
    Path("tables/gain.txt").write_text("3")
    with pytest.raises(UsageError, match=r"gain\.txt is missing or has changed"):
        simulate_outputs(model)


def test_unpicklable_global_uses_modified_module_globals(load_project):
    header = (
        "import ctypes, functools\nGAIN = 1\nLIBRARY = ctypes.CDLL(None)\n"
        "@functools.singledispatch\ndef get_gain(value): return LIBRARY.abs(value * GAIN)"
    )
    load_project({"plant.py": format_plant(header, "get_gain(-1)")})
    sys.modules["plant"].GAIN = 3
    assert simulate_outputs(function_model(sys.modules["plant"].plant, outputs=["y"]), 2) == [3, 3]
