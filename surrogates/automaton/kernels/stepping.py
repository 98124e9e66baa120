"""One integration step of an automaton's flow, shared by rollouts and gradients.

In all kernels, ``r`` holds the registers and ``dr`` their cotangents. ``x`` is the state vector,
``t`` the time and ``h`` the step size, in seconds.
"""

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.kernels.bytecode import (
    FIRST_STATE,
    FLOW,
    READOUT,
    TIME,
    Program,
    backpropagate_code,
    execute_code,
)
from surrogates.automaton.kernels.jit import compile_inline, compile_kernel

type Modes = NDArray[np.int64]
"""The active mode of each component, numbered as in the program."""


@compile_inline
def load_state(program: Program, r: Floats, t: float, x: Floats) -> None:
    """Write ``t``, and ``x`` clipped to the state limits, to the registers."""
    r[TIME] = t
    for i in range(len(x)):
        r[FIRST_STATE + i] = min(max(x[i], program.limits[i, 0]), program.limits[i, 1])


@compile_inline
def execute_stage(program: Program, r: Floats, modes: Modes, stage: int) -> None:
    """Execute the section ``stage`` (``READOUT``, ``FLOW`` or ``GUARDS``) of each active mode."""
    for mode in modes:
        execute_code(program, r, program.sections[mode, stage, 0], program.sections[mode, stage, 1])


@compile_inline
def backpropagate_stage(program: Program, r: Floats, dr: Floats, modes: Modes, stage: int) -> None:
    """Backpropagate ``dr`` through the preceding ``execute_stage``."""
    for k in range(len(modes) - 1, -1, -1):
        section = program.sections[modes[k], stage]
        backpropagate_code(program, r, dr, section[0], section[1])


@compile_inline
def is_saturated(program: Program, r: Floats, state: int) -> bool:
    """Return whether ``state`` is at a limit, and the flow just evaluated points beyond it."""
    value, derivative = r[FIRST_STATE + state], r[program.first_result + state]
    low, high = program.limits[state, 0], program.limits[state, 1]
    return bool((value <= low and derivative < 0) or (value >= high and derivative > 0))


@compile_inline
def compute_derivative(
    program: Program, r: Floats, modes: Modes, t: float, x: Floats, out: Floats
) -> None:
    """Write dx/dt to ``out`` [state], with 0 for saturated states. ``r`` must hold the inputs."""
    load_state(program, r, t, x)
    if program.flows_read_readouts:
        execute_stage(program, r, modes, READOUT)
    execute_stage(program, r, modes, FLOW)
    for i in range(len(x)):
        out[i] = 0.0 if is_saturated(program, r, i) else r[program.first_result + i]


@compile_inline
def backpropagate_derivative(program: Program, r: Floats, dr: Floats, modes: Modes) -> None:
    """Backpropagate the result registers' cotangents through the last ``compute_derivative``."""
    backpropagate_stage(program, r, dr, modes, FLOW)
    if program.flows_read_readouts:
        backpropagate_stage(program, r, dr, modes, READOUT)


@compile_inline
def take_rk4_step(
    program: Program, r: Floats, modes: Modes, t: float, h: float, x: Floats, work: Floats
) -> None:
    """Take a classical Runge-Kutta step from ``x``, and write the new state to ``work[1]``.

    ``work`` is [4, state]. Row 0 must hold dx/dt at ``x``; rows 2 and 3 are overwritten.
    """
    start_slope, end, stage_state, slope = work[0], work[1], work[2], work[3]
    for i in range(len(x)):
        end[i] = x[i] + h / 6 * start_slope[i]
        slope[i] = start_slope[i]
    for node, weight in ((0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
        for i in range(len(x)):
            stage_state[i] = x[i] + node * h * slope[i]
        compute_derivative(program, r, modes, t + node * h, stage_state, slope)
        for i in range(len(x)):
            end[i] += weight * h * slope[i]
    for i in range(len(x)):
        end[i] = min(max(end[i], program.limits[i, 0]), program.limits[i, 1])


@compile_kernel
def compute_derivatives(program: Program, modes: Modes, points: Floats) -> Floats:
    """Return dx/dt as [point, state] for ``points`` [point, register], which it overwrites."""
    derivatives = np.empty((len(points), len(program.limits)))
    for i, r in enumerate(points):
        compute_derivative(
            program,
            r,
            modes,
            r[TIME],
            r[FIRST_STATE : FIRST_STATE + derivatives.shape[1]].copy(),
            derivatives[i],
        )
    return derivatives
