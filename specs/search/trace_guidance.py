"""The value that a search minimises on simulated traces."""

from collections.abc import Collection, Mapping

import numpy as np

from specs.objective import Objective
from specs.strategy import Task
from specs.trace import Floats

MAX_GUIDANCE = 1e6


class TraceGuidance:
    """Evaluates ``Objective.guidance`` for each requirement whose signals are all in ``scales``.

    ``scales`` and ``discrete`` are as for ``Objective``.
    """

    def __init__(self, task: Task, scales: Mapping[str, float], discrete: Collection[str]) -> None:
        self._sample_count = len(task.time)
        self._signal_names = {
            name: sorted(formula.signals - {"time"}) or ["time"]
            for name, formula in task.requirements.items()
            if scales and formula.signals <= scales.keys()
        }
        self._objectives = {
            name: Objective(task.requirements[name], task.time, names, scales, discrete=discrete)
            for name, names in self._signal_names.items()
        }

    def compute_value(
        self, requirement: str, trace: Mapping[str, Floats] | None, default: float
    ) -> float:
        """Return a finite value: ``default`` unless ``trace`` has each signal and sample."""
        names, value = self._signal_names.get(requirement), default
        is_complete = trace and len(trace["time"]) == self._sample_count
        if trace and names and is_complete and all(name in trace for name in names):
            signals = np.column_stack([trace[name] for name in names])
            value = self._objectives[requirement].guidance(signals)
        return max(-MAX_GUIDANCE, min(MAX_GUIDANCE, float(value)))
