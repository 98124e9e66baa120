"""Simulates a model in a worker process, which isolates the caller from its crashes and hangs."""

import logging
import shutil
import tempfile
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from fmus.cache import KERNEL_CACHE, MASTER_KERNEL_CACHE
from fmus.loading.model_types import MODEL_EXCHANGE, Fmu, Model
from fmus.process import WorkerDiedError, WorkerProcess, acquire_worker
from fmus.protocol.input_table import build_input_table
from fmus.protocol.messages import Job, JobResult, WorkerConfig
from fmus.protocol.outcome import Outcome, Status
from fmus.protocol.sample_buffer import (
    ACTIVE_PART,
    EVENTS_LOST,
    IS_COMPLETE,
    IS_READING_INTERNALS,
    PROGRESS,
    SampleBuffer,
)
from fmus.protocol.settings import MAX_TRACE_VALUES, Plan, Settings, make_plan
from fmus.systems.system import System
from fmus.trace_builder import build_trace
from specs.errors import UsageError, prefix_errors
from specs.events import merge_events
from specs.stimulus import Stimulus

__all__ = ["Outcome", "Settings", "Simulator", "Status"]

logger = logging.getLogger(__name__)

REFINEMENT = 4
"""Samples per sample interval in a confirmation run."""
_TEARDOWN_TIMEOUT = 5.0
_START_TIMEOUT = 600.0  # Allows for compiling the kernels on a busy machine.


