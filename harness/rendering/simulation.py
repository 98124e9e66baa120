"""One simulation as charts: its signals, their prediction and what a requirement tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from harness.dataset.evaluation import RecordEvaluator
from harness.dataset.findings import ViolationCauses
from harness.dataset.records import OK, Record
from harness.dataset.runs import UNKNOWN, Run
from harness.dataset.store import CorruptRecordError, Dataset
from harness.formatting import collapse_whitespace, format_version
from harness.rendering.charts import Band, Chart, Series, format_number, format_seconds
from harness.rendering.theme import get_mode_colour
from specs import parse
from specs.errors import UsageError
from specs.explanation import Explanation, SubformulaResult, explain
from specs.jit import JIT_THRESHOLD
from specs.stimulus import Waveform
from specs.stl.analysis.margins import Mask
from specs.stl.analysis.vacuity import require_temporal_operator
from specs.stl.formula import Formula
from specs.stl.monitor import Verdict
from specs.trace import Floats, Trace
from specs.violation_attribution import attribute_violation

if TYPE_CHECKING:
    from harness.dataset.journal import RequirementResult, RunState, Simulated
    from surrogates.automaton.automaton import Automaton, Prediction

MAX_DEFAULT_SIGNALS = 7
MAX_COMPARISON_CHARTS = 2
MODE_LANE_FRACTION = 0.24
"""The fraction of a chart's height that shows modes."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulationView:
    """The texts and charts of one record under one requirement."""

    record: Record
    entry: Simulated | None
    """Of the simulation, or of the one that it confirms. None if an earlier run made it."""
    heading: str
    sentence: str
    violated: bool
    marker: float | None
    """The time that ``sentence`` names."""
    comparison_charts: dict[str, Chart]
    """By the label of the compared quantity."""
    signals: dict[str, Chart]
    default_signals: list[str]
    """The signals to display until the user selects others."""
    explained: RequirementResult | None = None
    """The result of ``explain``, if it has explained this record."""

    @property
    def default_charts(self) -> list[Chart]:
        return [
            *self.comparison_charts.values(),
            *map(self.signals.__getitem__, self.default_signals),
        ]


