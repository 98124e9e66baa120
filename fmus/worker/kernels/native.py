"""Intrinsics for calling C from the kernels: function addresses, raw pointers and records.

Addresses are plain integers, so a compiled loop works with every FMU and can be cached on disk.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fmus.cache import KERNEL_CACHE

type Record = Any
"""An element of a NumPy structured array: fields are attributes, and it is passed by reference."""
type Pointer = Any

# The loops allocate nothing, so they need no reference counting.
JIT_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_WITHOUT_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class SimulationStopError(Exception):
    """Stops a loop early. The arguments are the value of a Status, or "fatal", and the cause."""


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other kernels call."""
    return cast(F, numba.njit(**_WITHOUT_WRAPPERS, **JIT_OPTIONS)(function))


def jit_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel for Python. Releases the GIL, so a thread can detect the parent's exit."""
    return KERNEL_CACHE.compile_function(function, nogil=True, **JIT_OPTIONS)


def _create_call_intrinsic(result_type: Any) -> Any:
    @_intrinsic
    def call_function(_: Any, function: Any, *arguments: Any) -> Any:
        def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            typed_values = zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
            call_arguments = [
                context.make_array(numba_type)(context, builder, value).data
                if isinstance(numba_type, types.Array)
                else value
                for numba_type, value in typed_values
            ]
            function_type = ir.FunctionType(
                context.get_value_type(result_type), [v.type for v in call_arguments]
            )
            return builder.call(
                builder.inttoptr(values[0], function_type.as_pointer()), call_arguments
            )

        return result_type(function, types.StarArgTuple.from_types(arguments)), emit_call

    return call_function


call_function = _create_call_intrinsic(types.int32)
"""``call_function(address, *arguments)`` returns an int32. Arrays pass their data pointer. Every
64-bit calling convention accepts an integer for a pointer or a narrower integer, and lets a
function ignore extra arguments."""
call_pointer_function = _create_call_intrinsic(types.intp)


def _emit_pointer_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))


@_intrinsic
def cast_pointer(_: Any, address: Any, element: Any) -> Any:
    """Cast an address to a typed pointer, as in ``cast_pointer(address, np.int32)[i]``."""
    return types.CPointer(element.dtype)(address, element), _emit_pointer_cast


@_intrinsic
def cast_doubles(_: Any, address: Any) -> Any:
    """Cast an address to a float64 pointer."""
    return types.CPointer(types.float64)(address), _emit_pointer_cast


@_intrinsic
def cast_record(_: Any, address: Any, layout: Any) -> Any:
    """Cast an address to a record of the structured dtype ``layout``."""
    return layout.dtype(address, layout), _emit_pointer_cast


@jit_kernel
def copy_values(source: Pointer, target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = source[i]
