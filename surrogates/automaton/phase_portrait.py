"""Samples the vector field of a mode, for plotting."""

from dataclasses import dataclass

import numpy as np

from specs.trace import Floats
from surrogates.automaton.automaton import Automaton


@dataclass(frozen=True, eq=False)
class FieldPlot:
    """Arrows (dx, dy) at the points (x, y)."""

    x_name: str
    y_name: str
    x: Floats
    y: Floats
    dx: Floats
    dy: Floats


def sample_vector_field(automaton: Automaton, component: int, mode: int) -> FieldPlot:
    """Sample the flow of ``mode`` of ``component`` (both indices) on a 15 by 15 grid.

    The axes are two states, the component's own first; ``time`` replaces a missing one. Other
    variables are at the middle of their ranges, and other components are in mode 0.
    """
    axes = list(dict.fromkeys((*automaton.components[component].states, *automaton.states)))[:2]
    axes = ["time"] * (2 - len(axes)) + axes
    ranges = dict.fromkeys(automaton.simulator.registers, (-1.0, 1.0)) | dict(automaton.ranges)
    grid = np.meshgrid(*(np.linspace(*ranges[name], 15) for name in axes))
    columns = {name: np.full(grid[0].size, np.mean(bounds)) for name, bounds in ranges.items()}
    columns |= {name: values.ravel() for name, values in zip(axes, grid, strict=True)}
    modes = [mode if index == component else 0 for index in range(len(automaton.components))]
    derivatives = dict(
        zip(automaton.states, automaton.simulator.evaluate_flow(modes, columns).T, strict=True)
    )
    dx, dy = (derivatives.get(name, np.ones(grid[0].size)) for name in axes)
    return FieldPlot(axes[0], axes[1], grid[0].ravel(), grid[1].ravel(), dx, dy)
