"""The tab that compares two runs."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFormLayout, QHeaderView, QSplitter, QVBoxLayout, QWidget

from harness.formatting import format_count
from harness.rendering.theme import LIGHT, Theme
from harness.views.catalog import Catalog
from harness.views.comparison import (
    CHANGE_TITLES,
    INPUT_TITLES,
    REQUIREMENT_TITLES,
    Comparison,
    fill_comparison,
    format_input_row,
)
from harness.views.desktop.application import BackgroundWorker
from harness.views.desktop.widgets import RunSelector, Table, create_label

MAX_INPUT_ROWS = 500


class CompareTab(QWidget):
    """What changed, each requirement's results in both runs, and those of each input."""

    runs_changed = Signal()
    input_opened = Signal(str, str, str)
    """The input's record in the old run and in the new one, or "", and the requirement's name."""

    def __init__(self, background: BackgroundWorker) -> None:
        super().__init__()
        self._background = background
        self.comparison: Comparison | None = None
        self._theme = LIGHT
        self._requirement: str | None = None
        self._input_indices: list[int] = []
        self.old_run, self.new_run = RunSelector(), RunSelector()
        self.status, self.notes = create_label(wrap=True), create_label(wrap=True)
        self.changes, self.requirements, self.inputs = (
            Table(*map(str.capitalize, titles))
            for titles in (CHANGE_TITLES, REQUIREMENT_TITLES, INPUT_TITLES)
        )
        for table in (self.changes, self.requirements, self.inputs):
            table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.requirements.currentItemChanged.connect(self._show_inputs)
        self.inputs.itemActivated.connect(self._open_input)
        form = QFormLayout()
        for title, selector in (("Old", self.old_run), ("New", self.new_run)):
            selector.activated.connect(self.runs_changed)
            form.addRow(title, selector)
        bottom = QWidget()
        bottom_layout = QVBoxLayout(bottom)
        bottom_layout.setContentsMargins(0, 0, 0, 0)
        bottom_layout.addWidget(self.notes)
        bottom_layout.addWidget(self.inputs)
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        for widget in (self.changes, self.requirements, bottom):
            splitter.addWidget(widget)
        splitter.setSizes([100, 220, 260])
        layout = QVBoxLayout(self)
        layout.addLayout(form)
        layout.addWidget(self.status)
        layout.addWidget(splitter, 1)

    @property
    def run_ids(self) -> tuple[str | None, str | None]:
        return self.old_run.currentData(), self.new_run.currentData()

    def load_comparison(self, catalog: Catalog, requirement: str | None, theme: Theme) -> None:
        """Compare the selected runs in the background. ``requirement`` is selected at first."""
        self._requirement = requirement
        (old_id, new_id), self._theme = self.run_ids, theme
        self._background.cancel_job("comparison")
        if old_id is None or new_id is None or old_id == new_id:
            self.display_placeholder(
                "Select two different runs. After a change to the model or the problem, run again "
                "on this dataset."
            )
            return
        if self.comparison is None or tuple(r.id for r in self.comparison.runs) != self.run_ids:
            self.display_placeholder("Comparing…")

        def start_comparison(comparison: Comparison) -> None:
            steps = fill_comparison(catalog, comparison)
            self._background.submit_steps("comparison", steps, partial(self._display, comparison))

        self._background.submit_job(
            "comparison",
            lambda: Comparison(runs=(catalog.read_run(old_id), catalog.read_run(new_id))),
            start_comparison,
        )

    def display_placeholder(self, text: str) -> None:
        self.comparison = None
        self.status.setText(text)
        self.notes.clear()
        for table in (self.changes, self.requirements, self.inputs):
            table.set_rows([])

    def _display(self, comparison: Comparison) -> None:
        self.comparison = None
        self.changes.set_rows(comparison.format_changes())
        self.requirements.set_rows(comparison.format_requirements())
        self.comparison = comparison
        unchanged = [] if comparison.changes else ["Nothing changed in the model or the problem."]
        self.status.setText(
            " ".join([*unchanged, comparison.format_input_counts(), *comparison.notes])
        )
        if self.requirements.currentItem() is None and comparison.requirements:
            names = [requirement.name for requirement in comparison.requirements]
            row = names.index(self._requirement) if self._requirement in names else 0
            self.requirements.setCurrentItem(self.requirements.rows[row])
        else:
            self._show_inputs()

    def _show_inputs(self) -> None:
        if self.comparison is None or (row := self.requirements.currentIndex().row()) < 0:
            return
        requirement = self.comparison.requirements[row]
        self._input_indices = requirement.sort_inputs()[:MAX_INPUT_ROWS]
        pairs = [requirement.evaluations[index] for index in self._input_indices]
        ids = [self.comparison.inputs[index] for index in self._input_indices]
        self.inputs.set_rows(list(map(format_input_row, ids, pairs, strict=True)))
        for item, pair in zip(self.inputs.rows, pairs, strict=True):
            for column, evaluation in enumerate(pair, 1):
                colour = "violation" if evaluation and evaluation.is_violated else "ink"
                item.setForeground(column, QColor(self._theme[colour if evaluation else "muted"]))
        count = format_count(len(requirement.evaluations), "input")
        limit = f"the first {MAX_INPUT_ROWS} of " * (len(requirement.evaluations) > MAX_INPUT_ROWS)
        heading = f"{requirement.name} on {limit}{count}. Double-click one to overlay both runs."
        self.notes.setText("\n".join([heading, *requirement.list_notes()]))

    def _open_input(self) -> None:
        if self.comparison is not None and (row := self.inputs.currentIndex().row()) >= 0:
            old_id, new_id = self.comparison.inputs[self._input_indices[row]]
            name = self.comparison.requirements[self.requirements.currentIndex().row()].name
            self.input_opened.emit(old_id or "", new_id or "", name)
