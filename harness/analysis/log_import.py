"""Imports external logs as training data, and learns an automaton from a dataset."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from harness.dataset.maintenance import open_writable_dataset
from harness.dataset.paths import generate_id
from harness.dataset.records import OK, Record
from harness.dataset.simulation_config import SimulationConfig
from harness.dataset.store import CorruptRecordError, Dataset
from harness.problem.assessment import MAX_TRAINING_TRACES, select_signals
from harness.problem.problem import Problem
from specs.errors import UsageError, format_unknown_name
from specs.io.tables import drop_incomplete_rows, read_table
from specs.stimulus import Stimulus, Waveform
from specs.strategy import Observation
from specs.trace import Floats, Trace

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton


def import_logs(problem: Problem, paths: Sequence[Path], dataset: Path) -> int:
    """Store the logs that ``dataset`` lacks, and return their count. Stores none on an error."""
    records = [_read_log_record(problem, path) for path in paths]
    store = open_writable_dataset(dataset)
    imported_configs = {
        header.model for header in store.read_headers() if header.source == "import"
    }
    new_records = {r.header.model: r for r in records if r.header.model not in imported_configs}
    for record in new_records.values():
        store.add_record(record)
    store.write_index()
    return len(new_records)


def learn_automaton(
    dataset: Dataset, model: str | None, method: Literal["nha", "paper"], seed: int
) -> Automaton:
    """Learn from the imported logs and the newest simulations of a model's newest version."""
    from surrogates.learning.learner import learn

    headers = [h for h in dataset.read_headers() if h.status == OK and h.confirms is None]
    names = [header.model.name for header in headers]
    if not headers:
        raise UsageError(f"{dataset.path} holds no complete trace. Run a search or import a log.")
    if model is not None and model not in names:
        raise UsageError(f"{dataset.path}: {format_unknown_name('model', model, names)}")
    headers = [h for h in headers if h.model.name == (model or names[-1])]
    newest = next((h for h in reversed(headers) if h.source == "simulation"), headers[-1])
    compatible_headers = [
        header
        for header in headers
        if (header.source == "import" or header.model.hash == newest.model.hash)
        and {*header.inputs, *header.parameters} == {*newest.inputs, *newest.parameters}
    ]
    observations = []
    for header in compatible_headers[-MAX_TRAINING_TRACES:]:
        with suppress(CorruptRecordError):
            record = dataset.read_record(header.id)
            observations.append(
                Observation(stimulus=record.stimulus, point=None, trace=record.trace, robustness={})
            )
    return learn(observations, rng=np.random.default_rng(seed), method=method)


def _read_log_record(problem: Problem, path: Path) -> Record:
    space = problem.space
    units = {
        name: problem.model.get_variable(name).unit
        for name in (*space.names, *problem.recorded_signals)
    }
    required_columns = [*space.value_slices, *problem.outputs]
    log = read_table(path, required_columns, optional_columns=units, units=units)
    time = log.time - log.time[0]
    columns = {
        name: waveform.evaluate_at(time) for name, waveform in space.fixed_waveforms.items()
    } | {**log.signals}
    signals = {
        name: columns[name] for name in (*space.names, *problem.recorded_signals) if name in columns
    }
    complete_log = drop_incomplete_rows(Trace(time=time, signals=signals), path)
    time, signals = complete_log.time, dict(complete_log.signals)
    stimulus = Stimulus(
        inputs={name: _create_step_waveform(time, signals[name]) for name in space.input_names},
        parameters={name: float(signals[name][0]) for name in space.parameter_names},
    )
    simulation_config = SimulationConfig(
        name=problem.simulation_config.name,
        hash=hashlib.sha256(path.read_bytes()).hexdigest(),
        stop_time=time[-1],
        sample_interval=np.median(np.diff(np.unique(time))),
        interface="log",
    )
    trace = select_signals(
        Trace(time=time, signals=signals, units=log.units), problem.recorded_signals
    )
    return Record.of(
        stimulus,
        trace,
        id=generate_id(),
        source="import",
        model=simulation_config,
        message=path.name,
    )


def _create_step_waveform(time: Floats, values: Floats) -> Waveform:
    """Return the zero-order hold of ``values``, with a knot only where the value changes."""
    is_change = np.concatenate([[True], np.diff(values) != 0])
    return Waveform(times=time[is_change], values=values[is_change])
