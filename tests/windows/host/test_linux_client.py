"""A search on Linux, of an FMU that has only a win64 binary."""

import os
import subprocess
from pathlib import Path

import distributed
import pytest

from harness import Campaign, Problem, falsify
from specs.errors import UsageError
from tests.processes import TIMEOUT, run_in_background
from tests.windows.projects import create_project


@pytest.fixture(scope="module")
def scheduler_address():
    """A scheduler on Linux, with one worker under Wine."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_port=0, **options) as cluster:
        python = Path(os.environ["WINE_SCRIPTS_DIRECTORY"], "python.exe")
        command = ["wine", python, "-P", "-m", "dask", "worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--nthreads=1", "--no-nanny", f"--death-timeout={TIMEOUT}"]
        with run_in_background(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT):
            cluster.wait_for_workers(1, timeout=TIMEOUT)
            yield cluster.scheduler_address


def test_search_that_is_refused_locally_succeeds_on_a_windows_worker(scheduler_address):
    create_project()
    problem = Problem.load("M.toml")
    with pytest.raises(UsageError, match=r"has binaries for win64 .*--scheduler"):
        falsify(problem, method="corners")
    result = falsify(problem, method="corners", scheduler=scheduler_address)
    assert (result.falsified, result.failed) == (["low"], 0)


def test_campaign_runs_on_a_windows_worker(scheduler_address):
    create_project()
    campaign = Campaign(problems=["M.toml"], methods=["corners"], seeds=[0])
    (score,) = campaign.run("results", scheduler=scheduler_address).scores
    assert score.falsified and len(list(Path("results/runs").glob("*.h5"))) == 1
