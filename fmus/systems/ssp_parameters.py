"""Applies the parameter bindings of an SSD: parameter sets (SSV) and their mappings (SSM)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fmus.loading.units import Unit, compute_conversion, find_unit, read_units
from fmus.systems.builder import SystemBuilder, validate_transformation
from fmus.systems.ssp_files import Resource, get_tag, parse_number, require_attribute
from fmus.systems.system import Transformation
from specs.errors import UsageError, prefix_errors, suggest_names

VARIABLE_TYPES = {
    **dict.fromkeys(("Real", "Float64", "Float32"), "real"),
    **{f"{sign}Int{bits}": "integer" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{"Integer": "integer", "Boolean": "boolean", "Enumeration": "enumeration"},
}
"""By the tag of an SSP type element."""
_UNSUPPORTED_TYPES = ("String", "Binary", "Clock")
_MEDIA_TYPES = {
    "ParameterSet": "application/x-ssp-parameter-set",
    "ParameterMapping": "application/x-ssp-parameter-mapping",
}
type Items = Sequence[tuple[str, int]]


def find_type_element(element: Any) -> Any:
    """Return the child that gives the type of a connector or parameter, or None."""
    known = (*VARIABLE_TYPES, *_UNSUPPORTED_TYPES)
    return next((child for child in element if get_tag(child) in known), None)


def read_enumerations(root: Any) -> dict[str, Items]:
    """Return the items of each enumeration that the XML element ``root`` defines."""
    return {
        enumeration.get("name"): [
            (item.get("name"), int(parse_number(require_attribute(item, "value"))))
            for item in enumeration.iterfind("{*}Item")
        ]
        for enumeration in root.iterfind("{*}Enumerations/{*}Enumeration")
    }


def read_transformation(parent: Any, source_items: Items, target_items: Items) -> Transformation:
    """Return the transformation of a connection or mapping entry. The default is the identity."""
    for element in parent:
        tag = get_tag(element)
        if tag == "LinearTransformation":
            factor, offset = element.get("factor", "1"), element.get("offset", "0")
            return Transformation(parse_number(factor), parse_number(offset))
        if not tag.endswith("Transformation"):
            continue
        pairs = [
            (require_attribute(entry, "source"), require_attribute(entry, "target"))
            for entry in element.iterfind("{*}MapEntry")
        ]
        if tag == "EnumerationMappingTransformation":
            # An item that is not listed keeps its name, whatever its number is in the target.
            names = {name: name for name, _ in source_items if name in dict(target_items)}
            table = {
                _get_item_value(source, source_items): _get_item_value(target, target_items)
                for source, target in (names | dict(pairs)).items()
            }
        elif tag in ("BooleanMappingTransformation", "IntegerMappingTransformation"):
            table = {parse_number(source): parse_number(target) for source, target in pairs}
        else:
            raise UsageError(f"{tag} is not supported.")
        return Transformation(mapping=tuple(sorted(table.items())))
    return Transformation()


def converts_units(element: Any) -> bool:
    """Whether a connection or mapping entry permits unit conversion."""
    return not parse_number(element.get("suppressUnitConversion", "false"))


def _get_item_value(name: str, items: Items) -> float:
    values = dict(items)
    if name not in values:
        raise UsageError(f"the enumeration has no item {name!r}. {suggest_names(name, values)}")
    return float(values[name])


def apply_bindings(
    builder: SystemBuilder, element: Any, prefix: str, ssd: Resource, component: Resource | None
) -> None:
    """Bind the parameters that the system or component ``element`` lists, in order.

    ``prefix`` precedes the names of its variables. ``component`` is its source, if it has one.
    """
    for binding in element.iterfind("{*}ParameterBindings/{*}ParameterBinding"):
        location = (
            f"the parameter binding {binding.get('source') or f'in line {binding.sourceline}'}"
        )
        with prefix_errors(location):
            values = _read_document(builder, binding, "ParameterSet", ssd, component)
            parameters = {
                binding.get("prefix", "") + require_attribute(parameter, "name"): parameter
                for parameter in values.iterfind("{*}Parameters/{*}Parameter")
            }
            entries = [(name, name, None) for name in parameters]
            if (reference := binding.find("{*}ParameterMapping")) is not None:
                mapping = _read_document(builder, reference, "ParameterMapping", ssd, component)
                entries = [
                    (require_attribute(entry, "source"), require_attribute(entry, "target"), entry)
                    for entry in mapping.iterfind("{*}MappingEntry")
                    if "" not in (entry.get("source"), entry.get("target"))  # Left unassigned.
                ]
            # Inline values may use the definitions of the SSD that contains them.
            roots = values.getroottree().getroot(), values
            units = read_units(u for root in roots for u in root.iterfind("{*}Units/{*}Unit"))
            enumerations = read_enumerations(roots[0]) | read_enumerations(values)
            unmatched = []
            for source, target, entry in entries:
                if source in parameters and (names := builder.list_elements(prefix + target)):
                    with prefix_errors(source):
                        _bind_parameter(
                            builder, parameters[source], names, entry, units, enumerations
                        )
                else:
                    unmatched.append(prefix + target if source in parameters else source)
            listing = ", ".join(map(repr, unmatched[:5])) + ", ..." * (len(unmatched) > 5)
            if unmatched and len(unmatched) == len(entries):
                raise UsageError(
                    f"it matches no numeric variable: {listing}. "
                    + suggest_names(unmatched[0], builder.variables)
                )
            if unmatched:
                builder.warnings.append(
                    f"In {ssd.location.name}, {location} has {len(unmatched)} of {len(entries)} "
                    f"names that match no numeric variable and have no effect: {listing}."
                )


def _read_document(
    builder: SystemBuilder, element: Any, root_name: str, ssd: Resource, component: Resource | None
) -> Any:
    """Return the ``root_name`` element that ``element`` contains or refers to."""
    if (media_type := element.get("type", _MEDIA_TYPES[root_name])) != _MEDIA_TYPES[root_name]:
        raise UsageError(f"the type {media_type!r} is not supported.")
    if source := element.get("source"):
        base = ssd
        if element.get("sourceBase") == "component":
            if component is None:
                raise UsageError('sourceBase="component" needs a component with a source.')
            base = component if component.location.suffix == ".ssd" else component.open_archive()
        resource = base.resolve_reference(source)
        builder.source_files.append(resource.path)
        return resource.parse_xml(root_name)
    if (document := element.find(f".//{{*}}{root_name}")) is None:
        raise UsageError(f"it has neither a source nor an inline {root_name}.")
    return document


def _convert_parameter_unit(builder: SystemBuilder, source: Unit, target: Unit) -> Transformation:
    """Parameter sets often label values with units that they do not define: that only warns."""
    try:
        return Transformation(*compute_conversion(source, target))
    except UsageError as error:
        if source.exponents is not None and target.exponents is not None:
            raise
        builder.warnings.append(f"A parameter binding's value is used as it is, because {error}")
        return Transformation()


def _bind_parameter(
    builder: SystemBuilder,
    parameter: Any,
    names: list[str],
    entry: Any,
    units: Mapping[str, Unit],
    enumerations: Mapping[str, Items],
) -> None:
    """Bind the elements ``names`` to ``parameter``, through the mapping ``entry`` unless None."""
    element, target = find_type_element(parameter), builder.variables[names[0]]
    if element is None or get_tag(element) not in VARIABLE_TYPES:
        raise UsageError("only real, integer, Boolean and enumeration values are supported.")
    value_type = VARIABLE_TYPES[get_tag(element)]
    target = replace(target, type=target.type or value_type)
    if value_type != target.type and (value_type != "integer" or target.type == "boolean"):
        raise UsageError(f"the value is {value_type}, but {target.name!r} is {target.type}.")
    source_items: Items = ()
    if value_type == "enumeration":
        texts = [child.get("value", "") for child in element.iterfind("{*}Value")]
        texts = texts or [require_attribute(element, "value")]
        source_items = enumerations.get(element.get("name"), target.items)
        is_mapped = entry is not None and entry.find(".//{*}MapEntry") is not None
        items = source_items if is_mapped else target.items or source_items
        values = [_get_item_value(text, items) for text in texts]
    else:
        values = [parse_number(text) for text in require_attribute(element, "value").split()]
    if len(values) != len(names):
        raise UsageError(f"it has {len(values)} values, but its target has {len(names)}.")
    transformation = Transformation()
    if entry is not None:
        transformation = read_transformation(entry, source_items, target.items)
        validate_transformation(transformation, target)
    if entry is None or converts_units(entry):
        unit = find_unit(element.get("unit", ""), units)
        conversion = _convert_parameter_unit(builder, unit, builder.units[target.name])
        transformation = conversion.compose_with(transformation)
    for name, value in zip(names, values, strict=True):
        builder.bind_value(name, transformation.transform_value(value))
