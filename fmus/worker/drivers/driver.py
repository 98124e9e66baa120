"""What the drivers of an FMU and of a system share: the solver, the samples and a job's result."""

import contextlib
import ctypes
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numba
import numpy as np

from fmus.internals.catalog import INDICATOR
from fmus.protocol.messages import Job, JobResult
from fmus.protocol.outcome import Status
from fmus.protocol.sample_buffer import IS_COMPLETE, VALUES, SampleBuffer
from fmus.protocol.settings import Plan
from fmus.worker.drivers.records import set_fields
from fmus.worker.instance import FmiCallError, Instance
from fmus.worker.kernels import model_exchange
from fmus.worker.kernels.cvode import Cvode
from fmus.worker.kernels.fmi import ERROR, FMU, PORT
from fmus.worker.kernels.native import SimulationStopError
from fmus.worker.kernels.solver import SOLVER, WORK_ROWS
from fmus.worker.kernels.zero_crossings import INDICATOR_ROWS, LOW
from specs.trace import Floats

TOLERANCE, TIGHT_TOLERANCE = 1e-8, 1e-11
# Relative to the time of the event.
EVENT_TOLERANCE, TIGHT_EVENT_TOLERANCE = 1e-11, 1e-14
MAX_STEP_FRACTION = 1e-3
"""As a fraction of the stop time."""
MAX_EVENT_VALUES = 50_000_000
"""Without those of internal signals, which the sample buffer limits."""


