"""How often `repair` lands in a narrow safe range, on linear plants whose worst input is known.

python benchmarks/repair/safe_range.py [CASE...] [--seeds 10] [--first-seed 0] [--method nha]

Each plant has two requirements that pull its parameters in opposite directions. The worst input
of a linear plant has, in each segment, the sign of that segment's pulse response.
"""

import argparse
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fmus.model import load_model
from harness import Problem, repair, simulate_inputs

SEGMENT_COUNT, STOP_TIME, SAMPLES_PER_SEGMENT = 10, 10, 50


@dataclass(frozen=True)
class Case:
    model: str
    limits: dict[str, float]
    tune: dict[str, tuple[float, float]]
    budget: int
    fixed: dict[str, float] = field(default_factory=dict)


CASES = {
    "servo-1": Case("Servo", {"position": 0.455, "effort": 2.0}, {"kp": (0, 20)}, 60),
    "servo-3": Case(
        "Servo",
        {"position": 0.26, "effort": 1.52},
        {"kp": (0, 20), "ki": (0, 5), "kd": (0, 10)},
        150,
    ),
    "absorber-1": Case(
        "Absorber", {"sway": 1.225, "stroke": 1.47}, {"damping": (0, 2)}, 60, {"stiffness": 0.7}
    ),
    "absorber-3": Case(
        "Absorber",
        {"sway": 1.03, "stroke": 0.98},
        {"stiffness": (0, 3), "damping": (0, 1), "mass": (0.05, 0.4)},
        150,
    ),
}


def create_problem(case: Case) -> Problem:
    return Problem.of(
        load_model(Path(__file__).with_name(f"{case.model}.mo")),
        stop_time=STOP_TIME,
        sample_interval=STOP_TIME / SEGMENT_COUNT / SAMPLES_PER_SEGMENT,
        inputs={"force": {"range": [-1, 1], "segments": SEGMENT_COUNT}},
        parameters=case.fixed,
        requirements={name: f"always (abs({name}) < {v})" for name, v in case.limits.items()},
    )


def compute_true_margin(problem: Problem, case: Case, parameters: dict[str, float]) -> float:
    """Return the least margin over all admissible inputs, as a fraction of the limit."""
    pulse = [0, STOP_TIME / SEGMENT_COUNT], [1, 0]
    trace = simulate_inputs(problem, {"force": pulse}, parameters)
    margins = []
    for name, limit in case.limits.items():
        response = np.abs(np.interp(problem.time[1:], trace.time, trace[name]))
        margins.append(1 - response.reshape(SEGMENT_COUNT, -1).sum(axis=0).max() / limit)
    return min(margins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", default="nha")
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        case, inside_count = CASES[name], 0
        problem = create_problem(case)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            start = time.process_time()
            options = {"budget": case.budget, "seed": seed, "method": arguments.method}
            result = repair(problem, case.tune, dataset=None, **options)
            margin = compute_true_margin(problem, case, result.parameters)
            inside_count += result.is_repaired and margin > 0
            print(
                f"{name} seed {seed}: status {result.exit_status}, true margin {margin:.2%}, "
                f"{result.simulations} simulations, {result.last.confirmations} confirmations, "
                f"{time.process_time() - start:.0f} CPU s, {result.parameters}",
                flush=True,
            )
        print(f"{name}: inside the safe range in {inside_count} of {arguments.seeds} runs")


if __name__ == "__main__":
    main()
