"""Cache: the same traffic through the agent's table under three policies, counted at the switch and simulated."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mininet_scripts.agents import Agents
from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.scenes.check import Check
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.replay import replay
from mininet_scripts.traffic.streams import unreached
from switch_models.agent.bridges import agent_port_name
from switch_models.cache.requests import Records, make_requests
from switch_models.cache.simulate import plan, simulate
from switch_models.cache.traces import Kind, Trace
from switch_models.flows.records import HEAD_PACKETS
from switch_models.pipeline import AGENT_COOKIE_MARK, COOKIE_MARK_MASK

APPS = ("controller_apps.elephants",)

POLICIES = "lru", "rlr", "default"
TABLE_SIZE = 48
_SECONDS = 4.0
_LASTING_FLOWS, _BRIEF_FLOWS_A_SECOND = 40, 50
_FIRST_GAPS = 0.04  # Seconds: longer than Open vSwitch takes to apply a new entry.


class Round(NamedTuple):
    """One replay under one policy."""

    counted: int  # Misses, as the packets that the switch sent to the agent's port.
    simulated: int
    wrong: int
    entries: int  # In the switch's table at the end.
    others_changed: int
    evictions: int
    eviction_seconds: float


def play(testbed: Testbed) -> Iterator[Check]:
    testbed.configure(elephants={"steer": False})
    packets = mixed_flows(_SECONDS)
    rounds = {policy: play_round(testbed, packets, policy, TABLE_SIZE) for policy in POLICIES}
    for policy, one in rounds.items():
        title = f"{policy}: {one.counted:,} misses at the switch, of the simulator's {one.simulated:,}"
        yield Check.near_one(title, one.counted / one.simulated, 0.2)
    learned, all_rounds = rounds["default"], rounds.values()
    yield Check.at_most("default's misses, of lru's", learned.counted / rounds["lru"].counted, "share", None, 1.05)
    microseconds = 1e6 * learned.eviction_seconds / max(learned.evictions, 1)
    yield Check.at_most("one of default's eviction decisions, mean", microseconds, "us", 100, 2000)
    sent, evictions = len(packets) * len(rounds), sum(one.evictions for one in all_rounds)
    title = f"lost or misrouted, of {sent:,}, through {evictions:,} evictions"
    yield Check.none(title, sum(one.wrong for one in all_rounds), "packets")
    entries = max(one.entries for one in all_rounds)
    yield Check.at_most("entries in the switch's table", entries, "entries", TABLE_SIZE, TABLE_SIZE)
    yield Check.none("other owners' rules that changed", sum(one.others_changed for one in all_rounds), "rules")


def mixed_flows(seconds: float, seed: int = 0) -> Records:
    """Flows that last, each with a slow beat of its own, among a stream of brief ones that crowd them out."""
    rng, head = np.random.default_rng(seed), np.arange(HEAD_PACKETS) * _FIRST_GAPS
    lasting = [
        np.concatenate([head, np.arange(head[-1] + beat, seconds, beat)]) + rng.uniform(0, beat)
        for beat in rng.uniform(0.2, 0.3, _LASTING_FLOWS)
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
    others = other_rules(bridge)
    with Agents(testbed.controller, "--table-size", size, "--policy", policy) as agents:
        before = copies_sent(bridge)
        sent, wrong = replay(packets, source, destination)
        counted, entries = copies_sent(bridge) - before, len(agent_entries(bridge))
        changed = len(others - other_rules(bridge))
        statistics = agents.statistics()[switch]
    (run,) = plan(Trace("the replay", Kind.PACKETS, sent, has_times=True), [size], is_polled=True)
    evictions = statistics["evictions"], statistics["eviction_ns"] / 1e9
    return Round(counted, simulate(run, policy).misses, wrong, entries, changed, *evictions)


def copies_sent(bridge: str) -> int:
    """The miss rule's own counter would not do: Open vSwitch credits a flow's latest misses to its new entry."""
    return int(re.findall(r"tx pkts=(\d+)", ovs_ofctl("dump-ports", bridge, agent_port_name(bridge)))[0])


def other_rules(bridge: str) -> set[str]:
    return {*ovs_ofctl("dump-flows", bridge, "--no-stats").splitlines()} - {*agent_entries(bridge)}


def agent_entries(bridge: str) -> list[str]:
    owned = f"cookie={AGENT_COOKIE_MARK:#x}/{COOKIE_MARK_MASK:#x}"
    return ovs_ofctl("dump-flows", bridge, "--no-stats", owned).splitlines()
