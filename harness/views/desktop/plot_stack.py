"""Plots that share a time axis, a zoom and two cursors."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QPalette
from PySide6.QtWidgets import QScrollArea, QVBoxLayout, QWidget

from harness.rendering.charts import Chart, Range
from harness.rendering.theme import Theme
from harness.views.desktop.plot import Plot
from harness.views.overlay import Panel

CHART_HEIGHT, OVERLAY_HEIGHT, AXIS_LABEL_HEIGHT = 84, 130, 20


class PlotStack(QScrollArea):
    """Every plot has its own tick labels, since any of them may be the only one in sight."""

    zoom_changed = Signal()
    cursors_changed = Signal()
    hovered = Signal(float)
    removal_requested = Signal(int)
    signals_dropped = Signal(int)
    """Both carry an index into ``panels``."""

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.panels: list[Panel] = []
        self.plots: list[Plot] = []
        """A pool: the visible plots come first, and the others are hidden for reuse."""
        self.zoom: Range | None = None
        self.cursors: list[float] = []
        """The times of cursors A and B, or none."""
        self.content_widget = QWidget(autoFillBackground=True)
        self.content_widget.setBackgroundRole(QPalette.ColorRole.Base)
        self._stack = QVBoxLayout(self.content_widget)
        self._stack.setContentsMargins(0, 0, 0, 0)
        self._stack.setSpacing(0)
        self.setWidget(self.content_widget)

    @property
    def charts(self) -> list[Chart]:
        """The displayed charts, with the zoom as their ``x_range``."""
        return [panel.chart.zoom_to(self.zoom) for panel in self.panels]

    def display(self, panels: list[Panel], theme: Theme) -> None:
        self.panels = panels
        if self.zoom and panels and self.zoom[1] > panels[0].chart.x_range[1]:
            self.zoom = None
        while len(self.plots) < len(panels):
            self._add_plot()
        for row, plot in enumerate(self.plots):
            plot.setVisible(row < len(panels))
        for row, (plot, panel) in enumerate(zip(self.plots, panels, strict=False)):
            is_last = row == len(panels) - 1
            is_overlay = panel.kind == "composed" or len(panel.chart.series) > 3
            height = (OVERLAY_HEIGHT if is_overlay else CHART_HEIGHT) + AXIS_LABEL_HEIGHT * is_last
            plot.canvas.setMinimumHeight(height)
            self._stack.setStretch(row, height + 30 * (row == 0))
            plot.zoom = self.zoom
            is_editable = panel.kind in ("composed", "signal")
            plot.close_button.setVisible(is_editable)
            plot.setAcceptDrops(is_editable)
            plot.set_cursors(self.cursors)
            plot.display(panel.chart, theme, has_x_label=is_last)
        self._align_axes()

    def set_zoom(self, zoom: Range | None) -> None:
        """Show the time range ``zoom`` in every plot, or the full range for None."""
        self.zoom = zoom
        for plot in self.plots[: len(self.panels)]:
            if plot.zoom != zoom:
                plot.set_zoom(zoom)
        self._align_axes()
        self.zoom_changed.emit()

    def show_cursors(self, is_shown: bool) -> None:
        """Put the two cursors at the thirds of the visible range, or remove them."""
        left, right = self.zoom or (self.panels[0].chart.x_range if self.panels else (0.0, 1.0))
        self._set_cursors([(2 * left + right) / 3, (left + 2 * right) / 3] if is_shown else [])

    def _add_plot(self) -> None:
        plot, index = Plot(), len(self.plots)
        plot.moved.connect(self._handle_move)
        plot.hovered.connect(self._handle_hover)
        plot.clicked.connect(self._move_nearest_cursor)
        plot.cursor_dragged.connect(self._move_cursor)
        plot.box.sigResized.connect(self._align_axes)
        plot.close_button.clicked.connect(lambda: self.removal_requested.emit(index))
        plot.dropped.connect(partial(self.signals_dropped.emit, index))
        self._stack.addWidget(plot)
        self.plots.append(plot)

    def _align_axes(self) -> None:
        plots = self.plots[: len(self.panels)]
        width = max((plot.required_axis_width for plot in plots), default=0)
        for plot in plots:
            plot.set_min_axis_width(width)

    def _handle_move(self, left: float, right: float) -> None:
        self.set_zoom(None if (left, right) == self.panels[0].chart.x_range else (left, right))

    def _handle_hover(self, time: float) -> None:
        for plot in self.plots[: len(self.panels)]:
            plot.set_hover_line(time)
        self.hovered.emit(time)

    def _move_nearest_cursor(self, time: float) -> None:
        if self.cursors:
            self._move_cursor(int(abs(self.cursors[1] - time) < abs(self.cursors[0] - time)), time)

    def _move_cursor(self, index: int, time: float) -> None:
        self._set_cursors([time if i == index else other for i, other in enumerate(self.cursors)])

    def _set_cursors(self, times: list[float]) -> None:
        self.cursors = times
        for plot in self.plots:
            plot.set_cursors(times)
        self.cursors_changed.emit()
