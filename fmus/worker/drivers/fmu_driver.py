"""Runs jobs for a single FMU."""

import math

import numpy as np

from fmus.internals.catalog import INDICATOR
from fmus.loading.model_types import MODEL_EXCHANGE, Fmu
from fmus.protocol.input_table import InputTable
from fmus.protocol.messages import Job
from fmus.protocol.sample_buffer import SampleBuffer
from fmus.protocol.settings import Plan
from fmus.worker.drivers.driver import Driver
from fmus.worker.drivers.records import PortTable, bind_functions, describe_instance, set_fields
from fmus.worker.instance import Instance
from fmus.worker.kernels import co_simulation
from fmus.worker.kernels.events import CLOCK
from fmus.worker.kernels.native import SimulationStopError


class FmuDriver(Driver):
    """The constructor compiles or loads the loop for ``plan.interface``."""

    def __init__(self, model: Fmu, plan: Plan, sample_buffer: SampleBuffer) -> None:
        super().__init__(plan, sample_buffer, np.zeros(len(plan.columns)), plan.step or 0)
        self._model = model
        self._clocks = np.zeros(len(model.input_clocks), CLOCK)
        columns = [(i, v) for i, v in enumerate(plan.columns) if v.causality != INDICATOR]
        inputs, signals = columns[: len(plan.inputs)], columns[len(plan.inputs) :]
        self._port_table = PortTable(model.version, plan.internal_columns)
        self.ports, end_indices = self._port_table.create_ports(
            ("Set", [(i, v) for i, v in inputs if not v.clocks], -1),
            ("Get", [(i, v) for i, v in signals if not v.clocks], -1),
            ("Get", [(i, v) for i, v in signals if v.clocks], -1),
            *(
                ("Set", [(i, v) for i, v in inputs if clock.reference in v.clocks], index)
                for index, clock in enumerate(model.input_clocks)
            ),
        )
        describe_instance(self._fmu, model)
        set_fields(
            self._fmu,
            clocks=self._clocks.ctypes.data,
            clock_count=len(self._clocks),
            ports=self.ports.ctypes.data,
            setter_count=end_indices[0],
            unclocked_port_count=end_indices[1],
            port_count=len(self.ports),
        )
        if plan.interface == MODEL_EXCHANGE:
            self._select_model_exchange_loop([0])
        else:
            self._select_loop(co_simulation.run_simulation, float(plan.step or 0))

    def _bind_functions(self) -> None:
        bind_functions(self._fmu, self._instances[0])
        self._port_table.bind_ports(self._instances[0])

    def _initialize_instances(self, job: Job, tolerance: float) -> None:
        (instance,), input_table = self._instances, job.input_table
        self._fmu["component"] = instance.component
        instance.enter_initialization(
            input_table.parameters,
            self._get_inputs(input_table.knot_values[0]),
            self._stop_time + self._stop_time_margin,
            tolerance if self._plan.interface == MODEL_EXCHANGE else None,
        )
        if cause := self._read_clocks(instance):
            raise SimulationStopError("failed", cause)
        self._fmu["has_feedthrough"] = self._detect_feedthrough(instance, input_table)
        instance.exit_initialization()

    def _terminate_instances(self) -> None:
        self._instances[0].terminate()

    def _get_inputs(self, knot_values: np.ndarray) -> dict[str, float]:
        return {v.name: value for v, value in zip(self._plan.inputs, knot_values, strict=True)}

    def _read_clocks(self, instance: Instance) -> str:
        """Initialize the clock records. Returns an error message, or "" if all clocks are valid."""
        step = self._plan.step
        for index, clock in enumerate(self._model.input_clocks):
            shift, interval = timing = instance.get_clock_timing(clock)
            description = f"the clock {clock.name!r} has interval {interval:g} s, shift {shift:g} s"
            if not (0 < interval < math.inf and 0 <= shift < math.inf):
                return f"{description}, which is invalid"
            if step and any(abs(math.remainder(time / step, 1)) > 1e-6 for time in timing):
                return f"{description}, but the model has a fixed step of {step:g} s"
            self._clocks[index] = clock.reference, 1, shift, interval, 0
        return ""

    def _detect_feedthrough(self, instance: Instance, input_table: InputTable) -> bool:
        """Whether a variable-step co-simulation has direct feedthrough.

        If the FMU does not declare it, this tests it in initialization mode, where that is legal.
        """
        model, knot_values = self._model, input_table.knot_values
        if self._plan.interface == MODEL_EXCHANGE or self._plan.step:
            return False
        if model.has_feedthrough is not None:
            return model.has_feedthrough
        if (probe := input_table.find_probe_values(self._stop_time)) is None:
            return False
        outputs = instance.read_outputs()
        instance.set_values(self._get_inputs(probe))
        has_feedthrough = instance.read_outputs() != outputs
        instance.set_values(self._get_inputs(knot_values[0]))
        return has_feedthrough
