"""The controller's logic on a simulated network, whose switches run the model of the tables."""

from collections import deque
from functools import partial
from ipaddress import IPv4Address

from controller_apps.fabric.channel import PortCounters, PortStatus
from controller_apps.fabric.fabric import TICK_SECONDS, Fabric
from controller_apps.fabric.network import PortId
from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.slices import Slices
from flowhelm.core.store import Store
from switch_models.datapath import Datapath
from switch_models.entries import CONTROLLER, Counted, Rule, groups_used_by
from switch_models.pipeline import is_ours
from switch_models.queues import describe_queues
from topologies.model import default_address

BROADCAST = "ff:ff:ff:ff:ff:ff"


def mac(number):
    return number.to_bytes(6).hex(":")


def arp_frame(number):
    sender = number.to_bytes(6)
    return (
        b"\xff" * 6
        + sender
        + bytes.fromhex("08060001080006040001")
        + sender
        + default_address(number).packed
        + bytes(10)
    )


class FakeSwitch:
    """Also the `Channel` to itself. It answers in order, when the world gets to it."""

    def __init__(self, world, dpid):
        self.world, self.dpid = world, dpid
        self.entries, self.ports, self.received = {}, {}, {}
        self.changes = []
        self.matched_bytes = {}  # By cookie.
        self.inbox = deque()
        self.refuses = lambda entry: None
        self.connected = self.stalled = False
        self._datapath = None

    def process(self, in_port, packet):
        self._datapath = self._datapath or Datapath(
            self.entries.values(), lambda n: n in self.ports and self.ports[n].up
        )
        return self._datapath.process(in_port, packet)

    def edit(self, key, entry):
        self._datapath = None
        if entry is None:
            self.entries.pop(key, None)
            if key[0] == "group":  # OpenFlow deletes the rules that use it.
                users = [
                    rule for rule in self.entries.values() if isinstance(rule, Rule) and key in groups_used_by(rule)
                ]
                for rule in users:
                    del self.entries[rule.key]
        else:
            self.entries[key] = entry

    def apply(self, changes, done):
        def work():
            errors = {change: error for change in changes if change.new and (error := self.refuses(change.new))}
            for change in changes:
                self.changes.append(change)
                if change not in errors:
                    self.edit((change.new or change.old).key, change.new)
            self.world.after_each_change()
            done(errors)

        self.inbox.append(work)

    def read(self, done, foreign_rules=False):
        def is_asked(entry):
            return foreign_rules or not isinstance(entry, Rule) or is_ours(entry)

        self.inbox.append(lambda: done([Counted(entry) for entry in self.entries.values() if is_asked(entry)]))

    def count(self, table, done):
        def work():
            rules = [entry for entry in self.entries.values() if isinstance(entry, Rule) and entry.table == table]
            done({rule.cookie: self.matched_bytes.get(rule.cookie, 0) for rule in rules})

        self.inbox.append(work)

    def poll(self, done):
        self.inbox.append(lambda: done({n: PortCounters(self.received.get(n, 0), 0) for n in self.ports}))

    def describe(self, done):
        rates = dict.fromkeys(self.ports, self.world.capacity) if self.world.capacity else {}
        self.inbox.append(lambda: done(describe_queues(rates)))

    def emit(self, port, frame):
        self.inbox.append(lambda: self.world.transmit(PortId(self.dpid, port), frame))


