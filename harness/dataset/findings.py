"""The parts of journal entries that support a verdict. Field names are stored keys."""

from pydantic import BaseModel, ConfigDict


class _Finding(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class SearchEvidence(_Finding):
    """How thoroughly a requirement that was not falsified has been tested."""

    closest_simulation: int
    """The number of the closest simulation; 0 if it is a stored one."""
    closest_input: str
    """The path of its input as a CSV file."""
    is_still_falling: bool | None
    """Whether the margin fell in the last third of the simulations. None if they were too few."""
    premise_counts: dict[str, int] = {}
    """By premise, in how many of the ``Coverage.record_count`` simulations it held."""
    prediction_error: float | None = None
    """The median absolute error of the robustness that automata predicted last."""


class ModeCoverage(_Finding):
    """The modes and edges of one discrete signal of the FMU, or of one learned component."""

    name: str
    is_learned: bool
    visited_modes: list[str]
    unvisited_modes: list[str]
    visited_edges: list[str]
    unvisited_edges: list[str]
    """Empty for a signal, as an FMU does not declare its edges."""


class Cause(_Finding):
    """A stretch of an input, or a parameter, that a violation needs."""

    name: str
    setting: str = ""
    """For a step, pulse, ramp or sine, the key of the setting. "disturbance" for one of those."""
    start: float | None = None
    end: float | None = None
    """In seconds. None for a parameter."""
    low: float
    high: float
    """The extremes of its values in the counterexample."""
    reference: float
    margin_without: float | None = None
    """The FMU's margin with only this cause at ``reference``. inf if no premise holds then.

    None if that was not simulated, or failed.
    """


class ModePath(_Finding):
    """The last ``modes`` before a violation, each with its start in ``times``, in seconds."""

    name: str
    is_learned: bool
    times: list[float]
    modes: list[str]


class ViolationCauses(_Finding):
    """The FMU violates the requirement with ``needed`` kept and all else at its reference."""

    original_record: str
    """Of the counterexample that was explained."""
    needed: list[Cause]
    references: dict[str, float]
    """By variable, or "input.setting", the constant that replaces what is not needed."""
    modes: list[ModePath]
    is_complete: bool
    """Whether the FMU has confirmed that each of ``needed`` is necessary."""
