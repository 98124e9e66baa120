"""The main window: follows a run's journal, and selects the simulation to display."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QApplication, QMainWindow, QPlainTextEdit, QSplitter, QTabWidget

from harness.dataset.journal import RunState, Started
from harness.dataset.runs import Request, Run
from harness.dataset.store import Dataset
from harness.execution.result import format_failure
from harness.formatting import collapse_whitespace
from harness.options import LEARNING_METHODS
from harness.rendering.simulation import SimulationView, SimulationViewBuilder, preload_monitor
from harness.rendering.theme import DARK, LIGHT
from harness.views import overview
from harness.views.automaton import build_component_views, format_rollout_errors
from harness.views.catalog import Catalog, Steps
from harness.views.desktop import exports
from harness.views.desktop.application import BackgroundWorker, build_palette
from harness.views.desktop.automaton_tab import AutomatonTab
from harness.views.desktop.compare_tab import CompareTab
from harness.views.desktop.controls import Controls
from harness.views.desktop.export_menu import ExportMenu
from harness.views.desktop.records_tab import RecordsTab
from harness.views.desktop.signals import SignalsTab
from harness.views.desktop.summary import Summary
from harness.views.layout import load_layout, save_layout
from harness.views.overlay import OverlayBuilder, Panel, parse_expression
from harness.views.run_list import (
    describe_record,
    describe_run,
    find_main_run,
    find_previous_run_id,
    format_creation_time,
)

POLL_MILLISECONDS = 200
POLLS_PER_RUN_SCAN = 5
MIN_SUMMARY_WIDTH, MAX_SUMMARY_WIDTH = 400, 540


class MainWindow(QMainWindow):
    """Polls ``dataset`` every POLL_MILLISECONDS. It writes only pause and stop requests there."""

    def __init__(self, dataset: Dataset, run_id: str | None = None) -> None:
        """Open on the run ``run_id``, by default the main one."""
        super().__init__()
        self.dataset = dataset
        self.run: Run[Dataset] | None = None
        self.theme = LIGHT
        self.catalog = Catalog(dataset)
        self._builder: SimulationViewBuilder | None = None
        self._overlay: OverlayBuilder | None = None
        self._run_descriptions: dict[str, str] = {}
        """By id, oldest first."""
        self._default_run_id: str | None = None
        self._poll_count = 0
        self._scanned_counts = 0, 0
        """Of runs and simulations at the last scan, which limits how often the tables reload."""
        self._is_live = self._has_predicted = False
        self._selected_record: str | None = None
        self._typed_requirement = ""
        """If not empty, the signals show it instead of the selected requirement."""
        self._cache_keys: dict[str, object] = {}
        """For each tab, what identifies the content that is displayed or loading."""

        self.background = BackgroundWorker(self)
        self.summary, self.signals = Summary(self.background), SignalsTab(self._validate_expression)
        self.records, self.compare = RecordsTab(self.background), CompareTab(self.background)
        self.automaton = AutomatonTab()
        self.messages = QPlainTextEdit(readOnly=True, placeholderText="No failures and no notes.")
        self.tabs = QTabWidget()
        self.tabs.addTab(self.signals, "Signals")
        self.tabs.addTab(self.records, "Records")
        self.tabs.addTab(self.compare, "Compare")
        self.tabs.addTab(self.automaton, "Automaton")
        self.tabs.addTab(self.messages, "Messages")
        self._splitter = splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(self.summary)
        splitter.addWidget(self.tabs)
        splitter.setStretchFactor(1, 1)
        splitter.setSizes([MIN_SUMMARY_WIDTH, 1440 - MIN_SUMMARY_WIDTH])
        self.setCentralWidget(splitter)
        self.setWindowTitle(f"{dataset.path.absolute().name} – fmu-falsify")
        self.resize(1440, 900)

        self.export_menu = ExportMenu(self, self.summary, self.signals, self.automaton)
        self.export_menu.automaton_needed.connect(self._switch_to_automaton)
        self.export_menu.finished.connect(self.statusBar().showMessage)
        self.controls = Controls(self, self.signals.controls, self.export_menu)
        self.controls.action_requested.connect(self.request_action)
        self.controls.step_requested.connect(self.step_selection)
        self.controls.follow_mode_changed.connect(self.redraw_widgets)
        self.controls.dark.triggered.connect(self.set_dark)
        self.controls.runs.activated.connect(
            lambda: self.open_run(self.controls.runs.currentData())
        )
        self.background.failed.connect(self._handle_job_failure)
        self.summary.table.currentItemChanged.connect(self._handle_requirement_change)
        self.summary.table.itemClicked.connect(self._leave_typed_requirement)
        self.summary.history_panel.changed.connect(self._show_history)
        self.signals.layout_changed.connect(self._handle_layout_change)
        self.signals.pins_changed.connect(self.redraw_widgets)
        self.signals.pin_requested.connect(self._toggle_displayed_pin)
        self.records.record_opened.connect(self.open_record)
        self.records.pins_requested.connect(self.pin_records)
        self.compare.runs_changed.connect(self.redraw_widgets)
        self.compare.input_opened.connect(self._overlay_runs)
        self.summary.history.clicked.connect(self._handle_click)
        self.tabs.currentChanged.connect(self.redraw_widgets)
        self._timer = QTimer(self, interval=POLL_MILLISECONDS)
        self._timer.timeout.connect(self.poll_dataset)
        self._timer.start()
        dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        self.controls.dark.setChecked(dark)
        self.set_dark(dark)
        if run_id is not None:
            self._refresh_run_list()
            self.open_run(run_id)
        self.poll_dataset()

    @property
    def state(self) -> RunState:
        return self.run.state if self.run else RunState()

    def poll_dataset(self) -> None:
        """Read new journal entries and runs, and redraw if anything changed."""
        self.background.collect_garbage()
        try:
            if self._poll_count % POLLS_PER_RUN_SCAN == 0:
                self._refresh_run_list()
                self._scanned_counts = len(self._run_descriptions), len(self.state.simulated)
                self._show_dataset_tabs()
            self._poll_count += 1
            if self.run is None or self.run.state.finished:
                return
            # Reading `live` first keeps a run that just finished from appearing killed.
            is_live, entries = self.run.live, self.run.refresh()
        except OSError as error:
            self.summary.status.setText(f"The dataset cannot be read: {error.strerror}.")
            return
        if entries or is_live != self._is_live:
            self._is_live = is_live
            self.redraw_widgets()

    def open_run(self, id: str | None) -> None:
        """Display the run ``id``, or an empty window for None."""
        self.run = Run(self.dataset, id) if id else None
        self._builder = SimulationViewBuilder(self.run) if self.run else None
        self._overlay = OverlayBuilder(self.run) if self.run else None
        self.catalog.share_run(self.run)
        self._is_live, self._selected_record = self.run is not None and self.run.live, None
        self.background.cancel_jobs()
        self._cache_keys.clear()
        self.signals.display_placeholder("Loading…")
        self.controls.runs.select_run(id)
        self._reset_requirement_view()
        self.controls.set_follow_mode("newest" if self._is_live else "closest")
        self._describe_runs()
        if self._is_live:
            self.background.submit_job("warm-up", preload_monitor, lambda _: None)
        elif self.run is not None:
            steps = self.catalog.verify_records({entry.record for entry in self.state.simulated})
            self.background.submit_steps("verify", steps, self.redraw_widgets)

    def open_record(self, id: str, requirement: str = "") -> None:
        """Display the record ``id`` under a requirement, which is a name or new text."""
        self._selected_record, self.controls.follow_mode = id, None
        if requirement in self.state.standings:
            self.summary.select_requirement(requirement)
        if requirement:
            self._typed_requirement = "" if requirement in self.state.standings else requirement
        self.signals.reset_zoom()
        self.tabs.setCurrentWidget(self.signals)
        self.redraw_widgets()

    def pin_records(self, ids: list[str]) -> None:
        """Overlay the records ``ids`` on the displayed one."""
        for id in ids:
            if all(pin.record != id for pin in self.signals.pins):
                self.signals.toggle_pin(
                    id, describe_record(self.catalog.headers.get(id), id, self.state)
                )
        self.tabs.setCurrentWidget(self.signals)

    def request_action(self, action: Request) -> None:
        """Send ``action`` to the live run, and report the outcome in the status bar."""
        try:
            if self.run is not None:
                self.run.request(action)
                self.statusBar().showMessage(f"Asked the search to {action}.", 3000)
        except OSError as error:
            self.statusBar().showMessage(f"Cannot {action} the search: {error.strerror}.")

    def select_simulation(self, number: int) -> None:
        """Select the simulation whose number is nearest to ``number``, and stop following."""
        if ids := self.summary.history_panel.get_numbered_records(self.state):
            self._selected_record = ids[min(ids, key=lambda other: abs(other - number))]
            self.controls.set_follow_mode(None)

    def step_selection(self, offset: int) -> None:
        """Move the selection to the next stored simulation, or with ``offset`` -1 the previous."""
        marker = self._get_marker()
        current = self.state.simulations if marker is None else marker
        numbers = self.summary.history_panel.get_numbered_records(self.state)
        distances = ((number - current) * offset for number in numbers)
        self.select_simulation(current + offset * min((d for d in distances if d > 0), default=1))

    def set_dark(self, dark: bool) -> None:
        """Switch between the dark and the light theme."""
        self.theme = DARK if dark else LIGHT
        QApplication.setPalette(build_palette(self.theme))
        self.records.model.theme = self.theme
        for tab in ("signals", "automaton", "comparison"):
            self._cache_keys.pop(tab, None)
        self.redraw_widgets()

    def redraw_widgets(self) -> None:
        """Update all widgets from the run's state. Traces and automata load in the background."""
        state, is_live = self.state, self._is_live and not self.state.finished
        placeholder = "Nothing has run on this dataset yet. A run shows here as soon as it starts."
        status = (
            overview.format_status(state, is_live, bool(self.run.corruption))
            if self.run
            else placeholder
        )
        self.summary.display(state, is_live, status, self.dataset.corruption_messages, self.theme)
        self.summary.display_findings(
            state, view.explained if (view := self.signals.view) else None
        )
        if self.run and state.started and self._update_cache_key("problem", self.run.id):
            self._load_problem_settings(self.run, state.started)
        self._fit_summary_width()
        self._show_run_description()
        self._show_history()
        self._show_simulation()
        self._show_dataset_tabs()
        self._show_messages()
        if self.tabs.currentWidget() is self.automaton:
            self._show_automaton()
        self._update_controls(is_live)

    def wait_until_idle(self) -> None:
        """Process events until no background job or layout is pending."""
        QApplication.processEvents()
        while self.background.is_busy:
            QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        for _ in range(3):  # One iteration for each level of nested layouts.
            QApplication.processEvents()

    def save_screenshot(self, path: Path) -> None:
        """Stop polling, and write the window to the PNG file ``path``."""
        self._timer.stop()  # A live run would keep submitting background jobs.
        self.wait_until_idle()
        exports.capture_image(self)(path)

    def close_after_run(self) -> None:
        """Close the window at the first poll that finds no live run."""
        self._timer.timeout.connect(lambda: (self.run and self.run.live) or self.close())

    def closeEvent(self, event: QCloseEvent) -> None:
        self._timer.stop()
        self.hide()
        self.background.close()
        event.accept()

    def _switch_to_automaton(self) -> None:
        self.tabs.setCurrentWidget(self.automaton)
        self.wait_until_idle()

    def _update_controls(self, is_live: bool) -> None:
        self.export_menu.run, self.export_menu.theme = self.run, self.theme
        self.export_menu.update_enabled_states()
        self.controls.update_enabled_states(
            self.state,
            is_live=is_live,
            has_view=self.signals.view is not None,
            has_counterexample=self.export_menu.get_counterexample_id() is not None,
        )

    def _refresh_run_list(self) -> None:
        """Open a new run, unless the displayed one is live or was selected by the user."""
        ids = self.dataset.list_run_ids()
        if ids == list(self._run_descriptions):
            return
        is_on_default = self.run is None or self.run.id == self._default_run_id
        self._run_descriptions = {
            id: self._run_descriptions.get(id) or format_creation_time(id) for id in ids
        }
        self._show_run_list()
        is_deleted = self.run is not None and self.run.id not in ids
        run = self.dataset.run()
        if run is not None and not run.live:
            run = find_main_run(self.dataset)
        self._default_run_id = run.id if run else None
        if is_deleted or (is_on_default and not (self.run and self.run.live)):
            self.open_run(self._default_run_id)
        else:
            self._describe_runs()

    def _describe_runs(self) -> None:
        """Read every journal in the background, and list the runs with their results."""
        descriptions = self._run_descriptions

        def read_descriptions() -> Steps:
            for id in reversed(list(descriptions)):
                descriptions[id] = self.catalog.describe_run(id)
                yield

        self.background.submit_steps("runs", read_descriptions(), self._show_run_list)

    def _show_run_description(self) -> None:
        run = self.run
        if run and run.id in self._run_descriptions:
            text = describe_run(run)
            if text != self._run_descriptions[run.id]:
                self._run_descriptions[run.id] = text
                self._show_run_list()

    def _show_run_list(self) -> None:
        for selector in (self.controls.runs, self.compare.old_run, self.compare.new_run):
            selector.set_runs(self._run_descriptions)

    def _load_problem_settings(self, run: Run[Dataset], started: Started) -> None:
        self.signals.set_layout(load_layout(started))
        self.compare.old_run.select_run(find_previous_run_id(run))
        self.compare.new_run.select_run(run.id)

    def _reset_requirement_view(self) -> None:
        self._typed_requirement = ""
        self.signals.reset_zoom()
        self.summary.history_panel.reset_view()

    def _handle_requirement_change(self) -> None:
        self._reset_requirement_view()
        self.redraw_widgets()

    def _leave_typed_requirement(self) -> None:
        if self._typed_requirement:
            self._handle_requirement_change()

    def _handle_layout_change(self) -> None:
        try:
            if self.state.started is not None:
                save_layout(self.state.started, self.signals.plot_layout)
        except OSError as error:
            self.statusBar().showMessage(f"The layout is not remembered: {error}", 5000)
        self.redraw_widgets()

    def _validate_expression(self, text: str) -> None:
        parse_expression(self.state, text)

    def _toggle_displayed_pin(self) -> None:
        if (view := self.signals.view) is not None:
            header = view.record.header
            self.signals.toggle_pin(header.id, describe_record(header, header.id, self.state))

    def _overlay_runs(self, old_id: str, new_id: str, requirement: str) -> None:
        """Display one input's record in the new run, with the old run's as the only pin."""
        if (run_id := self.compare.run_ids[bool(new_id)]) != (self.run and self.run.id):
            selected_ids = self.compare.run_ids
            self.open_run(run_id)
            self.compare.old_run.select_run(selected_ids[0])
            self.compare.new_run.select_run(selected_ids[1])
        ids = [self.catalog.confirmations.get(id, id) for id in (old_id, new_id) if id]
        self.signals.set_pins([])
        self.open_record(ids[-1], requirement if requirement in self.state.standings else "")
        self.pin_records([id for id in ids if id != ids[-1]])

    def _get_displayed_record_id(self) -> str | None:
        """Return the id of the record to display, if any."""
        state, follow_mode = self.state, self.controls.follow_mode
        if follow_mode is None and self._selected_record is not None:
            return self._selected_record
        name = self.summary.requirement
        closest = state.standings[name].record if name in state.standings else None
        newest = state.simulated[-1].record if state.simulated else None
        return (closest or newest) if follow_mode == "closest" else (newest or closest)

    def _get_marker(self) -> int | None:
        if self.controls.follow_mode == "newest":
            return self.state.simulations or None
        id, view = self._get_displayed_record_id(), self.signals.view
        if view is not None and view.record.header.id == id:
            if view.entry is not None:
                return view.entry.number
            id = view.record.header.confirms or id
        ids = self.summary.history_panel.get_numbered_records(self.state)
        return next((n for n, other in ids.items() if other == id), None)

    def _handle_click(self, x: float, y: float) -> None:
        self.select_simulation(round(self.summary.history.find_nearest_x(x, y)))

    def _update_cache_key(self, tab: str, *content: object) -> bool:
        """Store ``content`` as the cache key of ``tab``, and return whether it changed."""
        previous_key, self._cache_keys[tab] = self._cache_keys.get(tab), content
        return previous_key != content

    def _show_history(self) -> None:
        panel, name = self.summary.history_panel, self.summary.requirement
        panel.load_reused(self.catalog, self.run, name)
        panel.display(self.state, name, self._get_marker(), self.theme)

    def _fit_summary_width(self) -> None:
        # The panel only grows, so that the plots do not jump during a live run.
        width, sizes = min(self.summary.measure_width(), MAX_SUMMARY_WIDTH), self._splitter.sizes()
        if self._update_cache_key("width", width) and width > sizes[0]:
            self._splitter.setSizes([width, max(sum(sizes) - width, width)])

    def _show_dataset_tabs(self) -> None:
        """Update the table or the comparison if it is in sight. Neither works while hidden."""
        tab, state, jobs = self.tabs.currentWidget(), self.state, self.background
        progress = self._scanned_counts, state.finished is not None
        if tab is not self.records:
            self.records.stop_loading()
            self._cache_keys.pop("records", None)
        elif not jobs.has_job("records") and self._update_cache_key(
            "records", state.started, progress
        ):
            self.records.load_run(self.catalog, self.run)
        if tab is self.compare:
            has_new_runs = self._update_cache_key("compared runs", self.compare.run_ids)
            if (has_new_runs or not jobs.has_job("comparison")) and self._update_cache_key(
                "comparison", self.compare.run_ids, progress
            ):
                self.compare.load_comparison(self.catalog, self.summary.requirement, self.theme)

    def _show_simulation(self) -> None:
        record, name, state = self._get_displayed_record_id(), self.summary.requirement, self.state
        text = (
            f"{name}: {collapse_whitespace(state.started.requirements[name])}"
            if state.started and name
            else ""
        )
        if self._typed_requirement:
            name, text = self._typed_requirement, f"New requirement: {self._typed_requirement}"
        self.signals.requirement.setText(text[:400])
        builder, overlay = self._builder, self._overlay
        layout, pins = self.signals.plot_layout, tuple(self.signals.pins)
        if record is None or name is None or builder is None or overlay is None:
            self.signals.display_placeholder(
                "No simulation yet" if self._is_live else "No simulation"
            )
        elif self._update_cache_key("signals", record, name, len(state.automata), layout, pins):
            # The first prediction loads compiled code. Display the FMU's trace before it.
            predict = self._has_predicted or not state.automata

            def build_content() -> tuple[SimulationView, list[Panel]]:
                view = builder.build_view(record, name, predict)
                return view, overlay.build_panels(view, layout, pins)

            self.background.submit_job(
                "signals", build_content, partial(self._handle_view, predict)
            )

    def _handle_view(self, is_complete: bool, content: tuple[SimulationView, list[Panel]]) -> None:
        self.signals.display(*content, self.theme)
        if not is_complete:
            self._has_predicted = True
            self._cache_keys.pop("signals", None)
        self.redraw_widgets()

    def _show_automaton(self) -> None:
        """Display the automaton that proposed the displayed simulation, or else the newest."""
        automaton_entries, view = self.state.automata, self.signals.view
        if not automaton_entries or (builder := self._builder) is None:
            method = self.state.started.method if self.state.started else ""
            is_learning = self._is_live and method.endswith(LEARNING_METHODS)
            heading = "No automaton yet" if is_learning else "This run learned no automaton"
            self.automaton.display(heading, "", [], self.theme)
            return
        proposer = view.entry.automaton if view and view.entry else None
        number = (
            proposer
            if proposer and self.controls.follow_mode != "newest"
            else automaton_entries[-1].number
        )
        heading = f"Automaton {number} of {len(automaton_entries)}"
        if self._update_cache_key("automaton", heading):
            errors = next(
                (entry.errors for entry in automaton_entries if entry.number == number), {}
            )
            self.background.submit_job(
                "automaton",
                lambda: build_component_views(builder.load_automaton(number)),
                lambda views: self.automaton.display(
                    heading, format_rollout_errors(errors), views, self.theme
                ),
            )

    def _show_messages(self) -> None:
        failures, notices = self.state.failures, dict.fromkeys(self.state.notices)
        corruption = self.dataset.corruption_messages
        count = len(failures) + len(notices) + len(corruption)
        title = f"Messages ({count})" if count else "Messages"
        self.tabs.setTabText(self.tabs.indexOf(self.messages), title)
        if self.tabs.currentWidget() is self.messages and self._update_cache_key("messages", count):
            blocks = [*corruption, *(f"Note: {notice}" for notice in notices)]
            blocks += ["\n    ".join([format_failure(f), *f.replay]) for f in failures]
            scroll_position = self.messages.verticalScrollBar().value()
            self.messages.setPlainText("\n\n".join(blocks))
            self.messages.verticalScrollBar().setValue(scroll_position)

    def _handle_job_failure(self, tab: str, message: str) -> None:
        if tab == "signals":
            self.signals.display_placeholder("This simulation cannot be shown", message)
        elif tab == "automaton":
            self.automaton.display("This automaton cannot be shown", message, [], self.theme)
        elif tab == "comparison":
            self.compare.display_placeholder(f"These runs cannot be compared: {message}")
        elif tab in ("records", "evaluation"):
            self.records.status.setText(f"The records cannot be read: {message}")
        else:
            self.statusBar().showMessage(f"The dataset cannot be read: {message}")
        self._show_messages()
        self._update_controls(self._is_live and not self.state.finished)
