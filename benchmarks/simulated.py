"""Switches that exist only at the OpenFlow socket, so that one process can stand for a thousand.

They keep what they are sent and report it back, pass probes over their links, and have each host speak once.
They forward nothing: `path` reads their tables to tell where a packet would go.
"""

import resource
import selectors
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from os_ken.ofproto import ofproto_v1_3 as ofp

from controller_apps.fabric.probes import ProbeKind
from switch_models import replies
from switch_models.datapath import Datapath
from switch_models.pipeline import Table
from topologies.model import Topology, default_address

End = tuple["Switch", int]

_HEADER = struct.Struct("!BBHI")
_PING, _PONG = (bytes.fromhex(kind.replace(":", "")) for kind in (ProbeKind.PING, ProbeKind.PONG))
_PROBE_RULE = bytes([Table.PORT]) + (400).to_bytes(2)


class Switch:
    def __init__(self, network: "Network", dpid: int, name: str) -> None:
        self.network, self.dpid, self.name = network, dpid, name
        self.peers: dict[int, End] = {}
        self.hosts: dict[int, int] = {}  # The number of the host on each port.
        self.down: set[int] = set()
        self.rules: dict[bytes, bytes] = {}  # The messages that added them, as in the next two.
        self.groups: dict[bytes, bytes] = {}
        self.meters: dict[bytes, bytes] = {}
        self.table_sizes = Counter[int]()
        self.hears_probes = False
        self.socket: socket.socket | None = None
        self.unread, self.unsent = b"", bytearray()

    @property
    def ports(self) -> range:
        return range(1, len(self.peers) + len(self.hosts) + 1)

    def send(self, kind: int, body: bytes = b"", xid: int = 0) -> None:
        self.unsent += _HEADER.pack(ofp.OFP_VERSION, kind, _HEADER.size + len(body), xid) + body
        self.network.talking.add(self)

    def receive(self, data: bytes) -> None:
        data, start, changes = self.unread + data, 0, 0
        while len(data) - start >= _HEADER.size:
            _, kind, length, xid = _HEADER.unpack_from(data, start)
            if start + length > len(data):
                break
            message, start = data[start : start + length], start + length
            changes += kind in (ofp.OFPT_FLOW_MOD, ofp.OFPT_GROUP_MOD, ofp.OFPT_METER_MOD)
            if kind == ofp.OFPT_FLOW_MOD:
                self._change_rule(message)
            else:
                self._answer(kind, xid, message)
        self.unread = data[start:]
        if changes:
            self.network.changes += changes
            self.network.last_change = time.monotonic()

    def describe_port(self, number: int) -> bytes:
        name = self.name if number == ofp.OFPP_LOCAL else f"{self.name}-eth{number}"
        mac, state = struct.pack("!HHH", 0x0200, self.dpid, number & 0xFFFF), int(number in self.down)
        return struct.pack(ofp.OFP_PORT_PACK_STR, number, mac, name.encode(), 0, state, 0, 0, 0, 0, 10**7, 0)

    def datapath(self) -> Datapath:
        found = [*replies.read_rules(b"".join(self.rule_stats())), *replies.read_groups(b"".join(self.group_stats()))]
        return Datapath([counted.entry for counted in found], lambda number: number not in self.down)

    def _change_rule(self, message: bytes) -> None:
        table, size = message[24], len(self.rules)
        key = message[24:25] + message[30:32] + message[48 : 48 + (message[50] << 8 | message[51])]
        if message[25] == ofp.OFPFC_ADD:
            self.rules[key] = message
        else:
            self.rules.pop(key, None)
        self.table_sizes[table] += len(self.rules) - size
        if table == Table.PORT:
            self.hears_probes |= key.startswith(_PROBE_RULE)
        elif table == Table.REPORT and (host := self.hosts.get(port := int.from_bytes(key[-4:]))):
            self._report(port, table, _arp_frame(host))

    def _answer(self, kind: int, xid: int, message: bytes) -> None:
        if kind == ofp.OFPT_PACKET_OUT:
            self._emit(int.from_bytes(message[28:32]), message[40:])
        elif kind == ofp.OFPT_BARRIER_REQUEST:
            self.send(ofp.OFPT_BARRIER_REPLY, xid=xid)
        elif kind == ofp.OFPT_MULTIPART_REQUEST:
            self._list(int.from_bytes(message[8:10]), xid)
        elif kind in (ofp.OFPT_GROUP_MOD, ofp.OFPT_METER_MOD):
            entries = self.groups if kind == ofp.OFPT_GROUP_MOD else self.meters
            entries[message[12:16]] = message
            if message[9] == ofp.OFPGC_DELETE:
                del entries[message[12:16]]
        elif kind == ofp.OFPT_FEATURES_REQUEST:
            self.send(ofp.OFPT_FEATURES_REPLY, struct.pack("!QIB11x", self.dpid, 0, 254), xid)

    def _emit(self, port: int, frame: bytes) -> None:
        if port in self.peers and port not in self.down and (peer := self.peers[port])[0].hears_probes:
            if frame.startswith(_PING):
                self._report(port, Table.PORT, _PONG + frame[6:])
            else:
                peer[0]._report(peer[1], Table.PORT, frame)

    def _report(self, port: int, table: int, frame: bytes) -> None:
        fields = ofp.OFP_NO_BUFFER, len(frame), ofp.OFPR_ACTION, table, ofp.OFPMT_OXM, 12, ofp.OXM_OF_IN_PORT, port
        if self.socket:
            self.send(ofp.OFPT_PACKET_IN, struct.pack("!IHBB8xHHII6x", *fields) + frame)

    def _list(self, subject: int, xid: int) -> None:
        items: Iterable[bytes] = ()
        if subject == ofp.OFPMP_PORT_STATS:
            items = [struct.pack("!I108x", number) for number in self.ports]
        elif subject == ofp.OFPMP_DESC:
            items = [bytes(ofp.OFP_DESC_SIZE)]
        elif subject == ofp.OFPMP_FLOW:
            items = self.rule_stats()
        elif subject == ofp.OFPMP_GROUP_DESC:
            items = self.group_stats()
        elif subject == ofp.OFPMP_METER_CONFIG:
            items = self.meter_stats()
        elif subject == ofp.OFPMP_PORT_DESC:
            items = map(self.describe_port, [*self.ports, ofp.OFPP_LOCAL])
        body = bytearray()
        for item in items:
            if len(body) + len(item) > 65_000:
                self.send(ofp.OFPT_MULTIPART_REPLY, struct.pack("!HH4x", subject, ofp.OFPMPF_REPLY_MORE) + body, xid)
                body.clear()
            body += item
        self.send(ofp.OFPT_MULTIPART_REPLY, struct.pack("!H6x", subject) + body, xid)

    def rule_stats(self) -> list[bytes]:
        head = struct.Struct("!2sB9x2s10x8s16x")
        return [head.pack(m[2:4], m[24], m[30:32], m[8:16]) + m[48:] for m in self.rules.values()]

    def group_stats(self) -> list[bytes]:
        return [(len(message) - 8).to_bytes(2) + message[10:] for message in self.groups.values()]

    def meter_stats(self) -> list[bytes]:
        return [(len(message) - 8).to_bytes(2) + message[10:] for message in self.meters.values()]


