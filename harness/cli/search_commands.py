"""The commands that search."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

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
    expand_wildcards,
    prepare_outputs,
    write_results,
)
from harness.dataset.paths import generate_id
from harness.formatting import format_count, print_lines
from harness.options import DEFAULT_BUDGET, DEFAULT_DATASET, parse_budget
from specs.atomic_write import write_atomically
from specs.errors import UsageError

if TYPE_CHECKING:
    from harness.execution.result import Result

MAX_QUICK_SECONDS = 0.25
"""A minute then gives direct search the hundreds of simulations that it needs."""


def run_demo(method: MethodOption = "nha", seed: Seed = 0) -> None:
    """Falsify the chasing cars, from an empty dataset, and print the results."""
    from harness import Problem, falsify
    from harness.cli.summary import print_summary
    from harness.cli.terminal import LiveProgress

    problem = Problem.load("chasing-cars")
    print_lines("Five cars follow each other. Searching the leader's pedals for violations.", "")
    dataset = DEFAULT_DATASET / f"demo-{generate_id()}"
    with LiveProgress() as progress:
        result = falsify(
            problem, method=method, seed=seed, budget=20, dataset=dataset, listener=progress
        )
    print_summary(result, suggests_explain=False)
    raise Exit(0 if result.falsified else 3)


def run_falsification(
    context: Context,
    problem: ProblemName,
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
    """Search for inputs that violate the requirements.

    Exit status: 0 nothing violated, 1 a requirement violated, 2 bad input, 3 no clean pass.
    """
    is_timed = not isinstance(parse_budget(budget), int)
    if is_timed and scheduler is None:
        from fmus.process import prestart_worker

        context.with_resource(prestart_worker())
    from harness import Problem, Result, falsify
    from harness.cli.summary import print_summary
    from harness.cli.terminal import LiveProgress
    from harness.dataset.maintenance import get_writable_path

    loaded_problem = Problem.load(problem)
    prepare_outputs(json, junit, inputs=[*loaded_problem.input_files, dataset])
    progress = LiveProgress(window_dataset=dataset if monitor else None)
    try:
        with progress:
            result = falsify(
                loaded_problem,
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
    except (Exception, KeyboardInterrupt) as error:
        if progress.state is None or (
            isinstance(error, UsageError) and not progress.state.simulated
        ):
            raise
        # The results up to the error remain valid.
        result = Result.of(progress.state, get_writable_path(dataset))
        if isinstance(error, Exception):
            write_results(result, loaded_problem.name, json, junit)
            print_summary(result)
            raise
    write_results(result, loaded_problem.name, json, junit)
    print_summary(result)
    if not is_timed:
        _suggest_time_budget(result)
    raise Exit(result.exit_status)


def _suggest_time_budget(result: Result) -> None:
    """Print a hint if a count of quick simulations ran out with nothing falsified."""
    from statistics import median

    if result.ending != "budget spent" or result.falsified or not result.simulated:
        return
    if (seconds := median(entry.seconds for entry in result.simulated)) < MAX_QUICK_SECONDS:
        print_lines(
            f"A simulation takes about {1e3 * seconds:.3g} ms. To search by time instead of by "
            "count, give --budget 60s."
        )


def simplify_counterexample(
    problem: ProblemName,
    requirement: Requirement,
    input: CounterexampleFile = None,
    budget: Budget = DEFAULT_BUDGET,
    dataset: DatasetOption = DEFAULT_DATASET,
    json: JsonFile = None,
) -> None:
    """Give a counterexample fewer steps and rounder values."""
    import harness
    from harness.cli.summary import print_summary
    from harness.cli.terminal import LiveProgress
    from harness.problem.replay_commands import read_input

    loaded_problem = harness.Problem.load(problem)
    prepare_outputs(json, inputs=[*loaded_problem.input_files, dataset, input])
    stimulus = None if input is None else read_input(input, loaded_problem, dataset)
    with LiveProgress() as progress:
        result = harness.simplify(
            loaded_problem, requirement, stimulus, budget=budget, dataset=dataset, listener=progress
        )
    write_results(result, loaded_problem.name, json, None)
    print_summary(result)
    raise Exit(0 if result.falsified else 3)


def mine_constant(
    problem: ProblemName,
    requirement: Requirement,
    constant: Annotated[str, Option(metavar="NAME", help="A number under [definitions].")],
    tolerance: Annotated[
        float | None, Option(help="Precision of the result. Default: 0.1% of the value.")
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Limits for the constant.")
    ] = None,
    method: MethodOption = "nha",
    budget: SearchBudget = str(DEFAULT_BUDGET),
    seed: Seed = 0,
    observe: ObserveOption = None,
    dataset: DatasetOption = DEFAULT_DATASET,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    json: JsonFile = None,
) -> None:
    """Find the tightest value of a constant that the search cannot violate."""
    import harness
    from harness.cli.terminal import LiveProgress, format_result_lines, print_failures

    loaded_problem = harness.Problem.load(problem)
    prepare_outputs(json, inputs=[*loaded_problem.input_files, dataset])
    with LiveProgress() as progress:
        mining_result = harness.mine(
            loaded_problem,
            requirement,
            constant,
            budget=budget,
            tolerance=tolerance,
            bounds=bounds,
            dataset=dataset,
            method=method,
            seed=seed,
            observe=observe,
            jobs=jobs,
            scheduler=scheduler,
            listener=progress,
        )
    if json:
        write_atomically(json, mining_result.to_json().encode())
    if mining_result.counterexample:
        print_lines(f"{constant} = {mining_result.violated_at:.6g} is violated.")
        print_lines(*format_result_lines(mining_result.counterexample)[1:])
    cost = format_count(mining_result.simulations, "simulation")
    if mining_result.holds_at is None:
        print_lines(f"No value of {constant} makes {requirement} hold on that input ({cost}).")
    else:
        print_lines(f"{constant} = {mining_result.holds_at:.6g} was not falsified in {cost}.")
        print_lines(
            *filter(
                None, [mining_result.last.get_inconclusive_reason(mining_result.last[requirement])]
            )
        )
    print_failures(mining_result.last)
    raise Exit(mining_result.last.exit_status)


def run_campaign(
    problems: Annotated[list[str], Argument(metavar="PROBLEM...", callback=expand_wildcards)],
    output: Annotated[
        Path, Option(metavar="DIR", help="For results and tables. The same directory resumes.")
    ] = DEFAULT_DATASET / "campaign",
    requirements: Requirements = None,
    methods: Annotated[
        list[str] | None, Option("--method", metavar="NAME", help="Repeatable. Default: nha.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Runs of each kind: seeds 0 to N-1.")] = 10,
    budget: SearchBudget = str(DEFAULT_BUDGET),
    observe: ObserveOption = None,
    together: Annotated[
        bool, Option("--together", help="All of a problem's requirements in one run.")
    ] = False,
    time_limit: TimeLimit = None,
    traces: Annotated[bool, Option(help="Keep each run's dataset, packed.")] = True,
    instance: Annotated[str, Option(help="For the column of that name in ARCH-COMP's CSV.")] = "2",
    jobs: Annotated[int, Option(metavar="N", help="Parallel runs on this machine.")] = 1,
    scheduler: Scheduler = None,
) -> None:
    """Compare methods over problems, requirements and seeds, each run from an empty dataset."""
    from typing import Any, cast

    from harness.campaign.campaign import Campaign
    from harness.campaign.trial import TrialResult

    def print_progress(result: TrialResult, completed_count: int, total_count: int) -> None:
        trial = result.trial
        counts = (f"{s.requirement} {s.simulations if s.falsified else '-'}" for s in result.scores)
        print_lines(
            f"{completed_count}/{total_count} "
            f"{trial.problem} {trial.method} seed {trial.seed}: {', '.join(counts)}"
        )
        print_lines(*(f"  Note: {notice}" for notice in result.scores[0].notices))

    scores = Campaign(
        problems=problems,
        requirements=requirements or (),
        methods=cast(Any, methods or ["nha"]),  # Campaign validates the names.
        seeds=range(seeds),
        budget=budget,
        observe=observe,
        together=together,
        time_limit=time_limit,
        keep_traces=traces,
        instance=instance,
    ).run(output, jobs=jobs, scheduler=scheduler, progress=print_progress)
    print_lines("", scores, "", f"Tables: {output}")
