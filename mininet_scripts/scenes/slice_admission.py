"""The same burst of requests, too many for the network, under each kind of admission policy."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from controller_apps.fabric.ledger import RESERVABLE_PERCENT
from flowhelm.core.errors import RefusedError
from mininet_scripts.emulation import dump_entries
from mininet_scripts.scenes.check import Check
from mininet_scripts.scenes.slice_paths import on_their_paths
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.streams import new_port
from switch_models.pipeline import Kind, Owner

_REQUESTS = 48
_HOSTS = 4
_SHARE_OF_LINK = 0.2
_SAMPLED = 3
_WINDOW = "300ms"
_REASONS = ("no capacity: ", "delay bound: ", "price: ")


def bursts(testbed: Testbed, policies: Sequence[str] = ("nr", "dsara", "default")) -> Iterator[Check]:
    """Leaves the controller with an empty config."""
    requests = _make_requests(testbed)
    for policy in policies:
        testbed.configure(slicing={"policy": policy, "window": _WINDOW})
        yield from (check._replace(check=f"{policy}: {check.check}") for check in _burst(testbed, requests))
    testbed.configure()
    made = [policy for app in testbed.api.get("/decisions") for policy in app["policies"] if app["app"] == "slicing"]
    idle = {*policies} - {policy["policy"] for policy in made if policy["decisions"]}
    failures = Check.none("times that an admission policy failed", sum(policy["fallbacks"] for policy in made), "times")
    yield failures.provided(not idle, f"{', '.join(sorted(idle))} decided nothing")


def _make_requests(testbed: Testbed) -> list[dict[str, Any]]:
    chance = random.Random(0)
    hosts = [host.name for host in testbed.net.hosts]
    hosts = chance.sample(hosts, min(len(hosts), _HOSTS))
    capacity = min((link["capacity"] for link in testbed.api.get("/network")["links"]), default=20_000_000)
    return [
        {
            "type": chance.choice(["embb", "urllc", "mmtc"]),
            "endpoints": chance.sample(hosts, 2),
            "port": new_port(),
            "bandwidth": round(capacity * _SHARE_OF_LINK),
            "price": round(chance.lognormvariate(0, 1), 3),
        }
        for _ in range(_REQUESTS)
    ]


def _burst(testbed: Testbed, requests: list[dict[str, Any]]) -> Iterator[Check]:
    def ask(request: dict[str, Any]) -> Any:
        try:
            return testbed.api.request("POST", "/slices", request)
        except RefusedError as refusal:
            return str(refusal)

    with ThreadPoolExecutor(len(requests)) as customers:
        answers = list(customers.map(ask, requests))
        admitted = [answer for answer in answers if isinstance(answer, dict)]
        refusals = [answer for answer in answers if isinstance(answer, str)]
        is_explained = all(refusal.startswith(_REASONS) for refusal in refusals)
        check = f"admitted of {len(requests)} requests, and the rest told why not"
        yield Check.at_least(check, len(admitted), "slices", None, 1).provided(is_explained, "a refusal gave no reason")
        yield Check.none("slices in the switches' tables not as admitted", _misinstalled(testbed, admitted), "slices")
        yield Check.none("links and nodes promised more than they have", _oversubscribed(testbed, admitted), "places")
        sample = admitted[:: -max(len(admitted) // _SAMPLED, 1)][:_SAMPLED]
        yield on_their_paths("packets on the embedded paths of a sample", testbed, *sample)
        list(customers.map(lambda slice_: testbed.api.request("DELETE", f"/slices/{slice_['name']}"), admitted))


def _misinstalled(testbed: Testbed, admitted: list[Any]) -> int:
    """Each slice's rules, as Open vSwitch lists them, must be on the switches of its path, and select its port."""
    switches: dict[Owner, set[str]] = defaultdict(set)
    ports: dict[Owner, set[int]] = defaultdict(set)
    for switch, bridge in testbed.bridges.items():
        for entry in dump_entries(bridge):
            cookie = re.search(r"cookie=(0x\w+)", entry)
            if (owner := cookie and Owner.of(int(cookie[1], 16))) and owner.kind == Kind.SLICE:
                switches[owner].add(switch)
                ports[owner].update(map(int, re.findall(r"tp_(?:src|dst)=(\d+)", entry)))
    found = Counter((*ports[owner], frozenset(switches[owner])) for owner in switches)
    found.subtract((slice_["port"], frozenset(slice_["path"])) for slice_ in admitted)
    return sum(map(abs, found.values()))


def _oversubscribed(testbed: Testbed, admitted: list[Any]) -> int:
    """By the answers that the customers got, not by the controller's own accounts. A function takes 5 CPU."""
    links = {frozenset(link["ends"]): link["capacity"] for link in testbed.api.get("/network")["links"]}
    left: dict[object, float] = {ends: capacity * RESERVABLE_PERCENT / 100 for ends, capacity in links.items()}
    left |= {node["name"]: node["cpu"] for node in testbed.api.get("/nodes")}
    for slice_ in admitted:
        for ends in slice_["links"]:
            left[frozenset(ends)] -= slice_["bandwidth"]
        for node in slice_["functions"].values():
            left[node] -= 5
    return sum(amount < 0 for amount in left.values())
