"""The parameters that ``repair`` tunes, as a unit cube."""

import math
from collections.abc import Mapping

import numpy as np

from harness.problem.problem import Problem
from specs.errors import UsageError, prefix_errors
from specs.inputs.channels import ValueDomain
from specs.inputs.patterns import LogarithmicDomain
from specs.inputs.schema import Input, Parameter
from specs.trace import Floats

type Values = tuple[float, ...]
"""One value for each tuned parameter, in its own unit."""

MAX_TUNED_PARAMETERS = 12
MIN_LOGARITHMIC_RATIO = 20
"""A positive range whose ends differ by this factor or more is searched on a logarithmic scale."""


class TunedSpace:
    """Validates ``ranges``, (low, high) by parameter name. Raises ``UsageError``."""

    def __init__(self, problem: Problem, ranges: Mapping[str, tuple[float, float]]) -> None:
        if not 1 <= len(ranges) <= MAX_TUNED_PARAMETERS:
            raise UsageError(
                f"repair tunes 1 to {MAX_TUNED_PARAMETERS} parameters, got {len(ranges)}. Name "
                "each with --tune NAME LOW HIGH."
            )
        self.names, self.dimension = tuple(ranges), len(ranges)
        self.domains = [_create_domain(problem, name, *ranges[name]) for name in ranges]
        self.entries = {
            name: Parameter(range=(domain.low, domain.high))
            for name, domain in zip(self.names, self.domains, strict=True)
        }
        """The entries of [parameters] that would search the ranges."""

    def decode_coordinates(self, coordinates: Floats, digit_count: int = 6) -> Values:
        """Return the values at ``coordinates`` [dimension], rounded but within their ranges.

        They keep ``digit_count`` digits of the range's width, or of the value on a logarithmic one.
        """
        values = []
        for domain, coordinate in zip(self.domains, coordinates, strict=True):
            value = float(domain.decode_values(np.asarray(coordinate)))
            magnitude = value if isinstance(domain, LogarithmicDomain) else domain.span
            decimals = digit_count - math.ceil(math.log10(magnitude))
            values.append(min(max(round(value, decimals) + 0.0, domain.low), domain.high))
        return tuple(values)

    def encode_values(self, values: Values) -> Floats:
        """Return the coordinates [dimension] of the admissible values nearest to ``values``."""
        pairs = zip(self.domains, values, strict=True)
        return np.array([domain.encode_values(np.asarray(value)) for domain, value in pairs])

    def project_coordinates(self, coordinates: Floats) -> Floats:
        """Return ``coordinates`` [point, dimension] within the cube, with integers rounded."""
        projected = np.clip(coordinates, 0, 1)
        for column, domain in zip(projected.T, self.domains, strict=True):
            if domain.level_count:
                column[:] = domain.encode_values(domain.decode_values(column))
        return projected

    def name_values(self, values: Values) -> dict[str, float]:
        return dict(zip(self.names, values, strict=True))


def _create_domain(problem: Problem, name: str, low: float, high: float) -> ValueDomain:
    with prefix_errors(f"--tune {name}"):
        if name in problem.space.input_names or name in problem.file.definitions:
            kind = "an input" if name in problem.space.input_names else "under [definitions]"
            raise UsageError(f"this is {kind}, but only a parameter of the model can be tuned.")
        try:
            variable = problem.model.get_parameter(name)
        except UsageError as error:
            raise UsageError(
                f"{error} `fmu-falsify variables` with --causality parameter lists the parameters."
            ) from None
        if not math.isfinite(high - low):
            raise UsageError(f"LOW and HIGH must be finite, got {low:g} and {high:g}.")
        is_integer = variable.type != "real"
        if not (math.ceil(low) < math.floor(high) if is_integer else low < high):
            raise UsageError(
                f"the range from {low:g} to {high:g} is empty or holds one value. Give a LOW below "
                f"HIGH{', with two integers or more' * is_integer}."
            )
    entry = Input(range=(low, high), integer=is_integer)
    is_logarithmic = not is_integer and 0 < MIN_LOGARITHMIC_RATIO * low <= high
    return LogarithmicDomain(entry) if is_logarithmic else ValueDomain(entry)
