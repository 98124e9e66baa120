import contextlib
import csv
import random

import numpy as np
import pytest
from fmpy.simulation import Input
from fmpy.util import read_csv

from specs.errors import UsageError
from specs.io.tables import read_stimulus, read_table, write_stimulus, write_table
from specs.stimulus import Stimulus, Waveform

VALID_CSV = "time,bus.v[2],on\n0,1.5,1\n0.5,-2,0\n0.5,1000,0\n"


def write_log(tmp_path, text, encoding="utf-8"):
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return tmp_path / "log.csv"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID_CSV, "utf-8-sig"),
        (VALID_CSV.replace("\n", "\r\n"), "utf-16"),
        (VALID_CSV.replace("\n", "\r"), "utf-16-be"),
        ("Prüfstand, 20 °C\n" + VALID_CSV, "cp1252"),
        ("Time,12:30\nTime series\n\n" + VALID_CSV.replace("\n", "\n,,\n \n"), "utf-8"),
        (VALID_CSV.replace(",", "\t"), "utf-8"),
        (VALID_CSV.replace(",", "   "), "utf-8"),
        ("sep=;\nTime;bus.v[2];on\n0;1,5;TRUE\n0,5;-2;false\n0,5;1E3;False", "utf-8"),
        ('"time", "bus.v[2]", "on",\n"0","1,5",1\n"0,5",-2,0\n"0,5",1000,0\n', "utf-8"),
        ("time,bus.v[2],on\n0,1.5,1,\n0.5,-2,0,\n0.5,1000,0,\n", "utf-8"),
        ("bus.v[2],t [ms],on,note\n1.5,0,1,go\n-2,500,0,\n1000,500,0,x\n", "utf-8"),
        ("time,bus.v[2],on\nms,m/s,1\n0,1.5,1\n500,-2,0\n500,1000,0\n", "utf-8"),
    ],
)
def test_dialects_and_encodings_give_the_same_table(tmp_path, text, encoding):
    trace = read_table(write_log(tmp_path, text, encoding))
    assert {name: values.tolist() for name, values in trace.items()} == {
        "time": [0, 0.5, 0.5],
        "bus.v[2]": [1.5, -2, 1000],
        "on": [1, 0, 0],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column is named time"),
        ("0,1\n1,2\n", "no column is named time"),
        ("time,x\n", "no rows"),
        ("time,x,x\n0,1,2\n", "two columns are named 'x'"),
        ("time,y\n0,1\n", "no column 'x'"),
        ("time,x\n0,1\n\n1,oops\n", "line 4: 'oops' in column 'x'"),
        ("time,x\n0,1\n1\n", "line 3: 1 cells under 2"),
        ("time,x\n0,1,5\n1,2,5\n", "line 2: .*decimal commas"),
        ("time,x\n1,1\n0,1\n", "line 3: time runs back"),
        ("time,x\n0,1\n,1\n", "line 3: the time is missing"),
        ("time,x\nnoon,1\n", "line 2: .*times in seconds"),
        ("time,x\n12:00,1\n12:01,1\n", "line 2: '12:00' may be h:mm or m:ss"),
        ("time,x\n23:59:59,1\n00:00:00,1\n", "line 3: time runs back"),
        ("time,x\n01/02/2024 23:00,1\n02/02/2024 01:00,1\n", "line 3: .*day/month or month/day"),
        ("time,x\n2024-03-01 12:00Z,1\n2024-03-01 13:00,1\n", "line 3: .*a date or a zone"),
        ("time,x\n2024-02-28,1\n2024-02-30,1\n", "line 3: the time '2024-02-30' is invalid"),
        ("time,x\n1700000000,1\n,1\n", "line 3: the time is missing"),
        ("time,x\n20240301120000,1\n", "line 2: .*no Unix timestamp"),
        ("time,x\n1.7E+09,1\n1.7E+09,2\n1.7E+09,3\n", "line 3: .*coarser than the sampling"),
        ("date,x\n45352.5,1\n45352.6,1\n", "line 2: .*number of days"),
        ("time,x\n45352.5,1\n45352.5000115741,1\n", "line 2: .*number of days"),
        ("Timestamp,x\n45352.5,1\n45352.50069,1\n", "line 2: .*number of days"),
        ("T,x\n20,1\n60,2\n", r"only with a unit, as in T \[s\]"),
        ("Uhr,t [°C],x\n0,20,1\n1,60,2\n", "no column is named time"),
        ("Uhr,t,x\ns,K,m\n0,20,1\n1,60,2\n", "line 2: 'K' in column"),
        ("Time [s],Time [ms],x\n0,0,1\n", "may both be the time"),
        ("time,x (raw),x (filtered)\n0,1,2\n", "two columns are named 'x'"),
        ("time,x[1]\n0,1\n", "no column 'x'"),
        ("time,x\n0,1\n# pause\n#N/A,9\n", "line 4: the time is missing"),
        ("time,x\n0,1\n#REF!,9\n", "line 3: '#REF!'"),
        ('time,x,note\n0,1,"go\n1,9,\n', "line 2: a quotation mark is not closed"),
        ('time,x,note\n0,1,"a\nb"\n1,oops,\n', "line 4: 'oops'"),
        ("time;x\n0,5;1.234\n", "different decimal marks"),
        ("time;x\n0;1.234,5\n", "thousands separators"),
        ("time\tx\n0\t1,234\n", "line 2: '1,234' may have"),
        ('time,y,x\n0,5,"1,234"\n', "line 2: '1,234' may have"),
        ("time;x\n0;1.234\n", "line 2: '1.234' may have"),
        ("time [m],x\n0,1\n", "time unit 'm'"),
        ("PK\x03\x04\x14\0\x06\0", "not a text file"),
    ],
)
def test_invalid_table_gives_the_cause_and_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read_table(write_log(tmp_path, text), ["x"])


