"""A common interface to FMI 1, 2 and 3: sets inputs, reads signals and records them.

``fmu`` is an ``FMU`` record, times are in seconds, and an integer result is an FMI status.
"""

import math
from typing import Any

import numpy as np

from fmus.protocol.sample_buffer import (
    EVENTS_LOST,
    IS_READING_INTERNALS,
    KIND,
    PROGRESS,
    ROW_COUNT,
    SAMPLE,
    TIME,
    VALUES,
)
from fmus.worker.kernels.native import (
    Pointer,
    Record,
    SimulationStopError,
    call_function,
    cast_doubles,
    cast_pointer,
    cast_record,
    copy_values,
    jit_kernel,
)

WARNING, DISCARD, ERROR, FATAL = 1, 2, 3, 4
MAX_ITERATIONS = 1000

# The name of each function in FMI 1, 2 and 3.
FUNCTIONS = {
    "set_time": (None, "SetTime", "SetTime"),
    "set_states": (None, "SetContinuousStates", "SetContinuousStates"),
    "get_states": (None, "GetContinuousStates", "GetContinuousStates"),
    "get_nominals": (None, "GetNominalsOfContinuousStates", "GetNominalsOfContinuousStates"),
    "get_derivatives": (None, "GetDerivatives", "GetContinuousStateDerivatives"),
    "get_indicators": (None, "GetEventIndicators", "GetEventIndicators"),
    "complete_step": (None, "CompletedIntegratorStep", "CompletedIntegratorStep"),
    "enter_event_mode": (None, "EnterEventMode", "EnterEventMode"),
    "update_discrete_states": (None, "NewDiscreteStates", "UpdateDiscreteStates"),
    "leave_event_mode": (None, "EnterContinuousTimeMode", "EnterContinuousTimeMode"),
    "set_clock": (None, None, "SetClock"),
    "do_step": ("DoStep", "DoStep", "DoStep"),
    "get_boolean_status": (None, "GetBooleanStatus", None),
    "get_real_status": (None, "GetRealStatus", None),
}

INSTANCE_FIELDS: list[Any] = [
    *((name, np.int64) for name in FUNCTIONS),
    ("component", np.int64),
    ("version", np.int64),
    ("state_count", np.int64),
    ("indicator_count", np.int64),
    ("flags", np.int32, 6),  # Output arguments.
    ("reached_time", np.float64, 1),
    ("event_info", np.int32, 6),  # With the next field, an fmi2EventInfo.
    ("event_time", np.float64, 1),
    ("uses_event_mode", np.int64),
    ("max_recoverable_status", np.int64),  # After which a shorter step may be tried.
    ("header", np.int64),  # Of the SampleBuffer.
    ("time_scale", np.float64),  # Added to the time in relative tolerances.
]
"""The state of one instance. A function of an ``instance`` also accepts the part of a system."""

FMU = np.dtype(
    [
        *INSTANCE_FIELDS,
        ("stale_event_time", np.float64),
        ("has_feedthrough", np.int64),
        ("clocks", np.int64),  # CLOCK records.
        ("clock_count", np.int64),
        # The addresses of an InputTable's arrays, and the index of its current segment.
        ("knots", np.int64),
        ("knot_values", np.int64),
        ("slopes", np.int64),
        ("jumps", np.int64),
        ("segment_index", np.int64),
        ("is_ramping", np.int64),
        # PORT records, setters first, and the latest value of each column, inputs first.
        ("ports", np.int64),
        ("setter_count", np.int64),
        ("unclocked_port_count", np.int64),  # Those of clocked variables follow.
        ("port_count", np.int64),
        ("indicator_port", np.int64),  # Its buffer has the solver's latest indicators. May be 0.
        ("values", np.int64),
        ("values_before", np.int64),
        ("input_count", np.int64),
        ("checked_count", np.int64),
        ("column_count", np.int64),
        # The sample times, which end with infinity, and the SampleBuffer.
        ("samples", np.int64),
        ("sample_index", np.int64),
        ("rows", np.int64),
        ("capacity", np.int64),
        ("spill", np.int64),
        ("remaining_event_count", np.int64),
        ("stop_time", np.float64),
        ("stop_time_margin", np.float64),  # By which the FMU may be advanced beyond stop_time.
        ("sample_interval", np.float64),
        ("valid_until", np.float64),
    ],
    align=True,
)

