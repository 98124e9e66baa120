"""How well an automaton predicts traces, which decides between candidates."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from specs.trace import Trace
from surrogates.automaton.automaton import Automaton
from surrogates.data.training_data import TrainingData
from surrogates.learning.fields.residual_field import ResidualField

EXACT_ERROR = 1e-3
"""A relative error below which there is nothing left to learn."""


@dataclass(kw_only=True, eq=False)
class CandidateModel:
    name: str
    automaton: Automaton
    errors: list[float] = dataclasses.field(default_factory=list)
    """On data that it had not been fitted to at the time, oldest first."""
    misfit: float = 0.0
    """Its error on the traces in memory, after learning from them."""
    residual_fields: Sequence[ResidualField] = ()
    """The posteriors of its radial-basis networks."""
    has_structure: bool = False
    """Whether its laws are exact or have hidden modes, which more traces may complete."""

    @property
    def rank(self) -> float:
        """A model that was wrong but has learnt since can beat one that cannot follow the data."""
        return self.score * float(max(self.misfit, self.score / 100) ** 0.3)

    @property
    def score(self) -> float:
        """The error to expect. No luck on an easy trace brings it below the misfit."""
        weights = 0.5 ** np.arange(len(self.errors))[::-1]
        errors = np.maximum(self.errors, max(self.misfit, 1e-12))
        return float(np.exp(np.average(np.log(errors), weights=weights)))


@dataclass(frozen=True, eq=False)
class Validator:
    """Errors are RMS, over each signal's spread in the data. ``needed`` signals weigh most."""

    data: TrainingData
    needed: Collection[str]

    def record_test_error(
        self, candidate: CandidateModel, traces: Sequence[Trace], skip: int = 0
    ) -> None:
        """Record the error on traces that are new to a candidate after ``skip`` samples."""
        errors = self.compute_signal_errors(candidate.automaton, traces, skip)
        candidate.errors.append(self._average_errors(errors))
        candidate.automaton = replace(candidate.automaton, errors=errors)

    def compute_error(self, automaton: Automaton, traces: Sequence[Trace]) -> float:
        return self._average_errors(self.compute_signal_errors(automaton, traces))

    def compute_signal_errors(
        self, automaton: Automaton, traces: Sequence[Trace], skip: int = 0
    ) -> dict[str, float]:
        squares: dict[str, list[float]] = {}
        for trace in traces:
            predicted = automaton.predict_from_signals(trace).trace
            for name in self.data.signals:
                if name in predicted:
                    miss = (predicted[name] - trace[name])[skip:] / self.data.compute_spread(name)
                    squares.setdefault(name, []).append(float(np.mean(np.clip(miss, -10, 10) ** 2)))
        return {name: float(np.sqrt(np.mean(values))) for name, values in squares.items()}

    def _average_errors(self, errors: Mapping[str, float]) -> float:
        """Needed signals count most, except discrete ones: they are right or wrong by luck."""
        signals = self.data.signals
        decisive = [name for name in self.data.continuous if name in self.needed]
        if not decisive and any(errors.get(name, 0) > EXACT_ERROR for name in self.needed):
            errors = dict.fromkeys(signals, 1.0) | dict(errors)
        weights = [1.0 if name in decisive else 0.3 / len(errors) for name in errors]
        return float(np.average(list(errors.values()), weights=weights)) if errors else 0.0
