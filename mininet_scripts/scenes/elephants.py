"""Elephants: judged at the fifth packet, as from a capture, at 5,000 flows a second, and steered apart."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mininet_scripts.agents import Agents, copies_made
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import is_guest, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.contest import Contest, Outcomes, compare
from mininet_scripts.traffic.many_flows import ShortFlows, draw_short_flows, send_new_flows
from mininet_scripts.traffic.pcap import capturing
from mininet_scripts.traffic.streams import unreached
from switch_models.flows import collected, features
from switch_models.flows.extraction import read_flows
from switch_models.flows.records import CUT, ELEPHANT_BYTES, HEAD, SECOND, Flows, flow_keys

APPS = ("controller_apps.elephants",)
CAPACITY = 5_000_000
TOPOLOGY = "leafspine:4,2,4" if is_guest() else "fattree:4"

NEW_FLOWS_A_SECOND = 5000
# On the guest each new flow costs an upcall of milliseconds at every hop, so there are far fewer.
_CONTEST = Contest(2, 1, warm_up=2.5, mice_a_second=5) if is_guest() else Contest(2, 1)
_MIXED_FLOWS, _MIXED_SECONDS = (40, 4.0) if is_guest() else (100, 2.0)
_NEW_FLOWS_OFFERED = 100 if is_guest() else NEW_FLOWS_A_SECOND
_PATIENCE_SECONDS = 3  # For reports that are due within a fraction of a second.
_LEAST_GAIN_AT_STAKE = 1.4  # Of collision-free routes over the hash's, for a contest to tell steering from none.


def play(testbed: Testbed) -> Iterator[Check]:
    file = testbed.folder / "collected.csv"
    testbed.configure(elephants={"collect": str(file)})
    with Agents(testbed.controller) as agents:
        captured = send_mixed_flows(testbed)
        yield from check_verdicts(testbed, agents, captured)
        yield from check_steering(compare(testbed, _CONTEST))
        yield from check_features(file, captured)
        yield from check_new_flows(testbed, agents, seconds=2)


def send_mixed_flows(testbed: Testbed, seconds: float = _MIXED_SECONDS) -> Flows:
    """TCP flows of all sizes from one host, as a capture at its switch port shows them."""
    source, destination = testbed.farthest_hosts()
    unreached([(source, destination)])
    port = next(host["port"] for host in testbed.api.get("/network")["hosts"] if host["name"] == source.name)
    drawn = draw_short_flows([(source, destination)], _MIXED_FLOWS / _MIXED_SECONDS, seconds, random.Random(0))
    flows = ShortFlows(drawn, half_close=True)
    with capturing(testbed.interface(port), path := testbed.folder / "mixed.pcap"):
        flows.start(patience=3).result()
    heads, sizes, replies = read_flows(path)
    is_sent = np.array([key.dport == flows.port for key in flow_keys(heads)], bool)
    return Flows(heads[is_sent], sizes[is_sent], replies[is_sent])


def check_verdicts(testbed: Testbed, agents: Agents, captured: Flows) -> Iterator[Check]:
    names = [str(key) for key in flow_keys(captured.heads)]
    # A counter may be off by the packets that the agent has seen as copies too, which are at most half of a flow.
    large = [name for name, size in zip(names, captured.sizes, strict=True) if size > 2 * ELEPHANT_BYTES]
    listed: dict[str, Any] = {}

    def missed() -> list[str]:
        listed.update((flow["name"], flow) for flow in testbed.api.get("/elephants", limit=1000))
        return [name for name in large if listed.get(name, {}).get("stage") not in ("confirmed", "caught")]

    totals = _totals(agents)
    wait_until(lambda: not missed(), _PATIENCE_SECONDS, interval=0.2)
    title = f"large flows that neither a model nor a counter found, of {len(large)}"
    yield Check.none(title, len(missed()), "flows").provided(large, "the capture has none")

    fifth_packets = captured.heads["start"] / SECOND + captured.heads["forward"]["at"][:, -1] / 1e6
    verdicts = (listed.get(name, {}).get("judged") for name in names)
    delays = [1000 * (judged - fifth) for judged, fifth in zip(verdicts, fifth_packets, strict=True) if judged]
    title = f"fifth packet to the controller's verdict, median of {len(delays)}"
    yield _median_time(title, delays, 3, 30)

    # By the scores, since the counters correct the stages.
    is_predicted = np.array([(listed.get(name, {}).get("score") or 0) >= CUT for name in names], bool)
    is_elephant = captured.sizes > ELEPHANT_BYTES
    for kind, are_right in ("elephants", is_predicted[is_elephant]), ("mice", ~is_predicted[~is_elephant]):
        title = f"{kind} that were taken for such at their fifth packet, of {len(are_right)}"
        yield Check.at_least(title, _share(are_right), "share", None, 0.5)

    sent = totals["report_bytes"] / max(totals["classified"], 1)
    reports = Check.at_most("reports to the controller, for each flow of five packets", sent, "bytes", None, 1000)
    yield reports.provided(totals["suspects"], "no flow was reported")


def check_features(file: Path, captured: Flows) -> Iterator[Check]:
    """The agent gets each copy a moment after the capture, so the times are compared by themselves."""
    keys = flow_keys(captured.heads)
    wait_until(lambda: {*keys} <= {*flow_keys(read_collected(file).heads)}, 10, interval=0.2)
    live = read_collected(file)
    rows = {key: row for row, key in enumerate(flow_keys(live.heads))}
    is_known = np.array([key in rows for key in keys], bool)
    known_rows = [rows[key] for key in keys if key in rows]
    ours, theirs = live.heads[known_rows], captured.heads[is_known]
    lags = np.abs(ours["forward"]["at"] - theirs["forward"]["at"])[:, 1:] / 1000
    ours["forward"]["at"] = theirs["forward"]["at"]
    untimed = [
        column for name, column in features.COLUMNS.items() if not name.endswith("_gap") or name not in features.HISTORY
    ]
    equal = int((features.compute(ours) == features.compute(theirs))[:, untimed].all(axis=1).sum())
    title = f"flows whose live features differ from a capture's, of {len(keys)}"
    yield Check.none(title, len(keys) - equal, "flows").provided(keys, "the capture has none")
    yield _median_time("their packets' times differ by, at the median", lags.ravel().tolist(), None, 5)
    # Each kind weighs the same, or the many mice would hide the loss of every elephant's label.
    is_elephant = captured.sizes[is_known] > ELEPHANT_BYTES
    agrees = (live.sizes[known_rows] > ELEPHANT_BYTES) == is_elephant
    agreement = (_share(agrees[is_elephant]) + _share(agrees[~is_elephant])) / 2
    yield Check.near_one("collected elephants and mice that have the capture's label", agreement, 0.2)


def read_collected(file: Path) -> Flows:
    """Returns the flows that the controller has written so far. It makes the file before it writes the first."""
    if file.exists() and file.stat().st_size:
        return collected.read(file)
    heads = np.zeros(0, HEAD)
    return Flows(heads, np.zeros(0, np.int64), heads["forward"])


def check_new_flows(testbed: Testbed, agents: Agents, seconds: float, most_senders: int = 4) -> Iterator[Check]:
    """A software switch reads only 32 packets from a port in each of its rounds, so several hosts send.

    Each sends to another on its switch, if there is one, since no link of the scene could carry it all.
    """
    hosts = sorted(testbed.net.hosts, key=testbed.switch_of)
    neighbours = [[*group] for _, group in groupby(hosts, testbed.switch_of)]
    local = [pair for group in neighbours if len(group) > 1 for pair in pairwise([*group, group[0]])]
    pairs = (local or [*pairwise([*hosts, hosts[0]])])[:most_senders]
    unreached(pairs)
    bridges = {testbed.bridges[testbed.switch_of(source)] for source, _ in pairs}
    count, before = round(_NEW_FLOWS_OFFERED * seconds), _totals(agents)
    flows = send_new_flows(pairs, _NEW_FLOWS_OFFERED * 1.05, count, lambda: sum(map(copies_made, bridges)))
    during = Counter[str]()

    def unjudged() -> int:
        return max(flows.sent - during["classified"], 0) + max(during["suspects"] - during["verdicts"], 0)

    def are_all_judged() -> bool:
        nonlocal during
        during = _totals(agents) - before
        return not unjudged()

    wait_until(are_all_judged, _PATIENCE_SECONDS)
    # Up to the last verdict, or an agent that falls behind would seem as fast as the senders.
    latest = testbed.api.get("/elephants", limit=50)
    end = max([flows.end, *(flow["judged"] or 0 for flow in latest if flow["dport"] == flows.port)])
    rate = during["classified"] / (end - flows.start)
    title = "new flows that one agent process classifies"
    if is_guest():
        yield Check.skipped(title, f"the guest's switches cannot take in {NEW_FLOWS_A_SECOND:,} a second")
    else:
        yield Check.at_least(title, rate, "a second", NEW_FLOWS_A_SECOND, 2000)
    left = Check.none(f"flows left unclassified, of {flows.sent:,}", unjudged(), "flows")
    yield left.provided(flows.sent > count / 2, f"the switches took in under half of {count:,}")
    too_slow = Check.none("copies that the agent was too slow for", during["copies_lost"], "packets")
    yield too_slow.provided(during["copies"], "no copy reached it")


def check_steering(outcomes: Outcomes | None) -> Iterator[Check]:
    ruled, of_static, of_hashed, mice, moves = titles = (
        "long flows that got a rule of their own",
        "their goodput, of that on collision-free routes",
        "their goodput, against the fabric's hashing",
        "p99 completion time of mice among them, against hashing",
        "the most that one of them was moved",
    )
    if not outcomes:
        yield from (Check.skipped(title, "no two hosts have a link between them") for title in titles)
        return
    steered, hashed, static = outcomes
    yield Check.near_one(ruled, steered.with_rules / sum(map(len, steered.goodputs)), 0.2)
    yield Check.at_least(of_static, steered.goodput / static.goodput, "share", 0.96, 0.8)
    # From the paths and not the goodputs, so that no fault or noise can have a check skipped.
    if (at_stake := 1 / np.mean(hashed.link_shares)) >= _LEAST_GAIN_AT_STAKE:
        yield Check.at_least(of_hashed, steered.goodput / hashed.goodput, "times", 1.3, 1.1)
    else:
        yield Check.skipped(of_hashed, f"the hash collides so little here that the best is {at_stake:.2f} times")
    for check in (
        Check.at_most(mice, steered.mice_percentile(99) / hashed.mice_percentile(99), "times", 0.5, 1),
        # Waits of 0.5, 1 and 2 s between moves leave room for four in a race.
        Check.at_most(moves, steered.most_moves, "times", None, 4),
    ):
        yield check.provided(steered.with_rules, "no flow was steered")


def _median_time(title: str, milliseconds: list[float], target: float | None, limit: float) -> Check:
    if not milliseconds:
        return Check.failed(title, "no flow got that far")
    median = float(np.median(milliseconds))
    if is_guest():
        return Check.skipped(title, f"{median:.1f} ms, but the guest's slow system calls set its times")
    return Check.at_most(title, median, "ms", target, limit)


def _share(truths: NDArray[np.bool_]) -> float:
    return float(truths.sum() / max(len(truths), 1))


def _totals(agents: Agents) -> Counter[str]:
    return sum(map(Counter, agents.statistics().values()), Counter())
