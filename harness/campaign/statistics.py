"""The results of a campaign's runs, and their statistics."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from statistics import mean, median
from typing import Any

from pydantic import BaseModel, ConfigDict

from harness.execution.result import Result
from harness.formatting import format_table
from specs.atomic_write import replace_file
from specs.io.tables import escape_spreadsheet_cell


class HeldInput(BaseModel):
    """A piecewise-constant approximation of a counterexample, and its verdict."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    inputs: dict[str, Any]
    robustness: float | None
    falsified: bool
    refutation_count: int


class Score(BaseModel):
    """The outcome of one run for one requirement. Field names are stored keys."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    problem: str
    requirement: str
    method: str
    observe: str
    seed: int
    falsified: bool
    simulations: int
    """Counted until the violation, or else to the end of the run, as are the seconds."""
    seconds: float
    simulation_seconds: float
    failed: int
    robustness: float | None
    inputs: dict[str, Any]
    parameters: dict[str, float]
    notices: list[str] = []
    held_input: HeldInput | None = None
    """For a counterexample with linear or smooth inputs, its piecewise-constant version."""

    @classmethod
    def list_from_result(
        cls, result: Result, problem: str, method: str, observe: str, seed: int
    ) -> list[Score]:
        """Return one score for each requirement of ``result``."""
        scores = []
        for requirement_result in result.requirements:
            falsified = requirement_result.verdict == "falsified"
            seconds = requirement_result.at if falsified else result.seconds
            stored_seconds = sum(entry.seconds for entry in result.simulated if entry.at <= seconds)
            # Unstored simulations have only a total time.
            fraction = requirement_result.simulations / max(result.simulations, 1)
            scores.append(
                cls(
                    problem=problem,
                    requirement=requirement_result.name,
                    method=method,
                    observe=observe,
                    seed=seed,
                    falsified=falsified,
                    simulations=requirement_result.simulations,
                    seconds=seconds,
                    simulation_seconds=stored_seconds + fraction * result.unstored_seconds,
                    failed=result.failed,
                    robustness=requirement_result.robustness,
                    inputs=requirement_result.inputs,
                    parameters=requirement_result.parameters,
                    notices=list(dict.fromkeys(result.notices)),
                )
            )
        return scores


@dataclass(frozen=True)
class Row:
    """As in ARCH-COMP, means and medians are over the runs that found a violation."""

    problem: str
    requirement: str
    method: str
    runs: int
    falsified: int
    success_rate: float
    mean_simulations: float | None
    median_simulations: float | None
    mean_seconds: float | None
    median_seconds: float | None


@dataclass(frozen=True)
class Scores:
    scores: list[Score]

    @property
    def rows(self) -> list[Row]:
        groups: dict[tuple[str, str], dict[str, list[Score]]] = {}
        for score in self.scores:
            by_method = groups.setdefault((score.problem, score.requirement), {})
            by_method.setdefault(score.method, []).append(score)
        return [
            _summarize_runs(runs) for by_method in groups.values() for runs in by_method.values()
        ]

    def __str__(self) -> str:
        titles = ["problem", "requirement", "method", "falsified", "mean sims", "median sims"]
        lines = [
            [row.problem, row.requirement, row.method, f"{row.falsified}/{row.runs}"]
            + ["-" if value is None else f"{value:.1f}" for value in astuple(row)[-4:]]
            for row in self.rows
        ]
        return format_table([*titles, "mean s", "median s"], lines)

    def write(self, output_directory: Path) -> None:
        titles = [column.name for column in fields(Row)]
        write_csv(output_directory / "table.csv", titles, map(astuple, self.rows))


def _summarize_runs(runs: list[Score]) -> Row:
    successes = [score for score in runs if score.falsified]
    statistics = [
        average(getattr(score, cost) for score in successes) if successes else None
        for cost in ("simulations", "seconds")
        for average in (mean, median)
    ]
    first = runs[0]
    names = first.problem, first.requirement, first.method
    return Row(*names, len(runs), len(successes), len(successes) / len(runs), *statistics)


def write_csv(path: Path, titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table atomically, escaping text that a spreadsheet would evaluate."""
    with (
        replace_file(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        for row in (titles, *rows):
            cells = (escape_spreadsheet_cell(c) if isinstance(c, str) else c for c in row)
            csv.writer(file).writerow(cells)
