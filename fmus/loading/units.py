"""Units of measurement as FMI and SSP define them, and conversions between them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from specs.errors import UsageError

_BASE_UNITS = ("kg", "m", "s", "A", "K", "mol", "cd", "rad")


@dataclass(frozen=True)
class Unit:
    """``factor * value + offset`` is the value in SI units. An empty ``name`` means unknown."""

    name: str = ""
    exponents: tuple[int, ...] | None = None
    """One for each base unit. None if the unit has no definition."""
    factor: float = 1.0
    offset: float = 0.0


def _define_unit(name: str, attributes: Mapping[str, Any]) -> Unit:
    exponents = tuple(int(attributes.get(base, 0)) for base in _BASE_UNITS)
    factor, offset = float(attributes.get("factor", 1)), float(attributes.get("offset", 0))
    if not (factor and math.isfinite(factor + offset)):
        raise ValueError(f"factor={factor}, offset={offset}")
    return Unit(name, exponents, factor, offset)


_STANDARD_DEFINITIONS: dict[str, dict[str, float]] = {
    "K": {"K": 1},
    "degC": {"K": 1, "offset": 273.15},
    "degF": {"K": 1, "factor": 5 / 9, "offset": 459.67 * 5 / 9},
    "rad": {"rad": 1},
    "deg": {"rad": 1, "factor": math.pi / 180},
    "rad/s": {"rad": 1, "s": -1},
    "deg/s": {"rad": 1, "s": -1, "factor": math.pi / 180},
    "rpm": {"rad": 1, "s": -1, "factor": math.pi / 30},
    "rev/min": {"rad": 1, "s": -1, "factor": math.pi / 30},
}
STANDARD_UNITS = {name: _define_unit(name, d) for name, d in _STANDARD_DEFINITIONS.items()}
"""OpenModelica leaves angles undefined, and defines degC without its offset."""


def read_units(elements: Iterable[Any]) -> dict[str, Unit]:
    """Return the valid definitions among the XML ``Unit`` elements, by name."""
    units = {}
    for element in elements:
        for base_unit in element.iterfind("{*}BaseUnit"):
            try:
                units[element.get("name")] = _define_unit(element.get("name"), base_unit.attrib)
            except ValueError:
                continue
    return units


def find_unit(name: str, definitions: Mapping[str, Unit]) -> Unit:
    """Return the unit ``name`` from ``definitions``, a standard unit, or an undefined unit."""
    return definitions.get(name) or STANDARD_UNITS.get(name) or Unit(name)


def compute_conversion(source: Unit, target: Unit) -> tuple[float, float]:
    """Return the factor and offset that convert a value from ``source`` to ``target``.

    An unknown unit matches every unit. Raises UsageError if the units are incompatible.
    """
    if source.exponents is not None and source.exponents == target.exponents:
        factor = source.factor / target.factor
        return factor, (source.offset - target.offset) / target.factor
    if source.name == target.name or not (source.name and target.name):
        return 1.0, 0.0
    cause = "they have different dimensions"
    for unit in (source, target):
        if unit.exponents is None:
            cause = f"{unit.name!r} has no definition"
    raise UsageError(f"the unit {source.name!r} cannot be converted to {target.name!r}: {cause}.")
