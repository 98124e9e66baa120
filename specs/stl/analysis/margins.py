"""Margins in the units that a requirement is about: those of its conclusion, and seconds.

See Ferrère, Nickovic, Donzé, Ito and Kapinski 2019, "Interface-aware signal temporal logic", for
output robustness.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specs.stl.formula import Formula
from specs.stl.syntax_tree import FormulaNode, Implies, Junction, Not, Temporal
from specs.stl.terms import Window
from specs.stl.windows import LENIENT
from specs.trace import Floats

type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Response:
    """The slowest response under one deadline, ``eventually[0,deadline]``. In seconds."""

    request_time: float
    delay: float
    """Up to the end of the trace, if the response has not come by then."""
    deadline: float

    @property
    def time_margin(self) -> float:
        """``deadline - delay``, without the rounding error of the time stamps."""
        return round(self.deadline - self.delay, 9 - math.ceil(math.log10(self.deadline))) + 0.0


@dataclass(frozen=True)
class Margins:
    margin: float
    """The robustness if premises are Boolean: inf if none holds."""
    response: Response | None = None
    """The one with the least time margin. None if the trace is subject to no deadline."""

    @property
    def time_margin(self) -> float | None:
        return self.response.time_margin if self.response else None


def compute_margins(
    formula: Formula, trace: Mapping[str, ArrayLike], stop_time: float | None, robustness: float
) -> Margins:
    """``robustness`` is the result of ``formula.judge(trace, stop_time)``."""
    nodes = list(formula.root.iterate_nodes())
    margin, response = robustness, None
    if any(isinstance(node, Implies) for node in nodes):
        margin = formula.create_monitor(
            trace, stop_time, boolean_premises=True
        ).compute_robustness()
    if any(map(_is_deadline, nodes)):
        finder = _DeadlineFinder(trace, stop_time)
        first_sample_mask = np.arange(len(finder.time)) == 0
        responses = finder.list_responses(formula.root, first_sample_mask)
        response = min(responses, key=lambda response: response.time_margin, default=None)
    return Margins(margin, response)


def get_window_mask(time: Floats, window: Window, origin_mask: Mask) -> Mask:
    """Return the samples that lie in ``window`` from any sample of ``origin_mask``."""
    tolerance, origins = 8 * math.ulp(float(np.abs(time).max())), time[origin_mask]
    return get_interval_mask(
        time, origins + window.start - tolerance, origins + window.end + tolerance
    )


def get_interval_mask(time: Floats, starts: Floats, ends: Floats) -> Mask:
    """Return whether each time lies in one of the closed intervals. ``ends`` must ascend."""
    return np.append(starts, np.inf)[np.searchsorted(ends, time)] <= time


class _DeadlineFinder:
    def __init__(self, trace: Mapping[str, ArrayLike], stop_time: float | None) -> None:
        self._trace, self._stop_time = trace, stop_time
        self.time = np.asarray(trace["time"], float)

    def list_responses(self, node: FormulaNode, required_mask: Mask) -> Iterator[Response]:
        """One for each deadline in ``node``, which must hold at the samples ``required_mask``."""
        if not required_mask.any() or not any(map(_is_deadline, node.iterate_nodes())):
            return
        match node:
            case Temporal("eventually", window, operand) if _is_deadline(node):
                # A response that has not come yet comes at the end of the trace, at the earliest.
                response_times = np.where(
                    self._evaluate_node(operand, math.inf), self.time, self.time[-1]
                )
                delays = np.minimum.accumulate(response_times[::-1])[::-1] - self.time
                index = np.argmax(np.where(required_mask, delays, -1))
                yield Response(float(self.time[index]), float(delays[index]), window.end)
            case Temporal("always", window, operand):
                yield from self.list_responses(
                    operand, get_window_mask(self.time, window, required_mask)
                )
            case Implies(premise, conclusion):
                # As in the verdict, a premise that holds only within its tolerance does not count.
                premise_mask = ~self._evaluate_node(Not(premise), math.inf)
                yield from self.list_responses(conclusion, required_mask & premise_mask)
            case Junction(operator, operands):
                for operand in operands:
                    operand_mask = required_mask
                    if operator == "or":
                        others = Junction("or", tuple(o for o in operands if o is not operand))
                        operand_mask = required_mask & ~self._evaluate_node(others, math.inf)
                    yield from self.list_responses(operand, operand_mask)

    def _evaluate_node(self, node: FormulaNode, unknown_margin: float) -> Mask:
        """Whether ``node`` holds at each sample."""
        # A window may be empty at samples where the requirement does not evaluate it.
        monitor = _wrap_in_always(node).create_monitor(
            self._trace, self._stop_time, window_policy=LENIENT
        )
        _, _, index = monitor.program.subformula_indices[-2]
        return monitor.compute_rows(unknown_margin)[index, :-1] > 0


@lru_cache(maxsize=256)
def _wrap_in_always(node: FormulaNode) -> Formula:
    """Cached, as a formula keeps its compiled program."""
    return Formula(Temporal("always", Window(), node))


def _is_deadline(node: FormulaNode) -> bool:
    return (
        isinstance(node, Temporal)
        and node.operator == "eventually"
        and 0 == node.window.start < node.window.end < math.inf
    )
