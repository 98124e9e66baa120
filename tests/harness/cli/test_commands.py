import json
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fmus import plants
from harness import Dataset
from specs import parse
from specs.io.tables import read_table

SCRIPTS = Path(sysconfig.get_path("scripts"))
CARS = plants.find_problem_file("chasing-cars").with_name("ChasingCars.mo")
GAP = "always (y3 - y2 <= 16)"


@pytest.fixture
def cars():
    path = Path("my cars.toml")
    path.write_text(
        f"""[model]\nfile = '{CARS.as_posix()}'\nstop_time = 20\nsample_interval = 0.05
        [inputs]\nthrottle = {{ range = [0.5, 1], segments = 4 }}\nbrake = 0.1
        [parameters]\ny3 = {{ range = [19, 21] }}
        [definitions]\nfar = 1000
        [requirements]\n"gap/<b>" = '{GAP}'\nnear = 'always (abs(y1) < far)'"""
    )
    return path


def test_counterexample_replays_with_both_printed_commands(cli, cars):
    status, _ = cli(
        "run", cars, "--method", "random", "--budget", 3, "--json", "out/r.json", "--junit", "r.xml"
    )
    result = json.loads(Path("out/r.json").read_text(), parse_constant=pytest.fail)
    gap, near = result["requirements"]
    assert (status, result["simulations"], result["confirmations"]) == (1, 3, 1)
    assert (gap["verdict"], near["verdict"]) == ("falsified", "not falsified")
    assert gap["inputs"]["throttle"]["times"] == [0, 5, 10, 15]
    assert 19 <= gap["parameters"]["y3"] <= 21
    cases = ElementTree.parse("r.xml").findall(".//testcase")
    assert [(case.get("name"), [c.tag for c in case]) for case in cases] == [
        ("gap/<b>", ["failure"]),
        ("near", []),
    ]
    for command, tolerance in zip(gap["replay"], (1e-12, 0.02), strict=True):
        assert command in next(Path().glob("**/*.replay.txt")).read_text()
        program, *arguments = shlex.split(command)
        subprocess.run([SCRIPTS / program, *arguments], check=True, capture_output=True)
        replayed = parse(GAP).robustness(read_table("replay.csv"))
        assert replayed == pytest.approx(gap["robustness"], rel=tolerance)
        Path("replay.csv").unlink()


def test_simulate_accepts_a_record_by_id_file_or_export(cli, cars):
    assert cli("run", cars, "--requirement", "near", "--method", "corners", "--budget", 1)[0] == 0
    dataset = Dataset.open("falsify-data")
    (record,) = dataset
    id = record.header.id
    assert cli("dataset", "export", "falsify-data", id[-6:], "--output", "trace.csv")[0] == 0
    assert read_table("trace.csv")["y5"].tolist() == record.trace["y5"].tolist()
    for source in (id, dataset.get_record_path(id), "trace.csv"):
        assert cli("simulate", cars, "--input", source, "--output", "out.csv")[0] == 0
        assert read_table("out.csv")["y5"] == pytest.approx(record.trace["y5"], rel=1e-6)


def test_simulate_holds_rows_and_requires_searched_variables(cli, cars):
    Path("in.csv").write_text("time,throttle,y3\n0,1,20\n2,0.2,20\n2,0.5,20\n")
    assert cli("simulate", cars, "--input", "in.csv", "--output", "out.csv")[0] == 0
    trace = read_table("out.csv")
    assert (trace["throttle"][[0, 39, 40, -1]].tolist(), trace["brake"][0]) == (
        [1, 1, 0.5, 0.5],
        0.1,
    )
    for text, expected in (
        ("time,y3\n0,20", "throttle is searched"),
        ("time,throtle\n0,1", "'throttle'"),
    ):
        Path("in.csv").write_text(text)
        status, output = cli("simulate", cars, "--input", "in.csv", "--output", "out.csv")
        assert (status, expected in output) == (2, True)


def test_init_writes_placeholders_and_overwrites_nothing(cli):
    assert cli("init", CARS, "--output", "sub/p.toml")[0] == 0
    status, output = cli("run", "sub/p.toml")
    assert (status, 'replace "FILL IN"' in output) == (2, True)
    path = Path("sub/p.toml")
    text = path.read_text().replace('first = "FILL IN"', 'first = "always (y1 < 1)"')
    path.write_text(text.replace('["FILL IN"', "[0").replace('"FILL IN"', "1"))
    assert cli("run", path, "--method", "random", "--budget", 1)[0] == 0
    assert cli("init", CARS, "--output", path)[0] == 2


