"""The points proposed so far, their simulation results, and the selection of training traces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from specs.search.trace_guidance import TraceGuidance
from specs.strategy import Observation, Task
from specs.trace import Floats, Trace
from surrogates.data.preprocessing import to_training_trace
from surrogates.data.training_data import TrainingData

RETAINED_TRACE_COUNT = 12


@dataclass(kw_only=True, eq=False)
class HistoryEntry:
    """One observation. ``point`` is None if its input has no point in the input space."""

    point: Floats | None
    failed: bool
    robustness: Mapping[str, float]
    trace: Trace | None
    """The training trace. None if it is unusable, or was dropped to bound memory."""
    guidance: dict[str, float] = field(default_factory=dict)
    """By requirement, the scaled distance from a violation, or else the unscaled robustness."""


class History:
    """The observations of one search, oldest first in ``entries``.

    ``scales`` (by signal) and ``discrete`` (signal names) are set by the first usable trace.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.entries: list[HistoryEntry] = []
        self.scales: dict[str, float] = {}
        self.discrete: tuple[str, ...] = ()
        self._guidance = TraceGuidance(task, {}, ())
        self._proposed_points = np.empty((0, task.space.dimension))

    def add_observation(self, observation: Observation) -> HistoryEntry:
        """Append and return an entry. Keeps at most ``2 * RETAINED_TRACE_COUNT`` traces."""
        task = self.task
        trace = to_training_trace(observation, task.space.names, float(task.time[1] - task.time[0]))
        entry = HistoryEntry(
            point=observation.point,
            failed=observation.failed,
            robustness=observation.robustness,
            trace=trace,
        )
        if trace is not None and not self.scales:
            self._set_scales(trace)
        if observation.point is not None:
            self.reserve_point(observation.point)
            for name, robustness in () if observation.failed else observation.robustness.items():
                entry.guidance[name] = self._guidance.compute_value(name, trace, robustness)
        self.entries.append(entry)
        entries_with_trace = [entry for entry in self.entries if entry.trace is not None]
        if len(entries_with_trace) > 2 * RETAINED_TRACE_COUNT:
            retained = self._select_entries(list(task.requirements), RETAINED_TRACE_COUNT)
            for other in entries_with_trace:
                other.trace = other.trace if other in retained else None
        return entry

    def _set_scales(self, trace: Trace) -> None:
        """Set the scales once, so that the guidance values of all rounds are comparable."""
        training_data = TrainingData([trace], self.task.space.bounds)
        self.scales = {name: training_data.compute_spread(name) for name in training_data.columns}
        self.discrete = tuple(name for name in training_data.discrete if np.ptp(trace[name]))
        self._guidance = TraceGuidance(self.task, self.scales, self.discrete)

    def reserve_point(self, point: Floats) -> None:
        """Record ``point`` as proposed, so that ``is_novel`` rejects it from now on."""
        self._proposed_points = np.vstack([self._proposed_points, point])

    @property
    def points(self) -> Floats:
        """All proposed or observed points, as [point, dimension]. May contain duplicates."""
        return self._proposed_points

    def is_novel(self, point: Floats) -> bool:
        """Return whether ``point`` is worth simulating.

        It must differ from each earlier point by at least 1e-3 in some coordinate, and be more than
        half as far from the nearest failed simulation as from the nearest successful one.
        """
        if (
            len(self._proposed_points)
            and np.abs(self._proposed_points - point).max(axis=1, initial=0).min() < 1e-3
        ):
            return False
        min_distance_by_failure = {True: np.inf, False: np.sqrt(len(point)) / 2}
        for entry in self.entries if any(entry.failed for entry in self.entries) else ():
            if entry.point is not None:
                distance = float(np.linalg.norm(entry.point - point))
                min_distance_by_failure[entry.failed] = min(
                    min_distance_by_failure[entry.failed], distance
                )
        return bool(min_distance_by_failure[True] > min_distance_by_failure[False] / 2)

    def get_ranked_points(self, requirement: str) -> list[tuple[Floats, float]]:
        """Return (point, guidance) for the simulated points, in ascending order of guidance."""
        scored_points = [
            (e.point, e.guidance[requirement])
            for e in self.entries
            if e.point is not None and requirement in e.guidance
        ]
        return sorted(scored_points, key=lambda pair: pair[1])

    def has_repeated_robustness(self, requirement: str) -> bool:
        """Return whether two inputs gave exactly the same robustness, which indicates a plateau."""
        values = [e.robustness[requirement] for e in self.entries if requirement in e.guidance]
        return len(set(values)) < len(values)

    def select_training_traces(self, requirements: Sequence[str], max_count: int) -> list[Trace]:
        """Return at most ``max_count`` traces, oldest first. See ``_select_entries``."""
        return [
            entry.trace
            for entry in self._select_entries(requirements, max_count)
            if entry.trace is not None
        ]

    def _select_entries(self, requirements: Sequence[str], max_count: int) -> list[HistoryEntry]:
        """Select the newest, the oldest, then alternately recent and low-guidance entries.

        Without ``requirements``, selects only by recency.
        """
        entries_with_trace = [entry for entry in self.entries if entry.trace is not None]
        rankings = [
            sorted(entries_with_trace, key=lambda e: e.guidance.get(name, np.inf))
            for name in requirements
        ]
        interleaved = (
            entry
            for group in zip(entries_with_trace[::-1], *rankings, strict=True)
            for entry in group
        )
        selected = list(
            dict.fromkeys(
                [
                    *entries_with_trace[-1:],
                    *entries_with_trace[:1] * bool(requirements),
                    *interleaved,
                ]
            )
        )[:max_count]
        return [entry for entry in entries_with_trace if entry in selected]
