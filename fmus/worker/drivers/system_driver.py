"""Runs jobs for a system: initializes its parts together, and attributes each failure to one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fmus.loading.model_types import MODEL_EXCHANGE
from fmus.protocol.input_table import InputTable
from fmus.protocol.messages import Job, JobResult
from fmus.protocol.outcome import Status
from fmus.protocol.sample_buffer import ACTIVE_PART, SampleBuffer
from fmus.protocol.settings import Plan
from fmus.systems.schedule import Feedthrough, SetInputs, SolveLoop
from fmus.systems.system import Part, System
from fmus.worker.drivers.driver import Driver
from fmus.worker.drivers.records import bind_functions, set_fields
from fmus.worker.drivers.system_layout import INPUT, SIGNAL, STAGED, SystemLayout
from fmus.worker.instance import FmiCallError, Instance
from fmus.worker.kernels.fmi import DISCARD, PORT
from fmus.worker.kernels.native import SimulationStopError
from fmus.worker.kernels.solver import NOMINAL, STAGES, START
from fmus.worker.master import callbacks, communication, records

MIN_STEP_DIVISOR, MAX_STEP_DIVISOR, CONFIRMATION_STEP_COUNT = 10, 100, 100_000
"""A confirmation divides the communication step to take this many steps, within the limits."""
_MAX_INITIAL_PASSES = 100
_MAX_LOOP_GAIN = 0.999
_SOLVER_FAILURES = ("no step was short enough", "the steps became", "the state is not finite")


class SystemDriver(Driver):
    """The constructor compiles or loads the master, and the loop for the parts' interfaces."""

    def __init__(self, system: System, plan: Plan, sample_buffer: SampleBuffer) -> None:
        self._system = system
        self._layout = layout = SystemLayout(system, plan)
        self._graph, self._master = layout.graph, layout.master
        links = self._graph.links
        self._input_slots, self._staged_slots = (
            [layout.get_slot(role, link.target) for link in links] for role in (INPUT, STAGED)
        )
        self._previous_values = np.zeros(len(layout.slots))
        steps = [part.get_fixed_step(plan.interface) or plan.step or 0 for part in system.parts]
        super().__init__(plan, sample_buffer, np.zeros(len(layout.slots)), max(steps))
        shared_fields = {name: self._fmu[name] for name in ("header", "time_scale")}
        set_fields(layout.parts, **shared_fields)
        set_fields(
            self._master,
            **shared_fields,
            values=self._values.ctypes.data,
            previous_values=self._previous_values.ctypes.data,
            stop_time=self._stop_time,
            stop_time_margin=self._stop_time_margin,
        )
        self._schedule_callback = records.compile_callback(callbacks.run_schedule, "intp", "intp")
        self._callbacks = [records.compile_callback(callbacks.read_signals)]
        self._port = np.zeros(1, PORT)  # It has no columns: the master writes to the slots itself.
        self._port["function"] = self._callbacks[0].address
        set_fields(
            self._fmu,
            component=self._master.ctypes.data,
            version=2,
            state_count=layout.state_count,
            indicator_count=layout.indicator_count,
            max_recoverable_status=DISCARD,
            ports=self._port.ctypes.data,
            unclocked_port_count=1,
            port_count=1,
        )
        if plan.interface != MODEL_EXCHANGE:
            self._max_event_count = 0  # Each communication point would be one.
        if layout.exchange_parts:
            for name, (function, types) in callbacks.MODEL_EXCHANGE_CALLBACKS.items():
                self._callbacks.append(records.compile_callback(function, *types))
                self._fmu[name] = self._callbacks[-1].address
            # A delay line gets one point per step, where that of a single FMU gets one per sample.
            has_delay_lines = any(part.has_delay_lines for part in layout.exchange_parts)
            offsets = [int(layout.part_records[p]["indicator_offset"][0]) for p in system.parts]
            self._select_model_exchange_loop(offsets, plan.time[1] if has_delay_lines else math.inf)
        else:
            self._select_loop(communication.run_simulation, self._master[0])
        self._feedthrough = self._find_feedthrough()

    def _iterate_instances(
        self, parts: list[Part] | None = None
    ) -> Iterator[tuple[Part, Instance]]:
        """Yield ``parts``, or all in dependency order. A failure meanwhile is the part's."""
        header = self._sample_buffer.header
        for part in self._graph.parts if parts is None else parts:
            header[ACTIVE_PART] = number = self._get_number(part)
            yield part, self._instances[number - 1]
        header[ACTIVE_PART] = 0

    def _get_number(self, part: Part) -> int:
        return int(self._layout.part_records[part]["number"][0])

    def _bind_functions(self) -> None:
        for part, instance in self._iterate_instances():
            bind_functions(self._layout.part_records[part], instance)
            self._layout.port_tables[part].bind_ports(instance)

    def _terminate_instances(self) -> None:
        for _, instance in self._iterate_instances():
            instance.terminate()

    def _initialize_instances(self, job: Job, tolerance: float) -> None:
        layout = self._layout
        self._reset_records(job.is_confirmation)
        parameters = self._assign_start_values(job.input_table)
        for part, instance in self._iterate_instances():
            set_fields(layout.part_records[part], component=instance.component)
            instance.enter_initialization(
                parameters[part],
                self._get_part_inputs(part),
                self._stop_time + self._stop_time_margin,
                tolerance if layout.uses_model_exchange(part) else None,
            )
        self._settle_initial_values()
        # FMI 1 has no initialization mode: outputs exist only once the inputs are final.
        for part in [part for part in self._graph.parts if part.model.version == 1]:
            for _, instance in self._iterate_instances([part]):
                instance.set_values(self._get_part_inputs(part))
                instance.exit_initialization()
            layout.part_records[part]["can_get"] = True
            self._settle_initial_values()
        for loop, transfers in layout.delayed_loops:
            self._require_stable_loop(loop, transfers)
        self._detect_feedthrough(job.input_table)
        for part, instance in self._iterate_instances():
            if part.model.version > 1:
                instance.exit_initialization()

        self._master["is_initializing"], layout.parts["can_set"] = False, True
        for part in layout.stepped_parts:
            self._run_transfers(int(layout.part_records[part]["outputs"][0]), 1)
        self._values[self._staged_slots] = self._values[self._input_slots]
        self._previous_values[:] = self._values

    def _reset_records(self, is_confirmation: bool) -> None:
        layout, step = self._layout, self._plan.step or 0
        layout.reset_records()
        set_fields(self._master, time=0, is_initializing=True, is_stale=False, failure=0)
        set_fields(self._master, terminated_part=0, switching_part=0)
        set_fields(layout.parts, event_info=0, event_time=0, immediate_event_count=0)
        set_fields(layout.parts, time=0, step_count=0, has_feedthrough=False)
        if is_confirmation:
            divisor = math.ceil(CONFIRMATION_STEP_COUNT * step / self._stop_time - 1e-6)
            step /= min(max(divisor, MIN_STEP_DIVISOR), MAX_STEP_DIVISOR)
        for part, record in layout.part_records.items():
            fixed_step = part.get_fixed_step(self._plan.interface)
            set_fields(
                record,
                can_set=part.model.version > 1,
                can_get=part.model.version > 1,
                needs_update=layout.uses_model_exchange(part),
                step_size=fixed_step or step,
                is_step_fixed=bool(fixed_step) or not part.model.variable_step,
            )

    def _assign_start_values(self, input_table: InputTable) -> dict[Part, dict[str, float]]:
        """Fill the slots. Returns the values to set in each part before its initialization."""
        system, owners, slots = self._system, self._graph.owners, self._layout.slots
        given = system.start_values | input_table.parameters

        def get_start_value(name: str) -> float | None:
            return given.get(name, system.get_variable(name).start)

        for (role, name), slot in slots.items():
            is_output = role == SIGNAL and name in owners
            is_computed = is_output or name not in system  # An event indicator is no variable.
            self._values[slot] = np.nan if is_computed else get_start_value(name) or 0.0
        self._values[: len(self._plan.inputs)] = input_table.knot_values[0]
        connected = {}
        for link in self._graph.links:
            is_input = owners[link.target][1].causality == "input"
            if is_input and link.source_part is None:
                value = link.transformation.transform_value(
                    self._values[slots[SIGNAL, link.source]]
                )
                self._values[slots[INPUT, link.target]] = value
            elif not is_input and (start := get_start_value(link.source)) is not None:
                connected[link.target] = link.transformation.transform_value(start)
        parameters: dict[Part, dict[str, float]] = {part: {} for part in system.parts}
        for name, value in (given | connected).items():
            if name in owners and owners[name][1].causality != "input":
                parameters[owners[name][0]][owners[name][1].name] = value
        return parameters

    def _get_part_inputs(self, part: Part) -> dict[str, float]:
        slots = self._layout.slots
        return {n: self._values[slots[INPUT, part.qualify_name(n)]] for n in part.model.inputs}

    def _run_transfers(self, address: int, count: int) -> None:
        if status := self._schedule_callback.ctypes(self._master.ctypes.data, address, count):
            raise FmiCallError(status)

    def _settle_initial_values(self) -> None:
        """Exchange values in initialization mode until every connection holds."""
        transfers = self._layout.initial_transfers
        self._values[self._staged_slots] = self._values[self._input_slots]
        for _ in range(_MAX_INITIAL_PASSES):
            previous = self._values.copy()
            self._run_transfers(transfers.ctypes.data, len(transfers))
            if not self._layout.has_initial_loops:
                return
            is_changed = ~np.isclose(self._values, previous, rtol=1e-9, atol=0, equal_nan=True)
            if not is_changed.any():
                return
        changed_indices = np.flatnonzero(is_changed[self._input_slots])
        names = ", ".join(self._graph.links[i].target for i in changed_indices[:8])
        raise SimulationStopError("failed", f"the algebraic loop through {names} has no solution")

    def _require_stable_loop(self, loop: SolveLoop, transfers: np.ndarray) -> None:
        """Stop if the delay that breaks ``loop`` would make it diverge, at any step size."""
        slots, values = self._layout.slots, self._values
        unknowns = [slots[STAGED, tear.target] for tear in loop.tears]
        sources = [slots[SIGNAL, tear.source] for tear in loop.tears]
        factors = np.array([tear.transformation.factor for tear in loop.tears])
        solution = values[[slots[INPUT, tear.target] for tear in loop.tears]]
        perturbations = 1e-4 * np.maximum(np.abs(solution), 1)
        results = []
        for offset in (*np.diag(perturbations), 0):  # The last pass restores the solution.
            values[unknowns] = solution + offset
            self._run_transfers(transfers.ctypes.data, len(transfers))
            results.append(factors * values[sources])
        jacobian = np.nan_to_num((np.array(results[:-1]) - results[-1]) / perturbations[:, None])
        if (gain := np.abs(np.linalg.eigvals(jacobian)).max()) > _MAX_LOOP_GAIN:
            raise SimulationStopError(
                "failed",
                f"{_describe_loop(loop)} has a gain of {gain:.3g}, and co-simulation can solve it "
                "only below 1. Use model exchange for its parts, or add a lag to the loop",
            )

    def _find_feedthrough(self) -> dict[Part, Feedthrough]:
        """For parts with variable steps, whether the system's inputs reach outputs directly."""
        graph = self._graph
        levels: dict[Part, Feedthrough] = {}
        for part in self._layout.stepped_parts:
            if part.model.variable_step and not part.model.fixed_step:
                outputs = [part.qualify_name(name) for name in part.model.outputs]
                levels[part] = Feedthrough.ABSENT
                for link in graph.incoming_links[part]:
                    upstream = Feedthrough.DECLARED
                    if link.source_part:
                        upstream = levels.get(link.source_part, Feedthrough.ABSENT)
                    level = min(upstream, graph.get_feedthrough(link, outputs))
                    levels[part] = max(levels[part], level)
        return levels

    def _detect_feedthrough(self, input_table: InputTable) -> None:
        """Undeclared feedthrough is tested in initialization mode, where that is legal."""
        part_records, undeclared = self._layout.part_records, []
        for part, level in self._feedthrough.items():
            part_records[part]["has_feedthrough"] = level == Feedthrough.DECLARED
            if level == Feedthrough.UNDECLARED and part.model.version > 1:
                undeclared.append(part)
        if not undeclared or (probe := input_table.find_probe_values(self._stop_time)) is None:
            return
        outputs = []
        for inputs in (probe, input_table.knot_values[0]):
            self._values[: len(inputs)] = inputs
            self._settle_initial_values()
            outputs.append([i.read_outputs() for _, i in self._iterate_instances(undeclared)])
        for part, changed, original in zip(undeclared, *outputs, strict=True):
            part_records[part]["has_feedthrough"] = changed != original

    def run_job(self, job: Job) -> JobResult:
        result = super().run_job(job)
        if result.status is Status.OK:
            return result
        master, number = self._master[0], int(self._sample_buffer.header[ACTIVE_PART])
        if master["failure"]:
            result = self._describe_failure()
        elif result.status is Status.TERMINATED:
            number = master["terminated_part"]
        elif result.status is Status.ZENO:
            number = master["switching_part"]
        elif not number and result.cause.startswith(_SOLVER_FAILURES):
            number = self._find_fastest_part()
        elif result.status is Status.NON_FINITE:
            number = self._find_non_finite_part()
        return replace(result, part_number=int(number))

    def _describe_failure(self) -> JobResult:
        failure, detail = self._master[["failure", "failure_detail"]][0]
        status, cause = Status.TERMINATED, "the model ended the simulation"
        if failure == records.LOOP_FAILURE:
            status = Status.FAILED
            cause = f"{_describe_loop(self._layout.loops[detail])} has no solution"
        elif failure == records.VALUE_FAILURE:
            status, cause = (
                Status.NON_FINITE,
                f"{list(self._layout.slots)[detail][1]} is not finite",
            )
        elif failure == records.EVENT_FAILURE:
            status, cause = Status.ZENO, "the loop of events keeps switching without time passing"
        elif failure == records.STEP_FAILURE:
            status, cause = Status.ZENO, "the model keeps returning early without time passing"
        return JobResult(status, cause)

    def _find_non_finite_part(self) -> int:
        """Return the number of a part with finite inputs and a non-finite signal, or 0."""
        parts: dict[int, set[Part]] = {SIGNAL: set(), INPUT: set(), STAGED: set()}
        checked_names = self._graph.owners.keys() - self._plan.optional_names
        for (role, name), slot in self._layout.slots.items():
            if name in checked_names and not math.isfinite(self._values[slot]):
                parts[role].add(self._graph.owners[name][0])
        return min(map(self._get_number, parts[SIGNAL] - parts[INPUT]), default=0)

    def _find_fastest_part(self) -> int:
        """Return the number of the part with a non-finite or else the highest relative rate."""
        work = self._work
        with np.errstate(all="ignore"):
            rates = np.abs(work[STAGES : STAGES + 7]) / (np.abs(work[START]) + work[NOMINAL])
        parts = [p for p in self._layout.exchange_parts for _ in range(p.model.state_count)]
        # argmax returns the first NaN, which is in the earliest stage.
        return self._get_number(parts[rates.argmax() % len(parts)]) if parts else 0


def _describe_loop(loop: SolveLoop) -> str:
    names = [link.target for op in loop.body if isinstance(op, SetInputs) for link in op.links]
    return f"the algebraic loop through {', '.join(names[:8])}{', ...' * (len(names) > 8)}"
