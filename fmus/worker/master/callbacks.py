"""Presents a system as one FMI 2 model-exchange FMU, so that one solver integrates all its parts.

Each function takes the address of a ``MASTER`` as its component. Co-simulation parts, if there are
any, take their steps at time events. A C callback cannot raise, so failures are statuses.
"""

import math
from collections.abc import Callable

import numpy as np

from fmus.worker.kernels.events import update_discrete_states
from fmus.worker.kernels.fmi import (
    DISCARD,
    ERROR,
    MAX_ITERATIONS,
    clear_flags,
    compute_time_tolerance,
)
from fmus.worker.kernels.native import (
    Record,
    call_function,
    cast_doubles,
    cast_pointer,
    cast_record,
    jit_kernel,
)
from fmus.worker.master import communication
from fmus.worker.master.algebraic_loops import run_transfers
from fmus.worker.master.records import (
    EVENT_FAILURE,
    MASTER,
    activate_part,
    convert_status,
    deactivate_part,
    get_link,
    get_transfer,
)
from fmus.worker.master.transfers import evaluate_link, run_transfer

_MAX_IMMEDIATE_EVENTS = 50
"""A part's time event that is still due after this many is stale. This is below the event loop's
own limit, at which the time events of all other parts would be lost."""
_INPUT_TOLERANCE = 1e-10
"""A smaller relative change of an input is noise, and causes no further event iteration."""


def run_schedule(address: int, transfers: int, count: int) -> int:
    """Run ``count`` transfers. Python calls this during initialization."""
    return run_transfers(cast_record(address, MASTER), transfers, count)


def read_signals(address: int) -> int:
    """Update the slots of all columns."""
    master = cast_record(address, MASTER)
    status = _propagate_values(master)
    if status:
        return status
    return run_transfers(master, master.recording_transfers, master.recording_transfer_count)


@jit_kernel
def _propagate_values(master: Record) -> int:
    if not master.is_stale:
        return 0
    status = run_transfers(master, master.continuous_transfers, master.continuous_transfer_count)
    master.is_stale = status != 0
    return status


def _set_time(address: int, time: float) -> int:
    master = cast_record(address, MASTER)
    master.time, master.is_stale = time, True
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        status = convert_status(part, call_function(part.set_time, part.component, time))
        if status:
            return status
    return deactivate_part(master)


@jit_kernel
def _pass_states(part: Record, function: int, vector: int) -> int:
    """Call ``function`` with the part's slice of the system's [state] ``vector``."""
    if not (part.state_count and function):
        return 0
    start = vector + 8 * part.state_offset
    return convert_status(part, call_function(function, part.component, start, part.state_count))


def _set_states(address: int, states: int) -> int:
    master = cast_record(address, MASTER)
    master.is_stale = True
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        status = _pass_states(part, part.set_states, states)
        if status:
            return status
    return deactivate_part(master)


def _get_states(address: int, states: int) -> int:
    master = cast_record(address, MASTER)
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        status = _pass_states(part, part.get_states, states)
        if status:
            return status
    return deactivate_part(master)


def _get_nominals(address: int, nominals: int) -> int:
    master = cast_record(address, MASTER)
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        status = _pass_states(part, part.get_nominals, nominals)
        if status:
            return status
    return deactivate_part(master)


def _get_derivatives(address: int, derivatives: int) -> int:
    master = cast_record(address, MASTER)
    status = _propagate_values(master)
    if status:
        return status
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        status = _pass_states(part, part.get_derivatives, derivatives)
        if status:
            return status
    return deactivate_part(master)


def _get_indicators(address: int, indicators: int) -> int:
    master = cast_record(address, MASTER)
    status = _propagate_values(master)
    if status:
        return status
    current, previous = cast_doubles(indicators), cast_doubles(master.indicators)
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        start, count = part.indicator_offset, part.indicator_count
        if count:
            status = call_function(
                part.get_indicators, part.component, indicators + 8 * start, count
            )
            status = convert_status(part, status)
            if status:
                return status
        for i in range(start, start + count):
            if current[i] * previous[i] < 0:
                master.switching_part = part.number
            previous[i] = current[i]
    return deactivate_part(master)


def _complete_step(address: int, is_final: int, event_flag: int, terminate_flag: int) -> int:
    master = cast_record(address, MASTER)
    needs_event, values = False, cast_doubles(master.values)
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        clear_flags(part)
        if part.complete_step:
            flags = part.flags
            status = call_function(part.complete_step, part.component, is_final, flags, flags[1:])
            status = convert_status(part, status)
            if status:
                return status
        needs_event |= part.flags[0] != 0
        if part.flags[1]:
            master.terminated_part = part.number
    # Some FMUs change a discrete output without announcing an event.
    for index in range(master.discrete_link_count):
        link = get_link(master.discrete_links, index)
        needs_event |= evaluate_link(link, values) != values[link.target]
    cast_pointer(event_flag, np.int32)[0] = needs_event
    cast_pointer(terminate_flag, np.int32)[0] = master.terminated_part != 0
    return deactivate_part(master)


