"""Charts as SVG, and the templates that all markup comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.formatting import replace_control_characters
from harness.rendering.charts import (
    MARKERS,
    Chart,
    Series,
    format_margin,
    format_number,
    format_seconds,
)
from harness.rendering.theme import Theme, get_mode_colour
from specs.trace import Floats

_TEMPLATES = Environment(
    loader=PackageLoader("harness.rendering"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "format_margin": format_margin,
    "format_number": format_number,
    "format_seconds": format_seconds,
    "get_mode_colour": get_mode_colour,
}
_OUTLINES = {
    "circle": "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "diamond": "m-8 0l8-8 8 8-8 8z",
    "triangle": "m-5.5-4h11l-5.5 10z",
}
LEFT_MARGIN, RIGHT_MARGIN, TITLE_HEIGHT, AXIS_HEIGHT = 64, 14, 26, 38
"""The margins around a chart, in pixels."""


def render_template(template: str, **values: Any) -> Markup:
    """Render ``templates/{template}.j2``, escaping ``values`` and replacing control characters."""
    return Markup(
        replace_control_characters(_TEMPLATES.get_template(f"{template}.j2").render(values))
    )


def render_charts_svg(
    charts: Sequence[Chart], theme: Theme, width: int = 960, height: int = 96
) -> Markup:
    """Return ``charts`` stacked over one x axis. ``width`` and each ``height`` are in pixels."""
    frames = [
        _Frame(
            chart,
            TITLE_HEIGHT + row * (TITLE_HEIGHT + height),
            width - LEFT_MARGIN - RIGHT_MARGIN,
            height,
        )
        for row, chart in enumerate(charts)
    ]
    total_height = len(charts) * (TITLE_HEIGHT + height) + AXIS_HEIGHT
    return render_template(
        "charts.svg", frames=frames, theme=theme, width=width, height=total_height, left=LEFT_MARGIN
    )


def _scale_to_pixels(fraction: Floats | float, size: int) -> Floats:
    return np.asarray(np.round(np.clip(fraction, -1e3, 1e3) * size, 1))


@dataclass(frozen=True)
class _Frame:
    """Maps a chart to pixels, with the origin at the top left of its plot area."""

    chart: Chart
    top: int
    width: int
    height: int

    def map_x(self, x: Floats | float) -> Floats:
        low, high = self.chart.x_range
        return _scale_to_pixels((x - low) / (high - low), self.width)

    def map_y(self, y: Floats | float) -> Floats:
        low, high = self.chart.y_range
        return _scale_to_pixels((high - y) / (high - low), self.height)

    def format_path(self, series: Series) -> str:
        x, y = series.decimate_view(self.chart.x_range, self.width)
        points = np.column_stack([self.map_x(x), self.map_y(y)])
        if series.shape in MARKERS:
            unique_points = np.unique(points.round(), axis=0)
            return "".join(f"M{x:g} {y:g}{_OUTLINES[series.shape]}" for x, y in unique_points)
        if series.shape == "arrows":
            return "".join("M{:g} {:g} {:g} {:g}".format(*pair) for pair in points.reshape(-1, 4))
        is_collinear = np.zeros(len(points), bool)
        is_collinear[1:-1] = (points[:-2, 1] == points[1:-1, 1]) & (
            points[1:-1, 1] == points[2:, 1]
        )
        points = points[~is_collinear]
        is_finite = np.isfinite(points[:, 1])
        is_connected = np.append(False, is_finite)[:-1]
        steps = zip(is_connected[is_finite], points[is_finite].tolist(), strict=True)
        return "".join(f"{' ' if join else 'M'}{x:g} {y:g}" for join, (x, y) in steps)

    def format_band_paths(self) -> list[str]:
        paths = []
        for band in self.chart.bands:
            bottom, top = (round((1 - edge) * self.height, 1) for edge in band.lane)
            intervals = self.map_x(band.decimate_view(self.chart.x_range, self.width))
            paths.append("".join(f"M{a:g} {top}H{b:g}V{bottom}H{a:g}z" for a, b in intervals))
        return paths
