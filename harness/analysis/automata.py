"""Gives an analysis an automaton of the plant: a stored one, or one learned from records."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from harness.dataset.runs import Run
from harness.dataset.store import CorruptRecordError
from harness.execution.evaluator import Evaluator
from harness.problem.assessment import read_adapted_record, select_observed_signals
from harness.problem.problem import Problem
from specs.errors import UsageError
from specs.stimulus import Stimulus
from specs.strategy import Observation, Task

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton


def find_stored_automata(evaluator: Evaluator) -> Iterator[Automaton]:
    """Yield the last automaton of each run on this version of the model, newest first."""
    dataset, model_hash = evaluator.dataset, evaluator.problem.simulation_config.hash
    for run_id in reversed(dataset.list_run_ids()):
        started = dataset.read_start_entry(run_id)
        if started is None or started.model_hash != model_hash:
            continue
        if entries := (run := Run(dataset, run_id)).state.automata:
            with suppress(ValueError):  # Its file is corrupt.
                yield run.automaton(entries[-1].number)


def learn_automaton(
    evaluator: Evaluator, problem: Problem, record_ids: Iterable[str]
) -> Automaton | None:
    """Learn from the records, and save the automaton in the run. None if nothing was learned.

    The parameters that ``problem`` searches are inputs of the automaton.
    """
    from surrogates.search.strategy import SurrogateSearch

    rng = np.random.default_rng(evaluator.options.seed)
    task = create_surrogate_task(problem)
    search = SurrogateSearch(
        task, structure=problem.structure, rng=rng, report=evaluator.report_progress
    )
    for record_id in record_ids:
        with suppress(CorruptRecordError):
            record = read_adapted_record(evaluator.dataset, record_id, problem, all_signals=True)
            trace = select_observed_signals(problem, record.trace)
            search.tell(
                Observation(stimulus=record.stimulus, point=None, trace=trace, robustness={})
            )
    with evaluator.control.interrupt_at_limits(evaluator.budget):
        search.ask(list(problem.requirements)[:1], 1)
    if search.automaton is not None:
        evaluator.save_automaton(search.automaton)
    return search.automaton


def create_surrogate_task(problem: Problem) -> Task:
    """An automaton predicts signals but not their derivatives, so these become differences."""
    return Task(
        space=problem.space,
        time=problem.time,
        requirements=problem.requirements,
        declarations=problem.declarations,
    ).unbind_derivatives()


def predict_robustness(
    automaton: Automaton, problem: Problem, requirement: str, stimulus: Stimulus
) -> float:
    """Return the robustness of a rollout; NaN if it diverges or the automaton lacks a signal."""
    formula = problem.requirements[requirement].bind_derivatives(())
    with suppress(UsageError, KeyError):
        trace = automaton.predict(stimulus, problem.time).trace
        constants = {n: np.full(len(trace.time), v) for n, v in stimulus.parameters.items()}
        return formula.robustness({**constants, **trace})
    return np.nan