class Simulator:
    """Owns one worker process and one temporary directory. Use one Simulator per thread.

    The constructor validates the settings. ``__enter__``, or the first run, loads the binary.
    ``time`` is the [sample] grid in seconds, and ``interface`` the selected FMI interface.
    """

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings
        self._plan = make_plan(model, settings)
        self.time = self._plan.time
        self.interface = self._plan.interface
        self._cleanup = ExitStack()
        self._workers: list[WorkerProcess] = []  # At most one. The finalizer shares the list.
        self._resources: tuple[WorkerConfig, SampleBuffer] | None = None
        self._run_count = 0  # Of the current worker.
        self._run_lock = threading.Lock()
        self._is_closing = False
        weakref.finalize(self, _release_resources, self._workers, self._cleanup)

    def __enter__(self) -> Self:
        try:
            self._get_worker()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the worker and its files. A run in another thread ends with status CRASHED."""
        self._is_closing = True
        while not self._run_lock.acquire(timeout=0.02):
            for worker in self._workers.copy():
                worker.interrupt()
        try:
            if self._run_count and self._workers:  # Let the FMU free the instance that simulated.
                with suppress(WorkerDiedError, OSError):  # Includes TimeoutError.
                    self._workers[0].receive_reply(_TEARDOWN_TIMEOUT)
        finally:
            _release_resources(self._workers, self._cleanup)
            self._resources, self._run_count, self._is_closing = None, 0, False
            self._run_lock.release()

    def run(self, stimulus: Stimulus, confirm: bool = False, *, refine: bool = True) -> Outcome:
        """Simulate ``stimulus`` once. A model fault is returned as the outcome's status.

        Raises UsageError for an invalid stimulus, and OSError if the disk is full. If the model
        fails while internal signals are read, this and later simulations run without them.

        In model exchange, ``confirm`` tightens the tolerance and, unless ``refine`` is false,
        adds a finer grid and both sides of every event to the samples. In a system it also
        shortens the communication step.
        """
        input_table = build_input_table(self.model, self._plan, stimulus)
        is_refined = confirm and refine and self.interface == MODEL_EXCHANGE
        max_refinement = MAX_TRACE_VALUES // (len(self.time) * (1 + self._plan.required_count))
        refinement = max(min(REFINEMENT, max_refinement), 1) if is_refined else 1
        job = Job(input_table=input_table, is_confirmation=confirm, refinement=refinement)
        with self._run_lock:
            outcome = self._run_job(job, is_refined)
            while outcome.status is not Status.OK and self._has_internal_read_failed():
                self._reduce_internal_signals(outcome.message)
                restart_count = outcome.restart_count + 1
                outcome = replace(self._run_job(job, is_refined), restart_count=restart_count)
            return outcome

    def _has_internal_read_failed(self) -> bool:
        header = self._open_resources()[1].header
        return bool(self._plan.internal and header[IS_READING_INTERNALS] and not self._is_closing)

    def _reduce_internal_signals(self, message: str) -> None:
        """Keep only states and derivatives or, if only those were left, no internal signal.

        FMI forbids continuing after an error, and no requirement depends on these signals.
        """
        optional_names = self._plan.optional_names
        logger.warning(
            "%s failed while its %s were read, so the simulation restarts without them. %s",
            self.model.name,
            "internal variables" if optional_names else "states and derivatives",
            message,
        )
        remaining = [v for v in self._plan.internal if v.name not in optional_names]
        self._plan = replace(self._plan, internal=tuple(remaining) if optional_names else ())
        _release_resources(self._workers, self._cleanup)
        self._resources, self._run_count = None, 0

    def _run_job(self, job: Job, merges_events: bool) -> Outcome:
        try:
            worker = self._prepare_worker(confirm=job.is_confirmation)
            _, sample_buffer = self._open_resources()
            sample_buffer.clear_rows()
            start_time = time.perf_counter()
            job_result = self._execute_job(worker, job, sample_buffer)
            is_worker_lost = job_result.status in (Status.CRASHED, Status.TIMED_OUT)
            if is_worker_lost and sample_buffer.header[IS_COMPLETE]:  # Only the termination failed.
                job_result = JobResult(Status.OK)
            seconds = time.perf_counter() - start_time
            message = ""
            if job_result.status is not Status.OK:
                log_text = worker.read_error_log()
                end_time = min(sample_buffer.header[PROGRESS], job_result.valid_until)
                part = self._format_part(job_result.part_number)
                message = f"At {end_time:.6g} s, {part}{job_result.cause}"
                message += f": {log_text}" if log_text else "."
        except BaseException:
            self._kill_worker()  # Otherwise the next run could read this job's reply.
            raise
        if is_worker_lost:
            self._kill_worker()
        trace, input_steps = build_trace(
            self._plan,
            sample_buffer.read_rows(),
            valid_until=job_result.valid_until,
            has_events=self.interface == MODEL_EXCHANGE,
        )
        if merges_events:
            trace = merge_events(trace, input_steps)
        if sample_buffer.header[EVENTS_LOST]:  # Callers assume that a list of events is complete.
            trace, input_steps = replace(trace, events=None), None
        return Outcome(
            status=job_result.status,
            trace=trace,
            message=message,
            seconds=seconds,
            input_steps=input_steps,
        )

    def _get_active_part(self) -> int:
        """Return the number of the part that was running when the worker died or hung."""
        return int(self._open_resources()[1].header[ACTIVE_PART])

    def _format_part(self, number: int) -> str:
        """Return a phrase that names a system's part, or an empty string."""
        if not (number and isinstance(self.model, System)):
            return ""
        return f"in part {self.model.parts[number - 1].name!r}, "

    def _execute_job(
        self, worker: WorkerProcess, job: Job, sample_buffer: SampleBuffer
    ) -> JobResult:
        timeout = self.settings.timeout
        worker.clear_log()
        worker.send_message(job)
        self._run_count += 1
        try:
            job_result: JobResult = worker.receive_reply(
                timeout, lambda: sample_buffer.header[PROGRESS]
            )
        except WorkerDiedError as error:
            status, cause = Status.CRASHED, f"the model crashed ({error})"
        except TimeoutError:
            status, cause = Status.TIMED_OUT, f"the model made no progress for {timeout:g} s"
        else:
            return job_result
        return JobResult(status, cause, part_number=self._get_active_part())

    def _prepare_worker(self, confirm: bool) -> WorkerProcess:
        """Return a worker with a new FMU instance. If ``confirm``, its process is new too."""
        config, sample_buffer = self._open_resources()
        if self._run_count:
            try:
                if self._wait_until_ready(
                    self._get_worker(), self.settings.timeout, needs_new_process=confirm
                ):
                    return self._get_worker()
            except TimeoutError:
                self._resources = replace(config, frees_instance=False), sample_buffer
            except WorkerDiedError:
                pass
            self._kill_worker()
        return self._wait_for_start(self._get_worker())

    def _wait_until_ready(
        self, worker: WorkerProcess, timeout: float, *, needs_new_process: bool
    ) -> bool:
        """Wait for the teardown of the last simulation. False if instantiation now fails."""
        if worker.receive_reply(timeout) is not None:
            return False
        if needs_new_process:
            worker.send_message(None)
            return worker.receive_reply(timeout) is None
        return True

    def _get_worker(self) -> WorkerProcess:
        if not self._workers:
            config, _ = self._open_resources()
            worker = acquire_worker(config.directory / "log")
            self._workers.append(worker)
            worker.send_message(config)
            self._wait_for_start(worker)
        return self._workers[0]

    def _wait_for_start(self, worker: WorkerProcess) -> WorkerProcess:
        try:
            error_message = worker.receive_reply(max(self.settings.timeout, _START_TIMEOUT))
        except WorkerDiedError as error:
            error_message = f"it crashed ({error})."
        except TimeoutError:
            error_message = "loading it timed out."
        if error_message is not None:
            log_text = worker.read_error_log()
            name = self.model.name if isinstance(self.model, System) else self.model.path
            cause = f"{self._format_part(self._get_active_part())}{error_message} {log_text}"
            raise UsageError(f"{name} cannot be started: {cause}".rstrip())
        return worker

    def _kill_worker(self) -> None:
        _release_resources(self._workers)
        self._run_count = 0

    def _open_resources(self) -> tuple[WorkerConfig, SampleBuffer]:
        if self._resources is None:
            directory = Path(tempfile.mkdtemp(prefix="fmu-falsify-"))
            self._cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            config = create_worker_config(self.model, self._plan, directory)
            cache = MASTER_KERNEL_CACHE if isinstance(self.model, System) else KERNEL_CACHE
            if config.libraries and cache.is_empty():
                logger.warning("Compiling the simulation loop, once for this installation.")
            sample_buffer = SampleBuffer(
                directory, len(self.time), len(self._plan.columns), len(self._plan.internal)
            )
            self._cleanup.callback(sample_buffer.close)
            self._resources = config, sample_buffer
        return self._resources


def create_worker_config(model: Model, plan: Plan, directory: Path) -> WorkerConfig:
    """Unpack the FMUs of ``model`` into ``directory``. Raises UsageError or OSError.

    Each part of a system gets its own copy, so that two parts never share a library's static data.
    """
    libraries = []

    def unpack_fmu(fmu: Fmu, interface: str, name: str) -> Fmu:
        from fmus.loading.archive import unpack_archive

        libraries.append(unpack_archive(fmu, interface, directory / name))
        return replace(fmu, content=b"")

    if isinstance(model, Fmu):
        model = unpack_fmu(model, plan.interface, "fmu")
    elif isinstance(model, System):
        parts = []
        for index, part in enumerate(model.parts):
            with prefix_errors(f"part {part.name!r}"):
                fmu = unpack_fmu(part.model, part.select_interface(plan.interface), f"fmu{index}")
            parts.append(replace(part, model=fmu))
        model = replace(model, parts=tuple(parts))
    return WorkerConfig(model=model, plan=plan, directory=directory, libraries=tuple(libraries))


def _release_resources(workers: list[WorkerProcess], cleanup: ExitStack | None = None) -> None:
    while workers:
        workers.pop().kill()
    if cleanup:
        cleanup.close()
