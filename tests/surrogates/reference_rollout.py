"""The reference for the compiled rollout: torchdiffeq's ``odeint_event``, one event at a time.

It has error control and automatic gradients, and is too slow for the search. The event gradients
are those of Chen, Amos and Nickel 2021, "Learning Neural Event Functions for Ordinary Differential
Equations".
"""

from collections.abc import Mapping, Sequence
from copy import copy

import torch
from torch import Tensor
from torchdiffeq import odeint_event

from specs.stl.parser import parse_term
from specs.trace import Floats
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Edge
from surrogates.automaton.functions import Function, Row, Table, evaluate_rbf, evaluate_term

MAX_EVENTS = 100_000


def roll_out(
    automaton: Automaton, time: Floats, inputs: Tensor, names: Sequence[str], tolerance: float
) -> Tensor:
    """Return the variables ``names`` as [time, name], differentiable with respect to ``inputs``.

    Row k of ``inputs`` [time, input] holds from ``time[k]`` to ``time[k + 1]``. ``tolerance`` is
    the solver's relative and absolute tolerance. Raises ``RuntimeError`` after ``MAX_EVENTS``.
    """
    times = torch.tensor(time)
    integrator = _Integrator(automaton, times[0], inputs[0], tolerance)
    rows = []
    for k, current_inputs in enumerate(inputs):
        integrator.current_inputs = current_inputs
        integrator.take_due_edges()
        variables = integrator.compute_variables(integrator.t, integrator.x, current_inputs)
        rows.append(torch.stack([variables[name] for name in names]))
        while k + 1 < len(times) and integrator.t < times[k + 1]:
            integrator.integrate_until(times[k + 1])
            if integrator.t < times[k + 1]:
                integrator.take_due_edges()
    return torch.stack(rows)


class _Integrator:
    def __init__(
        self, automaton: Automaton, t: Tensor, current_inputs: Tensor, tolerance: float
    ) -> None:
        self.automaton, self.t, self.current_inputs, self.tolerance = (
            automaton,
            t,
            current_inputs,
            tolerance,
        )
        components = automaton.components
        self.states = automaton.states
        self.modes = [0] * len(components)
        self.due_times: dict[Edge, Tensor] = {}
        self.event_count = 0
        limits = [c.limits.get(s, (-torch.inf, torch.inf)) for c in components for s in c.states]
        self.low, self.high = torch.tensor(limits, dtype=torch.float64).T
        initial_variables = {"time": t, **dict(zip(automaton.inputs, current_inputs, strict=True))}
        self.x = torch.stack(
            [
                v
                for c in components
                for v in evaluate_function(c.initial, initial_variables).values()
            ]
        )

    def compute_variables(self, t: Tensor, x: Tensor, current_inputs: Tensor) -> dict[str, Tensor]:
        values = (t, *x.clamp(self.low, self.high), *current_inputs)
        variables = dict(zip(("time", *self.states, *self.automaton.inputs), values, strict=True))
        for component, mode in zip(self.automaton.components, self.modes, strict=True):
            readout = component.modes[mode].readout
            for name, row in readout.rows.items():  # Each may read those before it.
                variables[name] = _evaluate_row(row, variables)
            variables |= evaluate_function(readout, variables)
        return variables

    def evaluate_guards(self, variables: dict[str, Tensor]) -> dict[Edge, Tensor]:
        return {
            edge: torch.stack([*evaluate_function(edge.guard, variables).values()]).min()
            for component, mode in zip(self.automaton.components, self.modes, strict=True)
            for edge in component.edges
            if edge.source == mode
        }

    def take_due_edges(self) -> None:
        """Take the edges that are due now, except from or to a mode exited at this instant."""
        exited_modes: set[tuple[int, int]] = set()
        while True:
            variables = self.compute_variables(self.t, self.x, self.current_inputs)
            enabled_edges = [
                e
                for e, value in self.evaluate_guards(variables).items()
                if value >= -self.event_tolerance
            ]
            self.due_times = {
                edge: self.due_times.get(edge, self._compute_due_time(edge))
                for edge in enabled_edges
            }
            due_edges = [
                (index, edge)
                for index, component in enumerate(self.automaton.components)
                for edge in component.edges
                if exited_modes.isdisjoint([(index, edge.source), (index, edge.target)])
                if edge in self.due_times and self.due_times[edge] <= self.t + self.event_tolerance
            ]
            if not due_edges:
                return
            index, edge = due_edges[0]
            reset_variables = variables | evaluate_function(edge.reset, variables)
            self.x = torch.stack([reset_variables[state] for state in self.states])
            self.modes[index] = edge.target
            exited_modes.add((index, edge.source))
            del self.due_times[edge]

    @property
    def event_tolerance(self) -> float:
        """A margin for event location, whose error may have either sign."""
        return 100 * self.tolerance

    def _compute_due_time(self, edge: Edge) -> Tensor:
        t = self.t + edge.delay
        return (t / edge.period - 1e-6).ceil() * edge.period if edge.period else t

    def integrate_until(self, horizon: Tensor) -> None:
        """Integrate until ``horizon``, the due time of an edge, or a sign change of a guard."""
        self.event_count += 1
        if self.event_count > MAX_EVENTS:
            raise RuntimeError(f"Exceeded MAX_EVENTS={MAX_EVENTS} at t={self.t.item():g} s.")
        stop = min([horizon, *(t for t in self.due_times.values() if t > self.t)], key=Tensor.item)
        # odeint_event differentiates an event only with respect to the state vector.
        parts = [self.x, self.current_inputs, stop[None]]
        sizes = [len(part) for part in parts]
        # The backward pass calls these functions again, after later switches.
        snapshot = copy(self)
        snapshot.modes, snapshot.due_times = [*self.modes], {**self.due_times}

        def compute_derivative(t: Tensor, y: Tensor) -> Tensor:
            x, current_inputs, _ = y.split(sizes)
            variables = snapshot.compute_variables(t, x, current_inputs)
            derivatives: dict[str, Tensor] = {}
            for component, mode in zip(self.automaton.components, snapshot.modes, strict=True):
                derivatives |= evaluate_function(component.modes[mode].flow, variables)
            derivative = torch.stack([derivatives[state] for state in self.states])
            saturated = ((x <= self.low) & (derivative < 0)) | ((x >= self.high) & (derivative > 0))
            return torch.cat([derivative * ~saturated, y.new_zeros(len(y) - len(x))])

        def compute_event_value(t: Tensor, y: Tensor) -> Tensor:
            x, current_inputs, end = y.split(sizes)
            guards = snapshot.evaluate_guards(snapshot.compute_variables(t, x, current_inputs))
            # For a guard that already holds, the event is that it stops holding.
            margins = [
                g + 2 * self.event_tolerance if edge in snapshot.due_times else -g
                for edge, g in guards.items()
            ]
            return torch.stack([end[0] - t, *margins]).min()

        t, solution = odeint_event(
            compute_derivative,
            torch.cat(parts),
            self.t,
            event_fn=compute_event_value,
            rtol=self.tolerance,
            atol=self.tolerance,
        )
        self.t = stop if t > stop - self.event_tolerance else t
        self.x = solution[-1, : len(self.x)].clamp(self.low, self.high)


