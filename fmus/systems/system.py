"""A system of FMUs as plain data: its parts, and the connections between their variables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fmus.loading.model_types import CO_SIMULATION, Fmu, Model
from fmus.loading.variables import Variable

MIXED = "mixed"
"""The interface of a system in which only some parts use model exchange."""
CONNECTED = "connected"
"""The causality of an input or parameter that a connection sets."""


@dataclass(frozen=True)
class Transformation:
    """Replaces a value that ``mapping`` lists, then gives ``factor * value + offset``."""

    factor: float = 1.0
    offset: float = 0.0
    mapping: tuple[tuple[float, float], ...] = ()
    """Only for discrete types, which have no ``factor`` or ``offset``."""

    def transform_value(self, value: float) -> float:
        return self.factor * dict(self.mapping).get(value, value) + self.offset

    def compose_with(self, second: Transformation) -> Transformation:
        """Return the transformation that applies this one and then ``second``."""
        first_table, second_table = dict(self.mapping), dict(second.mapping)
        table = second_table | {k: second_table.get(v, v) for k, v in first_table.items()}
        return Transformation(
            self.factor * second.factor,
            self.offset * second.factor + second.offset,
            tuple(sorted(table.items())),
        )


@dataclass(frozen=True, kw_only=True)
class Connection:
    """The variable ``target`` equals the transformed ``source``, unit conversion included.

    Chains are resolved: a ``source`` is never the ``target`` of another connection.
    """

    source: str
    target: str
    transformation: Transformation = Transformation()


@dataclass(frozen=True, kw_only=True, eq=False)
class Part:
    """One instance of an FMU in a system."""

    name: str
    model: Fmu
    interfaces: tuple[str, ...]
    """Those of ``model`` that the system permits, in order of preference."""
    has_delay_lines: bool = False
    """Whether it is an FMU from OpenModelica that interpolates its past values linearly."""

    def qualify_name(self, name: str) -> str:
        """Return the system's name of the part's variable: ``part.x``, or ``der(part.x)``."""
        if name.startswith("der("):
            return f"der({self.qualify_name(name[4:])}"
        return f"{self.name}.{name}"

    def select_interface(self, system_interface: str) -> str:
        """Return the interface that this part uses if the system uses ``system_interface``."""
        return self.interfaces[0] if system_interface == MIXED else system_interface

    def get_fixed_step(self, system_interface: str) -> float | None:
        """Return the step in seconds that this part requires, if any."""
        is_stepped = self.select_interface(system_interface) == CO_SIMULATION
        return self.model.fixed_step if is_stepped else None


@dataclass(frozen=True, kw_only=True, eq=False)
class System(Model):
    """Connected FMUs. A variable that belongs to no part is a connector of an SSP system."""

    parts: tuple[Part, ...] = field(repr=False)
    connections: tuple[Connection, ...] = field(repr=False)
    start_values: dict[str, float] = field(repr=False)
    """The values that parameter bindings give, by variable."""
    step: float | None
    """The communication step in seconds. None selects the default."""
    warnings: tuple[str, ...] = field(repr=False)

    def iterate_part_variables(self) -> Iterator[tuple[str, Part, Variable]]:
        """Yield each variable of each part: its name here, the part, and the FMU's variable."""
        for part in self.parts:
            for variable in part.model.variables:
                yield part.qualify_name(variable.name), part, variable

    @cached_property
    def connections_by_target(self) -> dict[str, Connection]:
        return {connection.target: connection for connection in self.connections}
