"""A running testbed: Mininet, its queues and UPF hosts, and the controller. Make it inside a sandbox."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import networkx as nx

from mininet_scripts import emulation
from mininet_scripts.controller import APPS, Controller
from mininet_scripts.delay_line import Impairment
from mininet_scripts.equipment import equip, upf_namespace
from mininet_scripts.traffic.impairment import impair
from switch_models.queues import UPF_PORT_SUFFIX
from topologies.files import as_document
from topologies.model import Topology

# A link in one direction, as the API names its ports: ("s1:2", "s4:1").
Crossing = tuple[str, str]


class Testbed:
    __test__ = False  # Tells pytest that this is no test class.

    def __init__(
        self,
        topology: Topology,
        folder: Path,
        capacity: int,
        ceiling: int | None = None,
        apps: Sequence[str] = (),
        arguments: Sequence[str] | None = None,
        is_impaired: bool = False,
    ) -> None:
        """`apps` run beside the fabric and slicing. `arguments` replace all of those, and may name another config.

        Links have the topology's delay, jitter and loss only if the testbed `is_impaired`.
        """
        self.topology, self.folder = topology, folder
        self.bridges = emulation.bridge_names(topology)
        document = as_document(topology)
        for switch in document["switches"].values():
            switch.pop("upf", None)  # That port is another network's. This one brings its own UPF hosts.
        (folder / "topology.json").write_text(json.dumps(document, indent=1, ensure_ascii=False))
        (folder / "config.json").write_text("{}")
        files = "--topology", str(folder / "topology.json"), "--config", str(folder / "config.json")
        self.controller = Controller(folder, *files, *([*APPS, *apps] if arguments is None else arguments))
        self.api = self.controller.api
        # Open vSwitch stops forwarding while it reads every route here again, after each link event. Only the
        # sandbox's own namespace is meant: the hosts keep their IPv6.
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
        self.datapath = emulation.start_open_vswitch(folder)
        self.net = emulation.build_network(topology, self.datapath)
        self.controller.wait_until_listening()
        self.has_fabric = self.api.is_listening()
        self.net.start()
        equip(topology, capacity, ceiling, only_queues=not self.has_fabric)
        emulation.deepen_port_buffers()
        self._impairments = ExitStack()
        if is_impaired:
            impair(dict(self._stated_impairments()), self._impairments)
        if self.has_fabric:
            self.wait_until_settled()
            self.controller.wait_until(self._is_equipped, "find the queues and UPF hosts")
        else:
            self.controller.wait_until(self._are_all_connected, "take every switch")

    def runs(self, app: str) -> bool:
        """Whether the controller has this one of Flowhelm's apps."""
        return self.has_fabric and any(found["app"] == app for found in self.api.get("/decisions"))

    def namespaces(self) -> dict[str, str]:
        """The network namespace of each host. A UPF host goes by its switch's name, and by its bridge's."""
        upfs = {
            name + UPF_PORT_SUFFIX: upf_namespace(bridge)
            for switch, bridge in self.bridges.items()
            for name in (bridge, switch)
        }
        return (upfs if self.has_fabric else {}) | {host.name: host.name for host in self.net.hosts}

    def wait_until_settled(self, links_down: int = 0) -> None:
        self.controller.wait_until_settled(len(self.topology.switches), len(self.topology.links) - links_down)

    def configure(self, **sections: dict[str, object]) -> None:
        """Replaces the controller's config, as an operator would."""
        (self.folder / "config.json").write_text(json.dumps(sections))
        self.api.request("POST", "/config/reload")

    def restart_controller(self) -> None:
        self.controller.kill()
        self.controller.start()
        self.wait_until_settled()

    def switch_of(self, host: Any) -> str:
        return self.topology.attached_hosts[host.name].switch

    def farthest_hosts(self) -> tuple[Any, Any]:
        """Two hosts with the most hops between them."""
        hops = dict(nx.all_pairs_shortest_path_length(self.topology.graph))
        pairs = ((a, b) for a in self.net.hosts for b in self.net.hosts if a is not b)
        return max(pairs, key=lambda pair: hops[self.switch_of(pair[0])][self.switch_of(pair[1])])

    def interface(self, port: str) -> str:
        switch, _, number = port.rpartition(":")
        return f"{self.bridges[switch]}-eth{number}"

    def route(self, source: Any, destination: Any, sport: int, dport: int) -> list[Crossing]:
        trace = self.api.get("/trace", src=source.name, dst=destination.name, proto="udp", sport=sport, dport=dport)
        return [(sender, receiver) for sender, receiver in trace["links"]]

    def spare_link(self, path: Sequence[Sequence[str]]) -> Crossing | None:
        """The link nearest the middle of the path whose loss would not split the network."""
        for index in sorted(range(len(path)), key=lambda index: abs(index - len(path) / 2)):
            if frozenset(port.rpartition(":")[0] for port in path[index]) not in self.topology.cut_edges:
                return path[index][0], path[index][1]
        return None

    def packets_over(self, link: Crossing) -> int:
        """That have arrived at its far end so far."""
        return int(Path(f"/sys/class/net/{self.interface(link[1])}/statistics/rx_packets").read_text())

    def link_down(self, link: Crossing) -> AbstractContextManager[None]:
        return emulation.cut(*map(self.interface, link))

    def link_silent(self, link: Crossing) -> AbstractContextManager[None]:
        return emulation.silenced(*map(self.interface, link))

    def entries(self) -> set[str]:
        return {f"{bridge}{entry}" for bridge in self.bridges.values() for entry in emulation.dump_entries(bridge)}

    def rewritten(self, before: set[str], since: float) -> int:
        """Entries that differ from those, and rules that were written again after a time of `time.monotonic`."""
        count = len(self.entries() ^ before)
        for bridge in self.bridges.values():
            elapsed, rules = time.monotonic() - since, emulation.ovs_ofctl("dump-flows", bridge)
            count += sum(float(age) < elapsed for age in re.findall(r"duration=([\d.]+)s", rules))
        return count

    def save_tables(self, path: Path) -> None:
        """Adds them to the file."""
        lines = (line for b in self.bridges.values() for line in (f"== {b}", *emulation.dump_entries(b, counters=True)))
        with path.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def _stated_impairments(self) -> Iterator[tuple[str, Impairment]]:
        cables = self.net.links[len(self.net.hosts) :]
        for spec, cable in zip(self.topology.links, cables, strict=True):
            if any(impairment := Impairment(spec.delay or 0, spec.jitter or 0, spec.loss or 0)):
                yield from ((end.name, impairment) for end in (cable.intf1, cable.intf2))

    def _are_all_connected(self) -> bool:
        """Open vSwitch's database would say so only every five seconds, so its log is read."""
        log = (self.folder / "ovs-vswitchd.log").read_text().rpartition("opened log file")[2]
        return all(
            f"|{bridge}<->tcp:127.0.0.1:{emulation.OPENFLOW_PORT}: connected" in log for bridge in self.bridges.values()
        )

    def _is_equipped(self) -> bool:
        state = self.api.get("/network")
        has_upfs = all("upf" in switch["ports"].values() for switch in state["switches"])
        return bool(state["settled"]) and has_upfs and all(link["has_queues"] for link in state["links"])
