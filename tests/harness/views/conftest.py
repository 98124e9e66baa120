import numpy as np
import pytest

from harness import falsify
from specs.strategy import Proposal


@pytest.fixture
def run_points():
    """Runs a problem on the dataset ``data``, with one simulation for each constant point."""

    def run_problem(problem, *values):
        class ScriptedStrategy:
            def __init__(self, task, rng):
                self.points = [np.full(task.space.dimension, value, float) for value in values]

            def ask(self, unresolved, count):
                return [Proposal(point=self.points.pop(0))] if self.points else []

            def tell(self, observation):
                pass

        return falsify(problem, method=ScriptedStrategy, budget=20, dataset="data")

    return run_problem
