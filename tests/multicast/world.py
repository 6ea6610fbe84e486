"""The simulated network with the multicast app, and with packets that travel while the tables change."""

from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from controller_apps.multicast.groups import Groups
from controller_apps.multicast.routes import build_router
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.worker import solutions
from switch_models.entries import CONTROLLER, Output
from switch_models.pipeline import Table
from tests.logic.world import FakeSwitch, World
from tests.multicast import frames
from tests.multicast.frames import TO_EXCLUDE, TO_INCLUDE

GROUP = "239.1.1.1"


def never_solve(job):
    return Future()


def solve_at_once(job):
    result = Future()
    result.set_result(list(solutions(job)))
    return result


class Flight:
    """One packet and its copies."""

    def __init__(self, world, port, frame):
        self._world, self._frame = world, frame
        self.pending = [(port, frames.fields(frame))]
        self.exits, self.crossed = Counter(), []

    def hop(self):
        world, arrivals, self.pending = self._world, self.pending, []
        for arrival, packet in arrivals:
            switch = world.switches[arrival.dpid]
            outcome = switch.process(arrival.number, packet)
            for rule in outcome.rules:
                if rule.table == Table.SNOOP:
                    world.matched[arrival.dpid, rule.key] += 1
                if Output(CONTROLLER) in rule.actions and switch.connected and not world.drops_packet_ins:
                    switch.inbox.append(partial(world.fabric.packet_in, arrival, rule.table, self._frame))
            for number, sent in outcome.outputs:
                end = arrival._replace(number=number)
                if number == CONTROLLER or not world.is_up(end) or end in world.silent:
                    continue
                if end in world.wires:
                    self.crossed.append(end)
                    self.pending.append((world.wires[end], sent))
                else:
                    assert "vlan_vid" not in sent, "a host got a tagged packet"
                    self.exits[end] += 1
        assert len(self.crossed) < 500, "the packet loops"

    def land(self):
        while self.pending:
            self.hop()
        return self


class MulticastWorld(World):
    def __init__(self, edges, submit=never_solve, settings=None, **options):
        self.submit, self.settings, self.queries = submit, Settings(**settings or {}), []
        self.matched, self.drops_packet_ins = Counter(), False
        super().__init__(edges, **options)

    def start_controller(self, connect=True, keep_state=True):
        super().start_controller(connect=False, keep_state=keep_state)
        self.groups = Groups(self.fabric, self.submit, clock=lambda: self.now)
        self.groups.configure(self.settings)
        for dpid in self.switches if connect else ():
            self.connect(dpid)

    def connect(self, dpid):
        def read(done, foreign_rules=False):
            def with_counters(found):
                done([counted._replace(packets=self.matched[dpid, counted.entry.key]) for counted in found])

            FakeSwitch.read(self.switches[dpid], with_counters, foreign_rules)

        self.switches[dpid].read = read
        super().connect(dpid)

    def transmit(self, port, frame):
        if frame[0] in (0x01, 0x33):
            self.queries.append((port, frame))
        super().transmit(port, frame)

    def add_host(self, number, dpid=None, beside=None):
        """On a new port of a switch, or on the port of another host."""
        self.hosts[number] = self.hosts[beside] if beside else self.add_port(dpid)
        self.run(1)
        self.speak(number)

    def say(self, host, frame):
        flight = Flight(self, self.hosts[host], frame).land()
        self.pump()
        return flight

    def report(self, host, *records):
        assert not self.say(host, frames.report(host, *records)).exits

    def join(self, *hosts, group=GROUP):
        for host in hosts:
            self.report(host, (TO_EXCLUDE, group))

    def leave(self, *hosts, group=GROUP):
        for host in hosts:
            self.report(host, (TO_INCLUDE, group))

    def cast(self, source, group=GROUP):
        return self.say(source, frames.datagram(source, group))

    def receivers(self, source, group=GROUP):
        """The hosts whose ports a packet comes out of, each as often as it does."""
        exits = self.cast(source, group).exits
        return [host for host, port in sorted(self.hosts.items()) for _ in range(exits[port])]

    @contextmanager
    def streaming(self, source, staying, group=GROUP):
        """With each change of a table, a packet sets out and all others go one hop. Those who stay get each once."""
        flights, under_way = [], []

        def advance():
            flights.append(Flight(self, self.hosts[source], frames.datagram(source, group)))
            under_way[:] = [flight for flight in [*under_way, flights[-1]] if flight.pending]
            for flight in under_way:
                flight.hop()

        def land_all():  # No packet is under way for a whole tick.
            for flight in under_way:
                flight.land()

        self.after_each_change = advance
        self.fabric.on_tick.insert(0, land_all)
        yield
        self.after_each_change = lambda: None
        advance()
        for flight in flights:
            assert [flight.land().exits[self.hosts[host]] for host in staying] == [1] * len(staying)

    def api(self, name, *arguments):
        """Calls the function behind a route."""

        def call(function):
            result = function()
            self.pump()
            return result

        routes = build_router(self.fabric, self.groups, call).routes
        return next(route.endpoint for route in routes if route.name == name)(*arguments)

    def stream(self, group=GROUP):
        (stream,) = self.api("show_group", group).streams
        return stream
