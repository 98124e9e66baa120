"""The falsification loop: ask the strategy, evaluate its input, tell it the outcome."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import TIMEOUT_MAX
from typing import Any

import numpy as np

from fmus.protocol.outcome import Status
from harness.dataset.journal import (
    Notice,
    Phase,
    StopReason,
)
from harness.dataset.paths import resolve_dataset_path
from harness.dataset.records import Record
from harness.dataset.runs import Listener
from harness.execution.evaluator import Evaluator
from harness.execution.result import Result
from harness.execution.run_context import execute_run
from harness.execution.run_control import GRACE_SECONDS, POLL_SECONDS, DeadlinePassed
from harness.options import (
    DEFAULT_BUDGET,
    DEFAULT_DATASET,
    LEARNING_METHODS,
    MAX_JOBS,
    BudgetArgument,
    BudgetLimit,
    Method,
    Observe,
    Options,
    StrategyFactory,
)
from harness.problem.assessment import select_observed_signals
from harness.problem.problem import Problem
from harness.search import baselines
from harness.search.direct import DirectSearch
from harness.search.learner_process import LearnerConfig
from harness.search.range_margins import RangeMargins
from harness.search.record_reuse import StoredRecordEvaluator
from harness.search.time_sharing import TimeSharingSearch
from specs.objective import load_monitor_kernels
from specs.strategy import Observation, Proposal, Strategy, Task
from specs.trace import Floats

MAX_INITIAL_FAILURES = 20
"""A run with no successful simulation ends after this many failures."""
MAX_INTERIOR_FAILURES = 5
"""The same limit for failures on inputs that reach no end of a range."""
DISPATCH_SECONDS = 0.002
"""About what the loop takes to propose, evaluate and count one simulation."""
WORKER_START_SECONDS = 1.5
BY_NAME: dict[str, Callable[[Task, np.random.Generator], Strategy]] = {
    "direct": DirectSearch,
    "cma": baselines.CmaSearch,
    "random": baselines.RandomSearch,
    "corners": baselines.CornerSearch,
}
"""The methods that learn no automaton."""


def falsify(
    problem: Problem,
    *,
    budget: BudgetArgument = DEFAULT_BUDGET,
    seed: int = 0,
    method: Method | StrategyFactory = "nha",
    requirements: Sequence[str] | None = None,
    observe: Observe | None = None,
    dataset: Path | str | None = DEFAULT_DATASET,
    jobs: int | None = None,
    scheduler: str | None = None,
    time_limit: float | None = None,
    worst_case: bool = False,
    listener: Listener | None = None,
) -> Result:
    """Search for inputs that violate the requirements. docs/python-api.md explains the options.

    ``listener`` is called with each journal entry and the state of the run after it.
    """
    options = Options(
        budget=budget,
        seed=seed,
        method=method,
        jobs=jobs,
        scheduler=scheduler,
        time_limit=time_limit,
        worst_case=worst_case,
    )
    problem = problem.select_requirements(requirements, observe)
    dataset_path = resolve_dataset_path(dataset)
    body = partial(run_search, ends_run=True)
    return execute_run(problem, options, dataset_path, listener, body, options.method_name)


def run_search(
    evaluator: Evaluator, replays_counterexamples: bool = True, *, ends_run: bool = False
) -> StopReason:
    """Search until every requirement is falsified or a limit is reached.

    If it ``ends_run`` and has a time budget, it does not wait for simulations that it no longer
    needs. Aborting them closes the workers.
    """
    for text in evaluator.problem.list_warnings():
        if text not in evaluator.journal.state.notices:
            evaluator.journal.write(Notice(text=text))
    return _Search(evaluator, replays_counterexamples, ends_run).run_to_end()


def search_within_run(
    evaluator: Evaluator,
    problem: Problem,
    budget: BudgetLimit | None = None,
    *,
    worst_case: bool | None = None,
    replays_counterexamples: bool = True,
) -> Result:
    """Search ``problem`` with the workers and journal of an open run, as often as needed.

    ``problem`` is a variant of the run's: see ``Evaluator.switch_problem``. The search starts from
    all stored records that apply, and spends at most ``budget`` of what the run has left; with 0
    it only evaluates them. The run's own result is that of its last search.
    Without ``replays_counterexamples``, those of other variants and versions are not tried first.

    The result's counts of simulations are those of the run so far, and ``simulated`` lists this
    search's. A later counterexample to a requirement overwrites the CSV file, but not the record.
    Raises ``StopRun`` if the user stops the run or its ``time_limit`` passes.
    """
    journal = evaluator.journal
    evaluator.switch_problem(problem, worst_case)
    with evaluator.budget.restrict_to(budget):
        stop_reason = run_search(evaluator, replays_counterexamples)
    evaluator.results.finalize_results()
    result = Result.of(journal.state, evaluator.dataset.path, journal.id)
    return replace(result, ending=stop_reason)


@dataclass(frozen=True, eq=False)
class _Job:
    point: Floats
    proposal: Proposal | None
    """None for the replay of an earlier counterexample."""
    origin: dict[str, Any]
    """Fields of its journal entry."""


class _Search:
    def __init__(self, evaluator: Evaluator, replays_counterexamples: bool, ends_run: bool) -> None:
        self._evaluator = evaluator
        self._journal = evaluator.journal
        self._problem = evaluator.problem
        self._ends_run = ends_run
        self._stored = StoredRecordEvaluator(evaluator, replays_counterexamples)
        self._regression = self._stored.regression
        self._margins = RangeMargins(self._problem.space)
        self._pending: dict[Future[Record], _Job] = {}
        self._sharing: TimeSharingSearch | None = None
        self._saved_automaton: Any = None
        self._has_success = False
        self._initial_failure_count = self._journal.state.failed
        self._start_time = self._journal.seconds
        self._result_count, self._simulation_seconds = 0, 0.0

    def run_to_end(self) -> StopReason:
        with ThreadPoolExecutor(MAX_JOBS) as executor:
            try:
                return self._run_loop(executor)
            except DeadlinePassed as deadline:
                wait(self._pending, self._get_seconds_until_abort())
                return deadline.stop_reason
            except BaseException:
                if self._pending:  # Also those that have finished: no confirmation is to follow.
                    self._evaluator.close_workers()
                raise
            finally:
                if not all(future.done() for future in self._pending):
                    self._evaluator.close_workers()
                if self._sharing:
                    self._sharing.close()
                self._commit_pending()
                self._regression.mark_untested()

    def _run_loop(self, executor: ThreadPoolExecutor) -> StopReason:
        evaluator, control = self._evaluator, self._evaluator.control
        self._stored.apply_stored_results()
        if stop_reason := self._find_stop_reason():
            return stop_reason
        for point, failed in self._stored.list_outcomes():
            self._has_success |= not failed
            self._margins.tell(point, failed)
        strategy = self._create_strategy()
        with control.interrupt_at_limits(evaluator.budget):
            self._stored.warm_start_strategy(strategy)
        self._start_time = self._journal.seconds
        while True:
            control.check_stop()
            if self._sharing:
                self._sharing.poll_learner()
            stop_reason = self._find_stop_reason()
            free_jobs = self._get_job_count() - len(self._pending)
            if not stop_reason and (count := min(free_jobs, evaluator.budget.remaining_count)) > 0:
                for job in self._propose_jobs(strategy, count):
                    simulation = evaluator.reserve_simulation(
                        self._problem.space.decode_point(job.point),
                        needs_internals=job.proposal is None or job.proposal.needs_internals,
                        is_optional=job.proposal is not None,
                    )
                    self._pending[executor.submit(simulation)] = job
            futures: list[Future[Any]] = list(self._pending)
            if not stop_reason and self._sharing and self._sharing.round:
                futures.append(self._sharing.round)
            if not futures:
                return stop_reason or self._find_stop_reason() or "input space spent"
            if evaluator.budget.is_timed and not self._result_count:
                load_monitor_kernels()  # Meanwhile the first worker loads its own.
            while not (completed_futures := wait(futures, POLL_SECONDS, FIRST_COMPLETED).done):
                control.check_stop()
                if stop_reason and self._should_abort(stop_reason):
                    return stop_reason
                if evaluator.budget.is_timed:
                    break
            for future in [future for future in self._pending if future in completed_futures]:
                self._collect_result(future, strategy)

    def _get_job_count(self) -> int:
        """Under a time budget, start only as many local workers as this thread can keep busy."""
        evaluator, options = self._evaluator, self._evaluator.options
        if options.jobs or options.scheduler or not evaluator.budget.is_timed:
            return evaluator.workers.jobs
        if self._result_count:
            extra_count = self._simulation_seconds / self._result_count / DISPATCH_SECONDS + 1
        else:  # Workers that start together delay the first result.
            extra_count = (self._journal.seconds - self._start_time) / WORKER_START_SECONDS
        return min(evaluator.workers.jobs, 1 + int(extra_count))

    def _get_seconds_until_abort(self) -> float:
        """Running simulations may outlast a part of a time budget, but not the run's."""
        budget = self._evaluator.budget
        seconds = budget.run_deadline + GRACE_SECONDS - budget.elapsed_seconds
        return min(max(seconds, 0.0), TIMEOUT_MAX)

    def _should_abort(self, stop_reason: StopReason) -> bool:
        if stop_reason == "all falsified" and self._ends_run and self._evaluator.budget.is_timed:
            has_replays = any(job.proposal is None for job in self._pending.values())
            if not has_replays:
                return True
        return not self._get_seconds_until_abort()

    def _propose_jobs(self, strategy: Strategy, count: int) -> list[_Job]:
        """Earlier counterexamples come first, and ``strategy`` is told of them before ``ask``."""
        evaluator = self._evaluator
        if points := self._regression.pop_points(count):
            self._set_phase("Replaying earlier counterexamples")
            origin = {"purpose": "regression", "reason": "an earlier counterexample"}
            return [_Job(point, None, origin) for point in points]
        if any(job.proposal is None for job in self._pending.values()):
            return []
        # A watchdog thread would cost more than a quick strategy's proposal.
        is_learning = evaluator.options.learns and not self._sharing
        may_block = is_learning or bool(self._problem.file.assumptions)
        while True:
            evaluator.control.check_stop()
            interrupt = evaluator.control.interrupt_at_limits
            with interrupt(evaluator.budget) if may_block else nullcontext():
                proposals = strategy.ask(evaluator.results.unresolved, count)[:count]
            number = self._save_automaton(getattr(strategy, "automaton", None))
            if not (self._sharing and self._sharing.round):
                self._set_phase("Simulating")
            points_by_proposal = {p: self._adjust_point(p.point) for p in proposals}
            if not proposals or any(point is not None for point in points_by_proposal.values()):
                break
        jobs = []
        for proposal, point in points_by_proposal.items():
            # No simulated input may break an assumption, whichever strategy proposed it.
            if point is not None and (point := self._problem.space.repair_point(point)) is not None:
                fields = {"reason": proposal.reason, "predicted": dict(proposal.predicted)}
                automaton = number if proposal.needs_internals else None
                jobs.append(_Job(point, proposal, {**fields, "automaton": automaton}))
        return jobs

    def _adjust_point(self, point: Floats) -> Floats | None:
        """A user's own strategy gets the points that it asks for."""
        is_custom = callable(self._evaluator.options.method)
        return point if is_custom else self._margins.shrink_point(point)

    def _collect_result(self, future: Future[Record], strategy: Strategy) -> None:
        record, results = future.result(), self._evaluator.results
        job = self._pending.pop(future)
        point, is_replay = job.point, job.proposal is None
        self._result_count += 1
        self._simulation_seconds += record.header.seconds
        with results.replace_counterexamples("if deeper") if is_replay else nullcontext():
            assessment = self._evaluator.commit_record(record, **job.origin)
        self._has_success |= not assessment.failed or record.header.status == Status.TERMINATED
        self._regression.tell(point, assessment)
        self._margins.tell(point, assessment.failed)
        strategy.tell(
            Observation(
                stimulus=record.stimulus,
                point=point,
                trace=select_observed_signals(self._problem, record.trace),
                robustness=assessment.robustness,
                margins=assessment.margins,
                failed=assessment.failed,
                proposal=job.proposal,
                seconds=record.header.seconds,
            )
        )

    def _commit_pending(self) -> None:
        """Simulations that were running when the run ended early still count."""
        for future, job in self._pending.items():
            if future.exception():
                self._evaluator.commit_abandoned()
            else:
                self._evaluator.commit_record(future.result(), **job.origin)

    def _find_stop_reason(self) -> StopReason | None:
        has_budget = self._evaluator.budget.remaining_count > 0
        if not self._evaluator.results.unresolved:
            return None if has_budget and self._regression.has_primary_points else "all falsified"
        failure_count = self._journal.state.failed - self._initial_failure_count
        interior_count = min(failure_count, self._margins.interior_failure_count)
        if not self._has_success and (
            interior_count >= MAX_INTERIOR_FAILURES or failure_count >= MAX_INITIAL_FAILURES
        ):
            return "no simulation succeeds"
        return None if has_budget else "budget spent"

    def _create_strategy(self) -> Strategy:
        problem, method = self._problem, self._evaluator.options.method
        task = Task(
            space=problem.space,
            time=problem.time,
            requirements=problem.requirements,
            declarations=problem.declarations,
        )
        options, state = self._evaluator.options, self._journal.state
        # Under a time budget, the same draws would repeat inputs that left no record.
        is_continued = self._evaluator.budget.is_timed and (state.simulations or state.reused)
        seed = [options.seed, state.simulations, state.reused] if is_continued else options.seed
        rng = np.random.default_rng(seed)
        if callable(method):
            return method(task, rng)
        if method not in LEARNING_METHODS:
            return BY_NAME[str(method)](task, rng)
        config = LearnerConfig(task=task, method=method, structure=problem.structure, rng=rng)
        if not options.shares_time:
            self._set_phase("Loading the learner")
            return config.create_strategy(self._evaluator.report_progress)
        self._sharing = TimeSharingSearch(
            config,
            expects_states=problem.observe == "all" and bool(problem.model.states),
            max_job_count=self._evaluator.workers.jobs,
            report=self._evaluator.report_progress,
            list_running=lambda: [job.proposal for job in self._pending.values() if job.proposal],
        )
        return self._sharing

    def _set_phase(self, text: str) -> None:
        if self._journal.state.phase != text:
            self._journal.write(Phase(text=text))

    def _save_automaton(self, automaton: Any) -> int | None:
        if automaton is None:
            return None
        if automaton is not self._saved_automaton:
            self._saved_automaton = automaton
            self._evaluator.save_automaton(automaton)
        return len(self._journal.state.automata)
