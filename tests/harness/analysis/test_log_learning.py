"""``learn`` on logs alone, and its predictions."""

from pathlib import Path

import numpy as np
import pytest

from specs.io.tables import read_table, write_table

TIME = np.arange(801) / 20


def write_log(path, seed, start=1.0, columns=("u", "level"), first_time=0.0):
    """Write the exact response of a first-order lag to random steps, and return it."""
    u = np.random.default_rng(seed).random(9)[np.arange(len(TIME)) // 100]
    level = [start]
    for value in u[:-1]:
        level.append(2 * value + (level[-1] - 2 * value) * np.exp(-0.05 / 3))
    signals = {"u": u, "level": np.array(level)}
    write_table(path, {"time": first_time + TIME, **{name: signals[name] for name in columns}})
    return signals["level"]


@pytest.mark.parametrize(
    ("starts", "new_start", "columns"),
    [((1, 1), 1, ["u"]), ((1, 1), 0.2, ["u", "level"]), ((0.5, 1.5), 0.2, ["u", "level"])],
    ids=["shared start", "start from the file", "logs start apart"],
)
def test_logs_alone_predict_a_new_input(cli, starts, new_start, columns):
    write_log("a.csv", 0, starts[0])
    write_log("b.csv", 1, starts[1], first_time=500)
    expected = write_log("new.csv", 2, new_start, columns, first_time=70)
    options = "--input", "u", "--predict", "new.csv", "--output", "out.csv"
    status, output = cli("learn", "a.csv", "b.csv", *options)
    assert status == 0 and "der(level) = 0.66667*u - 0.33333*level" in output
    predicted = read_table("out.csv")
    assert predicted.time == pytest.approx(70 + TIME)
    assert predicted["level"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "v"], "column"),
        (["--input", "u", "--input", "level"], "0 columns besides"),
        (["--input", "u", "--predict", "a.csv"], "Give both"),
        (["--input", "u", "--predict", "b.csv", "--output", "a.csv"], "is an input"),
        (["--input", "u", "--predict", "b.csv", "--output", "out.csv"], "'u'"),
        (["b.csv", "--input", "u"], "b.csv"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(cli, arguments, message):
    write_log("a.csv", 0)
    write_log("b.csv", 1, columns=["level"])
    content = Path("a.csv").read_bytes()
    status, output = cli("learn", "a.csv", *arguments)
    assert status == 2 and message in output
    assert Path("a.csv").read_bytes() == content and not Path("out.csv").exists()
