"""Every app at once, on a real backbone: each keeps its promise through a link failure and a controller restart."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import networkx as nx

from controller_apps.rate_control.shares import jain_index
from mininet_scripts.agents import Agents
from mininet_scripts.controller import ALL_APPS
from mininet_scripts.scenes.check import Check
from mininet_scripts.scenes.multicast import Cast, Faults, broadcast, watching
from mininet_scripts.scenes.outages import NO_SPARE_LINK, loss_of
from mininet_scripts.system import is_guest, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import PacedTransfer
from mininet_scripts.traffic.groups import Tap
from mininet_scripts.traffic.streams import FULL_FRAME, FULL_PAYLOAD, Stream, Transfer, new_port, unreached

APPS = ALL_APPS
TOPOLOGY = "leafspine:2,3" if is_guest() else "topozoo/Abilene"
CAPACITY = 3_000_000 if is_guest() else 10_000_000

_GROUP = "239.2.2.2"
_SLICE_SHARE = 0.1
_FEED_PER_SECOND = 50 if is_guest() else 1000
_SETTLING_SECONDS, _MEASURED_SECONDS = 2, 3


def play(testbed: Testbed) -> Iterator[Check]:
    with ExitStack() as running:
        running.enter_context(Agents(testbed.controller))
        mix = Mix(testbed, running)
        yield from mix.promises("at first")
        # Trees avoid the links that slices have reserved, so each gets a failure of its own. The second one lasts.
        check = "lost in a slice when one of its links fails"
        if link := testbed.spare_link(mix.slice_links):
            with ExitStack() as failure, mix.losses() as losses:
                failure.enter_context(testbed.link_down(link))
                testbed.wait_until_settled(links_down=1)
            testbed.wait_until_settled()
            yield losses.in_slice(check, 20, 1000)
        else:
            yield Check.skipped(check, NO_SPARE_LINK)
        check = "lost by a member when a link of the tree fails"
        if link := testbed.spare_link(testbed.api.get(f"/groups/{_GROUP}")["links"]):
            with mix.losses() as losses:
                running.enter_context(testbed.link_down(link))
                testbed.wait_until_settled(links_down=1)
            yield losses.at_worst_member(check, 50, 1000)
            yield from mix.promises("without that link")
        else:
            yield Check.skipped(check, NO_SPARE_LINK)
        fallbacks = _fallbacks(testbed)  # A restart forgets them.
        with mix.losses() as losses:
            testbed.controller.kill()
            testbed.controller.start()
            testbed.wait_until_settled(links_down=int(link is not None))
        yield losses.in_slice("the controller is killed and restarted: lost in the slice", 0, 0)
        yield losses.at_worst_member("the same: lost by the worst-hit member", 0, 100)
        yield from mix.promises("after the restart")
    check = "multicast packets that reached a host outside the group"
    if mix.outsiders:
        yield Check.none(check, sum(len(tap.packets) for tap in mix.outsiders), "packets")
    else:
        yield Check.skipped(check, "every host is in the group")
    yield Check.none("times that a model fell back", fallbacks + _fallbacks(testbed), "times")


def _fallbacks(testbed: Testbed) -> int:
    return sum(policy["fallbacks"] for app in testbed.api.get("/decisions") for policy in app["policies"])


@dataclass
class Losses:
    """What the steady slice and the multicast stream went through in some span of time."""

    stream: Stream
    numbers: range
    faults: Faults

    def in_slice(self, check: str, target: float, limit: float) -> Check:
        return loss_of(check, self.stream, target, limit, self.numbers)

    def at_worst_member(self, check: str, target: float, limit: float) -> Check:
        packets = max(self.faults.lost) + sum(self.faults.twice)
        lost = Check.at_most(check, 1000 * packets / _FEED_PER_SECOND, "ms", target, limit)
        return lost.provided(self.faults.is_flowing, "the stream's end did not arrive")


class Mix:
    """Two slices, a multicast stream and two elephants cross the network. Two paced transfers share a slice's link."""

    def __init__(self, testbed: Testbed, running: ExitStack) -> None:
        self._testbed, self._api = testbed, testbed.api
        cast = Cast.of(testbed)
        ends = cast.source, cast.members[0]
        unreached(permutations(testbed.net.hosts, 2))
        self._capacity = min((link["capacity"] for link in self._api.get("/network")["links"]), default=CAPACITY)
        self._greedy_slice, self._steady_slice = (self._add_slice(ends) for _ in range(2))
        self.slice_links, rate = self._steady_slice["links"], self._greedy_slice["bandwidth"]
        self._greedy = running.enter_context(Stream.at_rate(*ends, 2 * rate, self._greedy_slice["port"]))
        self._steady = running.enter_context(Stream(*ends, min(1000, rate / 2000), port=self._steady_slice["port"]))

        self.outsiders = [running.enter_context(Tap(host, _GROUP)) for host in cast.others[-2:]]
        self._feed, self._members = running.enter_context(broadcast(testbed, cast, _GROUP, _FEED_PER_SECOND))

        # The elephants go the other way, so that the paced transfers have their link's spare capacity to themselves.
        self._elephants = [running.enter_context(Transfer(*ends[::-1], None, "cubic")) for _ in range(2)]
        self._paced_ends = ends[0], self._next_host(*ends)
        self._paced = [running.enter_context(PacedTransfer(*self._paced_ends)) for _ in range(2)]

    @contextmanager
    def losses(self) -> Iterator[Losses]:
        """They are complete when the block has ended."""
        first = self._steady.sent
        with watching(self._feed, self._members) as faults:
            yield (losses := Losses(self._steady, range(0), faults))
            time.sleep(0.5)
            losses.numbers = range(first, self._steady.sent)

    def promises(self, when: str) -> Iterator[Check]:
        wait_until(lambda: all(flow["share"] for flow in self._api.get("/paced") or [{"share": 0}]), 5, interval=0.2)
        time.sleep(_SETTLING_SECONDS)
        start, shares = time.time(), []
        with watching(self._feed, self._members) as faults:
            while time.time() < start + _MEASURED_SECONDS:
                shares.append(sum(flow["share"] or 0 for flow in self._flows_of(self._paced, "/paced")))
                time.sleep(0.5)
            end = time.time()
        kept = self._greedy.goodput(start, end) / self._greedy_slice["bandwidth"]
        yield Check.near_one(f"{when}: a slice's bandwidth", kept, margin=0.1)
        faulty = Check.at_most(
            f"{when}: multicast packets lost or repeated", faults.total, "packets", 0, _FEED_PER_SECOND / 10
        )
        yield faulty.provided(faults.is_flowing, "the stream's end did not arrive")
        if self.slice_links:
            yield from self._elephant_promises(when, start, end)
            yield from self._pacing_promises(when, start, end, statistics.fmean(shares))
        else:
            yield Check.skipped(f"{when}: elephants and paced transfers", "the hosts have no link between them")

    def _elephant_promises(self, when: str, start: float, end: float) -> Iterator[Check]:
        steered = sum(flow["steered"] for flow in self._flows_of(self._elephants, "/elephants"))
        yield Check.none(f"{when}: elephants without a path of their own", len(self._elephants) - steered, "flows")
        used = sum(elephant.goodput(start, end) for elephant in self._elephants) / self._capacity
        yield Check.at_least(f"{when}: the elephants' goodput, of a link", used, "share", None, 0.3)

    def _pacing_promises(self, when: str, start: float, end: float, hinted: float) -> Iterator[Check]:
        goodputs = [transfer.goodput(start, end) for transfer in self._paced]
        used = sum(goodputs) * FULL_FRAME / FULL_PAYLOAD / max(hinted, 1)
        yield Check.near_one(f"{when}: paced transfers' rate, of their shares", used, margin=0.3)
        fairness = jain_index(goodputs)
        yield Check.at_least(f"{when}: their Jain index", fairness, "", 0.99, 0.9)

    def _add_slice(self, ends: tuple[Any, Any]) -> Any:
        request = {"type": "embb", "endpoints": [host.name for host in ends], "port": new_port()}
        return self._api.request("POST", "/slices", request | {"bandwidth": round(self._capacity * _SLICE_SHARE)})

    def _next_host(self, source: Any, destination: Any) -> Any:
        """The nearest to the source of those on other switches, and of equally near ones, one on the slice's way."""
        testbed, path = self._testbed, self._greedy_slice["path"]
        hops = nx.shortest_path_length(testbed.topology.graph, testbed.switch_of(source))
        apart = [host for host in testbed.net.hosts if hops[testbed.switch_of(host)]]
        return min(
            apart, key=lambda h: (hops[testbed.switch_of(h)], testbed.switch_of(h) not in path), default=destination
        )

    def _flows_of(self, transfers: list[Any], route: str) -> list[Any]:
        endings = tuple(f":{transfer.port}" for transfer in transfers)
        return [flow for flow in self._api.get(route) if flow["name"].endswith(endings)]
