"""The window's export menu."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from harness.dataset.journal import RunState
from harness.dataset.paths import validate_output
from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from harness.rendering.markup import render_charts_svg
from harness.rendering.theme import LIGHT
from harness.views import report
from harness.views.automaton import render_graph_svg
from harness.views.desktop import exports
from harness.views.desktop.automaton_tab import AutomatonTab
from harness.views.desktop.signals import SignalsTab
from harness.views.desktop.summary import Summary
from specs.atomic_write import write_atomically
from specs.errors import UsageError


class ExportMenu(QMenu):
    """Saves what the three panels display. The window keeps ``run`` and ``theme`` up to date."""

    automaton_needed = Signal()
    """The receiver displays the automaton before it returns."""
    finished = Signal(str, int)
    """A status message, and for how many milliseconds to show it (0: until the next)."""

    def __init__(
        self, parent: QWidget, summary: Summary, signals: SignalsTab, automaton: AutomatonTab
    ) -> None:
        super().__init__(parent)
        self.run: Run[Dataset] | None = None
        self.theme = LIGHT
        self._summary, self._signals, self._automaton = summary, signals, automaton
        self.export_signals = self.addAction("Signals plot…", self._export_signals)
        self.export_history = self.addAction("Robustness plot…", self._export_history)
        self.export_automaton = self.addAction("Automaton…", self._export_automaton)
        self.addSeparator()
        self.export_counterexample = self.addAction("Counterexample…", self._export_counterexample)
        self.export_input = self.addAction("This simulation's input…", self._export_input)
        self.export_trace = self.addAction("This simulation's trace…", self._export_trace)
        self.addSeparator()
        self.export_report = self.addAction("Report…", self._export_report)

    def update_enabled_states(self) -> None:
        state, view = self.run.state if self.run else RunState(), self._signals.view
        self.export_signals.setEnabled(view is not None)
        self.export_history.setEnabled(bool(state.simulated or state.reused))
        self.export_automaton.setEnabled(bool(state.automata))
        self.export_counterexample.setEnabled(self.get_counterexample_id() is not None)
        self.export_input.setEnabled(view is not None)
        self.export_trace.setEnabled(view is not None and view.record.trace is not None)
        self.export_report.setEnabled(state.started is not None)

    def get_counterexample_id(self) -> str | None:
        """The record that falsifies the selected requirement, if any."""
        result = self.run.state.standings.get(self._summary.requirement or "") if self.run else None
        return result.record if result and result.verdict == "falsified" else None

    def _export_file(
        self, name: str, name_filters: str, write_file: Callable[[Path], None]
    ) -> None:
        if self.run and (path := exports.prompt_for_path(self, name, name_filters)) is not None:
            try:
                validate_output(path, self.run.dataset.path)
                write_file(path)
            except (UsageError, OSError) as error:
                self.finished.emit(f"Not saved: {error}", 0)
            else:
                self.finished.emit(f"Saved {path}", 5000)

    def _export_image(self, name: str, widget: QWidget, render_svg: Callable[[], str]) -> None:
        self._export_file(name, exports.IMAGE_FILTER, exports.capture_image(widget, render_svg))

    def _export_signals(self) -> None:
        render_svg = partial(render_charts_svg, self._signals.stack.charts, self.theme)
        self._export_image("signals", self._signals.stack.content_widget, render_svg)

    def _export_history(self) -> None:
        plot = self._summary.history
        charts = [plot.chart.zoom_to(plot.zoom)]
        self._export_image(
            "robustness", plot, partial(render_charts_svg, charts, self.theme, 720, 300)
        )

    def _export_automaton(self) -> None:
        self.automaton_needed.emit()
        if (view := self._automaton.current_view) is not None:
            render_svg = partial(render_graph_svg, view.graph, self.theme)
            self._export_image("automaton", self._automaton.content_widget, render_svg)

    def _export_counterexample(self) -> None:
        if self.run and (record_id := self.get_counterexample_id()) is not None:
            read_record = partial(self.run.dataset.read_record, record_id, ())
            self._export_file(
                "counterexample",
                exports.CSV_FILTER,
                lambda path: exports.save_input(path, read_record()),
            )

    def _export_input(self) -> None:
        if (view := self._signals.view) is not None:
            write_file = partial(exports.save_input, record=view.record)
            self._export_file("input", exports.CSV_FILTER, write_file)

    def _export_trace(self) -> None:
        if (view := self._signals.view) is not None:
            write_file = partial(exports.save_trace, record=view.record)
            self._export_file("trace", exports.CSV_FILTER, write_file)

    def _export_report(self) -> None:
        if (run := self.run) is not None:

            def write_file(path: Path) -> None:
                # A separate Run, since render_report consumes journal entries.
                write_atomically(path, report.render_report(Run(run.dataset, run.id)).encode())

            self._export_file("report", exports.HTML_FILTER, write_file)
