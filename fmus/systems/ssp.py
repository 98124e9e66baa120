"""Reads a system from an SSP package or an SSD file, of SSP 1 or 2."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmus.loading.fmu import parse_fmu
from fmus.loading.model_types import CO_SIMULATION, MODEL_EXCHANGE, Fmu
from fmus.loading.units import Unit, find_unit, read_units
from fmus.loading.variables import Variable
from fmus.systems.builder import SystemBuilder
from fmus.systems.ssp_files import Resource, get_tag, parse_number, require_attribute
from fmus.systems.ssp_parameters import (
    VARIABLE_TYPES,
    apply_bindings,
    converts_units,
    find_type_element,
    read_enumerations,
    read_transformation,
)
from specs.errors import UsageError, format_unknown_name, prefix_errors

MAX_DEPTH = 32
MAX_ELEMENTS = 10_000
MAX_CONNECTOR_SIZE = 100_000
_DEFAULT_SSD = "SystemStructure.ssd"
_FMU_TYPE = "application/x-fmu-sharedlibrary"
_SSD_TYPE, _SSP_TYPE = "application/x-ssp-definition", "application/x-ssp-package"
_IMPLEMENTATIONS = {"any": None, "ModelExchange": MODEL_EXCHANGE, "CoSimulation": CO_SIMULATION}
_PARAMETER_KINDS = ("parameter", "structuralParameter")
_INCOMING_KINDS = ("input", *_PARAMETER_KINDS)
_CONSTANT_KINDS = (*_PARAMETER_KINDS, "calculatedParameter", "constant")


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The name of an SSD and its default experiment. Times are in seconds."""

    name: str
    start_time: float | None
    stop_time: float | None
    step: float | None


def read_ssp(builder: SystemBuilder, path: Path, prefix: str = "") -> Experiment:
    """Add the system of an ``.ssp`` or ``.ssd`` file to ``builder``. Raises UsageError.

    ``prefix`` precedes the names of its parts and connectors. Executes none of the FMUs' code.
    """
    resource = Resource(path)
    builder.source_files.append(path)
    if path.suffix.lower() == ".ssp":
        resource = resource.open_archive().resolve_reference(_DEFAULT_SSD)
    with prefix_errors(path.name):
        root = _SsdReader(builder).read_document(resource, prefix, depth=0)

        def read_time(expression: str) -> float | None:
            text = root.xpath(f"string(*[local-name()='DefaultExperiment']{expression})")
            return parse_number(text) if text else None

        return Experiment(
            name=root.get("name") or path.stem,
            start_time=read_time("/@startTime"),
            stop_time=read_time("/@stopTime"),
            step=read_time("//*[local-name()='FixedStepAlgorithm']/@baseStepSize"),
        )


