"""Refines an automaton that was fitted to derivatives, on rollouts of whole traces."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from specs.trace import Floats
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component
from surrogates.automaton.functions import Function, Row
from surrogates.learning.validation import EXACT_ERROR, Validator

MAX_ROLLOUT_COUNT = 120
MAX_TRACE_COUNT = 2
MIN_GAIN = 0.2  # The fraction of the error that a change must remove.


def map_rows(automaton: Automaton, transform: Callable[[str, Row], Row]) -> Automaton:
    """Return ``automaton`` with ``transform(name, row)`` for each row of its flows and readouts."""

    def map_function(function: Function) -> Function:
        return replace(function, rows={k: transform(k, row) for k, row in function.rows.items()})

    def map_component(component: Component) -> Component:
        modes = (
            replace(mode, flow=map_function(mode.flow), readout=map_function(mode.readout))
            for mode in component.modes
        )
        return replace(component, modes=tuple(modes))

    return replace(automaton, components=tuple(map(map_component, automaton.components)))


def refine_coefficients(automaton: Automaton, validator: Validator) -> Automaton:
    """Fit the flows' sparse coefficients to the newest traces, if that lowers the error."""
    from scipy.optimize import least_squares

    data = validator.data
    error = validator.compute_error(automaton, data.traces)
    # A weight of exactly 1 only names a derivative, and is not fitted.
    modes = [mode for component in automaton.components for mode in component.modes]
    rows = [row for mode in modes for row in mode.flow.rows.values()]
    keys = [(id(row), k) for row in rows for k, (_, weight) in enumerate(row.terms) if weight != 1]
    if not EXACT_ERROR < error < 1 or not 0 < len(keys) <= MAX_ROLLOUT_COUNT // 4:
        return automaton

    def scale_terms(factors: Floats) -> Automaton:
        by_key = dict(zip(keys, factors.tolist(), strict=True))

        def scale_row(_: str, row: Row) -> Row:
            terms = ((m, w * by_key.get((id(row), k), 1)) for k, (m, w) in enumerate(row.terms))
            return replace(row, terms=tuple(terms))

        return map_rows(automaton, scale_row)

    def compute_residuals(factors: Floats) -> Floats:
        scaled, residuals = scale_terms(factors), [(factors - 1) * error]
        for trace in data.traces[-MAX_TRACE_COUNT:]:
            predicted, stride = (
                scaled.predict_from_signals(trace).trace,
                1 + len(trace.time) // 1000,
            )
            residuals += [
                (predicted[s] - trace[s])[::stride] / data.compute_spread(s)
                for s in data.continuous
            ]
        return np.clip(np.concatenate(residuals), -10, 10)

    result = least_squares(
        compute_residuals,
        np.ones(len(keys)),
        diff_step=min(2 * error, 0.05),
        max_nfev=MAX_ROLLOUT_COUNT // len(keys),
    )
    refined = scale_terms(result.x)
    return (
        refined
        if validator.compute_error(refined, data.traces) < (1 - MIN_GAIN) * error
        else automaton
    )
