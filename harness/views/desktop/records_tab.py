"""The tab that lists the dataset's records against the requirements."""

import time
from typing import Any, get_args

from PySide6.QtCore import (
    QAbstractTableModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QSignalBlocker,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QLineEdit, QTableView, QVBoxLayout, QWidget

from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from harness.formatting import collapse_whitespace
from harness.rendering.theme import LIGHT
from harness.views.catalog import Catalog, RequirementColumn, create_typed_column
from harness.views.desktop.application import BackgroundWorker
from harness.views.desktop.widgets import (
    create_button,
    create_label,
    create_metric_selector,
    format_tooltip,
    measure_number_width,
    set_message,
)
from harness.views.record_table import PENDING, TEXT_COLUMNS, RecordTable, Scope
from specs.errors import UsageError

type Index = QModelIndex | QPersistentModelIndex

REORDER_SECONDS = 1.0
"""The least time between two changes of the row order while cells are being evaluated."""
MAX_COLUMN_WIDTH = 280
MAX_PIN_COUNT = 20
"""The most simulations that one click pins."""
_DISPLAY, _TOOLTIP = Qt.ItemDataRole.DisplayRole.value, Qt.ItemDataRole.ToolTipRole.value
_FOREGROUND = Qt.ItemDataRole.ForegroundRole.value


def _wrap_title(name: str) -> str:
    """Break a long name into two lines, after the separator that is nearest to its middle."""
    name = collapse_whitespace(name)
    breaks = [index + 1 for index, character in enumerate(name[:-1]) if character in "_ ."]
    if len(name) <= 14 or not breaks:
        return name
    index = min(breaks, key=lambda index: abs(2 * index - len(name)))
    return f"{name[:index]}\n{name[index:]}"


class _RecordModel(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.table: RecordTable | None = None
        self.ids: list[str] = []
        self.columns: list[str | RequirementColumn] = []
        self.theme = LIGHT
        self.has_pending_cells = False
        """Whether a cell has been painted before its evaluation."""

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.ids)

    def columnCount(self, parent: Index | None = None) -> int:
        return len(self.columns)

    def data(self, index: Index, role: int = _DISPLAY) -> Any:
        if role not in (_DISPLAY, _TOOLTIP, _FOREGROUND) or self.table is None:
            return None
        id, column = self.ids[index.row()], self.columns[index.column()]
        if role == _DISPLAY:
            text = self.table.format_cell(id, index.column(), column)
            self.has_pending_cells |= text == PENDING
            return text
        evaluation = None if isinstance(column, str) else self.table.get_evaluation(id, column)
        if role == _TOOLTIP:
            return format_tooltip(evaluation.error or evaluation.verdict if evaluation else id)
        if evaluation is None or evaluation.verdict == "not violated":
            return None
        return QColor(self.theme["violation" if evaluation.is_violated else "warning"])

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY) -> Any:
        if role not in (_DISPLAY, _TOOLTIP) or orientation != Qt.Orientation.Horizontal:
            return None
        if isinstance(column := self.columns[section], str):
            return column if role == _DISPLAY else None
        return _wrap_title(column.name) if role == _DISPLAY else format_tooltip(column.text)

    def set_content(self, ids: list[str], columns: list[str | RequirementColumn]) -> None:
        if columns != self.columns or len(ids) != len(self.ids):
            self.beginResetModel()
            self.ids, self.columns = ids, columns
            self.endResetModel()
        self.ids = ids


