"""Moves values along links, and between slots and parts. An integer result is a system status."""

import math

from fmus.worker.kernels.fmi import call_port_function, copy_port_values, get_port
from fmus.worker.kernels.native import Pointer, Record, cast_doubles, jit_kernel
from fmus.worker.master.records import activate_part, convert_status, get_link


@jit_kernel
def evaluate_link(link: Record, values: Pointer) -> float:
    """Return the value that ``link`` gives its target."""
    value: float = values[link.source]
    mapping = cast_doubles(link.mapping)
    for i in range(link.mapping_count):
        if mapping[2 * i] == value:
            value = mapping[2 * i + 1]
            break
    result: float = link.factor * value + link.offset
    return result


@jit_kernel
def run_transfer(master: Record, transfer: Record) -> int:
    """Evaluate the links, then read the ports or, if a value has changed, set them."""
    values = cast_doubles(master.values)
    for index in range(transfer.link_count):
        link = get_link(transfer.links, index)
        value = evaluate_link(link, values)
        # An output that has no value yet leaves its target at the start value.
        if value != values[link.target] and (math.isfinite(value) or not master.is_initializing):
            values[link.target], transfer.is_pending = value, True
    if not transfer.port_count or (transfer.is_setter and not transfer.is_pending):
        return 0
    part = activate_part(transfer.part, 0)
    if not (part.can_set if transfer.is_setter else part.can_get):
        return 0
    for index in range(transfer.port_count):
        port = get_port(transfer.ports, index)
        if transfer.is_setter:
            copy_port_values(port, values, True)
        status = convert_status(part, call_port_function(part, port))
        if status:
            return status
        if not transfer.is_setter:
            copy_port_values(port, values, False)
    transfer.is_pending = False
    return 0
