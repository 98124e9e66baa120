"""The formats beyond plain CSV."""

import gzip
import sys
import zipfile
from datetime import datetime, timedelta

import h5py
import numpy as np
import pytest
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatlabOpaque

from specs.errors import UsageError
from specs.io import encoding, series_reader
from specs.io.tables import read_stimulus, read_table, read_waveform, write_stimulus, write_table
from specs.stimulus import Stimulus, Waveform
from tests.specs.io.file_writers import (
    WRITERS,
    write_matlab_hdf5,
    write_mdf,
    write_modelica_result,
    write_workbook,
)

TIME = np.array([0, 0.1, 0.1, 0.3])
COLUMNS = {"time": TIME, "x": np.array([1.5, -2e-9, 0.1, 4]), "y": np.array([0.0, 0, 1, 1])}


def read_lists(path, *arguments):
    return {name: values.tolist() for name, values in read_table(path, *arguments).items()}


@pytest.fixture(params=["7", "7.3"])
def write_matlab(request, tmp_path):
    def convert_value(value):
        if isinstance(value, dict):
            return {name: convert_value(field) for name, field in value.items()}
        if isinstance(value, list):
            return np.array([(*e.values(),) for e in value], [(key, object) for key in value[0]])
        if isinstance(value, tuple):
            dtype = [(key, object) for key in ("_TypeSystem", "_Class", "_ObjectMetadata")]
            return MatlabOpaque(np.array([[("MCOS", value[0], np.ones((6, 1), "u4"))]], dtype))
        return value

    def write_file(**variables):
        path = tmp_path / "log.mat"
        if request.param == "7":
            savemat(path, convert_value(variables), oned_as="column")
        else:
            write_matlab_hdf5(path, variables)
        return path

    return write_file


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_table(tmp_path, name):
    WRITERS[name](path := tmp_path / name, COLUMNS)
    assert read_lists(path) == {key: values.tolist() for key, values in COLUMNS.items()}
    assert [*read_table(path, ["y"], optional_columns=["z"])] == ["time", "y"]
    assert read_waveform(path, "y").times.tolist() == [0, 0.1]
    assert read_stimulus(path).inputs["x"].values.tolist() == [1.5, 0.1, 4]
    with pytest.raises(UsageError, match=r"no column 'X'\. Did you mean 'x'"):
        read_table(path, ["X"])
    with pytest.raises(UsageError, match=r"(line|row|sample) \d: the parameter 'y' changes"):
        read_stimulus(path, ["y"])


@pytest.mark.parametrize("name", [*WRITERS][1:])
def test_missing_corrupt_and_unsorted_files_are_refused(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(UsageError, match="cannot be read"):
        read_table(path)
    WRITERS[name](path, COLUMNS | {"time": np.array([0, 2.0, 1, 3])})
    with pytest.raises(UsageError, match="time runs back from 2 to 1"):
        read_table(path)
    content = path.read_bytes()
    for corrupt_content in (b"", b"no table\n" * 30, content[: len(content) // 3]):
        path.write_bytes(corrupt_content)
        with pytest.raises(UsageError, match=name):
            read_table(path, ["x", "y"])


def test_size_limits_apply_to_the_uncompressed_data(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_BYTES", 10_000)
    monkeypatch.setattr(series_reader, "MAX_VALUES", 10)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"time\n" + b"0\n" * 10_000))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 20_000)
    savemat(tmp_path / "a.mat", COLUMNS)
    for name in ("a.csv.gz", "a.xlsx", "a.mat"):
        with pytest.raises(UsageError, match="Split or decimate"):
            read_table(tmp_path / name)
    assert len(read_table(tmp_path / "a.mat", ["x"]).time) == 4


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.mf4", "asammdf", "mdf"), ("a.xlsx", "python_calamine", "excel")],
)
def test_missing_library_names_its_extra(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(UsageError, match=rf"pip install .fmu-falsify\[{extra}\]"):
        read_table(tmp_path / name)


def test_single_precision_reads_as_its_shortest_decimal():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=20_000) * 10.0 ** rng.integers(-12, 6, 20_000)).astype("f4")
    values = np.append(values, np.array([0, 0.1, np.inf, np.nan, 1000, 2**24 - 1], "f4"))
    np.testing.assert_array_equal(
        series_reader.widen_floats(values), values.astype(str).astype(float)
    )


def test_modelica_result_has_aliases_signs_parameters_and_units(tmp_path):
    aliases = {"a[1, 2]": (2, -2), "minus_k": (1, -2), "t": (2, 3)}
    write_modelica_result(path := tmp_path / "a.mat", COLUMNS, {"k": 9.81}, aliases, "f4")
    assert read_lists(path, ["a[1,2]", "minus_k", "t"]) == {
        "time": TIME.tolist(),
        "a[1,2]": (-COLUMNS["x"]).tolist(),
        "minus_k": [-9.81] * 4,
        "t": [0, 0, 1, 1],
    }
    assert read_lists(path, ["k"]) == {"time": TIME.tolist(), "k": [9.81] * 4}
    with pytest.raises(UsageError, match="'minus_k' is in m, but the model's minus_k is in km"):
        read_table(path, ["minus_k"], units={"minus_k": "km"})


