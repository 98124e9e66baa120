"""The compiled rollout: fixed steps, with switches located on each step's cubic interpolant."""

import math

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.kernels.bytecode import (
    FIRST_STATE,
    GUARD,
    GUARDS,
    READOUT,
    RESET_END,
    RESET_START,
    TARGET,
    Program,
    execute_code,
)
from surrogates.automaton.kernels.jit import compile_inline, compile_kernel
from surrogates.automaton.kernels.stepping import (
    Modes,
    compute_derivative,
    execute_stage,
    load_state,
    take_rk4_step,
)

# A rollout's log has one row per step or switch: these columns, the state before it, the modes.
# SAMPLES_END counts the samples written so far. EDGE is -1 for a step. IS_CROSSING marks a switch
# whose time depends on its guard.
START_TIME, DURATION, INPUT_INDEX, SAMPLES_END, EDGE, IS_CROSSING, LOGGED_STATE = range(7)
DIVERGENCE_LIMIT = 1e100
MAX_GUARD_TOLERANCE = 1e-4  # Upper bound on the tolerance for simultaneous switches.


@compile_kernel
def roll_out(
    program: Program,
    time: Floats,
    inputs: Floats,
    max_step: float,
    output_registers: NDArray[np.int64],
    signals: Floats,
    log: Floats,
) -> tuple[int, bool]:
    """Integrate over ``time``, and fill ``signals`` [time, output register] and ``log``.

    Row k of ``inputs`` [time, input] holds from ``time[k]`` to ``time[k + 1]``. ``max_step`` is in
    seconds. No mode is entered at the instant at which it was exited.

    Returns the number of log rows used, and whether the rollout is complete. It is incomplete if
    the state diverges or ``log`` is full; the remaining samples then use the last state.
    """
    n = len(program.limits)
    r = np.zeros(program.register_count)
    r[0] = 1.0
    input_registers = r[FIRST_STATE + n : FIRST_STATE + n + inputs.shape[1]]
    modes = program.first_modes.copy()
    due_times = np.full(len(program.edges), np.inf)
    guard_values = np.full(len(program.edges), -1.0)
    switch_times, exit_times = np.full(len(modes), -np.inf), np.full(len(program.sections), -np.inf)
    x, work, end_slope = np.empty(n), np.empty((4, n)), np.empty(n)
    needs_readouts = output_registers.max() >= FIRST_STATE + n + inputs.shape[1]
    _copy_values(input_registers, inputs[0])
    execute_code(program, r, *program.initial_section)
    _copy_values(x, r[program.first_result :])

    t, k, sample, row_count, last_sample = time[0], 0, 0, 0, len(time) - 1
    crossing_count = 0
    while k < last_sample and row_count < len(log) - len(exit_times) - 1:
        if t >= time[k]:  # At the start of an interval of constant input.
            _copy_values(input_registers, inputs[k])
        j = k + 1
        while (
            j < last_sample
            and time[j + 1] - time[k] <= max_step * 1.000001
            and _are_rows_equal(inputs, j, k)
        ):
            j += 1
        stop, is_crossing, needs_slope = time[j], False, True
        while t < stop and row_count < len(log) - len(exit_times) - 1:
            h = stop - t
            if h > max_step * 1.000001:
                h /= math.ceil(h / max_step)
            if len(due_times):
                previous_row_count = row_count
                row_count = _take_due_edges(
                    program,
                    r,
                    modes,
                    t,
                    x,
                    due_times,
                    guard_values,
                    switch_times,
                    exit_times,
                    log,
                    row_count,
                    k,
                    is_crossing,
                )
                needs_slope |= row_count > previous_row_count
                h = min(
                    h,
                    _compute_time_to_edge(
                        program, modes, t, due_times, (time[last_sample] - time[0]) / last_sample
                    ),
                )
            if needs_slope:
                compute_derivative(program, r, modes, t, x, work[0])
            take_rk4_step(program, r, modes, t, h, x, work)
            if not _is_bounded(work[1]):
                row_count = len(log) + row_count  # Ends both loops. The final modulo undoes it.
                break
            compute_derivative(program, r, modes, t + h, work[1], end_slope)
            # To bound Zeno behaviour, crossings beyond a limit are deferred to the step's end.
            fraction = 1.0
            if len(due_times) and crossing_count < len(log) // 4:
                fraction = _locate_crossing(
                    program, r, modes, t, h, x, work, end_slope, guard_values
                )
            is_crossing = fraction < 1.0
            crossing_count += is_crossing
            end_time = stop if not is_crossing and h == stop - t else t + fraction * h
            while time[sample] < end_time:
                _interpolate_state(x, work, end_slope, h, (time[sample] - t) / h, work[2])
                _write_outputs(
                    program,
                    r,
                    modes,
                    time[sample],
                    work[2],
                    needs_readouts,
                    output_registers,
                    signals[sample],
                )
                sample += 1
            _write_log_row(log[row_count], t, end_time - t, k, -1, False, x, modes)
            log[row_count, SAMPLES_END] = sample
            row_count += 1
            if is_crossing:
                _interpolate_state(x, work, end_slope, h, fraction, work[2])
            _copy_values(x, work[2] if is_crossing else work[1])
            _copy_values(work[0], end_slope)
            t, needs_slope = end_time, is_crossing
        k = j if t >= stop else k
    is_complete = k == last_sample
    if is_complete:
        _copy_values(input_registers, inputs[last_sample])
    for i in range(sample, len(time)):
        _write_outputs(program, r, modes, time[i], x, needs_readouts, output_registers, signals[i])
    return row_count % len(log), is_complete


