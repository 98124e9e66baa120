"""The window's buttons."""

from typing import Literal

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import (
    QLayout,
    QMainWindow,
    QMenu,
    QRadioButton,
    QToolButton,
)

from harness.dataset.journal import RunState
from harness.views.desktop.widgets import RunSelector

type FollowMode = Literal["newest", "closest"] | None


class Controls(QObject):
    """Adds a toolbar to ``window``, and the buttons that select a simulation to ``layout``."""

    action_requested = Signal(str)
    step_requested = Signal(int)
    follow_mode_changed = Signal()

    def __init__(self, window: QMainWindow, layout: QLayout, export_menu: QMenu) -> None:
        super().__init__(window)
        self.follow_mode: FollowMode = "newest"
        """None while the user has selected a simulation."""
        toolbar = window.addToolBar("Controls")
        toolbar.setMovable(False)
        toolbar.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.pause = toolbar.addAction("Pause", lambda: self.action_requested.emit("pause"))
        self.resume = toolbar.addAction("Resume", lambda: self.action_requested.emit("resume"))
        self.stop = toolbar.addAction("Stop", lambda: self.action_requested.emit("stop"))
        self.stop.setToolTip("End the search. The same command continues it.")
        toolbar.addSeparator()

        export = QToolButton(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        export.setText("Export ")
        export.setMenu(export_menu)
        toolbar.addWidget(export)
        toolbar.addSeparator()
        self.dark = toolbar.addAction("Dark")
        self.dark.setCheckable(True)
        toolbar.addSeparator()
        self.runs = RunSelector()
        self.runs.setToolTip("The dataset's runs, newest first")
        toolbar.addWidget(self.runs)

        self.previous_button, self.next_button = QToolButton(), QToolButton()
        for button, arrow, keys, offset in (
            (self.previous_button, Qt.ArrowType.LeftArrow, "Alt+Left", -1),
            (self.next_button, Qt.ArrowType.RightArrow, "Alt+Right", 1),
        ):
            button.setArrowType(arrow)
            button.setShortcut(keys)
            button.setToolTip(f"{'Previous' if offset < 0 else 'Next'} simulation ({keys})")
            button.clicked.connect(lambda _=False, offset=offset: self.step_requested.emit(offset))
        self.newest = QRadioButton("Follow newest")
        self.newest.clicked.connect(lambda: self.set_follow_mode("newest"))
        self.closest = QRadioButton("Closest")
        self.closest.clicked.connect(lambda: self.set_follow_mode("closest"))
        for widget in (self.previous_button, self.next_button, self.newest, self.closest):
            widget.setAutoExclusive(False)  # Both are unchecked if follow_mode is None.
            layout.addWidget(widget)

    def set_follow_mode(self, follow_mode: FollowMode) -> None:
        """Set which simulation the window displays."""
        self.follow_mode = follow_mode
        self.follow_mode_changed.emit()

    def update_enabled_states(
        self, state: RunState, *, is_live: bool, has_view: bool, has_counterexample: bool
    ) -> None:
        """Enable the controls that apply to the displayed run and simulation."""
        self.pause.setEnabled(is_live and not state.paused)
        self.resume.setEnabled(is_live and state.paused)
        self.stop.setEnabled(is_live)
        self.newest.setChecked(self.follow_mode == "newest")
        self.closest.setChecked(self.follow_mode == "closest")
        self.closest.setText("Counterexample" if has_counterexample else "Closest")
        for button in (self.previous_button, self.next_button, self.newest):
            button.setEnabled(bool(state.simulated or state.reused))
        self.closest.setEnabled(has_view or bool(state.simulated))
