"""The commented problem file that ``init`` writes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from fmus.loading.variables import Variable
from fmus.model import Model, System
from fmus.protocol.settings import list_model_warnings
from fmus.systems.system import MIXED
from harness.formatting import collapse_whitespace, replace_control_characters
from harness.problem.problem_file import PLACEHOLDER
from specs.stl.terms import Signal

MAX_LISTED_VARIABLES = 40
_FILL_IN = json.dumps(PLACEHOLDER)
_UNBOUNDED = 1e30
"""Exporters write the limits of the number type where the modeller declared none."""


def format_problem_template(
    model: Model,
    files: str | Mapping[str, str],
    class_name: str | None = None,
    libraries: Sequence[str] = (),
    proposals: Mapping[str, Sequence[str]] = {},
) -> str:
    """The TOML text for ``model``, with a placeholder for each value that it does not declare.

    ``files`` is the model's file, or the file of each part. ``proposals`` has the candidate
    sources of inputs, and ``model`` must have the connections of those with only one.
    """
    lines = [*_generate_model_lines(model, files, class_name, libraries)]
    if not isinstance(files, str):
        lines += _generate_system_lines(files, proposals)
    lines += _generate_variable_lines(model)
    return "\n".join(map(replace_control_characters, lines)) + "\n"


def _generate_model_lines(
    model: Model, files: str | Mapping[str, str], class_name: str | None, libraries: Sequence[str]
) -> Iterator[str]:
    model_name = collapse_whitespace(model.name)
    yield f"# A problem for {model_name}. Replace every {_FILL_IN} with your own value."
    yield "\n[model]"
    if isinstance(files, str):
        yield f"file = {_quote_string(files)}"
    if libraries:
        yield f"libraries = [{', '.join(map(_quote_string, libraries))}]"
    if class_name:
        yield f"class = {_quote_string(class_name)}"
    yield f"stop_time = {model.default_stop_time or _FILL_IN}  # seconds: check that it suffices"
    yield from (f"# {collapse_whitespace(warning)}" for warning in list_model_warnings(model, ()))
    step = f"; a multiple of {model.fixed_step:g}" if model.fixed_step else ""
    yield f"# sample_interval = ...  # seconds{step}. Default: about 10,000 samples"
    yield '# observe = "outputs"  # keeps states and events from the learner'
    if interfaces := [name for name in model.interfaces if name != MIXED]:
        yield f'# interface = "{interfaces[-1]}"  # offered: {", ".join(interfaces)}'
    if isinstance(model, System):
        yield f"# step = {model.step or '...'}  # seconds between the exchanges of co-simulation"


def _generate_system_lines(
    files: Mapping[str, str], proposals: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    yield "\n[model.parts]"
    yield from (f"{_format_key(name)} = {_quote_string(file)}" for name, file in files.items())
    yield "\n[model.connections]  # Proposed where names match: check them."
    yield '# "part.input" = "part.output" adds one. Then remove that input from [inputs].'
    for target, sources in proposals.items():
        entry = f"{_quote_string(target)} = {' or '.join(map(_quote_string, sources))}"
        yield entry if len(sources) == 1 else f"# {entry}"


def _generate_variable_lines(model: Model) -> Iterator[str]:
    yield "\n[inputs]  # Each is searched as equal, constant segments. `name = 1.5` fixes one."
    for variable in map(model.get_variable, model.inputs):
        entry = f"{_format_key(variable.name)} = {{ {_format_domain(variable)}, segments = 5 }}"
        yield entry + _format_comment(variable)

    yield "\n[parameters]  # `name = { range = [low, high] }` searches one; a number fixes it."
    for variable in map(model.get_variable, model.parameters[:MAX_LISTED_VARIABLES]):
        entry = f"# {_format_key(variable.name)} = {_format_start_value(variable)}"
        yield entry + _format_comment(variable)
    yield from _format_omitted_count(len(model.parameters))

    yield "\n[requirements]  # They may name any variable. The outputs are:"
    for variable in map(model.get_variable, model.outputs[:MAX_LISTED_VARIABLES]):
        yield f"#   {collapse_whitespace(str(Signal(variable.name)))}{_format_comment(variable)}"
    yield from _format_omitted_count(len(model.outputs))
    example = collapse_whitespace(str(Signal(next(iter(model.outputs), "x"))))
    yield f"first = {_FILL_IN}  # such as {_quote_string(f'always ({example} < 10)')}"


def _format_omitted_count(count: int) -> Iterator[str]:
    if count > MAX_LISTED_VARIABLES:
        yield f"# and {count - MAX_LISTED_VARIABLES} more, which `fmu-falsify variables` lists"


def _format_domain(variable: Variable) -> str:
    if variable.type == "boolean":
        return "values = [0, 1]"
    if variable.items:
        return f"values = {[value for _, value in variable.items]}"
    limit = _UNBOUNDED if variable.type == "real" else 2**31 - 1
    ends = (variable.minimum, variable.maximum)
    low, high = (_FILL_IN if end is None or not abs(end) < limit else repr(end) for end in ends)
    return f"range = [{low}, {high}]"


def _format_start_value(variable: Variable) -> str:
    if variable.start is None:
        return "..."
    return str(bool(variable.start)).lower() if variable.type == "boolean" else repr(variable.start)


def _format_comment(variable: Variable) -> str:
    fields = [
        f"[{variable.unit}]" if variable.unit else "",
        variable.type if variable.type != "real" else "",
        ", ".join(f"{value} = {name}" for name, value in variable.items),
        variable.description if variable.description != variable.name else "",
    ]
    text = collapse_whitespace(" ".join(fields))
    return f"  # {text}" if text else ""


def _format_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quote_string(name)


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
