"""Charts that overlay signals, expressions of them and pinned simulations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from harness.dataset.evaluation import MissingSignalsError
from harness.dataset.journal import RunState
from harness.dataset.records import Record
from harness.dataset.runs import Run
from harness.dataset.store import CorruptRecordError, Dataset
from harness.rendering.charts import Chart, Series
from harness.rendering.simulation import SimulationView, build_input_series, create_record_evaluator
from harness.rendering.theme import get_line_colour
from harness.views.layout import Layout
from specs import parse
from specs.errors import UsageError
from specs.explanation import explain
from specs.stl.formula import Formula
from specs.stl.parser import FormulaParser
from specs.trace import Floats


class Pin(NamedTuple):
    """A simulation that stays on every plot."""

    number: int
    record: str
    description: str

    @property
    def label(self) -> str:
        return f"pin {self.number}"


@dataclass(frozen=True, eq=False)
class Panel:
    """One plot of the window."""

    chart: Chart
    kind: Literal["requirement", "composed", "signal", "difference"]
    expressions: tuple[str, ...]

    def format_curve_name(self, series: Series) -> str:
        """Return a name for one of the chart's series that is unique among all panels."""
        name, prefix = series.label, "Δ " * (self.kind == "difference")
        if len(self.expressions) == 1 and not name.startswith(self.expressions[0]):
            name = self.expressions[0] + ("" if name in ("FMU", "input") else f", {name}")
        return prefix + name


def parse_expression(state: RunState, text: str) -> Formula:
    """Return a formula whose last comparison has ``text`` as a side. Raises UsageError.

    ``text`` is a term, or a condition, which is then 1 or 0.
    """
    definitions, symbols = state.started.definitions if state.started else {}, state.get_symbols()
    try:
        FormulaParser(definitions, symbols).parse_term(text)
    except UsageError:
        parse(text, definitions, symbols)
        text = f"if ({text}) then 1 else 0"
    # It is violated wherever it is defined, so an undefined sample is a gap and not an error.
    return parse(f"always (({text}) < -1e300)", definitions, symbols)


def subtract_series(first: Series, second: Series) -> tuple[Floats, Floats]:
    """Return x and y of ``first - second`` at the points of both, where both are defined."""
    if not len(first.x) or not len(second.x):
        return np.empty(0), np.empty(0)
    if np.array_equal(first.x, second.x):
        return first.x, first.finite_y - second.finite_y
    x = np.union1d(first.x, second.x)
    x = x[(max(first.x[0], second.x[0]) <= x) & (x <= min(first.x[-1], second.x[-1]))]
    after = np.interp(x, first.x, first.finite_y) - np.interp(x, second.x, second.finite_y)
    # At a step, np.interp gives the value after it. Mirrored, it gives the value before.
    first_before, second_before = (
        np.interp(-x, -series.x[::-1], series.finite_y[::-1]) for series in (first, second)
    )
    return np.repeat(x, 2), np.column_stack([first_before - second_before, after]).ravel()


class _Curve(NamedTuple):
    series: Series | None
    unit: str = ""
    gap: str = ""
    """Why there is no series."""


