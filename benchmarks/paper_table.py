"""Reproduce Table II of Kötz and Åkesson: ``--method paper`` on the chasing cars.

States are observed, each run has 20 simulations, and means and medians are over the runs that
found a violation. Exits with 1 unless the four requirements falsified in all of the paper's
runs are here too, in no more simulations in total. An interrupted table resumes.
"""

import argparse
import sys
import time
from pathlib import Path

from harness import Campaign
from harness.campaign.trial import TrialResult

RUN_COUNT, BUDGET = 5, 20
PUBLISHED = {  # Runs that falsified, mean and median simulations.
    "CC1": (5, 5.6, 5.0),
    "CC2": (5, 6.6, 4.0),
    "CC3": (5, 3.4, 2.0),
    "CC4": (0, None, None),
    "CC5": (5, 10.6, 6.0),
    "CCx": (1, 19.0, 19.0),
}
ALWAYS_FALSIFIED = [name for name, (falsified, _, _) in PUBLISHED.items() if falsified == RUN_COUNT]


class ProgressPrinter:
    """Prints each run, with the CPU time that this process spent on each of its rounds."""

    def __init__(self) -> None:
        self.round_seconds: list[float] = []
        self._previous_cpu_time = time.process_time()

    def __call__(self, result: TrialResult, completed_count: int, total: int) -> None:
        (score,) = result.scores
        cpu_seconds, self._previous_cpu_time = (
            time.process_time() - self._previous_cpu_time,
            time.process_time(),
        )
        round_count = score.simulations - 1  # The first input is random.
        self.round_seconds += [cpu_seconds / round_count for _ in range(round_count)]
        verdict = "falsified" if score.falsified else f"robustness {score.robustness:.3g}"
        print(
            f"{completed_count}/{total} {score.requirement} seed {score.seed}: {verdict}"
            f" after {score.simulations} simulations, {cpu_seconds:.1f} CPU s",
            file=sys.stderr,
        )


def format_cells(falsified: int, *simulations: float | None) -> str:
    cells = ("-" if value is None else f"{value:.1f}" for value in simulations)
    return " | ".join([f"{falsified}/{RUN_COUNT}", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="for the results of the runs")
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    seeds, progress = (
        range(arguments.first_seed, arguments.first_seed + RUN_COUNT),
        ProgressPrinter(),
    )
    for requirements in (
        ALWAYS_FALSIFIED,
        list(PUBLISHED),
    ):  # Runs that spend their budget come last.
        scores = Campaign(
            problems=["chasing-cars"],
            requirements=requirements,
            methods=["paper"],
            seeds=seeds,
            budget=BUDGET,
            observe="all",
            keep_traces=False,
        ).run(arguments.output_directory, progress=progress)

    print("| Requirement | Falsified | Mean | Median | Published: falsified | Mean | Median |")
    print("|---|---|---|---|---|---|---|")
    for row in scores.rows:
        measured_cells = format_cells(row.falsified, row.mean_simulations, row.median_simulations)
        print(
            f"| {row.requirement} | {measured_cells} | "
            f"{format_cells(*PUBLISHED[row.requirement])} |"
        )
    always_falsified_rows = [row for row in scores.rows if row.requirement in ALWAYS_FALSIFIED]
    total = sum(row.mean_simulations or BUDGET for row in always_falsified_rows)
    published = sum(PUBLISHED[name][1] or BUDGET for name in ALWAYS_FALSIFIED)
    print(
        f"\nSum of the means of {', '.join(ALWAYS_FALSIFIED)}: {total:.1f}; "
        f"published: {published:.1f}"
    )
    if round_seconds := progress.round_seconds:
        mean = sum(round_seconds) / len(round_seconds)
        print(f"CPU seconds a round: {mean:.1f}; in the slowest run: {max(round_seconds):.1f}")
    sys.exit(
        0
        if total <= published and all(row.falsified == RUN_COUNT for row in always_falsified_rows)
        else 1
    )


if __name__ == "__main__":
    main()
