"""A kernel that runs as Python until it is compiled. So nothing waits for numba, and small jobs never load it."""

import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Callable
from inspect import isfunction
from typing import Any, Generic, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Gradual(Generic[F]):
    def __init__(self, name: str, kernel: F, try_out: Callable[[F], object]) -> None:
        """The name is where this object is kept, as `module:attribute`. `try_out` calls a kernel on a tiny input."""
        self.run, self.is_compiled = kernel, False
        self._name, self._try_out, self._is_asked = name, try_out, False
        self._turn = threading.Lock()

    def compile(self) -> None:
        """Takes some seconds the first time on a machine, and then comes from numba's cache."""
        from numba.extending import register_jitable

        from flowhelm.learning.kernels import compiled

        with self._turn:
            if not self.is_compiled:
                for helper in filter(isfunction, self.run.__globals__.values()):
                    if helper.__module__ == self.run.__module__:
                        register_jitable(helper)
                self._try_out(kernel := compiled(nogil=True)(self.run))
                self.run, self.is_compiled = kernel, True

    def compile_aside(self) -> None:
        """Another process fills the cache, since compiling here would keep the interpreter from the caller's thread."""

        def fill_and_load() -> None:
            subprocess.run([sys.executable, "-P", "-m", __name__, self._name], stdin=subprocess.DEVNULL, check=False)
            self.compile()

        if not (self._is_asked or self.is_compiled):
            self._is_asked = True
            threading.Thread(target=fill_and_load, name="compiling", daemon=True).start()


if __name__ == "__main__":
    os.nice(10)
    pkgutil.resolve_name(sys.argv[1]).compile()
