"""A learned automaton as graphs, and its vector fields as charts."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from harness.rendering.charts import Chart, Series, widen_range
from harness.rendering.markup import render_template
from harness.rendering.theme import Theme, get_mode_colour

if TYPE_CHECKING:
    from surrogates.automaton.automaton import Automaton
    from surrogates.automaton.formatting import ComponentText, EdgeText
    from surrogates.automaton.phase_portrait import FieldPlot

CHARACTER_WIDTH, LINE_HEIGHT = 7.3, 16
"""The size of the graph's monospaced text, in pixels."""
MAX_LINE_LENGTH = 30
BOX_WIDTH, BOX_GAP = MAX_LINE_LENGTH * CHARACTER_WIDTH + 20, 40
MIN_SCALE = 0.8
"""A graph wider than its container shrinks to this scale, and then scrolls."""


@dataclass(frozen=True, kw_only=True)
class Box:
    """A mode in the graph. ``left`` is in pixels, and ``colour`` is a role of the theme."""

    left: float
    title: str
    lines: list[str]
    colour: str


@dataclass(frozen=True, kw_only=True)
class Arrow:
    """An edge, in pixels: from ``(start, base)`` along y = ``level`` to ``(end, base)``."""

    start: float
    end: float
    base: float
    level: float
    lines: list[str]


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Modes in a row at y = 0, in pixels. Rightward edges run above it, leftward ones below."""

    boxes: list[Box]
    arrows: list[Arrow]
    box_height: float
    top: float
    bottom: float

    @property
    def width(self) -> float:
        return self.boxes[-1].left + BOX_WIDTH + BOX_GAP / 2


@dataclass(frozen=True, kw_only=True, eq=False)
class ComponentView:
    """One component's equations and graph, and a vector field chart for each mode."""

    text: ComponentText
    graph: Graph
    fields: list[Chart]


def build_component_views(automaton: Automaton) -> list[ComponentView]:
    """Return one view for each component. An automaton without states has no field charts."""
    from surrogates.automaton.formatting import format_components
    from surrogates.automaton.phase_portrait import sample_vector_field

    views = []
    for index, text in enumerate(format_components(automaton)):
        fields = [
            build_field_chart(sample_vector_field(automaton, index, mode), mode_text.name, mode)
            for mode, mode_text in enumerate(text.modes)
            if automaton.states
        ]
        views.append(ComponentView(text=text, graph=lay_out_graph(text), fields=fields))
    return views


def format_rollout_errors(errors: dict[str, float]) -> str:
    """Format ``errors``, relative errors by signal name, as percentages. Empty if none."""
    error_list = ", ".join(f"{name} {error:.2%}" for name, error in errors.items())
    return f"Rollout error on held-out data: {error_list}" if errors else ""


def build_field_chart(field: FieldPlot, name: str, mode: int) -> Chart:
    """Return a quiver chart. Length is the square root of the speed, so slow arrows show."""
    view = widen_range(float(field.x.min()), float(field.x.max()))
    size = complex(
        view[1] - view[0], np.ptp(widen_range(float(field.y.min()), float(field.y.max())))
    )
    # Complex coordinates in the unit square, where angles approximate those on the screen.
    centre = field.x / size.real + 1j * field.y / size.imag
    flow = np.nan_to_num(field.dx / size.real + 1j * field.dy / size.imag, posinf=0, neginf=0)
    speed = np.abs(flow) / (np.abs(flow).max() or 1.0)
    cell = 1 / max(np.sqrt(len(centre)) - 1, 1)
    half = 0.45 * cell * np.maximum(np.sqrt(speed), 0.05) * np.exp(1j * np.angle(flow))
    tip = centre + half
    barbs = [tip - 0.8 * half * np.exp(1j * angle) for angle in (0.45, -0.45)]
    strokes = np.column_stack([centre - half, tip, barbs[0], tip, barbs[1], tip]).ravel()
    x, y = strokes.real * size.real, strokes.imag * size.imag
    margin = 0.6 * cell * size.real
    return Chart(
        title=f"{name}  ↑{field.y_name}",
        x_label=f"{field.x_name} →",
        x_range=(view[0] - margin, view[1] + margin),
        series=(Series(colour=get_mode_colour(mode), shape="arrows", x=x, y=y),),
    )


def lay_out_graph(component: ComponentText) -> Graph:
    """Position the modes and edges of ``component`` so that no labels overlap."""
    boxes = [
        Box(
            left=BOX_GAP / 2 + index * (BOX_WIDTH + BOX_GAP),
            title=_wrap_lines([mode.name + (" (start)" if index == 0 else "")], 1)[0],
            lines=_wrap_lines(mode.equations, 10),
            colour=get_mode_colour(index),
        )
        for index, mode in enumerate(component.modes)
    ]
    height = LINE_HEIGHT * (2.4 + max(len(box.lines) for box in boxes))
    edges = sorted(component.edges, key=lambda edge: abs(edge.target - edge.source))
    upper_arrows, top = _route_edges([e for e in edges if e.target >= e.source], boxes, 0, -1)
    lower_arrows, bottom = _route_edges([e for e in edges if e.target < e.source], boxes, height, 1)
    return Graph(
        boxes=boxes, arrows=upper_arrows + lower_arrows, box_height=height, top=top, bottom=bottom
    )


def _route_edges(
    edges: Sequence[EdgeText], boxes: Sequence[Box], base: float, direction: int
) -> tuple[list[Arrow], float]:
    """Stack ``edges``, sorted shortest first. Return their arrows and the outermost y."""
    arrows = []
    extents = np.full(2 * len(boxes), 2.0)  # The occupied height over each half of each box.
    edge_counts = np.zeros(2 * len(boxes))  # For each half of each box.
    for edge in edges:
        first, last = sorted((edge.source, edge.target))
        halves = (2 * first, 2 * first + 1) if first == last else (2 * first + 1, 2 * last)
        ends = []
        for half in halves:
            # Longer edges enclose shorter ones.
            offset = BOX_WIDTH * 0.2 * 0.6 ** edge_counts[half]
            ends.append(boxes[half // 2].left + BOX_WIDTH / 2 + (offset if half % 2 else -offset))
            edge_counts[half] += 1
        lines = _wrap_lines([edge.guard, *edge.resets], 5)
        span = slice(halves[0], halves[1] + 1)
        level = extents[span].max() + LINE_HEIGHT
        extents[span] = level + LINE_HEIGHT * len(lines)
        start, end = ends[::-direction]
        arrows.append(
            Arrow(start=start, end=end, base=base, level=base + direction * level, lines=lines)
        )
    return arrows, base + direction * (extents.max() + LINE_HEIGHT / 2)


def _wrap_lines(texts: Iterable[str], max_lines: int) -> list[str]:
    """Wrap ``texts`` to MAX_LINE_LENGTH, and truncate the result to ``max_lines``."""
    lines = [
        line
        for text in texts
        for line in textwrap.wrap(text, MAX_LINE_LENGTH, subsequent_indent="  ")
    ]
    return (
        lines
        if len(lines) <= max_lines
        else [*lines[: max_lines - 1], f"{lines[max_lines - 1][:-1]}…"]
    )


def render_graph_svg(graph: Graph, theme: Theme) -> Markup:
    """Return ``graph`` as a standalone SVG document."""
    sizes = {"box_width": BOX_WIDTH, "character_width": CHARACTER_WIDTH, "line_height": LINE_HEIGHT}
    return render_template("graph.svg", graph=graph, theme=theme, **sizes)
