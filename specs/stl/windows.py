"""Computes the span of samples that each instruction evaluates, and each window's indices."""

import numpy as np

from specs.jit import EntryPoint, register_kernel
from specs.stl import opcodes as op
from specs.stl.opcodes import Ints
from specs.trace import Floats

# Policies for a window shorter than the sample interval. STRICT reports an empty window. LENIENT
# extends an empty window to the next sample. COARSE so extends every window that ends after 0.
# ALLOW_EMPTY is for instructions that interpolate.
STRICT, LENIENT, COARSE, _ALLOW_EMPTY = range(4)
_EPSILON = float(np.finfo(float).eps)


@register_kernel
def compute_edge_tolerance(time: Floats, current: int, bound: float) -> float:
    """The numerical error of the window edge ``bound`` >= 0 seconds from sample ``current``."""
    if bound == np.inf:  # The edge is the stop time.
        bound = time[-1] - time[current]
    # Time stamps may be sums of steps, each rounded.
    rounding = _EPSILON * (4 * abs(time[current]) + (4 + len(time)) * bound)
    if current == 0:
        return float(rounding)
    # Any later sample may be an event, which the solver locates with a relative error.
    return float(rounding + min(1e-9 * (time[current] - time[0] + bound), 1e-6 * bound))


@register_kernel
def _locate_windows(
    time: Floats,
    stop_time: float,
    start: float,
    end: float,
    span: Ints,
    policy: int,
    first_indices: Ints,
    last_indices: Ints,
) -> int:
    """Write the first and last sample index of the window at each sample of ``span``.

    A negative bound looks back, and is cut at the first sample.
    Returns the index of the first sample whose window is empty under ``STRICT``, or -1.
    """
    sample_count = len(time)
    final_time, is_past = time[-1], start < 0 and end <= 0
    first_offset = 1 if start > 0 else 0 if start == 0 else -sample_count
    start_magnitude, end_magnitude = abs(start), abs(end)
    first = last = span[0] if start >= 0 else 0
    for current in range(span[0], min(span[1], sample_count)):
        start_time = time[current] + start
        end_time = time[current] + end if end < np.inf else max(stop_time, start_time)
        end_tolerance = compute_edge_tolerance(time, current, end_magnitude)
        first = max(first, current + first_offset)
        if start != 0:
            start_tolerance = compute_edge_tolerance(time, current, start_magnitude)
            while first < sample_count and time[first] < start_time - start_tolerance:
                first += 1
            # Of the two sides of an event at the opening edge, only the later is in the window.
            while first < (sample_count - 1 if start > 0 else current) and (
                time[first] < time[first + 1] <= start_time + start_tolerance
            ):
                first += 1
        while last < sample_count - 1 and time[last + 1] <= end_time + end_tolerance:
            last += 1
        if end_time - end_tolerance > final_time:
            last = sample_count
        if last < first and policy == STRICT:
            return current
        first_indices[current], last_indices[current] = first, last
    # The rare adjustments have a loop of their own, as the one above dominates the run time.
    if policy != STRICT or is_past:
        for current in range(span[0], min(span[1], sample_count)):
            first, last = first_indices[current], last_indices[current]
            if is_past:  # It ends before later samples with the current time stamp.
                last = min(last, max(current - (end < 0), 0))
            if last < first and policy == STRICT:
                return current
            min_last = current + 1 if policy == COARSE and 0 < end < np.inf else first
            last_indices[current] = last if policy == _ALLOW_EMPTY else max(last, first, min_last)
    first_indices[sample_count] = last_indices[sample_count] = sample_count
    return -1


@register_kernel
def _count_known_samples(time: Floats, stop_time: float, constants: Floats, next_count: int) -> int:
    """Return how many samples the operand of a BOUND instruction is known at."""
    horizon, min_end_time = constants[op.START], constants[op.END]
    min_end_time = stop_time if min_end_time == np.inf else min_end_time
    if horizon == np.inf or time[-1] < min_end_time - compute_edge_tolerance(time, 0, np.inf):
        return 0
    count = len(time)
    while (
        count
        and time[count - 1] + horizon - compute_edge_tolerance(time, count - 1, horizon) > time[-1]
    ):
        count -= 1
    return max(count - next_count, 0)


@register_kernel
def _locate_term_windows(
    time: Floats, stop_time: float, constants: Floats, flags: int, span: Ints, window: Ints
) -> None:
    """Write the ``window`` of a RESAMPLE, COUNT or INTEGRAL instruction, which may be empty."""
    start, end = constants[op.START], constants[op.END]
    if flags & op.IS_ABSOLUTE:
        start = end = start - time[0]
        span = np.array([0, 1])
    _locate_windows(time, stop_time, start, end, span, _ALLOW_EMPTY, window[0], window[1])
    if flags & op.IS_ABSOLUTE:
        window[0, :-1], window[1, :-1] = window[0, 0], window[1, 0]


