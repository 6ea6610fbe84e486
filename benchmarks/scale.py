"""Where one controller stops, with every app loaded: large networks, simulated and on Open vSwitch, and many slices."""

import random
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path
from typing import Annotated, Any

import networkx as nx
import psutil
import typer

from benchmarks.recovery import wait_until_steady
from benchmarks.simulated import Network
from benchmarks.table import Places, Row, print_rows, sandboxed
from flowhelm.core.errors import RefusedError
from mininet_scripts import emulation
from mininet_scripts.controller import ALL_APPS, Controller
from mininet_scripts.system import run, wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.streams import Stream, new_port, unreached
from topologies.catalogue import load_topology
from topologies.model import Topology

cli = typer.Typer(add_completion=False, help=__doc__)

_PATIENCE_SECONDS = 300


def expect(is_true: object, what: str) -> None:
    if not is_true:
        raise RefusedError(f"expected that {what}")


def cpu_share(controller: Controller, wait: Any) -> float:
    process = psutil.Process(controller.process.pid)
    process.cpu_percent()
    wait()
    return process.cpu_percent()


def simulate(name: str, folder: Path, links: int = 9, restart: bool = True) -> Iterator[Row]:
    """The switches' tables are the judge: each time, a packet must take a shortest path through them."""
    topology, chance = load_topology(name), random.Random(0)
    row, graph = partial(Row, interface="OpenFlow", input=f"{name}, simulated"), topology.graph.copy()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def check_paths(pairs: list[Any]) -> None:
        for source, destination in pairs:
            path, hops = (
                network.path(source, destination),
                nx.shortest_path_length(graph, source[0].name, destination[0].name),
            )
            expect(path and len(path) == hops + 1, f"{path} is a shortest path")

    def connect() -> None:
        controller.wait_until_listening()
        network.dial(port)

    network, started = Network(topology), time.monotonic()
    controller = Controller(folder, "--ofp-tcp-listen-port", str(port), "--api-port", "0", *ALL_APPS)
    with closing(controller), closing(network):
        connect()
        expect(
            network.run_until(lambda: network.is_quiet(2) and network.knows_everyone(), _PATIENCE_SECONDS),
            "it converges",
        )
        yield row("launch until converged", ours=network.last_change - started, unit="s")
        yield row("rules installed", ours=sum(len(switch.rules) for switch in network.switches.values()), unit="")
        yield row("memory", ours=psutil.Process(controller.process.pid).memory_info().rss / 2**20, unit="MiB")
        check_paths([chance.sample(network.hosts, 2) for _ in range(20)])
        yield row("CPU at rest", ours=cpu_share(controller, partial(network.run_until, bool, 3)), unit="%")

        lifelines = set(map(frozenset, nx.bridges(graph)))
        spare = [link for link in network.links if {end[0].name for end in link} not in lifelines]
        seconds, sizes = {False: [], True: []}, []
        for link in chance.sample(spare, links):
            ends = [end[0].name for end in link]
            for is_up in (False, True):
                (graph.add_edge if is_up else graph.remove_edge)(*ends)
                network.set_link(link, is_up)
                started, before = time.monotonic(), network.changes
                network.run_until(lambda: network.changes > before and network.is_quiet(0.7), 30)  # noqa: B023
                seconds[is_up].append(network.last_change - started)
                sizes.append(network.changes - before)
                distances = (nx.shortest_path_length(graph, end) for end in ends)
                nearest = [min((hops[s.name], s.dpid, (s, n)) for s, n in network.hosts)[2] for hops in distances]
                check_paths([pair for pair in (nearest, nearest[::-1]) if pair[0] != pair[1]])
        for is_up, what in ((False, "a link goes down"), (True, "it comes back")):
            yield row(f"{what}: median", ours=1000 * statistics.median(seconds[is_up]), unit="ms")
            yield row(f"{what}: worst", ours=1000 * max(seconds[is_up]), unit="ms")
        yield row("entries changed for a link: median", ours=statistics.median(sizes), unit="")

        if restart:
            controller.kill()
            started, before = time.monotonic(), network.changes
            controller.start()
            connect()
            with ThreadPoolExecutor(1) as thread:
                settled = thread.submit(controller.wait_until_settled, len(topology.switches), len(topology.links))
                network.run_until(settled.done, _PATIENCE_SECONDS)
                settled.result()
            yield row("restart until settled", ours=time.monotonic() - started, unit="s")
            yield row("entries changed in the restart", ours=network.changes - before, unit="")


