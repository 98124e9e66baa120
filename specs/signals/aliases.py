"""Restores the signals that a trace omits because they were constant or repeated another one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from specs.trace import Alias, Events, Floats, Trace


def align_traces(traces: Sequence[Trace]) -> list[Trace]:
    """Return ``traces``, each with its aliases restored unless they are the same in all traces.

    A limiter's output, for example, is an alias of its input only in a trace that never saturates.
    A signal that a trace neither holds nor lists in ``aliases`` stays missing from it.
    """
    names = {name for trace in traces for name in trace.signals}
    first_aliases: dict[str, Alias] = {}
    for trace in traces:
        names |= {n for n, a in trace.aliases.items() if first_aliases.setdefault(n, a) != a}
    return [restore_aliases(trace, names) for trace in traces]


def restore_aliases(trace: Trace, names: Collection[str]) -> Trace:
    """Return ``trace`` with those of its aliases that are in ``names`` as signals and in events."""
    restored = {name: alias for name, alias in trace.aliases.items() if name in names}
    if not restored:
        return trace
    return replace(
        trace,
        signals=_extend_signals(trace.time, trace.signals, restored),
        aliases={name: alias for name, alias in trace.aliases.items() if name not in restored},
        events=trace.events and extend_events(trace.events, restored),
    )


def extend_events(events: Events, aliases: Mapping[str, Alias]) -> Events:
    """Return ``events`` with the values of ``aliases``, whose sources it must hold."""
    return Events(
        time=events.time,
        before=_extend_signals(events.time, events.before, aliases),
        after=_extend_signals(events.time, events.after, aliases),
    )


def _extend_signals(
    time: Floats, signals: Mapping[str, Floats], aliases: Mapping[str, Alias]
) -> dict[str, Floats]:
    return dict(signals) | {
        name: np.full(len(time), alias.offset)
        if alias.source is None
        else alias.factor * signals[alias.source] + alias.offset
        for name, alias in aliases.items()
    }
