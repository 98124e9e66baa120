"""Proposes connections between the parts of a system, from the names of their variables."""

from collections import defaultdict

from fmus.loading.units import compute_conversion, find_unit
from fmus.loading.variables import Variable
from fmus.systems.system import Part, System
from specs.errors import UsageError

type _Port = tuple[str, Part, Variable]


def propose_connections(system: System) -> dict[str, list[str]]:
    """Return the candidate sources of each unconnected input that has any.

    They are the outputs of other parts with the same name, ignoring case, and a compatible type
    and unit. Without such an output, the first input of that name feeds the others.
    """
    ports: dict[tuple[str, str], list[_Port]] = defaultdict(list)
    for name, part, variable in system.iterate_part_variables():
        ports[system.get_variable(name).causality, variable.name.lower()].append(
            (name, part, variable)
        )
    proposals = {}
    for (causality, key), targets in ports.items():
        for target in targets if causality == "input" else ():
            candidates = ports.get(("output", key)) or targets[:1]
            if sources := [source[0] for source in candidates if _can_connect(source, target)]:
                proposals[target[0]] = sources
    return proposals


def _can_connect(source_port: _Port, target_port: _Port) -> bool:
    (_, source_part, source), (_, target_part, target) = source_port, target_port
    try:
        compute_conversion(
            find_unit(source.unit, source_part.model.units),
            find_unit(target.unit, target_part.model.units),
        )
    except UsageError:
        return False
    has_same_type = (source.type, source.items) == (target.type, target.items)
    return has_same_type and source_part is not target_part
