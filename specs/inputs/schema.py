"""The schema of the [inputs], [parameters] and [assumptions] sections of a problem file."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    model_validator,
)

MAX_SEGMENTS = 10_000

type Positive = Annotated[FiniteFloat, Field(gt=0)]


def _expand_setting(entry: Any) -> Any:
    if isinstance(entry, int | float):
        return entry, entry
    if not isinstance(entry, list | tuple) or len(entry) != 2:
        raise ValueError("write a number, or a range to search such as [1, 5]")
    return entry


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    low, high = bounds
    if low > high:
        raise ValueError(f"the range is descending; write [{high:g}, {low:g}]")
    if not math.isfinite(high - low):
        raise ValueError(f"the width of [{low:g}, {high:g}] overflows; narrow the range")
    return bounds


type Setting[Number] = Annotated[
    tuple[Number, Number], BeforeValidator(_expand_setting), AfterValidator(_validate_range)
]
"""A range to search. A number stands for the range that holds only it."""


class Step(BaseModel):
    """Adds ``size`` from ``time`` on, in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    time: Setting[Annotated[FiniteFloat, Field(ge=0)]] = (0.0, 0.0)
    size: Setting[FiniteFloat]


class Transient(Step):
    """A pulse adds ``size`` for ``duration`` seconds. A ramp takes that long to reach ``size``."""

    duration: Setting[Positive]


class Sine(Step):
    """Starts at phase 0. ``size`` is the amplitude, and ``frequency`` is in hertz."""

    frequency: Setting[Positive]


def _define_optional_field() -> Any:
    """Omitted from dumps while unset, as the fingerprints of stored runs do not include it."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Parameter(BaseModel):
    """One entry of [parameters]: a fixed ``value``, a ``range`` or a set of ``values``."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    value: FiniteFloat | None = None
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    values: Annotated[tuple[FiniteFloat, ...], Field(min_length=1)] | None = None
    integer: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_fixed_value(cls, entry: Any) -> Any:
        if isinstance(entry, list | str):
            raise ValueError("write a number, true, false or a table such as { range = [0, 1] }")
        return {"value": entry} if isinstance(entry, int | float) else entry

    @model_validator(mode="after")
    def _validate_values(self) -> Self:
        sources = [key for key in ("value", "range", "values", "file") if hasattr(self, key)]
        source_count = sum(getattr(self, key) is not None for key in sources)
        if source_count > 1 or not (source_count or self.addend_key):
            raise ValueError(f"specify exactly one of {', '.join(sources)}")
        if self.range is not None:
            low, high = _validate_range(self.range)
            if self.integer and math.ceil(low) > math.floor(high):
                raise ValueError(f"no integer lies in [{low:g}, {high:g}]; widen the range")
        fixed_values = self.values or (self.value or 0.0,)
        if self.integer and not all(value.is_integer() for value in fixed_values):
            raise ValueError(f"this variable takes only integers, got {list(fixed_values)}")
        return self

    @property
    def is_searched(self) -> bool:
        """Whether the search chooses the value, not counting any addend."""
        return self.range is not None or self.values is not None

    @property
    def addend_key(self) -> str | None:
        """The key of ``ADDEND_SCHEMAS`` that is set, if any."""
        return next((key for key in ADDEND_SCHEMAS if getattr(self, key, None)), None)


class Input(Parameter):
    """One entry of [inputs]: as a parameter, but with a shape in time, or read from a ``file``.

    ``switch_times`` and ``min_hold`` are in seconds, and ``max_rate`` in the input's unit per
    second.
    """

    segments: Annotated[int, Field(ge=1, le=MAX_SEGMENTS)] | None = None
    shape: Literal["constant", "linear", "smooth"] = "constant"
    switch_times: tuple[Positive, ...] | Literal["searched"] | None = None
    min_hold: Positive | None = None
    max_rate: Positive | None = None
    file: str | None = None
    column: str | None = None
    step: Step | None = _define_optional_field()
    pulse: Transient | None = _define_optional_field()
    ramp: Transient | None = _define_optional_field()
    sine: Sine | None = _define_optional_field()
    disturbance: Input | None = _define_optional_field()

    @model_validator(mode="after")
    def _validate_addend(self) -> Self:
        if not (keys := [key for key in ADDEND_SCHEMAS if getattr(self, key)]):
            return self
        if len(keys) > 1:
            raise ValueError(f"an input takes {keys[0]} or {keys[1]}, not both; remove one")
        if self.segment_count > 1 or self.max_rate or (self.shape != "constant" and not self.file):
            raise ValueError(
                f"a {keys[0]} is added to a constant or to a file; remove segments, "
                "switch_times, shape and max_rate"
                + ", or move them into it"
                * bool(self.disturbance)
            )
        if disturbance := self.disturbance:
            if self.is_searched:
                raise ValueError("a disturbance is added to a value or a file; give one of these")
            if not disturbance.is_searched or disturbance.addend_key:
                raise ValueError("a disturbance has a range or values, and no addend of its own")
            if disturbance.shape == "smooth" and disturbance.switch_times == "searched":
                raise ValueError('a disturbance with searched times is "constant" or "linear"')
            if self.integer:
                Input.model_validate({**disturbance.model_dump(), "integer": True})
        elif self.integer and (self.ramp or self.sine):
            raise ValueError(f"this variable takes only integers, so it cannot follow a {keys[0]}")
        elif self.integer and any(size % 1 for size in getattr(self, keys[0]).size):
            raise ValueError(f"this variable takes only integers, so {keys[0]}.size needs them too")
        return self

    @model_validator(mode="after")
    def _validate_shape(self) -> Self:
        if not self.is_searched:
            for key in ("segments", "switch_times", "min_hold", "max_rate"):
                if getattr(self, key) is not None:
                    raise ValueError(f"{key} needs a range or values to search; remove it")
            if self.shape == "smooth":
                raise ValueError('a fixed signal has the shape "constant" or "linear"')
        if self.column is not None and self.file is None:
            raise ValueError("column needs a file to read from")
        if self.shape != "constant" and (self.integer or self.values is not None):
            raise ValueError(f'discrete values need shape "constant", got "{self.shape}"')
        if self.min_hold is not None and self.switch_times != "searched":
            raise ValueError('min_hold needs switch_times = "searched"')
        if isinstance(self.switch_times, tuple):
            if any(earlier >= later for earlier, later in pairwise(self.switch_times)):
                raise ValueError("switch_times must be strictly ascending")
            if self.segments not in (None, self.segment_count):
                raise ValueError(
                    f"these switch_times make {self.segment_count} segments; remove segments"
                )
            if self.segment_count > MAX_SEGMENTS:
                raise ValueError(f"an input has at most {MAX_SEGMENTS} segments; give fewer times")
        elif self.switch_times == "searched" and self.segment_count < 2:
            raise ValueError("searched switch_times need segments = 2 or more")
        return self

    @property
    def segment_count(self) -> int:
        """The number of segments, whether it is set by ``segments`` or by ``switch_times``."""
        if isinstance(self.switch_times, tuple):
            return len(self.switch_times) + 1
        return self.segments or 1


ADDEND_SCHEMAS: dict[str, type[BaseModel]] = {
    "step": Step,
    "pulse": Transient,
    "ramp": Transient,
    "sine": Sine,
    "disturbance": Input,
}
"""The keys of an input that add a signal to its ``value``, ``file``, ``range`` or ``values``."""

type Inputs = dict[str, Input]
type Parameters = dict[str, Parameter]
type Assumptions = dict[str, str]
