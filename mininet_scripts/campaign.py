"""A seeded run of faults, with every app running, traffic flowing and requests coming. Run it inside a sandbox."""

import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from controller_apps.fabric.ledger import RESERVABLE_PERCENT
from flowhelm.core.errors import FlowhelmError
from mininet_scripts.agents import Agents
from mininet_scripts.controller import ALL_APPS
from mininet_scripts.customer import Customer
from mininet_scripts.faults import Faults
from mininet_scripts.scenes.multicast import Cast, broadcast, watching
from mininet_scripts.system import run
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import PacedTransfer
from mininet_scripts.traffic.streams import Transfer, broadcast_copies, unreached
from switch_models.pipeline import COOKIE_MARK
from topologies.model import Topology

CAPACITY = 5_000_000
_STREAMED_GROUP = "239.3.0.1"
# The fabric's, the routes' and the hosts' rules, except those of the broadcast tree, whose shape has a history.
_LASTING_RULE = re.compile(r"cookie=0xf10[123](?!.*(table=52|priority=310))")
_SECONDS_TO_CONVERGE = 30


class Outcome(NamedTuple):
    fault: str
    seconds: float  # From the fault's end until every check held.
    broken: list[str]


def run_campaign(topology: Topology, folder: Path, rounds: int, seed: int) -> Iterator[Outcome]:
    """A round has each kind of fault once."""
    run("mount", "--no-mtab", "--types", "tmpfs", "--options", "size=64m", "tmpfs", folder)
    testbed, chance = Testbed(topology, folder, CAPACITY, CAPACITY, ALL_APPS), random.Random(seed)
    with Agents(testbed.controller) as agents:
        faults, cast = Faults(testbed, agents, chance).by_name, Cast.of(testbed)
        customer = Customer(testbed, chance, CAPACITY // 20)
        unreached(permutations(testbed.net.hosts, 2))
        testbed.wait_until_settled()
        desired = set(filter(_LASTING_RULE.search, testbed.entries()))
        for _ in range(rounds):
            with ExitStack() as traffic:
                feed, members = traffic.enter_context(broadcast(testbed, cast, _STREAMED_GROUP))
                traffic.enter_context(Transfer(cast.members[0], cast.source, None, "cubic"))
                traffic.enter_context(PacedTransfer(cast.source, cast.members[-1]))
                for name in chance.sample(list(faults), len(faults)):
                    with watching(feed, members) as during, faults[name]():
                        customer.act()
                        copies = broadcast_copies(chance.choice(testbed.net.hosts), testbed.net.hosts, seconds=0.03)
                    healed = time.monotonic()
                    while (broken := list(_find_broken(testbed, customer, desired))) and (
                        time.monotonic() < healed + _SECONDS_TO_CONVERGE
                    ):
                        time.sleep(0.3)
                    seconds = time.monotonic() - healed
                    with watching(feed, members) as after:
                        time.sleep(0.2)
                    broken += ["a broadcast looped during the fault"] * (max(copies.values()) > 1)
                    broken += ["a member got a packet twice"] * any(during.twice + after.twice)
                    broken += ["a member has lost its stream"] * (max(after.lost) > 100)
                    yield Outcome(name, seconds, broken)


def _find_broken(testbed: Testbed, customer: Customer, desired: set[str]) -> Iterator[str]:
    try:
        network = testbed.api.get("/network")
        is_whole = all(s["connected"] for s in network["switches"]) and all(link["up"] for link in network["links"])
        if not (network["settled"] and is_whole) or network["problems"]:
            yield f"the controller has not settled: {network['problems']}"
            return
        slices = testbed.api.get("/slices")
        yield from _broken_promises(testbed, customer, slices)
        yield from _broken_slices(testbed, network, slices)
    except FlowhelmError as error:
        yield str(error)
        return
    if lost := unreached(permutations(testbed.net.hosts, 2), seconds=0.5):
        yield f"{len(lost)} pairs of hosts do not reach each other"
    elif set(broadcast_copies(testbed.net.hosts[0], testbed.net.hosts, seconds=0.1).values()) != {1}:
        yield "a broadcast does not reach each host once"
    entries = testbed.entries()
    if any(f"cookie={COOKIE_MARK:#x}," in entry for entry in entries):
        yield "a rule that nobody declared is still there"
    if drift := desired.symmetric_difference(filter(_LASTING_RULE.search, entries)):
        yield f"{len(drift)} rules are not as they were before any fault, such as {min(drift)}"


def _broken_promises(testbed: Testbed, customer: Customer, slices: list[Any]) -> Iterator[str]:
    held = {f"/slices/{slice_['name']}" for slice_ in slices}
    held |= {f"/groups/{group['name']}" for group in testbed.api.get("/groups") if group["static"]}
    customer.granted |= customer.in_doubt & held
    customer.in_doubt.clear()
    yield from (f"{path} was acknowledged, and is lost" for path in customer.granted - held)
    yield from (f"{path} was refused or removed, and is there" for path in held - customer.granted)


def _broken_slices(testbed: Testbed, network: Any, slices: list[Any]) -> Iterator[str]:
    owners = {rule["owner"] for switch in testbed.api.get("/flows") for rule in switch["rules"]}
    if {owner for owner in owners if owner.startswith("slice ")} != {f"slice {slice_['name']}" for slice_ in slices}:
        yield "the switches' rules are not those of the admitted slices"
    carried = Counter[frozenset[str]]()
    for slice_ in slices:
        source, destination = slice_["endpoints"]
        trace = testbed.api.get("/trace", src=source, dst=destination, proto="udp", dport=slice_["port"])
        if slice_["state"] != "active" or not trace["delivered"] or trace["links"] != slice_["links"]:
            yield f"{slice_['name']} is not on its path: {slice_['reason'] or trace['verdict']}"
        for link in slice_["links"]:
            carried[frozenset(link)] += slice_["bandwidth"]
    for link in network["links"]:
        if not carried[frozenset(link["ends"])] <= link["reserved"] <= link["capacity"] * RESERVABLE_PERCENT / 100:
            yield f"the reservations of link {'-'.join(link['ends'])} are wrong"
