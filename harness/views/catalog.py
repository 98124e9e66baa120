"""A cache of a dataset's headers, journals and evaluations, for views that span many records.

Long operations are generators that yield after each small step, so that the window can interleave
them. One thread runs them; another may read the attributes.
"""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.dataset.evaluation import Evaluation, RecordEvaluator
from harness.dataset.journal import Simulated, Started
from harness.dataset.records import OK, Header
from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from harness.rendering.simulation import create_record_evaluator, parse_typed_requirement
from harness.views.run_list import describe_run
from specs.errors import UsageError
from specs.stl.formula import Formula

type Steps = Iterator[None]


def finish_steps(steps: Steps) -> None:
    """Run ``steps`` to its end."""
    deque(steps, maxlen=0)


@dataclass(kw_only=True, eq=False)
class RequirementColumn:
    """One requirement, and its evaluations so far by record id."""

    name: str
    text: str
    formula: Formula | None
    """None if ``text`` cannot be parsed, as when its journal line is corrupt."""
    started: Started | None
    """Of the run that it belongs to. None for a typed requirement."""
    evaluator: RecordEvaluator
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    journal_entries: dict[str, dict[str, Simulated]] = field(default_factory=dict)
    """By the requirement's name in a journal, then by record id."""

    def find_evaluation(self, id: str) -> Evaluation | None:
        """Return the evaluation of record ``id``, if it is known without reading the record."""
        if id in self.evaluations:
            return self.evaluations[id]
        for name, entries in tuple(self.journal_entries.items()):
            if (entry := entries.get(id)) is not None and name in entry.margins:
                evaluation = self.evaluations[id] = Evaluation(
                    "violated" if name in entry.violated else "not violated",
                    entry.robustness.get(name),
                    entry.margins[name],
                    entry.time_margins.get(name),
                )
                return evaluation
        return None


