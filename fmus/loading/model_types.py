"""The description of a model: its variables and its simulation interfaces."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fmus.loading.units import Unit
from fmus.loading.variables import Clock, Variable
from specs.errors import UsageError, suggest_names

MODEL_EXCHANGE = "model-exchange"
CO_SIMULATION = "co-simulation"


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """A model's description. A pickled copy can be simulated on a machine that lacks ``path``."""

    path: Path
    name: str
    identity: str
    """A hash that changes whenever the model does."""
    variables: tuple[Variable, ...] = field(repr=False)
    interfaces: tuple[str, ...]
    """The supported interfaces, in order of preference."""
    states: tuple[str, ...] = ()
    fixed_step: float | None = None
    """In seconds. If set, each co-simulation step must be an integer multiple of it."""
    default_start_time: float | None = None
    default_stop_time: float | None = None
    source_files: tuple[Path, ...] = field(default=(), repr=False)
    """The files, other than ``path``, on which the model's behaviour depends."""
    data_files: dict[str, str] = field(default_factory=dict, repr=False)
    """The digest of each file that the model reads at run time, by the path that it opens."""

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(v.name for v in self.variables if v.causality == "input")

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(v.name for v in self.variables if v.causality == "output")

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """Parameters, and the variables whose start value can be set."""
        return tuple(v.name for v in self.variables if v.is_settable)

    @cached_property
    def _variables_by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    def __contains__(self, name: str) -> bool:
        return name in self._variables_by_name

    def get_variable(self, name: str) -> Variable:
        """Return the variable ``name``. Raises UsageError if there is none."""
        if name not in self:
            raise self._create_unknown_name_error("variable", name, self._variables_by_name)
        return self._variables_by_name[name]

    def get_input(self, name: str) -> Variable:
        """Return the input ``name``. Raises UsageError if there is none."""
        if name not in self or self._variables_by_name[name].causality != "input":
            raise self._create_unknown_name_error("input", name, self.inputs)
        return self._variables_by_name[name]

    def get_parameter(self, name: str) -> Variable:
        """Return the variable ``name``. Raises UsageError unless it is in ``parameters``."""
        if name not in self or not self._variables_by_name[name].is_settable:
            raise self._create_unknown_name_error("parameter or start value", name, self.parameters)
        return self._variables_by_name[name]

    def _create_unknown_name_error(
        self, kind: str, name: str, known_names: Iterable[str]
    ) -> UsageError:
        existing = self._variables_by_name.get(name)
        remedy = (
            f"Its causality is {existing.causality}."
            if existing
            else suggest_names(name, known_names)
        )
        return UsageError(f"{self.name} has no {kind} {name!r}. {remedy}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Fmu(Model):
    """A model that an FMU archive implements. ``content`` is the archive's bytes."""

    file: Path
    """The ``.fmu`` file. For a Modelica source it is in the cache."""
    content: bytes = field(repr=False)
    version: int
    """The major version of FMI."""
    guid: str
    identifiers: dict[str, str]
    """The name of the shared library for each interface."""
    state_count: int
    indicator_count: int
    variable_step: bool
    once_per_process: bool
    error_categories: tuple[str, ...]
    """The log categories that must be enabled to get the error message of a failed call."""
    clocks: tuple[Clock, ...] = ()
    has_event_mode: bool = False
    """Whether its co-simulation offers FMI 3's event mode."""
    has_feedthrough: bool | None = None
    """Whether an output depends directly on an input. None if that is not declared."""
    output_dependencies: dict[str, frozenset[str]] = field(default_factory=dict, repr=False)
    """For each output that declares them, the inputs on which it depends directly."""
    dependencies: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """For each output, derivative and event indicator that declares them, all variables on which
    it depends directly. An array has one name, and a name need not be in ``variables``."""
    indicator_names: frozenset[str] = field(default=frozenset(), repr=False)
    """The variables or arrays that are event indicators, which only FMI 3 declares."""
    units: dict[str, Unit] = field(default_factory=dict, repr=False)
    """The definitions, by name."""
    non_numeric_types: dict[str, str] = field(default_factory=dict, repr=False)
    """The FMI type of each variable that ``variables`` omits because of its type."""
    is_openmodelica: bool = False

    @cached_property
    def input_clocks(self) -> tuple[Clock, ...]:
        return tuple(clock for clock in self.clocks if clock.causality == "input")

    @property
    def uses_event_mode(self) -> bool:
        """Whether co-simulation enters event mode, which only clocks require."""
        return bool(self.clocks) and self.has_event_mode

    @cached_property
    def fmpy_compatible(self) -> bool:
        """Whether FMPy's command line can reproduce our simulations of ``file``."""
        from fmus.loading.binaries import can_fmpy_load

        return not self.clocks and all(
            can_fmpy_load(self.content, self.version, identifier, interface == MODEL_EXCHANGE)
            for interface, identifier in self.identifiers.items()
        )
