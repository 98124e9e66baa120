"""Compares two runs: what changed, and each requirement's results on the inputs of both."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from harness.dataset.evaluation import Evaluation
from harness.dataset.journal import MAX_SETTINGS_VALUES, RequirementResult
from harness.dataset.runs import Run
from harness.dataset.store import CorruptRecordError, Dataset
from harness.formatting import format_count, format_table, format_version
from harness.problem.assessment import compute_rank
from harness.rendering.charts import format_margin, format_number, format_seconds
from harness.views.catalog import Catalog, Steps, finish_steps
from harness.views.overview import format_evaluation, get_inconclusive_reasons
from harness.views.run_list import describe_run, format_creation_time
from specs.errors import UsageError
from specs.stimulus import Waveform
from specs.trace import Floats

CHANGE_TITLES = ("in", "what", "old", "new")
REQUIREMENT_TITLES = (
    "requirement",
    "verdict",
    "same inputs: violations",
    "worst margin",
    "worst time margin",
    "all inputs: margin",
)
INPUT_TITLES = ("input first stored", "old margin", "new margin", "outcome")
SIGNIFICANT_DIGITS = 9
"""Inputs are the same if they agree to this many digits. A replay differs by rounding error."""

type Pair[T] = tuple[T, T]
"""Of the old run and of the new one."""


class Change(NamedTuple):
    subject: str
    """Either "model" or "problem", where it is a dotted key of the problem file."""
    name: str
    old: float | str | None
    new: float | str | None
    """None where that run has no such item."""


@dataclass(frozen=True, kw_only=True)
class RequirementComparison:
    name: str
    results: Pair[RequirementResult | None]
    """None for a run that lacks the requirement."""
    verdicts: Pair[str | None]
    evaluations: list[Pair[Evaluation | None]] = field(default_factory=list)
    """For each of the comparison's ``inputs``. None where that run has not simulated it."""

    def list_shared(self) -> list[Pair[Evaluation]]:
        """Return the evaluations of the inputs that have a verdict in both runs."""
        return [
            (old, new)
            for old, new in self.evaluations
            if old and new and {old.verdict, new.verdict} <= {"violated", "not violated"}
        ]

    def find_worst_shared(self, side: int) -> Evaluation | None:
        """Return the worst of ``list_shared`` in the old run (``side`` 0) or the new one (1)."""
        return min((pair[side] for pair in self.list_shared()), key=get_rank, default=None)

    def count_violations(self, side: int) -> int:
        return sum(pair[side].verdict == "violated" for pair in self.list_shared())

    def sort_inputs(self) -> list[int]:
        """Return the indices of ``evaluations``: shared inputs first, then the worst first."""

        def get_key(index: int) -> tuple[bool, tuple[float, ...]]:
            pair = self.evaluations[index]
            return None in pair, min((get_rank(e) for e in pair if e), default=(math.inf,))

        return sorted((i for i, pair in enumerate(self.evaluations) if any(pair)), key=get_key)

    def list_notes(self) -> list[str]:
        """Return sentences on the inputs that allow no comparison."""
        if None in self.results:
            return [f"{self.name} is only in the {'old' if self.results[0] else 'new'} run."]
        notes = []
        for side, run_name in enumerate(("old", "new")):
            count = sum(
                pair[1 - side] is None and (own := pair[side]) is not None and own.is_violated
                for pair in self.evaluations
            )
            if count:
                inputs = format_count(count, "violating input")
                notes.append(f"{self.name}: {inputs} simulated only in the {run_name} run.")
        paired_count = sum(None not in pair for pair in self.evaluations)
        if undecided_count := paired_count - len(self.list_shared()):
            inputs = format_count(undecided_count, "shared input")
            notes.append(f"{self.name}: {inputs} left out, for a failure or a missing signal.")
        return notes

    def format_row(self) -> tuple[str, ...]:
        """Return one text for each of REQUIREMENT_TITLES."""
        row = self.name, _format_change(*self.verdicts)
        old, new = self.find_worst_shared(0), self.find_worst_shared(1)
        if old is None or new is None:
            return *row, "none shared", "", "", self._format_margins()
        counts = _format_change(str(self.count_violations(0)), str(self.count_violations(1)))
        return (
            *row,
            f"{counts} of {len(self.list_shared())}",
            _format_change(*(format_margin(e.margin, e.robustness) for e in (old, new))),
            _format_change(*(format_seconds(e.time_margin) for e in (old, new))),
            self._format_margins(),
        )

    def _format_margins(self) -> str:
        if any(r and r.margin is None and r.robustness is not None for r in self.results):
            # An earlier release stored no margin, and a robustness cannot be compared with one.
            texts = (format_number(r.robustness) if r else None for r in self.results)
            return f"robustness {_format_change(*texts)}"
        return _format_change(
            *(format_margin(r.margin, r.robustness) if r else None for r in self.results)
        )