@register_kernel
def _has_same_window(constants: Floats, spans: Ints, index: int, other_index: int) -> bool:
    return bool(
        constants[index, op.START] == constants[other_index, op.START]
        and constants[index, op.END] == constants[other_index, op.END]
        and spans[other_index, 0] <= spans[index, 0]
        and spans[index, 1] <= spans[other_index, 1]
    )


@EntryPoint
def plan_windows(
    code: Ints,
    constants: Floats,
    time: Floats,
    stop_time: float,
    policy: int,
    spans: Ints,
    windows: Ints,
) -> tuple[int, int]:
    """Write ``spans`` [instruction, (start, stop)] and ``windows`` [slot, (first, last), sample].

    Spans are half-open, and windows include both indices, which never decrease. The index
    ``len(time)`` represents all times after the trace. ``stop_time``, in seconds, ends unbounded
    windows, and is written to ``constants`` for them.
    Returns the instruction and sample index of an empty window, or (-1, -1).
    """
    sample_count = len(time)
    for index in range(len(code)):
        spans[index, 0], spans[index, 1] = sample_count + 1, 0
    spans[-1, 0], spans[-1, 1] = 0, 1
    located_index = -1  # The latest instruction whose window is unmodified.
    for index in range(len(code) - 1, -1, -1):
        opcode, window_kind = code[index, op.OPCODE], code[index, op.WINDOW_KIND]
        if (opcode >= op.BOUND and opcode != op.TO_BOOLEAN) or code[index, op.FLAGS] & op.IS_TERM:
            # Plots and tolerances need every term at every sample.
            spans[index, 0], spans[index, 1] = 0, max(spans[index, 1], sample_count)
        start, stop = spans[index, 0], spans[index, 1]
        if opcode in (op.LESS, op.EQUAL):
            start, stop = min(start, sample_count - 1), min(stop, sample_count)
        elif opcode == op.UNTIL:
            # The scan starts at the last sample of the right operand that the window reads.
            stop = spans[index, 1] = max(stop, spans[code[index, op.RIGHT], 1])
        elif opcode == op.SINCE:
            start = spans[index, 0] = min(start, spans[code[index, op.RIGHT], 0])
        elif opcode == op.BOUND:
            known_count = _count_known_samples(time, stop_time, constants[index], window_kind)
            windows[code[index, op.SLOT], 0, 0], stop = known_count, sample_count
        elif opcode >= op.RESAMPLE:
            window = windows[code[index, op.SLOT]]
            _locate_term_windows(
                time, stop_time, constants[index], code[index, op.FLAGS], spans[index], window
            )
            if opcode == op.INTEGRAL:  # Its VALUE limits how far the window extends past the trace.
                constants[index, op.VALUE] = (
                    stop_time if constants[index, op.END] == np.inf else np.inf
                )
            stop = max(window[1, sample_count - 1] + 1, sample_count)
        elif opcode == op.WINDOW:
            first_indices = windows[code[index, op.SLOT], 0]
            last_indices = windows[code[index, op.SLOT], 1]
            located_window = windows[code[index, op.SLOT]]
            if window_kind in (op.NEXT, op.PREVIOUS):
                for current in range(start, stop):
                    offset = 0 if current == sample_count else 1 if window_kind == op.NEXT else -1
                    first_indices[current] = last_indices[current] = max(current + offset, 0)
            elif located_index >= 0 and _has_same_window(constants, spans, index, located_index):
                located_window = windows[code[located_index, op.SLOT]]
                # A window that is derived from the last indices below needs no copy.
                is_derived = window_kind in (op.AFTER_WINDOW, op.WINDOW_END)
                for current in range(max(start, sample_count) if is_derived else start, stop):
                    first_indices[current] = located_window[0, current]
                    last_indices[current] = located_window[1, current]
            else:
                start_bound, end_bound = constants[index, op.START], constants[index, op.END]
                empty_index = _locate_windows(
                    time,
                    stop_time,
                    start_bound,
                    end_bound,
                    spans[index],
                    policy,
                    first_indices,
                    last_indices,
                )
                if empty_index >= 0:
                    return index, empty_index
                located_index = index if window_kind == op.IN_WINDOW else located_index
            if window_kind == op.WINDOW_START:
                for current in range(start, stop):
                    last_indices[current] = first_indices[current]
            elif window_kind == op.BEFORE_WINDOW:
                for current in range(start, min(stop, sample_count)):
                    last_indices[current] = first_indices[current] - 1
                    first_indices[current] = current
            elif window_kind in (op.AFTER_WINDOW, op.WINDOW_END):
                is_after = window_kind == op.AFTER_WINDOW
                for current in range(start, min(stop, sample_count)):
                    last = located_window[1, current]
                    first_indices[current] = min(last + is_after, current)
                    last_indices[current] = current if is_after else last
            start, stop = first_indices[start], last_indices[stop - 1] + 1
            if code[index, op.SHAPING] == op.DWELL_TIME:
                stop = sample_count + 1
        for operand in (code[index, op.LEFT], code[index, op.RIGHT]):
            if operand >= 0:
                spans[operand, 0] = min(spans[operand, 0], start)
                spans[operand, 1] = max(spans[operand, 1], stop)
    return -1, -1
