"""Compiles hot loops with numba, and keeps them on disk for as long as their sources stay the same."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_njit: Any = numba.njit  # Its types leave out options that the kernels use.


def compiled(*signatures: Any, **options: Any) -> Callable[[F], F]:
    """`numba.njit` with a cache. numba watches only a function's own file, although what it calls is compiled into it.

    So the cache is named after all the sources in the function's folder.
    """

    def decorate(function: F) -> F:
        function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent):x}"
        return cast(F, _njit(*signatures, cache=True, **options)(function))

    return decorate


@cache
def _digest(folder: Path) -> int:
    return zlib.crc32(b"".join(source.read_bytes() for source in sorted(folder.rglob("*.py"))))