def test_matlab_arrays_are_split_into_elements(write_matlab):
    matrix = np.arange(8.0).reshape(4, 2)
    path = write_matlab(
        time_ms=1000 * TIME,
        yout=matrix,
        rows=matrix.T,
        cube=np.arange(16.0).reshape(2, 2, 4),
        car={"gain": 3.0},
        short=np.ones(3),
        note="text",
    )
    assert read_lists(path, ["yout[2]", "rows[2]", "cube[1,2]", "car.gain"]) == {
        "time": TIME.tolist(),
        "yout[2]": [1, 3, 5, 7],
        "rows[2]": [1, 3, 5, 7],
        "cube[1,2]": [4, 5, 6, 7],
        "car.gain": [3] * 4,
    }
    with pytest.raises(UsageError, match="The 3x1 array short fits no time vector"):
        read_table(path, ["short"])


def test_simulink_structures_are_named_by_label_block_or_variable(write_matlab):
    signals = [
        {"values": COLUMNS["x"], "label": "<speed>", "blockName": "car/Out1"},
        {"values": COLUMNS["y"], "label": "", "blockName": "car/gear"},
    ]
    path = write_matlab(
        yout={"time": TIME, "signals": signals},
        slow={"time": np.array([0, 0.2]), "signals": {"values": np.array([7.0, 8])}},
    )
    assert read_lists(path) == {
        "time": [0, 0.1, 0.1, 0.2, 0.3],
        "speed": [1.5, -2e-9, 0.1, 0.1, 4],
        "gear": [0, 0, 1, 1, 1],
        "slow": [7, 7, 7, 8, 8],
    }
    assert read_lists(path, ["slow"]) == {"time": [0, 0.2], "slow": [7, 8]}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"v": ("timeseries",)}, r"v is a timeseries.*struct\('time', v.Time, 'v', v.Data\); save"),
        ({"out": ("Simulink.SimulationOutput",)}, r"out.logsout\{k\}"),
        ({"tout": TIME, "y": TIME, "d": {"tt": ("timetable",)}}, "no column 'x'.*d.tt.Properties"),
        ({"x": TIME, "title": ("string",)}, "no time vector. Save one named time"),
        ({"Time": TIME, "TIME": TIME, "x": TIME}, "may both be the time"),
        ({"t": np.array([0, np.nan]), "x": np.ones(2)}, "sample 2: the time is missing"),
        ({"a": COLUMNS, "b": COLUMNS}, "two columns are named 'x'. Select 'a.x' or 'b.x'"),
    ],
)
def test_unreadable_matlab_content_gets_a_remedy(write_matlab, variables, message):
    with pytest.raises(UsageError, match=message):
        read_table(write_matlab(**variables), ["x"])


def test_complex_signal_is_refused(tmp_path):
    savemat(tmp_path / "a.mat", {"t": TIME, "x": TIME * 1j})
    with pytest.raises(UsageError, match="is complex"):
        read_table(tmp_path / "a.mat")


def test_hdf5_links_are_not_followed(tmp_path):
    write_matlab_hdf5(tmp_path / "other.mat", COLUMNS)
    write_matlab_hdf5(tmp_path / "a.mat", {"time": TIME, "y": TIME, "s": {"k": 1.0}})
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file["x"] = h5py.ExternalLink(tmp_path / "other.mat", "x")
        file["s/cycle"] = file["s"]
    assert {*read_table(tmp_path / "a.mat")} == {"time", "y", "s.k"}


def test_mdf_rates_are_joined_by_holding(tmp_path):
    write_mdf(
        path := tmp_path / "a.mf4",
        {"time": [0, 1, 2, 3, 4], "fast": [0, 1, 2, 3, 4], "x": [0] * 5},
        {"time": [0.5, 2.5], "slow": [7, 8], "x": [1, 1]},
        {"time": [3, 3.5, 4], "late": [1, 2, 3]},
    )
    assert read_lists(path, ["fast", "slow"]) == {
        "time": [0, 0.5, 1, 2, 2.5, 3, 4],
        "fast": [0, 0, 1, 2, 2, 3, 4],
        "slow": [7, 7, 7, 7, 8, 8, 8],
    }
    late = read_table(path, ["fast", "late"])["late"]
    np.testing.assert_array_equal(late, [np.nan, np.nan, np.nan, 1, 2, 3])
    assert read_lists(path, ["x@1"]) == {"time": [0.5, 2.5], "x@1": [1, 1]}
    with pytest.raises(UsageError, match="Select 'x@0' or 'x@1'"):
        read_table(path, ["x"])


