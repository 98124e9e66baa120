import gc

import pytest
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication

from harness import Dataset
from harness.views import layout
from harness.views.desktop.main import MainWindow


@pytest.fixture(autouse=True)
def isolate_layouts(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "get_layout_directory", lambda: tmp_path / "layouts")


@pytest.fixture(scope="session")
def qapp_args():
    return ["pytest", "-platform", "offscreen"]


@pytest.fixture
def open_monitor(qtbot):
    windows = []

    def open_window(path="data", run_id=None):
        window = MainWindow(Dataset.open(path), run_id)
        windows.append(window)
        window.show()
        window.wait_until_idle()
        return window

    yield open_window
    while windows:
        windows[-1].close()
        windows.pop().deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()  # Otherwise a later test's worker thread may free the Qt objects.
