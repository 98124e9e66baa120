"""Many independent runs: problems × requirements × methods × seeds."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path

from harness.campaign.arch_comp import lacks_held_input, write_arch_comp_files
from harness.campaign.statistics import Scores
from harness.campaign.trial import (
    Trial,
    TrialOutput,
    TrialResult,
    remove_trial_directory,
    run_trial,
)
from harness.options import DEFAULT_BUDGET, BudgetArgument, Method, Observe, Options, parse_budget
from harness.problem.problem import Problem
from specs.atomic_write import write_atomically
from specs.errors import UsageError, format_unknown_name

MAX_TRIALS = 100_000


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """Each run starts from an empty dataset, so its count is independent of the others."""

    problems: Sequence[str | Path | Problem]
    requirements: Sequence[str] = ()
    """By default all. Each problem runs those of them that it has."""
    methods: Sequence[Method] = ("nha",)
    seeds: Sequence[int] = range(10)
    budget: BudgetArgument = DEFAULT_BUDGET
    observe: Observe | None = None
    together: bool = False
    """All of a problem's requirements in one run, instead of one run for each."""
    time_limit: float | None = None
    keep_traces: bool = True
    instance: str = "2"
    """The value of ARCH-COMP's column of that name."""

    def run(
        self,
        output_directory: Path | str,
        *,
        jobs: int = 1,
        scheduler: str | None = None,
        progress: Callable[[TrialResult, int, int], None] | None = None,
    ) -> Scores:
        """Execute the runs that have no result in ``output_directory``, and write the tables there.

        ``progress`` gets each new result, the count of completed runs and the total count.
        """
        Options(jobs=jobs)
        output_directory = Path(output_directory)
        trials = dict(self.list_trials())
        (output_directory / "runs").mkdir(parents=True, exist_ok=True)
        results = {
            t: result
            for t in trials
            if (result := _read_stored_result(output_directory, t)) is not None
        }
        remaining_trials = {
            trial: problem for trial, problem in trials.items() if trial not in results
        }
        if scheduler is not None and remaining_trials:
            from harness.campaign.cluster_trials import run_trials

            outputs = run_trials(remaining_trials, self.keep_traces, scheduler)
        else:
            outputs = _run_locally(
                remaining_trials, self.keep_traces, jobs, output_directory / "runs"
            )
        with closing(outputs):
            for result, packed in outputs:
                path = output_directory / "runs" / f"{result.trial.id}.json"
                if packed is not None:
                    write_atomically(path.with_suffix(".h5"), packed)
                write_atomically(path, result.model_dump_json(indent=1).encode())
                results[result.trial] = result
                if progress:
                    progress(result, len(results), len(trials))
        scores = Scores([score for trial in trials for score in results[trial].scores])
        scores.write(output_directory)
        write_arch_comp_files(scores.scores, output_directory, self.instance)
        return scores

    def list_trials(self) -> Iterator[tuple[Trial, Problem]]:
        """Validate the campaign, and yield each trial with its problem."""
        problems = [p if isinstance(p, Problem) else Problem.load(p) for p in self.problems]
        known_names = [name for problem in problems for name in problem.requirements]
        for name in self.requirements:
            if name not in known_names:
                raise UsageError(format_unknown_name("requirement", name, known_names))
        if not (problems and self.methods and self.seeds):
            raise UsageError("A campaign needs at least one problem, one method and one seed.")
        searches = [
            (problem, problem.select_requirements(group, self.observe), method)
            for problem, method in product(problems, self.methods)
            if (
                names := [
                    n for n in problem.requirements if n in (self.requirements or known_names)
                ]
            )
            for group in ([names] if self.together else [[name] for name in names])
        ]
        if len(self.seeds[: MAX_TRIALS + 1]) * len(searches) > MAX_TRIALS:
            raise UsageError(f"A campaign has at most {MAX_TRIALS:,} runs. Give fewer seeds.")
        # Seeds vary slowest, so that an interrupted campaign has sampled everything.
        for seed, (problem, selected_problem, method) in product(self.seeds, searches):
            Options(budget=self.budget, seed=seed, method=method, time_limit=self.time_limit)
            trial = Trial(
                problem=problem.name,
                contents=selected_problem.fingerprint,
                requirements=tuple(selected_problem.requirements),
                method=method,
                seed=seed,
                budget=parse_budget(self.budget),
                observe=selected_problem.observe,
                time_limit=self.time_limit,
            )
            yield trial, problem


def _read_stored_result(directory: Path, trial: Trial) -> TrialResult | None:
    try:
        result = TrialResult.model_validate_json(
            (directory / "runs" / f"{trial.id}.json").read_bytes()
        )
    except FileNotFoundError, ValueError:
        return None
    return None if any(map(lacks_held_input, result.scores)) else result


def _run_locally(
    trials: dict[Trial, Problem], keep_traces: bool, jobs: int, directory: Path
) -> Generator[TrialOutput]:
    if jobs == 1:
        for trial, problem in trials.items():
            yield run_trial(trial, problem, keep_traces, directory, None)
        return
    core_count = max(1, (os.process_cpu_count() or 1) // jobs)
    context = multiprocessing.get_context("spawn")
    parent_pipe, parent_end = context.Pipe(duplex=False)
    with ProcessPoolExecutor(jobs, context, _prepare_process, (parent_pipe,)) as pool:
        try:
            # No list of the futures is kept, so each packed dataset is freed once it is written.
            for future in as_completed(
                pool.submit(run_trial, trial, problem, keep_traces, directory, core_count)
                for trial, problem in trials.items()
            ):
                yield future.result()
        except BaseException:
            parent_end.close()
            pool.shutdown()
            for trial in trials:
                remove_trial_directory(directory, trial)
            raise


def _prepare_process(parent_pipe: Connection) -> None:
    """Use one core, and end as soon as the campaign does, even if it is killed."""
    from threadpoolctl import threadpool_limits

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)

    def exit_with_campaign() -> None:
        try:
            parent_pipe.recv()
        finally:
            os._exit(1)

    threading.Thread(target=exit_with_campaign, daemon=True).start()
