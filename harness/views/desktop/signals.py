"""The tab that shows one simulation, overlaid by the pinned ones, and the values of its signals."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import (
    QHBoxLayout,
    QLineEdit,
    QMenu,
    QSplitter,
    QToolButton,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from harness.rendering.charts import Chart, format_number
from harness.rendering.simulation import SimulationView
from harness.rendering.theme import LIGHT, Theme
from harness.views.desktop.plot_stack import PlotStack
from harness.views.desktop.widgets import (
    Table,
    create_button,
    create_label,
    measure_number_width,
    set_message,
)
from harness.views.layout import Layout, split_expressions
from harness.views.overlay import Panel, Pin
from specs.errors import UsageError

MAX_SENTENCE_LENGTH = 600
MIN_NAME_WIDTH = 120


class SignalsTab(QWidget):
    """Keeps the layout, pins, zoom and cursors from one simulation to the next."""

    layout_changed = Signal()
    pins_changed = Signal()
    """After either, the receiver calls ``display`` with new panels."""
    pin_requested = Signal()

    def __init__(self, validate_expression: Callable[[str], object]) -> None:
        """``validate_expression`` raises UsageError for text that cannot be plotted."""
        super().__init__()
        self.view: SimulationView | None = None
        self.plot_layout = Layout()
        self.pins: list[Pin] = []
        self._validate_expression = validate_expression
        self._hover_time: float | None = None
        self._rows: list[tuple[str, bool]] = []
        self.heading, self.requirement = create_label(bold=True), create_label(wrap=True)
        self.sentence, self.time = create_label(wrap=True), create_label()
        self.message = create_label(bold=True, wrap=True)
        self.zoom_note, self.pin_list = create_label(bold=True), create_label(wrap=True)
        for label in (self.message, self.zoom_note, self.pin_list):
            label.hide()
        self.controls = QHBoxLayout()
        self.controls.addWidget(self.heading, 1)

        self.stack = PlotStack()
        self.stack.hovered.connect(self._set_hover_time)
        self.stack.zoom_changed.connect(self._update_zoom_note)
        self.stack.cursors_changed.connect(self._update_cursor_table)
        self.stack.removal_requested.connect(self._remove_panel)
        self.stack.signals_dropped.connect(self._extend_panel)
        self.cursor_table = Table("Curve", "A", "B", "B − A")
        self.cursor_table.fit_number_columns()
        self.cursor_table.hide()
        plots = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        plots.addWidget(self.stack)
        plots.addWidget(self.cursor_table)
        plots.setStretchFactor(0, 1)
        plots.setSizes([500, 120])

        splitter = QSplitter()
        splitter.addWidget(plots)
        splitter.addWidget(self._create_side_panel())
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([700, 235])
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.addLayout(self.controls)
        layout.addWidget(self.requirement)
        layout.addWidget(self.sentence)
        layout.addLayout(self._create_toolbar())
        for label in (self.message, self.pin_list):
            layout.addWidget(label)
        layout.addWidget(splitter, 1)
        layout.addWidget(self.zoom_note)

    def set_layout(self, layout: Layout) -> None:
        """Use ``layout`` from the next ``display`` on. Emits nothing."""
        self.plot_layout = layout
        self.difference_button.setChecked(layout.differences)

    def reset_zoom(self) -> None:
        """Show the whole time range, and the values at the time that decides the verdict."""
        self._hover_time = None
        self.stack.set_zoom(None)
        for plot in self.stack.plots:
            plot.set_hover_line(None)

    def toggle_pin(self, record: str, description: str) -> None:
        """Pin the simulation ``record``, or unpin it."""
        pins = [pin for pin in self.pins if pin.record != record]
        if len(pins) == len(self.pins):
            number = min({*range(1, len(pins) + 2)} - {pin.number for pin in pins})
            pins.append(Pin(number, record, description))
        self.set_pins(sorted(pins))

    def set_pins(self, pins: list[Pin]) -> None:
        self.pins = pins
        self.pin_menu.clear()
        texts = [f"{pin.label.capitalize()}: {pin.description}" for pin in pins]
        for pin, text in zip(pins, texts, strict=True):
            action = self.pin_menu.addAction(text.replace("&", "&&"))
            action.triggered.connect(lambda _=False, pin=pin: self.toggle_pin(pin.record, ""))
        self.pin_menu.addAction("All", lambda: self.set_pins([]))
        more = f"{len(pins)} pins. The menu Unpin lists them."
        set_message(self.pin_list, "\n".join(texts) if len(pins) <= 2 else more)
        self._update_buttons()
        self.pins_changed.emit()

    def display_placeholder(self, heading: str, sentence: str = "") -> None:
        """Show ``heading`` and ``sentence`` instead of a simulation."""
        self.view = None
        self.heading.setText(heading)
        self.sentence.setText(sentence[:MAX_SENTENCE_LENGTH])
        self._show_panels([], LIGHT)

    def display(self, view: SimulationView, panels: list[Panel], theme: Theme) -> None:
        """Show the texts and values of ``view``, and ``panels``."""
        self.view = view
        self.heading.setText(view.heading)
        verdict = "✗ Violated. " if view.violated else ""
        self.sentence.setText(verdict + view.sentence[:MAX_SENTENCE_LENGTH])
        self._show_panels(panels, theme)

    def _create_toolbar(self) -> QHBoxLayout:
        self.expression = QLineEdit(placeholderText="Plot signals or expressions:  x, y, x - y")
        self.expression.returnPressed.connect(self._add_typed_plot)
        self.expression.textEdited.connect(lambda: set_message(self.message, ""))
        self.pin_button = create_button("Pin", "Keep this simulation on every plot", "Ctrl+P", True)
        self.pin_button.clicked.connect(self.pin_requested)
        self.pin_menu = QMenu(self)
        self.unpin_button = create_button("Unpin ", "Remove a pinned simulation")
        self.unpin_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.unpin_button.setMenu(self.pin_menu)
        self.difference_button = create_button(
            "Difference", "Plot this simulation minus each pinned one", "Ctrl+D", True
        )
        self.difference_button.clicked.connect(lambda on: self._change_layout(differences=on))
        self.cursor_button = create_button("Cursors", "Measure between two times", "Ctrl+M", True)
        self.cursor_button.toggled.connect(self.stack.show_cursors)
        self.reset_button = create_button("Reset", "Return to the default plots and zoom")
        self.reset_button.clicked.connect(self._reset_layout)
        toolbar = QHBoxLayout()
        toolbar.addWidget(self.expression, 1)
        for button in (self.pin_button, self.unpin_button, self.difference_button):
            toolbar.addWidget(button)
        toolbar.addWidget(self.cursor_button)
        toolbar.addWidget(self.reset_button)
        return toolbar

    def _create_side_panel(self) -> QWidget:
        self.search = QLineEdit(placeholderText="Find a signal", clearButtonEnabled=True)
        self.search.textChanged.connect(self._filter_rows)
        self.signal_table = table = Table("Signal", "FMU", "Surrogate")
        table.fit_number_columns()
        table.setSelectionMode(Table.SelectionMode.ExtendedSelection)
        table.setDragDropMode(Table.DragDropMode.DragOnly)
        table.itemChanged.connect(self._toggle_signal)
        table.itemSelectionChanged.connect(self._update_buttons)
        self.together_button = create_button("Plot together", "Add a plot of the selected signals")
        self.together_button.clicked.connect(lambda: self._add_plot(self._get_selected_names()))
        top = QHBoxLayout()
        top.addWidget(self.time, 1)
        top.addWidget(self.together_button)
        side = QWidget()
        layout = QVBoxLayout(side)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.search)
        layout.addLayout(top)
        layout.addWidget(table)
        return side

    def _show_panels(self, panels: list[Panel], theme: Theme) -> None:
        self.stack.display(panels, theme)
        self._update_table()
        self._update_values()
        self._update_cursor_table()
        self._update_zoom_note()
        self._update_buttons()

    def _change_layout(self, **fields: object) -> None:
        self.set_layout(self.plot_layout.model_copy(update=fields))
        self.layout_changed.emit()

    def _reset_layout(self) -> None:
        self.reset_zoom()
        self._change_layout(**dict(Layout()))

    def _add_typed_plot(self) -> None:
        expressions = split_expressions(self.expression.text())
        try:
            for text in expressions:
                if self.view is None or text not in self.view.signals:
                    self._validate_expression(text)
        except UsageError as error:
            set_message(self.message, str(error)[:MAX_SENTENCE_LENGTH])
        else:
            self.expression.clear()
            self._add_plot(expressions)

    def _add_plot(self, expressions: tuple[str, ...]) -> None:
        if expressions:
            self._change_layout(plots=(*dict.fromkeys([expressions, *self.plot_layout.plots]),))
            self.stack.verticalScrollBar().setValue(0)

    def _remove_panel(self, index: int) -> None:
        panel = self.stack.panels[index]
        if panel.kind == "composed":
            self._change_layout(
                plots=tuple(p for p in self.plot_layout.plots if p != panel.expressions)
            )
        else:
            names = self._get_checked_names()
            self._change_layout(signals=tuple(n for n in names if n not in panel.expressions))

    def _extend_panel(self, index: int) -> None:
        panel = self.stack.panels[index]
        expressions = tuple(dict.fromkeys([*panel.expressions, *self._get_selected_names()]))
        if expressions != panel.expressions:
            self._remove_panel(index)
            self._add_plot(expressions)

    def _toggle_signal(self, item: QTreeWidgetItem) -> None:
        names = [name for name in self._get_checked_names() if name != item.text(0)]
        names += [item.text(0)] * (item.checkState(0) == Qt.CheckState.Checked)
        self._change_layout(signals=tuple(names))

    def _get_checked_names(self) -> tuple[str, ...]:
        if self.plot_layout.signals is not None:
            return self.plot_layout.signals
        return tuple(self.view.default_signals) if self.view else ()

    def _get_selected_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.text(0) for item in self.signal_table.selectedItems()))

    def _get_rows(self) -> list[tuple[str, bool, Chart]]:
        """Return the name of each row, whether it is checkable, and its chart."""
        if (view := self.view) is None:
            return []
        quantities = view.comparison_charts.items()
        return [
            *((name, False, chart) for name, chart in quantities if name not in view.signals),
            *((name, True, chart) for name, chart in view.signals.items()),
        ]

    def _update_buttons(self) -> None:
        record = self.view.record.header.id if self.view else None
        self.pin_button.setEnabled(record is not None)
        self.pin_button.setChecked(any(pin.record == record for pin in self.pins))
        self.unpin_button.setEnabled(bool(self.pins))
        self.difference_button.setEnabled(bool(self.pins))
        self.together_button.setEnabled(bool(self.signal_table.selectedItems()))

    def _update_table(self) -> None:
        rows = [(name, is_checkable) for name, is_checkable, _ in self._get_rows()]
        checked_names, states = set(self._get_checked_names()), Qt.CheckState
        with QSignalBlocker(self.signal_table):
            if rows != self._rows:
                self._rows = rows
                self.signal_table.set_row_names([name for name, _ in rows])
                self._filter_rows()
            for item, (name, is_checkable) in zip(self.signal_table.rows, rows, strict=True):
                if is_checkable:
                    item.setCheckState(
                        0, states.Checked if name in checked_names else states.Unchecked
                    )
        colours = {series.colour for *_, chart in self._get_rows() for series in chart.series}
        self.signal_table.setColumnHidden(2, "predicted" not in colours)
        number_width = measure_number_width(self) * (1 + ("predicted" in colours))
        self.signal_table.setMinimumWidth(MIN_NAME_WIDTH + number_width)

    def _filter_rows(self) -> None:
        for item in self.signal_table.rows:
            item.setHidden(self.search.text().lower() not in item.text(0).lower())

    def _set_hover_time(self, time: float) -> None:
        self._hover_time = time
        self._update_values()

    def _update_values(self) -> None:
        """Show the values at the pointer or, without one, at the time that decides the verdict."""
        time = self.view.marker if self.view and self._hover_time is None else self._hover_time
        self.time.setText("" if time is None else f"Values at {time:.7g} s")
        with QSignalBlocker(self.signal_table):
            for item, (_, _, chart) in zip(self.signal_table.rows, self._get_rows(), strict=True):
                predicted = [series for series in chart.series if series.colour == "predicted"]
                for column, series in ((1, chart.series[:1]), (2, predicted)):
                    value = series[0].get_value(time) if series and time is not None else None
                    item.setText(column, format_number(value))

    def _update_cursor_table(self) -> None:
        times = self.stack.cursors
        self.cursor_table.setVisible(bool(times))
        rows: dict[str, list[float | None]] = {"time [s]": [*times]} if times else {}
        for panel in self.stack.panels if times else ():
            for series in (s for s in panel.chart.series if s.label != "threshold"):
                rows[panel.format_curve_name(series)] = [series.get_value(time) for time in times]
        self.cursor_table.set_rows(
            [
                (name, *map(format_number, (a, b, None if a is None or b is None else b - a)))
                for name, (a, b) in rows.items()
            ]
        )

    def _update_zoom_note(self) -> None:
        zoom, marker = self.stack.zoom, self.view.marker if self.view else None
        text = ""
        if zoom and marker is not None and not zoom[0] <= marker <= zoom[1]:
            text = (
                f"The time above, {marker:.7g} s, is out of view. Double-click a plot to see all."
            )
        elif zoom:
            text = f"Zoomed to {zoom[0]:.7g} – {zoom[1]:.7g} s."
        set_message(self.zoom_note, text)
