"""The result of a run or a check, with its exit status, JSON and JUnit output."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from harness.dataset.findings import ViolationCauses
from harness.dataset.journal import Coverage, RequirementResult, RunState, Simulated, StopReason
from harness.formatting import collapse_whitespace, format_count, format_html_table
from harness.junit import JunitCase, format_junit
from specs.errors import UsageError, format_unknown_name

if TYPE_CHECKING:
    from pandas import DataFrame

    from harness.rendering.figure import Figure

CLEAN_STOP_REASONS = (
    None,
    "all falsified",
    "budget spent",
    "input space spent",
    "time limit",
    "repaired",
    "no better values found",
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    ROW_TITLES: ClassVar = ("requirement", "verdict", "margin", "time margin", "explanation")

    requirements: list[RequirementResult]
    simulations: int = 0
    confirmations: int = 0
    failed: int = 0
    reused: int = 0
    unstored: int = 0
    unstored_seconds: float = 0.0
    """The number and the wall time of the simulations that a time budget left without a record."""
    seconds: float = 0.0
    simulated: list[Simulated] = field(default_factory=list)
    failures: list[Simulated] = field(default_factory=list)
    """The stored failures that still apply, then those of this run."""
    notices: list[str] = field(default_factory=list)
    ending: StopReason | None = None
    message: str = ""
    seed: int | None = None
    dataset: Path | None = None
    run: str | None = None
    automaton: Path | None = None
    """The file of the last automaton that was learned."""
    coverage: Coverage | None = None
    """What the search covered, unless it falsified every requirement."""
    problem: str | None = None
    """The PROBLEM argument that names the run's problem. None if it has no file."""

    @classmethod
    def of(cls, state: RunState, dataset: Path | None = None, run: str | None = None) -> Result:
        """The result of the run ``run`` in ``dataset``, as far as ``state`` goes."""
        from harness.dataset.runs import get_automaton_path

        automaton = None
        if state.automata and dataset and run:
            automaton = get_automaton_path(dataset / "runs" / run, state.automata[-1].number)
        run_totals = {"simulations": state.simulations}
        return cls(
            requirements=[
                requirement_result
                if requirement_result.verdict == "falsified"
                else requirement_result.model_copy(update=run_totals)
                for requirement_result in state.standings.values()
            ],
            simulations=state.simulations,
            confirmations=state.confirmations,
            failed=state.failed,
            reused=state.reused,
            unstored=state.unstored,
            unstored_seconds=state.unstored_seconds,
            seconds=state.seconds,
            simulated=state.simulated,
            failures=state.failures,
            notices=state.notices,
            ending=state.finished.ending if state.finished else "interrupted",
            message=state.finished.message if state.finished else "",
            seed=state.started.seed if state.started else None,
            dataset=dataset,
            run=run,
            automaton=automaton,
            coverage=state.coverage,
            problem=state.started.problem if state.started and state.started.source else None,
        )

    def __getitem__(self, name: str) -> RequirementResult:
        return {
            requirement_result.name: requirement_result for requirement_result in self.requirements
        }[name]

    def __repr__(self) -> str:
        falsified = (
            f"{len(self.falsified)} of {format_count(len(self.requirements), 'requirement')}"
        )
        parts = [f"{falsified} falsified"]
        if inconclusive_count := sum(bool(self._get_open_reason(r)) for r in self.requirements):
            parts.append(f"{inconclusive_count} inconclusive")
        parts += [format_count(self.simulations, "simulation"), *filter(None, [self.ending])]
        return f"<Result: {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        return format_html_table(repr(self)[1:-1], self.ROW_TITLES, self.format_rows())

    @property
    def falsified(self) -> list[str]:
        return [
            requirement.name
            for requirement in self.requirements
            if requirement.verdict == "falsified"
        ]

    @property
    def exit_status(self) -> int:
        """1 for a violation, else 3 if a requirement is inconclusive, else 0."""
        if self.falsified:
            return 1
        return 3 if any(map(self.get_inconclusive_reason, self.requirements)) else 0

    def get_inconclusive_reason(self, requirement_result: RequirementResult) -> str | None:
        """Why a requirement that was not falsified is no clean pass either."""
        if requirement_result.verdict == "inconclusive" or requirement_result.unconfirmed:
            return requirement_result.explanation or requirement_result.verdict
        if requirement_result.inconclusive_reason:
            return requirement_result.inconclusive_reason
        if self.ending not in CLEAN_STOP_REASONS:
            return f"The run ended early: {self.message or self.ending}"
        if self.failures:
            return f"Failed simulations: {len(self.failures)}"
        return "No simulation was evaluated" if requirement_result.robustness is None else None

    def format_rows(self, is_final: bool = True) -> list[tuple[str, ...]]:
        """Return one text for each of ROW_TITLES, for each requirement.

        Only with ``is_final`` is one that is no clean pass called inconclusive.
        """
        from harness.rendering.charts import format_margin, format_seconds

        rows: list[tuple[str, ...]] = []
        for result in self.requirements:
            reason = self._get_open_reason(result) if is_final else None
            margins = (
                format_margin(result.margin, result.robustness),
                format_seconds(result.time_margin),
            )
            verdict = "inconclusive" if reason else result.verdict
            rows.append((result.name, verdict, *margins, reason or result.explanation))
        return rows

    def to_dataframe(self) -> DataFrame:
        """Return one row for each requirement, indexed by its name. An unknown number is NaN."""
        from specs.trace import import_pandas

        pandas, numbers = import_pandas(), ["robustness", "margin", "time_margin"]
        keys = ["verdict", *numbers, "simulations", "vacuous", "regression", "explanation"]
        keys += ["record", "counterexample"]
        rows = [
            [*(getattr(r, key) for key in keys), self._get_open_reason(r)]
            for r in self.requirements
        ]
        index = pandas.Index([result.name for result in self.requirements], name="requirement")
        frame: DataFrame = pandas.DataFrame(rows, index, [*keys, "inconclusive_reason"])
        return frame.astype(dict.fromkeys(numbers, float))

    def plot_requirement(self, name: str) -> Figure:
        """Return the plots of the requirement's counterexample, or else its closest simulation."""
        from harness.rendering.figure import create_figure

        if name not in (names := [result.name for result in self.requirements]):
            raise UsageError(format_unknown_name("requirement", name, names))
        if self.dataset is None or self.run is None or (record := self[name].record) is None:
            raise UsageError(f"No stored simulation has evaluated {name}. Search with a budget.")
        return create_figure(self.dataset, self.run, record, name)

    def _get_open_reason(self, result: RequirementResult) -> str | None:
        return None if result.verdict == "falsified" else self.get_inconclusive_reason(result)

    def to_json(self, **extra_keys: Any) -> str:
        """Strict JSON: a robustness or margin that is unknown or infinite is null."""
        summary: dict[str, Any] = {
            "simulations": self.simulations,
            "confirmations": self.confirmations,
            "failed": self.failed,
            "reused": self.reused,
            "unstored": self.unstored,
            "seconds": self.seconds,
            **extra_keys,
            "requirements": [
                {
                    **requirement.model_dump(exclude={"at", "kind"}),
                    "robustness": _replace_nonfinite(requirement.robustness),
                    "margin": _replace_nonfinite(requirement.margin),
                    "causes": requirement.causes and _dump_causes(requirement.causes),
                }
                for requirement in self.requirements
            ],
            "failures": [
                failure.model_dump(include={"record", "status", "message", "replay"})
                for failure in self.failures
            ],
            "coverage": self.coverage and self.coverage.model_dump(exclude={"at", "kind"}),
            "notices": self.notices,
            "ending": self.ending,
            "seed": self.seed,
            "dataset": self.dataset,
            "run": self.run,
            "automaton": self.automaton,
        }
        return json.dumps(summary, indent=1, allow_nan=False, default=str) + "\n"

    def to_junit(self, name: str) -> str:
        """One test case for each requirement, and one for each failed simulation."""
        cases: list[JunitCase] = []
        for requirement_result in self.requirements:
            if requirement_result.verdict == "falsified":
                cases.append(
                    (
                        requirement_result.name,
                        "failure",
                        requirement_result.explanation,
                        requirement_result.replay,
                    )
                )
            else:
                reason = self.get_inconclusive_reason(requirement_result)
                cases.append(
                    (requirement_result.name, "error" if reason else None, reason or "", [])
                )
        for failure in self.failures:
            message = f"{failure.status}: {failure.message}"
            cases.append((f"simulation {failure.record}", "error", message, failure.replay))
        return format_junit(name, cases, self.seconds)


def format_costs(run: Result | RunState) -> str:
    """The counts of confirmations, failures and reused records, and the wall time."""
    confirmations = format_count(run.confirmations, "confirmation")
    unstored = f", {run.unstored} not stored" if run.unstored else ""
    counts = f"{confirmations}, {run.failed} failed, {run.reused} reused{unstored}"
    return f"{counts} in {run.seconds:.1f} s"


def format_failure(failure: Simulated, max_message_length: int | None = None) -> str:
    """One line with the number, status and message of a failed simulation."""
    subject = f"Simulation {failure.number}" if failure.number else "A stored simulation"
    message = collapse_whitespace(failure.message)[:max_message_length]
    return f"{subject} {failure.status.replace('_', ' ')}: {message}"


def _dump_causes(causes: ViolationCauses) -> dict[str, Any]:
    needed = [
        {**cause.model_dump(), "margin_without": _replace_nonfinite(cause.margin_without)}
        for cause in causes.needed
    ]
    return {**causes.model_dump(), "needed": needed}


def _replace_nonfinite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
