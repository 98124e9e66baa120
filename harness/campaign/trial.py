"""One run of a campaign, from an empty dataset."""

import hashlib
import shutil
from datetime import timedelta
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from harness.campaign.arch_comp import attach_held_input
from harness.campaign.statistics import Score
from harness.dataset.maintenance import pack
from harness.dataset.store import Dataset
from harness.options import Method, Observe, Options
from harness.problem.problem import Problem
from harness.search.loop import falsify


class Trial(BaseModel):
    """Its JSON is hashed into ``id``, so a change to the fields stops campaigns from resuming."""

    model_config = ConfigDict(frozen=True)

    problem: str
    contents: str
    """The problem's fingerprint, so that an edited problem gets no stale scores."""
    requirements: tuple[str, ...]
    method: Method
    seed: int
    budget: int | timedelta
    observe: Observe
    time_limit: float | None

    @property
    def id(self) -> str:
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]
        return f"{self.method}-{self.seed}-{digest}"


class TrialResult(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    trial: Trial
    scores: list[Score]


type TrialOutput = tuple[TrialResult, bytes | None]
"""With the run's packed dataset, if traces are kept."""


def run_trial(
    trial: Trial, problem: Problem, keep_traces: bool, directory: Path, core_count: int | None = 1
) -> TrialOutput:
    """Run ``trial`` in a subdirectory of ``directory``, which is cleared before and after.

    With a time budget it simulates on ``core_count`` cores, or on all if that is None.
    """
    options = Options(method=trial.method, budget=trial.budget)
    if options.learns and not options.shares_time:
        import_module("surrogates.search.strategy")  # Before the clock starts, to keep it untimed.
    remove_trial_directory(directory, trial)
    dataset, packed = directory / trial.id / "dataset", directory / trial.id / "packed.h5"
    try:
        result = falsify(
            problem,
            requirements=trial.requirements,
            method=trial.method,
            seed=trial.seed,
            budget=trial.budget,
            observe=trial.observe,
            time_limit=trial.time_limit,
            dataset=dataset,
            jobs=core_count if isinstance(trial.budget, timedelta) else None,
        )
        scores = Score.list_from_result(
            result, trial.problem, trial.method, trial.observe, trial.seed
        )
        scores = [
            attach_held_input(score, problem, Dataset.open(dataset), str(requirement_result.record))
            for score, requirement_result in zip(scores, result.requirements, strict=True)
        ]
        if keep_traces:
            pack([Dataset.open(dataset)], packed)
        return TrialResult(trial=trial, scores=scores), packed.read_bytes() if keep_traces else None
    finally:
        remove_trial_directory(directory, trial)


def remove_trial_directory(directory: Path, trial: Trial) -> None:
    shutil.rmtree(directory / trial.id, ignore_errors=True)
