"""Constrains the points of a unit cube by assumptions written in STL."""

import math
from collections.abc import Mapping

import numpy as np

from specs import parse
from specs.errors import UsageError, require_signals
from specs.inputs.unit_cube import UnitCube
from specs.objective import Objective
from specs.stl.formula import Formula, require_falsifiable
from specs.stl.symbols import ModelSymbols
from specs.stl.terms import Number, Signal, Term, Window
from specs.trace import Floats

_MAX_GRID_SIZE = 10_000
_MAX_DESCENT_STEPS = 40
_MAX_RESTARTS = 200
_MAX_CROSSOVERS = 200


class AssumptionConstraints:
    """Tests and repairs points [dimension] of ``cube`` against the assumptions ``texts``, by name.

    ``sample_interval``, in seconds, spaces the grid for assumptions that need a uniform one. Raises
    ``UsageError`` if an assumption is invalid or no feasible point is found.
    """

    def __init__(
        self,
        cube: UnitCube,
        texts: Mapping[str, str],
        definitions: Mapping[str, float | str] | None,
        symbols: ModelSymbols | None,
        sample_interval: float | None,
    ) -> None:
        self._cube, self._symbols = cube, symbols or ModelSymbols()
        formulas = [self._parse_assumption(name, text, definitions) for name, text in texts.items()]
        used_signals = frozenset().union(*(formula.signals for formula in formulas))
        self._names = [name for name in cube.names if name in used_signals]
        self._windows = [window for formula in formulas for window in formula.windows]
        centre = np.full(cube.dimension, 0.5)
        sample_count = (
            math.ceil(cube.stop_time / sample_interval) if sample_interval else _MAX_GRID_SIZE
        )
        grid_step = sample_interval or cube.stop_time / _MAX_GRID_SIZE
        self._uniform_grid = np.arange(sample_count) * grid_step
        # Integrals and past windows change their verdict between the steps of a held input.
        has_memory = any(window.start < 0 for window in self._windows) or any(
            isinstance(node, Term) and not node.is_arithmetic
            for formula in formulas
            for node in formula.root.iterate_subtree()
        )
        held_names = [
            n for n in self._names if has_memory and not cube.decode_waveform(n, centre).linear
        ]
        self._is_piecewise_constant = not (
            "time" in used_signals
            or any(formula.is_grid_dependent for formula in formulas)
            or has_memory
            or any(cube.decode_waveform(name, centre).linear for name in self._names)
        )
        self._has_searched_times = any(
            cube.channels[name].has_searched_times for name in self._names if name in cube.channels
        )
        scales = {name: high - low or 1.0 for name, (low, high) in cube.bounds.items()}
        self._time = self._create_time_grid(centre)
        self._objectives = [
            Objective(conjunct, self._time, cube.names, scales, discrete=held_names)
            for formula in formulas
            for conjunct in formula.list_conjuncts()
        ]
        # Breaks ties: equal coordinates would split the gradient, and both move where one suffices.
        self._jitter = 1e-12 * np.random.default_rng(0).random(cube.dimension)
        self._feasible_point = self._find_feasible_point(", ".join(texts))

    def is_feasible(self, point: Floats) -> bool:
        """Whether ``point`` violates no assumption."""
        time, objectives = self._prepare_objectives(point)
        signals = self._cube.sample_signals(point, time)
        return all(objective.is_satisfied(signals) for objective in objectives)

    def repair_point(self, point: Floats) -> Floats:
        """Return a feasible point near ``point``, which must be projected already.

        Uses gradient descent on the violation, and if that fails, crossover with a feasible point.
        """
        repaired = self._minimize_violation(point)
        return self._cross_over_points(point) if repaired is None else repaired

    def _parse_assumption(
        self, name: str, text: str, definitions: Mapping[str, float | str] | None
    ) -> Formula:
        try:
            formula = parse(text, definitions, self._symbols).bind_derivatives(())
            formula = Formula(formula.root.map_signals(self._bind_parameter))
            require_signals(formula.signals, self._cube.names)
            require_falsifiable("The assumption", formula, self._cube.stop_time)
        except UsageError as error:
            raise UsageError(f"assumptions.{name}: {error}") from None
        if formula.signals.isdisjoint(self._cube.input_names):
            return formula
        if not any(window.end > 0 or window == Window(0, 0) for window in formula.windows):
            raise UsageError(
                f"assumptions.{name}: this constrains the inputs at time 0 only. Begin it with "
                "always, or with always[0,0] for the initial value."
            )
        return formula

    def _bind_parameter(self, signal: Signal) -> Term:
        """Replace a model parameter that the cube does not set by its value."""
        value = self._symbols.parameters.get(signal.name)
        return signal if value is None or signal.name in self._cube.names else Number(value)

    def _create_time_grid(self, point: Floats) -> Floats:
        """Return the evaluation times; for held inputs, those where a subformula may change."""
        stop_time = self._cube.stop_time
        knots = [self._cube.decode_waveform(name, point).times for name in self._names]
        time = breakpoints = _deduplicate_times(np.concatenate([[0, stop_time], *knots]), stop_time)
        shifts = [
            [0, -window.start, -min(window.end, stop_time)] for window in reversed(self._windows)
        ]
        shifts += [[0, window.start] for window in self._windows]
        for offsets in shifts if self._is_piecewise_constant else ():
            time = _deduplicate_times(np.add.outer(time, offsets).ravel(), stop_time)
            if len(time) > _MAX_GRID_SIZE:
                break
        if self._is_piecewise_constant and len(time) <= _MAX_GRID_SIZE:
            return time
        return _deduplicate_times(np.concatenate([self._uniform_grid, breakpoints]), stop_time)

    def _prepare_objectives(self, point: Floats) -> tuple[Floats, list[Objective]]:
        if not self._has_searched_times:
            return self._time, self._objectives
        time = self._create_time_grid(point)
        return time, [objective.copy_with_time(time) for objective in self._objectives]

    def _minimize_violation(self, point: Floats) -> Floats | None:
        """Take Polyak steps on the squared violation. Returns a feasible point, or None.

        One step suffices for linear terms on segments of equal length.
        """
        cube, relaxed_point = self._cube, point
        for step in range(_MAX_DESCENT_STEPS):
            time, objectives = self._prepare_objectives(point)
            signals = cube.sample_signals(point, time)
            violated = [
                objective for objective in objectives if not objective.is_satisfied(signals)
            ]
            if not violated:
                return point
            signals = cube.sample_signals(np.abs(point - self._jitter), time)
            total_penalty, cotangent = 0.0, np.zeros(signals.shape)
            for objective in violated:
                penalty, direction = objective.compute_penalty(signals)
                total_penalty, cotangent = total_penalty + penalty, cotangent + direction
            ascent = cube.pull_back_gradient(point, time, cotangent, switch_times=False)
            ascent[((point <= 0) & (ascent < 0)) | ((point >= 1) & (ascent > 0))] = 0
            squared_norm = float(ascent @ ascent)
            if not 0 < squared_norm < math.inf:
                return None
            # Overshoot increasingly, to end in the interior and to cross between discrete values.
            move = ascent * (total_penalty / squared_norm * (1 + 0.1 * step))
            move += np.sign(ascent) * 1e-9 * 1.5**step
            relaxed_point = np.clip(relaxed_point + move, 0, 1)
            point = cube.project_point(relaxed_point, move)
            relaxed_point = np.where(cube.discrete_mask, relaxed_point, point)
        return None

    def _cross_over_points(self, requested_point: Floats) -> Floats:
        """Return the known feasible point with as many requested coordinates as are feasible."""
        best = self._feasible_point.copy()
        blocks = [np.arange(len(requested_point))]
        for attempt, block in enumerate(blocks):
            if attempt == _MAX_CROSSOVERS:
                break
            candidate = best.copy()
            candidate[block] = requested_point[block]
            candidate = self._cube.project_point(candidate)
            if self.is_feasible(candidate):
                best = candidate
            elif len(block) > 1:
                blocks += np.array_split(block, 2)
        return best

    def _find_feasible_point(self, names: str) -> Floats:
        rng, dimension = np.random.default_rng(0), self._cube.dimension
        for attempt in range(_MAX_RESTARTS):
            start = (
                np.full(dimension, (0.5, 0.0, 1.0)[attempt])
                if attempt < 3
                else rng.random(dimension)
            )
            if attempt % 2 and attempt > 2:  # Constant signals satisfy most limits on change.
                for value_slice in self._cube.value_slices.values():
                    start[value_slice] = start[value_slice.start]
            if (point := self._minimize_violation(self._cube.project_point(start))) is not None:
                return point
        raise UsageError(
            f"assumptions: no input was found that satisfies {names}. Check them against each "
            "other and against the ranges and segments of the inputs."
        )


def _deduplicate_times(times: Floats, stop_time: float) -> Floats:
    """Return the sorted ``times`` in [0, stop_time], merging those that differ only by rounding."""
    times = np.sort(times[(times >= 0) & (times <= stop_time)])
    return np.compress(np.append(np.diff(times) > 1e-13 * stop_time, True), times)