class RecordsTab(QWidget):
    """Reads and evaluates in the background, and only between ``load_run`` and ``stop_loading``."""

    record_opened = Signal(str, str)
    """A record's id, and the name or text of the cell's requirement, if it has one."""
    pins_requested = Signal(list)

    def __init__(self, background: BackgroundWorker) -> None:
        super().__init__()
        self._background = background
        self._last_reorder_time = 0.0
        self._filter_error = ""
        self.model = _RecordModel(self)
        self.message, self.status = create_label(bold=True, wrap=True), create_label(wrap=True)
        self.message.hide()
        self.requirement = QLineEdit(
            placeholderText="Try a requirement on every stored trace:  always (x < 3)",
            clearButtonEnabled=True,
        )
        self.requirement.returnPressed.connect(self._add_typed_column)
        self.requirement.textEdited.connect(lambda: set_message(self.message, ""))
        self.clear_button = create_button("Clear", "Remove the columns of typed requirements")
        self.clear_button.clicked.connect(lambda: self._set_typed_columns([]))
        self.filter = QLineEdit(
            placeholderText="Filter:  violated, a word, or column < 3", clearButtonEnabled=True
        )
        self.filter.textChanged.connect(self._reorder_rows)
        self.scope, self.metric_selector = QComboBox(), create_metric_selector()
        self.scope.addItems(get_args(Scope.__value__))
        self.metric_selector.setCurrentIndex(self.metric_selector.findData("margin"))
        for box in (self.scope, self.metric_selector):
            box.currentIndexChanged.connect(self._reorder_rows)
        self.pin_button = create_button("Pin selected", "Overlay these simulations in Signals")
        self.pin_button.clicked.connect(self._pin_selection)

        self.view = view = QTableView(wordWrap=False, showGrid=False)
        view.setAlternatingRowColors(True)
        view.setModel(self.model)
        view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        view.verticalHeader().hide()
        view.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        view.activated.connect(self._open_cell)
        view.verticalScrollBar().valueChanged.connect(self._prioritize_visible_rows)
        header = view.horizontalHeader()
        header.setHighlightSections(False)  # Otherwise each repaint tests every row's selection.
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(0, Qt.SortOrder.DescendingOrder)
        header.sortIndicatorChanged.connect(self._reorder_rows)

        top, filters, layout = QHBoxLayout(), QHBoxLayout(), QVBoxLayout(self)
        top.addWidget(self.requirement, 1)
        top.addWidget(self.clear_button)
        filters.addWidget(self.filter, 1)
        for widget in (self.scope, self.metric_selector, self.pin_button):
            filters.addWidget(widget)
        layout.addLayout(top)
        layout.addWidget(self.message)
        layout.addLayout(filters)
        layout.addWidget(view, 1)
        layout.addWidget(self.status)

    def load_run(self, catalog: Catalog, run: Run[Dataset] | None) -> None:
        """List the records against the requirements of ``run``, or add the new ones."""
        table = self.model.table
        if run is None or run.state.started is None:
            self.model.table = None
            self.model.set_content([], [])
            self.status.setText("No run")
            return
        if table is None or table.run is not run:
            texts = [column.text for column in table.typed_columns] if table else []
            self.model.set_content([], [])
            self.model.table = table = RecordTable(catalog, run)
            table.add_typed_texts(texts)
            self.status.setText("Loading…")
        self._background.cancel_job("evaluation")
        self._background.submit_steps("records", table.load_rows(), self._finish_loading)

    def stop_loading(self) -> None:
        for kind in ("records", "evaluation"):
            self._background.cancel_job(kind)

    def _finish_loading(self) -> None:
        self._reorder_rows()
        self._start_evaluation()

    def _start_evaluation(self) -> None:
        if (table := self.model.table) is not None and not self._background.has_job("records"):
            steps = table.evaluate_rows()
            self._background.submit_steps(
                "evaluation", steps, self._reorder_rows, self._show_progress
            )

    def _show_progress(self) -> None:
        if time.monotonic() - self._last_reorder_time > REORDER_SECONDS:
            self._reorder_rows()
        else:
            self._update_status()
        if self.model.has_pending_cells:
            self.model.has_pending_cells = False
            # At once: painting calls Python for each cell, which is slow while the worker runs.
            self.view.viewport().repaint()

    def _add_typed_column(self) -> None:
        if (table := self.model.table) is None or not (text := self.requirement.text().strip()):
            return
        try:
            column = create_typed_column(table.run, text)
        except UsageError as error:
            set_message(self.message, str(error)[:600])
        else:
            self._set_typed_columns([column, *(c for c in table.typed_columns if c.text != text)])

    def _set_typed_columns(self, columns: list[RequirementColumn]) -> None:
        if (table := self.model.table) is not None:
            table.typed_columns = columns
            self._reorder_rows()
            self.view.horizontalScrollBar().setValue(0)
            self._start_evaluation()

    def _reorder_rows(self) -> None:
        """Filter and sort again. The selection, the sort column and the scroll position stay."""
        model, header = self.model, self.view.horizontalHeader()
        if (table := model.table) is None:
            return
        table.metric, columns = self.metric_selector.currentData(), table.list_columns()
        index, order = header.sortIndicatorSection(), header.sortIndicatorOrder()
        sort_column = model.columns[index] if 0 <= index < len(model.columns) else None
        if sort_column is None or index >= len(TEXT_COLUMNS):
            index = columns.index(sort_column, len(TEXT_COLUMNS)) if sort_column in columns else 0
        try:
            scope = get_args(Scope.__value__)[self.scope.currentIndex()]
            ids, self._filter_error = table.select_rows(scope, self.filter.text()), ""
        except UsageError as error:
            ids, self._filter_error = [], str(error)
        ids = table.sort_rows(ids, index, order == Qt.SortOrder.DescendingOrder)
        if ids != model.ids or columns != model.columns:
            self._replace_content(ids, columns)
        with QSignalBlocker(header):
            header.setSortIndicator(index, order)
        self.view.viewport().update()
        self._last_reorder_time = time.monotonic()
        self._prioritize_visible_rows()
        self._update_status()

    def _replace_content(self, ids: list[str], columns: list[str | RequirementColumn]) -> None:
        view, has_new_columns = self.view, columns != self.model.columns
        selected_ids, position = set(self._get_selected_ids()), view.verticalScrollBar().value()
        view.clearSelection()
        self.model.set_content(ids, columns)
        selection = QItemSelection()
        for row in [row for row, id in enumerate(ids) if id in selected_ids][:MAX_PIN_COUNT]:
            selection.select(self.model.index(row, 0), self.model.index(row, len(columns) - 1))
        view.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.Select)
        view.verticalScrollBar().setValue(position)
        samples = "2000-00-00 00:00:00", "0000000", "ok, replay"
        for index, column in enumerate(columns if has_new_columns else ()):
            text = column if isinstance(column, str) else _wrap_title(column.name)
            width = max(map(self.fontMetrics().horizontalAdvance, text.split("\n"))) + 28
            if index < len(samples):
                width = max(width, self.fontMetrics().horizontalAdvance(samples[index]) + 16)
            else:
                width = max(width, measure_number_width(self) + 20 * (not isinstance(column, str)))
            view.setColumnWidth(index, min(width, MAX_COLUMN_WIDTH))

    def _prioritize_visible_rows(self) -> None:
        if (table := self.model.table) is not None:
            first_row = max(self.view.rowAt(0), 0)
            row_count = self.view.height() // self.view.verticalHeader().defaultSectionSize()
            table.priority_ids = self.model.ids[first_row : first_row + row_count]

    def _update_status(self) -> None:
        if (table := self.model.table) is not None:
            counts = f"{len(self.model.ids):,} of {len(table.catalog.record_ids):,} records."
            self.status.setText(f"{counts} {self._filter_error or table.format_progress()}"[:600])
            self.clear_button.setEnabled(bool(table.typed_columns))

    def _get_selected_ids(self) -> list[str]:
        ranges = self.view.selectionModel().selection().toList()
        return [id for part in ranges for id in self.model.ids[part.top() : part.bottom() + 1]]

    def _pin_selection(self) -> None:
        if 0 < len(ids := self._get_selected_ids()) <= MAX_PIN_COUNT:
            set_message(self.message, "")
            self.pins_requested.emit(ids)
        else:
            set_message(self.message, f"Select 1 to {MAX_PIN_COUNT} rows to pin, not {len(ids)}.")

    def _open_cell(self, index: QModelIndex) -> None:
        column = self.model.columns[index.column()]
        requirement = "" if isinstance(column, str) else column.name
        self.record_opened.emit(self.model.ids[index.row()], requirement)
