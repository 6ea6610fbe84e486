"""Reads pcap and pcapng files, compressed or not, a few megabytes at a time."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowhelm.core.errors import InputError
from flowhelm.core.files import CutOffError, read_chunks
from flowhelm.core.output import note
from flowhelm.core.progress import progress
from flowhelm.learning.kernels import compiled
from switch_models.flows.packets import ETHERNET, FRAME, LINK_TYPES, Bytes, big_endian, parse
from switch_models.flows.records import SECOND, Records

MAX_CAPTURE_BYTES = 2**40
MAX_FRAME_BYTES = 2**20  # Twice what Linux's BIG TCP makes.
MAX_BLOCK_BYTES = 2**24
MAX_INTERFACES = 4096
MAX_DESCRIPTION_BYTES = 2**22  # Of all sections and interfaces, which Python reads.

_BATCH_FRAMES = 2**14  # Few enough to stay in the processor's cache from one step to the next.
_PCAP_TICKS = {0xA1B2C3D4: 1000, 0xA1B23C4D: 1}  # Nanoseconds in the unit of a time's fraction, by magic number.
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_TIME_RESOLUTION, _TIME_OFFSET = 9, 14
_LINK_NAMES = {9: "PPP", 50: "PPP", 51: "PPPoE", 104: "Cisco HDLC", 105: "802.11", 127: "802.11 with radiotap"}

# Why a kernel stopped: it needs more bytes or more room, a length is impossible, or the block is for Python.
_PAUSED, _DAMAGED, _DESCRIPTION = range(3)


def is_capture(start: bytes) -> bool:
    """Whether a file that begins so, once decompressed, is pcap or pcapng."""
    return any(int.from_bytes(start[:4], order) in (*_PCAP_TICKS, _SECTION) for order in ("big", "little"))


def read_packets(path: Path, warn: Callable[[str], None] = note) -> Iterator[Records]:
    """Batches of `PACKET`s, in the file's order. A file that is cut off gives what it has, and a warning."""
    reader = _Reader(path)
    unread: Counter[int] = Counter()
    total, cut_off = 0, False
    with progress(f"Reading {path.name}", unit="frames") as bar:
        try:
            for chunk in read_chunks(path, MAX_CAPTURE_BYTES):
                for content, frames in reader.split(chunk):
                    if reader.foreign_links:
                        unread.update(frames["link"][np.isin(frames["link"], list(reader.foreign_links))].tolist())
                    total += len(frames)
                    bar.update(len(frames))
                    yield parse(content, frames)
        except CutOffError:
            cut_off = True
    if not (reader.position or reader.rest):
        raise InputError(f"{path}: not a capture: it is {'cut off at its start' if cut_off else 'empty'}")
    if unread.total() == total > 0:
        raise _refusal(path, next(iter(unread)))
    for link, count in unread.items():
        warn(f"{path}: skipped {count:,} frames of {_link_name(link)}")
    if cut_off or reader.rest:
        warn(f"{path}: the capture is cut off after {total:,} frames, which were read")


def warm_up() -> None:
    """Compiles the kernels of both forms, by reading the start of an empty file of each."""
    pcap = struct.pack("<I16xI", next(iter(_PCAP_TICKS)), ETHERNET)
    pcapng = struct.pack("<III12xI", _SECTION, 28, 0x1A2B3C4D, 28)
    for content in (pcap, pcapng):
        list(_Reader(Path()).split(content))


def _link_name(link: int) -> str:
    return f"link type {link}" + (f" ({_LINK_NAMES[link]})" if link in _LINK_NAMES else "")


def _refusal(path: Path, link: int) -> InputError:
    return InputError(f"{path}: cannot read {_link_name(link)}, only Ethernet, Linux cooked, raw IP and loopback")


