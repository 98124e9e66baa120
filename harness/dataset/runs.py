"""A run's directory: one process writes it, and any number read it or request a pause or stop."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from filelock import FileLock, Timeout
from numpy.typing import NDArray

from harness.dataset.journal import Entry, Progress, RequirementResult, RunState, Started, Unstored
from harness.dataset.journal_lines import decode_line, encode_line
from harness.dataset.paths import JOURNAL, generate_id, get_member_path
from harness.dataset.records import build_file_image, write_arrays
from specs.atomic_write import write_atomically
from specs.errors import UsageError

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton

type Request = Literal["pause", "resume", "stop"]
type Listener = Callable[[Entry, RunState], None]

PROGRESS_INTERVAL = 0.05
"""The minimum seconds between two ``Progress`` entries of one curve."""
UNSTORED_INTERVAL = 0.5
"""Within these seconds of the last line, an ``Unstored`` entry is not written at once."""
MAX_LISTED_LINES = 10
UNKNOWN = "unknown"
"""The placeholder for each string field of a corrupt ``Started`` entry."""


def get_automaton_path(run_directory: Path, number: int) -> Path:
    """Return the HDF5 file of the automaton that a run saved under ``number``."""
    return run_directory / "automata" / f"{number}.h5"


def lock_dataset(directory: Path) -> FileLock:
    """Return the lock that a merge or a prune holds throughout, and a run while it starts."""
    # On Windows, a file that another process is deleting may resolve to a path outside directory.
    return FileLock(get_member_path(directory, ".lock"), preserve_lock_file=True)


class RunStorage(Protocol):
    """What a ``Run`` needs of its dataset."""

    path: Path
    corrupt_run_files: dict[str, str]

    def read_journal(self, run: str, offset: int = 0) -> bytes: ...

    def read_automaton_arrays(self, run: str, number: int) -> dict[str, NDArray[Any]]: ...


class Run[Storage: RunStorage = RunStorage]:
    """Reads a live or finished run. ``state`` holds all that ``refresh`` has read."""

    def __init__(self, dataset: Storage, id: str) -> None:
        self.dataset = dataset
        self.id = id
        self.state = RunState()
        self._directory = dataset.path / "runs" / id
        self._offset = self._line_count = 0
        self._corrupt_lines: list[int] = []
        """Line numbers, up to one more than MAX_LISTED_LINES."""
        self._is_recovered = False
        """Whether the results already account for the corrupt lines since the last entry."""
        self.refresh()

    def refresh(self) -> list[Entry]:
        """Read the entries written since the last call, and return them."""
        was_live = self.live  # Only a live run may be in the middle of a line.
        entries, is_truncated = [], False
        for line in BytesIO(self.dataset.read_journal(self.id, self._offset)):
            if is_truncated := not line.endswith(b"\n"):
                break
            self._offset += len(line)
            self._line_count += 1
            if (entry := decode_line(line)) is not None and self._apply_entry(entry):
                entries.append(entry)
            elif not line.isspace():
                if len(self._corrupt_lines) <= MAX_LISTED_LINES:
                    self._corrupt_lines.append(self._line_count)
                self._recover_results()
        line_numbers = self._corrupt_lines
        if (is_truncated or not self._offset) and not was_live:
            line_numbers = [*line_numbers, self._line_count + 1]
            self._recover_results()
        if line_numbers:
            self._report_corruption(line_numbers)
        return entries

    @property
    def corruption(self) -> str | None:
        """A message that names the corrupt lines of the journal, if there are any."""
        return self.dataset.corrupt_run_files.get(f"runs/{self.id}/journal")

    @property
    def live(self) -> bool:
        """Whether a writer holds the run's lock. A killed run is neither live nor finished."""
        if self.state.finished or not (self._directory / "lock").is_file():
            return False
        try:
            with FileLock(get_member_path(self.dataset.path, f"runs/{self.id}/lock"), timeout=0):
                return False
        except Timeout:
            return True
        except OSError, UsageError:  # A read-only directory, or an invalid lock file.
            return False

    def request(self, action: Request) -> None:
        """Ask a live run to pause, resume or stop."""
        if not self.live:
            return
        if action == "resume":
            (self._directory / "pause").unlink(missing_ok=True)
        else:
            get_member_path(self.dataset.path, f"runs/{self.id}/{action}").touch()

    def automaton(self, number: int) -> Automaton:
        """Load the automaton saved under ``number``. May raise CorruptRecordError."""
        from surrogates.automaton.automaton import Automaton

        return Automaton.from_arrays(self.dataset.read_automaton_arrays(self.id, number))

    def _apply_entry(self, entry: Entry) -> bool:
        """Apply ``entry`` to the state, unless it contradicts the first entry."""
        if isinstance(entry, RequirementResult):
            started = self.state.started
            if started and started.method == UNKNOWN:
                started.requirements.setdefault(entry.name, UNKNOWN)
            if not started or entry.name not in started.requirements:
                return False
        self.state.apply_entry(entry)
        self._is_recovered = False
        return True

    def _recover_results(self) -> None:
        """Account for a corrupt line, which may have held any unresolved requirement's verdict.

        A confirmation's entry also records a violation. Every other requirement is inconclusive
        until its next entry, and a run writes one for each before it ends.
        """
        state = self.state
        if self._is_recovered or state.finished:
            return
        self._is_recovered = True
        if state.started is None:
            texts = dict.fromkeys(["problem", "model", "model_hash", "method", "observe"], UNKNOWN)
            fields = {"stop_time": 0, "seed": 0, "budget": 0, "inputs": [], "outputs": []}
            state.apply_entry(Started.model_validate(texts | fields | {"requirements": {}}))
        replays = [e for e in state.simulated if e.purpose in ("confirmation", "refutation")]
        for name, requirement_result in state.standings.items():
            if requirement_result.verdict == "falsified":
                continue
            if replay := next((entry for entry in replays if name in entry.violated), None):
                state.standings[name] = RequirementResult(
                    name=name,
                    verdict="falsified",
                    robustness=replay.robustness.get(name),
                    margin=replay.margins.get(name),
                    time_margin=replay.time_margins.get(name),
                    simulations=replay.number,
                    record=replay.record,
                )
            else:
                requirement_result.verdict = "inconclusive"
                requirement_result.explanation = (
                    "A corrupt line of the journal may have held its verdict."
                )

    def _report_corruption(self, line_numbers: list[int]) -> None:
        listed = ", ".join(map(str, line_numbers[:MAX_LISTED_LINES]))
        suffix = " and others" if len(line_numbers) > MAX_LISTED_LINES else ""
        self.dataset.corrupt_run_files.setdefault(
            f"runs/{self.id}/journal",
            f"{self.dataset.path}: the journal of run {self.id} is corrupt in line {listed}"
            f"{suffix}. Merge a backup into the dataset to restore it.",
        )


