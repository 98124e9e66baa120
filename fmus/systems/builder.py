"""Collects the parts, connections and bindings of a system, and validates them."""

import hashlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from fmus.loading.model_types import CO_SIMULATION, Fmu
from fmus.loading.units import Unit, compute_conversion, find_unit
from fmus.loading.variables import Variable, validate_values
from fmus.systems.system import CONNECTED, MIXED, Connection, Part, System, Transformation
from specs.errors import UsageError, format_unknown_name, prefix_errors

MAX_PARTS = 500
"""Each instance of an OpenModelica FMU takes one of a process's 1,024 thread-local keys."""
_SETTABLE_CAUSALITIES = ("input", "parameter")


@dataclass(frozen=True, kw_only=True)
class _Edge:
    source: str
    transformation: Transformation
    converts_units: bool


class SystemBuilder:
    """Every method raises UsageError for invalid input. Names are those of the whole system."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.units: dict[str, Unit] = {}
        """By variable."""
        self.unsupported_types: dict[str, str] = {}
        """Of the variables and connectors that are not numeric."""
        self.warnings: list[str] = []
        self.source_files: list[Path] = []
        """Files that the parts do not list, such as an SSD's parameter files."""
        self._parts: dict[str, Part] = {}
        self._connectors: list[str] = []
        self._arrays: dict[str, list[str]] = {}
        self._edges: dict[str, _Edge] = {}
        self._start_values: dict[str, float] = {}

    def add_part(self, name: str, model: Fmu, interface: str | None = None) -> None:
        """Add an instance of ``model``, which must use ``interface`` unless that is None."""
        from fmus.loading.binaries import has_delay_lines

        if not name or name in self._parts:
            raise UsageError(f"the part name {name!r} is empty or used twice. Rename the part.")
        if len(self._parts) == MAX_PARTS:
            raise UsageError(f"a system has at most {MAX_PARTS} parts. Export some as one FMU.")
        if interface not in (None, *model.interfaces):
            raise UsageError(
                f"{model.name} does not offer the interface {interface!r}, "
                f"only {model.interfaces[0]!r}."
            )
        if model.clocks:
            raise UsageError(
                f"{model.name} has the clock {model.clocks[0].name!r}, and FMI 3 clocks are not "
                "supported in a system. Export it with time events or for a fixed step."
            )
        interfaces = (interface,) if interface else model.interfaces
        is_delayed = model.is_openmodelica and has_delay_lines(model.content)
        part = Part(name=name, model=model, interfaces=interfaces, has_delay_lines=is_delayed)
        self._parts[name] = part
        for key, type_name in model.non_numeric_types.items():
            self.unsupported_types[part.qualify_name(key)] = type_name
        for variable in model.variables:
            array = variable.array and part.qualify_name(variable.array)
            self._add_variable(
                replace(variable, name=part.qualify_name(variable.name), array=array),
                find_unit(variable.unit, model.units),
            )

    def add_connector(self, variable: Variable, unit: Unit) -> None:
        """Add a variable that belongs to no part. An empty ``type`` is inferred."""
        self._add_variable(variable, unit)
        self._connectors.append(variable.name)

    def _add_variable(self, variable: Variable, unit: Unit) -> None:
        if variable.name in self.variables or variable.name == "time":
            raise UsageError(
                f"the name {variable.name!r} is not unique. Rename a part or a connector."
            )
        self.variables[variable.name], self.units[variable.name] = variable, unit
        if variable.array:
            self._arrays.setdefault(variable.array, []).append(variable.name)

    def list_elements(self, name: str) -> list[str]:
        """Return the elements of the array ``name``, the scalar ``name``, or an empty list."""
        if type_name := self.unsupported_types.get(name):
            raise UsageError(
                f"{name!r} has the type {type_name}, and only numeric variables can be connected "
                "or bound. Export the FMU with the value that it needs."
            )
        return self._arrays.get(name) or [name] * (name in self.variables)

    def add_connection(
        self,
        source: str,
        target: str,
        transformation: Transformation = Transformation(),  # noqa: B008
        *,
        converts_units: bool = True,
    ) -> None:
        """Connect two scalars, or two arrays by element. Units are converted first."""
        for name in (target, source):
            if not self.list_elements(name):
                raise UsageError(format_unknown_name("variable", name, self.variables))
        sources, targets = self.list_elements(source), self.list_elements(target)
        if len(sources) != len(targets):
            raise UsageError(
                f"{source!r} has {len(sources)} elements, but {target!r} has {len(targets)}."
            )
        for source_name, target_name in zip(sources, targets, strict=True):
            causality = self.variables[target_name].causality
            if causality not in _SETTABLE_CAUSALITIES and target_name not in self._connectors:
                raise UsageError(
                    f"{target_name!r} cannot be the target of a connection: its causality is "
                    f'{causality}. Write "part.input" = "part.output".'
                )
            if edge := self._edges.get(target_name):
                raise UsageError(
                    f"{target_name!r} has two sources, {edge.source!r} and {source_name!r}. "
                    "Remove one connection."
                )
            self._edges[target_name] = _Edge(
                source=source_name, transformation=transformation, converts_units=converts_units
            )

    def bind_value(self, name: str, value: float) -> None:
        """Give the variable ``name`` a start value, which replaces any earlier one."""
        variable = self.variables[name]
        is_computed = variable.initial == "calculated" or not variable.is_settable
        if is_computed and variable.causality != "input" and name not in self._connectors:
            raise UsageError(
                f"{name!r} cannot be set: it is computed or structural. Remove its binding."
            )
        validate_values(replace(variable, type=variable.type or "real"), np.array([value]))
        self._start_values[name] = value

    def build_system(
        self,
        *,
        path: Path | None = None,
        name: str | None = None,
        step: float | None = None,
        start_time: float | None = None,
        stop_time: float | None = None,
    ) -> System:
        """Return the system. Times are in seconds. The defaults come from the parts."""
        if not self._parts:
            raise UsageError("the system has no parts. Add one.")
        self._complete_connectors()
        connections = self._resolve_connections()
        sources = {connection.source for connection in connections}
        parts = tuple(self._restrict_interfaces(part, sources) for part in self._parts.values())
        variables = self._create_variables(connections)
        start_values = {k: v for k, v in self._start_values.items() if k in variables}
        interfaces = {part.interfaces[0] for part in parts}
        interface_names = [interfaces.pop() if len(interfaces) == 1 else MIXED]
        if all(CO_SIMULATION in part.interfaces for part in parts):
            interface_names.append(CO_SIMULATION)
        # Stored records hold this hash, so it uses no class or field names.
        description = (
            sorted((part.name, part.model.identity, part.interfaces) for part in parts),
            sorted((c.target, c.source, astuple(c.transformation)) for c in connections),
            sorted(start_values.items()),
            sorted(
                (v.name, v.causality, v.type, v.unit, v.start)
                for key in self._connectors
                if (v := variables.get(key))
            ),
            step and float(step),
        )
        models = [part.model for part in parts]
        files = [*self.source_files, *(f for m in models for f in (m.path, *m.source_files))]
        model_names = sorted({model.name for model in models})
        return System(
            path=path or models[0].path,
            name=name or " + ".join(model_names[:4]) + " + ..." * (len(model_names) > 4),
            identity=hashlib.sha256(repr(description).encode()).hexdigest(),
            variables=tuple(variables.values()),
            interfaces=tuple(dict.fromkeys(interface_names)),
            states=tuple(part.qualify_name(s) for part in parts for s in part.model.states),
            default_start_time=start_time,
            default_stop_time=stop_time or max(m.default_stop_time or 0 for m in models) or None,
            source_files=tuple(file for file in dict.fromkeys(files) if file.is_file()),
            data_files={key: value for model in models for key, value in model.data_files.items()},
            parts=parts,
            connections=connections,
            start_values=start_values,
            step=step,
            warnings=tuple(dict.fromkeys(self.warnings)),
        )

    def _restrict_interfaces(self, part: Part, sources: set[str]) -> Part:
        """Reading an output at a solver's trial points corrupts OpenModelica's delay lines, unless
        the "delays" patch corrected the FMU when it was built from a ``.mo`` file."""
        model = part.model
        is_affected = part.has_delay_lines and model.path.suffix.lower() != ".mo"
        is_affected &= not sources.isdisjoint(map(part.qualify_name, model.outputs))
        if not is_affected or part.interfaces == (CO_SIMULATION,):
            return part
        message = (
            f"The part {part.name!r} has a delay, with which an FMU from OpenModelica cannot use "
            "model exchange in a system. Give its .mo file as the part"
        )
        if CO_SIMULATION not in part.interfaces:
            raise UsageError(f"{message}, or use co-simulation.")
        self.warnings.append(f"{message}. Until then it uses co-simulation.")
        return replace(part, interfaces=(CO_SIMULATION,))

    def _sort_targets(self) -> list[str]:
        """Return the connected variables, each after its source."""
        ordered: dict[str, None] = {}
        for name in self._edges:
            chain: dict[str, None] = {}
            while name in self._edges and name not in ordered:
                if name in chain:
                    raise UsageError(
                        f"the connections of {', '.join(map(repr, chain))} form a cycle with no "
                        "source. Connect one of them to an output, or remove one connection."
                    )
                chain[name], name = None, self._edges[name].source
            ordered |= dict.fromkeys(reversed(chain))
        return list(ordered)

    def _complete_connectors(self) -> None:
        """Infer what a connector does not declare from its source, or else from its targets."""
        connectors, targets = set(self._connectors), self._sort_targets()
        for target in targets:
            edge = self._edges[target]
            if target in connectors:
                self._copy_type(edge.source, target, edge)
                if not self.units[target].name and edge.transformation == Transformation():
                    self.units[target] = self.units[edge.source]
        for target in reversed(targets):
            edge = self._edges[target]
            if edge.source in connectors:
                self._copy_type(target, edge.source, edge)
        for name in connectors:
            variable = self.variables[name]
            self.variables[name] = replace(
                variable, type=variable.type or "real", unit=self.units[name].name
            )

    def _copy_type(self, original_name: str, connector_name: str, edge: _Edge) -> None:
        original, connector = self.variables[original_name], self.variables[connector_name]
        if not connector.type and original.type:
            items = () if edge.transformation.mapping else original.items
            self.variables[connector_name] = replace(connector, type=original.type, items=items)

    def _resolve_connections(self) -> tuple[Connection, ...]:
        resolved: dict[str, Connection] = {}
        for target in self._sort_targets():
            edge = self._edges[target]
            with prefix_errors(f"The connection from {edge.source!r} to {target!r}"):
                source, transformation = edge.source, self._convert_edge(edge, target)
                if previous := resolved.get(source):
                    source = previous.source
                    transformation = previous.transformation.compose_with(transformation)
                if self._is_undefined_connector(source):
                    continue
                is_parameter = self.variables[target].causality == "parameter"
                if is_parameter and not is_constant(self.variables[source]):
                    raise UsageError("a parameter can only be connected to another parameter.")
            resolved[target] = Connection(
                source=source, target=target, transformation=transformation
            )
        return tuple(resolved.values())

    def _is_undefined_connector(self, name: str) -> bool:
        """Whether ``name``, which has no source, is an output connector without a value."""
        is_computed = self.variables[name].causality not in _SETTABLE_CAUSALITIES
        return is_computed and name in self._connectors and name not in self._start_values

    def _convert_edge(self, edge: _Edge, target_name: str) -> Transformation:
        """Check the types of ``edge``. Returns its transformation after the unit conversion."""
        source, target = self.variables[edge.source], self.variables[target_name]
        transformation = edge.transformation
        if source.type != target.type and {source.type, target.type} != {"integer", "enumeration"}:
            raise UsageError(
                f"the types differ: {source.type} and {target.type}. Convert it in a part."
            )
        validate_transformation(transformation, target)
        if source.items and target.items:
            target_values = dict(target.items)
            for item, value in source.items:
                result = transformation.transform_value(value)
                is_renumbered = result != target_values.get(item, result)
                if result not in target_values.values() or (
                    is_renumbered and not transformation.mapping
                ):
                    raise UsageError(
                        f"the enumerations differ at {item} = {value}. "
                        "Use one type in both parts, or an SSP mapping."
                    )
        if not edge.converts_units or target.type != "real":
            return transformation
        try:
            conversion = compute_conversion(self.units[edge.source], self.units[target_name])
        except UsageError as error:
            raise UsageError(
                f"{error} To connect them anyway, write {{ source = ..., factor = ..., "
                'convert_units = false }, or suppressUnitConversion="true" in an SSD.'
            ) from None
        return Transformation(*conversion).compose_with(transformation)

    def _create_variables(self, connections: Iterable[Connection]) -> dict[str, Variable]:
        variables = {
            name: replace(variable, start=self._start_values.get(name, variable.start))
            for name, variable in self.variables.items()
        }
        connectors, targets = set(self._connectors), set()
        # The variables of parts come first: only they have a default start value.
        for connection in sorted(connections, key=lambda c: c.target in connectors):
            source, target = variables[connection.source], variables[connection.target]
            if source.name in connectors and source.start is None:
                start = _find_preimage(connection.transformation, target.start)
                variables[source.name] = source = replace(source, start=start)
            if source.causality == "input" and target.variability == "discrete":
                variables[source.name] = replace(source, variability="discrete")
            is_output = target.causality == "output"
            variables[target.name] = replace(
                target,
                causality="output" if is_output else CONNECTED,
                start=None if is_output else target.start,
            )
            targets.add(target.name)
        for name in connectors - targets:
            if self._is_undefined_connector(name):
                del variables[name]
            elif variables[name].causality not in _SETTABLE_CAUSALITIES:
                variables[name] = replace(variables[name], variability="constant")
        return variables


def is_constant(variable: Variable) -> bool:
    """Whether ``variable`` keeps the value that it has after initialization."""
    return variable.variability in ("constant", "fixed", "tunable", "parameter")


def validate_transformation(transformation: Transformation, target: Variable) -> None:
    """Raise UsageError unless ``transformation`` gives values of the type of ``target``."""
    if not np.isfinite([transformation.factor, transformation.offset]).all():
        raise UsageError("the factor and the offset must be finite.")
    if target.type == "real" and transformation.mapping:
        raise UsageError(f"a mapping needs a discrete type, but {target.name!r} is real.")
    if target.type != "real" and (transformation.factor, transformation.offset) != (1, 0):
        raise UsageError(f"a factor or offset needs a real, but {target.name!r} is {target.type}.")
    validate_values(target, np.array([value for _, value in transformation.mapping]))


def _find_preimage(transformation: Transformation, value: float | None) -> float | None:
    """Return a value that ``transformation`` maps to ``value``, if there is one."""
    if value is None or not transformation.factor:
        return None
    candidates = (key for key, result in transformation.mapping if result == value)
    return next(candidates, (value - transformation.offset) / transformation.factor)