class _Reader:
    """Finds the frames in a file's chunks, and keeps the bytes of a record that is not whole yet."""

    def __init__(self, path: Path) -> None:
        self.position, self.rest = 0, b""  # `position` is that of `rest` in the file.
        self.foreign_links: set[int] = set()
        self._path = path
        self._order = "<"
        self._pcap: tuple[int, int] | None = None  # Its tick and link type.
        self._interfaces = np.empty((MAX_INTERFACES, 3), np.int64)  # Link type, ticks a second, offset in seconds.
        self._described = self._description_bytes = 0
        self._frames = np.empty(_BATCH_FRAMES, FRAME)

    def split(self, chunk: bytes) -> Iterator[tuple[bytes, Records]]:
        content, at = self.rest + chunk, 0
        if not self.position and content:
            if not is_capture(content):
                raise InputError(f"{self._path}: not a capture: it is neither pcap nor pcapng")
            if len(content) < 24:
                self.rest = content
                return
            at = self._read_pcap_header(content)
        data = np.frombuffer(content, np.uint8)
        while True:
            is_big = self._order == ">"
            if self._pcap:
                at, count, why = _pcap_frames(data, at, is_big, *self._pcap, self._frames)
            else:
                at, count, why = _pcapng_frames(data, at, is_big, self._interfaces[: self._described], self._frames)
            if count:
                yield content, self._frames[:count]
            if why == _DAMAGED:
                raise self._damaged(at)
            if why == _DESCRIPTION and (length := self._read_description(content, at)):
                at += length
            elif count < _BATCH_FRAMES:
                break
        self.position, self.rest = self.position + at, content[at:]

    def _read_pcap_header(self, content: bytes) -> int:
        for order in "<>":
            magic, link = struct.unpack_from(f"{order}I16xI", content)
            if magic in _PCAP_TICKS:
                link &= 0xFFFF  # The upper bits tell of a frame check sequence.
                if link not in LINK_TYPES:
                    raise _refusal(self._path, link)
                self._order, self._pcap = order, (_PCAP_TICKS[magic], link)
                return 24
        return 0

    def _read_description(self, content: bytes, at: int) -> int:
        """Takes in a pcapng block that holds no timed packet. Returns its length, or 0 if it is not whole yet."""
        (kind,) = struct.unpack_from(f"{self._order}I", content, at)
        if kind == _SIMPLE_PACKET:
            raise InputError(f"{self._path}: its packets are in simple packet blocks, which have no times")
        try:
            if kind == _SECTION:
                self._order, self._described = _BYTE_ORDERS[content[at + 8 : at + 12]], 0
            (length,) = struct.unpack_from(f"{self._order}I", content, at + 4)
            if not 20 <= length <= MAX_BLOCK_BYTES:
                raise self._damaged(at)
            if at + length > len(content):
                return 0
            if content[at + 4 : at + 8] != content[at + length - 4 : at + length]:
                raise self._damaged(at)
            self._description_bytes += length
            if self._description_bytes > MAX_DESCRIPTION_BYTES:
                limit = MAX_DESCRIPTION_BYTES // 2**20
                raise InputError(f"{self._path}: more than the limit of {limit} MiB of section and interface blocks")
            if kind == _INTERFACE:
                self._add_interface(content[at + 8 : at + length - 4])
        except (KeyError, OverflowError, struct.error):
            raise self._damaged(at) from None
        return int(length)

    def _add_interface(self, body: bytes) -> None:
        if self._described == MAX_INTERFACES:
            raise InputError(f"{self._path}: more than the limit of {MAX_INTERFACES} interfaces")
        (link,) = struct.unpack_from(f"{self._order}H", body)
        ticks, offset, at = 10**6, 0, 8
        while at < len(body):
            option, length = struct.unpack_from(f"{self._order}HH", body, at)
            if option == _TIME_RESOLUTION:
                (power,) = struct.unpack_from("B", body, at + 4)
                ticks = 2 ** (power - 128) if power >= 128 else 10**power
            elif option == _TIME_OFFSET:
                (offset,) = struct.unpack_from(f"{self._order}q", body, at + 4)
            elif not option:
                break
            at += 4 + length + -length % 4
        self._interfaces[self._described] = link, ticks, offset
        self._described += 1
        self.foreign_links |= {link} - LINK_TYPES

    def _damaged(self, at: int) -> InputError:
        return InputError(f"{self._path}: damaged at byte {self.position + at:,}: a record's header is impossible")


@compiled()
def _word(data: Bytes, at: int, is_big: bool) -> int:
    value = big_endian(data, at, 4)
    return value if is_big else (value & 0xFF) << 24 | (value & 0xFF00) << 8 | value >> 8 & 0xFF00 | value >> 24


@compiled()
def _pcap_frames(data: Bytes, at: int, is_big: bool, tick: int, link: int, frames: Records) -> tuple[int, int, int]:
    count = 0
    while at + 16 <= len(data) and count < len(frames):
        captured = _word(data, at + 8, is_big)
        length = max(_word(data, at + 12, is_big), captured)
        if not 0 < length <= MAX_FRAME_BYTES:
            return at, count, _DAMAGED
        if at + 16 + captured > len(data):
            break
        frame = frames[count]
        frame["offset"], frame["captured"], frame["length"], frame["link"] = at + 16, captured, length, link
        frame["time"] = _word(data, at, is_big) * SECOND + _word(data, at + 4, is_big) * tick
        at, count = at + 16 + captured, count + 1
    return at, count, _PAUSED


@compiled()
def _pcapng_frames(
    data: Bytes, at: int, is_big: bool, interfaces: NDArray[np.int64], frames: Records
) -> tuple[int, int, int]:
    count = 0
    while at + 12 <= len(data) and count < len(frames):
        kind, block = _word(data, at, is_big), _word(data, at + 4, is_big)
        if kind in (_SECTION, _INTERFACE, _SIMPLE_PACKET):
            return at, count, _DESCRIPTION
        is_packet = kind in (_PACKET, _OLD_PACKET)
        if block % 4 or not (32 if is_packet else 12) <= block <= MAX_BLOCK_BYTES:
            return at, count, _DAMAGED
        if at + block > len(data):
            break
        if _word(data, at + block - 4, is_big) != block:
            return at, count, _DAMAGED
        if is_packet:
            interface, captured = _word(data, at + 8, is_big), _word(data, at + 20, is_big)
            if kind == _OLD_PACKET:
                interface = interface >> 16 if is_big else interface & 0xFFFF
            length = max(_word(data, at + 24, is_big), captured)
            if interface >= len(interfaces) or captured > block - 32 or length > MAX_FRAME_BYTES:
                return at, count, _DAMAGED
            frame, per_second = frames[count], interfaces[interface, 1]
            seconds, ticks = divmod(_word(data, at + 12, is_big) << 32 | _word(data, at + 16, is_big), per_second)
            # Real files have stray times, which would overflow as nanoseconds.
            seconds = min(max(seconds + interfaces[interface, 2], 0), 2**32 - 1)
            frame["time"] = seconds * SECOND + int(ticks * (SECOND / per_second))
            frame["offset"], frame["captured"], frame["length"] = at + 28, captured, length
            frame["link"] = interfaces[interface, 0]
            count += 1
        at += block
    return at, count, _PAUSED
