"""Fills the records that describe an instance and its variables to the compiled loops."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fmus.loading.model_types import MODEL_EXCHANGE, Fmu
from fmus.loading.variables import Variable
from fmus.worker.instance import Instance, get_storage_type
from fmus.worker.kernels.fmi import DISCARD, ERROR, FUNCTIONS, PORT, STORAGE

type PortRequest = tuple[str, Iterable[tuple[int, Variable]], int]
"""Either "Get" or "Set", the variables with their columns, and the index of their clock or -1."""


def set_fields(record: np.ndarray, **fields: object) -> None:
    """Assign ``fields`` in each element of the structured array ``record``."""
    for name, value in fields.items():
        record[name] = value


def describe_instance(record: np.ndarray, model: Fmu) -> None:
    """Fill those ``INSTANCE_FIELDS`` of ``record`` that the description of ``model`` gives."""
    set_fields(
        record,
        version=model.version,
        state_count=model.state_count,
        indicator_count=model.indicator_count,
        uses_event_mode=model.uses_event_mode,
        # OpenModelica's FMUs never discard. They report an error at a trial point and recover.
        max_recoverable_status=ERROR if model.is_openmodelica else DISCARD,
    )


def bind_functions(record: np.ndarray, instance: Instance) -> None:
    """Store the addresses of the ``FUNCTIONS``. Raises UsageError if a required one is missing."""
    model, is_model_exchange = instance.model, instance.interface == MODEL_EXCHANGE
    required = ["set_clock"] if model.input_clocks else []
    if is_model_exchange or model.uses_event_mode:
        required += ["enter_event_mode", "update_discrete_states", "leave_event_mode"]
    if is_model_exchange:
        required += ["set_states", "get_states", "get_derivatives"] if model.state_count else []
        required += ["set_time", *(["get_indicators"] if model.indicator_count else [])]
    else:
        required.append("do_step")
    for key, names_by_version in FUNCTIONS.items():
        name = names_by_version[model.version - 1]
        if key == "leave_event_mode" and not is_model_exchange:
            name = "EnterStepMode"
        if name:
            record[key] = instance.find_function(name, is_required=key in required)


class PortTable:
    """The ``PORT`` records of one instance. It owns the arrays that they point to.

    The ``internal_columns`` get separate ports, so that a failure can be attributed to them.
    """

    def __init__(self, version: int, internal_columns: range) -> None:
        self._version, self._internal_columns = version, internal_columns
        self._arrays: list[np.ndarray] = []
        self.groups: list[tuple[np.ndarray, list[str]]] = []
        """Each array of ports, with the names of their FMI functions."""

    def create_ports(self, *requests: PortRequest) -> tuple[np.ndarray, list[int]]:
        """Return an array of ports, one per request and type, and each request's end index."""
        groups = [self._create_request_ports(*request) for request in requests]
        named = [entry for group in groups for entry in group]
        ports = np.concatenate([np.zeros(0, PORT), *(port for port, _ in named)])
        self.groups.append((ports, [name for _, name in named]))
        return ports, list(itertools.accumulate(map(len, groups)))

    def bind_ports(self, instance: Instance) -> None:
        """Store the function addresses. Raises UsageError if a required one is missing."""
        for ports, names in self.groups:
            ports["function"] = [
                instance.find_function(name, is_required=not is_internal)
                for name, is_internal in zip(names, ports["is_internal"], strict=True)
            ]

    def _create_request_ports(
        self, verb: str, columns: Iterable[tuple[int, Variable]], clock_index: int
    ) -> list[tuple[np.ndarray, str]]:
        """Discrete inputs get separate ports: only events set them."""
        groups: dict[tuple[str, bool, bool], list[tuple[int, Variable]]] = defaultdict(list)
        for column, v in columns:
            continuous = verb == "Set" and v.type == "real" and v.variability == "continuous"
            groups[v.address.storage, continuous, column in self._internal_columns].append(
                (column, v)
            )
        ports = []
        for (storage, continuous, is_internal), group in groups.items():
            sizes = {v.address.reference: v.address.size for _, v in group}
            offsets = dict(
                zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False)
            )
            slots = [offsets[v.address.reference] + v.address.index for _, v in group]
            dtype = get_storage_type(self._version, group[0][1])
            port = np.zeros(1, PORT)
            set_fields(
                port,
                storage=STORAGE.index(f"{dtype.kind}{dtype.itemsize}"),
                continuous=continuous,
                is_internal=is_internal,
                clock=clock_index,
                references=self._retain_array(np.array(list(sizes), np.uint32)),
                reference_count=len(sizes),
                buffer=self._retain_array(np.zeros(sum(sizes.values()), dtype)),
                value_count=sum(sizes.values()),
                columns=self._retain_array(np.array([column for column, _ in group], np.int64)),
                slots=self._retain_array(np.array(slots, np.int64)),
                column_count=len(group),
            )
            ports.append((port, verb + storage))
        return ports

    def _retain_array(self, array: np.ndarray) -> int:
        self._arrays.append(array)
        return array.ctypes.data
