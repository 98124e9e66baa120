"""The tab that shows a learned automaton, one component at a time."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QPalette
from PySide6.QtSvgWidgets import QSvgWidget
from PySide6.QtWidgets import (
    QComboBox,
    QGridLayout,
    QHBoxLayout,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from harness.rendering.markup import render_template
from harness.rendering.theme import LIGHT, Theme
from harness.views.automaton import MIN_SCALE, ComponentView, render_graph_svg
from harness.views.desktop.plot import Plot
from harness.views.desktop.widgets import create_label

FIELDS_PER_ROW = 4


class AutomatonTab(QWidget):
    """The graph, vector fields and equations of the selected component."""

    def __init__(self) -> None:
        super().__init__()
        self.views: list[ComponentView] = []
        self.fields: list[Plot] = []
        self._theme = LIGHT
        self.heading, self.note, self.equations = (
            create_label(True),
            create_label(wrap=True),
            create_label(wrap=True),
        )
        self.equations.setTextFormat(Qt.TextFormat.RichText)
        self.component = QComboBox(minimumContentsLength=18)
        self.component.setToolTip("The component to show")
        self.component.currentIndexChanged.connect(self._update_layout)
        self.graph = QSvgWidget()
        self._grid = QGridLayout()

        self.content_widget = QWidget(autoFillBackground=True)
        self.content_widget.setBackgroundRole(QPalette.ColorRole.Base)
        column = QVBoxLayout(self.content_widget)
        column.addWidget(self.graph, alignment=Qt.AlignmentFlag.AlignHCenter)
        column.addLayout(self._grid)
        column.addWidget(self.equations)
        column.addStretch(1)
        self._scroll = QScrollArea(widgetResizable=True)
        self._scroll.setWidget(self.content_widget)
        top = QHBoxLayout()
        top.addWidget(self.heading, 1)
        top.addWidget(self.component)
        layout = QVBoxLayout(self)
        layout.addLayout(top)
        layout.addWidget(self.note)
        layout.addWidget(self._scroll, 1)

    @property
    def current_view(self) -> ComponentView | None:
        return self.views[self.component.currentIndex()] if self.views else None

    def display(self, heading: str, note: str, views: list[ComponentView], theme: Theme) -> None:
        """Show ``views``. Keeps the selected component, or else selects the one with most modes."""
        self.views, self._theme = views, theme
        self.heading.setText(heading)
        self.note.setText(note)
        names, selected_name = [view.text.name for view in views], self.component.currentText()
        if selected_name not in names and views:
            selected_name = max(views, key=lambda view: len(view.text.modes)).text.name
        with QSignalBlocker(self.component):
            self.component.clear()
            self.component.addItems(names)
            self.component.setCurrentText(selected_name)
        self.component.setVisible(len(views) > 1)
        self._update_layout()

    def _update_layout(self) -> None:
        view = self.current_view
        charts = view.fields if view else []
        self.graph.setVisible(view is not None)
        self.equations.clear()
        if view is not None:
            graph = view.graph
            scale = min(1.0, max(MIN_SCALE, (self._scroll.width() - 40) / graph.width))
            self.graph.load(render_graph_svg(graph, self._theme).encode())
            self.graph.setFixedSize(
                int(scale * graph.width), int(scale * (graph.bottom - graph.top))
            )
            self.equations.setText(
                render_template("equations.html", component=view.text, theme=self._theme)
            )
        while len(self.fields) < len(charts):
            plot = Plot()
            plot.setFixedHeight(290)
            plot.setMaximumWidth(380)
            plot.box.setMouseEnabled(x=False, y=False)
            self._grid.addWidget(plot, *divmod(len(self.fields), FIELDS_PER_ROW))
            self.fields.append(plot)
        for index, plot in enumerate(self.fields):
            plot.setVisible(index < len(charts))
        for plot, chart in zip(self.fields, charts, strict=False):
            plot.display(chart, self._theme)
