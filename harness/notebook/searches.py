"""Adapts a search to a notebook: progress, interruption, and a dataset that does not last."""

import functools
import shutil
import sys
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.dataset.journal import Entry, RunState
from harness.dataset.maintenance import get_writable_path
from harness.dataset.paths import resolve_dataset_path
from harness.dataset.runs import Listener
from harness.dataset.store import Dataset
from harness.execution.result import Result
from harness.formatting import format_count, format_html_table
from harness.options import DEFAULT_DATASET

UPDATE_SECONDS = 0.25
"""The least time between two updates of the progress display, but for a new phase."""


def add_notebook_support(search: Callable[..., Any], returns_result: bool) -> Callable[..., Any]:
    """Wrap ``search``, which takes ``dataset`` and ``listener``, and accept ``dataset=None``.

    With ``returns_result``, interrupting a kernel returns the ``Result`` so far.
    """

    @functools.wraps(search)
    def run_search(*arguments: Any, **options: Any) -> Any:
        if options.get("dataset", DEFAULT_DATASET) is not None:
            return run_in_dataset(*arguments, **options)
        directory = resolve_dataset_path(None)
        remove_directory = functools.partial(shutil.rmtree, directory, ignore_errors=True)
        try:
            outcome = run_in_dataset(*arguments, **options | {"dataset": directory})
        except BaseException:
            remove_directory()
            raise
        # Plots and counterexample files are read from it for as long as the result is in use.
        weakref.finalize(outcome if returns_result else outcome.last, remove_directory)
        return outcome

    def run_in_dataset(*arguments: Any, **options: Any) -> Any:
        if not _is_in_kernel():
            return search(*arguments, **options)
        progress = _ProgressDisplay(options.get("listener"))
        try:
            return search(*arguments, **options | {"listener": progress})
        except KeyboardInterrupt:
            if progress.state is None or not returns_result:
                raise
            return _recover_result(progress.state, Path(options.get("dataset", DEFAULT_DATASET)))
        finally:
            progress.show_ending()

    run_search.__module__ = "harness"  # Where pickle finds this object.
    return run_search


def _is_in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _recover_result(state: RunState, dataset_path: Path) -> Result:
    dataset = Dataset.open(get_writable_path(dataset_path))
    ids = reversed(dataset.list_run_ids())
    run_id = next((id for id in ids if dataset.read_start_entry(id) == state.started), None)
    return Result.of(state, dataset.path, run_id)


class _ProgressDisplay:
    """A listener that keeps one output of the cell up to date, and calls the user's listener."""

    def __init__(self, listener: Listener | None) -> None:
        self.state: RunState | None = None
        self._listener = listener
        self._handle: Any = None
        self._last_update_time = 0.0

    def __call__(self, entry: Entry, state: RunState) -> None:
        self.state = state
        is_due = time.monotonic() - self._last_update_time > UPDATE_SECONDS
        if state.started and (is_due or entry.kind == "phase"):
            caption = f"{state.format_budget_use()}. {state.phase}"
            rows = Result.of(state).format_rows(is_final=False)
            table = format_html_table(caption, Result.ROW_TITLES, rows)
            self._show_output({"text/plain": caption, "text/html": table})
        if self._listener is not None:
            self._listener(entry, state)

    def show_ending(self) -> None:
        """Replace the table by one line, since the result has a table of its own."""
        if (state := self.state) is not None:
            ending = state.finished.ending if state.finished else "interrupted"
            count = format_count(state.simulations, "simulation")
            self._show_output({"text/plain": f"{count} in {state.seconds:.1f} s: {ending}."})

    def _show_output(self, content: dict[str, str]) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)
        self._last_update_time = time.monotonic()
