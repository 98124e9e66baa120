"""The Qt application: its start-up, its palette and a background thread."""

import gc
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from PySide6.QtCore import QLoggingCategory, QObject, Qt, QtMsgType, Signal, qInstallMessageHandler
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from harness.formatting import collapse_whitespace
from harness.rendering.theme import Theme

type Job = tuple[Callable[[], Any], Callable[[Any], None]]

SLICE_SECONDS = 0.05
"""How long a job of many steps runs before the GUI thread and other jobs get a turn."""


def get_application(offscreen: bool = False) -> QApplication:
    """Return the QApplication, creating it if needed. Exits with status 2 if Qt cannot start."""
    if isinstance(app := QApplication.instance(), QApplication):
        return app
    messages: list[str] = []

    def handle_message(kind: QtMsgType, _: object, message: str) -> None:
        messages.append(message)
        if kind == QtMsgType.QtFatalMsg:
            print(f"No window: {_describe_startup_failure(messages)}", file=sys.stderr, flush=True)
            os._exit(2)  # Qt would abort next.

    qInstallMessageHandler(handle_message)
    QLoggingCategory.setFilterRules("qt.core.library.debug=true")  # Names a missing library.
    app = QApplication(["fmu-falsify", *["-platform", "offscreen"] * offscreen])
    QLoggingCategory.setFilterRules("")
    if not offscreen:  # The offscreen platform warns about every unsupported feature.
        qInstallMessageHandler(None)
    app.setStyle("Fusion")  # The only style that follows a palette on every system.
    return app


def _describe_startup_failure(messages: list[str]) -> str:
    """Return the root cause. Qt's fatal message is the same for every cause."""
    text = "\n".join(messages)
    if match := re.search(r"could not connect to display.*", text):
        return f"{match[0].strip()}. Check DISPLAY."
    if match := re.search(r'Cannot load library .*?: \(?([^"()\n]*)', text):
        return f"a system library is missing ({match[1]}). Install it."
    return collapse_whitespace(next((m for m in messages if "platform plugin" in m), messages[-1]))


def build_palette(theme: Theme) -> QPalette:
    """Return the widget colours of ``theme``."""
    colours, role = QPalette(QColor(theme["page"])), QPalette.ColorRole
    for name, roles in {
        "page": [role.AlternateBase],
        "paper": [role.Base, role.ToolTipBase, role.HighlightedText],
        "ink": [role.Text, role.WindowText, role.ButtonText, role.ToolTipText],
        "muted": [role.PlaceholderText],
        "measured": [role.Highlight, role.Link],
    }.items():
        for colour_role in roles:
            colours.setColor(colour_role, QColor(theme[name]))
    for colour_role in (role.Text, role.WindowText, role.ButtonText):
        colours.setColor(
            QPalette.ColorGroup.Disabled, colour_role, blend_colour(theme, "muted", 0.6)
        )
    return colours


def blend_colour(theme: Theme, colour: str, opacity: float) -> QColor:
    """Return the role ``colour``, alpha-blended over a chart's background."""
    foreground, background = (
        QColor(theme[colour]).rgb().to_bytes(4),
        QColor(theme["paper"]).rgb().to_bytes(4),
    )
    _, red, green, blue = (
        round(b + opacity * (a - b)) for a, b in zip(foreground, background, strict=True)
    )
    return QColor(red, green, blue)


class BackgroundWorker(QObject):
    """Runs jobs in one thread. A new job replaces a pending one of the same kind."""

    failed = Signal(str, str)
    _job_finished = Signal(str, object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._executor = ThreadPoolExecutor(1)
        self._pending_jobs: dict[str, Job] = {}
        self._is_cancelled = self.is_busy = False
        self._running_kind = ""
        self._job_finished.connect(self._deliver_result, Qt.ConnectionType.QueuedConnection)
        gc.disable()  # Qt crashes if the worker frees its objects. See `collect_garbage`.

    def submit_job[T](
        self, kind: str, function: Callable[[], T], callback: Callable[[T], None]
    ) -> None:
        """Run ``function``, then ``callback`` on the GUI thread. An exception emits ``failed``."""
        self._pending_jobs[kind] = function, callback
        self._start_next_job()

    def submit_steps(
        self,
        kind: str,
        steps: Iterator[None],
        on_finish: Callable[[], None],
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """Replace any job of ``kind`` by ``steps``. ``on_progress`` runs between time slices."""

        def run_slice() -> bool:
            deadline = time.monotonic() + SLICE_SECONDS
            return all(time.monotonic() < deadline for _ in steps)

        def handle_slice(is_finished: bool) -> None:
            if is_finished:
                on_finish()
            else:
                self.submit_job(kind, run_slice, handle_slice)
                on_progress()

        self.cancel_job(kind)
        self.submit_job(kind, run_slice, handle_slice)

    def has_job(self, kind: str) -> bool:
        """Whether a job of ``kind`` is pending or running."""
        return kind in self._pending_jobs or (kind == self._running_kind and not self._is_cancelled)

    def cancel_job(self, kind: str) -> None:
        """Discard the pending job of ``kind``, and the result of the running one."""
        self._pending_jobs.pop(kind, None)
        self._is_cancelled |= kind == self._running_kind

    def collect_garbage(self) -> None:
        """Run any garbage collection that is due. Call it on the GUI thread."""
        is_due = [count > limit for count, limit in zip(gc.get_count(), (700, 10, 10), strict=True)]
        if any(is_due):
            gc.collect(max(generation for generation in range(3) if is_due[generation]))

    def cancel_jobs(self) -> None:
        """Discard the pending jobs, and the result of the running one."""
        self._pending_jobs.clear()
        self._is_cancelled = True

    def close(self) -> None:
        """Wait for the running job, and enable automatic garbage collection again."""
        self.cancel_jobs()
        self._executor.shutdown()
        gc.enable()

    def _start_next_job(self) -> None:
        if self._pending_jobs and not self.is_busy:
            kind = next(iter(self._pending_jobs))
            function, callback = self._pending_jobs.pop(kind)
            self.is_busy, self._is_cancelled, self._running_kind = True, False, kind
            self._executor.submit(function).add_done_callback(
                lambda f: self._job_finished.emit(kind, f, callback)
            )

    def _deliver_result[T](
        self, kind: str, future: Future[T], callback: Callable[[T], None]
    ) -> None:
        self._running_kind = ""
        try:
            if self._is_cancelled:
                return
            if (error := future.exception()) is not None:
                self.failed.emit(kind, collapse_whitespace(str(error)) or type(error).__name__)
            else:
                callback(future.result())
        finally:
            self.is_busy = False
            self._start_next_job()
