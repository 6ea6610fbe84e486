"""Multicast: members get a stream and nobody else does, through joins, new trees and failures."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from typing import Any, NamedTuple

import networkx as nx

from flowhelm.core.errors import SetupError
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.crowd import Crowd
from mininet_scripts.traffic.groups import Feed, Receiver, Tap, speak_older_versions
from mininet_scripts.traffic.streams import Stream, unreached

APPS = ("controller_apps.multicast",)

_MOST_MEMBERS = 5
_END_PACKETS = 5
_VISITS = 9
_VISIT_SECONDS = 0.12
_GROUPS, _MEMBERS_EACH = 1000, 8
_COMPILING_SECONDS = 240  # The first use of a solver compiles it, at a low priority.


class Cast(NamedTuple):
    source: Any
    members: list[Any]
    others: list[Any]

    @classmethod
    def of(cls, testbed: Testbed) -> "Cast":
        source, farthest = testbed.farthest_hosts()
        rest = [host for host in testbed.net.hosts if host not in (source, farthest)]
        random.Random(0).shuffle(rest)
        count = min(len(rest) // 2, _MOST_MEMBERS - 1)
        return cls(source, [farthest, *rest[:count]], rest[count:])


class Faults(NamedTuple):
    """For each member, in packets, which are also milliseconds."""

    lost: list[int]
    twice: list[int]
    got_the_end: list[bool]

    @property
    def total(self) -> int:
        return sum(self.lost + self.twice)

    @property
    def is_flowing(self) -> bool:
        """Whether the last packets of the span reached every member. A short black hole keeps to any loss limit."""
        return bool(self.got_the_end) and all(self.got_the_end)


def play(testbed: Testbed) -> Iterator[Check]:
    cast = Cast.of(testbed)
    unreached((cast.source, host) for host in cast.members)
    yield from comings_and_goings(testbed, cast, "IGMPv3", "239.1.1.1")
    yield from comings_and_goings(testbed, cast, "MLDv2", "ff15::1")
    with broadcast(testbed, cast, "239.1.1.2") as (feed, staying):
        yield from _older_host(cast, feed)
        yield from replacement(testbed, cast, feed, staying)
        yield from link_failure(testbed, feed, staying)
        yield from restart(testbed, feed, staying)
    with ExitStack() as stack:
        yield from many_groups(Crowd(testbed, stack, _GROUPS, _MEMBERS_EACH))


@contextmanager
def broadcast(testbed: Testbed, cast: Cast, group: str) -> Iterator[tuple[Feed, list[Receiver]]]:
    """The members join, and then the source starts."""
    feed = Feed(cast.source, group)
    staying = [feed.receiver(host).join() for host in cast.members]

    def has_all_members() -> bool:
        return any(g["name"] == group and len(g["members"]) == len(staying) for g in testbed.api.get("/groups"))

    testbed.controller.wait_until(has_all_members, "hear the members join")
    testbed.wait_until_settled()
    with feed:
        yield feed, staying


@contextmanager
def watching(feed: Feed, receivers: Sequence[Receiver], first: int | None = None) -> Iterator[Faults]:
    """Counts, at its end, what went wrong with the packets that were sent meanwhile."""
    faults, first = Faults([], [], []), feed.sent if first is None else first
    yield faults
    numbers = range(first, feed.sent)
    feed.wait_for_stragglers(receivers)
    was_sending = bool(numbers) and feed.sent > numbers.stop
    for receiver in receivers:
        lost, twice = receiver.faults(numbers)
        faults.lost.append(lost)
        faults.twice.append(twice)
        faults.got_the_end.append(was_sending and not receiver.faults(numbers[-_END_PACKETS:])[0])


def many_groups(crowd: Crowd) -> Iterator[Check]:
    what = f"{len(crowd.draws):,} groups of {len(crowd.draws[0].members)} members"
    yield Check.at_most(f"{what}: first join until all are installed", crowd.install(), "s", 10, 40)
    yield Check.none("lost or repeated, of one packet to each", crowd.misdeliveries(), "packets")
    with_trees = sum(stream["state"] != "flooded" for stream in crowd.streams())
    yield Check.none("those without a tree", len(crowd.draws) - with_trees, "groups")


def restart(testbed: Testbed, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    with watching(feed, staying) as faults:
        testbed.restart_controller()
        time.sleep(0.5)
    yield Check.none("lost or repeated when the controller is killed and restarted", faults.total, "packets")


def comings_and_goings(testbed: Testbed, cast: Cast, protocol: str, group: str) -> Iterator[Check]:
    """Other hosts come and go, one at a time, and the last of them never joins."""
    visitors, visits = cast.others[:-1] or cast.others, []
    with ExitStack() as stack:
        taps = {host: stack.enter_context(Tap(host, group)) for host in [*visitors[:_VISITS], *cast.others[-1:]]}
        feed, staying = stack.enter_context(broadcast(testbed, cast, group))
        with watching(feed, staying, first=0) as faults:
            time.sleep(0.3)
            for host in islice(cycle(visitors), _VISITS):
                joined, visitor = time.time(), feed.receiver(host).join()
                time.sleep(_VISIT_SECONDS)
                left = time.time()
                visitor.leave()
                time.sleep(_VISIT_SECONDS)
                visits.append((taps[host], visitor, joined, left))
    yield Check.none(f"{protocol}: lost or repeated, from the start, as others come and go", faults.total, "packets")
    if not visits:
        return
    joins, leaves = [], []
    for tap, visitor, joined, left in visits:
        next_visit = min((later for other, _, later, _ in visits if other is tap and later > left), default=math.inf)
        first = min((a.received for a in visitor.arrivals() if a.received > tap.first_report(joined)), default=math.inf)
        last = max((when for when in tap.packets if when < next_visit), default=math.inf)
        joins.append(first - tap.first_report(joined))
        leaves.append(last - tap.first_report(left))
    yield Check.at_most(f"{protocol}: report to first packet, median", _median_ms(joins), "ms", 20, 100)
    yield Check.at_most(f"{protocol}: leave to last packet, median", _median_ms(leaves), "ms", 100, 110)
    first_joins = {tap: joined for tap, _, joined, _ in reversed(visits)}
    unasked = sum(when < first_joins.get(tap, math.inf) for tap in taps.values() for when in tap.packets)
    yield Check.none(f"{protocol}: packets on the cables of hosts that had not joined", unasked, "packets")


def _older_host(cast: Cast, feed: Feed) -> Iterator[Check]:
    for host in cast.others[:1]:
        speak_older_versions(host)
        with Tap(host, feed.group) as tap:
            visitor = feed.receiver(host).join()
            time.sleep(0.3)
            left = time.time()
            visitor.leave()
            time.sleep(2.8)
        speak_older_versions(host, False)
        seconds = max(tap.packets, default=left) - tap.first_report(left)
        yield Check.near("IGMPv2: leave to last packet, after two queries", seconds, "s", 2, 0.2, 0.5)


def replacement(testbed: Testbed, cast: Cast, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    """The stream is moved to a bad tree, to the shortest paths that PIM would take, and to the default solver's."""
    links = {}
    with watching(feed, staying) as faults:
        for solver in ("mininet_scripts.scenes.winding:depth_first", "spt", "default"):
            testbed.configure(multicast={"solver": solver, "min_saving": 0})
            _wait_for_stream(testbed, feed, lambda stream: stream["solved"], "solve the tree")
            links[solver] = _links_crossed(testbed, feed)
    testbed.configure()
    trees = len(set(map(frozenset, links.values())))
    if trees > 1:
        yield Check.none(f"lost or repeated as the stream moves between {trees} trees", faults.total, "packets")
    hops = nx.shortest_path_length(testbed.topology.graph, testbed.switch_of(cast.source))
    unicast = sum(hops[testbed.switch_of(host)] for host in cast.members)
    for name, count in (("shortest paths (spt)", len(links["spt"])), ("unicast", unicast)):
        if count:
            saved = 1 - len(links["default"]) / count
            yield Check.at_least(f"links saved, of the {count} of {name}", saved, "share", None, 0).provided(
                links["default"], "the stream crossed no link"
            )


