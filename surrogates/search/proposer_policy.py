"""Decides whether a model or the model-free search proposes the next input."""

import numpy as np

MISS_THRESHOLD = 2
MAX_MODEL_FREE_ROUNDS = 4
ROTATION_THRESHOLD = 4
PROPOSER_COUNT = 3


class ProposerPolicy:
    """Allocates rounds to the model-free search after misses of the model.

    A miss is a proposal that does not improve on the best guidance value. If
    ``is_low_dimensional``, the model-free search is efficient and gets rounds sooner.
    """

    def __init__(self, is_low_dimensional: bool) -> None:
        self._is_low_dimensional = is_low_dimensional
        self._miss_count = 0
        """Consecutive misses of the model."""
        self._weighted_miss_count = 0.0
        """The same misses, weighted."""
        self.is_stalled = False
        """Whether the latest proposal of the model was a miss that it had predicted accurately."""
        self._model_free_rounds = 0
        """Model-free rounds that remain before the model proposes again."""

    @property
    def should_explore(self) -> bool:
        """Whether to search where the model is uncertain, if it predicts no violation."""
        return self._miss_count % 2 == 1

    @property
    def proposer_index(self) -> int:
        """The proposing model's index, best first. Rotates after ``ROTATION_THRESHOLD`` misses."""
        return max(self._miss_count - ROTATION_THRESHOLD + 1, 0) % PROPOSER_COUNT

    def start_round(self) -> bool:
        """Return whether the model proposes. If not, consume one model-free round."""
        pending_rounds, self._model_free_rounds = (
            self._model_free_rounds,
            max(self._model_free_rounds - 1, 0),
        )
        return not pending_rounds

    def record_model_result(self, has_improved: bool, predicted: float, actual: float) -> bool:
        """Record the ``predicted`` and ``actual`` robustness of a proposal of the model.

        Returns whether model-free rounds follow because the prediction was inaccurate. A predicted
        violation that does not occur is informative training data, so it counts as half a miss.
        """
        weight = 0.5 if predicted < 0 else 1.5 if self._is_low_dimensional else 1.0
        self._miss_count, self._weighted_miss_count = (
            (0, 0.0) if has_improved else (self._miss_count + 1, self._weighted_miss_count + weight)
        )
        is_accurate = abs(predicted - actual) < abs(actual) / 2
        self.is_stalled = is_accurate and not has_improved
        if is_accurate and not self._is_low_dimensional:
            self._model_free_rounds = int(self._miss_count % 4 == 3)
        else:
            self._model_free_rounds = int(
                np.clip(self._weighted_miss_count - MISS_THRESHOLD, 0, MAX_MODEL_FREE_ROUNDS)
            )
        return self._model_free_rounds > 0 and not is_accurate

    def record_model_free_result(self, has_improved: bool) -> None:
        """Add a model-free round after an improvement, if the misses exceed ``MISS_THRESHOLD``."""
        self._model_free_rounds += has_improved and self._weighted_miss_count > MISS_THRESHOLD

    def record_learning_failure(self) -> None:
        """Allocate the next three rounds to the model-free search."""
        self._model_free_rounds = 3
