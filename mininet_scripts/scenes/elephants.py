"""Elephants: judged at the fifth packet, as from a capture, at 5,000 flows a second, and steered apart."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from mininet_scripts.agents import Agents
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.contest import Contest, Outcomes, compare
from mininet_scripts.traffic.many_flows import ShortFlows, draw_short_flows, send_new_flows
from mininet_scripts.traffic.pcap import capturing
from mininet_scripts.traffic.streams import unreached
from switch_models.agent.bridges import agent_port_name
from switch_models.flows import collected, features
from switch_models.flows.extraction import read_flows
from switch_models.flows.records import ELEPHANT_BYTES, SECOND, Flows, flow_keys

APPS = ("controller_apps.elephants",)
CAPACITY = 5_000_000

NEW_FLOWS_A_SECOND = 5000
_PERMUTATIONS = 2


def play(testbed: Testbed) -> Iterator[Check]:
    file = testbed.folder / "collected.csv"
    testbed.configure(elephants={"collect": str(file)})
    with Agents(testbed.controller) as agents:
        captured = send_mixed_flows(testbed)
        yield from check_verdicts(testbed, agents, captured)
        if outcomes := compare(testbed, Contest(_PERMUTATIONS, static_runs=1)):
            yield from check_steering(outcomes)
        yield from check_features(file, captured)
        yield from check_new_flows(testbed, agents, seconds=2)


def send_mixed_flows(testbed: Testbed, seconds: float = 2) -> Flows:
    """TCP flows of all sizes from one host, as a capture at its switch port shows them."""
    source, destination = testbed.farthest_hosts()
    unreached([(source, destination)])
    port = next(host["port"] for host in testbed.api.get("/network")["hosts"] if host["name"] == source.name)
    flows = ShortFlows(draw_short_flows([(source, destination)], 50, seconds, random.Random(0)))
    with capturing(testbed.interface(port), path := testbed.folder / "mixed.pcap"):
        flows.start(patience=3).result()
    heads, sizes, replies = read_flows(path)
    is_sent = np.array([key.dport == flows.port for key in flow_keys(heads)], bool)
    return Flows(heads[is_sent], sizes[is_sent], replies[is_sent])


def check_verdicts(testbed: Testbed, agents: Agents, captured: Flows) -> Iterator[Check]:
    totals = _totals(agents)
    listed = {flow["name"]: flow for flow in testbed.api.get("/elephants", limit=1000)}
    names = [str(key) for key in flow_keys(captured.heads)]
    fifth_packets = captured.heads["start"] / SECOND + captured.heads["forward"]["at"][:, -1] / 1e6
    verdicts = (listed.get(name, {}).get("judged") for name in names)
    delays = [1000 * (judged - fifth) for judged, fifth in zip(verdicts, fifth_packets, strict=True) if judged]
    median = float(np.median(delays)) if delays else np.inf
    yield Check.at_most(f"fifth packet to the controller's verdict, median of {len(delays)}", median, "ms", 3, 30)

    # A counter may be off by the few packets that the agent has seen as copies too.
    large = [name for name, size in zip(names, captured.sizes, strict=True) if size > 2 * ELEPHANT_BYTES]
    missed = [name for name in large if listed.get(name, {}).get("stage") not in ("confirmed", "caught")]
    yield Check.none(f"large flows that neither a model nor a counter found, of {len(large)}", len(missed), "flows")
    sent, flows = totals["report_bytes"], max(totals["classified"], 1)
    yield Check.at_most("reports to the controller, for each flow of five packets", sent / flows, "bytes", None, 1000)


def check_features(file: Path, captured: Flows) -> Iterator[Check]:
    """The agent gets each copy a moment after the capture, so the times are compared by themselves."""
    keys = flow_keys(captured.heads)
    wait_until(lambda: file.exists() and {*keys} <= {*flow_keys(collected.read(file).heads)}, 10, interval=0.5)
    live = collected.read(file)
    rows = {key: row for row, key in enumerate(flow_keys(live.heads))}
    is_known = np.array([key in rows for key in keys], bool)
    ours, theirs = live.heads[[rows[key] for key in keys if key in rows]], captured.heads[is_known]
    lags = np.abs(ours["forward"]["at"] - theirs["forward"]["at"])[:, 1:] / 1000
    ours["forward"]["at"] = theirs["forward"]["at"]
    untimed = [
        column for name, column in features.COLUMNS.items() if not name.endswith("_gap") or name not in features.HISTORY
    ]
    equal = int((features.compute(ours) == features.compute(theirs))[:, untimed].all(axis=1).sum())
    yield Check.none(f"flows whose live features differ from a capture's, of {len(keys)}", len(keys) - equal, "flows")
    yield Check.at_most("their packets' times differ by, at the median", float(np.median(lags)), "ms", None, 5)
    is_elephant = live.sizes[[rows[key] for key in keys if key in rows]] > ELEPHANT_BYTES
    agreement = float(np.mean(is_elephant == (captured.sizes[is_known] > ELEPHANT_BYTES)))
    yield Check.near_one("collected flows that have the capture's label", agreement, 0.2)


def check_new_flows(testbed: Testbed, agents: Agents, seconds: float, most_senders: int = 4) -> Iterator[Check]:
    """A software switch reads only 32 packets from a port in each of its rounds, so several hosts send.

    Each sends to another on its switch, if there is one, since no link of the scene could carry it all.
    """
    hosts = sorted(testbed.net.hosts, key=testbed.switch_of)
    neighbours = [[*group] for _, group in groupby(hosts, testbed.switch_of)]
    local = [pair for group in neighbours if len(group) > 1 for pair in pairwise([*group, group[0]])]
    pairs = (local or [*pairwise([*hosts, hosts[0]])])[:most_senders]
    unreached(pairs)
    ports = {agent_port_name(testbed.bridges[testbed.switch_of(source)]) for source, _ in pairs}

    def copies_made() -> int:
        return sum(int(Path(f"/sys/class/net/{port}/statistics/rx_packets").read_text()) for port in ports)

    count, before = round(NEW_FLOWS_A_SECOND * seconds), _totals(agents)
    took = send_new_flows(pairs, NEW_FLOWS_A_SECOND * 1.05, count, copies_made)
    time.sleep(0.2)
    during = _totals(agents) - before
    rate = during["classified"] / took
    yield Check.at_least("new flows that one agent process classifies", rate, "a second", NEW_FLOWS_A_SECOND, 2000)
    # On a busy machine Open vSwitch drops packets as they come in, and then no agent can see them.
    unjudged = count - during["classified"] + during["suspects"] - during["verdicts"]
    yield Check.at_most(f"flows left unclassified, of {count:,}", unjudged, "flows", 0, count / 2)
    yield Check.none("copies that the agent was too slow for", during["copies_lost"], "packets")


def check_steering(outcomes: Outcomes) -> Iterator[Check]:
    steered, hashed, static = outcomes
    of_static, of_hashed = steered.goodput / static.goodput, steered.goodput / hashed.goodput
    title = f"goodput of {len(steered.goodputs[0])} steered flows"
    yield Check.at_least(f"{title}, of that on collision-free routes", of_static, "share", 0.96, 0.8)
    # Where the hash causes few collisions, there is little to win.
    least = min(1.1, 0.8 * static.goodput / hashed.goodput)
    yield Check.at_least(f"{title}, against the fabric's hashing", of_hashed, "times", 1.3, least)
    ratio = steered.mice_percentile(99) / hashed.mice_percentile(99)
    yield Check.at_most("p99 completion time of mice among them, against hashing", ratio, "times", 0.5, 1)
    # Waits of 0.5, 1 and 2 s between moves leave room for four in a race.
    yield Check.at_most("the most that one of them was moved", steered.most_moves, "times", None, 4)


def _totals(agents: Agents) -> Counter[str]:
    return sum(map(Counter, agents.statistics().values()), Counter())