STORAGE = ("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
PORT = np.dtype(
    [
        ("function", np.int64),  # Gets or sets all variables of one type.
        ("storage", np.int64),
        ("continuous", np.int64),
        ("is_internal", np.int64),  # Whether it gets internal signals. Then function may be 0.
        ("clock", np.int64),  # For clocked inputs, the index of their clock. Otherwise -1.
        ("references", np.int64),
        ("reference_count", np.int64),
        ("buffer", np.int64),
        ("value_count", np.int64),
        ("columns", np.int64),  # Column columns[i] is at index slots[i] of the buffer.
        ("slots", np.int64),
        ("column_count", np.int64),
    ],
    align=True,
)
_PORT_BYTES = PORT.itemsize


@jit_kernel
def require_success(status: int) -> None:
    """Raise SimulationStopError unless ``status`` is OK or a warning."""
    if status > ERROR or status < 0:
        raise SimulationStopError("fatal", "the model reported a fatal error")
    if status > WARNING:
        raise SimulationStopError("failed", "the model reported an error")


@jit_kernel
def compute_time_tolerance(fmu: Record, time: float) -> float:
    """Return the difference in seconds below which a time counts as equal to ``time``.

    It covers the rounding in a sum of steps, and the hysteresis of OpenModelica's relations.
    """
    tolerance: float = 4e-12 * (time + fmu.time_scale)
    return tolerance


@jit_kernel
def _convert_values(port: Record, buffer: Pointer, values: Pointer, to_buffer: bool) -> None:
    columns, slots = cast_pointer(port.columns, np.int64), cast_pointer(port.slots, np.int64)
    for i in range(port.column_count):
        if to_buffer:
            buffer[slots[i]] = values[columns[i]]
        else:
            values[columns[i]] = buffer[slots[i]]


@jit_kernel
def get_port(address: int, index: int) -> Record:
    return cast_record(address + index * _PORT_BYTES, PORT)


@jit_kernel
def copy_port_values(port: Record, values: Pointer, to_buffer: bool) -> None:
    """Convert between the port's buffer and its columns of ``values``."""
    storage, buffer = port.storage, port.buffer
    if storage == 0:
        _convert_values(port, cast_pointer(buffer, np.float64), values, to_buffer)
    elif storage == 1:
        _convert_values(port, cast_pointer(buffer, np.float32), values, to_buffer)
    elif storage == 2:
        _convert_values(port, cast_pointer(buffer, np.int8), values, to_buffer)
    elif storage == 3:
        _convert_values(port, cast_pointer(buffer, np.uint8), values, to_buffer)
    elif storage == 4:
        _convert_values(port, cast_pointer(buffer, np.int16), values, to_buffer)
    elif storage == 5:
        _convert_values(port, cast_pointer(buffer, np.uint16), values, to_buffer)
    elif storage == 6:
        _convert_values(port, cast_pointer(buffer, np.int32), values, to_buffer)
    elif storage == 7:
        _convert_values(port, cast_pointer(buffer, np.uint32), values, to_buffer)
    elif storage == 8:
        _convert_values(port, cast_pointer(buffer, np.int64), values, to_buffer)
    else:
        _convert_values(port, cast_pointer(buffer, np.uint64), values, to_buffer)


@jit_kernel
def call_port_function(instance: Record, port: Record) -> int:
    """Get or set the port's buffer. Returns the FMI status."""
    references, count = port.references, port.reference_count
    header = cast_doubles(instance.header)
    header[IS_READING_INTERNALS] = port.is_internal
    if not port.function:
        return ERROR
    status: int = call_function(
        port.function, instance.component, references, count, port.buffer, port.value_count
    )
    if 0 <= status <= WARNING:
        header[IS_READING_INTERNALS] = 0
    return status


@jit_kernel
def compute_inputs(fmu: Record, time: float) -> None:
    """Update the input columns, but not the FMU."""
    knot_values, slopes, values = (
        cast_doubles(fmu.knot_values),
        cast_doubles(fmu.slopes),
        cast_doubles(fmu.values),
    )
    offset, elapsed = (
        fmu.segment_index * fmu.input_count,
        time - cast_doubles(fmu.knots)[fmu.segment_index],
    )
    fmu.is_ramping = False
    for i in range(fmu.input_count):
        values[i] = knot_values[offset + i] + slopes[offset + i] * max(elapsed, 0.0)
        fmu.is_ramping |= slopes[offset + i] != 0


@jit_kernel
def set_inputs(fmu: Record, time: float, continuous_only: bool) -> int:
    """Pass the unclocked inputs at ``time`` to the FMU. Returns the FMI status."""
    compute_inputs(fmu, time)
    for index in range(fmu.setter_count):
        port = get_port(fmu.ports, index)
        if port.continuous or not continuous_only:
            copy_port_values(port, cast_doubles(fmu.values), True)
            status = call_port_function(fmu, port)
            if status > WARNING:
                return status
    return 0


@jit_kernel
def transfer_clocked_values(fmu: Record, clock: int) -> None:
    """Set the inputs of the clock with index ``clock``, or for -1 read all clocked signals."""
    for index in range(fmu.unclocked_port_count, fmu.port_count):
        port = get_port(fmu.ports, index)
        if port.clock == clock:
            copy_port_values(port, cast_doubles(fmu.values), True)
            require_success(call_port_function(fmu, port))
            copy_port_values(port, cast_doubles(fmu.values), False)


@jit_kernel
def get_next_knot_time(fmu: Record) -> float:
    """Return the end of the current input segment, or infinity for the last segment."""
    knot: float = cast_doubles(fmu.knots)[fmu.segment_index + 1]
    return knot


@jit_kernel
def advance_input_segment(fmu: Record, time: float) -> bool:
    """Advance to the input segment that contains ``time``. Returns whether an input steps."""
    has_step = False
    while get_next_knot_time(fmu) <= time + compute_time_tolerance(fmu, time):
        fmu.segment_index += 1
        has_step |= cast_doubles(fmu.jumps)[fmu.segment_index] != 0
    return has_step


@jit_kernel
def set_time_and_states(fmu: Record, time: float, states: Pointer) -> int:
    """Set the time, [state] vector and ramping inputs in model exchange. Returns the status."""
    status: int = call_function(fmu.set_time, fmu.component, time)
    if fmu.is_ramping and status <= WARNING:
        status = set_inputs(fmu, time, True)
    if fmu.state_count and status <= WARNING:
        status = call_function(fmu.set_states, fmu.component, states, fmu.state_count)
    return status


@jit_kernel
def evaluate_derivatives(fmu: Record, time: float, states: Pointer, derivatives: Pointer) -> int:
    """Write the [state] ``derivatives`` at ``time`` and ``states``. Returns the FMI status."""
    if not fmu.state_count:
        return 0
    status = set_time_and_states(fmu, time, states)
    if status <= WARNING:
        status = call_function(fmu.get_derivatives, fmu.component, derivatives, fmu.state_count)
    return status


@jit_kernel
def read_signals(fmu: Record) -> None:
    """Read the unclocked signals from the FMU into ``fmu.values``."""
    for index in range(fmu.setter_count, fmu.unclocked_port_count):
        port = get_port(fmu.ports, index)
        require_success(call_port_function(fmu, port))
        copy_port_values(port, cast_doubles(fmu.values), False)
    copy_indicators(fmu)


@jit_kernel
def copy_indicators(fmu: Record) -> None:
    """Copy the event indicators that the solver last accepted into ``fmu.values``.

    This needs no call of the FMU, so recording them cannot affect the simulation.
    """
    if fmu.indicator_port:
        copy_port_values(get_port(fmu.indicator_port, 0), cast_doubles(fmu.values), False)


@jit_kernel
def clear_flags(fmu: Record) -> None:
    for i in range(len(fmu.flags)):
        fmu.flags[i] = 0


@jit_kernel
def report_progress(fmu: Record, time: float) -> None:
    """Publish the simulated ``time``, which resets the parent's timeout."""
    cast_doubles(fmu.header)[PROGRESS] = time


@jit_kernel
def get_next_sample_time(fmu: Record) -> float:
    """Return the time of the first unrecorded sample, or infinity if all are recorded."""
    time: float = cast_doubles(fmu.samples)[fmu.sample_index]
    return time


@jit_kernel
def _write_row(fmu: Record, kind: int, time: float, values: Pointer) -> None:
    header = cast_doubles(fmu.header)
    for column in range(fmu.input_count, fmu.checked_count):
        if not math.isfinite(values[column]):
            copy_values(
                values, cast_doubles(fmu.values), fmu.column_count
            )  # For the error message.
            raise SimulationStopError("non_finite", "the state is not finite")
    if header[ROW_COUNT] == fmu.capacity and call_function(fmu.spill):
        raise SimulationStopError("failed", "the trace could not be written")
    address = fmu.rows + 8 * int(header[ROW_COUNT]) * (VALUES + fmu.column_count)
    cast_doubles(address)[KIND] = kind
    cast_doubles(address)[TIME] = time
    copy_values(values, cast_doubles(address + 8 * VALUES), fmu.column_count)
    header[ROW_COUNT] += 1


@jit_kernel
def record_sample(fmu: Record) -> None:
    """Read the FMU's current signals and record them as the next sample."""
    report_progress(fmu, get_next_sample_time(fmu))
    read_signals(fmu)
    write_sample(fmu)


@jit_kernel
def write_sample(fmu: Record) -> None:
    """Record the latest value of each column as the next sample."""
    _write_row(fmu, SAMPLE, get_next_sample_time(fmu), cast_doubles(fmu.values))
    fmu.sample_index += 1


@jit_kernel
def record_event(fmu: Record, before_kind: int, time: float) -> None:
    """Record ``fmu.values_before`` and ``fmu.values`` as the rows before and after an event."""
    if fmu.remaining_event_count == 0:
        cast_doubles(fmu.header)[EVENTS_LOST] = 1
        return
    fmu.remaining_event_count -= 1
    time = min(time, get_next_sample_time(fmu))  # A sample deferred for the event has its result.
    _write_row(fmu, before_kind, time, cast_doubles(fmu.values_before))
    _write_row(fmu, before_kind + 1, time, cast_doubles(fmu.values))