class _SsdReader:
    """Flattens nested systems. Inner bindings are applied first, so that outer ones prevail."""

    def __init__(self, builder: SystemBuilder) -> None:
        self._builder = builder
        self._models: dict[Path, Fmu] = {}
        self._kinds: dict[str, str] = {}
        """Of each declared connector."""
        self._element_count = 0

    def read_document(self, ssd: Resource, prefix: str, depth: int) -> Any:
        """Add the root system of ``ssd``, and return the document's root element."""
        root = ssd.parse_xml("SystemStructureDescription")
        if (system := root.find("{*}System")) is None:
            raise UsageError(f"{ssd.location} has no System element.")
        self._builder.source_files.append(ssd.path)
        self._read_system(system, ssd, prefix, depth)
        return root

    def _read_system(self, system: Any, ssd: Resource, prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UsageError(f"systems are nested over {MAX_DEPTH} deep. Does one contain itself?")
        for connector in system.iterfind("{*}Connectors/{*}Connector"):
            self._add_system_connector(connector, prefix, is_root=depth == 0)
        for element in system.iterfind("{*}Elements/*"):
            name, tag = prefix + require_attribute(element, "name"), get_tag(element)
            self._element_count += 1
            if self._element_count > MAX_ELEMENTS:
                raise UsageError(f"the system has more than {MAX_ELEMENTS:,} elements.")
            if tag == "System":
                self._read_system(element, ssd, f"{name}.", depth + 1)
            elif tag == "Component":
                self._read_component(element, ssd, name, depth)
            else:
                raise UsageError(
                    f"{name!r} is a {tag}, which is not supported. Use direct connections."
                )
        for connection in system.iterfind("{*}Connections/{*}Connection"):
            with prefix_errors(f"the connection in line {connection.sourceline}"):
                self._read_connection(connection, prefix)
        apply_bindings(self._builder, system, prefix, ssd, None)

    def _read_component(self, component: Any, ssd: Resource, name: str, depth: int) -> None:
        with prefix_errors(f"component {name!r}"):
            source, _, variant = component.get("source", "").partition("#")
            media_type = component.get("type", _FMU_TYPE)
            implementation = component.get("implementation", "any")
            if not source:
                raise UsageError("a component without a source file is not supported.")
            if media_type not in (_FMU_TYPE, _SSD_TYPE, _SSP_TYPE):
                raise UsageError(f"the type {media_type!r} is not supported. Export it as an FMU.")
            if implementation not in _IMPLEMENTATIONS:
                raise UsageError(f"the implementation {implementation!r} is not supported.")
            if variant and media_type != _SSP_TYPE:
                raise UsageError(f"the fragment #{variant} is supported only for an SSP package.")
            document = resource = ssd.resolve_reference(source)
            if media_type == _FMU_TYPE:
                self._builder.add_part(
                    name, self._load_fmu(resource), _IMPLEMENTATIONS[implementation]
                )
            elif media_type == _SSP_TYPE:
                document = resource.open_archive().resolve_reference(variant or _DEFAULT_SSD)
        if media_type != _FMU_TYPE:
            self.read_document(document, f"{name}.", depth + 1)
        with prefix_errors(f"component {name!r}"):
            for connector in component.iterfind("{*}Connectors/{*}Connector"):
                self._read_component_connector(connector, f"{name}.")
            apply_bindings(self._builder, component, f"{name}.", ssd, resource)

    def _load_fmu(self, resource: Resource) -> Fmu:
        if resource.location not in self._models:
            self._models[resource.location] = parse_fmu(resource.read_bytes(), resource.location)
        return self._models[resource.location]

    def _declare_connector(self, connector: Any, prefix: str) -> tuple[str, Any]:
        """Record the connector's kind. Returns its name, and its type element or None."""
        name, element = prefix + require_attribute(connector, "name"), find_type_element(connector)
        self._kinds[name] = require_attribute(connector, "kind")
        if element is not None and get_tag(element) not in VARIABLE_TYPES:
            self._builder.unsupported_types[name] = get_tag(element)
        return name, element

    def _read_component_connector(self, connector: Any, prefix: str) -> None:
        name, element = self._declare_connector(connector, prefix)
        if element is not None and element.get("unit"):
            unit = find_unit(element.get("unit"), _read_document_units(connector))
            for element_name in self._builder.list_elements(name):
                if unit.exponents or unit.name != self._builder.units[element_name].name:
                    self._builder.units[element_name] = unit

    def _add_system_connector(self, connector: Any, prefix: str, *, is_root: bool) -> None:
        name, element = self._declare_connector(connector, prefix)
        if name in self._builder.unsupported_types:
            return
        kind, attributes = self._kinds[name], {} if element is None else element.attrib
        unit = find_unit(attributes.get("unit", ""), _read_document_units(connector))
        enumerations = read_enumerations(connector.getroottree().getroot())
        sizes = [parse_number(d.get("size", "0")) for d in connector.iterfind("{*}Dimension")]
        if not all(1 <= size <= MAX_CONNECTOR_SIZE for size in (*sizes, math.prod(sizes))):
            raise UsageError(
                f"the connector {name!r} needs a fixed size of 1 to {MAX_CONNECTOR_SIZE:,}."
            )
        causality = "output" if kind == "output" and is_root else "local"
        if kind in _INCOMING_KINDS:
            causality = "input" if kind == "input" else "parameter"
        for subscript in itertools.product(*(range(1, int(size) + 1) for size in sizes)):
            variable = Variable(
                name=name + (f"[{','.join(map(str, subscript))}]" if subscript else ""),
                array=name if subscript else "",
                causality=causality,
                type="" if element is None else VARIABLE_TYPES[get_tag(element)],
                variability="fixed" if kind in _CONSTANT_KINDS else "continuous",
                description=connector.get("description", ""),
                items=tuple(enumerations.get(attributes.get("name", ""), ())),
            )
            self._builder.add_connector(variable, unit)

    def _read_connection(self, connection: Any, prefix: str) -> None:
        """The kinds of the connectors give the direction; "start" and "end" do not."""
        builder, names, is_target = self._builder, [], []
        for side in ("start", "end"):
            element = connection.get(f"{side}Element")
            name = prefix + (f"{element}." if element else "")
            name += require_attribute(connection, f"{side}Connector")
            if connection.get(f"{side}Indices") is not None:
                raise UsageError(f"{side}Indices is not supported. Connect the whole array.")
            if not (elements := builder.list_elements(name)):
                raise UsageError(format_unknown_name("numeric connector", name, builder.variables))
            kind = self._kinds.get(name) or builder.variables[elements[0]].causality
            if kind in ("inout", "unspecified"):
                raise UsageError(f"{name!r} has the kind {kind}, which is not supported.")
            names.append(name)
            is_target.append((kind in _INCOMING_KINDS) == bool(element))
        if is_target[0] == is_target[1]:
            role = "inputs" if is_target[0] else "outputs"
            raise UsageError(
                f"{names[0]!r} and {names[1]!r} are both {role}. Connect an output to an input."
            )
        source, target = names[::-1] if is_target[0] else names
        items = (builder.variables[builder.list_elements(n)[0]].items for n in (source, target))
        builder.add_connection(
            source,
            target,
            read_transformation(connection, *items),
            converts_units=converts_units(connection),
        )


def _read_document_units(element: Any) -> dict[str, Unit]:
    return read_units(element.getroottree().getroot().iterfind("{*}Units/{*}Unit"))
