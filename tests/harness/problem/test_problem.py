import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest

from fmus import plants
from fmus.loading.variables import Variable
from fmus.model import Model
from harness import Problem
from harness.problem.problem_file import ProblemFile
from harness.problem.template import format_problem_template
from specs.errors import UsageError

CARS = plants.find_problem_file("chasing-cars").with_name("ChasingCars.mo").as_posix()
VALID_TEXT = f"""\
[model]
file = '{CARS}'  # Größe
stop_time = 10
sample_interval = 0.1
[inputs]
throttle = {{ range = [0, 1], segments = 2 }}
brake = 0
[definitions]
limit = 40
[requirements]
gap = "always[0,10] (y5 - y4 <= limit)"
"""

INVALID_EDITS = [
    ("stop_time", "stoptime", r"\[model\]: There is no key 'stoptime'. Did you mean 'stop_time'"),
    ("stop_time = 10", "", r"\[model\]: stop_time is missing"),
    ("stop_time = 10", "stop_time = -1", r"\[model\] stop_time: should be greater than 0"),
    ("stop_time = 10", "stop_time = true", r"\[model\] stop_time: should be a valid number"),
    ("stop_time = 10", "stop_time = 1,5", r"line 3"),
    ("stop_time = 10", "stop_time = 10\nobserve = 'out'", r"observe: .*'all' or 'outputs'"),
    ("0.1", "1e-12", r"\[model\]: .*Raise sample_interval"),
    (f"'{CARS}'", r'"C:\Users\cars.fmu"', "single quotes"),
    (CARS, "Gone.fmu", r"\[model\] file: There is no model file .*Gone.fmu"),
    ("[inputs]", "[input]", "no section 'input'. Did you mean 'inputs'"),
    ("throttle", "throtle", r"\[inputs\]: .*Did you mean 'throttle'"),
    ("segments", "segmnts", r"\[inputs\] throttle: .*Did you mean 'segments'"),
    ("[0, 1]", "[1, 0]", r"\[inputs\] throttle: the range is descending"),
    ("[0, 1]", "[1]", r"\[inputs\] throttle.range: .*two numbers"),
    ("[0, 1]", '["FILL IN", 1]', r'\[inputs\] throttle.range: replace "FILL IN"'),
    ("brake = 0", "bus.brake = 0", 'in quotes: "bus.brake"'),
    ("limit = 40", "limit = [40]", r"\[definitions\] limit: give a number"),
    ("limit = 40", "limit = 40\ny4 = 1", r"\[definitions\] y4: the model has"),
    ("y5 - y4", "y5 - yy4", r"\[requirements\] gap: .*Did you mean 'y4'"),
    ("<= limit)", "<= )", r"\[requirements\] gap: .*olumn"),
    ("always[0,10]", "eventually[0,20]", "gap cannot be violated before 20 s"),
    ("always[0,10]", "always[0.01,0.02]", r"\[requirements\] gap: .*holds no sample"),
    ("[req", "[structure]\ncomponents = [{ states = ['vv1'] }]\n[req", r"\[structure\]: .*'v1'"),
    ("[req", "[structure]\ncomponent = []\n[req", "Did you mean 'components'"),
    ("[req", "[assumptions]\ncalm = 'always (y1 < 1)'\n[req", "calm"),
]


@pytest.mark.parametrize(("old", "new", "expected_message"), INVALID_EDITS)
def test_invalid_file_gives_one_line_with_location_and_remedy(old, new, expected_message):
    Path("cars.toml").write_text(VALID_TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(UsageError, match=f"^cars.toml: .*{expected_message}") as error:
        Problem.load("cars.toml")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_give_the_same_problem(encoding, newline):
    Path("clean.toml").write_text(VALID_TEXT, encoding="utf-8")
    Path("windows.toml").write_text(VALID_TEXT, encoding=encoding, newline=newline)
    assert Problem.load("windows.toml").fingerprint == Problem.load("clean.toml").fingerprint


def test_random_value_at_any_key_is_accepted_or_raises_usage_error():
    rng = np.random.default_rng(0)
    values = [[], {}, "x", 1, -1.5, True, float("nan"), [1, 2], [[1]], {"a": {"b": 1}}, [{"a": 1}]]
    refused_count = 0
    for _ in range(400):
        table = sections = tomllib.loads(VALID_TEXT) | {
            "structure": {"components": []},
            "parameters": {"p": 1},
        }
        while isinstance(table[key := str(rng.choice(list(table)))], dict) and rng.random() < 0.8:
            table = table[key]
        table[key] = values[rng.integers(len(values))]
        try:
            ProblemFile.of(sections)
        except UsageError:
            refused_count += 1
    assert refused_count > 200


def test_misspelled_bundled_problem_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'chasing-cars'"):
        Problem.load("chasing_car")


def test_problem_is_picklable(tank):
    problem = tank(assumptions={"gentle": "always (flow <= 0.5)"})
    problem.space.repair_point(np.ones(4))
    copy = pickle.loads(pickle.dumps(problem))
    assert copy.fingerprint == problem.fingerprint
    assert copy.space.repair_point(np.ones(4)).max() <= 0.5


def test_template_escapes_names_and_uses_only_declared_ranges():
    variables = (
        Variable(name='bus."a"[1]', causality="input", minimum=0, maximum=2, unit="m\nx = 1"),
        Variable(name="half", causality="input", minimum=0, maximum=1.7976931348623157e308),
        Variable(name="on", causality="input", type="boolean"),
        Variable(name="gear", causality="input", type="enumeration", items=(("P", 1), ("D", 4))),
        Variable(name="y\n[z]", causality="output", description="\x1b[31m"),
    )
    model = Model(path=Path("m.fmu"), name="m", identity="", variables=variables, interfaces=("x",))
    sections = tomllib.loads(format_problem_template(model, "m.fmu"))
    assert sections["model"] == {"file": "m.fmu", "stop_time": "FILL IN"}
    assert {
        name: entry.get("range") or entry["values"] for name, entry in sections["inputs"].items()
    } == {
        'bus."a"[1]': [0, 2],
        "half": [0, "FILL IN"],
        "on": [0, 1],
        "gear": [1, 4],
    }
    assert list(sections) == ["model", "inputs", "parameters", "requirements"]