def emulate(name: str, cuts: int, folder: Path) -> Iterator[Row]:
    """On plain Mininet. Hosts have static ARP entries, or Open vSwitch would spend minutes on their broadcasts."""
    topology, row = load_topology(name), partial(Row, interface="sockets", input=name)
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    net = emulation.build_network(topology, emulation.start_open_vswitch(folder), protocols="OpenFlow13")
    net.controllers.clear()
    net.start()
    for host in net.hosts:
        lines = "".join(
            f"neigh add {other.IP()} lladdr {other.MAC()} dev {host.defaultIntf()}\n" for other in net.hosts
        )
        run("ip", "-netns", host.name, "-batch", "-", stdin=lines)

    started, controller = time.monotonic(), Controller(folder, *ALL_APPS)
    controller.wait_until_listening()
    target = f"tcp:127.0.0.1:{emulation.OPENFLOW_PORT}"
    run(
        "ovs-vsctl",
        "--no-wait",
        *(word for switch in net.switches for word in ("--", "set-controller", switch, target)),
    )
    controller.wait_until_settled(len(topology.switches), len(topology.links))
    yield row("launch until the controller has settled", ours=time.monotonic() - started, unit="s")
    ring = pairwise([*net.hosts, net.hosts[0]])
    expect(not unreached(ring, seconds=20, retry=0.3), "each host reaches the next")
    expect(not unreached(permutations(net.hosts, 2), seconds=40, retry=0.5, spacing=1e-4), "all reach each other")
    yield row("launch until all hosts have reached each other", ours=time.monotonic() - started, unit="s")

    hosts, chance, spare = net.hosts, random.Random(0), []
    lifelines = set(map(frozenset, nx.bridges(topology.graph)))
    names = {f"{dpid:016x}": name for name, dpid in topology.dpids.items()}
    bridges = {switch.name: names[switch.dpid] for switch in net.switches}
    while len(spare) < cuts:
        pair, port = chance.sample(hosts, 2), new_port()
        trace = controller.api.get("/trace", src=pair[0].IP(), dst=pair[1].IP(), proto="udp", sport=port, dport=port)
        path = [[net[end.split(":")[0]].intfs[int(end.split(":")[1])] for end in link] for link in trace["links"]]
        if links := [link for link in path if {bridges[end.node.name] for end in link} not in lifelines]:
            spare.append((pair, port, path, chance.choice(links)))

    run("ovs-appctl", "revalidator/purge")  # Both contenders start without the cached flows of the check above.
    with Stream(*spare[0][0]) as stream:
        wait_until_steady(stream, 0.5)
        controller.kill()
        controller.start()
        controller.wait_until_settled(len(topology.switches), len(topology.links))
        wait_until_steady(stream, 1)
    yield row("lost when the controller restarts", ours=stream.lost_ms, unit="ms")
    ours = [_lost_in_cut(pair, port, link) for pair, port, _, link in spare]

    controller.kill()
    run("ovs-vsctl", *(word for switch in net.switches for word in ("--", "del-controller", switch)))  # Empties them.
    theirs = []
    for number, (pair, port, path, link) in enumerate(spare, 1):
        _install_static_rules(net, number, pair, port, path, link)
        theirs.append(_lost_in_cut(pair, port, link))
    medians = statistics.median(ours), statistics.median(theirs)
    yield row("lost when a link goes down", ours=medians[0], unit="ms", peer="static failover rules", theirs=medians[1])
    yield row("the same: worst", ours=max(ours), unit="ms", peer="static failover rules", theirs=max(theirs))


def _lost_in_cut(pair: list[Any], port: int, link: list[Any]) -> float:
    time.sleep(0.7)  # The last link has come back meanwhile.
    with ExitStack() as failure, Stream(*pair, port=port) as stream:
        wait_until_steady(stream, 0.2)
        failure.enter_context(emulation.cut(*(end.name for end in link)))
        wait_until_steady(stream, 0.5)
    return stream.lost_ms


