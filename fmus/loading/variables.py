"""A model's variables, one for each scalar that can be read or set."""

from dataclasses import dataclass, field

import numpy as np

from specs.errors import UsageError
from specs.trace import Floats


@dataclass(frozen=True, kw_only=True)
class Address:
    """The location of a value in the arguments of the FMI get and set functions."""

    reference: int
    storage: str
    """The type in the names of those functions: ``Real``, ``Integer``, ``Float32``, ``UInt8``."""
    index: int = 0
    size: int = 1
    """An FMI 3 array has one reference for all of its ``size`` elements."""
    negated: bool = False


@dataclass(frozen=True, kw_only=True)
class Clock:
    """An FMI 3 clock."""

    name: str
    reference: int
    causality: str
    interval_variability: str
    """``constant``, ``fixed``, ``tunable``, ``changing``, ``countdown`` or ``triggered``."""
    interval: float | None
    shift: float


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A numeric scalar variable, or one element of an FMI 3 array."""

    name: str
    causality: str
    """``input``, ``output``, ``parameter``, ``local`` or another FMI causality."""
    type: str = "real"
    """``real``, ``integer``, ``boolean`` or ``enumeration``."""
    variability: str = "continuous"
    unit: str = ""
    minimum: float | None = None
    maximum: float | None = None
    nominal: float | None = field(default=None, repr=False)
    start: float | None = None
    initial: str = field(default="", repr=False)
    """``exact``, ``approx`` (``start`` is a guess) or ``calculated``. Empty if not declared."""
    description: str = ""
    items: tuple[tuple[str, int], ...] = ()
    """The names and values of an enumeration."""
    address: Address = Address(reference=0, storage="Real")
    start_value_name: str = ""
    """The variable through which other tools set its start value, if that is a different one."""
    array: str = ""
    """The FMI 3 array of which it is an element."""
    clocks: tuple[int, ...] = field(default=(), repr=False)
    """The value references of the FMI 3 clocks at whose ticks it changes."""

    @property
    def is_discrete(self) -> bool:
        """Whether it changes only at events."""
        return self.variability == "discrete" or self.type != "real"

    @property
    def is_settable(self) -> bool:
        """Whether it can be given as a parameter or a start value."""
        if self.causality == "parameter":
            return self.variability != "constant"
        has_start = self.start is not None and self.variability != "constant"
        return has_start and self.causality in ("local", "output")


def validate_values(variable: Variable, values: Floats) -> None:
    """Raise UsageError unless the type of ``variable`` permits all ``values``."""
    valid, expected = np.isfinite(values), "finite numbers"
    if variable.type == "boolean":
        valid, expected = (values == 0) | (values == 1), "0 and 1"
    elif variable.items:
        valid = np.isin(values, [value for _, value in variable.items])
        expected = ", ".join(f"{value} ({name})" for name, value in variable.items)
    elif variable.type != "real":
        storage = variable.address.storage
        limits = np.iinfo(storage.lower() if storage[-1].isdigit() else "int32")
        valid &= (values == np.round(values)) & (values >= limits.min) & (values <= limits.max)
        expected = f"integers from {limits.min} to {limits.max}"
    if not valid.all():
        raise UsageError(f"{variable.name!r} cannot be {values[~valid][0]:g}: it takes {expected}.")
