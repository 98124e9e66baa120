"""One HTML page about a run. It needs no network, no script and no other file."""

import base64
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.dataset.evaluation import Evaluation
from harness.dataset.journal import RequirementResult
from harness.dataset.records import Record
from harness.dataset.runs import Run
from harness.dataset.store import CorruptRecordError, Dataset
from harness.execution.result import Result, format_costs, format_failure
from harness.formatting import format_count
from harness.rendering.findings import (
    CAUSE_TITLES,
    format_cause_notes,
    format_cause_rows,
    format_coverage,
    format_evidence,
    format_margin_with_unit,
)
from harness.rendering.markup import render_charts_svg, render_template
from harness.rendering.simulation import SimulationViewBuilder
from harness.rendering.theme import CSS, DARK, LIGHT
from harness.views import overview
from harness.views.automaton import (
    MIN_SCALE,
    build_component_views,
    format_rollout_errors,
    render_graph_svg,
)
from harness.views.catalog import Catalog, finish_steps
from harness.views.comparison import CHANGE_TITLES, REQUIREMENT_TITLES, compare_runs
from harness.views.run_list import (
    describe_run,
    find_main_run,
    find_previous_run_id,
    find_related_runs,
)
from specs.atomic_write import write_atomically
from specs.errors import UsageError
from specs.io.tables import write_stimulus

REGRESSION_NOTES = {
    "fixed": "Fixed: the counterexamples to an earlier version of the model no longer violate it.",
    "remains": "A counterexample to an earlier version of the model still violates it.",
}


@dataclass(kw_only=True)
class _Finding:
    """One requirement's section of the page."""

    title: str
    requirement_result: RequirementResult
    requirement: str
    verdict: str
    colour: str
    notes: list[str] = field(default_factory=list)
    cause_rows: Sequence[Sequence[str]] = ()
    cause_notes: Sequence[str] = ()
    heading: str = ""
    plots: str = ""
    history: str = ""
    input_file: str = ""


def write_report(dataset: Path, output: Path, run_id: str | None = None) -> list[str]:
    """Write the page about a run, by default the main one. Return a message per corrupt file."""
    source = Dataset.open(dataset)
    run = find_main_run(source) if run_id is None else source.run(run_id)
    if run is None or run.state.started is None:
        raise UsageError(f"{dataset}: no run to report on. Start one with `fmu-falsify run`.")
    write_atomically(output, render_report(run).encode())
    return run.dataset.corruption_messages


def render_report(run: Run[Dataset]) -> str:
    """Refresh ``run``, and return its HTML page. Its ``Started`` entry must have been read."""
    is_live = run.live
    run.refresh()
    state, builder = run.state, SimulationViewBuilder(run)
    run.dataset.verify_modified_records({entry.record for entry in state.simulated})
    catalog = Catalog(run.dataset)
    catalog.share_run(run)
    reasons = overview.get_inconclusive_reasons(state, is_live)
    findings = [
        _build_finding(catalog, builder, requirement_result, reasons.get(name), is_live)
        for name, requirement_result in state.standings.items()
    ]
    related_runs = find_related_runs(run)
    findings += _build_simplified_findings(catalog, run, related_runs)
    previous_id = find_previous_run_id(run)
    comparison = compare_runs(catalog, previous_id, run.id) if previous_id else None
    learned = _build_automaton_context(builder) if state.automata else None
    status = overview.format_status(state, is_live, run.corruption is not None)
    return render_template(
        "report.html",
        started=state.started,
        result=Result.of(state, run=run.id),
        requirements=format_count(len(state.standings), "requirement"),
        inconclusive_count=len(reasons),
        status=("Still running: " if is_live else "") + status,
        costs=format_costs(state),
        findings=findings,
        cause_titles=CAUSE_TITLES,
        coverage=format_coverage(state.coverage),
        format_margin_with_unit=format_margin_with_unit,
        format_failure=format_failure,
        learned=learned,
        comparison=comparison,
        change_titles=CHANGE_TITLES,
        requirement_titles=REQUIREMENT_TITLES,
        describe_run=describe_run,
        related_runs=[_build_run_context(other) for other in related_runs],
        corruption_messages=run.dataset.corruption_messages,
        light=LIGHT,
        dark=DARK,
    )


