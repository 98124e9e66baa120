"""The two forms of a dataset, a writable directory and a packed file, with one read interface."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from harness.dataset import index, records
from harness.dataset.hdf5 import HDF5_ERRORS, NewerFormatError, open_hdf5, read_text
from harness.dataset.journal import Settings, Started
from harness.dataset.journal_lines import MAX_JOURNAL_BYTES, decode_line
from harness.dataset.paths import INDEX, JOURNAL, get_member_path, validate_id, write_member
from harness.dataset.records import Header, Record
from harness.dataset.runs import Run
from harness.formatting import format_count, format_html_table
from specs.errors import UsageError

if TYPE_CHECKING:
    from pandas import DataFrame

    from harness.dataset.data_frame import RequirementSource

MIN_INDEXED_READ_COUNT = 50
"""Fewer headers are read from their own files, since the index is read as a whole."""


class CorruptRecordError(UsageError):
    """A record, a journal or an automaton cannot be read. Its file is not deleted."""


class Dataset(ABC):
    """Reads records and runs. Keeps no file open between calls, so it never blocks a writer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.corrupt_records: dict[str, str] = {}
        """A message for each record that could not be read so far, by its id."""
        self.corrupt_run_files: dict[str, str] = {}
        """The same for journals and automata, by their names: ``runs/ID/journal``, for example."""
        self._parameter_defaults: dict[str | None, dict[str, float]] = {None: {}}

    @staticmethod
    def open(path: Path | str) -> Dataset:
        """Open a directory, its index file or a packed file. Raises UsageError for any other."""
        path = resolve_index_path(Path(path))
        if path.is_file():
            return PackedDataset(path)
        if not (path / "simulations").is_dir():
            raise UsageError(f"{path}: no dataset here. Give the directory that `run` wrote.")
        return DirectoryDataset(path)

    @abstractmethod
    def list_record_ids(self) -> list[str]:
        """Return the ids of all records, oldest first."""

    @abstractmethod
    def list_run_ids(self) -> list[str]:
        """Return the ids of all runs, oldest first."""

    @abstractmethod
    def open_group(self, name: str) -> AbstractContextManager[h5py.Group]:
        """Open the group ``simulations/ID`` or ``runs/ID/automata/NUMBER`` for reading."""

    @abstractmethod
    def _open_journal(self, run: str, offset: int) -> BinaryIO: ...

    @property
    def corruption_messages(self) -> list[str]:
        """One message for each record, journal and automaton found corrupt so far."""
        return [*self.corrupt_records.values(), *self.corrupt_run_files.values()]

    def run(self, id: str | None = None) -> Run[Dataset] | None:
        """Return the run with ``id``, by default the newest, or None if the dataset has no run."""
        if id is not None:
            return Run(self, self.find_run_id(id))
        return Run(self, run_ids[-1]) if (run_ids := self.list_run_ids()) else None

    def find_run_id(self, text: str) -> str:
        """Return the only run id that begins with, or else holds, ``text``. Raises UsageError."""
        if text in (run_ids := self.list_run_ids()):
            return text
        matches = [id for id in run_ids if id.startswith(text)]
        matches = matches or [id for id in run_ids if text in id]
        if len(matches) != 1:
            cause = f"{len(matches)} runs match {text!r}" if matches else f"no run {text}"
            raise UsageError(f"{self.path}: {cause}. `fmu-falsify dataset list` shows their ids.")
        return matches[0]

    def find_record_id(self, substring: str) -> str:
        """Return the only record id that contains ``substring``, or raise UsageError."""
        matches = [id for id in self.list_record_ids() if substring in id]
        if len(matches) != 1:
            raise UsageError(
                f"{self.path}: {len(matches)} records match {substring!r}. "
                "`fmu-falsify dataset list --records` shows their ids."
            )
        return matches[0]

    def read_record(self, id: str, signals: Collection[str] | None = None) -> Record:
        """Read a record, or only ``signals`` of its trace. May raise CorruptRecordError."""
        return self._read_group(id, partial(_read_record, id=id, signals=signals))

    def read_headers(self, ids: Sequence[str] | None = None) -> Iterator[Header]:
        """Yield the headers of ``ids``, by default all and oldest first.

        An unreadable one is added to ``corrupt_records``.
        """
        has_few_ids = ids is not None and len(ids) < MIN_INDEXED_READ_COUNT
        indexed = {} if has_few_ids else self._read_indexed_headers()
        for id in self.list_record_ids() if ids is None else ids:
            if header := _parse_header(id, indexed.pop(id, "")):
                yield header
                continue
            with suppress(CorruptRecordError):
                yield self._read_group(id, partial(records.read_header, id=id))

    def verify_record(self, id: str) -> bool:
        """Read the complete record, and return whether it is intact."""
        try:
            self.read_record(id)
        except CorruptRecordError:
            return False
        return True

    def verify_modified_records(self, ids: Collection[str] | None = None) -> None:
        """Verify those of ``ids``, by default all, whose file changed after it was stored."""
        for id in self.find_modified_ids():
            if ids is None or id in ids:
                self.verify_record(id)

    def find_modified_ids(self) -> list[str]:
        """Return the ids of all records but those known to be unchanged since they were stored."""
        return self.list_record_ids()

    def __iter__(self) -> Iterator[Record]:
        for id in self.list_record_ids():
            with suppress(CorruptRecordError):
                yield self.read_record(id)

    def __len__(self) -> int:
        return len(self.list_record_ids())

    def __repr__(self) -> str:
        runs = format_count(len(self.list_run_ids()), "run")
        return f"<Dataset {str(self.path)!r}: {format_count(len(self), 'record')}, {runs}>"

    def _repr_html_(self) -> str:
        counts = Counter((h.model.name, h.model.hash[:12]) for h in self.read_headers())
        rows = [(*model, count) for model, count in counts.items()]
        return format_html_table(repr(self)[1:-1], ("model", "version", "records"), rows)

    def to_dataframe(self, problem: RequirementSource) -> DataFrame:
        """Return one row for each record, with the robustness of each requirement of ``problem``.

        It is NaN where a record is corrupt or lacks a signal. The column ``error`` says which.
        """
        from harness.dataset.data_frame import build_record_frame
        from harness.dataset.evaluation import RecordEvaluator

        values = {name: problem.get_start_value(name) for name in problem.constant_signals}
        parameters = {name: value for name, value in values.items() if value is not None}
        evaluator = RecordEvaluator(self, parameters, problem.simulation_config.hash)
        headers = dict.fromkeys(self.list_record_ids()) | {h.id: h for h in self.read_headers()}
        return build_record_frame(evaluator, headers, problem, self.corrupt_records)

    def read_journal(self, run: str, offset: int = 0) -> bytes:
        """Return the bytes from ``offset`` on. An unreadable journal is one corrupt line."""
        with suppress(CorruptRecordError), self._read_journal(run, offset) as file:
            return file.read()
        return b"\0\n"[offset:]

    def read_start_entry(self, run: str) -> Started | None:
        """Return the first entry of a run, or None if it is corrupt or not yet written."""
        with suppress(CorruptRecordError), self._read_journal(run, 0) as file:
            if isinstance(entry := decode_line(file.readline()), Started):
                return entry
        return None

    def read_parameter_defaults(self, run: str | None) -> dict[str, float]:
        """Return the parameter values that the model of ``run`` declared; none if unknown."""
        if run not in self._parameter_defaults:
            defaults: dict[str, float] = {}
            # A record may outlive its journal, which is then no corrupt file to report.
            with suppress(*HDF5_ERRORS), self._open_journal(validate_id(str(run)), 0) as file:
                for entry in map(decode_line, islice(file, 4)):  # Notices may come before it.
                    if isinstance(entry, Settings):
                        defaults = entry.parameters
            self._parameter_defaults[run] = defaults
        return self._parameter_defaults[run]

    def read_automaton_arrays(self, run: str, number: int) -> dict[str, NDArray[Any]]:
        """Return what ``Automaton.to_arrays`` gave. May raise CorruptRecordError."""
        name = f"runs/{run}/automata/{number}"
        with self._report_errors(self.corrupt_run_files, name, f"automaton {number} of run {run}"):
            validate_id(run)
            with self.open_group(name) as group:
                return records.read_arrays(group)

    def _read_indexed_headers(self) -> dict[str, str]:
        return {}

    def _read_group[T](self, id: str, read: Callable[[h5py.Group], T]) -> T:
        with (
            self._report_errors(self.corrupt_records, id, f"record {id}"),
            self.open_group(f"simulations/{validate_id(id)}") as group,
        ):
            return read(group)

    @contextmanager
    def _read_journal(self, run: str, offset: int) -> Iterator[BinaryIO]:
        name = f"runs/{run}/journal"
        with (
            self._report_errors(self.corrupt_run_files, name, f"journal of run {run}"),
            self._open_journal(validate_id(run), offset) as file,
        ):
            yield file

    @contextmanager
    def _report_errors(self, messages: dict[str, str], key: str, subject: str) -> Iterator[None]:
        """Convert a read error to CorruptRecordError, and store its text in ``messages[key]``."""
        try:
            yield
        except NewerFormatError:
            raise
        except (*HDF5_ERRORS, MemoryError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            if isinstance(error, FileNotFoundError):
                messages[key] = f"{self.path}: {subject} is missing. It may have been pruned."
            else:
                messages[key] = f"{self.path}: skipped the corrupt {subject} ({cause})."
            raise CorruptRecordError(messages[key]) from error


class DirectoryDataset(Dataset):
    """A writable dataset with one HDF5 file for each record. Processes may share it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._stamps: dict[str, str] = {}
        """The file stamp of each record added since the index was written, by id."""
        for name in ("simulations", "runs"):
            get_member_path(path, name)
        index.validate_index_format(path)

    @classmethod
    def create(cls, path: Path) -> DirectoryDataset:
        """Open the dataset at ``path``, creating its directory if necessary."""
        try:
            (path / "simulations").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"{path}: cannot create a dataset ({error.strerror}). Choose another directory."
            ) from error
        return cls(path)

    def get_record_path(self, id: str) -> Path:
        return self.path / "simulations" / f"{id}.h5"

    def add_record(self, record: Record) -> None:
        """Store ``record`` atomically, replacing any corrupt file with its id."""
        id = validate_id(record.header.id)
        image = records.build_file_image(lambda file: records.write_record(file, record))
        write_member(self.path, f"simulations/{id}.h5", image)
        self._stamps[id] = self._get_stamp(id)
        self.corrupt_records.pop(id, None)

    def list_record_ids(self) -> list[str]:
        names = os.listdir(self.path / "simulations")  # noqa: PTH208 - A Path each is slow.
        return sorted(name[:-3] for name in names if name.endswith(".h5") and name[0] != ".")

    def list_run_ids(self) -> list[str]:
        return sorted(file.parent.name for file in self.path.glob(f"runs/*/{JOURNAL}"))

    def find_modified_ids(self) -> list[str]:
        stamps = index.read_index(self.path, "stamps")
        return [id for id in self.list_record_ids() if stamps.get(id) != self._get_stamp(id)]

    @contextmanager
    def open_group(self, name: str) -> Iterator[h5py.Group]:
        with open_hdf5(get_member_path(self.path, f"{name}.h5")) as group:
            yield group

    def write_index(self) -> None:
        """Link to every record and copy its header. Nothing is lost if this fails."""
        with suppress(OSError):
            headers = {header.id: header.model_dump_json() for header in self.read_headers()}
            if self._stamps or not headers or headers != self._read_indexed_headers():
                stamps = index.read_index(self.path, "stamps") | self._stamps
                index.write_index(self.path, headers, stamps)
                self._stamps.clear()

    def _get_stamp(self, id: str) -> str:
        """Return a string that changes whenever the record's file is written to."""
        with suppress(OSError):
            status = self.get_record_path(id).stat()
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return ""

    def _open_journal(self, run: str, offset: int) -> BinaryIO:
        path = get_member_path(self.path, f"runs/{run}/{JOURNAL}")
        _validate_journal_size(path.stat().st_size)
        file = path.open("rb")
        file.seek(offset)
        return file

    def _read_indexed_headers(self) -> dict[str, str]:
        return index.read_index(self.path)


class PackedDataset(Dataset):
    """A read-only dataset in one HDF5 file, as ``maintenance.pack`` writes it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._run_ids: list[str] = []
        try:
            with open_hdf5(path) as file:
                self._ids = set(map(str, file["simulations"]))
                if "runs" not in file:
                    raise KeyError("runs")
        except NewerFormatError:
            raise
        except HDF5_ERRORS as error:
            raise UsageError(
                f"{path}: not a packed dataset, or a corrupt one. Give a dataset's directory, or "
                "a file from `fmu-falsify dataset pack`."
            ) from error
        with (
            suppress(CorruptRecordError),
            self._report_errors(self.corrupt_run_files, "runs", "list of runs"),
            self.open_group("runs") as runs,
        ):
            self._run_ids = sorted(map(str, runs))

    def list_record_ids(self) -> list[str]:
        return sorted(self._ids)

    def list_run_ids(self) -> list[str]:
        return self._run_ids

    @contextmanager
    def open_group(self, name: str) -> Iterator[h5py.Group]:
        with open_hdf5(self.path) as file:
            if name.startswith("simulations/") and name.partition("/")[2] not in self._ids:
                raise FileNotFoundError(name)
            yield file[name]

    def _open_journal(self, run: str, offset: int) -> BinaryIO:
        with self.open_group(f"runs/{run}") as group:
            array = group["journal"]
            _validate_journal_size(array.nbytes)
            return BytesIO(read_text(array, offset))


def resolve_index_path(path: Path) -> Path:
    """Return the dataset's directory if ``path`` is its index, and otherwise ``path``."""
    return path.parent if path.name == INDEX and (path.parent / "simulations").is_dir() else path


def read_record_file(path: Path) -> Record:
    """Read one record's file, which need not be in a dataset. May raise CorruptRecordError."""
    try:
        with open_hdf5(path) as file:
            return _read_record(file)
    except NewerFormatError:
        raise
    except (*HDF5_ERRORS, MemoryError) as error:
        raise CorruptRecordError(
            f"{path}: not a stored simulation. Give a file from a dataset's simulations directory."
        ) from error


def _read_record(
    group: h5py.Group, id: str | None = None, signals: Collection[str] | None = None
) -> Record:
    """Read a record, and raise ValueError unless its arrays agree with each other."""
    record = records.read_record(group, id, signals)
    if (trace := record.trace) is None:
        if record.header.signals:
            raise ValueError("its trace is missing")
        return record
    # Units and the signal names of events have no checksum. Invalid UTF-8 reads as surrogates.
    "".join(trace.units.values()).encode()
    tables = [(trace.time, trace.signals)]
    if events := trace.events:
        names = list(group["events"].attrs["names"])
        if len(set(names).intersection(record.header.signals)) < len(names):
            raise ValueError("its events name other signals than its header")
        tables += [(events.time, events.before), (events.time, events.after)]
    for time, columns in tables:
        if time.ndim != 1 or any(values.shape != time.shape for values in columns.values()):
            raise ValueError("its signals and its time axis differ in shape")
    if (np.diff(trace.time) < 0).any():
        raise ValueError("its time axis decreases")
    return record


def _parse_header(id: str, text: str) -> Header | None:
    with suppress(ValueError):
        if (header := Header.model_validate_json(text)).id == validate_id(id):
            return header
    return None


def _validate_journal_size(byte_count: int) -> None:
    if byte_count > MAX_JOURNAL_BYTES:
        raise ValueError(f"it has {byte_count:,} bytes, and the limit is {MAX_JOURNAL_BYTES:,}")
