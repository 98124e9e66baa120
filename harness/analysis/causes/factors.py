"""Divides a counterexample into factors, each of which can be reset to a reference value."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from harness.dataset.findings import Cause
from harness.problem.problem import Problem
from specs.inputs.channels import Channel, ValueDomain
from specs.inputs.disturbance import DisturbanceChannel
from specs.inputs.space import InputSpace
from specs.trace import Floats

MAX_FACTORS = 80
"""Inputs with more segments in all are divided into blocks of several."""
MIN_FACTORS_PER_INPUT = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Variable:
    """A searched input or parameter, or one setting of an input's pattern."""

    name: str
    setting: str
    coordinates: slice
    domain: ValueDomain

    @property
    def label(self) -> str:
        return f"{self.name}.{self.setting}" if self.setting else self.name


@dataclass(frozen=True, kw_only=True, eq=False)
class Factor:
    """Adjacent coordinates of ``variable``, which act in ``interval``; None for a parameter."""

    variable: Variable
    coordinates: slice
    interval: tuple[float, float] | None
    direction: float
    """1 if its values lie above the reference on average, and -1 if below."""


def list_variables(space: InputSpace) -> list[Variable]:
    """Return one variable for each of ``space.value_groups``."""
    keys = []
    for name, channel in space.channels.items():
        if isinstance(channel, Channel):
            keys.append((name, "disturbance" * isinstance(channel, DisturbanceChannel)))
        else:
            keys += [(name, key) for key in channel.searched_keys]
    return [
        Variable(name=name, setting=setting, coordinates=coordinates, domain=domain)
        for (name, setting), (coordinates, domain) in zip(keys, space.value_groups, strict=True)
    ]


def list_references(
    problem: Problem, counterexample: Floats, predict: Callable[[Floats], float] | None
) -> list[Floats]:
    """Return admissible points with constant inputs, the most neutral first.

    The middle of a range shows both a high and a low value as a cause. After it come the start
    values, and both ends of the ranges. ``predict`` estimates the robustness of a point.
    """
    space = problem.space
    points = np.tile(counterexample, (4, 1))
    for variable in list_variables(space):
        domain, coordinates = variable.domain, variable.coordinates
        start = problem.get_start_value(variable.name)
        neutral = (domain.low + domain.high) / 2
        if variable.setting in ("size", "disturbance"):
            start = neutral = 0.0
        elif variable.setting or start is None or not domain.low <= start <= domain.high:
            start = neutral
        if variable.name in space.parameter_names:
            points[:, coordinates] = domain.encode_values(np.array(start))
            continue
        levels = domain.encode_values(np.array([neutral, start, domain.low, domain.high]))
        if domain.level_count == 2:
            levels[0] = _select_harmless_level(counterexample, coordinates, predict)
        points[:, coordinates] = levels[:, None]
    references = [space.project_point(point) for point in points]
    repaired = [space.repair_point(point) for point in references]
    admissible = [
        a for a, b in zip(references, repaired, strict=True) if b is not None and (a == b).all()
    ]
    candidates = admissible or [point for point in repaired if point is not None]
    distinct = list({point.tobytes(): point for point in candidates}.values())
    return sorted(distinct, key=lambda point: bool(predict and predict(point) < 0))


def list_factors(space: InputSpace, counterexample: Floats, reference: Floats) -> list[Factor]:
    """Return the factors in which the two points differ, by variable and then by time."""
    max_count = max(MIN_FACTORS_PER_INPUT, MAX_FACTORS // max(len(space.channels), 1))
    factors = []
    for variable in list_variables(space):
        for block, interval in _divide_variable(space, variable, counterexample, max_count):
            difference = counterexample[block] - reference[block]
            if np.abs(difference).max() > 1e-9:
                direction = 1.0 if difference.mean() > 0 else -1.0
                factors.append(
                    Factor(
                        variable=variable, coordinates=block, interval=interval, direction=direction
                    )
                )
    return factors


def group_stretches(factors: Collection[Factor], max_count: int) -> list[list[Factor]]:
    """Join adjacent factors on the same side of the reference, then the nearest up to a count.

    Each variable keeps at least one stretch, so there may be more than ``max_count``.
    """
    stretches = [[factor] for factor in sorted(factors, key=lambda f: f.coordinates.start)]
    while joints := [
        (right[0].coordinates.start - left[-1].coordinates.stop, is_reversal, len(left + right), i)
        for i, (left, right) in enumerate(pairwise(stretches))
        if left[-1].variable is right[0].variable
        for is_reversal in [left[-1].direction != right[0].direction]
    ]:
        gap, is_reversal, _, index = min(joints)
        if (gap or is_reversal) and len(stretches) <= max_count:
            break
        stretches[index] += stretches.pop(index + 1)
    return stretches


def create_cause(
    stretch: Sequence[Factor], point: Floats, reference: Floats, margin_without: float | None
) -> Cause:
    """Describe ``stretch`` with the values that it has at ``point``."""
    first, last, variable = stretch[0], stretch[-1], stretch[0].variable
    values = variable.domain.decode_values(point[first.coordinates.start : last.coordinates.stop])
    return Cause(
        name=variable.name,
        setting=variable.setting,
        start=first.interval[0] if first.interval else None,
        end=last.interval[1] if last.interval else None,
        low=values.min(),
        high=values.max(),
        reference=variable.domain.decode_values(reference[first.coordinates])[0],
        margin_without=margin_without,
    )


def _select_harmless_level(
    counterexample: Floats, coordinates: slice, predict: Callable[[Floats], float] | None
) -> float:
    """An input of two levels has no middle. Without ``predict``, take its rarer level."""
    if predict is None:
        return float(counterexample[coordinates].mean() < 0.5)
    points = np.tile(counterexample, (2, 1))
    points[:, coordinates] = [[0], [1]]
    return float(predict(points[1]) > predict(points[0]))


def _divide_variable(
    space: InputSpace, variable: Variable, point: Floats, max_count: int
) -> Iterator[tuple[slice, tuple[float, float] | None]]:
    channel, coordinates = space.channels[variable.name], point[space.channel_slices[variable.name]]
    if variable.name in space.parameter_names:
        yield variable.coordinates, None
    elif not isinstance(channel, Channel):
        interval = channel.get_active_interval(channel.decode_settings(coordinates))
        is_offset = variable.setting == "offset"
        yield variable.coordinates, (0.0, space.stop_time) if is_offset else interval
    else:
        times = np.append(channel.decode_knot_times(coordinates), space.stop_time).tolist()
        count, offset = channel.value_count, variable.coordinates.start
        boundaries = np.linspace(0, count, min(count, max_count) + 1).round().astype(int).tolist()
        for first, stop in pairwise(boundaries):
            # An interpolated knot also shapes the segment before it.
            start = times[first if channel.is_piecewise_constant else max(first - 1, 0)]
            yield slice(offset + first, offset + stop), (start, times[stop])