def _build_simplified_findings(
    catalog: Catalog, search: Run[Dataset], related_runs: list[Run[Dataset]]
) -> list[_Finding]:
    """Return the newest counterexample of each requirement that was simplified after ``search``."""
    findings: dict[str, _Finding] = {}
    for run in related_runs:
        if run.id > search.id and (started := run.state.started) and started.method == "simplify":
            for name, requirement_result in run.state.standings.items():
                if requirement_result.verdict == "falsified" and name not in findings:
                    findings[name] = _build_finding(
                        catalog, SimulationViewBuilder(run), requirement_result
                    )
                    findings[name].title = f"{name}, simplified"
                    findings[name].notes += run.state.notices
    return list(findings.values())


def _build_run_context(run: Run[Dataset]) -> dict[str, Any]:
    state, is_live = run.state, run.live
    reasons = overview.get_inconclusive_reasons(state, is_live)
    return {
        "id": run.id,
        "started": state.started,
        "simulations": format_count(state.simulations, "simulation"),
        "verdicts": {
            name: overview.format_verdict(requirement_result, name in reasons, is_live)
            for name, requirement_result in state.standings.items()
        },
    }


def _build_finding(
    catalog: Catalog,
    builder: SimulationViewBuilder,
    requirement_result: RequirementResult,
    inconclusive_reason: str | None = None,
    is_live: bool = False,
) -> _Finding:
    state, marker = builder.run.state, None
    assert state.started is not None
    is_falsified = requirement_result.verdict == "falsified"
    finding = _Finding(
        title=requirement_result.name,
        requirement_result=requirement_result,
        requirement=state.started.requirements[requirement_result.name],
        verdict=overview.format_verdict(requirement_result, bool(inconclusive_reason), is_live),
        colour=overview.get_verdict_colour(requirement_result, bool(inconclusive_reason)),
    )
    if inconclusive_reason:
        finding.notes.append(f"This is no clean pass. {inconclusive_reason}")
    if requirement_result.record is not None:
        try:
            view = builder.build_view(requirement_result.record, requirement_result.name)
        except CorruptRecordError as error:
            view = None
            finding.notes.append(str(error))
        if is_falsified and not (view and view.comparison_charts):
            finding.notes.insert(0, requirement_result.explanation)
        if view is not None:
            finding.notes.append(view.sentence)
            finding.heading = view.heading
            if view.explained and (causes := view.explained.causes):
                finding.cause_rows = format_cause_rows(causes, view.explained.unit)
                finding.cause_notes = format_cause_notes(causes)
            finding.plots = render_charts_svg(view.default_charts, CSS)
            marker = view.entry.number if view.entry else None
            finding.input_file = _encode_input_csv(view.record)
    if requirement_result.regression:
        finding.notes.append(REGRESSION_NOTES[requirement_result.regression])
    finding.notes.append(" ".join(format_evidence(requirement_result, state.coverage)))
    reused: list[tuple[str, Evaluation]] = []
    if state.reused:
        finish_steps(catalog.evaluate_reused(builder.run, requirement_result.name, reused))
    if state.simulations or reused:
        metric, evaluations = overview.select_metric(requirement_result), [e for _, e in reused]
        chart = overview.build_history_chart(
            state, requirement_result.name, marker, metric, evaluations
        )
        finding.history = render_charts_svg([chart], CSS)
    return finding


def _encode_input_csv(record: Record) -> str:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "input.csv")
        write_stimulus(file, record.stimulus, record.header.model.stop_time)
        return base64.b64encode(file.read_bytes()).decode()


def _build_automaton_context(builder: SimulationViewBuilder) -> dict[str, Any]:
    state = builder.run.state
    newest = state.automata[-1]
    try:
        views, note = (
            build_component_views(builder.load_automaton(newest.number)),
            format_rollout_errors(newest.errors),
        )
    except ValueError as error:  # Corrupt, or stored by another release.
        views, note = [], str(error)
    curves = filter(
        None,
        [
            overview.build_progress_chart(state, "loss"),
            overview.build_progress_chart(state, "search"),
        ],
    )
    return {
        "note": note,
        "components": [
            {
                "name": view.text.name,
                "graph": render_graph_svg(view.graph, CSS),
                "min_width": round(MIN_SCALE * view.graph.width),
                "fields": [render_charts_svg([chart], CSS, 240, 170) for chart in view.fields],
                "equations": render_template("equations.html", component=view.text, theme=CSS),
            }
            for view in views
        ],
        "progress": [render_charts_svg([chart], CSS, 470) for chart in curves],
    }
