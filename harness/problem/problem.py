"""A problem file together with its model, checked before any simulation."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fmus import plants
from fmus.model import MODEL_EXCHANGE, Fmu, Model, System
from fmus.protocol.input_table import build_input_table
from fmus.protocol.settings import Plan, Settings, list_model_warnings, make_plan
from harness.dataset.simulation_config import SimulationConfig
from harness.formatting import format_count, format_html_table
from harness.options import Observe
from harness.problem.problem_file import LOADING_KEYS, ProblemFile
from harness.problem.requirements import (
    collect_symbols,
    parse_requirements,
    validate_requirement_syntax,
)
from specs.errors import UsageError, format_unknown_name, prefix_errors
from specs.inputs.schema import Parameter
from specs.inputs.space import InputSpace
from specs.signals.declarations import Declaration
from specs.stl.analysis.vacuity import require_temporal_operator
from specs.stl.formula import Formula, require_falsifiable
from specs.stl.parser import parse_term
from specs.stl.symbols import ModelSymbols
from specs.trace import Floats
from surrogates import Structure


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Problem:
    """Self-contained: a pickled copy works on a machine that lacks the files."""

    name: str
    source: str | None
    """The PROBLEM argument of a command. None if the problem was created in Python."""
    file: ProblemFile
    model: Model
    space: InputSpace
    requirements: Mapping[str, Formula]
    """The requirements to falsify, which may be a subset of the file's."""
    symbols: ModelSymbols
    """What the model declares about the names in the requirements and assumptions."""
    file_signals: tuple[str, ...]
    """The signals that any requirement of the file names."""
    overrides: Mapping[str, float] = field(default_factory=dict)
    """The definitions whose values differ from those in the file ``source``."""

    @classmethod
    def load(cls, path: Path | str) -> Problem:
        """Read a problem file, or the bundled problem of that name."""
        bundled = None if Path(path).is_file() else plants.find_problem_file(Path(path).as_posix())
        location = bundled or Path(path)
        if not location.is_file():
            message = format_unknown_name(
                "problem file or bundled problem", str(path), plants.list_problem_names()
            )
            raise UsageError(message)
        if location.suffix.lower() in (".fmu", ".mo", ".ssp", ".ssd"):
            raise UsageError(f"{path} is a model. `fmu-falsify init` writes a problem file for it.")
        name = Path(path).as_posix()
        with prefix_errors(name):
            file = ProblemFile.read(location)
            validate_requirement_syntax(file)
            model = file.model.load_model(location.parent)
            source = name if bundled else str(location.absolute())
            return cls._create_validated(name, source, file, model, location.parent)

    @classmethod
    def of(cls, model: Model, **keys: Any) -> Problem:
        """A problem with no file. ``keys`` are a file's sections, and the keys of its [model]."""
        if loading_keys := sorted(keys.keys() & LOADING_KEYS - {"file"}):
            raise UsageError(f"Pass {loading_keys[0]} to load_model or load_system instead.")
        sections = {key: keys.pop(key) for key in ProblemFile.model_fields if key in keys}
        file = ProblemFile.of({**sections, "model": {"file": str(model.path), **keys}})
        return cls._create_validated(model.name, None, file, model, Path())

    @classmethod
    def _create_validated(
        cls,
        name: str,
        source: str | None,
        file: ProblemFile,
        model: Model,
        directory: Path,
    ) -> Problem:
        with prefix_errors("[inputs]"):
            variables = [model.get_input(key) for key in file.inputs]
        with prefix_errors("[parameters]"):
            variables += [model.get_parameter(key) for key in file.parameters]
        for key in file.definitions:
            if key in model:
                raise UsageError(f"[definitions] {key}: the model has such a variable. Rename it.")
        symbols = collect_symbols(model, file, file.assumptions.values())
        formulas = parse_requirements(file.requirements, file.definitions, symbols)
        for key, formula in formulas.items():
            with prefix_errors(f"[requirements] {key}"):
                for signal in sorted(formula.signals - {"time"}):
                    model.get_variable(signal)
                require_temporal_operator(formula, _select_constants(model, formula.signals))
            with prefix_errors("[requirements]"):
                require_falsifiable(key, formula, file.model.stop_time)
        with prefix_errors("[structure]"):
            _validate_structure(file.structure, model)
        with prefix_errors("[model]"):
            time = make_plan(model, _create_settings(file)).time
        space = InputSpace(
            file.inputs,
            file.parameters,
            file.assumptions,
            stop_time=file.model.stop_time,
            definitions=file.definitions,
            symbols=symbols,
            base_directory=directory,
            integer_names=[variable.name for variable in variables if variable.type != "real"],
            units={variable.name: variable.unit for variable in variables},
            sample_interval=float(time[1]),
        )
        file_signals = sorted(frozenset().union(*(f.signals for f in formulas.values())) - {"time"})
        problem = cls(
            name=name,
            source=source,
            file=file,
            model=model,
            space=space,
            requirements=formulas,
            symbols=symbols,
            file_signals=tuple(file_signals),
        )
        problem._validate_samples()
        return problem

    def _validate_samples(self) -> None:
        """Validate each requirement on the time grid, and three points against the model."""
        for name, formula in self.requirements.items():
            with prefix_errors(f"[requirements] {name}"):
                formula.create_monitor({**dict.fromkeys(formula.signals, 0.0), "time": self.time})
        for point in (np.zeros, np.ones, lambda size: np.linspace(0, 1, size)):
            stimulus = self.space.decode_point(
                self.space.project_point(point(self.space.dimension))
            )
            build_input_table(self.model, self._plan, stimulus)

    def __repr__(self) -> str:
        inputs = format_count(len(self.space.input_names), "input")
        requirements = format_count(len(self.requirements), "requirement")
        return f"<Problem {self.name!r}: {self.stop_time:g} s, {inputs}, {requirements}>"

    def _repr_html_(self) -> str:
        return format_html_table(repr(self)[1:-1], ("requirement", "formula"), self.texts.items())

    def select_requirements(
        self, requirements: Sequence[str] | None = None, observe: Observe | None = None
    ) -> Problem:
        """A copy with only ``requirements``, and with ``observe`` if that is not None."""
        requirements = [requirements] if isinstance(requirements, str) else requirements
        for name in requirements or ():
            if name not in self.requirements:
                raise UsageError(
                    f"{self.name}: {format_unknown_name('requirement', name, self.requirements)}"
                )
        if observe not in (None, *get_args(Observe.__value__)):
            raise UsageError(
                format_unknown_name("value of observe", str(observe), get_args(Observe.__value__))
            )
        section = self.file.model.model_copy(update={"observe": observe or self.observe})
        return replace(
            self,
            file=self.file.model_copy(update={"model": section}),
            requirements={n: self.requirements[n] for n in requirements or self.requirements},
        )

    def replace_definition(self, constant: str, value: float) -> Problem:
        """A copy in which the definition ``constant`` has ``value``."""
        definitions = {**self.file.definitions, constant: value}
        return replace(
            self,
            file=self.file.model_copy(update={"definitions": definitions}),
            requirements=parse_requirements(self.texts, definitions, self.symbols),
            overrides={**self.overrides, constant: value},
        )

    def replace_parameters(self, entries: Mapping[str, Parameter]) -> Problem:
        """A validated copy in which ``entries`` are added to [parameters], or replace its own."""
        file = self.file.model_copy(update={"parameters": {**self.file.parameters, **entries}})
        directory = Path(self.source or "").parent
        variant = self._create_validated(self.name, self.source, file, self.model, directory)
        return replace(variant, overrides=self.overrides).select_requirements([*self.requirements])

    def get_settings(self, internals: bool = False) -> Settings:
        """The simulator's settings. With ``internals``, it also records internal signals."""
        return replace(_create_settings(self.file), record=self.file_signals, internals=internals)

    def list_warnings(self) -> Iterator[str]:
        """Sentences on what a run does not check or cannot vary."""
        for name, formula in self.requirements.items():
            if formula.horizon > self.stop_time * (1 + 1e-12):
                extent = (
                    "past the end" if np.isinf(formula.horizon) else f"to {formula.horizon:g} s"
                )
                yield (
                    f"{name} looks ahead {extent}. What it asks after "
                    f"{self.stop_time:g} s, when simulations stop, is left unchecked."
                )
        if unset_inputs := [
            name for name in self.model.inputs if name not in self.space.input_names
        ]:
            listing = ", ".join(unset_inputs[:8]) + f" and {len(unset_inputs) - 8} more" * (
                len(unset_inputs) > 8
            )
            yield f"Inputs that are not under [inputs] keep their start values: {listing}."
        yield from list_model_warnings(self.model, self.space.parameter_names)
        if warning := getattr(self.model, "identity_warning", None):
            yield warning
        step = (
            self.simulation_config.sample_interval
            if self.simulation_config.interface == "function"
            else self._plan.step
        )
        if isinstance(self.model, System):  # Its parts have different steps, or stop at each knot.
            step = None
        for name, channel in self.space.channels.items():
            if (
                step
                and channel.entry.segment_count
                > len(self.time) * self.simulation_config.sample_interval / step
            ):
                yield (
                    f"{name} has {channel.entry.segment_count} segments, but the model reads it "
                    f"only every {step:g} s, so some searched values have no effect."
                )

    @property
    def texts(self) -> dict[str, str]:
        return {name: self.file.requirements[name] for name in self.requirements}

    @property
    def stop_time(self) -> float:
        return self.file.model.stop_time

    @property
    def observe(self) -> Observe:
        return self.file.model.observe

    @property
    def structure(self) -> Structure | None:
        return self.file.structure

    @property
    def time(self) -> Floats:
        """The sample times in seconds, as [sample]."""
        return self._plan.time

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.model.outputs if name not in self.file.model.ignore)

    @cached_property
    def requirement_signals(self) -> frozenset[str]:
        """The signals that the requirements to falsify name."""
        return frozenset().union(*(f.signals for f in self.requirements.values())) - {"time"}

    @property
    def input_files(self) -> list[Path]:
        """The files that loading the problem reads."""
        paths = [self.model.path, *self.model.source_files]
        if self.source is not None:
            directory = Path(self.source).parent
            paths += [directory / entry.file for entry in self.file.inputs.values() if entry.file]
            paths.append(Path(self.source))
        return paths

    @cached_property
    def constant_signals(self) -> frozenset[str]:
        """The parameters that the requirements to falsify name."""
        return _select_constants(self.model, self.requirement_signals)

    @cached_property
    def has_state_events(self) -> bool:
        model, interface = self.model, self.simulation_config.interface
        fmus = [model] if isinstance(model, Fmu) and interface == MODEL_EXCHANGE else []
        if isinstance(model, System):
            fmus = [p.model for p in model.parts if p.select_interface(interface) == MODEL_EXCHANGE]
        return any(fmu.state_count for fmu in fmus) and any(fmu.indicator_count for fmu in fmus)

    def get_start_value(self, name: str) -> float | None:
        """The value that the variable ``name`` has unless it is set, if the model declares one."""
        return self.model.get_variable(name).start if name in self.model else None

    @cached_property
    def named_locals(self) -> tuple[str, ...]:
        """The requirement signals that are neither inputs, outputs nor parameters that are set."""
        interface_names = {*self.space.input_names, *self.outputs}
        interface_names |= {
            n for n in self.space.names if self.model.get_variable(n).causality == "parameter"
        }
        return tuple(sorted(self.requirement_signals - interface_names))

    @cached_property
    def recorded_signals(self) -> tuple[str, ...]:
        """The signals that every record holds."""
        return tuple(dict.fromkeys((*self.space.input_names, *self.outputs, *self.file_signals)))

    @cached_property
    def declarations(self) -> Mapping[str, Declaration]:
        """What the model declares about each signal that ``observe`` permits a learner to see."""
        declarations = make_plan(self.model, self.get_settings(internals=True)).declarations
        if self.observe == "all":
            return declarations
        # Dependencies would reveal the states.
        return {name: replace(declarations[name], dependencies=None) for name in self.outputs}

    @cached_property
    def simulation_config(self) -> SimulationConfig:
        return SimulationConfig(
            name=self.model.name,
            hash=self.model.identity,
            stop_time=self.stop_time,
            sample_interval=float(self.time[1]),
            interface=self._plan.interface,
            ignored=self.file.model.ignore,
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that can change what a search finds. Stored runs and campaigns hold it."""
        file = self.file.model_dump_json(exclude={"requirements": True, "model": {*LOADING_KEYS}})
        digest = hashlib.sha256(
            f"({self.simulation_config.format_hash_text()}, {file!r}, {self.texts!r})".encode()
        )
        for waveform in self.space.base_waveforms.values():
            digest.update(waveform.times.tobytes() + waveform.values.tobytes())
        return digest.hexdigest()

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self.model, self.get_settings())


def _create_settings(file: ProblemFile) -> Settings:
    keys = {"stop_time", "sample_interval", "interface", "timeout", "ignore"}
    return Settings(**file.model.model_dump(include=keys))


def _select_constants(model: Model, signals: Iterable[str]) -> frozenset[str]:
    variables = (model.get_variable(name) for name in signals if name != "time")
    return frozenset(
        variable.name
        for variable in variables
        if variable.causality == "parameter" or variable.variability in ("constant", "fixed")
    )


def _validate_structure(structure: Structure | None, model: Model) -> None:
    if structure is not None:
        names = [n for part in structure.components for n in (*part.states, *(part.reads or ()))]
        for state, text in structure.known.items():
            names += [state, *parse_term(text).signals]
        for name in names:
            if name != "time":
                model.get_variable(name)
