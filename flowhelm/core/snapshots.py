"""Users' code and models as they were when a config was accepted, for a process that loads them later."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flowhelm.core.files import read_bytes

MAX_FILE_BYTES = 64 * 2**20

Files = Mapping[Path, bytes]
_pinned: dict[Path, bytes] = {}


class Snapshot(NamedTuple):
    name: str  # Of a policy.
    files: Files  # Those that it is loaded from. A built-in one has none.


def pin(files: Files) -> None:
    """From now on this process loads these contents, whatever the disk has."""
    _pinned.update(files)


def is_pinned(path: Path) -> bool:
    return path in _pinned


def read_pinned(path: Path) -> bytes:
    """The pinned content, or else the file's."""
    return _pinned[path] if path in _pinned else read_bytes(path, MAX_FILE_BYTES)
