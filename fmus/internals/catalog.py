"""Derives the role and the dependencies of each signal from a model's description."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache

from fmus.loading.model_types import MODEL_EXCHANGE, Fmu, Model
from fmus.loading.variables import Address, Variable
from fmus.systems.builder import is_constant
from fmus.systems.system import System
from specs.signals.declarations import Declaration, Role

INDICATOR = "indicator"
"""The causality of an FMI 2 event indicator, which is not a variable of the FMU. Its address has
the index of its part as ``reference``, and its index in that part as ``index``."""
MAX_DEPENDENCY_COUNT = 1000
"""A longer list counts as undeclared, so that arrays cannot expand quadratically."""
_UNDEFINED_REFERENCE = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Signal:
    """A time-varying variable other than an input of the whole model."""

    variable: Variable
    role: Role
    dependencies: tuple[str, ...] | None
    part_index: int = 0
    local_name: str = ""
    """Its name within its part."""
    is_recordable: bool = False
    """Whether it is readable and is neither an output, an alias nor the target of a connection."""


class SignalCatalog:
    """The ``signals`` of ``model`` by name, in declaration order.

    Among aliases, one of ``observed_names`` is preferred as the source. Inconsistent declarations
    are ignored, so the constructor raises no UsageError.
    """

    def __init__(self, model: Model, interface: str, observed_names: Collection[str]) -> None:
        self.model = model
        self.signals: dict[str, Signal] = {}
        self.sources: dict[str, str] = {}
        """By alias or connected variable, the variable that determines its value."""
        self._observed_names = frozenset(observed_names)
        self._roles = {f"der({state})": Role.DERIVATIVE for state in model.states}
        self._roles |= dict.fromkeys(model.states, Role.STATE)
        if isinstance(model, Fmu):
            self._add_fmu(model, interface, 0, str)
        elif isinstance(model, System):
            for index, part in enumerate(model.parts):
                part_interface = part.select_interface(interface)
                self._add_fmu(part.model, part_interface, index, part.qualify_name)
            self.sources |= {c.target: c.source for c in model.connections}
        for variable in model.variables:  # Those of a function, and a system's connectors.
            if variable.name not in self.signals and self._is_signal(variable):
                role = self._get_role(variable)
                self.signals[variable.name] = Signal(
                    variable=variable, role=role, dependencies=None
                )
        for name, source in self.sources.items():
            if (signal := self.signals.get(name)) and signal.dependencies is None:
                self.signals[name] = replace(signal, dependencies=(source,), is_recordable=False)

    def create_declaration(self, name: str) -> Declaration:
        """Return the declaration of the signal ``name``."""
        signal = self.signals[name]
        variable, dependencies = signal.variable, signal.dependencies
        if dependencies is not None:
            sources = dict.fromkeys(map(self._resolve_source, dependencies))
            dependencies = tuple(
                source for source in sources if not is_constant(self.model.get_variable(source))
            )
        minimum, maximum = variable.minimum, variable.maximum
        if minimum is not None and maximum is not None and minimum > maximum:
            minimum = maximum = None
        return Declaration(
            role=signal.role,
            dependencies=dependencies,
            is_discrete=variable.is_discrete,
            unit=variable.unit,
            nominal=abs(variable.nominal or 0) or None,
            minimum=minimum,
            maximum=maximum,
        )

    def _resolve_source(self, name: str) -> str:
        visited_names = set()  # An output may be an alias of an input that it is connected to.
        while name in self.sources and name not in visited_names:
            visited_names.add(name)
            name = self.sources[name]
        return name

    def _is_signal(self, variable: Variable) -> bool:
        if variable.causality == "output" or variable.name in self._roles:
            return True
        return variable.causality not in ("input", "independent") and not is_constant(variable)

    def _get_role(self, variable: Variable) -> Role:
        if variable.causality == "output":
            return Role.OUTPUT
        return self._roles.get(variable.name, Role.DISCRETE if variable.is_discrete else Role.LOCAL)

    def _add_fmu(
        self, fmu: Fmu, interface: str, part_index: int, qualify_name: Callable[[str], str]
    ) -> None:
        names = {variable.name: qualify_name(variable.name) for variable in fmu.variables}
        elements: dict[str, list[str]] = {}
        for variable in fmu.variables:
            key = variable.array or variable.name
            elements.setdefault(key, []).append(names[variable.name])
            if key in fmu.indicator_names:
                self._roles.setdefault(names[variable.name], Role.INDICATOR)
        self._add_aliases(fmu, names)

        @cache
        def expand_dependencies(key: str) -> tuple[str, ...] | None:
            if (declared := fmu.dependencies.get(key)) is None:
                return None
            groups = [elements.get(name, ()) for name in declared]
            if sum(map(len, groups)) > MAX_DEPENDENCY_COUNT:
                return None
            return tuple(name for group in groups for name in group)

        for local_name, name in names.items():
            variable = self.model.get_variable(name)
            if not self._is_signal(variable):
                continue
            if self._roles.get(name) is Role.STATE:
                dependencies: tuple[str, ...] | None = (f"der({name})",)
            else:
                dependencies = expand_dependencies(fmu.get_variable(local_name).array or local_name)
            self.signals[name] = Signal(
                variable=variable,
                role=self._get_role(variable),
                dependencies=dependencies,
                part_index=part_index,
                local_name=local_name,
                is_recordable=variable.causality == "local"
                and name not in self.sources
                and 0 <= variable.address.reference < _UNDEFINED_REFERENCE,
            )
        if fmu.version == 2 and interface == MODEL_EXCHANGE:
            for signal in self._create_indicators(fmu, part_index, qualify_name):
                self.signals[signal.variable.name] = signal

    def _add_aliases(self, fmu: Fmu, names: dict[str, str]) -> None:
        """Map the variables that share an address to one. ``names`` has their qualified names."""

        def compute_rank(variable: Variable) -> tuple[bool, ...]:
            name = names[variable.name]
            role = self._roles.get(name)
            return (
                variable.causality == "input",
                role is Role.STATE,
                role is Role.DERIVATIVE,
                is_constant(variable),
                variable.causality == "output",
                name in self._observed_names,
                role is Role.INDICATOR,
                not variable.address.negated,
            )

        groups: dict[tuple[str, int, int], list[Variable]] = {}
        for variable in fmu.variables:
            address = variable.address
            key = address.storage, address.reference, address.index
            groups.setdefault(key, []).append(variable)
        for group in groups.values():
            source = max(group, key=compute_rank) if len(group) > 1 else group[0]
            for variable in group:
                name = names[variable.name]
                if variable is not source and self._roles.get(name) is not Role.STATE:
                    self.sources[name] = names[source.name]

    def _create_indicators(
        self, fmu: Fmu, part_index: int, qualify_name: Callable[[str], str]
    ) -> Iterator[Signal]:
        for index in range(fmu.indicator_count):
            local_name = f"event_indicator[{index + 1}]"
            while (name := qualify_name(local_name)) in self.model:
                local_name = f"_{local_name}"
            address = Address(reference=part_index, storage="Real", index=index)
            yield Signal(
                variable=Variable(name=name, causality=INDICATOR, address=address),
                role=Role.INDICATOR,
                dependencies=None,
                part_index=part_index,
                is_recordable=True,
            )
