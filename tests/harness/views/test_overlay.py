"""Differences, expressions and the axis ranges of zoomed charts."""

import numpy as np
import pytest

from harness.rendering.charts import BLOCK_SIZE, Chart, Series
from harness.rendering.simulation import build_input_series
from harness.views.layout import split_expressions
from harness.views.overlay import subtract_series
from specs.stimulus import Waveform


@pytest.mark.parametrize("seed", range(20))
def test_difference_of_steps_and_ramps_is_exact(seed):
    rng = np.random.default_rng(seed)
    first, second = (
        Waveform(times=np.sort(rng.random(5)), values=rng.normal(size=5), linear=rng.random() < 0.5)
        for _ in range(2)
    )
    x, y = subtract_series(build_input_series(first, 1), build_input_series(second, 2))
    time = rng.random(200)
    assert (x[0], x[-1]) == (0, 1)
    expected = first.evaluate_at(time) - second.evaluate_at(time)
    np.testing.assert_allclose(np.interp(time, x, y), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_envelope_moves_no_extreme_by_more_than_a_column(seed):
    rng, columns = np.random.default_rng(seed), 20
    x = np.sort(rng.random(30 * BLOCK_SIZE * columns))
    y, (left, right) = rng.standard_cauchy(len(x)), (rng.uniform(0, 0.3), rng.uniform(0.7, 1))
    decimated_x, decimated_y = Series(colour="ink", x=x, y=y).decimate_view((left, right), columns)
    width = (right - left) / columns
    for start in left + width * np.arange(1, columns - 1):
        original = y[(start <= x) & (x < start + width)]
        nearby = decimated_y[np.abs(decimated_x - start - width / 2) <= 1.5 * width]
        assert nearby.min() <= original.min() <= original.max() <= nearby.max()


def test_y_range_fits_the_line_between_two_samples():
    ramp = Series(colour="ink", x=np.array([0.0, 100]), y=np.array([0.0, 100]))
    chart = Chart(title="", x_label="", x_range=(0, 100), series=(ramp,))
    assert chart.zoom_to((10, 20)).y_range == pytest.approx((9.2, 20.8))


def test_expressions_split_outside_brackets_and_quotes():
    text = 'a, mean[0,5](b), "c,(d" ,max(a, b),, a'
    assert split_expressions(text) == ("a", "mean[0,5](b)", '"c,(d"', "max(a, b)")
