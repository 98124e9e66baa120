"""The worker process, in which a model runs. It exits when the pipe from its parent closes."""

import os
import pickle
import queue
import shutil
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

from fmus.loading.data_files import verify_data_files
from fmus.protocol.messages import Job, WorkerConfig
from fmus.protocol.sample_buffer import SampleBuffer
from fmus.worker import windows
from fmus.worker.function_runner import FunctionRunner
from fmus.worker.supervisor import CAN_FORK, Supervisor
from specs.errors import UsageError

MAX_INSTANCES_PER_PROCESS = 500
"""Many FMUs leak memory per instance. OpenModelica's also leak one of 1,024 thread-local keys."""


def main(request_handle: int, reply_handle: int) -> None:
    """Serve the parent through two inherited pipes: descriptors, or on Windows handles."""
    descriptors = [request_handle, reply_handle]
    if sys.platform == "win32":
        import msvcrt

        descriptors = [msvcrt.open_osfhandle(handle, 0) for handle in descriptors]
        windows.configure_error_reporting()
    for descriptor in descriptors:  # A program that the model starts must not keep them open.
        os.set_inheritable(descriptor, False)
    requests, replies = os.fdopen(descriptors[0], "rb"), os.fdopen(descriptors[1], "wb", 0)
    worker = _Worker(requests, replies)
    worker.report_errors(worker.serve_forever)


class _Worker:
    """Implements the protocol of ``fmus.protocol.messages``."""

    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._requests, self._replies = requests, replies
        self._config: WorkerConfig = pickle.load(requests)
        self._exit = partial(_exit_without_parent, self._config.directory)
        self._supervisor = Supervisor(requests.fileno(), self._exit)

    def report_errors(self, function: Callable[[], None]) -> None:
        try:
            function()
        except (UsageError, OSError) as error:
            if sys.platform == "win32" and (code := windows.get_exception_code(error)):
                windows.terminate_process(code)
            self._supervisor.set_replaceable(False)
            self._send_reply(error if isinstance(error, OSError) else str(error))

    def serve_forever(self) -> None:
        config, plan = self._config, self._config.plan
        verify_data_files(config.model.data_files)
        sample_buffer = SampleBuffer(
            config.directory, len(plan.time), len(plan.columns), len(plan.internal)
        )
        if config.libraries:
            from fmus.worker.runner import FmuRunner

            runner = FmuRunner(config, sample_buffer)
            self._runner: FmuRunner | FunctionRunner = runner
            self._release_instance = runner.release_instance
            # Before the kernels load, so that the parent need not wait for numba.
            self._supervisor.run_in_fork(partial(self.report_errors, self._probe_model))
            runner.load_kernels()
        else:
            self._runner = FunctionRunner(config, sample_buffer)
            self._release_instance = lambda: True
            self._send_reply(None)
        while True:
            self._supervisor.run_in_fork(partial(self.report_errors, self._serve_jobs))
            if not CAN_FORK:
                os._exit(0)  # The parent starts another worker.

    def _probe_model(self) -> None:
        self._runner.prepare_model()
        self._supervisor.set_replaceable(True)
        self._send_reply(None)
        if CAN_FORK:  # Otherwise a crash here would be fatal, so the first job uses the instance.
            self._release_instance()

    def _serve_jobs(self) -> None:
        """Returns when the next job needs a new process."""
        jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        threading.Thread(target=self._read_jobs, args=(jobs,), daemon=True).start()
        for _ in range(MAX_INSTANCES_PER_PROCESS // max(len(self._config.libraries), 1)):
            self._runner.prepare_model()
            self._supervisor.set_replaceable(False)
            self._send_reply(None)
            if job := jobs.get():
                self._send_reply(self._runner.run_job(job))
            # After the reply, so that a crash in the teardown cannot lose a result.
            self._supervisor.set_replaceable(True)
            if not (self._release_instance() and job):
                return

    def _send_reply(self, message: object) -> None:
        try:
            self._replies.write(pickle.dumps(message))
        except OSError:  # The parent was killed: EPIPE, or on Windows EINVAL.
            self._exit()

    def _read_jobs(self, jobs: queue.SimpleQueue[Job | None]) -> None:
        try:
            while True:
                jobs.put(pickle.load(self._requests))
        finally:  # The parent was killed. The model may hang, so do not wait for it.
            self._exit()


def _exit_without_parent(directory: Path) -> NoReturn:
    if sys.platform == "win32":
        try:
            windows.remove_directory_after_exit(directory)
        finally:
            windows.terminate_process(0)
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)
