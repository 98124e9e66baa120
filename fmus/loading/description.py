"""Parses an FMU's modelDescription.xml, tolerating flaws that do not prevent simulation."""

import inspect
import io
import itertools
import math
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from fmpy.model_description import SimpleType, read_model_description
from lxml import etree

from fmus.loading.model_types import CO_SIMULATION, MODEL_EXCHANGE, Fmu
from fmus.loading.units import STANDARD_UNITS, read_units
from fmus.loading.variables import Address, Clock, Variable
from specs.errors import UsageError

MAX_VARIABLES = 2_000_000
_MAX_ELEMENTS = 5 * MAX_VARIABLES
_MAX_UNCOUNTED_BYTES = 2**24
"""A larger description is checked against the limits before its tree is built."""

_DESCRIPTION_FILE = "modelDescription.xml"
_VARIABLE_TYPES = {"Boolean": "boolean", "Enumeration": "enumeration"}
_VARIABLE_TYPES |= dict.fromkeys(("Real", "Float32", "Float64"), "real")
_NON_NUMERIC_TYPES = ("String", "Binary", "Clock")
_ERROR_CATEGORIES = ("logStatusDiscard", "logStatusError", "logStatusFatal")
# OpenModelica gives this prefix to a state that is also an output.
_OUTPUT_STATE_PREFIX = "_D_outputAlias_"
_OUTPUTS = "ModelStructure/Outputs/Unknown | ModelStructure/Output"
_UNKNOWNS = (
    f"{_OUTPUTS} | ModelStructure/Derivatives/Unknown | ModelStructure/ContinuousStateDerivative"
    " | ModelStructure/EventIndicator"
)


