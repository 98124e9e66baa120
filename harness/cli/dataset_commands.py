"""The commands that work on a dataset."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from harness.cli.parameters import (
    DatasetOption,
    DatasetPath,
    JsonFile,
    ProblemName,
    Seed,
    expand_wildcards,
    prepare_outputs,
)
from harness.dataset.paths import validate_output
from harness.formatting import format_count, format_table, print_lines
from harness.options import DEFAULT_DATASET, LearningMethod
from specs.atomic_write import find_standard_stream, write_atomically
from specs.errors import UsageError

if TYPE_CHECKING:
    from harness.dataset.records import Header
    from harness.dataset.store import Dataset

app = Typer(help="List, export, import, pack, merge and prune.", no_args_is_help=True)
OutputFile = Annotated[Path, Option("--output", metavar="FILE")]
RunId = Annotated[
    str | None, Option("--run", metavar="ID", help="A unique prefix. Default: the newest search.")
]


def open_monitor(
    dataset: DatasetPath,
    screenshot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Save the window and exit.")
    ] = None,
    run: RunId = None,
) -> None:
    """Open the desktop window on a live or finished run."""
    from harness.views.launcher import show_window

    if screenshot:
        _prepare_output(screenshot, dataset)
    raise Exit(show_window(dataset, screenshot, run_id=run))


def create_report(dataset: DatasetPath, output: OutputFile, run: RunId = None) -> None:
    """Write one self-contained HTML page about a run."""
    from harness.views.report import write_report

    _prepare_output(output, dataset)
    corruption_messages = write_report(dataset, output, run)
    _print_status(output, f"Wrote {output}", *corruption_messages)


def compare_two_runs(
    dataset: DatasetPath,
    runs: Annotated[
        list[str] | None,
        Option("--run", metavar="ID", help="Old, then new. Default: the newest two."),
    ] = None,
    json: JsonFile = None,
) -> None:
    """Show what changed between two runs, and each requirement's results on the same inputs."""
    from harness.views.catalog import Catalog
    from harness.views.comparison import compare_runs, select_run_ids

    opened_dataset = _open_dataset(dataset)
    if json:
        _prepare_output(json, dataset)
    comparison = compare_runs(Catalog(opened_dataset), *select_run_ids(opened_dataset, runs or []))
    lines = comparison.format_text(), *opened_dataset.corruption_messages
    if json:
        write_atomically(json, comparison.to_json().encode())
        _print_status(json, *lines)
    else:
        print_lines(*lines)


def print_automaton(
    paths: Annotated[
        list[Path], Argument(metavar="DATASET | LOG.csv...", callback=expand_wildcards)
    ],
    input_names: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME", help="A column of the logs. The others are outputs."),
    ] = None,
    predict: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Inputs under which to predict the outputs.")
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE.csv", help="The prediction.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="In a dataset. Default: that of the newest record.")
    ] = None,
    method: Annotated[LearningMethod, Option()] = "nha",
    seed: Seed = 0,
) -> None:
    """Learn an automaton from a dataset or from logs alone, and print it."""
    from h5py import is_hdf5

    from harness.analysis.log_import import learn_automaton
    from harness.analysis.log_learning import learn_from_logs, predict_outputs
    from specs.io.tables import write_table

    if (predict is None) != (output is None):
        raise UsageError("--predict and --output go together. Give both, or neither.")
    if predict and not predict.exists():
        raise UsageError(f"--predict {predict}: there is no such file. Check the path.")
    prepare_outputs(output, inputs=[*paths, predict])
    messages: list[str] = []
    if len(paths) == 1 and (
        paths[0].is_dir() or is_hdf5(paths[0]) or not (paths[0].exists() or input_names)
    ):
        if input_names:
            raise UsageError(f"{paths[0]} is a dataset, which names its inputs. Remove --input.")
        opened_dataset = _open_dataset(paths[0])
        automaton = learn_automaton(opened_dataset, model, method, seed)
        messages += opened_dataset.corruption_messages
    elif model:
        raise UsageError("--model selects a model in a dataset. Remove it to learn from logs.")
    else:
        automaton = learn_from_logs(paths, input_names or [], method, seed)
    if predict and output:
        write_table(output, predict_outputs(automaton, predict))
        _print_status(output, str(automaton), f"Wrote {output}", *messages)
    else:
        print_lines(automaton, *messages)


