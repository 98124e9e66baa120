"""The window, driven offscreen against real runs."""

import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from lxml import etree
from PySide6.QtCore import QPointF, Qt, QTimer
from PySide6.QtGui import QImage, QTextDocumentFragment
from PySide6.QtWidgets import QFileDialog, QLabel, QLineEdit

from fmus.function import function_model
from harness import Problem, falsify, simplify
from harness.dataset.journal import Finished, Phase, Progress
from harness.dataset.runs import RunWriter
from harness.dataset.store import DirectoryDataset
from harness.rendering.theme import DARK
from harness.views import launcher as launcher
from harness.views.desktop import exports
from specs.io.tables import read_stimulus, read_table
from specs.strategy import Proposal

MARKUP = "<b>bold</b>&lt;"
LEFT = Qt.MouseButton.LeftButton
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Others always have a display.")


class RisingStrategy:
    """Raises the inflow by 0.1 for each permit of its semaphore."""

    def __init__(self, permits=100):
        self.permits, self.flow = threading.Semaphore(permits), 0.0

    def ask(self, unresolved, count):
        assert self.permits.acquire(timeout=60)
        self.flow += 0.1
        return [Proposal(point=np.full(4, self.flow))]

    def tell(self, observation):
        pass


def run_search(problem, strategy=None, budget=10):
    return falsify(
        problem, method=lambda *_: strategy or RisingStrategy(), budget=budget, dataset="data"
    )


@pytest.fixture
def finished_window(tank, open_monitor):
    run_search(tank({"lax": "always (level < 5)", "low": "always (level < 3)"}))
    return open_monitor()


def test_time_budget_shows_seconds_and_steps_over_unstored_simulations(tank, open_monitor):
    problem = tank({"lax": "always (level < 5)"}, inputs={"flow": {"range": [0, 1], "segments": 6}})
    result = falsify(problem, method="corners", budget="1h", jobs=1, dataset="data")
    numbers = [entry.number for entry in result.simulated]
    previous, following = max(pairwise(numbers), key=lambda pair: pair[1] - pair[0])
    assert following - previous > 2
    window = open_monitor()
    assert re.fullmatch(r"64 simulations, [\d.]+ of 3600 s", window.summary.budget.text())
    window.select_simulation(previous)
    assert wait_for_heading(window) == f"Simulation {previous}: random corner"
    window.controls.next_button.click()
    assert wait_for_heading(window) == f"Simulation {following}: random corner"


def read_rows(table):
    return [[item.text(column) for column in range(3)] for item in table.rows]


def map_to_viewport(plot, x, y):
    return plot.canvas.mapFromScene(plot.box.mapViewToScene(QPointF(x, y)))


def wait_for_heading(window):
    window.wait_until_idle()
    return window.signals.heading.text()


def test_finished_run_opens_on_its_counterexample(finished_window):
    assert read_rows(finished_window.summary.table) == [
        ["lax", "not falsified", "1"],
        ["low", "✗ falsified at 8", "-0.2"],
    ]
    assert finished_window.summary.status.text() == "Finished: budget spent"
    assert finished_window.summary.budget.text() == "10 of 10 simulations"
    assert wait_for_heading(finished_window) == "Simulation 8, replayed precisely"
    assert "level < 3 fails at 4 s" in finished_window.signals.sentence.text()
    assert [chart.title for chart in finished_window.signals.stack.charts] == [
        "level < 3",
        "flow",
        "level",
    ]
    assert not finished_window.controls.stop.isEnabled()
    # The violation is shaded on the screen too.
    plot = finished_window.signals.stack.plots[0]
    image = plot.canvas.grab().toImage()
    before, during = (image.pixelColor(map_to_viewport(plot, time, 0.6)) for time in (3.3, 3.9))
    assert before.name() == "#ffffff"
    assert during.red() > during.blue() + 30


def test_clicks_select_requirements_and_simulations(finished_window, qtbot):
    table, history = finished_window.summary.table, finished_window.summary.history
    qtbot.mouseClick(
        table.viewport(), LEFT, pos=table.visualItemRect(table.topLevelItem(0)).center()
    )
    assert wait_for_heading(finished_window) == "Simulation 10"
    assert history.title.text() == "Robustness of lax"
    qtbot.mouseClick(history.canvas.viewport(), LEFT, pos=map_to_viewport(history, 3, 3.8))
    assert wait_for_heading(finished_window) == "Simulation 3"
    assert history.chart.marker == 3
    finished_window.controls.next_button.click()
    assert wait_for_heading(finished_window) == "Simulation 4"
    finished_window.controls.newest.click()
    assert wait_for_heading(finished_window) == "Simulation 10"


