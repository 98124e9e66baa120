"""The simulation settings, and the plan that they resolve to for one model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fmus.internals.catalog import SignalCatalog
from fmus.internals.selection import select_internal_signals
from fmus.loading.model_types import CO_SIMULATION, MODEL_EXCHANGE, Fmu, Model
from fmus.loading.variables import Variable
from fmus.systems.system import System
from specs.errors import UsageError, prefix_errors
from specs.signals.declarations import Declaration
from specs.trace import Floats

MAX_TRACE_VALUES = 100_000_000
"""Samples times signals in one trace, without internal signals: 800 MB."""
MAX_SAMPLE_INTERVALS = 5_000_000
MAX_FIXED_STEPS = 10**10
_PERIODIC_VARIABILITIES = ("constant", "fixed", "tunable")


@dataclass(frozen=True)
class Settings:
    """The time grid, interface and recorded variables of a simulation. Times are in seconds."""

    stop_time: float
    sample_interval: float | None = None
    """By default a round number that gives about 10,000 samples."""
    interface: str = "auto"
    timeout: float = 600
    """Wall seconds without progress in simulated time."""
    record: tuple[str, ...] = ()
    """Variables to record in addition to the inputs and outputs."""
    internals: bool = False
    """Also record states, derivatives, local and discrete variables, and event indicators."""
    ignore: tuple[str, ...] = ()
    """Outputs to exclude, such as one that is always NaN."""

    def __post_init__(self) -> None:
        for name in ("stop_time", "sample_interval", "timeout"):
            value = getattr(self, name)
            if value is not None and not (
                0 < value < math.inf or (name == "timeout" and value > 0)
            ):
                raise UsageError(f"{name} is {value}, but must be a positive number of seconds.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """``Settings`` resolved against one model."""

    interface: str
    time: Floats
    """[sample] times in seconds, from 0 to the stop time."""
    step: float | None
    """The communication step in seconds, if co-simulation requires a fixed one. In a system, that
    of the co-simulation parts without a step of their own."""
    inputs: tuple[Variable, ...]
    observed: tuple[Variable, ...]
    """Outputs and recorded variables. A non-finite value in one of them stops the simulation."""
    internal: tuple[Variable, ...]
    """The internal signals that are not in ``observed``, the most relevant first."""
    states: tuple[str, ...]
    """The states that are columns, as are their derivatives. Empty without internal signals."""
    declarations: dict[str, Declaration] = field(repr=False)
    """Of each column but inputs and parameters. Empty without internal signals."""

    @property
    def columns(self) -> tuple[Variable, ...]:
        """The recorded variables, in the order of a sample buffer's columns."""
        return self.inputs + self.observed + self.internal

    @property
    def required_count(self) -> int:
        """The number of columns before the internal ones. Only they may affect a verdict."""
        return len(self.inputs) + len(self.observed)

    @property
    def internal_columns(self) -> range:
        return range(self.required_count, self.required_count + len(self.internal))

    @property
    def optional_names(self) -> set[str]:
        """The internal signals other than states and derivatives, which a trace may omit."""
        state_names = {name for state in self.states for name in (state, f"der({state})")}
        return {variable.name for variable in self.internal} - state_names


