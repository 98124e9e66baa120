"""Texts and charts that summarise a run."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from harness.dataset.evaluation import Evaluation
from harness.dataset.journal import RequirementResult, RunState, Simulated
from harness.execution.result import Result
from harness.formatting import collapse_whitespace
from harness.rendering.charts import (
    Band,
    Chart,
    Series,
    Shape,
    format_margin,
    format_number,
    widen_range,
)

type Metric = Literal["robustness", "margin", "time_margin"]

METRIC_TITLES: dict[Metric, str] = {
    "robustness": "Robustness",
    "margin": "Margin",
    "time_margin": "Time margin",
}


def format_status(state: RunState, is_live: bool, is_corrupt: bool = False) -> str:
    """Return the run's phase or stop reason. ``is_corrupt`` refers to its journal."""
    if (finished := state.finished) is not None:
        if finished.ending == "error":
            return f"Failed: {collapse_whitespace(finished.message)}"
        return f"Finished: {finished.ending}"
    if not is_live and is_corrupt:
        return "Unknown: its journal is corrupt."
    if not is_live:
        return "Cut short: its process is gone. The same command continues it."
    return "Paused" if state.paused else state.phase or "Starting"


def get_inconclusive_reasons(state: RunState, is_live: bool) -> dict[str, str]:
    """Return, by name, why each requirement that was not falsified is no clean pass either.

    A live run may yet test a requirement, so only an inconclusive verdict counts there.
    """
    result = Result.of(state)
    return {
        requirement.name: reason
        for requirement in result.requirements
        if requirement.verdict != "falsified"
        and (not is_live or requirement.verdict == "inconclusive")
        and (reason := result.get_inconclusive_reason(requirement))
    }


def format_verdict(
    requirement_result: RequirementResult, is_inconclusive: bool, is_live: bool = False
) -> str:
    """Return the verdict's label. ``is_inconclusive`` is from ``get_inconclusive_reasons``."""
    if requirement_result.verdict == "falsified":
        return (
            f"✗ falsified at {requirement_result.simulations}"
            if requirement_result.simulations
            else "✗ falsified"
        )
    if requirement_result.unconfirmed:
        return "? unconfirmed"
    if is_inconclusive:
        return "? inconclusive"
    return "not falsified yet" if is_live else "not falsified"


def get_verdict_colour(requirement_result: RequirementResult, is_inconclusive: bool) -> str:
    """Return the theme's role for the text of a verdict."""
    if requirement_result.verdict == "falsified":
        return "violation"
    return "warning" if is_inconclusive or requirement_result.unconfirmed else "ink"


def format_evaluation(evaluation: Evaluation, metric: Metric) -> str:
    """Return ``metric`` after a mark for the verdict, or only a mark if the record has none."""
    if evaluation.verdict == "unknown":
        return "⊘"
    text = format_number(getattr(evaluation, metric))
    if metric == "margin":
        text = format_margin(evaluation.margin, evaluation.robustness)
    return {"violated": "✗ ", "inconclusive": "? "}.get(evaluation.verdict, "") + text


def get_numbered_simulations(state: RunState) -> list[Simulated]:
    """Return all entries but confirmations, which repeat the number of what they confirm."""
    return [entry for entry in state.simulated if entry.purpose != "confirmation"]


def select_metric(result: RequirementResult | None) -> Metric:
    """Return the most informative measure of a requirement, judged by its result so far."""
    # The margin of a deadline on a mode or a Boolean is always 1 or -1.
    if result is not None and result.time_margin is not None and result.margin in (1, -1):
        return "time_margin"
    has_margin = result is not None and result.margin not in (None, np.inf, result.robustness)
    return "margin" if has_margin else "robustness"


def build_history_chart(
    state: RunState,
    requirement: str,
    marker: float | None = None,
    metric: Metric = "robustness",
    reused: Sequence[Evaluation] = (),
) -> Chart:
    """Return ``metric`` against simulation number, with a vertical line at ``marker``.

    The ``reused`` records precede simulation 1, so the last has the number 0.
    """
    entries = get_numbered_simulations(state)
    x = np.array([*range(1 - len(reused), 1), *(entry.number for entry in entries)], float)
    field = {"robustness": "robustness", "margin": "margins", "time_margin": "time_margins"}[metric]
    values = [getattr(entry, field).get(requirement) for entry in entries]
    measured = np.array([*(getattr(evaluation, metric) for evaluation in reused), *values], float)
    predicted = np.full(len(x), np.nan)
    if metric == "robustness":
        predicted[len(reused) :] = [entry.predicted.get(requirement, np.nan) for entry in entries]
    is_violated = [requirement in entry.violated for entry in entries]
    violated = np.array([*(evaluation.is_violated for evaluation in reused), *is_violated], bool)
    has_failed = [evaluation.verdict in ("unknown", "inconclusive") for evaluation in reused]
    failed = x[np.array([*has_failed, *(entry.failed for entry in entries)], bool)]
    margin = 0.02 * (len(reused) + max(state.simulations, 4)) + 0.5
    view = (
        1 - len(reused) - margin,
        (state.simulations if reused else max(state.simulations, 4)) + margin,
    )

    def build_points(
        label: str, colour: str, shape: Shape, y: np.ndarray, mask: np.ndarray
    ) -> Series:
        mask = mask & np.isfinite(y)
        return Series(label=label, colour=colour, shape=shape, x=x[mask], y=y[mask])

    failures = Band(
        label="no verdict" if any(has_failed) else "failed",
        colour="muted",
        intervals=np.column_stack([failed - 0.4, failed + 0.4]),
        opacity=0.25,
    )
    return Chart(
        title=f"{METRIC_TITLES[metric]} of {requirement}",
        x_label="simulation; 0 and below are reused" if reused else "simulation",
        x_range=view,
        series=(
            Series(colour="ink", shape="dotted", x=np.array(view), y=np.zeros(2)),
            build_points("FMU", "measured", "circle", measured, ~violated),
            build_points("violated", "violation", "triangle", measured, violated),
            build_points("predicted", "predicted", "diamond", predicted, np.ones_like(violated)),
        ),
        bands=(failures,),
        marker=marker,
        has_integer_x=True,
    )


def build_progress_chart(state: RunState, kind: Literal["loss", "search"]) -> Chart | None:
    """Return the newest curve of the training loss or the optimiser's best value, if any."""
    if not (curve := state.progress[kind]):
        return None
    x, y = np.array([(entry.step, entry.value) for entry in curve], float).T
    title = "Optimiser's best"
    if kind == "loss":
        title = "Training loss"
        if (y > 0).all():
            title, y = "Training loss, log₁₀", np.log10(y)
    series = Series(colour="measured", shape="solid" if len(x) > 1 else "circle", x=x, y=y)
    view = widen_range(x[0], x[-1]) if len(x) > 1 else (x[0] - 1, x[0] + 1)
    return Chart(title=title, x_label="step", x_range=view, series=(series,), has_integer_x=True)
