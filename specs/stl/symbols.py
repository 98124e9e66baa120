"""What a model declares about the names in a requirement."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ModelSymbols:
    """Need only cover the names that the requirements use. Journals store the fields."""

    variables: tuple[str, ...] = ()
    """The model's variables. ``der(x)`` is a difference unless it is among them."""
    parameters: dict[str, float] = field(default_factory=dict)
    """The values of fixed parameters, which may stand in a window or a table."""
    enumerations: dict[str, dict[str, int]] = field(default_factory=dict)
    """By signal, the names and values of its items."""
    discrete_signals: tuple[str, ...] = ()
    """Those that keep their value until the next sample."""
