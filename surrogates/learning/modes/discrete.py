"""Discrete signals as components whose modes are labelled in advance."""

from collections.abc import Sequence

import numpy as np

from specs.trace import Floats
from surrogates.automaton.definition import Mode
from surrogates.automaton.functions import Function, build_constant_row
from surrogates.data.switches import LabelledComponent
from surrogates.data.training_data import TrainingData


def compute_indicators(signal: str, column: Floats) -> dict[str, Floats]:
    """Return by name, for each value of ``column`` in ascending order, where it has that value."""
    return {f"[{signal} = {value:.10g}]": 1.0 * (column == value) for value in np.unique(column)}


def label_discrete(data: TrainingData, signal: str) -> LabelledComponent:
    """Return a component with no states and one mode for each value of ``signal``.

    It reads out the signal and an indicator of each value, which this adds to ``data.columns``.
    """
    values, labels = np.unique(data.columns[signal], return_inverse=True)
    data.columns |= (names := compute_indicators(signal, data.columns[signal]))
    modes = []
    for name, value in zip(names, values, strict=True):
        rows = {other: build_constant_row(other == name) for other in names}
        modes.append(
            Mode(name=name, readout=Function(rows={signal: build_constant_row(value)} | rows))
        )
    return LabelledComponent(name=signal, signals=(signal,), states=(), modes=modes, labels=labels)


def list_indicators(components: Sequence[LabelledComponent]) -> tuple[str, ...]:
    """Return the indicators of ``label_discrete``'s components, except each one's first."""
    return tuple(mode.name for component in components for mode in component.modes[1:])
