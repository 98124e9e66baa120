"""Merges the values on both sides of a trace's events into its samples."""

from dataclasses import replace

import numpy as np

from specs.trace import Events, Floats, Trace

RELATIVE_LEAD_TIME = 4e-11
"""The value before an event at time ``t`` is sampled at ``t - RELATIVE_LEAD_TIME * abs(t)``.

A solver locates a state event up to ``1e-11 * t`` late. The lead time exceeds that, so that the
sample precedes the true event and a window that opens at the event does not contain it.
"""


def merge_events(trace: Trace, input_steps: Events | None = None) -> Trace:
    """Return ``trace`` with both sides of its events, and of ``input_steps``, as samples.

    Time is strictly ascending, and every sample of ``trace`` is kept. Returns ``trace`` itself if
    there is nothing to merge. Merging twice equals merging once. The events must hold every
    signal of ``trace``.
    """
    groups = [group for group in (trace.events, input_steps) if group and len(group.time)]
    if not groups or not len(trace.time):
        return trace
    event_time = np.concatenate([group.time for group in groups])
    order = np.argsort(event_time, kind="stable")
    event_time = event_time[order]

    # Of several events at one time, the first gives the value before and the last the value after.
    is_last = np.append(np.diff(event_time) > 0, True)
    next_sample = np.searchsorted(trace.time, event_time)
    is_sampled = trace.time[np.minimum(next_sample, len(trace.time) - 1)] == event_time
    after_mask = is_last & ~is_sampled
    after_indices = next_sample[after_mask]
    time = np.insert(trace.time, after_indices, event_time[after_mask])

    before_time = event_time - RELATIVE_LEAD_TIME * np.abs(event_time)
    previous = np.searchsorted(time, event_time) - 1
    before_mask = np.roll(is_last, 1) & (previous >= 0) & (time[previous] < before_time)
    previous, before_time = previous[before_mask], before_time[before_mask]
    fraction = (event_time[before_mask] - before_time) / (event_time[before_mask] - time[previous])

    def merge_signal(name: str) -> Floats:
        before = np.concatenate([group.before[name] for group in groups])[order[before_mask]]
        after = np.concatenate([group.after[name] for group in groups])[order[after_mask]]
        values = np.insert(trace[name], after_indices, after)
        return np.insert(values, previous + 1, _interpolate(before, values[previous], fraction))

    return replace(
        trace,
        time=np.insert(time, previous + 1, before_time),
        signals={name: merge_signal(name) for name in trace.signals},
    )


def _interpolate(before: Floats, previous: Floats, fraction: Floats) -> Floats:
    """Move values back with their time, so that no threshold is crossed ahead of its event."""
    is_discrete = (before == np.rint(before)) & (previous == np.rint(previous))
    with np.errstate(invalid="ignore"):  # Derivatives may be infinite.
        change = fraction * (previous - before)
    return np.where(is_discrete | ~np.isfinite(change), before, before + change)
