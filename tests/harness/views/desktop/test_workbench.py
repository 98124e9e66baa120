"""Overlays, cursors, the table of records and the comparison, driven by mouse and key events."""

from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from harness import Problem, falsify
from harness.rendering.charts import format_number

LEFT, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
REQUIREMENTS = {"low": "always (level < 3)", "lax": "always (level < 9)"}


class User:
    """Sends input events to ``window``, and waits until it is idle after each."""

    def __init__(self, window, qtbot):
        self.window, self.qtbot = window, qtbot
        window.resize(1366, 768)
        window.wait_until_idle()

    def click_widget(self, widget, position=None, modifier=NO_MODIFIER):
        self.qtbot.mouseClick(widget, LEFT, modifier, position or widget.rect().center())
        self.window.wait_until_idle()

    def click_cell(self, view, row, column=0, modifier=NO_MODIFIER, is_double=False):
        position = view.visualRect(view.model().index(row, column)).center()
        self.click_widget(view.viewport(), position, modifier)
        if is_double:
            self.qtbot.mouseDClick(view.viewport(), LEFT, pos=position)
            self.window.wait_until_idle()

    def open_tab(self, tab):
        bar = self.window.tabs.tabBar()
        self.click_widget(bar, bar.tabRect(self.window.tabs.indexOf(tab)).center())

    def enter_text(self, field, text):
        field.selectAll()
        self.qtbot.keyClicks(field, text)
        self.qtbot.keyClick(field, Qt.Key.Key_Return)
        self.window.wait_until_idle()

    def zoom_plot(self, plot, time, notches=12):
        position = QPointF(map_time(plot, time))
        arguments = QPoint(), QPoint(0, 120 * notches), Qt.MouseButton.NoButton, NO_MODIFIER
        viewport, phase = plot.canvas.viewport(), Qt.ScrollPhase.NoScrollPhase
        event = QWheelEvent(position, viewport.mapToGlobal(position), *arguments, phase, False)
        QApplication.sendEvent(viewport, event)
        self.window.wait_until_idle()

    def get_charts(self):
        return {chart.title: chart for chart in self.window.signals.stack.charts}

    def read_column(self, column):
        model = self.window.records.model
        return [model.index(row, column).data() for row in range(model.rowCount())]


@pytest.fixture
def start_user(open_monitor, qtbot):
    return lambda **options: User(open_monitor(**options), qtbot)


@pytest.fixture
def user(tank, run_points, start_user):
    run_points(tank(REQUIREMENTS), 0.25, 1, 0.5)
    return start_user()


def map_time(plot, time):
    y = np.mean(plot.box.viewRange()[1])
    return plot.canvas.mapFromScene(plot.box.mapViewToScene(QPointF(time, y)))


def read_rows(table):
    return [[item.text(column) for column in range(table.columnCount())] for item in table.rows]


def get_end_values(chart):
    return {series.label: round(series.y[-1], 9) for series in chart.series}


def test_zoom_rescales_y_warns_and_ends_with_the_requirement(user):
    tab = user.window.signals
    plots = tab.stack.plots
    assert all(plot.canvas.getAxis("bottom").style["showValues"] for plot in plots)
    user.zoom_plot(plots[2], 1)
    (left, right), (low, high) = plots[2].box.viewRange()
    assert low < left < 1 < right < high < low + 1.2 * (right - left) < 2
    assert "4 s, is out of view" in tab.zoom_note.text()
    user.click_cell(user.window.summary.table, 1)
    assert [plot.box.viewRange()[0] for plot in plots] == [[0, 4]] * 3
    assert not tab.zoom_note.isVisible()


def test_names_and_exponents_are_not_cut(tank, run_points, start_user):
    requirements = {"REQ_TH_001_cell_temperature": "always (level < 3)"}
    run_points(tank(requirements, parameters={"gain": -1.60368e-17}), 0.3)
    window = start_user().window
    assert window.width() == 1366
    assert read_rows(window.signals.signal_table)[0][0] == "flow"
    for table in (window.summary.table, window.signals.signal_table):
        for column in (0, 1):
            assert table.columnWidth(column) >= table.sizeHintForColumn(column)
    assert table.columnWidth(1) > table.fontMetrics().horizontalAdvance(format_number(-1.60368e-17))


