"""Orders a model's internal signals by relevance, and limits how many are recorded.

Declared dependencies only affect the order. They omit dependencies through events and may be
wrong, so a signal that appears unreachable is still recorded if the limit permits.
"""

import heapq
import math
import re
from collections.abc import Collection
from itertools import zip_longest

from fmus.internals.catalog import Signal, SignalCatalog
from fmus.loading.variables import Variable
from specs.signals.declarations import Role

MAX_SIGNAL_COUNT = 500
MAX_SAMPLE_VALUES, MAX_EVENT_VALUES = 3_000_000, 2_000_000
"""The values of internal signals in one trace, at samples and on both sides of events."""
MIN_SIGNAL_COUNT, MAX_MIN_SIGNAL_VALUES = 32, 16_000_000
"""A long trace exceeds those limits to keep this many signals, up to this many values."""
_STATE_FRACTION = 0.6
"""The fraction of the signal limit for which states and derivatives take precedence."""
_OTHER_ROLES = Role.DISCRETE, Role.LOCAL, Role.INDICATOR

type _Group = tuple[int, str | tuple[str, ...]]
"""The index of a part, and a name prefix or the numbers in a name."""


def compute_signal_limit(row_count: int, max_values: int) -> int:
    """Return the number of internal signals to keep in a table of ``row_count`` rows."""
    row_count = max(row_count, 1)
    min_count = min(MIN_SIGNAL_COUNT, MAX_MIN_SIGNAL_VALUES // row_count)
    return min(MAX_SIGNAL_COUNT, max(max_values // row_count, min_count))


def select_internal_signals(
    catalog: SignalCatalog,
    required_names: Collection[str],
    output_names: Collection[str],
    sample_count: int,
) -> tuple[Variable, ...]:
    """Return the signals to record besides the two named groups, the most relevant first.

    The ancestors of ``required_names`` precede those of ``output_names``.
    """
    limit = compute_signal_limit(sample_count, MAX_SAMPLE_VALUES)
    # The offset exceeds the length of any dependency chain that can be recorded.
    roots = dict.fromkeys(output_names, MAX_SIGNAL_COUNT) | dict.fromkeys(required_names, 0)
    distances = _compute_distances(catalog, roots)
    signals, state_names = catalog.signals, set(catalog.model.states)
    reachable_names = sorted((n for n in signals if n in distances), key=distances.__getitem__)
    ordered_names: list[str] = []
    for names in (reachable_names, [name for name in signals if name not in distances]):
        states = [key for n in names if n in state_names for key in (n, f"der({n})")]
        queues = [
            [n for n in names if signals[n].role is role and signals[n].is_recordable]
            for role in _OTHER_ROLES
        ]
        others = [name for row in zip_longest(*queues) for name in row if name is not None]
        state_count = 2 * math.ceil(_STATE_FRACTION * limit / 2)
        ordered_names += [*states[:state_count], *others, *states[state_count:]]
    recorded_names = {*roots, *catalog.model.inputs}
    new_names = [name for name in dict.fromkeys(ordered_names) if name not in recorded_names]
    return tuple(signals[name].variable for name in new_names[:limit])


def _compute_distances(catalog: SignalCatalog, roots: dict[str, int]) -> dict[str, int]:
    """Return the distance of each reachable signal, given those of ``roots``, by Dijkstra.

    A declared dependency has length 1. Where none is declared, names are the only evidence: two
    signals of one group are as far apart as the group has members.
    """
    signals, states = catalog.signals, set(catalog.model.states)
    groups = {name: _list_groups(signal) for name, signal in signals.items()}
    members: dict[_Group, list[str]] = {}
    for name, signal_groups in groups.items():
        for group in signal_groups:
            members.setdefault(group, []).append(name)

    distances: dict[str, int] = {}
    group_distances: dict[_Group, int] = {}
    expanded_groups: set[_Group] = set()
    queue = sorted((distance, name) for name, distance in roots.items())
    while queue:
        distance, name = heapq.heappop(queue)
        if name in distances or name not in signals:
            continue
        distances[name] = distance
        dependencies = signals[name].dependencies
        for dependency in dependencies or ():
            if dependency not in distances:
                heapq.heappush(queue, (distance + 1, dependency))
        for group in groups[name]:
            member_distance = distance + len(members[group])
            group_distances.setdefault(group, member_distance)
            if dependencies is None and group not in expanded_groups:
                expanded_groups.add(group)
                for member in members[group]:
                    if member in states or member in catalog.sources:
                        heapq.heappush(queue, (member_distance, member))
    for name, signal in signals.items():
        if name not in distances and signal.role in _OTHER_ROLES:
            candidates = [group_distances[g] for g in groups[name] if g in group_distances]
            if candidates:
                distances[name] = min(candidates)
    return distances


def _list_groups(signal: Signal) -> list[_Group]:
    """``a.b[7].x`` shares a group with its part, with ``a.*``, ``a.b[7].*`` and ``q[7]``."""
    name = signal.local_name.removeprefix("der(")
    keys: list[str | tuple[str, ...]] = ["", *(name[: m.start()] for m in re.finditer(r"\.", name))]
    if numbers := re.findall(r"\d+", name):
        keys.append(tuple(numbers))
    return [(signal.part_index, key) for key in keys]
