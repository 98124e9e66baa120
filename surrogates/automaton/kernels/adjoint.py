"""The gradient of a rollout with respect to its inputs, including the effect on switch times.

The adjoint method traverses the rollout's log backwards. A step is linearised at its midpoint,
which is accurate to second order in the step size; a switch contributes its reset and its saltation
term. An edge with a delay or a period is treated as if its guard had just crossed 0.
"""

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
    TIME,
    Program,
    backpropagate_code,
    execute_code,
)
from surrogates.automaton.kernels.forward import (
    DURATION,
    EDGE,
    INPUT_INDEX,
    IS_CROSSING,
    LOGGED_STATE,
    SAMPLES_END,
    START_TIME,
)
from surrogates.automaton.kernels.jit import compile_kernel
from surrogates.automaton.kernels.stepping import (
    Modes,
    backpropagate_derivative,
    backpropagate_stage,
    compute_derivative,
    execute_stage,
    is_saturated,
    load_state,
)


@compile_kernel
def compute_input_gradient(
    program: Program,
    time: Floats,
    inputs: Floats,
    output_registers: NDArray[np.int64],
    log: Floats,
    cotangent: Floats,
) -> Floats:
    """Map ``cotangent`` [time, output register] to a gradient [time, input].

    ``log`` holds the rows that ``roll_out`` wrote for the same arguments. If a step spans several
    equal rows of ``inputs``, the gradient of the whole step is assigned to the first row.
    """
    n, m = len(program.limits), inputs.shape[1]
    r, dr = np.zeros(program.register_count), np.zeros(program.register_count)
    r[0] = 1.0
    gradient = np.zeros_like(inputs)
    modes, next_modes = program.first_modes.copy(), program.first_modes.copy()
    costate, start_cotangent, x, slope, series_term = np.zeros((5, n))
    next_state, time_sensitivity = np.zeros(n), 0.0
    needs_readouts = output_registers.max() >= FIRST_STATE + n + m
    for index in range(len(log) - 1, -1, -1):
        row = log[index]
        t, h, k, start_state = (
            row[START_TIME],
            row[DURATION],
            int(row[INPUT_INDEX]),
            row[LOGGED_STATE:][:n],
        )
        for i in range(len(modes)):
            next_modes[i], modes[i] = modes[i], int(row[LOGGED_STATE + n + i])
        for i in range(m):
            r[FIRST_STATE + n + i] = inputs[k, i]
        if row[EDGE] >= 0:
            time_sensitivity = _backpropagate_switch(
                program,
                r,
                dr,
                row,
                modes,
                next_modes,
                next_state,
                costate,
                gradient[k],
                time_sensitivity,
            )
        else:
            time_sensitivity = 0.0
            if index == len(log) - 1:
                compute_derivative(program, r, modes, t, start_state, slope)
                next_state[:] = start_state + h * slope
            start_cotangent[:] = 0.0
            first_sample = int(log[index - 1, SAMPLES_END]) if index else 0
            for sample in range(
                first_sample, len(time) if index == len(log) - 1 else int(row[SAMPLES_END])
            ):
                fraction = min((time[sample] - t) / h, 1.0)
                dr[: program.first_result] = 0.0
                for i in range(len(output_registers)):
                    dr[output_registers[i]] += cotangent[sample, i]
                if needs_readouts:
                    for i in range(m):
                        r[FIRST_STATE + n + i] = inputs[sample, i]
                    for i in range(n):
                        x[i] = start_state[i] + fraction * (next_state[i] - start_state[i])
                    load_state(program, r, time[sample], x)
                    execute_stage(program, r, modes, READOUT)
                    backpropagate_stage(program, r, dr, modes, READOUT)
                for i in range(n):
                    costate[i] += fraction * dr[FIRST_STATE + i]
                    start_cotangent[i] += (1 - fraction) * dr[FIRST_STATE + i]
                for i in range(m):
                    gradient[sample, i] += dr[FIRST_STATE + n + i]
            for i in range(m):
                r[FIRST_STATE + n + i] = inputs[k, i]
            for i in range(n):
                x[i], series_term[i] = (start_state[i] + next_state[i]) / 2, costate[i]
            compute_derivative(program, r, modes, t + h / 2, x, slope)
            for order in range(1, 5):  # The Taylor series of exp(h A), to the order of RK4.
                dr[: program.first_result] = 0.0
                for i in range(n):
                    if is_saturated(program, r, i):
                        costate[i] = series_term[i] = 0.0
                    dr[program.first_result + i] = series_term[i] * h / order
                backpropagate_derivative(program, r, dr, modes)
                for i in range(n):
                    series_term[i] = dr[FIRST_STATE + i]
                    costate[i] += series_term[i]
                for i in range(m):
                    gradient[k, i] += dr[FIRST_STATE + n + i]
            for i in range(n):
                costate[i] += start_cotangent[i]
        for i in range(n):
            next_state[i] = start_state[i]
    dr[:] = 0.0
    dr[program.first_result : program.first_result + n] = costate
    execute_code(program, r, *program.initial_section)
    backpropagate_code(program, r, dr, *program.initial_section)
    gradient[0] += dr[FIRST_STATE + n : FIRST_STATE + n + m]
    return gradient


@compile_kernel
def _backpropagate_switch(
    program: Program,
    r: Floats,
    dr: Floats,
    row: Floats,
    modes: Modes,
    next_modes: Modes,
    next_state: Floats,
    costate: Floats,
    gradient: Floats,
    time_sensitivity: float,
) -> float:
    """Propagate ``costate`` from just after a switch to just before it, in place.

    ``time_sensitivity`` is the derivative of the objective with respect to the switch time. A
    switch that another one triggers at the same instant returns it, to be added to that switch's. A
    guard crossing returns 0.
    """
    n, edge = len(costate), program.edges[int(row[EDGE])]
    t, x = row[START_TIME], row[LOGGED_STATE : LOGGED_STATE + n]
    slope = np.empty(n)
    compute_derivative(program, r, next_modes, t, next_state, slope)
    for i in range(n):
        time_sensitivity -= costate[i] * slope[i]
    compute_derivative(program, r, modes, t, x, slope)
    execute_stage(program, r, modes, READOUT)
    execute_code(program, r, edge[RESET_START], edge[RESET_END])
    dr[:] = 0.0
    dr[program.first_result : program.first_result + n] = costate
    backpropagate_code(program, r, dr, edge[RESET_START], edge[RESET_END])
    backpropagate_stage(program, r, dr, modes, READOUT)
    for i in range(n):  # A state with no reset keeps its cotangent.
        costate[i] = dr[FIRST_STATE + i] + dr[program.first_result + i]
        time_sensitivity += costate[i] * slope[i]
    for i in range(len(gradient)):
        gradient[i] += dr[FIRST_STATE + n + i]
    dr[:] = 0.0
    if not row[IS_CROSSING]:
        return time_sensitivity
    execute_stage(program, r, modes, GUARDS)
    dr[edge[GUARD]] = 1.0
    backpropagate_stage(program, r, dr, modes, GUARDS)
    backpropagate_stage(program, r, dr, modes, READOUT)
    guard_slope = dr[TIME]
    for i in range(n):
        guard_slope += dr[FIRST_STATE + i] * slope[i]
    if guard_slope > 0:
        for i in range(n):
            costate[i] -= time_sensitivity / guard_slope * dr[FIRST_STATE + i]
        for i in range(len(gradient)):
            gradient[i] -= time_sensitivity / guard_slope * dr[FIRST_STATE + n + i]
    return 0.0
