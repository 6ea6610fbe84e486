"""Reads users' data files, compressed or not, and writes files whole or not at all."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from flowhelm.core.errors import InputError, excerpt

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE_CHARACTERS = 2**20
MAX_EXPANSION = 5000  # A capture of nothing but zeros, in the largest frames, shrinks about 3,000 times.
FREE_EXPANSION_BYTES = 2**28  # Any file may expand to this.

_CHUNK_BYTES = 2**22
_ACL = "system.posix_acl_access"
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}


class CutOffError(InputError):
    """A compressed file that ends too soon. All that came before the cut has been handed over."""


def read_chunks(path: Path, limit: int) -> Generator[bytes, None, None]:
    """The content, decompressed if it is gzip, bzip2, xz or Zstandard. The limit is on what comes out."""
    if "\0" in str(path):  # A config can name such a file.
        raise InputError(f"{excerpt(str(path))}: no file can have that name")
    total, chunk = 0, bytearray()
    try:
        with path.open("rb") as raw:
            stored = os.fstat(raw.fileno()).st_size  # Of a pipe, 0.
            file = next((undo(raw) for magic, undo in _DECOMPRESSORS.items() if raw.peek().startswith(magic)), raw)
            # `read` would drop what it had already decompressed when it meets a cut.
            while piece := file.read1(_CHUNK_BYTES):
                if max(total := total + len(piece), stored) > limit:
                    raise InputError(f"{path}: larger than the limit of {limit // 2**20:,} MiB")
                if stored and total > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
                    raise InputError(f"{path}: it expands past the limit of {MAX_EXPANSION:,} times its size")
                chunk += piece
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
    except EOFError:
        yield bytes(chunk)
        raise CutOffError(f"{path}: the compressed data is cut off") from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or f'cannot decompress it: {error}'}") from None
    except MemoryError:  # An xz header may ask for a dictionary of 4 GiB.
        raise InputError(f"{path}: there is too little memory to read it") from None
    yield bytes(chunk)


def read_start(path: Path) -> bytes:
    """Enough to tell a file's format. Empty for a pipe, which can be read only once."""
    if not path.is_file():
        return b""
    with closing(read_chunks(path, sys.maxsize)) as chunks:
        return next(chunks)


def read_bytes(path: Path, limit: int) -> bytes:
    return b"".join(read_chunks(path, limit))


def read_text(path: Path, limit: int, most_lines: int, errors: str = "strict", may_be_cut: bool = False) -> str:
    """With every kind of line end as a newline. It stops reading as soon as a limit is passed."""
    pieces, lines, unended = [], 0, ""
    with suppress(*[CutOffError] * may_be_cut):
        for piece in _decode(read_chunks(path, limit), errors, path):
            pieces.append(piece)
            unended, start = unended + piece, 0
            while end := unended.rfind("\n", start, start + MAX_LINE_CHARACTERS + 1) + 1:
                start = end
            lines, unended = lines + unended.count("\n", 0, start), unended[start:]
            if len(unended) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {lines + 1}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                )
            if lines > most_lines:
                raise InputError(f"{path}: longer than the limit of {most_lines:,} lines")
    return "".join(pieces)


def _decode(chunks: Iterable[bytes], errors: str, path: Path) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(errors), translate=True)
    try:
        yield from map(decoder.decode, chunks)
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8") from None


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A file to write in place of `path`, which it becomes only if the block ends well.

    Enter it before long work, so that a place that cannot be written to is known at once. A file that is replaced
    keeps its permissions and owner, a symbolic link is followed, and a pipe or a device is written to directly.
    """
    try:
        old = path.stat() if path.exists() else None
        if old and stat.S_ISDIR(old.st_mode):
            raise InputError(f"cannot write {path}: it is a folder")
        is_special = old is not None and not stat.S_ISREG(old.st_mode)
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{os.getpid()}-{path.name}")
        if not is_special:
            draft.unlink(missing_ok=True)
            draft.touch(0o600 if old else 0o666, exist_ok=False)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if is_special:
        yield path
        return
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())  # Or a crash could leave neither the old content nor the new.
        with suppress(OSError):  # There may be no old file, no ACL, or no permissions on this file system.
            _copy_permissions(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    old = source.stat()
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):  # Only root may give a file away.
            os.chown(target, owner, group)
    if target.stat().st_gid != old.st_gid:
        target.chmod(old.st_mode & 0o707)  # Another group must not gain the old one's rights.
        return
    target.chmod(old.st_mode & 0o777)
    os.setxattr(target, _ACL, os.getxattr(source, _ACL))
