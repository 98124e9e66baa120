"""One chart in pyqtgraph, decimated to its width in pixels."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QDragEnterEvent, QDropEvent, QPainter, QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QVBoxLayout, QWidget

# isort: split
import pyqtgraph as pg  # After PySide6, so that it selects that Qt binding.

from harness.rendering.charts import MARKERS, Chart, Range, Series, Ticks
from harness.rendering.markup import render_template
from harness.rendering.theme import LIGHT, Theme
from harness.views.desktop.application import blend_colour
from harness.views.desktop.widgets import Table, create_button, create_label
from specs.trace import Floats

AXIS_WIDTH = 58
MAX_WIDE_LINES = 3
"""A chart with more has lines of one pixel, which Qt draws many times faster."""
_SYMBOLS = {"circle": ("o", 7), "diamond": ("d", 17), "triangle": ("t", 11)}
_DASHES = {"dashed": [4, 3], "dotted": [1, 2.5]}


class Plot(QWidget):
    """Displays a Chart, with zoom and pan along x. Its signals carry data coordinates."""

    moved = Signal(float, float)
    """Emitted with the x range after the user pans or zooms."""
    hovered = Signal(float)
    clicked = Signal(float, float)
    cursor_dragged = Signal(int, float)
    dropped = Signal()
    """Emitted when the selected rows of a table are dropped on the plot."""

    def __init__(self) -> None:
        super().__init__()
        self.chart = Chart(title="", x_label="", x_range=(0, 1))
        self.zoom: Range | None = None
        self.required_axis_width = AXIS_WIDTH
        """In pixels, for the labels of the y axis."""
        self._min_axis_width = AXIS_WIDTH
        self._y_range = self.chart.y_range
        self._theme: Theme = {}
        self.items: list[Any] = []
        self._shapes: list[str] = []
        self.title, self.legend = create_label(bold=True), create_label()
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.legend.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.close_button = create_button("×", "Remove this plot")
        self.close_button.setAutoRaise(True)
        self.close_button.setFixedSize(18, 16)
        self.close_button.hide()
        self.canvas = pg.PlotWidget(enableMenu=False)
        self.canvas.hideButtons()
        self.canvas.setAcceptDrops(False)  # So that drops reach this widget.
        self.canvas.getAxis("left").setWidth(AXIS_WIDTH)
        self.canvas.getPlotItem().layout.setContentsMargins(0, 5, 14, 2)
        self.box = self.canvas.getViewBox()
        self.box.disableAutoRange()
        self.box.setMouseEnabled(x=True, y=False)
        self._background, self._hover_line = _PlotBackground(), pg.InfiniteLine()
        self._hover_line.hide()
        self.cursor_lines: list[Any] = []
        for item in (self._background, self._hover_line):
            self.box.addItem(item, ignoreBounds=True)
        self.box.sigRangeChangedManually.connect(self._handle_zoom)
        self.box.sigResized.connect(self._draw_chart)
        self.canvas.scene().sigMouseMoved.connect(self._handle_hover)
        self.canvas.scene().sigMouseClicked.connect(self._handle_click)

        heading = QHBoxLayout()
        heading.setContentsMargins(AXIS_WIDTH, 2, 6, 0)
        self._labels = QHBoxLayout()
        self._labels.setSpacing(0)
        self._labels.addWidget(self.title)
        self._labels.addWidget(self.legend)
        heading.addLayout(self._labels, 1)
        heading.addWidget(self.close_button, alignment=Qt.AlignmentFlag.AlignTop)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addLayout(heading)
        layout.addWidget(self.canvas, 1)
        self.setBackgroundRole(self.palette().ColorRole.Base)
        self.setAutoFillBackground(True)
        self.display(self.chart, LIGHT)

    @property
    def view(self) -> Range:
        return self.zoom or self.chart.x_range

    def display(self, chart: Chart, theme: Theme, has_x_label: bool = True) -> None:
        """Draw ``chart`` at the present zoom."""
        self.chart = chart
        self.title.setText(chart.title)
        self._arrange_labels(theme)
        bottom = self.canvas.getAxis("bottom")
        if theme is not self._theme:
            self.canvas.setBackground(theme["paper"])
            self._hover_line.setPen(theme["muted"])
            for axis in (bottom, self.canvas.getAxis("left")):
                axis.setPen(theme["muted"])
                axis.setTextPen(theme["muted"])
                axis.enableAutoSIPrefix(False)
                axis.setStyle(hideOverlappingLabels=False)
            self._theme = theme
            self._style_cursors()
        # pyqtgraph reads an axis label as HTML.
        x_label = html.escape(chart.x_label) if has_x_label else ""
        if x_label != bottom.labelText:
            bottom.setLabel(x_label)
            bottom.resizeEvent()  # Centres the label.
        if (shapes := [str(series.shape) for series in chart.series]) != self._shapes:
            for item in self.items:
                self.box.removeItem(item)
            self.items = [pg.ScatterPlotItem() if s in MARKERS else _Curve() for s in shapes]
            self._shapes = shapes
            for item in self.items:
                self.box.addItem(item, ignoreBounds=True)
        self._draw_chart()

    def set_zoom(self, zoom: Range | None) -> None:
        """Show the x range ``zoom``, or the full range for None."""
        self.zoom = zoom
        self._draw_chart()

    def set_hover_line(self, x: float | None) -> None:
        """Draw a vertical line at ``x``, or none."""
        self._hover_line.setPos(x or 0)
        self._hover_line.setVisible(x is not None)

    def set_cursors(self, positions: Sequence[float]) -> None:
        """Show the draggable cursors A and B at ``positions``, or none."""
        while len(self.cursor_lines) < len(positions):
            index = len(self.cursor_lines)
            line = pg.InfiniteLine(movable=True, label="AB"[index], labelOpts={"position": 0.85})
            line.sigDragged.connect(lambda line, i=index: self.cursor_dragged.emit(i, line.value()))
            line.setZValue(10)
            self.box.addItem(line, ignoreBounds=True)
            self.cursor_lines.append(line)
            self._style_cursors()
        for index, line in enumerate(self.cursor_lines):
            line.setVisible(index < len(positions))
        for line, x in zip(self.cursor_lines, positions, strict=False):
            line.setPos(x)

    def set_min_axis_width(self, width: int) -> None:
        """Widen the y axis to ``width`` pixels, to align this plot with others."""
        self._min_axis_width = width
        axis, width = self.canvas.getAxis("left"), max(width, self.required_axis_width)
        if axis.fixedWidth != width:
            axis.setWidth(width)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange_labels(self._theme)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(isinstance(event.source(), Table))

    def dropEvent(self, event: QDropEvent) -> None:
        event.accept()
        self.dropped.emit()

    def _arrange_labels(self, theme: Theme) -> None:
        """Put the legend beside the title if both fit, and otherwise in lines below it."""
        max_width, legend_width = self.width() - AXIS_WIDTH - 26, 0
        lines: list[list[tuple[str, str, str]]] = [[]]
        for glyph, text, colour, opacity in self.chart.legend_entries:
            width = self.legend.fontMetrics().horizontalAdvance(f"  {glyph} {text[:48]}") + 2
            if lines[-1] and legend_width + width > max_width:
                lines.append([])
                legend_width = 0
            lines[-1].append((glyph, text, blend_colour(theme, colour, opacity).name()))
            legend_width += width
        self.legend.setText(render_template("key.html", lines=lines))
        title_width = self.title.fontMetrics().horizontalAdvance(self.chart.title)
        is_one_row = len(lines) == 1 and title_width + legend_width < max_width
        direction = QBoxLayout.Direction
        self._labels.setDirection(direction.LeftToRight if is_one_row else direction.TopToBottom)
        self._labels.setStretch(0, title_width * is_one_row)
        self._labels.setStretch(1, legend_width * is_one_row)

    def _style_cursors(self) -> None:
        for line in self.cursor_lines:
            line.setPen(self._theme["ink"], width=2)
            line.setHoverPen(self._theme["measured"], width=3)
            line.label.setColor(self._theme["ink"])

    def _draw_chart(self) -> None:
        chart, view, theme = self.chart.zoom_to(self.zoom), self.view, self._theme
        columns, self._y_range = max(int(self.box.width()), 50), chart.y_range
        start, end = self.chart.x_range
        self.box.setLimits(xMin=start, xMax=end, minXRange=1e-9 * (end - start))
        self.box.setRange(xRange=view, yRange=chart.y_range, padding=0)
        self.box.updateMatrix()  # Otherwise the next paint does, and so causes a second one.
        x_ticks, y_ticks = (
            chart.compute_x_ticks(view, columns),
            chart.compute_y_ticks(self.box.height()),
        )
        self.canvas.getAxis("bottom").setTicks([x_ticks])
        self.canvas.getAxis("left").setTicks([y_ticks])
        self._background.update_geometry(chart, view, columns, theme, x_ticks, y_ticks)
        low, high = chart.y_range
        for item, series in zip(self.items, chart.series, strict=True):
            x, y = series.decimate_view(view, columns)
            # Qt is very slow to dash a line that extends far outside the chart.
            y = np.clip(y, low - 10 * (high - low), high + 10 * (high - low))
            draw = self._draw_points if series.shape in MARKERS else self._draw_line
            draw(item, series, x, y)
        label_widths = (self.fontMetrics().horizontalAdvance(label) for _, label in y_ticks)
        self.required_axis_width = max(AXIS_WIDTH, max(label_widths, default=0) + 12)
        self.set_min_axis_width(self._min_axis_width)

    def _draw_points(self, item: Any, series: Series, x: Floats, y: Floats) -> None:
        symbol, size = _SYMBOLS[series.shape]
        pixel_x, pixel_y = self._map_to_pixels(x, y)
        _, unique_indices = np.unique(pixel_x // 3 * 1e6 + pixel_y // 3, return_index=True)
        colour, is_hollow = self._theme[series.colour], series.shape == "diamond"
        item.setData(
            x[unique_indices],
            y[unique_indices],
            symbol=symbol,
            size=size if len(x) < 300 else size * 0.6,
            pen=pg.mkPen(colour, width=1.5) if is_hollow else None,
            brush=None if is_hollow else colour,
            antialias=True,
        )

    def _draw_line(self, item: Any, series: Series, x: Floats, y: Floats) -> None:
        arrows = series.shape == "arrows"
        # Qt is slow to stroke a wide, antialiased line that fills the chart, as noise does.
        is_noisy = not arrows and np.nansum(np.abs(np.diff(y))) > 60 * np.ptp(self._y_range)
        dashes = _DASHES.get(series.shape)
        is_thin = is_noisy or len(self.items) > MAX_WIDE_LINES
        width = 1 if is_thin else 1.5 * self.devicePixelRatioF()  # In the screen's own pixels.
        pen = pg.mkPen(self._theme[series.colour], width=width, dash=dashes)
        item.setSegmentedLineMode("off" if dashes or is_thin else "on")
        if not arrows and len(x) > 1 and not is_noisy:  # Keep only the ends of flat runs.
            mask = np.concatenate([[True], (y[:-2] != y[1:-1]) | (y[1:-1] != y[2:]), [True]])
            x, y = x[mask], y[mask]
        item.setData(x, y, pen=pen, connect="pairs" if arrows else "finite", antialias=not is_noisy)

    def _map_to_pixels(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        (left, right), (low, high) = self.view, self._y_range
        pixel_x = (x - left) / (right - left) * self.box.width()
        return pixel_x, (high - y) / (high - low) * self.box.height()

    def find_nearest_x(self, x: float, y: float) -> float:
        """Return the x of the nearest marker within 12 pixels of ``(x, y)``, or else ``x``."""
        target, best = self._map_to_pixels(np.array(x), np.array(y)), (12.0, x)
        for series in self.chart.series:
            if series.shape in MARKERS and series.x.size:
                pixel_x, pixel_y = self._map_to_pixels(series.x, series.y)
                distance = np.hypot(pixel_x - target[0], pixel_y - target[1])
                best = min(best, (distance.min(), series.x[distance.argmin()]))
        return float(best[1])

    def _handle_zoom(self) -> None:
        left, right = self.box.viewRange()[0]
        is_full_range = right - left > 0.999 * np.ptp(self.chart.x_range)
        self.set_zoom(None if is_full_range else (left, right))
        self.moved.emit(*self.view)

    def _handle_hover(self, position: QPointF) -> None:
        if self.box.sceneBoundingRect().contains(position):
            self.hovered.emit(self.box.mapSceneToView(position).x())

    def _handle_click(self, event: Any) -> None:
        if event.double():
            self.set_zoom(None)
            self.moved.emit(*self.view)
        elif self.box.sceneBoundingRect().contains(event.scenePos()):
            point = self.box.mapSceneToView(event.scenePos())
            self.clicked.emit(point.x(), point.y())


class _Curve(pg.PlotCurveItem):  # type: ignore[misc]
    def boundingRect(self) -> QRectF:
        """The data is already cut to the view, so there is no need to scan it."""
        return QRectF(box.viewRect()) if (box := self.getViewBox()) else QRectF()


class _PlotBackground(pg.GraphicsObject):  # type: ignore[misc]
    """The grid, the bands and the marker, as a single graphics item."""

    def __init__(self) -> None:
        super().__init__()
        self.setZValue(-1)
        self._bounds = QRectF()
        self._fills: list[tuple[QColor, list[QRectF]]] = []
        self._lines: list[tuple[Any, list[QPointF]]] = []

    def update_geometry(
        self,
        chart: Chart,
        view: Range,
        columns: int,
        theme: Theme,
        x_ticks: Ticks,
        y_ticks: Ticks,
    ) -> None:
        low, high = chart.y_range
        self.prepareGeometryChange()
        self._bounds = QRectF(view[0], low, view[1] - view[0], high - low)
        self._fills = []
        for band in chart.bands:
            colour = QColor(theme[band.colour])
            colour.setAlphaF(band.opacity)
            bottom, top = (low + edge * (high - low) for edge in band.lane)
            intervals = band.decimate_view(view, columns).tolist()
            self._fills.append(
                (colour, [QRectF(a, bottom, b - a, top - bottom) for a, b in intervals])
            )
        grid = [QPointF(x, y) for x, _ in x_ticks for y in (low, high)]
        grid += [QPointF(x, y) for y, _ in y_ticks for x in view]
        self._lines = [(pg.mkPen(theme["grid"]), grid)]
        if chart.marker is not None:
            marker = [QPointF(chart.marker, y) for y in (low, high)]
            self._lines.append((pg.mkPen(theme["muted"], dash=[4, 3]), marker))
        self.update()

    def boundingRect(self) -> QRectF:
        return self._bounds

    def paint(self, painter: QPainter, *_: object) -> None:
        for pen, ends in self._lines:
            painter.setPen(pen)
            painter.drawLines(ends)
        painter.setPen(Qt.PenStyle.NoPen)
        for colour, rectangles in self._fills:
            painter.setBrush(colour)
            painter.drawRects(rectangles)
