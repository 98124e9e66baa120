"""The summary that ends a run in the terminal: one table, its support, and one next command."""

import json
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli.terminal import print_failures
from harness.dataset.journal import RequirementResult
from harness.execution.result import Result, format_costs
from harness.formatting import format_command, format_count, format_table, print_lines
from harness.options import DEFAULT_DATASET
from harness.rendering.charts import format_seconds
from harness.rendering.findings import (
    CAUSE_TITLES,
    format_cause_notes,
    format_cause_rows,
    format_coverage,
    format_evidence,
    format_margin_with_unit,
)

if TYPE_CHECKING:
    from harness.analysis.repair.synthesis import RepairResult

LINE_WIDTH = 100
MAX_FULL_EXPLANATIONS = 3
"""With more violations than this, each gets one line."""
REGRESSION_NOTES = {
    "fixed": "Fixed: the earlier counterexamples no longer violate it.",
    "remains": "Remains: an earlier counterexample still violates it.",
}


def print_summary(result: Result, suggests_explain: bool = True) -> None:
    """Print the verdicts, their support, the cost, and the command to run next."""
    print_verdicts(result)
    print_costs(result)
    if result.falsified and result.problem and suggests_explain:
        print_next_command(result, "explain", "--requirement", result.falsified[0])
    else:
        print_next_command(result, "monitor")


def print_explanation(result: Result) -> None:
    """Print what the violation of the run's only requirement needs."""
    (requirement,) = result.requirements
    print_wrapped([f"{requirement.name}: {requirement.explanation}", ""])
    if (causes := requirement.causes) is None:
        print_lines("The run ended before it had an explanation.")
    else:
        if rows := format_cause_rows(causes, requirement.unit):
            print_lines(format_table(CAUSE_TITLES, rows), "")
        print_wrapped(format_cause_notes(causes))
    print_failures(result)
    print_costs(result)
    print_next_command(result, "monitor")


def print_repair(result: RepairResult) -> None:
    """Print the verdicts at the best values, and then those values as lines of a problem file."""
    print_verdicts(result.last)
    print_costs(result.last)
    advice = "Put them in the problem file:" if result.is_repaired else "The best values were:"
    print_wrapped(
        ["", f"{'Repaired' if result.is_repaired else 'Not repaired'}. {result.message} {advice}"]
    )
    print_lines("", "[parameters]")
    for name, value in result.parameters.items():
        key = (
            name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)
        )
        print_lines(f"{key} = {value:.15g}")
    print_lines("")
    print_next_command(
        result.last, "run" if result.is_repaired and result.last.problem else "monitor"
    )


def print_verdicts(result: Result) -> None:
    """Print the table of requirements, the sentences on each, the coverage and the failures."""
    print_lines(_format_verdict_table(result), "")
    for requirement in result.requirements:
        sentences = [requirement.explanation, requirement.inconclusive_reason]
        if requirement.verdict == "falsified" and len(result.falsified) > MAX_FULL_EXPLANATIONS:
            width = max(LINE_WIDTH - len(requirement.name) - 2, LINE_WIDTH // 2)
            sentences[0] = textwrap.shorten(sentences[0], width, placeholder=" ...")
        if requirement.regression:
            sentences.append(REGRESSION_NOTES[requirement.regression])
        sentences.append(" ".join(format_evidence(requirement, result.coverage)))
        if distinct := list(filter(None, dict.fromkeys(sentences))):
            print_wrapped([f"{requirement.name}: {distinct[0]}", *(f"  {s}" for s in distinct[1:])])
    if coverage := format_coverage(result.coverage):
        print_wrapped(["", *coverage])
    print_failures(result)


def print_costs(result: Result) -> None:
    """Print the counts of simulations, the reason for stopping, the notices and the directory."""
    simulations = format_count(result.simulations, "simulation")
    print_lines("", f"{simulations}, {format_costs(result)}: {result.ending}.")
    print_wrapped(f"Note: {notice}" for notice in dict.fromkeys(result.notices))
    requirements = result.requirements
    files = [r.counterexample or (r.evidence and r.evidence.closest_input) for r in requirements]
    if directories := {Path(file).parents[1] for file in files if file}:
        contents = {
            "counterexamples": result.falsified,
            "replay commands": any(requirement.replay for requirement in requirements),
            "closest inputs": any(requirement.evidence for requirement in requirements),
            "learned automata": result.automaton,
        }
        label = ", ".join(name for name, is_present in contents.items() if is_present)
        print_lines(f"{label.capitalize()}:", f"  {_shorten_path(directories.pop())}")


def print_next_command(result: Result, command: str, *options: str) -> None:
    """Print ``command`` for the problem and dataset of ``result``, with ``options``."""
    if result.dataset is None:
        return
    dataset = _shorten_path(result.dataset)
    arguments: list[object] = [dataset]
    if command != "monitor":
        arguments = [
            result.problem,
            *options,
            *["--dataset", dataset] * (dataset != DEFAULT_DATASET),
        ]
    print_lines(f"Next: {format_command('fmu-falsify', command, *arguments)}")


def print_wrapped(paragraphs: Iterable[str]) -> None:
    """Print each of ``paragraphs`` within ``LINE_WIDTH`` columns. A long path is not split."""
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    print_lines(*map(wrapper.fill, paragraphs))


def _format_verdict_table(result: Result) -> str:
    has_deadline = any(requirement.time_margin is not None for requirement in result.requirements)

    def format_row(requirement: RequirementResult) -> list[str]:
        is_falsified = requirement.verdict == "falsified"
        is_open = not is_falsified and result.get_inconclusive_reason(requirement)
        is_stored = is_falsified and not requirement.simulations
        return [
            requirement.name,
            "inconclusive" if is_open else requirement.verdict,
            format_margin_with_unit(requirement),
            *[format_seconds(requirement.time_margin)] * has_deadline,
            format_seconds(requirement.time),
            "0 (stored)" if is_stored else str(requirement.simulations),
        ]

    titles = ["requirement", "verdict", "margin", *["time margin"] * has_deadline, "when"]
    return format_table([*titles, "simulations"], map(format_row, result.requirements))


def _shorten_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