def test_mdf_conversions_and_invalid_samples(tmp_path):
    from asammdf import Signal

    time, raw = np.arange(3.0), np.array([0, 1, 1], "u1")
    states = {"val_0": 0, "text_0": "off", "val_1": 1, "text_1": "on"}
    signals = [
        Signal(raw, time, name="scaled", unit="V", conversion={"a": 0.5, "b": 10}),
        Signal(raw, time, name="state", conversion=states),
        Signal(raw, time, name="gap", invalidation_bits=np.array([False, True, False])),
        Signal(np.array([b"a", b"b", b"c"]), time, name="note", encoding="latin-1"),
    ]
    write_mdf(tmp_path / "a.mf4", signals)
    trace = read_table(tmp_path / "a.mf4")
    expected = {"scaled": [10, 10.5, 10.5], "state": [0, 1, 1], "gap": [0, np.nan, 1]}
    np.testing.assert_equal(dict(trace.signals), expected)
    assert trace.units == {"scaled": "V"}


def test_workbook_follows_the_rules_of_csv(tmp_path, caplog):
    start = datetime(2024, 3, 1, 23, 59, 59, 500_000)
    rows = [["Test 4,\nwarm"], [], ["Time", "v [m/s]", "on", "note"]]
    rows += [[start + timedelta(seconds=i / 2), i / 4, i > 0, "a, b"] for i in range(3)]
    write_workbook(path := tmp_path / "a.xlsx", cover=[["Report"]], empty=[], log=rows, more=rows)
    assert read_lists(path, ["v", "on"]) == {
        "time": [0, 0.5, 1],
        "v": [0, 0.25, 0.5],
        "on": [0, 1, 1],
    }
    assert "Only 'log' is read" in caplog.text
    with pytest.raises(UsageError, match="sheet 'log', row 4: 'a, b' in column 'note' is not a"):
        read_table(path, ["note"])
    write_workbook(path, cover=[["Report"]])
    with pytest.raises(UsageError, match="no sheet has a column named time"):
        read_table(path)


def test_long_workbook_is_read_whole_and_its_errors_name_the_row(tmp_path):
    rows = [[index / 8, index / 3, index % 2 == 0, 1.5, 0] for index in range(1500)]
    rows[1200][3:] = None, "overflow"
    write_workbook(path := tmp_path / "a.xlsx", log=[["time", "x", "on", "gap", "text"], *rows])
    for index, name in enumerate(("x", "on", "gap"), 1):
        table = read_table(path, [name])
        np.testing.assert_array_equal(table["time"], np.arange(1500) / 8)
        np.testing.assert_allclose(table[name], np.array([r[index] for r in rows], float), 1e-15)
    with pytest.raises(UsageError, match="row 1202: 'overflow' in column 'text'"):
        read_table(path, ["text"])
    rows[1400][0] = 0
    write_workbook(path, log=[["time", "x", "on", "gap", "text"], *rows])
    with pytest.raises(UsageError, match="row 1402: time runs back"):
        read_table(path, ["x"])


def test_stimulus_is_saved_as_a_structure_with_time(tmp_path):
    step = Waveform(times=np.array([0, 1.0]), values=np.array([0, 1.0]))
    ramp = Waveform(times=np.array([0, 2.0]), values=np.array([0, 4.0]), linear=True)
    stimulus = Stimulus(
        inputs={"on": step, "u[1]": ramp, "u[2]": step}, parameters={"k": 2.0, "car.m": 3.0}
    )
    write_stimulus(path := tmp_path / "a.mat", stimulus, 2, {"on": bool})
    variables = loadmat(path, mat_dtype=True)
    [[(time, [[on, u]])]] = variables["inputs"]
    assert (time.tolist(), variables["k"].item()) == ([[0], [1], [1], [2]], 2)
    assert (on["values"].dtype, on["label"].item(), u["dimensions"].item()) == (bool, "on", 2)
    assert u["values"].tolist() == [[0, 0], [2, 0], [2, 1], [4, 1]]
    restored = read_stimulus(path, stimulus.parameters)
    assert (restored.parameters, [*restored.inputs]) == (stimulus.parameters, [*stimulus.inputs])
    times = np.linspace(0, 2, 9)
    for name, waveform in stimulus.inputs.items():
        assert restored.inputs[name].evaluate_at(times) == pytest.approx(
            waveform.evaluate_at(times)
        )


def test_format_that_is_only_read_is_not_written(tmp_path):
    with pytest.raises(UsageError, match="xlsx is not written"):
        write_table(tmp_path / "a.xlsx", COLUMNS)
    assert not [*tmp_path.iterdir()]
