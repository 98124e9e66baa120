import numpy as np
import pytest

from harness.problem.problem_file import ProblemFile
from specs.errors import UsageError
from specs.inputs.space import InputSpace
from specs.io.tables import read_stimulus, write_stimulus

TIME = np.arange(3001) / 100
STEP = {"time": [0, 30], "size": [-2, 3]}
TRANSIENT = {**STEP, "duration": [0.5, 12]}
SINE = {**STEP, "frequency": [0.05, 2]}
PATTERNS = [{"step": STEP}, {"pulse": TRANSIENT}, {"ramp": TRANSIENT}, {"sine": SINE}]
DISTURBANCES = [
    {"disturbance": {"range": [-1, 2], "segments": 5, **keys}}
    for keys in (
        {},
        {"shape": "smooth", "max_rate": 0.3},
        {"switch_times": "searched"},
        {"switch_times": "searched", "shape": "linear"},
    )
]
FIXED_BASES = [{"value": 300}, {"file": "cycle.csv"}, {"file": "cycle.csv", "shape": "linear"}]
ENTRIES = [
    *({**base, **addend} for base in FIXED_BASES for addend in PATTERNS + DISTURBANCES),
    *({"range": [1, 4], **addend} for addend in PATTERNS),
    {"values": [1, 4], "integer": True, "pulse": TRANSIENT},
]


@pytest.fixture
def create_space(tmp_path):
    values = np.random.default_rng(0).integers(0, 9, 41)
    rows = "".join(f"{time},{value}\n" for time, value in enumerate(values))
    (tmp_path / "cycle.csv").write_text(f"time,u\n{rows}")
    return lambda entry, **keys: InputSpace(
        {"u": entry}, stop_time=30, base_directory=tmp_path, **keys
    )


@pytest.mark.parametrize(
    ("addend", "expected"),
    [
        ({"step": {"time": 4, "size": 2}}, 2.0 * (TIME >= 4)),
        ({"pulse": {"time": 4, "size": 2, "duration": 3}}, 2.0 * ((TIME >= 4) & (TIME < 7))),
        ({"ramp": {"time": 4, "size": 2, "duration": 8}}, np.clip((TIME - 4) / 4, 0, 2)),
        (
            {"sine": {"time": 4, "size": 2, "frequency": 0.3}},
            2 * np.sin(0.6 * np.pi * np.maximum(TIME - 4, 0)),
        ),
        ({"disturbance": {"range": [2, 2]}}, 2),
    ],
)
@pytest.mark.parametrize("base", FIXED_BASES)
def test_addend_matches_its_definition(create_space, base, addend, expected):
    space = create_space({**base, **addend})
    waveform = space.decode_point(np.zeros(space.dimension)).inputs["u"]
    base_values = create_space(base).fixed_waveforms["u"].evaluate_at(TIME)
    tolerance = 0.01 if "sine" in addend else 1e-9
    assert waveform.evaluate_at(TIME) - base_values == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("entry", ENTRIES)
def test_point_round_trips_through_stimulus_and_file(create_space, entry, tmp_path):
    space, rng = create_space(entry), np.random.default_rng(1)
    low, high = space.bounds["u"]
    points = rng.uniform(-0.2, 1.2, (24, space.dimension))
    # Tenths put breakpoints within rounding error of the knots of the file, and give a size of 0.
    for point in map(space.repair_point, [*points[:12], *points[12:].round(1)]):
        stimulus, samples = space.decode_point(point), space.sample_signals(point, TIME)
        assert np.allclose(samples[:, 0], stimulus.inputs["u"].evaluate_at(TIME), 0, 1e-9)
        assert low - 1e-9 <= samples.min() <= samples.max() <= high + 1e-9
        assert not entry.get("integer") or not (samples % 1).any()
        write_stimulus(tmp_path / "in.csv", stimulus, 30)
        for variant in (stimulus, read_stimulus(tmp_path / "in.csv", ())):
            assert (encoded := space.encode_stimulus(variant)) is not None
            assert np.allclose(space.sample_signals(encoded, TIME), samples, 0, 1e-7)