def _install_static_rules(net: Any, number: int, pair: list[Any], port: int, path: list[Any], link: list[Any]) -> None:
    """The least that protects one stream on one link: its path, a failover group, and a tagged way round."""

    def add(end: Any, match: str, actions: str) -> None:
        rule = f"udp,udp_dst={port},{match},actions=load:0->in_port,{actions.format(end.node.ports[end])}"
        emulation.ovs_ofctl("add-flow", end.node, rule)

    cables = nx.Graph()
    for cable in net.links:
        if {cable.intf1, cable.intf2} != set(link):
            cables.add_edge(cable.intf1.node, cable.intf2.node, ends={e.node: e for e in (cable.intf1, cable.intf2)})
    first, *around, last = (
        cables[a][b]["ends"][a] for a, b in pairwise(nx.shortest_path(cables, link[0].node, pair[1]))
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


def admit(count: int, clients: int, folder: Path) -> Iterator[Row]:
    """Each is an eMBB slice for one port, and is answered when it is on disk and the switches have confirmed it."""
    document = load_topology("fattree:4").model_dump()
    topology = Topology.model_validate(
        document | {"switches": {n: s | {"cpu": 1e5} for n, s in document["switches"].items()}}
    )
    testbed, chance = Testbed(topology, folder, 10**9, apps=ALL_APPS), random.Random(0)
    row, hosts = partial(Row, interface="API", input=f"{count:,} slices on fattree:4"), testbed.net.hosts
    unreached(permutations(hosts, 2))
    pairs = [chance.sample(hosts, 2) for _ in range(count)]

    def ask(number: int) -> None:
        ends = [host.name for host in pairs[number]]
        request = {"type": "embb", "endpoints": ends, "port": 1000 + number, "bandwidth": "1Mbit"}
        testbed.api.request("POST", "/slices", request)

    started = time.monotonic()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(ask, range(count)))
    rate = count / (time.monotonic() - started)
    yield row(f"admitted, from {clients} at a time", ours=rate, unit="/s", more_is_better=True)
    started = time.monotonic()
    testbed.api.get("/flows")
    yield row("all flow tables", ours=time.monotonic() - started, unit="s")

    def youngest_entry() -> float:
        dumps = (
            emulation.ovs_ofctl(what, b) for b in testbed.bridges.values() for what in ("dump-flows", "meter-stats")
        )
        return min(
            float(word[9:].rstrip("s,")) for dump in dumps for word in dump.split() if word.startswith("duration")
        )

    before = testbed.entries()
    with Stream(*pairs[0], per_second=500, port=1000) as stream:
        started = time.monotonic()
        testbed.restart_controller()
        seconds = time.monotonic() - started
    yield row("restart until settled", ours=seconds, unit="s")
    yield row("lost in a slice meanwhile", ours=stream.lost_ms, unit="ms")
    expect(wait_until(lambda: len(testbed.api.get("/slices")) == count, 10), "every slice is still there")
    expect(youngest_entry() > seconds and testbed.entries() == before, "the restart rewrote nothing")


def rows(places: Places) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from simulate("ba:1000", Path(folder), links=5, restart=False)
    yield from sandboxed(partial(admit, 1000, 8))


@cli.command()
def simulated(topology: str = "ba:1000", links: int = 9) -> None:
    """Switches that exist only at the OpenFlow socket. It needs no root."""
    with tempfile.TemporaryDirectory() as folder:
        print_rows(list(simulate(topology, Path(folder), links)))


@cli.command()
def emulated(topology: str = "fattree:8", cuts: int = 9) -> None:
    """Open vSwitch, beside static fast-failover rules."""
    print_rows(sandboxed(partial(emulate, topology, cuts)))


@cli.command()
def slices(count: int = 1000, clients: Annotated[int, typer.Option(help="Requests under way at once.")] = 8) -> None:
    """Many live slices on Open vSwitch, and a restart with them."""
    print_rows(sandboxed(partial(admit, count, clients)))


if __name__ == "__main__":
    cli()
