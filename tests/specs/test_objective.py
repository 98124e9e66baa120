"""The search objective: guidance on robustness plateaus, scaling, NaN and thread safety."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from specs import parse
from specs.objective import Objective

TIME = np.arange(3001) / 100


def is_strictly_decreasing(values):
    return all(earlier > later for earlier, later in pairwise(values))


@pytest.mark.parametrize(
    "text",
    [
        "always[0,30] (rise(g == 2) -> always[0,2.5] g == 2)",
        "G[0,30] ((g != 2 and F[0.001,0.1] g == 2) -> F[0.001,0.1] G[0,2.5] g == 2)",
        "always (rise(g > 1.5) -> always[0,2.5] 1.5 < g < 2.5)",
    ],
)
def test_guidance_decreases_with_dwell_time(text):
    objective = Objective(parse(text), TIME, ["g"], {"g": 3}, discrete=["g"])
    gears = [np.select([TIME < 5, 5 + dwell > TIME], [1.0, 2.0], 3.0) for dwell in (9, 5, 3, 2, 1)]
    values = [objective.guidance(gear[:, None]) for gear in gears]
    assert is_strictly_decreasing(values)
    assert values[2] > 0 > values[3]


def test_guidance_is_less_negative_for_a_very_short_mode_visit():
    text = "always (g != 2 and next (g == 2) -> next always[0,2.5] (g == 2))"
    objective = Objective(parse(text), TIME, ["g"], {"g": 3}, discrete=["g"])
    gears = [np.select([TIME < 5, 5 + dwell > TIME], [1.0, 2.0], 3.0) for dwell in (0.15, 1)]
    short_visit, long_visit = (objective.guidance(gear[:, None]) for gear in gears)
    assert long_visit < short_visit < 0


def test_guidance_varies_when_the_first_sample_is_the_minimum():
    objective = Objective(parse("always x > 0"), TIME, ["x"])
    signals = [(1 + slope * TIME)[:, None] for slope in (3, 1, 0.1)]
    assert {objective.exact(signal) for signal in signals} == {1}
    assert is_strictly_decreasing(map(objective.guidance, signals))


@pytest.mark.parametrize("text", ["x > 0 and y > -9", "x > -9 or y > 0", "x < -9 -> y > 0"])
def test_guidance_depends_on_the_inactive_operand(text):
    objective = Objective(parse(text), TIME[:1], ["x", "y"])
    signals = [np.array([[1.0, y]]) for y in (3, 2, 1)]
    assert len({objective.exact(signal) for signal in signals}) == 1
    assert is_strictly_decreasing(map(objective.guidance, signals))


def test_guidance_decreases_with_step_height_on_a_coarse_grid():
    formula = parse("always (changes(u < 8.8, u > 40, 0.05) -> always[1,5] abs(m) < 0.008)")
    time = TIME[::20]
    objective = Objective(formula, time, ["u", "m"], {"u": 61, "m": 0.01}, coarse=True)
    steps = [
        np.where(time < 10, low, high) for low, high in [(25, 25), (15, 33), (10, 39), (8, 41)]
    ]
    assert is_strictly_decreasing(objective.guidance(np.column_stack([u, 0 * u])) for u in steps)


def test_empty_window_is_extended_to_the_next_sample():
    objective = Objective(parse("eventually[0.001,0.1] x > 0"), np.arange(3.0), ["x"])
    assert objective.exact(np.array([[1.0], [2.0], [3.0]])) == 2


def test_scaled_robustness_is_invariant_to_units():
    def compute_robustness(unit):
        formula = parse(f"always (2 * abs(x) < {4 * unit} and y > 0)")
        objective = Objective(formula, TIME[:2], ["x", "y"], {"x": 2 * unit, "y": 1})
        return objective.exact(np.array([[unit, 3.0], [0, 3.0]]))

    assert compute_robustness(1e-3) == pytest.approx(0.5) == compute_robustness(1e6)


def test_nan_does_not_count_as_a_violation():
    objective = Objective(parse("always[0,1] always[0,1] x^2 < 2"), np.arange(3.0), ["x"])
    signals = np.array([[1.0], [np.nan], [np.nan]])
    value, gradient = objective.smooth(signals, 10)
    assert objective.exact(signals) == value == 1
    assert objective.guidance(signals) > 0
    assert gradient.ravel() == pytest.approx([-2, 0, 0])


def test_objective_is_thread_safe():
    objective = Objective(parse("always[0,20] eventually[0,5] x > 0"), TIME, ["x"])
    batch = np.random.default_rng(0).normal(size=(200, len(TIME), 1))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(objective.guidance, batch)) == list(map(objective.guidance, batch))
