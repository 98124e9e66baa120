"""The implicit stepper for stiff intervals: FMPy's CVode (BDF), in one-step mode."""

import math
from ctypes import CFUNCTYPE, byref, c_int, c_int64, c_void_p, cast

import numpy as np

from fmus.cache import KERNEL_CACHE
from fmus.worker.kernels.fmi import FMU, WARNING, evaluate_derivatives, require_success
from fmus.worker.kernels.native import (
    JIT_OPTIONS,
    Record,
    SimulationStopError,
    call_function,
    call_pointer_function,
    cast_doubles,
    cast_record,
    copy_values,
    jit_kernel,
)
from fmus.worker.kernels.solver import (
    ABSOLUTE_TOLERANCE,
    END,
    SOLVER,
    START,
    TRIAL,
    relax_tolerances,
)
from specs.trace import Floats

_ONE_STEP, _REACHED_STOP_TIME = 2, 1
_NON_FINITE = -1
# CVode's results are about this much less accurate than the explicit stepper's at one tolerance.
_TOLERANCE_FACTOR = 0.1


def _evaluate_rhs(elapsed: float, states: int, derivatives: int, address: int) -> int:
    """CVode's right-hand side. Returns 0, 1 to request a shorter step, or -1 to abort."""
    solver = cast_record(address, SOLVER)
    fmu = cast_record(solver.fmu, FMU)
    if solver.failure_status > fmu.max_recoverable_status:
        return -1
    x = cast_doubles(call_pointer_function(solver.N_VGetArrayPointer, states))
    dx = cast_doubles(call_pointer_function(solver.N_VGetArrayPointer, derivatives))
    status = evaluate_derivatives(fmu, solver.time_origin + elapsed, x, dx)
    if status > WARNING:
        solver.failure_status = status
        return 1 if status <= fmu.max_recoverable_status else -1
    for i in range(fmu.state_count):
        if not math.isfinite(dx[i]):
            solver.failure_status = _NON_FINITE
            return 1
    return 0


class Cvode:
    """Owns the native objects that the one-element array ``solver`` points to. Never frees them.

    Raises OSError on a platform for which FMPy ships no CVode.
    """

    def __init__(self, solver: np.ndarray, work: Floats) -> None:
        from fmpy import sundials
        from fmpy.sundials.libraries import sundials_core, sundials_cvode, sundials_nvecserial

        self._sundials, self._solver, size = sundials, solver, work.shape[1]
        self._context = sundials.SUNContext()
        sundials.SUNContext_Create(sundials.SUN_COMM_NULL, byref(self._context))
        create_vector = CFUNCTYPE(c_void_p, c_int64, c_void_p, c_void_p)(
            ("N_VMake_Serial", sundials_nvecserial)
        )
        for name, row in (("end", END), ("trial", TRIAL), ("tolerance", ABSOLUTE_TOLERANCE)):
            solver[f"{name}_vector"] = create_vector(size, work[row].ctypes.data, self._context)
        for name in SOLVER.names or ():
            if name.startswith(("CVode", "N_V")):
                library = sundials_cvode if name.startswith("CVode") else sundials_core
                solver[name] = cast(library[name], c_void_p).value
        self._set_user_data = CFUNCTYPE(c_int, c_void_p, c_void_p)(
            ("CVodeSetUserData", sundials_cvode)
        )
        self._vector = cast(int(solver["end_vector"][0]), sundials.N_Vector)
        self._matrix = sundials.SUNDenseMatrix(size, size, self._context)
        self._linear_solver = sundials.SUNLinSol_Dense(self._vector, self._matrix, self._context)
        self._rhs_callback = KERNEL_CACHE.compile_callback(
            _evaluate_rhs, "int32(float64, intp, intp, intp)", **JIT_OPTIONS
        )

    def recreate_integrator(self) -> None:
        """Replace the integrator, so that a run cannot depend on the previous one."""
        sundials, solver = self._sundials, self._solver
        sundials.CVodeFree(byref(c_void_p(int(solver["cvode"][0]))))
        solver["cvode"] = memory = sundials.CVodeCreate(sundials.CV_BDF, self._context)
        sundials.CVodeInit(memory, sundials.CVRhsFn(self._rhs_callback.address), 0.0, self._vector)
        sundials.CVodeSetLinearSolver(memory, self._linear_solver, self._matrix)
        sundials.CVodeSetMaxStep(memory, float(solver["max_step"][0]))
        self._set_user_data(memory, solver.ctypes.data)


@jit_kernel
def restart_integration(solver: Record, work: Floats) -> None:
    """Switch to CVode, and reinitialize it at ``solver.start`` with ``work[START]``."""
    copy_values(work[START], work[END], work.shape[1])
    solver.is_implicit, solver.time_origin, solver.elapsed[0] = True, solver.start, 0.0
    call_function(solver.CVodeReInit, solver.cvode, 0.0, solver.end_vector)
    tolerance = max(_TOLERANCE_FACTOR * solver.tolerance, 1e-12)
    call_function(solver.CVodeSVtolerances, solver.cvode, tolerance, solver.tolerance_vector)


@jit_kernel
def take_step(solver: Record, work: Floats, limit: float) -> None:
    """Take one step that ends at or before ``limit``. Sets ``solver.end`` and ``work[END]``."""
    if relax_tolerances(solver, work):
        restart_integration(solver, work)  # CVode accepts new tolerances only then.
    solver.failure_status = 0
    stop = limit - solver.time_origin
    call_function(solver.CVodeSetStopTime, solver.cvode, stop)
    flag = call_function(
        solver.CVode, solver.cvode, stop, solver.end_vector, solver.elapsed, _ONE_STEP
    )
    fmu = cast_record(solver.fmu, FMU)
    if solver.failure_status > fmu.max_recoverable_status:
        require_success(solver.failure_status)
    if flag < 0 or (
        solver.failure_status and solver.time_origin + solver.elapsed[0] <= solver.start
    ):
        require_success(solver.failure_status)
        if solver.failure_status == _NON_FINITE:
            raise SimulationStopError("non_finite", "the state is not finite")
        raise SimulationStopError("failed", "no step was short enough to follow the model")
    reached = solver.time_origin + solver.elapsed[0]
    solver.end = limit if flag == _REACHED_STOP_TIME else min(reached, limit)


@jit_kernel
def interpolate_state(solver: Record, work: Floats, time: float) -> None:
    """Write the state at ``time``, which is within the last step, to ``work[TRIAL]``."""
    if call_function(
        solver.CVodeGetDky, solver.cvode, time - solver.time_origin, 0, solver.trial_vector
    ):
        # The step is shorter than the resolution of time.
        copy_values(work[END], work[TRIAL], work.shape[1])
