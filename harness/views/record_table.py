"""A dataset as a table of records against requirements, to sort and to filter."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from harness.dataset.evaluation import Evaluation
from harness.dataset.records import Header
from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from harness.formatting import format_version
from harness.rendering.charts import format_number
from harness.views.catalog import Catalog, RequirementColumn, Steps, create_typed_column
from harness.views.overview import Metric, format_evaluation
from harness.views.run_list import format_creation_time
from specs.errors import UsageError, format_unknown_name

type Scope = Literal["All records", "This model version", "This run"]

TEXT_COLUMNS = ("Stored", "Version", "Status")
PENDING = "…"
MAX_PARAMETER_COLUMNS = 20
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_FILTER_TERM = re.compile(r"([^\s<>=!]+)\s*(<=|>=|!=|==|[<>=])\s*(\S*)|\S+")


class RecordTable:
    """Its columns are TEXT_COLUMNS, typed requirements, parameters and the run's requirements."""

    def __init__(self, catalog: Catalog, run: Run[Dataset]) -> None:
        self.catalog, self.run = catalog, run
        self.metric: Metric = "margin"
        self.typed_columns: list[RequirementColumn] = []
        self.run_columns = [catalog.get_column(run, name) for name in run.state.standings]
        self.parameter_names: list[str] = []
        self.priority_ids: list[str] = []
        """Records to evaluate before all others, because they are visible."""
        self._run_ids: set[str] = set()

    def list_columns(self) -> list[str | RequirementColumn]:
        """Return the title of each text or parameter column, and each requirement's column."""
        return [*TEXT_COLUMNS, *self.typed_columns, *self.parameter_names, *self.run_columns]

    def add_typed_texts(self, texts: Sequence[str]) -> None:
        """Add a column for each of ``texts`` that is valid with the names of this run."""
        for text in texts:
            with suppress(UsageError):
                self.typed_columns.append(create_typed_column(self.run, text))

    def load_rows(self) -> Steps:
        """Read the headers, and the evaluations that journals hold. Reads no trace."""
        yield from self.catalog.read_headers()
        names = {name: None for h in self.catalog.headers.values() for name in h.parameters}
        self.parameter_names = list(names)[:MAX_PARAMETER_COLUMNS]
        ids = {
            *self.catalog.list_reused_ids(self.run),
            *(e.record for e in self.run.state.simulated),
        }
        self._run_ids = ids | {c for id, c in self.catalog.confirmations.items() if id in ids}
        yield from self.catalog.copy_journals(self.run_columns)

    def evaluate_rows(self) -> Steps:
        """Evaluate all missing cells: the typed requirements' first, from the newest record on."""
        groups = [list(self.typed_columns), self.run_columns]
        for columns in filter(None, groups):
            for id in reversed(self.catalog.record_ids):
                while priority_ids := self.priority_ids:
                    priority_id = priority_ids.pop(0)
                    for group in groups:
                        self.catalog.evaluate_record(priority_id, group)
                    yield
                self.catalog.evaluate_record(id, columns)
                yield
        yield from self.catalog.verify_records()  # A cell from a journal has not read its record.

    def get_evaluation(self, id: str, column: RequirementColumn) -> Evaluation | None:
        """Return None for a cell that has not been evaluated yet."""
        if message := self.catalog.dataset.corrupt_records.get(id):
            return Evaluation("unknown", error=message)
        return column.find_evaluation(id)

    def format_cell(self, id: str, index: int, column: str | RequirementColumn) -> str:
        """``column`` is the one at ``index`` in ``list_columns``."""
        if index < len(TEXT_COLUMNS):
            return self._format_text(id, index)
        if isinstance(column, str):
            return format_number(self._get_parameter(id, column))
        evaluation = self.get_evaluation(id, column)
        return PENDING if evaluation is None else format_evaluation(evaluation, self.metric)

    def select_rows(self, scope: Scope, text: str) -> list[str]:
        """Return the records in ``scope`` that pass the filter ``text``. Raises UsageError."""
        ids, headers = self.catalog.record_ids, self.catalog.headers
        if scope == "This run":
            ids = [id for id in ids if id in self._run_ids]
        elif scope == "This model version" and (started := self.run.state.started):
            ids = [
                id for id in ids if id in headers and headers[id].model.hash == started.model_hash
            ]
        for match in _FILTER_TERM.finditer(text):
            predicate = self._parse_comparison(match) if match[1] else self._parse_word(match[0])
            ids = list(filter(predicate, ids))
        return ids

    def sort_rows(self, ids: Sequence[str], index: int, is_descending: bool) -> list[str]:
        """Return ``ids`` sorted by column ``index``. Cells without a number come last."""
        if index == 0:
            return sorted(ids, reverse=is_descending)
        if index < len(TEXT_COLUMNS):
            return sorted(ids, key=lambda id: self._format_text(id, index), reverse=is_descending)
        column, sign = self.list_columns()[index], -1 if is_descending else 1

        def get_key(id: str) -> tuple[bool, float]:
            value = self._get_number(id, column)
            return (True, 0.0) if value is None or math.isnan(value) else (False, sign * value)

        return sorted(ids, key=get_key)

    def format_progress(self) -> str:
        """Return the counts of the newest typed requirement, and how much is left to evaluate."""
        total, sentences = len(self.catalog.record_ids), []
        for column in self.typed_columns[:1]:
            evaluations = list(column.evaluations.values())
            violated_count = sum(evaluation.is_violated for evaluation in evaluations)
            errors = [evaluation.error for evaluation in evaluations if evaluation.error]
            evaluated_count = len(evaluations) - len(errors)
            sentences.append(
                f"New requirement: {violated_count:,} of {evaluated_count:,} violate it."
            )
            sentences += [f"⊘ in {len(errors):,}: {errors[0]}"] if errors else []
        columns = [*self.typed_columns, *self.run_columns]
        if (count := min((len(c.evaluations) for c in columns), default=total)) < total:
            sentences.append(f"Evaluating: {total - count:,} records left.")
        return " ".join(sentences)

    def _format_text(self, id: str, index: int) -> str:
        header = self.catalog.headers.get(id)
        if index == 0:
            return format_creation_time(id)
        if index == 1:
            return format_version(header.model.hash) if header else ""
        return "⊘ corrupt" if id in self.catalog.dataset.corrupt_records else _format_status(header)

    def _get_parameter(self, id: str, name: str) -> float | None:
        if (header := self.catalog.headers.get(id)) is None:
            return None
        defaults = self.catalog.dataset.read_parameter_defaults(header.run)
        return header.parameters.get(name, defaults.get(name))

    def _get_number(self, id: str, column: str | RequirementColumn) -> float | None:
        if isinstance(column, str):
            return self._get_parameter(id, column)
        return getattr(self.get_evaluation(id, column), self.metric, None)

    def _parse_word(self, word: str) -> Callable[[str], bool]:
        word = word.lower()
        if word == "violated":
            columns = self.typed_columns[:1] or self.run_columns
            return lambda id: any(
                (e := self.get_evaluation(id, c)) and e.is_violated for c in columns
            )

        def contains_word(id: str) -> bool:
            header = self.catalog.headers.get(id)
            texts = [id, *(self._format_text(id, index) for index in range(len(TEXT_COLUMNS)))]
            texts += [header.model.name, header.message] if header else []
            return word in " ".join(texts).lower()

        return contains_word

    def _parse_comparison(self, match: re.Match[str]) -> Callable[[str], bool]:
        name, relation, number = match.groups()
        columns: dict[str, str | RequirementColumn] = {n: n for n in self.parameter_names}
        columns |= {column.name: column for column in self.run_columns}
        names = [name] if name in columns else [n for n in columns if name.lower() in n.lower()]
        if len(names) != 1:
            raise UsageError(format_unknown_name("column", name, names or columns))
        try:
            bound = float(number)
        except ValueError:
            raise UsageError(f"Give a number after {name} {relation}") from None
        column, compare = columns[names[0]], _COMPARISONS[relation]
        return lambda id: (v := self._get_number(id, column)) is not None and compare(v, bound)


def _format_status(header: Header | None) -> str:
    if header is None:
        return ""
    if header.source == "import":
        return "imported"
    return header.status.replace("_", " ") + (", replay" if header.confirms else "")