def evaluate_function(function: Function, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return each output by name. ``columns`` includes ``time``; all tensors have one shape."""
    values = {name: _evaluate_row(row, columns) for name, row in function.rows.items()}
    if (network := function.network) is not None:
        inputs = torch.stack([columns[name] for name in network.reads], dim=-1)
        rows = inputs.reshape(-1, inputs.shape[-1])
        features = [(rows - torch.tensor(network.centre)) / torch.tensor(network.spread)]
        *hidden, last = map(torch.tensor, network.iterate_layers())
        for layer in hidden:
            features.append(torch.tanh(features[-1] @ layer[:, :-1].T + layer[:, -1]))
        outputs = (torch.cat(features, 1) @ last[:, :-1].T + last[:, -1]) * torch.tensor(
            network.gain
        )
        for name, column in zip(function.rows, outputs.T, strict=False):
            values[name] = values[name] + column.reshape(inputs.shape[:-1])
    return values


def _evaluate_row(row: Row, columns: Mapping[str, Tensor]) -> Tensor:
    total = torch.zeros_like(columns["time"])
    for monomial, weight in row.terms:
        term: Tensor | float = weight
        for name in monomial:
            term = term * columns[name]
        total = total + term
    if row.known:
        total = total + evaluate_term(parse_term(row.known), columns, torch)
    for rbf in row.radials:
        inputs = torch.stack([columns[name] for name in rbf.reads], dim=-1)
        offsets = (inputs * torch.as_tensor(rbf.scales))[..., None] - torch.as_tensor(rbf.centres)
        total = total + evaluate_rbf(offsets.norm(dim=-2)) @ torch.as_tensor(rbf.weights)
    return total + _interpolate_table(row.table, columns[row.table.reads]) if row.table else total


def _interpolate_table(table: Table, x: Tensor) -> Tensor:
    knots, values = torch.as_tensor(table.knots), torch.as_tensor(table.values)
    fractions = ((x[..., None] - knots[:-1]) / knots.diff()).clamp(0, 1)
    return values[0] + fractions @ values.diff()
