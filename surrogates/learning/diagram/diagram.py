"""Builds an automaton from the laws between a plant's internal variables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from specs.signals.declarations import Declaration
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.definition import Component, Mode
from surrogates.automaton.functions import Function, Monomial, Row
from surrogates.data.derivatives import find_runs, subsample_evenly
from surrogates.data.training_data import TrainingData, der
from surrogates.learning.composition import compose_automaton, lengthen_step
from surrogates.learning.delays import Registers, build_samplers
from surrogates.learning.diagram.regression import Laws, select_parents
from surrogates.learning.diagram.relations import add_clock_column, add_impact_column, build_switch
from surrogates.learning.diagram.sampling import (
    add_held_part,
    estimate_hold_period,
    find_delay,
    find_schedule,
    solve_ticks,
)
from surrogates.learning.diagram.solver import MAX_APPROXIMATION_COUNT, Solver
from surrogates.learning.fields.residual_field import (
    MAX_NETWORK_NOISE,
    MAX_SPARSE_RESIDUAL,
    ResidualField,
)
from surrogates.learning.guards.edges import add_clock, fit_initial_values
from surrogates.learning.latent.field import STARTS, LatentField, Start
from surrogates.learning.modes.discrete import compute_indicators
from surrogates.learning.refinement import map_rows
from surrogates.learning.sparse_regression import evaluate_row
from surrogates.learning.validation import CandidateModel, Validator

type Declarations = Mapping[str, Declaration]
type Slowdowns = dict[str, dict[Monomial, float]]
"""By stiff state and product of mode indicators, the factor on its rate that makes steps stable."""

DIAGRAM = "block diagram"
MIN_NETWORK_ERROR = 0.01  # A law that leaves less gets no network.
MAX_NETWORK_COUNT = 8
MAX_INEXACT_COUNT = 36  # Each takes about 0.1 s to find.
MAX_STATIC_ERROR = 0.03  # A diagram that errs by more is tried with latent states too.
MAX_UNEXPLAINED_COUNT = 3
MAX_DRIVER_COUNT = 12
MAX_SCHEDULE_COUNT = 12
MAX_UNRELATED_COUNT = 40  # States that are no declared ancestors, and may yet be read.
MAX_STEP_COUNT = 4000  # A state that needs more steps in a rollout is stiff.
MAX_PROBE_COUNT = 30
STABLE_STEP = 2.0  # The product of a Runge-Kutta step and the fastest rate.


class InexactDiagramError(Exception):
    """Too many laws are inexact or need a network. Their errors would add up."""


def learn_diagram(
    validator: Validator, declarations: Declarations, rng: np.random.Generator
) -> CandidateModel:
    """Return a model of the validator's needed signals.

    Raises InexactDiagramError if the recorded signals reveal too little.
    """
    data = validator.data
    diagram = Diagram(data.copy_raw_data(), validator.needed, declarations, (), rng)
    automaton, max_step, slowdowns = diagram.build_automaton()
    options = [(_slow_down(automaton, slowdowns), max_step, diagram)]
    if (
        diagram.unexplained
        and validator.compute_error(options[0][0], data.traces) > MAX_STATIC_ERROR
    ):
        for start in STARTS[:2]:
            other = diagram.add_latent_states(start, min(automaton.step, max_step))
            options.append((_slow_down(other, slowdowns), min(max_step, 3 * other.step), diagram))
    # Stiff states may be slowed down, left alone, or taken to be at rest if laws then give them.
    options += [(automaton, max_step, diagram)] * bool(slowdowns)
    if slowdowns and sum(der(n) in diagram.inexact for n in slowdowns) <= MAX_APPROXIMATION_COUNT:
        diagram = Diagram(data.copy_raw_data(), validator.needed, declarations, slowdowns, rng)
        options.append((*diagram.build_automaton()[:2], diagram))
    errors = [validator.compute_error(automaton, data.traces) for automaton, _, _ in options]
    automaton, max_step, diagram = options[np.argmin(errors)]
    factors = [k for k in (20, 10, 6, 4, 3, 2) if k * automaton.step <= max_step]
    allowed = min(*errors, 0.1) / 10 + 3e-4
    return CandidateModel(
        name=DIAGRAM,
        automaton=lengthen_step(automaton, factors, validator, data.traces, allowed),
        residual_fields=diagram.fields,
        has_structure=not diagram.fields and not diagram.unexplained,
    )


def _slow_down(automaton: Automaton, slowdowns: Slowdowns) -> Automaton:
    def scale_flow(name: str, row: Row) -> Row:
        changes = slowdowns.get(name, {}).items() if row.reads == {der(name)} else ()
        return replace(row, terms=(*row.terms, *(((der(name), *m), k - 1) for m, k in changes)))

    return map_rows(automaton, scale_flow)


class Diagram:
    """Models the ``needed`` signals of ``data``, and the variables that they depend on.

    The ``stiff_states`` are taken to be at rest. ``fields`` holds the posteriors of inexact laws.
    """

    def __init__(
        self,
        data: TrainingData,
        needed: Collection[str],
        declarations: Declarations,
        stiff_states: Collection[str],
        rng: np.random.Generator,
    ) -> None:
        self._data, self._needed = data, [name for name in data.signals if name in needed]
        self._units = {name: declared.unit for name, declared in declarations.items()}
        self._dependencies = {
            n: d.dependencies for n, d in declarations.items() if d.dependencies is not None
        }
        self._states = states = [name for name in data.states if name not in stiff_states]
        goals = list(self._needed)
        for name in goals:  # Declared ancestors. Any other that a law reads is solved on demand.
            parents = [name] if name in states else self._dependencies.get(name, states)
            goals += [der(n) for n in parents if n in states and der(n) not in goals]
        if len(states) - MAX_UNRELATED_COUNT > len(goals) > len(self._needed):
            self._states = [name for name in states if der(name) in goals]
        self.fields: list[ResidualField] = []
        self.inexact: set[str] = set()
        self.unexplained: list[str] = []
        """States and held variables that depend on something that the plant hides."""
        self._laws: Laws = {}
        """Those that the solver lacks, or has only approximated."""
        self._registers: Registers = {}
        self._owners: dict[str, str] = {}
        """By discrete variable, indicator or clock, the discrete variable."""
        resting = list(map(der, stiff_states))
        self._solver = solver = Solver(data.columns, [*data.inputs, *self._states, *resting], rng)
        solver.laws |= dict.fromkeys(resting, Row())
        for state, text in data.known.items():  # The laws may read what the user knows.
            if (row := Row(known=text)).reads <= {"time", *data.bounds, *self._states}:
                solver.columns[name := f"known({state})"] = evaluate_row(row, data.columns)
                data.columns[name], solver.laws[name] = solver.columns[name], row
                solver.known.append(name)
        self._add_discrete_roots()
        self._find_laws(goals)

    def _find_laws(self, goals: list[str]) -> None:
        """Look for exact laws, then for variables that depend on time, then approximate."""
        data, solver = self._data, self._solver
        periods: dict[str, float] = {}

        def add_held_roots(names: Sequence[str]) -> None:
            for name in names:
                if (period := estimate_hold_period(data, name)) and not solver.solve_linear(name):
                    periods[name] = period
                    solver.add_root(name, {})

        add_held_roots(solver.unknown)
        for name in goals:
            if name in self._dependencies and name not in solver.known:
                solver.solve_declared(name, self._list_parents(name))
        goals += solver.unknown * bool(periods)  # A sampler may read any variable.
        solver.solve_goals(goals)
        for name in solver.list_targets(goals) if not set(goals) <= set(solver.known) else ():
            if schedule := len(self._laws) < MAX_SCHEDULE_COUNT and find_schedule(data, name):
                self._laws[name] = solver.laws[name] = schedule
                solver.add_root(name, {})
            elif (chain := find_delay(data, solver.known, name)) and not solver.solve_linear(name):
                self._registers |= chain
                solver.add_root(name, {})
            elif held := add_held_part(data, name, self._dependencies.get(name, ())):
                solver.columns[held] = data.columns[held]
                add_held_roots([held])
        solver.solve_goals(goals, may_approximate=True)
        for period in dict.fromkeys(periods.values()):
            held_names = [name for name in periods if periods[name] == period]
            registers, laws = solve_ticks(data, solver, held_names, period)
            self._registers, self._laws = self._registers | registers, self._laws | laws

    def build_automaton(self) -> tuple[Automaton, float, Slowdowns]:
        """Return the automaton, its longest stable step in seconds, and its stiff states."""
        data, slowdowns = self._data, dict[str, dict[Monomial, float]]()
        automaton = compose_automaton(data, self._build_components(), data.interval)
        rates = self._compute_rates(automaton)
        max_step = max(
            STABLE_STEP / max(rates.values(), default=1e-99), data.horizon / MAX_STEP_COUNT
        )
        for (name, modes), rate in rates.items():
            if rate * max_step > 1.3 * STABLE_STEP:
                slowdowns.setdefault(name, {})[modes] = 1 / (rate * max_step)
        return replace(automaton, step=min(data.interval, max_step)), max_step, slowdowns

    def add_latent_states(self, start: Start, step: float) -> Automaton:
        """Return the automaton with a latent field in place of the ``unexplained`` signals' laws.

        A controller's hidden states then become latent ones, and the plant keeps its laws.
        """
        data, laws = self._data, self._solver.laws | self._laws
        signals = self.unexplained[:MAX_UNEXPLAINED_COUNT]
        # A state that a signal drives would explain it backwards, but controllers read needed ones.
        drivers = [
            name
            for name in self._states
            if name not in signals
            and (name in self._needed or laws.get(der(name), Row()).reads.isdisjoint(signals))
        ]
        field = LatentField(start, data, signals, drivers[:MAX_DRIVER_COUNT], self._solver.rng)
        components = self._build_components(field.fit_component(data, lambda _: None))
        return compose_automaton(data, components, min(step, field.step))

    def _build_components(self, latent: Component | None = None) -> list[Component]:
        """Return the discrete variables, the continuous part, and the sampled parts."""
        data, solver, used = self._data, self._solver, list(self._needed)
        switches: dict[str, Component] = {}
        own = {*latent.states, *latent.readouts} if latent else set()
        for name in used:  # It grows, breadth first.
            if latent and name in own:
                reads = latent.modes[0].flow.reads | latent.modes[0].readout.reads
            elif (owner := self._owners.get(name)) is not None:
                if owner not in switches:
                    switches[owner] = self._build_switch(owner)
                edges = switches[owner].edges
                reads = set().union(*(edge.guard.reads | edge.reset.reads for edge in edges))
                reads.update(*(edge.reset.rows for edge in edges))
            elif name in self._registers:
                reads = {source := self._registers[name][1]}
                if self._has_hidden_cause(name, self._laws.get(source, Row())):
                    self._mark_unexplained(name)
            else:
                reads = {der(name)} if name in self._states else self._complete_law(name).reads
            if name in self._states and (
                impacts := add_impact_column(data, name, list(solver.partitions))
            ):
                self._owners |= dict.fromkeys([impacts, f"clock({impacts})"], impacts)
                reads.add(impacts)
            if name in solver.laws:  # A declared state may act once it leaves its observed range.
                reads |= {n for n in self._dependencies.get(name, ()) if der(n) in solver.laws}
            used += sorted(reads - {"time", *data.bounds, *used})
        used = [name for name in used if name not in own]
        for owner, switch in switches.items():
            if (clock := f"clock({owner})") in used and clock not in switch.states:
                switches[owner] = add_clock(switch, clock)
        states = [name for name in self._states if name in used]
        flow = Function(rows={name: Row(terms=(((der(name),), 1.0),)) for name in states})
        readout = Function(rows={k: v for k, v in (solver.laws | self._laws).items() if k in used})
        continuous = Component(
            name="continuous variables",
            initial=fit_initial_values(data, states),
            modes=(Mode(name="always", flow=flow, readout=readout),),
            limits={name: data.estimate_limits(name) for name in states if der(name) in self._laws},
        )
        registers = {name: value for name, value in self._registers.items() if name in used}
        return [
            *switches.values(),
            *filter(None, [latent]),
            continuous,
            *build_samplers(data, registers),
        ]

    def _has_hidden_cause(self, held: str, law: Row) -> bool:
        """Whether ``law``, which gives the next value of ``held``, errs by more than noise."""
        # A law that reads its own past accumulates its errors.
        is_recursive = any(held in name for name in law.reads)
        column = self._data.columns[held]
        limit = (
            MIN_NETWORK_ERROR * np.diff(column).std()
            if is_recursive
            else MAX_STATIC_ERROR * column.std()
        )
        return bool(law.error > limit)

    def _mark_unexplained(self, name: str) -> None:
        signal = next((s for s in self._states if name in (der(s), f"held({der(s)})")), name)
        is_held = name in self._registers and name in self._data.signals  # Not a lagged copy.
        if signal not in self.unexplained and (signal != name or is_held):
            self.unexplained.append(signal)

    def _build_switch(self, owner: str) -> Component:
        data, solver = self._data, self._solver
        own = [owner, *solver.partitions.get(owner, ()), f"clock({owner})"]
        # An FMU may declare a guard's variables as dependencies of the laws that it switches.
        readers = [
            name for name, law in (solver.laws | self._laws).items() if law.reads.intersection(own)
        ]
        parents = [*data.inputs, *data.signals]
        if readers and set(readers) <= self._dependencies.keys():
            parents = [parent for name in readers for parent in self._list_parents(name)]
            parents = [name for name in parents if name not in self._owners]
        variables = [*data.inputs, *self._needed, *solver.known, *solver.unknown]
        units = self._units | dict.fromkeys(map("clock({})".format, self._owners), "s")
        causes = solver.list_independent(own)
        return build_switch(data, owner, variables, parents, causes, self._states, units)

    def _compute_rates(self, automaton: Automaton) -> dict[tuple[str, Monomial], float]:
        """Return by state and modes the fastest eigenvalue, in 1/s, in which it takes most part."""
        data, simulator, rates = (
            self._data,
            automaton.simulator,
            dict[tuple[str, Monomial], float](),
        )
        indices = [i for i, name in enumerate(automaton.states) if name in self._states]
        names = [automaton.states[i] for i in indices]
        changes = np.array([1e-6 * data.compute_spread(name) for name in names])
        labels = np.transpose(
            [
                np.argmax([data.columns.get(m.name, data.time) for m in c.modes], 0)
                for c in automaton.components
            ]
        )
        # The first sample in each combination of modes, and a few others.
        samples = np.unique(labels, axis=0, return_index=True)[1][:MAX_PROBE_COUNT]
        for sample in [*samples, *subsample_evenly(np.arange(len(labels)), 12)] if names else ():
            points = {
                n: np.full(len(names) + 1, data.columns.get(n, data.time)[sample])
                for n in simulator.registers
            }
            for i, name in enumerate(names):
                points[name][i] += changes[i]
            flows = simulator.evaluate_flow(labels[sample], points)[:, indices]
            values, vectors = np.linalg.eig(
                np.nan_to_num((flows[:-1] - flows[-1]) / changes[:, None])
            )
            owners = np.abs(vectors * np.linalg.pinv(vectors).T).argmax(axis=0)
            active = zip(automaton.components, labels[sample], strict=True)
            modes = tuple(c.modes[i].name for c, i in active if len(c.modes) > 1)
            for value, index in zip(np.abs(values), owners, strict=True):
                rates[names[index], modes] = max(rates.get((names[index], modes), 1e-99), value)
        return rates

    def _add_discrete_roots(self) -> None:
        """Make roots of the variables that have few values, unless others give them."""
        data, solver = self._data, self._solver
        levels = {name: np.unique(data.columns[name]) for name in data.discrete}
        is_real = {name: bool(np.any(values % 1)) for name, values in levels.items()}
        for name in sorted(levels, key=lambda n: (-len(levels[n]), is_real[n], np.ptp(levels[n]))):
            is_echo = is_real[name] and data.jumps[1:][np.diff(data.columns[name]) != 0].all()
            # A time stamp or a latched value is new each time, and no mode.
            runs = data.traces[0][name][find_runs(data.traces[0][name])[0]]
            is_latch = is_real[name] and len(set(runs)) == len(runs) > 2
            if not is_echo and not is_latch and not solver.solve_linear(name):
                indicators = compute_indicators(name, data.columns[name])
                data.columns |= indicators
                self._owners |= dict.fromkeys([name, *indicators, f"clock({name})"], name)
                solver.add_root(name, indicators)
        for name in solver.partitions if data.events else ():
            solver.known.append(clock := add_clock_column(data, name))
            solver.columns[clock] = data.columns[clock]

    def _list_parents(self, name: str) -> list[str]:
        """Return the declared parents, and the parameters and discrete roots, which they omit."""
        continuous = {
            *self._data.states,
            *(name for name in self._data.inputs if np.ptp(self._data.traces[0][name])),
            *map("clock({})".format, self._owners),
        }
        roots = (root for root in self._solver.known if root not in self._solver.laws)
        return [
            root for root in roots if root in self._dependencies[name] or root not in continuous
        ]

    def _complete_law(self, name: str) -> Row:
        """Return the law of ``name``, after fitting a network if it has no close one."""
        data, solver = self._data, self._solver
        if name in self._laws:
            return self._laws[name]
        solver.solve_goals([name])
        if name in solver.laws and name not in solver.inexact:
            return solver.laws[name]
        if len(self.inexact) == MAX_INEXACT_COUNT:
            raise InexactDiagramError
        mask = np.ones(len(data.time), bool)
        for state in (state for state in self._states if der(state) == name):
            # The law does not hold where a limit stops the state.
            mask = ~np.isin(data.columns[state], data.estimate_limits(state))
        variables = solver.inexact.get(name, solver.known)
        is_declared = name in self._dependencies and name not in solver.inexact
        parents = self._list_parents(name) if is_declared else variables
        for other, law in solver.laws.items() if is_declared else ():
            is_local = other in data.signals and other not in solver.inexact
            parents += [other] * (is_local and len(law.reads) > 1 and law.reads <= {*parents})
        law, error = solver.fit_symbolic_law(name, parents, mask)
        # A declaration is overruled if it fits much worse.
        if is_declared and 3 * solver.approximate_law(name, variables)[1] < error:
            law, error = solver.fit_symbolic_law(name, parents := variables, mask)
        if error > MIN_NETWORK_ERROR and parents:
            if len(self.fields) == MAX_NETWORK_COUNT:
                raise InexactDiagramError
            base, values = law if error < MAX_SPARSE_RESIDUAL else Row(), data.columns[name]
            parents = select_parents(solver.columns, parents, name)
            field = ResidualField(data, values, 0 * values, base, parents, mask)
            if field.noise > MAX_NETWORK_NOISE and error >= MAX_SPARSE_RESIDUAL:
                self._mark_unexplained(name)
            if field.noise < MAX_NETWORK_NOISE or error >= MAX_SPARSE_RESIDUAL:
                self.fields.append(field)
                law = field.law
        self._laws[name] = law
        self.inexact.add(name)
        return law