def test_demo_starts_from_an_empty_dataset(cli):
    for status, output in (cli("demo", "--method", "corners") for _ in range(2)):
        assert (status, "CC3: " in output, "0 reused" in output) == (0, True, True)


def test_variables_filters_by_pattern_and_causality(cli):
    status, output = cli("variables", "chasing-cars", "Y?", "--causality", "output")
    assert (status, [line.split()[0] for line in output.splitlines()[1:-1]]) == (
        0,
        ["y1", "y2", "y3", "y4", "y5"],
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "gone.toml"],
        ["run", "chasing-cars", "--requirement", "CC9"],
        ["run", "chasing-cars", "--json", "."],
        ["run", "chasing-cars", "--dataset", "log.csv"],
        ["check", "log.csv"],
        ["check", "log.csv", "--spec", "always (y < 1)"],
        ["check", "gone.csv", "--spec", "x < 1"],
        ["dataset", "list", "."],
        ["simulate", "chasing-cars", "--input", "gone.h5", "--output", "out.csv"],
        ["campaign", "chasing-cars", "--method", "best"],
    ],
)
def test_invalid_input_gives_one_line_and_status_2(cli, arguments):
    Path("log.csv").write_text("time,x\n0,0\n")
    status, output = cli(*arguments)
    assert (status, output.count("\n"), output[:7]) == (2, 1, "Error: ")


@pytest.mark.parametrize("error", [ZeroDivisionError, EOFError])
def test_internal_error_gives_status_3_and_writes_results(cli, cars, monkeypatch, error):
    def tell(self, observation):
        raise error

    monkeypatch.setattr("harness.search.baselines.RandomSearch.tell", tell)
    status, _ = cli("run", cars, "--requirement", "near", "--method", "random", "--junit", "r.xml")
    assert (status, len(ElementTree.parse("r.xml").findall(".//error"))) == (3, 1)


def test_dataset_commands(cli, cars):
    for seed, name in enumerate("ab"):
        cli("run", cars, "--method", "random", "--budget", 3, "--dataset", name, "--seed", seed)
    assert cli("dataset", "pack", "a", "--output", "all.h5")[0] == 0
    assert cli("dataset", "merge", "b", "--into", "all.h5")[0] == 0
    assert "6 ok, 2 replayed" in cli("dataset", "list", "all.h5")[1]
    assert "Would delete 0" in cli("dataset", "prune", "all.h5")[1]
    assert "Would delete 4" in cli("dataset", "prune", "all.h5", "--all")[1]
    assert len(Dataset.open("all.h5")) == 8
    assert cli("dataset", "prune", "all.h5", "--all", "--yes")[0] == 0
    assert (len(Dataset.open("all.h5")), len(Dataset.open("all.h5").list_run_ids())) == (4, 2)
    assert cli("run", cars, "--method", "random", "--budget", 0, "--dataset", "all.h5")[0] == 1


def test_mine_and_simplify(cli, cars):
    options = "--requirement", "near", "--constant", "far", "--method", "random", "--budget", 4
    assert cli("mine", cars, *options, "--json", "m.json")[0] == 0
    max_distance = max(abs(record.trace["y1"]).max() for record in Dataset.open("falsify-data"))
    assert json.loads(Path("m.json").read_text())["holds_at"] == pytest.approx(
        max_distance, rel=2e-3
    )
    assert cli("simplify", cars, "--requirement", "gap/<b>", "--json", "s.json")[0] == 0
    (gap,) = json.loads(Path("s.json").read_text())["requirements"]
    assert len(set(gap["inputs"]["throttle"]["values"])) == 1


def test_command_ignores_modules_in_the_working_directory_and_removes_temporary_files(
    cars, tmp_path
):
    for name in ("specs", "harness", "fmus"):
        Path(f"{name}.py").write_text("raise SystemExit(9)")
    Path("temporary").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "temporary")}
    arguments = ["run", cars, "--method", "random", "--budget", "2", "--jobs", "2"]
    completed = subprocess.run(
        [SCRIPTS / "fmu-falsify", *arguments], capture_output=True, env=environment
    )
    assert (completed.returncode, b"  falsified  " in completed.stdout) == (1, True)
    assert not list(Path("temporary").iterdir())


def test_help_imports_no_heavy_library():
    script = "import sys, harness.cli as c; c.main(['run', '--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "--budget" in loaded
    assert not {"numpy", "h5py", "torch", "numba", "fmpy"} & set(loaded.split())
