"""Evaluates records against a problem's requirements, and selects what a learner may see."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmus.protocol.outcome import Outcome, Status
from harness.dataset.evaluation import select_formula_samples
from harness.dataset.paths import generate_id
from harness.dataset.records import OK, SIMULATOR_REVISION, Record
from harness.dataset.store import Dataset
from harness.problem.problem import Problem
from specs.stimulus import Stimulus, Waveform
from specs.stl.analysis.margins import compute_margins
from specs.stl.monitor import Verdict
from specs.trace import Events, Trace

MAX_TRAINING_TRACES = 24
"""A learner gets the traces of this many newest records, and of as many of the least robust."""


@dataclass(frozen=True, kw_only=True)
class Assessment:
    robustness: dict[str, float]
    """Of each requirement whose signals the record holds."""
    margins: dict[str, float]
    time_margins: dict[str, float]
    """Of each requirement with a deadline that applies. See ``specs.stl.analysis.margins``."""
    violated: list[str]
    failed: bool

    def get_rank(self, name: str) -> tuple[float, ...]:
        """The record's sort key for requirement ``name``, as ``compute_rank`` defines it."""
        return compute_rank(self.margins[name], self.time_margins.get(name), self.robustness[name])


def compute_rank(
    margin: float | None, time_margin: float | None, robustness: float | None
) -> tuple[float, ...]:
    """Return a sort key that is least for the worst violation, or else for the closest trace.

    The margin of a deadline on a mode is always 1 or -1, so its time margin decides. Where no
    premise holds, the robustness tells how nearly one does.
    """
    return tuple(math.inf if v is None else v for v in (margin, time_margin, robustness))


def create_record(
    problem: Problem, stimulus: Stimulus, outcome: Outcome, trace: Trace, **header: Any
) -> Record:
    """A new record of ``outcome`` that stores ``trace``. ``header`` holds further fields."""
    # A confirmation has them among its samples. An empty table would only take time to store.
    input_steps = outcome.input_steps
    has_steps = header.get("confirms") is None and input_steps and len(input_steps.time)
    return Record.of(
        stimulus,
        trace,
        input_steps if has_steps else None,
        id=generate_id(),
        status=outcome.status,
        message=outcome.message,
        seconds=outcome.seconds,
        model=problem.simulation_config,
        simulator_revision=SIMULATOR_REVISION,
        has_state_events=problem.has_state_events,
        **header,
    )


def read_adapted_record(
    dataset: Dataset,
    record_id: str,
    problem: Problem,
    *,
    all_signals: bool = False,
    extra_signals: Collection[str] = (),
) -> Record:
    """Read a record as if it had set the variables that ``problem`` sets, where that is the same.

    Setting a variable to its start value has no effect. Raises ``CorruptRecordError``.
    """
    signals = None if all_signals else problem.requirement_signals.union(extra_signals)
    record = dataset.read_record(record_id, signals).restore_aliases(problem.requirement_signals)
    space, get_start = problem.space, problem.get_start_value
    inputs = {
        name: waveform
        for name, waveform in record.stimulus.inputs.items()
        if name in space.names or np.any(waveform.values != get_start(name))
    }
    parameters = {
        name: value
        for name, value in record.stimulus.parameters.items()
        if name in space.names or value != get_start(name)
    }
    for name in space.names:
        if (start := get_start(name)) is not None and name in space.input_names:
            inputs.setdefault(name, Waveform(times=np.zeros(1), values=np.full(1, start)))
        elif start is not None:
            parameters.setdefault(name, start)
    return replace(record, stimulus=Stimulus(inputs=inputs, parameters=parameters))


def get_requirement_traces(problem: Problem, record: Record) -> dict[str, Trace]:
    """By requirement whose signals ``record`` holds, the trace on which it is evaluated."""
    if record.trace is None:
        return {}
    # Merging events into hundreds of internal signals would take as long as the simulation.
    signals = select_signals(record.trace, problem.recorded_signals).signals
    trace = replace(record, trace=replace(record.trace, signals=signals)).get_evaluation_trace()
    assert trace is not None
    # A start value does not determine its variable's later values.
    available = {*record.trace, *(problem.constant_signals & trace.keys())}
    return {
        name: select_formula_samples(formula, trace, record, problem.time)
        for name, formula in problem.requirements.items()
        if formula.signals <= available
    }


def evaluate_requirements(problem: Problem, record: Record) -> Assessment:
    """Evaluate each requirement on ``record``. A truncated trace may leave it inconclusive."""
    judgements, margins, stop_time = {}, {}, record.header.model.stop_time
    for name, trace in get_requirement_traces(problem, record).items():
        formula = problem.requirements[name]
        judgement = judgements[name] = formula.judge(trace, stop_time)
        margins[name] = compute_margins(formula, trace, stop_time, judgement.robustness)
    verdicts = [judgement.verdict for judgement in judgements.values()]
    # A model may end itself. That is a failure only if a requirement stays undecided.
    is_complete = record.header.status == OK or (
        record.header.status == Status.TERMINATED
        and verdicts
        and Verdict.INCONCLUSIVE not in verdicts
    )
    return Assessment(
        robustness={name: judgement.robustness for name, judgement in judgements.items()},
        margins={name: m.margin for name, m in margins.items()},
        time_margins={name: m.response.time_margin for name, m in margins.items() if m.response},
        violated=[name for name, j in judgements.items() if j.verdict is Verdict.VIOLATED],
        failed=not is_complete,
    )


def select_signals(trace: Trace, names: Iterable[str]) -> Trace:
    """The signals ``names``, without states or events."""
    available_names = [name for name in names if name in trace.signals]
    return Trace(
        time=trace.time,
        signals={name: trace[name] for name in available_names},
        units={name: trace.units[name] for name in available_names if name in trace.units},
    )


def select_observed_signals(problem: Problem, trace: Trace | None) -> Trace | None:
    """The part of ``trace`` that ``problem.observe`` permits, however much was stored."""
    if trace is None:
        return None
    interface = [*problem.space.input_names, *problem.outputs]
    if problem.observe == "outputs":
        return select_signals(trace, interface)
    # A record of dataset format 1 may hold more states than the signal limit permits.
    declared = problem.declarations
    states = tuple(name for name in trace.states if name in declared and f"der({name})" in declared)
    names = [*interface, *problem.named_locals, *states, *(f"der({name})" for name in states)]
    internal_names = dict.fromkeys(declared)
    observed = select_signals(trace, [*names, *internal_names])
    aliases = {
        name: alias
        for name, alias in trace.aliases.items()
        if name in internal_names and (alias.source is None or alias.source in observed)
    }
    events = _select_events(trace.events, observed.signals)
    return replace(observed, states=states, aliases=aliases, events=events)


def _select_events(events: Events | None, names: Collection[str]) -> Events | None:
    if events is None:
        return None
    return Events(
        time=events.time,
        before={name: values for name, values in events.before.items() if name in names},
        after={name: values for name, values in events.after.items() if name in names},
    )
