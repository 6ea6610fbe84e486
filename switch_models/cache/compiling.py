"""Lets a policy be a plain NamedTuple of arrays with methods, and still run in one compiled, cached loop.

numba caches neither jitclasses nor functions that are passed as arguments, but it does cache by a tuple's type.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload_method, register_jitable

from flowhelm.core.progress import compiling
from flowhelm.learning.kernels import compiled

F = TypeVar("F", bound=Callable[..., Any])

# No kernel allocates. Without reference counts, a tuple of many arrays costs nothing to pass.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_INLINED = {**_OPTIONS, "forceinline": True}
_OVERLOADED: dict[str, Any] = {"strict": False, "jit_options": _INLINED}
_LINE_BYTES = 64
_compiled: dict[tuple[object, type], object] = {}

# In a kernel, `int` leaves a narrow or unsigned number as it is, and each type would compile its callee again.
as_int = cast(Callable[[Any], int], np.int64)
primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic  # Whose callers give no `typing`.


def inlined(function: F) -> F:
    """For a function that kernels call."""
    return register_jitable(**_INLINED)(function)


def kernel(function: F) -> F:
    """For a function that Python calls."""
    return compiled(**_OPTIONS)(function)


@primitive
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Has the processor start to fetch `array[index]`. Any index is safe."""
    size = array.dtype.size if isinstance(array.dtype, numba.types.Record) else 1
    byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch.p0", fnty=ir.FunctionType(ir.VoidType(), [byte, *[word] * 3])
        )
        item = builder.bitcast(
            builder.gep(context.make_array(array)(context, builder, values[0]).data, values[1:]), byte
        )
        for offset in range(0, size, _LINE_BYTES):
            builder.call(hint, [builder.gep(item, [word(offset)]), word(0), word(3), word(1)])  # To read, and keep.

    return numba.void(array, numba.int64), generate


def compile_for(function: F, policy: type, *examples: object) -> F:
    """It takes only arguments like the examples, and does not check them, which would take longer than a decision."""
    if (function, policy) not in _compiled:
        with compiling("the cache policy"):
            _compiled[function, policy] = _copy_for(function, policy).compile(tuple(map(numba.typeof, examples)))
    return cast(F, _compiled[function, policy])


def _copy_for(function: Any, policy: type) -> Any:
    """With a cache file of its own, so that loading one policy reads no other's."""
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{policy.__name__}"
    return kernel(copy)


def _add_methods() -> None:
    """Lets a kernel call a policy's methods on any tuple. One that it lacks does nothing."""

    def with_one(name: str) -> Callable[..., Any]:
        return lambda self, request: getattr(self.instance_class, name, lambda self, request: None)

    def with_two(name: str) -> Callable[..., Any]:
        return lambda self, first, second: getattr(self.instance_class, name, lambda self, first, second: None)

    for finder, names in (with_one, ("miss", "evict")), (with_two, ("hit", "admit", "remove", "expect")):
        for name in names:
            overload_method(numba.types.BaseNamedTuple, name, **_OVERLOADED)(finder(name))


_add_methods()


def new_records(count: int, **fields: Any) -> Any:
    """Zeroed records, whose fields a kernel reads as attributes."""
    return np.zeros(count, np.dtype(list(fields.items()), align=True))
