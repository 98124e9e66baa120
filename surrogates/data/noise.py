"""Estimates the measurement noise of an evenly sampled signal: its size, rounding and hold."""

import math

import numpy as np
from scipy.special import ndtri

from specs.trace import Floats

MIN_RELATIVE_NOISE = 1e-9  # Below the accuracy of any solver.
MAX_HOLD_PERIOD = 26  # In samples.
MIN_HOLD_CONTRAST = 1.4
QUANTILE = 0.25  # Of the differences. Switches and fast transients inflate the larger ones.


def find_update_samples(values: Floats) -> slice:
    """Return the samples at which a held sensor, or its held noise, updates; else all samples."""
    best_contrast, updates = MIN_HOLD_CONTRAST, slice(None)
    for order in (1, 2):
        steps = np.abs(np.diff(values, order, prepend=values[:order]))
        steps = np.minimum(
            steps, 3 * np.median(steps[steps > 0] if steps.any() else 0)
        ) + _get_floor(values)
        for period in range(order + 1, min(len(values) // 100, MAX_HOLD_PERIOD)):
            means = steps[: len(steps) // period * period].reshape(-1, period).mean(axis=0)
            # An update shows in ``order`` consecutive differences, and the others are smaller.
            phase = int(np.argmax(np.minimum(means, np.roll(means, 1 - order))))
            means = np.roll(means, -phase)
            if (contrast := means[:order].min() / means[order:].max()) > best_contrast:
                best_contrast, updates = contrast, slice(phase, None, period)
    return updates


def _get_floor(values: Floats) -> float:
    return float(MIN_RELATIVE_NOISE * np.ptp(values) + 1e-14 * np.abs(values).max() + 1e-150)


def estimate_noise(values: Floats) -> float:
    """Return the standard deviation of the white noise and rounding error in ``values``, over 0."""
    floor, estimates = _get_floor(values), []
    for order in (3, 6):  # Few switches inflate a low order, and curvature hardly a high one.
        differences = np.abs(np.diff(values, order))[values[order:] != values[:-order]]
        scale = math.sqrt(math.comb(2 * order, order)) * ndtri((1 + QUANTILE) / 2)
        estimates.append(np.quantile(differences, QUANTILE) / scale if len(differences) else 0.0)
    return float(max(min(estimates), _estimate_resolution(values, floor) / math.sqrt(12), floor))


def _estimate_resolution(values: Floats, floor: float) -> float:
    """Return the step to which most ``values`` are rounded, or 0."""
    differences = np.abs(np.diff(values, 3))
    differences = differences[differences > 10 * floor]
    if len(differences) < len(values) / 10:
        return 0.0
    step = float(np.quantile(differences, 0.1, method="lower"))
    return step * bool(np.median(np.abs((differences / step + 0.5) % 1 - 0.5)) < 0.01)
