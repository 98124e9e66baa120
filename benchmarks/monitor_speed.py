"""Speed of the requirement monitor, beside rtamt and stlrom.

    python benchmarks/monitor_speed.py [--peers PYTHON]

PYTHON is an interpreter that has rtamt and stlrom; it runs this same file and needs nothing of
this project. Times are the minimum CPU time of several repeats. The peers' times leave out parsing
and loading the samples. Ours include checking the trace and locating the windows.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[np.float64]]

SAMPLE_INTERVAL = 0.01
SIGNAL_NAMES = ["y1", "y2", "y3", "y4", "y5"]
REQUIREMENTS = {
    "CC1": "always[0,100] (y5 - y4 <= 40)",
    "CC4": "always[0,65] (eventually[0,30] (always[0,5] (y5 - y4 >= 8)))",
    "CC5": "always[0,72] (eventually[0,8] "
    "((not (always[0,5] (y2 - y1 >= 9))) or (always[5,20] (y5 - y4 >= 9))))",
    "until": "always[0,70] ((y2 - y1 >= 1) until[0,30] (y5 - y4 >= 15))",
}
# Each is timed under an outer `always`, so that it is evaluated at every sample.
OPERATORS = {
    "always": "always[1,W] y1 < 4",
    "historically": "historically[0,W] y1 < 4",
    "once": "once[1,W] y1 < 4",
    "since": "y1 < 4 since[0,W] y2 > 14",
    "delayed since": "y1 < 4 since[1,W] y2 > 14",
    "unless": "y1 < 4 unless[0,W] y2 > 14",
    "integral": "integral[0,W](y1) < 4",
    "mean": "mean[-W,0](y1) < 4",
    "max": "max[0,W](y1) < 4",
    "min": "min[-W,0](y1) < 4",
    "duration": "duration[0,W](y1 > 1) < 4",
    "count": "count[0,W](y1 > 1) < 4",
    "shift": "y1[t + W] < 4",
    "absolute time": "y1(W) < 4",
    "latch": "latch(y1, y1 > 1) < 4",
    "der": "der(y1) < 4",
    "if": "(if y1 > 1 then y1 else 0) < 4",
    "interp": "interp(y1, [-3, 0, 1, 4], [5, 2, 3, 0]) < 4",
}


def generate_trace(sample_count: int = 10_001) -> Columns:
    """Return five sinusoidal positions of different frequencies."""
    times = np.arange(sample_count) * SAMPLE_INTERVAL
    positions = {
        n: 10 * k + 5 * np.sin((0.2 + 0.1 * k) * times + k) for k, n in enumerate(SIGNAL_NAMES)
    }
    return {"time": times, **positions}


def measure_milliseconds(
    function: Callable[[], object], number: int = 20, repeat: int = 15
) -> float:
    runs = timeit.repeat(function, timer=time.process_time, number=number, repeat=repeat)
    return 1e3 * min(runs) / number


def generate_random_cases(count: int = 300) -> list[tuple[str, Columns]]:
    """Return formulas on which rtamt's semantics match: no chained arithmetic, short windows."""
    rng = random.Random(0)

    def generate_formula(depth: int) -> str:
        if depth == 0:
            return f"{rng.choice(SIGNAL_NAMES)} {rng.choice(['<=', '>='])} {rng.random():.2f}"
        a, b, start = (
            f"({generate_formula(depth - 1)})",
            f"({generate_formula(depth - 1)})",
            rng.randint(0, 5),
        )
        window = f"[{start / 100},{(start + rng.randint(0, 8)) / 100}]"
        windowed = [f"{name}{window}" for name in ("always", "eventually", "once", "historically")]
        unary = [
            f"{operator} {a}" for operator in ("not", "next", "once", "historically", *windowed)
        ]
        connectives = (
            "and",
            "or",
            "->",
            "since",
            f"until{window}",
            f"since{window}",
            f"unless{window}",
        )
        binary = [f"{a} {operator} {b}" for operator in connectives]
        return rng.choice(unary + binary)

    def generate_noise() -> Columns:
        return {
            **generate_trace(50),
            **{n: np.array([rng.random() for _ in range(50)]) for n in SIGNAL_NAMES},
        }

    return [(generate_formula(3), generate_noise()) for _ in range(count)]


def run_rtamt(text: str, trace: Columns) -> tuple[float, float]:
    import rtamt

    spec = rtamt.StlDiscreteTimeSpecification()
    for name in SIGNAL_NAMES:
        spec.declare_var(name, "float")
    spec.set_sampling_period(round(SAMPLE_INTERVAL * 1000), "ms", 0.1)
    spec.spec = text
    spec.parse()
    data = {name: values.tolist() for name, values in trace.items()}
    return measure_milliseconds(partial(spec.evaluate, data), 1, 2), spec.evaluate(data)[0][1]


def run_stlrom(text: str, trace: Columns) -> tuple[float, float]:
    import stlrom

    for keyword, peer_keyword in [("always", "alw_"), ("eventually", "ev_"), ("until", "until_")]:
        text = text.replace(keyword, peer_keyword)
    text = re.sub(r"(y\d)", r"\1[t]", text).replace("=", "")
    driver = stlrom.STLDriver()
    driver.parse_string(f"signal {', '.join(SIGNAL_NAMES)}\nphi := {text}\n")
    for row in np.column_stack(list(trace.values())).tolist():
        driver.add_sample(row)
    monitor = driver.get_monitor("phi")
    return measure_milliseconds(monitor.eval_rob, 5), monitor.eval_rob()


