"""Which simulations a run with a time budget stores, although they improve no result."""

from collections import Counter

MIN_EXPENSIVE_SECONDS = 1.0
"""A simulation that takes this long is always stored."""
MAX_STORED_FAILURES = 100
SAMPLE_GROWTH = 1.25
"""The ratio between the indices of two successive simulations of a sample."""


class RetentionPolicy:
    """Retains the first failures, and a sample whose size is logarithmic in the simulations.

    Traces with internal signals are sampled apart from the others, as a later run learns from them.
    """

    def __init__(self) -> None:
        self._failure_count = 0
        self._counts: Counter[bool] = Counter()
        self._sampled_indices: Counter[bool] = Counter()

    def admit_simulation(self, *, failed: bool, has_internals: bool) -> bool:
        """Count a simulation, and return whether to store it."""
        self._failure_count += failed
        self._counts[has_internals] += 1
        index = self._counts[has_internals]
        if index >= SAMPLE_GROWTH * self._sampled_indices[has_internals]:
            self._sampled_indices[has_internals] = index
            return True
        return failed and self._failure_count <= MAX_STORED_FAILURES
