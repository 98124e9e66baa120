"""Learns an automaton from logs alone, and predicts the outputs for the inputs in a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from specs.errors import UsageError, format_unknown_name
from specs.io.tables import drop_incomplete_rows, read_table
from specs.stimulus import Stimulus, Waveform
from specs.strategy import Observation
from specs.trace import Floats
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.functions import format_start_name
from surrogates.learning.learner import MAX_SIGNAL_COUNT, Method, learn

START_TOLERANCE = 0.02  # Of an output's range. Logs that start closer share their start.


def learn_from_logs(
    paths: Sequence[Path], input_names: Sequence[str], method: Method, seed: int
) -> Automaton:
    """Learn every numeric column of the first log, other than ``input_names``, from all logs."""
    first = read_table(paths[0])
    for name in input_names:
        if name not in first.signals:
            raise UsageError(f"{paths[0]}: {format_unknown_name('column', name, first.signals)}")
    outputs = [name for name in first.signals if name not in input_names]
    if not 0 < len(outputs) <= MAX_SIGNAL_COUNT:
        raise UsageError(
            f"{paths[0]} has {len(outputs)} columns besides the time and --input. "
            f"Give logs with 1 to {MAX_SIGNAL_COUNT} output columns."
        )
    logs = [first, *(read_table(path, first.signals, units=first.units) for path in paths[1:])]
    logs = [drop_incomplete_rows(log, path) for log, path in zip(logs, paths, strict=True)]
    varied_starts = [
        name
        for name in outputs
        if np.ptp([log[name][0] for log in logs])
        > START_TOLERANCE * np.ptp(np.concatenate([log[name] for log in logs]))
    ]
    observations = []
    for log in logs:
        trace = replace(log, time=log.time - log.time[0])
        stimulus = Stimulus(
            inputs={name: Waveform(times=trace.time, values=log[name]) for name in input_names},
            parameters={name: float(log[name][0]) for name in varied_starts},
        )
        observations.append(Observation(stimulus=stimulus, point=None, trace=trace, robustness={}))
    return learn(observations, rng=np.random.default_rng(seed), method=method)


def predict_outputs(automaton: Automaton, path: Path) -> dict[str, Floats]:
    """Return the time, the inputs and the predicted signals, for the inputs in the file ``path``.

    A signal that has a value in the file's first row starts there.
    """
    signals = [name for name in automaton.errors if name in automaton.simulator.registers]
    columns = {name: np.mean(automaton.ranges[name]) for name in automaton.inputs}
    start_names = set(map(format_start_name, signals))
    required = [n for n in automaton.inputs if n not in start_names and np.ptp(automaton.ranges[n])]
    table = read_table(path, required, optional_columns=[*signals, *columns.keys() - start_names])
    starts = {n: float(table[n][0]) for n in signals if n in table and np.isfinite(table[n][0])}
    inputs = {name: table[name] for name in automaton.inputs if name in table}
    log = drop_incomplete_rows(replace(table, signals=inputs), path)
    constants = columns | {format_start_name(name): value for name, value in starts.items()}
    predicted = automaton.replace_start(starts).predict_from_signals(
        {name: np.full(len(log.time), value) for name, value in constants.items()}
        | {**log.signals, "time": log.time - log.time[0]}
    )
    return {**log, **{name: predicted.trace[name] for name in signals}}
