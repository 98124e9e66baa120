"""How long a round of learning and search takes early and late in a run, and the peak memory.

    python benchmarks/rounds.py [PROBLEM [REQUIREMENT]] [--budget 100]

The run continues after a violation. Rounds that do not use the automaton are omitted.
"""

import argparse
import tempfile
from itertools import pairwise
from statistics import median

import psutil
from suite import FIRST_SEED

from harness import Problem, falsify

SIMULATIONS_PER_ROW = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", nargs="?", default="automatic-transmission")
    parser.add_argument("requirement", nargs="?")
    parser.add_argument("--budget", type=int, default=100)
    arguments = parser.parse_args()
    problem, process, memory_samples = Problem.load(arguments.problem), psutil.Process(), []
    with tempfile.TemporaryDirectory() as dataset:
        result = falsify(
            problem,
            requirements=[arguments.requirement or next(iter(problem.requirements))],
            observe="outputs",
            budget=arguments.budget,
            seed=FIRST_SEED,
            worst_case=True,
            dataset=dataset,
            listener=lambda *_: memory_samples.append(process.memory_info().rss),
        )
    rounds = [
        (entry.number, entry.at - previous.at - entry.seconds)
        for previous, entry in pairwise(result.simulated)
        if "on the automaton" in entry.reason
    ]
    print("| Simulations | Rounds | Median s | Longest s |\n|---|---|---|---|")
    for first in range(1, arguments.budget, SIMULATIONS_PER_ROW):
        if seconds := [
            duration for number, duration in rounds if first <= number < first + SIMULATIONS_PER_ROW
        ]:
            cells = len(seconds), f"{median(seconds):.1f}", f"{max(seconds):.1f}"
            print(
                f"| {first} to {first + SIMULATIONS_PER_ROW - 1} |",
                " | ".join(map(str, cells)),
                "|",
            )
    print(f"Peak memory of the search, sampled: {max(memory_samples) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
