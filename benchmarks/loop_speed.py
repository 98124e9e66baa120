"""Wall-clock time of the search loop, compared with FMPy and ψ-TaLiRo. Run it on an idle machine.

    python3.12 -m venv peer && peer/bin/pip install psy-taliro fmpy
    python benchmarks/loop_speed.py [start-up rate race] [--peer peer/bin/python]
    python benchmarks/loop_speed.py race --peer peer/bin/python --also my.toml other.toml:NAME

start-up  `--help`, `init` and `check`: the median of five.
rate      Simulations a second on the chasing cars, start-up excluded: `--method random` with one
          and two jobs, bare simulate_fmu, and ψ-TaLiRo through each of FMPy's interfaces.
race      From the command to its exit with a counterexample: `nha`, `direct` and `cma`, each with
          a time budget of --cap, and ψ-TaLiRo's two optimisers. Only fmu-falsify confirms its
          counterexample. The peer uses model exchange where it can, because co-simulation gives
          wrong verdicts on the cars, and skips what it cannot express. `cma` and the peer are also
          stopped after --factor times the time of `nha` on that seed. A miss counts as its limit,
          so a time with ">" is a lower bound. A problem stands for its first requirement.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from subprocess import PIPE

import numpy as np
from simulation_speed import simulate_with_fmpy
from suite import FIRST_SEED, get_problem_label

from fmus.model import MODEL_EXCHANGE, Fmu
from fmus.simulator import Simulator
from harness import Dataset, Problem, falsify
from specs.inputs.channels import Channel
from specs.stl.syntax_tree import Comparison, FormulaNode, Implies, Junction, Not, Temporal
from specs.stl.terms import Number, Operation, Signal, Term

COMMAND = Path(sysconfig.get_path("scripts"), "fmu-falsify")
PARTS = ["start-up", "rate", "race"]
CASES = [
    "chasing-cars:CC4",
    "automatic-transmission:AT6a",
    "battery-cooler",
    "cold-store",
    "convoy",
    "fuel-control:AFC27",
    "governed-drive",
    "neural-maglev:NN",
    "steam-condenser/fine",
]
"""One requirement of each bundled plant."""
METHODS, OPTIMISERS = ("nha", "direct", "cma"), ("annealing", "uniform")


@dataclass(frozen=True)
class Timing:
    is_falsified: bool
    seconds: float
    first_simulation_seconds: float | None = None
    """From the command to the start of its first simulation."""


def time_command(
    *arguments: object, directory: Path, timeout: float | None = None, stdin_text: str = ""
):
    """Return the wall-clock seconds, stdout and exit status, which is None after ``timeout``."""
    start_time = time.perf_counter()
    with subprocess.Popen(
        [*map(str, arguments)], cwd=directory, text=True, stdin=PIPE, stdout=PIPE, stderr=PIPE
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin_text, timeout=timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            return timeout, process.communicate()[0], None
    if process.returncode not in (0, 1, 3) or "Traceback" in stderr or "Error: " in stderr:
        raise SystemExit(f"{arguments} failed:\n{stderr}")
    return time.perf_counter() - start_time, stdout, process.returncode


def measure_start_up(directory: Path) -> None:
    (directory / "log.csv").write_text("time,x\n" + "".join(f"{t},{t % 7}\n" for t in range(1000)))
    fmu = Problem.load("chasing-cars").model.file
    for arguments in (["--help"], ["init", fmu], ["check", "log.csv", "--spec", "always (x < 9)"]):
        seconds = []
        for _ in range(5):
            (directory / f"{fmu.stem}.toml").unlink(missing_ok=True)
            seconds.append(time_command(COMMAND, *arguments, directory=directory)[0])
        print(f"{arguments[0]}: {median(seconds):.2f} s")


def format_numpy(term: Term) -> str:
    """Return a Python expression in ``np`` and the arrays ``signals``."""
    match term:
        case Number(value):
            return repr(float(value))
        case Signal(name):
            return f"signals[{name!r}]"
        case Operation("+" | "-" | "*" | "/" | "^" as operator, (left, right)):
            return f"({format_numpy(left)} {operator.replace('^', '**')} {format_numpy(right)})"
        case Operation(operator, operands):
            function = {"neg": "negative", "min": "minimum", "max": "maximum"}.get(
                operator, operator
            )
            return f"np.{function}({', '.join(map(format_numpy, operands))})"
    raise NotImplementedError(term)


def format_banquo(formula: FormulaNode, predicates: list[str], stop_time: float) -> str:
    """Format for the peer's monitor, Banquo, whose only comparison is `linear terms <= number`.

    Each comparison becomes `pN <= 0`, with the expression of pN appended to ``predicates``.
    """
    format_operand = partial(format_banquo, predicates=predicates, stop_time=stop_time)
    match formula:
        case Comparison(left, operator, right):
            difference = f"({format_numpy(left)} - {format_numpy(right)})"
            # Equality with an integer, such as a gear, becomes a band of ±0.5.
            excess = f"(abs{difference} - 0.5)" if operator in ("==", "!=") else difference
            predicates.append(f"-{excess}" if operator in (">", ">=", "!=") else excess)
            return f"(p{len(predicates) - 1} <= 0.0)"
        case Not(operand):
            return f"(not {format_operand(operand)})"
        case Junction(operator, (first, *rest)):
            others = rest[0] if len(rest) == 1 else Junction(operator, tuple(rest))
            return f"({format_operand(first)} {operator} {format_operand(others)})"
        case Implies(premise, conclusion):
            return f"((not {format_operand(premise)}) or {format_operand(conclusion)})"
        case Temporal(operator, window, operand):
            # In microseconds, as its parser refuses 0.001.
            bounds = f"{1e6 * window.start:.0f},{1e6 * min(window.end, stop_time):.0f}"
            return f"({operator}{{{bounds}}} {format_operand(operand)})"
    raise NotImplementedError(formula)


def run_peer(python: str, problem: Problem, name: str, directory: Path, timeout: float, **options):
    """Return the wall-clock seconds, and the finished simulations as [row, (time, robustness)].

    Raises NotImplementedError for a problem that the peer cannot express.
    """
    space, formula, predicates = problem.space, problem.requirements[name], []
    is_plain = all(
        type(channel) is Channel
        and channel.entry.shape == "constant"
        and not channel.has_searched_times
        for channel in space.channels.values()
    )
    if not (isinstance(problem.model, Fmu) and is_plain) or space.fixed_waveforms:
        raise NotImplementedError(problem.name)
    is_model_exchange = problem.simulation_config.interface == MODEL_EXCHANGE
    job = {
        "fmu": str(problem.model.file),
        "directory": tempfile.mkdtemp(dir=directory),
        "interface": "ModelExchange" if is_model_exchange else "CoSimulation",
        "stop_time": problem.stop_time,
        "interval": problem.simulation_config.sample_interval,
        "inputs": {
            name: [space.bounds[name]] * space.channels[name].value_count
            for name in space.input_names
        },
        "parameters": {name: space.bounds[name] for name in space.parameter_names},
        "outputs": sorted(formula.signals - {"time"}),
        "formula": format_banquo(formula.root, predicates, problem.stop_time),
        "predicates": predicates,
        "budget": 100_000,
        **options,
    }
    script = Path(__file__).with_name("staliro_peer.py").absolute()
    seconds, stdout, _ = time_command(
        python, script, directory=directory, timeout=timeout, stdin_text=json.dumps(job)
    )
    rows = [line.split()[1:] for line in stdout.splitlines() if line.startswith("simulated ")]
    return seconds, np.array(rows, float).reshape(-1, 2)


def measure_rates(directory: Path, python: str | None, count: int) -> None:
    # A requirement that is never violated, so that no confirmation is timed.
    cars = Problem.load("chasing-cars")
    sections = {
        "inputs": cars.file.inputs,
        "requirements": {"r": "always[0,100] (y5 - y4 <= 1000)"},
    }
    problem = Problem.of(cars.model, stop_time=100, sample_interval=0.01, **sections)
    rates = {}
    for jobs in (1, 2):
        dataset = directory / f"rate-{jobs}"
        result = falsify(problem, method="random", budget=count, jobs=jobs, dataset=dataset)
        # Workers are still starting at first, and the last simulations run at a tighter tolerance.
        times = [entry.at for entry in result.simulated][count // 3 : -2 * jobs]
        rates[jobs] = (len(times) - 1) / (times[-1] - times[0])
        shutil.rmtree(dataset)
    print(f"random: {rates[1]:.1f} a second")
    print(f"random, two jobs: {rates[2]:.1f} a second, {rates[2] / rates[1]:.2f} times one job")

    def print_comparison(label: str, other_rate: float) -> None:
        print(f"{label}: {other_rate:.2f} a second; ours is {rates[1] / other_rate:.1f} times that")

    simulator, seconds = Simulator(problem.model, problem.get_settings()), []
    for point in np.random.default_rng(0).random((4, problem.space.dimension)):
        start_time = time.perf_counter()
        simulate_with_fmpy(problem.model, simulator, problem.space.decode_point(point))
        seconds.append(time.perf_counter() - start_time)
    print_comparison("simulate_fmu, model exchange", 1 / median(seconds))
    for interface in ("ModelExchange", "CoSimulation") if python else ():
        options = {"optimiser": "uniform", "seed": 0, "stop_at_violation": False, "budget": 6}
        _, rows = run_peer(python, problem, "r", directory, 60, interface=interface, **options)
        print_comparison(f"ψ-TaLiRo, {interface}", 1 / np.median(np.diff(rows[:, 0])))


def time_method(
    problem: Problem, name: str, method: str, seed: int, limit: float, directory: Path
) -> Timing:
    dataset = Path(tempfile.mkdtemp(dir=directory))
    arguments = "run", problem.source, "--requirement", name, "--method", method, "--seed", seed
    start_time = datetime.now(UTC)
    seconds, _, status = time_command(
        COMMAND, *arguments, "--budget", f"{limit:.3f}s", "--dataset", dataset, directory=directory
    )
    first_start = None
    if entries := Dataset.open(dataset).run().state.simulated:
        # A record's id begins with the time at which its simulation ended.
        end_time = datetime.strptime(f"{entries[0].record[:22]}Z", "%Y%m%d-%H%M%S-%f%z")
        first_start = (end_time - start_time).total_seconds() - entries[0].seconds
    shutil.rmtree(dataset)
    return Timing(status == 1 and seconds <= limit, min(seconds, limit), first_start)


def time_case(case: str, arguments: argparse.Namespace, directory: Path) -> dict[str, list[Timing]]:
    """Return each tool's timings by seed. The tools alternate, so that load affects all alike."""
    source, _, name = re.fullmatch(r"(.+?)(:(\w+))?", case).groups()
    problem, timings = Problem.load(source), defaultdict(list)
    name = name or next(iter(problem.requirements))
    for index in range(arguments.seeds):
        seed, limit = FIRST_SEED + index, arguments.cap
        for method in METHODS:
            if method == "cma":
                limit = min(limit, arguments.factor * timings["nha"][-1].seconds)
            timings[method].append(time_method(problem, name, method, seed, limit, directory))
        for optimiser in OPTIMISERS if arguments.peer and index < arguments.peer_seeds else ():
            options = {"optimiser": optimiser, "seed": seed, "stop_at_violation": True}
            with suppress(NotImplementedError):
                seconds, rows = run_peer(arguments.peer, problem, name, directory, limit, **options)
                is_falsified = bool((rows[:, 1] < 0).any())
                timings[optimiser].append(Timing(is_falsified, seconds if is_falsified else limit))
    return dict(timings)


