"""The fabric as a Ryu app: hands OpenFlow events, the passing of time and other threads' calls to `Fabric`."""

import asyncio
import struct
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import DEAD_DISPATCHER, HANDSHAKE_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from os_ken.lib import hub
from os_ken.ofproto import ofproto_v1_3 as ofp

from controller_apps.fabric.calls import Call, Errand
from controller_apps.fabric.connection import Connection, port_status
from controller_apps.fabric.fabric import TICK_SECONDS, Fabric
from controller_apps.fabric.filters import Filter, Filters
from controller_apps.fabric.network import PortId
from flowhelm.core.config import Config
from flowhelm.core.errors import RefusedError
from flowhelm.core.settings import make_private_dir
from flowhelm.core.store import Store
from switch_models.replies import read_packet_in
from topologies.catalogue import load_topology

if TYPE_CHECKING:
    from fastapi import APIRouter

_MOST_UNREAD = 50_000  # Past this, packets from switches are dropped. Answers are bounded by what was asked.


class FabricApp(OSKenApp):
    OFP_VERSIONS: ClassVar = [ofp.OFP_VERSION]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.name = "fabric"
        self.config = Config(Path(self.CONF.config) if self.CONF.config else None, self.CONF.set)
        topology = load_topology(self.CONF.topology) if self.CONF.topology else None
        self.fabric = Fabric(Store(make_private_dir(Path(self.CONF.state_dir)) / "state.db"), topology)
        self._filters = Filters(self.fabric)
        self._connections: dict[int, Connection] = {}
        self._unflushed: set[Connection] = set()
        self._unread: deque[tuple[Connection, bytes]] = deque()
        self._is_woken = False
        self.call = Call(partial(self._send_event, state=None))
        self.register_handler(Errand, self._on_errand)

    def start(self) -> None:
        super().start()
        hub.spawn(self._keep_time)

    def close(self) -> None:
        self.fabric.store.checkpoint()

    def declare(self, name: str, filters: Iterable[Filter]) -> None:
        """For a user's app, from any thread: replaces the filters that it last declared under this name."""
        self.call.later(partial(self._filters.replace, name, list(filters)))

    def reload(self) -> None:
        """Reads the config again, on the caller's thread. If it is bad, that raises, and the old one stays."""
        if not self.config.path:
            raise RefusedError("the controller was started with no --config")
        sections = self.config.reread()
        self.call(lambda: self.config.adopt(sections))
        self.logger.info("reloaded the config")

    def routes(self) -> "APIRouter":
        from controller_apps.fabric.routes import build_router

        router = build_router(self.fabric, self.call)
        router.add_api_route("/config/reload", self.reload, methods=["POST"], tags=["config"])
        return router

    @set_ev_cls(ofp_event.EventOFPHello, HANDSHAKE_DISPATCHER)
    def _on_hello(self, event: Any) -> None:
        if event.msg.version < ofp.OFP_VERSION:
            self.logger.error(
                "the switch at %s speaks only OpenFlow 1.%d, and the fabric needs 1.3: "
                "run `ovs-vsctl set bridge BRIDGE protocols=OpenFlow13`",
                event.msg.datapath.address[0],
                event.msg.version - 1,
            )

    @set_ev_cls(ofp_event.EventOFPStateChange, [MAIN_DISPATCHER, DEAD_DISPATCHER])
    def _on_state_change(self, event: Any) -> None:
        datapath = event.datapath
        if event.state == MAIN_DISPATCHER:
            if old := self._connections.get(datapath.id):
                self.logger.warning("dpid %016x connected again; closing its old connection", datapath.id)
                old.datapath.hang_up()
            connection = self._connections[datapath.id] = Connection(datapath, self._unflushed)
            datapath.claim = partial(self._claim, connection)
            ports = {port.port_no: port_status(port) for port in list(datapath.ports.values())}
            name = ports[ofp.OFPP_LOCAL].name if ofp.OFPP_LOCAL in ports else f"{datapath.id:016x}"
            physical = [port for port in ports.values() if port.number <= ofp.OFPP_MAX]
            self.fabric.switch_connected(datapath.id, name, physical, connection)
        elif self._current(datapath):
            del self._connections[datapath.id]
            self.fabric.switch_lost(datapath.id)
        self._settle_if_idle()

    @set_ev_cls(ofp_event.EventOFPPortStatus, MAIN_DISPATCHER)
    def _on_port_status(self, event: Any) -> None:
        message, dpid = event.msg, event.msg.datapath.id
        if self._current(message.datapath) and message.desc.port_no <= ofp.OFPP_MAX:
            if message.reason == ofp.OFPPR_DELETE:
                self.fabric.port_removed(PortId(dpid, message.desc.port_no))
            else:
                self.fabric.port_changed(dpid, port_status(message.desc))
        self._settle_if_idle()

    def _claim(self, connection: Connection, message: bytes) -> bool:
        """On the switchboard's thread. Other apps see packet-ins too."""
        is_answer = connection.awaits(message)
        if is_answer or (message[1] == ofp.OFPT_PACKET_IN and len(self._unread) < _MOST_UNREAD):
            self._unread.append((connection, message))
            if not self._is_woken:
                self._is_woken = True
                asyncio.get_running_loop().call_soon(self.call.later, self._read)
        return is_answer

    def _read(self) -> None:
        self._is_woken = False
        for _ in range(len(self._unread)):
            connection, message = self._unread.popleft()
            dpid = connection.datapath.id
            if self._connections.get(dpid) is not connection:
                continue
            try:
                if message[1] == ofp.OFPT_PACKET_IN:
                    port, table, frame = read_packet_in(message)
                    self.fabric.packet_in(PortId(dpid, port), table, frame)
                else:
                    connection.on_answer(message)
            except struct.error as error:
                self.logger.error("dropping switch %016x, which sent a malformed message: %s", dpid, error)
                connection.datapath.hang_up()
            except Exception:
                self.logger.exception("failed on a message from switch %016x", dpid)

    def _on_errand(self, errand: Errand) -> None:
        errand.run()
        self._settle()

    def _keep_time(self) -> None:
        while self.is_active:
            time.sleep(TICK_SECONDS)
            try:
                self.call(self._tick)
            except Exception:
                self.logger.exception("the fabric's timer failed")

    def _tick(self) -> None:
        self._read()  # So that nothing that has been answered is taken for silence.
        for connection in self._connections.values():
            connection.tick()
        self.fabric.tick()

    def _current(self, datapath: Any) -> Connection | None:
        """None for a connection that a newer one from the same switch has replaced."""
        connection = self._connections.get(datapath.id)
        return connection if connection and connection.datapath is datapath else None

    def _settle_if_idle(self) -> None:
        """A burst of events is acted on once. Under a steady stream, the next tick does it."""
        if self.events.empty():
            self._settle()

    def _settle(self) -> None:
        self.fabric.settle()
        while self._unflushed:
            self._unflushed.pop().flush()