def test_zoom_cursor_and_signal_selection(finished_window, qtbot):
    tab = finished_window.signals
    viewport = tab.stack.plots[1].canvas.viewport()
    qtbot.mouseMove(viewport, map_to_viewport(tab.stack.plots[1], 2.06, 0.8))
    qtbot.waitUntil(lambda: tab.time.text().startswith("Values at 2.0"))
    assert read_rows(tab.signal_table) == [["flow", "0.8", ""], ["level", "1.6", ""]]

    tab.stack.plots[1].box.setXRange(1, 2, padding=0)
    tab.stack.plots[1].box.sigRangeChangedManually.emit([True, False])
    finished_window.select_simulation(2)
    assert wait_for_heading(finished_window) == "Simulation 2"
    assert [plot.box.viewRange()[0] for plot in tab.stack.plots] == [[1, 2]] * 3
    qtbot.mouseDClick(viewport, LEFT, pos=map_to_viewport(tab.stack.plots[1], 1.5, 0.2))
    qtbot.mouseRelease(viewport, LEFT, pos=map_to_viewport(tab.stack.plots[1], 1.5, 0.2))
    assert [plot.box.viewRange()[0] for plot in tab.stack.plots] == [[0, 4]] * 3

    tab.signal_table.topLevelItem(0).setCheckState(0, Qt.CheckState.Unchecked)
    finished_window.select_simulation(5)
    assert wait_for_heading(finished_window) == "Simulation 5"
    assert [plot.title.text() for plot in tab.stack.plots if plot.isVisible()] == [
        "level < 3",
        "level",
    ]
    qtbot.keyClicks(tab.search, "FL")
    assert [tab.signal_table.topLevelItem(row).isHidden() for row in range(2)] == [False, True]


def test_live_search_is_followed_paused_resumed_and_stopped(tank, open_monitor, qtbot):
    DirectoryDataset.create(Path("data"))
    window, strategy = open_monitor(), RisingStrategy(permits=0)
    assert "Nothing has run" in window.summary.status.text()

    def wait_until(condition):
        qtbot.waitUntil(condition, timeout=60_000)

    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(run_search, tank({"lax": "always (level < 5)"}), strategy)
        try:
            wait_until(lambda: window.signals.heading.text() == "No simulation yet")
            for number in (1, 2):
                strategy.permits.release()
                wait_until(lambda: window.signals.heading.text() == f"Simulation {number}")  # noqa: B023
            window.select_simulation(1)
            window.controls.pause.trigger()
            strategy.permits.release()
            wait_until(lambda: window.summary.status.text() == "Paused")
            paused_at = window.state.simulations
            strategy.permits.release()
            qtbot.wait(500)
            assert window.state.simulations == paused_at
            window.controls.resume.trigger()
            wait_until(lambda: window.state.simulations == 4)
            assert wait_for_heading(window) == "Simulation 1"
            window.controls.stop.trigger()
            strategy.permits.release()
            wait_until(lambda: window.summary.status.text() == "Finished: stopped")
        except BaseException:
            window.request_action("stop")
            raise
        finally:
            strategy.permits.release(100)
    assert result.result().ending == "stopped"


def test_status_of_live_killed_failed_and_older_runs(finished_window, qtbot):
    summary, first = finished_window.summary, finished_window.run
    with closing(RunWriter(Path("data"))) as writer:
        writer.write(first.state.started)
        writer.write(Phase(text="Training"))
        writer.write(Progress(kind="loss", step=1, value=0.01))
        qtbot.waitUntil(lambda: summary.status.text() == "Training")
        assert summary.loss.isVisible()
        assert not summary.search.isVisible()
        assert summary.loss.chart.series[0].y.tolist() == [-2]
    qtbot.waitUntil(lambda: summary.status.text().startswith("Cut short"))
    with closing(RunWriter(Path("data"))) as writer:
        writer.write(first.state.started)
        writer.write(Finished(ending="error", message="no room"))
    qtbot.waitUntil(lambda: summary.status.text() == "Failed: no room")
    runs = finished_window.controls.runs
    qtbot.waitUntil(lambda: "1 of 2 falsified" in runs.itemText(2))
    qtbot.keyClick(runs, Qt.Key.Key_End)
    assert finished_window.run.id == first.id
    assert wait_for_heading(finished_window) == "Simulation 8, replayed precisely"


