"""One real path with a long RTT and a deep buffer, and paced transfers along it, measured at the hosts' sockets."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from controller_apps.rate_control.monitor import Interval
from controller_apps.rate_control.shim import Pacing, pace
from controller_apps.rate_control.transport.tcp import read_control
from flowhelm.core.errors import InputError
from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.shaping import set_buffers
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.impairment import impaired
from mininet_scripts.traffic.streams import FULL_FRAME, FULL_PAYLOAD, Stream, Transfer, new_port, unreached

RTT = 0.03
BUFFER_SECONDS = 0.12  # 300 KB at 20 Mbit/s.
_PROBES_PER_SECOND = 100


class FlowFigures(NamedTuple):
    """Of one transfer, between two times."""

    goodput: float  # In bits a second.
    control: str  # The congestion control that the socket has, by the kernel's word.
    failure: str | None  # Of its policy.
    sent_over_rate: float  # The packets sent, over those that the policy allowed.
    within_hint: float  # The part of its intervals that had a hint, and a rate no higher.
    least_rtt: float
    lost: float  # Packets, since its start.


class PacedTransfer(Transfer):
    """Under a rate policy, or under the kernel's `cubic` or `bbr`. "default on cubic" also says what runs beneath."""

    def __init__(
        self,
        source: Any,
        destination: Any,
        policy: str = "default",
        hints: bool = True,
        ports: tuple[int, int] = (0, 0),
    ) -> None:
        super().__init__(source, destination, ports[1], source_port=ports[0])
        name, _, beneath = policy.partition(" on ")
        self._intervals = list[Interval]()
        start = partial(pace, self._out, name, hints, self._intervals.append, beneath or None)
        # The shim opens its socket to the controller in the caller's namespace.
        self.pacing: Pacing = in_network_namespace(f"/proc/{source.pid}/ns/net", start)
        self._sockets.enter_context(self.pacing)
        self.started = time.time()

    def figures(self, start: float, end: float) -> FlowFigures:
        """While it runs. An interval's rate was set at the end of the one before, with the hint of that moment."""
        pairs = [(before, this) for before, this in pairwise(self._intervals[:]) if start <= this.time < end]
        allowed = sum(this.rate * this.seconds for _, this in pairs)
        return FlowFigures(
            goodput=self.goodput(start, end),
            control=read_control(self._out),
            failure=self.pacing.failure,
            sent_over_rate=sum(this.sent for _, this in pairs) / allowed if allowed else math.inf,
            within_hint=sum(0 < this.rate <= before.share for before, this in pairs) / max(len(pairs), 1),
            least_rtt=min((this.rtt for _, this in pairs), default=0),
            lost=sum(interval.lost for interval in self._intervals[:]),
        )

    def __exit__(self, *error: object) -> None:
        self.pacing.stop()
        self._stop_sending.set()
        self._stop_receiving.set()
        self._sender.join()
        self._receiver.join()
        self._sockets.close()


class Figures(NamedTuple):
    flows: list[FlowFigures]
    p95_queue: float

    @property
    def goodputs(self) -> list[float]:
        return [flow.goodput for flow in self.flows]

    @property
    def goodput(self) -> float:
        return sum(self.goodputs)


class Bottleneck:
    """Between two near hosts. Small probes share the transfers' queue, and their one-way delay measures it."""

    def __init__(self, testbed: Testbed) -> None:
        self._api, self.hosts = testbed.api, _nearest_hosts(testbed)
        unreached(permutations(self.hosts))
        testbed.wait_until_settled()
        self.probes = Stream(*self.hosts, _PROBES_PER_SECOND, size=16)
        self.path = self._path("udp", self.probes.port, self.probes.port)
        links = self._api.get("/network")["links"]
        self.capacity: int = min(
            link["capacity"] for link in links if [*link["ends"]] in self.path or link["ends"][::-1] in self.path
        )
        self.best_goodput = self.capacity * FULL_PAYLOAD / FULL_FRAME
        set_buffers(round(self.capacity * BUFFER_SECONDS / 8))

    def delayed(self, rtt: float = RTT) -> AbstractContextManager[None]:
        """All of it is on the way back, which leaves the probes' way clean."""
        return impaired(self.hosts[1], delay=rtt)

    def lossy(self, loss: float) -> AbstractContextManager[None]:
        return impaired(self.hosts[0], loss=loss)

    def ports(self) -> tuple[int, int]:
        """Such that a transfer takes the probes' path, where there are several."""
        destination = new_port()
        while self._path("tcp", source := new_port(), destination) != self.path:
            pass
        return source, destination

    def transfer(self, policy: str, hints: bool = False) -> PacedTransfer:
        return PacedTransfer(*self.hosts, policy, hints, self.ports())

    @contextmanager
    def transfers(self, *policies: str, hints: bool = False, gap: float = 0) -> Iterator[list[PacedTransfer]]:
        with ExitStack() as stack:
            started = list[PacedTransfer]()
            for policy in policies:
                time.sleep(gap if started else 0)
                started.append(stack.enter_context(self.transfer(policy, hints)))
            yield started

    def measure(self, *policies: str, seconds: float, warm_up: float, hints: bool = False, gap: float = 0) -> Figures:
        """From `warm_up` after the last one's start. The probes must be running."""
        with self.transfers(*policies, hints=hints, gap=gap) as transfers:
            start = transfers[-1].started + warm_up
            flows = self.watch(transfers, start, seconds).flows
        time.sleep(2 * BUFFER_SECONDS)  # The queue drains, and the last probes are read.
        return Figures(flows, self.p95_queue(start, start + seconds))

    def watch(self, transfers: Sequence[PacedTransfer], start: float, seconds: float) -> Figures:
        """Waits for the end of that time, and leaves the transfers running. Probes on their way are not counted."""
        end = start + seconds
        time.sleep(max(end - time.time(), 0))
        return Figures([transfer.figures(start, end) for transfer in transfers], self.p95_queue(start, end))

    @property
    def least_delay(self) -> float:
        """Of any probe so far, one way."""
        return min(self.probes.delays(0, time.time()), default=0)

    def p95_queue(self, start: float, end: float) -> float:
        """The probes' delay between two times, beyond the least that any has had."""
        delays = self.probes.delays(start, end)
        return float(np.percentile(delays, 95)) - self.least_delay if delays else end - start

    def _path(self, proto: str, sport: int, dport: int) -> list[list[str]]:
        source, destination = (host.name for host in self.hosts)
        links: list[list[str]] = self._api.get(
            "/trace", src=source, dst=destination, proto=proto, sport=sport, dport=dport
        )["links"]
        return links


def _nearest_hosts(testbed: Testbed) -> tuple[Any, Any]:
    """With at least one link between them. Each further hop would only cost the switches' CPU."""
    source, *others = testbed.net.hosts
    hops = nx.shortest_path_length(testbed.topology.graph, testbed.switch_of(source))
    if not (apart := [host for host in others if hops[testbed.switch_of(host)]]):
        raise InputError("a bottleneck needs hosts on two switches")
    return source, min(apart, key=lambda host: hops[testbed.switch_of(host)])