def test_errors_in_unused_columns_are_ignored(tmp_path):
    trace = read_table(write_log(tmp_path, "time,x,y,y\n0,1,2,3\n1,,oops,4\n"), ["x"])
    np.testing.assert_equal(dict(trace), {"time": [0, 1], "x": [1, np.nan]})


def test_tables_round_trip_and_names_stay_text(tmp_path):
    columns = {"time": [0, 0.1 + 0.2], "a[1,2]": [1e-300, np.inf], '=say("x")': [True, False]}
    write_table(tmp_path / "out.csv", columns)
    np.testing.assert_equal(dict(read_table(tmp_path / "out.csv")), columns)


NAMES = [
    *("Pedal\nPosition", "a\r\nb", "a\n\n0,1\nb", "a\u2028b", "pedal ", " pedal", "pedal"),
    *(
        "+24V",
        "'+24V",
        "'+24V'",
        "=1+1",
        " =1+1",
        "-x",
        "@x",
        "\tx",
        'say "x"',
        '"',
        "a,b",
        "a;t;b",
    ),
    *("x [m]", "x", "x[m]", "a[", "b]", "der(x)", "T", "t", "Time", "time ", "time [ms]", "date"),
    *("# x", "x # y", "nrows=4", "1.5", "s", "Öl °C", "温度"),
]


@pytest.mark.parametrize("names", [NAMES, *([name] for name in NAMES)], ids=ascii)
def test_written_input_reads_back_exactly_and_stays_text(tmp_path, names):
    times, path = np.array([0.0, 1 / 3]), tmp_path / "in.csv"
    inputs = {
        name: Waveform(times=times, values=np.array([index, -0.1]), linear=index % 2 == 0)
        for index, name in enumerate(names)
    }
    write_stimulus(path, Stimulus(inputs=inputs))
    grid = np.array([0, 0.2, 1 / 3, 1])
    for units in ({}, dict.fromkeys(names, "V")):
        restored = read_stimulus(path, units=units).inputs
        assert list(restored) == names
        for name, waveform in inputs.items():
            assert restored[name].evaluate_at(grid).tolist() == waveform.evaluate_at(grid).tolist()
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in next(csv.reader(file)))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("time", "2024-02-29T23:59:30 2024-03-01T00:00:00 2024-03-01T00:01:00.3"),
        ("time", "2024-03-31T01:59:30+01:00 2024-03-31T03:00:00+02:00 2024-03-31T01:01:00.3Z"),
        ("Time (UTC)", "29.02.2024~23:59:30 01.03.2024~00:00:00 01.03.2024~00:01:00.300"),
        ("DateTime", "2/29/2024~11:59:30~PM 3/1/2024~12:00:00~AM 3/1/2024~12:01:00.3~AM"),
        ("Timestamp", "01/02/2024~11:59:30 01/02/2024~12:00 01/02/2024~12:01:00.3"),
        ("Time", "29-Feb-2024~23:59:30 01-Mar-2024~00:00:00 01-Mar-2024~00:01:00.3"),
        ("Date,Time", "2024-02-29,23:59:30 2024-03-01,00:00:00 2024-03-01,00:01:00.3"),
        ("Time [hh:mm:ss]", "9:59:30 10:00:00 10:01:00.3"),
        ("time", "00:00.0 00:30.0 01:30.3"),
        ("time", "1700000000.1 1700000030.1 1700000090.4"),
        ("timestamp", "1700000000000 1700000030000 1700000090300"),
        ("time_ns", "1700000000000000001 1700000030000000001 1700000090300000001"),
        ("time [d]", "45352.5 45352.500347222222 45352.501045138889"),
        ("Time (min)", "0 0.5 1.505"),
        ("Time in ms", "0 30000 90300"),
        ("elapsed", "0 30 90.3"),
        ("T [s]", "0 30 90.3"),
        ("T,Zeit", "20,0 60,30 100,90.3"),
        ("t,Elapsed time", "20,0 60,30 100,90.3"),
    ],
)
def test_time_is_converted_to_seconds(tmp_path, header, cells):
    rows = "".join(f"{cell.replace('~', ' ')},1\n" for cell in cells.split())
    time = read_table(write_log(tmp_path, f"{header},x\n{rows}")).time
    assert time == pytest.approx([0, 30, 90.3], rel=1e-15, abs=0)