def test_corrupt_record_is_named_and_other_records_display(finished_window, qtbot):
    Path(f"data/simulations/{finished_window.state.simulated[1].record}.h5").write_bytes(b"gone")
    finished_window.select_simulation(2)
    assert wait_for_heading(finished_window) == "This simulation cannot be shown"
    assert "corrupt record" in finished_window.signals.sentence.text()
    finished_window.controls.next_button.click()
    assert wait_for_heading(finished_window) == "Simulation 3"
    shutil.rmtree("data")
    qtbot.waitUntil(lambda: finished_window.summary.title.text() == "No run")


def test_corrupt_files_and_inconclusive_requirements_are_named(tank, open_monitor):
    result = run_search(tank(), budget=2)
    Path(f"data/simulations/{result.simulated[0].record}.h5").write_bytes(b"gone")
    journal = Path("data/runs", result.run, "journal.jsonl")
    journal.write_bytes(journal.read_bytes().replace(b'"standing"', b'"standinf"'))
    window = open_monitor()
    assert read_rows(window.summary.table) == [["low", "? inconclusive", ""]]
    assert "low is no clean pass" in window.summary.warning.text()
    window.tabs.setCurrentWidget(window.messages)
    assert f"run {result.run} is corrupt" in window.messages.toPlainText()
    assert f"corrupt record {result.simulated[0].record}" in window.messages.toPlainText()


def test_window_opens_on_the_search_after_simplify(tank, open_monitor):
    result = run_search(tank())
    simplify(tank(), "low", budget=2, dataset="data")
    window = open_monitor()
    assert (window.run.id, window.controls.runs.count()) == (result.run, 2)


def test_failures_are_listed_and_markup_is_escaped(open_monitor):
    def simulate_plant(time, inputs, parameters):
        if inputs[MARKUP][0] > 0.15:
            raise RuntimeError(MARKUP)
        return {"y": time}

    model = function_model(simulate_plant, inputs=[MARKUP], outputs=["y"])
    inputs = {MARKUP: {"range": [0, 1], "segments": 4}}
    run_search(
        Problem.of(model, stop_time=4, inputs=inputs, requirements={MARKUP: "always (y < 9)"}),
        budget=2,
    )
    window = open_monitor()
    window.controls.newest.click()
    assert wait_for_heading(window) == "Simulation 2"
    assert MARKUP in window.signals.sentence.text()
    assert window.signals.stack.plots[0].title.text() == MARKUP
    assert window.summary.history.chart.bands[0].intervals.mean() == 2
    for label in window.findChildren(QLabel):
        assert "<b>" not in label.text() or label.textFormat() == Qt.TextFormat.PlainText
    plot = window.signals.stack.plots[0]
    plot.display(
        replace(plot.chart, x_label=MARKUP, series=(replace(plot.chart.series[0], label=MARKUP),)),
        DARK,
    )
    assert MARKUP in plot.canvas.getAxis("bottom").label.toPlainText()
    assert MARKUP in QTextDocumentFragment.fromHtml(plot.legend.text()).toPlainText()
    window.tabs.setCurrentWidget(window.messages)
    assert window.messages.toPlainText().startswith("Simulation 2 failed: ")
    assert MARKUP in window.messages.toPlainText()


def trigger_export(window, monkeypatch, action, name):
    monkeypatch.setattr(exports, "prompt_for_path", lambda *_: Path(name))
    action.trigger()
    return window.statusBar().currentMessage()


def test_exports(finished_window, monkeypatch):
    export_menu = finished_window.export_menu
    finished_window.select_simulation(2)
    finished_window.wait_until_idle()
    trigger_export(
        finished_window, monkeypatch, export_menu.export_counterexample, "counterexample.csv"
    )
    trigger_export(finished_window, monkeypatch, export_menu.export_input, "input.csv")
    flows = [
        read_stimulus(f"{n}.csv").inputs["flow"].values[0] for n in ("counterexample", "input")
    ]
    assert flows == pytest.approx([0.8, 0.2])
    trigger_export(finished_window, monkeypatch, export_menu.export_trace, "trace.csv")
    assert read_table("trace.csv")["level"][-1] == pytest.approx(0.8)
    trigger_export(finished_window, monkeypatch, export_menu.export_signals, "signals.png")
    assert QImage("signals.png").size() == finished_window.signals.stack.content_widget.size()
    trigger_export(finished_window, monkeypatch, export_menu.export_history, "history.svg")
    assert "Robustness of low" in etree.parse("history.svg").getroot().itertext()
    trigger_export(finished_window, monkeypatch, export_menu.export_report, "report.html")
    assert "falsified at 8" in Path("report.html").read_text(encoding="utf-8")
    for name in ("data/index.h5", f"data/runs/{finished_window.run.id}/journal.jsonl"):
        assert "part of a dataset" in trigger_export(
            finished_window, monkeypatch, export_menu.export_trace, name
        )
    for name in ("nowhere/a.png", "nowhere/a.svg", "a.gif"):
        assert trigger_export(
            finished_window, monkeypatch, export_menu.export_signals, name
        ).startswith("Not saved")


