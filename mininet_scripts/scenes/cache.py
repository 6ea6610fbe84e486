"""Cache: the same traffic through the agent's table under three policies, counted at the switch and simulated."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mininet_scripts.agents import Agents, copies_made
from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import is_guest
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.replay import replay
from mininet_scripts.traffic.streams import unreached
from switch_models.cache.requests import Records, make_requests
from switch_models.cache.simulate import plan, simulate
from switch_models.cache.traces import Kind, Trace
from switch_models.flows.records import HEAD_PACKETS
from switch_models.pipeline import AGENT_COOKIE_MARK, COOKIE_MARK_MASK, Table

APPS = ("controller_apps.elephants",)

POLICIES = "lru", "rlr", "default"
# The guest gets a third of the load, and so takes longer to teach `default` as much.
TABLE_SIZE, _LASTING_FLOWS, _BRIEF_FLOWS_A_SECOND, SECONDS = (16, 13, 40, 6.0) if is_guest() else (48, 40, 120, 3.0)
_BEATS = 0.12, 0.2  # The least and most seconds between a lasting flow's packets.
_FIRST_GAPS = 0.01
# No controller would put it back, had the agent deleted it.
_FOREIGN_RULE = f"table={Table.AGENT:d},priority=100,cookie=7,udp,tp_dst=9,actions=drop"


class Round(NamedTuple):
    """One replay under one policy."""

    counted: int  # Misses, as the packets that the switch sent to the agent's port.
    simulated: int
    compulsory: int  # The misses that a table of any size would have: each flow's first five packets.
    sent: int
    wrong: int
    entries: int  # In the switch's table at the end.
    others_changed: int
    evictions: int
    eviction_seconds: float

    @property
    def capacity_misses(self) -> int:
        return self.counted - self.compulsory


def play(testbed: Testbed) -> Iterator[Check]:
    testbed.configure(elephants={"steer": False})
    packets = mixed_flows(SECONDS)
    yield from check_rounds({policy: play_round(testbed, packets, policy, TABLE_SIZE) for policy in POLICIES})


def check_rounds(rounds: dict[str, Round]) -> Iterator[Check]:
    for policy, one in rounds.items():
        title = f"{policy}: {one.counted:,} misses at the switch, of the simulator's {one.simulated:,}"
        yield Check.near_one(title, one.counted / one.simulated, 0.1)
    learned, lru, all_rounds = rounds["default"], rounds["lru"], rounds.values()
    title = f"default's {learned.capacity_misses:,} capacity misses, of lru's {lru.capacity_misses:,}"
    saving = Check.at_most(title, learned.capacity_misses / max(lru.capacity_misses, 1), "share", None, 0.8)
    yield saving.provided(min(learned.capacity_misses, lru.capacity_misses) > 0, "the table was never too small")

    microseconds = 1e6 * learned.eviction_seconds / max(learned.evictions, 1)
    sent, evictions = sum(one.sent for one in all_rounds), sum(one.evictions for one in all_rounds)
    title = f"lost or misrouted, of {sent:,}, through {evictions:,} evictions"
    entries = [one.entries for one in all_rounds]
    size = Check.at_most("entries in the switch's table", max(entries), "entries", TABLE_SIZE, TABLE_SIZE)
    for check in (
        Check.at_most("one of default's eviction decisions, mean", microseconds, "us", 100, 2000),
        Check.none(title, sum(one.wrong for one in all_rounds), "packets"),
        size.provided(min(entries) >= TABLE_SIZE, f"one round left only {min(entries)}"),
        Check.none("other owners' rules that changed", sum(one.others_changed for one in all_rounds), "rules"),
    ):
        yield check.provided(all(one.evictions for one in all_rounds), "a round had no eviction")


def mixed_flows(seconds: float, seed: int = 0) -> Records:
    """Flows that last, each with a slow beat of its own, among a stream of brief ones that crowd them out."""
    rng, head = np.random.default_rng(seed), np.arange(HEAD_PACKETS) * _FIRST_GAPS
    lasting = [
        np.concatenate([head, np.arange(head[-1] + beat, seconds, beat)]) + rng.uniform(0, beat)
        for beat in rng.uniform(*_BEATS, _LASTING_FLOWS)
    ]
    brief = [head + start for start in rng.uniform(0, seconds, round(_BRIEF_FLOWS_A_SECOND * seconds))]
    times = np.concatenate([*lasting, *brief])
    flows = np.arange(len(lasting) + len(brief)).repeat([len(flow) for flow in (*lasting, *brief)])
    packets = make_requests(flows, time=times, length=rng.integers(80, 200, flows[-1] + 1)[flows])
    return packets[times.argsort()][: np.count_nonzero(times < seconds)]


def play_round(testbed: Testbed, packets: Records, policy: str, size: int) -> Round:
    source, destination = testbed.farthest_hosts()
    unreached([(source, destination)])
    switch = testbed.switch_of(source)
    bridge = testbed.bridges[switch]
    ovs_ofctl("add-flow", bridge, _FOREIGN_RULE)
    others = other_rules(bridge)
    with Agents(testbed.controller, "--table-size", size, "--policy", policy) as agents:
        before = copies_made(bridge)
        sent, wrong = replay(packets, source, destination)
        counted, entries = copies_made(bridge) - before, len(agent_entries(bridge))
        statistics = agents.statistics()[switch]
    changed = len(others - other_rules(bridge))
    trace = Trace("the replay", Kind.PACKETS, sent, has_times=True)
    run, roomy = plan(trace, [size, len(sent)], is_polled=True)
    misses = counted, simulate(run, policy).misses, simulate(roomy, "lru").misses
    evictions = statistics["evictions"], statistics["eviction_ns"] / 1e9
    return Round(*misses, len(sent), wrong, entries, changed, *evictions)


def other_rules(bridge: str) -> set[str]:
    return {*ovs_ofctl("dump-flows", bridge, "--no-stats").splitlines()} - {*agent_entries(bridge)}


def agent_entries(bridge: str) -> list[str]:
    owned = f"cookie={AGENT_COOKIE_MARK:#x}/{COOKIE_MARK_MASK:#x}"
    return ovs_ofctl("dump-flows", bridge, "--no-stats", owned).splitlines()