def make_plan(model: Model, settings: Settings) -> Plan:
    """Resolve ``settings`` for ``model``. Raises UsageError if the model does not support them."""
    interface = model.interfaces[0] if settings.interface == "auto" else settings.interface
    _validate_interface(model, interface)
    ignored = {model.get_variable(name).name for name in settings.ignore}
    outputs = [name for name in model.outputs if name not in ignored]
    used_names = {"time"}

    def allocate_columns(*names: str) -> tuple[Variable, ...]:
        new_names = [name for name in dict.fromkeys(names) if name not in used_names]
        used_names.update(new_names)
        return tuple(map(model.get_variable, new_names))

    inputs, observed = allocate_columns(*model.inputs), allocate_columns(*outputs, *settings.record)

    stop_time = settings.stop_time
    step = model.fixed_step if interface == CO_SIMULATION else None
    fixed_steps = []
    if isinstance(model, System) and interface != MODEL_EXCHANGE:
        fixed_steps = [size for part in model.parts if (size := part.get_fixed_step(interface))]
        step = model.step or min(fixed_steps, default=None)
    interval = settings.sample_interval or _compute_default_interval(stop_time, step)
    max_count = min(MAX_SAMPLE_INTERVALS, MAX_TRACE_VALUES // len(used_names))
    if stop_time / interval > max_count + 0.5:
        raise UsageError(
            f"sample_interval={interval:g} gives {stop_time / interval:.3g} samples, more than the "
            f"limit of {max_count:,} for {len(used_names)} signals. "
            f"Raise sample_interval to at least {stop_time / max(max_count, 1):.3g}."
        )
    if step and stop_time / (min_step := min([step, *fixed_steps])) > MAX_FIXED_STEPS:
        raise UsageError(
            f"stop_time={stop_time:g} takes {stop_time / min_step:.3g} steps of {min_step:g} s, "
            f"more than the limit of {MAX_FIXED_STEPS:,}. Reduce stop_time."
        )
    if interface == CO_SIMULATION and isinstance(model, Fmu) and not model.variable_step:
        step = step or interval
    if isinstance(model, System) and interface != MODEL_EXCHANGE:
        step = model.step or min([interval, *fixed_steps])
    elif step:
        _validate_step_multiple("sample_interval", interval, step, model)
        _validate_step_multiple("stop_time", stop_time, step, model)
    count = max(math.ceil(stop_time / interval - 1e-6), 1)
    internal: tuple[Variable, ...] = ()
    states: tuple[str, ...] = ()
    declarations = {}
    if settings.internals:
        catalog = SignalCatalog(model, interface, used_names)
        internal = select_internal_signals(catalog, settings.record, outputs, count + 1)
        used_names.update(variable.name for variable in internal)
        states = tuple(name for name in model.states if {name, f"der({name})"} <= used_names)
        declarations = {
            variable.name: catalog.create_declaration(variable.name)
            for variable in observed + internal
            if variable.name in catalog.signals
        }
    return Plan(
        interface=interface,
        time=np.append(np.arange(count) * float(interval), stop_time),
        step=step,
        inputs=inputs,
        observed=observed,
        internal=internal,
        states=states,
        declarations=declarations,
    )


def _validate_interface(model: Model, interface: str) -> None:
    if isinstance(model, System):
        for part in model.parts:
            with prefix_errors(f"part {part.name!r}"):
                _require_interface(part.model, part.select_interface(interface), part.interfaces)
                _validate_clocks(part.model, part.select_interface(interface))
    _require_interface(model, interface, model.interfaces)
    if isinstance(model, Fmu):
        _validate_clocks(model, interface)


def _require_interface(model: Model, interface: str, offered: tuple[str, ...]) -> None:
    if interface not in offered:
        raise UsageError(
            f"{model.name} does not offer the interface {interface!r}. "
            f"Use {' or '.join(map(repr, ('auto', *offered)))}."
        )


def _validate_clocks(model: Fmu, interface: str) -> None:
    """Raise UsageError for a clock that would never tick."""
    for clock in model.input_clocks:
        if clock.interval_variability not in _PERIODIC_VARIABILITIES:
            raise UsageError(
                f"{model.name} has the {clock.interval_variability} input clock {clock.name!r}, "
                "but only periodic clocks are driven. Export it with a periodic clock."
            )
    is_clocked = model.input_clocks or any(variable.clocks for variable in model.variables)
    if is_clocked and interface == CO_SIMULATION and not model.has_event_mode:
        raise UsageError(
            f"The clock {model.clocks[0].name!r} of {model.name} needs event mode, which its "
            "co-simulation lacks. Use model exchange, or export it with hasEventMode."
        )
    driven = {clock.reference for clock in model.input_clocks}
    for variable in map(model.get_variable, model.inputs):
        if variable.clocks and driven.isdisjoint(variable.clocks):
            raise UsageError(
                f"The input {variable.name!r} of {model.name} belongs to an output clock, and can "
                "only be set at the ticks of an input clock. Export it as an unclocked input."
            )
    # The "clocks" patch corrects this in an FMU that is built from a .mo file.
    if model.is_openmodelica and model.path.suffix.lower() != ".mo":
        for variable in model.variables:
            if variable.name.startswith("previous("):
                raise UsageError(
                    f"{model.name} has a clock (see {variable.name!r}), and OpenModelica's FMUs do "
                    "not announce every tick. Give the .mo file as the model."
                )


def list_model_warnings(model: Model, parameter_names: Iterable[str]) -> list[str]:
    """Return the warnings about simulating ``model`` with ``parameter_names`` set."""
    warnings = list(model.warnings) if isinstance(model, System) else []
    if model.default_start_time:
        warnings.append(
            f"The default experiment of {model.name} starts at {model.default_start_time:g} s, but "
            "simulations start at 0 s. Results differ if the model depends on absolute time."
        )
    for name in parameter_names:
        if name in model and (initial := model.get_variable(name).initial) in (
            "approx",
            "calculated",
        ):
            warnings.append(
                f'{name!r} has initial="{initial}": initialization computes it and takes a given '
                "value as a guess at most, so setting it may have no effect. Export the model with "
                "an exact start value (in Modelica, fixed = true)."
            )
    return warnings


def _compute_default_interval(stop_time: float, step: float | None) -> float:
    """Return about ``stop_time / 10_000``: 1, 2 or 5 times a power of ten, in steps if fixed."""
    target = stop_time / 10_000
    unit = step or 1.0
    exponent = math.floor(math.log10(target / unit))
    candidates = [float(f"{digit}e{exponent}") for digit in (1, 2, 5, 10)]
    nearest = min(candidates, key=lambda candidate: abs(math.log(candidate * unit / target)))
    return max(nearest, 1) * step if step else nearest


def _validate_step_multiple(name: str, duration: float, step: float, model: Model) -> None:
    step_count = max(round(duration / step), 1)
    if abs(duration / step - step_count) > 1e-6:
        raise UsageError(
            f"{name} is {duration:g} s, but {model.name} has a fixed step of {step:g} s. "
            f"Use a multiple, such as {step_count * step:.12g}."
        )
