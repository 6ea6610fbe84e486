"""Every switch's connection on one thread, behind os-ken's `Datapath`.

os-ken would run two threads for each switch, and read one message at a time.
"""

import asyncio
import logging
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from os_ken.cfg import CONF
from os_ken.controller import ofp_event
from os_ken.controller.controller import Datapath
from os_ken.controller.handler import DEAD_DISPATCHER
from os_ken.ofproto import ofproto_parser
from os_ken.ofproto.ofproto_common import OFP_HEADER_SIZE
from os_ken.ofproto.ofproto_v1_3 import OFPT_PACKET_IN

log = logging.getLogger("ryu-manager")


class Switchboard:
    """Takes bytes from any thread, and wakes its own only once for all that come together."""

    def __init__(self) -> None:
        self.loop, self.thread = asyncio.get_running_loop(), threading.current_thread()
        self._unsent: deque[tuple[asyncio.Transport, bytes]] = deque()
        self._is_woken = False

    def write(self, transport: asyncio.Transport, data: bytes) -> None:
        self._unsent.append((transport, data))
        if not self._is_woken:
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._write_all)

    def _write_all(self) -> None:
        self._is_woken = False
        for _ in range(len(self._unsent)):
            transport, data = self._unsent.popleft()
            if not transport.is_closing():
                transport.write(data)


def _claim_nothing(message: bytes) -> bool:
    return False


class Line(Datapath, asyncio.Protocol):
    """One switch. `claim` sees each message first, on the switchboard's thread, and may keep it from the apps."""

    xid: int

    def __init__(self, switchboard: Switchboard, connection: socket.socket, address: tuple[str, int]) -> None:
        self._switchboard, self._connection, self.address = switchboard, connection, address
        self.claim: Callable[[bytes], bool] = _claim_nothing
        self.ended: asyncio.Future[None] = switchboard.loop.create_future()
        self._unread = b""
        self._has_room = threading.Event()
        self._has_room.set()

    def send(self, buf: bytes, close_socket: bool = False) -> bool:
        """As in Ryu, an app waits for a switch that is behind, and one that stays behind is dropped."""
        if threading.current_thread() is not self._switchboard.thread and not self._has_room.wait(CONF.socket_timeout):
            self.hang_up()
        self.send_at_once(bytes(buf))
        if close_socket:
            self._close_write()
        return not self._transport.is_closing()

    def send_at_once(self, data: bytes) -> None:
        self._switchboard.write(self._transport, data)

    def hang_up(self) -> None:
        self._switchboard.loop.call_soon_threadsafe(self._transport.abort)

    def set_xid(self, msg: Any) -> int:
        """The upper half is the fabric's."""
        self.xid = (self.xid + 1) % 2**31
        msg.set_xid(self.xid)
        return self.xid

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        super().__init__(self._connection, self.address)
        self._connection.setblocking(False)
        self.xid = 0  # Mininet tries the port with telnet, and crashes on a hello that is not valid UTF-8.
        self.send_msg(self.ofproto_parser.OFPHello(self))
        if self.max_unreplied_echo_requests:
            self._send_echo()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_active, self.claim = False, _claim_nothing
        self._has_room.set()
        self.set_state(DEAD_DISPATCHER)
        self.ended.set_result(None)

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def data_received(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        try:
            while len(data) - start >= OFP_HEADER_SIZE:
                end = start + max(data[start + 2] << 8 | data[start + 3], OFP_HEADER_SIZE)
                if end > len(data):
                    break
                if not self.claim(message := data[start:end]):
                    self._dispatch(message)
                start = end
        except Exception as error:
            log.error("dropping the switch at %s: %r", self.address[0], error)
            self._transport.abort()
        self._unread = data[start:]

    def _dispatch(self, message: bytes) -> None:
        handler_app = self.ofp_brick
        if message[1] == OFPT_PACKET_IN and not handler_app.observers.get(ofp_event.EventOFPPacketIn):
            return
        if parsed := ofproto_parser.msg(self, *ofproto_parser.header(message), bytearray(message)):
            event, state = ofp_event.ofp_msg_to_ev(parsed), self.state
            handler_app.send_event_to_observers(event, state)
            for handler in list(handler_app.get_handlers(event, state)):
                handler(event)

    def _send_echo(self) -> None:
        if len(self.unreplied_echo_requests) > self.max_unreplied_echo_requests:
            self.hang_up()
        elif self.is_active:
            echo = self.ofproto_parser.OFPEchoRequest(self)
            self.unreplied_echo_requests.append(self.set_xid(echo))
            self.send_msg(echo)
            self._switchboard.loop.call_later(self.echo_request_interval, self._send_echo)

    def _close_write(self) -> None:
        self._switchboard.loop.call_soon_threadsafe(self._transport.close)
