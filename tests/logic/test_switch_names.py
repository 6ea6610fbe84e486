"""Real networks keep their names, and `sN` stands for the Nth switch."""

from pathlib import Path

import networkx as nx
import pytest
import topohub

from controller_apps.fabric.filters import Filters, drop
from controller_apps.fabric.views import network_view
from controller_apps.multicast.request import GroupRequest
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.steiner.instances import Wishes, load_instance
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.views import slice_view
from flowhelm.core.errors import InputError, NotFoundError
from mininet_scripts.emulation import bridge_names
from tests.logic.world import World
from tests.multicast.world import GROUP, MulticastWorld
from topologies import generators
from topologies.catalogue import load_topology
from topologies.files import as_document
from topologies.model import Topology
from topologies.naming import with_labels

ABILENE = load_topology("topozoo/Abilene")
CABLES = [tuple(map(ABILENE.dpids.get, link.ends)) for link in ABILENE.links]
DATA = Path(topohub.__file__).parent / "data"


def numbered(key):
    return generators.numbered(nx.node_link_graph(topohub.get(key), edges="edges"))


def add_static_group(world, port):
    return world.api("add_group", GroupRequest(group=GROUP, members=[port]))


def without_names(topology):
    dpids, bridges = topology.dpids, bridge_names(topology)
    return (
        [(dpid, topology.roles[name], bridges[name]) for name, dpid in dpids.items()],
        [(*map(dpids.get, link.ends), link.delay) for link in topology.links],
        [(name, dpids[host.switch], topology.addresses[name]) for name, host in topology.attached_hosts.items()],
    )


@pytest.mark.parametrize(
    ("key", "names"),
    [
        ("topozoo/Abilene", {"s1": "New York", "s4": "Seattle"}),
        ("sndlib/geant", {"s1": "at1.at"}),
        ("sndlib/india35", {"s2": "s2"}),  # Its label is 1, which is the first switch's dpid.
        ("backbone/africa", {"s1": "s1"}),  # It has no label.
    ],
)
def test_a_real_networks_switches_have_their_own_names(key, names):
    by_alias = {alias: name for name, alias in load_topology(key).short_names.items()}
    assert {alias: by_alias[alias] for alias in names} == names


@pytest.mark.slow
@pytest.mark.parametrize("group", sorted(path.name for path in DATA.iterdir() if path.is_dir()))
def test_names_change_nothing_else_in_any_topohub_network(group):
    # Each size of the synthetic Gabriel graphs comes in ten draws that are named alike.
    paths = list((DATA / group).rglob("0.json" if group == "gabriel" else "*.json"))
    assert paths
    for key in (path.relative_to(DATA).with_suffix("").as_posix() for path in paths):
        named, plain = load_topology(key), numbered(key)
        assert list(named.short_names.values()) == list(plain.switches), key
        assert without_names(named) == without_names(plain), key
        ports = [f"{name}:1" for name in named.switches]
        assert Settings(router_ports=",".join(ports)).router_ports == ports, key
        in_testbed = Topology.model_validate(as_document(named))
        assert (in_testbed.aliases, in_testbed.dpids) == (named.aliases, named.dpids), key


def test_awkward_labels():
    labels = ["BBN", "BBN", "  Liege 1 ", "Washington, DC", "Köln a/b:2", "s1", "h3", "7", "x" * 81, "BBN-s1", ""]
    plain = load_topology(f"ba:{len(labels)}")
    named = with_labels(plain, dict(zip(plain.switches, labels, strict=True)))
    kept = [f"s{number}" for number in range(6, 12)]
    assert list(named.switches) == ["BBN-s1", "BBN-s2", "Liege 1", "Washington DC", "Köln a/b:2", *kept]
    assert without_names(named) == without_names(plain)


def test_a_graph_file_keeps_its_labels_although_some_repeat(tmp_path):
    nodes = 'node [ id 7 label "BBN" ] node [ id 3 label "MIT" ] node [ id 5 label "BBN" ]'
    (tmp_path / "net.gml").write_text(f"graph [ {nodes} edge [ source 7 target 3 ] ]")
    topology = load_topology(str(tmp_path / "net.gml"))
    assert topology.dpids == {"BBN-7": 7, "MIT": 3, "BBN-5": 5} and topology.aliases["3"] == "MIT"
    assert topology.links[0].ends == ("BBN-7", "MIT") and topology.attached_hosts["h3"].switch == "MIT"


@pytest.mark.parametrize("switches", ["{a: {alias: b}, b: {}}", "{a: {alias: b}, c: {alias: b}}"])
def test_an_alias_stands_for_one_switch(tmp_path, switches):
    (tmp_path / "net.yaml").write_text(f"switches: {switches}")
    with pytest.raises(InputError, match="b is used twice"):
        load_topology(str(tmp_path / "net.yaml"))


@pytest.mark.parametrize("name", ["Seattle", "s4"])
def test_the_fabric_shows_the_name_and_takes_either(name):
    world = World(CABLES, topology=ABILENE)
    view = network_view(world.fabric)
    assert view.switches[3].name == "Seattle" and (view.hosts[3].name, view.hosts[3].port) == ("h4", "Seattle:1")
    assert world.fabric.network.find_switch(name).dpid == 4
    with pytest.raises(NotFoundError):
        world.fabric.network.find_switch("s12")
    Filters(world.fabric).replace("mine", [drop(switch=name, eth_type=0x0800)])
    world.pump()
    assert not world.reaches(4, 1) and world.reaches(1, 4)


@pytest.mark.parametrize("name", ["New York", "s1"])
def test_multicast_takes_either_name_for_a_port(name):
    world = MulticastWorld(CABLES, topology=ABILENE, settings={"router_ports": f"{name}:1"})
    assert world.receivers(2) == world.receivers(2) == [1]
    world.groups.configure(Settings())
    (member,) = add_static_group(world, f"{name}:1").members
    assert (member.host, member.port) == ("New York:1", "New York:1") and world.receivers(2) == [1]


def test_state_that_was_stored_under_numbers_opens_whole_under_names():
    world = MulticastWorld(CABLES, topology=numbered("topozoo/Abilene"), capacity=10**8, upfs=True)
    stored = world.ask(a=1, b=4)
    add_static_group(world, "s4:1")
    world.run(1)
    sent, world.topology = world.changes_sent(), ABILENE
    world.start_controller(connect=False)
    assert [switch.name for switch in network_view(world.fabric).switches] == list(ABILENE.switches)
    for dpid in world.switches:
        world.connect(dpid)
    world.run(2)
    assert world.changes_sent() == sent and world.slices.get(stored.name) == stored
    path = slice_view(world.fabric, world.slices.resources, stored).path
    assert (path[0], path[-1]) == ("New York", "Seattle") and world.receivers(1) == [4]
    assert [member.host for member in world.api("show_group", GROUP).members] == ["Seattle:1"]


@pytest.mark.parametrize(("one", "other"), [("New York", "Seattle"), ("s1", "s4")])
def test_simulators_take_either_name(tmp_path, one, other):
    instance = load_instance("topozoo/Abilene", Wishes(one, [other]))
    assert {instance.labels[node] for node in instance.problem.terminals} == {"Seattle"}
    assert instance.labels[instance.problem.source] == "New York"
    (tmp_path / "requests.csv").write_text(f"arrival,type,duration,src,dst\n0,embb,60,{one},{other}\n")
    ((_, (demand,)),) = Setup.of(topology="topozoo/Abilene", requests=tmp_path / "requests.csv").fixed.windows
    assert (demand.traffic.source, demand.traffic.destination) == (0, 3)
