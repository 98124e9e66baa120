"""Parses a problem's requirements with the parameters, items and derivatives of its model."""

import re
from collections.abc import Iterable, Mapping

from fmus.loading.model_types import Model
from harness.problem.problem_file import PLACEHOLDER, ProblemFile
from specs import parse
from specs.errors import UsageError, prefix_errors
from specs.stl.formula import Formula
from specs.stl.parser import validate_syntax
from specs.stl.symbols import ModelSymbols

_NOTATION = re.compile(r"""\bder\s*\(|[\s()'"]""")
"""What may differ between a variable's name and the text that refers to it."""


def validate_requirement_syntax(file: ProblemFile) -> None:
    """Raise ``UsageError`` for the errors that need no model, whose build may take a minute."""
    for name, text in file.requirements.items():
        with prefix_errors(f"[requirements] {name}"):
            if text == PLACEHOLDER:
                raise UsageError(f'replace "{PLACEHOLDER}" with your own value.')
            validate_syntax(text)


def parse_requirements(
    texts: Mapping[str, str], definitions: Mapping[str, float | str], symbols: ModelSymbols | None
) -> dict[str, Formula]:
    """Return the formula of each of ``texts``, by name. An error names its requirement."""
    formulas = {}
    for name, text in texts.items():
        with prefix_errors(f"[requirements] {name}"):
            formulas[name] = parse(text, definitions, symbols)
    return formulas


def collect_symbols(
    model: Model, file: ProblemFile, extra_texts: Iterable[str] = ()
) -> ModelSymbols:
    """Return the symbols of at least those variables that ``file`` and ``extra_texts`` name."""
    texts = *file.requirements.values(), *map(str, file.definitions.values()), *extra_texts
    all_text = _NOTATION.sub("", ";".join(texts))
    variables = [v for v in model.variables if _NOTATION.sub("", v.name) in all_text]
    values = {
        v.name: file.parameters[v.name].value if v.name in file.parameters else v.start
        for v in variables
        if v.causality == "parameter" or v.variability == "constant"
    }
    return ModelSymbols(
        variables=tuple(v.name for v in variables),
        parameters={name: value for name, value in values.items() if value is not None},
        enumerations={v.name: dict(v.items) for v in variables if v.items},
        discrete_signals=tuple(
            v.name for v in variables if v.type != "real" or v.variability == "discrete"
        ),
    )
