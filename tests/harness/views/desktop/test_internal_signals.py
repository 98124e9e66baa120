"""The window and the report with hundreds of internal signals."""

import pytest

from fmus.model import load_model
from harness import Problem
from harness.views.layout import Layout
from tests.internals_fmus import build_chain, build_controller


def create_problem(path, requirement):
    return Problem.of(
        load_model(path),
        stop_time=1,
        sample_interval=0.1,
        inputs={"u": {"range": [0, 1], "segments": 2}},
        requirements={"r": requirement},
    )


def test_hundreds_of_signals_are_sorted_and_only_the_interface_is_plotted(
    run_points, open_monitor, cli, tmp_path
):
    run_points(create_problem(build_chain("M.fmu", 200), "always (y < 1)"), 0.5)
    tab = open_monitor().signals
    names = [item.text(0) for item in tab.signal_table.rows]
    assert len(names) > 400 and names == ["u", "y", *sorted(names[2:])]
    assert tab.view.default_signals == ["u", "y"]
    tab.search.setText("loss9")
    assert sum(not item.isHidden() for item in tab.signal_table.rows) == 11
    cli("report", "data", "--output", "report.html")
    assert "loss9" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("requirement", ["always (y < 1)", "always (y < 9)"])
def test_signal_that_is_an_alias_in_the_displayed_record_is_plotted(
    run_points, open_monitor, requirement
):
    run_points(create_problem(build_controller("M.fmu"), requirement), 1)
    window = open_monitor()
    assert "opposite" not in window.signals.view.signals
    window.signals.set_layout(Layout(signals=("opposite",)))
    window.redraw_widgets()
    window.wait_until_idle()
    (series,) = window.signals.stack.charts[-1].series
    assert series.y[-1] == pytest.approx(-2)