@pytest.mark.parametrize(
    "text",
    [
        "time [s],x [m]\n0,1\n2,9\n",
        "time(s),x(m/(s.K))\n0,1\n2,9\n",
        "time / s,x / m\n0,1\n2,9\n",
        "time [s]  x [m]\n0  1\n2  9\n",
        "time,x [m],x\n0,7,1\n2,7,9\n",
        '"time ", " x"\n0,1\n2,9\n',
        "time,x\n,m\n0,1\n2,9\n",
        "time,x\n# ms,m\n0,1\n2000,9\n",
        "T,x\n[s],[m]\n0,1\n2,9\n",
        "# time in s\n# time,y\ntime,x\n# time is short\n0,1\n% 1,5\n#1,5\n2,9 # peak\n// end\n",
        "# time x\n0 1\n2 9\n",
        "note,time,x\ngo,0,1\n#3,2,9\n# end\n",
        'A 5" pipe\ntime,x,note\n0,1,"two\n1,5,lines"\n2,9,3" gap\n',
        'time,"x",nrows=2\n0,1\n2,9\n',
        '"time","x",\n0,1,\n2,9,\n',
        "time,a[1,2],der(a[1,2]),x\n0,7,7,1\n2,7,7,9\n",
    ],
)
def test_units_and_comments_do_not_change_the_values(tmp_path, text):
    trace = read_table(write_log(tmp_path, text), ["x"])
    np.testing.assert_equal(dict(trace), {"time": [0, 2], "x": [1, 9]})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_non_ascii_name_is_decoded(tmp_path, encoding):
    trace = read_table(write_log(tmp_path, "t [µs],Öl [°C]\r\n0,1\r\n5,9\r\n", encoding), ["Öl"])
    np.testing.assert_equal(dict(trace), {"time": [0, 5e-6], "Öl": [1, 9]})
    assert trace.units == {"Öl": "°C"}


def test_text_column_is_ignored_unless_it_names_a_variable(tmp_path):
    path = write_log(tmp_path, "time,u,note\n0,0,go\n5,1,stop\n")
    assert list(read_stimulus(path, units={"u": ""}).inputs) == ["u"]
    with pytest.raises(UsageError, match="'go' in column 'note'"):
        read_stimulus(path, units={"u": "", "note": ""})


def test_input_unit_must_be_that_of_the_model(tmp_path):
    path = write_log(tmp_path, "time,a [m/s²],mass (kg)\n1700000000,0,3\n1700000005,1,3\n")
    stimulus = read_stimulus(path, ["mass"], units={"a": "m/s2", "mass": ""})
    assert stimulus.inputs["a"].evaluate_at(np.array([4.9, 5])).tolist() == [0, 1]
    assert stimulus.parameters == {"mass": 3}
    with pytest.raises(UsageError, match="is in kg, but the model's mass is in t"):
        read_stimulus(path, ["mass"], units={"a": "m/s2", "mass": "t"})


def test_last_row_at_a_repeated_time_takes_precedence(tmp_path):
    waveform = read_stimulus(write_log(tmp_path, VALID_CSV)).inputs["bus.v[2]"]
    assert waveform.evaluate_at(np.array([0.4, 0.5, 9])).tolist() == [1.5, 1000, 1000]


def test_empty_input_cell_is_refused(tmp_path):
    with pytest.raises(UsageError, match="line 3: the input 'u' has no finite value"):
        read_stimulus(write_log(tmp_path, "time,u\n0,1\n1,\n"))


def test_fmpy_reads_the_same_input(tmp_path):
    held = Waveform(times=np.array([0.0, 1, 3]), values=np.array([1.0, 5, 2]))
    ramp = Waveform(times=np.array([0.0, 2, 2, 4]), values=np.array([0.0, 1, 7, 3]), linear=True)
    write_stimulus(tmp_path / "in.csv", Stimulus(inputs={"held": held, "ramp": ramp}))
    rows = read_csv(tmp_path / "in.csv")
    table = np.stack([rows["held"], rows["ramp"]])
    time = np.arange(0, 5, 0.25)
    fmpy_values = [
        Input.interpolate(instant, rows["time"], table, after_event=True)[0] for instant in time
    ]
    assert np.array(fmpy_values) == pytest.approx(
        np.column_stack([held.evaluate_at(time), ramp.evaluate_at(time)])
    )


def test_corrupt_file_parses_or_raises_usage_error(tmp_path):
    rng, parsed_count = random.Random(0), 0
    for _ in range(1500):
        text = list(VALID_CSV)
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice([*',;\t" \n\r.-e#t[\0é', "", "time", "inf"])
        with contextlib.suppress(UsageError):
            parsed_count += len(read_table(write_log(tmp_path, "".join(text))).time) > 0
    assert parsed_count > 50
