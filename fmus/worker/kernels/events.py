"""Event mode, for model exchange and for co-simulation with clocks."""

import math

import numpy as np

from fmus.worker.kernels.fmi import (
    MAX_ITERATIONS,
    compute_time_tolerance,
    get_next_sample_time,
    read_signals,
    record_sample,
    require_success,
    set_inputs,
    transfer_clocked_values,
)
from fmus.worker.kernels.native import (
    Record,
    SimulationStopError,
    call_function,
    cast_record,
    jit_kernel,
)

CLOCK = np.dtype(
    [
        ("reference", np.uint32, 1),
        ("activation", np.uint8, 1),  # Always 1: the argument of fmi3SetClock.
        ("shift", np.float64),
        ("interval", np.float64),
        ("tick_count", np.int64),
    ],
    align=True,
)
_CLOCK_BYTES = CLOCK.itemsize
_MAX_IMMEDIATE_EVENTS = 100
"""A time event that is still due after this many is stale: the FMU failed to clear it."""


@jit_kernel
def record_due_samples(fmu: Record, time: float) -> None:
    """Record the current signals for each pending sample at or before ``time``."""
    while get_next_sample_time(fmu) <= time + compute_time_tolerance(fmu, time):
        record_sample(fmu)


@jit_kernel
def end_simulation(fmu: Record, time: float) -> None:
    """Stop at the FMU's request: record the due samples and raise SimulationStopError."""
    record_due_samples(fmu, time)
    if get_next_sample_time(fmu) == math.inf:
        raise SimulationStopError("ok", "")
    raise SimulationStopError("terminated", "the model ended the simulation")


@jit_kernel
def process_event(fmu: Record, time: float) -> float:
    """Set the inputs, handle the events due at ``time``, read the signals and leave event mode.

    Returns the time of the next time event or clock tick, which is later than ``time``.
    """
    require_success(set_inputs(fmu, time, False))
    next_event_time = _iterate_discrete_states(fmu, time)
    if _activate_clocks(fmu, time):
        next_event_time = _iterate_discrete_states(fmu, time)
    immediate_count = 0
    while next_event_time <= time and next_event_time != fmu.stale_event_time:
        # The FMU may handle the event only after event mode is entered again.
        require_success(call_function(fmu.leave_event_mode, fmu.component))
        require_success(call_function(fmu.enter_event_mode, fmu.component))
        next_event_time = _iterate_discrete_states(fmu, time)
        immediate_count += 1
        if immediate_count == _MAX_IMMEDIATE_EVENTS:
            fmu.stale_event_time = next_event_time
    read_signals(fmu)
    transfer_clocked_values(fmu, -1)
    require_success(call_function(fmu.leave_event_mode, fmu.component))
    if not next_event_time > time:
        next_event_time = math.inf
    for index in range(fmu.clock_count):
        next_event_time = min(next_event_time, _get_next_tick(_get_clock(fmu, index)))
    return next_event_time


@jit_kernel
def update_discrete_states(instance: Record) -> int:
    """Do one event iteration, and fill ``instance.event_info``. Returns the FMI status."""
    function, component, info = (
        instance.update_discrete_states,
        instance.component,
        instance.event_info,
    )
    # The event time is not cleared: OpenModelica writes that of a clock tick only once.
    info[0] = info[1] = 0
    if instance.version == 2:
        status: int = call_function(function, component, info)
    else:  # FMI 3 has one argument for each field of an fmi2EventInfo.
        status = call_function(
            function, component, info, info[1:], info[2:], info[3:], info[4:], instance.event_time
        )
    return status


@jit_kernel
def _iterate_discrete_states(fmu: Record, time: float) -> float:
    """Iterate to a fixed point. Returns the time of the next time event, or infinity."""
    info = fmu.event_info
    for _ in range(MAX_ITERATIONS):
        require_success(update_discrete_states(fmu))
        if info[1]:
            transfer_clocked_values(fmu, -1)
            end_simulation(fmu, time)
        if not info[0]:
            return fmu.event_time[0] if info[4] else math.inf
    raise SimulationStopError("zeno", "the model keeps switching without time passing")


@jit_kernel
def _get_clock(fmu: Record, index: int) -> Record:
    return cast_record(fmu.clocks + index * _CLOCK_BYTES, CLOCK)


@jit_kernel
def _get_next_tick(clock: Record) -> float:
    tick: float = clock.shift + clock.tick_count * clock.interval  # A running sum would drift.
    return tick


@jit_kernel
def _activate_clocks(fmu: Record, time: float) -> bool:
    """Activate the clocks that tick at ``time`` and set their inputs. True if there is one."""
    has_ticked = False
    for index in range(fmu.clock_count):
        clock = _get_clock(fmu, index)
        if _get_next_tick(clock) <= time + compute_time_tolerance(fmu, time):
            require_success(
                call_function(fmu.set_clock, fmu.component, clock.reference, 1, clock.activation)
            )
            transfer_clocked_values(fmu, index)
            clock.tick_count += 1
            has_ticked = True
            if _get_next_tick(clock) <= time:
                raise SimulationStopError(
                    "zeno", "a clock's interval is below the resolution of time"
                )
    return has_ticked