def compute_mean_seconds(timings: list[Timing]) -> float:
    return geometric_mean(timing.seconds for timing in timings)


def format_timings(timings: list[Timing] | None) -> str:
    if timings is None:
        return "-"
    count = sum(timing.is_falsified for timing in timings)
    bound = "> " * (count < len(timings))
    return f"{bound}{compute_mean_seconds(timings):.1f} s, {count}/{len(timings)}"


def warm_caches(python: str | None, directory: Path) -> None:
    """Run each tool once, so that no timed run compiles bytecode or kernels."""
    problem = Problem.load("cold-store")
    for options in (["--budget", 2], ["--budget", "3s", "--method", "cma"]):
        time_command(COMMAND, "run", problem.source, *options, directory=directory)
    if python:
        options = {"optimiser": "annealing", "seed": 0, "stop_at_violation": True, "budget": 2}
        run_peer(python, problem, "alarm", directory, 60, **options)


def measure_falsification_time(arguments: argparse.Namespace, directory: Path) -> None:
    """Print the geometric mean of each case and tool, and then the comparisons over all cases."""
    warm_caches(arguments.peer, directory)
    tools = [*METHODS, *OPTIMISERS]
    print(f"| Requirement | {' | '.join(tools)} |\n|{'---|' * (len(tools) + 1)}")
    results = {}
    for case in [*arguments.cases, *arguments.also]:
        timings = results[case] = time_case(case, arguments, directory)
        cells = (format_timings(timings.get(tool)) for tool in tools)
        print(f"| {get_problem_label(case)} | {' | '.join(cells)} |", flush=True)
    runs = [timing for timings in results.values() for timing in timings["nha"]]
    count = sum(timing.is_falsified for timing in runs)
    print(f"\nnha succeeded within {arguments.cap:g} s in {count} of {len(runs)} runs.")
    for label, rivals in (("direct", ["direct"]), ("cma", ["cma"]), ("ψ-TaLiRo", OPTIMISERS)):
        ratios = [
            min(compute_mean_seconds(timings[rival]) for rival in rivals)
            / compute_mean_seconds(timings["nha"][: len(timings[rivals[0]])])
            for timings in results.values()
            if rivals[0] in timings
        ]
        if ratios:
            print(f"{label} took {geometric_mean(ratios):.2f} times as long, over {len(ratios)}.")
    late_cases = [
        case
        for case, timings in results.items()
        if compute_mean_seconds(timings["nha"])
        > 1.5 * compute_mean_seconds(timings["direct"]) + 0.5
    ]
    print(f"Later than 1.5 times direct plus 0.5 s: {', '.join(late_cases) or 'none'}.")
    if starts := [
        timing.first_simulation_seconds for timing in runs if timing.first_simulation_seconds
    ]:
        print(f"The first simulation started after a median of {median(starts):.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--peer", metavar="PYTHON", help="of an environment with psy-taliro")
    parser.add_argument("--cases", nargs="*", default=CASES, metavar="PROBLEM[:REQUIREMENT]")
    parser.add_argument("--also", nargs="+", default=[], metavar="PROBLEM[:REQUIREMENT]")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peer-seeds", type=int, default=10, help="the first of those seeds")
    parser.add_argument("--cap", type=float, default=60, help="timeout of each run, in seconds")
    parser.add_argument("--factor", type=float, default=12)
    parser.add_argument("--simulations", type=int, default=300, help="for our rates")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    arguments.peer = arguments.peer and str(Path(arguments.peer).absolute())
    with tempfile.TemporaryDirectory() as directory:
        # An installed package has its bytecode, whatever this environment says.
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(directory, "bytecode")))
        if "start-up" in arguments.parts:
            measure_start_up(Path(directory))
        if "rate" in arguments.parts:
            measure_rates(Path(directory), arguments.peer, arguments.simulations)
        if "race" in arguments.parts:
            measure_falsification_time(arguments, Path(directory))


if __name__ == "__main__":
    main()