class SimulationViewBuilder:
    """Builds views of a run's simulations, and caches recent records and automata."""

    def __init__(self, run: Run[Dataset]) -> None:
        self.run = run
        self.load_automaton: Callable[[int], Automaton] = lru_cache(8)(run.automaton)
        self._read_record = lru_cache(2)(run.dataset.read_record)
        self._parse_formula = lru_cache(None)(run.state.parse_requirement)

    def build_view(self, id: str, requirement: str, predict: bool = True) -> SimulationView:
        """Return the view of record ``id``. With ``predict``, it includes an automaton's rollout.

        ``requirement`` is the name of one of the run's, or else the text of a new one. Raises
        CorruptRecordError if the record is unreadable. Any other error omits only the affected
        charts, and is named in ``sentence``.
        """
        record, state = self._read_record(id), self.run.state
        assert state.started is not None
        header, trace = record.header, record.get_evaluation_trace()
        entries = {entry.record: entry for entry in state.simulated}
        entry = entries.get(header.confirms or id)
        is_typed = requirement not in state.started.requirements
        evaluator = create_record_evaluator(self.run, is_typed)
        if state.settings is None and not is_typed:  # The run has checked that they are constant.
            evaluator = replace(evaluator, parameters=header.parameters)
        notes, surrogate, grid = [], None, evaluator.read_time_grid(record)
        if header.status != OK:
            notes.append(f"{header.status.replace('_', ' ').capitalize()}: {header.message}")
        is_other_version = header.model.hash != state.started.model_hash
        try:
            if predict and len(grid) and not is_other_version:
                surrogate = self._predict_trace(record, entry, grid)
        except ValueError as error:  # Corrupt, or stored by another release.
            notes.append(f"No prediction: {error}")
        explanation, comparison_charts, requirement_signals = None, {}, []
        try:
            if is_typed:
                formula = parse_typed_requirement(state, requirement)
            elif state.started.requirements[requirement] == UNKNOWN:
                raise UsageError("The text of the requirement was in a corrupt journal line.")
            else:
                formula = self._parse_formula(requirement)
            requirement_signals = sorted(formula.signals)
            if record.trace is not None:
                if record.trace.aliases.keys() & formula.signals:
                    record = record.restore_aliases(formula.signals)
                    header, trace = record.header, record.get_evaluation_trace()
                requirement_trace = evaluator.select_trace(record, trace, formula)
                explanation = explain(formula, requirement_trace, header.model.stop_time)
                comparison_charts = _build_comparison_charts(
                    record, requirement_trace, formula, explanation, surrogate
                )
                notes += [_format_margins(explanation), explanation.sentence]
        except UsageError as error:
            notes.append(str(error))
        if header.parameters:
            values = (
                f"{name} = {format_number(value)}" for name, value in header.parameters.items()
            )
            notes.append(f"Parameters: {', '.join(values)}.")
        names = dict.fromkeys([*header.inputs, *state.started.outputs, *sorted(header.signals)])
        signals = {
            name: _build_signal_chart(record, trace, name, surrogate)
            for name in names
            if name in header.inputs or name in header.signals
        }
        signals |= self._build_internal_charts(record, surrogate)
        explained = self.find_explained_result(requirement)
        if (
            explained
            and (causes := explained.causes)
            and id in (explained.record, causes.original_record)
        ):
            signals |= _shade_causes(signals, causes)
            requirement_signals += [cause.name for cause in causes.needed]
        else:
            explained = None
        marker = explanation.time if explanation else None
        interface = [*header.inputs, *state.started.outputs]
        preferred_names = dict.fromkeys([*requirement_signals, *interface])
        default_signals = [name for name in preferred_names if name in signals][
            :MAX_DEFAULT_SIGNALS
        ]
        heading = _format_heading(entry, entries.get(id), record)
        if is_other_version and header.model.hash and state.started.model_hash != UNKNOWN:
            heading += f" (another model version, {format_version(header.model.hash)})"
        return SimulationView(
            record=record,
            entry=entry,
            heading=heading,
            sentence=collapse_whitespace(" ".join(notes)),
            violated=(
                explanation.verdict is Verdict.VIOLATED
                if explanation
                else id in entries and requirement in entries[id].violated
            ),
            marker=marker,
            explained=explained,
            comparison_charts=comparison_charts,
            signals={name: replace(chart, marker=marker) for name, chart in signals.items()},
            default_signals=[name for name in signals if name in default_signals],
        )

    def find_explained_result(self, requirement: str) -> RequirementResult | None:
        """Return the result of the newest ``explain`` of this run's counterexample, if any."""
        dataset, own = self.run.dataset, self.run.state.standings.get(requirement)
        if own is None or own.causes or own.verdict != "falsified":
            return own if own and own.causes else None
        for run_id in reversed(dataset.list_run_ids()):
            if run_id <= self.run.id:
                break
            if (started := dataset.read_start_entry(run_id)) and started.method == "explain":
                result = Run(dataset, run_id).state.standings.get(requirement)
                if result and result.causes and result.causes.original_record == own.record:
                    return result
        return None

    def _build_internal_charts(
        self, record: Record, surrogate: _Surrogate | None
    ) -> dict[str, Chart]:
        """A replay stores no internal signals, so they come from the simulation that it repeats."""
        if not record.header.confirms:
            return {}
        try:
            original = self._read_record(record.header.confirms)
        except CorruptRecordError:
            return {}
        names = sorted({*original.header.signals} - {*record.header.signals})
        trace = original.get_evaluation_trace() if names else None
        return {
            name: _build_signal_chart(original, trace, name, surrogate, "FMU, before the replay")
            for name in names
            if name not in record.header.inputs
        }

    def _predict_trace(
        self, record: Record, entry: Simulated | None, grid: Floats
    ) -> _Surrogate | None:
        """Roll out the automaton that proposed the input, or else the newest one."""
        if not (automaton_entries := self.run.state.automata):
            return None
        proposer = entry.automaton if entry else None
        automaton = self.load_automaton(proposer or automaton_entries[-1].number)
        if not {*automaton.inputs} <= {*record.header.inputs, *record.header.parameters}:
            return None
        prediction = automaton.predict(record.stimulus, grid)
        return _Surrogate("predicted" if proposer else "fitted", automaton, prediction)


