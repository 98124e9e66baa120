"""Divides core time between the learner and direct search, by their costs and recent gains."""

MIN_SHARE, MAX_SHARE = 0.1, 0.9
PRIOR_GAIN = 0.05
"""Added to the learner's gain, so that the prior decides when neither side gains."""
DIRECT_PRIOR_WEIGHT = 2.0
SIMULATIONS_PER_ROUND = 100
"""Direct search needs about this many simulations for the progress of one round. It has its full
prior weight only if a round takes at least as long as those."""
MAX_SIMULATIONS_PER_SLOW_ROUND = 4
MIN_ROUND_SECONDS = 1.0
HALF_LIFE_ROUNDS = 2
"""Of a gain."""


class TimeShares:
    """Measures costs in wall seconds, and gains as relative decreases of the best guidance."""

    def __init__(self, core_count: int) -> None:
        self._core_count = core_count
        self.simulation_seconds: float | None = None
        """A moving average. None before the first result."""
        self.round_seconds = MIN_ROUND_SECONDS
        """A decaying maximum, since rounds that learn alternate with ones that do not."""
        self._learner_gain = self._direct_gain = 0.0
        self._debt_seconds = 0.0
        """The learner's core time in excess of its share."""

    @property
    def simulations_per_round(self) -> float:
        return self.round_seconds / max(self.simulation_seconds or 0.0, 1e-6)

    @property
    def has_slow_simulations(self) -> bool:
        """Whether a simulation costs so much that the learner should see each one."""
        return self.simulations_per_round <= MAX_SIMULATIONS_PER_SLOW_ROUND

    @property
    def learner_share(self) -> float:
        """The fraction of all cores' time to which the learner is entitled."""
        weight = DIRECT_PRIOR_WEIGHT * min(1, self.simulations_per_round / SIMULATIONS_PER_ROUND)
        learner, direct = self._learner_gain + PRIOR_GAIN, self._direct_gain + weight * PRIOR_GAIN
        return min(max(learner / (learner + direct), MIN_SHARE), MAX_SHARE)

    @property
    def is_learner_due(self) -> bool:
        return self._debt_seconds <= 0

    def record_simulation(self, seconds: float) -> None:
        previous = seconds if self.simulation_seconds is None else self.simulation_seconds
        self.simulation_seconds = 0.9 * previous + 0.1 * seconds

    def record_round(self, seconds: float) -> None:
        self.round_seconds = max(seconds, 0.8 * self.round_seconds, MIN_ROUND_SECONDS)

    def record_gain(self, gain: float, *, is_learner: bool) -> None:
        self._learner_gain += gain * is_learner
        self._direct_gain += gain * (not is_learner)

    def advance_time(self, seconds: float, *, is_learning: bool) -> None:
        """Account for ``seconds`` of wall time, in which the learner used one core or none."""
        excess = seconds * (is_learning - self.learner_share * self._core_count)
        self._debt_seconds = max(0.0, self._debt_seconds + excess)
        half_life = HALF_LIFE_ROUNDS * (self.round_seconds + (self.simulation_seconds or 0.0))
        decay = 0.5 ** (seconds / half_life)
        self._learner_gain *= decay
        self._direct_gain *= decay