def link_failure(testbed: Testbed, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    if link := testbed.spare_link(testbed.api.get(f"/groups/{feed.group}")["links"]):
        with ExitStack() as failure:
            with watching(feed, staying) as faults:
                failure.enter_context(testbed.link_down(link))
                testbed.wait_until_settled(links_down=1)
                _wait_for_stream(testbed, feed, lambda stream: list(link) not in stream["links"], "mend the tree")
            yield Check.at_most("stream lost when a tree link goes down, worst member", max(faults.lost), "ms", 50, 300)
            yield Check.none("repeated meanwhile", sum(faults.twice), "packets")
        testbed.wait_until_settled()


def _wait_for_stream(testbed: Testbed, feed: Feed, condition: Callable[[Any], bool], what: str) -> None:
    def is_ready() -> bool:
        streams = testbed.api.get(f"/groups/{feed.group}")["streams"]
        return any(stream["state"] == "tree" and condition(stream) for stream in streams)

    if not wait_until(is_ready, _COMPILING_SECONDS, interval=0.1):
        raise SetupError(f"the controller did not {what} within {_COMPILING_SECONDS} s")


def _links_crossed(testbed: Testbed, feed: Feed) -> set[str]:
    """By the ports at which packets are seen to arrive from other switches."""
    with Capture() as capture:
        first = feed.sent
        time.sleep(0.1)
    seen = {s.interface for s in capture.to_port(feed.port) if Stream.number_in(s.payload) >= first}
    return seen & {testbed.interface(end) for link in testbed.api.get("/network")["links"] for end in link["ends"]}


def _median_ms(seconds: list[float]) -> float:
    return min(1000 * statistics.median(seconds), 1e6)