class Catalog:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.record_ids: list[str] = []
        self.headers: dict[str, Header] = {}
        self.confirmations: dict[str, str] = {}
        """By the id of the record that they replay."""
        self.input_digests: dict[str, bytes] = {}
        """By record id, as far as comparisons have computed them."""
        self._verified_ids: set[str] = set()
        self._descriptions: dict[str, str] = {}
        self._runs: dict[str, Run[Dataset]] = {}
        self._displayed_run: Run[Dataset] | None = None
        self._columns: dict[tuple[str, str], RequirementColumn] = {}

    def share_run(self, run: Run[Dataset] | None) -> None:
        """Use ``run``, which its owner refreshes, instead of reading its journal again."""
        self._displayed_run = run

    def read_run(self, id: str) -> Run[Dataset]:
        """Return the run ``id``, up to date."""
        if (run := self._displayed_run) is not None and run.id == id:
            return run
        if id not in self._runs:
            self._runs[id] = Run(self.dataset, id)
        elif not self._runs[id].state.finished:
            self._runs[id].refresh()
        return self._runs[id]

    def describe_run(self, id: str) -> str:
        """Return one line about the run ``id``. Keeps only that of a finished run in memory."""
        if id in self._descriptions:
            return self._descriptions[id]
        is_displayed = self._displayed_run is not None and self._displayed_run.id == id
        run = self.read_run(id) if is_displayed else Run(self.dataset, id)
        if run.state.finished:
            self._descriptions[id] = describe_run(run)
        return describe_run(run)

    def read_headers(self) -> Steps:
        """Update ``record_ids``, ``headers`` and ``confirmations``."""
        self.record_ids = self.dataset.list_record_ids()
        known_ids = self.headers.keys() | self.dataset.corrupt_records.keys()
        for header in self.dataset.read_headers([i for i in self.record_ids if i not in known_ids]):
            self.headers[header.id] = header
            if header.confirms:
                self.confirmations[header.confirms] = header.id
            yield

    def get_column(self, run: Run[Dataset], name: str) -> RequirementColumn:
        """Return the column of the requirement ``name`` of ``run``."""
        started = run.state.started
        assert started is not None
        if (run.id, name) not in self._columns:
            try:
                formula = run.state.parse_requirement(name)
            except UsageError:
                formula = None
            self._columns[run.id, name] = RequirementColumn(
                name=name,
                text=started.requirements[name],
                formula=formula,
                started=started,
                evaluator=create_record_evaluator(run, is_typed=False),
            )
        return self._columns[run.id, name]

    def copy_journals(self, columns: Sequence[RequirementColumn]) -> Steps:
        """Take the evaluations that runs with the same requirements have already stored."""
        for run_id in reversed(self.dataset.list_run_ids()):
            other = self.dataset.read_start_entry(run_id)
            names = {column: other and _find_same_requirement(column, other) for column in columns}
            if any(names.values()):
                simulated = self.read_run(run_id).state.simulated
                entries = {entry.record: entry for entry in simulated if entry.status == OK}
                for column, name in names.items():
                    if name:
                        column.journal_entries.setdefault(name, {}).update(entries)
            yield

    def evaluate_record(self, id: str, columns: Iterable[RequirementColumn]) -> None:
        """Add record ``id`` to each of ``columns`` that lacks it. They must share an evaluator."""
        formulas = {}
        for column in (column for column in columns if column.find_evaluation(id) is None):
            if column.formula is None:
                column.evaluations[id] = Evaluation("unknown", error="Its text cannot be parsed.")
            else:
                formulas[column] = column.formula
        if formulas:
            evaluations = next(iter(formulas)).evaluator.evaluate_record(id, formulas.values())
            for column, evaluation in zip(formulas, evaluations, strict=True):
                column.evaluations[id] = evaluation

    def evaluate_input(self, id: str, columns: Sequence[RequirementColumn]) -> list[Evaluation]:
        """Return what record ``id`` shows or, as in a search, what its replay shows."""
        evaluations = [Evaluation("unknown")] * len(columns)
        for record_id in filter(None, (self.confirmations.get(id), id)):
            if any(evaluation.verdict == "unknown" for evaluation in evaluations):
                self.evaluate_record(record_id, columns)
                evaluations = [
                    column.evaluations[record_id] if earlier.verdict == "unknown" else earlier
                    for column, earlier in zip(columns, evaluations, strict=True)
                ]
        return evaluations

    def list_reused_ids(self, run: Run[Dataset]) -> list[str]:
        """Return the stored records that ``run`` used as evidence. Call ``read_headers`` first."""
        state = run.state
        if state.settings is not None or not state.reused:
            return state.evidence
        # Release 0.1 stored only their number. Take those that agree with the run's own records.
        if not (references := self.list_reference_headers(run)):
            return []
        varying_names = self.list_searched_parameters(run)

        def get_settings(header: Header) -> object:
            fixed = {n: value for n, value in header.parameters.items() if n not in varying_names}
            return header.source, header.model, fixed

        expected = get_settings(references[0])
        earlier = (self.headers.get(id) for id in self.record_ids if id < run.id)
        return [h.id for h in earlier if h and not h.confirms and get_settings(h) == expected]

    def list_reference_headers(self, run: Run[Dataset]) -> list[Header]:
        """Return the headers of the simulations and results that the journal of ``run`` names."""
        ids = [entry.record for entry in run.state.simulated]
        ids += [result.record for result in run.state.standings.values() if result.record]
        return [self.headers[id] for id in ids if id in self.headers]

    def list_searched_parameters(self, run: Run[Dataset]) -> set[str]:
        """For a run of release 0.1, these are the ones whose value varies."""
        if run.state.settings is not None:
            return set(run.state.settings.searched_parameters)
        headers = self.list_reference_headers(run)
        return {
            name
            for header in headers
            for name, value in header.parameters.items()
            if value != headers[0].parameters.get(name)
        }

    def verify_records(self, ids: Container[str] | None = None) -> Steps:
        """Note in the dataset which of ``ids``, by default all, have been corrupted by a write."""
        for id in self.dataset.find_modified_ids():
            if (ids is None or id in ids) and id not in self._verified_ids:
                self.dataset.verify_record(id)
                self._verified_ids.add(id)
                yield

    def evaluate_reused(
        self, run: Run[Dataset], name: str, evaluations: list[tuple[str, Evaluation]]
    ) -> Steps:
        """Append the id of each record that ``run`` reused, with its result for ``name``."""
        yield from self.read_headers()
        columns = [self.get_column(run, name)]
        yield from self.copy_journals(columns)
        stored_ids, pruned = set(self.record_ids), Evaluation("unknown", error="It was pruned.")
        for id in self.list_reused_ids(run):
            evaluations.append(
                (id, self.evaluate_input(id, columns)[0] if id in stored_ids else pruned)
            )
            yield


def create_typed_column(run: Run[Dataset], text: str) -> RequirementColumn:
    """Return a column for ``text``, which may use the names of ``run``. Raises UsageError."""
    return RequirementColumn(
        name=text,
        text=text,
        formula=parse_typed_requirement(run.state, text),
        started=None,
        evaluator=create_record_evaluator(run, is_typed=True),
    )


def _find_same_requirement(column: RequirementColumn, other: Started) -> str | None:
    started = column.started
    if not started or (started.definitions, started.symbols) != (other.definitions, other.symbols):
        return None
    return next((name for name, text in other.requirements.items() if text == column.text), None)