def create_record_evaluator(run: Run[Dataset], is_typed: bool) -> RecordEvaluator:
    """Return the evaluator for the requirements of ``run`` or, with ``is_typed``, for new text."""
    state = run.state
    return RecordEvaluator(
        run.dataset,
        state.settings.parameters if state.settings else {},
        state.started.model_hash if state.started else "",
        estimates_derivatives=is_typed,
    )


def parse_typed_requirement(state: RunState, text: str) -> Formula:
    """Parse ``text`` as if it were in the run's problem file. Raises UsageError."""
    symbols = state.get_symbols()
    formula = parse(text, state.started.definitions if state.started else {}, symbols)
    require_temporal_operator(formula, state.settings.parameters if state.settings else ())
    return formula


def preload_monitor() -> None:
    """Load the compiled STL monitor, so that the first view of a live run is not delayed."""
    parse("always (x > 0)").robustness(
        {"time": np.arange(JIT_THRESHOLD), "x": np.ones(JIT_THRESHOLD)}
    )


@dataclass(frozen=True, eq=False)
class _Surrogate:
    label: str
    automaton: Automaton
    prediction: Prediction

    def build_series(self, values: Floats) -> Series:
        time = self.prediction.trace.time
        return Series(label=self.label, colour="predicted", shape="dashed", x=time, y=values)

    def build_mode_bands(self, signal: str) -> tuple[Band, ...]:
        """Return a lane for each mode of the component that contains ``signal``.

        The fallback is a stateless component, such as a gearbox, which switches the others.
        """
        components = self.automaton.components
        switching = [(n, c) for n, c in enumerate(components) if len(c.modes) > 1]
        component_indices = [n for n, c in switching if signal in (*c.states, *c.readouts)]
        component_indices += [n for n, c in switching if not c.states]
        if not component_indices:
            return ()
        modes, active = (
            components[component_indices[0]].modes,
            self.prediction.modes[:, component_indices[0]],
        )
        height = MODE_LANE_FRACTION / len(modes)
        return tuple(
            Band(
                label=mode.name,
                colour=get_mode_colour(index),
                intervals=_mask_to_intervals(
                    self.prediction.trace.time, active == index, extend_to_next=True
                ),
                lane=(index * height, (index + 1) * height),
            )
            for index, mode in enumerate(modes)
        )


def _shade_causes(charts: Mapping[str, Chart], causes: ViolationCauses) -> dict[str, Chart]:
    """Return the chart of each input that a violation needs, with a band over its stretches."""
    shaded = {}
    for name in charts.keys() & {cause.name for cause in causes.needed if cause.start is not None}:
        intervals = np.array(sorted({(c.start, c.end) for c in causes.needed if c.name == name}))
        intervals[:, 1] = np.maximum.accumulate(intervals[:, 1])
        band = Band(label="needed", colour="violation", intervals=intervals, opacity=0.2)
        shaded[name] = replace(charts[name], bands=(*charts[name].bands, band))
    return shaded


def _format_margins(explanation: Explanation) -> str:
    margins, parts = explanation.margins, [f"Robustness {format_number(explanation.robustness)}"]
    if margins.margin not in (np.inf, explanation.robustness):
        parts.append(f"margin {format_number(margins.margin)}")
    if margins.time_margin is not None:
        parts.append(f"time margin {format_seconds(margins.time_margin)}")
    return f"{', '.join(parts)}."


def _format_heading(entry: Simulated | None, replay_entry: Simulated | None, record: Record) -> str:
    heading = f"Simulation {entry.number}" if entry else "A stored simulation"
    if replay_entry is not None and replay_entry.purpose == "refutation":
        return f"{heading}, replayed precisely: the violation vanished"
    if record.header.confirms:
        return f"{heading}, replayed precisely"
    return f"{heading}: {entry.reason}" if entry and entry.reason else heading


