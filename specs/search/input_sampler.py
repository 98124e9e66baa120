"""Initial points, and mutation and crossover operators that respect the time order of values."""

import numpy as np

from specs.inputs.space import InputSpace
from specs.trace import Floats


class InputSampler:
    """Samples points [dimension] of the input space, using ``rng``.

    The points are not repaired: they may leave the unit cube or violate assumptions. The values of
    one signal are consecutive coordinates, in time order.
    """

    def __init__(self, space: InputSpace, rng: np.random.Generator) -> None:
        self.dimension, self.rng = space.dimension, rng
        self.signal_slices = list(space.value_slices.values())

    def sample_initial_point(self) -> Floats:
        """Return a first input, with both ends of each range, levels between, and varied steps."""

        def sample_design() -> Floats:
            point = self.rng.random(self.dimension)
            for signal in self.signal_slices:
                if (count := signal.stop - signal.start) > 1:
                    levels = np.linspace(0, 1, count)
                    point[signal] = self.rng.permutation(levels - np.sin(2 * np.pi * levels) / 12)
            return point

        def compute_step_range(point: Floats) -> float:
            steps = [
                np.diff(point[signal]) for signal in self.signal_slices if len(point[signal]) > 2
            ]
            return sum(step.max() - step.min() for step in steps)

        return max((sample_design() for _ in range(8)), key=compute_step_range)

    def sample_point(self) -> Floats:
        """Sample a uniform, corner, sparse, skewed, piecewise-constant or periodic pattern.

        Each signal draws a new pattern with probability 0.5, and otherwise reuses the previous one.
        """
        rng = self.rng
        point, kind = rng.random(self.dimension), rng.integers(7)
        for signal in self.signal_slices:
            values = point[signal]
            kind = rng.integers(7) if rng.random() < 0.5 else kind
            indices = np.arange(len(values))
            if kind == 1:
                values[:] = np.round(values)
            elif kind == 2:
                values[rng.random(len(values)) < rng.uniform(0.5, 1)] = rng.integers(2)
            elif kind == 3:
                values[:] = values ** rng.uniform(2, 6) if rng.random() < 0.5 else 1 - values**3
            elif kind in (4, 5):
                cuts = np.sort(rng.integers(len(values), size=rng.integers(4)))
                values[:] = self._sample_levels(4)[np.searchsorted(cuts, indices, side="right")]
            elif kind == 6:
                period = np.exp(rng.uniform(np.log(2), np.log(max(len(values), 2))))
                values[:] = (indices / period + rng.random()) % 1 < rng.uniform(0.3, 0.7)
        return point

    def mutate_point(self, parent: Floats) -> Floats:
        """Return a copy of ``parent`` with a few time windows changed, or with Gaussian noise."""
        rng, point = self.rng, parent.copy()
        if not self.signal_slices or rng.random() < 0.15:
            return point + rng.normal(size=self.dimension) * 10 ** rng.uniform(-2.3, -0.7)
        for _ in range(rng.geometric(0.6)):
            values = point[self.signal_slices[rng.integers(len(self.signal_slices))]]
            length = int((len(values) + 1) ** (rng.random() ** 2))
            start = rng.integers(1 - length, len(values))
            window = values[max(start, 0) : start + length]
            kind = rng.integers(6)
            if kind == 0:
                window[:] = self._sample_levels(1)
            elif kind == 1:
                window[:] = rng.integers(2)
            elif kind == 2:
                window[:] = np.roll(window, rng.choice([-1, 1])) if length > 1 else 1 - window
            elif kind == 3:
                window[:] = values[rng.integers(len(values) - len(window) + 1) :][: len(window)]
            else:
                window += rng.normal() * 10 ** rng.uniform(-2, -0.5)
        if rng.random() < 0.1:  # Shift all signals by one segment in time.
            shift = rng.choice([-1, 1])
            for signal in self.signal_slices:
                values = point[signal]
                values[:] = values[np.clip(np.arange(len(values)) + shift, 0, len(values) - 1)]
        return point

    def cross_points(self, first: Floats, second: Floats) -> Floats:
        """Return a one-point crossover: ``first`` until a random time, and ``second`` after it."""
        point, fraction = first.copy(), self.rng.random()
        for signal in self.signal_slices:
            cut = signal.start + round(fraction * (signal.stop - signal.start))
            point[cut : signal.stop] = second[cut : signal.stop]
        return point

    def _sample_levels(self, count: int) -> Floats:
        return np.clip(self.rng.uniform(-0.4, 1.4, count), 0, 1)
