"""The schema of a problem file. docs/problem-file.md explains every key."""

import re
import tomllib
from io import StringIO
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from fmus.model import Model, PartFile, Source, load_model, load_system
from harness.options import Observe
from specs.errors import UsageError, format_unknown_name, prefix_errors
from specs.inputs.schema import (
    ADDEND_SCHEMAS,
    Assumptions,
    Input,
    Inputs,
    Parameter,
    Parameters,
    Positive,
)
from specs.io.encoding import read_text
from surrogates import Structure
from surrogates.structure import ComponentStructure

MAX_BYTES = 16 * 2**20
PLACEHOLDER = "FILL IN"
"""Written by ``init`` for a value that the model does not declare."""
_PLACEHOLDER_MESSAGE = f'replace "{PLACEHOLDER}" with your own value.'

Seconds = Annotated[Positive, Field(strict=True)]


LOADING_KEYS = frozenset({"file", "parts", "connections", "libraries", "step"})
"""The keys of [model] whose effect the loaded model's identity covers."""


class PartEntry(BaseModel):
    """An entry of [model.parts]. A string stands for its ``file``."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    file: str
    class_name: str | None = Field(default=None, alias="class")
    interface: Literal["model-exchange", "co-simulation"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_string(cls, entry: Any) -> Any:
        return entry if isinstance(entry, dict) else {"file": entry}


class ConnectionEntry(BaseModel):
    """An entry of [model.connections]. A string stands for its ``source``."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str
    factor: Annotated[FiniteFloat, Field(strict=True)] = 1
    offset: Annotated[FiniteFloat, Field(strict=True)] = 0
    convert_units: Annotated[bool, Field(strict=True)] = True

    @model_validator(mode="before")
    @classmethod
    def _expand_string(cls, entry: Any) -> Any:
        return entry if isinstance(entry, dict) else {"source": entry}


class ModelSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    file: str | None = None
    parts: dict[str, PartEntry] = {}
    connections: dict[str, ConnectionEntry] = {}
    libraries: tuple[str, ...] = ()
    step: Seconds | None = None
    class_name: str | None = Field(default=None, alias="class")
    stop_time: Seconds
    sample_interval: Seconds | None = None
    observe: Observe = "all"
    interface: Literal["auto", "model-exchange", "co-simulation"] = "auto"
    timeout: Seconds = 600
    ignore: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _require_one_model(self) -> Self:
        if self.file is None and not self.parts:
            raise ValueError("file is missing. Add it, or list a system's files in [model.parts]")
        if self.file is not None and (self.parts or self.connections):
            raise ValueError("parts and connections replace file. List every file in [model.parts]")
        if self.parts and self.class_name:
            raise ValueError(
                'class belongs to a part, as in name = { file = "...", class = "..." }'
            )
        return self

    def list_files(self, directory: Path) -> list[Path]:
        """Return the path of the model, or of each part, given the problem file's directory."""
        names = [entry.file for entry in self.parts.values()] if self.file is None else [self.file]
        return [directory / name for name in names]

    def load_model(self, directory: Path) -> Model:
        """Load the model, whose paths are relative to ``directory``. Raises ``UsageError``."""
        libraries = [directory / library for library in self.libraries]
        if self.file is not None:
            with prefix_errors("[model] file"):
                path = directory / self.file
                return load_model(path, self.class_name, libraries=libraries, step=self.step)
        parts = {
            name: PartFile(directory / entry.file, entry.class_name, entry.interface)
            for name, entry in self.parts.items()
        }
        connections = {
            target: Source(entry.source, entry.factor, entry.offset, entry.convert_units)
            for target, entry in self.connections.items()
        }
        with prefix_errors("[model]"):
            return load_system(parts, connections, libraries=libraries, step=self.step)


class ProblemFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: ModelSection
    inputs: Inputs = {}
    parameters: Parameters = {}
    assumptions: Assumptions = {}
    definitions: dict[str, Annotated[FiniteFloat, Field(strict=True)] | str] = {}
    requirements: dict[str, str] = {}
    structure: Structure | None = None

    @classmethod
    def read(cls, path: Path) -> ProblemFile:
        """Parse and validate the TOML file ``path``. Raises ``UsageError``."""
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"A problem file holds at most {MAX_BYTES >> 20} MB of TOML.")
        text = StringIO(read_text(path), newline=None).read()
        try:
            sections = tomllib.loads(text)
        except RecursionError:
            raise UsageError("Its tables and lists are nested too deeply.") from None
        except tomllib.TOMLDecodeError as error:
            if "\\" in str(error) or "hex value" in str(error):
                raise UsageError(f"{error}. Put a path with \\ in 'single quotes'.") from None
            line = text.split("\n")[error.lineno - 1]
            if "overwrite" in error.msg and (key := re.match(r"\s*([^=\[]+?)\s*=", line)):
                raise UsageError(
                    f"Invalid TOML: {key[1]} is given twice (at line {error.lineno}). "
                    "A key has one value, and an input has one source."
                ) from None
            raise UsageError(f"Invalid TOML: {error}.") from None
        return cls.of(sections)

    @classmethod
    def of(cls, sections: dict[str, Any]) -> ProblemFile:
        try:
            return cls.model_validate(sections)
        except ValidationError as error:
            # A misspelt key is also reported as a missing one; the misspelling is the cause.
            first_error = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
            raise UsageError(_format_validation_error(dict(first_error), sections)) from None


def _format_validation_error(error: dict[str, Any], sections: dict[str, Any]) -> str:
    section, *keys = error["loc"]
    # Pydantic also names the members of a union that it tried.
    keys = [k for k in keys if isinstance(k, str) and not k.startswith(("tuple[", "literal["))]
    if section == "definitions" and keys:
        return f"[definitions] {keys[0]}: give a number, or a formula in quotes."
    value, last_key = error["input"], keys[-1] if keys else section
    location, parent_location = (
        _format_location(section, keys),
        _format_location(section, keys[:-1]),
    )
    if value == PLACEHOLDER:
        return f"{location}: {_PLACEHOLDER_MESSAGE}"
    if last_key == "range" and error["type"] in ("missing", "too_long", "tuple_type"):
        return f"{location}: give two numbers, as in range = [0, 1]."
    if error["type"] == "missing":
        return (
            f"{parent_location}: {last_key} is missing. Add it."
            if keys
            else f"{location} is missing. Add it."
        )
    if error["type"] != "extra_forbidden":
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        value_text = "" if isinstance(value, dict) or "ctx" in error else f", not {value!r:.60}"
        return f"{location}: {cause.rstrip('.')}{value_text}."
    if not keys:
        return format_unknown_name("section", section, ProblemFile.model_fields)
    schemas: dict[str, type[BaseModel]] = {
        "model": ModelSection,
        "inputs": Input,
        "parameters": Parameter,
        "structure": Structure if len(keys) == 1 else ComponentStructure,
    }
    schema, table = schemas[section], sections[section]
    if section == "model" and len(keys) > 1:
        schema = PartEntry if keys[0] == "parts" else ConnectionEntry
        table, keys = table[keys[0]], keys[1:]
    is_addend = section == "inputs" and len(keys) > 2
    schema = ADDEND_SCHEMAS[keys[-2]] if is_addend else schema
    known_keys = [field.alias or name for name, field in schema.model_fields.items()]
    message = f"{parent_location}: {format_unknown_name('key', last_key, known_keys)}"
    has_free_name = schema in (Input, Parameter, ConnectionEntry) and not is_addend
    if has_free_name and not table[keys[0]].keys() & known_keys:
        message += f' Put a name with dots in quotes: "{".".join(keys)}".'
    return message


def _format_location(section: str, keys: list[str]) -> str:
    return f"[{section}] {'.'.join(keys)}".rstrip()
