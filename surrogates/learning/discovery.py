"""Finds each continuous signal's equation, and groups the equations into components with modes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TypeGuard

import numpy as np

from specs.stl.terms import Signal
from surrogates.automaton.definition import Mode
from surrogates.automaton.functions import Function, Row
from surrogates.data.switches import LabelledComponent
from surrogates.data.training_data import TrainingData, der, format_signed_square
from surrogates.learning.fields.residual_field import (
    MAX_NETWORK_NOISE,
    MAX_SPARSE_RESIDUAL,
    ResidualField,
)
from surrogates.learning.modes.equations import Derivative, Equation
from surrogates.learning.modes.labelling import label_samples
from surrogates.learning.sparse_regression import Library, evaluate_row, fit_robustly
from surrogates.structure import ComponentStructure

MAX_CASCADE_RESIDUAL = 0.3  # A rate that other signals give this closely needs no state.


class EquationFinder:
    """Learns from ``data`` by regression on derivatives. ``fields`` holds each law's posterior.

    Laws may read inputs, each other's coordinates and ``indicators``. The laws of the ``earlier``
    modes are tried first. The ``given`` components bound what laws read, and their number.
    """

    def __init__(
        self,
        data: TrainingData,
        indicators: Sequence[str],
        earlier: Sequence[Mode],
        rng: np.random.Generator,
        given: Sequence[ComponentStructure] = (),
    ) -> None:
        self._given = {state: part for part in given for state in part.states}
        self._data, self._indicators, self._earlier, self._rng = data, indicators, earlier, rng
        self._equations: dict[str, Equation] = {}
        self.fields: list[ResidualField] = []

    def find_components(self) -> list[LabelledComponent]:
        """Return components that hold all continuous signals, each after the readouts it reads."""
        data, equations = self._data, self._equations
        degrees = {signal: data.estimate_relative_degree(signal) for signal in data.continuous}
        # Of signals that determine each other, one that steps with the inputs cannot be the state.
        pending = sorted(data.continuous, key=lambda signal: -degrees[signal])[::-1]
        for order in range(3):
            for signal in pending:
                is_possible = order == 1 if signal in data.states else order <= degrees[signal]
                if is_possible and signal not in equations:
                    self._find_exact_equation(Derivative(data, signal, order))
        # An equation may read the rate of a signal for which no exact one was found.
        reads = set().union(*(equation.reads for equation in equations.values()))
        for signal in (signal for signal in pending if signal not in equations):
            order = 1 if signal in data.states else degrees[signal]
            self._find_inexact_equation(Derivative(data, signal, order), der(signal) not in reads)
        # A readout reads only those found after it, and must come after what it reads.
        readouts = [[equation] for equation in reversed(equations.values()) if not equation.order]
        dynamic = [equations[signal] for signal in data.continuous if equations[signal].order]
        return [
            self._build_component(group)
            for group in _group_equations(dynamic, self._given) + readouts
        ]

    def _build_library(self, target: Derivative, is_local: bool, degree: int = 3) -> Library:
        """Return the terms that a law may have; if ``is_local``, in its own variables only."""
        data, equations, signal = self._data, self._equations, target.signal
        coordinates = [data.add_derivative(signal, k) for k in range(target.order)]
        own = [*data.inputs, *self._indicators, *coordinates]
        others = [
            other
            for other in data.continuous
            if other != signal
            and (target.order or other not in equations or equations[other].order)
        ]
        for other in tuple(others) if target.order else ():
            is_open = other not in equations and other not in data.states and target.order == 2
            if (is_open and data.estimate_relative_degree(other) == 2) or (
                other in equations and equations[other].order == 2
            ):
                others.append(data.add_derivative(other, 1))
        variables = own + others * (not is_local)
        if (part := self._given.get(signal)) and part.reads is not None:
            variables = [n for n in variables if n in (*part.states, *part.reads, *coordinates)]
        return Library(data.columns, variables, own, degree)

    def _accepts_equation(self, equation: Equation | None) -> TypeGuard[Equation]:
        part = equation and self._given.get(equation.signal)
        return equation is not None and (not part or len(equation.laws) <= part.modes)

    def _find_exact_equation(self, target: Derivative) -> None:
        state = der(target.signal, target.order - 1) if target.order else ""
        earlier = [mode.flow.rows[state] for mode in self._earlier if state in mode.flow.rows]
        library = self._build_library(target, is_local=False)
        if self._accepts_equation(
            equation := target.find_exact_equation(library, earlier, self._rng)
        ):
            self._equations[target.signal] = equation

    def _find_inexact_equation(self, target: Derivative, may_lower_order: bool) -> None:
        """Find coarse modes, and fit a network to what their sparse terms leave."""
        data, signal = self._data, target.signal
        equation = target.find_coarse_equation(self._build_library(target, is_local=True, degree=1))
        if not self._accepts_equation(equation):
            if target.order == 2 and may_lower_order:
                rate, linear = (
                    Derivative(data, signal, 1),
                    Library(data.columns, data.continuous, (), 1),
                )
                if self._fit_sparse_terms(rate, linear)[1] < MAX_CASCADE_RESIDUAL:
                    target = rate
            law, _ = self._fit_sparse_terms(
                target, self._build_library(target, target.order == 2, 2)
            )
            costs = np.zeros((1, len(data.time)))
            limits = {signal: data.estimate_limits(signal)} if target.order == 1 else {}
            equation = Equation(
                signal=signal,
                order=target.order,
                laws=[law],
                is_exact=False,
                costs=costs,
                fits=costs == 0,
                limits=limits,
            )
        self._equations[signal] = replace(equation, laws=self._add_networks(target, equation))

    def _add_networks(self, target: Derivative, equation: Equation) -> list[Row]:
        """Return the laws of ``equation``, each with a network for its residual."""
        data, is_switched = self._data, len(equation.laws) > 1
        library = self._build_library(target, is_local=is_switched or target.order == 2)
        names = [name for name in library.columns if name not in ("time", *self._indicators)]
        names += [name for name in data.discrete if np.ptp(data.columns[name])]
        # A switch may lie on either side of the samples next to a knot.
        is_knot = data.get_jet(target.signal).is_knot
        mask = (equation.fits.sum(axis=0) == 1) & ~is_knot & ~np.roll(is_knot, -1)
        mask &= target.errors < (target.size if is_switched else target.values.std()) / 2
        for state, (low, high) in equation.limits.items():
            mask &= np.minimum(data.columns[state] - low, high - data.columns[state]) > 1e-6 * (
                high - low
            )
        laws, values = [], data.get_jet(target.signal).derivatives[target.order]
        for law, fits in zip(equation.laws, equation.fits, strict=True):
            field = ResidualField(data, values, target.errors, law, names, fits & mask)
            self.fields.append(field)
            laws.append(law if is_switched and field.noise > MAX_NETWORK_NOISE else field.law)
        return laws

    def _fit_sparse_terms(self, target: Derivative, library: Library) -> tuple[Row, float]:
        """Return one sparse law for all samples if it is close, and its relative residual."""
        samples = target.points[target.is_usable].ravel()
        if len(samples) < 10:
            return Row(known=target.known), np.inf
        values = target.values[samples]
        errors = target.errors[samples] + 0.01 * values.std() + 1e-150
        row = library.build_row(
            fit_robustly(library.build_matrix(samples), values, library.prices, errors)
        )
        residuals = values - evaluate_row(row, library.columns)[samples]
        residual = float(residuals.std() / (values.std() or 1))
        terms = row.terms if residual < MAX_SPARSE_RESIDUAL else ()
        return Row(terms=terms, known=target.known), residual

    def _build_component(self, equations: Sequence[Equation]) -> LabelledComponent:
        """Return a component with one mode for each combination of laws that occurs."""
        data = self._data
        is_clear = np.all([equation.fits.sum(axis=0) == 1 for equation in equations], axis=0)
        choices = np.array([equation.fits.argmax(axis=0)[is_clear] for equation in equations])
        combinations, counts = np.unique(choices, axis=1, return_counts=True)
        combinations = combinations[:, counts >= min(3, counts.max(initial=0))].T
        modes, costs = [], []
        for combination in combinations.tolist() or [[0] * len(equations)]:
            pairs = list(zip(equations, combination, strict=True))
            flow: dict[str, Row] = {}
            for equation, law in pairs:
                chain = [Row(terms=(((name,), 1.0),)) for name in equation.coordinates[1:]]
                flow |= dict(zip(equation.coordinates, [*chain, equation.laws[law]], strict=False))
            readout = {e.signal: e.laws[law] for e, law in pairs if not e.order}
            modes.append(Mode(name="", flow=Function(rows=flow), readout=Function(rows=readout)))
            costs.append(sum(equation.costs[law] for equation, law in pairs))
        is_knot = np.any([data.get_jet(e.signal).is_knot for e in equations], axis=0)
        is_reset = np.any([data.find_kinks(e.signal, e.order - 1) for e in equations], axis=0)
        signals = tuple(equation.signal for equation in equations)
        return LabelledComponent(
            name=", ".join(signals),
            signals=signals,
            states=tuple(name for equation in equations for name in equation.coordinates),
            modes=modes,
            labels=label_samples(np.array(costs), is_knot, is_reset, data.starts),
            reads=part.reads if (part := self._given.get(signals[0])) else None,
            is_exact=all(equation.is_exact for equation in equations),
            limits={k: v for equation in equations for k, v in equation.limits.items()},
        )


def find_relative_rates(data: TrainingData, parts: Sequence[LabelledComponent]) -> dict[str, Row]:
    """Variables for guards: rates that are a sum of other signals, as that of a gap is.

    With each comes its square, which is an energy, or a distance in which to stop.
    """
    rows = {}
    for part in parts:
        for signal, law in part.modes[0].flow.rows.items() if len(part.modes) == 1 else ():
            if signal in part.signals and len(law.reads) > 1 and signal not in law.reads:
                rows[rate := data.add_derivative(signal, 1)] = law
                rows[data.add_signed_square(rate)] = Row(
                    known=format_signed_square(str(Signal(rate)))
                )
    return rows


def _group_equations(
    equations: Sequence[Equation], given: Mapping[str, ComponentStructure]
) -> list[list[Equation]]:
    """Equations belong together as ``given``, or if one reads the other and they share their mode.

    Sharing the mode is not enough: parts that know nothing of each other can switch in step.
    """
    groups = [[equation] for equation in equations]
    for reader, other in product(equations, repeat=2):
        if {reader.signal, other.signal} & given.keys():
            is_joined = given.get(reader.signal) is given.get(other.signal)
        else:
            is_joined = bool(reader.reads & {*other.coordinates}) and _have_common_mode(
                reader, other
            )
        first, second = (next(g for g in groups if e in g) for e in (reader, other))
        if is_joined and first is not second:
            first += second
            groups.remove(second)
    return [sorted(group, key=equations.index) for group in groups]


def _have_common_mode(first: Equation, second: Equation) -> bool:
    """Whether the law in force in one equation tells which is in force in the other."""
    if min(len(first.laws), len(second.laws)) == 1:
        return len(first.laws) == len(second.laws) and first.is_exact == second.is_exact
    clear = (first.fits.sum(axis=0) == 1) & (second.fits.sum(axis=0) == 1)
    together = first.fits[:, clear].astype(float) @ second.fits[:, clear].T
    return bool(max(together.max(axis=k).sum() for k in (0, 1)) >= 0.999 * together.sum())
