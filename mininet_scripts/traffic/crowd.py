"""Many groups at once, each with one source and members drawn at random."""

import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from flowhelm.core.errors import NotFoundError
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.groups import join_all, send_to_each
from mininet_scripts.traffic.streams import drain, new_port, open_socket

_FIRST_GROUP = IPv4Address("239.100.0.1")
# Each first packet is flooded, and takes the slow path of every switch, all of which share one process.
_SPACING_SECONDS = 0.002
_ANNOUNCEMENT_SECONDS = 1.0
_DELIVERY_SECONDS, _DUPLICATE_SECONDS = 2.0, 0.1


class Draw(NamedTuple):
    group: str
    source: Any
    members: list[Any]


class Crowd:
    """Its sockets last as long as the stack."""

    def __init__(self, testbed: Testbed, stack: ExitStack, groups: int, members: int, seed: int = 0) -> None:
        self._testbed, self._stack, self._port = testbed, stack, new_port()
        self._other_groups: list[str] = []
        self._next_announcement = 0.0
        hosts, draw = testbed.net.hosts, random.Random(seed)
        samples = (draw.sample(hosts, min(members + 1, len(hosts))) for _ in range(groups))
        self.draws = [Draw(str(_FIRST_GROUP + n), source, others) for n, (source, *others) in enumerate(samples)]
        self._sockets = {host: stack.enter_context(open_socket(host)) for host in hosts}

    def install(self, patience: float) -> float:
        """The members join and the sources speak. Returns the seconds until all is in place, or until it gives up."""
        self._other_groups = [group["name"] for group in self._testbed.api.get("/groups")]
        started = time.monotonic()
        for host in self._sockets:
            join_all(self._stack, host, (group for group, _, members in self.draws if host in members))
        self._announce()
        if wait_until(self._has_heard_all, patience, interval=0.1):
            self._testbed.wait_until_settled()
        return time.monotonic() - started

    def unheard(self) -> Counter[str]:
        """How many of its `joins` and `streams` the controller does not know of."""
        wanted = Counter(joins=sum(len(draw.members) for draw in self.draws), streams=len(self.draws))
        # Other groups are counted anew each time, because their members may be leaving just now.
        for name in self._other_groups:
            with suppress(NotFoundError):
                group = self._testbed.api.get(f"/groups/{name}")
                wanted.update(joins=sum(not m["static"] for m in group["members"]), streams=len(group["streams"]))
        ports = self._testbed.api.get("/groups/usage")
        return wanted - Counter({what: sum(port[what] for port in ports) for what in wanted})

    def misdeliveries(self) -> int:
        """Sends one packet to each group, and counts those that a member misses or gets twice."""
        wanted = Counter((host, group) for group, _, members in self.draws for host in members)
        got, port = Counter[tuple[Any, str]](), new_port()  # No late packet of an earlier round comes to this port.
        with ExitStack() as stack:
            receivers = {host: stack.enter_context(open_socket(host, port=port)) for host in self._sockets}

            def has_all() -> bool:
                got.update((host, data.decode()) for host, opened in receivers.items() for data, _ in drain(opened))
                return got >= wanted

            self._send(port)
            wait_until(has_all, _DELIVERY_SECONDS, interval=0.1)
            time.sleep(_DUPLICATE_SECONDS)
            has_all()
        return (wanted - got).total() + (got - wanted).total()

    def streams(self) -> list[dict[str, Any]]:
        """As the API shows them."""
        found = {group["name"]: group["streams"] for group in self._testbed.api.get("/groups")}
        return [stream for draw in self.draws for stream in found.get(draw.group, ())]

    def without_a_tree(self) -> int:
        """How many groups lack one that reaches all their members' switches."""
        return len(self.draws) - sum(s["state"] != "flooded" and not s["unreached"] for s in self.streams())

    def _has_heard_all(self) -> bool:
        unheard = self.unheard()
        if unheard["streams"] and time.monotonic() > self._next_announcement:
            self._announce()  # The controller learns of a stream from any packet, and a real source sends many.
        return not unheard

    def _announce(self) -> None:
        self._send(self._port)
        self._next_announcement = time.monotonic() + _ANNOUNCEMENT_SECONDS

    def _send(self, port: int) -> None:
        send_to_each(((self._sockets[source], group) for group, source, _ in self.draws), port, _SPACING_SECONDS)