@dataclass(kw_only=True)
class Comparison:
    """``fill_comparison`` computes all but ``runs``."""

    runs: Pair[Run[Dataset]]
    changes: list[Change] = field(default_factory=list)
    inputs: list[Pair[str | None]] = field(default_factory=list)
    """The record of each input in both runs. None where that run has not simulated it."""
    requirements: list[RequirementComparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def count_inputs(self) -> dict[str, int]:
        return {
            "both": sum(None not in pair for pair in self.inputs),
            "only_old": sum(new is None for _, new in self.inputs),
            "only_new": sum(old is None for old, _ in self.inputs),
        }

    def format_input_counts(self) -> str:
        both, only_old, only_new = self.count_inputs().values()
        return (
            f"Inputs simulated in both runs: {both}. Only in the old run: {only_old}. "
            f"Only in the new run: {only_new}."
        )

    def format_changes(self) -> list[tuple[str, ...]]:
        """Return one text for each of CHANGE_TITLES, for each change."""
        return [
            (subject, name, *("–" if v is None else str(v) for v in values))
            for subject, name, *values in self.changes
        ]

    def format_requirements(self) -> list[tuple[str, ...]]:
        """Return one text for each of REQUIREMENT_TITLES, for each requirement."""
        return [requirement.format_row() for requirement in self.requirements]

    def list_notes(self) -> list[str]:
        return [*self.notes, *(note for r in self.requirements for note in r.list_notes())]

    def format_text(self) -> str:
        """Return the comparison for a terminal."""
        old, new = self.runs
        changes = format_table(CHANGE_TITLES, self.format_changes())
        blocks = [
            f"Old: {describe_run(old)} ({old.id})\nNew: {describe_run(new)} ({new.id})",
            changes if self.changes else "Nothing changed in the model or the problem.",
            format_table(REQUIREMENT_TITLES, self.format_requirements()),
            "\n".join([self.format_input_counts(), *self.list_notes()]),
        ]
        return "\n\n".join(blocks)

    def to_json(self) -> str:
        """Strict JSON: a number that is unknown or infinite is null."""
        summary = {
            "old_run": self.runs[0].id,
            "new_run": self.runs[1].id,
            "changes": [change._asdict() for change in self.changes],
            "inputs": self.count_inputs(),
            "requirements": list(map(self._encode_requirement, self.requirements)),
            "notes": self.list_notes(),
        }
        return json.dumps(summary, indent=1, allow_nan=False) + "\n"

    def _encode_requirement(self, requirement: RequirementComparison) -> dict[str, Any]:
        shared: dict[str, Any] = {"count": len(requirement.list_shared())}
        encoded: dict[str, Any] = {"name": requirement.name}
        inputs: list[dict[str, Any]] = [{} for _ in self.inputs]
        for side, key in enumerate(("old", "new")):
            result, worst = requirement.results[side], requirement.find_worst_shared(side)
            encoded[key] = result and _encode_margins(result, verdict=requirement.verdicts[side])
            violation_count = requirement.count_violations(side)
            shared[key] = worst and _encode_margins(worst, violations=violation_count)
            for row, ids, pair in zip(inputs, self.inputs, requirement.evaluations, strict=True):
                value = pair[side]
                row[key] = value and _encode_margins(value, record=ids[side], verdict=value.verdict)
        return encoded | {"same_inputs": shared, "inputs": inputs}


def get_rank(evaluation: Evaluation) -> tuple[float, ...]:
    """Return a sort key that is least for the worst violation."""
    return compute_rank(evaluation.margin, evaluation.time_margin, evaluation.robustness)


def format_input_row(ids: Pair[str | None], evaluations: Pair[Evaluation | None]) -> list[str]:
    """Return one text for each of INPUT_TITLES."""
    row = [format_creation_time(ids[0] or ids[1] or "")]
    for id, evaluation in zip(ids, evaluations, strict=True):
        if evaluation is None:
            row.append("–" if id else "not simulated")
        else:
            time_margin = format_seconds(evaluation.time_margin)
            row.append(
                format_evaluation(evaluation, "margin") + (time_margin and f", {time_margin}")
            )
    if None in ids:
        return [*row, f"simulated only in the {'old' if ids[0] else 'new'} run"]
    outcomes = {
        ("violated", "not violated"): "fixed",
        ("not violated", "violated"): "newly violated",
        ("violated", "violated"): "still violated",
    }
    old, new = (evaluation.verdict if evaluation else "" for evaluation in evaluations)
    errors = (evaluation.error for evaluation in evaluations if evaluation and evaluation.error)
    return [*row, outcomes.get((old, new)) or next(errors, "")]


def select_run_ids(dataset: Dataset, texts: Sequence[str]) -> Pair[str]:
    """Return the runs that ``texts`` name. The new run defaults to the newest, and both to two."""
    run_ids = dataset.list_run_ids()
    if len(texts) > 2:
        raise UsageError(f"--run is given {len(texts)} times. Give the old run, then the new one.")
    if len(run_ids) < 2:
        raise UsageError(
            f"{dataset.path} has {format_count(len(run_ids), 'run')}, and a comparison needs two. "
            "Change the model or the problem, and run again on this dataset."
        )
    old_id, new_id, *_ = [*map(dataset.find_run_id, texts), *run_ids[len(texts) - 2 :]]
    if old_id == new_id:
        raise UsageError(f"Both runs are {old_id}. Give two different ones: --run OLD --run NEW.")
    return old_id, new_id


def compare_runs(catalog: Catalog, old_id: str, new_id: str) -> Comparison:
    """Return the complete comparison of two runs. Raises UsageError if one has not started."""
    comparison = Comparison(runs=(catalog.read_run(old_id), catalog.read_run(new_id)))
    finish_steps(fill_comparison(catalog, comparison))
    return comparison


def fill_comparison(catalog: Catalog, comparison: Comparison) -> Steps:
    """Evaluate each run's own requirements on its own records, new and reused."""
    for run in comparison.runs:
        if run.state.started is None:
            raise UsageError(f"Run {run.id} has not started yet. Try again in a moment.")
    yield from catalog.read_headers()
    _fill_changes(catalog, comparison)
    yield from _pair_inputs(catalog, comparison)
    results = [dict(run.state.standings) for run in comparison.runs]
    evaluations: list[list[dict[str, Evaluation]]] = [[], []]
    for side, run in enumerate(comparison.runs):
        columns = [catalog.get_column(run, name) for name in results[side]]
        yield from catalog.copy_journals(columns)
        for id in (pair[side] for pair in comparison.inputs):
            values = catalog.evaluate_input(id, columns) if id else ()
            evaluations[side].append(dict(zip(results[side], values, strict=False)))
            yield
    old_verdicts, new_verdicts = map(_get_verdicts, comparison.runs)
    comparison.requirements = [
        RequirementComparison(
            name=name,
            results=(results[0].get(name), results[1].get(name)),
            verdicts=(old_verdicts.get(name), new_verdicts.get(name)),
            evaluations=[(a.get(name), b.get(name)) for a, b in zip(*evaluations, strict=True)],
        )
        for name in results[1] | results[0]
    ]


def _get_verdicts(run: Run[Dataset]) -> dict[str, str]:
    reasons = get_inconclusive_reasons(run.state, run.live)
    return {
        name: "inconclusive" if name in reasons else result.verdict
        for name, result in run.state.standings.items()
    }


def _fill_changes(catalog: Catalog, comparison: Comparison) -> None:
    settings = [run.state.settings for run in comparison.runs]
    is_described = None not in settings
    old, new = (_list_items(catalog, run, is_described) for run in comparison.runs)
    for items, own_settings in zip((old, new), settings, strict=True):
        # A parameter that one problem leaves out has the model's value there.
        defaults = own_settings.parameters | own_settings.start_values if own_settings else {}
        for name, value in defaults.items():
            if (key := ("problem", f"parameters.{name}")) in old or key in new:
                items.setdefault(key, value)
    changes = [Change(*key, old.get(key), new.get(key)) for key in old | new]
    changes = [change for change in changes if change.old != change.new]
    comparison.changes = sorted(changes, key=lambda change: change.subject)
    if not is_described:
        comparison.notes.append(
            "An earlier release wrote one of the runs, and stored neither the model's own "
            "parameter values nor the input ranges. Changes to those are not listed."
        )
    elif [change.name for change in changes if change.subject == "model"] == ["version"]:
        comparison.notes.append("The model changed, but none of its parameter or start values did.")
    if any(s and len(s.parameters) + len(s.start_values) >= MAX_SETTINGS_VALUES for s in settings):
        comparison.notes.append(
            f"Only the model's first {MAX_SETTINGS_VALUES:,} parameters are compared."
        )


def _list_items(
    catalog: Catalog, run: Run[Dataset], is_described: bool
) -> dict[tuple[str, str], float | str]:
    """Return what a change may affect, by subject and name."""
    started, settings = run.state.started, run.state.settings
    assert started is not None
    items: dict[tuple[str, str], float | str] = {}

    def add_items(subject: str, prefix: str, values: Mapping[str, float | str]) -> None:
        items.update({(subject, prefix + name): value for name, value in values.items()})

    version, outputs = format_version(started.model_hash), ", ".join(started.outputs)
    add_items("model", "", {"name": started.model, "version": version, "outputs": outputs})
    add_items("problem", "requirements.", started.requirements)
    add_items("problem", "definitions.", started.definitions)
    if settings is not None and is_described:
        add_items("model", "parameter ", settings.parameters)
        add_items("model", "start value of ", settings.start_values)
        keys = {k: v for k, v in settings.keys.items() if not k.startswith("parameters.")}
        add_items("problem", "", keys)
        add_items("problem", "parameters.", settings.fixed_parameters)
        for name in settings.searched_parameters:
            prefix = f"parameters.{name}."
            texts = (
                v for k, v in settings.keys.items() if k in (prefix + "range", prefix + "values")
            )
            items["problem", f"parameters.{name}"] = f"searched in {next(texts, '')}"
    else:
        inputs = ", ".join(started.inputs)
        add_items("problem", "", {"model.stop_time": started.stop_time, "inputs": inputs})
        searched_names = catalog.list_searched_parameters(run)
        for header in catalog.list_reference_headers(run)[:1]:
            values = {
                n: "searched" if n in searched_names else v for n, v in header.parameters.items()
            }
            add_items("problem", "parameters.", values)
    return items


def _pair_inputs(catalog: Catalog, comparison: Comparison) -> Steps:
    """A fixed parameter belongs to the change, and a searched one to the input."""
    parameter_names = sorted(set().union(*map(catalog.list_searched_parameters, comparison.runs)))
    old_ids, new_ids = (_list_input_ids(catalog, run) for run in comparison.runs)
    pruned_ids = {*old_ids, *new_ids}.difference(catalog.dataset.list_record_ids())
    if pruned_ids:
        comparison.notes.append(f"Left out: {format_count(len(pruned_ids), 'pruned record')}.")
    common_ids = set(old_ids) & set(new_ids)
    ids_by_key: list[dict[object, str]] = [{}, {}]
    for run, ids, table in zip(comparison.runs, (old_ids, new_ids), ids_by_key, strict=True):
        settings = run.state.settings
        defaults = settings.parameters | settings.start_values if settings else {}
        for id in (id for id in ids if id not in pruned_ids):
            if id in common_ids:
                table[id] = id
                continue
            with suppress(CorruptRecordError):
                if id not in catalog.input_digests or id not in catalog.headers:
                    record = catalog.dataset.read_record(id, ())
                    catalog.headers[id] = record.header
                    catalog.input_digests[id] = _digest_waveforms(record.stimulus.inputs)
                values = defaults | catalog.headers[id].parameters
                rounded = [
                    f"{values.get(n, math.nan):.{SIGNIFICANT_DIGITS}g}" for n in parameter_names
                ]
                table[catalog.input_digests[id], *rounded] = id
            yield
    old, new = ids_by_key
    comparison.inputs = [(old.get(key), new.get(key)) for key in old | new]
    corrupt_ids = catalog.dataset.corrupt_records.keys() & {*old_ids, *new_ids} - common_ids
    if corrupt_ids:
        comparison.notes.append(f"Left out: {format_count(len(corrupt_ids), 'unreadable record')}.")


def _list_input_ids(catalog: Catalog, run: Run[Dataset]) -> list[str]:
    entries = (e for e in run.state.simulated if e.purpose in ("search", "regression"))
    return [*catalog.list_reused_ids(run), *(entry.record for entry in entries)]


def _digest_waveforms(waveforms: Mapping[str, Waveform]) -> bytes:
    digest = hashlib.sha256()
    for name, waveform in sorted(waveforms.items()):
        times, values = _round_values(waveform.times), _round_values(waveform.values)
        is_step = np.append(True, np.diff(values) != 0)
        is_linear = waveform.linear and is_step[1:].any()
        mask = np.ones_like(is_step) if is_linear else is_step
        digest.update(repr((name, bool(is_linear), int(mask.sum()))).encode())
        digest.update(times[mask].tobytes() + values[mask].tobytes())
    return digest.digest()


def _round_values(values: Floats) -> Floats:
    """Round relative to the largest magnitude, so that 1e-17 beside 1 equals 0."""
    magnitude = float(np.abs(values).max(initial=0))
    if not 1e-200 < magnitude < math.inf:
        return values + 0.0
    return np.round(values, SIGNIFICANT_DIGITS - round(math.log10(magnitude))) + 0.0


def _format_change(*texts: str | None) -> str:
    old, new = texts
    return (old or "") if old == new else f"{old or '–'} → {new or '–'}"


def _encode_margins(source: Evaluation | RequirementResult, **fields: object) -> dict[str, object]:
    numbers: Iterable[tuple[str, float | None]] = (
        (key, getattr(source, key)) for key in ("robustness", "margin", "time_margin")
    )
    return fields | {k: v if v is not None and math.isfinite(v) else None for k, v in numbers}
