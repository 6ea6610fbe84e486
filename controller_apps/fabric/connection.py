"""The `Channel` to a real switch: pairs its replies and errors with the requests that they answer."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller_apps.fabric.channel import PortCounters, PortStatus
from switch_models import replies
from switch_models.entries import Change, Counted, Rule
from switch_models.openflow import encode_change, encode_packet_out, serialize
from switch_models.pipeline import COOKIE_MARK, COOKIE_MARK_MASK

_TICKS_UNTIL_DEAD = 200
_XIDS = range(2**31, 2**32)  # The launcher hands other apps the lower half.
_HEADER = struct.Struct("!xB2xI")
_MULTIPART = struct.Struct("!10xH4x")
_ANSWERS = ofp.OFPT_BARRIER_REPLY, ofp.OFPT_MULTIPART_REPLY, ofp.OFPT_ERROR
_CHANGES_WORTH_A_WRITE = 200


class _Request(NamedTuple):
    read: Callable[[bytes], Iterable[Any]]
    done: Callable[[list[Any]], None]
    items: list[Any]


def port_status(port: Any) -> PortStatus:
    up = not (port.config & ofp.OFPPC_PORT_DOWN or port.state & ofp.OFPPS_LINK_DOWN)
    return PortStatus(port.port_no, port.name.decode(errors="replace"), port.hw_addr, up, port.curr_speed * 1000)


class Connection:
    def __init__(self, datapath: Any, unflushed: set["Connection"]) -> None:
        """It puts itself into that set when it has something to send."""
        self.datapath, self._unflushed = datapath, unflushed
        self._outbox: list[bytes] = []
        self._requests: dict[int, _Request] = {}
        self._unconfirmed = range(0)  # The ids of the last changes. No more are sent until those are confirmed.
        self._errors: dict[int, str] = {}
        self._silent_ticks = 0
        self._xid = _XIDS.start

    def apply(self, changes: Sequence[Change], done: Callable[[Mapping[Change, str]], None]) -> None:
        xids = self._unconfirmed = self._take_xids(len(changes))
        self._outbox += map(encode_change, changes, xids)

        def confirmed(_: object) -> None:
            errors, self._errors = self._errors, {}
            done({changes[xids.index(xid)]: error for xid, error in errors.items() if xid in xids})

        self._ask(_question(parser.OFPBarrierRequest), list, confirmed)
        if len(changes) >= _CHANGES_WORTH_A_WRITE:
            self.flush()  # The switch can work on them while the next one's are encoded.

    def read(self, done: Callable[[list[Counted]], None], foreign_rules: bool = False) -> None:
        found: list[Counted] = []
        self._ask(_rules_question(ofp.OFPTT_ALL, foreign_rules), replies.read_rules, found.extend)
        self._ask(_question(parser.OFPGroupDescStatsRequest), replies.read_groups, found.extend)
        self._ask(_question(parser.OFPMeterConfigStatsRequest), replies.read_meters, found.extend)
        self._ask(_question(parser.OFPBarrierRequest), list, lambda _: done(found))

    def count(self, table: int, done: Callable[[Mapping[int, int]], None]) -> None:
        self._ask(
            _rules_question(table, foreign_rules=False),
            replies.read_rules,
            lambda found: done({rule.cookie: size for rule, _, size in found if isinstance(rule, Rule)}),
        )

    def poll(self, done: Callable[[Mapping[int, PortCounters]], None]) -> None:
        self._ask(
            _question(parser.OFPPortStatsRequest),
            replies.read_port_counters,
            lambda ports: done({number: PortCounters(received, sent) for number, received, sent in ports}),
        )

    def describe(self, done: Callable[[str], None]) -> None:
        self._ask(_question(parser.OFPDescStatsRequest), replies.read_description, lambda texts: done("".join(texts)))

    def emit(self, port: int, frame: bytes) -> None:
        self._outbox.append(encode_packet_out(port, frame))
        self._unflushed.add(self)

    def awaits(self, message: bytes) -> bool:
        kind, xid = _HEADER.unpack_from(message)
        return kind in _ANSWERS and (xid in self._requests or xid in self._unconfirmed)

    def on_answer(self, message: bytes) -> None:
        self._silent_ticks = 0
        kind, xid = _HEADER.unpack_from(message)
        if not (request := self._requests.get(xid)):
            if kind == ofp.OFPT_ERROR:
                self._errors[xid] = replies.read_error(message)
            return
        # An error ends a request with nothing: a switch without meters, say, holds none.
        if kind == ofp.OFPT_MULTIPART_REPLY:
            request.items.extend(request.read(message[_MULTIPART.size :]))
            if _MULTIPART.unpack_from(message)[0] & ofp.OFPMPF_REPLY_MORE:
                return
        self._requests.pop(xid).done(request.items)

    def flush(self) -> None:
        """One write for all that is pending. It never blocks, so a stalled switch holds up no other."""
        self._unflushed.discard(self)
        if self._outbox:
            self.datapath.send_at_once(b"".join(self._outbox))
            self._outbox.clear()

    def tick(self) -> None:
        """Ticks, and not the clock, so that a controller that was busy does not blame the switch."""
        self._silent_ticks += 1
        if self._silent_ticks > _TICKS_UNTIL_DEAD:
            self.datapath.hang_up()

    def _ask(self, question: bytes, read: Callable[[bytes], Iterable[Any]], done: Callable[[list[Any]], None]) -> None:
        (xid,) = self._take_xids(1)
        self._requests[xid] = _Request(read, done, [])
        self._outbox.append(question[:4] + xid.to_bytes(4) + question[8:])
        self._unflushed.add(self)

    def _take_xids(self, count: int) -> range:
        start = self._xid if self._xid + count in _XIDS else _XIDS.start
        self._xid = start + count
        return range(start, self._xid)


@cache
def _question(kind: Any) -> bytes:
    return serialize(kind(replies.PROTOCOL))


@cache
def _rules_question(table: int, foreign_rules: bool) -> bytes:
    mask = 0 if foreign_rules else COOKIE_MARK_MASK
    return serialize(
        parser.OFPFlowStatsRequest(replies.PROTOCOL, 0, table, cookie=COOKIE_MARK & mask, cookie_mask=mask)
    )