class World:
    """Switches are numbered from 1. Host N starts on port 1 of switch N."""

    def __init__(self, edges, size=None, capacity=None, upfs=False, topology=None, start=True):
        self.now = 1000.0
        self.capacity, self.topology = capacity, topology
        self.store = Store(":memory:")
        self.after_each_change = lambda: None
        self.switches = {n: FakeSwitch(self, n) for n in range(1, 1 + (size or max(map(max, edges))))}
        self.wires, self.silent, self.taps = {}, set(), {}
        self.hosts = {n: self.add_port(n) for n in self.switches}
        self.cables = [self.add_cable(a, b) for a, b in edges]
        self.upfs = {n: self.add_port(n, f"s{n}-upf") for n in self.switches} if upfs else {}
        self.wires |= {port: port for port in self.upfs.values()}
        self.start_controller(connect=start)
        if start:
            self.run(1)
            for number in self.hosts:
                self.speak(number)

    def start_controller(self, connect=True, keep_state=True):
        if not keep_state:
            self.store = Store(":memory:")
        self.fabric = Fabric(self.store, self.topology, clock=lambda: self.now)
        self.slices = Slices(self.fabric, clock=lambda: self.now)
        for switch in self.switches.values():
            switch.connected = False
            switch.inbox.clear()
        self.fabric.settle()
        for dpid in self.switches if connect else ():
            self.connect(dpid)

    def connect(self, dpid):
        switch = self.switches[dpid]
        switch.connected = True
        switch.inbox.clear()
        self.fabric.switch_connected(dpid, f"s{dpid}", switch.ports.values(), switch)

    def disconnect(self, dpid):
        self.switches[dpid].connected = False
        self.switches[dpid].inbox.clear()
        self.fabric.switch_lost(dpid)

    def add_switch(self, dpid):
        self.switches[dpid] = FakeSwitch(self, dpid)
        return dpid

    def add_port(self, dpid, name=None, number=None):
        number = number or max(self.switches[dpid].ports, default=0) + 1
        self._report(
            dpid, PortStatus(number, name or f"s{dpid}-eth{number}", mac(2**41 + dpid * 1000 + number), True, 10**10)
        )
        return PortId(dpid, number)

    def add_cable(self, a, b):
        one, other = self.add_port(a), self.add_port(b)
        self.wires |= {one: other, other: one}
        return one, other

    def set_up(self, ends, up):
        for dpid, number in ends:
            self._report(dpid, self.switches[dpid].ports[number]._replace(up=up))

    def is_up(self, port):
        return self.switches[port.dpid].ports[port.number].up

    def pump(self):
        """Lets the switches answer, one message each in turn, until nothing is left to do."""
        self.fabric.settle()
        while busy := [switch for switch in self.switches.values() if switch.inbox and not switch.stalled]:
            for switch in busy:
                switch.inbox.popleft()()
            self.fabric.settle()

    def run(self, seconds):
        self.pump()
        for _ in range(round(seconds / TICK_SECONDS)):
            self.now += TICK_SECONDS
            self.fabric.tick()
            self.pump()

    def speak(self, number):
        self.arrive(self.hosts[number], arp_frame(number))
        self.pump()

    def transmit(self, port, frame):
        self.taps[port] = frame
        if port in self.wires and port not in self.silent and self.is_up(port):
            self.arrive(self.wires[port], frame)

    def arrive(self, port, frame):
        """A real frame. Probes go on their way; of anything else, only the report to the controller matters."""
        switch = self.switches[port.dpid]
        switch.received[port.number] = switch.received.get(port.number, 0) + 1
        header = {
            "eth_dst": frame[:6].hex(":"),
            "eth_src": frame[6:12].hex(":"),
            "eth_type": int.from_bytes(frame[12:14]),
        }
        outcome = switch.process(port.number, header)
        for number, packet in outcome.outputs:
            if number == CONTROLLER and switch.connected:
                switch.inbox.append(partial(self.fabric.packet_in, port, outcome.rules[-1].table, frame))
            elif number == port.number:
                self.transmit(port, bytes.fromhex(packet["eth_dst"].replace(":", "")) + frame[6:])

    def send(self, source, destination=None, port=5000, as_host=None):
        """Where a UDP packet, or a broadcast, comes out, and the ports that it was sent from on its way."""
        packet = {
            "eth_src": mac(as_host or source),
            "eth_dst": mac(destination) if destination else BROADCAST,
            "eth_type": 0x0800,
            "ipv4_src": str(default_address(source)),
            "ipv4_dst": str(default_address(destination) if destination else IPv4Address("10.255.255.255")),
            "ip_proto": 17,
            "udp_src": 40000,
            "udp_dst": port,
        }
        exits, crossed, pending = [], [], deque([(self.hosts[source], packet)])
        while pending:
            arrival, packet = pending.popleft()
            for number, sent in self.switches[arrival.dpid].process(arrival.number, packet).outputs:
                end = PortId(arrival.dpid, number)
                if (
                    number == CONTROLLER
                    or number not in self.switches[end.dpid].ports
                    or not self.is_up(end)
                    or end in self.silent
                ):
                    continue
                if end in self.wires:
                    crossed.append(end)
                    pending.append((self.wires[end], sent))
                else:
                    assert "vlan_vid" not in sent, "a host got a tagged packet"
                    exits.append(end)
            assert len(crossed) < 20 * len(self.switches) + 20, "the packet loops"
        return exits, crossed

    def reaches(self, source, destination, port=5000):
        return self.send(source, destination, port)[0].count(self.hosts[destination]) == 1

    def ask(self, kind="embb", a=1, b=2, **terms):
        """Adds a slice, and returns it once the switches have answered."""
        result = self.slices.add(SliceRequest(type=kind, endpoints=(f"h{a}", f"h{b}"), **terms), [mac(a), mac(b)])
        self.pump()
        return result.result(timeout=0)

    def tables(self):
        return {dpid: dict(switch.entries) for dpid, switch in self.switches.items()}

    def changes_sent(self):
        return sum(len(switch.changes) for switch in self.switches.values())

    def _report(self, dpid, status):
        self.switches[dpid].ports[status.number] = status
        if self.switches[dpid].connected:
            self.fabric.port_changed(dpid, status)


def ring(size):
    return [(n, n % size + 1) for n in range(1, size + 1)]
