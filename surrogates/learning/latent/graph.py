"""A continuous-time model as a graph of weighted terms, in standardised variables.

Each signal has a state of its own name, and an output: that state plus terms in the inputs. Latent
states and units are the other nodes. Time is counted in steps.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from specs.stl.terms import Signal
from surrogates.automaton.definition import Component, Mode
from surrogates.automaton.functions import Function, Monomial, Network, Row, Table
from surrogates.learning.latent.batch import Batch, format_known_name

type Node = tuple[Literal["tanh", "rectifier", "output", "flow", "initial"], str]
type Key = tuple[Node, Monomial]

LATENT_LIMIT = 30.0  # In standard deviations.


@dataclass(frozen=True, kw_only=True, eq=False)
class Graph:
    """Each node's value is its gain times the sum of its terms. Gains make weights about 1."""

    gains: dict[Node, float]
    weights: dict[Key, float]
    fixed: frozenset[Key] = frozenset()
    """Terms that set a node's scale, and are not fitted."""
    means: dict[Key, float] = field(default_factory=dict)
    """The prior means of the terms that a node was created with. These are never pruned."""

    @classmethod
    def create_linear(cls, batch: Batch) -> Self:
        """Return a graph in which each signal decays slowly, and may depend on every variable."""
        gains: dict[Node, float] = {}
        weights: dict[Key, float] = {}
        fixed: dict[Key, float] = {}
        for signal, column in zip(batch.signals, batch.measured.T, strict=True):
            rate = np.diff(column, axis=0).std() + 1 / batch.step_count
            gains |= {("output", signal): 1.0, ("flow", signal): rate, ("initial", signal): 0.1}
            weights |= {(("initial", signal), ()): 0.0, (("flow", signal), ()): 0.0}
            for name in (signal, *batch.parents, *batch.variables):
                weights[("flow", signal), (name,)] = -0.1 * (name == signal)
            fixed[("output", signal), (signal,)] = 1.0
            if signal in batch.known:
                fixed[("flow", signal), (format_known_name(signal),)] = 1 / rate
        return cls(gains=gains, weights=weights | fixed, fixed=frozenset(fixed))

    def add_network(
        self, batch: Batch, latent_count: int, unit_count: int, rng: np.random.Generator
    ) -> Self:
        """Add tanh units, and latent states that start as lags of mixtures of the variables."""
        gains, weights = dict(self.gains), dict(self.weights)
        drivers = [*batch.parents, *batch.data.inputs]
        lags = np.geomspace(2, max(batch.step_count / 8, 2), latent_count + 2)[1:-1]
        for name, lag in zip(create_names("latent", batch.scales), lags, strict=False):
            gains |= {("flow", name): 1 / lag, ("initial", name): 0.1}
            weights |= {(("initial", name), ()): 0.0, (("flow", name), (name,)): -1.0}
            for driver in drivers:
                weights[("flow", name), (driver,)] = rng.normal() / math.sqrt(len(drivers))
        states = [name for kind, name in gains if kind == "flow"]
        monomials: list[Monomial] = [
            (),
            *zip([*batch.parents, *states[len(batch.signals) :], *batch.variables]),
        ]
        units = list(itertools.islice(create_names("unit", batch.scales), unit_count))
        for unit in units:
            gains["tanh", unit] = 1.0
            for monomial in monomials:
                weights[("tanh", unit), monomial] = 0.8 * rng.normal() / math.sqrt(len(monomials))
        for state, monomial in itertools.product(states, [*monomials, *zip(units)]):
            weights.setdefault((("flow", state), monomial), 0.0)
        for signal in filter(batch.data.follows_inputs, batch.signals):
            weights |= {(("output", signal), (name,)): 0.0 for name in batch.variables}
        return replace(self, gains=gains, weights=weights, means=weights)

    def list_nodes(self, kind: str) -> list[str]:
        return [name for node_kind, name in self.gains if node_kind == kind]

    def remove_terms(self, keys: Iterable[Key]) -> Self:
        """Return the graph without ``keys``, and without the nodes that no output then needs."""
        removed = set(keys)
        weights = {key: weight for key, weight in self.weights.items() if key not in removed}
        used = set(self.list_nodes("output"))
        while added := {v for (_, name), term in weights if name in used for v in term} - used:
            used |= added
        return replace(
            self,
            gains={node: gain for node, gain in self.gains.items() if node[1] in used},
            weights=(weights := {k: w for k, w in weights.items() if k[0][1] in used}),
            means={key: mean for key, mean in self.means.items() if key in weights},
            fixed=frozenset(self.fixed & weights.keys()),
        )

    def build_component(
        self, batch: Batch, mode_name: str, tables: Mapping[str, Table]
    ) -> Component:
        """Return the graph in the plant's units, with ``tables`` added to the signals they name."""
        units, states = self.list_nodes("tanh"), self.list_nodes("flow")
        has_readout = {
            name for (kind, name), term in self.weights if kind == "output" and term != (name,)
        }
        has_readout |= tables.keys()
        names = {name: f"state({name})" for name in has_readout}
        scales = dict.fromkeys([*states, *self.list_nodes("rectifier")], (0.0, 1.0)) | dict(
            batch.scales
        )
        known_names = set(map(format_known_name, batch.known))

        def build_row(node: Node, centre: float, spread: float, base: Row) -> Row:
            """Return ``base + centre + spread * node``, expanded in the plant's variables."""
            terms = dict(base.terms)
            terms[()] = terms.get((), 0.0) + centre
            for (owner, monomial), weight in self.weights.items():
                if owner == node and not {*units, *known_names} & set(monomial):
                    factor = spread * self.gains[node] * weight
                    factor /= math.prod(scales[name][1] for name in monomial)
                    sums = [[((names.get(v, v),), 1.0), ((), -scales[v][0])] for v in monomial]
                    for choice in itertools.product(*sums):
                        term = tuple(sorted(name for part, _ in choice for name in part))
                        terms[term] = terms.get(term, 0.0) + factor * math.prod(
                            c for _, c in choice
                        )
            return replace(base, terms=tuple((m, float(w)) for m, w in terms.items() if w))

        readouts = {}
        for name in self.list_nodes("rectifier"):
            terms = build_row(("rectifier", name), 0, 1, Row()).terms
            parts = ("*".join([f"{w:.7g}", *(str(Signal(v)) for v in m)]) for m, w in terms)
            readouts[name] = Row(known=f"max(0, {' + '.join(parts).replace('+ -', '- ') or 0})")
        for name in sorted(has_readout):
            readouts[name] = build_row(("output", name), *scales[name], Row(table=tables.get(name)))
        flows, initial, limits = {}, {}, {}
        for name in states:
            (centre, spread), state = scales[name], names.get(name, name)
            known = Row(known=batch.known.get(name, ""))
            flows[state] = build_row(("flow", name), 0, spread / batch.step, known)
            initial[state] = build_row(
                ("initial", name), 0, spread, batch.initial_rows.get(name, Row())
            )
            is_signal = name in batch.signals
            low, high = (
                batch.limits[batch.signals.index(name)]
                if is_signal
                else (-LATENT_LIMIT, LATENT_LIMIT)
            )
            limits[state] = float(centre + spread * low), float(centre + spread * high)
        reads = [*states, *batch.variables]
        inner = [
            self.weights.get((("tanh", unit), term), 0.0)
            for unit in units
            for term in [*zip(reads), ()]
        ]
        outer = [
            self.weights.get((("flow", state), (name,)), 0.0) if name in units else 0.0
            for state in states
            for name in [*reads, *units, ""]
        ]
        network = Network(
            reads=tuple(names.get(name, name) for name in reads),
            centre=np.array([scales[name][0] for name in reads]),
            spread=np.array([scales[name][1] for name in reads]),
            gain=np.array([self.gains["flow", s] * scales[s][1] / batch.step for s in states]),
            hidden=(len(units),),
            weights=np.array(inner + outer),
        )
        flow = Function(rows=flows, network=network if units else None)
        return Component(
            name=", ".join(batch.signals),
            initial=Function(rows=initial),
            modes=(Mode(name=mode_name, flow=flow, readout=Function(rows=readouts)),),
            limits=limits,
        )


def create_names(prefix: str, used: Iterable[str]) -> Iterable[str]:
    """Yield ``prefix`` with each number from 1, except the names in ``used``."""
    used = set(used)
    return (name for i in itertools.count(1) if (name := f"{prefix}{i}") not in used)
