"""The state that the two steppers and the event loop share.

``solver`` is a ``SOLVER`` record, and ``work`` is [WORK_ROWS, state]. Times are in seconds.
"""

import math

import numpy as np

from fmus.worker.kernels.native import Record, jit_kernel
from specs.trace import Floats

# Row indices of the work array.
START, END, TRIAL, ABSOLUTE_TOLERANCE, NOMINAL = range(5)
MAGNITUDE = 5
"""The largest absolute value so far, or infinity for a state that is only rounding noise."""
DERIVATIVE_BEFORE_EVENT, CHECKPOINT = 6, 7
STAGES = 8
"""The first of Dormand and Prince's seven derivatives."""
POLYNOMIAL = STAGES + 7
"""The first of four coefficients that give the state within a step."""
WORK_ROWS = POLYNOMIAL + 4
_MAX_STALLED_STEPS = 200
_MIN_MAGNITUDE = 1e-100
"""A state below this counts as zero, and gives no estimate of its scale."""

SOLVER = np.dtype(
    [
        ("tolerance", np.float64),
        ("event_tolerance", np.float64),  # Relative to the time of the event.
        ("max_step", np.float64),
        ("min_step", np.float64),
        ("recheck_time", np.float64),  # When to repeat a state event that had no effect.
        ("start", np.float64),  # The step just taken.
        ("end", np.float64),
        ("next_step_size", np.float64),  # The length of the next explicit step.
        ("stiff_step_count", np.int64),
        (
            "stalled_step_count",
            np.int64,
        ),  # Short steps since a state last moved away from CHECKPOINT.
        ("is_implicit", np.int64),
        ("failure_status", np.int64),  # The status of the last evaluation that failed.
        ("bounce_time", np.float64),
        ("bounce_check_time", np.float64),  # When to look next for the end of that bounce.
        # CVode counts time from `time_origin`, so that rounding cannot lose its first steps.
        ("time_origin", np.float64),
        ("elapsed", np.float64, 1),
        ("fmu", np.int64),
        ("cvode", np.int64),
        ("end_vector", np.int64),
        ("trial_vector", np.int64),
        ("tolerance_vector", np.int64),
        ("CVode", np.int64),
        ("CVodeReInit", np.int64),
        ("CVodeSVtolerances", np.int64),
        ("CVodeSetStopTime", np.int64),
        ("CVodeGetDky", np.int64),
        ("N_VGetArrayPointer", np.int64),
    ],
    align=True,
)


@jit_kernel
def _estimate_noise(work: Floats) -> float:
    """Relative to nominal values, the rounding noise that the largest state may cause in others."""
    largest = 0.0
    for i in range(work.shape[1]):
        if work[MAGNITUDE, i] < math.inf:
            largest = max(largest, work[MAGNITUDE, i] / work[NOMINAL, i])
    return 1e-13 * min(100 * largest, 1.0)


@jit_kernel
def _compute_tolerance(solver: Record, work: Floats, state_index: int, noise: float) -> float:
    """Return the absolute tolerance of the state with index ``state_index``.

    Most FMUs report a nominal value of 1 for any unit, so it is used only as an upper bound.
    """
    nominal, magnitude = work[NOMINAL, state_index], work[MAGNITUDE, state_index]
    tolerance: float = 0.01 * solver.tolerance * nominal
    if magnitude > _MIN_MAGNITUDE:
        tolerance = min(tolerance, max(solver.tolerance * magnitude, noise * nominal))
    return tolerance


@jit_kernel
def has_magnitude_grown(work: Floats) -> bool:
    """Whether a state in ``work[END]`` exceeds twice its recorded magnitude."""
    has_grown = False
    for i in range(work.shape[1]):
        has_grown |= abs(work[END, i]) > 2 * work[MAGNITUDE, i]
    return has_grown


@jit_kernel
def update_tolerances(solver: Record, work: Floats, row: int) -> bool:
    """Scale the absolute tolerances to the states' magnitudes, including those in ``work[row]``.

    Returns whether a tolerance became tighter.
    """
    is_tighter = False
    for i in range(work.shape[1]):
        work[MAGNITUDE, i] = max(work[MAGNITUDE, i], abs(work[row, i]))
    noise = _estimate_noise(work)
    for i in range(work.shape[1]):
        tolerance = _compute_tolerance(solver, work, i, noise)
        is_tighter |= tolerance < work[ABSOLUTE_TOLERANCE, i]
        work[ABSOLUTE_TOLERANCE, i] = tolerance
    return is_tighter


@jit_kernel
def relax_tolerances(solver: Record, work: Floats) -> bool:
    """Raise the tolerances that are over 100 times too tight. Returns whether any changed."""
    has_changed, noise = False, _estimate_noise(work)
    for i in range(work.shape[1]):
        if work[MAGNITUDE, i] > _MIN_MAGNITUDE:
            work[MAGNITUDE, i] = max(work[MAGNITUDE, i], abs(work[START, i]))
            tolerance = _compute_tolerance(solver, work, i, noise)
            if tolerance > 100 * work[ABSOLUTE_TOLERANCE, i]:
                work[ABSOLUTE_TOLERANCE, i], has_changed = tolerance, True
    return has_changed


@jit_kernel
def detect_stall(solver: Record, work: Floats) -> None:
    """Raise the magnitudes if many short steps barely change any state, which indicates noise."""
    if solver.end - solver.start > 0.01 * solver.max_step:
        solver.stalled_step_count = 0
        return
    is_moving = False
    for i in range(work.shape[1]):
        is_moving |= abs(work[END, i] - work[CHECKPOINT, i]) > 0.1 * work[MAGNITUDE, i] > 0
    solver.stalled_step_count += 1
    if is_moving or solver.stalled_step_count == _MAX_STALLED_STEPS:
        solver.stalled_step_count = 0
        for i in range(work.shape[1]):
            work[CHECKPOINT, i] = work[END, i]
            if not is_moving and work[MAGNITUDE, i] < work[NOMINAL, i]:
                work[MAGNITUDE, i] *= 1000
        if not (is_moving or solver.is_implicit):
            update_tolerances(solver, work, END)
