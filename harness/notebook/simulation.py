"""Simulates one input that is given as Python values."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fmus.simulator import Simulator, Status
from harness.problem.problem import Problem
from specs.errors import UsageError
from specs.stimulus import Stimulus, Waveform
from specs.trace import Trace

type InputValue = float | tuple[ArrayLike, ArrayLike] | Waveform


def simulate_inputs(
    problem: Problem,
    inputs: Mapping[str, InputValue],
    parameters: Mapping[str, float] | None = None,
) -> Trace:
    """Simulate once, and store nothing. What is not given has the problem's fixed value.

    An input is a constant or ``(times, values)``. Each value is held until the next time, unless
    the problem gives the input a linear or smooth shape. A simulation that fails issues a
    RuntimeWarning, and returns its samples up to the failure.
    """
    space = problem.space
    waveforms = {name: _create_waveform(problem, name, value) for name, value in inputs.items()}
    values = {name: _convert_parameter(name, value) for name, value in (parameters or {}).items()}
    for name in (name for name in space.names if name not in waveforms and name not in values):
        is_input = name in space.input_names
        if name not in space.fixed_waveforms:
            argument = "inputs" if is_input else "parameters"
            raise UsageError(f"The problem searches {name!r}, so give it a value in {argument}.")
        if is_input:
            waveforms[name] = space.fixed_waveforms[name]
        else:
            values[name] = space.bounds[name][0]
    with Simulator(problem.model, problem.get_settings()) as simulator:
        outcome = simulator.run(Stimulus(inputs=waveforms, parameters=values))
    if outcome.status is not Status.OK:
        message = f"The simulation ended early ({outcome.status}). {outcome.message}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return outcome.trace


def _create_waveform(problem: Problem, name: str, value: InputValue) -> Waveform:
    problem.model.get_input(name)
    if isinstance(value, Waveform):
        return value
    try:
        table = np.array(value, float)
    except TypeError, ValueError:
        table = np.empty(0)
    if table.ndim == 0:
        return Waveform(times=np.zeros(1), values=table.reshape(1))
    if table.ndim != 2 or len(table) != 2 or not table.size:
        raise UsageError(
            f"inputs[{name!r}] must be a number, or (times, values) of equal length, "
            f"got {value!r:.60}."
        )
    entry = problem.file.inputs.get(name)
    waveform = Waveform(
        times=table[0], values=table[1], linear=entry is not None and entry.shape != "constant"
    )
    waveform.require_start_before(problem.stop_time)
    return waveform


def _convert_parameter(name: str, value: float) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        raise UsageError(f"parameters[{name!r}] must be a number, got {value!r:.60}.") from None