@pytest.mark.parametrize("addend", [*PATTERNS, DISTURBANCES[0]])
def test_stimulus_outside_the_ranges_is_not_encoded(create_space, addend):
    wider = create_space({"value": 9, **addend})
    stimulus = wider.decode_point(np.full(wider.dimension, 0.6))
    assert create_space({"value": 1, **addend}).encode_stimulus(stimulus) is None


@pytest.mark.parametrize("addend", [*PATTERNS, DISTURBANCES[3]])
def test_pullback_matches_finite_differences(create_space, addend):
    space = create_space({**FIXED_BASES[2], **addend})
    point, weights = np.arange(1, space.dimension + 1) * 0.37 % 1, np.sin(TIME / 7)[:, None] + 2
    expected = [
        np.sum(
            weights
            * (space.sample_signals(point + step, TIME) - space.sample_signals(point - step, TIME))
        )
        / 0.01
        for step in 0.005 * np.eye(space.dimension)
    ]
    gradient = space.pull_back_gradient(point, TIME, weights)
    assert gradient == pytest.approx(expected, rel=0.1, abs=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("addend", [PATTERNS[1], PATTERNS[3], DISTURBANCES[0]])
def test_assumption_limits_the_sum(create_space, addend):
    space = create_space(
        {**FIXED_BASES[2], **addend}, assumptions={"a": "always (u >= 0)"}, sample_interval=0.01
    )
    for point in np.random.default_rng(0).random((5, space.dimension)):
        assert space.sample_signals(space.repair_point(point), TIME).min() >= -1e-9


def test_summary_names_the_settings(create_space):
    space = create_space({"value": 1, "pulse": {"time": [0, 10], "duration": 2, "size": [0, 4]}})
    assert space.summarize_stimulus(space.decode_point(np.array([0.3, 0.5])))["u"] == {
        "times": [0, 3, 5],
        "values": [1, 3, 1],
        "pulse": {"time": 3, "size": 2, "duration": 2},
    }


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"step": {"size": [2, 1]}}, r"u.step.size: the range is descending"),
        ({"step": {"size": [1, 2, 3]}}, r"u.step.size: write a number, or a range"),
        ({"step": {"size": 1, "tme": 1}}, r"u.step: .*'tme'.*'time'"),
        ({"pulse": {"size": 1}}, r"u.pulse: duration is missing"),
        ({"pulse": {"size": 1, "duration": [0, 1]}}, r"u.pulse.duration: .*greater than 0"),
        ({"step": {"size": 1, "time": [1, 31]}}, r"u.step: time reaches 31 s"),
        ({"step": STEP, "sine": SINE}, "step or sine, not both"),
        ({"range": [0, 1], "segments": 3, "step": STEP}, "remove segments"),
        ({"integer": True, "ramp": TRANSIENT}, "cannot follow a ramp"),
        ({"integer": True, "step": {"size": 0.5}}, "step.size needs them"),
        ({"sine": {"size": 1, "frequency": [1, 1e9]}}, "at most 10000 periods"),
        ({"sine": {"size": 1, "frequency": [1, 60]}}, "would alias"),
        ({"disturbance": {"value": 1}}, "has a range or values"),
        ({"disturbance": {"rnge": [0, 1]}}, r"u.disturbance: .*'range'"),
        ({"range": [0, 1], **DISTURBANCES[0]}, "added to a value or a file"),
        ({"integer": True, **DISTURBANCES[1]}, 'need shape "constant"'),
    ],
)
def test_invalid_addend_raises_usage_error(create_space, entry, message):
    with pytest.raises(UsageError, match=message):
        file = ProblemFile.of({"model": {"file": "a.fmu", "stop_time": 30}, "inputs": {"u": entry}})
        create_space(file.inputs["u"], sample_interval=0.01)
