"""The sentences that support a verdict, for the terminal, the window and the report."""

import math

from harness.dataset.findings import ModeCoverage, ViolationCauses
from harness.dataset.journal import Coverage, RequirementResult
from harness.formatting import format_count
from harness.rendering.charts import format_margin
from specs.inputs.description import format_range

MAX_LISTED_ITEMS = 8
CAUSE_TITLES = ("needs", "when", "values", "reference", "margin without it")
NO_PROOF = "Not falsified is no proof: more simulations, segments or range may find a violation."


def format_margin_with_unit(result: RequirementResult, digits: int = 4) -> str:
    """Return the margin, rounded to ``digits`` significant digits, and its unit."""
    margin = None if result.margin is None else float(f"{result.margin:.{digits}g}")
    text = format_margin(margin, result.robustness)
    return f"{text} {result.unit}".strip() if text[-1:].isdigit() else text


def format_evidence(result: RequirementResult, coverage: Coverage | None) -> list[str]:
    """Return sentences on how thoroughly a requirement that was not falsified has been tested."""
    if (evidence := result.evidence) is None:
        return []
    number = evidence.closest_simulation
    trend = {
        True: "The margin was still falling, so a larger budget may find a violation.",
        False: "The margin fell by under 5% in the last third of the search.",
        None: "There were too few simulations for a trend.",
    }[evidence.is_still_falling]
    closest = f"Simulation {number}" if number else "A stored simulation"
    sentences = [f"{closest} came closest. {trend}"]
    examined = format_count(coverage.record_count if coverage else 0, "simulation")
    sentences += [
        f"The premise {premise} held in {count} of {examined} examined."
        for premise, count in evidence.premise_counts.items()
        if count or not result.vacuous
    ]
    if (error := evidence.prediction_error) is not None:
        sentences.append(
            f"The automaton's last predictions of the robustness erred by {error:.2g}."
        )
    return sentences


def format_coverage(coverage: Coverage | None) -> list[str]:
    """Return sentences on the searched space, the modes reached and the automaton's accuracy."""
    if coverage is None:
        return []
    searched = _join_items([f"{name}: {text}" for name, text in coverage.searched.items()], "; ")
    sentences = [f"Searched {searched}."] if searched else []
    if coverage.assumptions:
        sentences.append(f"Assumed {_join_items(list(coverage.assumptions.values()), '; ')}.")
    if coverage.modes:
        # Incomplete ones first, as the list may be cut.
        modes = sorted(coverage.modes, key=lambda m: not (m.unvisited_modes or m.unvisited_edges))
        examined = format_count(coverage.record_count, "simulation")
        sentences.append(
            f"Reached in {examined}: {_join_items([*map(_format_mode_coverage, modes)], '; ')}."
        )
    if errors := [f"{name} {error:.1%}" for name, error in coverage.rollout_errors.items()]:
        sentences.append(f"The automaton's error on held-out traces: {_join_items(errors)}.")
    return [*sentences, NO_PROOF]


def format_cause_rows(causes: ViolationCauses, unit: str) -> list[tuple[str, str, str, str, str]]:
    """Return one text for each of ``CAUSE_TITLES``, for each cause. ``unit`` is the margin's."""

    def format_margin_without(margin: float | None) -> str:
        if margin is None:
            return "unconfirmed"
        return f"{margin:.4g} {unit}".strip() if margin < math.inf else "no premise"

    return [
        (
            " ".join([cause.name, cause.setting]).strip(),
            "" if cause.start is None else f"{cause.start:g} to {cause.end:g} s",
            format_range(float(f"{cause.low:.4g}"), float(f"{cause.high:.4g}")),
            f"{cause.reference:g}",
            format_margin_without(cause.margin_without),
        )
        for cause in causes.needed
    ]


def format_cause_notes(causes: ViolationCauses) -> list[str]:
    """Return the sentences that follow the rows: what is not needed, and the modes."""
    labels = {".".join(filter(None, [cause.name, cause.setting])) for cause in causes.needed}
    unneeded = {name: value for name, value in causes.references.items() if name not in labels}
    sentences = [
        "With only these, and all else at its reference, the FMU still violates it."
        if causes.needed
        else "No particular stretch or parameter is needed: constant inputs violate it too."
    ]
    if not causes.is_complete:
        sentences.append("An unconfirmed one may be unnecessary. Run it again to continue.")
    if unneeded and causes.needed:
        items = [f"{name} (held at {value:g})" for name, value in unneeded.items()]
        sentences.append(f"Not needed: {_join_items(items)}.")
    for path in causes.modes[:MAX_LISTED_ITEMS]:
        steps = (f"{mode} from {t:.4g} s" for t, mode in zip(path.times, path.modes, strict=True))
        source = "the learned component " * path.is_learned
        sentences.append(f"Modes of {source}{path.name} on that input: {', '.join(steps)}.")
    return sentences


def format_causes(causes: ViolationCauses, unit: str) -> list[str]:
    """Return the rows and the notes as sentences, for where a table does not fit."""
    sentences = [
        f"Needs {name} at {values}{when and ' from '}{when}. With {reference} instead: "
        + (margin if margin in ("unconfirmed", "no premise") else f"margin {margin}")
        + "."
        for name, when, values, reference, margin in format_cause_rows(causes, unit)
    ]
    return [*sentences, *format_cause_notes(causes)]


def _format_mode_coverage(modes: ModeCoverage) -> str:
    mode_count, edge_count = len(modes.visited_modes), len(modes.visited_edges)
    mode_text = format_count(mode_count + len(modes.unvisited_modes), "mode")
    edge_text = format_count(edge_count + len(modes.unvisited_edges), "edge")
    if modes.unvisited_modes:
        mode_text = f"{mode_count} of {mode_text} (not {_join_items(modes.unvisited_modes)})"
    if modes.unvisited_edges:
        edge_text = f"{edge_count} of {edge_text}"
    return (
        f"{mode_text} and {edge_text} of {'the learned component ' * modes.is_learned}{modes.name}"
    )


def _join_items(items: list[str], separator: str = ", ") -> str:
    omitted_count = len(items) - MAX_LISTED_ITEMS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return separator.join(items[:MAX_LISTED_ITEMS]) + suffix
