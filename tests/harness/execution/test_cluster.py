import socket
import time
from pathlib import Path

import psutil
import pytest

from harness import Campaign, Dataset, Problem, falsify
from harness.dataset.journal import Simulated
from specs.errors import UsageError

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def kill_dask_worker(worker_ids):
    next(parent for parent in psutil.Process().parents() if parent.pid in worker_ids).kill()


def test_fmu_needs_no_shared_disk(cluster):
    Path("copy.fmu").write_bytes(Problem.load("chasing-cars").model.content)
    Path("p.toml").write_text(
        """[model]\nfile = "copy.fmu"\nstop_time = 20\n[inputs]\nthrottle = { range = [0.5, 1] }
        [requirements]\ngap = "always (y2 - y1 < 12)" """
    )
    problem = Problem.load("p.toml")
    Path("copy.fmu").unlink()
    result = falsify(problem, method="random", scheduler=cluster.scheduler_address)
    assert (result.falsified, result.simulations, result.failed) == (["gap"], 2, 0)
    assert not [name for name in cluster.scheduler.worker_plugins if "falsify" in name]


def test_cluster_campaign_gives_the_same_scores_as_a_local_one(cluster, tank):
    campaign = Campaign(problems=[tank()], methods=["corners"], seeds=[0, 1, 2])
    cluster_scores, local_scores = (
        campaign.run("a", scheduler=cluster.scheduler_address),
        campaign.run("b"),
    )
    assert [(s.simulations, s.inputs) for s in cluster_scores.scores] == [
        (s.simulations, s.inputs) for s in local_scores.scores
    ]
    assert len(list(Path("a/runs").glob("*.h5"))) == 3


def test_simulation_is_repeated_if_its_worker_is_killed(cluster, tank, tmp_path):
    flag_path = tmp_path / "armed"
    workers = {nanny.pid for nanny in cluster.workers.values()}

    def kill_own_worker_once(level, flow):
        try:
            flag_path.unlink()
        except FileNotFoundError:
            return level
        kill_dask_worker(workers)
        return time.sleep(60)

    def set_flag(entry, state):
        if isinstance(entry, Simulated) and entry.number == 4:
            flag_path.touch()

    problem = tank({"never": "always (level < 5)"}, fault=kill_own_worker_once)
    result = falsify(
        problem, method="random", budget=12, scheduler=cluster.scheduler_address, listener=set_flag
    )
    assert workers != {nanny.pid for nanny in cluster.workers.values()}
    assert (result.simulations, result.failed, result.exit_status) == (12, 0, 0)
    levels = [record.trace["level"][-1] for record in Dataset.open(result.dataset)]
    assert len(levels) == len(set(levels)) == 12


def test_time_limit_holds_on_a_cluster(cluster, tank):
    problem = tank(fault=lambda level, flow: time.sleep(600))
    result = falsify(problem, method="random", time_limit=0.5, scheduler=cluster.scheduler_address)
    assert (result.ending, result.failed, len(Dataset.open(result.dataset))) == ("time limit", 0, 0)


def test_time_limit_holds_without_any_worker(tank):
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as empty_cluster:
        address = empty_cluster.scheduler_address
        result = falsify(tank(), method="random", time_limit=0.5, scheduler=address)
    assert (result.ending, result.exit_status) == ("time limit", 3)


def test_campaign_repeats_a_run_after_killed_worker_error(
    cluster, tank, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    flag_path = tmp_path / "kill"
    worker_ids = {nanny.pid for nanny in cluster.workers.values()}

    def kill_worker_once(level, flow):
        if flag_path.exists():
            flag_path.unlink()
            kill_dask_worker(worker_ids)
        return level

    campaign = Campaign(problems=[tank(fault=kill_worker_once)], methods=["corners"], seeds=[0])
    flag_path.touch()
    (score,) = campaign.run("out", scheduler=cluster.scheduler_address).scores
    assert (score.falsified, "lost its worker" in caplog.text) == (True, True)


def test_unreachable_scheduler_raises_usage_error(tank, monkeypatch):
    monkeypatch.setattr("harness.execution.cluster.CONNECT_TIMEOUT", 0.2)
    with (
        socket.socket() as unconnected_socket,
        pytest.raises(UsageError, match="No Dask scheduler"),
    ):
        unconnected_socket.bind(("127.0.0.1", 0))
        falsify(
            tank(),
            method="random",
            scheduler=f"tcp://127.0.0.1:{unconnected_socket.getsockname()[1]}",
        )
