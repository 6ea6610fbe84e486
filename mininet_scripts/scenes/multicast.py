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
from mininet_scripts.scenes.steiner_bound import fewest_links
from mininet_scripts.system import is_guest, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.capture import Capture
from mininet_scripts.traffic.crowd import Crowd
from mininet_scripts.traffic.groups import Feed, Receiver, Tap, speak_older_versions
from mininet_scripts.traffic.streams import Stream, unreached

APPS = ("controller_apps.multicast",)
# The small one, too, has a tree to its members with fewer links than the shortest paths.
TOPOLOGY = "ba:6,50" if is_guest() else "fattree:4"

_MOST_MEMBERS = 5
_END_PACKETS = 5
_VISITS = 9
_STAY_SECONDS, _VISIT_PATIENCE_SECONDS = 0.05, 3
_QUIET_SECONDS = 0.05
_PACKETS_PER_SECOND, _GROUPS, _MEMBERS_EACH = (100, 100, 3) if is_guest() else (1000, 1000, 8)
_COMPILING_SECONDS = 240  # The first use of a solver compiles it, at a low priority.
_BAD_SOLVER = "mininet_scripts.scenes.winding:depth_first"
_MENDING_SECONDS = 20
# In the guest, looking often would take the one processor from what is being measured.
_API_POLL_SECONDS, _VISIT_POLL_SECONDS = (0.5, 0.15) if is_guest() else (0.1, 0.03)
_NOT_FLOWING = "the stream's last packets did not reach every member"
_NO_OTHER_HOST = "every host is the source or a member"
_NO_SPARE_LINK = "no link of the tree has a way around it"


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
    """For each member, in packets."""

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


class _Visit(NamedTuple):
    """Each time runs from the host's report. A fault says why it could not be taken."""

    host: Any
    started: float
    ended: float = math.inf
    join_seconds: float = math.nan
    leave_seconds: float = math.nan
    join_fault: str = ""
    leave_fault: str = ""


def play(testbed: Testbed) -> Iterator[Check]:
    cast = Cast.of(testbed)
    unreached((cast.source, host) for host in cast.members)
    _load_solvers(testbed, cast, "239.1.1.3")
    yield from comings_and_goings(testbed, cast, "IGMPv3", "239.1.1.1")
    yield from comings_and_goings(testbed, cast, "MLDv2", "ff15::1")
    with broadcast(testbed, cast, "239.1.1.2", _PACKETS_PER_SECOND) as (feed, staying):
        yield from older_host(cast, feed, staying)
        yield from replacement(testbed, cast, feed, staying)
        yield from link_failure(testbed, feed, staying)
        yield from restart(testbed, feed, staying)
    with ExitStack() as stack:
        yield from many_groups(Crowd(testbed, stack, _GROUPS, _MEMBERS_EACH))


@contextmanager
def broadcast(
    testbed: Testbed, cast: Cast, group: str, per_second: float = 1000
) -> Iterator[tuple[Feed, list[Receiver]]]:
    """The members join, and then the source starts."""
    feed = Feed(cast.source, group, per_second)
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


def many_groups(crowd: Crowd, limit: float = 40) -> Iterator[Check]:
    what = f"{len(crowd.draws):,} groups of {len(crowd.draws[0].members)} members: first join until all are installed"
    seconds, unheard = crowd.install(limit), crowd.unheard()
    reason = f"the controller has not heard of {unheard['joins']:,} joins and {unheard['streams']:,} sources"
    yield Check.at_most(what, seconds, "s", 10, limit).provided(not unheard, reason)
    yield Check.none("lost or repeated, of one packet to each", crowd.misdeliveries(), "packets")
    yield Check.none("those without a tree", crowd.without_a_tree(), "groups")


