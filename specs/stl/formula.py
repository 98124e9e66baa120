"""A requirement: a syntax tree that can be evaluated on traces."""

import math
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import ArrayLike

from specs.errors import UsageError
from specs.stl.monitor import Judgement, Monitor
from specs.stl.program import Program
from specs.stl.syntax_tree import FormulaNode, Shift, compute_min_duration, split_conjuncts
from specs.stl.temporal_terms.nodes import Aggregate, BackwardDifference, TimeShift, ValueAt
from specs.stl.terms import Signal, Term, Window
from specs.stl.windows import STRICT

_DERIVATIVE = re.compile(r"der\((.+)\)", re.DOTALL)


@dataclass(frozen=True)
class Formula:
    """An STL formula, as ``specs.parse`` returns it. Prints as text that parses back to it."""

    root: FormulaNode

    def __str__(self) -> str:
        return str(self.root)

    @property
    def signals(self) -> frozenset[str]:
        """The names of the signals in the formula, including "time" if it is used."""
        return self.root.signals

    @cached_property
    def is_grid_dependent(self) -> bool:
        """Whether it depends on which instants are samples, as ``next`` and ``count`` do."""
        return any(node.is_sample_based for node in self.root.iterate_subtree())

    @property
    def windows(self) -> list[Window]:
        """The windows of all temporal operators and terms, in pre-order."""
        return self.root.windows

    @property
    def horizon(self) -> float:
        """The lookahead in seconds; infinite if it exceeds every stop time."""
        return self.root.horizon

    @property
    def required_end_time(self) -> float:
        """The time up to which a trace that starts at 0 is read; infinite for all of it."""
        return math.inf if self.is_grid_dependent else max(self.horizon, self.root.min_end_time)

    @property
    def needs_every_sample(self) -> bool:
        """Whether it counts samples other than edges, so that a coarser grid changes its scale."""
        return any(
            isinstance(node, Aggregate)
            and node.operator == "count"
            and not any(isinstance(subnode, Shift) for subnode in node.iterate_subtree())
            for node in self.root.iterate_subtree()
        )

    @property
    def interpolates_samples(self) -> bool:
        """Whether it reads between samples, so that it matters which signals are discrete."""
        return any(
            isinstance(node, TimeShift | ValueAt)
            or (isinstance(node, Aggregate) and node.operator in ("integral", "mean"))
            for node in self.root.iterate_subtree()
        )

    def bind_derivatives(self, available_signals: Container[str]) -> Formula:
        """Return a formula in which each ``der(x)`` that is not available is a difference."""

        def bind_signal(signal: Signal) -> Term:
            if signal.name in available_signals or not (
                match := _DERIVATIVE.fullmatch(signal.name)
            ):
                return signal
            return BackwardDifference(bind_signal(Signal(match[1])))

        if all(
            name in available_signals or not _DERIVATIVE.fullmatch(name) for name in self.signals
        ):
            return self
        return Formula(self.root.map_signals(bind_signal))

    def create_monitor(
        self,
        trace: Mapping[str, ArrayLike],
        stop_time: float | None = None,
        *,
        boolean_premises: bool = False,
        window_policy: int = STRICT,
    ) -> Monitor:
        """Return a monitor on ``trace``. The arguments are as for ``Monitor`` and ``Program``."""
        formula = self.bind_derivatives(trace.keys())
        if boolean_premises not in formula._programs:
            names = sorted(formula.signals - {"time"})
            program = Program(formula.root, names, boolean_premises=boolean_premises)
            formula._programs[boolean_premises] = program
        return Monitor(formula._programs[boolean_premises], trace, stop_time, window_policy)

    @cached_property
    def _programs(self) -> dict[bool, Program]:
        return {}

    def robustness(self, trace: Mapping[str, ArrayLike], stop_time: float | None = None) -> float:
        """Return the margin at the first sample, in the signals' units: negative if violated.

        The arguments are as for ``judge``.
        """
        return self.create_monitor(trace, stop_time).compute_robustness()

    def judge(self, trace: Mapping[str, ArrayLike], stop_time: float | None = None) -> Judgement:
        """Return the verdict and robustness at the first sample of ``trace``.

        ``trace`` maps "time", in seconds, and each signal to [sample]. ``stop_time`` ends unbounded
        windows, and defaults to the last time. The verdict is inconclusive if it depends on samples
        after the trace. Raises ``UsageError`` for an invalid trace.
        """
        return self.create_monitor(trace, stop_time).compute_judgement()

    def list_conjuncts(self) -> list[Formula]:
        """Return distinct formulas whose conjunction is equivalent to this one."""
        return list(map(Formula, dict.fromkeys(split_conjuncts(self.root))))


def require_falsifiable(name: str, formula: Formula, stop_time: float) -> None:
    """Raise ``UsageError`` if no simulation of ``stop_time`` seconds can violate ``formula``."""
    min_stop_time = compute_min_duration(formula.root, False)
    instants = (node.time for node in formula.root.iterate_subtree() if isinstance(node, ValueAt))
    min_stop_time = max([min_stop_time, *instants])
    if min_stop_time == math.inf:
        raise UsageError(
            f"{name} cannot be violated by a simulation of any length. If an unbounded operator "
            "contains a bounded one, give the outer operator a window that ends earlier."
        )
    if min_stop_time > stop_time * (1 + 1e-12):
        raise UsageError(
            f"{name} cannot be violated before {min_stop_time:g} s, but simulations stop at "
            f"{stop_time:g} s. Set stop_time to at least {min_stop_time:g}, or shorten its windows."
        )
