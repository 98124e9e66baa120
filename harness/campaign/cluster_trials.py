"""Runs a campaign's trials on a Dask cluster."""

import logging
from collections.abc import Generator, Mapping
from pathlib import Path

from harness.campaign.trial import Trial, TrialOutput, run_trial
from harness.execution.cluster import (
    WORKER_LOST_ERRORS,
    PortablePlugin,
    connect_cluster,
    distributed,
    get_worker_plugin,
)
from harness.problem.problem import Problem

logger = logging.getLogger(__name__)


class _ProblemsPlugin(PortablePlugin):
    """Sends the problems to each worker once, also to those that join later."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


def run_trials(
    trials: Mapping[Trial, Problem], keep_traces: bool, address: str
) -> Generator[TrialOutput]:
    """Yield each trial's output as it completes. A trial that loses its worker is repeated."""
    problems = list(dict.fromkeys(trials.values()))
    with connect_cluster(address, _ProblemsPlugin(problems)) as (client, name):
        completed, trial_by_key = distributed.as_completed(loop=client.loop), {}

        def submit_trial(trial: Trial) -> None:
            index = problems.index(trials[trial])
            future = client.submit(_run_on_worker, name, trial, index, keep_traces, pure=False)
            trial_by_key[future.key] = trial
            completed.add(future)

        for trial in trials:
            submit_trial(trial)
        for future in completed:
            trial = trial_by_key.pop(future.key)
            try:
                output = future.result()
            except WORKER_LOST_ERRORS as error:
                logger.warning("%s lost its worker, and is repeated: %s", trial.id, error)
                submit_trial(trial)
            else:
                yield output


def _run_on_worker(
    plugin_name: str, trial: Trial, problem_index: int, keep_traces: bool
) -> TrialOutput:
    # Dask clears its local directory, even after a kill.
    directory = Path(distributed.get_worker().local_directory, plugin_name)
    problem = get_worker_plugin(plugin_name).problems[problem_index]
    return run_trial(trial, problem, keep_traces, directory)