def parse_description(content: bytes, *, path: Path, file: Path, identity: str) -> Fmu:
    """Return the ``Fmu`` that the archive ``content`` describes. See ``Fmu`` for the keywords.

    Raises UsageError if the description is unreadable or has no supported interface.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if archive.getinfo(_DESCRIPTION_FILE).file_size > _MAX_UNCOUNTED_BYTES:
                _parse_xml(archive, _ElementCounter())
            root = _parse_xml(archive).getroot()
        has_feedthrough = _read_feedthrough(root)
        variable_names = _read_variable_names(root)
        output_dependencies = _read_dependencies(root, variable_names, _OUTPUTS)
        dependencies = _read_dependencies(root, variable_names, _UNKNOWNS)
        indicator_keys = root.xpath("ModelStructure/EventIndicator/@valueReference")
        units = read_units(root.iterfind("UnitDefinitions/Unit"))
        variable_clocks = {
            element.get("name"): tuple(map(int, element.get("clocks").split()))
            for element in root.iterfind("ModelVariables/*[@clocks]")
        }
        clocks = _read_clocks(root)
        description = _parse_with_fmpy(root)
        version = description.fmiMajorVersion
        variables, derivative_names = _read_variables(description, root)
        has_event_mode = bool(
            _parse_finite_number(root.xpath("string(CoSimulation/@hasEventMode)"))
        )
        experiment = description.defaultExperiment
        stop_time = _parse_finite_number(experiment and experiment.stopTime)
        fixed_step = _read_fixed_step(description)
    except Exception as error:  # FMPy raises plain exceptions.
        cause = " ".join(str(error).split())
        raise UsageError(
            f"{path}: cannot read {_DESCRIPTION_FILE} ({cause}). Export the FMU again."
        ) from error

    interfaces_by_name = {
        MODEL_EXCHANGE: description.modelExchange,
        CO_SIMULATION: description.coSimulation,
    }
    if version == 1:
        del interfaces_by_name[MODEL_EXCHANGE]
    interfaces_by_name = {
        name: interface for name, interface in interfaces_by_name.items() if interface
    }
    if not interfaces_by_name:
        raise UsageError(
            f"{path} offers no interface that can be simulated. Export it for model exchange "
            "(FMI 2 or 3) or co-simulation (FMI 1, 2 or 3)."
        )
    co_simulation = interfaces_by_name.get(CO_SIMULATION)
    capabilities = root.find("Implementation/*/Capabilities")
    if version == 1 and capabilities is not None:
        variable_step = capabilities.get("canHandleVariableCommunicationStepSize") in ("true", "1")
    else:
        variable_step = bool(co_simulation and co_simulation.canHandleVariableCommunicationStepSize)
    categories = {category.name for category in description.logCategories}
    if clocks and (MODEL_EXCHANGE in interfaces_by_name or has_event_mode):
        variables = tuple(
            replace(v, clocks=variable_clocks.get(v.array or v.name, ())) for v in variables
        )
    is_openmodelica = "openmodelica" in (description.generationTool or "").lower()
    return Fmu(
        path=path,
        file=file,
        content=content,
        identity=identity,
        name=description.modelName or path.stem,
        variables=variables,
        states=tuple(derivative_names),
        interfaces=tuple(interfaces_by_name),
        fixed_step=fixed_step,
        default_start_time=_parse_finite_number(experiment and experiment.startTime),
        default_stop_time=stop_time,
        version=version,
        guid=description.guid or "",
        identifiers={
            name: interface.modelIdentifier for name, interface in interfaces_by_name.items()
        },
        state_count=description.numberOfContinuousStates,
        indicator_count=description.numberOfEventIndicators,
        variable_step=variable_step,
        once_per_process=any(
            i.canBeInstantiatedOnlyOncePerProcess for i in interfaces_by_name.values()
        ),
        error_categories=tuple(name for name in _ERROR_CATEGORIES if name in categories),
        clocks=clocks,
        has_event_mode=has_event_mode,
        has_feedthrough=has_feedthrough,
        output_dependencies=_expand_dependencies(output_dependencies, variables),
        dependencies=_rename_dependencies(dependencies, derivative_names),
        indicator_names=frozenset(variable_names.get(key, "") for key in indicator_keys),
        units=units | STANDARD_UNITS if is_openmodelica else units,
        non_numeric_types={
            v.name: v.type for v in description.modelVariables if v.type in _NON_NUMERIC_TYPES
        },
        is_openmodelica=is_openmodelica,
    )


def _parse_xml(archive: zipfile.ZipFile, target: Any = None) -> Any:
    with archive.open(_DESCRIPTION_FILE) as xml:
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, target=target)
        return etree.parse(xml, parser)


class _ElementCounter:
    """A parser target that raises ValueError at the limits, in constant memory."""

    def __init__(self) -> None:
        self._element_count = self._variable_count = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._element_count += 1
        self._variable_count += "valueReference" in attributes and "name" in attributes
        if self._variable_count > MAX_VARIABLES:
            raise ValueError(f"it declares more than {MAX_VARIABLES:,} values")
        if self._element_count > _MAX_ELEMENTS:
            raise ValueError(f"it has more than {_MAX_ELEMENTS:,} XML elements")

    def close(self) -> None:
        pass


def _read_feedthrough(root: Any) -> bool | None:
    if root.get("fmiVersion") == "1.0":  # It has no initialization mode in which to test it.
        return root.find("ModelVariables/*/DirectDependency/Name") is not None
    # FMI 2 refers to a variable by its index, and FMI 3 by its value reference.
    inputs = {
        element.get("valueReference") if element.tag != "ScalarVariable" else str(index)
        for index, element in enumerate(root.iterfind("ModelVariables/*"), 1)
        if element.get("causality") == "input"
    }
    outputs = root.xpath(_OUTPUTS)
    declared = [output.get("dependencies") for output in outputs]
    if any(inputs.intersection((text or "").split()) for text in declared):
        return True
    return None if None in declared else False


def _read_variable_names(root: Any) -> dict[str, str]:
    """Return the names by the key that ModelStructure uses: an index, or in FMI 3 a reference."""
    return {
        element.get("valueReference")
        if element.tag != "ScalarVariable"
        else str(index): element.get("name")
        for index, element in enumerate(root.iterfind("ModelVariables/*"), 1)
    }


def _read_dependencies(root: Any, names: dict[str, str], xpath: str) -> dict[str, list[str]]:
    """Return the declared direct dependencies of the unknowns that ``xpath`` selects.

    A whole array has one name. A key that is not in ``names`` gives an empty name.
    """
    if root.get("fmiVersion") == "1.0":
        return {
            element.get("name"): [(name.text or "").strip() for name in declaration]
            for element in root.iterfind("ModelVariables/*")
            for declaration in element.iterfind("DirectDependency")
        }
    return {
        names[key]: [names.get(token, "") for token in unknown.get("dependencies").split()]
        for unknown in root.xpath(f"({xpath})[@dependencies]")
        if (key := unknown.get("index", unknown.get("valueReference"))) in names
    }


def _rename_dependencies(
    dependencies: dict[str, list[str]], derivative_names: dict[str, str]
) -> dict[str, tuple[str, ...]]:
    """Apply the names that ``_read_variables`` gives, and drop each list with an invalid key."""
    renamed = {
        unknown: tuple(name.removeprefix(_OUTPUT_STATE_PREFIX) for name in names)
        for unknown, names in dependencies.items()
        if all(names)
    }
    return renamed | {
        f"der({state})": renamed[name]
        for state, name in derivative_names.items()
        if name in renamed
    }


def _expand_dependencies(
    dependencies: dict[str, list[str]], variables: tuple[Variable, ...]
) -> dict[str, frozenset[str]]:
    """Return ``dependencies`` by element, and restricted to inputs."""
    inputs: dict[str, list[str]] = {}
    for variable in variables:
        if variable.causality == "input":
            inputs.setdefault(variable.array or variable.name, []).append(variable.name)
    expanded = {
        output: frozenset(element for name in names for element in inputs.get(name, ()))
        for output, names in dependencies.items()
    }
    return {v.name: expanded[key] for v in variables if (key := v.array or v.name) in expanded}


def _read_clocks(root: Any) -> tuple[Clock, ...]:
    types = {element.get("name"): element for element in root.iterfind("TypeDefinitions/ClockType")}
    clocks = []
    for element in root.iterfind("ModelVariables/Clock"):
        declared_type = types.get(element.get("declaredType"), element)
        attributes = {**declared_type.attrib, **element.attrib}
        clocks.append(
            Clock(
                name=attributes["name"],
                reference=int(attributes["valueReference"]),
                causality=attributes.get("causality", "local"),
                interval_variability=attributes.get("intervalVariability", "triggered"),
                interval=_read_clock_time(attributes, "interval"),
                shift=_read_clock_time(attributes, "shift") or 0.0,
            )
        )
    return tuple(clocks)


def _read_clock_time(attributes: dict[str, str], name: str) -> float | None:
    if f"{name}Counter" in attributes and "resolution" in attributes:
        return int(attributes[f"{name}Counter"]) / int(attributes["resolution"])
    return _parse_finite_number(attributes.get(f"{name}Decimal"))


def _parse_with_fmpy(root: Any) -> Any:
    """Parse ``root`` with FMPy, after removing the unused parts on which FMPy can fail."""
    for derivatives in root.iterfind("ModelStructure/Derivatives"):
        # OpenModelica lists a derivative twice if its state is an output.
        derivatives[:] = list({unknown.get("index"): unknown for unknown in derivatives}.values())
    etree.strip_elements(root, "UnitDefinitions", "Outputs", "Output", "InitialUnknowns")
    etree.strip_elements(root, "InitialUnknown", "VendorAnnotations", "Annotations")
    etree.strip_attributes(root, "dependencies", "dependenciesKind", "clocks")
    supported_attributes = set(inspect.signature(SimpleType).parameters)
    for element in root.iterfind("TypeDefinitions//*"):
        for key in set(element.attrib) - ({"name", "value"} | supported_attributes):
            del element.attrib[key]
    types = {element.get("name") for element in root.iterfind("TypeDefinitions/*")}
    for element in root.iterfind("ModelVariables//*[@declaredType]"):
        if element.get("declaredType") not in types:
            del element.attrib["declaredType"]
    for element in root.iterfind("ModelVariables/*"):
        element.set("initial", element.get("initial", "exact" if element.get("start") else ""))
    repaired_archive = io.BytesIO()
    with zipfile.ZipFile(repaired_archive, "w") as archive:
        archive.writestr(_DESCRIPTION_FILE, etree.tostring(root))
    return read_model_description(repaired_archive, validate=False)


def _read_fixed_step(description: Any) -> float | None:
    interface, experiment = description.coSimulation, description.defaultExperiment
    if interface is None:
        return None
    step = _parse_finite_number(interface.fixedInternalStepSize)
    # Some of Simulink's exporters declare a variable step, but use a fixed internal step.
    from_simulink = "simulink" in (description.generationTool or "").lower()
    if not step and (from_simulink or not interface.canHandleVariableCommunicationStepSize):
        step = _parse_finite_number(experiment and experiment.stepSize)
    return step if step and step > 0 else None


def _read_variables(description: Any, root: Any) -> tuple[tuple[Variable, ...], dict[str, str]]:
    """Return the numeric scalar variables, and by state the declared name of its derivative."""
    declared = [v for v in description.modelVariables if v.type not in _NON_NUMERIC_TYPES]
    if sum(math.prod(v.shape) for v in declared) > MAX_VARIABLES:
        raise ValueError(f"it declares more than {MAX_VARIABLES:,} values")
    aliases = {e.get("name"): e.get("alias") for e in root.iterfind("ModelVariables/*[@alias]")}
    version = description.fmiMajorVersion
    elements = {
        v: list(_expand_elements(v, version, aliases.get(v.name, "noAlias"))) for v in declared
    }
    variables_by_name = {element.name: element for group in elements.values() for element in group}

    derivative_names: dict[str, str] = {}
    derivatives = [unknown.variable for unknown in description.derivatives] or declared
    for derivative in derivatives:
        for state, derivative_element in zip(
            elements.get(derivative.derivative, ()), elements.get(derivative, ()), strict=False
        ):
            name = state.name.removeprefix(_OUTPUT_STATE_PREFIX)
            if name != state.name:
                output = variables_by_name.get(name, state)
                variables_by_name[name] = replace(
                    output,
                    name=name,
                    address=state.address,
                    start=state.start,
                    initial=state.initial,
                    start_value_name=state.name,
                )
                del variables_by_name[state.name]
                variables_by_name.pop(derivative_element.name, None)
            variables_by_name.setdefault(
                f"der({name})", replace(derivative_element, name=f"der({name})", causality="local")
            )
            derivative_names[name] = derivative.name
    # A trace reserves this name for its time axis.
    variables_by_name.pop("time", None)
    return tuple(variables_by_name.values()), derivative_names


def _expand_elements(variable: Any, version: int, alias: str) -> Iterator[Variable]:
    """Yield one variable for a scalar, and ``x[1,1]``, ``x[1,2]``, ... for an array."""

    def get_attribute(name: str) -> Any:
        return getattr(variable, name) or getattr(variable.declaredType, name, None)

    storage, causality = variable.type, variable.causality
    if storage == "Enumeration":
        storage = "Int64" if version == 3 else "Integer"
    if variable.alias is not None or (alias != "noAlias" and causality == "input"):
        causality = "local"
    items = variable.declaredType.items if variable.declaredType else []
    starts = [_parse_number(token) for token in (variable.start or "").split()] or [None]
    subscripts = itertools.product(*(range(1, length + 1) for length in variable.shape))
    for index, subscript in enumerate(subscripts):
        yield Variable(
            name=variable.name + (f"[{','.join(map(str, subscript))}]" if subscript else ""),
            array=variable.name if subscript else "",
            causality=causality,
            type=_VARIABLE_TYPES.get(variable.type, "integer"),
            variability=variable.variability,
            unit=get_attribute("unit") or "",
            minimum=_parse_finite_number(get_attribute("min")),
            maximum=_parse_finite_number(get_attribute("max")),
            nominal=_parse_finite_number(get_attribute("nominal")),
            start=starts[index % len(starts)],
            initial=variable.initial or "",
            description=variable.description or "",
            items=tuple((item.name, int(item.value or n)) for n, item in enumerate(items, 1)),
            address=Address(
                reference=variable.valueReference,
                storage=storage,
                index=index,
                size=math.prod(variable.shape),
                negated=alias == "negatedAlias",
            ),
        )


def _parse_number(text: str | None) -> float | None:
    """None if ``text`` is missing or malformed."""
    token = (text or "").strip().lower()
    try:
        return float({"true": "1", "false": "0"}.get(token, token))
    except ValueError:
        return None


def _parse_finite_number(text: str | None) -> float | None:
    """Like ``_parse_number``, but also None for a value such as 1.8e308, which means unbounded."""
    value = _parse_number(text)
    return value if value is not None and abs(value) < 1e300 else None
