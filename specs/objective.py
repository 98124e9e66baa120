"""A requirement compiled for one time grid: the objective function of a search."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Self

import numpy as np

from specs.errors import require_signals
from specs.jit import JIT_THRESHOLD, should_compile
from specs.stl import opcodes as op
from specs.stl.exact_robustness import evaluate_program
from specs.stl.formula import Formula
from specs.stl.monitor import compute_layout
from specs.stl.parser import FormulaParser
from specs.stl.program import Program
from specs.stl.smooth_robustness import differentiate_program
from specs.stl.windows import COARSE, LENIENT
from specs.trace import Floats, Trace


@cache
def load_monitor_kernels() -> None:
    """Load the compiled kernels now. Otherwise the first traces are evaluated in plain Python."""
    should_compile(JIT_THRESHOLD + 1)
    time = np.arange(2.0)
    formula = Formula(FormulaParser(None, None).parse_formula("always (x < 2)"))
    formula.judge(Trace(time=time, signals={"x": time}, precision=1e-9))


class Objective:
    """Evaluates ``formula`` on ``signals`` [sample, name], sampled at ``time``. Thread-safe.

    ``scales`` gives each signal's typical magnitude; an inequality's margin is divided by the
    magnitude of its terms. ``discrete`` names piecewise-constant signals, so that ``guidance``
    treats ``gear >= 3`` as it does ``gear == 3``, and integrals hold them.
    An empty window is extended to the next sample.
    With ``coarse``, for a grid coarser than the plant's, so is a window like [0,0.05] that contains
    only the current sample. A NaN never counts as a violation.
    """

    def __init__(
        self,
        formula: Formula,
        time: Floats,
        names: Sequence[str],
        scales: Mapping[str, float] | None = None,
        *,
        discrete: Collection[str] = (),
        coarse: bool = False,
    ) -> None:
        require_signals(formula.signals, names)
        self.formula = formula
        self._program = Program(formula.root, names, scales, discrete, held_signals=discrete)
        self._policy = COARSE if coarse else LENIENT
        self._set_time(time)

    def copy_with_time(self, time: Floats) -> Self:
        """Return the same objective for the grid ``time`` [sample], in seconds."""
        objective = copy.copy(self)
        objective._set_time(time)
        return objective

    def exact(self, signals: Floats) -> float:
        """Return the robustness at the first sample: negative if violated, 0 for a tie."""
        return op.round_tie_to_zero(self._evaluate_exact(signals, False))

    def is_satisfied(self, signals: Floats) -> bool:
        """False only for a violation. Unlike the sign of ``exact``, it distinguishes < from <=."""
        return self._evaluate_exact(signals, False) > 0

    def guidance(self, signals: Floats) -> float:
        """Return a value that is negative where ``exact`` is, and varies on its plateaus."""
        guidance = self._evaluate_exact(signals, True)
        if not self._program.has_indicators:
            return op.round_tie_to_zero(guidance)
        # Softened indicators may change the sign. A tie is no violation, so it needs a slope too.
        exact = self._evaluate_exact(signals, False)
        if exact < 0:
            return min(0.5 * (exact + guidance), 0.5 * exact)
        return (
            0.5 * exact + 0.25 * (guidance + math.hypot(guidance, 0.1))
            if guidance > -math.inf
            else exact
        )

    def smooth(self, signals: Floats, sharpness: float) -> tuple[float, Floats]:
        """Return log-sum-exp robustness and its gradient [sample, name].

        It converges to ``exact`` as ``sharpness``, in reciprocal units of robustness, grows. Its
        sign is not a verdict.
        """
        if not sharpness > 0:
            raise ValueError(f"sharpness must be positive, not {sharpness}")
        return self._evaluate_smooth(signals, min(max(sharpness, 1e-290), 1e300), -1)

    def compute_penalty(self, signals: Floats) -> tuple[float, Floats]:
        """Return the squared violation, summed over the samples of an outermost ``always``.

        The second result is its descent direction [sample, name]: minus half its gradient.
        """
        code, constants = self._program.code, self._program.constants
        penalty_index = len(code) - 1
        while (
            code[penalty_index, op.OPCODE] == op.WINDOW and constants[penalty_index, op.VALUE] > 0
        ):
            penalty_index = int(code[penalty_index, op.LEFT])
        return self._evaluate_smooth(signals, 1e300, penalty_index)

    def _set_time(self, time: Floats) -> None:
        self.time = np.array(time, float)
        self._shape = len(self.time), len(self._program.names)
        layout = compute_layout(self._program, self.time, self.time[-1], self._policy, True)
        self._layout = *layout, self.time
        # Pools of work arrays. Allocating them costs more in page faults than the arithmetic does.
        self._row_pool: list[Floats] = []
        self._workspace_pool: list[tuple[Floats, op.Ints]] = []

    def _validate_signals(self, signals: Floats) -> Floats:
        if signals.shape != self._shape:
            raise ValueError(f"signals must have the shape {self._shape}, not {signals.shape}")
        return np.ascontiguousarray(signals, float)

    def _evaluate_exact(self, signals: Floats, use_guidance: bool) -> float:
        code, row_count = self._program.packed_code
        try:
            rows = self._row_pool.pop()
        except IndexError:
            rows = np.empty((row_count + 1, len(self.time) + 1))
        value, _ = evaluate_program.compiled(
            code,
            *self._layout,
            self._validate_signals(signals),
            rows,
            math.inf,
            math.inf,
            use_guidance,
        )
        self._row_pool.append(rows)
        return value

    def _evaluate_smooth(
        self, signals: Floats, sharpness: float, penalty_index: int
    ) -> tuple[float, Floats]:
        code, width = self._program.code, len(self.time) + 1
        try:
            workspace = self._workspace_pool.pop()
        except IndexError:
            height = 2 * len(code) + 4 + self._program.tape_row_count
            workspace = np.empty((height, width)), np.empty((2, width), np.int64)
        gradient = np.zeros(self._shape)
        value = differentiate_program.compiled(
            code,
            *self._layout,
            self._validate_signals(signals),
            float(sharpness),
            penalty_index,
            *workspace,
            gradient,
        )
        self._workspace_pool.append(workspace)
        return value, gradient