def _mask_to_intervals(time: Floats, active: Mask, extend_to_next: bool) -> Floats:
    """Return [run, 2]: the times of the first and last (or next) sample of each active run."""
    edges = np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)
    return time[np.minimum(edges - [0, not extend_to_next], len(time) - 1)]


def _build_time_chart(
    record: Record, name: str, series: Sequence[Series], bands: Sequence[Band], title: str = ""
) -> Chart:
    unit = record.trace.units.get(name) if record.trace else None
    return Chart(
        title=(title or name) + (f" [{unit}]" if unit else ""),
        x_label="time [s]",
        x_range=(0.0, record.header.model.stop_time),
        series=tuple(series),
        bands=tuple(bands),
    )


def _build_signal_chart(
    record: Record, trace: Trace | None, name: str, surrogate: _Surrogate | None, label: str = "FMU"
) -> Chart:
    if (waveform := record.stimulus.inputs.get(name)) is not None:
        input_series = build_input_series(waveform, record.header.model.stop_time)
        return _build_time_chart(record, name, [input_series], ())
    assert trace is not None
    series = [Series(label=label, colour="measured", x=trace.time, y=trace[name])]
    if surrogate is None or name not in surrogate.prediction.trace:
        return _build_time_chart(record, name, series, ())
    series.append(surrogate.build_series(surrogate.prediction.trace[name]))
    return _build_time_chart(record, name, series, surrogate.build_mode_bands(name))


def build_input_series(waveform: Waveform, stop_time: float) -> Series:
    """Return the input's polyline. The stimulus is complete even if the simulation failed."""
    times = np.concatenate([[min(0.0, waveform.times[0])], waveform.times])
    times = np.append(times, max(stop_time, times[-1]))
    values = np.pad(waveform.values, 1, mode="edge")
    if not waveform.linear:
        times, values = np.repeat(times, 2)[1:], np.repeat(values, 2)[:-1]
    return Series(label="input", colour="ink", x=times, y=values, is_polyline=True)


def _build_comparison_charts(
    record: Record,
    trace: Trace,
    formula: Formula,
    explanation: Explanation,
    surrogate: _Surrogate | None,
) -> dict[str, Chart]:
    """Return the chart of the deciding comparison, then those of other quantities, by label."""
    parts: dict[str, SubformulaResult] = {}
    for part in filter(None, [explanation.critical_part, *explanation.parts]):
        if part.quantity is not None:
            parts.setdefault(part.label, part)
    predicted = _predict_quantities(record, formula, surrogate) if surrogate else {}
    time, charts = trace.time, {}
    violation_masks = (
        attribute_violation(explanation, time) if explanation.verdict is Verdict.VIOLATED else {}
    )
    for part in list(parts.values())[:MAX_COMPARISON_CHARTS]:
        assert part.quantity is not None and part.threshold is not None
        series = [
            Series(label="FMU", colour="measured", x=time, y=part.quantity),
            Series(label="threshold", colour="ink", shape="dotted", x=time, y=part.threshold),
        ]
        if surrogate and part.label in predicted:
            series.append(surrogate.build_series(predicted[part.label]))
        bands = [Band(label="false", colour="muted", intervals=part.false_intervals, opacity=0.13)]
        # A true premise is not itself a violation.
        if violation_masks and (part.polarity or part is explanation.critical_part):
            intervals = _mask_to_intervals(
                time, violation_masks[part.formula, part.polarity], extend_to_next=False
            )
            bands.append(
                Band(
                    label="violation",
                    colour="violation",
                    intervals=intervals,
                    opacity=0.35,
                    min_columns=7,
                )
            )
        chart = _build_time_chart(record, part.label, series, bands, part.text)
        charts[part.label] = replace(chart, marker=explanation.time)
    return charts


def _predict_quantities(
    record: Record, formula: Formula, surrogate: _Surrogate
) -> dict[str, Floats]:
    """Return the surrogate's prediction of each compared quantity, by label."""
    try:
        parts = explain(formula, surrogate.prediction.trace, record.header.model.stop_time).parts
    except UsageError:  # The prediction lacks a signal, or has diverged.
        return {}
    return {part.label: part.quantity for part in parts if part.quantity is not None}
