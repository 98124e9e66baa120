"""The runs of a dataset: which one a view opens on, and one table row for each."""

from collections.abc import Mapping
from pathlib import PurePath

from harness.dataset.journal import RunState, Started
from harness.dataset.paths import parse_creation_time
from harness.dataset.records import Header
from harness.dataset.runs import Run
from harness.dataset.store import Dataset
from harness.execution.result import Result
from harness.formatting import collapse_whitespace, format_count, format_version
from harness.views.overview import get_inconclusive_reasons

RUN_COLUMNS = (
    "run",
    "started",
    "problem",
    "version",
    "method",
    "simulations",
    "ending",
    "falsified",
    "inconclusive",
)
MAX_DESCRIBED_PARAMETERS = 3
FOLLOW_UP_COMMANDS = ("simplify", "mine", "explain")
"""A run whose ``Started.method`` begins with one of these builds on a search, and replaces none."""


def find_main_run(dataset: Dataset) -> Run[Dataset] | None:
    """Return the newest run or, if that is a follow-up, the search that it builds on.

    A follow-up that falsified a requirement which the search did not is returned instead of it.
    """
    if (newest := dataset.run()) is None or not _is_follow_up(started := newest.state.started):
        return newest
    assert started is not None
    follow_ups = [newest]
    for run in find_related_runs(newest):
        assert run.state.started is not None
        if _is_follow_up(run.state.started):
            follow_ups.append(run)
        elif started.requirements.keys() <= run.state.started.requirements.keys():
            return next((other for other in follow_ups if _contradicts_search(other, run)), run)
    return newest


def find_related_runs(run: Run[Dataset]) -> list[Run[Dataset]]:
    """Return the other runs of the same problem and model version, newest first.

    Notes in ``run.dataset`` each journal whose first line is corrupt, as it may be one of them.
    """
    dataset, started, related_runs = run.dataset, run.state.started, []
    for id in reversed(dataset.list_run_ids()):
        if id == run.id or started is None:
            continue
        if (other := dataset.read_start_entry(id)) is None:
            Run(dataset, id)
        elif (other.problem, other.model_hash) == (started.problem, started.model_hash):
            related_runs.append(Run(dataset, id))
    return related_runs


def summarize_run(run: Run[Dataset]) -> tuple[str | int, ...]:
    """Return one value for each of RUN_COLUMNS."""
    state, is_live = run.state, run.live
    started = state.started
    unfinished = "live" if is_live else "corrupt" if run.corruption else "killed"
    return (
        run.id,
        format_creation_time(run.id),
        started.problem if started else "",
        format_version(started.model_hash) if started else "",
        started.method if started else "",
        state.simulations,
        state.finished.ending if state.finished else unfinished,
        ", ".join(Result.of(state).falsified),
        ", ".join(get_inconclusive_reasons(state, is_live)),
    )


def describe_run(run: Run[Dataset]) -> str:
    """Return one line with the run's date, problem, model version, method and result."""
    state, is_live, parts = run.state, run.live, [format_creation_time(run.id)]
    if (started := state.started) is not None:
        result = f"{len(Result.of(state).falsified)} of {len(state.standings)} falsified"
        if reasons := get_inconclusive_reasons(state, is_live):
            result += f", {len(reasons)} inconclusive"
        version = f"version {format_version(started.model_hash)}"
        parts += [PurePath(started.problem).name, version]
        parts += _format_parameters(state.settings.fixed_parameters if state.settings else {})
        parts += [f"{started.method}, {format_count(state.simulations, 'simulation')}", result]
    return collapse_whitespace(" · ".join([*parts, *["live"] * is_live]))


def describe_record(header: Header | None, id: str, state: RunState) -> str:
    """Return one line with a record's date, model version, parameters and number in ``state``."""
    parts = [f"simulation {entry.number}" for entry in state.simulated if entry.record == id][:1]
    parts.append(format_creation_time(id))
    if header is not None:
        parts.append(
            f"version {format_version(header.model.hash)}" if header.model.hash else "a log"
        )
        parts += _format_parameters(header.parameters)
    return collapse_whitespace(" · ".join(parts))


def format_creation_time(id: str) -> str:
    """Return the local time at which a run or record was created, or else its id."""
    time = parse_creation_time(id)
    return time.astimezone().isoformat(" ", "seconds")[:19] if time else id


def find_previous_run_id(run: Run[Dataset]) -> str | None:
    """Return the newest earlier search of the same problem, on any model version."""
    started = run.state.started
    for id in reversed(run.dataset.list_run_ids()) if started else ():
        other = run.dataset.read_start_entry(id) if id < run.id else None
        if started and other and not _is_follow_up(other):
            is_same_file = other.source is not None and other.source == started.source
            if is_same_file or other.problem == started.problem:
                return id
    return None


def _format_parameters(values: Mapping[str, float]) -> list[str]:
    texts = [f"{name} = {value:g}" for name, value in values.items()]
    return texts if len(texts) <= MAX_DESCRIBED_PARAMETERS else []


def _is_follow_up(started: Started | None) -> bool:
    return started is not None and started.method.partition(" ")[0] in FOLLOW_UP_COMMANDS


def _contradicts_search(follow_up: Run[Dataset], search: Run[Dataset]) -> bool:
    """Whether ``follow_up`` falsified a requirement, with the same constants, that is open."""
    assert follow_up.state.started is not None and search.state.started is not None
    return follow_up.state.started.definitions == search.state.started.definitions and not (
        {*Result.of(follow_up.state).falsified} <= {*Result.of(search.state).falsified}
    )
