"""The window's overhead on a search, its display latency and its response times.

    python benchmarks/watching_cost.py [--method nha] [--budget 20] [--repeats 3] [--only slowdown]

The window is drawn offscreen, which paints the same pixels as a display. Slowdown needs a spare
core to be meaningful in wall time, so the search's and the window's CPU times are given too.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEventLoop, Qt, QTimer

from fmus.function import function_model
from harness import Problem, falsify
from harness.dataset.journal import Entry, Finished, RunState, Simulated
from harness.dataset.paths import generate_id
from harness.dataset.runs import RunWriter
from harness.dataset.store import Dataset, DirectoryDataset
from harness.options import Method
from harness.rendering.simulation import SimulationView
from harness.rendering.theme import Theme
from harness.views.desktop.application import get_application
from harness.views.desktop.main import MainWindow
from harness.views.launcher import lower_priority
from harness.views.layout import Layout
from harness.views.overlay import Panel
from specs.trace import Floats

BUDGETS: dict[Method, int] = {"random": 200, "nha": 20}
RECORD_COUNT = 10_000


@contextmanager
def open_window(dataset: Path) -> Iterator[MainWindow]:
    get_application(offscreen=True)
    with closing(MainWindow(Dataset.open(dataset))) as window:
        window.show()
        window.wait_until_idle()
        yield window


def watch_dataset(dataset: Path) -> None:
    """Run the window in this process. Print its CPU time, then each simulation's latency."""
    lower_priority()
    delays: dict[str, float] = {}
    with open_window(dataset) as window:
        display = window.signals.display

        def display_and_time(view: SimulationView, panels: list[Panel], theme: Theme) -> None:
            display(view, panels, theme)
            window.repaint()
            stored_time = (dataset / "simulations" / f"{view.record.header.id}.h5").stat().st_mtime
            delays.setdefault(view.record.header.id, time.time() - stored_time)

        window.signals.display = display_and_time  # type: ignore[assignment]
        while not window.state.finished:
            get_application().processEvents()
            time.sleep(0.01)
        cpu = time.process_time()
        window.wait_until_idle()
    print(cpu, *delays.values())


def measure_search(method: Method, budget: int, watched: bool) -> tuple[float, float, list[float]]:
    """Return the wall-clock and CPU seconds of one search, and the output of ``watch_dataset``."""
    with tempfile.TemporaryDirectory() as directory:
        watchers = []

        def start_watcher(entry: Entry, _: RunState) -> None:
            if watched and entry.kind == "started":  # As `run --monitor` does.
                command = [sys.executable, __file__, "--watch", directory]
                watchers.append(subprocess.Popen(command, stdout=subprocess.PIPE))

        problem = Problem.load("chasing-cars")
        wall, cpu = time.perf_counter(), time.process_time()
        falsify(
            problem,
            requirements=["CC4"],
            method=method,
            budget=budget,
            worst_case=True,
            dataset=directory,
            listener=start_watcher,
        )
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return wall, cpu, [float(token) for w in watchers for token in w.communicate()[0].split()]


def measure_slowdown(method: Method, budget: int, repeats: int) -> None:
    measure_search(method, 2, watched=False)  # Builds and compiles.
    pairs = [
        (measure_search(method, budget, False), measure_search(method, budget, True))
        for _ in range(repeats)
    ]
    for column, clock in enumerate(("wall", "CPU")):
        alone, watched = (statistics.median(pair[i][column] for pair in pairs) for i in (0, 1))
        change = f"{watched / alone - 1:+.1%}"
        print(f"{method} search, {clock}: {alone:.2f} s alone, {watched:.2f} s watched, {change}")
    watcher_outputs = [watched[2] for _, watched in pairs]
    print(f"window, CPU with its start: {statistics.median(p[0] for p in watcher_outputs):.2f} s")
    # The first simulations are stored while the window is still starting.
    if delays := [delay for p in watcher_outputs for delay in p[2:]]:
        print(f"stored to shown: median {statistics.median(delays):.2f} s, max {max(delays):.2f} s")


