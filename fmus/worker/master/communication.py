"""Steps the co-simulation parts, each at its own step, in dependency order (Gauss-Seidel).

A part takes a step when the system's time reaches the step's end, so that no output is visible
early. Its inputs are set just before the step, so no output is read between the two.
An integer result is a system status, and times are in seconds.
"""

import math

import numpy as np

from fmus.cache import MASTER_KERNEL_CACHE
from fmus.worker.kernels.co_simulation import STALLED, TERMINATED, step_instance
from fmus.worker.kernels.events import end_simulation, record_due_samples
from fmus.worker.kernels.fmi import (
    ERROR,
    advance_input_segment,
    compute_inputs,
    compute_time_tolerance,
    get_next_knot_time,
    get_next_sample_time,
    get_port,
    report_progress,
    require_success,
)
from fmus.worker.kernels.native import JIT_OPTIONS, Record, cast_doubles, cast_pointer, jit_kernel
from fmus.worker.master.records import (
    EARLY_END,
    STEP_FAILURE,
    VALUE_FAILURE,
    activate_part,
    convert_status,
    deactivate_part,
    get_transfer,
)
from fmus.worker.master.transfers import run_transfer

_STEP_TOLERANCE = 1e-6
"""The fraction of a part's step within which two times count as equal."""


def _run_simulation(fmu: Record, master: Record) -> None:
    """Simulate a system of co-simulation parts. Raises SimulationStopError if it stops early."""
    time = 0.0
    while True:
        compute_inputs(fmu, time)
        if master.terminated_part:
            end_simulation(fmu, time)
        require_success(start_steps(master, time))
        record_due_samples(fmu, time)
        if get_next_sample_time(fmu) == math.inf:
            return
        knot_time = get_next_knot_time(fmu)
        time = min(find_next_step_time(master, time), knot_time, get_next_sample_time(fmu))
        is_event = min(knot_time, fmu.stop_time) <= time + compute_time_tolerance(fmu, time)
        require_success(finish_steps(master, time, is_event))
        advance_input_segment(fmu, time)
        report_progress(fmu, time)


run_simulation = MASTER_KERNEL_CACHE.compile_function(_run_simulation, nogil=True, **JIT_OPTIONS)


@jit_kernel
def find_next_step_time(master: Record, time: float) -> float:
    """Return the earliest end of a step after ``time``, or infinity if no part takes steps."""
    next_time = (
        master.stop_time if master.stepped_part_count and time < master.stop_time else math.inf
    )
    for index in range(master.stepped_part_count):
        part = activate_part(master.stepped_parts, index)
        next_time = min(next_time, (part.step_count + 1) * part.step_size)
    deactivate_part(master)
    return float(next_time)


@jit_kernel
def finish_steps(master: Record, time: float, is_event: bool) -> int:
    """Take the steps that end at ``time``. An event also ends those of variable length."""
    for index in range(master.stepped_part_count):
        part = activate_part(master.stepped_parts, index)
        target = (part.step_count + 1) * part.step_size  # A running sum would drift.
        tolerance = _STEP_TOLERANCE * part.step_size
        if target <= time + tolerance:
            part.step_count += 1
        elif is_event and not part.is_step_fixed and time > part.time + tolerance:
            target = time
        else:
            continue
        status = _step_part(master, part, target)
        if status:
            return status
    return deactivate_part(master)


@jit_kernel
def hold_inputs(master: Record, time: float) -> None:
    """Read the held inputs of each part whose step starts at ``time``."""
    for index in range(master.stepped_part_count):
        part = activate_part(master.stepped_parts, index)
        if part.time >= time - 2 * _STEP_TOLERANCE * part.step_size:
            run_transfer(master, get_transfer(part.held_inputs, 0))
    deactivate_part(master)


@jit_kernel
def start_steps(master: Record, time: float) -> int:
    """Hold the inputs. If the system's inputs have changed, outputs that depend on them directly
    are updated by a very short step, which is the only means that the standard allows."""
    hold_inputs(master, time)
    values, previous_values = cast_doubles(master.values), cast_doubles(master.previous_values)
    has_changed = False
    for i in range(master.input_count):
        has_changed |= values[i] != previous_values[i]
        previous_values[i] = values[i]
    if not has_changed:
        return 0
    for index in range(master.stepped_part_count):
        part = activate_part(master.stepped_parts, index)
        tolerance = _STEP_TOLERANCE * part.step_size
        target = min(time + tolerance / 2, master.stop_time + master.stop_time_margin / 2)
        is_due = part.has_feedthrough and tolerance / 4 < target - part.time < 3 * tolerance
        status = _step_part(master, part, target) if is_due else 0
        if status:
            return status
    hold_inputs(master, time)
    return 0


@jit_kernel
def _step_part(master: Record, part: Record, target: float) -> int:
    status = run_transfer(master, get_transfer(part.inputs, 0))
    if status:
        return max(status, ERROR)
    step_size = part.step_size if part.is_step_fixed else target - part.time
    status, time, outcome = step_instance(part, part.time, step_size, target)
    status = convert_status(part, status)
    if status:
        return max(status, ERROR)
    if outcome == STALLED or (outcome == TERMINATED and time < target):
        master.failure = STEP_FAILURE if outcome == STALLED else EARLY_END
        return ERROR
    if outcome == TERMINATED:
        master.terminated_part = part.number
    part.time, outputs = target, get_transfer(part.outputs, 0)
    status = run_transfer(master, outputs)
    if status:
        return max(status, ERROR)
    for port_index in range(outputs.port_count):
        port = get_port(outputs.ports, port_index)
        for i in range(port.column_count):
            slot = cast_pointer(port.columns, np.int64)[i]
            if not math.isfinite(cast_doubles(master.values)[slot]):
                master.failure, master.failure_detail = VALUE_FAILURE, slot
                return ERROR
    return 0
