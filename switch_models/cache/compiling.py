"""Lets a policy be a plain NamedTuple of arrays with methods, and still run in one compiled, cached loop.

numba caches neither jitclasses nor functions that are passed as arguments, but it does cache by a tuple's type.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload_method, register_jitable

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
_compiled: dict[tuple[object, type], object] = {}

# In a kernel, `int` leaves a narrow or unsigned number as it is, and each type would compile its callee again.
as_int = cast(Callable[[Any], int], np.int64)


def inlined(function: F) -> F:
    """For a function that kernels call."""
    return register_jitable(**_INLINED)(function)


def kernel(function: F) -> F:
    """For a function that Python calls."""
    return compiled(**_OPTIONS)(function)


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
    """Lets a kernel call the methods of `Policy` on any tuple that has them."""

    def of_slot(name: str) -> Callable[..., Any]:
        return lambda self, slot, request: getattr(self.instance_class, name, None)

    def of_request(name: str) -> Callable[..., Any]:
        return lambda self, request: getattr(self.instance_class, name, None)

    methods = {"hit": of_slot, "admit": of_slot, "remove": of_slot, "miss": of_request, "evict": of_request}
    for name, finder in methods.items():
        overload_method(numba.types.BaseNamedTuple, name, **_OVERLOADED)(finder(name))


_add_methods()


def new_records(count: int, **fields: Any) -> Any:
    """Zeroed records, whose fields a kernel reads as attributes."""
    return np.zeros(count, np.dtype(list(fields.items()), align=True))