class RunWriter:
    """Writes the journal of a new run, and holds the lock that marks the run as live."""

    def __init__(self, dataset: Path, listener: Listener | None = None) -> None:
        self.id = generate_id()
        self.directory = dataset / "runs" / self.id
        self.state = RunState()
        self._listener = listener
        self._start_time = time.monotonic()
        self._last_progress: dict[str, Progress] = {}
        self._last_line_time = 0.0
        self._deferred: Unstored | None = None
        with lock_dataset(dataset), ExitStack() as stack:
            (self.directory / "automata").mkdir(parents=True)
            stack.enter_context(FileLock(self.directory / "lock"))
            self._journal = stack.enter_context((self.directory / JOURNAL).open("ab"))
            self._exit_stack = stack.pop_all()

    @property
    def seconds(self) -> float:
        """Wall-clock seconds since the run started."""
        return time.monotonic() - self._start_time

    def write(self, entry: Entry) -> None:
        """Timestamp ``entry``, apply it to ``state``, append it and call the listener.

        A ``Progress`` entry within ``PROGRESS_INTERVAL`` of the previous one is dropped. An
        ``Unstored`` entry may be deferred until the next line, and replaced by a later one.
        """
        entry.at = round(self.seconds, 4)
        if isinstance(entry, Progress):
            last = self._last_progress.get(entry.kind)
            if last and entry.step > last.step and entry.at - last.at < PROGRESS_INTERVAL:
                return
            self._last_progress[entry.kind] = entry
        self.state.apply_entry(entry)
        lines: list[Entry] = [entry]
        if isinstance(entry, Unstored) and entry.at - self._last_line_time < UNSTORED_INTERVAL:
            self._deferred = entry
            return
        if self._deferred and not isinstance(entry, Unstored):
            lines.insert(0, self._deferred)
        self._deferred, self._last_line_time = None, entry.at
        try:
            self._journal.write(b"".join(map(encode_line, lines)))
            self._journal.flush()
        except OSError as error:
            error.filename = self._journal.name
            raise
        if self._listener:
            self._listener(entry, self.state)

    def save_automaton(self, number: int, arrays: Mapping[str, NDArray[Any]], text: str) -> None:
        """Store an automaton's ``arrays`` as HDF5, and its description ``text`` beside them."""
        path = get_automaton_path(self.directory, number)
        write_atomically(path, build_file_image(lambda file: write_arrays(file, arrays)))
        write_atomically(path.with_suffix(".txt"), text.encode())

    def is_requested(self, action: Literal["pause", "stop"]) -> bool:
        """Whether a reader has requested ``action`` through ``Run.request``."""
        return (self.directory / action).exists()

    def close(self) -> None:
        with suppress(OSError):  # On a full disk the journal's last line stays unwritten.
            self._exit_stack.close()