def measure_peers() -> dict[str, Any]:
    results: dict[str, Any] = {"rtamt": {}, "stlrom": {}}
    for name, text in REQUIREMENTS.items():
        results["stlrom"][name] = run_stlrom(text, generate_trace())
        if name != "until":  # rtamt's until is quadratic in the window, and would take hours.
            results["rtamt"][name] = run_rtamt(text, generate_trace())
    return {"timed": results, "values": [run_rtamt(*case)[1] for case in generate_random_cases()]}


def print_agreement(values: list[float]) -> None:
    from specs import parse

    own_values = [parse(text).robustness(trace) for text, trace in generate_random_cases()]
    match_count = np.isclose(own_values, values, rtol=0, atol=1e-12).sum()
    print(f"rtamt gives our robustness for {match_count} of {len(values)} random formulas")


def print_comparison(peers: dict[str, Any]) -> None:
    from specs import parse
    from specs.objective import Objective

    trace = generate_trace()
    signals = np.column_stack([trace[name] for name in SIGNAL_NAMES])
    print("Milliseconds at 10,001 samples")
    for name, text in REQUIREMENTS.items():
        formula = parse(text)
        objective = Objective(formula, trace["time"], SIGNAL_NAMES)
        robustness_ms, value = (
            measure_milliseconds(partial(formula.robustness, trace)),
            formula.robustness(trace),
        )
        exact_ms = measure_milliseconds(partial(objective.exact, signals))
        guidance_ms = measure_milliseconds(partial(objective.guidance, signals))
        smooth_ms = measure_milliseconds(partial(objective.smooth, signals, 2.0))
        print(f"{name}: robustness {robustness_ms:.3f}, value {value:.6f}")
        print(f"  on a prepared grid: exact {exact_ms:.3f}, guidance {guidance_ms:.3f}")
        print(
            f"  smooth with gradient {smooth_ms:.3f}: "
            f"{smooth_ms / robustness_ms:.1f} times robustness, "
            f"{smooth_ms / exact_ms:.1f} times exact on a prepared grid"
        )
        for peer, results in peers.items():
            if name in results:
                peer_ms, peer_robustness = results[name]
                print(
                    f"  {peer} {peer_ms:.3f}: {peer_ms / robustness_ms:.1f} times ours, "
                    f"value {peer_robustness:.6f}"
                )


def measure_scaling() -> None:
    from specs import parse

    print("Nanoseconds a sample for until, by the window's fraction of the trace")
    for sample_count in (10_001, 100_001, 1_000_001):
        trace, costs = generate_trace(sample_count), []
        for fraction in (0.001, 0.1, 0.9):
            formula = parse(
                f"always (y1 < 4 until[0.05,{fraction * sample_count * SAMPLE_INTERVAL}] y2 > 14)"
            )
            cost = (
                measure_milliseconds(partial(formula.robustness, trace), 1, 5) * 1e6 / sample_count
            )
            costs.append(f"{fraction:g}: {cost:.0f}")
        print(f"  {sample_count:,} samples: {', '.join(costs)}")


def measure_operators() -> None:
    from specs import parse

    trace, widths = generate_trace(1_000_001), ("2.005", "1000.005", "9000.005")
    print(f"Times as long as always[1,W] on a million samples, for W = {', '.join(widths)} s")
    for name, text in OPERATORS.items():
        ratios = []
        for width in widths:
            baseline, own = (
                partial(parse(f"always ({body.replace('W', width)})").robustness, trace)
                for body in (OPERATORS["always"], text)
            )
            own_ms, baseline_ms = (measure_milliseconds(f, 1, 5) for f in (own, baseline))
            ratios.append(f"{own_ms / baseline_ms:.2f}")
        print(f"  {name}: {', '.join(ratios)} ({own_ms:.0f} ms)")


def measure_check_command() -> None:
    from specs.io.tables import write_table

    command = Path(sys.executable).with_name("fmu-falsify")
    print("Seconds for the whole check command, CC4 on six columns at full precision")
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log.csv")
        for rows, has_decimal_commas in [(10_001, False), (1_000_000, False), (1_000_000, True)]:
            write_table(log, generate_trace(rows))
            if has_decimal_commas:
                log.write_bytes(log.read_bytes().replace(b",", b";").replace(b".", b","))
            arguments = [str(command), "check", str(log), "--spec", REQUIREMENTS["CC4"]]
            before, start = os.times(), time.perf_counter()
            completed_process = subprocess.run(
                arguments, capture_output=True, text=True, check=False
            )
            wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
            if completed_process.returncode:
                sys.exit(completed_process.stdout + completed_process.stderr)
            style = "decimal commas" if has_decimal_commas else "decimal points"
            print(f"  {rows:,} rows, {style}: {cpu:.2f} CPU, {wall:.2f} wall")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the requirement monitor.")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter with rtamt and stlrom")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(measure_peers()))
        return
    peers = {}
    if options.peers:
        output = subprocess.check_output([options.peers, __file__, "--as-peer"], text=True)
        measured = json.loads(output.splitlines()[-1])
        print_agreement(measured["values"])
        peers = measured["timed"]
    print_comparison(peers)
    measure_scaling()
    measure_operators()
    measure_check_command()


if __name__ == "__main__":
    main()
