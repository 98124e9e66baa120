"""From what a strategy is told to a trace that the learner can use."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from specs.strategy import Observation
from specs.trace import Floats, Trace
from surrogates.automaton.functions import format_start_name

MIN_SAMPLE_COUNT = 10


def to_training_trace(
    observation: Observation, names: Collection[str], interval: float
) -> Trace | None:
    """The observation's trace with the inputs and parameters ``names``, if it can teach."""
    trace, stimulus = observation.trace, observation.stimulus
    if trace is None or len(trace.time) < 2 or np.ptp(trace.time) < MIN_SAMPLE_COUNT * interval:
        return None
    given: dict[str, Floats] = {
        n: np.full(len(trace.time), v) for n, v in stimulus.parameters.items()
    }
    given |= {name: waveform.evaluate_at(trace.time) for name, waveform in stimulus.inputs.items()}
    finite = {
        name: column for name, column in trace.signals.items() if np.all(np.abs(column) < 1e60)
    }
    if not set(names) <= {*given, *finite}:
        return None
    starts = stimulus.parameters.keys() & trace.signals.keys()
    given = {
        format_start_name(n) if n in starts else n: column
        for n, column in given.items()
        if n in names
    }
    # An event is attributed to the component whose derivatives jump, so it needs the states.
    events = trace.events if trace.states else None
    return resample_evenly(replace(trace, signals=finite, events=events), given, interval)


def resample_evenly(trace: Trace, given: Mapping[str, Floats], interval: float) -> Trace:
    """A trace with ``given`` columns added, on an even grid."""
    signals = {**trace.signals, **given}
    count = int((trace.time[-1] - trace.time[0]) / interval + 1e-6) + 1
    time = trace.time[0] + interval * np.arange(count)
    if len(trace.time) >= count and np.allclose(time, trace.time[:count], 0, 1e-6 * interval):
        even = {name: np.asarray(column[:count], float) for name, column in signals.items()}
        return replace(trace, time=trace.time[:count], signals=even)
    last = np.searchsorted(trace.time, time + 1e-6 * interval, side="right") - 1
    even = {
        name: column[last] if np.mean(np.diff(column) == 0) > 0.75
        else np.interp(time, trace.time, column)
        for name, column in signals.items()
    }  # fmt: skip
    return replace(trace, time=time, signals=even)
