"""Finds the recorded signals that are constant or repeat another one throughout a simulation.

A description cannot tell: OpenModelica gives a negated alias its own value reference, and declares
many constants as continuous.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from fmus.loading.variables import Variable
from specs.trace import Alias, Floats


def find_aliases(
    variables: Sequence[Variable], columns: Floats, optional_names: Collection[str]
) -> tuple[dict[str, Alias], set[str]]:
    """Return the aliases among ``optional_names``, and the names whose values are not finite.

    ``columns`` is [variable, row], with at least one row. An alias is exact, and its source is a
    variable that is not optional, or else the first. A discrete alias has a discrete source.
    """
    aliases: dict[str, Alias] = {}
    non_finite_names = set()
    with np.errstate(all="ignore"):
        totals = columns.sum(axis=1).tolist()
    row_count = columns.shape[1]
    has_equal_ends = (columns[:, 0] == columns[:, -1]).tolist()
    # Equal columns have equal sums, so only a few pairs need to be compared.
    sources_by_total: dict[float, list[int]] = {}

    def find_alias(index: int) -> Alias | None:
        variable, column = variables[index], columns[index]
        if has_equal_ends[index] and (column == column[0]).all():
            return Alias(source=None, offset=float(column[0]))
        negation = (-1.0, 1.0) if variable.type == "boolean" else (-1.0, 0.0)
        for factor, offset in ((1.0, 0.0), negation):
            for source in sources_by_total.get(factor * totals[index] + offset * row_count, ()):
                is_compatible = variables[source].is_discrete or not variable.is_discrete
                if is_compatible and (column == factor * columns[source] + offset).all():
                    return Alias(source=variables[source].name, factor=factor, offset=offset)
        return None

    is_optional = [variable.name in optional_names for variable in variables]
    ranks = [(is_optional[i], not variable.is_discrete) for i, variable in enumerate(variables)]
    for index in sorted(range(len(variables)), key=ranks.__getitem__):
        name = variables[index].name
        if is_optional[index] and not math.isfinite(totals[index]):
            non_finite_names.add(name)
        elif is_optional[index] and (alias := find_alias(index)):
            aliases[name] = alias
        else:
            sources_by_total.setdefault(totals[index], []).append(index)
    return aliases, non_finite_names
