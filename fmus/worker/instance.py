"""An FMU instance: the FMI calls before and after the simulation loop."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Mapping
from ctypes import byref, c_double, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import fmpy
import numpy as np
from fmpy import fmi1, fmi2, fmi3

from fmus.loading.model_types import MODEL_EXCHANGE, Fmu
from fmus.loading.variables import Clock, Variable
from fmus.protocol.messages import ERROR_LOG_PREFIX
from fmus.worker.library import Library
from specs.errors import UsageError

_MAX_DEBUG_MESSAGES = 2
"""An FMU that logs more debug messages than this during initialization is tracing its calls."""


class FmiCallError(Exception):
    """An FMI function returned ``status``, which is worse than a warning."""

    def __init__(self, status: int) -> None:
        self.status = status


def get_storage_type(version: int, variable: Variable) -> np.dtype[Any]:
    """The C type in which FMI ``version`` passes ``variable``."""
    name = variable.address.storage
    if name == "Boolean":
        return np.dtype(np.int32 if version == 2 else np.uint8)
    return np.dtype({"Real": "float64", "Integer": "int32"}.get(name, name.lower()))


class Instance:
    """Manages at most one instance at a time of the FMU that is unpacked in ``directory``."""

    def __init__(self, model: Fmu, interface: str, directory: Path, library: Library) -> None:
        self.component = 0
        self.model, self.interface = model, interface
        self._directory, self._library = directory, library
        self._functions: dict[str, Any] = {}
        self._debug_message_count = 0
        self._callbacks = self._create_callbacks()
        self._arrays: dict[int, list[Variable]] = defaultdict(list)
        for variable in model.variables:
            if variable.address.size > 1:
                self._arrays[variable.address.reference].append(variable)

    def find_function(self, name: str, *, is_required: bool = True) -> int:
        """The address of the FMI function ``name``, given without its prefix.

        If it is missing, raises UsageError if ``is_required`` and otherwise returns 0.
        """
        version, identifier = self.model.version, self.model.identifiers[self.interface]
        symbol = f"fmi{version if version > 1 else ''}{name}"
        # FMI 1 always has the prefix, and an FMU that was compiled from its sources may have it.
        find_symbol = self._library.find_symbol
        address = find_symbol(symbol) or find_symbol(f"{identifier}_{symbol}")
        if is_required and not address:
            raise UsageError(f"its binary lacks the function {symbol}. Export the FMU again.")
        return address

    def _has_function(self, name: str) -> bool:
        return name in self._functions or bool(self.find_function(name, is_required=False))

    def _get_function(self, name: str, result_type: Any) -> Any:
        if name not in self._functions:
            self._functions[name] = ctypes.CFUNCTYPE(result_type)(self.find_function(name))
        return self._functions[name]

    def _call_function(self, name: str, *arguments: object) -> None:
        status = self._get_function(name, ctypes.c_int)(c_void_p(self.component), *arguments)
        if status > fmi2.fmi2Warning:
            raise FmiCallError(status)

    def _log_message(self, status: int, message: bytes | None) -> None:
        self._debug_message_count += status == fmi2.fmi2OK
        text = " ".join((message or b"").decode(errors="replace").split())
        print(ERROR_LOG_PREFIX + text if status > fmi2.fmi2Warning else text)

    def _create_callbacks(self) -> Any:
        version = self.model.version
        if version == 3:
            return fmi3.fmi3LogMessageCallback(
                lambda _, status, category, message: self._log_message(status, message)
            )
        from fmpy.logging import addLoggerProxy

        callbacks = fmi1.fmi1CallbackFunctions() if version == 1 else fmi2.fmi2CallbackFunctions()
        types = dict(callbacks._fields_)
        callbacks.logger = types["logger"](
            lambda _, name, status, category, message: self._log_message(status, message)
        )
        # The C functions themselves: a call through Python would slow every allocation.
        callbacks.allocateMemory = ctypes.cast(fmpy.calloc, types["allocateMemory"])
        callbacks.freeMemory = ctypes.cast(fmpy.free, types["freeMemory"])
        addLoggerProxy(byref(callbacks))  # Formats the message's printf arguments.
        return callbacks

    def instantiate(self) -> None:
        """Create the instance. Raises UsageError if the FMU returns a null pointer."""
        model, callbacks = self.model, self._callbacks
        is_model_exchange = self.interface == MODEL_EXCHANGE
        name, token = model.identifiers[self.interface].encode(), model.guid.encode()
        resources = self._directory / "resources"
        # Some FMUs log errors only if every category is on. OpenModelica's then trace each call.
        logging_on = not model.is_openmodelica
        self._debug_message_count = 0
        arguments: tuple[object, ...]
        if model.version == 1:
            function, location = "InstantiateSlave", self._directory.as_uri().encode()
            mime_type = b"application/x-fmu-sharedlibrary"
            arguments = name, token, location, mime_type, c_double(), 0, 0, callbacks, logging_on
        elif model.version == 2:
            function, location = "Instantiate", resources.as_uri().encode()
            kind = fmi2.fmi2ModelExchange if is_model_exchange else fmi2.fmi2CoSimulation
            arguments = name, kind, token, location, byref(callbacks), 0, logging_on
        else:
            arguments = name, token, bytes(resources / "_")[:-1], 0, logging_on  # Ends in a slash.
            if is_model_exchange:
                function, arguments = "InstantiateModelExchange", (*arguments, None, callbacks)
            else:
                function = "InstantiateCoSimulation"
                arguments += model.uses_event_mode, 0, None, c_size_t(), None, callbacks, None
        self.component = self._get_function(function, c_void_p)(*arguments) or 0
        if not self.component:
            raise UsageError("it could not be instantiated.")

    def free_instance(self) -> None:
        """Free the instance. ``instantiate`` may then be called again."""
        name = "FreeSlaveInstance" if self.model.version == 1 else "FreeInstance"
        self._get_function(name, None)(c_void_p(self.component))
        self.component = 0

    def terminate(self) -> None:
        """End the simulation. Raises FmiCallError."""
        name = "TerminateSlave" if self.model.version == 1 else "Terminate"
        if self._has_function(name):
            self._call_function(name)

    def enter_initialization(
        self,
        parameters: Mapping[str, float],
        inputs: Mapping[str, float],
        stop_time: float,
        tolerance: float | None,
    ) -> None:
        """Set the start values and enter initialization mode, if any. Raises FmiCallError."""
        model = self.model
        if model.is_openmodelica:
            self._log_errors_only()
        self.set_values(parameters)
        self._time_arguments = c_double(0), 1, c_double(stop_time)
        experiment = tolerance is not None, c_double(tolerance or 0), *self._time_arguments
        if model.version == 2:
            self._call_function("SetupExperiment", *experiment)
            self._call_function("EnterInitializationMode")
        elif model.version == 3:
            self._call_function("EnterInitializationMode", *experiment)
        if model.version > 1:  # Simulink's FMUs discard the values that were set so far.
            self.set_values(
                {
                    k: v
                    for k, v in parameters.items()
                    if model.get_variable(k).causality == "parameter"
                }
            )
        self.set_values(inputs)

    def exit_initialization(self) -> None:
        """Complete the initialization. Raises FmiCallError."""
        if self.model.version == 1:
            self._call_function("InitializeSlave", *self._time_arguments)
        else:
            self._call_function("ExitInitializationMode")
        if self._debug_message_count > _MAX_DEBUG_MESSAGES and not self.model.is_openmodelica:
            self._log_errors_only()

    def _log_errors_only(self) -> None:
        if not self._has_function("SetDebugLogging"):
            return
        self._call_function("SetDebugLogging", False, c_size_t(), None)
        if names := [name.encode() for name in self.model.error_categories]:
            categories = (ctypes.c_char_p * len(names))(*names)
            self._call_function("SetDebugLogging", True, c_size_t(len(names)), categories)

    def get_clock_timing(self, clock: Clock) -> tuple[float, float]:
        """Return the shift and interval of a periodic clock in seconds, in initialization mode.

        The interval is NaN if the FMU gives none. Raises FmiCallError.
        """
        if clock.interval is not None:
            return clock.shift, clock.interval
        shift, interval, qualifier = c_double(), c_double(math.nan), ctypes.c_int()
        references = byref(c_uint32(clock.reference)), c_size_t(1)
        self._call_function("GetIntervalDecimal", *references, byref(interval), byref(qualifier))
        self._call_function("GetShiftDecimal", *references, byref(shift))
        return shift.value, interval.value

    def read_outputs(self) -> bytes:
        """The values of all unclocked outputs, for comparison. Raises FmiCallError."""
        outputs = map(self.model.get_variable, self.model.outputs)
        buffers = {
            (v.address.storage, v.address.reference): (v, self._create_buffer(v))
            for v in outputs
            if not v.clocks
        }
        for variable, buffer in buffers.values():
            self._transfer_buffer("Get", variable, buffer)
        return b"".join(buffer.tobytes() for _, buffer in buffers.values())

    def set_values(self, values: Mapping[str, float]) -> None:
        """Set variables by name. Omitted array elements get start values. Raises FmiCallError."""
        buffers: dict[tuple[str, int], tuple[Variable, np.ndarray]] = {}
        for name, value in values.items():
            variable = self.model.get_variable(name)
            address = variable.address
            key = address.storage, address.reference
            if key not in buffers:  # One call sets all elements of an array.
                buffers[key] = variable, self._create_buffer(variable)
                for element in self._arrays.get(address.reference, ()):
                    buffers[key][1][element.address.index] = element.start or 0
            if address.negated:
                value = 1 - value if variable.type == "boolean" else -value
            buffers[key][1][address.index] = value
        for variable, buffer in buffers.values():
            self._transfer_buffer("Set", variable, buffer)

    def _create_buffer(self, variable: Variable) -> np.ndarray:
        return np.zeros(variable.address.size, get_storage_type(self.model.version, variable))

    def _transfer_buffer(self, verb: str, variable: Variable, buffer: np.ndarray) -> None:
        references = byref(c_uint32(variable.address.reference)), c_size_t(1)
        values = c_void_p(buffer.ctypes.data), c_size_t(len(buffer))
        self._call_function(verb + variable.address.storage, *references, *values)
