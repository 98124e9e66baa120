"""The header of a CSV file: column names, their units, and which column is the time."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from specs.errors import UsageError

SECONDS_PER_UNIT = {
    spelling: Fraction(seconds)
    for seconds, spellings in {
        "1e-9": "ns nsec nanosecond nanoseconds",
        "1e-6": "us µs μs usec microsecond microseconds micros",
        "1e-3": "ms msec msecs millisecond milliseconds millis",
        "1": "s sec secs second seconds sek",
        "60": "min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for spelling in spellings.split()
}
COMMENT_MARKERS = ("#", "%", "//")

# In order of preference. T alone often means temperature, so it needs a unit of time.
_TIME_NAMES = (
    r"time",
    r"(elapsed|relative|rel|sim|simulation|run)[ _.]*time|time[ _]*elapsed|elapsed|zeit|tout",
    r"(unix[ _]*|epoch[ _]*)?time[ _]*stamp|(unix|epoch)[ _]*time|date[ _/]*time|zeitstempel",
    r"t",
    r"date|datum",
)
_TIME_COLUMN = re.compile(
    f"(?:{'|'.join(f'(?P<rank{rank}>{name})' for rank, name in enumerate(_TIME_NAMES))})"
    r"(?:\s*[\[(/]\s*(?P<unit>[^\[\]()]*?)\s*[\])]?"
    f"|[ _](?:in[ _])?(?P<suffix>utc|{'|'.join(SECONDS_PER_UNIT)}))?",
    re.IGNORECASE,
)
# a[1], a(1,2) and der(x) are complete names, without a unit.
_NAME_AND_UNIT = re.compile(
    r"(?!(?:der|pre|previous|linear)\([^()]*\)$)(.*?\S)"
    r"(?:(?:\s+|(?!.[\d,\s]+.$))(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))| / (\S+))"
)
_SPREADSHEET_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_UNIT_SYNONYMS = {
    "°C": "degC",
    "°F": "degF",
    "°": "deg",
    "rev/min": "rpm",
    "1/min": "rpm",
    "kph": "km/h",
    "sec": "s",
    "Ω": "Ohm",
    "ohm": "Ohm",
    "μ": "u",
}


@dataclass(frozen=True)
class Column:
    """``name`` is the exact header text. ``aliases`` are other names that select the column."""

    name: str
    aliases: frozenset[str] = frozenset()
    unit: str = ""


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate ``text``. ``parse_header`` undoes it."""
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) else text


def format_header(names: Sequence[str]) -> str:
    """Return a comma-separated line, without line ending, that parses to exactly ``names``."""
    cells = map(escape_spreadsheet_cell, names)
    unquoted_pattern = re.compile(r"(?:[\w.]|\[\w*\]|\([\w.\[\]]*\))+")
    return ",".join(
        c if unquoted_pattern.fullmatch(c) else '"' + c.replace('"', '""') + '"' for c in cells
    )


def parse_header(line: str, delimiter: str | None) -> list[Column]:
    """Split ``line`` at each ``delimiter`` (None for spaces) outside of quotes and brackets."""
    line = line.rstrip("\r\n").lstrip(" ").lstrip("#%/")
    separator = re.escape(delimiter) if delimiter else r"\s"
    brackets = r'\[[^\[\]"]*\]|\([^()"]*\)'
    if delimiter is None:
        line, brackets = line.strip(), rf"\s*+(?:{brackets})"
    cell = rf' *+"((?:[^"]|"")*+)" *(?={separator}|$)|((?:{brackets}|[^{separator}])*+)'
    columns = []
    for match in re.finditer(rf"(?:{cell})(?:{separator}{'' if delimiter else '+'}|(\Z))", line):
        text = match[2].strip() if match[1] is None else match[1].replace('""', '"')
        columns.append(_create_column(text))
        if match[3] is not None:
            break
    return columns


def find_time_columns(columns: Sequence[Column]) -> list[tuple[int, str]]:
    """Return the index and unit of each column that has the most preferred name for the time."""
    by_rank: dict[int, list[tuple[int, str]]] = {}
    for index, column in enumerate(columns):
        if match := _TIME_COLUMN.fullmatch(column.name.strip()):
            unit = match["unit"] or match["suffix"] or column.unit
            rank = next(rank for rank in range(len(_TIME_NAMES)) if match[f"rank{rank}"])
            time_name, has_time_unit = match[f"rank{rank}"], unit.lower() in SECONDS_PER_UNIT
            if time_name.lower() != "t" or has_time_unit or (time_name, unit) == ("t", ""):
                by_rank.setdefault(-1 if column.name == "time" else rank, []).append((index, unit))
    return by_rank[min(by_rank)] if by_rank else []


def find_columns(columns: Sequence[Column], names: Iterable[str]) -> dict[str, int]:
    """Map each of ``names`` that a column has, as its name or else as an alias, to its index.

    The result is in the order of ``columns``. Raises ``UsageError`` if a name matches two columns.
    """
    by_name, by_alias = defaultdict(list), defaultdict(list)
    for index, column in enumerate(columns):
        by_name[column.name].append(index)
        for alias in column.aliases:
            by_alias[alias].append(index)
    matches = []
    for name in sorted(names):
        indices = by_name[name] or by_alias[unicodedata.normalize("NFKC", name)]
        if len(indices) > 1:
            first, second = (columns[index].name for index in indices[:2])
            remedy = "Rename one" if first == second else f"Select {first!r} or {second!r}"
            raise UsageError(f"two columns are named {name!r}. {remedy}.")
        matches += [(index, name) for index in indices]
    return {name: index for index, name in sorted(matches)}


def is_same_unit(first: str, second: str) -> bool:
    """Whether two units differ in spelling only, as m/s² and m/s2. No unit matches any."""
    spellings = set()
    for unit in (first, second):
        spelling = re.sub(r"[\s.·*^]", "", unicodedata.normalize("NFKC", unit))
        for synonym, standard in _UNIT_SYNONYMS.items():
            spelling = spelling.replace(synonym, standard)
        spellings.add("1" if spelling == "-" else spelling)
    return len(spellings) == 1 or "" in spellings


def _create_column(text: str) -> Column:
    name = text[1:] if text.startswith("'") and _SPREADSHEET_FORMULA.match(text) else text
    aliases, unit = [text, name.strip()], ""
    if match := _NAME_AND_UNIT.fullmatch(name.strip()):
        aliases.append(match[1])
        unit = (match[2] or match[3] or match[4] or "").strip()
    return Column(name, frozenset(unicodedata.normalize("NFKC", alias) for alias in aliases), unit)
