"""An agent on a simulated bridge. The bridge speaks through os-ken, which so checks the agent's own encoding."""

import socket
import struct
from collections import defaultdict
from contextlib import suppress
from ipaddress import ip_address

import numpy as np
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from switch_models.agent.agent import Agent, Options
from switch_models.agent.management import Management
from switch_models.agent.messages import COPY_BYTES, PORT_MTU, RECORDS, Subject, decode, encode
from switch_models.agent.models import LiveClassifier
from switch_models.agent.port import Arrivals
from switch_models.cache.policies import POLICIES
from switch_models.flows.packets import parse_frames
from switch_models.flows.preclassifier import PRECLASSIFIERS
from switch_models.flows.records import SECOND, TCP, UDP, FlowKey
from switch_models.pipeline import Table
from switch_models.replies import PROTOCOL

MAC = bytes.fromhex("000000000002")


def key(number, proto=UDP):
    return FlowKey("10.0.0.1", "10.0.0.2", number, 80, proto)


def frame(flow, size=1000, mac=MAC):
    src, dst = ip_address(flow.src), ip_address(flow.dst)
    if src.version == 4:
        ip = b"\x08\x00" + struct.pack("!BxH4xBB2x", 0x45, size - 14, 64, flow.proto)
    else:
        ip = b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, size - 54, flow.proto, 64)
    transport = struct.pack("!HH8xB", flow.sport, flow.dport, 0x50)
    return (mac + bytes(6) + ip + src.packed + dst.packed + transport).ljust(size, b"\0")


def random_records(subject, count, chance):
    """Any that a message may hold."""
    records = np.frombuffer(chance.bytes(count * RECORDS[subject].itemsize), RECORDS[subject]).copy()
    names = records.dtype.names
    if "bytes" in names:
        records["bytes"] &= 2**62 - 1
    if "head" in names:
        records["head"]["start"] &= 2**63 - 1
        records["head"]["forward"]["at"] &= 2**31 - 1
    if "head" in names or "key" in names:
        rest = (records["head"] if "head" in names else records)["key"][:, 4]
        rest[:] = 6 << 40 | TCP << 32 | rest & 0xFFFFFFFF
    return records


class Bench:
    """Also the agent's port."""

    mtu = PORT_MTU

    def __init__(self, table_size=4, model="all", most_flows=2**10, insertions=1000):
        self.now = 1_700_000_000 * SECOND
        self.entries = {}  # For each flow: its cookie, its match, and its packets and bytes.
        self.reported = defaultdict(list)
        self.copies, self.messages, self.most_entries = [], [], 0
        self.socket, agents_end = socket.socketpair()
        self.socket.setblocking(False)
        self.classifier = LiveClassifier(PRECLASSIFIERS, str(model))
        options = Options(self.classifier, POLICIES.find("lru"), table_size, insertions, most_flows)
        self.agent = Agent(self, Management(agents_end), options)

    def receive(self):
        packets = parse_frames(self.copies, self.now)
        macs = np.array([copy[:6] for copy in self.copies], "V6")
        arrivals, self.copies, self.messages = Arrivals(packets, macs, self.messages), [], []
        return arrivals

    def send(self, message):
        subject, records, _ = decode(message)
        self.reported[subject] += list(records)

    def count_lost(self):
        return 0

    def order(self, heavy_rate=0, collect=False):
        self.messages += encode(Subject.ORDERS, np.array([(heavy_rate, collect)], RECORDS[Subject.ORDERS]), iter([0]))
        self.agent.take_copies(self.now)

    def carry(self, *flows, size=1000):
        """Packets that reach the bridge together. As Open vSwitch does, it credits a new entry with their copies."""
        for flow in flows:
            if flow in self.entries:
                self.entries[flow][2] += 1, size
            else:
                self.copies.append(frame(flow, size)[:COPY_BYTES])
        before = set(self.entries)
        self.agent.take_copies(self.now)
        self._serve()
        for flow in self.entries.keys() - before:
            copied = flows.count(flow) - (flows.count(flow) >= 5)  # The first is credited at once.
            self.entries[flow][2] += copied, copied * size

    def start(self, flow, size=1000):
        self.carry(*[flow] * 5, size=size)

    def wait(self, seconds):
        for _ in range(round(seconds * 10)):
            self.now += SECOND // 10
            self.agent.poll()
            self._serve()
            with suppress(BlockingIOError):
                while True:
                    self.agent.take_counters(self.now)
            if self.now // (SECOND // 10) % 2 == 0:
                self.agent.review(self.now)
            self._serve()

    def _serve(self):
        self.agent.management.flush()
        received = b""
        with suppress(BlockingIOError):
            received = self.socket.recv(2**20)
        while received:
            _, kind, length, xid = struct.unpack_from(ofp.OFP_HEADER_PACK_STR, received)
            message, received = received[:length], received[length:]
            if kind == ofp.OFPT_FLOW_MOD:
                self._change(parser.OFPFlowMod.parser(PROTOCOL, ofp.OFP_VERSION, kind, length, xid, message))
            elif kind == ofp.OFPT_MULTIPART_REQUEST:
                self._answer(xid, *struct.unpack_from(ofp.OFP_FLOW_STATS_REQUEST_0_PACK_STR, message, 16))

    def _change(self, change):
        assert change.table_id == Table.AGENT and not change.instructions
        if change.command == ofp.OFPFC_DELETE:
            for flow in self._having(change.cookie, change.cookie_mask):
                del self.entries[flow]
            return
        fields = dict(change.match.items())
        family = {0x0800: "ipv4", 0x86DD: "ipv6"}[fields["eth_type"]]
        transport = {TCP: "tcp", UDP: "udp"}[fields["ip_proto"]]
        ends = (fields[f"{layer}_{end}"] for layer in (family, transport) for end in ("src", "dst"))
        flow = FlowKey(*ends, fields["ip_proto"])
        assert flow not in self.entries
        self.entries[flow] = [change.cookie, fields, np.zeros(2, int)]
        self.most_entries = max(self.most_entries, len(self.entries))

    def _answer(self, xid, table, _port, _group, cookie, mask):
        """One entry in each part of the reply."""
        bodies = []
        for flow in self._having(cookie, mask):
            own_cookie, fields, counts = self.entries[flow]
            parser.OFPMatch(**fields).serialize(match := bytearray(), 0)
            fixed = 48 + len(match), table, 0, 0, 100, 0, 0, 0, own_cookie, *counts
            bodies.append(struct.pack(ofp.OFP_FLOW_STATS_0_PACK_STR, *fixed) + match)
        for index, body in enumerate(bodies or [b""], 1):
            header = ofp.OFP_VERSION, ofp.OFPT_MULTIPART_REPLY, 16 + len(body), xid, ofp.OFPMP_FLOW, index < len(bodies)
            self.socket.sendall(struct.pack("!BBHIHH4x", *header) + body)

    def _having(self, cookie, mask):
        return [flow for flow, entry in self.entries.items() if entry[0] & mask == cookie & mask]
