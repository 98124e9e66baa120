"""Compiled rollouts of an automaton, and their gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from specs.trace import Floats
from surrogates.automaton.definition import AutomatonDefinition
from surrogates.automaton.kernels.assembler import Assembler
from surrogates.automaton.kernels.bytecode import Program
from surrogates.automaton.kernels.forward import LOGGED_STATE, SAMPLES_END, roll_out
from surrogates.automaton.kernels.stepping import compute_derivatives


@dataclass(frozen=True, kw_only=True, eq=False)
class Rollout:
    """The result of ``AutomatonSimulator.run``, with the data that its gradient needs."""

    signals: Floats
    """[time, signal]"""
    is_complete: bool
    """False if the state diverged or the log filled up. The state is constant from then on."""
    program: Program
    time: Floats
    inputs: Floats
    output_registers: NDArray[np.int64]
    log: Floats

    def get_modes(self) -> NDArray[np.int32]:
        """Return the index of the active mode as [time, component]."""
        first_modes = self.program.first_modes
        if not len(self.log):
            return np.zeros((len(self.time), len(first_modes)), dtype=np.int32)
        rows = np.searchsorted(self.log[:, SAMPLES_END], np.arange(len(self.time)), side="right")
        active_modes = self.log[
            np.minimum(rows, len(self.log) - 1), LOGGED_STATE + len(self.program.limits) :
        ]
        return np.asarray(active_modes - first_modes, dtype=np.int32)

    def compute_gradient(self, cotangent: Floats) -> Floats:
        """Map ``cotangent`` [time, signal] of ``signals`` to a gradient [time, input]."""
        from surrogates.automaton.kernels.adjoint import compute_input_gradient

        return compute_input_gradient(
            self.program, self.time, self.inputs, self.output_registers, self.log, cotangent
        )


class AutomatonSimulator:
    """An automaton, assembled once for many rollouts. Thread-safe.

    ``registers`` maps each variable name to its register in ``program``.
    """

    def __init__(self, automaton: AutomatonDefinition) -> None:
        assembler = Assembler(automaton)
        self.program = assembler.assemble_program()
        self.registers = assembler.variable_registers
        self._max_step = automaton.step

    def run(self, time: Floats, inputs: Floats, names: Sequence[str]) -> Rollout:
        """Roll out over the ascending ``time`` in seconds, and record the variables ``names``.

        ``inputs`` is [time, input] in the automaton's order; each row holds until the next.
        """
        program = self.program
        output_registers = np.array([self.registers[name] for name in names], dtype=np.int64)
        signals = np.empty((len(time), len(names)))
        step_count = len(time) + int((time[-1] - time[0]) / self._max_step)
        column_count = LOGGED_STATE + len(program.limits) + len(program.first_modes)
        log = np.empty((step_count * (6 if len(program.edges) else 1) + 2000, column_count))
        row_count, is_complete = roll_out(
            program, time, inputs, self._max_step, output_registers, signals, log
        )
        return Rollout(
            signals=signals,
            is_complete=is_complete,
            program=program,
            time=time,
            inputs=inputs,
            output_registers=output_registers,
            log=log[:row_count],
        )

    def evaluate_flow(self, modes: Sequence[int], columns: Mapping[str, Floats]) -> Floats:
        """Return dx/dt as [point, state], with component i in mode ``modes[i]``.

        ``columns`` holds one array [point] for each variable.
        """
        program = self.program
        points = np.ones((len(columns["time"]), program.register_count))
        for name, register in self.registers.items():
            points[:, register] = columns[name]
        return compute_derivatives(program, program.first_modes + modes, points)
