import pickle

import numpy as np
import pytest

from specs import parse
from specs.errors import UsageError
from specs.inputs.space import InputSpace
from specs.io.tables import read_stimulus, write_stimulus
from specs.stimulus import Stimulus, Waveform
from specs.stl.monitor import Verdict

TIME = np.arange(3001) / 100
PEDAL = {"range": [0, 100], "segments": 20}
SWITCH = {"values": [False, True], "segments": 20}
ENTRIES = [
    {"range": [-1, 0.3], "segments": 7},
    {"range": [2, 5], "switch_times": [1, 12.5]},
    {"range": [2, 5], "segments": 4, "switch_times": "searched", "min_hold": 3},
    {"range": [2, 5], "segments": 4, "shape": "linear"},
    {"range": [2, 5], "segments": 4, "shape": "smooth", "max_rate": 0.1},
    {"range": [2, 5], "segments": 4, "shape": "linear", "switch_times": "searched", "max_rate": 1},
    {"range": [2, 5], "segments": 4, "shape": "smooth", "switch_times": "searched"},
    {"range": [0, 9], "segments": 10, "integer": True, "max_rate": 1},
    {"values": [0.5, 8, 2], "segments": 6, "max_rate": 0.5},
    {"range": [3, 3], "segments": 2},
    SWITCH,
]


def generate_points(space, count=20):
    rng = np.random.default_rng(0)
    return [space.repair_point(point) for point in rng.uniform(-0.2, 1.2, (count, space.dimension))]


@pytest.mark.parametrize("entry", ENTRIES)
def test_point_round_trips_through_stimulus_and_file(entry, tmp_path):
    space = InputSpace({"u": entry, "on": True}, {"m": {"range": [1, 2]}, "k": 3}, stop_time=30)
    low, high = space.bounds["u"]
    for point in generate_points(space):
        assert space.repair_point(point) == pytest.approx(point, abs=1e-12)
        stimulus, samples = space.decode_point(point), space.sample_signals(point, TIME)
        waveform = stimulus.inputs["u"]
        assert samples[:, 0] == pytest.approx(waveform.evaluate_at(TIME), abs=1e-9)
        assert (samples[:, 1:] == [1, stimulus.parameters["m"], 3]).all()
        assert low <= waveform.values.min() <= waveform.values.max() <= high
        rates = np.abs(np.diff(waveform.values) / np.diff(waveform.times))
        assert rates.max() <= entry.get("max_rate", np.inf) * (1 + 1e-9)
        assert set(waveform.values) <= set(entry.get("values", waveform.values))
        assert not entry.get("integer") or not (waveform.values % 1).any()
        assert np.diff([*waveform.times, 30]).min() >= entry.get("min_hold", 0) - 1e-9
        assert space.sample_signals(space.encode_stimulus(stimulus), TIME) == pytest.approx(
            samples, abs=1e-7
        )
        write_stimulus(tmp_path / "in.csv", stimulus)
        replayed = read_stimulus(tmp_path / "in.csv", space.parameter_names)
        assert replayed.inputs["u"].evaluate_at(TIME) == pytest.approx(
            waveform.evaluate_at(TIME), abs=1e-12
        )
        assert replayed.parameters == stimulus.parameters


@pytest.mark.parametrize("entry", ENTRIES[:7])
def test_pullback_matches_finite_differences(entry):
    space = InputSpace({"u": entry}, {"m": {"range": [1, 2]}}, stop_time=30)
    point = np.arange(1, space.dimension + 1) * 0.37 % 1
    weights = np.column_stack([np.sin(TIME / 7) + 2, np.cos(TIME)])
    changes = [
        (space.sample_signals(point + step, TIME) - space.sample_signals(point - step, TIME)) / 0.04
        for step in 0.02 * np.eye(space.dimension)
    ]
    expected = [(change * weights).sum() for change in changes]
    tolerance = 0.02 * np.abs(expected).max() if entry.get("switch_times") == "searched" else 1e-6
    assert space.pull_back_gradient(point, TIME, weights) == pytest.approx(expected, abs=tolerance)


def test_pickle_omits_the_interpolation_cache():
    space = InputSpace({"u": PEDAL}, stop_time=30)
    space.sample_signals(np.zeros(space.dimension), TIME)
    assert len(pickle.dumps(space)) < TIME.nbytes


def test_summary_has_one_value_for_each_segment():
    space = InputSpace({"u": {"range": [0, 2], "segments": 3}, "on": True}, stop_time=15)
    assert space.summarize_stimulus(space.decode_point(np.array([1, 0.5, 0.5]))) == {
        "u": {"times": [0, 5, 10], "values": [2, 1, 1]},
        "on": {"times": [0], "values": [1]},
    }


