"""The pipeline from traces to automata, and the choice between the candidates."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product, takewhile
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from specs.errors import UsageError
from specs.signals.aliases import align_traces
from specs.signals.declarations import Declaration, Role
from specs.strategy import Observation
from specs.trace import Trace
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component
from surrogates.automaton.functions import format_start_name
from surrogates.data.preprocessing import MIN_SAMPLE_COUNT, to_training_trace
from surrogates.data.selection import select_signals
from surrogates.data.switches import LabelledComponent
from surrogates.data.training_data import TrainingData, der
from surrogates.learning.composition import (
    build_automaton,
    compose_automaton,
    lengthen_step,
    list_variables,
)
from surrogates.learning.delays import build_samplers, find_dead_times, format_delay
from surrogates.learning.diagram.diagram import DIAGRAM, InexactDiagramError, learn_diagram
from surrogates.learning.discovery import EquationFinder
from surrogates.learning.guards.edges import learn_edges
from surrogates.learning.latent.field import STARTS, LatentField, Start
from surrogates.learning.modes.discrete import label_discrete, list_indicators
from surrogates.learning.posterior import sample_automata
from surrogates.learning.refinement import refine_coefficients
from surrogates.learning.validation import EXACT_ERROR, CandidateModel, Validator
from surrogates.progress import Reporter, create_series_reporter, discard_report, report_bug
from surrogates.structure import Structure
from surrogates.threads import THREAD_COUNT, CancellablePool

Method = Literal["nha", "paper"]
type Regression = Callable[[TrainingData, CandidateModel | None], CandidateModel]
"""Learns a candidate afresh, given the previous one."""

EQUATIONS = "equations"
SOLVED_ERROR = 0.03
MAX_SIGNAL_COUNT = 24  # The most relevant ones. Latent states stand in for the others.
MAX_LATENT_SIGNAL_COUNT = 10  # A rollout's sensitivities cost the cube of this.


class Learner:
    """Keeps a few candidate automata up to date. The ``needed`` signals decide which is best.

    One candidate is the block diagram of the signals that ``declarations`` marks as internal. The
    others ignore those: one is fitted to derivatives and has hidden modes, and the rest are fitted
    to rollouts and have latent states.
    """

    def __init__(
        self,
        bounds: Mapping[str, tuple[float, float]],
        needed: Collection[str],
        *,
        method: Method,
        structure: Structure | None,
        rng: np.random.Generator,
        declarations: Mapping[str, Declaration] | None = None,
        report: Reporter = discard_report,
    ) -> None:
        self.bounds, self.needed, self.method = bounds, needed, method
        self.structure = structure or Structure()
        self.rng, self.report = rng, report
        self._candidates: dict[str, CandidateModel] = {}
        self._fields: dict[str, LatentField] = {}
        self._traces: list[Trace] = []
        self._round_count = 0
        self._retry_rounds: dict[str, int] = {}
        """By regression that has failed, the round in which it is tried again."""
        self._declarations = declarations or {}
        roles = {Role.OUTPUT, *[Role.STATE, Role.DERIVATIVE] * (method == "paper")}
        self._internal = {
            n for n, d in self._declarations.items() if d.role not in roles and n not in needed
        }

    def update(self, traces: Sequence[Trace], is_thorough: bool = False) -> list[CandidateModel]:
        """Learn from ``traces``, newest last, and return the candidates, best first.

        Unless ``is_thorough``, those that lag behind take turns to learn.
        """
        new_traces = [trace for trace in traces if all(trace is not old for old in self._traces)]
        self._traces = list(traces)
        self._round_count += 1
        validator = Validator(self._build_data(traces), self.needed)
        if unseen := self.structure.list_names(self.method == "paper") - {*validator.data.columns}:
            text = f"[structure] names {', '.join(sorted(unseen))}, which the learner does not see."
            self.report("notice", text=f'{text} With observe = "all" it sees the states.')
        for candidate in self._candidates.values() if new_traces else ():
            validator.record_test_error(candidate, new_traces)
        self._update_candidates(validator, is_thorough)
        for candidate in self._candidates.values():
            candidate.misfit = validator.compute_error(candidate.automaton, traces)
        return sorted(self._candidates.values(), key=lambda candidate: candidate.rank)

    def _update_candidates(self, validator: Validator, is_thorough: bool) -> None:
        """Update the candidates in turn, until one of them leaves little to learn."""
        ranked = sorted(self._candidates, key=lambda name: self._candidates[name].rank)
        lagging = [] if is_thorough or self._round_count <= 2 else ranked[2:]
        skipped = {name for i, name in enumerate(lagging) if i != self._round_count % len(lagging)}
        # A regression that ranks last is tried again only in rounds 4, 8, 16 and so on.
        deferred = lagging[-1:] * (self._round_count.bit_count() > 1)
        regressions: list[tuple[str, TrainingData, Regression]] = []
        if (
            self.method == "nha"
            and self._traces[-1].states
            and (data := self._build_internal_data()).states
        ):
            regressions.append((DIAGRAM, data, self._find_diagram))
        if len((data := validator.data).signals) > MAX_SIGNAL_COUNT:
            data = data.select_columns(select_signals(data, self.needed, MAX_SIGNAL_COUNT))
        regressions.append((EQUATIONS, data, self._find_equations))
        for name, data, regression in regressions:
            old = self._candidates.get(name)
            is_due = (old and old.has_structure) or name not in (*skipped, *deferred)
            if is_due and self._round_count >= self._retry_rounds.get(name, 0):
                self._update_regression(name, data, validator, regression)
            if (
                (new := self._candidates.get(name))
                and new.has_structure
                and new.score < SOLVED_ERROR
            ):
                return
        if validator.data.continuous and self.method == "nha":
            self._update_fields([s for s in STARTS if s.name not in skipped], validator)

    def prepare_for_search(self, candidate: CandidateModel) -> CandidateModel:
        """Return ``candidate`` with longer steps, if they change it far less than it errs."""
        if candidate.name not in self._fields:
            return candidate
        validator = Validator(self._build_data(self._traces), self.needed)
        allowed = min(candidate.score, 0.2) / 30
        automaton = lengthen_step(
            candidate.automaton, (6, 4, 3, 2), validator, self._traces, allowed
        )
        return replace(candidate, automaton=automaton)

    def sample_variants(self, candidate: CandidateModel, count: int) -> list[Automaton]:
        """Return ``count`` opposite pairs of automata that fit about as well as ``candidate``."""
        latent_field = self._fields.get(candidate.name)
        arguments = candidate.automaton, latent_field, candidate.residual_fields, self.rng
        return [automaton for _ in range(count) for automaton in sample_automata(*arguments)]

    def _build_internal_data(self) -> TrainingData:
        # A log, or a record of dataset format 1, lacks signals that the others hold.
        counts = [len({*trace.signals, *trace.aliases}) for trace in self._traces]
        complete = [t for t, n in zip(self._traces, counts, strict=True) if n > 0.8 * max(counts)]
        return TrainingData(align_traces(complete), self.bounds, self.structure.known)

    def _build_data(self, traces: Sequence[Trace]) -> TrainingData:
        # Without the states' derivatives, an event cannot be attributed to a component.
        hidden = self._internal | {der(name) for name in traces[0].states if self.method == "nha"}
        external = [
            replace(
                trace,
                signals={
                    name: trace[name]
                    for name in trace.signals
                    if name not in hidden or name in self.needed
                },
                events=trace.events if self.method == "paper" else None,
            )
            for trace in traces
        ]
        return TrainingData(external, self.bounds, self.structure.known)

    def _update_regression(
        self, name: str, data: TrainingData, validator: Validator, regression: Regression
    ) -> None:
        old, is_new = self._candidates.get(name), name not in self._candidates
        if old is not None and max(old.errors[-1], old.misfit) < EXACT_ERROR / 100:
            return
        self.report("phase", text=f"Looking for the {name}")
        try:
            if old is None:  # Learn from part of the data first, to be tested on the rest.
                old = regression(early := data.truncate_newest(), None)
                validator.record_test_error(old, data.traces[-1:], skip=len(early.traces[-1].time))
            new = (
                old if is_new and old.score < EXACT_ERROR else regression(data.copy_raw_data(), old)
            )
        except InexactDiagramError:
            self._retry_rounds[name] = 2 * self._round_count
            return
        except np.linalg.LinAlgError:
            self.report("notice", text=f"The traces are too ill-conditioned for the {name}.")
            return
        except (ArithmeticError, LookupError, ValueError) as error:  # The fields may yet succeed.
            report_bug(self.report, error)
            return
        # A rollout tests an automaton that was fitted to derivatives, even on its own traces.
        misfit = validator.compute_error(new.automaton, data.traces)
        if misfit > 1.5 * (old_misfit := validator.compute_error(old.automaton, data.traces)):
            new, misfit = old, old_misfit
        self._candidates[name] = replace(
            new,
            automaton=replace(new.automaton, errors=old.automaton.errors),
            errors=[1.5 * misfit] if is_new or new.has_structure else old.errors,
            misfit=misfit,
        )

    def _find_diagram(self, data: TrainingData, _: CandidateModel | None) -> CandidateModel:
        needed = {*self.needed, *self._traces[0].states[: not set(self.needed) & set(data.signals)]}
        return learn_diagram(Validator(data, needed), self._declarations, self.rng)

    def _find_equations(self, data: TrainingData, old: CandidateModel | None) -> CandidateModel:
        discrete = [label_discrete(data, signal) for signal in data.discrete]
        modes = [mode for part in (old.automaton.components if old else ()) for mode in part.modes]
        given = self.structure.components if self.method == "paper" else ()
        indicators = list_indicators(discrete)
        finder = EquationFinder(data, indicators, modes, self.rng, given)
        components = finder.find_components()
        if self.method == "paper":
            components = [
                self._fit_neural_flows(data, part, components, indicators) for part in components
            ]
        has_structure = all(component.is_exact for component in components) or any(
            len(component.modes) > 1 and not component.is_exact for component in components
        )
        automaton = build_automaton(data, [*discrete, *components], self.needed)
        # Other equations would only overfit the rollouts.
        if has_structure and self.method == "nha":
            automaton = refine_coefficients(automaton, Validator(data, self.needed))
        return CandidateModel(
            name=EQUATIONS,
            automaton=automaton,
            residual_fields=finder.fields,
            has_structure=has_structure,
        )

    def _fit_neural_flows(
        self,
        data: TrainingData,
        part: LabelledComponent,
        parts: Sequence[LabelledComponent],
        indicators: Sequence[str],
    ) -> LabelledComponent:
        from surrogates.learning.fields.neural_ode import fit_neural_flow  # Loads torch.

        self.report("phase", text=f"Training: {part.name}")
        variables = [*list_variables(data, parts, part), *indicators]
        report, modes = create_series_reporter(self.report, "loss"), []
        for index, mode in enumerate(part.modes):
            flow = fit_neural_flow(
                data, mode.flow, variables, part.labels == index, self.rng, report
            )
            modes.append(replace(mode, flow=flow))
        return replace(part, modes=modes)

    def _update_fields(self, starts: Sequence[Start], validator: Validator) -> None:
        data = validator.data
        names = select_signals(data, self.needed, MAX_LATENT_SIGNAL_COUNT)
        signals = [name for name in names if name in data.continuous]
        if len(signals) > MAX_LATENT_SIGNAL_COUNT:  # Each would grow latent states of its own.
            starts = [start for start in starts if start.unit_count is not None]
        early, levels = data.truncate_newest(), [name for name in names if name in data.discrete]
        discrete = [label_discrete(data, signal) for signal in levels]
        registers = find_dead_times(data, signals)
        drivers = (
            *list_indicators(discrete),
            *filter(registers.__contains__, map(format_delay, data.columns)),
        )
        early.columns |= {name: data.columns[name][: len(early.time)] for name in drivers}
        is_new = any(start.name not in self._candidates for start in starts)
        for stage, signal in product([data, early][: 1 + is_new], signals):
            stage.get_jet(signal)  # It denoises a column, which must not happen among threads.
        for start in starts if signals else ():
            old = self._fields.get(start.name)
            if not (old and old.drivers == drivers and set(old.signals) <= set(data.continuous)):
                self._fields[start.name] = LatentField(
                    start, data, signals, drivers, self.rng.spawn(1)[0]
                )

        @np.errstate(all="ignore")
        def fit_field(name: str) -> tuple[list[Component], list[float]]:
            """A new candidate first learns from part of the data, to be tested on the rest."""
            losses: list[float] = []

            def record_loss(loss: float) -> None:
                pool.raise_if_cancelled()
                losses.append(loss)

            stages = [data] if name in self._candidates else [early, data]
            try:
                return [
                    self._fields[name].fit_component(stage, record_loss) for stage in stages
                ], losses
            except np.linalg.LinAlgError:  # The data is ill-conditioned for this start only.
                return [], losses

        @cache
        def connect_discrete(*signals: str) -> list[Component]:
            switches = [learn_edges(data, part, (*data.inputs, *signals)) for part in discrete]
            return [*switches, *build_samplers(data, registers)]

        due = [start.name for start in starts if signals]
        with CancellablePool(THREAD_COUNT) as pool:
            for name, (components, losses) in zip(due, pool.map(fit_field, due), strict=True):
                if not components:
                    self.report(
                        "notice", text=f"The traces are too ill-conditioned for the {name}."
                    )
                    self._fields.pop(name)
                    continue
                self.report("phase", text=f"Training: {name}")
                report_loss = create_series_reporter(self.report, "loss")
                for loss in losses[-100:]:
                    report_loss(loss)
                field = self._fields[name]
                switching = connect_discrete(*sorted(field.signals))
                first, last = (
                    compose_automaton(data, [*switching, components[i]], field.step)
                    for i in (0, -1)
                )
                if (candidate := self._candidates.get(name)) is None:
                    candidate = CandidateModel(name=name, automaton=first)
                    validator.record_test_error(
                        candidate, data.traces[-1:], skip=len(early.traces[-1].time)
                    )
                automaton = replace(last, errors=candidate.automaton.errors)
                self._candidates[name] = replace(candidate, automaton=automaton)


def learn(
    observations: Sequence[Observation],
    *,
    rng: np.random.Generator,
    method: Method = "nha",
    structure: Structure | None = None,
) -> Automaton:
    """Return the best automaton for the outputs and states of some traces."""
    usable = [
        o for o in observations if o.trace is not None and len(o.trace.time) > MIN_SAMPLE_COUNT
    ]
    if not usable:
        raise UsageError(
            f"There is no trace of over {MIN_SAMPLE_COUNT} samples to learn from. "
            "Run or import one."
        )
    newest = usable[-1]
    assert newest.trace is not None
    names = [*newest.stimulus.inputs, *newest.stimulus.parameters]
    interval = float(np.median(np.diff(np.unique(newest.trace.time))))
    traces = [t for o in usable[-8:] if (t := to_training_trace(o, names, interval)) is not None]
    taken = {n: np.concatenate([t.get(format_start_name(n), t[n]) for t in traces]) for n in names}
    bounds = {name: (float(values.min()), float(values.max())) for name, values in taken.items()}
    # A simulation records its outputs first, and its locals after the first derivative.
    signals = [name for name in traces[-1].signals if name not in bounds]
    outputs = takewhile(lambda name: name not in map(der, traces[-1].states), signals)
    needed = list(dict.fromkeys([*outputs, *traces[-1].states]))
    local_names = {*signals, *traces[-1].aliases} - {*needed, *map(der, needed)}
    learner = Learner(
        bounds,
        needed[:MAX_SIGNAL_COUNT],
        method=method,
        structure=structure,
        rng=rng,
        declarations=dict.fromkeys(local_names, Declaration(role=Role.LOCAL)),
    )
    # As in a search: sums split among BLAS threads would depend on the thread count.
    with threadpool_limits(1):
        if len(traces) > 1:
            learner.update(traces[:-1])
        return learner.update(traces)[0].automaton
