"""Traces, admissible inputs, requirements and their robustness."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specs.stl.formula import Formula
    from specs.stl.symbols import ModelSymbols


def parse(
    text: str,
    definitions: Mapping[str, float | str] | None = None,
    symbols: ModelSymbols | None = None,
) -> Formula:
    """Parse an STL requirement. ``definitions`` maps names to numbers, terms and subformulas.

    ``symbols`` gives what the model declares, such as fixed parameters and enumeration items.
    Raises ``UsageError`` with the column of the error.
    """
    # Imported here, so that importing specs.errors does not load NumPy.
    from specs.stl.formula import Formula
    from specs.stl.parser import FormulaParser

    formula = Formula(FormulaParser(definitions, symbols).parse_formula(text))
    return formula if symbols is None else formula.bind_derivatives(symbols.variables)
