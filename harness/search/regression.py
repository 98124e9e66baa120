"""Replays earlier counterexamples after a change to the model, a parameter or the time grid."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from harness.dataset.records import Record
from harness.execution.result_tracker import ResultTracker
from harness.problem.assessment import Assessment, evaluate_requirements
from harness.problem.problem import Problem
from harness.search.baselines import get_point_key
from specs.errors import UsageError
from specs.trace import Floats

NOT_REPLAYED = (
    "An earlier counterexample or failure has not been simulated again. Raise the budget."
)


class RegressionQueue:
    """``confirmations`` and ``failures`` are records that are no longer evidence, newest first."""

    def __init__(
        self,
        problem: Problem,
        results: ResultTracker,
        confirmations: Iterable[Record],
        failures: Iterable[Record],
    ) -> None:
        self._problem = problem
        self._results = results
        self._queued_points: dict[bytes, Floats] = {}
        self._open_keys: dict[str, set[bytes]] = {}
        """By requirement, its counterexamples whose outcome is not yet known."""
        self._primary_keys: dict[str, bytes] = {}
        """By requirement, its deepest counterexample on the newest version that had one."""
        self._approximated: set[str] = set()
        """Requirements with a counterexample that the current input space does not contain."""
        self._failure_keys: set[bytes] = set()
        deepest: dict[str, tuple[object, tuple[float, ...]]] = {}
        for record in confirmations:
            with suppress(UsageError):  # A window may hold no sample of the old time grid.
                assessment = evaluate_requirements(problem, record)
                keys, is_exact = self._queue_input(record) if assessment.violated else ([], True)
                for name in assessment.violated if keys else ():
                    self._open_keys.setdefault(name, set()).update(keys)
                    self._approximated |= set() if is_exact else {name}
                    version, rank = record.header.model, assessment.get_rank(name)
                    newest_version, min_rank = deepest.setdefault(name, (version, rank))
                    if version == newest_version and rank <= min_rank:
                        deepest[name], self._primary_keys[name] = (version, rank), keys[0]
        for record in failures:
            if (point := problem.space.encode_stimulus(record.stimulus)) is not None:
                self._queued_points[get_point_key(point)] = point
                self._failure_keys.add(get_point_key(point))

    @property
    def has_primary_points(self) -> bool:
        """Whether a requirement's own counterexample is queued, even if another falsified it."""
        return any(key in self._queued_points for key in self._primary_keys.values())

    def pop_points(self, count: int) -> list[Floats]:
        """Up to ``count`` points: the primary ones, then those of unresolved requirements."""
        keys = [key for key in self._primary_keys.values() if key in self._queued_points]
        if unresolved := self._results.unresolved:
            relevant = self._failure_keys.union(*(self._open_keys.get(n, ()) for n in unresolved))
            keys += [key for key in self._queued_points if key in relevant]
        return [self._queued_points.pop(key) for key in list(dict.fromkeys(keys))[:count]]

    def tell(self, point: Floats, assessment: Assessment) -> None:
        """Update the queue and the results with a new or stored record of the current model."""
        key = get_point_key(point)
        if assessment.failed or self._problem.requirements.keys() <= {*assessment.robustness}:
            self._queued_points.pop(key, None)
            self._failure_keys.discard(key)
        for name in [name for name, keys in self._open_keys.items() if key in keys]:
            if name in assessment.violated:
                del self._open_keys[name]
                self._results.amend_result(name, regression="remains")
            elif name in assessment.robustness and not assessment.failed:
                self._open_keys[name].remove(key)
                if not self._open_keys[name] and name not in self._approximated:
                    self._results.amend_result(name, regression="fixed")

    def mark_untested(self) -> None:
        """At the end of a run: no requirement passes before its primary point is simulated."""
        for name in self._problem.requirements:
            is_open = self._primary_keys.get(name) in self._open_keys.get(name, ())
            if (is_open or self._failure_keys) and not self._results.has_failures:
                self._results.mark_inconclusive(name, NOT_REPLAYED)

    def _queue_input(self, record: Record) -> tuple[list[bytes], bool]:
        """Queue the closest admissible inputs. Returns their keys, and whether one is exact."""
        space, stimulus = self._problem.space, record.stimulus
        scale = space.stop_time / record.header.model.stop_time
        scaled = {name: replace(w, times=w.times * scale) for name, w in stimulus.inputs.items()}
        keys = []
        # Segments stretch with stop_time, so also try the same values at stretched times.
        for variant in (stimulus, replace(stimulus, inputs=scaled)):
            if (point := space.repair_point(space.fit_stimulus(variant))) is not None:
                self._queued_points[get_point_key(point)] = point
                if space.matches_stimulus(point, stimulus, space.channels):
                    return [get_point_key(point)], True
                keys.append(get_point_key(point))
        return keys, False
