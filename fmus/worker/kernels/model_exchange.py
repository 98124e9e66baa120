"""The event loop for model exchange."""

import math

from fmus.protocol.sample_buffer import BEFORE_EVENT, BEFORE_STEP
from fmus.worker.kernels import stepping, zero_crossings
from fmus.worker.kernels.events import end_simulation, process_event, record_due_samples
from fmus.worker.kernels.fmi import (
    advance_input_segment,
    clear_flags,
    compute_time_tolerance,
    copy_indicators,
    get_next_knot_time,
    read_signals,
    record_event,
    report_progress,
    require_success,
    set_inputs,
    set_time_and_states,
)
from fmus.worker.kernels.native import (
    Record,
    SimulationStopError,
    call_function,
    cast_doubles,
    copy_values,
    jit_entry_point,
    jit_kernel,
)
from fmus.worker.kernels.solver import DERIVATIVE_BEFORE_EVENT, END, NOMINAL, STAGES, START, TRIAL
from fmus.worker.kernels.zero_crossings import HIGH, LOW, PRE_EVENT
from specs.trace import Floats

CHATTER_EVENT_COUNT = 1000
# This many steps within this fraction of the stop time mean that the solver has stalled.
STALL_STEP_COUNT, STALL_TIME_FRACTION = 1_000_000, 1e-3
_RECHECK_DELAY = 1e-3
"""The fraction of a step after which a state event without effect is repeated."""


@jit_entry_point
def run_simulation(fmu: Record, solver: Record, work: Floats, indicators: Floats) -> None:
    """Simulate an FMU that has just left initialization mode.

    ``work`` is [WORK_ROWS, state] and ``indicators`` is [INDICATOR_ROWS, indicator]. Raises
    SimulationStopError if the simulation stops early.
    """
    time = event_window_start = step_window_start = 0.0
    event_count = step_count = 0
    next_event_time = _process_event_and_restart(fmu, solver, work, indicators, time)
    zero_crossings.cancel_bounce_check(solver)
    while time < fmu.stop_time:
        limit = min(get_next_knot_time(fmu), fmu.stop_time, solver.recheck_time)
        if next_event_time <= limit + compute_time_tolerance(fmu, limit):
            limit = next_event_time
        stepping.take_step(fmu, solver, work, limit)
        time, has_crossed = zero_crossings.scan_step(fmu, solver, work, indicators)
        report_progress(fmu, time)
        zero_crossings.set_interpolated_state(fmu, solver, work, time)
        read_signals(fmu)
        is_model_event = _complete_step(fmu, time) or has_crossed or time >= next_event_time
        segment_index = fmu.segment_index
        if advance_input_segment(fmu, time) or is_model_event or time >= solver.recheck_time:
            next_event_time = _handle_event(
                fmu, solver, work, indicators, time, is_model_event, has_crossed
            )
            event_count += 1
        else:
            stepping.accept_step(solver, work)
            if fmu.segment_index != segment_index:
                require_success(set_inputs(fmu, time, True))

        step_count += 1
        if event_count == CHATTER_EVENT_COUNT:
            if time - event_window_start < min(1e-6 * fmu.stop_time, 1e-4 + 1e-8 * time):
                fmu.valid_until = event_window_start
                raise SimulationStopError(
                    "zeno", "the model switches back and forth without end (chattering)"
                )
            event_count, event_window_start = 0, time
        if step_count == STALL_STEP_COUNT:
            if time - step_window_start < STALL_TIME_FRACTION * fmu.stop_time:
                raise SimulationStopError(
                    "failed", "the steps became too short to reach the stop time"
                )
            step_count, step_window_start = 0, time
    require_success(set_time_and_states(fmu, time, work[START]))
    record_due_samples(fmu, time)


@jit_kernel
def _complete_step(fmu: Record, time: float) -> bool:
    """Notify the FMU that the step is accepted. Returns whether it requests an event."""
    clear_flags(fmu)
    if fmu.complete_step:
        require_success(
            call_function(fmu.complete_step, fmu.component, 1, fmu.flags, fmu.flags[1:])
        )
    if fmu.flags[1]:
        end_simulation(fmu, time)
    return bool(fmu.flags[0])


@jit_kernel
def _process_event_and_restart(
    fmu: Record, solver: Record, work: Floats, indicators: Floats, time: float
) -> float:
    next_event_time = process_event(fmu, time)
    stepping.restart_integration(fmu, solver, work, time)
    zero_crossings.read_indicators(fmu, indicators[LOW])
    copy_indicators(fmu)
    return next_event_time


@jit_kernel
def _handle_event(
    fmu: Record,
    solver: Record,
    work: Floats,
    indicators: Floats,
    time: float,
    is_model_event: bool,
    is_state_event: bool,
) -> float:
    """Process and record an event. Returns the time of the next time event.

    ``is_model_event`` is false for an input step or a recheck.
    """
    is_recheck = time >= solver.recheck_time
    copy_values(cast_doubles(fmu.values), cast_doubles(fmu.values_before), fmu.column_count)
    copy_values(indicators[LOW], indicators[PRE_EVENT], fmu.indicator_count)
    copy_values(work[TRIAL], work[END], fmu.state_count)
    if (is_state_event or is_recheck) and fmu.state_count:
        derivatives = work[DERIVATIVE_BEFORE_EVENT]
        require_success(
            call_function(fmu.get_derivatives, fmu.component, derivatives, fmu.state_count)
        )
    require_success(call_function(fmu.enter_event_mode, fmu.component))
    next_event_time = _process_event_and_restart(fmu, solver, work, indicators, time)

    has_state_jumped = False
    for i in range(fmu.state_count):
        has_state_jumped |= work[START, i] != work[END, i]
    has_indicator_changed = zero_crossings.has_sign_change(indicators[PRE_EVENT], indicators[LOW])
    has_effect = has_state_jumped or (
        (is_state_event or is_recheck) and _has_dynamics_changed(solver, work)
    )
    record_event(
        fmu,
        BEFORE_EVENT if is_model_event or has_effect or has_indicator_changed else BEFORE_STEP,
        time,
    )
    if is_model_event or has_indicator_changed or not is_recheck:
        zero_crossings.cancel_bounce_check(solver)
    if is_model_event and has_state_jumped and has_indicator_changed:
        zero_crossings.start_bounce_check(fmu, solver, work, indicators)

    # An event is located to within the noise of the FMU's equation solvers. So the FMU may find
    # its relation unchanged although the indicator has crossed, and no later crossing would follow.
    if is_recheck:
        solver.recheck_time = math.inf
    if is_state_event and not (
        has_effect or zero_crossings.has_sign_change(indicators[HIGH], indicators[LOW])
    ):
        delay = max(_RECHECK_DELAY * solver.next_step_size, 2 * compute_time_tolerance(fmu, time))
        solver.recheck_time = min(solver.recheck_time, time + delay)
    return next_event_time


@jit_kernel
def _has_dynamics_changed(solver: Record, work: Floats) -> bool:
    """Whether the event changed a derivative by far more than noise."""
    has_changed = False
    for i in range(work.shape[1]):
        change = abs(work[STAGES, i] - work[DERIVATIVE_BEFORE_EVENT, i])
        has_changed |= change * solver.next_step_size > 1e-4 * (
            abs(work[START, i]) + work[NOMINAL, i]
        )
    return has_changed
