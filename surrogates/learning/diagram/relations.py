"""Recovers the relations that switch a discrete variable, from the values at its events.

A solver locates an event where a relation of the model changes. So a variable, or the sum or
difference of two, there equals a round number, or its own value at other such events.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from specs.trace import Floats
from surrogates.automaton.definition import Component, Edge
from surrogates.automaton.functions import Function, Row
from surrogates.data.derivatives import Flags, Indices, subsample_evenly
from surrogates.data.training_data import TrainingData
from surrogates.learning.guards.edges import learn_edges, require_dwell
from surrogates.learning.modes.discrete import label_discrete

TOLERANCE = 2e-6  # Of a variable's spread.
SLACK = 0.02  # A rollout's error decides whether it crosses a guard that it nearly touches.
MAX_CROSSING_COUNT = 12
MAX_VARIABLE_COUNT = 120
MAX_FITTED_COUNT = 14  # Variables that a fitted guard may read.
MIN_COVERAGE = 0.5  # Of the crossings. Fewer may be a coincidence.
ROUND_DIGIT_COUNT = 3


def add_clock_column(data: TrainingData, name: str) -> str:
    """Add the time since the discrete ``name`` last changed to ``data``, and return its name."""
    assert data.events is not None
    places, events = data.events
    is_switch = events.before[name] != events.after[name]
    entry_times = np.r_[data.time[data.starts], events.time[is_switch]]
    order = np.argsort(entries := np.r_[data.starts, places[is_switch]], stable=True)
    visits = np.searchsorted(entries[order], np.arange(len(data.time)), "right") - 1
    entered, clock = entry_times[order][visits], f"clock({name})"
    before = events.time - entered[np.maximum(places - 1, 0)]
    data.add_column(clock, data.time - entered, before, before * ~is_switch)
    return clock


def add_impact_column(data: TrainingData, state: str, modes: Sequence[str]) -> str:
    """Add a constant that stands for the jumps of ``state`` at which none of ``modes`` changes.

    Returns its name, or "" if there is no such jump.
    """
    if data.events is None:
        return ""
    events = data.events[1]
    is_impact = _detect_resets(data, state)
    for name in modes:
        is_impact &= events.before[name] == events.after[name]
    if not is_impact.any():
        return ""
    data.add_column(
        name := f"impacts({state})", 0 * data.time, 0 * events.time, is_impact.astype(float)
    )
    return name


def _detect_resets(data: TrainingData, state: str) -> Flags:
    """Return whether ``state`` jumps at each event."""
    assert data.events is not None
    jumps = data.events[1].after[state] - data.events[1].before[state]
    return np.asarray(np.abs(jumps) > 1e-3 * data.compute_spread(state))


def build_switch(
    data: TrainingData,
    name: str,
    variables: Sequence[str],
    parents: Sequence[str],
    causes: Sequence[str],
    states: Sequence[str],
    units: Mapping[str, str],
) -> Component:
    """Return the component of the discrete variable ``name``, whose edges may reset ``states``.

    Its guards are relations of ``variables`` where the events show them, else intervals of one of
    the ``causes``, which do not depend on ``name``. Otherwise they are fitted to the ``parents``.
    """
    jumping, is_loop = [], np.zeros(len(data.time) + 1, bool)
    labelled = label_discrete(data, name)
    if data.events:
        indices, events = data.events
        is_switch = events.before[name] != events.after[name]
        jumping = [state for state in states if _detect_resets(data, state)[is_switch].any()]
        if len(labelled.modes) == 1:
            is_loop[indices[is_switch]], labelled = True, replace(labelled, signals=tuple(jumping))
    variables = [v for v in dict.fromkeys([*jumping, *variables]) if v not in data.discrete]
    fitted = [v for v in variables if v in (*jumping, *parents)][:MAX_FITTED_COUNT]
    component = learn_edges(data, replace(labelled, states=tuple(jumping)), fitted)
    clocks = Function(rows={k: v for k, v in component.initial.rows.items() if k not in jumping})
    edges, masks = list(component.edges), [data.columns[m.name] > 0 for m in component.modes]
    for (source, is_source), (target, is_target) in product(enumerate(masks), repeat=2):
        is_entry = is_loop[:-1] if source == target else is_target & np.roll(is_source, 1)
        is_entry[data.starts] = False
        guards = _find_relations(data, variables, units, is_source, is_entry)
        if not guards and source != target:
            guards = _find_intervals(data, causes, is_source, is_target, is_entry)
        guards = guards or _find_late_relations(data, name, variables, units, is_source, is_entry)
        if guards:
            old = [edge for edge in edges if (edge.source, edge.target) == (source, target)]
            edges, reset = [e for e in edges if e not in old], old[0].reset if old else clocks
            edges += [
                Edge(source=source, target=target, guard=g, reset=reset, slack=SLACK)
                for g in guards
            ]
    return replace(component, initial=clocks, edges=tuple(edges))


def _find_intervals(
    data: TrainingData,
    variables: Sequence[str],
    is_source: Flags,
    is_target: Flags,
    is_entry: Flags,
) -> list[Function]:
    """Return guards on the ranges of a variable that lead from the first mode to the second.

    A relation of an input or of a discrete variable changes at a step, which shows no threshold.
    """
    options = []
    for name in variables if is_entry.any() else ():
        column = data.columns[name]
        is_stepped = name in data.discrete or name in data.inputs
        if not is_stepped or np.mean((column != np.roll(column, 1))[is_entry]) < MIN_COVERAGE:
            continue
        # If the variable alone does not tell the modes apart, it may yet tell the entries.
        for rank, is_used in enumerate((is_source | is_target, is_source | is_entry)):
            order = np.argsort(column[is_used])
            values, labels = column[is_used][order], is_target[is_used][order]
            cuts = np.flatnonzero(np.diff(labels))
            if len(cuts) <= 2 and np.all(values[cuts] < values[cuts + 1]):
                bounds = np.r_[-np.inf, (values[cuts] + values[cuts + 1]) / 2, np.inf]
                intervals = list(pairwise(bounds))[int(not labels[0]) :: 2]
                options.append(((rank, len(cuts)), name, intervals))
    for _, name, intervals in sorted(options, key=lambda option: option[0])[:1]:
        weights = np.array([1, -1]) / data.compute_spread(name)
        return [
            Function(
                rows={
                    key: Row(terms=(((name,), weight), ((), -weight * bound)))
                    for key, weight, bound in zip(("low", "high"), weights, interval, strict=True)
                    if np.isfinite(bound)
                }
            )
            for interval in intervals
        ]
    return []


def _find_late_relations(
    data: TrainingData,
    name: str,
    variables: Sequence[str],
    units: Mapping[str, str],
    is_source: Flags,
    is_entry: Flags,
) -> list[Function]:
    """Return relations that hold only after a least time in the mode, as under a lockout timer."""
    if data.events is None or (clock := f"clock({name})") not in data.columns:
        return []
    (indices, events), elapsed = data.events, data.columns[clock]
    is_taken = np.isin(indices, np.flatnonzero(is_entry)) & (events.after[clock] == 0)
    # The first visit may have begun before the trace did.
    stays = events.before[clock][is_taken & (events.before[clock] < events.time - data.time[0])]
    dwell = stays.min(initial=data.horizon)
    is_crossing = is_entry & (np.abs(np.roll(elapsed, 1) - dwell) > data.interval * 1.001)
    guards = _find_relations(data, variables, units, is_source & (elapsed > dwell), is_crossing)
    is_repeated = is_crossing.sum() >= 2 * len(guards)  # One crossing each may be a coincidence.
    return [require_dwell(guard, clock, dwell) for guard in guards if is_repeated]


def _find_relations(
    data: TrainingData,
    variables: Sequence[str],
    units: Mapping[str, str],
    is_source: Flags,
    is_entry: Flags,
) -> list[Function]:
    """Return guards that are 0 at the events before ``is_entry``, and negative on ``is_source``.

    Both are [sample]. Of equally good guards, that on the first variables is taken.
    """
    if data.events is None or not is_source.any():
        return []
    places, events = data.events
    is_entry = is_entry & ~data.jumps
    is_entry[data.starts + 1] = False
    entries = subsample_evenly(np.flatnonzero(is_entry), MAX_CROSSING_COUNT)
    if not len(indices := np.flatnonzero(np.isin(places, entries))[: 4 * MAX_CROSSING_COUNT]):
        return []
    names = [name for name in variables if name in events.before][:MAX_VARIABLE_COUNT]
    # Variable 0 is the constant 0, so the first pairs are single variables.
    table = np.array([0 * data.time, *(data.columns[name] for name in names)])
    crossings = np.array([0.0 * indices, *(events.before[name][indices] for name in names)])
    pairs = np.array(np.triu_indices(len(table), 1))
    first, second = np.array(["", *(units.get(name, "") for name in names)])[pairs]
    pairs = np.tile(pairs[:, (first == second) | (first == "") | (second == "")], 2)
    # At the ticks of a sampler, any clock shows a round number.
    gaps = np.diff(events.time, prepend=np.nan, append=np.nan)
    is_tick = np.isclose(gaps[indices], gaps[indices + 1])
    signs = np.repeat([-1.0, 1.0], pairs.shape[1] // 2)
    sizes = np.array([0, *map(data.compute_spread, names)])[pairs].max(axis=0)

    def combine_pairs(values: Floats, chosen: Indices | slice = slice(None)) -> Floats:
        first, second = values[pairs[:, chosen]]
        return np.asarray((second + signs[chosen, None] * first) / sizes[chosen, None])

    levels, candidates = combine_pairs(crossings), []
    stays = combine_pairs(table[:, subsample_evenly(np.flatnonzero(is_source), 60)])
    earlier, last = (combine_pairs(table[:, places[indices] - lag]) for lag in (2, 1))
    for side in (1, -1):
        # It approaches its level from one side, and does not merely step there.
        is_bound = side * levels > (side * stays).max(axis=1, keepdims=True) - TOLERANCE
        is_bound &= (side * (levels - last) > TOLERANCE) & (np.abs(last - earlier) > TOLERANCE)
        rounded = _round_to_digits(levels * sizes[:, None] * (np.abs(levels) > TOLERANCE))
        is_round = (np.abs(rounded / sizes[:, None] - levels) < TOLERANCE) & ~is_tick
        for pair in np.flatnonzero(is_bound.any(axis=1)):
            covers = (np.abs(levels[pair, :, None] - levels[pair]) < TOLERANCE) & is_bound[pair]
            # A pair repeats its level by no law if both variables repeat their values.
            operand = crossings[pairs[0, pair]]
            differs = (pairs[0, pair] == 0) | ~np.isclose(operand[:, None], operand)
            is_repeated = (covers & differs).sum(axis=1) > (pairs[0, pair] == 0)
            for event in np.flatnonzero(is_bound[pair] & (is_round[pair] | is_repeated)):
                is_simple = is_round[pair, event]
                level = rounded[pair, event] / sizes[pair] if is_simple else levels[pair, event]
                cost = (pairs[0, pair] > 0) * (1 + (level != 0)) + (not is_simple)
                covered = set(places[indices][covers[event]])
                candidates.append((cost, pairs[1, pair], pair, side, level, covered))
    candidates.sort(key=lambda candidate: candidate[:3])
    guards, remaining = [], set(entries)
    while candidates := [c for c in candidates if c[-1] & remaining]:
        candidates.remove(best := max(candidates, key=lambda c: len(c[-1] & remaining)))
        _, _, pair, side, level, covered = best
        values = side * (combine_pairs(table, np.array([pair]))[0] - level)
        if values[is_source].max() < TOLERANCE:
            weights = side * np.array([signs[pair], 1]) / sizes[pair]
            terms = [
                ((names[i - 1],), w) for i, w in zip(pairs[:, pair], weights, strict=True) if i
            ]
            guards.append(Function(rows={"guard": Row(terms=(*terms, ((), -side * level - 1e-9)))}))
            remaining -= {*covered, *entries[values[entries] > 0]}
    return guards if len(remaining) <= (1 - MIN_COVERAGE) * len(entries) else []


def _round_to_digits(values: Floats) -> Floats:
    units = 10 ** (np.floor(np.log10(np.abs(values) + 1e-300)) + 1 - ROUND_DIGIT_COUNT)
    return np.asarray(np.round(values / units) * units)
