"""Noise, derivatives, switch times and relevance, on signals whose true values are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from specs.trace import Trace
from surrogates.data.derivatives import estimate_jet
from surrogates.data.noise import estimate_noise, find_update_samples
from surrogates.data.selection import select_signals
from surrogates.data.switches import intersect_sides
from surrogates.data.training_data import TrainingData

TIME = np.arange(4000) / 100
SMOOTH = 3 * np.sin(TIME / 2)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("deviation", [1e-4, 0.1])
def test_white_noise_is_measured_in_any_unit(deviation, scale):
    values = np.abs(SMOOTH) + np.random.default_rng(0).normal(0, deviation, len(TIME))
    assert estimate_noise(scale * values) == pytest.approx(scale * deviation, rel=0.2)


def test_rounding_counts_as_noise_even_if_the_signal_changes_slowly():
    assert 0.8 < estimate_noise(np.round(SMOOTH, 1)) / (0.1 / np.sqrt(12)) < 2


@pytest.mark.parametrize("is_signal_held", [False, True])
@pytest.mark.parametrize("period", [3, 10])
def test_the_hold_period_is_found(period, is_signal_held):
    noise, latest = np.random.default_rng(0).normal(0, 0.01, len(TIME)), np.arange(len(TIME))
    latest -= latest % period
    values = (SMOOTH[latest] if is_signal_held else SMOOTH) + noise[latest]
    assert find_update_samples(values) == slice(0, None, period)
    assert find_update_samples(SMOOTH + noise) == find_update_samples(SMOOTH) == slice(None)


@pytest.mark.parametrize(("deviation", "max_error"), [(0, 1e-4), (1e-3, 0.02), (0.03, 0.3)])
def test_second_derivatives_lie_within_their_bounds(deviation, max_error):
    values = SMOOTH + np.abs(TIME - 17.003) + np.random.default_rng(1).normal(0, deviation, 4000)
    jet = estimate_jet(values, 0.01, np.zeros(len(TIME), dtype=bool))
    errors = np.abs(jet.derivatives[2] + SMOOTH / 4)
    assert np.mean(errors < 2 * jet.errors[2]) > 0.9
    assert np.median(errors) < max_error


@pytest.mark.parametrize(("deviation", "tolerance"), [(0, 1e-4), (1e-3, 0.05)])
@pytest.mark.parametrize("order", [1, 2])
def test_a_switch_is_located_between_samples(order, deviation, tolerance):
    rng = np.random.default_rng(0)
    for expected in rng.uniform(15, 25, 5):
        values = TIME / 7 + np.maximum(TIME - expected, 0) ** order + rng.normal(0, deviation, 4000)
        data = TrainingData([Trace(time=TIME, signals={"x": values})], {})
        (first,) = np.nonzero(data.find_kinks("x", 2))
        times = intersect_sides(data, "x", first - 1, first)
        assert times == pytest.approx([expected], abs=tolerance)


def test_the_ancestors_of_a_signal_are_selected_among_a_thousand():
    rng = np.random.default_rng(0)
    signals = {f"y{i}": lfilter([0.1], [1, -0.9], rng.normal(size=len(TIME))) for i in range(1000)}
    signals["y500"] = lfilter([0.05], [1, -0.95], signals["y900"] - signals["y700"])
    signals["y990"] = lfilter([0.05], [1, -0.95], signals["y500"])
    signals["y0"] = 1.8 * signals["y990"] + 32
    data = TrainingData([Trace(time=TIME, signals=signals)], {})
    selected = select_signals(data, {"y990"}, 6)
    assert len(selected) == 6 and "y0" not in selected
    assert selected[:2] == ["y990", "y500"] and set(selected[2:4]) == {"y700", "y900"}