@pytest.mark.parametrize(
    ("times", "values", "mass", "is_admissible"),
    [
        ([0, 5], [0, 1], 3, True),
        ([0], [1], 3, True),
        ([0, 4], [0, 1], 3, False),
        ([0, 5], [2, 2.5], 3, False),
        ([0, 5], [0, 2], 3, False),
        ([0, 5], [0, 1], 4, False),
        ([0, 5], [0.5, 0.25], 3, False),
    ],
)
def test_encode_returns_a_point_only_for_an_admissible_stimulus(times, values, mass, is_admissible):
    entry = {"range": [0, 2], "segments": 2, "max_rate": 0.2}
    space = InputSpace({"u": entry}, {"m": 3}, {"late": "always[5,10] u > 0.4"}, stop_time=10)
    waveform = Waveform(times=np.array(times, float), values=np.array(values, float))
    point = space.encode_stimulus(Stimulus(inputs={"u": waveform}, parameters={"m": mass}))
    assert (point is not None) == is_admissible


def test_discrete_values_are_equally_likely():
    space = InputSpace(parameters={"n": {"range": [0.5, 3]}}, stop_time=1, integer_names=["n"])
    values = [
        space.decode_point([coordinate]).parameters["n"]
        for coordinate in (np.arange(30) + 0.5) / 30
    ]
    assert [values.count(value) for value in (1, 2, 3)] == [10, 10, 10]


def test_fixed_signal_is_read_from_a_file(tmp_path):
    (tmp_path / "road.csv").write_text("Time;slope\n0;0\n10;2,5\n")
    entry = {"file": "road.csv", "column": "slope", "shape": "linear"}
    space = pickle.loads(
        pickle.dumps(InputSpace({"u": entry}, stop_time=20, base_directory=tmp_path))
    )
    assert space.sample_signals(np.empty(0), np.array([4.0, 15.0])).tolist() == [[1], [2.5]]


@pytest.mark.parametrize(
    ("a", "b", "text"),
    [
        (PEDAL, PEDAL, "always not (a > 0 and b > 0)"),
        (PEDAL, PEDAL, "always (a == 0 or b == 0)"),
        (PEDAL, {**PEDAL, "segments": 7}, "always (a > 5 -> b < 5)"),
        (PEDAL, PEDAL, "always a + b <= 120 and eventually a > 99"),
        (PEDAL, PEDAL, "always (b > 20 -> always[0.7,4] a < 10)"),
        ({**PEDAL, "max_rate": 20}, PEDAL, "always not (a > 0 and b > 0)"),
        ({**PEDAL, "switch_times": "searched"}, PEDAL, "always not (a > 0 and b > 0)"),
        ({**PEDAL, "shape": "linear"}, {**PEDAL, "shape": "smooth"}, "always (a <= 0 or b <= 0)"),
        (SWITCH, SWITCH, "always not (a and b)"),
        (SWITCH, SWITCH, "always (a or b)"),
    ],
)
def test_repair_satisfies_assumptions_and_preserves_diversity(a, b, text):
    space = InputSpace({"a": a, "b": b}, assumptions={"pedals": text}, stop_time=30)
    repaired = generate_points(space)
    for point in repaired:
        stimulus = space.decode_point(point)
        trace = {name: waveform.evaluate_at(TIME) for name, waveform in stimulus.inputs.items()}
        assert parse(text).judge({"time": TIME, **trace}).verdict is not Verdict.VIOLATED
        assert space.repair_point(point) == pytest.approx(point, abs=1e-12)
        assert space.encode_stimulus(stimulus) is not None
    for value_slice in space.value_slices.values():
        assert np.std(repaired, axis=0)[value_slice].mean() > 0.1


def test_repair_zeroes_only_the_smaller_of_two_exclusive_inputs():
    pedals = {"never": "always not (a > 0 and b > 0)"}
    space = InputSpace({"a": PEDAL, "b": PEDAL}, assumptions=pedals, stop_time=30)
    requested = np.random.default_rng(0).random((2, 20))
    expected = np.where(requested == requested.max(axis=0), requested, 0)
    assert space.repair_point(requested.ravel()).tolist() == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("entry", "assumption", "message"),
    [
        ({"range": [2, 1]}, None, "inputs.u: the range is descending"),
        ({"range": [0, np.inf]}, None, "inputs.u.range: .*finite"),
        ([0, 1], None, "range = "),
        ({"segments": 3}, None, "exactly one of"),
        ({"range": [0, 1], "segments": 10**9}, None, "inputs.u.segments: .*10000"),
        ({"values": [0, 1], "shape": "linear"}, None, "need shape .constant."),
        ({"range": [0, 1], "switch_times": [40]}, None, "not before stop_time"),
        ({**PEDAL, "switch_times": "searched", "min_hold": 2}, None, "do not fit"),
        ({"file": "absent.csv"}, None, "absent.csv: cannot be read"),
        (PEDAL, "always speed < 3", "assumptions.a: .*'speed'"),
        (PEDAL, "u < 3", "time 0 only"),
        (PEDAL, "always u > 200", "no input was found"),
    ],
)
def test_invalid_entry_or_assumption_raises_usage_error(entry, assumption, message):
    with pytest.raises(UsageError, match=message):
        InputSpace({"u": entry}, assumptions=assumption and {"a": assumption}, stop_time=30)
