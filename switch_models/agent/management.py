"""OpenFlow 1.3 on a bridge's management socket: the few fixed shapes that the agent's table needs.

os-ken would take 200 microseconds for each entry, and again for each of its counters.
"""

import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from switch_models.flows.records import TCP, Records
from switch_models.pipeline import AGENT_COOKIE_MARK, COOKIE_MARK_MASK, Kind, Table

COUNTER = np.dtype([("number", "<i8"), ("packets", "<i8"), ("bytes", "<i8")])
NUMBERS = 2**47  # An entry's cookie ends in a bit for IPv6, and its number.

_VERSION = 4
_HELLO, _ERROR, _ECHO_REQUEST, _ECHO_REPLY, _FLOW_MOD, _STATS_REQUEST, _STATS_REPLY = 0, 1, 2, 3, 14, 18, 19
_ADD, _DELETE = 0, 3
_FLOW_STATS, _MORE_FOLLOWS = 1, 1
_ANY = 0xFFFFFFFF
_COOKIE = AGENT_COOKIE_MARK | Kind.AGENT << 48
_PRIORITY = 100
_MOST_UNSENT_BYTES = 2**23

_HEADER = struct.Struct("!BBHI")
_CHANGE = struct.Struct("!QQBB4xH3I4x")  # Cookie and mask, table, command, priority, and three fields for "any".
_QUESTION = struct.Struct("!HH4xB3xII4xQQ")
_MATCH_ALL = struct.pack("!HH4x", 1, 4)
# Type and length, then a header and a value for the Ethernet type, the protocol, the addresses and the ports.
_MATCH_IPV4 = struct.Struct("!HH IH IB II II IH IH 5x")
_MATCH_IPV6 = struct.Struct("!HH IH IB Iqq Iqq IH IH 5x")


def _field(number: int, size: int) -> int:
    return 0x8000 << 16 | number << 9 | size


_ETH_TYPE, _IP_PROTO = _field(5, 2), _field(10, 1)
_IPV4_SRC, _IPV4_DST, _IPV6_SRC, _IPV6_DST = _field(11, 4), _field(12, 4), _field(26, 16), _field(27, 16)
_TCP_PORTS, _UDP_PORTS = (_field(13, 2), _field(14, 2)), (_field(15, 2), _field(16, 2))

# An entry in a reply, by the bit for IPv6. Each family is asked for by itself, so that all are of one length.
_REPLIES = [
    np.dtype(
        {"names": COUNTER.names or (), "formats": [">i8"] * 3, "offsets": [24, 32, 40], "itemsize": 48 + match.size}
    )
    for match in (_MATCH_IPV4, _MATCH_IPV6)
]


class Management:
    """Nothing blocks. It starts by deleting the entries of any agent before it."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.socket.setblocking(False)
        self.refusals = 0
        self._unsent, self._unread = bytearray(), bytearray()
        self._counters: list[Records] = []
        self._send(_HELLO, b"")
        self.clear()
        self.flush()  # Open vSwitch hangs up at its clock's next second on a connection that has not said hello.

    def add(self, number: int, key: Sequence[int]) -> None:
        """An entry has no actions: it counts, and keeps the flow's packets from the rule that copies."""
        *addresses, rest = key
        proto = rest >> 32 & 0xFF
        sport, dport = _TCP_PORTS if proto == TCP else _UDP_PORTS
        ports = sport, rest >> 16 & 0xFFFF, dport, rest & 0xFFFF
        if rest >> 40 == 4:
            ends = [_IPV4_SRC, addresses[1], _IPV4_DST, addresses[3]]
            match = _MATCH_IPV4.pack(1, 43, _ETH_TYPE, 0x0800, _IP_PROTO, proto, *ends, *ports)
        else:
            ends = [_IPV6_SRC, *addresses[:2], _IPV6_DST, *addresses[2:]]
            match = _MATCH_IPV6.pack(1, 67, _ETH_TYPE, 0x86DD, _IP_PROTO, proto, *ends, *ports)
        self._change(_ADD, _cookie(number, key), 0, match)

    def delete(self, number: int, key: Sequence[int]) -> None:
        """By its whole cookie, so that no other owner's rule can be hit."""
        self._change(_DELETE, _cookie(number, key), 2**64 - 1, _MATCH_ALL)

    def clear(self) -> None:
        self._change(_DELETE, AGENT_COOKIE_MARK, COOKIE_MARK_MASK, _MATCH_ALL)

    def ask_for_counters(self) -> None:
        for is_ipv6 in (0, 1):
            cookies = _COOKIE | is_ipv6 * NUMBERS, 2**64 - NUMBERS
            question = _QUESTION.pack(_FLOW_STATS, 0, Table.AGENT, _ANY, _ANY, *cookies)
            self._send(_STATS_REQUEST, question + _MATCH_ALL, xid=is_ipv6)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def flush(self) -> None:
        if self._unsent:
            with suppress(BlockingIOError):
                del self._unsent[: self.socket.send(self._unsent)]
        if len(self._unsent) > _MOST_UNSENT_BYTES:
            raise ConnectionError("it takes no more changes")

    def receive(self) -> Records | None:
        """Takes in what the switch has sent, and returns the `COUNTER`s once they are complete."""
        if not (received := self.socket.recv(2**18)):
            raise ConnectionError("it closed its management socket")
        self._unread += received
        counters = None
        while len(self._unread) >= _HEADER.size:
            version, kind, length, xid = _HEADER.unpack_from(self._unread)
            if version < _VERSION or length < _HEADER.size:
                raise ConnectionError("it does not speak OpenFlow 1.3")
            if len(self._unread) < length:
                break
            body = bytes(self._unread[_HEADER.size : length])
            del self._unread[:length]
            if kind == _ECHO_REQUEST:
                self._send(_ECHO_REPLY, body, xid)
            elif kind == _ERROR:
                self.refusals += 1
            elif kind == _STATS_REPLY:
                self._take_counters(body[8:], _REPLIES[xid])
                if xid and not body[3] & _MORE_FOLLOWS:
                    counters, self._counters = np.concatenate(self._counters), []
                    counters["number"] &= NUMBERS - 1
        return counters

    def _take_counters(self, entries: bytes, shape: np.dtype[np.void]) -> None:
        if len(entries) % shape.itemsize:
            raise ConnectionError("something else has changed the agent's entries")
        self._counters.append(np.frombuffer(entries, shape).astype(COUNTER))

    def _change(self, command: int, cookie: int, mask: int, match: bytes) -> None:
        self._send(_FLOW_MOD, _CHANGE.pack(cookie, mask, Table.AGENT, command, _PRIORITY, _ANY, _ANY, _ANY) + match)

    def _send(self, kind: int, body: bytes, xid: int = 0) -> None:
        self._unsent += _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), xid) + body


def _cookie(number: int, key: Sequence[int]) -> int:
    return _COOKIE | (key[4] >> 40 == 6) * NUMBERS | number
