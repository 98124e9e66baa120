"""Selects the stepper. The selection depends only on the solution, never on wall time.

Each interval between events starts with the explicit stepper, which has no restart cost, and
switches to CVode once stability rather than accuracy limits the step size.
"""

import math

from fmus.worker.kernels import cvode, dormand_prince
from fmus.worker.kernels.fmi import evaluate_derivatives, require_success
from fmus.worker.kernels.native import (
    Record,
    SimulationStopError,
    call_function,
    copy_values,
    jit_kernel,
)
from fmus.worker.kernels.solver import (
    END,
    NOMINAL,
    STAGES,
    START,
    TRIAL,
    detect_stall,
    update_tolerances,
)
from specs.trace import Floats

_STIFF_STEP_THRESHOLD = 20
_MIN_REMAINING_STEPS = 30


@jit_kernel
def restart_integration(fmu: Record, solver: Record, work: Floats, time: float) -> None:
    """Restart the explicit stepper at ``time``, from the FMU's current state."""
    solver.start, solver.is_implicit = time, False
    # Stiffness usually persists across an event, so three more stiff steps select CVode again.
    solver.stiff_step_count = min(solver.stiff_step_count, _STIFF_STEP_THRESHOLD - 3)
    count, nominals = fmu.state_count, work[NOMINAL]
    if count:
        require_success(call_function(fmu.get_states, fmu.component, work[START], count))
        for i in range(count):
            nominals[i] = 1.0  # Some FMUs return OK without writing the values.
        if fmu.get_nominals:
            require_success(call_function(fmu.get_nominals, fmu.component, nominals, count))
        for i in range(count):
            nominals[i] = abs(nominals[i]) if 0 < abs(nominals[i]) < math.inf else 1.0
        update_tolerances(solver, work, START)
    require_success(evaluate_derivatives(fmu, time, work[START], work[STAGES]))


@jit_kernel
def take_step(fmu: Record, solver: Record, work: Floats, limit: float) -> None:
    """Step from ``solver.start`` to some ``solver.end`` no later than ``limit``."""
    solver.min_step = 1e-14 * (solver.start + fmu.time_scale)
    if not solver.is_implicit:
        solver.next_step_size = max(solver.next_step_size, solver.min_step)
        is_limit_distant = limit - solver.start > _MIN_REMAINING_STEPS * solver.next_step_size
        is_stiff = solver.stiff_step_count >= (
            _STIFF_STEP_THRESHOLD if is_limit_distant else 10 * _STIFF_STEP_THRESHOLD
        )
        if not (is_stiff and solver.cvode) and dormand_prince.take_step(fmu, solver, work, limit):
            return
        if not solver.cvode:
            raise SimulationStopError("failed", "no step was short enough to follow the model")
        solver.next_step_size = max(solver.next_step_size, solver.min_step)
        cvode.restart_integration(solver, work)
    cvode.take_step(solver, work, limit)


@jit_kernel
def interpolate_state(solver: Record, work: Floats, time: float) -> None:
    """Write the state at ``time``, which is within the last step, to ``work[TRIAL]``."""
    if time >= solver.end:
        copy_values(work[END], work[TRIAL], work.shape[1])
    elif time <= solver.start:
        copy_values(work[START], work[TRIAL], work.shape[1])
    elif solver.is_implicit:
        cvode.interpolate_state(solver, work, time)
    else:
        dormand_prince.interpolate_state(solver, work, time)


@jit_kernel
def accept_step(solver: Record, work: Floats) -> None:
    """Make the end of the last step the start of the next."""
    detect_stall(solver, work)
    solver.start = solver.end
    copy_values(work[END], work[START], work.shape[1])
    copy_values(work[STAGES + 6], work[STAGES], work.shape[1])
