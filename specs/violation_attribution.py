"""Attributes a violation to intervals of the trace.

A comparison may be false without causing a violation, as under ``eventually``. A mask is therefore
propagated from the root formula to those samples of each subformula that are evaluated and have the
violating truth value.
"""

from functools import reduce

import numpy as np

from specs.explanation import Explanation, SubformulaResult
from specs.stl.analysis.margins import Mask, get_interval_mask, get_window_mask
from specs.stl.syntax_tree import FormulaNode, Shift, Since, Until
from specs.stl.terms import Node, Window
from specs.trace import Floats


def attribute_violation(
    explanation: Explanation, time: Floats
) -> dict[tuple[FormulaNode, bool], Mask]:
    """Return, by comparison and polarity, the mask [sample] of what causes the violation.

    ``time`` is the time axis, in seconds, of the trace that ``explanation`` describes.
    """
    parts = reversed(explanation.parts)  # Pre-order, with operands from last to first.
    violation_masks: dict[tuple[FormulaNode, bool], Mask] = {}

    def propagate_mask(part: SubformulaResult, evaluated_mask: Mask) -> None:
        formula = part.formula
        violation_mask = evaluated_mask & (
            get_interval_mask(time, *part.false_intervals.T) == part.polarity
        )
        if not formula.children:
            violation_mask = _get_read_mask(formula, time, violation_mask)
            violation_masks[formula, part.polarity] = (
                violation_masks.get((formula, part.polarity), False) | violation_mask
            )
        for operand_index in reversed(range(len(formula.children))):
            propagate_mask(
                next(parts), _get_operand_mask(formula, operand_index, time, violation_mask)
            )

    if explanation.parts:
        propagate_mask(next(parts), np.arange(len(time)) == 0)
    return violation_masks


def _get_operand_mask(
    formula: FormulaNode, operand_index: int, time: Floats, evaluated_mask: Mask
) -> Mask:
    """Return the samples of an operand that ``formula`` reads at ``evaluated_mask``."""
    if isinstance(formula, Shift):
        step = 1 if formula.operator == "next" else -1
        read_indices = np.maximum(np.flatnonzero(evaluated_mask) + step, 0)
        return np.isin(np.arange(len(time)), read_indices)
    if (window := formula.own_window) is None:
        return evaluated_mask
    if isinstance(formula, Until) and operand_index == 0:
        window = Window(0.0, window.end)
    elif isinstance(formula, Since) and operand_index == 1:
        window = Window(window.start, -formula.window.start)
    return get_window_mask(time, window, evaluated_mask)


def _get_read_mask(node: Node, time: Floats, evaluated_mask: Mask) -> Mask:
    """Return the samples that the terms of a comparison read at ``evaluated_mask``."""
    if node.own_window is not None:
        # A window between two samples, or before the trace, reads the sample that is held there.
        held_indices = (
            np.searchsorted(time, time[evaluated_mask] + node.own_window.end, "right") - 1
        )
        evaluated_mask = get_window_mask(time, node.own_window, evaluated_mask)
        evaluated_mask[np.maximum(held_indices, 0)] = True
    masks = [
        _get_read_mask(subnode, time, evaluated_mask)
        for subnode in node.subnodes
        if subnode.signals
    ]
    return reduce(np.logical_or, masks) if masks else evaluated_mask
