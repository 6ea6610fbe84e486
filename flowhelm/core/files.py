"""Reads users' data files, compressed or not, and writes files whole or not at all."""

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flowhelm.core.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 2**22
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}


class CutOffError(InputError):
    """A compressed file that ends too soon. All that came before the cut has been handed over."""


def read_chunks(path: Path, limit: int) -> Iterator[bytes]:
    """The content, decompressed if it is gzip, bzip2, xz or Zstandard. The limit is on what comes out."""
    total, chunk = 0, bytearray()
    try:
        with path.open("rb") as raw:
            file = next((undo(raw) for magic, undo in _DECOMPRESSORS.items() if raw.peek().startswith(magic)), raw)
            # `read` would drop what it had already decompressed when it meets a cut.
            while piece := file.read1(_CHUNK_BYTES):
                if (total := total + len(piece)) > limit:
                    raise InputError(f"{path}: larger than the limit of {limit // 2**20} MiB")
                chunk += piece
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
    except EOFError:
        yield bytes(chunk)
        raise CutOffError(f"{path}: the compressed data is cut off") from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or f'cannot decompress it: {error}'}") from None
    yield bytes(chunk)


def read_bytes(path: Path, limit: int) -> bytes:
    return b"".join(read_chunks(path, limit))


def read_text(path: Path, limit: int) -> str:
    """With every kind of line end as a newline."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A file to write in place of `path`, which it becomes only if the block ends well.

    Enter it before long work, so that a place that cannot be written to is known at once.
    """
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        draft.touch()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
