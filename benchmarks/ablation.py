"""Ablation of `nha`: simulations to a counterexample with one component disabled at a time.

A run that finds nothing counts as its budget, and is marked with an asterisk.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import product
from multiprocessing import get_context
from statistics import mean
from unittest.mock import patch

from suite import DEVELOPMENT, FIRST_SEED, get_problem_label

from harness import Problem, falsify
from surrogates.learning import learner
from surrogates.search import optimization, strategy

CASES = [
    ("chasing-cars", "CC4"),
    ("automatic-transmission", "AT1"),
    ("automatic-transmission", "AT6a"),
    ("fuel-control", "AFC27"),
    ("neural-maglev/nnx", "NNx"),
    ("steam-condenser/fine", "SC"),
    *((name, None) for name in DEVELOPMENT),
]


def skip_evolution(objective, requirement, starts, *_):
    return optimization.select_fittest(starts)


def disable_component(component: str):
    if component == "equations":
        return patch.object(learner.Learner, "_update_regression", lambda *_: None)
    if component in (start.name for start in learner.STARTS):
        return patch.object(learner, "STARTS", [s for s in learner.STARTS if s.name != component])
    if component == "ensemble":
        return patch.object(strategy, "MAX_MEMBER_COUNT", 1)
    if component == "gradient step":
        return patch.object(
            optimization,
            "minimize_smooth_robustness",
            lambda objective, requirement, start, *_: start,
        )
    return nullcontext()


COMPONENTS = [
    "nothing",
    "equations",
    *(start.name for start in learner.STARTS),
    "ensemble",
    "population search",
    "gradient step",
]


def count_simulations(case, component: str, seed: int, budget: int) -> int | None:
    """Return the simulations to a counterexample without ``component``; None if none is found."""
    name, requirement = case
    evolve_population = (
        skip_evolution if component == "population search" else optimization.evolve_population
    )
    with (
        disable_component(component),
        patch.object(optimization, "evolve_population", evolve_population),
        patch.object(strategy, "evolve_population", evolve_population),
        tempfile.TemporaryDirectory() as dataset,
    ):
        options = {"requirements": requirement and [requirement], "observe": "outputs"}
        result = falsify(Problem.load(name), budget=budget, seed=seed, dataset=dataset, **options)
    if failures := [notice for notice in result.notices if "Learning failed" in notice]:
        raise RuntimeError(f"{name} without {component}: {failures[0]}")
    (requirement_result,) = result.requirements
    return requirement_result.simulations if requirement_result.verdict == "falsified" else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--budget", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    seeds, budget = range(FIRST_SEED, FIRST_SEED + arguments.seeds), arguments.budget
    print("| Without |", " | ".join(COMPONENTS), "|\n" + "|---" * (len(COMPONENTS) + 1) + "|")
    totals = dict.fromkeys(COMPONENTS, 0.0)
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        runs = {
            key: pool.submit(count_simulations, *key, budget)
            for key in product(CASES, COMPONENTS, seeds)
        }
        for case in CASES:
            cells = []
            for component in COMPONENTS:
                counts = [runs[case, component, seed].result() for seed in seeds]
                totals[component] += (average := mean(n or budget for n in counts))
                cells.append(f"{average:.1f}" + "*" * counts.count(None))
            print(
                f"| {case[1] or get_problem_label(case[0])} |", " | ".join(cells), "|", flush=True
            )
    print("| Sum |", " | ".join(f"{total:.1f}" for total in totals.values()), "|")


if __name__ == "__main__":
    main()
