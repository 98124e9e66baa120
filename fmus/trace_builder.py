"""Builds a trace from the rows of a sample buffer."""

import itertools

import numpy as np

from fmus.internals.redundancy import find_aliases
from fmus.protocol.sample_buffer import (
    AFTER_EVENT,
    AFTER_STEP,
    BEFORE_EVENT,
    BEFORE_STEP,
    KIND,
    SAMPLE,
    TIME,
    VALUES,
)
from fmus.protocol.settings import Plan
from specs.trace import Alias, Events, Floats, Trace


def build_trace(
    plan: Plan, rows: Floats, *, valid_until: float, has_events: bool
) -> tuple[Trace, Events | None]:
    """Return the trace and its input steps, copied from the ``rows`` before ``valid_until``.

    ``rows`` is [row, 2 + column], from ``SampleBuffer.read_rows``, and ``valid_until`` is in
    seconds. Unless ``has_events``, the input steps and ``trace.events`` are None.
    """
    if valid_until < np.inf:
        rows = rows[rows[:, TIME] < valid_until]
    kinds = rows[:, KIND].astype(np.int8)
    if kinds.any():
        rows = rows.take(kinds.argsort(kind="stable"), axis=0)
    counts = np.bincount(kinds, minlength=AFTER_STEP + 1).tolist()
    starts = list(itertools.accumulate(counts, initial=0))
    columns = np.array(rows.T, order="C")
    variables = plan.columns[: len(columns) - VALUES]
    for column, variable in zip(columns[VALUES:], variables, strict=True):
        if variable.type == "boolean":
            column[:] = (column != 0) ^ variable.address.negated
        elif variable.address.negated:
            column *= -1
    indices = {variable.name: index for index, variable in enumerate(variables, VALUES)}
    aliases: dict[str, Alias] = {}
    if len(rows) and (optional_names := plan.optional_names):
        aliases, non_finite_names = find_aliases(variables, columns[VALUES:], optional_names)
        for name in (*aliases, *non_finite_names):
            del indices[name]
    states = tuple(name for name in plan.states if name in indices and f"der({name})" in indices)
    required_names = [variable.name for variable in variables[: plan.required_count]]
    names = [*required_names, *states, *(f"der({state})" for state in states), *indices]
    indices = {name: indices[name] for name in names}

    def select_rows(kind: int, count: int) -> tuple[Floats, dict[str, Floats]]:
        block = columns[:, starts[kind] : starts[kind] + count]
        return block[TIME], {name: block[index] for name, index in indices.items()}

    def select_events(before_kind: int, after_kind: int) -> Events | None:
        if not has_events:
            return None
        count = counts[after_kind]  # A crash may have left an event without its second row.
        time, after = select_rows(after_kind, count)
        return Events(time=time, before=select_rows(before_kind, count)[1], after=after)

    time, signals = select_rows(SAMPLE, counts[SAMPLE])
    trace = Trace(
        time=time,
        signals=signals,
        states=states,
        aliases=aliases,
        events=select_events(BEFORE_EVENT, AFTER_EVENT),
        units={v.name: v.unit for v in variables if v.unit and v.name in indices},
    )
    return trace, select_events(BEFORE_STEP, AFTER_STEP)
