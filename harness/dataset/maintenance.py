"""Packing, merging and pruning datasets. Each holds a lock on its target."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
from filelock import FileLock
from numpy.typing import NDArray

from harness.dataset import records
from harness.dataset.hdf5 import HDF5_ERRORS, write_hdf5, write_text
from harness.dataset.journal import Learned
from harness.dataset.journal_lines import decode_line, has_checksums, is_intact, merge_journals
from harness.dataset.paths import JOURNAL, get_member_path, validate_id, write_member
from harness.dataset.records import Header, Record
from harness.dataset.retention import find_prunable_headers
from harness.dataset.runs import Run, lock_dataset
from harness.dataset.store import CorruptRecordError, Dataset, DirectoryDataset, PackedDataset
from specs.atomic_write import replace_file, retry_while_open
from specs.errors import UsageError


@dataclass(frozen=True)
class TransferResult:
    """The result of a pack or a merge."""

    record_count: int
    """For a pack, the records in the archive. For a merge, those added or restored."""
    corruption_messages: list[str]
    """One message for each corrupt file found in the sources or in the target."""


def pack(sources: Sequence[Dataset], output: Path) -> TransferResult:
    """Add the intact records and the runs of ``sources`` to the archive ``output``, or create it.

    Raises UsageError if ``output`` is a file of another kind.
    """
    with _lock_archive(output) if output.is_file() or not output.exists() else nullcontext():
        exists = output.is_file() and output.stat().st_size > 0
        archive = PackedDataset(output) if exists else None
        return _write_archive(output, archive, sources)


def merge(sources: Sequence[Dataset], target: DirectoryDataset) -> TransferResult:
    """Copy the records, journal lines and automata that ``target`` lacks or has corrupt."""
    with lock_dataset(target.path):
        runs = _collect_runs(sources)  # First, so that a live run names no record that is missed.
        shared_ids = {id for source in sources for id in source.list_record_ids()}.intersection(
            target.list_record_ids()
        )
        added_count = 0
        for record in _read_records(
            sources, excluded_ids=set(filter(target.verify_record, shared_ids))
        ):
            target.add_record(record)
            added_count += 1
        target_run_ids = set(target.list_run_ids())
        for run in runs:
            _merge_run(run, target, exists=run.id in target_run_ids)
        target.write_index()
    # A record that no source could supply is reported as corrupt in the target too.
    for source in sources:
        for id, message in source.corrupt_records.items():
            if not target.get_record_path(id).exists():
                target.corrupt_records.setdefault(id, message)
    return TransferResult(added_count, _collect_messages([*sources, target]))


def prune(dataset: Dataset, include_current: bool = False) -> list[Header]:
    """Delete the records that ``find_prunable_headers`` selects, and return their headers."""
    if not isinstance(dataset, DirectoryDataset):
        with _lock_archive(dataset.path):
            archive = PackedDataset(dataset.path)  # It may have been replaced since it was opened.
            archive.corrupt_records, archive.corrupt_run_files = (
                dataset.corrupt_records,
                dataset.corrupt_run_files,
            )
            if headers := find_prunable_headers(archive, include_current):
                _write_archive(
                    archive.path, archive, [], excluded_ids={header.id for header in headers}
                )
            return headers
    with lock_dataset(dataset.path):
        if any(Run(dataset, id).live for id in dataset.list_run_ids()):
            raise UsageError(f"{dataset.path}: a run is using it. Prune when that has ended.")
        headers = find_prunable_headers(dataset, include_current)
        for header in headers:
            retry_while_open(dataset.get_record_path(header.id).unlink)
        dataset.write_index()
        return headers


def open_writable_dataset(path: Path) -> DirectoryDataset:
    """Open or create the dataset at ``path``. An archive is unpacked into a sibling directory."""
    source = Dataset.open(path) if path.is_file() else None
    target = DirectoryDataset.create(get_writable_path(path))
    if source is not None and source.path != target.path:
        merge([source], target)
    return target


def get_writable_path(path: Path) -> Path:
    """Return the directory of the dataset that ``open_writable_dataset`` gives."""
    if not path.is_file():
        return path
    source = Dataset.open(path)
    return source.path if source.path.is_dir() else path.with_name(f"{path.stem}-unpacked")


@dataclass(frozen=True)
class _RunCopies:
    """The ``datasets`` that hold a copy of one run, and the merged journal of those copies."""

    id: str
    datasets: list[Dataset]
    journal: bytes

    def read_automata(self) -> Iterator[tuple[int, dict[str, NDArray[Any]]]]:
        entries = map(decode_line, BytesIO(self.journal))
        for number in {entry.number for entry in entries if isinstance(entry, Learned)}:
            for dataset in self.datasets:
                with suppress(CorruptRecordError):
                    yield number, dataset.read_automaton_arrays(self.id, number)
                    break


def _collect_runs(datasets: Sequence[Dataset]) -> list[_RunCopies]:
    datasets_by_run_id: dict[str, list[Dataset]] = {}
    for dataset in datasets:
        for id in dataset.list_run_ids():
            Run(dataset, id)  # Records corrupt lines and an invalid id in `corrupt_run_files`.
            with suppress(ValueError):
                datasets_by_run_id.setdefault(validate_id(id), []).append(dataset)
    return [
        _RunCopies(id, copies, merge_journals([dataset.read_journal(id) for dataset in copies]))
        for id, copies in datasets_by_run_id.items()
    ]


def _read_records(sources: Sequence[Dataset], excluded_ids: Collection[str]) -> Iterator[Record]:
    """Yield the first intact copy of each record."""
    seen_ids = set(excluded_ids)
    for source in sources:
        for id in source.list_record_ids():
            if id not in seen_ids:
                with suppress(CorruptRecordError):
                    record = source.read_record(id)
                    seen_ids.add(id)
                    yield record


def _collect_messages(datasets: Sequence[Dataset]) -> list[str]:
    return list(dict.fromkeys(text for dataset in datasets for text in dataset.corruption_messages))


def _merge_run(run: _RunCopies, target: DirectoryDataset, exists: bool) -> None:
    if exists and Run(target, run.id).live:
        return  # Its writer would keep appending to the replaced file.
    directory = f"runs/{run.id}"
    get_member_path(target.path, f"{directory}/automata").mkdir(parents=True, exist_ok=True)
    for number, arrays in run.read_automata():
        name = f"{directory}/automata/{number}"
        try:
            target.read_automaton_arrays(run.id, number)
        except CorruptRecordError:
            image = records.build_file_image(partial(records.write_arrays, arrays=arrays))
            write_member(target.path, f"{name}.h5", image)
            del target.corrupt_run_files[name]
    stored = [target.read_journal(run.id)] if exists else []
    if [journal := merge_journals([*stored, run.journal])] != stored:
        write_member(target.path, f"{directory}/{JOURNAL}", journal)
        target.corrupt_run_files.pop(f"{directory}/journal", None)
        if exists:
            Run(target, run.id)  # Records the lines that are still corrupt.


def _lock_archive(path: Path) -> FileLock:
    path = path.resolve()
    return FileLock(path.with_name(f".{path.name}.lock"))


def _write_archive(
    path: Path,
    archive: PackedDataset | None,
    sources: Sequence[Dataset],
    excluded_ids: Collection[str] = (),
) -> TransferResult:
    """Replace ``archive``, the present file at ``path``, by its union with ``sources``."""
    datasets = [*sources] if archive is None else [archive, *sources]
    if archive is not None and "runs" in archive.corrupt_run_files:
        raise UsageError(f"{path}: its list of runs is corrupt. Merge it into a new dataset.")
    record_count = 0

    def fill_archive(file: h5py.Group) -> Iterator[None]:
        nonlocal record_count
        simulations, runs = file.create_group("simulations"), file.create_group("runs")
        for run in _collect_runs(datasets):
            _pack_run(run, runs.create_group(run.id), archive)
            yield
        for record in _read_records(datasets, excluded_ids):
            group = simulations.create_group(record.header.id)
            group.attrs["format_version"] = records.FORMAT_VERSION
            records.write_record(group, record)
            record_count += 1
            yield
        if archive is not None:
            _keep_corrupt_records(archive, simulations)

    with replace_file(path) as temporary:
        write_hdf5(temporary, fill_archive)
    return TransferResult(record_count, _collect_messages(datasets))


def _pack_run(run: _RunCopies, group: h5py.Group, archive: PackedDataset | None) -> None:
    """Write ``run`` to ``group``, and withdraw the messages of ``archive`` on what is restored."""
    # A chunk's checksum would make one corrupt byte cost all lines of the chunk.
    write_text(group, "journal", run.journal, checksum=not has_checksums(run.journal))
    intact_names = ["journal"] if is_intact(run.journal) else []
    for number, arrays in run.read_automata():
        intact_names.append(f"automata/{number}")
        records.write_arrays(group.create_group(intact_names[-1]), arrays)
    if archive is not None:
        for name in intact_names:
            archive.corrupt_run_files.pop(f"runs/{run.id}/{name}", None)


def _keep_corrupt_records(archive: PackedDataset, simulations: h5py.Group) -> None:
    """Copy the corrupt records that no source restored, or an empty group if copying fails."""
    for id in list(archive.corrupt_records):
        with suppress(ValueError):
            if validate_id(id) in simulations:
                del archive.corrupt_records[id]
                continue
            with suppress(*HDF5_ERRORS), archive.open_group(f"simulations/{id}") as group:
                simulations.copy(group, id)
            if id not in simulations:
                simulations.create_group(id)
