"""Many groups at once, each with one source and members drawn at random."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.groups import join_all, send_to_each
from mininet_scripts.traffic.streams import drain, new_port, open_socket

_FIRST_GROUP = IPv4Address("239.100.0.1")
# Each first packet is flooded, and takes the slow path of every switch, all of which share one process.
_SPACING_SECONDS = 0.002


class Draw(NamedTuple):
    group: str
    source: Any
    members: list[Any]


class Crowd:
    """Its sockets last as long as the stack."""

    def __init__(self, testbed: Testbed, stack: ExitStack, groups: int, members: int, seed: int = 0) -> None:
        self._testbed, self._stack, self._port = testbed, stack, new_port()
        self._streams_heard = 0
        hosts, draw = testbed.net.hosts, random.Random(seed)
        samples = (draw.sample(hosts, min(members + 1, len(hosts))) for _ in range(groups))
        self.draws = [Draw(str(_FIRST_GROUP + n), source, others) for n, (source, *others) in enumerate(samples)]
        self._sockets = {host: stack.enter_context(open_socket(host, port=self._port)) for host in hosts}

    def install(self) -> float:
        """The members join and the sources speak. Returns the seconds until every group's tree is in place."""
        before, started = self._usage(), time.monotonic()
        for host in self._sockets:
            join_all(self._stack, host, (group for group, _, members in self.draws if host in members))
        self._send()
        wanted = before + Counter(joins=sum(len(draw.members) for draw in self.draws), streams=len(self.draws))
        self._testbed.controller.wait_until(lambda: self._has_heard(wanted), "hear of every member and source")
        self._testbed.wait_until_settled()
        return time.monotonic() - started

    def misdeliveries(self) -> int:
        """Sends one packet to each group, and counts those that a member misses or gets twice."""
        for receiver in self._sockets.values():
            drain(receiver)
        self._send()
        time.sleep(0.5)
        got = Counter((host, data.decode()) for host, opened in self._sockets.items() for data, _ in drain(opened))
        return sum(abs(got[host, group] - 1) for group, _, members in self.draws for host in members)

    def streams(self) -> list[dict[str, Any]]:
        """As the API shows them."""
        found = {group["name"]: group["streams"] for group in self._testbed.api.get("/groups")}
        return [stream for draw in self.draws for stream in found.get(draw.group, ())]

    def _has_heard(self, wanted: Counter[str]) -> bool:
        usage = self._usage()
        if self._streams_heard == usage["streams"] < wanted["streams"]:
            self._send()  # A real source would send more than one packet.
        self._streams_heard = usage["streams"]
        return usage >= wanted

    def _send(self) -> None:
        send_to_each(((self._sockets[source], group) for group, source, _ in self.draws), self._port, _SPACING_SECONDS)

    def _usage(self) -> Counter[str]:
        ports = self._testbed.api.get("/groups/usage")
        return Counter({what: sum(port[what] for port in ports) for what in ("joins", "streams")})
