"""Chart data, independent of the renderer, and its decimation to screen resolution."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats

type Range = tuple[float, float]
type Ticks = list[tuple[float, str]]
type Shape = Literal["solid", "dashed", "dotted", "arrows", "circle", "diamond", "triangle"]

MARKERS = ("circle", "diamond", "triangle")
GLYPHS = {
    "solid": "━",
    "dashed": "╍",
    "dotted": "┅",
    "circle": "●",
    "diamond": "◇",
    "triangle": "▼",
}
MAX_MAGNITUDE = 1e150
"""Larger values are omitted like infinite ones, since differences of them may overflow."""
BLOCK_SIZE = 128
"""The number of samples that two points of a series' envelope stand for."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """``x`` and ``y`` are [sample]. ``x`` ascends, except for arrows, which are pairs of points."""

    label: str = ""
    colour: str
    shape: Shape = "solid"
    x: Floats
    y: Floats
    is_polyline: bool = False
    """Whether the points are vertices, between which the value is linear, instead of samples."""

    @cached_property
    def finite_y(self) -> Floats:
        """``y``, with NaN for each value whose magnitude is not below MAX_MAGNITUDE."""
        return np.where(np.abs(self.y) < MAX_MAGNITUDE, self.y, np.nan)

    @cached_property
    def envelope(self) -> tuple[Floats, Floats, float]:
        """x and y of both extremes of each block of samples, and the x width of the widest."""
        starts = np.arange(0, len(self.x), BLOCK_SIZE)
        x, y = _reduce_to_extremes(self.x, self.finite_y, starts)
        return x, y, float(np.max(x[1::2] - x[::2], initial=0))

    def compute_extremes(self, view: Range) -> list[float]:
        """Return the least and greatest finite value that is drawn in ``view``, if there is any."""
        x, y = self._select_view(view, 500)
        if self.shape != "arrows":
            edges = [edge for edge in view if len(x) and x[0] < edge < x[-1]]
            is_line = self.shape not in MARKERS
            edge_values = np.interp(edges, x, y) if edges and is_line else np.empty(0)
            y = np.append(y[_find_slice(x, view)], edge_values)
        ends = [end.reduce(y, initial=np.nan) for end in (np.fmin, np.fmax)]
        return [float(end) for end in ends if np.isfinite(end)]

    def get_value(self, x: float) -> float | None:
        """Return the value at ``x``, or None outside the series. A sample holds until the next."""
        if not len(self.x) or not self.x[0] <= x <= self.x[-1]:
            return None
        if self.is_polyline:
            return float(np.interp(x, self.x, self.y))
        return float(self.y[np.searchsorted(self.x, x, side="right") - 1])

    def decimate_view(self, view: Range, columns: int) -> tuple[Floats, Floats]:
        """Return x and y within ``view``. A line keeps both extremes of each pixel column."""
        x, y = self._select_view(view, columns)
        if self.shape in MARKERS:
            return x[np.isfinite(y)], y[np.isfinite(y)]
        if self.shape == "arrows" or len(x) <= 2 * columns:
            return x, y
        edges = np.concatenate([[0], np.searchsorted(x, np.linspace(*view, columns + 1)), [len(x)]])
        return _reduce_to_extremes(x, y, edges[:-1][edges[:-1] < edges[1:]])

    def _select_view(self, view: Range, columns: int) -> tuple[Floats, Floats]:
        """Return the points in ``view`` and one on each side; the envelope's, if it looks equal."""
        x, y = self.x, self.finite_y
        if self.shape == "arrows":
            return x, y
        is_long_line = self.shape not in MARKERS and len(x) > BLOCK_SIZE * columns
        if is_long_line and self.envelope[2] < (view[1] - view[0]) / columns:
            x, y, _ = self.envelope
        inside = _find_slice(x, view)
        visible = slice(max(inside.start - 1, 0), inside.stop + 1)
        return x[visible], y[visible]


def _find_slice(x: Floats, view: Range) -> slice:
    return slice(int(np.searchsorted(x, view[0])), int(np.searchsorted(x, view[1], "right")))


