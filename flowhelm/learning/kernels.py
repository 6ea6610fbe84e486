"""Compiles hot loops with numba, and keeps them on disk for as long as their sources stay the same."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

F = TypeVar("F", bound=Callable[..., Any])

_njit: Any = numba.njit  # Its types leave out options that the kernels use.
_NO_PART_OF_KERNELS = {
    "app",
    "commands",
    "live_commands",
    "evaluate",
    "reports",
    "routes",
    "settings",
    "train",
    "views",
}


class _QuickCache(FunctionCache):
    """numba's own first imports all that it needs to compile, which takes half a second. To load, it needs none."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def compiled(signature: Any = None, **options: Any) -> Callable[[F], F]:
    """`numba.njit` with a cache. numba watches only a function's own file, although what it calls is compiled into it.

    So the cache is named after the sources in the function's folder.
    """

    def decorate(function: F) -> F:
        function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent):x}"
        dispatcher = _njit(**options)(function)
        dispatcher._cache = _QuickCache(function)  # type: ignore[no-untyped-call]
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return cast(F, dispatcher)

    return decorate


@cache
def _digest(folder: Path) -> int:
    sources = sorted(source for source in folder.rglob("*.py") if source.stem not in _NO_PART_OF_KERNELS)
    return zlib.crc32(b"".join(map(Path.read_bytes, sources)))
