"""How a transfer shows that it is whole: it ends with its length and SHA-256 digest.

Over TCP the receiver sends `GREETING`, and the sender repeats it. Then come chunks, each after its length. An empty
chunk is a keepalive, and the length `END` is followed by the trailer. The receiver answers `STORED`, or why not.
"""

import hashlib
import struct
from collections.abc import Iterator
from typing import BinaryIO

from flowhelm.core.errors import RefusedError, excerpt

GREETING = b"flowhelm transfer 1\n"
STORED = b"stored\n"
LARGEST_CHUNK, LONGEST_ANSWER = 2**16, 400

_LENGTH, _TRAILER = struct.Struct("!I"), struct.Struct("!Q32s")
END = _LENGTH.pack(2**32 - 1)


class Digest:
    """The length and hash of all the bytes so far."""

    def __init__(self) -> None:
        self._bytes, self._hash = 0, hashlib.sha256()

    def update(self, chunk: bytes) -> None:
        self._bytes += len(chunk)
        self._hash.update(chunk)

    def trailer(self) -> bytes:
        return _TRAILER.pack(self._bytes, self._hash.digest())

    def verify(self, trailer: bytes) -> None:
        if trailer != self.trailer():
            raise RefusedError(f"the {self._bytes:,} bytes that came do not match the sender's length and digest")


def frame(chunk: bytes) -> bytes:
    return _LENGTH.pack(len(chunk)) + chunk


def read_frames(stream: BinaryIO) -> Iterator[bytes]:
    """Yields the chunks that follow the greeting, and raises unless they are all that was sent."""
    digest = Digest()
    while (header := _read_exactly(stream, _LENGTH.size)) != END:
        (size,) = _LENGTH.unpack(header)
        if size > LARGEST_CHUNK:
            raise RefusedError(f"the stream is damaged: a chunk claims {size:,} bytes")
        digest.update(chunk := _read_exactly(stream, size))
        yield chunk
    digest.verify(_read_exactly(stream, _TRAILER.size))


def quote(answer: bytes) -> str:
    """The receiver's reason for giving up, if it gave one, made safe to print."""
    return f"the receiver says: {excerpt(answer.decode(errors='replace'), LONGEST_ANSWER)}" if answer else ""


def _read_exactly(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise ConnectionAbortedError("the sender closed it before its end")
    return data
