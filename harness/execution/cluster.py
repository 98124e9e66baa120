"""Simulations on a Dask cluster, with no shared disk.

A task has no effect but its result. If its worker dies, Dask runs it again elsewhere, and the one
result that arrives is the one that is stored and counted.
"""

import math
import pickle
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import cloudpickle

from fmus.model import Model
from fmus.simulator import Outcome, Settings
from harness.execution.workers import LocalWorkers, Workers, WorkersClosedError
from harness.options import MAX_JOBS
from specs.errors import UsageError, prefix_errors
from specs.stimulus import Stimulus

try:
    import distributed as distributed  # Exported, so that one import reports its absence.
except ModuleNotFoundError:
    raise UsageError("--scheduler needs Dask: pip install 'fmu-falsify[cluster]'") from None

CONNECT_TIMEOUT = 10
THREAD_COUNT_INTERVAL = 1.0
# Dask fails a task after four workers have died while running it, though a batch system may have
# preempted them all. A model's own crash ends only the simulator's child process.
WORKER_LOST_ERRORS = distributed.KilledWorker, WorkersClosedError


class _PortablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Path):  # Windows cannot create a PosixPath, nor Linux a WindowsPath.
            return Path, (value.as_posix(),)
        return super().reducer_override(value)


class PortablePlugin(distributed.WorkerPlugin):
    """A plugin whose attributes also load on a worker with another operating system."""

    def __getstate__(self) -> bytes:
        _PortablePickler(stream := BytesIO()).dump(vars(self))
        return stream.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


class _SimulatorPlugin(PortablePlugin):
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings

    def setup(self, worker: Any) -> None:
        self.workers = LocalWorkers(self.model, self.settings)

    def teardown(self, worker: Any) -> None:
        self.workers.close()


class ClusterWorkers(Workers):
    """With ``jobs=None``, as many simulations run at once as the cluster has threads."""

    def __init__(self, model: Model, settings: Settings, jobs: int | None, address: str) -> None:
        super().__init__(jobs or 1)
        self._next_count_time = math.inf if jobs else 0.0
        self._connection = ExitStack()
        self._client, self._plugin_name = self._connection.enter_context(
            connect_cluster(address, _SimulatorPlugin(model, settings))
        )

    @property
    def jobs(self) -> int:
        if not self.closed and time.monotonic() >= self._next_count_time:
            self._jobs = min(MAX_JOBS, sum(self._client.nthreads().values())) or 1
            self._next_count_time = time.monotonic() + THREAD_COUNT_INTERVAL
        return self._jobs

    def _run_simulation(self, stimulus: Stimulus, confirm: bool) -> Outcome:
        while not self.closed:
            with suppress(*WORKER_LOST_ERRORS):
                future = self._client.submit(
                    _simulate_on_worker, self._plugin_name, stimulus, confirm, pure=False
                )
                outcome: Outcome = future.result()
                return outcome
        raise WorkersClosedError

    def _close_workers(self) -> None:
        self._connection.close()


@contextmanager
def connect_cluster(address: str, plugin: PortablePlugin) -> Iterator[tuple[Any, str]]:
    """Connect, and install ``plugin`` on every worker. Yields the client and the plugin's name."""
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # The last two are from TLS.
        raise UsageError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`. "
            "If it uses TLS, give its tls:// address and set DASK_CONFIG as in docs/cluster.md."
        ) from None
    name = f"fmu-falsify-{secrets.token_hex(8)}"
    try:
        client.register_plugin(plugin, name=name)
        yield client, name
    finally:
        with suppress(OSError, ValueError):  # Fails if the scheduler is unreachable.
            client.unregister_worker_plugin(name)
        client.close()


def get_worker_plugin(name: str) -> Any:
    """On a worker, the plugin that ``connect_cluster`` installed."""
    return distributed.get_worker().plugins[name]


def _simulate_on_worker(name: str, stimulus: Stimulus, confirm: bool) -> Outcome:
    workers: Workers = get_worker_plugin(name).workers
    with prefix_errors(f"Dask worker {distributed.get_worker().address}"):
        return workers.run(stimulus, confirm)
