"""Translates a system's schedules into the records that the compiled master interprets."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from fmus.loading.model_types import MODEL_EXCHANGE
from fmus.loading.variables import Variable
from fmus.protocol.settings import Plan
from fmus.systems.schedule import (
    DependencyGraph,
    GetOutputs,
    Link,
    Operation,
    SetInputs,
    SolveLoop,
)
from fmus.systems.system import Part, System, Transformation
from fmus.worker.drivers.records import PortTable, describe_instance, set_fields
from fmus.worker.master.records import LINK, LOOP, LOOP_ROWS, MASTER, PART, TRANSFER

SIGNAL, INPUT, STAGED = range(3)
"""The roles of a slot: a variable's value, the value that a part's input was given, and a value
that it will be given, which is the unknown of a loop or is held for a step."""
type SlotKey = tuple[int, str]


class SystemLayout:
    """Owns the records of ``system``, and all memory that they point to."""

    def __init__(self, system: System, plan: Plan) -> None:
        self.graph = graph = DependencyGraph(system)
        self._system, self._interface = system, plan.interface
        self.slots: dict[SlotKey, int] = {(SIGNAL, v.name): i for i, v in enumerate(plan.columns)}
        self.port_tables = {
            part: PortTable(part.model.version, plan.internal_columns) for part in system.parts
        }
        self.loops: dict[int, SolveLoop] = {}
        """By the address of the record."""
        self._arrays: list[np.ndarray] = []
        self._initial_contents: list[tuple[np.ndarray, np.ndarray]] = []
        self._array_links: dict[tuple[Part, str], list[Link]] = {}
        for link in graph.links:
            if array := graph.owners[link.target][1].array:
                self._array_links.setdefault((link.target_part, array), []).append(link)

        self.exchange_parts = [part for part in graph.parts if self.uses_model_exchange(part)]
        self.stepped_parts = [part for part in graph.parts if not self.uses_model_exchange(part)]
        ordered_parts = self.exchange_parts + self.stepped_parts
        self.parts = np.zeros(len(ordered_parts), PART)
        self.part_records = {part: self.parts[i : i + 1] for i, part in enumerate(ordered_parts)}
        self.input_links = [link for link in graph.links if self._has_input_target(link)]
        self.master = np.zeros(1, MASTER)
        self._lay_out_initialization()
        self._lay_out_simulation(plan)

    def uses_model_exchange(self, part: Part) -> bool:
        return part.select_interface(self._interface) == MODEL_EXCHANGE

    def get_slot(self, role: int, name: str) -> int:
        """Return the index of a slot, which is allocated on first use."""
        return self.slots.setdefault((role, name), len(self.slots))

    def reset_records(self) -> None:
        """Clear what the last simulation left in the transfers and loops."""
        for array, content in self._initial_contents:
            array[:] = content

    def _has_input_target(self, link: Link) -> bool:
        return self.graph.owners[link.target][1].causality == "input"

    def _lay_out_initialization(self) -> None:
        graph = self.graph
        # A parameter whose source has a start value is set before initialization instead.
        links = [
            link
            for link in graph.links
            if self._has_input_target(link)
            or (link.source_part and self._system.get_variable(link.source).start is None)
        ]
        # An initial equation can make any output depend on any input.
        operations = graph.schedule_links(links, lambda link, output: True)
        self.initial_transfers = self._create_transfers(operations)
        self.has_initial_loops = any(isinstance(op, SolveLoop) for op in operations)
        real_links = [link for link in self.input_links if self._is_real(link)]
        self.delayed_loops = [
            (loop, self._create_transfers(loop.body, loop.tears))
            for loop in graph.schedule_links(real_links, graph.has_dependency)
            if isinstance(loop, SolveLoop)
            and not all(self.uses_model_exchange(operation.part) for operation in loop.body)
            and all(operation.part.model.version > 1 for operation in loop.body)
        ]
        """The loops that co-simulation breaks by a delay, with the transfers of one pass."""

    def _lay_out_simulation(self, plan: Plan) -> None:
        graph = self.graph
        continuous_links = [link for link in self.input_links if self._is_continuous(link)]
        operations = graph.schedule_links(continuous_links, graph.has_dependency)
        loops = [operation for operation in operations if isinstance(operation, SolveLoop)]
        staged_links = {tear for loop in loops for tear in loop.tears}
        held_links = {link for link in self.input_links if self._is_held(link)}
        numbers = {part: number for number, part in enumerate(self._system.parts, 1)}
        state_count = indicator_count = 0
        for part, record in self.part_records.items():
            describe_instance(record, part.model)
            links = [link for link in graph.incoming_links[part] if self._has_input_target(link)]
            held = [self._describe_link(link, STAGED) for link in links if link in held_links]
            inputs = self._create_transfers([SetInputs(part, links)], staged_links | held_links)
            outputs = self._create_transfers([GetOutputs(part, list(graph.linked_outputs[part]))])
            set_fields(
                record,
                number=numbers[part],
                inputs=inputs.ctypes.data,
                outputs=outputs.ctypes.data,
                held_inputs=self._retain_state(self._create_link_transfer(held)).ctypes.data,
                state_offset=state_count,
                indicator_offset=indicator_count,
            )
            if self.uses_model_exchange(part):
                state_count += part.model.state_count
                indicator_count += part.model.indicator_count
        self.state_count, self.indicator_count = state_count, indicator_count

        continuous = self._create_transfers(operations)
        recording = self._create_recording(plan, {link.source for link in continuous_links})
        discrete_links = self._create_links(
            self._describe_link(link, INPUT)
            for link in self.input_links
            if link.source_part
            and self.uses_model_exchange(link.source_part)
            and self.uses_model_exchange(link.target_part)
            and not self._is_continuous_variable(link.source)
        )
        set_fields(
            self.master,
            input_count=len(plan.inputs),
            exchange_parts=self.parts.ctypes.data,
            exchange_part_count=len(self.exchange_parts),
            stepped_parts=self.parts.ctypes.data + len(self.exchange_parts) * PART.itemsize,
            stepped_part_count=len(self.stepped_parts),
            continuous_transfers=continuous.ctypes.data,
            continuous_transfer_count=len(continuous),
            recording_transfers=recording.ctypes.data,
            recording_transfer_count=len(recording),
            discrete_links=discrete_links.ctypes.data,
            discrete_link_count=len(discrete_links),
            indicators=self._retain_state(np.zeros(indicator_count)).ctypes.data,
            has_feedback=bool(loops) or any(map(self._is_feedback, continuous_links)),
        )

    def _create_recording(self, plan: Plan, propagated_names: set[str]) -> np.ndarray:
        """Return the transfers that complete the columns, and the discrete connected outputs."""
        graph, connections = self.graph, self._system.connections_by_target
        recorded = [variable.name for variable in plan.observed + plan.internal]
        connected = [connections[name] for name in recorded if name in connections]
        required = [name for name in recorded if name not in connections]
        required += [connection.source for connection in connected]
        required += [name for part in self.exchange_parts for name in graph.linked_outputs[part]]
        current = propagated_names.union(*(graph.linked_outputs[p] for p in self.stepped_parts))
        names: dict[Part, list[str]] = {}
        for name in dict.fromkeys(required):
            if name in graph.owners and name not in current:
                part, variable = graph.owners[name]
                if variable.causality != "input":
                    names.setdefault(part, []).append(name)
        transfers = self._create_transfers([GetOutputs(*item) for item in names.items()])
        links = [
            ((SIGNAL, c.source), (SIGNAL, c.target), self._add_negation(c.source, c.transformation))
            for c in connected
        ]
        return self._retain_state(np.concatenate([transfers, self._create_link_transfer(links)]))

    def _is_real(self, link: Link) -> bool:
        return self.graph.owners[link.target][1].type == "real"

    def _is_continuous_variable(self, name: str) -> bool:
        variable = self._system.get_variable(name)
        return variable.type == "real" and variable.variability == "continuous"

    def _is_continuous(self, link: Link) -> bool:
        """Whether ``link`` is evaluated between the events of model exchange."""
        parts = filter(None, (link.source_part, link.target_part))
        names = link.source, link.target
        return all(map(self.uses_model_exchange, parts)) and all(
            map(self._is_continuous_variable, names)
        )

    def _is_feedback(self, link: Link) -> bool:
        """Whether ``link`` opposes the order of the parts, and its source has feedthrough."""
        indices, part = self.graph.part_indices, link.source_part
        if part is None or indices[part] < indices[link.target_part]:
            return False
        return any(
            self.graph.has_dependency(k, link.source) for k in self.graph.incoming_links[part]
        )

    def _is_held(self, link: Link) -> bool:
        """Whether a co-simulation part gets the value from the start of its step, not the end.

        That is exact for a signal that is constant within the step, and for a unit delay.
        """
        part, source_part = link.target_part, link.source_part
        if self.uses_model_exchange(part) or source_part is None:
            return not self.uses_model_exchange(part)
        if self.graph.get_feedthrough(link, map(part.qualify_name, part.model.outputs)):
            return False
        is_sampled = any(p.get_fixed_step(self._interface) for p in (part, source_part))
        return is_sampled or not self._is_continuous_variable(link.source)

    def _add_negation(self, source: str, transformation: Transformation) -> Transformation:
        """A slot holds what the FMU returns, which for a negated alias is the opposite."""
        variable = self._system.get_variable(source)
        if not variable.address.negated:
            return transformation
        if variable.type == "boolean":
            return Transformation(mapping=((0, 1), (1, 0))).compose_with(transformation)
        mapping = tuple((-key, -value) for key, value in transformation.mapping)
        return Transformation(-transformation.factor, transformation.offset, mapping)

    def _describe_link(self, link: Link, role: int) -> tuple[SlotKey, SlotKey, Transformation]:
        transformation = self._add_negation(link.source, link.transformation)
        return (SIGNAL, link.source), (role, link.target), transformation

    def _create_links(self, links: Iterable[tuple[SlotKey, SlotKey, Transformation]]) -> np.ndarray:
        rows = []
        for source, target, transformation in links:
            mapping = np.array(transformation.mapping, float)
            self._arrays.append(mapping)
            slots = self.get_slot(*source), self.get_slot(*target)
            factors = transformation.factor, transformation.offset
            rows.append((*slots, *factors, mapping.ctypes.data, len(mapping)))
        self._arrays.append(records := np.array(rows, LINK))
        return records

    def _create_link_transfer(
        self, links: Iterable[tuple[SlotKey, SlotKey, Transformation]]
    ) -> np.ndarray:
        transfer, records = np.zeros(1, TRANSFER), self._create_links(links)
        set_fields(transfer, links=records.ctypes.data, link_count=len(records))
        return transfer

    def _create_transfers(
        self, operations: Sequence[Operation], staged_links: Collection[Link] = ()
    ) -> np.ndarray:
        """The targets of ``staged_links`` get the values of their STAGED slots."""
        transfers = [np.zeros(0, TRANSFER)]
        for operation in operations:
            if isinstance(operation, SolveLoop):
                transfers.append(self._create_loop_transfer(operation))
                continue
            part, is_setter = operation.part, isinstance(operation, SetInputs)
            if isinstance(operation, SetInputs):
                transfer = self._create_link_transfer(
                    ((STAGED, link.target), (INPUT, link.target), Transformation())
                    if link in staged_links
                    else self._describe_link(link, INPUT)
                    for link in operation.links
                )
                columns = self._list_input_columns(operation)
            else:
                transfer = np.zeros(1, TRANSFER)
                columns = [
                    (self.get_slot(SIGNAL, n), self.graph.owners[n][1]) for n in operation.names
                ]
            ports, _ = self.port_tables[part].create_ports(
                ("Set" if is_setter else "Get", columns, -1)
            )
            set_fields(
                transfer,
                part=self.part_records[part].ctypes.data,
                ports=ports.ctypes.data,
                port_count=len(ports),
                is_setter=is_setter,
                is_pending=True,
            )
            transfers.append(transfer)
        return self._retain_state(np.concatenate(transfers))

    def _list_input_columns(self, operation: SetInputs) -> list[tuple[int, Variable]]:
        """One call sets a whole array, so the other elements are given their current values."""
        owners = self.graph.owners
        names = {
            sibling.target: None
            for link in operation.links
            for sibling in self._array_links.get(
                (operation.part, owners[link.target][1].array), [link]
            )
        }
        return [(self.get_slot(INPUT, name), owners[name][1]) for name in names]

    def _create_loop_transfer(self, loop: SolveLoop) -> np.ndarray:
        """Only real tears are unknowns. Initialization repeats its transfers for the others."""
        real_tears = [tear for tear in loop.tears if self._is_real(tear)]
        body, size = self._create_transfers(loop.body, real_tears), len(real_tears)
        tears = self._create_links(self._describe_link(tear, STAGED) for tear in real_tears)
        work = self._retain_state(np.zeros((LOOP_ROWS + 2 * size, size)))
        fields = body.ctypes.data, len(body), tears.ctypes.data, size, work.ctypes.data, False
        record, transfer = self._retain_state(np.array([fields], LOOP)), np.zeros(1, TRANSFER)
        transfer["loop"] = record.ctypes.data
        self.loops[record.ctypes.data] = loop
        return transfer

    def _retain_state(self, array: np.ndarray) -> np.ndarray:
        """Keep ``array`` alive, and have ``reset_records`` restore its current content."""
        raw = array.reshape(-1).view(np.uint8)  # Copying structured arrays is slow.
        self._initial_contents.append((raw, raw.copy()))
        return array
