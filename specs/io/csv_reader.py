"""Detects the header and dialect of a CSV file, and parses its numbers with numpy.loadtxt."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from specs.errors import UsageError
from specs.io.csv_header import (
    COMMENT_MARKERS,
    SECONDS_PER_UNIT,
    Column,
    find_time_columns,
    parse_header,
)
from specs.io.reader import TableReader, require_ascending_time
from specs.io.timestamps import (
    TimestampError,
    convert_to_seconds,
    has_date,
    is_absolute_time,
    is_timestamp,
    parse_timestamps,
)
from specs.trace import Floats

MAX_PREAMBLE_LINES = 200
_DELIMITERS = (",", ";", "\t", "|", None)  # None is any run of spaces.
_KEYWORD_VALUES = {
    "": math.nan,
    "na": math.nan,
    "n/a": math.nan,
    "#n/a": math.nan,
    "true": 1,
    "false": 0,
}
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?]|#+(?=[,;\t|]))")
_UNCLOSED_QUOTE = re.compile(r'''(?:[^"]|(?<=[^,;\t| ])"|"(?:[^"]|"")*+")*+"''')


class MissingHeaderError(UsageError):
    """No line names a time column."""


class _Header(NamedTuple):
    columns: list[Column]
    delimiter: str | None
    body_start: int
    """The index of the first line after the names and their units."""
    score: tuple[bool, ...]


class CsvReader(TableReader):
    """A table's ``columns``, of which the time column is named ``time``, and its unparsed rows."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._lines = text.splitlines(keepends=True)
        if '"' in text:
            self._join_quoted_lines()
        self.columns, self._delimiter, self._body_start, _ = self._find_header()
        (self._time_index, self._time_unit), *other_time_columns = find_time_columns(self.columns)
        if other_time_columns:
            names = (
                self.columns[index].name for index in (self._time_index, other_time_columns[0][0])
            )
            raise UsageError(
                f"{path}: the columns {' and '.join(map(repr, names))} may both be the time. "
                "Rename one."
            )
        self._is_date_column = _is_date_name(self.columns[self._time_index].name)
        self.columns[self._time_index] = Column("time")
        self._rows = [line for line in self._lines[self._body_start :] if _has_content(line)]
        if any(marker[0] in text for marker in COMMENT_MARKERS):
            self._rows = [row for row in map(self._remove_comment, self._rows) if row]
        if not self._rows:
            raise UsageError(f"{path}: there are no rows below the header. Add some.")
        first_cells = _split_cells(self._rows[0], self._delimiter)
        # Some programs end the header with a delimiter or a row count, and others every row.
        while len(self.columns) > len(first_cells) and re.fullmatch(
            r"(nrows=\d+)?", self.columns[-1].name
        ):
            self.columns.pop()
        if not any(first_cells[len(self.columns) :]):
            self.columns += [Column("")] * (len(first_cells) - len(self.columns))
        self._timestamp_indices = self._find_timestamp_indices(first_cells)

    def list_signal_names(self, *, numeric_only: bool = False) -> list[str]:
        """Return the column names except time. A numeric one has a number in its first 100 rows."""
        sample_rows = [
            _split_cells(row, self._delimiter) for row in self._rows[: 100 * numeric_only]
        ]
        return [
            column.name
            for index, column in enumerate(self.columns)
            if column.name and index not in (self._time_index, *self._timestamp_indices)
            if not sample_rows
            or any(index < len(r) and r[index] and _is_number(r[index]) for r in sample_rows)
        ]

    def read_columns(self, indices: Mapping[str, int]) -> dict[str, Floats]:
        """Return the columns at ``indices`` and ``time`` in seconds, as [row]. Empty is NaN."""
        columns = {self._time_index, *indices.values()} - set(self._timestamp_indices)
        rows = self._rows
        if not columns.issuperset(indices.values()):
            self.raise_row_error(0, "a date column is not a signal. Name a numeric column")
        decimal_marks: dict[str, str] = {}
        try:
            table = self._parse_columns(rows, columns, None)
        except ValueError:
            try:
                table = self._parse_columns(rows, columns, _create_converter(decimal_marks))
            except ValueError:
                self._report_invalid_row(rows, columns)
        self._validate_decimal_marks(rows, decimal_marks)
        try:
            time = self._convert_time(table)
        except TimestampError as error:
            self.raise_row_error(error.row, str(error))
        require_ascending_time(self, time)
        return {name: np.array(table[f"f{i}"]) for name, i in indices.items()} | {"time": time}

    def raise_row_error(self, row: int, message: str) -> NoReturn:
        """Raise a ``UsageError`` that names the line of data row ``row``."""
        line_numbers = (
            index + 1
            for index in range(self._body_start, len(self._lines))
            if _has_content(line := self._lines[index]) and self._remove_comment(line)
        )
        line_number = next(islice(line_numbers, row, None))
        raise UsageError(f"{self._format_location(line_number)}: {message}.") from None

    def get_missing_column_hint(self) -> str:
        is_ascii = all(name.isascii() for name in self.list_signal_names())
        return "" if is_ascii else "If a name looks garbled, save the file as UTF-8."

    def _format_location(self, line_number: int) -> str:
        return f"{self.path}, line {line_number}"

    def _join_quoted_lines(self) -> None:
        """Join the lines of a quoted cell. Empty strings pad the list to keep line numbers."""
        lines, start = self._lines, None
        for index in [index for index, line in enumerate(lines) if line.count('"') % 2]:
            if start is not None:
                record = "".join(lines[start : index + 1])
                lines[start : index + 1] = [record, *[""] * (index - start)]
                start = None
            elif _UNCLOSED_QUOTE.match(lines[index]) and not _is_comment(lines[index]):
                start = index
        if start is not None:
            raise UsageError(
                f"{self.path}, line {start + 1}: a quotation mark is not closed. Close it."
            )

    def _find_header(self) -> _Header:
        """Return the best-scoring header candidate, as a title or comment may name the time."""
        headers = []
        for index in islice(self._iterate_line_indices(0), MAX_PREAMBLE_LINES):
            if not re.search("[a-df-zA-DF-Z]", self._lines[index]):  # Numbers only, so no header.
                continue
            for delimiter in _DELIMITERS:
                if header := self._read_header(index, delimiter):
                    if all(header.score):
                        return header
                    headers.append(header)
        if not headers:
            raise MissingHeaderError(
                f"{self.path}: no column is named time. The table needs a header such as time,x,y "
                f"within its first {MAX_PREAMBLE_LINES} lines. A column T is the time only "
                "with a unit, as in T [s]."
            )
        return max(
            reversed(headers), key=lambda header: (header.score, header.delimiter is not None)
        )

    def _read_header(self, index: int, delimiter: str | None) -> _Header | None:
        """Read line ``index`` as a header, if it names the time, and score the rows beneath it."""
        columns = parse_header(self._lines[index], delimiter)
        body_start, time_columns = index + 1, find_time_columns(columns)
        for next_index in islice(self._iterate_line_indices(body_start), 1):
            units = _parse_units(self._lines[next_index], delimiter)
            with_units = [
                replace(column, unit=unit or column.unit)
                for column, unit in zip(columns, units + [""] * len(columns), strict=False)
            ]
            if _is_unit_row(units, with_units, _is_comment(self._lines[next_index])):
                columns, body_start, time_columns = (
                    with_units,
                    next_index + 1,
                    find_time_columns(with_units),
                )
        if not time_columns:
            return None
        lines = (self._lines[next_index] for next_index in self._iterate_line_indices(body_start))
        first_cells = _split_cells(
            next((line for line in lines if not _is_comment(line)), ""), delimiter
        )
        has_time = _is_time(_get_cell(first_cells, time_columns[0][0]))
        if not (delimiter or has_time):
            return None
        has_many_columns, is_uncommented = len(columns) > 1, not _is_comment(self._lines[index])
        score = (
            has_time and has_many_columns,
            is_uncommented,
            has_many_columns,
            abs(len(first_cells) - len(columns)) <= 1,
        )
        return _Header(columns, delimiter, body_start, score)

    def _iterate_line_indices(self, start: int) -> Iterator[int]:
        return (i for i in range(start, len(self._lines)) if _has_content(self._lines[i]))

    def _remove_comment(self, line: str) -> str:
        """Return ``line`` without its comment. A row whose first cell is such as #3 is data."""
        if _is_comment(line):
            cells = _split_cells(line, self._delimiter)
            is_row = len(cells) == len(self.columns) and _is_time(cells[self._time_index])
            return line if is_row else ""
        if " #" in line:
            data = line.partition(" #")[0]
            cells = _split_cells(data, self._delimiter)
            if len(cells) == len(self.columns) and cells[-1] and not data.count('"') % 2:
                return data
        return line

    def _find_timestamp_indices(self, first_cells: list[str]) -> list[int]:
        """Return the columns whose text makes up a timestamp; none if the time is a number."""
        cell = _get_cell(first_cells, self._time_index)
        if not is_timestamp(cell):
            return []
        dates = [
            index
            for index, column in enumerate(self.columns)
            if _is_date_name(column.name) and has_date(_get_cell(first_cells, index))
        ]
        return [self._time_index] if has_date(cell) else [*dates[:1], self._time_index]

    def _get_seconds_per_unit(self) -> Fraction | None:
        unit = self._time_unit.lower()
        if unit not in (*SECONDS_PER_UNIT, "", "-", "utc"):
            raise UsageError(
                f"{self.path}: the time unit {self._time_unit!r} is unknown. "
                "Use ns, us, ms, s, min, h or d."
            )
        return SECONDS_PER_UNIT.get(unit)

    def _convert_time(self, table: NDArray[Any]) -> Floats:
        """Return the time of each row in seconds. Raises ``TimestampError``."""
        if self._timestamp_indices:
            parts = (map(str.strip, table[f"f{index}"]) for index in self._timestamp_indices)
            time = parse_timestamps(list(map(" ".join, zip(*parts, strict=True))))
        else:
            values, scale = table[f"f{self._time_index}"], self._get_seconds_per_unit()
            if not np.isfinite(values).all():
                self.raise_row_error(
                    int(np.argmin(np.isfinite(values))), "the time is missing. Fill it in"
                )
            time = convert_to_seconds(values, scale)
            if not is_absolute_time(values, scale):
                if self._is_date_column and scale is None:
                    self.raise_row_error(
                        0, "the date may be a number of days. Name its unit, as in date [d]"
                    )
                return time
        # Two rows at one time are a step. Mostly repeated times imply truncated digits.
        if (repeated := np.flatnonzero(time[1:] == time[:-1])).size > len(time) / 2:
            self.raise_row_error(
                repeated[0] + 1,
                "most timestamps repeat, so they are coarser than the sampling. "
                "Export them with all their digits",
            )
        return time

    def _parse_columns(
        self, rows: list[str], columns: set[int], parse_cell: Callable[[str], float] | None
    ) -> NDArray[Any]:
        """Parse ``columns``. Others are truncated to one character, which checks row lengths."""
        types = ["f8" if index in columns else "U1" for index in range(len(self.columns))]
        for index in self._timestamp_indices:
            types[index] = "O"
        converters = dict.fromkeys(columns, parse_cell) if parse_cell else None
        dtype = np.dtype([(f"f{index}", code) for index, code in enumerate(types)])
        return _parse_rows(rows, dtype, self._delimiter, converters)

    def _report_invalid_row(self, rows: list[str], columns: set[int]) -> NoReturn:
        """Find the first row that does not parse, by bisection, and raise ``UsageError``."""
        low, high = 0, len(rows)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._parse_columns(rows[low:middle], columns, _create_converter({}))
                low = middle
            except ValueError:
                high = middle
        cells = _split_cells(rows[low], self._delimiter)
        if len(cells) != len(self.columns):
            hint = "Complete or remove the row"
            if len(cells) > len(self.columns) and self._delimiter == ",":
                hint = "Name every column; with decimal commas, separate cells by semicolons"
            self.raise_row_error(
                low, f"{len(cells)} cells under {len(self.columns)} column names. {hint}"
            )
        column = next((i for i in sorted(columns) if not _is_number(cells[i])), self._time_index)
        self.raise_row_error(
            low,
            f"{cells[column][:40]!r} in column {self.columns[column].name!r} is not a number. "
            "Write plain numbers without units or thousands separators, and times in seconds",
        )

    def _validate_decimal_marks(self, rows: list[str], decimal_marks: dict[str, str]) -> None:
        """Raise ``UsageError`` if marks are mixed, or if one may be a thousands separator."""
        if len(decimal_marks) > 1:
            raise UsageError(
                f"{self.path}: {decimal_marks[',']!r} and {decimal_marks['.']!r} use different "
                "decimal marks. Use one, and no thousands separators."
            )
        # With semicolons the comma is the usual decimal mark; elsewhere the point is.
        mark = "." if self._delimiter == ";" else ","
        if ("," in decimal_marks) == (mark == "."):
            return
        unambiguous_pattern = re.compile(
            rf"(?<!\d)(?:0|\d{{4,}})[{mark}]\d|\d[{mark}](?:\d\d?(?!\d)|\d{{4}})"
        )
        thousands_pattern = re.compile(rf"\d+[{mark}]\d{{3}}")
        ambiguous_cell = None
        for row_index, row in enumerate(rows):
            # Between commas, a decimal comma can only stand in quotes.
            text = " ".join(row.split('"')[1::2]) if self._delimiter == "," else row
            if mark in text:
                if unambiguous_pattern.search(text):
                    return
                if ambiguous_cell is None and (match := thousands_pattern.search(text)):
                    ambiguous_cell = row_index, match[0]
        if ambiguous_cell is not None:
            self.raise_row_error(
                ambiguous_cell[0],
                f"{ambiguous_cell[1]!r} may have a decimal mark or a thousands separator. "
                "Save the table with commas between cells, "
                "decimal points and no thousands separators",
            )


