"""Evaluates one compiled formula on one trace: verdict and robustness."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from specs.errors import UsageError, require_signals
from specs.jit import should_compile
from specs.stl import opcodes as op
from specs.stl.exact_robustness import evaluate_program
from specs.stl.program import Program
from specs.stl.syntax_tree import Comparison
from specs.stl.tolerance import Tolerances
from specs.stl.windows import STRICT, plan_windows
from specs.trace import Floats, Trace

MAX_CELLS = 200_000_000
"""The limit on rows times samples in one array, which bounds memory use."""


class Verdict(Enum):
    """Three-valued: inconclusive if the result depends on samples after the trace."""

    HOLDS = "holds"
    VIOLATED = "violated"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Judgement:
    """The verdict and robustness of a formula at the first sample of a trace."""

    verdict: Verdict
    robustness: float
    """For the best-case continuation of the trace; infinite if the trace does not bound it."""


def compute_layout(
    program: Program, time: Floats, stop_time: float, policy: int, compiled: bool
) -> tuple[Floats, op.Ints, op.Ints]:
    """Return the constants, spans and windows of ``program`` on ``time``, as ``plan_windows`` does.

    Raises ``UsageError`` for an empty window under the policy ``STRICT``, or above ``MAX_CELLS``.
    """
    _require_cell_limit(program.window_count, "windows", len(time))
    spans = np.empty((len(program.code), 2), np.int64)
    windows = np.empty((program.window_count, 2, len(time) + 1), np.int64)
    constants = program.constants.copy()
    index, sample = plan_windows.select_implementation(compiled)(
        program.code, constants, time, stop_time, policy, spans, windows
    )
    if index >= 0:
        _, start, end = program.constants[index]
        next_index = min(max(int(np.searchsorted(time, time[sample] + start)), 1), len(time) - 1)
        raise UsageError(
            f"The window [{start:g},{end:g}] holds no sample at time {time[sample]:g}, where the "
            f"sample interval is {time[next_index] - time[next_index - 1]:g} s. Reduce the sample "
            "interval, widen the window or use next."
        )
    return constants, spans, windows


class Monitor:
    """A validated trace, with the windows of ``program`` located on its time axis.

    ``trace`` maps "time" (seconds, non-decreasing) to [sample], and each signal to [sample] or a
    scalar. ``stop_time`` ends unbounded windows, and defaults to the last time. Raises
    ``UsageError`` for a missing signal, a NaN, an invalid time axis or, under the
    ``window_policy`` STRICT, an empty window.
    """

    def __init__(
        self,
        program: Program,
        trace: Mapping[str, ArrayLike],
        stop_time: float | None = None,
        window_policy: int = STRICT,
    ) -> None:
        self.program = program
        self.time = time = _read_time_axis(trace)
        require_signals(program.names, trace)
        self.signals = np.empty((len(time), len(program.names)))
        for column, name in enumerate(program.names):
            self.signals[:, column] = _read_signal(trace, name, time)
        self._compiled = should_compile(len(program.code) * (len(time) + 10))
        stop = float(time[-1] if stop_time is None else stop_time)
        layout = compute_layout(program, time, stop, window_policy, self._compiled)
        self._constants, self.spans, self.windows = layout
        if isinstance(trace, Trace) and trace.precision:
            self._append_tolerances(trace)

    @property
    def is_complete(self) -> bool:
        """Whether every evaluated window ends within the trace."""
        return bool(self.spans[:, 1].max() <= len(self.time))

    def compute_robustness(self) -> float:
        """Return the robustness at the first sample, for the best-case continuation."""
        return op.round_tie_to_zero(self._compute_best_case())

    def compute_judgement(self) -> Judgement:
        """Return the verdict, which is inconclusive if it depends on the continuation."""
        best_case = self._compute_best_case()
        if best_case < 0:
            return Judgement(Verdict.VIOLATED, op.round_tie_to_zero(best_case))
        holds = self.is_complete or self._evaluate_packed(-math.inf, -math.inf)[0] > 0
        return Judgement(
            Verdict.HOLDS if holds else Verdict.INCONCLUSIVE, op.round_tie_to_zero(best_case)
        )

    def compute_rows(self, unknown_margin: float = math.inf) -> Floats:
        """Return every instruction's row, as [instruction + 1, sample + 1].

        A row is valid only within its span. ``unknown_margin`` replaces the margins after the trace
        and those that are NaN.
        """
        rows = np.empty((len(self.program.code) + 1, len(self.time) + 1))
        self._evaluate_code(self.program.code, rows, unknown_margin, unknown_margin)
        return rows

    def _append_tolerances(self, trace: Trace) -> None:
        """Give each comparison a column of ``signals`` with its tolerance."""
        program = self.program
        signals = dict(zip(program.names, self.signals.T, strict=True))
        tolerances = Tolerances(trace, signals, self._compiled)
        columns: dict[Comparison, int] = {}
        for index, source in enumerate(program.source_nodes):
            if isinstance(source, Comparison) and source.signals - {"time"}:
                column = columns.setdefault(source, len(signals) + len(columns))
                self._constants[index, op.TOLERANCE_COLUMN] = column
        _require_cell_limit(len(columns), "comparisons", len(self.time))
        self.signals = np.hstack([self.signals, np.empty((len(self.time), len(columns)))])
        for comparison, column in columns.items():
            self.signals[:, column] = tolerances.compute_tolerance(comparison)
        self.spans[program.arithmetic_mask, 0] = 0  # Tolerances read earlier samples.

    def _compute_best_case(self) -> float:
        best_case, has_nan = self._evaluate_packed(math.inf, math.inf)
        # An undefined term is harmless behind a guard, as in `x >= 0 -> sqrt(x) < 2`.
        if has_nan and (
            self.program.has_unpolarized_terms
            or (best_case > 0 and self._evaluate_packed(math.inf, -math.inf)[0] < 0)
        ):
            raise UsageError(self._format_nan_error())
        return best_case

    def _evaluate_packed(self, unknown_margin: float, nan_margin: float) -> tuple[float, bool]:
        code, row_count = self.program.packed_code
        return self._evaluate_code(
            code, np.empty((row_count + 1, len(self.time) + 1)), unknown_margin, nan_margin
        )

    def _evaluate_code(
        self, code: op.Ints, rows: Floats, unknown_margin: float, nan_margin: float
    ) -> tuple[float, bool]:
        layout = code, self._constants, self.spans, self.windows
        evaluate = evaluate_program.select_implementation(self._compiled)
        return evaluate(*layout, self.time, self.signals, rows, unknown_margin, nan_margin, False)

    def _format_nan_error(self) -> str:
        rows, code = self.compute_rows(), self.program.code
        nan_locations = []
        for index in np.flatnonzero(np.isin(code[:, op.OPCODE], (op.LESS, op.EQUAL, op.BOUND))):
            start, stop = self.spans[index, 0], min(self.spans[index, 1], len(self.time))
            left, right = rows[code[index, [op.LEFT, op.RIGHT]], start:stop]
            is_predicate = code[index, op.OPCODE] != op.BOUND
            with np.errstate(invalid="ignore"):
                nan_samples = np.flatnonzero(np.isnan(left - right if is_predicate else left))
            # A NaN within a window comes first: its replacement may cause another, as inf - inf.
            nan_locations += [(is_predicate, start + sample, index) for sample in nan_samples[:1]]
        _, sample, index = min(nan_locations)
        terms = {term_index: term for term, term_index in self.program.term_indices.items()}
        subject = self.program.source_nodes[index] or terms.get(self.program.code[index, op.LEFT])
        return (
            f"{subject or 'A term'} is undefined at time {self.time[sample]:g}, "
            "as with 0/0 or the root of a negative number. Guard it, as in x >= 0 -> sqrt(x) < 2."
        )


def _require_cell_limit(row_count: int, row_kind: str, sample_count: int) -> None:
    if row_count * sample_count > MAX_CELLS:
        raise UsageError(
            f"{row_count} {row_kind} over {sample_count} samples are more than {MAX_CELLS} "
            "in all. Split the requirement or reduce the number of samples."
        )


def _read_float_array(trace: Mapping[str, ArrayLike], name: str) -> Floats:
    try:
        return np.asarray(trace[name], float)
    except TypeError, ValueError:
        raise UsageError(f"The signal {name!r} has non-numeric values.") from None


def _read_time_axis(trace: Mapping[str, ArrayLike]) -> Floats:
    if "time" not in trace:
        raise UsageError("The trace has no time axis. Add one with the key 'time'.")
    time = _read_float_array(trace, "time")
    if time.ndim != 1 or not len(time):
        raise UsageError("The trace has no samples: 'time' must list at least one number.")
    if not ((time[1:] >= time[:-1]).all() and math.isfinite(time[-1] - time[0])):
        if not np.isfinite(time).all():
            index = int(np.argmin(np.isfinite(time)))
            raise UsageError(f"The time of sample {index + 1} must be finite, got {time[index]}.")
        index = int(np.argmin(time[1:] >= time[:-1]))
        raise UsageError(
            f"Time decreases from {time[index]:g} to {time[index + 1]:g}. Sort the samples."
        )
    return np.require(time, requirements=["C", "W"])  # One array type, so numba compiles once.


def _read_signal(trace: Mapping[str, ArrayLike], name: str, time: Floats) -> Floats:
    values = _read_float_array(trace, name)
    if values.ndim and values.shape != time.shape:
        raise UsageError(f"The signal {name!r} has {values.size} values for {len(time)} times.")
    if math.isnan(values.min()):
        nan_time = time[np.argmax(np.isnan(values))]
        raise UsageError(
            f"The signal {name!r} is missing or NaN at time {nan_time:g}. "
            "Fill in or remove that sample."
        )
    return values
