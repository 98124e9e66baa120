"""Commands on files other than CSV."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat

from specs.io.tables import read_table
from tests.specs.io.file_writers import write_mdf, write_workbook

MODEL = """\
model Mixer
  parameter Real gain = 1;
  input Real a(start = 0.5), b, c;
  input Boolean on(start = true);
  output Real x(start = 0, fixed = true);
equation
  der(x) = if on then gain * (a + b + c) else 0;
end Mixer;
"""


def test_commands_read_and_write_other_formats(cli):
    Path("Mixer.mo").write_text(MODEL)
    Path("p.toml").write_text(
        """[model]\nfile = "Mixer.mo"\nstop_time = 2\nsample_interval = 0.5
        [inputs]\nc = { range = [0, 1] }\nb = { file = "b.xlsx" }
        [parameters]\ngain = { range = [1, 3] }
        [requirements]\nlow = "always (x < 7)"
        """
    )
    write_workbook("b.xlsx", log=[["time", "b"], [0, 0], [1, 1]])
    write_mdf(Path("in.mf4"), {"time": [0, 2], "c": [1, 1], "gain": [2, 2]})
    status, output = cli(
        "simulate", "p.toml", "--input", "in.mf4", "--output", "out.mat", "--save-input", "in.mat"
    )
    assert (status, "low: violated, robustness -1\n" in output) == (0, True)
    ports = loadmat("in.mat", simplify_cells=True)["inputs"]["signals"]
    first_values = [(port["label"], port["values"][0]) for port in ports]
    assert first_values == [("a", 0.5), ("b", 0), ("c", 1), ("on", 1)]
    assert cli("simulate", "p.toml", "--input", "in.mat", "--output", "out.csv.gz")[0] == 0
    np.testing.assert_allclose(read_table("out.csv.gz")["x"], read_table("out.mat")["x"])
    assert cli("check", "out.mat", "--problem", "p.toml")[0] == 1
    log = {"time": [0, 1, 2], "c": [1, 1, 1], "gain": [2, 2, 2]}
    write_mdf(Path("log.mf4"), log, {"time": [0, 0.5, 2], "x": [0, 1.5, 8]})
    assert "Imported 1 new log" in cli("dataset", "import", "p.toml", "log.mf4")[1]


def test_check_evaluates_each_requirement_at_the_rate_of_its_signals(cli):
    fast = {"time": np.arange(41) / 10, "fast": np.zeros(41)}
    write_mdf(Path("log.mf4"), fast, {"time": [0, 2, 4], "slow": [0, 2, 4]})
    specs = "--spec", "always (der(slow) < 1.5)", "--spec", "always (fast < 1)"
    status, output = cli("check", "log.mf4", *specs)
    assert (status, "robustness 0.5" in output) == (0, True)