class Network:
    def __init__(self, topology: Topology) -> None:
        self.switches = {name: Switch(self, dpid, name) for name, dpid in topology.dpids.items()}
        self.hosts: list[End] = []
        self.links: list[tuple[End, End]] = []
        for number, host in enumerate(topology.attached_hosts.values(), 1):
            switch = self.switches[host.switch]
            self.hosts.append((switch, len(switch.ports) + 1))
            switch.hosts[len(switch.ports) + 1] = number
        for link in topology.links:
            one, other = ((self.switches[name], len(self.switches[name].ports) + 1) for name in link.ends)
            one[0].peers[one[1]], other[0].peers[other[1]] = other, one
            self.links.append((one, other))
        self.talking: set[Switch] = set()
        self.changes, self.last_change = 0, 0.0
        self._selector = selectors.DefaultSelector()
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**16), most_files))

    def dial(self, port: int) -> None:
        self.close()
        for switch in self.switches.values():
            switch.socket = socket.create_connection(("127.0.0.1", port))
            switch.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            switch.socket.setblocking(False)
            self._selector.register(switch.socket, selectors.EVENT_READ, switch)
            switch.send(ofp.OFPT_HELLO)

    def close(self) -> None:
        self.talking.clear()
        for switch in self.switches.values():
            if switch.socket:
                self._selector.unregister(switch.socket)
                switch.socket.close()
            switch.socket, switch.unread, switch.unsent = None, b"", bytearray()

    def set_link(self, link: tuple[End, End], up: bool) -> None:
        for switch, number in link:
            (switch.down.discard if up else switch.down.add)(number)
            switch.send(ofp.OFPT_PORT_STATUS, struct.pack("!B7x", ofp.OFPPR_MODIFY) + switch.describe_port(number))

    def run_until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline, next_look = time.monotonic() + seconds, 0.0
        while (now := time.monotonic()) < deadline:
            for switch in list(self.talking):
                with suppress(BlockingIOError):
                    del switch.unsent[: switch.socket.send(switch.unsent)]
                if not switch.unsent:
                    self.talking.remove(switch)
            if now >= next_look:
                next_look = now + 0.05
                if condition():
                    return True
            for key, _ in self._selector.select(0.001 if self.talking else 0.02):
                if not (data := key.fileobj.recv(2**18)):
                    raise ConnectionError(f"the controller hung up on {key.data.name}")
                key.data.receive(data)
        return False

    def is_quiet(self, seconds: float) -> bool:
        return time.monotonic() - self.last_change > seconds

    def knows_everyone(self) -> bool:
        """Whether each switch has a route to each that has hosts, and each of those a rule for every host."""
        edges = [switch for switch in self.switches.values() if switch.hosts]
        has_routes = all(switch.table_sizes[Table.ROUTE] == len(edges) for switch in self.switches.values())
        return has_routes and all(switch.table_sizes[Table.DESTINATION] >= len(self.hosts) + 3 for switch in edges)

    def path(self, source: End, destination: End) -> list[str] | None:
        """The switches on a packet's way, or None if it does not arrive."""
        macs = (switch.hosts[port].to_bytes(6).hex(":") for switch, port in (source, destination))
        packet = dict(zip(("eth_src", "eth_dst"), macs, strict=True)) | {"eth_type": 0x88B7}
        (switch, port), visited = source, []
        while len(visited) < len(self.switches):
            visited.append(switch.name)
            if len(outputs := switch.datapath().process(port, packet).outputs) != 1:
                return None
            ((port, packet),) = outputs
            if port not in switch.peers or port in switch.down:
                return visited if (switch, port) == destination else None
            switch, port = switch.peers[port]
        return None


def _arp_frame(host: int) -> bytes:
    mac, address = host.to_bytes(6), default_address(host).packed
    return b"\xff" * 6 + mac + bytes.fromhex("08060001080006040001") + mac + address + bytes(10)
