"""Whether anything grows while slices, groups, flows, hosts, links and connections come and go, on Open vSwitch."""

import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address
from itertools import count, permutations
from pathlib import Path

import psutil
import typer

from benchmarks.table import sandboxed
from flowhelm.core.output import note, print_table
from mininet_scripts.agents import Agents
from mininet_scripts.controller import ALL_APPS
from mininet_scripts.customer import Customer
from mininet_scripts.system import run, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import PacedTransfer
from mininet_scripts.traffic.groups import join_all, send_to_each
from mininet_scripts.traffic.streams import Transfer, open_socket, unreached
from topologies.catalogue import load_topology

CAPACITY = 5_000_000
_REQUESTS, _GROUPS, _FLOWS = 15, 10, 200  # In each cycle, of about 3 s.
_CYCLES_PER_SAMPLE = 10
_FIRST_GROUP = IPv4Address("239.50.0.0")

Sample = dict[str, float]


class Churn:
    def __init__(self, testbed: Testbed, chance: random.Random) -> None:
        self._testbed, self._chance, self._hosts = testbed, chance, testbed.net.hosts
        self._customer, self._serial = Customer(testbed, chance, CAPACITY // 100), count(1)
        self._links = [link["ends"] for link in testbed.api.get("/network")["links"]]
        self.done = Counter[str]()

    def cycle(self) -> None:
        """No name, address or port comes twice, so whatever is kept by one of them would pile up."""
        testbed, chance = self._testbed, self._chance
        with ExitStack() as stack:
            stack.enter_context(Transfer(*chance.sample(self._hosts, 2), None, "cubic"))
            stack.enter_context(PacedTransfer(*chance.sample(self._hosts, 2), "default", True))
            self._stream_to_new_groups(stack)
            self._send_new_flows(stack)
            with testbed.link_down(chance.choice(self._links)):
                for _ in range(_REQUESTS):
                    self._customer.act()
            run("ovs-appctl", "bridge/reconnect", chance.choice(list(testbed.bridges.values())))
        self._customer.give_up()
        self._replace_a_host()
        testbed.wait_until_settled()
        self.done.update({"slices": _REQUESTS, "groups": _REQUESTS + _GROUPS, "flows": _FLOWS + 2})
        self.done.update(["link failures", "reconnections", "new hosts"])

    def _stream_to_new_groups(self, stack: ExitStack) -> None:
        groups = [str(_FIRST_GROUP + next(self._serial)) for _ in range(_GROUPS)]
        source, *members = self._chance.sample(self._hosts, 3)
        for member in members:
            join_all(stack, member, groups)
        sender = stack.enter_context(open_socket(source))
        send_to_each(((sender, group) for group in groups), 5000, spacing=0.002)

    def _send_new_flows(self, stack: ExitStack) -> None:
        source, destination = self._chance.sample(self._hosts, 2)
        sender = stack.enter_context(open_socket(source))
        for port in self._chance.sample(range(1024, 20_000), _FLOWS):
            for _ in range(6):
                sender.sendto(bytes(self._chance.randrange(20, 300)), (destination.IP(), port))
            time.sleep(0.001)

    def _replace_a_host(self) -> None:
        host = self._chance.choice(self._hosts)
        port, mac = host.defaultIntf(), (2 << 40 | next(self._serial)).to_bytes(6).hex(":")
        old_mac = port.updateMAC()
        host.cmd(f"ip link set {port} down")
        self._testbed.controller.wait_until(lambda: old_mac not in str(self._testbed.api.get("/network")), "forget it")
        host.cmd(f"ip link set {port} address {mac} up")
        host.cmd(f"ip route add default dev {port}")
        for other in self._hosts:
            other.cmd("ip neighbour flush all")
        if unreached(permutations(self._hosts, 2), seconds=20, retry=0.3):
            raise RuntimeError(f"{host} is not reached with its new address")


def sample(testbed: Testbed, agents: Agents) -> Sample:
    """Once all that the cycles made has ended or timed out."""
    wait_until(lambda: not any(map(testbed.api.get, ("/groups", "/elephants", "/paced"))), 20, interval=0.5)
    time.sleep(4)  # Old trees and paths linger.
    figures: Sample = {}
    for name, owner in (("controller", testbed.controller), ("agent", agents)):
        family = [process := psutil.Process(owner.process.pid), *process.children(recursive=True)]
        figures[f"{name}: MiB"] = sum(member.memory_info().rss for member in family) / 2**20
        figures[f"{name}: open files"] = sum(member.num_fds() for member in family)
        figures[f"{name}: threads"] = sum(member.num_threads() for member in family)
    figures["database and its log: KiB"] = sum(file.stat().st_size for file in testbed.folder.glob("state.db*")) / 1024
    entries = testbed.entries()
    for name, sign in (
        ("rules", "cookie=0xf1"),
        ("agents' entries", "cookie=0xf2"),
        ("groups", "group_id="),
        ("meters", " meter="),
    ):
        figures[name] = sum(sign in entry for entry in entries)
    return figures


def churn(minutes: float, seed: int, folder: Path) -> Iterator[tuple[Sample, Counter[str]]]:
    testbed = Testbed(load_topology("ba:6"), folder, CAPACITY, CAPACITY, ALL_APPS)
    testbed.configure(multicast={"stream_timeout": "2s", "query_interval": "2s"})
    with Agents(testbed.controller) as agents:
        work, end = Churn(testbed, random.Random(seed)), time.monotonic() + 60 * minutes
        unreached(permutations(testbed.net.hosts, 2))
        while time.monotonic() < end:
            for _ in range(_CYCLES_PER_SAMPLE):
                work.cycle()
            figures = sample(testbed, agents)
            note(" ".join(f"{value:.1f}" for value in figures.values()))
            yield figures, work.done.copy()
            if trouble := re.search(
                "(?s)(Traceback|repairing).*", testbed.controller.log() + agents.log_file.read_text()
            ):
                note(trouble[0][:600])
    if trouble:
        raise RuntimeError("the logs tell of a crash, or of entries that changed by themselves")


def main(minutes: float = 30, seed: int = 0) -> None:
    """Prints the median of each figure in each fifth of the run."""
    samples, totals = zip(*sandboxed(partial(churn, minutes, seed)), strict=True)
    parts = min(5, len(samples))
    fifths = [samples[len(samples) * part // parts : len(samples) * (part + 1) // parts] for part in range(parts)]
    print_table(
        ["minutes", *(f"{minutes * part / parts:g}-{minutes * (part + 1) / parts:g}" for part in range(parts))],
        ([name, *(f"{statistics.median(s[name] for s in fifth):,.0f}" for fifth in fifths)] for name in samples[0]),
    )
    print(", ".join(f"{number:,} {what}" for what, number in totals[-1].items()))


if __name__ == "__main__":
    typer.run(main)
