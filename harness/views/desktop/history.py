"""The plot of one requirement's result in each simulation of a run, new or reused."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from harness.dataset.evaluation import Evaluation
from harness.dataset.journal import RunState
from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from harness.rendering.theme import Theme
from harness.views import overview
from harness.views.catalog import Catalog
from harness.views.desktop.application import BackgroundWorker
from harness.views.desktop.plot import Plot
from harness.views.desktop.widgets import create_metric_selector


class HistoryPanel(QWidget):
    """Shows the most informative metric of a requirement, until the user selects another."""

    changed = Signal()
    """The receiver calls ``display``."""

    def __init__(self, background: BackgroundWorker) -> None:
        super().__init__()
        self._background = background
        self._selected_metric: overview.Metric | None = None
        self._reused: list[tuple[str, Evaluation]] = []
        """The id and result of each reused record. The background thread appends to it."""
        self._reused_key: object = None
        self._chart_key: object = None
        self.plot, self.metric_selector = Plot(), create_metric_selector()
        self.plot.setMinimumHeight(150)
        self.metric_selector.activated.connect(self._select_metric)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.metric_selector, alignment=Qt.AlignmentFlag.AlignRight)
        layout.addWidget(self.plot, 1)

    def reset_view(self) -> None:
        """Discard the zoom, the selected metric and all that was loaded."""
        self.plot.zoom = self._selected_metric = self._reused_key = self._chart_key = None

    def load_reused(self, catalog: Catalog, run: Run[Dataset] | None, name: str | None) -> None:
        """Evaluate requirement ``name`` on the records that ``run`` reused, in the background."""
        key = name, run and (run.state.reused, len(run.state.evidence))
        if key == self._reused_key:
            return
        self._reused, self._reused_key = [], key
        self._background.cancel_job("reused")
        if run and name and run.state.reused:
            steps = catalog.evaluate_reused(run, name, self._reused)
            self._background.submit_steps("reused", steps, self.changed.emit, self.changed.emit)

    def get_numbered_records(self, state: RunState) -> dict[int, str]:
        """Return the record of each point, by its x."""
        reused_ids = [id for id, _ in self._reused.copy()]
        entries = overview.get_numbered_simulations(state)
        own_ids = {entry.number: entry.record for entry in reversed(entries)}
        return dict(enumerate(reused_ids, 1 - len(reused_ids))) | own_ids

    def display(self, state: RunState, name: str | None, marker: int | None, theme: Theme) -> None:
        metric = self._selected_metric or overview.select_metric(state.standings.get(name or ""))
        key = name, marker, metric, len(state.simulated), len(self._reused), theme
        if key != self._chart_key:
            self._chart_key = key
            self.metric_selector.setCurrentIndex(self.metric_selector.findData(metric))
            reused = [evaluation for _, evaluation in self._reused.copy()]
            title = name or "a requirement"
            self.plot.display(
                overview.build_history_chart(state, title, marker, metric, reused), theme
            )

    def _select_metric(self) -> None:
        self._selected_metric = self.metric_selector.currentData()
        self.changed.emit()
