"""The loop for co-simulation, in which the FMU contains the solver.

The standard forbids reading a signal between setting an input and the next step.
"""

import math

from fmus.worker.kernels.events import end_simulation, process_event
from fmus.worker.kernels.fmi import (
    DISCARD,
    MAX_ITERATIONS,
    WARNING,
    advance_input_segment,
    clear_flags,
    compute_inputs,
    compute_time_tolerance,
    get_next_knot_time,
    get_next_sample_time,
    read_signals,
    report_progress,
    require_success,
    set_inputs,
    write_sample,
)
from fmus.worker.kernels.native import (
    Record,
    SimulationStopError,
    call_function,
    jit_entry_point,
    jit_kernel,
)

_LAST_SUCCESSFUL_TIME, _IS_TERMINATED = 2, 3  # Values of fmi2StatusKind.
REACHED, EVENT_REQUESTED, TERMINATED, STALLED = range(4)
"""The outcomes of a step."""
_FEEDTHROUGH_STEP = 1e-6
"""The step, as a fraction of the sample interval, after which outputs reflect a new input."""


@jit_entry_point
def run_simulation(fmu: Record, fixed_step: float) -> None:
    """Step to every sample, input knot and event, or else in steps of ``fixed_step``.

    With direct feedthrough, a sample at which an input changes is read after a very short step.
    Times are in seconds, and ``fixed_step`` is 0 for variable steps. Raises SimulationStopError
    if the simulation stops early.
    """
    time, step_count, needs_event = 0.0, 0, False
    next_event_time = process_event(fmu, time) if fmu.uses_event_mode else math.inf
    compute_inputs(fmu, time)
    while True:
        tolerance = max(compute_time_tolerance(fmu, time), 1e-3 * fixed_step)
        segment_index = fmu.segment_index
        has_input_step = advance_input_segment(fmu, time)
        needs_inputs = fmu.segment_index != segment_index or fmu.is_ramping
        is_sample = get_next_sample_time(fmu) <= time + tolerance
        if fmu.uses_event_mode and (
            needs_event or has_input_step or next_event_time <= time + tolerance
        ):
            require_success(call_function(fmu.enter_event_mode, fmu.component))
            is_due = time < next_event_time <= time + tolerance
            next_event_time = process_event(fmu, next_event_time if is_due else time)
            needs_inputs = False
        elif is_sample and needs_inputs and fmu.has_feedthrough:
            require_success(set_inputs(fmu, time, False))
            step_size = _FEEDTHROUGH_STEP * fmu.sample_interval
            # The last sample needs a shorter step, to stay within the FMU's stop time.
            step_size = min(step_size, fmu.stop_time_margin / 2 + fmu.stop_time - time)
            time, needs_event = _advance_time(fmu, time, step_size, time + step_size)
            needs_inputs = False
            read_signals(fmu)
        elif is_sample:
            read_signals(fmu)
            if needs_inputs:
                compute_inputs(fmu, time)
        if is_sample:
            write_sample(fmu)
        if get_next_sample_time(fmu) == math.inf:
            return
        if needs_inputs:
            require_success(set_inputs(fmu, time, False))

        step_count += 1
        if fixed_step:
            target, step_size = step_count * fixed_step, fixed_step  # A running sum would drift.
        else:
            target = min(get_next_knot_time(fmu), next_event_time)
            sample_time = get_next_sample_time(fmu)
            if target >= sample_time - compute_time_tolerance(fmu, sample_time):
                target = sample_time
            step_size = target - time
            if step_size <= 0:  # The step for the feedthrough has passed a knot.
                continue
        time, needs_event = _advance_time(fmu, time, step_size, target)
        report_progress(fmu, time)


@jit_kernel
def _advance_time(fmu: Record, time: float, step_size: float, target: float) -> tuple[float, bool]:
    """Step to ``target``. Returns the time reached, and whether the FMU requests event mode."""
    status, time, outcome = step_instance(fmu, time, step_size, target)
    require_success(status)
    if outcome == STALLED:
        raise SimulationStopError("zeno", "the model keeps returning early without time passing")
    if outcome == TERMINATED:
        report_progress(fmu, time)
        end_simulation(fmu, time)
    return time, outcome == EVENT_REQUESTED


@jit_kernel
def step_instance(
    instance: Record, time: float, step_size: float, target: float
) -> tuple[int, float, int]:
    """Step from ``time`` to ``target``. Returns the FMI status, time reached and outcome."""
    component, flags, reached = instance.component, instance.flags, instance.reached_time
    clear_flags(instance)
    if instance.version < 3:
        status = call_function(instance.do_step, component, time, step_size, 1)
        if status == DISCARD and instance.get_boolean_status and instance.get_real_status:
            status = call_function(instance.get_boolean_status, component, _IS_TERMINATED, flags)
            if not (0 <= status <= WARNING and flags[0]):
                return DISCARD if 0 <= status <= WARNING else status, target, REACHED
            reached[0] = time
            status = call_function(
                instance.get_real_status, component, _LAST_SUCCESSFUL_TIME, reached
            )
            end_time = _get_end_time(instance, step_size, target)
            return 0 if status == DISCARD else status, end_time, TERMINATED
        return status, target, REACHED

    repeat_count, tolerance = 0, compute_time_tolerance(instance, target)
    while repeat_count < MAX_ITERATIONS:
        event_flag, terminate_flag, early_return_flag = flags, flags[1:], flags[2:]
        reached[0] = time
        status = call_function(
            instance.do_step,
            component,
            time,
            step_size,
            1,
            event_flag,
            terminate_flag,
            early_return_flag,
            reached,
        )
        if terminate_flag[0] and status <= DISCARD:
            return 0, _get_end_time(instance, step_size, target), TERMINATED
        outcome = EVENT_REQUESTED if instance.uses_event_mode and event_flag[0] else REACHED
        is_early = early_return_flag[0] and not reached[0] >= target - tolerance
        if not (is_early and 0 <= status <= WARNING):
            return status, target, outcome
        repeat_count = 0 if reached[0] > time + tolerance else repeat_count + 1
        if outcome == EVENT_REQUESTED and not repeat_count:
            return status, reached[0], outcome
        time, step_size = reached[0], target - reached[0]
        report_progress(instance, time)
        clear_flags(instance)
    return 0, time, STALLED


@jit_kernel
def _get_end_time(instance: Record, step_size: float, target: float) -> float:
    time: float = instance.reached_time[0]
    return time if time < target - 1e-6 * step_size else target