def _has_content(line: str) -> bool:
    return bool(line.strip(',;\t |"\xa0\x1a\r\n\f'))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(COMMENT_MARKERS) and not _SPREADSHEET_ERROR.match(line.lstrip())


def _is_date_name(name: str) -> bool:
    return name.strip().lower().startswith(("date", "datum"))


def _get_cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _is_time(cell: str) -> bool:
    return is_timestamp(cell) or (bool(cell) and _is_number(cell))


def _parse_units(line: str, delimiter: str | None) -> list[str]:
    cells = _split_cells(line.lstrip(" ").lstrip("#%/") if _is_comment(line) else line, delimiter)
    return [re.sub(r"^[\[(](.*)[\])]$", r"\1", cell) for cell in cells]


def _is_unit_row(cells: list[str], columns: list[Column], is_comment: bool) -> bool:
    """Whether ``cells`` are the units of ``columns``, and not a comment or an invalid first row."""
    if not (time_columns := find_time_columns(columns)):
        return False
    if _get_cell(cells, time_columns[0][0]).lower() in SECONDS_PER_UNIT:
        return not is_comment or len(cells) == len(columns)
    is_another_header = find_time_columns([Column(cell) for cell in cells])
    return not (is_comment or is_another_header or any(map(_is_time, cells)))


def _parse_rows(
    rows: list[str], dtype: Any, delimiter: str | None, converters: Any
) -> NDArray[Any]:
    return np.loadtxt(
        rows, dtype, None, delimiter, converters, ndmin=1, quotechar='"', encoding=None
    )


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    # Without this, a quotation mark after ", " would not open a quoted name.
    line = re.sub(r'(?<=[,;]) +(?=")', "", line.rstrip("\r\n"))
    return (
        [cell.strip() for cell in _parse_rows([line], object, delimiter, None)]
        if line.strip()
        else []
    )


def _create_converter(decimal_marks: dict[str, str]) -> Callable[[str], float]:
    """Return a parser for decimal commas and keywords, which stores an example of each mark."""

    def parse_cell(cell: str) -> float:
        cell = cell.replace("−", "-")
        if "," in cell:
            decimal_marks[","] = cell
            return float(cell.replace(",", "."))
        if "." in cell:
            decimal_marks["."] = cell
            return float(cell)
        keyword_value = _KEYWORD_VALUES.get(cell.strip().lower())
        return float(cell) if keyword_value is None else keyword_value

    return parse_cell


def _is_number(cell: str) -> bool:
    try:
        _create_converter({})(cell)
    except ValueError:
        return False
    return True
