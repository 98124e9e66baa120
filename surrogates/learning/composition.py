"""Puts components together as one automaton."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from specs.trace import Trace
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Mode
from surrogates.automaton.functions import Function, Row
from surrogates.data.switches import LabelledComponent
from surrogates.data.training_data import TrainingData
from surrogates.learning.discovery import find_relative_rates
from surrogates.learning.guards.edges import learn_edges
from surrogates.learning.validation import EXACT_ERROR, Validator


def build_automaton(
    data: TrainingData, labelled: Sequence[LabelledComponent], needed: Collection[str]
) -> Automaton:
    """Learn the edges of each component, and choose the step."""
    rates = find_relative_rates(data, labelled)
    validator = Validator(data, needed)
    components = [
        learn_edges(data, part, list_variables(data, labelled, part, rates)) for part in labelled
    ]
    finest = compose_automaton(data, _add_rate_readouts(components, rates), data.interval)
    # The longest step that adds little to the error that the model has anyway.
    allowed = min(validator.compute_error(finest, data.traces[-1:]), 0.1) / 20 + EXACT_ERROR / 1000
    return lengthen_step(finest, (20, 10, 5, 2), validator, data.traces[-1:], allowed)


def list_variables(
    data: TrainingData,
    labelled: Sequence[LabelledComponent],
    reader: LabelledComponent,
    others: Iterable[str] = (),
) -> list[str]:
    """Return the inputs, continuous variables and ``others`` that ``reader`` may read."""
    shown = [name for part in labelled for name in part.states or part.signals]
    names = [*data.inputs, *(name for name in shown if name not in data.discrete), *others]
    return [n for n in names if reader.reads is None or n in (*reader.reads, *reader.states)]


def _add_rate_readouts(
    components: Sequence[Component], rates: Mapping[str, Row]
) -> list[Component]:
    """The rates that edges read become the readouts of one more component."""
    read = set().union(*(e.guard.reads | e.reset.reads for c in components for e in c.edges))
    read.update(*(rates[name].reads for name in read & rates.keys()))
    readouts = {name: law for name, law in rates.items() if name in read}
    mode = Mode(name="always", readout=Function(rows=readouts))
    return [*components, *[Component(name="rates", modes=(mode,))] * bool(readouts)]


def lengthen_step(
    automaton: Automaton,
    factors: Iterable[float],
    validator: Validator,
    traces: Sequence[Trace],
    allowed: float,
) -> Automaton:
    """With its step times the first factor that changes its rollouts by at most ``allowed``."""
    predictions = [
        replace(t, signals={**t.signals, **automaton.predict_from_signals(t).trace.signals})
        for t in traces
    ]
    coarse = (replace(automaton, step=factor * automaton.step) for factor in factors)
    return next(
        (other for other in coarse if validator.compute_error(other, predictions) <= allowed),
        automaton,
    )


def compose_automaton(
    data: TrainingData, components: Sequence[Component], step: float
) -> Automaton:
    names = {"time", *(state for component in components for state in component.states)}
    ranges = {n: (float(c.min()), float(c.max())) for n, c in data.columns.items() if n in names}
    return Automaton(
        inputs=tuple(data.bounds),
        components=tuple(components),
        step=float(step),
        ranges={**ranges, **data.bounds},
    )