def test_reused_records_are_plotted_and_selectable(tank, run_points, start_user):
    run_points(tank(REQUIREMENTS), 0.25, 0.5, 0.75)
    result = falsify(tank({"new": "always (level < 8)"}), method="random", budget=0, dataset="data")
    user = start_user()
    history = user.window.summary.history
    assert history.chart.series[1].y.tolist() == pytest.approx([7, 6, 5])
    assert (result.reused, history.chart.marker) == (3, 0)
    user.click_widget(history.canvas.viewport(), map_time(history, -2))
    assert user.window.signals.sentence.text().startswith("Robustness 7.")
    user.click_widget(user.window.controls.next_button)
    assert user.window.signals.sentence.text().startswith("Robustness 6.")


def test_margins_and_internal_signals_of_a_replay(run_points, start_user):
    problem = Problem.load("battery-cooler").select_requirements(["recovery"])
    result = run_points(problem.replace_definition("error", -2.0), 0.5)
    user = start_user()
    window, recovery = user.window, result["recovery"]
    assert read_rows(window.summary.table)[0][2:] == ["-1", f"{recovery.time_margin:g} s"]
    assert window.summary.history.title.text() == "Time margin of recovery"
    assert "time margin -350 s" in window.signals.sentence.text()
    view = window.signals.view
    assert "integrator" not in view.record.trace
    assert view.signals["integrator"].series[0].label == "FMU, before the replay"
    user.enter_text(window.signals.expression, "2 * integrator, mode == Cooling")
    doubled, is_cooling = user.get_charts()["2 * integrator, mode == Cooling"].series
    assert doubled.y[-1] == pytest.approx(2 * view.signals["integrator"].series[0].y[-1])
    assert is_cooling.y[0] == 1


def test_composed_plots_are_remembered_for_the_problem(user, start_user):
    tab, files = user.window.signals, sorted(Path("data").rglob("*"))
    user.enter_text(tab.expression, "level +")
    assert tab.message.isVisible()
    text = "2 * level, integral[-inf,0](flow), level > 2, 7, sqrt(level - 1), depth"
    user.enter_text(tab.expression, text)
    chart = user.get_charts()[text]
    assert list(get_end_values(chart).values()) == pytest.approx([8, 4, 1, 7, 3**0.5])
    assert np.isnan(chart.series[-1].y[0])
    assert chart.gaps == ("depth: not recorded",)
    user.click_cell(tab.signal_table, 0, 1)
    user.click_cell(tab.signal_table, 1, 1, Qt.KeyboardModifier.ControlModifier)
    user.click_widget(tab.together_button)
    for _ in range(2):
        user.click_widget(tab.stack.plots[2].close_button)
    assert list(user.get_charts()) == ["level < 3", "flow, level", "level"]
    second_user = start_user()
    assert list(second_user.get_charts()) == ["level < 3", "flow, level", "level"]
    second_user.click_widget(second_user.window.signals.reset_button)
    assert list(second_user.get_charts()) == ["level < 3", "flow", "level"]
    assert sorted(Path("data").rglob("*")) == files
    next(Path("layouts").iterdir()).write_text("{")
    assert len(start_user().get_charts()) == 3


def test_pins_differences_and_cursors(user, qtbot):
    window, tab = user.window, user.window.signals
    user.click_widget(tab.pin_button)
    user.click_widget(window.controls.next_button)
    user.click_widget(tab.difference_button)
    charts = user.get_charts()
    assert get_end_values(charts["level"]) == {"FMU": 2, "pin 1": 4}
    assert get_end_values(charts["Δ flow: shown − pinned"]) == {"pin 1": -0.5}
    user.click_widget(tab.cursor_button)
    plot = tab.stack.plots[0]
    viewport = plot.canvas.viewport()
    user.click_widget(viewport, map_time(plot, 3.55))
    start, end = map_time(plot, 4 / 3), map_time(plot, 0.55)
    qtbot.mouseMove(viewport, start)
    qtbot.mousePress(viewport, LEFT, pos=start)
    for position in ((start + end) / 2, end):
        qtbot.wait(30)  # pyqtgraph limits the rate of mouse moves.
        qtbot.mouseMove(viewport, position)
    qtbot.mouseRelease(viewport, LEFT, pos=end)
    rows = {name: list(map(float, values)) for name, *values in read_rows(tab.cursor_table)}
    assert rows["time [s]"] == pytest.approx([0.55, 3.55, 3], abs=0.03)
    assert rows["level, pin 1"] == pytest.approx([0.5, 3.5, 3])
    assert rows["Δ level, pin 1"] == pytest.approx([-0.25, -1.75, -1.5])
    Path(f"data/simulations/{tab.pins[0].record}.h5").write_bytes(b"gone")
    user.enter_text(tab.expression, "-level")
    assert user.get_charts()["-level"].gaps == ("pin 1: unreadable record",)
    tab.pin_menu.actions()[0].trigger()
    window.wait_until_idle()
    assert get_end_values(user.get_charts()["level"]) == {"FMU": 2}