@app.command("list")
def list_records(
    dataset: DatasetPath = DEFAULT_DATASET,
    records: Annotated[bool, Option("--records", help="Also one line for each record.")] = False,
) -> None:
    """Summarise the models, runs and records."""
    from harness.dataset.runs import Run
    from harness.views.run_list import RUN_COLUMNS, summarize_run

    opened_dataset = _open_dataset(dataset)
    opened_dataset.verify_modified_records()
    headers = [
        header
        for header in opened_dataset.read_headers()
        if header.id not in opened_dataset.corrupt_records
    ]
    counts_by_model: dict[tuple[str, str], Counter[str]] = {}
    for header in headers:
        counts_by_model.setdefault((header.model.name, header.model.hash), Counter())[
            _classify_record(header)
        ] += 1
    rows = [
        (name, hash[:12] or "-", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
        for (name, hash), counts in counts_by_model.items()
    ]
    print_lines(f"{dataset}: {format_count(len(headers), 'record')}", "")
    print_lines(format_table(["model", "version", "records"], rows), "")
    print_lines(
        format_table(
            RUN_COLUMNS,
            [summarize_run(Run(opened_dataset, id)) for id in opened_dataset.list_run_ids()],
        )
    )
    if records:
        print_lines("", _format_record_table(headers))
    print_lines(*opened_dataset.corruption_messages)


@app.command("export")
def export_record(
    dataset: DatasetPath,
    record: Annotated[str, Argument(help="An id from `dataset list --records`.")],
    output: OutputFile,
) -> None:
    """Write one record's trace as a .csv, .csv.gz or .mat file."""
    from specs.io.tables import write_table

    opened_dataset = _open_dataset(dataset)
    _prepare_output(output, dataset)
    stored_record = opened_dataset.read_record(opened_dataset.find_record_id(record))
    if (trace := stored_record.get_evaluation_trace(with_events=False)) is None:
        raise UsageError(f"{record} failed before its first sample. Choose another record.")
    write_table(output, trace)
    _print_status(output, f"Wrote {output}")


@app.command("import")
def import_logs(
    problem: ProblemName,
    logs: Annotated[list[Path], Argument(metavar="LOG...", callback=expand_wildcards)],
    dataset: DatasetOption = DEFAULT_DATASET,
) -> None:
    """Add logs of the problem's plant as training data. They never give verdicts."""
    from harness import Problem
    from harness.analysis.log_import import import_logs

    added_count = import_logs(Problem.load(problem), logs, dataset)
    print_lines(f"Imported {format_count(added_count, 'new log')} into {dataset}")


@app.command("pack")
def pack_dataset(dataset: DatasetPath, output: OutputFile) -> None:
    """Write everything into one standalone .h5 file, or add it to an existing one."""
    _pack_datasets([dataset], output)


@app.command("merge")
def merge_datasets(
    sources: Annotated[list[Path], Argument(metavar="DATASET...", callback=expand_wildcards)],
    into: Annotated[Path, Option(metavar="DATASET", help="Created if it does not exist.")],
) -> None:
    """Add the records and runs of some datasets to another."""
    from harness.dataset import maintenance
    from harness.dataset.store import DirectoryDataset, resolve_index_path

    into = resolve_index_path(into)
    if into.is_file() or (into.suffix == ".h5" and not into.exists()):
        # The target keeps its content, so naming it as a source too changes nothing.
        _pack_datasets([path for path in sources if path.resolve() != into.resolve()], into)
        return
    source_datasets = [_open_dataset(path) for path in sources]
    validate_output(into, *(source.path for source in source_datasets))
    transfer = maintenance.merge(source_datasets, DirectoryDataset.create(into))
    summary = f"Added {format_count(transfer.record_count, 'record')} to {into}"
    print_lines(summary, *transfer.corruption_messages)


@app.command("prune")
def prune_dataset(
    dataset: DatasetPath = DEFAULT_DATASET,
    include_current: Annotated[
        bool, Option("--all", help="Also simulations of the models in use.")
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Delete. Without it, only show.")] = False,
) -> None:
    """Delete simulations of superseded models. Keeps counterexamples, failures and imports."""
    from harness.dataset import maintenance, retention

    opened_dataset = _open_dataset(dataset)
    headers = (maintenance.prune if yes else retention.find_prunable_headers)(
        opened_dataset, include_current
    )
    if headers:
        print_lines(_format_record_table(headers))
    count = format_count(len(headers), "record")
    hint = " Add --yes to do so." if headers else ""
    print_lines(f"Deleted {count}." if yes else f"Would delete {count}.{hint}")
    print_lines(*opened_dataset.corruption_messages)


def _open_dataset(path: Path) -> Dataset:
    from harness.dataset.store import Dataset

    return Dataset.open(path)


def _prepare_output(output: Path, *datasets: Path, is_archive: bool = False) -> None:
    from harness.dataset.store import resolve_index_path

    inputs = [resolve_index_path(path) for path in datasets]
    prepare_outputs(output, inputs=inputs, is_archive=is_archive)


def _print_status(output: Path, *lines: str) -> None:
    """Print ``lines``, to stderr if they would otherwise be appended to ``output``."""
    with redirect_stdout(sys.stderr if find_standard_stream(output) == 1 else sys.stdout):
        print_lines(*lines)


def _pack_datasets(paths: list[Path], output: Path) -> None:
    from harness.dataset import maintenance

    sources = [_open_dataset(path) for path in paths]
    _prepare_output(output, *paths, is_archive=True)
    transfer = maintenance.pack(sources, output)
    summary = f"Packed {format_count(transfer.record_count, 'record')} into {output}"
    _print_status(output, summary, *transfer.corruption_messages)


def _classify_record(header: Header) -> str:
    if header.source == "import":
        return "imported"
    return "replayed" if header.confirms else header.status


def _format_record_table(headers: list[Header]) -> str:
    rows = [
        (h.id, h.model.name, h.model.hash[:12], _classify_record(h), h.message[:60])
        for h in headers
    ]
    return format_table(["record", "model", "version", "status", "message"], rows)
