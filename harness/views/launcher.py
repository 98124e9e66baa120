"""Starts the window. Qt aborts its process if it cannot start, so a search never imports it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from harness.dataset.store import Dataset
from specs.errors import UsageError

NO_DISPLAY = "No window: there is no display. `fmu-falsify report` writes a page instead."


def launch_window(dataset: Path) -> str | None:
    """Open the window in a detached process, without waiting. Return an error message or None.

    If Qt then fails, that process prints the cause in one line.
    """
    if not _has_display():
        return NO_DISPLAY
    try:
        subprocess.Popen(
            # -P keeps the working directory from shadowing our packages.
            [sys.executable, "-P", "-m", __name__, dataset],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # SIGINT from the terminal must reach only the search.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # The same on Windows.
        )
    except OSError as error:
        return f"No window: {error.strerror}."
    return None


def show_window(
    dataset: Path,
    screenshot: Path | None = None,
    is_detached: bool = False,
    run_id: str | None = None,
) -> int:
    """Run the window until it is closed or ``screenshot`` is saved, and return the exit status.

    With ``is_detached``, stderr is released once the window is open. Raises UsageError if there is
    no display or Qt cannot be loaded.
    """
    source = Dataset.open(dataset)
    run_id = None if run_id is None else source.find_run_id(run_id)
    if screenshot is None and not _has_display():
        raise UsageError(NO_DISPLAY)
    try:
        from harness.views.desktop.application import get_application
        from harness.views.desktop.main import MainWindow
    except ImportError as error:
        raise UsageError(f"No window: Qt cannot be loaded ({error}). Install that.") from None
    app = get_application(offscreen=not _has_display())
    window = MainWindow(source, run_id)
    window.show()
    if screenshot is not None:
        try:
            window.save_screenshot(screenshot)
        finally:
            window.close()
        return 0
    window.resize(window.size().boundedTo(window.screen().availableSize() * 0.95))
    if is_detached:
        # Otherwise a reader of the search's stderr would block until the window closes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        if app.platformName() == "offscreen":  # No user can close an offscreen window.
            window.close_after_run()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: window.close())
    return app.exec()


def lower_priority() -> None:
    """Lower this process's scheduling priority below the search's, except on Windows."""
    if sys.platform != "win32":
        os.nice(5)


def _has_display() -> bool:
    display_variables = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
    return sys.platform in ("win32", "darwin") or any(map(os.environ.get, display_variables))


if __name__ == "__main__":
    lower_priority()
    try:
        sys.exit(show_window(Path(sys.argv[1]), is_detached=True))
    except UsageError as error:
        sys.exit(str(error))
