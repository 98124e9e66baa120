"""A hybrid automaton as plain data: a product of components that read each other's variables.

A variable is a state, an input or parameter, a readout, or ``time``.
Field names are the keys of stored automata.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from surrogates.automaton.functions import Function


@dataclass(frozen=True, kw_only=True, eq=False)
class Mode:
    """A discrete state of a component, with its continuous dynamics."""

    name: str
    flow: Function = field(default_factory=Function)
    """The derivative of each of the component's states."""
    readout: Function = field(default_factory=Function)
    """Algebraic outputs. Each may read those before it, unless ``network`` adds to them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Edge:
    """A transition between two modes of a component, identified by their indices."""

    source: int
    target: int
    guard: Function
    """Holds where none of its values is negative. Values are scaled to a typical size of 1."""
    reset: Function = field(default_factory=Function)
    """New values of some of the component's states."""
    delay: float = 0.0
    """Seconds for which the guard must hold before the edge is taken."""
    period: float = 0.0
    """If not 0, the edge is taken only at multiples of this many seconds."""
    slack: float = 0.0
    """The guard's uncertainty: its typical distance from 0 when the plant switches."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Component:
    """One factor of the automaton, with its own states and modes. It starts in mode 0."""

    name: str
    initial: Function = field(default_factory=Function)
    """The states, and their start values as functions of inputs and parameters."""
    modes: tuple[Mode, ...]
    edges: tuple[Edge, ...] = ()
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By state, the lower and upper bound at which it saturates."""

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self.initial.rows)

    @property
    def readouts(self) -> tuple[str, ...]:
        return tuple(self.modes[0].readout.rows)


@dataclass(frozen=True, kw_only=True, eq=False)
class AutomatonDefinition:
    """The stored fields of an ``Automaton``. Values are in the plant's units."""

    inputs: tuple[str, ...]
    """Inputs and parameters."""
    components: tuple[Component, ...]
    step: float
    """The maximum integration step of a rollout, in seconds."""
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By variable, its minimum and maximum in the training data."""
    errors: Mapping[str, float] = field(default_factory=dict)
    """By signal, the rollout's RMS error on held-out data, relative to the signal's scale."""

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(name for component in self.components for name in component.states)

    @property
    def readouts(self) -> tuple[str, ...]:
        return tuple(name for component in self.components for name in component.readouts)
