import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("spec", "status", "verdict", "robustness"),
    [
        ("always[0,2] (x < 3)", 0, "not falsified", 1),
        ("always[0,9] (x < 1.5)", 1, "falsified", -0.5),
        ("always[0,9] (x < 3)", 3, "inconclusive", 1),
        ("always[5,9] (x < 3)", 3, "inconclusive", None),
    ],
)
def test_check_evaluates_a_log(cli, spec, status, verdict, robustness):
    Path("log.csv").write_text("time,x\n0,0\n1,2\n2,1\n")
    assert cli("check", "log.csv", "--spec", spec, "--json", "r.json")[0] == status
    (entry,) = json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)["requirements"]
    assert (entry["verdict"], entry["robustness"]) == (verdict, robustness)


def test_check_flags_vacuous_and_non_temporal_requirements(cli):
    Path("log.csv").write_text("time,x\n0,0\n1,9\n")
    assert cli("check", "log.csv", "--spec", "always (x > 10 -> x < 11)")[0] == 3
    status, output = cli("check", "log.csv", "--spec", "x < 5")
    assert (status, "always (x < 5)" in output) == (2, True)
