"""Checks SQLite's write-ahead log (WAL), whose damaged part SQLite itself would drop in silence.

The format is at https://www.sqlite.org/fileformat2.html#the_write_ahead_log.
"""

import struct

_HEADER = struct.Struct(">I4xI4x8sII")  # Magic, page size, salts, checksum.
_FRAME = struct.Struct(">4xI8sII")  # The database's size if the frame commits, salts, checksum.
_BYTE_ORDERS = {0x377F0682: "<", 0x377F0683: ">"}


def find_damage(wal: bytes) -> int | None:
    """None if the WAL is whole. Otherwise the length of its start that holds whole transactions."""
    if len(wal) < _HEADER.size:
        return 0 if wal else None
    magic, page_size, salts, *checksum = _HEADER.unpack_from(wal)
    if not (order := _BYTE_ORDERS.get(magic)) or _checksum([0, 0], wal[:24], order) != checksum:
        return 0
    committed, frame_size = _HEADER.size, _FRAME.size + page_size
    frames = range(_HEADER.size, len(wal) - frame_size + 1, frame_size)
    for start in frames:
        commits, frame_salts, *expected = _FRAME.unpack_from(wal, start)
        checksum = _checksum(checksum, wal[start : start + 8] + wal[start + _FRAME.size : start + frame_size], order)
        if (frame_salts, expected) != (salts, checksum):
            break
        if commits:
            committed = start + frame_size
    # Frames with other salts are left over from before a checkpoint.
    has_lost_frames = any(_FRAME.unpack_from(wal, start)[1] == salts for start in frames if start >= committed)
    return committed if has_lost_frames or (len(wal) - _HEADER.size) % frame_size else None


def _checksum(so_far: list[int], content: bytes, order: str) -> list[int]:
    first, second = so_far
    for one, other in struct.iter_unpack(f"{order}II", content):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return [first, second]
