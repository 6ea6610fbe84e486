"""The `Channel` to a real switch: pairs os-ken's replies and errors with the requests that they answer."""

import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller_apps.fabric.channel import PortCounters, PortStatus
from switch_models.entries import Change, Counted
from switch_models.openflow import PROTOCOL, decode_entry, describe_error, encode_change, encode_packet_out, serialize
from switch_models.pipeline import COOKIE_MARK, COOKIE_MARK_MASK

_SECONDS_UNTIL_DEAD = 30


@dataclass
class _Request:
    done: Callable[[list[Any]], None]
    items: list[Any] = field(default_factory=list)


def port_status(port: Any) -> PortStatus:
    up = not (port.config & ofp.OFPPC_PORT_DOWN or port.state & ofp.OFPPS_LINK_DOWN)
    return PortStatus(port.port_no, port.name.decode(errors="replace"), port.hw_addr, up, port.curr_speed * 1000)


class Connection:
    def __init__(self, datapath: Any) -> None:
        self.datapath = datapath
        self._outbox: list[bytes] = []
        self._requests: dict[int, _Request] = {}
        self._errors: dict[int, str | None] = {}  # For each unconfirmed change.
        self._last_reply = time.monotonic()
        # Half the range away from the ids that os-ken hands to other apps on this connection.
        self._xid: int = datapath.xid ^ 2**31

    def apply(self, changes: Sequence[Change], done: Callable[[Mapping[Change, str]], None]) -> None:
        sent = {self._next_xid(): change for change in changes}
        self._outbox += (encode_change(change, xid) for xid, change in sent.items())
        self._errors.update(dict.fromkeys(sent))
        self._ask(
            parser.OFPBarrierRequest(PROTOCOL),
            lambda _: done({change: error for xid, change in sent.items() if (error := self._errors.pop(xid))}),
        )

    def read(self, done: Callable[[list[Counted]], None], foreign_rules: bool = False) -> None:
        found: list[Any] = []
        mask = 0 if foreign_rules else COOKIE_MARK_MASK
        self._ask(parser.OFPFlowStatsRequest(PROTOCOL, cookie=COOKIE_MARK & mask, cookie_mask=mask), found.extend)
        self._ask(parser.OFPGroupDescStatsRequest(PROTOCOL), found.extend)
        self._ask(parser.OFPMeterConfigStatsRequest(PROTOCOL), found.extend)
        self._ask(parser.OFPBarrierRequest(PROTOCOL), lambda _: done([decode_entry(item) for item in found]))

    def count(self, table: int, done: Callable[[Mapping[int, int]], None]) -> None:
        self._ask(
            parser.OFPFlowStatsRequest(PROTOCOL, table_id=table, cookie=COOKIE_MARK, cookie_mask=COOKIE_MARK_MASK),
            lambda rules: done({rule.cookie: rule.byte_count for rule in rules}),
        )

    def poll(self, done: Callable[[Mapping[int, PortCounters]], None]) -> None:
        self._ask(
            parser.OFPPortStatsRequest(PROTOCOL),
            lambda ports: done({port.port_no: PortCounters(port.rx_packets, port.tx_bytes) for port in ports}),
        )

    def describe(self, done: Callable[[str], None]) -> None:
        self._ask(
            parser.OFPDescStatsRequest(PROTOCOL),
            lambda items: done("".join(item.dp_desc.decode(errors="replace") for item in items)),
        )

    def emit(self, port: int, frame: bytes) -> None:
        self._outbox.append(encode_packet_out(port, frame))

    def on_reply(self, message: Any) -> None:
        self._last_reply = time.monotonic()
        if request := self._requests.get(message.xid):
            if isinstance(message, parser.OFPMultipartReply):
                request.items += message.body if isinstance(message.body, list) else [message.body]
                if message.flags & ofp.OFPMPF_REPLY_MORE:
                    return
            self._requests.pop(message.xid).done(request.items)

    def on_error(self, error: Any) -> None:
        if error.xid in self._errors:
            self._errors[error.xid] = describe_error(error)
        elif error.xid in self._requests:
            self._requests.pop(error.xid).done([])  # A switch without meters, say, holds none.

    def flush(self) -> None:
        """One write for all that is pending. It never blocks, so a stalled switch holds up no other."""
        queue = self.datapath.send_q
        if self._outbox and queue is not None and queue.qsize() < queue.maxsize // 2:
            self.datapath.send(b"".join(self._outbox))
            self._outbox.clear()

    @property
    def is_dead(self) -> bool:
        return time.monotonic() - self._last_reply > _SECONDS_UNTIL_DEAD

    def close(self) -> None:
        with suppress(OSError):
            self.datapath.socket.shutdown(socket.SHUT_RDWR)

    def _ask(self, message: Any, done: Callable[[list[Any]], None]) -> None:
        xid = self._next_xid()
        self._requests[xid] = _Request(done)
        self._outbox.append(serialize(message, xid))

    def _next_xid(self) -> int:
        self._xid = self._xid % (2**32 - 1) + 1
        return self._xid
