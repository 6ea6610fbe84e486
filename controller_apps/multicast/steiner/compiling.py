"""How the solvers' loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

import numba
from numba.core import types

from controller_apps.multicast.steiner.problem import Flags, Floats, Ints, Pairs
from flowhelm.learning.kernels import compiled

F = TypeVar("F", bound=Callable[..., Any])

_TYPES: dict[Any, Any] = {
    int: types.int64,
    float: types.float64,
    Ints: types.int32[::1],
    Floats: types.float64[::1],
    Flags: types.boolean[::1],
    Pairs: types.int32[:, ::1],
}
_njit: Any = numba.njit
_named_tuple: Any = types.BaseTuple.from_types


def kernel(function: F) -> F:
    """Compiled on import, for the annotated types alone, so that no compile can fall within a time limit."""
    return compiled(_field_types(function), nogil=True, no_cfunc_wrapper=True)(function)


def helper(function: F) -> F:
    """For kernels to call. It cannot allocate, which spares each call the counting of references to its arrays."""
    return cast(F, _njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)(function))


def allocator(function: F) -> F:
    """For kernels to call, outside their loops."""
    return cast(F, _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


def _field_types(annotated: Any) -> tuple[Any, ...]:
    hints = [hint for name, hint in get_type_hints(annotated).items() if name != "return"]
    return tuple(_TYPES.get(hint) or _named_tuple(_field_types(hint), hint) for hint in hints)
