"""Reads a worksheet through python-calamine, with the header and time rules of CSV."""

import csv
import logging
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from io import StringIO
from operator import itemgetter
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError
from specs.io.csv_reader import MAX_PREAMBLE_LINES, CsvReader, MissingHeaderError
from specs.io.encoding import require_size_limit
from specs.io.reader import import_extra, translate_parser_errors
from specs.trace import Floats

FORMAT_NAME = "Excel"
HEAD_ROW_COUNT = 1000
logger = logging.getLogger(__name__)


class WorksheetReader(CsvReader):
    """Each row of the sheet is one line of CSV text.

    Formatting numbers is slow, so the rows after the first HEAD_ROW_COUNT become text only if
    a requested cell among them is no number, or to locate an error.
    """

    def __init__(self, path: Path, sheet: Any) -> None:
        self.path, self._sheet_name = path, sheet.name
        self._cells: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        self._tail_rows = self._cells[HEAD_ROW_COUNT:]
        self._tail_columns: dict[int, Floats] = {}
        if self._tail_rows:
            with suppress(UsageError):
                super().__init__(path, _format_rows(self._cells[:HEAD_ROW_COUNT]))
                if (
                    len(self._rows) > MAX_PREAMBLE_LINES  # The tail has no header candidate.
                    and (self._delimiter, len(self.columns)) == (",", len(self._cells[0]))
                    and not self._timestamp_indices
                ):
                    return
        self._format_all_rows()

    def read_columns(self, indices: Mapping[str, int]) -> dict[str, Floats]:
        for index in {self._time_index, *indices.values()}:
            cells = [*map(itemgetter(index), self._tail_rows)]
            if not {*map(type, cells)} <= {float, int, bool}:
                self._format_all_rows()
                break
            self._tail_columns[index] = np.array(cells, float)
        return super().read_columns(indices)

    def raise_row_error(self, row: int, message: str) -> NoReturn:
        if self._tail_rows:
            self._format_all_rows()
        super().raise_row_error(row, message)

    def _format_all_rows(self) -> None:
        self._tail_rows = []
        super().__init__(self.path, _format_rows(self._cells))

    def _parse_columns(
        self, rows: list[str], columns: set[int], parse_cell: Callable[[str], float] | None
    ) -> NDArray[Any]:
        head = super()._parse_columns(rows, columns, parse_cell)
        if not self._tail_rows:
            return head
        table = np.zeros(len(head) + len(self._tail_rows), head.dtype)
        table[: len(head)] = head
        for index in columns:
            table[f"f{index}"][len(head) :] = self._tail_columns[index]
        return table

    def get_missing_column_hint(self) -> str:
        return f"Only the sheet {self._sheet_name!r} is read."

    def _format_location(self, line_number: int) -> str:
        return f"{self.path}, sheet {self._sheet_name!r}, row {line_number}"


def open_workbook(path: Path) -> WorksheetReader:
    """Read the first visible sheet that has a time column."""
    calamine = import_extra("python_calamine", "excel", path)
    with translate_parser_errors(path, FORMAT_NAME):
        require_size_limit(path, path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_size_limit(path, sum(entry.file_size for entry in archive.infolist()))
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            names = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            for name in names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                try:
                    reader = WorksheetReader(path, sheet)
                except MissingHeaderError:
                    continue
                if name != names[-1]:
                    logger.warning("%s has several sheets. Only %r is read.", path, name)
                return reader
    raise UsageError(
        f"{path}: no sheet has a column named time within its first {MAX_PREAMBLE_LINES} rows. "
        "Add a header such as time, x, y."
    )


def _format_rows(rows: Iterable[Sequence[Any]]) -> str:
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [cell if type(cell) is float else _format_cell(cell) for cell in row] for row in rows
    )
    return text.getvalue()


def _format_cell(cell: Any) -> str:
    return " ".join(str(cell.total_seconds() if isinstance(cell, timedelta) else cell).split())