@compile_inline
def _take_due_edges(
    program: Program,
    r: Floats,
    modes: Modes,
    t: float,
    x: Floats,
    due_times: Floats,
    guard_values: Floats,
    switch_times: Floats,
    exit_times: Floats,
    log: Floats,
    row_count: int,
    k: int,
    is_crossing: bool,
) -> int:
    """Take every edge that is due at ``t``, and return the new number of log rows.

    ``due_times`` [edge] is infinite where the guard does not hold. ``guard_values`` [edge] receives
    the values of the active guards. ``switch_times`` [component] and ``exit_times`` [mode] hold the
    time of the last switch and of the last exit.
    """
    _evaluate_guards(program, r, modes, t, x)
    first_row = row_count
    while True:
        selected_edge, selected_component = -1, -1
        for component, mode in enumerate(modes):
            for edge in range(program.edge_ranges[mode, 0], program.edge_ranges[mode, 1]):
                delay, period, slack = program.timing[edge]
                # Components that switch together have separate estimates of the same guard.
                tolerance = (
                    min(3 * slack, MAX_GUARD_TOLERANCE)
                    if row_count > first_row and switch_times[component] < t
                    else 0.0
                )
                guard_values[edge] = r[program.edges[edge, GUARD]]
                if not guard_values[edge] >= -tolerance:
                    due_times[edge] = np.inf
                    continue
                if due_times[edge] == np.inf:
                    earliest_time = t + delay
                    due_times[edge] = (
                        math.ceil(earliest_time / period - 1e-6) * period
                        if period
                        else earliest_time
                    )
                is_allowed = max(exit_times[mode], exit_times[program.edges[edge, TARGET]]) < t
                if selected_edge < 0 and due_times[edge] <= t + 1e-12 * abs(t) and is_allowed:
                    selected_edge, selected_component = edge, component
        if selected_edge < 0:
            return row_count
        is_timed = program.timing[selected_edge, 0] + program.timing[selected_edge, 1] > 0
        _write_log_row(
            log[row_count],
            t,
            0.0,
            k,
            selected_edge,
            (is_crossing or is_timed) and switch_times[selected_component] < t,
            x,
            modes,
        )
        log[row_count, SAMPLES_END] = log[row_count - 1, SAMPLES_END] if row_count else 0
        row_count += 1
        _copy_values(r[program.first_result : program.first_result + len(x)], x)
        execute_code(
            program,
            r,
            program.edges[selected_edge, RESET_START],
            program.edges[selected_edge, RESET_END],
        )
        _copy_values(x, r[program.first_result :])
        for edge in range(*_unpack_range(program.edge_ranges[modes[selected_component]])):
            due_times[edge] = np.inf
        switch_times[selected_component] = exit_times[modes[selected_component]] = t
        modes[selected_component] = program.edges[selected_edge, TARGET]
        _evaluate_guards(program, r, modes, t, x)


@compile_inline
def _compute_time_to_edge(
    program: Program, modes: Modes, t: float, due_times: Floats, retry_interval: float
) -> float:
    """Return the time until the next due edge, or ``retry_interval`` if one is blocked at ``t``."""
    min_wait = np.inf
    for mode in modes:
        for edge in range(*_unpack_range(program.edge_ranges[mode])):
            min_wait = min(
                min_wait,
                due_times[edge] - t if due_times[edge] > t + 1e-12 * abs(t) else retry_interval,
            )
    return min_wait


