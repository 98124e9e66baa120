"""Selection and variation in an elitist evolutionary search."""

from collections.abc import Sequence
from dataclasses import dataclass

from specs.search.input_sampler import InputSampler
from specs.trace import Floats

POPULATION_SIZE = 24


@dataclass(frozen=True, eq=False)
class ScoredPoint:
    """A repaired point [dimension] and its guidance value for one requirement."""

    point: Floats
    value: float


def select_fittest(
    members: Sequence[ScoredPoint], count: int = POPULATION_SIZE
) -> list[ScoredPoint]:
    """Return the best ``count`` members with distinct values, best first.

    Of equal values only the first is kept, so the population can drift across a plateau without
    losing its diversity.
    """
    distinct = {round(member.value, 9): member for member in reversed(members)}
    return sorted(distinct.values(), key=lambda member: member.value)[:count]


def create_child(population: Sequence[ScoredPoint], sampler: InputSampler) -> Floats:
    """Return an unrepaired crossover, differential step or mutation of ``population``.

    ``population`` is sorted best first, and better members are chosen more often.
    """
    rng = sampler.rng

    def select_parent() -> Floats:
        return population[int(len(population) * rng.random() ** 2.5)].point

    kind = rng.random()
    if kind < 0.1:
        return sampler.cross_points(select_parent(), select_parent())
    if kind < 0.3:
        return select_parent() + rng.uniform(0.2, 1) * (select_parent() - select_parent())
    return sampler.mutate_point(select_parent())
