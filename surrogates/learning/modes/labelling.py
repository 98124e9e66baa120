"""Assigns a mode to each sample, by the posterior of a hidden Markov model (Rabiner 1989)."""

import numpy as np

from specs.trace import Floats
from surrogates.data.derivatives import Flags, Indices
from surrogates.data.switches import UNKNOWN

MIN_POSTERIOR = 0.8
SWITCH_PROBABILITIES = 0.01, 0.95  # Where the state is continuous, and where it jumps.


def label_samples(costs: Floats, is_knot: Flags, is_reset: Flags, starts: Indices) -> Indices:
    """Return the mode of each sample, or ``UNKNOWN``.

    ``costs`` [mode, sample] are negative log-likelihoods, and NaN where no mode fits. The mode can
    change only where ``is_knot``, and likely does where ``is_reset``. ``starts`` are those of the
    traces.
    """
    knots = np.flatnonzero(is_knot)
    totals = np.add.reduceat(costs, knots, axis=1).T
    likelihoods = np.exp(np.nan_to_num(totals.min(axis=1, keepdims=True) - totals)) + 1e-12
    mode_count = len(costs)
    probabilities = np.take(SWITCH_PROBABILITIES, is_reset[knots])
    # A piece that no mode fits may hide any number of switches.
    is_outlier = np.isnan(totals[:, 0])
    probabilities[is_outlier | np.isin(knots, starts)] = 1 - 1 / mode_count

    def propagate_belief(belief: Floats, probability: float) -> Floats:
        belief = belief / belief.sum()
        return belief * (1 - probability) + (1 - belief) * probability / max(mode_count - 1, 1)

    forward, backward = likelihoods.copy(), np.ones_like(likelihoods)
    for i in range(1, len(knots)):
        forward[i] *= propagate_belief(forward[i - 1], probabilities[i])
        backward[-i - 1] = propagate_belief(backward[-i] * likelihoods[-i], probabilities[-i])
    posterior = forward * backward
    is_known = (posterior.max(axis=1) >= MIN_POSTERIOR * posterior.sum(axis=1)) & ~is_outlier
    labels = np.where(is_known, posterior.argmax(axis=1), UNKNOWN)
    return np.repeat(labels, np.diff(knots, append=len(is_knot)))
