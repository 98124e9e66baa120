"""Widgets that several panels use."""

import html
from collections.abc import Mapping, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QComboBox,
    QHeaderView,
    QLabel,
    QSizePolicy,
    QToolButton,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from harness.views.overview import METRIC_TITLES

COLUMN_GAP = 6


def create_label(bold: bool = False, wrap: bool = False) -> QLabel:
    """Return a selectable plain-text label, which never widens the window."""
    widget = QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    policy = widget.sizePolicy()
    policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
    widget.setSizePolicy(policy)
    widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    font = widget.font()
    font.setBold(bold)
    widget.setFont(font)
    return widget


def set_message(label: QLabel, text: str) -> None:
    """Show ``text`` in ``label``, which takes no space without one."""
    label.setText(text)
    label.setVisible(bool(text))


def create_button(
    text: str, tooltip: str, keys: str = "", is_checkable: bool = False
) -> QToolButton:
    button = QToolButton()
    button.setText(text)
    button.setCheckable(is_checkable)
    button.setShortcut(keys)
    button.setToolTip(f"{tooltip} ({keys})" if keys else tooltip)
    return button


def create_metric_selector() -> QComboBox:
    """Return a list whose ``currentData`` is a ``Metric``."""
    selector = QComboBox()
    selector.setToolTip("The number to show for each simulation")
    for metric, title in METRIC_TITLES.items():
        selector.addItem(title, metric)
    return selector


def format_tooltip(text: str) -> str:
    """Return a tooltip that shows ``text`` literally. Qt reads one as HTML if it resembles that."""
    return f"<qt>{html.escape(text[:2000])}</qt>"


def measure_number_width(widget: QWidget) -> int:
    """Return the width in pixels of a table cell that holds any ``format_number`` text."""
    return widget.fontMetrics().horizontalAdvance("-8.88888e+88") + 12


class RunSelector(QComboBox):
    """Lists runs by their descriptions, newest first. ``currentData`` is the selected run's id."""

    def __init__(self) -> None:
        super().__init__(minimumContentsLength=30)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def set_runs(self, descriptions: Mapping[str, str]) -> None:
        """``descriptions`` are by id. The selection stays."""
        selected_id, ids = self.currentData(), sorted(descriptions, reverse=True)
        if ids != [self.itemData(index) for index in range(self.count())]:
            self.clear()
            for id in ids:
                self.addItem("", id)
            self.select_run(selected_id)
        for index, id in enumerate(ids):
            self.setItemText(index, descriptions[id])
            self.setItemData(index, format_tooltip(id), Qt.ItemDataRole.ToolTipRole)

    def select_run(self, id: str | None) -> None:
        self.setCurrentIndex(self.findData(id) if id else -1)


class Table(QTreeWidget):
    """Rows of plain text, each with a name in its first column."""

    def __init__(self, *titles: str) -> None:
        super().__init__()
        self.rows: list[QTreeWidgetItem] = []
        self.setHeaderLabels(titles)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)

    def sizeHintForColumn(self, column: int) -> int:
        return super().sizeHintForColumn(column) + COLUMN_GAP

    def set_row_names(self, names: Sequence[str]) -> None:
        """Replace all rows by one for each of ``names``."""
        self.clear()
        self.rows = [QTreeWidgetItem([name]) for name in names]
        for item, name in zip(self.rows, names, strict=True):
            item.setToolTip(0, format_tooltip(name))
        self.addTopLevelItems(self.rows)

    def set_rows(self, rows: Sequence[Sequence[str]]) -> None:
        """Show ``rows``. The selection stays if their names do."""
        if (names := [row[0] for row in rows]) != [item.text(0) for item in self.rows]:
            self.set_row_names(names)
        for item, row in zip(self.rows, rows, strict=True):
            for column, text in enumerate(row[1:], 1):
                item.setText(column, text)

    def fit_number_columns(self) -> None:
        """Make all columns but the first as wide as a number, and give the names the rest."""
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        for column in range(1, self.columnCount()):
            self.setColumnWidth(column, measure_number_width(self))
