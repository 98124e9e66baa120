"""The functions of an automaton: a known expression + sparse terms + a table + networks.

Field names are the keys of stored automata. ``reads`` always names the input variables.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from specs.stl.parser import parse_term
from specs.stl.terms import Number, Operation, Signal, Term
from specs.trace import Floats

_BACKEND_FUNCTIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "^": "pow"}
_BACKEND_FUNCTIONS |= {"neg": "negative", "min": "minimum", "max": "maximum"}

type Monomial = tuple[str, ...]
"""A product of variables; the empty one is 1."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """A piecewise-linear function of one variable, constant outside its ascending ``knots``."""

    reads: str
    knots: Floats
    values: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class RbfNetwork:
    """A radial basis function network: a weighted sum of ``evaluate_rbf`` over the centres."""

    reads: tuple[str, ...]
    scales: Floats
    """Each variable is multiplied by this before distances are computed."""
    centres: Floats
    """[variable, centre], scaled."""
    weights: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Row:
    """One output of a ``Function``, without its network: the sum of its first four fields.

    ``terms`` holds (monomial, coefficient) pairs, and ``known`` is an expression or empty.
    """

    terms: tuple[tuple[Monomial, float], ...] = ()
    known: str = ""
    table: Table | None = None
    radials: tuple[RbfNetwork, ...] = ()
    error: float = 0.0
    """If the law is not exact, its typical error in the plant's units."""

    @property
    def reads(self) -> set[str]:
        names = {name for monomial, _ in self.terms for name in monomial}
        names.update(parse_term(self.known).signals if self.known else ())
        names.update(*(rbf.reads for rbf in self.radials))
        return names | {self.table.reads} if self.table else names


@dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    """A tanh network on the standardised inputs ``(reads - centre) / spread``.

    ``hidden`` holds the widths of the hidden layers; with none, the network is an affine map. The
    output layer is linear in the inputs and in every hidden unit. Each layer is a matrix [unit,
    fan-in + 1] with the bias last, and ``weights`` concatenates the flattened layers.
    """

    reads: tuple[str, ...]
    centre: Floats
    spread: Floats
    gain: Floats
    """The scale factor of each output."""
    hidden: tuple[int, ...]
    weights: Floats
    doubt: Floats | None = None
    """If estimated, a square root of the covariance matrix of the trailing ``weights``."""

    @staticmethod
    def get_layer_shapes(
        input_count: int, hidden: tuple[int, ...], output_count: int
    ) -> list[tuple[int, int]]:
        """Return the shape (units, fan-in + 1) of each layer, with the output layer last."""
        widths = (input_count, *hidden)
        hidden_shapes = [(units, fan_in + 1) for fan_in, units in zip(widths, hidden, strict=False)]
        return [*hidden_shapes, (output_count, sum(widths) + 1)]

    def iterate_layers(self) -> Iterator[Floats]:
        """Yield each layer's matrix as a view of ``weights``."""
        offset = 0
        for rows, columns in self.get_layer_shapes(len(self.reads), self.hidden, len(self.gain)):
            yield self.weights[offset : offset + rows * columns].reshape(rows, columns)
            offset += rows * columns

    def compute_features(self, columns: Mapping[str, Floats]) -> Floats:
        """Return the inputs of the output layer as [sample, feature]. The last feature is 1."""
        standardised = (
            np.column_stack([columns[n] for n in self.reads]) - self.centre
        ) / self.spread
        features = [standardised]
        for layer in list(self.iterate_layers())[:-1]:
            features.append(np.tanh(features[-1] @ layer[:, :-1].T + layer[:, -1]))
        return np.column_stack([*features, np.ones(len(standardised))])


@dataclass(frozen=True, kw_only=True, eq=False)
class Function:
    """A function with named outputs. The outputs of ``network`` are added to the first rows."""

    rows: Mapping[str, Row] = field(default_factory=dict)
    network: Network | None = None

    @property
    def reads(self) -> set[str]:
        names = set(self.network.reads if self.network else ())
        return names.union(*(row.reads for row in self.rows.values()))


def evaluate_rbf(distance: Any) -> Any:
    """Evaluate the radial basis function, elementwise, at a scaled ``distance``.

    It is a mixture of Matérn 3/2 kernels of all length scales, and needs no exponential.
    """
    return 1 - (distance / (1 + distance)) ** 2


def format_start_name(name: str) -> str:
    """Return the variable name of a parameter that sets the start value of the signal ``name``."""
    return f"start({name})"


def build_constant_row(value: float) -> Row:
    """Return a row that evaluates to ``value``."""
    return Row(terms=(((), float(value)),) if value else ())


def evaluate_term(term: Term, columns: Mapping[str, Any], backend: ModuleType = np) -> Any:
    """Evaluate ``term`` elementwise with NumPy or torch. ``columns`` includes ``time``."""
    if isinstance(term, Number):
        return backend.full_like(columns["time"], term.value)
    if isinstance(term, Signal):
        return columns[term.name]
    assert isinstance(term, Operation)
    function = getattr(backend, _BACKEND_FUNCTIONS.get(term.operator, term.operator))
    return function(*(evaluate_term(operand, columns, backend) for operand in term.operands))


def evaluate_monomial(monomial: Monomial, columns: Mapping[str, Floats]) -> Floats:
    """Return the elementwise product of the named ``columns``, which include ``time``."""
    result = np.ones_like(columns["time"])
    for name in monomial:
        result = result * columns[name]
    return result
