"""The rows that a worker records, in memory shared with its parent so that they survive a crash.

A row consists of its kind, its time and the plan's columns. When the shared memory is full, the
worker appends the rows to an overflow file. The more events there are, the fewer internal columns
are kept.
"""

from pathlib import Path

import numpy as np

from fmus.internals.selection import MAX_EVENT_VALUES, compute_signal_limit
from specs.trace import Floats

SAMPLE, BEFORE_EVENT, AFTER_EVENT, BEFORE_STEP, AFTER_STEP = range(5)
"""The row kinds. An event originates in the model; a step is a discontinuity of an input only."""
KIND, TIME, VALUES = range(3)

PROGRESS, ROW_COUNT, EVENTS_LOST, IS_COMPLETE, ACTIVE_PART = range(5)
"""Header indices: simulated time, the number of shared rows in use, whether events were dropped,
whether the simulation reached its stop time, and in a system the number of the part that is
running or has failed (from 1, or 0 for none)."""
IS_READING_INTERNALS = 5
"""The header index of whether a call that reads internal signals is running or has failed."""
_SPILL_COUNT, _SPILLED_EVENT_ROW_COUNT, _HEADER_SIZE = range(6, 9)
_MAX_SHARED_VALUES = 2**22


class SampleBuffer:
    """Maps a file in ``directory``, creating it if needed. ``rows`` is [capacity, 2 + column].

    The last ``internal_count`` of the ``column_count`` columns are internal signals.
    """

    def __init__(
        self, directory: Path, sample_count: int, column_count: int, internal_count: int = 0
    ) -> None:
        width = VALUES + column_count
        self._required_width = width - internal_count
        capacity = max(min(2 * sample_count + 10_000, _MAX_SHARED_VALUES // width), 1)
        shared_path = directory / "samples"
        size = _HEADER_SIZE + capacity * width
        if not shared_path.exists():
            shared_path.write_bytes(bytes(8 * size))
        memory = np.asarray(np.memmap(shared_path, np.float64, "r+", shape=size))
        self.header: Floats = memory[:_HEADER_SIZE]
        self.rows: Floats = memory[_HEADER_SIZE:].reshape(capacity, width)
        self._overflow_path = directory / "overflow"

    def clear_rows(self) -> None:
        """Discard all rows and reset the header."""
        self.header[:] = 0
        self._overflow_path.unlink(missing_ok=True)

    def spill_rows(self) -> None:
        """Move the shared rows to the overflow file. Raises OSError if the disk is full."""
        rows, event_row_count = self._select_shared_rows()
        with self._overflow_path.open("ab") as file:
            file.write(np.array(rows.shape, np.int64).data)
            file.write(np.ascontiguousarray(rows).data)
        counts = 0, self.header[_SPILL_COUNT] + 1, event_row_count
        self.header[[ROW_COUNT, _SPILL_COUNT, _SPILLED_EVENT_ROW_COUNT]] = counts

    def _select_shared_rows(self) -> tuple[Floats, int]:
        """Return the shared rows with the columns to keep, and the total count of event rows."""
        rows = self.rows[: int(self.header[ROW_COUNT])]
        event_row_count = int(self.header[_SPILLED_EVENT_ROW_COUNT])
        event_row_count += int(np.count_nonzero(rows[:, KIND] != SAMPLE))
        width = self._required_width + compute_signal_limit(event_row_count, MAX_EVENT_VALUES)
        return rows[:, :width], event_row_count

    def append_rows(self, rows: Floats) -> None:
        """Append ``rows``, which is [row, 2 + column]."""
        for start in range(0, len(rows), len(self.rows)):
            if self.header[ROW_COUNT]:
                self.spill_rows()
            chunk = rows[start : start + len(self.rows)]
            self.rows[: len(chunk)] = chunk
            self.header[ROW_COUNT] = len(chunk)

    def read_rows(self) -> Floats:
        """Return all rows as [row, 2 + column], possibly without the last internal columns.

        The array is valid until the next simulation.
        """
        shared_rows, _ = self._select_shared_rows()
        if not self.header[_SPILL_COUNT]:
            return shared_rows
        chunks = []
        with self._overflow_path.open("rb") as file:
            for _ in range(int(self.header[_SPILL_COUNT])):
                shape = np.fromfile(file, np.int64, 2)
                chunk = np.fromfile(file, np.float64, shape.prod()).reshape(shape)
                chunks.append(np.ascontiguousarray(chunk[:, : shared_rows.shape[1]]))
        return np.concatenate([*chunks, shared_rows])

    def close(self) -> None:
        """Unmap the file. Windows cannot delete a mapped file."""
        self.header = self.rows = np.empty(0)
