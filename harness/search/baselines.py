"""Strategies that use no surrogate: uniform random, corners and CMA-ES."""

import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.options import MAX_JOBS
from specs.strategy import Observation, Proposal, Task
from specs.trace import Floats

MAX_REJECTED_DRAWS = 2000
"""After this many draws, plus one for each known input, the input space counts as exhausted."""
MAX_REMEMBERED_POINTS = 500_000
"""Bounds the memory of a long time budget. After so many, an input may be proposed again."""
MAX_FULL_COVARIANCE_DIMENSION = 300
"""Above it, CMA-ES adapts only the diagonal, in linear time and memory (Ros and Hansen 2008)."""


def get_point_key(point: Floats) -> bytes:
    """Equal for points that differ only by the rounding of decoding and encoding."""
    return np.rint(point * 2**30).astype(np.int32).tobytes()


class Sampler(ABC):
    """Never proposes an input twice, nor one within 1% of an input on which the model failed.

    Draws do not depend on the history, so a resumed run repeats the interrupted one's sequence.
    """

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self.space = task.space
        self.rng = rng
        self._proposed_keys: set[bytes] = set()
        self.recent_keys: deque[bytes] = deque(maxlen=MAX_JOBS)
        """Of the newest proposals, which include all that are being simulated."""
        self._failed_points = np.empty((0, task.space.dimension))

    @abstractmethod
    def _draw_point(self, unresolved: Sequence[str]) -> tuple[Floats | None, str]:
        """A repaired candidate, or None if there is none this time, and the reason for it."""

    def ask(self, unresolved: Sequence[str], count: int) -> list[Proposal]:
        if len(self._proposed_keys) > MAX_REMEMBERED_POINTS:
            self._proposed_keys = set(self.recent_keys)
        proposals: list[Proposal] = []
        for _ in range(MAX_REJECTED_DRAWS + len(self._proposed_keys) + count):
            point, reason = self._draw_point(unresolved)
            if point is not None and self._is_new(point):
                self.recent_keys.append(key := get_point_key(point))
                self._proposed_keys.add(key)
                proposals.append(Proposal(point=point, reason=reason))
                if len(proposals) == count:
                    break
        return proposals

    def tell(self, observation: Observation) -> None:
        if observation.point is not None:
            self._proposed_keys.add(get_point_key(observation.point))
            if observation.failed:
                self._failed_points = np.vstack([self._failed_points, observation.point])

    def _is_new(self, point: Floats) -> bool:
        is_near_failure = np.all(np.abs(self._failed_points - point) < 0.01, axis=1).any()
        return get_point_key(point) not in self._proposed_keys and not is_near_failure


class RandomSearch(Sampler):
    def _draw_point(self, unresolved: Sequence[str]) -> tuple[Floats | None, str]:
        return self.space.repair_point(self.rng.random(self.space.dimension)), "uniform random"


class CornerSearch(Sampler):
    def _draw_point(self, unresolved: Sequence[str]) -> tuple[Floats | None, str]:
        point = self.rng.random(self.space.dimension)  # Switch times stay uniform.
        for values in self.space.value_slices.values():
            point[values] = np.round(point[values])
        return self.space.repair_point(point), "random corner"


@dataclass
class _Individual:
    genotype: Floats
    key: bytes | None
    """None if the input was inadmissible or near a failure, which ranks it last."""


class CmaSearch(Sampler):
    """CMA-ES on one requirement at a time, restarted with twice the population when it stalls."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        super().__init__(task, rng)
        self._results: dict[bytes, dict[str, float]] = {}
        self._restart_counts: dict[str, int] = dict.fromkeys(task.requirements, 0)
        self._target = ""
        self._optimizer: Any = None
        self._generation: list[_Individual] = []

    def tell(self, observation: Observation) -> None:
        super().tell(observation)
        if len(self._results) > MAX_REMEMBERED_POINTS:
            self._results, self._generation = {}, []
            self._proposed_keys = set()
        if observation.point is not None:
            # The robustness leads to a violation, and from there the margin to the worst case.
            self._results[get_point_key(observation.point)] = {
                name: min(robustness, observation.margins.get(name, robustness))
                for name, robustness in observation.robustness.items()
                if not observation.failed
            }

    def _draw_point(self, unresolved: Sequence[str]) -> tuple[Floats | None, str]:
        if not self.space.dimension:
            return self.space.repair_point(np.empty(0)), "the only input"
        if self._target not in unresolved:
            self._restart_optimizer(unresolved)
        self._update_distribution(unresolved)
        genotype = self._optimizer.ask(1)[0]
        point = self.space.repair_point(genotype[: self.space.dimension])
        key = None if point is None else get_point_key(point)
        will_have_result = point is not None and (key in self._proposed_keys or self._is_new(point))
        self._generation.append(_Individual(genotype, key if will_have_result else None))
        return point, f"CMA-ES on {self._target}"

    def _update_distribution(self, unresolved: Sequence[str]) -> None:
        """Advance once a population has results. Members still being simulated join the next."""
        size = self._optimizer.popsize
        if len(self._generation) < size:
            return
        evaluated = [m for m in self._generation if m.key is None or m.key in self._results][:size]
        if len(evaluated) < size:
            return
        self._generation = [m for m in self._generation if all(m is not d for d in evaluated)]
        values = [self._results.get(m.key or b"", {}).get(self._target, np.inf) for m in evaluated]
        with warnings.catch_warnings(action="ignore"):
            self._optimizer.tell(
                [m.genotype for m in evaluated], np.clip(values, -1e100, 1e100).tolist()
            )
            if self._optimizer.stop():
                self._restart_counts[self._target] += 1
                self._restart_optimizer(unresolved)

    def _restart_optimizer(self, unresolved: Sequence[str]) -> None:
        with warnings.catch_warnings(action="ignore"):  # It warns if matplotlib is absent.
            import cma

        self._target = min(unresolved, key=self._restart_counts.__getitem__)
        restart_count = self._restart_counts[self._target]
        dimension = max(2, self.space.dimension)  # The library needs two; a spare one is ignored.
        options = {
            "bounds": [0, 1],
            "popsize": int(4 + 3 * np.log(dimension)) * 2 ** min(restart_count, 4),
            "randn": lambda *shape: self.rng.standard_normal(shape),
            "seed": np.nan,  # Leaves NumPy's global generator alone.
            "CMA_mirrors": 0,
            "CMA_diagonal": dimension > MAX_FULL_COVARIANCE_DIMENSION,
            "tolx": 1e-4,
            # Absolute tolerances on robustness would depend on the signals' units.
            "tolfun": 0,
            "tolfunhist": 0,
            "verbose": -9,
            "signals_filename": "",
        }
        start = self.rng.random(dimension) if restart_count else np.full(dimension, 0.5)
        self._optimizer = cma.CMAEvolutionStrategy(start, 0.3, options)
        self._generation = []