def restart(testbed: Testbed, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    before = testbed.api.get(f"/groups/{feed.group}")["members"]
    with watching(feed, staying) as faults:
        testbed.restart_controller()
        after = [group for group in testbed.api.get("/groups") if group["name"] == feed.group]
        time.sleep(0.5)
    # The switches would carry the stream on, at least for a while, under a controller that had forgotten it.
    remembers = any(
        group["members"] == before and any(stream["state"] != "flooded" for stream in group["streams"])
        for group in after
    )
    yield _unharmed("lost or repeated when the controller is killed and restarted", faults).provided(
        remembers, "the controller came back without the group's members or tree"
    )


def comings_and_goings(testbed: Testbed, cast: Cast, protocol: str, group: str) -> Iterator[Check]:
    """Other hosts come and go, one at a time, and the last of them never joins."""
    visitors, visits = cast.others[:-1] or cast.others, list[_Visit]()
    with ExitStack() as stack:
        taps = {host: stack.enter_context(Tap(host, group)) for host in [*visitors[:_VISITS], *cast.others[-1:]]}
        feed, staying = stack.enter_context(broadcast(testbed, cast, group, _PACKETS_PER_SECOND))
        with watching(feed, staying, first=0) as faults:
            time.sleep(0.3)
            for host in islice(cycle(visitors), _VISITS):
                visits.append(_visit(feed, staying[0], host, taps[host], _VISIT_PATIENCE_SECONDS))
                if visits[-1].leave_fault:
                    break
    yield _unharmed(f"{protocol}: lost or repeated, from the start, as others come and go", faults)
    joining, leaving = f"{protocol}: report to first packet, median", f"{protocol}: leave to last packet, median"
    leaking = f"{protocol}: packets on the cables of hosts that had not joined"
    if not visits:
        yield from (Check.skipped(name, _NO_OTHER_HOST) for name in (joining, leaving, leaking))
        return
    if fault := visits[-1].join_fault:
        yield Check.failed(joining, fault)
    else:
        yield Check.at_most(joining, 1000 * statistics.median(visit.join_seconds for visit in visits), "ms", 20, 100)
    if fault := visits[-1].leave_fault:
        yield Check.failed(leaving, fault)
    else:
        yield Check.at_most(leaving, 1000 * statistics.median(visit.leave_seconds for visit in visits), "ms", 100, 110)
    unasked = sum(
        not any(visit.host is host and visit.started <= when <= visit.ended for visit in visits)
        for host, tap in taps.items()
        for when in tap.packets
    )
    yield Check.none(leaking, unasked, "packets").provided(
        faults.is_flowing and any(tap.packets for tap in taps.values()), "the stream did not reach those that had"
    )


def older_host(cast: Cast, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    name = "IGMPv2: leave to last packet, after two queries"
    if not cast.others:
        yield Check.skipped(name, _NO_OTHER_HOST)
        return
    host = cast.others[0]
    speak_older_versions(host)
    with Tap(host, feed.group) as tap:
        visit = _visit(feed, staying[0], host, tap, 2 + _VISIT_PATIENCE_SECONDS)
    speak_older_versions(host, False)
    if visit.leave_fault:
        yield Check.failed(name, visit.leave_fault)
    else:
        yield Check.near(name, visit.leave_seconds, "s", 2, 0.2, 0.5)


def replacement(testbed: Testbed, cast: Cast, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    """The stream is moved to a bad tree, to the shortest paths that PIM would take, and to the default solver's."""
    links = {}
    with watching(feed, staying) as faults:
        for solver in (_BAD_SOLVER, "spt", "default"):
            testbed.configure(multicast={"solver": solver, "min_saving": 0})
            _wait_until_solved(testbed, feed.group)
            links[solver] = _links_crossed(testbed, feed, staying)
    testbed.configure()
    if testbed.spare_link(testbed.api.get(f"/groups/{feed.group}")["links"]):
        trees = len(set(map(frozenset, links.values())))
        yield _unharmed(f"lost or repeated as the stream moves between {trees} trees", faults).provided(
            trees > 1, "the stream stayed on one tree"
        )
    else:
        yield Check.skipped("lost or repeated as the stream moves between trees", _NO_SPARE_LINK)

    graph, root = testbed.topology.graph, testbed.switch_of(cast.source)
    switches = [testbed.switch_of(host) for host in cast.members]
    fewest, unicast = (
        fewest_links(graph, root, switches),
        sum(nx.shortest_path_length(graph, root, s) for s in switches),
    )
    is_uniform = len({link["capacity"] for link in testbed.api.get("/network")["links"]}) <= 1
    for baseline, count in (("shortest paths (spt)", len(links["spt"])), ("unicast", unicast)):
        name = f"links saved, of the {count} of {baseline}"
        if not faults.is_flowing or min(count, len(links["default"])) < fewest:
            yield Check.failed(name, _NOT_FLOWING)
        elif count == fewest:
            yield Check.skipped(name, "no tree to these members has fewer links")
        elif not is_uniform:
            yield Check.skipped(name, "capacities differ, so the cheapest tree need not have the fewest links")
        else:
            yield Check.at_least(name, (count - len(links["default"])) / count, "share", None, 1 / count)


def link_failure(testbed: Testbed, feed: Feed, staying: list[Receiver]) -> Iterator[Check]:
    losing, repeating = "stream lost when a tree link goes down, worst member", "repeated meanwhile"
    link = testbed.spare_link(testbed.api.get(f"/groups/{feed.group}")["links"])
    if not link:
        yield from (Check.skipped(name, _NO_SPARE_LINK) for name in (losing, repeating))
        return
    was_in_use = testbed.interface(link[1]) in _links_crossed(testbed, feed, staying)
    with ExitStack() as failure, watching(feed, staying) as faults:
        failure.enter_context(testbed.link_down(link))
        testbed.wait_until_settled(links_down=1)
        _wait_for_stream(testbed, feed.group, lambda s: list(link) not in s["links"], "mend the tree", _MENDING_SECONDS)
    testbed.wait_until_settled()
    for check in (
        Check.at_most(losing, 1000 * max(faults.lost) / feed.per_second, "ms", 50, 300),
        Check.none(repeating, sum(faults.twice), "packets"),
    ):
        yield check.provided(faults.is_flowing, _NOT_FLOWING).provided(was_in_use, "the stream was not on that link")


def _unharmed(name: str, faults: Faults) -> Check:
    return Check.none(name, faults.total, "packets").provided(faults.is_flowing, _NOT_FLOWING)


def _visit(feed: Feed, witness: Receiver, host: Any, tap: Tap, patience: float) -> _Visit:
    """A host joins, and leaves once it has the stream. The witness tells the stream's end from a stall."""

    def has_ended() -> bool:
        count = math.ceil(_QUIET_SECONDS * feed.per_second)
        later = witness.arrivals()[-count:]
        return len(later) == count and later[0].received > max([left, *tap.packets[-1:]])

    started, visitor = time.time(), feed.receiver(host).join()
    wait_until(lambda: visitor.arrivals() and tap.first_report(started), patience, _VISIT_POLL_SECONDS)
    time.sleep(_STAY_SECONDS)
    arrivals, joined, left = visitor.arrivals(), tap.first_report(started), time.time()
    visitor.leave()
    if not (arrivals and joined):
        fault = f"{host.name} joined, and got nothing" if joined else f"{host.name} sent no report of its join"
        return _Visit(host, started, join_fault=fault, leave_fault=fault)
    visit = _Visit(host, started, join_seconds=arrivals[0].received - joined)
    if visit.join_seconds < 0:
        fault = f"{host.name} had the stream before it joined"
        return visit._replace(join_fault=fault, leave_fault=fault)
    if not wait_until(has_ended, patience, _VISIT_POLL_SECONDS):
        return visit._replace(leave_fault=f"{host.name} left, and the stream did not end for it alone")
    if (reported := tap.first_report(left)) is None:
        return visit._replace(leave_fault=f"{host.name} sent no report of its leave")
    return visit._replace(ended=tap.packets[-1], leave_seconds=tap.packets[-1] - reported)


def _load_solvers(testbed: Testbed, cast: Cast, group: str) -> None:
    """With a tree that carries nothing. They load at a low priority, and would wait behind any traffic."""
    request = {"group": group, "sources": [cast.source.name], "members": [host.name for host in cast.members]}
    testbed.api.request("POST", "/groups", request)
    for solver in (_BAD_SOLVER, "default"):
        testbed.configure(multicast={"solver": solver})
        _wait_until_solved(testbed, group)
    testbed.api.request("DELETE", f"/groups/{group}")


def _wait_until_solved(testbed: Testbed, group: str) -> None:
    _wait_for_stream(testbed, group, lambda stream: stream["solved"], "solve the tree", _COMPILING_SECONDS)


def _wait_for_stream(testbed: Testbed, group: str, condition: Callable[[Any], bool], what: str, seconds: int) -> None:
    def is_ready() -> bool:
        streams = testbed.api.get(f"/groups/{group}")["streams"]
        return any(stream["state"] == "tree" and condition(stream) for stream in streams)

    if not wait_until(is_ready, seconds, _API_POLL_SECONDS):
        raise SetupError(f"the controller did not {what} within {seconds} s")


def _links_crossed(testbed: Testbed, feed: Feed, staying: list[Receiver]) -> set[str]:
    """By the ports at which one packet is seen to arrive from other switches: the last that every member got."""
    with Capture() as capture:
        feed.wait_for_stragglers(staying)
        last = min(max((arrival.number for arrival in member.arrivals()), default=-1) for member in staying)
    seen = {s.interface for s in capture.to_port(feed.port) if Stream.number_in(s.payload) == last}
    return seen & {testbed.interface(end) for link in testbed.api.get("/network")["links"] for end in link["ends"]}
