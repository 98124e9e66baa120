"""A law for a derivative that no polynomial explains: sparse terms plus a Gaussian process.

Where the variables are all of the state, each sample gives the flow, and each step of an input
shows what that input acts on. Few traces then teach more than they do through rollouts.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from specs.trace import Floats
from surrogates.automaton.functions import RbfNetwork, Row
from surrogates.data.derivatives import Flags, subsample_evenly
from surrogates.data.training_data import TrainingData
from surrogates.learning.fields.gaussian_process import (
    GaussianProcess,
    Prior,
    sample_farthest_points,
)
from surrogates.learning.sparse_regression import evaluate_row

CENTRE_COUNT = 60  # For one trace. It grows with the root of the number of traces.
PROBE_COUNT = 40
MAX_SAMPLE_COUNT = 3000
MAX_NETWORK_NOISE = 0.3  # A process that leaves more of a law's residual has fitted artefacts.
MAX_SPARSE_RESIDUAL = 0.03  # Sparse terms that leave more extrapolate worse than the process.


class ResidualField:
    """The posterior of a function of the variables ``names``, at the samples in ``mask``.

    It fits what the law ``base`` leaves of ``target`` [sample], which has the given ``errors``.
    """

    def __init__(
        self,
        data: TrainingData,
        target: Floats,
        errors: Floats,
        base: Row,
        names: Sequence[str],
        mask: Flags,
    ) -> None:
        self._base = base
        self._names = names = sorted(names, key=data.inputs.__contains__)
        self._inputs = slice(len(set(names) - set(data.inputs)), None)
        self._centre = np.array([data.compute_centre(name) for name in names])
        self._spread = np.array([data.compute_spread(name) for name in names])
        samples = subsample_evenly(np.flatnonzero(mask | (mask.sum() < 10)), MAX_SAMPLE_COUNT)
        table = np.column_stack([data.columns[name][samples] for name in names])
        self._points = (table - self._centre) / self._spread
        chosen = sample_farthest_points(
            self._points, round(CENTRE_COUNT * np.sqrt(len(data.traces)))
        )
        values = (target - evaluate_row(base, data.columns))[samples[chosen]]
        self._size = float(np.sqrt(np.mean(values**2))) or 1.0
        errors = errors[samples[chosen]] / self._size
        prior = Prior.create_vague(len(names), self._inputs)
        self._process = GaussianProcess(self._points[chosen], values / self._size, errors, prior)
        residuals = values - self._size * self._process.predict_left_out()
        law = self._build_row(self._process.points, self._process.compute_weights())
        self.law = replace(law, error=float(np.sqrt(np.mean(residuals**2))))
        """The posterior mean, with ``base``."""
        self.noise = float(np.median(np.abs(residuals)) / (np.median(np.abs(values)) or 1.0))
        """The fraction of what ``base`` leaves that the process does not predict."""

    def sample_laws(self, scale: float, rng: np.random.Generator) -> list[Row]:
        """Return the mean moved by ``scale`` times a posterior draw, and by its opposite.

        They differ most near states that were seen, under inputs that were not.
        """
        probes = rng.normal(rng.choice(self._points, PROBE_COUNT), 0.4)
        probes[:, self._inputs] = rng.uniform(-1.5, 1.5, probes[:, self._inputs].shape)
        centres = np.vstack([self._process.points, probes])
        mean = np.pad(self._process.compute_weights(), (0, PROBE_COUNT))
        change = scale * self._process.sample_changes(probes, 1, rng)[0]
        return [self._build_row(centres, mean + sign * change) for sign in (1, -1)]

    def _build_row(self, centres: Floats, weights: Floats) -> Row:
        """Return the sum of covariance functions at standardised ``centres``, in plant units."""
        prior, weights = self._process.prior, self._size * weights
        names, centre, spread = self._names, self._centre, self._spread
        slopes = prior.slopes**2 * (weights @ centres) / spread
        offset, radials = weights.sum() - slopes @ centre, []
        for height, scales in zip(prior.heights, prior.scales, strict=True):
            if read := np.flatnonzero(height * scales).tolist():
                radial = RbfNetwork(
                    reads=tuple(names[i] for i in read),
                    scales=(scales / spread)[read],
                    centres=((centres + centre / spread) * scales).T[read],
                    weights=height**2 * weights,
                )
                radials.append(radial)
            else:
                offset += height**2 * weights.sum()
        terms = dict(self._base.terms)
        for monomial, weight in zip([*zip(names), ()], [*slopes, offset], strict=True):
            terms[monomial] = terms.get(monomial, 0.0) + float(weight)
        nonzero_terms = tuple(term for term in terms.items() if term[1])
        return replace(self._base, terms=nonzero_terms, radials=tuple(radials))
