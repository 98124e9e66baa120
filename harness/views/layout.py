"""Which signals the window plots. It is remembered for each problem, outside the dataset."""

import hashlib
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ConfigDict

from harness.dataset.journal import Started
from specs.atomic_write import write_atomically


class Layout(BaseModel):
    """Field names are stored keys."""

    model_config = ConfigDict(frozen=True)

    plots: tuple[tuple[str, ...], ...] = ()
    """The signals and expressions of each plot that the user has composed."""
    signals: tuple[str, ...] | None = None
    """Those with a plot of their own. None for the requirement's defaults."""
    differences: bool = False
    """Whether each plot is followed by its difference from the pinned simulations."""


def get_layout_directory() -> Path:
    return platformdirs.user_state_path("fmu-falsify", appauthor=False) / "layouts"


def load_layout(started: Started) -> Layout:
    """Return the layout of the run's problem; the default if none is stored or it is corrupt."""
    try:
        return Layout.model_validate_json(_get_layout_path(started).read_bytes())
    except OSError, ValueError:
        return Layout()


def save_layout(started: Started, layout: Layout) -> None:
    """Store ``layout`` for the run's problem. May raise OSError."""
    path = _get_layout_path(started)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, layout.model_dump_json().encode())


def split_expressions(text: str) -> tuple[str, ...]:
    """Split ``text`` at the commas that are outside brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "\"'":
            quote = character
        elif character == "," and not depth:
            parts.append("")
            continue
        else:
            depth += (character in "([") - (character in ")]")
        parts[-1] += character
    return tuple(dict.fromkeys(filter(None, map(str.strip, parts))))


def _get_layout_path(started: Started) -> Path:
    key = started.source or f"{started.problem} {started.inputs} {started.outputs}"
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
    return get_layout_directory() / f"{digest}.json"