@compile_inline
def _locate_crossing(
    program: Program,
    r: Floats,
    modes: Modes,
    t: float,
    h: float,
    x: Floats,
    work: Floats,
    end_slope: Floats,
    guard_values: Floats,
) -> float:
    """Return the fraction of the step at which a guard first holds, or 1 (Illinois method)."""
    low, high, fraction = 0.0, 1.0, 1.0
    _evaluate_guards(program, r, modes, t + h, work[1])
    for mode in modes:
        for edge in range(*_unpack_range(program.edge_ranges[mode])):
            register = program.edges[edge, GUARD]
            if not guard_values[edge] < 0 <= r[register]:
                continue
            low, value_low, value_high, side = 0.0, guard_values[edge], r[register], 0
            for _ in range(40):
                if value_high < 1e-11 or high - low < 1e-11:
                    break
                # The offset makes the iteration end on the side where the guard holds.
                fraction = low + (high - low) * (value_low - 1e-12) / (value_low - value_high)
                _interpolate_state(x, work, end_slope, h, fraction, work[2])
                _evaluate_guards(program, r, modes, t + fraction * h, work[2])
                if r[register] >= 0:
                    high, value_high = fraction, r[register]
                    value_low, side = value_low / 2 if side > 0 else value_low, 1
                else:
                    low, value_low = fraction, r[register]
                    value_high, side = value_high / 2 if side < 0 else value_high, -1
            if fraction != high:
                fraction = high
                _interpolate_state(x, work, end_slope, h, fraction, work[2])
                _evaluate_guards(program, r, modes, t + fraction * h, work[2])
    return high


@compile_inline
def _evaluate_guards(program: Program, r: Floats, modes: Modes, t: float, x: Floats) -> None:
    load_state(program, r, t, x)
    execute_stage(program, r, modes, READOUT)
    execute_stage(program, r, modes, GUARDS)


@compile_inline
def _interpolate_state(
    x: Floats, work: Floats, end_slope: Floats, h: float, fraction: float, out: Floats
) -> None:
    """Write the cubic Hermite interpolant at ``fraction`` of the step to ``out``."""
    end_weight, start_slope_weight, end_slope_weight = (
        fraction * fraction * (3 - 2 * fraction),
        h * fraction * (1 - fraction) ** 2,
        h * fraction * fraction * (fraction - 1),
    )
    for i in range(len(x)):
        out[i] = (
            x[i]
            + end_weight * (work[1, i] - x[i])
            + start_slope_weight * work[0, i]
            + end_slope_weight * end_slope[i]
        )


@compile_inline
def _write_outputs(
    program: Program,
    r: Floats,
    modes: Modes,
    t: float,
    x: Floats,
    needs_readouts: bool,
    output_registers: NDArray[np.int64],
    outputs: Floats,
) -> None:
    load_state(program, r, t, x)
    if needs_readouts:
        execute_stage(program, r, modes, READOUT)
    for i in range(len(output_registers)):
        outputs[i] = (
            r[output_registers[i]]
            if abs(r[output_registers[i]]) < DIVERGENCE_LIMIT
            else DIVERGENCE_LIMIT
        )


@compile_inline
def _write_log_row(
    row: Floats, t: float, h: float, k: int, edge: int, is_crossing: bool, x: Floats, modes: Modes
) -> None:
    row[START_TIME], row[DURATION], row[INPUT_INDEX], row[EDGE], row[IS_CROSSING] = (
        t,
        h,
        k,
        edge,
        is_crossing,
    )
    _copy_values(row[LOGGED_STATE : LOGGED_STATE + len(x)], x)
    for i in range(len(modes)):
        row[LOGGED_STATE + len(x) + i] = modes[i]


@compile_inline
def _copy_values(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@compile_inline
def _unpack_range(pair: NDArray[np.int64]) -> tuple[int, int]:
    return pair[0], pair[1]


@compile_inline
def _are_rows_equal(inputs: Floats, j: int, k: int) -> bool:
    for i in range(inputs.shape[1]):  # noqa: SIM110 (numba has no generator expressions)
        if inputs[j, i] != inputs[k, i]:
            return False
    return True


@compile_inline
def _is_bounded(x: Floats) -> bool:
    norm = 0.0
    for value in x:
        norm += abs(value)
    return norm < DIVERGENCE_LIMIT
