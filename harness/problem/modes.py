"""The discrete modes of a simulation: those that the FMU reports, and those of an automaton."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness.dataset.records import Record
from harness.problem.problem import Problem
from specs.trace import Floats

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton

MAX_MODE_COUNT = 16
"""An integer signal with more values than this is a counter, not a mode."""


@dataclass(frozen=True, kw_only=True)
class ModeSequence:
    """The ``modes`` of one signal or component in order, each with its start in ``times``."""

    name: str
    is_learned: bool
    times: list[float]
    modes: list[str]
    known_modes: list[str]
    """All that the model declares or the automaton has. Empty for an integer signal."""
    known_edges: list[tuple[str, str]]


def list_mode_signals(problem: Problem) -> list[str]:
    """Return the recorded signals, other than inputs, of a Boolean, enumeration or integer type."""
    return [
        name
        for name in problem.recorded_signals
        if name not in problem.space.names and problem.model.get_variable(name).type != "real"
    ]


def extract_mode_sequences(
    problem: Problem, record: Record, automaton: Automaton | None
) -> list[ModeSequence]:
    """Return the sequence of each mode signal in ``record``, then of each hidden component.

    The latter come from a rollout of ``automaton``, which must take the record's inputs.
    """
    sequences, signal_names = [], list_mode_signals(problem)
    trace = record.get_evaluation_trace() if signal_names else None
    for name in signal_names:
        if trace is not None and name in trace and len(np.unique(trace[name])) <= MAX_MODE_COUNT:
            variable = problem.model.get_variable(name)
            items = (("false", 0), ("true", 1)) if variable.type == "boolean" else variable.items
            labels = {float(value): label for label, value in items}
            sequences.append(_create_sequence(name, trace.time, trace[name], labels))
    hidden = {
        index: component
        for index, component in enumerate(automaton.components if automaton else ())
        if len(component.modes) > 1 and component.name not in signal_names
    }
    if automaton is not None and hidden:
        modes = automaton.predict(record.stimulus, problem.time).modes
        for index, component in hidden.items():
            labels = {float(number): mode.name for number, mode in enumerate(component.modes)}
            edges = [(labels[edge.source], labels[edge.target]) for edge in component.edges]
            column = modes[:, index].astype(float)
            sequences.append(_create_sequence(component.name, problem.time, column, labels, edges))
    return sequences


def _create_sequence(
    name: str,
    time: Floats,
    values: Floats,
    labels: Mapping[float, str],
    learned_edges: list[tuple[str, str]] | None = None,
) -> ModeSequence:
    start_indices = np.flatnonzero(np.diff(values, prepend=np.nan))
    return ModeSequence(
        name=name,
        is_learned=learned_edges is not None,
        times=time[start_indices].tolist(),
        modes=[labels.get(value, f"{value:g}") for value in values[start_indices].tolist()],
        known_modes=list(labels.values()),
        known_edges=[
            (source, target) for source, target in learned_edges or () if source != target
        ],
    )
