"""The commands that lead from a violation to its cause, and to values that remove it."""

from typing import Annotated

from typer import Exit, Option

from harness.cli.parameters import (
    Budget,
    CounterexampleFile,
    DatasetOption,
    Jobs,
    JsonFile,
    JunitFile,
    MethodOption,
    Monitor,
    ObserveOption,
    ProblemName,
    Requirement,
    Requirements,
    Scheduler,
    SearchBudget,
    Seed,
    TimeLimit,
    WorstCase,
    prepare_outputs,
    write_results,
)
from harness.options import DEFAULT_BUDGET, DEFAULT_DATASET, DEFAULT_EXPLAIN_BUDGET
from specs.atomic_write import write_atomically
from specs.errors import UsageError


def explain_violation(
    problem: ProblemName,
    requirement: Requirement,
    input: CounterexampleFile = None,
    budget: Budget = DEFAULT_EXPLAIN_BUDGET,
    dataset: DatasetOption = DEFAULT_DATASET,
    json: JsonFile = None,
) -> None:
    """Find which stretches of which inputs, and which parameters, a violation needs.

    Exit status: 0 explained, 2 bad input or no counterexample, 3 a claim is unconfirmed.
    """
    import harness
    from harness.cli.summary import print_explanation
    from harness.cli.terminal import LiveProgress
    from harness.dataset.maintenance import get_writable_path
    from harness.problem.replay_commands import read_input

    loaded_problem = harness.Problem.load(problem)
    prepare_outputs(json, inputs=[*loaded_problem.input_files, dataset, input])
    stimulus = None if input is None else read_input(input, loaded_problem, dataset)
    progress = LiveProgress(announces_violations=False)
    try:
        with progress:
            result = harness.explain(
                loaded_problem,
                requirement,
                stimulus,
                budget=budget,
                dataset=dataset,
                listener=progress,
            )
    except KeyboardInterrupt:
        if progress.state is None:
            raise
        result = harness.Result.of(progress.state, get_writable_path(dataset))
    write_results(result, loaded_problem.name, json, None)
    print_explanation(result)
    causes = result[requirement].causes
    raise Exit(0 if causes and causes.is_complete else 3)


def repair_parameters(
    problem: ProblemName,
    tune: Annotated[
        list[tuple[str, float, float]],
        Option(metavar="NAME LOW HIGH", help="A parameter and its range; repeatable."),
    ],
    requirements: Requirements = None,
    method: MethodOption = "nha",
    budget: SearchBudget = str(DEFAULT_BUDGET),
    seed: Seed = 0,
    observe: ObserveOption = None,
    dataset: DatasetOption = DEFAULT_DATASET,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    time_limit: TimeLimit = None,
    worst_case: WorstCase = False,
    monitor: Monitor = False,
    json: JsonFile = None,
    junit: JunitFile = None,
) -> None:
    """Find values of parameters under which the search violates no requirement.

    Exit status: 0 values found, 1 none found, 2 bad input.
    """
    import harness
    from harness.cli.summary import print_repair
    from harness.cli.terminal import LiveProgress

    names = [name for name, _, _ in tune]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"--tune {duplicates[0]} is given twice. Give one range.")
    loaded_problem = harness.Problem.load(problem)
    prepare_outputs(json, junit, inputs=[*loaded_problem.input_files, dataset])
    window_dataset = dataset if monitor else None
    with LiveProgress(announces_violations=False, window_dataset=window_dataset) as progress:
        result = harness.repair(
            loaded_problem,
            {name: (low, high) for name, low, high in tune},
            budget=budget,
            seed=seed,
            method=method,
            requirements=requirements,
            observe=observe,
            dataset=dataset,
            jobs=jobs,
            scheduler=scheduler,
            time_limit=time_limit,
            worst_case=worst_case,
            listener=progress,
        )
    if json:
        write_atomically(json, result.to_json().encode())
    if junit:
        write_atomically(junit, result.to_junit(loaded_problem.name).encode())
    print_repair(result)
    raise Exit(result.exit_status)
