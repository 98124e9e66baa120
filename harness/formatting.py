"""Formats plain text for the terminal, and tables for notebooks."""

import errno
import html
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

MAX_HTML_ROWS = 60
_POWERSHELL_WORD = re.compile(r"--?[A-Za-z][\w-]*|[\w.\\/][\w.\\/:~=+-]*")
# PowerShell also takes typographic quotes for quotes. cmd.exe expands % between double quotes.
_DOUBLE_QUOTABLE_TEXT = re.compile(r'[^"“”„$`%]*(?<!\\)')


def replace_control_characters(text: str) -> str:
    """Replace the control characters by which a name or a message could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def print_lines(*lines: object) -> None:
    """Print each of ``lines`` without control characters. A closed pipe is not an error."""
    try:
        for line in lines:
            print(replace_control_characters(str(line)), flush=True)
    except OSError as error:
        if not is_broken_pipe(error):
            raise
        discard_output(sys.stdout)


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write failed because the reader closed the pipe. Windows reports EINVAL."""
    return error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL)


def discard_output(stream: IO[str]) -> None:
    """Redirect ``stream`` to the null device, so that a closed pipe does not end the command."""
    with open(os.devnull, "wb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), stream.fileno())


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def format_count(count: int, noun: str) -> str:
    """Return ``count`` and ``noun``, in the plural unless ``count`` is 1."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_assignments(values: Mapping[str, float]) -> str:
    """Return "name = value" for each of ``values``, separated by commas."""
    return ", ".join(f"{name} = {value:.10g}" for name, value in values.items())


def format_version(model_hash: str) -> str:
    """Return the beginning of ``model_hash``, which names a model version where space is short."""
    return model_hash[:7]


def format_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return ``titles`` and ``rows`` as left-aligned columns of plain text."""
    lines = [[collapse_whitespace(str(cell)) for cell in row] for row in (titles, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
    )


def format_html_table(caption: str, titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the first MAX_HTML_ROWS of ``rows`` as an HTML table. All text is escaped."""

    def format_row(tag: str, cells: Sequence[object]) -> str:
        texts = (html.escape(replace_control_characters(str(cell))) for cell in cells)
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{t}</{tag}>' for t in texts) + "</tr>"
        )

    all_rows = list(rows)
    lines = [format_row("th", titles), *(format_row("td", r) for r in all_rows[:MAX_HTML_ROWS])]
    if len(all_rows) > MAX_HTML_ROWS:
        lines.append(format_row("td", [f"and {len(all_rows) - MAX_HTML_ROWS} more"]))
    # The classes keep MathJax from reading a $ in a name as the start of a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>{html.escape(caption)}</p><table>{''.join(lines)}</table></div>"
    )


def format_command(*arguments: object) -> str:
    """Join ``arguments`` into a command line, quoted for this system's shell."""
    words = [*map(str, arguments)]
    return join_powershell_arguments(words) if sys.platform == "win32" else shlex.join(words)


def join_powershell_arguments(arguments: Iterable[str]) -> str:
    """Quote for PowerShell. Prefers double quotes, which cmd.exe understands too."""

    def quote_argument(argument: str) -> str:
        if _POWERSHELL_WORD.fullmatch(argument):
            return argument
        if _DOUBLE_QUOTABLE_TEXT.fullmatch(argument):
            return f'"{argument}"'
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", argument) + "'"

    return " ".join(map(quote_argument, arguments))
