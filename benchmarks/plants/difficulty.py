"""Check that the project's own plants are falsifiable, but not by random sampling.

Each plant's ``witness.csv`` must be an admissible input that violates its requirement, while
uniform random and corner inputs must all satisfy it. Exits with 1 otherwise. A plant with several
requirements has a file ``witnesses/NAME.csv`` for each.
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from fmus import plants
from fmus.simulator import Simulator, Status
from harness import Problem
from harness.search.loop import BY_NAME
from specs.io.tables import read_stimulus
from specs.stimulus import Stimulus
from specs.stl.monitor import Judgement, Verdict
from specs.strategy import Task

SAMPLE_COUNTS = {"random": 1000, "corners": 200}
PLANT_ROOTS = [Path(plants.__file__).parent, Path(__file__).parent]


def sample_inputs(problem: Problem, method: str, seed: int) -> Iterator[Stimulus]:
    task = Task(space=problem.space, time=problem.time, requirements=problem.requirements)
    strategy = BY_NAME[method](task, np.random.default_rng(seed))
    for proposal in strategy.ask(list(problem.requirements), SAMPLE_COUNTS[method]):
        yield problem.space.decode_point(proposal.point)


def check_plant(directory: Path, seed: int) -> bool:
    problem = Problem.load(directory / "problem.toml")
    has_one_requirement, has_passed = len(problem.requirements) == 1, True
    with Simulator(problem.model, problem.get_settings()) as simulator:

        def judge_input(stimulus: Stimulus, confirm: bool = False) -> dict[str, Judgement]:
            outcome = simulator.run(stimulus, confirm)
            if outcome.status is not Status.OK or outcome.trace is None:
                sys.exit(f"A simulation of {directory.name} failed. {outcome.message}")
            return {
                name: formula.judge(outcome.trace, problem.stop_time)
                for name, formula in problem.requirements.items()
            }

        blind_results = [
            list(map(judge_input, sample_inputs(problem, method, seed))) for method in SAMPLE_COUNTS
        ]
        for name in problem.requirements:
            path = directory / ("witness.csv" if has_one_requirement else f"witnesses/{name}.csv")
            witness = read_stimulus(path, problem.space.parameter_names)
            replays = [judge_input(witness, confirm)[name] for confirm in (False, True)]
            samples = [[result[name] for result in results] for results in blind_results]
            failed_checks = {
                "witness not admissible": problem.space.encode_stimulus(witness) is None,
                "witness does not violate": any(j.verdict is not Verdict.VIOLATED for j in replays),
                "too easy": any(j.verdict is Verdict.VIOLATED for j in chain(*samples)),
            }
            failures = [message for message, has_failed in failed_checks.items() if has_failed]
            values = [max(j.robustness for j in replays)]
            values += [min(j.robustness for j in judgements) for judgements in samples]
            cells = " | ".join(f"{value:.3g}" for value in values)
            label = directory.name if has_one_requirement else f"{directory.name}, {name}"
            print(f"| {label} | {cells} | {', '.join(failures) or 'ok'} |", flush=True)
            has_passed &= not failures
    return has_passed


def main() -> None:
    directories = {
        witness.parent.name: witness.parent
        for root in PLANT_ROOTS
        for witness in sorted(root.rglob("witness*"))
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plant", action="append", choices=directories, help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    titles = " | ".join(f"Best of {count} {method}" for method, count in SAMPLE_COUNTS.items())
    print(f"| Plant | Witness | {titles} | Check |\n|---|---|---|---|---|")
    passed = [
        check_plant(directories[name], arguments.seed) for name in arguments.plant or directories
    ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
