"""Colours by role, from Okabe and Ito's set for colour-blind readers.

Colour is never the only cue: lines differ in dashes, points in shape and modes in their lane.
"""

from collections.abc import Mapping

type Theme = Mapping[str, str]

_ROLES = {
    "page": ("#f3f4f6", "#1b1e23"),
    "paper": ("#ffffff", "#24282f"),
    "ink": ("#1c2026", "#e8eaed"),
    "muted": ("#5a626d", "#a9b1bc"),
    "grid": ("#e1e4e8", "#3a404a"),
    "measured": ("#0072b2", "#56b4e9"),
    "predicted": ("#b87a00", "#f0c040"),
    "violation": ("#b84a00", "#ff8a4c"),
    "warning": ("#8a5a00", "#f0c040"),
    "mode0": ("#009e73", "#2fc79b"),
    "mode1": ("#c0659a", "#e096c0"),
    "mode2": ("#3d97cb", "#56b4e9"),
    "mode3": ("#b87a00", "#f0e442"),
    "mode4": ("#5a626d", "#a9b1bc"),
    "mode5": ("#d55e00", "#ff8a4c"),
    "line0": ("#0072b2", "#56b4e9"),
    "line1": ("#d55e00", "#ff8a4c"),
    "line2": ("#009e73", "#2fc79b"),
    "line3": ("#c0659a", "#e096c0"),
    "line4": ("#1c2026", "#e8eaed"),
    "line5": ("#b87a00", "#f0e442"),
    "line6": ("#6a4fc4", "#a996f5"),
    "line7": ("#7a4a21", "#c9a27e"),
    "line8": ("#66810f", "#a8d13f"),
    "line9": ("#757d88", "#8d95a0"),
}
LIGHT: Theme = {role: light for role, (light, _) in _ROLES.items()}
DARK: Theme = {role: dark for role, (_, dark) in _ROLES.items()}
CSS: Theme = {role: f"var(--{role})" for role in _ROLES}
"""CSS variables, which resolve to LIGHT or DARK by the browser's colour scheme."""


def get_mode_colour(mode: int) -> str:
    """Return the colour role of the mode with index ``mode``. The roles repeat after six."""
    return f"mode{mode % 6}"


def get_line_colour(index: int) -> str:
    """Return the colour role of the overlaid line ``index``. The roles repeat after ten."""
    return f"line{index % 10}"