def measure_action(window: MainWindow, name: str, action: Callable[[int], object]) -> None:
    seconds = []
    for step in range(10):
        start = time.process_time()
        action(step)
        window.wait_until_idle()
        seconds.append(time.process_time() - start)
    print(f"  {name}: {1e3 * statistics.median(seconds):.0f} ms CPU")


def simulate_noisy_plant(
    time: Floats, inputs: dict[str, Floats], _: dict[str, float]
) -> dict[str, Floats]:
    noise = np.random.default_rng(0).normal(size=len(time))
    return {"smooth": np.sin(time) * inputs["u"], "noise": noise, "both": np.sin(time) + noise / 9}


def measure_responsiveness() -> None:
    model = function_model(simulate_noisy_plant, inputs=["u"], outputs=["smooth", "noise", "both"])
    problem = Problem.of(
        model,
        stop_time=100,
        sample_interval=1e-4,
        inputs={"u": {"range": [0, 1], "segments": 10}},
        requirements={"R": "always eventually[0,5] (both > -1)"},
    )
    with tempfile.TemporaryDirectory() as directory:
        dataset = Path(directory)
        result = falsify(problem, method="random", budget=2, dataset=dataset)
        print("A million samples of four signals")
        with open_window(dataset) as window:
            plot = window.signals.stack.plots[0]
            measure_action(
                window, "another simulation", lambda step: window.select_simulation(1 + step % 2)
            )
            measure_action(window, "pan", lambda step: plot.moved.emit(step, 90 + step))
            measure_action(window, "cursor", lambda step: plot.hovered.emit(50 + step))
            started = window.state.started
        assert started is not None
        print("10,000 simulations")
        rng, record = np.random.default_rng(0), result.simulated[0].record
        with closing(RunWriter(dataset)) as writer:

            def add_entry(number: int) -> None:
                robustness, predicted = ({"R": value} for value in rng.uniform(size=2).tolist())
                writer.write(
                    Simulated(
                        number=number, record=record, robustness=robustness, predicted=predicted
                    )
                )

            writer.write(started)
            for number in range(1, 10_001):
                add_entry(number)
            start = time.process_time()
            with open_window(dataset) as window:
                print(f"  open: {1e3 * (time.process_time() - start):.0f} ms CPU")
                measure_action(
                    window,
                    "one more",
                    lambda step: (add_entry(10_001 + step), window.poll_dataset()),
                )
                measure_action(
                    window,
                    "click",
                    lambda step: window.summary.history.clicked.emit(999 * step, 0.5),
                )


def create_large_dataset(path: Path) -> None:
    """Store RECORD_COUNT copies of 20 simulations of the cooler, as one run."""
    result = falsify(Problem.load("battery-cooler"), method="random", budget=20, dataset=None)
    source, dataset = Dataset.open(result.dataset), DirectoryDataset.create(path)
    state = source.run().state
    originals = [
        (e, source.read_record(e.record)) for e in state.simulated if e.purpose == "search"
    ]
    with closing(RunWriter(path)) as writer:
        writer.write(state.started)
        writer.write(state.settings)
        for number, (entry, record) in zip(range(1, RECORD_COUNT + 1), cycle(originals)):
            header = record.header.model_copy(update={"id": generate_id(), "run": writer.id})
            dataset.add_record(replace(record, header=header))
            writer.write(entry.model_copy(update={"number": number, "record": header.id}))
        writer.write(Finished(ending="budget spent"))
    dataset.write_index()


def measure_until(name: str, action: Callable[[], object], is_done: Callable[[], bool]) -> None:
    """Print the time from ``action`` to ``is_done``, and the longest delay of an input event."""
    loop, timer = QEventLoop(), QTimer(interval=5)
    times, cpu = [time.perf_counter()], time.process_time()
    timer.timeout.connect(lambda: (times.append(time.perf_counter()), is_done() and loop.quit()))
    action()
    timer.start()
    loop.exec()
    timer.stop()
    get_application().processEvents()
    print(
        f"  {name}: {time.perf_counter() - times[0]:.2f} s, {time.process_time() - cpu:.2f} s CPU, "
        f"longest freeze {np.diff(times).max():.2f} s"
    )