class Driver(ABC):
    """Runs jobs with a compiled loop, which a subclass's constructor selects.

    The first elements of ``values`` receive the latest value of each column of ``plan``.
    ``fixed_step`` is the longest fixed step in seconds, or 0.
    """

    def __init__(
        self, plan: Plan, sample_buffer: SampleBuffer, values: Floats, fixed_step: float
    ) -> None:
        self.is_corrupt = False
        """Whether an FMU reported a fatal error, after which no function may be called."""
        self._plan, self._sample_buffer, self._values = plan, sample_buffer, values
        self._instances: Sequence[Instance] = ()
        self._stop_time = float(plan.time[-1])
        # Rounding may carry the last step just past the stop time.
        self._stop_time_margin = 1e-9 * self._stop_time + 1e-6 * fixed_step
        self._fmu, self._solver = np.zeros(1, FMU), np.zeros(1, SOLVER)
        self._work = np.zeros((WORK_ROWS, 0))
        self._indicators = np.zeros((INDICATOR_ROWS, 0))
        self._cvode: Cvode | None = None
        self._spill_error: OSError | None = None
        self._samples = np.append(plan.time, np.inf)
        self._values_before = np.zeros(len(plan.columns))
        self._spill = ctypes.CFUNCTYPE(ctypes.c_int)(self._spill_rows)
        self._max_event_count = MAX_EVENT_VALUES // (2 * (VALUES + plan.required_count))
        set_fields(
            self._fmu,
            values=values.ctypes.data,
            values_before=self._values_before.ctypes.data,
            input_count=len(plan.inputs),
            checked_count=plan.required_count,
            column_count=len(plan.columns),
            header=sample_buffer.header.ctypes.data,
            rows=sample_buffer.rows.ctypes.data,
            capacity=len(sample_buffer.rows),
            spill=ctypes.cast(self._spill, ctypes.c_void_p).value,
            stop_time=self._stop_time,
            stop_time_margin=self._stop_time_margin,
            sample_interval=plan.time[1],
            time_scale=min(1.0, 100 * self._stop_time),
        )

    def _select_loop(self, loop: Any, *arguments: object) -> None:
        arguments = (self._fmu[0], *arguments)
        # Compile before the first job, so that compilation does not count towards its timeout.
        loop.compile(tuple(map(numba.typeof, arguments)))
        self._loop = partial(loop, *arguments)

    def _select_model_exchange_loop(
        self, indicator_offsets: Sequence[int], max_step: float = math.inf
    ) -> None:
        """The counts of states and indicators must be in ``_fmu``. ``max_step`` is in seconds.

        ``indicator_offsets`` has the index of each part's first event indicator.
        """
        max_step = min(max_step, MAX_STEP_FRACTION * self._stop_time)
        state_count, indicator_count = self._fmu[["state_count", "indicator_count"]][0]
        self._work = np.zeros((WORK_ROWS, state_count))
        self._indicators = indicators = np.zeros((INDICATOR_ROWS, indicator_count))
        self._create_indicator_port(indicator_offsets)
        set_fields(self._solver, fmu=self._fmu.ctypes.data, max_step=max_step)
        if state_count:
            with contextlib.suppress(OSError):  # FMPy has no CVode for some platforms.
                self._cvode = Cvode(self._solver, self._work)
        self._select_loop(model_exchange.run_simulation, self._solver[0], self._work, indicators)

    def _create_indicator_port(self, indicator_offsets: Sequence[int]) -> None:
        slots_by_column = {
            column: indicator_offsets[variable.address.reference] + variable.address.index
            for column, variable in enumerate(self._plan.columns)
            if variable.causality == INDICATOR
        }
        if not slots_by_column:
            return
        self._indicator_port = np.zeros(1, PORT)
        self._indicator_indices = np.array([[*slots_by_column], [*slots_by_column.values()]])
        set_fields(
            self._indicator_port,
            buffer=self._indicators[LOW].ctypes.data,
            columns=self._indicator_indices[0].ctypes.data,
            slots=self._indicator_indices[1].ctypes.data,
            column_count=len(slots_by_column),
        )
        self._fmu["indicator_port"] = self._indicator_port.ctypes.data

    def bind_instances(self, instances: Sequence[Instance]) -> None:
        """Look up the functions for the loop. Raises UsageError if a required one is missing."""
        if instances is not self._instances:
            self._instances = instances
            self._bind_functions()

    @abstractmethod
    def _bind_functions(self) -> None: ...

    @abstractmethod
    def _initialize_instances(self, job: Job, tolerance: float) -> None:
        """Raises FmiCallError or SimulationStopError."""

    @abstractmethod
    def _terminate_instances(self) -> None:
        """Raises FmiCallError."""

    def run_job(self, job: Job) -> JobResult:
        """Simulate with new instances and terminate them. Raises OSError if the disk is full."""
        job_result = self._simulate_job(job)
        if self._spill_error:
            raise self._spill_error
        if job_result.status is Status.OK:
            self._sample_buffer.header[IS_COMPLETE] = 1
        if job_result.status in (Status.OK, Status.TERMINATED):
            try:
                self._terminate_instances()
            except FmiCallError as error:
                self.is_corrupt = error.status > ERROR
                return JobResult(Status.FAILED, "the model reported an error on termination")
        return job_result

    def _simulate_job(self, job: Job) -> JobResult:
        plan, input_table, stop_time = self._plan, job.input_table, self._stop_time
        samples = self._samples
        if job.refinement > 1:
            fractions = np.arange(job.refinement) / job.refinement
            refined_times = plan.time[:-1, None] + np.diff(plan.time)[:, None] * fractions
            samples = np.append(refined_times, (stop_time, np.inf))
        tolerance = TIGHT_TOLERANCE if job.is_confirmation else TOLERANCE
        set_fields(
            self._fmu,
            event_info=0,
            event_time=0,
            stale_event_time=np.nan,
            knots=input_table.knots.ctypes.data,
            knot_values=input_table.knot_values.ctypes.data,
            slopes=input_table.slopes.ctypes.data,
            jumps=input_table.jumps.ctypes.data,
            segment_index=0,
            samples=samples.ctypes.data,
            sample_index=0,
            remaining_event_count=self._max_event_count,
            valid_until=np.inf,
        )
        set_fields(
            self._solver,
            tolerance=tolerance,
            event_tolerance=TIGHT_EVENT_TOLERANCE if job.is_confirmation else EVENT_TOLERANCE,
            stiff_step_count=0,
            stalled_step_count=0,
            next_step_size=MAX_STEP_FRACTION * stop_time / 100,
            recheck_time=np.inf,
        )
        self._values[:], self._work[:], self._indicators[:] = 0, 0, 0
        if self._cvode:
            self._cvode.recreate_integrator()
        try:
            self._initialize_instances(job, tolerance)
            self._loop()
        except FmiCallError as error:
            self.is_corrupt = error.status > ERROR
            return JobResult(Status.FAILED, "the model failed to initialise")
        except SimulationStopError as stop:
            name, cause = stop.args
            self.is_corrupt = name == "fatal"
            status = Status.FAILED if self.is_corrupt else Status(name)
            if status is Status.NON_FINITE:
                optional_names = plan.optional_names
                variables = itertools.compress(plan.columns, ~np.isfinite(self._values))
                names = (v.name for v in variables if v.name not in optional_names)
                cause = next((f"{name} is not finite" for name in names), cause)
                if self._fmu["sample_index"][0] == 0:
                    cause += " (`ignore` leaves out an output that is always so)"
            return JobResult(status, cause, float(self._fmu["valid_until"][0]))
        return JobResult(Status.OK)

    def _spill_rows(self) -> int:
        try:
            self._sample_buffer.spill_rows()
        except OSError as error:
            self._spill_error = error
            return 1
        return 0
