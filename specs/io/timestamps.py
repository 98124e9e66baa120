"""Dates, times of day and Unix timestamps, as seconds since the first row of a table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from functools import cache

import numpy as np

from specs.trace import Floats

UNIX_SECONDS = (9e8, 5e9)
"""The years 1998 to 2128. A first time value of this size is a timestamp and not a duration."""

_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_TIMESTAMP = re.compile(
    r"(?:(?P<date>[^:]*\d)(?:T|,?\s+|_))??"
    r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60))?(?:[.,](?P<fraction>\d+))?"
    r"\s*(?P<period>[AaPp][Mm])?\s*(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?"
)
_DATE = re.compile(r"\d+([-/.])\w+\1\d+|\d\d? [A-Za-z]+ \d{4}|[A-Za-z]+ \d\d?,? \d{4}")


class TimestampError(ValueError):
    """The cell at ``row`` is invalid or ambiguous. The message names the cause and the remedy."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def has_date(cell: str) -> bool:
    """Whether ``cell`` starts with something of the shape of a date."""
    return bool(_DATE.match(cell))


def is_timestamp(cell: str) -> bool:
    """Whether ``cell`` has the shape of a date, a time of day or both."""
    return bool(_DATE.fullmatch(cell) or _TIMESTAMP.fullmatch(cell))


def is_absolute_time(values: Floats, seconds_per_unit: Fraction | None) -> bool:
    """Whether the numbers in a time column count from an epoch such as Unix's."""
    return bool(values[0] * float(seconds_per_unit or 1) >= UNIX_SECONDS[0])


def convert_to_seconds(values: Floats, seconds_per_unit: Fraction | None) -> Floats:
    """Scale finite ``values``. Absolute times start at 0, and their magnitude may give the unit."""
    if seconds_per_unit is None and _is_serial_date(values):
        raise TimestampError(
            0,
            f"the time {values[0]:g} may be a date as a number of days. "
            "Name its unit, as in time [d] or time [s]",
        )
    if not is_absolute_time(values, seconds_per_unit):
        scale = seconds_per_unit or Fraction(1)
        return values * scale.numerator / scale.denominator
    scales = [Fraction(1, 1000**power) for power in range(4)]
    scales = [s for s in scales if UNIX_SECONDS[0] <= values[0] * float(s) < UNIX_SECONDS[1]]
    if not (seconds_per_unit or scales):
        raise TimestampError(
            0, f"the time {values[0]:.0f} is no Unix timestamp. Name its unit, as in time [ms]"
        )
    # A float holds a timestamp to 0.2 µs, so rounding restores the digits of the file.
    return np.asarray(np.round((values - values[0]) * float(seconds_per_unit or scales[0]), 6))


def parse_timestamps(cells: Sequence[str]) -> Floats:
    """Parse dates and times of day of one format, or raise ``TimestampError``."""
    with suppress(ValueError, TypeError):  # Fast path: ISO 8601, all with a zone or all without.
        start = datetime.fromisoformat(cells[0])
        return np.array([(datetime.fromisoformat(cell) - start).total_seconds() for cell in cells])
    dates, nanoseconds, first_layout = [], [], None
    for row, cell in enumerate(cells):
        date, time_of_day, has_zone = _split_timestamp(row, cell)
        first_layout = first_layout or (not date, has_zone)
        if (not date, has_zone) != first_layout:
            raise TimestampError(
                row, f"{cell!r} and {cells[0]!r} differ in having a date or a zone. Use one format"
            )
        dates.append(date)
        nanoseconds.append(time_of_day)
    days = _count_days(dates) if dates[0] else 0
    return np.asarray((days * 86_400e9 + (np.array(nanoseconds, float) - nanoseconds[0])) / 1e9)


def _is_serial_date(values: Floats) -> bool:
    """Whether ``values`` look like a spreadsheet's dates of 2000 to 2050, which count days.

    Seconds since midnight have the same size, but their steps are round as seconds, not as days.
    """
    steps = np.diff(values[:100])
    is_round_as_seconds = np.allclose(steps, steps.round(4), rtol=0, atol=1e-9)
    is_round_as_days = np.allclose(steps * 86_400, (steps * 86_400).round(3), rtol=0, atol=2e-5)
    return bool(36_526 <= values[0] < 55_154 and is_round_as_days and not is_round_as_seconds)


def _split_timestamp(row: int, cell: str) -> tuple[str, int, bool]:
    """Return the date's text, the nanoseconds since its midnight in UTC, and if it has a zone."""
    if not (match := _TIMESTAMP.fullmatch(cell)):
        if not _DATE.fullmatch(cell):
            raise _create_format_error(row, cell)
        return cell, 0, False
    date, hour, minute, second, fraction, period, zone = match.groups()
    if second is None and fraction:  # A spreadsheet's mm:ss.0
        hour, minute, second = "0", hour, minute
    elif second is None and not (date or period):
        raise TimestampError(
            row, f"{cell!r} may be h:mm or m:ss. Write times in seconds or h:mm:ss"
        )
    hours = int(hour) % 12 + 12 * (period.lower() == "pm") if period else int(hour)
    seconds = 3600 * hours + 60 * int(minute) + int(second or 0) - _parse_zone(zone)
    return date or "", seconds * 10**9 + int(f"{fraction or '':0<9.9}"), zone is not None


@cache
def _parse_zone(zone: str | None) -> int:
    """Return the offset from UTC in seconds."""
    if not zone or zone.isalpha():
        return 0
    return int(f"{zone[0]}1") * (3600 * int(zone[1:3]) + 60 * int(zone[3:].lstrip(":") or 0))


def _count_days(dates: list[str]) -> Floats:
    """Return the days since ``dates[0]``, on which all the matching formats must agree."""
    ordinals: dict[str, list[int]] = {pattern: [] for pattern in _DATE_FORMATS}
    distinct_dates = list(dict.fromkeys(dates))
    for date in distinct_dates:
        for pattern in tuple(ordinals):
            try:
                ordinals[pattern].append(datetime.strptime(date, pattern).toordinal())
            except ValueError:
                del ordinals[pattern]
        if not ordinals:
            raise _create_format_error(dates.index(date), date)
    offsets = np.array([np.subtract(days, days[0]) for days in ordinals.values()])
    if (ambiguous := np.flatnonzero(np.ptp(offsets, axis=0))).size:
        date = distinct_dates[ambiguous[0]]
        raise TimestampError(
            dates.index(date), f"{date!r} may be day/month or month/day. Write dates as 2024-03-01"
        )
    days_by_date = dict(zip(distinct_dates, offsets[0].tolist(), strict=True))
    return np.array([days_by_date[date] for date in dates], float)


def _create_format_error(row: int, cell: str) -> TimestampError:
    return TimestampError(
        row,
        f"the time {cell[:40]!r} is invalid or differs in format from the first row. "
        "Write times in seconds, or all as 2024-03-01 12:00:00",
    )
