"""Time and memory of a run with ten times the horizon, samples, signals or segments.

    python benchmarks/scaling.py [--method random nha] [--budget 3]

The plant is a row of damped springs, each driven by the one before. Each case is one run of a fixed
number of simulations, in a new process. Time is the CPU time of that process and its worker, and
memory is the sum of their peak resident sizes, sampled. Ratios are given as measured, and net of a
tiny run, which subtracts the start-up cost.
"""

import argparse
import subprocess
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fmus.model import load_model

COMMAND = Path(sysconfig.get_path("scripts"), "fmu-falsify")
BASE = {"horizon": 100, "samples": 10_000, "signals": 4, "segments": 10}
TINY = {"horizon": 10, "samples": 100, "signals": 4, "segments": 2}
BUDGETS = {"random": 40, "nha": 3}
SOURCE = """\
model Springs
  constant Integer n = {signals};
  input Real u;
  output Real x[n](each start = 0, each fixed = true);
  Real v[n](each start = 0, each fixed = true);
equation
  der(x) = v;
  der(v) = cat(1, {{u}}, x[1:n - 1]) - x - 1.5 * v;
end Springs;
"""
PROBLEM = """\
[model]
file = '{file}'
stop_time = {horizon}
sample_interval = {interval}

[inputs]
u = {{ range = [0, 1], segments = {segments} }}

[requirements]
bounded = "always ({bounds})"
"""


def measure_run(
    directory: Path, size: dict[str, int], method: str, budget: int
) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of one run of ``size``."""
    directory = Path(tempfile.mkdtemp(dir=directory))
    (directory / "Springs.mo").write_text(SOURCE.format(**size))
    (directory / "problem.toml").write_text(
        PROBLEM.format(
            file=load_model(directory / "Springs.mo").file.as_posix(),
            interval=size["horizon"] / size["samples"],
            bounds=" and ".join(f"x[{i + 1}] < 100" for i in range(size["signals"])),
            **size,
        )
    )
    arguments = [COMMAND, "run", "problem.toml", "--method", method, "--budget", str(budget)]
    seconds, peaks = {}, {}
    with psutil.Popen(arguments, cwd=directory, stdout=subprocess.PIPE, text=True) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                for process in (run, *run.children()):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
            time.sleep(0.01)
        stdout = run.stdout.read()
    if run.returncode or "Learning failed" in stdout:
        raise SystemExit(f"{size} with {method} did not run cleanly:\n{stdout}")
    return sum(seconds.values()), sum(peaks.values()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--method", nargs="+", default=["random"], choices=BUDGETS)
    parser.add_argument("--budget", type=int, help=f"by default {BUDGETS}")
    arguments = parser.parse_args()
    cases = {f"10 × {key}": BASE | {key: 10 * value} for key, value in BASE.items()}
    cases["10 × horizon"]["samples"] *= 10  # At the same sample interval.
    print(f"Base: {', '.join(f'{key} {value}' for key, value in BASE.items())}\n")
    print("| Method | Case | CPU s | Ratio | Net ratio | MB | Ratio | Net ratio |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for method in arguments.method:
            options = method, arguments.budget or BUDGETS[method]
            measure_run(Path(directory), BASE, *options)  # Compiles whatever is not compiled yet.
            tiny, base = (measure_run(Path(directory), size, *options) for size in (TINY, BASE))
            for case, size in {"tiny": TINY, "base": BASE, **cases}.items():
                reference_costs = {"tiny": tiny, "base": base}
                costs = reference_costs.get(case) or measure_run(Path(directory), size, *options)
                cells = [method, case]
                for cost, base_cost, tiny_cost in zip(costs, base, tiny, strict=True):
                    net = (
                        f"{(cost - tiny_cost) / (base_cost - tiny_cost):.1f}"
                        if base_cost > tiny_cost
                        else "-"
                    )
                    cells += [
                        f"{cost:.1f}",
                        f"{cost / base_cost:.1f}",
                        "" if case in reference_costs else net,
                    ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
