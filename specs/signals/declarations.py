"""What a model's description declares about a signal, as plain data."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Role(StrEnum):
    """The function of a signal in its model. The first role that applies is the signal's."""

    OUTPUT = auto()
    STATE = auto()
    """A continuous state ``x``. Its derivative is the signal ``der(x)``."""
    DERIVATIVE = auto()
    INDICATOR = auto()
    """An event indicator: the model has an event when it changes sign. It may be only 1 or -1."""
    DISCRETE = auto()
    """A local variable that changes only at events, such as a mode or a sampled state."""
    LOCAL = auto()


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The declared properties of one signal. Nothing verifies them, so any may be wrong."""

    role: Role
    dependencies: tuple[str, ...] | None = None
    """The signals and inputs that it reads, or None if undeclared. A state reads its derivative.

    Aliases and a system's connections are resolved to their sources, which need not be recorded.
    Parameters are omitted. FMI 2 does not declare dependencies on discrete variables.
    """
    is_discrete: bool = False
    """Whether it changes only at events. An output may, too."""
    unit: str = ""
    nominal: float | None = None
    """Its typical magnitude, which is positive."""
    minimum: float | None = None
    maximum: float | None = None
