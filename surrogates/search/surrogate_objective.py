"""The robustness that an automaton predicts for a point of the input space, and its gradient."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from specs.objective import Objective
from specs.strategy import Task
from specs.trace import Floats
from surrogates.automaton.automaton import Automaton
from surrogates.automaton.rollout import Rollout
from surrogates.data.derivatives import find_runs
from surrogates.data.training_data import detect_steps

DIVERGENCE_PENALTY = 1e6
MAX_WORK = 2e5  # Instructions times steps: a rollout of a few milliseconds.
MIN_EFFORT = 0.2
NOVELTY_GAIN = 2.0  # A state counts as new at half its range's width beyond that range.


def build_search_grid(task: Task, step: float) -> Floats:
    """Return a subset of ``task.time`` for an automaton whose integration step is ``step`` seconds.

    It has about two samples per integration step, and the samples on both sides of each input
    discontinuity. It ends just after the longest horizon of the requirements.
    """
    stride = max(1, round(step / (task.time[1] - task.time[0]) / 2))
    sample_mask = np.arange(len(task.time)) % stride == 0
    random_point = task.space.project_point(np.random.default_rng(0).random(task.space.dimension))
    for column in task.space.sample_signals(random_point, task.time).T:
        sample_mask |= detect_steps(column) | np.roll(detect_steps(column), -1)
    sample_mask |= any(formula.needs_every_sample for formula in task.requirements.values())
    horizon = max(formula.required_end_time for formula in task.requirements.values())
    end = min(int(np.searchsorted(task.time, horizon + step)), len(sample_mask) - 1)
    sample_mask[end], sample_mask[end + 1 :] = True, False
    return np.asarray(task.time[sample_mask])


class SurrogateObjective:
    """Evaluates requirements on rollouts of ``automaton`` over ``time``. Thread-safe.

    ``objectives`` holds only the requirements whose signals are all variables of the automaton.
    ``scales`` and ``discrete`` are passed to ``Objective``. A point is [dimension], in the unit
    cube.
    """

    def __init__(
        self,
        task: Task,
        automaton: Automaton,
        time: Floats,
        scales: Mapping[str, float] | None = None,
        discrete: Collection[str] = (),
    ) -> None:
        self.space, self.time, self._simulator = task.space, time, automaton.simulator
        work = len(self._simulator.program.code) * np.ptp(time) / automaton.step
        self.effort = float(np.clip(MAX_WORK / (work + 1), MIN_EFFORT, 1))
        """The share of the usual number of rollouts that a search should spend."""
        supported_requirements = {
            name: formula
            for name, formula in task.requirements.items()
            if formula.signals <= self._simulator.registers.keys()
        }
        self._signal_names = sorted(
            set().union(*(formula.signals for formula in supported_requirements.values()))
            - {"time"}
        ) or ["time"]
        is_coarse = len(time) < len(task.time)
        self.objectives = {
            name: Objective(
                formula, time, self._signal_names, scales, discrete=discrete, coarse=is_coarse
            )
            for name, formula in supported_requirements.items()
        }

    def roll_out(self, point: Floats, extra_names: Sequence[str] = ()) -> Rollout:
        """Roll out under ``point``, recording the requirements' signals and ``extra_names``."""
        inputs = self.space.sample_signals(point, self.time)
        return self._simulator.run(self.time, inputs, [*self._signal_names, *extra_names])

    def compute_robustness(self, point: Floats) -> dict[str, float]:
        """Return the exact robustness of the rollout, by requirement name."""
        signals = self.roll_out(point).signals
        return {name: objective.exact(signals) for name, objective in self.objectives.items()}

    def compute_guidance(self, point: Floats, requirements: Sequence[str]) -> list[float]:
        """Return the value to minimize for each of ``requirements``; negative means a violation."""
        return self.evaluate_rollout(self.roll_out(point), requirements)

    def evaluate_rollout(self, rollout: Rollout, requirements: Sequence[str]) -> list[float]:
        """Return the guidance on ``rollout``, or ``DIVERGENCE_PENALTY`` if it diverged."""
        values = (self.objectives[name].guidance(rollout.signals) for name in requirements)
        return [
            value if rollout.is_complete and value < DIVERGENCE_PENALTY else DIVERGENCE_PENALTY
            for value in values
        ]

    def compute_smooth_robustness(
        self, point: Floats, requirement: str, sharpness: float
    ) -> tuple[float, Floats]:
        """Return the log-sum-exp robustness and its gradient [dimension].

        If the rollout diverges or either is not finite, returns ``DIVERGENCE_PENALTY`` and zeros.
        """
        rollout = self.roll_out(point)
        value, cotangent = self.objectives[requirement].smooth(rollout.signals, sharpness)
        if rollout.is_complete and np.isfinite(value):
            gradient = self.space.pull_back_gradient(
                point, self.time, rollout.compute_gradient(cotangent)
            )
            if np.isfinite(gradient).all():
                return value, gradient
        return DIVERGENCE_PENALTY, np.zeros_like(point)


class NoveltyObjective:
    """Rewards, where ``objective`` predicts no violation, behaviour that no simulation has shown.

    A model that predicts its traces can be wrong only there: a further mode may begin beyond the
    range of a state at the ``simulated_points``, or after a longer stay in a mode.
    """

    def __init__(
        self, objective: SurrogateObjective, automaton: Automaton, simulated_points: Floats
    ) -> None:
        self.space, self._objective, self._states = objective.space, objective, automaton.states
        self.effort = objective.effort
        self._mode_counts = [len(component.modes) for component in automaton.components]
        rollouts = (objective.roll_out(point, self._states) for point in simulated_points)
        self._extremes = np.max(list(map(self._compute_extremes, rollouts)), axis=0)
        highs, lows, stays = np.split(self._extremes, np.array([1, 2]) * len(self._states))
        self._widths = np.r_[highs + lows, highs + lows, stays + np.ptp(objective.time) / 20]

    def compute_guidance(self, point: Floats, requirements: Sequence[str]) -> list[float]:
        """Return the value to minimize for each of ``requirements``; negative means a violation."""
        rollout = self._objective.roll_out(point, self._states)
        excess = np.maximum(self._compute_extremes(rollout) - self._extremes, 0)
        novelty = np.tanh(excess / (self._widths + 1e-99) * NOVELTY_GAIN).sum()
        signals = rollout.signals[:, : rollout.signals.shape[1] - len(self._states)].copy()
        values = self._objective.evaluate_rollout(replace(rollout, signals=signals), requirements)
        return [value if value < 0 else value**0.3 / (0.1 + novelty) for value in values]

    def _compute_extremes(self, rollout: Rollout) -> Floats:
        """Return the states' maxima, their negated minima, and each mode's longest stay."""
        states = rollout.signals[:, rollout.signals.shape[1] - len(self._states) :]
        extremes = [states.max(axis=0), -states.min(axis=0)]
        for modes, count in zip(rollout.get_modes().T, self._mode_counts, strict=True):
            starts, ends = find_runs(modes)
            extremes.append(stays := np.zeros(count))
            np.maximum.at(stays, modes[starts], rollout.time[ends - 1] - rollout.time[starts])
        return np.concatenate(extremes)
