"""Evaluates formulas on stored records of any model version, with no model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np

from harness.dataset.records import OK, Header, Record
from specs.errors import UsageError
from specs.stl.analysis.margins import compute_margins
from specs.stl.formula import Formula
from specs.stl.monitor import Verdict
from specs.trace import Floats, Trace


class MissingSignalsError(UsageError):
    """A record lacks a signal that a formula names."""


class Evaluation(NamedTuple):
    """One formula on one record. The numbers are as in ``RequirementResult``."""

    verdict: Literal["violated", "not violated", "inconclusive", "unknown"]
    """Inconclusive if the simulation ended too early; unknown if it could not be evaluated."""
    robustness: float | None = None
    margin: float | None = None
    time_margin: float | None = None
    error: str = ""
    """Why the verdict is unknown."""

    @property
    def is_violated(self) -> bool:
        return self.verdict == "violated"


class RecordSource(Protocol):
    """What evaluation needs of a ``Dataset``."""

    def read_record(self, id: str, signals: Collection[str] | None = None) -> Record: ...

    def read_parameter_defaults(self, run: str | None) -> Mapping[str, float]: ...


@dataclass(frozen=True)
class RecordEvaluator:
    dataset: RecordSource
    parameters: Mapping[str, float] = field(default_factory=dict)
    """The default value of each parameter in the model version ``model_hash``."""
    model_hash: str = ""
    estimates_derivatives: bool = False
    """Whether a ``der(x)`` that the model declares, but a record lacks, becomes a difference."""

    def evaluate_record(self, id: str, formulas: Collection[Formula]) -> list[Evaluation]:
        """Return one evaluation for each of ``formulas``. Reads the record once."""
        try:
            record = self.read_signals(id, formulas)
        except UsageError as error:
            return [Evaluation("unknown", error=str(error))] * len(formulas)
        trace = record.get_evaluation_trace()
        return [self._evaluate_formula(record, trace, formula) for formula in formulas]

    def read_signals(self, id: str, formulas: Collection[Formula]) -> Record:
        """Read only what ``formulas`` need of a record. May raise CorruptRecordError."""
        names: set[str] = set()
        for formula in formulas:
            names |= formula.signals
            if self.estimates_derivatives:
                names |= formula.bind_derivatives(()).signals
        return self.dataset.read_record(id, names)

    def select_trace(self, record: Record, trace: Trace | None, formula: Formula) -> Trace:
        """Return the samples of ``trace``, the record's evaluation trace, that ``formula`` reads.

        Raises UsageError if the stored data does not suffice.
        """
        if trace is None:
            raise UsageError("The simulation failed before its first sample.")
        header = record.header
        if self.estimates_derivatives:
            formula = formula.bind_derivatives(header.signals)
        names = formula.signals - {"time", *header.signals}
        defaults = self.get_parameter_defaults(header) if names else {}
        # A start value does not determine its variable's later values, so only parameters count.
        constants = {
            name: header.parameters.get(name, defaults.get(name))
            for name in names
            if name in defaults or name in self.parameters
        }
        if missing := [name for name in names if constants.get(name) is None]:
            raise MissingSignalsError(
                f"The record lacks {', '.join(sorted(missing))}, so it cannot be evaluated."
            )
        columns = {name: np.full(len(trace.time), value) for name, value in constants.items()}
        trace = replace(trace, signals={**trace.signals, **columns})
        if not formula.is_grid_dependent:
            return trace
        if not len(grid := self.read_time_grid(record)):
            raise UsageError(
                "The record with the time grid is unreadable, so `next` cannot be evaluated."
            )
        return select_formula_samples(formula, trace, record, grid)

    def get_parameter_defaults(self, header: Header) -> Mapping[str, float]:
        """Return the parameters of the record's model version, as far as they are known."""
        defaults = self.dataset.read_parameter_defaults(header.run)
        return defaults or (self.parameters if header.model.hash == self.model_hash else {})

    def read_time_grid(self, record: Record) -> Floats:
        """Return the problem's sample times, or none if unknown. A confirmation's are finer."""
        if record.header.confirms:
            try:
                record = self.dataset.read_record(record.header.confirms, ())
            except UsageError:
                return np.empty(0)
        return np.empty(0) if record.trace is None else record.trace.time

    def _evaluate_formula(
        self, record: Record, trace: Trace | None, formula: Formula
    ) -> Evaluation:
        stop_time = record.header.model.stop_time
        try:
            trace = self.select_trace(record, trace, formula)
            judgement = formula.judge(trace, stop_time)
            margins = compute_margins(formula, trace, stop_time, judgement.robustness)
        except UsageError as error:
            return Evaluation("unknown", error=str(error))
        numbers = judgement.robustness, margins.margin, margins.time_margin
        if judgement.verdict is Verdict.VIOLATED:
            return Evaluation("violated", *numbers)
        is_undecided = judgement.verdict is Verdict.INCONCLUSIVE and record.header.status != OK
        return Evaluation("inconclusive" if is_undecided else "not violated", *numbers)


def select_formula_samples(formula: Formula, trace: Trace, record: Record, grid: Floats) -> Trace:
    """``trace``, or only its samples on ``grid`` if ``formula`` refers to neighboring samples."""
    is_simulated = record.header.source == "simulation"
    return resample_trace(trace, grid) if formula.is_grid_dependent and is_simulated else trace


def resample_trace(trace: Trace, grid: Floats) -> Trace:
    """The last sample at each time of ``grid`` that the trace reaches."""
    if not len(trace.time):
        return trace
    grid = grid[grid <= trace.time[-1] * (1 + 1e-12)]
    rows = np.maximum(np.searchsorted(trace.time, grid * (1 + 1e-12), side="right") - 1, 0)
    return replace(trace, time=grid, signals={n: v[rows] for n, v in trace.signals.items()})