def _reduce_to_extremes(x: Floats, y: Floats, starts: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Return two points for each range of indices that begins at one of ``starts``."""
    ends = np.append(starts[1:], len(x))[: len(starts)] - 1
    extremes = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)])
    is_descending = y[starts] > y[ends]
    extremes[is_descending] = extremes[is_descending, ::-1]
    return np.column_stack([x[starts], x[ends]]).ravel(), extremes.ravel()


@dataclass(frozen=True, kw_only=True, eq=False)
class Band:
    """Shaded intervals: [interval, 2] of start and end, in ascending order."""

    label: str
    colour: str
    intervals: Floats
    opacity: float = 1.0
    lane: Range = (0.0, 1.0)
    """Its lower and upper edge, as fractions of the chart's height."""
    min_columns: int = 1
    """The minimum drawn width of an interval, in pixels."""

    def decimate_view(self, view: Range, columns: int) -> Floats:
        """Return the intervals in ``view``, widened to ``min_columns`` and merged on overlap."""
        starts, ends = self.intervals.T
        visible = slice(np.searchsorted(ends, view[0]), np.searchsorted(starts, view[1], "right"))
        starts = np.maximum(starts[visible], view[0])
        if not len(starts):
            return np.empty((0, 2))
        ends = np.minimum(ends[visible], view[1])
        padding = np.maximum(self.min_columns * (view[1] - view[0]) / columns - (ends - starts), 0)
        starts, ends = starts - padding / 2, ends + padding / 2
        gaps = starts[1:] > ends[:-1]
        return np.column_stack([starts[np.append(True, gaps)], ends[np.append(gaps, True)]])


@dataclass(frozen=True, kw_only=True, eq=False)
class Chart:
    """Series and bands over one x axis. Colours are roles of a theme."""

    title: str
    x_label: str
    x_range: Range
    series: tuple[Series, ...] = ()
    bands: tuple[Band, ...] = ()
    marker: float | None = None
    """The x of a vertical marker line."""
    has_integer_x: bool = False
    gaps: tuple[str, ...] = ()
    """A short label for each series that is missing, with the cause."""

    @cached_property
    def y_range(self) -> Range:
        """Covers the measured values in ``x_range``. Predictions add at most two spans a side."""
        measured: list[float] = []
        predicted: list[float] = []
        for series in self.series:
            extremes = predicted if series.colour == "predicted" else measured
            extremes += series.compute_extremes(self.x_range)
        reference = measured or predicted or [0.0]
        low, high = widen_range(min(reference), max(reference))
        max_overshoot = 2 * (high - low)
        low = max(min([low, *predicted]), low - max_overshoot)
        high = min(max([high, *predicted]), high + max_overshoot)
        margin, lane_fraction = 0.08 * (high - low), self._lane_fraction
        return low - margin - (high - low + 2 * margin) * lane_fraction / (
            1 - lane_fraction
        ), high + margin

    @property
    def _lane_fraction(self) -> float:
        """The fraction of the height below the series that is reserved for bands."""
        return max((band.lane[1] for band in self.bands if band.lane[1] < 1), default=0.0)

    def zoom_to(self, view: Range | None) -> Chart:
        """Return the chart of the x range ``view``, with its y range fitted to that."""
        return self if view is None else replace(self, x_range=view)

    def compute_x_ticks(self, view: Range, pixels: float) -> Ticks:
        """Return the values and labels for an axis that shows ``view`` in ``pixels``."""
        return _compute_ticks(view, pixels // 55, self.has_integer_x)

    def compute_y_ticks(self, pixels: float) -> Ticks:
        """Return the values and labels for an axis that is ``pixels`` high."""
        low, high = self.y_range
        max_count = min(pixels * (1 - self._lane_fraction) // 15, 10)
        return _compute_ticks((low + self._lane_fraction * (high - low), high), max_count)

    @property
    def legend_entries(self) -> list[tuple[str, str, str, float]]:
        """The glyph, label, colour and opacity of each labelled series, band with data and gap."""
        return [
            *(
                (GLYPHS[s.shape], s.label, s.colour, 1.0)
                for s in self.series
                if s.label and s.x.size
            ),
            *(
                ("■", b.label, b.colour, min(1, 2 * b.opacity))
                for b in self.bands
                if b.intervals.size
            ),
            *(("⊘", label, "warning", 1.0) for label in self.gaps),
        ]


def widen_range(low: float, high: float) -> Range:
    """Return ``(low, high)``, padded if its width is zero or mere rounding error."""
    size = max(abs(low), abs(high))
    if high - low > max(1e-12 * size, 1 / MAX_MAGNITUDE):
        return low, high
    margin = 0.1 * size if size > 1 / MAX_MAGNITUDE else 1.0
    return low - margin, high + margin


def _compute_ticks(view: Range, max_count: float, is_integer: bool = False) -> Ticks:
    """Return about ``max_count`` round values in ``view``, and at least two if possible."""
    min_step = max((view[1] - view[0]) / max(max_count, 2), float(is_integer))
    power = 10.0 ** np.floor(np.log10(min_step))
    steps = [factor * power for factor in (20, 10, 5, 2, 1, 0.5, 0.2)]
    first_index = sum(step >= min_step for step in steps) - 1
    for step in (step for step in steps[first_index:] if step >= is_integer):
        values = np.arange(np.ceil(view[0] / step), np.floor(view[1] / step) + 1) * step + 0.0
        if len(values) >= 2:
            break
    return [(float(value), f"{value:.13g}") for value in values]


def format_number(value: float | None) -> str:
    """Return ``value`` with six significant digits, or an empty string for None."""
    return "" if value is None else f"{value:.6g}"


def format_margin(margin: float | None, robustness: float | None) -> str:
    """Return ``margin``, or ``robustness`` for a run that stored no margins."""
    if margin == np.inf and robustness != np.inf:
        return "no premise"
    return format_number(robustness if margin is None else margin)


def format_seconds(value: float | None) -> str:
    """Return ``value`` with its unit, or an empty string for None."""
    return "" if value is None else f"{value:.6g} s"