class OverlayBuilder:
    """Keeps in memory the curves of its last result, and no others."""

    def __init__(self, run: Run[Dataset]) -> None:
        self._run = run
        self._curves: dict[tuple[str, str], _Curve] = {}
        self._previous_curves: dict[tuple[str, str], _Curve] = {}

    def build_panels(
        self, view: SimulationView, layout: Layout, pins: Sequence[Pin]
    ) -> list[Panel]:
        """Return the plots of ``view``. What cannot be read or evaluated is a gap in its chart."""
        self._previous_curves, self._curves = self._curves, {}
        id = view.record.header.id
        pins = [pin for pin in pins if pin.record != id]
        panels = [Panel(chart, "requirement", (n,)) for n, chart in view.comparison_charts.items()]
        panels += [
            Panel(self._compose_chart(view, plot), "composed", plot) for plot in layout.plots
        ]
        for name in view.default_signals if layout.signals is None else layout.signals:
            chart = view.signals.get(name) or self._compose_chart(view, (name,))
            panels.append(Panel(chart, "signal", (name,)))
        results = []
        for panel in panels:
            results += self._add_pins(panel, id, pins, layout.differences) if pins else [panel]
        self._previous_curves = {}
        # One time axis for all, which covers a pinned simulation that is longer.
        ends = (series.x[-1] for panel in results for series in panel.chart.series if len(series.x))
        x_range = 0.0, float(max([view.record.header.model.stop_time, *ends]))
        results = [replace(p, chart=replace(p.chart, x_range=x_range)) for p in results]
        for panel in results:
            _ = panel.chart.y_range  # Computes the envelopes here, and not on the GUI thread.
        return results

    def _compose_chart(self, view: SimulationView, expressions: tuple[str, ...]) -> Chart:
        curves = {text: self._load_curve(view.record.header.id, text) for text in expressions}
        units = {curve.unit for curve in curves.values() if curve.series}
        unit = units.pop() if len(units) == 1 else ""
        series = [
            replace(curve.series, label=text + curve.series.label, colour=get_line_colour(index))
            for index, (text, curve) in enumerate(curves.items())
            if curve.series
        ]
        return Chart(
            title=", ".join(expressions) + (f" [{unit}]" if unit else ""),
            x_label="time [s]",
            x_range=(0.0, view.record.header.model.stop_time),
            series=tuple(series),
            marker=view.marker,
            gaps=tuple(f"{text}: {curve.gap}" for text, curve in curves.items() if curve.gap),
        )

    def _add_pins(
        self, panel: Panel, id: str, pins: Sequence[Pin], with_differences: bool
    ) -> list[Panel]:
        """Return ``panel`` of record ``id`` with a line for each pin, then the differences."""
        chart, expression_count = panel.chart, len(panel.expressions)
        pinned, differences, gaps = [], [], list(chart.gaps)
        for index, text in enumerate(panel.expressions):
            # The chart's own series may be cut to the time grid, and would differ at each step.
            own_series = self._load_curve(id, text).series if with_differences else None
            prefix = f"{text}, " if expression_count > 1 else ""
            for pin in pins:
                if (curve := self._load_curve(pin.record, text)).series is None:
                    gaps.append(f"{prefix}{pin.label}: {curve.gap}")
                    continue
                colour = get_line_colour(index + expression_count * pin.number)
                label = prefix + pin.label
                pinned.append(replace(curve.series, label=label, colour=colour, shape="dashed"))
                if own_series is not None:
                    x, y = subtract_series(own_series, curve.series)
                    is_polyline = curve.series.is_polyline
                    differences.append(
                        Series(label=label, colour=colour, x=x, y=y, is_polyline=is_polyline)
                    )
        # A prediction is dashed too, and would pass for a pinned simulation.
        measured = [series for series in chart.series if series.colour != "predicted"]
        panels = [replace(panel, chart=replace(chart, series=(*measured, *pinned), gaps=(*gaps,)))]
        if with_differences:
            title = f"Δ {', '.join(panel.expressions)}: shown − pinned"
            chart = replace(chart, title=title, series=(*differences,), bands=(), gaps=(*gaps,))
            panels.append(Panel(chart, "difference", panel.expressions))
        return panels

    def _load_curve(self, id: str, text: str) -> _Curve:
        if (key := (id, text)) not in self._curves:
            try:
                self._curves[key] = self._previous_curves.get(key) or self._read_curve(id, text)
            except CorruptRecordError:
                self._curves[key] = _Curve(None, gap="unreadable record")
            except MissingSignalsError:
                self._curves[key] = _Curve(None, gap="not recorded")
            except UsageError as error:
                self._curves[key] = _Curve(None, gap=str(error))
        return self._curves[key]

    def _read_curve(self, id: str, text: str, label: str = "") -> _Curve:
        record = self._run.dataset.read_record(id, [text])
        header = record.header
        unit = record.trace.units.get(text, "") if record.trace else ""
        if (waveform := record.stimulus.inputs.get(text)) is not None:
            series = build_input_series(waveform, header.model.stop_time)
            return _Curve(replace(series, label=label), unit)
        if text in header.signals and (trace := record.get_evaluation_trace()) is not None:
            return _Curve(Series(label=label, colour="ink", x=trace.time, y=trace[text]), unit)
        formula = parse_expression(self._run.state, text)
        # A replay stores no internal signals, so they come from the simulation that it repeats.
        if header.confirms and (missing_names := formula.signals - {"time", *header.signals}):
            original = self._run.dataset.read_record(header.confirms, missing_names)
            if missing_names & {*original.header.signals}:
                return self._read_curve(header.confirms, text, ", before the replay")
        return _Curve(replace(self._evaluate_expression(record, formula), label=label))

    def _evaluate_expression(self, record: Record, formula: Formula) -> Series:
        evaluator = create_record_evaluator(self._run, is_typed=True)
        record = evaluator.read_signals(record.header.id, [formula])
        trace = evaluator.select_trace(record, record.get_evaluation_trace(), formula)
        explanation = explain(formula, trace, record.header.model.stop_time)
        if not (parts := [part for part in explanation.parts if part.quantity is not None]):
            raise UsageError("too large to evaluate")
        values = parts[-1].quantity if formula.signals else parts[-1].threshold
        assert values is not None
        return Series(colour="ink", x=trace.time, y=values.copy())
