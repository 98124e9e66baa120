"""Regenerate the tables of simulations to a counterexample, for every plant and method.

Each run starts from an empty dataset. An interrupted table continues from its output directory.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median

from suite import (
    AFC33,
    CARS,
    DEVELOPMENT,
    FIRST_SEED,
    HELD_OUT,
    IMPERFECT_CARS,
    PORTS,
    SC,
    get_problem_label,
)

from harness import Campaign, Problem
from harness.campaign.statistics import Score

BASELINES = ("cma", "random", "corners")


@dataclass(frozen=True, kw_only=True)
class Column:
    title: str
    campaign: Campaign


def create_column(
    title: str, problems: Sequence[str | Path | Problem], run_count: int = 10, **options
) -> Column:
    options = {"observe": "outputs", "seeds": range(FIRST_SEED, FIRST_SEED + run_count), **options}
    return Column(title=title, campaign=Campaign(problems=problems, keep_traces=False, **options))


def create_baseline_columns(
    problems: Sequence[str | Path | Problem], budget: int, run_count: int = 10
) -> list[Column]:
    """`random` and `corners` ignore the requirements, so one run serves them all."""
    return [
        create_column(
            method, problems, run_count, methods=[method], budget=budget, together=method != "cma"
        )
        for method in BASELINES
    ]


def load_modified_problem(name: str, **sections: dict) -> Problem:
    """Load a bundled problem, replacing the keys of its file that ``sections`` has."""
    problem = Problem.load(name)
    file = problem.file.model_dump(exclude_unset=True)
    keys = {**file.pop("model"), **sections.pop("model", {}), **file, **sections}
    del keys["file"]
    return replace(Problem.of(problem.model, **keys), name=name)


def define_tables() -> dict[str, list[Column]]:
    cars, transmission = ["chasing-cars"], ["automatic-transmission"]
    cosimulation_cars = load_modified_problem("chasing-cars", model={"interface": "co-simulation"})
    pedal = {"range": [0, 1], "segments": 10}
    coarse_cars = load_modified_problem("chasing-cars", inputs={"throttle": pedal, "brake": pedal})
    easy_requirements = ["CC1", "CC2", "CC3", "CC5"]
    return {
        "cars": [
            create_column("nha", cars, budget=20),
            create_column("nha, all observed", cars, budget=20, observe="all"),
            create_column("nha, in one run", cars, budget=20, together=True),
            create_column(
                "nha, co-simulation", [cosimulation_cars], budget=20, requirements=easy_requirements
            ),
            *create_baseline_columns(cars, 300),
        ],
        "transmission": [
            create_column("nha", transmission, budget=40),
            create_column("nha, in one run", transmission, 5, budget=40, together=True),
            *create_baseline_columns(transmission, 100, 5),
        ],
        "development": [
            create_column("nha", DEVELOPMENT, budget=20),
            create_column("nha, all observed", DEVELOPMENT, budget=20, observe="all"),
            *create_baseline_columns(DEVELOPMENT, 60, 5),
        ],
        "held-out": [create_column("nha, all observed", HELD_OUT, budget=20, observe="all")],
        "cooler": [
            create_column("nha, all observed", ["battery-cooler"], budget=20, observe="all")
        ],
        "imperfect-cars": [
            create_column("nha", IMPERFECT_CARS, budget=10, requirements=["CC2", "CC5", "CCx"])
        ],
        "ports": [
            create_column(
                "nha", PORTS, budget=60, requirements=["AFC27", "AFC29", "NN", "NNx", "SC"]
            ),
            *create_baseline_columns(PORTS[:1], 40, 5),
            *create_baseline_columns(PORTS[1:], 200, 5),
        ],
        "margins": [
            create_column(
                "nha",
                [AFC33, SC, "neural-maglev"],
                2,
                budget=20,
                requirements=["AFC33", "SC", "NN04"],
            )
        ],
        "other-cars": [
            create_column("nha", [*CARS, coarse_cars], 5, budget=20),
            create_column(
                "random", [coarse_cars], 5, methods=["random"], budget=100, together=True
            ),
            create_column(
                "corners", [coarse_cars], 5, methods=["corners"], budget=100, together=True
            ),
        ],
    }


def format_cell(scores: Sequence[Score]) -> str:
    """Format the mean (median) simulations of the falsifying runs, or else the min robustness."""
    counts = [score.simulations for score in scores if score.falsified]
    if not counts:
        robustness_values = [score.robustness for score in scores if score.robustness is not None]
        return f"0/{len(scores)}, margin {min(robustness_values):.2g}" if robustness_values else ""
    success_suffix = f", {len(counts)}/{len(scores)}" * (len(counts) < len(scores))
    return f"{mean(counts):.1f} ({median(counts):g}){success_suffix}"


def run_table(name: str, columns: Sequence[Column], output_directory: Path, jobs: int) -> None:
    cells: dict[tuple[str, str], dict[str, list[Score]]] = {}
    notes = []
    for entry in columns:
        scores = entry.campaign.run(output_directory / name, jobs=jobs).scores
        for score in scores:
            row = cells.setdefault((get_problem_label(score.problem), score.requirement), {})
            row.setdefault(entry.title, []).append(score)
        if failures := {n for score in scores for n in score.notices if "Learning failed" in n}:
            notes.append(f"{entry.title}: {failures}")
        if entry.campaign.together and entry.title not in BASELINES:
            runs = [[s for s in scores if s.seed == seed] for seed in entry.campaign.seeds]
            counts = [max(score.simulations for score in run) for run in runs]
            complete_run_count = sum(all(score.falsified for score in run) for run in runs)
            notes.append(
                f"{entry.title}: {sorted(counts)} simulations; "
                f"all falsified in {complete_run_count} runs"
            )
    titles = list(dict.fromkeys(entry.title for entry in columns))
    print(f"\n## {name}\n\n| Plant | Requirement | {' | '.join(titles)} |")
    print("|---" * (len(titles) + 2) + "|")
    for names, row in cells.items():
        print(
            "|", " | ".join([*names, *(format_cell(row.get(title, [])) for title in titles)]), "|"
        )
    print("", *notes, sep="\n", flush=True)


def main() -> None:
    tables = define_tables()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="for the results of the runs")
    parser.add_argument("--table", action="append", choices=tables, help="default: all")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--runs", type=int, default=10, help="at most, for each cell")
    arguments = parser.parse_args()
    for name in arguments.table or tables:
        columns = [
            replace(c, campaign=replace(c.campaign, seeds=c.campaign.seeds[: arguments.runs]))
            for c in tables[name]
        ]
        run_table(name, columns, arguments.output_directory, arguments.jobs)


if __name__ == "__main__":
    main()
