"""Terminal output of a run: a status line during it, and a summary after."""

import math
import time
from pathlib import Path
from types import TracebackType

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from harness.dataset.journal import Entry, RequirementResult, RunState, Simulated, Started
from harness.dataset.maintenance import get_writable_path
from harness.execution.result import Result, format_failure
from harness.formatting import (
    discard_output,
    format_count,
    is_broken_pipe,
    print_lines,
    replace_control_characters,
)

MIN_PROGRESS_INTERVAL = 5.0
"""The minimum seconds between two lines of progress in a log file."""
MAX_PRINTED_FAILURES = 5
MAX_MESSAGE_LENGTH = 500


class _ErrorConsole(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with status 1, which means a violation."""
        discard_output(self.file)


class LiveProgress:
    """A listener that keeps one status line on a terminal, and writes few lines elsewhere.

    With ``window_dataset``, it opens the window on that dataset when the run starts.
    """

    def __init__(
        self, *, announces_violations: bool = True, window_dataset: Path | None = None
    ) -> None:
        self._announces_violations, self._window_dataset = announces_violations, window_dataset
        self.state: RunState | None = None
        self._console = _ErrorConsole(stderr=True, highlight=False)
        self._spinner = Spinner("dots")
        self._live = Live(self._spinner, console=self._console, transient=True)
        self._last_print_time = time.monotonic()
        self._falsified: set[str] = set()

    def __enter__(self) -> LiveProgress:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._live.stop()

    def __call__(self, entry: Entry, state: RunState) -> None:
        self.state = state
        if isinstance(entry, Started) and self._window_dataset is not None:
            from harness.views.launcher import launch_window

            if reason := launch_window(get_writable_path(self._window_dataset)):
                self.print_message(reason)
        elif (
            isinstance(entry, RequirementResult)
            and self._announces_violations
            and entry.verdict == "falsified"
            and not entry.regression
        ):
            again = "again " * (entry.name in self._falsified)
            self._falsified.add(entry.name)
            self.print_message(f"{entry.name} falsified {again}at simulation {state.simulations}")
        elif isinstance(entry, Simulated) and entry.failed and state.failed <= MAX_PRINTED_FAILURES:
            self.print_message(format_failure(entry, MAX_MESSAGE_LENGTH))
        if self._console.is_terminal:
            self._spinner.text = Text(
                replace_control_characters(_format_status_line(state)), no_wrap=True
            )
        elif time.monotonic() - self._last_print_time > MIN_PROGRESS_INTERVAL:
            self.print_message(_format_status_line(state))

    def print_message(self, text: str) -> None:
        """Print ``text`` to stderr, above the status line."""
        self._last_print_time = time.monotonic()
        try:
            self._console.print(Text(replace_control_characters(text)), soft_wrap=True)
        except OSError as error:
            if not is_broken_pipe(error):
                raise
            self._console.on_broken_pipe()


def format_margins(
    margin: float | None, time_margin: float | None, robustness: float | None
) -> list[str]:
    """Return a field for each margin that adds information to ``robustness``."""
    fields = [] if margin in (None, math.inf, robustness) else [f"margin {margin:.6g}"]
    return fields if time_margin is None else [*fields, f"time margin {time_margin:.6g} s"]


def format_result_lines(
    requirement_result: RequirementResult, robustness_label: str = "closest robustness"
) -> list[str]:
    """Return a headline and indented details. ``robustness_label`` applies unless falsified."""
    fields = [f"{requirement_result.name}: {requirement_result.verdict}"]
    if requirement_result.counterexample:
        cost = f"after {format_count(requirement_result.simulations, 'simulation')}"
        fields[0] += f" {cost if requirement_result.simulations else 'by a stored simulation'}"
    if requirement_result.robustness is not None:
        label = "robustness" if requirement_result.verdict == "falsified" else robustness_label
        fields.append(f"{label} {requirement_result.robustness:.6g}")
    fields += format_margins(
        requirement_result.margin, requirement_result.time_margin, requirement_result.robustness
    )
    details = [requirement_result.explanation] if requirement_result.explanation else []
    if requirement_result.inconclusive_reason not in ("", requirement_result.explanation):
        details.append(requirement_result.inconclusive_reason)
    if requirement_result.counterexample:
        details.append(f"Input:  {requirement_result.counterexample}")
    details += [f"Replay: {line}" for line in requirement_result.replay]
    return [", ".join(fields), *(f"  {line}" for line in details)]


def print_failures(result: Result) -> None:
    """Print the first ``MAX_PRINTED_FAILURES`` failed simulations, with their replay commands."""
    if result.failures:
        print_lines("", f"Findings: {format_count(len(result.failures), 'failed simulation')}")
    for failure in result.failures[:MAX_PRINTED_FAILURES]:
        print_lines(f"  {format_failure(failure, MAX_MESSAGE_LENGTH)}")
        print_lines(*(f"    Replay: {line}" for line in failure.replay))
    if (omitted_count := len(result.failures) - MAX_PRINTED_FAILURES) > 0:
        print_lines(f"  and {omitted_count} more, which the report lists")


def _format_status_line(state: RunState) -> str:
    requirement_results = state.standings.values()
    falsified_count = sum(
        requirement_result.verdict == "falsified" for requirement_result in requirement_results
    )
    parts = [
        state.format_budget_use(),
        f"{falsified_count}/{len(requirement_results)} falsified",
    ]
    unresolved = [
        s for s in requirement_results if s.verdict != "falsified" and s.robustness is not None
    ]
    if unresolved:
        least_robust = min(
            unresolved, key=lambda requirement_result: requirement_result.robustness or 0.0
        )
        parts.append(f"closest {least_robust.name} {least_robust.robustness:.4g}")
    return " | ".join([*parts, "Paused" if state.paused else state.phase])
