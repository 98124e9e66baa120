"""A dataset as a pandas table of records against a problem's requirements."""

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from harness.dataset.evaluation import RecordEvaluator
from harness.dataset.paths import parse_creation_time
from harness.dataset.records import Header
from harness.dataset.simulation_config import SimulationConfig
from specs.stl.formula import Formula
from specs.trace import import_pandas

if TYPE_CHECKING:
    from pandas import DataFrame

_RECORD_COLUMNS = ("created", "run", "model", "version", "source", "confirms", "status", "error")


class RequirementSource(Protocol):
    """What the table needs of a ``Problem``."""

    @property
    def requirements(self) -> Mapping[str, Formula]: ...

    @property
    def constant_signals(self) -> Collection[str]: ...

    @property
    def simulation_config(self) -> SimulationConfig: ...

    def get_start_value(self, name: str) -> float | None: ...


def build_record_frame(
    evaluator: RecordEvaluator,
    headers: Mapping[str, Header | None],
    problem: RequirementSource,
    corrupt_ids: Collection[str],
) -> DataFrame:
    """Return a row for each of ``headers``, by id. ``corrupt_ids`` grows as records are read."""
    pandas = import_pandas()
    names = list(problem.requirements)
    parameter_names = sorted({name for h in headers.values() if h for name in h.parameters})
    rows: list[list[Any]] = []
    for id, header in headers.items():
        evaluations = evaluator.evaluate_record(id, problem.requirements.values())
        error = next((evaluation.error for evaluation in evaluations if evaluation.error), "")
        row: list[Any] = [parse_creation_time(id)]
        if header is None:
            row += [*[None] * 5, "corrupt", error, *[math.nan] * len(parameter_names)]
        else:
            row += [header.run, header.model.name, header.model.hash[:12], header.source]
            row += [header.confirms, "corrupt" if id in corrupt_ids else header.status]
            row.append(error or header.message)
            defaults = evaluator.get_parameter_defaults(header)
            row += [header.parameters.get(name, defaults.get(name)) for name in parameter_names]
        rows.append([*row, *(evaluation.robustness for evaluation in evaluations)])
    numeric_columns = [f"parameter.{n}" if n in names else n for n in parameter_names] + names
    columns = [f"record.{n}" if n in numeric_columns else n for n in _RECORD_COLUMNS]
    index = pandas.Index(list(headers), name="record")
    frame: DataFrame = pandas.DataFrame(rows, index, columns + numeric_columns)
    return frame.astype(dict.fromkeys(numeric_columns, float))
