"""Completes a labelled component with its edges, resets, clock and start values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from specs.trace import Floats
from surrogates.automaton.definition import Component, Edge, Mode
from surrogates.automaton.functions import Function, Row, build_constant_row, evaluate_monomial
from surrogates.data.derivatives import Flags
from surrogates.data.switches import UNKNOWN, LabelledComponent, Switches
from surrogates.data.training_data import TrainingData
from surrogates.learning.guards.guard_samples import SwitchHistory
from surrogates.learning.guards.guard_selection import choose_guards
from surrogates.learning.guards.surfaces import round_weights, shift_past_samples
from surrogates.learning.sparse_regression import Library, evaluate_row, fit_robustly

UNPROVEN_SLACK = 0.2  # The doubt about a guard that no spare crossing has confirmed.


def learn_edges(
    data: TrainingData, labelled: LabelledComponent, variables: Sequence[str]
) -> Component:
    """Learn when and how the component switches. Guards and resets may read ``variables``."""
    history = SwitchHistory(data, labelled, variables)
    switches, clock = history.switches, history.clock
    order = _order_modes(data, labelled)
    edges = []
    for (source, target), candidate in choose_guards(history, labelled.modes).items():
        fit = round_weights(candidate.evidence, candidate.fit)
        guard = (fit if history.period else shift_past_samples(candidate.evidence, fit)).guard
        if dwell := candidate.evidence.dwell:
            guard = require_dwell(guard, clock, dwell)
        is_taken = history.select_switches(source, target)
        edge = Edge(
            source=order.index(source),
            target=order.index(target),
            guard=guard,
            reset=_fit_reset(data, switches, is_taken, labelled.states, variables),
            delay=history.delay,
            period=history.period,
            slack=float(
                candidate.fit.slack
                + (0 if candidate.is_proven else UNPROVEN_SLACK / np.sqrt(1 + is_taken.sum()))
            ),
        )
        edges.append(edge)
    modes = [labelled.modes[old] for old in order]
    component = Component(
        name=labelled.name,
        initial=fit_initial_values(data, labelled.states),
        modes=tuple(replace(m, name=m.name or f"mode {k + 1}") for k, m in enumerate(modes)),
        edges=tuple(edges),
        limits=labelled.limits,
    )
    reads_clock = any(clock in edge.guard.reads for edge in edges)
    return add_clock(component, clock) if reads_clock else component


def require_dwell(guard: Function, clock: str, dwell: float) -> Function:
    """Return a guard that holds where ``guard`` does, once ``clock`` shows ``dwell`` seconds."""
    wait = Row(terms=(((clock,), 1 / dwell), ((), -1.0)))
    return replace(guard, rows={**guard.rows, "dwell": wait})


def _fit_reset(
    data: TrainingData,
    switches: Switches,
    is_taken: Flags,
    states: Sequence[str],
    variables: Sequence[str],
) -> Function:
    rows = {}
    for state in states:
        if np.sum(switches.detect_resets(state) & is_taken) > is_taken.sum() / 2:
            before = {
                name: switches.get_values_before(name)[is_taken] for name in ("time", *variables)
            }
            errors = switches.bound_jump_error(state)[is_taken] + 1e-5 * data.compute_spread(state)
            rows[state] = _fit_affine(
                before, variables, state, switches.get_values_after(state)[is_taken], errors
            )
    return Function(rows=rows)


def fit_initial_values(data: TrainingData, states: Sequence[str]) -> Function:
    """Start values, which may depend on searched parameters."""
    starts = {name: data.columns[name][data.starts] for name in ("time", *data.inputs)}
    rows = {}
    for state in states:
        signal, order = data.get_source(state)
        values = data.columns[state][data.starts]
        errors = np.full(len(values), 1e-5 * data.compute_spread(state))
        if signal in data.continuous and state not in data.states:
            errors += np.minimum(data.get_jet(signal).errors[order, data.starts], 1e4 * errors)
        rows[state] = _fit_affine(starts, data.inputs, state, values, errors)
        for name in data.inputs:
            if np.allclose(starts[name], values, 0, errors) and np.all(np.abs(values) > errors):
                rows[state] = Row(terms=(((name,), 1.0),))
    return Function(rows=rows)


def _fit_affine(
    columns: Mapping[str, Floats],
    variables: Sequence[str],
    own: str,
    target: Floats,
    errors: Floats,
) -> Row:
    """Return the simplest affine function of ``variables`` within ``errors`` of most of ``target``.

    Few points cannot tell a factor on ``own`` from a constant, and a factor is the usual reset.
    """
    library = Library(columns, variables, {own}, degree=1)
    candidates = [Row()]
    for monomial in [(own,), ()] if own in variables else [()]:
        values = evaluate_monomial(monomial, columns)
        sizes = np.abs(values) / (np.abs(values).max() or 1) * errors.min() / errors
        ratios, precisions = target / (values + 1e-300), sizes**2 + 1e-300
        weight = np.quantile(ratios, 0.5, weights=precisions, method="inverted_cdf")
        candidates += [Row(terms=((monomial, -1.0),)), Row(terms=((monomial, float(weight)),))]
    matrix = library.build_matrix(np.arange(len(target)))
    candidates.append(library.build_row(fit_robustly(matrix, target, library.prices, errors)))
    residuals = np.abs([target - evaluate_row(row, columns) for row in candidates]) / errors
    scores = np.quantile(
        residuals,
        0.7,
        1,
        weights=errors.min() / (errors + np.median(errors)),
        method="inverted_cdf",
    )
    # The errors may be larger than their bounds, and then the regression shows how large.
    return candidates[np.argmax(scores <= max(1, 3 * scores.min()))]


def _order_modes(data: TrainingData, labelled: LabelledComponent) -> list[int]:
    """The modes, with the one in which most traces start first."""
    known = (labelled.labels[span][labelled.labels[span] != UNKNOWN] for span in data.spans)
    firsts = Counter(int(labels[0]) for labels in known if len(labels))
    return sorted(range(len(labelled.modes)), key=lambda mode: -firsts[mode])


def add_clock(component: Component, clock: str) -> Component:
    """Return ``component`` with the time in its current mode as the state ``clock``."""

    def add_clock_row(function: Function, value: float) -> Function:
        return replace(function, rows={**function.rows, clock: build_constant_row(value)})

    def add_clock_flow(mode: Mode) -> Mode:
        return replace(mode, flow=add_clock_row(mode.flow, 1))

    return replace(
        component,
        initial=add_clock_row(component.initial, 0),
        modes=tuple(map(add_clock_flow, component.modes)),
        edges=tuple(replace(edge, reset=add_clock_row(edge.reset, 0)) for edge in component.edges),
    )
