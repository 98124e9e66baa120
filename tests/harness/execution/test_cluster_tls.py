"""Runs the TLS set-up of docs/cluster.md on loopback."""

import os
import re
import shlex
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

import psutil
import pytest

from harness import Dataset, falsify
from specs.errors import UsageError
from tests.fmu_builder import build_fmu, declare_input, declare_output, format_problem
from tests.processes import find_free_port, run_in_background, wait_until

dask = pytest.importorskip("dask")
PAGE = (Path(__file__).parents[3] / "docs" / "cluster.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```$', PAGE, re.S | re.M))


def create_credentials(directory):
    (directory / "tls.yaml").write_text(FILES["tls.yaml"])
    subprocess.run(["bash", "-ec", FILES["create-key.sh"]], cwd=directory, check=True)


@pytest.fixture(scope="module")
def tls_cluster(tmp_path_factory):
    """Yields the directory, the port, the server processes and the options of the client."""
    directory, port = tmp_path_factory.mktemp("tls"), find_free_port()
    create_credentials(directory)
    script = re.sub(r"\$(SCHEDULER|WORKER)", "127.0.0.1", FILES["start.sh"])
    export, *servers, client = map(shlex.split, script.replace("8786", str(port)).splitlines())
    options = {"cwd": directory, "env": os.environ | dict([export[1].split("=")])}
    with ExitStack() as stack:
        processes = [
            stack.enter_context(run_in_background([sys.executable, "-m", *command], **options))
            for command in servers
        ]
        wait_until(lambda: any(address.port == port for address in list_addresses(processes)))
        yield (
            directory,
            port,
            processes,
            {"args": [sys.executable, "-m", "harness", *client[1:]], **options},
        )


def list_addresses(processes):
    """Return the TCP addresses on which ``processes`` and their descendants listen."""
    addresses = []
    for parent in (psutil.Process(process.pid) for process in processes):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                addresses += [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
    return addresses


def test_documented_commands_find_a_counterexample(tls_cluster):
    directory, _, processes, client_options = tls_cluster
    variables = {"u": declare_input(0), "y": declare_output(0)}
    build_fmu(directory / "M.fmu", variables, step="y += h * u;")
    problem = format_problem("M.fmu", inputs="u = { range = [1, 2] }", low="always (y < 0.5)")
    (directory / "cars.toml").write_text(problem)
    completed = subprocess.run(**client_options, capture_output=True, text=True, timeout=600)
    assert completed.returncode == 1, completed
    assert Dataset.open(directory / "falsify-data").run().state.standings["low"].counterexample
    assert {address.ip for address in list_addresses(processes)} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("scheme", "has_other_key"), [("tls", True), ("tls", False), ("tcp", False)]
)
def test_client_without_the_key_is_refused(
    tls_cluster, tank, tmp_path, monkeypatch, scheme, has_other_key
):
    directory, port, *_ = tls_cluster
    monkeypatch.setattr("harness.execution.cluster.CONNECT_TIMEOUT", 1)
    config = {}
    if has_other_key:  # The client trusts the scheduler, so the refusal is the scheduler's.
        create_credentials(tmp_path)
        config = {
            "distributed.comm.tls.ca-file": str(directory / "cluster.crt"),
            "distributed.comm.tls.client.cert": "cluster.crt",
            "distributed.comm.tls.client.key": "cluster.key",
        }
    with dask.config.set(config), pytest.raises(UsageError, match="set DASK_CONFIG"):
        falsify(tank(), method="random", scheduler=f"{scheme}://127.0.0.1:{port}")


@pytest.mark.parametrize("has_certificate", [True, False])
def test_scheduler_sends_its_handshake_only_to_a_client_with_the_certificate(
    tls_cluster, has_certificate
):
    directory, port, *_ = tls_cluster
    with chdir(directory):
        context = ssl.create_default_context(cafile="cluster.crt")
        if has_certificate:
            context.load_cert_chain("cluster.crt", "cluster.key")
    context.check_hostname, received = False, b""
    with (
        socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(connection) as stream,
    ):
        received = stream.recv(1)
    assert bool(received) == has_certificate