def _enter_event_mode(address: int) -> int:
    master = cast_record(address, MASTER)
    # The steps that end now see the values from before the event.
    status = communication.finish_steps(master, master.time, True)
    if status:
        return status
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        part.needs_update = True
        status = convert_status(part, call_function(part.enter_event_mode, part.component))
        if status:
            return status
    return deactivate_part(master)


def _leave_event_mode(address: int) -> int:
    master = cast_record(address, MASTER)
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        status = convert_status(part, call_function(part.leave_event_mode, part.component))
        if status:
            return status
    return deactivate_part(master)


def _update_discrete_states(address: int, event_info: int) -> int:
    """Iterate the parts' events to a common fixed point, and fill an fmi2EventInfo."""
    master = cast_record(address, MASTER)
    status = communication.start_steps(master, master.time) if not master.terminated_part else 0
    if status:
        return status
    status = _iterate_events(master)
    if status:
        return status
    communication.hold_inputs(master, master.time)
    next_time, info = _find_next_event_time(master), cast_pointer(event_info, np.int32)
    info[0], info[1], info[4] = 0, master.terminated_part != 0, next_time < math.inf
    cast_doubles(event_info)[3] = next_time
    return deactivate_part(master)


@jit_kernel
def _iterate_events(master: Record) -> int:
    """Update each part after its inputs are set and before its outputs are read.

    In the other order, OpenModelica's FMUs lose the edges of discrete inputs.
    """
    changed_index = 0
    for iteration in range(MAX_ITERATIONS):
        if master.has_feedback:
            # Before the first update, a part's relations may not fit its new inputs.
            master.is_stale = True
            status = _propagate_values(master)
            if status > (DISCARD if iteration == 0 else 0):
                return status
        has_changed = False
        for index in range(master.exchange_part_count):
            part = activate_part(master.exchange_parts, index)
            status = run_transfer(master, get_transfer(part.inputs, 0))
            if status:
                return status
            if not (_detect_input_change(master, part) or part.needs_update):
                continue
            has_changed, changed_index = True, index
            status = _update_part(master, part)
            if status:
                return status
            if part.event_info[1]:
                master.terminated_part = part.number
                return 0
            status = run_transfer(master, get_transfer(part.outputs, 0))
            if status:
                return status
        if not has_changed:
            master.is_stale = False
            return 0
    activate_part(master.exchange_parts, changed_index)
    master.failure = EVENT_FAILURE
    return ERROR


@jit_kernel
def _update_part(master: Record, part: Record) -> int:
    """Iterate one part to its own fixed point, so that no other sees an intermediate value."""
    info, part.needs_update = part.event_info, False
    for _ in range(MAX_ITERATIONS):
        status = convert_status(part, update_discrete_states(part))
        if status:
            return status
        if info[1] or not info[0]:
            part.next_event_time = part.event_time[0] if info[4] else math.inf
            return 0
    master.failure = EVENT_FAILURE
    return ERROR


@jit_kernel
def _detect_input_change(master: Record, part: Record) -> bool:
    """Whether an input of ``part`` has changed since the last call."""
    values, previous_values = cast_doubles(master.values), cast_doubles(master.previous_values)
    inputs, has_changed = get_transfer(part.inputs, 0), False
    for index in range(inputs.link_count):
        slot = get_link(inputs.links, index).target
        has_changed |= abs(values[slot] - previous_values[slot]) > _INPUT_TOLERANCE * abs(
            values[slot]
        )
        previous_values[slot] = values[slot]
    return has_changed


@jit_kernel
def _find_next_event_time(master: Record) -> float:
    """Return the next time event of any part. Those that differ by rounding become one event."""
    earliest = communication.find_next_step_time(master, master.time)
    for index in range(master.exchange_part_count):
        part = activate_part(master.exchange_parts, index)
        if part.next_event_time > master.time:
            part.immediate_event_count = 0
        elif part.immediate_event_count < _MAX_IMMEDIATE_EVENTS:
            part.immediate_event_count += 1
        else:
            continue
        earliest = min(earliest, part.next_event_time)
    latest, limit = earliest, earliest + compute_time_tolerance(master, earliest)
    for index in range(master.exchange_part_count * (earliest > master.time)):
        part = activate_part(master.exchange_parts, index)
        if latest < part.next_event_time <= limit:
            latest = part.next_event_time
    return latest


MODEL_EXCHANGE_CALLBACKS: dict[str, tuple[Callable[..., int], tuple[str, ...]]] = {
    "set_time": (_set_time, ("float64",)),
    "set_states": (_set_states, ("intp",)),
    "get_states": (_get_states, ("intp",)),
    "get_nominals": (_get_nominals, ("intp",)),
    "get_derivatives": (_get_derivatives, ("intp",)),
    "get_indicators": (_get_indicators, ("intp",)),
    "complete_step": (_complete_step, ("intp", "intp", "intp")),
    "enter_event_mode": (_enter_event_mode, ()),
    "update_discrete_states": (_update_discrete_states, ("intp",)),
    "leave_event_mode": (_leave_event_mode, ()),
}
"""By key of ``FUNCTIONS``: the function, and the types of its arguments after the component."""
