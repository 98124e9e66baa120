import csv
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

from harness import Problem, falsify


def test_fmpy_replays_a_counterexample_with_arrays(load_reference_model, tmp_path):
    problem = Problem.of(
        load_reference_model(3, 0.125),  # Exact in binary, as FMPy takes each step as a difference.
        stop_time=2,
        sample_interval=0.125,
        inputs={"w[1]": {"range": [1, 2], "segments": 4}},
        requirements={"small": "always (twice[1] + twice[2] < 1)"},
    )
    requirement_result = falsify(problem, method="random", budget=1, dataset=tmp_path / "data")[
        "small"
    ]
    program, *arguments = shlex.split(requirement_result.replay[-1])
    subprocess.run(
        [Path(sysconfig.get_path("scripts"), program), *arguments], cwd=tmp_path, check=True
    )
    rows = csv.DictReader((tmp_path / "replay.csv").read_text().splitlines())
    largest = max(sum(map(float, row["twice"].split())) for row in rows)
    assert 1 - largest == pytest.approx(requirement_result.robustness)
