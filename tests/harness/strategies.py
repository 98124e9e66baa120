"""Strategies that several test modules share."""

from harness import falsify
from harness.search.baselines import RandomSearch
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Mode
from surrogates.automaton.functions import Function, Row


def create_strategy_with_gain(gain):
    """Random search that exposes the automaton of a tank with this gain."""
    flow = Function(rows={"level": Row(terms=((("flow",), gain),))})
    tank = Component(
        name="tank", initial=Function(rows={"level": Row()}), modes=(Mode(name="only", flow=flow),)
    )

    class FixedAutomatonSearch(RandomSearch):
        automaton = Automaton(inputs=("flow",), components=(tank,), step=0.1)

    return FixedAutomatonSearch


def record_observations(problem, **options):
    observations = []

    class RecordingSearch(RandomSearch):
        def tell(self, observation):
            observations.append(observation)

    return falsify(problem, method=RecordingSearch, budget=1, **options), observations[:-1]
