"""The explicit stepper: the 5(4) pair of Dormand and Prince (1980), with Shampine's interpolant."""

import math

import numpy as np

from fmus.worker.kernels.fmi import WARNING, evaluate_derivatives, require_success
from fmus.worker.kernels.native import Record, SimulationStopError, jit_kernel
from fmus.worker.kernels.solver import (
    ABSOLUTE_TOLERANCE,
    END,
    MAGNITUDE,
    POLYNOMIAL,
    STAGES,
    START,
    TRIAL,
    has_magnitude_grown,
    update_tolerances,
)
from specs.trace import Floats

_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR_WEIGHTS = np.array(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
)
_DENSE_OUTPUT_WEIGHTS = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)
# At our tolerances, error control alone keeps step size times eigenvalue far below this.
_STIFFNESS_THRESHOLD = 0.5
_MAX_REJECTIONS = 5
"""This many step reductions remove a truncation error, but not rounding noise."""


@jit_kernel
def take_step(fmu: Record, solver: Record, work: Floats, limit: float) -> bool:
    """Take one step that ends at or before ``limit``. Sets ``solver.end`` and ``work[END]``.

    Returns False if the tolerance requires a step below ``solver.min_step``.
    """
    remaining, growth, rejection_count = limit - solver.start, 5.0, 0
    initial_step_size = solver.next_step_size
    while True:
        reaches_limit = remaining <= 1.01 * solver.next_step_size
        end = limit if reaches_limit else solver.start + solver.next_step_size
        step_size = end - solver.start
        status = _run_stages(fmu, solver.start, end, work)
        error, state_index = (
            _estimate_error(solver, work, step_size) if status <= WARNING else (math.nan, 0)
        )
        if error <= 1 and has_magnitude_grown(work) and update_tolerances(solver, work, END):
            error, state_index = _estimate_error(solver, work, step_size)
        if error <= 1:
            break
        rejection_count += 1
        is_noise = rejection_count > _MAX_REJECTIONS and math.isfinite(error)
        if is_noise and work[MAGNITUDE, state_index] < math.inf:
            work[MAGNITUDE, state_index] = math.inf
            solver.next_step_size, rejection_count = initial_step_size, 0
            update_tolerances(solver, work, START)
            continue
        # A trial point may lie where the model is undefined although the solution does not.
        solver.next_step_size = step_size * (
            max(0.9 * error**-0.2, 0.1) if math.isfinite(error) else 0.25
        )
        growth = 1.0
        if solver.next_step_size < solver.min_step or status > fmu.max_recoverable_status:
            require_success(status)
            if not math.isfinite(error):
                raise SimulationStopError("non_finite", "the state is not finite")
            return False

    candidate_step = step_size * min(0.9 * max(error, 1e-10) ** -0.2, growth)
    candidate_step = max(
        candidate_step, solver.next_step_size if reaches_limit else solver.min_step
    )
    solver.next_step_size, solver.end = min(candidate_step, solver.max_step), end
    if 8 * step_size < solver.max_step and not reaches_limit and _is_stiff(work, step_size):
        solver.stiff_step_count += 1
    else:
        solver.stiff_step_count = max(solver.stiff_step_count - 1, 0)
    _fit_polynomial(work, step_size)
    return True


@jit_kernel
def _run_stages(fmu: Record, start: float, end: float, work: Floats) -> int:
    step_size = end - start
    for stage in range(1, 7):
        target = END if stage == 6 else TRIAL
        for i in range(work.shape[1]):
            slope = 0.0
            for previous_stage in range(stage):
                slope += _WEIGHTS[stage, previous_stage] * work[STAGES + previous_stage, i]
            work[target, i] = work[START, i] + step_size * slope
        time = end if stage >= 5 else start + _NODES[stage] * step_size
        status = evaluate_derivatives(fmu, time, work[target], work[STAGES + stage])
        if status > WARNING:
            return status
    return 0


@jit_kernel
def _estimate_error(solver: Record, work: Floats, step_size: float) -> tuple[float, int]:
    """Return the maximum error relative to its tolerance, and the index of that state.

    A mean would hide the error of one state among many.
    """
    max_error, max_error_index = 0.0, 0
    for i in range(work.shape[1]):
        estimate = 0.0
        for stage in range(7):
            estimate += _ERROR_WEIGHTS[stage] * work[STAGES + stage, i]
        size = max(abs(work[START, i]), abs(work[END, i]))
        if not math.isfinite(estimate + work[END, i]):
            return math.nan, i
        tolerance = work[ABSOLUTE_TOLERANCE, i] + solver.tolerance * size
        if abs(step_size * estimate) > max_error * tolerance:
            max_error, max_error_index = abs(step_size * estimate) / tolerance, i
    return max_error, max_error_index


@jit_kernel
def _is_stiff(work: Floats, step_size: float) -> bool:
    """Hairer's test: the last two stages have the same time, and give the dominant eigenvalue."""
    derivative_norm_squared = state_norm_squared = 0.0
    for i in range(work.shape[1]):
        scale = 1 / work[ABSOLUTE_TOLERANCE, i]
        derivative_norm_squared += (scale * (work[STAGES + 6, i] - work[STAGES + 5, i])) ** 2
        state_norm_squared += (scale * (work[END, i] - work[TRIAL, i])) ** 2
    return step_size**2 * derivative_norm_squared > _STIFFNESS_THRESHOLD**2 * state_norm_squared


@jit_kernel
def _fit_polynomial(work: Floats, step_size: float) -> None:
    for i in range(work.shape[1]):
        change = work[END, i] - work[START, i]
        curvature = step_size * work[STAGES, i] - change
        correction = 0.0
        for stage in range(7):
            correction += _DENSE_OUTPUT_WEIGHTS[stage] * work[STAGES + stage, i]
        work[POLYNOMIAL, i] = change
        work[POLYNOMIAL + 1, i] = curvature
        work[POLYNOMIAL + 2, i] = change - step_size * work[STAGES + 6, i] - curvature
        work[POLYNOMIAL + 3, i] = step_size * correction


@jit_kernel
def interpolate_state(solver: Record, work: Floats, time: float) -> None:
    """Write the state at ``time``, which is within the last step, to ``work[TRIAL]``."""
    fraction = (time - solver.start) / (solver.end - solver.start)
    complement = 1 - fraction
    for i in range(work.shape[1]):
        inner = work[POLYNOMIAL + 2, i] + complement * work[POLYNOMIAL + 3, i]
        outer = work[POLYNOMIAL, i] + complement * (work[POLYNOMIAL + 1, i] + fraction * inner)
        work[TRIAL, i] = work[START, i] + fraction * outer
