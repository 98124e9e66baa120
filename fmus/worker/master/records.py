"""The records of a system. All values, of whatever type, are doubles in the slots of one array.

An integer field that is named after a record or an array holds its address.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fmus.cache import MASTER_KERNEL_CACHE
from fmus.protocol.sample_buffer import ACTIVE_PART
from fmus.worker.kernels.fmi import DISCARD, FATAL, INSTANCE_FIELDS, WARNING
from fmus.worker.kernels.native import JIT_OPTIONS, Record, cast_doubles, cast_record, jit_kernel

LINK = np.dtype(
    [
        ("source", np.int64),  # Slot indices.
        ("target", np.int64),
        ("factor", np.float64),
        ("offset", np.float64),
        ("mapping", np.int64),  # Pairs of a value and its replacement.
        ("mapping_count", np.int64),
    ],
    align=True,
)
TRANSFER = np.dtype(
    [
        ("links", np.int64),  # Evaluated first.
        ("link_count", np.int64),
        ("part", np.int64),  # Then its ports are set or read.
        ("ports", np.int64),
        ("port_count", np.int64),
        ("is_setter", np.int64),
        ("is_pending", np.int64),  # Whether the part lacks the values in the slots.
        ("loop", np.int64),  # If not 0, solving this loop replaces all of the above.
    ],
    align=True,
)
LOOP = np.dtype(
    [
        ("transfers", np.int64),  # One pass around the loop.
        ("transfer_count", np.int64),
        ("tears", np.int64),  # Links whose target slots are the unknowns.
        ("size", np.int64),
        ("work", np.int64),  # [LOOP_ROWS + 2 * size, size], zero at the start of a simulation.
        ("has_inverse", np.int64),
    ],
    align=True,
)
LOOP_ROWS = 6
PART = np.dtype(
    [
        *INSTANCE_FIELDS,
        ("number", np.int64),  # Its value of ACTIVE_PART.
        ("can_set", np.int64),  # These two are false only around FMI 1's initialization.
        ("can_get", np.int64),
        ("inputs", np.int64),  # Transfers: all inputs, and the connected outputs.
        ("outputs", np.int64),
        # Model exchange.
        ("state_offset", np.int64),
        ("indicator_offset", np.int64),
        ("needs_update", np.int64),
        ("next_event_time", np.float64),
        ("immediate_event_count", np.int64),
        # Co-simulation.
        ("held_inputs", np.int64),  # A transfer of the inputs that are read when a step starts.
        ("time", np.float64),
        ("step_size", np.float64),
        ("step_count", np.int64),
        ("is_step_fixed", np.int64),
        ("has_feedthrough", np.int64),  # From an input of the system, perhaps via other parts.
    ],
    align=True,
)
NO_FAILURE, LOOP_FAILURE, EVENT_FAILURE, VALUE_FAILURE, STEP_FAILURE, EARLY_END = range(6)
"""Causes of an error status that no FMU has reported."""
MASTER = np.dtype(
    [
        ("header", np.int64),
        ("values", np.int64),  # The slots. The plan's columns come first.
        ("previous_values", np.int64),  # Of inputs, at the last event iteration or short step.
        ("input_count", np.int64),
        ("exchange_parts", np.int64),  # Both lists are in dependency order.
        ("exchange_part_count", np.int64),
        ("stepped_parts", np.int64),
        ("stepped_part_count", np.int64),
        ("continuous_transfers", np.int64),  # Between the model-exchange parts.
        ("continuous_transfer_count", np.int64),
        ("recording_transfers", np.int64),
        ("recording_transfer_count", np.int64),
        ("discrete_links", np.int64),  # From discrete outputs to model-exchange parts.
        ("discrete_link_count", np.int64),
        ("indicators", np.int64),  # As they were last read.
        ("has_feedback", np.int64),  # Whether a direct dependency opposes the order of the parts.
        ("time", np.float64),
        ("time_scale", np.float64),
        ("stop_time", np.float64),
        ("stop_time_margin", np.float64),
        ("is_initializing", np.int64),
        ("is_stale", np.int64),  # Whether the continuous transfers have yet to run.
        ("terminated_part", np.int64),  # Part numbers, or 0.
        ("switching_part", np.int64),  # Whose event indicator last changed its sign.
        ("failure", np.int64),
        ("failure_detail", np.int64),  # The address of the loop, or the index of the slot.
    ],
    align=True,
)
_LINK_BYTES, _TRANSFER_BYTES, _PART_BYTES = LINK.itemsize, TRANSFER.itemsize, PART.itemsize


def compile_callback(function: Callable[..., int], *argument_types: str) -> Any:
    """Compile a C function that takes the address of a ``MASTER`` first, and returns a status."""
    signature = f"int32({', '.join(('intp', *argument_types))},)"
    return MASTER_KERNEL_CACHE.compile_callback(function, signature, **JIT_OPTIONS)


@jit_kernel
def get_link(address: int, index: int) -> Record:
    return cast_record(address + index * _LINK_BYTES, LINK)


@jit_kernel
def get_transfer(address: int, index: int) -> Record:
    return cast_record(address + index * _TRANSFER_BYTES, TRANSFER)


@jit_kernel
def activate_part(address: int, index: int) -> Record:
    """Return a part of a list. A failure, crash or hang from now on is attributed to it."""
    part = cast_record(address + index * _PART_BYTES, PART)
    cast_doubles(part.header)[ACTIVE_PART] = part.number
    return part


@jit_kernel
def deactivate_part(master: Record) -> int:
    """End the attribution that ``activate_part`` began. Returns the status OK."""
    cast_doubles(master.header)[ACTIVE_PART] = 0
    master.failure = NO_FAILURE
    return 0


@jit_kernel
def convert_status(part: Record, status: int) -> int:
    """Return the system's status for a part's: 0, DISCARD if it is recoverable, or worse."""
    if 0 <= status <= WARNING:
        return 0
    if status < 0:
        return FATAL
    return DISCARD if status <= part.max_recoverable_status else status
