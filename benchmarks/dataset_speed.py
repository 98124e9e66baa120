"""The time and memory to store, open and evaluate simulation records.

python benchmarks/dataset_speed.py [--records 10000]
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from fmus.simulator import Simulator
from harness import Dataset, Problem, falsify
from harness.dataset.paths import generate_id
from harness.dataset.records import Record
from harness.dataset.store import DirectoryDataset

DISTINCT_RECORD_COUNT = 100
"""The large dataset repeats this many real simulations under new ids."""


def simulate_records(problem: Problem, count: int, internals: bool) -> list[Record]:
    points = np.random.default_rng(0).random((count, problem.space.dimension))
    with Simulator(problem.model, problem.get_settings(internals)) as simulator:
        return [
            Record.of(
                stimulus,
                simulator.run(stimulus).trace,
                id=generate_id(),
                model=problem.simulation_config,
            )
            for stimulus in map(problem.space.decode_point, points)
        ]


def measure_time(function: Callable[[], object]) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds of one call."""
    wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds


def measure_writes(name: str, internals: bool, directory: Path) -> None:
    records = simulate_records(Problem.load(name), 30, internals)
    dataset = DirectoryDataset.create(directory)
    wall_seconds, cpu_seconds = zip(
        *(measure_time(partial(dataset.add_record, record)) for record in records), strict=True
    )
    size = median(dataset.get_record_path(record.header.id).stat().st_size for record in records)
    print(
        f"Storing {name}{', with internal signals' * internals}: "
        f"{1e3 * median(wall_seconds):.1f} ms ({1e3 * median(cpu_seconds):.1f} ms CPU), "
        f"{size / 1e3:.0f} kB"
    )


def measure_reads(count: int, directory: Path) -> None:
    problem = Problem.load("automatic-transmission")
    records, dataset = (
        simulate_records(problem, DISTINCT_RECORD_COUNT, False),
        DirectoryDataset.create(directory),
    )
    evaluate_records = partial(falsify, problem, requirements=["AT1"], method="random", budget=0)
    for size in (count // 10, count):
        for index in range(len(dataset), size):
            record = records[index % DISTINCT_RECORD_COUNT]
            dataset.add_record(
                replace(record, header=record.header.model_copy(update={"id": generate_id()}))
            )
        steps = {
            "index": dataset.write_index,
            "open": lambda: sum(1 for _ in Dataset.open(directory).read_headers()),
            "evaluate": partial(evaluate_records, dataset=directory),
        }
        for step, function in steps.items():
            print(
                "{} records, {}: {:.2f} s ({:.2f} s CPU)".format(
                    size, step, *measure_time(function)
                )
            )
        tracemalloc.start()
        evaluate_records(dataset=directory)
        print(f"{size} records, peak memory: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000)
    record_count = parser.parse_args().records
    with tempfile.TemporaryDirectory() as directory:
        for name in ("chasing-cars", "automatic-transmission"):
            for internals in (False, True):
                measure_writes(name, internals, Path(directory, "stored"))
        measure_reads(record_count, Path(directory, "large"))


if __name__ == "__main__":
    main()
