"""Opens the workers, dataset and journal of a run, and records how the run ends."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from harness.dataset.journal import Finished, Notice, Started, StopReason
from harness.dataset.maintenance import open_writable_dataset
from harness.dataset.runs import Listener, Run, RunWriter
from harness.dataset.store import DirectoryDataset
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.run_control import StopRun
from harness.execution.workers import LocalWorkers, Workers
from harness.options import BudgetLimit, Options
from harness.problem.problem import Problem
from specs.errors import UsageError

RESUMABLE_STOP_REASONS: tuple[StopReason, ...] = ("stopped", "interrupted", "error")


def execute_run(
    problem: Problem,
    options: Options,
    dataset_path: Path,
    listener: Listener | None,
    body: Callable[[Evaluator], StopReason],
    activity: str,
) -> Result:
    """Call ``body`` as one run, which the journal names ``activity``, and return its result.

    The journal's last entry gives the stop reason, even if ``body`` raises.
    """
    if not problem.requirements:
        raise UsageError(f"{problem.name}: [requirements] is empty. Add one to falsify.")
    fingerprint = compute_run_fingerprint(problem, options, activity)
    with _open_workers(problem, options) as (workers, training_workers):
        dataset = open_writable_dataset(dataset_path)
        budget = _get_remaining_budget(dataset, fingerprint, options.budget_limit)
        with closing(RunWriter(dataset.path, listener)) as journal:
            try:
                journal.write(
                    _create_start_entry(problem, activity, options.seed, budget, fingerprint)
                )
                if dataset_path.is_file():
                    journal.write(Notice(text=f"New simulations go to {dataset.path}."))
                if budget != options.budget_limit:
                    remainder = _format_remainder(budget, options.budget_limit)
                    journal.write(Notice(text=f"Continuing an interrupted run: {remainder}."))
                evaluator = Evaluator(
                    problem, options, dataset, journal, workers, training_workers, budget
                )
                try:
                    stop_reason = body(evaluator)
                except StopRun as stop:
                    stop_reason = stop.stop_reason
                evaluator.results.finalize_results()
                journal.write(Finished(ending=stop_reason))
            except BaseException as error:
                stop_reason = "error" if isinstance(error, Exception) else "interrupted"
                with suppress(OSError):
                    journal.write(Finished(ending=stop_reason, message=str(error)))
                raise
            finally:
                dataset.write_index()
            return Result.of(journal.state, dataset.path, journal.id)


def compute_run_fingerprint(problem: Problem, options: Options, activity: str) -> str:
    """Equal for two runs if the later may resume the earlier. Journals store it."""
    fields = problem.fingerprint, activity, options.seed, options.budget_limit, options.worst_case
    return hashlib.sha256(repr(fields).encode()).hexdigest()


@contextmanager
def _open_workers(problem: Problem, options: Options) -> Iterator[tuple[Workers, Workers]]:
    """Yield the two kinds of workers that an ``Evaluator`` takes."""
    model = problem.model
    settings = problem.get_settings(internals=options.learns and problem.observe == "all")
    core_count = os.process_cpu_count() or 1
    jobs = options.jobs or (core_count if isinstance(options.budget_limit, timedelta) else 1)
    if options.scheduler is not None:
        from harness.execution.cluster import ClusterWorkers

        with closing(ClusterWorkers(model, settings, options.jobs, options.scheduler)) as cluster:
            yield cluster, cluster
        return
    with closing(LocalWorkers(model, settings, jobs)) as training_workers:
        workers = training_workers
        if options.shares_time and settings.internals:
            workers = LocalWorkers(model, problem.get_settings(), jobs)
        with closing(workers.start_first_worker()):
            yield workers, training_workers


def _create_start_entry(
    problem: Problem, activity: str, seed: int, budget: BudgetLimit, fingerprint: str
) -> Started:
    return Started(
        problem=problem.name,
        model=problem.simulation_config.name,
        model_hash=problem.simulation_config.hash,
        stop_time=problem.stop_time,
        inputs=list(problem.space.input_names),
        outputs=list(problem.outputs),
        requirements=problem.texts,
        definitions=problem.file.definitions,
        method=activity,
        observe=problem.observe,
        seed=seed,
        budget=budget if isinstance(budget, int) else 0,
        budget_seconds=None if isinstance(budget, int) else budget.total_seconds(),
        fingerprint=fingerprint,
        source=problem.source,
        symbols=problem.symbols,
    )


def _format_remainder(remaining: BudgetLimit, total: BudgetLimit) -> str:
    if isinstance(remaining, timedelta) and isinstance(total, timedelta):
        return f"{remaining.total_seconds():.1f} of {total.total_seconds():g} s are left"
    return f"{remaining} of {total} simulations are left"


def _get_remaining_budget(
    dataset: DirectoryDataset, fingerprint: str, budget: BudgetLimit
) -> BudgetLimit:
    """What the last run with ``fingerprint`` did not spend, if it ended early; else ``budget``."""
    for run_id in reversed(dataset.list_run_ids()):
        started = dataset.read_start_entry(run_id)
        if started is None or started.fingerprint != fingerprint:
            continue
        run = Run(dataset, run_id)
        finished = run.state.finished
        if run.live or (finished and finished.ending not in RESUMABLE_STOP_REASONS):
            break
        if started.budget_seconds is not None:
            return timedelta(seconds=started.budget_seconds * (1 - run.state.get_budget_fraction()))
        # A simulation is stored before it is counted, so a kill can fall between the two.
        stored_count = sum(h.run == run_id and not h.confirms for h in dataset.read_headers())
        entries = [*run.state.superseded, *run.state.simulated]
        refuted_count = sum(entry.purpose == "refutation" for entry in entries)
        return max(0, started.budget - stored_count - refuted_count)
    return budget
