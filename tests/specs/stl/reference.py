"""A plain transcription of the definitions of past operators and of terms over time."""

import math
import operator

import numpy as np

from specs.stl.syntax_tree import (
    Comparison,
    Implies,
    Junction,
    Not,
    PastTemporal,
    Shift,
    Since,
    Temporal,
)
from specs.stl.temporal_terms import nodes
from specs.stl.terms import Number, Operation, Signal

FUNCTIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg}
FUNCTIONS |= {"abs": abs, "min": min, "max": max}
RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Reference:
    """Every window that it is asked for must end within the trace."""

    def __init__(self, trace, held_signals=()):
        self.trace, self.time, self.held_signals = trace, trace["time"], set(held_signals)

    def list_indices(self, k, start, end):
        time = self.time
        end_time = time[-1] if end == math.inf else max(time[k] + end, time[0])
        indices = [j for j in range(len(time)) if time[k] + start <= time[j] <= end_time]
        # Of samples with the current time stamp, the earlier are past and the later are future.
        indices = [
            j for j in indices if (start < 0 or j >= k) and (end > 0 or start >= 0 or j <= k)
        ]
        return [0] if time[k] + end < time[0] else indices

    def interpolate(self, values, instant, is_held):
        instant = max(instant, self.time[0])
        j = np.searchsorted(self.time, instant, "right") - 1
        if is_held or self.time[j] == instant:
            return values(j)
        weight = (instant - self.time[j]) / (self.time[j + 1] - self.time[j])
        return (1 - weight) * values(j) + weight * values(j + 1)

    def integrate(self, values, start, end, is_held):
        total = 0.0
        for j in range(len(self.time) - 1):
            low, high = max(start, self.time[j]), min(end, self.time[j + 1])
            if low < high:
                total += (high - low) * self.interpolate(values, (low + high) / 2, is_held)
        return total

    def evaluate_term(self, term, k):
        time, operand = self.time, getattr(term, "operand", None)
        is_held = operand is not None and operand.signals <= self.held_signals

        def get_value(j):
            return self.evaluate_term(operand, j)

        match term:
            case Number(value):
                return value
            case Signal(name):
                return self.trace[name][k]
            case Operation(name, operands):
                return FUNCTIONS[name](*(self.evaluate_term(operand, k) for operand in operands))
            case nodes.Aggregate("max" | "min" as name, window):
                return FUNCTIONS[name](
                    map(get_value, self.list_indices(k, window.start, window.end))
                )
            case nodes.Aggregate("count", window):
                return sum(
                    self.holds(operand, j) for j in self.list_indices(k, window.start, window.end)
                )
            case nodes.Aggregate(name, window):
                start, end = np.clip(
                    time[k] + np.array([window.start, window.end]), time[0], time[-1]
                )
                if name == "duration":
                    return self.integrate(lambda j: self.holds(operand, j), start, end, True)
                total = self.integrate(get_value, start, end, is_held)
                if name == "mean" and start == end:
                    return get_value(self.list_indices(k, window.start, window.end)[-1])
                return total / (end - start) if name == "mean" else total
            case nodes.TimeShift(_, offset):
                is_cut = time[k] + offset < time[0]
                return (
                    get_value(0)
                    if is_cut
                    else self.interpolate(get_value, time[k] + offset, is_held)
                )
            case nodes.ValueAt(_, instant):
                return self.interpolate(get_value, instant, is_held)
            case nodes.Latch(_, condition):
                return get_value(
                    max((j for j in range(k + 1) if self.holds(condition, j)), default=0)
                )
            case nodes.Conditional(condition, if_true, if_false):
                return self.evaluate_term(if_true if self.holds(condition, k) else if_false, k)
            case nodes.BackwardDifference():
                j = np.searchsorted(time, time[k]) - 1
                return (get_value(k) - get_value(j)) / (time[k] - time[j]) if j >= 0 else 0.0
            case nodes.LookupTable(_, breakpoints, values):
                return np.interp(get_value(k), breakpoints, values)

    def holds(self, node, k):
        return self.compute_robustness(node, k, is_boolean=True) > 0

    def compute_robustness(self, node, k, is_boolean=False):
        def evaluate(child, j):
            return self.compute_robustness(child, j, is_boolean)

        def list_past_indices(window):
            is_empty = self.time[k] - window.start < self.time[0]
            return [] if is_empty else self.list_indices(k, -window.end or -1e-300, -window.start)

        match node:
            case Comparison(left, relation, right):
                a, b = self.evaluate_term(left, k), self.evaluate_term(right, k)
                if is_boolean:
                    return 1 if RELATIONS[relation](a, b) else -1
                return b - a if relation[0] == "<" else a - b
            case Not(operand):
                return -evaluate(operand, k)
            case Junction(keyword, operands):
                return (min if keyword == "and" else max)(evaluate(child, k) for child in operands)
            case Implies(premise, conclusion):
                return max(-evaluate(premise, k), evaluate(conclusion, k))
            case Shift("previous", operand):
                return evaluate(operand, max(k - 1, 0))
            case Temporal(keyword, window, operand):
                values = [
                    evaluate(operand, j) for j in self.list_indices(k, window.start, window.end)
                ]
                return min(values) if keyword == "always" else max(values)
            case PastTemporal(keyword, window, operand):
                values = [evaluate(operand, j) for j in list_past_indices(window)]
                return max([-math.inf, *values]) if keyword == "once" else min([math.inf, *values])
            case Since(left, window, right):
                values = [
                    min([evaluate(right, j), *(evaluate(left, i) for i in range(j + 1, k + 1))])
                    for j in list_past_indices(window)
                ]
                return max([-math.inf, *values])
