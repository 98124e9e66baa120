"""Keeps proposals away from the ends of ranges at which the model fails."""

import numpy as np

from harness.search.baselines import MAX_REMEMBERED_POINTS, get_point_key
from specs.inputs.space import InputSpace
from specs.trace import Floats

MIN_END_FAILURES = 2
MIN_MARGIN, MAX_MARGIN, MARGIN_GROWTH = 0.02, 0.4, 5
"""As fractions of a range. Each further failure multiplies the margin by ``MARGIN_GROWTH``."""


class RangeMargins:
    """An end gets a margin if simulations that reach it have failed, and none has succeeded."""

    def __init__(self, space: InputSpace) -> None:
        self._slices = [s for s in space.value_slices.values() if not space.discrete_mask[s].any()]
        shape = len(self._slices), 2  # [searched variable, (low end, high end)]
        self._end_failure_counts = np.zeros(shape, int)
        self._min_success_distances = np.full(shape, np.inf)
        self._margins = np.zeros(shape)
        self._simulated_keys: set[bytes] = set()
        self.interior_failure_count = 0

    def tell(self, point: Floats, failed: bool) -> None:
        if len(self._simulated_keys) > MAX_REMEMBERED_POINTS:
            self._simulated_keys.clear()
        self._simulated_keys.add(get_point_key(point))
        distances = np.reshape(
            [(point[s].min(), 1 - point[s].max()) for s in self._slices], (-1, 2)
        )
        if failed:
            self._end_failure_counts += distances == 0
            self.interior_failure_count += bool(distances.all())
            grows = (self._end_failure_counts >= MIN_END_FAILURES) & (
                distances <= self._margins * (1 + 1e-9)
            )
            grown = np.clip(MARGIN_GROWTH * self._margins, MIN_MARGIN, MAX_MARGIN)
            self._margins = np.where(grows, grown, self._margins)
        else:
            self._min_success_distances = np.minimum(self._min_success_distances, distances)
        self._margins = np.minimum(self._margins, self._min_success_distances)

    def shrink_point(self, point: Floats) -> Floats | None:
        """``point`` scaled into the margins, or None if that has been simulated already."""
        if not self._margins.any():
            return point
        shrunk = point.copy()
        for coordinates, (low, high) in zip(self._slices, self._margins, strict=True):
            shrunk[coordinates] = low + (1 - low - high) * point[coordinates]
        return None if get_point_key(shrunk) in self._simulated_keys else shrunk
