"""The ask/tell interface between the search loop, which owns the budget, and a strategy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from specs.inputs.space import InputSpace
    from specs.signals.declarations import Declaration
    from specs.stimulus import Stimulus
    from specs.stl.formula import Formula
    from specs.trace import Floats, Trace


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """The input space, the sample ``time`` [sample] in seconds, and the requirements by name."""

    space: InputSpace
    time: Floats
    requirements: Mapping[str, Formula]
    declarations: Mapping[str, Declaration] = field(default_factory=dict)
    """By observable signal other than an input. A trace may lack some of these signals."""

    def unbind_derivatives(self) -> Task:
        """Return the task with each ``der(x)`` as a difference, which needs only the signal."""
        formulas = {name: f.bind_derivatives(()) for name, f in self.requirements.items()}
        return replace(self, requirements=formulas)


@dataclass(frozen=True, kw_only=True, eq=False)
class Proposal:
    """An admissible ``point`` [dimension] of the input space, and the reason to simulate it."""

    point: Floats
    reason: str = ""
    predicted: Mapping[str, float] = field(default_factory=dict)
    """The robustness that a surrogate predicts, by requirement."""
    needs_internals: bool = True
    """False if the outputs and the requirements' signals suffice, which are faster to record."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """A new simulation, a stored one or an imported log."""

    stimulus: Stimulus
    point: Floats | None
    """None for a stimulus outside the current input space, which is only training data."""
    trace: Trace | None
    """Only the observed signals. May be truncated, or None, if ``failed``."""
    robustness: Mapping[str, float]
    failed: bool = False
    margins: Mapping[str, float] = field(default_factory=dict)
    """By requirement, the robustness if premises are Boolean. A premise cannot cap it."""
    proposal: Proposal | None = None
    """None for a stored simulation, a log or the replay of an earlier counterexample."""
    seconds: float = 0.0
    """The wall time of a new simulation."""


class Strategy(Protocol):
    """Chooses the inputs to simulate."""

    def ask(self, unresolved: Sequence[str], count: int) -> list[Proposal]:
        """Return up to ``count`` points not yet proposed or told; none if the space is exhausted.

        ``unresolved`` names the requirements that are still to be falsified.
        """

    def tell(self, observation: Observation) -> None:
        """Record ``observation``. Must be fast: defer any learning to ``ask``."""