def test_dark_theme_applies_to_every_chart(finished_window):
    finished_window.controls.dark.trigger()
    finished_window.wait_until_idle()
    for plot in (finished_window.summary.history, *finished_window.signals.stack.plots):
        assert plot.canvas.grab().toImage().pixelColor(1, 1).name() == DARK["paper"]
        assert plot.grab().toImage().pixelColor(1, 1).name() == DARK["paper"]


def test_decimation_of_a_million_samples_keeps_a_spike(tank, open_monitor):
    def add_spike(level, flow):
        return np.where(np.arange(len(level)) == 123_457, 7.0, level)

    run_search(tank({"lax": "always (level < 9)"}, fault=add_spike, sample_interval=4e-6), budget=1)
    x, y = open_monitor().signals.stack.plots[2].items[0].getData()
    assert len(x) < 3000
    assert y.max() == 7


def test_learned_automaton_is_shown(open_monitor, monkeypatch):
    problem = Problem.load("chasing-cars")
    falsify(problem, requirements=["CC1"], budget=2, worst_case=True, dataset="data")
    window = open_monitor()
    window.select_simulation(2)
    window.wait_until_idle()
    chart = window.signals.view.signals["y2"]
    assert [series.label for series in chart.series] == ["FMU", "predicted"]
    assert len(chart.bands) >= 2
    assert window.summary.history.chart.series[-1].x.tolist() == [2]
    trigger_export(window, monkeypatch, window.export_menu.export_automaton, "automaton.svg")
    tab = window.automaton
    assert tab.heading.text() == "Automaton 1 of 1"
    assert tab.graph.renderer().isValid()
    assert sum(plot.isVisible() for plot in tab.fields) == len(tab.current_view.text.modes) >= 2
    svg_texts = list(etree.parse("automaton.svg").getroot().itertext())
    assert tab.current_view.graph.arrows[0].lines[0] in svg_texts


def run_command(*arguments, **environment):
    display_variables = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
    inherited = {name: value for name, value in os.environ.items() if name not in display_variables}
    arguments = [sys.executable, "-m", "harness", *arguments]
    return subprocess.run(
        arguments, env=inherited | environment, capture_output=True, text=True, timeout=120
    )


@linux_only
def test_search_and_screenshot_work_without_a_display():
    completed_process = run_command(
        "run", "chasing-cars", "--method", "random", "--budget", "1", "--monitor"
    )
    assert completed_process.stderr.count("No window: there is no display.") == 1
    assert "1 simulation" in completed_process.stdout
    assert run_command("monitor", "falsify-data").returncode == 2
    screenshot_process = run_command("monitor", "falsify-data", "--screenshot", "window.png")
    assert (screenshot_process.returncode, screenshot_process.stderr) == (0, "")
    assert QImage("window.png").width() == 1440


def test_qt_startup_failure_prints_one_line():
    DirectoryDataset.create(Path("data"))
    completed_process = run_command("monitor", "data", QT_QPA_PLATFORM="absent")
    assert completed_process.returncode == 2
    (line,) = completed_process.stderr.splitlines()
    assert line.startswith('No window: Could not find the Qt platform plugin "absent"')


def test_launched_window_closes_inherited_stderr_and_keeps_running(monkeypatch):
    DirectoryDataset.create(Path("data"))
    Path("harness.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k, stderr=subprocess.PIPE))
    )
    with closing(RunWriter(Path("data"))):
        assert launcher.launch_window(Path("data")) is None
        (process,) = started
        with process.stderr:
            process.stderr.read()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
    assert process.wait(60) == 0  # Offscreen, it ends with the run.


def test_save_dialog_appends_the_suffix_of_the_selected_filter(finished_window):
    def accept_dialog():
        dialog = finished_window.findChild(QFileDialog)
        dialog.filterSelected.emit(dialog.nameFilters()[1])
        dialog.setDirectory(str(Path.cwd()))
        dialog.findChild(QLineEdit).setText("mine")
        dialog.accept()

    QTimer.singleShot(0, accept_dialog)
    finished_window.export_menu.export_signals.trigger()
    assert "level < 3" in etree.parse("mine.svg").getroot().itertext()