def measure_table(path: Path) -> None:
    if not path.exists():
        # In another process, so that this one starts with no compiled code, as a window does.
        with ProcessPoolExecutor(1) as executor:
            executor.submit(create_large_dataset, path).result()
    print(f"{RECORD_COUNT:,} records of the cooler, against its requirements")
    with open_window(path) as window:
        tab, order = window.records, Qt.SortOrder.AscendingOrder

        def is_evaluated(row: int) -> bool:
            return tab.model.rowCount() > row and tab.model.index(row, 3).data() != "…"

        measure_until(
            "open the table", lambda: window.tabs.setCurrentWidget(tab), lambda: is_evaluated(0)
        )
        header = tab.view.horizontalHeader()
        measure_until("sort", lambda: header.setSortIndicator(3, order), lambda: True)
        measure_until("filter", lambda: tab.filter.setText("energy < 300"), lambda: True)
        tab.filter.clear()
        tab.requirement.setText("always (mode == Cooling -> mean[0,60](P_comp) < 1500)")
        measure_until(
            "typed, first results", tab.requirement.returnPressed.emit, lambda: is_evaluated(0)
        )
        evaluations = tab.model.table.typed_columns[0].evaluations
        measure_until("typed, 1,000 records", lambda: None, lambda: len(evaluations) >= 1000)


def measure_overlay() -> None:
    def simulate_plant(time: Floats, inputs: dict[str, Floats], _: object) -> dict[str, Floats]:
        signals = simulate_noisy_plant(time, inputs, {})
        return {"smooth": signals["smooth"], "noisy": signals["smooth"] + signals["noise"] / 9}

    problem = Problem.of(
        function_model(simulate_plant, inputs=["u"], outputs=["smooth", "noisy"]),
        stop_time=100,
        sample_interval=1e-4,
        inputs={"u": {"range": [0, 1], "segments": 10}},
        requirements={"R": "always (smooth < 2)"},
    )
    result = falsify(problem, method="random", budget=10, dataset=None)
    print("Ten overlaid simulations of a million samples")
    with open_window(result.dataset) as window:
        window.pin_records([entry.record for entry in result.simulated])
        for names in ((), ("noisy",), ("u", "smooth", "noisy")):
            window.signals.set_layout(Layout(signals=names))
            window.redraw_widgets()
            window.wait_until_idle()
            stack = window.signals.stack
            for span in (90, 10, 1):
                start = time.process_time()
                for step in range(20):
                    stack.plots[0].moved.emit(step / 2, step / 2 + span)
                    window.wait_until_idle()
                rate = 20 / (time.process_time() - start)
                titles = ", ".join(chart.title for chart in stack.charts)
                print(f"  pan over {span}% of {titles}: {rate:.0f} frames per CPU second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=BUDGETS, default="nha")
    parser.add_argument("--budget", type=int, help=f"by default {BUDGETS}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["slowdown", "fluidity", "table", "overlay"])
    parser.add_argument("--keep", type=Path, help="keep the table's dataset here, and reuse it")
    parser.add_argument("--watch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For the window.
    if arguments.watch:
        watch_dataset(arguments.watch)
        return
    if arguments.only in (None, "slowdown"):
        measure_slowdown(
            arguments.method, arguments.budget or BUDGETS[arguments.method], arguments.repeats
        )
    if arguments.only in (None, "fluidity"):
        measure_responsiveness()
    if arguments.only in (None, "table"):
        with tempfile.TemporaryDirectory() as directory:
            measure_table(arguments.keep or Path(directory, "dataset"))
    if arguments.only in (None, "overlay"):
        measure_overlay()


if __name__ == "__main__":
    main()
