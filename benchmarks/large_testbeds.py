"""A large network on Open vSwitch with every app: its launch, a restart, and link cuts beside static failover rules."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice, pairwise, permutations
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import typer

from benchmarks.recovery import wait_until_steady
from benchmarks.table import Places, Row, expect, print_rows, sandboxed
from flowhelm.core.output import note
from mininet_scripts import emulation
from mininet_scripts.controller import ALL_APPS, Controller
from mininet_scripts.system import run, run_batch
from mininet_scripts.traffic.streams import Stream, new_port, unreached
from topologies.catalogue import load_topology
from topologies.model import Topology


class Cut(NamedTuple):
    """A link on the path of a stream. A link is its sending interface, and then the receiving one."""

    hosts: list[Any]
    port: int
    path: list[list[Any]]
    link: list[Any]


def measure(name: str, count: int, folder: Path) -> Iterator[Row]:
    topology, row = load_topology(name), partial(Row, interface="sockets", input=name)
    net, size = _build(topology, folder), (len(topology.switches), len(topology.links))

    def for_each_switch(command: str, *arguments: str) -> list[object]:
        return [word for switch in net.switches for word in ("--", command, switch, *arguments)]

    started, controller = time.monotonic(), Controller(folder, *ALL_APPS)
    controller.wait_until_listening()
    run("ovs-vsctl", "--no-wait", *for_each_switch("set-controller", f"tcp:127.0.0.1:{emulation.OPENFLOW_PORT}"))
    controller.wait_until_settled(*size)
    yield row("launch until the controller has settled", ours=time.monotonic() - started, unit="s")
    expect(not unreached(pairwise([*net.hosts, net.hosts[0]]), seconds=20, retry=0.3), "each host reaches the next")
    expect(not unreached(permutations(net.hosts, 2), seconds=40, retry=0.5, spacing=1e-4), "all reach each other")
    yield row("launch until all hosts have reached each other", ours=time.monotonic() - started, unit="s")

    cuts = list(islice(_draw_cuts(topology, net, controller), count))
    run("ovs-appctl", "revalidator/purge")  # Both contenders start without the cached flows of the check above.
    with Stream(*cuts[0].hosts) as stream:
        wait_until_steady(stream, 0.5)
        controller.kill()
        controller.start()
        controller.wait_until_settled(*size)
        wait_until_steady(stream, 1)
    yield row("lost when the controller restarts", ours=stream.lost_ms(), unit="ms")
    ours = list(map(_lost_in, cuts))

    controller.kill()
    run("ovs-vsctl", *for_each_switch("del-controller"))  # That empties their tables.
    for number, cut in enumerate(cuts, 1):
        _install_static_rules(net, number, cut)
    theirs = list(map(_lost_in, cuts))
    note(f"Lost in each cut: {ours}, and with static rules {theirs}")
    for what, pick in (("median", statistics.median), ("worst", max)):
        figures = {"ours": pick(ours), "theirs": pick(theirs)}
        yield row(f"lost when a link goes down: {what}", unit="ms", peer="static failover rules", **figures)


def _build(topology: Topology, folder: Path) -> Any:
    """Plain Mininet, with static ARP entries: Open vSwitch would have to copy each pair's request to every host."""
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")  # For the switches' side, as in the testbed.
    net = emulation.build_network(topology, emulation.start_open_vswitch(folder), protocols="OpenFlow13")
    net.controllers.clear()
    net.start()
    for host in net.hosts:
        lines = (f"neigh add {other.IP()} lladdr {other.MAC()} dev {host.defaultIntf()}" for other in net.hosts)
        run_batch("ip", "-netns", host.name, lines=lines)
    return net


def _draw_cuts(topology: Topology, net: Any, controller: Controller) -> Iterator[Cut]:
    chance, bridges = random.Random(0), emulation.bridge_names(topology)
    cut_edges = {frozenset(map(bridges.get, ends)) for ends in topology.cut_edges}
    while True:
        hosts, port = chance.sample(net.hosts, 2), new_port()
        trace = controller.api.get("/trace", src=hosts[0].IP(), dst=hosts[1].IP(), proto="udp", sport=port, dport=port)
        path = [[net[end.split(":")[0]].intfs[int(end.split(":")[1])] for end in link] for link in trace["links"]]
        if spare := [link for link in path if {end.node.name for end in link} not in cut_edges]:
            yield Cut(hosts, port, path, chance.choice(spare))


def _lost_in(cut: Cut) -> float:
    time.sleep(0.7)  # The last link has come back meanwhile.
    with ExitStack() as failure, Stream(*cut.hosts, port=cut.port) as stream:
        wait_until_steady(stream, 0.2)
        failure.enter_context(emulation.cut(*(end.name for end in cut.link)))
        wait_until_steady(stream, 0.4)
    return stream.lost_ms()


def _install_static_rules(net: Any, number: int, cut: Cut) -> None:
    """The least that protects one stream on one link: its path, a failover group, and a tagged way round."""
    hosts, port, path, link = cut

    def add(end: Any, match: str, actions: str) -> None:
        rule = f"udp,udp_dst={port},{match},actions=load:0->in_port,{actions.format(end.node.ports[end])}"
        emulation.ovs_ofctl("add-flow", end.node, rule)

    cables = nx.Graph()
    for cable in net.links:
        if {cable.intf1, cable.intf2} != set(link):
            cables.add_edge(cable.intf1.node, cable.intf2.node, ends={e.node: e for e in (cable.intf1, cable.intf2)})
    first, *around, last = (
        cables[a][b]["ends"][a] for a, b in pairwise(nx.shortest_path(cables, link[0].node, hosts[1]))
    )
    for end in [*(sender for sender, _ in path if sender is not link[0]), last]:
        add(end, "vlan_tci=0/0x1000", "output:{}")
    for end in around:
        add(end, "dl_vlan=1", "output:{}")
    add(last, "dl_vlan=1", "pop_vlan,output:{}")
    buckets = (
        f"bucket=watch_port:{(n := end.node.ports[end])},actions={tag}output:{n}"
        for end, tag in ((link[0], ""), (first, "push_vlan:0x8100,set_field:4097->vlan_vid,"))
    )
    emulation.ovs_ofctl("add-group", link[0].node, f"group_id={number},type=ff,{','.join(buckets)}")
    add(link[0], "vlan_tci=0/0x1000", f"group:{number}")


def rows(places: Places) -> Iterator[Row]:
    yield from sandboxed(partial(measure, "fattree:8", 5))


def main(topology: str = "fattree:8", cuts: int = 21) -> None:
    print_rows(sandboxed(partial(measure, topology, cuts)))


if __name__ == "__main__":
    typer.run(main)
