"""The left panel of the window: the run's progress and each requirement's result."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QHBoxLayout,
    QHeaderView,
    QPlainTextEdit,
    QProgressBar,
    QVBoxLayout,
    QWidget,
)

from harness.dataset.journal import RequirementResult, RunState
from harness.execution.result import format_costs
from harness.rendering.charts import format_number, format_seconds
from harness.rendering.findings import (
    format_causes,
    format_coverage,
    format_evidence,
    format_margin_with_unit,
)
from harness.rendering.theme import Theme
from harness.views import overview
from harness.views.desktop.application import BackgroundWorker
from harness.views.desktop.history import HistoryPanel
from harness.views.desktop.plot import Plot
from harness.views.desktop.widgets import Table, create_label

MAX_VISIBLE_ROWS = 10
FINDINGS_HEIGHT = 150


class Summary(QWidget):
    """The status, the budget, the table of requirements and the progress charts."""

    def __init__(self, background: BackgroundWorker) -> None:
        super().__init__()
        self._names: list[str] = []
        self.title, self.status, self.costs = (
            create_label(bold=True),
            create_label(wrap=True),
            create_label(),
        )
        self.warning = create_label(bold=True, wrap=True)
        self.findings = QPlainTextEdit(readOnly=True)
        self.findings.setMaximumHeight(FINDINGS_HEIGHT)
        self.budget = QProgressBar()
        self.table = Table("Requirement", "Status", "Margin", "Time margin")
        self.table.fit_number_columns()
        for column in (1, 2, 3):
            self.table.header().setSectionResizeMode(
                column, QHeaderView.ResizeMode.ResizeToContents
            )
        self.history_panel = HistoryPanel(background)
        self.history, self.loss, self.search = self.history_panel.plot, Plot(), Plot()
        curves = QHBoxLayout()
        for plot in (self.loss, self.search):
            plot.setFixedHeight(150)
            curves.addWidget(plot)
        layout = QVBoxLayout(self)
        for widget in (self.title, self.status, self.budget, self.costs, self.table, self.warning):
            layout.addWidget(widget)
        layout.addWidget(self.findings)
        layout.addWidget(self.history_panel, 1)
        layout.addLayout(curves)

    @property
    def requirement(self) -> str | None:
        """The name of the selected requirement, if any."""
        row = self.table.currentIndex().row()
        return self._names[row] if row >= 0 else None

    def measure_width(self) -> int:
        """Return the width in pixels at which the table shows every name in full."""
        table, header = self.table, self.table.header()
        columns = [column for column in range(4) if not table.isColumnHidden(column)]
        return 26 + sum(max(table.sizeHintForColumn(c), header.sectionSizeHint(c)) for c in columns)

    def select_requirement(self, name: str) -> None:
        self.table.setCurrentItem(self.table.rows[self._names.index(name)])

    def display(
        self, state: RunState, is_live: bool, status: str, corruption: list[str], theme: Theme
    ) -> None:
        """Show ``state``. ``corruption`` holds the dataset's messages about corrupt files."""
        started = state.started
        self.title.setText(f"{started.problem}, method {started.method}" if started else "No run")
        self.status.setText(status[:400])
        self.costs.setText(format_costs(state) if started else "")
        # QProgressBar takes 32-bit values, and a budget may be larger.
        self.budget.setValue(round(100 * state.get_budget_fraction()))
        self.budget.setFormat(state.format_budget_use())
        reasons = overview.get_inconclusive_reasons(state, is_live)
        self._fill_table(state, reasons, is_live, theme)
        warnings = ["Some stored data is unreadable. See Messages."] if corruption else []
        if reason := reasons.get(self.requirement or ""):
            warnings.append(f"{self.requirement} is no clean pass. {reason}"[:400])
        self.warning.setText("\n".join(warnings))
        self.warning.setVisible(bool(warnings))
        for plot, chart in (
            (self.loss, overview.build_progress_chart(state, "loss")),
            (self.search, overview.build_progress_chart(state, "search")),
        ):
            plot.setVisible(chart is not None)
            if chart is not None:
                plot.display(chart, theme)

    def display_findings(self, state: RunState, explained: RequirementResult | None) -> None:
        """Show the selected requirement's evidence, or else the causes in ``explained``."""
        sentences = []
        if (result := state.standings.get(self.requirement or "")) and result.evidence:
            sentences = [*format_evidence(result, state.coverage), *format_coverage(state.coverage)]
        elif explained and explained.causes and explained.name == self.requirement:
            sentences = format_causes(explained.causes, explained.unit)
        if (
            text := "\n".join(sentences)
        ) != self.findings.toPlainText():  # Keeps the scroll position.
            self.findings.setPlainText(text)
        self.findings.setVisible(bool(text))

    def _fill_table(
        self, state: RunState, reasons: dict[str, str], is_live: bool, theme: Theme
    ) -> None:
        requirement_results = list(state.standings.values())
        if list(state.standings) != self._names:
            self._names = list(state.standings)
            with QSignalBlocker(self.table):
                self.table.set_row_names(self._names)
                if requirement_results:
                    falsified = [
                        requirement_result.verdict == "falsified"
                        for requirement_result in requirement_results
                    ]
                    self.table.setCurrentItem(self.table.rows[falsified.index(max(falsified))])
            rows = self.table.sizeHintForRow(0) * min(len(requirement_results), MAX_VISIBLE_ROWS)
            self.table.setFixedHeight(rows + self.table.header().sizeHint().height() + 6)
        self.table.setColumnHidden(3, all(r.time_margin is None for r in requirement_results))
        for item, requirement_result in zip(self.table.rows, requirement_results, strict=True):
            item.setText(
                1,
                overview.format_verdict(
                    requirement_result, requirement_result.name in reasons, is_live
                ),
            )
            item.setText(2, format_margin_with_unit(requirement_result, 6))
            item.setToolTip(2, f"Robustness {format_number(requirement_result.robustness)}")
            item.setText(3, format_seconds(requirement_result.time_margin))
            colour = overview.get_verdict_colour(
                requirement_result, requirement_result.name in reasons
            )
            item.setForeground(1, QColor(theme[colour]))
