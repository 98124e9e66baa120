"""Scans a step in time order: records its samples and locates its first state event.

Signals are read only at ascending times before that event. OpenModelica's FMUs feed each reading
into their delay lines, and beyond the event the model's assertions need not hold.
"""

import math

from fmus.worker.kernels import stepping
from fmus.worker.kernels.fmi import (
    WARNING,
    compute_time_tolerance,
    get_next_sample_time,
    record_sample,
    require_success,
    set_time_and_states,
)
from fmus.worker.kernels.native import (
    Record,
    SimulationStopError,
    call_function,
    copy_values,
    jit_kernel,
)
from fmus.worker.kernels.solver import STAGES, START, TRIAL
from specs.trace import Floats

# Rows of the indicator array: at a bracket's start, end and interior, and before the last event.
LOW, HIGH, MIDDLE, PRE_EVENT = range(4)
INDICATOR_ROWS = 4

_TIME_RESOLUTION = 1e-15
"""Relative to the time itself: a few units in the last place."""


@jit_kernel
def _signs_differ(first: float, second: float) -> bool:
    # Zero counts as a third sign, because FMUs disagree on which side it belongs to.
    return (first > 0) != (second > 0) or (first < 0) != (second < 0)


@jit_kernel
def has_sign_change(first: Floats, second: Floats) -> bool:
    """Whether any element differs in sign between two [indicator] vectors."""
    has_change = False
    for i in range(len(first)):
        has_change |= _signs_differ(first[i], second[i])
    return has_change


@jit_kernel
def read_indicators(fmu: Record, output: Floats) -> None:
    """Read the FMU's event indicators into the [indicator] vector ``output``."""
    if len(output):
        require_success(call_function(fmu.get_indicators, fmu.component, output, len(output)))


@jit_kernel
def set_interpolated_state(fmu: Record, solver: Record, work: Floats, time: float) -> None:
    """Set the FMU to the state at ``time``, which is within the last step."""
    stepping.interpolate_state(solver, work, time)
    require_success(set_time_and_states(fmu, time, work[TRIAL]))


@jit_kernel
def scan_step(fmu: Record, solver: Record, work: Floats, indicators: Floats) -> tuple[float, bool]:
    """Return the time of the step's first state event and True, or the step's end and False.

    Records the samples before that time. The indicators are checked at every sample, so no event
    that is visible in the samples is missed.
    """
    low = solver.start
    while True:
        # A sample is deferred until after an event that follows it within the time tolerance.
        sample = get_next_sample_time(fmu)
        after_sample = sample + compute_time_tolerance(fmu, sample)
        time = min(after_sample, solver.end, solver.bounce_check_time)
        if time > low and fmu.indicator_count:
            set_interpolated_state(fmu, solver, work, time)
            read_indicators(fmu, indicators[HIGH])
            if has_sign_change(indicators[LOW], indicators[HIGH]):
                return _locate_crossing(fmu, solver, work, indicators, low, time), True
            copy_values(indicators[HIGH], indicators[LOW], fmu.indicator_count)
            low = time
        if time == solver.bounce_check_time:
            _schedule_next_bounce_check(fmu, solver)
        elif time == after_sample:
            set_interpolated_state(fmu, solver, work, max(sample, solver.start))
            record_sample(fmu)
        else:
            return time, False


@jit_kernel
def _locate_crossing(
    fmu: Record, solver: Record, work: Floats, indicators: Floats, low: float, high: float
) -> float:
    """Return a time just after the first crossing, by regula falsi with a bisection fallback."""
    before, after, middle = indicators[LOW], indicators[HIGH], indicators[MIDDLE]
    has_halved = True
    while high - low > _compute_event_tolerance(fmu, solver, high):
        width, fraction, margin = high - low, 1.0, _compute_event_tolerance(fmu, solver, high) / 2
        for i in range(len(before)):
            if _signs_differ(before[i], after[i]):
                fraction = min(fraction, before[i] / (before[i] - after[i]))
        guess = low + width * (fraction if has_halved and 0 <= fraction <= 1 else 0.5)
        time = min(max(guess, low + margin), high - margin)
        set_interpolated_state(fmu, solver, work, time)
        read_indicators(fmu, middle)
        if has_sign_change(before, middle):
            high = time
            copy_values(middle, after, len(middle))
        else:
            low = time
            copy_values(middle, before, len(middle))
        has_halved = high - low < 0.6 * width
    return high


@jit_kernel
def _compute_event_tolerance(fmu: Record, solver: Record, time: float) -> float:
    """Relative to the time, and smaller where the event closely follows the start of the step."""
    tolerance: float = solver.event_tolerance * min(time, 1e5 * (time - solver.start))
    return max(tolerance, _TIME_RESOLUTION * (time + 1e-3 * float(fmu.time_scale)))


@jit_kernel
def _compute_bounce_duration(fmu: Record, time: float) -> float:
    """Return the time within which the state must recross the event surface after a bounce."""
    duration: float = min(1e-4 * fmu.stop_time, 1e-4 * fmu.time_scale + 1e-8 * time)
    return duration


@jit_kernel
def start_bounce_check(fmu: Record, solver: Record, work: Floats, indicators: Floats) -> None:
    """After a state reset at an event surface, schedule checks that the state recrosses it.

    An event is located just past its surface. If the bounce is too small to recross it, no
    indicator changes sign again and, for example, a ball falls through the floor without an error.
    So if the linear extrapolation recrosses the surface, the solution is required to as well.
    """
    lookahead = _compute_bounce_duration(fmu, solver.start) / 16
    if solver.start + lookahead > fmu.stop_time:
        return
    for i in range(fmu.state_count):
        work[TRIAL, i] = work[START, i] + lookahead * work[STAGES, i]
    before_event, after_event = indicators[PRE_EVENT], indicators[LOW]
    extrapolated = indicators[MIDDLE]
    status = set_time_and_states(fmu, solver.start + lookahead, work[TRIAL])
    if status <= WARNING:
        status = call_function(fmu.get_indicators, fmu.component, extrapolated, len(extrapolated))
    if WARNING < status <= fmu.max_recoverable_status:
        return
    require_success(status)
    for i in range(len(extrapolated)):
        if _signs_differ(before_event[i], after_event[i]) and after_event[i] * extrapolated[i] < 0:
            solver.bounce_time = solver.start
            solver.bounce_check_time = solver.start + solver.event_tolerance * (
                solver.start + fmu.time_scale
            )


@jit_kernel
def cancel_bounce_check(solver: Record) -> None:
    """Cancel the checks that ``start_bounce_check`` scheduled."""
    solver.bounce_check_time = math.inf


@jit_kernel
def _schedule_next_bounce_check(fmu: Record, solver: Record) -> None:
    elapsed = solver.bounce_check_time - solver.bounce_time
    if elapsed > _compute_bounce_duration(fmu, solver.bounce_time):
        fmu.valid_until = solver.bounce_time
        raise SimulationStopError(
            "zeno", "the model's bounces became too small to follow (Zeno behaviour)"
        )
    solver.bounce_check_time = solver.bounce_time + 2 * elapsed
