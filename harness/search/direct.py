"""Direct search: a small evolutionary search whose objective is the FMU itself."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.search.baselines import Sampler, get_point_key
from specs.search.input_sampler import InputSampler
from specs.search.population import ScoredPoint, create_child, select_fittest
from specs.search.trace_guidance import TraceGuidance
from specs.strategy import Observation, Proposal, Task
from specs.trace import Floats

POPULATION_SIZE = 6
INITIAL_SAMPLE_COUNT = 24
"""The sampled patterns with which a population starts."""
SAMPLE_PROBABILITY = 0.1
"""Of a sampled pattern instead of a child, after those."""
MIN_RELATIVE_GAIN = 0.03
STALL_COUNT_PER_DIMENSION = 12
"""A population restarts after this many draws per coordinate without ``MIN_RELATIVE_GAIN``."""
MAX_GUIDED_DRAWS = 100
"""For one proposal. Further draws are uniform, to find the last inputs of a finite space."""
MAX_LEVEL_COUNT = 12
"""An integer-valued signal with at most this many values counts as discrete."""


@dataclass
class _Population:
    members: list[ScoredPoint] = field(default_factory=list)
    draw_count: int = 0
    reference_value: float = np.inf
    reference_draw_count: int = 0
    """The best value and ``draw_count`` at the last gain of ``MIN_RELATIVE_GAIN``."""
    excluded_keys: frozenset[bytes] = frozenset()
    """Of the points that were running at the restart, which would undo it."""


class DirectSearch(Sampler):
    """Mutates the best inputs of each requirement in turn, and restarts a stalled population.

    Every result can enter the population of every requirement. ``best`` has each requirement's
    lowest guidance over all restarts.
    """

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        super().__init__(task, rng)
        formulas = task.unbind_derivatives().requirements
        self._task = replace(task, requirements=formulas)
        self._sampler = InputSampler(task.space, rng)
        self._guidance: TraceGuidance | None = None
        self._populations = {name: _Population() for name in task.requirements}
        self._unresolved: Sequence[str] = list(task.requirements)
        self._turns = itertools.count()
        self._remaining_draw_count = 0
        self.best: dict[str, ScoredPoint] = {}

    def ask(self, unresolved: Sequence[str], count: int) -> list[Proposal]:
        self._unresolved, self._remaining_draw_count = unresolved, MAX_GUIDED_DRAWS * count
        return super().ask(unresolved, count)

    def tell(self, observation: Observation) -> None:
        super().tell(observation)
        point, trace = observation.point, observation.trace
        if point is None or trace is None or observation.failed:
            return
        parameters = observation.stimulus.parameters
        signals = {name: np.full(len(trace.time), value) for name, value in parameters.items()}
        signals |= trace
        self._guidance = self._guidance or self._create_guidance(signals)
        key = get_point_key(point)
        for name in observation.robustness.keys() & self._unresolved:
            robustness = observation.robustness[name]
            default = min(robustness, observation.margins.get(name, robustness))
            member = ScoredPoint(point, self._guidance.compute_value(name, signals, default))
            # The trace of a refuted violation is a good parent, but its value cannot be beaten.
            is_refuted = member.value < 0 < robustness
            if not is_refuted and (name not in self.best or member.value < self.best[name].value):
                self.best[name] = member
            population = self._populations[name]
            if key in population.excluded_keys:
                continue
            population.members = select_fittest([member, *population.members], POPULATION_SIZE)
            gain = population.reference_value - member.value
            if gain > MIN_RELATIVE_GAIN * abs(member.value):
                population.reference_value = member.value
                population.reference_draw_count = population.draw_count

    def _draw_point(self, unresolved: Sequence[str]) -> tuple[Floats | None, str]:
        self._remaining_draw_count -= 1
        if self._remaining_draw_count < 0 or not self.space.dimension:
            return self.space.repair_point(self.rng.random(self.space.dimension)), "uniform random"
        target = unresolved[next(self._turns) % len(unresolved)]
        population = self._populations[target]
        stall_count = population.draw_count - population.reference_draw_count
        # A population that has gained for long gets as long again.
        limit = INITIAL_SAMPLE_COUNT + STALL_COUNT_PER_DIMENSION * self.space.dimension
        if stall_count > max(limit, population.reference_draw_count):
            population = self._populations[target] = _Population(
                excluded_keys=frozenset(self.recent_keys)
            )
        population.draw_count += 1
        is_starting = population.draw_count * len(unresolved) <= INITIAL_SAMPLE_COUNT
        if is_starting or not population.members or self.rng.random() < SAMPLE_PROBABILITY:
            return self.space.repair_point(self._sampler.sample_point()), "a sampled pattern"
        child = create_child(population.members, self._sampler)
        return self.space.repair_point(child), f"direct search on {target}"

    def _create_guidance(self, signals: Mapping[str, Floats]) -> TraceGuidance:
        """Scale each signal once, by its range or its first trace, so that values compare."""
        names = {name for f in self._task.requirements.values() for name in f.signals}
        scales, discrete = {}, []
        for name in names & signals.keys():
            values = signals[name]
            low, high = self.space.bounds.get(name, (0, 0))
            size, deviation = float(np.abs(values).max()), float(values.std())
            scales[name] = (high - low) / 3 or (deviation if deviation > 1e-9 * size else size or 1)
            levels = np.unique(values)
            is_discrete = 1 < len(levels) <= MAX_LEVEL_COUNT and not np.any(levels % 1)
            if is_discrete and name not in self.space.bounds:
                discrete.append(name)
        return TraceGuidance(self._task, scales, discrete)
