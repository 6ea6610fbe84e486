"""Where a transfer's bytes come from and go to: a file, `-` for the standard stream, or None for neither."""

import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path
from typing import Self

from flowhelm.core.errors import InputError, RefusedError
from flowhelm.core.files import writing
from flowhelm.core.progress import progress

_STANDARD = Path("-")


class Source:
    """With no file it gives zeros, for that many seconds from the first read."""

    def __init__(self, path: Path | None, seconds: float | None) -> None:
        self._path, self._seconds, self._ends = path, seconds or 0, 0.0
        self._file: FileIO | None = None
        if path:
            with _blaming(f"cannot read {path}"):
                self._file = FileIO(sys.stdin.fileno(), closefd=False) if path == _STANDARD else FileIO(path)
        self._version = self._current_version()
        self._bar = progress("sending", path.stat().st_size if path and path.is_file() else None, "B")
        self.bytes = 0

    def read(self, most: int, timeout: float) -> bytes | None:
        """Empty at the end, and None if a pipe has nothing within the timeout. Raises if the file has changed."""
        if self._file is None:
            self._ends = self._ends or time.monotonic() + self._seconds
            chunk = bytes(most if time.monotonic() < self._ends else 0)
        elif select.select([self._file], [], [], timeout)[0]:
            with _blaming(f"cannot read {self._path}"):
                chunk = self._file.read(most)
                if not chunk and self._current_version() != self._version:
                    name = "standard input" if self._path == _STANDARD else self._path
                    raise RefusedError(f"{name} changed while it was being sent")
        else:
            return None
        self.bytes += len(chunk)
        self._bar.update(len(chunk))
        return chunk

    def close(self) -> None:
        self._bar.close()
        if self._file:
            self._file.close()

    def _current_version(self) -> tuple[int, int] | None:
        """The size and modification time of a regular file."""
        found = os.fstat(self._file.fileno()) if self._file else None
        return (found.st_size, found.st_mtime_ns) if found and stat.S_ISREG(found.st_mode) else None


class Sink:
    """A file takes its name only at `finish`."""

    def __init__(self, path: Path | None) -> None:
        self._failure, self._stack = f"cannot write {path}", ExitStack()
        self._file = None
        with _blaming(self._failure):
            if path == _STANDARD:
                self._file = FileIO(sys.stdout.fileno(), "w", closefd=False)
            elif path:
                place = self._stack.enter_context(writing(path))
                self._file = self._stack.enter_context(FileIO(place, "w"))
        self._bar = self._stack.enter_context(progress("receiving", unit="B"))
        self.bytes = 0

    def write(self, chunk: bytes) -> None:
        self.bytes += len(chunk)
        self._bar.update(len(chunk))
        with _blaming(self._failure):
            while chunk and self._file:
                chunk = chunk[self._file.write(chunk) :]

    def finish(self) -> None:
        with _blaming(self._failure):
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.__exit__(*error)  # type: ignore[arg-type]


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """So that a file's error is not taken for the network's."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{what}: {error.strerror}") from None
