"""The cost of recording internal signals in an FMU with 10,000 variables. Needs a C compiler.

    python -m benchmarks.internals.recording_cost

The plant is a chain of cells with five variables each. Times are the mean CPU time of this process
and its workers per simulation, with the two settings interleaved.
"""

import re
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil

from fmus.model import load_model
from fmus.simulator import Simulator
from harness import Problem
from harness.dataset.records import Record, build_file_image, write_record
from harness.problem.assessment import create_record
from specs.stimulus import Stimulus
from tests.fmu_builder import build_fmu, declare_derivative, declare_input, declare_output

CELL_COUNT, REPEAT_COUNT = 2000, 8
# The FMU evaluates its equations once for each time and state, as exported FMUs do.
EQUATIONS = f"""
#pragma GCC optimize("O2")
static void evaluate(M *m) {{
    double *v = m->v + 2, upstream = m->v[0];
    for (int i = 0; i < {CELL_COUNT}; i++, v += 5) {{
        v[2] = upstream - v[0] + 0.1 * sin(m->t + i);
        v[3] = tanh(v[2]);
        v[4] = 0.01 * v[0] * v[0];
        v[1] = v[3] - v[4];
        upstream = v[0];
    }}
    m->v[1] = upstream, m->spare[0] = m->t, m->spare[1] = upstream;
}}"""
IS_STALE = f"spare[0] != t || spare[1] != x{CELL_COUNT - 1}"


def build_chain(path: Path, kind: str) -> Path:
    variables = {"u": declare_input(0), "y": declare_output()}
    for i in range(CELL_COUNT):
        variables[f"x{i}"] = {"causality": "local", "initial": "exact", "start": 0.1}
        variables[f"dx{i}"] = declare_derivative(f"x{i}")
        variables |= {f"{name}{i}": {"causality": "local"} for name in ("gap", "flow", "loss")}

    def declare_dependencies(match: re.Match[str]) -> str:
        index = int(match[1])
        indices = [5 * CELL_COUNT - 2] if index == 2 else [max(index - 6, 1), index - 1]
        return f'<Unknown index="{index}" dependencies="{" ".join(map(str, indices))}"/>'

    build_fmu(
        path,
        variables,
        kind=kind,
        shared=EQUATIONS,
        rates="evaluate(m);",
        on_get=f"if ({IS_STALE}) evaluate(m);",
        step="for (int i = 2; i < SLOTS; i += 5) m->v[i] += h * m->v[i + 1];",
        transform_xml=partial(re.sub, r'<Unknown index="(\d+)"/>', declare_dependencies),
    )
    return path


def measure_cpu_time[T](function: Callable[[], T]) -> tuple[float, T]:
    def read_cpu_time() -> float:
        workers = psutil.Process().children(recursive=True)
        return time.process_time() + sum(sum(worker.cpu_times()[:4]) for worker in workers)

    start_time = read_cpu_time()
    result = function()
    return read_cpu_time() - start_time, result


def measure_recording(problem: Problem, label: str) -> None:
    def simulate_record(simulator: Simulator, stimulus: Stimulus) -> Record:
        outcome = simulator.run(stimulus)
        assert not outcome.message, outcome.message
        return create_record(problem, stimulus, outcome, outcome.trace)

    rng, space = np.random.default_rng(0), problem.space
    rows: list[list[tuple[float, ...]]] = [[], []]
    with ExitStack() as stack:
        simulators = [
            stack.enter_context(Simulator(problem.model, problem.get_settings(internals)))
            for internals in (False, True)
        ]
        for simulator in simulators:  # The first simulation loads the kernels.
            simulator.run(Stimulus())
        for point in rng.random((REPEAT_COUNT, space.dimension)):
            for simulator, measurements in zip(simulators, rows, strict=True):
                simulate = partial(simulate_record, simulator, space.decode_point(point))
                seconds, record = measure_cpu_time(simulate)
                start_time = time.process_time()
                image = build_file_image(partial(write_record, record=record))
                storing_seconds = time.process_time() - start_time
                signal_count = len(record.header.signals)
                measurements.append((seconds, storing_seconds, len(image), signal_count))
    for name, measurements in zip(("outputs", "all"), rows, strict=True):
        seconds, storing_seconds, size, count = map(fmean, zip(*measurements, strict=True))
        print(
            f"{label}, {name}: simulating {seconds * 1e3:.0f} ms, "
            f"storing {storing_seconds * 1e3:.0f} ms, {size / 1e6:.2f} MB, {count:.0f} signals"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for kind in ("me", "cs"):
            model = load_model(build_chain(Path(directory, f"{kind}.fmu"), kind))
            for sample_count in (1000, 10_000):
                problem = Problem.of(
                    model,
                    stop_time=10,
                    sample_interval=10 / sample_count,
                    inputs={"u": {"range": [0, 1], "segments": 10}},
                    requirements={"bounded": "always (y < 2)"},
                )
                measure_recording(problem, f"{model.interfaces[0]}, {sample_count} samples")


if __name__ == "__main__":
    main()