def test_table_sorts_filters_and_evaluates_typed_requirements(user, tank, run_points, qtbot):
    window, tab = user.window, user.window.records
    user.open_tab(tab)
    assert user.read_column(3) == ["1", "✗ -1", "✗ -1", "2"]
    header = tab.view.horizontalHeader()
    user.click_widget(header.viewport(), QPoint(header.sectionViewportPosition(4) + 20, 8))
    assert user.read_column(4) == ["5", "5", "7", "8"]
    for text, expected in {"lax > 6": 2, "violated replay": 1, "x < y": 0, " ": 4}.items():
        user.enter_text(tab.filter, text)
        assert len(user.read_column(0)) == expected
    user.enter_text(tab.requirement, "level < 1")
    assert "Write always" in tab.message.text()
    text = "always (mean[-1,0](level) < 1.5 * gain)"
    user.enter_text(tab.requirement, text)
    assert user.read_column(3) == ["✗ -2", "✗ -2", "✗ -0.25", "0.625"]
    assert user.read_column(5) == ["5", "5", "7", "8"]
    user.click_cell(tab.view, 3, 3)
    user.click_widget(tab.pin_button)
    user.open_tab(tab)
    user.click_cell(tab.view, 0, 3, is_double=True)
    assert window.signals.requirement.text() == f"New requirement: {text}"
    assert get_end_values(user.get_charts()["level"]) == {"FMU": 4, "pin 1": 1}
    user.open_tab(tab)
    run_points(tank({"lax": "always (level < 9)"}, leak=0.5), 0.75)
    qtbot.waitUntil(lambda: tab.status.text().startswith("5 of 5 records. New requirement"))
    qtbot.keyClick(tab.scope, Qt.Key.Key_Down)
    window.wait_until_idle()
    assert user.read_column(3) == ["0.625"]


def test_table_marks_corrupt_records_and_missing_signals(tank, run_points, start_user):
    result = run_points(tank(), 0.25, 0.5)
    Path(f"data/simulations/{result.simulated[0].record}.h5").write_bytes(b"gone")
    user = start_user()
    user.open_tab(tab := user.window.records)
    assert (user.read_column(2), user.read_column(3)) == (["ok", "⊘ corrupt"], ["1", "⊘"])
    user.enter_text(tab.requirement, "always (depth < 1)")
    assert user.read_column(3) == ["⊘", "⊘"]
    assert "lacks depth" in tab.status.text()


def test_comparison_overlays_both_runs(tank, run_points, start_user):
    old = run_points(tank(REQUIREMENTS), 1, 0.875)
    new = run_points(tank(REQUIREMENTS, parameters={"gain": 0.5}))
    user = start_user()
    user.open_tab(tab := user.window.compare)
    assert "gain = 0.5" in tab.new_run.currentText()
    assert read_rows(tab.changes) == [["problem", "parameters.gain", "1.0", "0.5"]]
    assert read_rows(tab.requirements)[0][1:4] == [
        "falsified → not falsified",
        "1 → 0 of 1",
        "-1 → 1",
    ]
    assert [row[1:] for row in read_rows(tab.inputs)] == [
        ["✗ -1", "1", "fixed"],
        ["✗ -0.5", "not simulated", "simulated only in the old run"],
    ]
    user.click_cell(tab.inputs, 0, is_double=True)
    assert get_end_values(user.get_charts()["level < 3"]) == {"FMU": 2, "threshold": 3, "pin 1": 4}
    user.open_tab(tab)
    user.click_cell(tab.inputs, 1, is_double=True)
    assert (user.window.run.id, tab.run_ids) == (old.run, (old.run, new.run))
    assert get_end_values(user.get_charts()["level"]) == {"FMU": 3.5}
    assert start_user(run_id=old.run).window.run.id == old.run
