import json
import math
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowhelm.core.errors import InputError
from topologies.catalogue import load_topology
from topologies.files import as_document
from topologies.layout import lay_out

CAMPUS = Path(__file__).parents[2] / "examples/campus.yaml"


def load(tmp_path, text, suffix=".yaml"):
    path = tmp_path / f"net{suffix}"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_topology(str(path))


@pytest.mark.parametrize(
    ("name", "switches", "links", "hosts", "cores"),
    [
        ("fattree:4", 20, 32, 16, 4),
        ("fattree:8", 80, 256, 128, 16),
        ("leafspine:2,4", 6, 8, 8, 2),
        ("ba:16", 16, 28, 16, 4),
        ("topozoo/Abilene", 11, 14, 11, 2),
        ("SNDLIB/geant", 22, 36, 22, 5),
    ],
)
def test_named_topologies(name, switches, links, hosts, cores):
    topology = load_topology(name)
    assert (len(topology.switches), len(topology.links), len(topology.attached_hosts)) == (switches, links, hosts)
    assert list(topology.roles.values()).count("core") == cores


@given(st.sampled_from(["ba", "waxman"]), st.integers(3, 30), st.integers(0, 99))
def test_random_topologies_are_connected_and_repeatable(kind, size, seed):
    topology = load_topology(f"{kind}:{size},{seed}")
    assert len(topology.switches) == size and nx.is_connected(topology.graph)
    assert as_document(topology) == as_document(load_topology(f"{kind}:{size},{seed}"))


def test_a_real_networks_delay_comes_from_its_length():
    new_york_to_chicago = load_topology("topozoo/Abilene").link((1, 2), 0, 1)
    assert new_york_to_chicago.delay == pytest.approx(0.00573, rel=0.01)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("Mbit", " mbps").replace("role: core", "role: Core").replace("\n", "  \n\n").encode(),
    ],
)
def test_yaml_however_it_was_saved(tmp_path, resave):
    topology = load(tmp_path, resave(CAMPUS.read_text()))
    link = topology.link((1, 2), 0, 1).model_dump(exclude_none=True)
    assert link == {"ends": ("north", "south"), "capacity": 10**8, "delay": 0.002}
    assert [name for name, role in topology.roles.items() if role == "core"] == ["north", "south"]
    assert [str(address) for address in topology.addresses.values()] == ["10.0.0.1", "10.0.0.2", "10.0.0.100"]


def test_a_topology_survives_being_written_out(tmp_path):
    document = as_document(load_topology(str(CAMPUS)))
    assert as_document(load(tmp_path, json.dumps(document, indent="\t"), ".json")) == document


def one_link(figures):
    return f"switches: [a, b]\nlinks: [{{ends: [a, b], {figures}}}]"


def one_edge(attributes):
    return f"graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 {attributes} ] ]"


@pytest.mark.parametrize(
    ("suffix", "text", "jitter", "loss"),
    [
        (".yaml", one_link("delay: 9ms"), None, None),
        (".yaml", one_link("delay: 9ms, jitter: 2ms, loss: 1%"), 0.002, 0.01),
        (".yaml", one_link("delay: 9000us, jitter: 9ms, loss: 0.01"), 0.009, 0.01),
        (".yaml", one_link("loss: 100 %"), None, 1),
        (".yaml", one_link("loss: 1e-9"), None, 1e-9),
        (".gml", one_edge('delay "9ms" Jitter "2ms" loss "0.5%"'), 0.002, 0.005),
        (".gml", one_edge("jitter 0 loss 0.0"), 0, 0),
    ],
)
def test_a_links_jitter_and_loss_are_read_and_written(tmp_path, suffix, text, jitter, loss):
    topology = load(tmp_path, text, suffix)
    for (link,) in topology.links, load(tmp_path, json.dumps(as_document(topology)), ".json").links:
        assert (link.jitter, link.loss) == pytest.approx((jitter, loss))


def test_an_unmatched_cable_gets_the_worst_jitter_and_loss(tmp_path):
    links = "[{ends: [a, b], delay: 5ms, jitter: 1ms, loss: 1%}, {ends: [a, b], loss: 2%}]"
    link = load(tmp_path, f"switches: [a, b]\nlinks: {links}").link((1, 2), 0, 1)
    assert (link.jitter, link.loss) == (0.001, 0.02)


def test_cut_edges_are_the_links_with_no_way_round(tmp_path):
    links = "[[a, b], [b, c], [c, a], [c, d], [d, e], [d, e], [e, e], [f, g]]"
    assert load(tmp_path, f"switches: [a, b, c, d, e, f, g]\nlinks: {links}").cut_edges == {
        frozenset("cd"),
        frozenset("fg"),
    }


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
def test_null_means_left_out(tmp_path, suffix):
    topology = load(tmp_path, '{"switches": {"null": {"cpu": null}}, "links": null}', suffix)
    assert topology.switches["null"].cpu is None and topology.links == []


def test_names_and_numbers_stay_as_written(tmp_path):
    topology = load(
        tmp_path, "switches: {NO: {dpid: '0000000000000010'}, on: {dpid: 0xfffffffffffffffe}, 010: {dpid: 010}}"
    )
    assert topology.dpids == {"NO": 16, "on": 2**64 - 2, "010": 10}


@pytest.mark.parametrize(("suffix", "write"), [(".graphml", nx.write_graphml), (".gml", nx.write_gml)])
def test_graph_files(tmp_path, suffix, write):
    graph = nx.MultiGraph()
    graph.add_node("Köln", Role="core", cpu=50, colour="red")
    graph.add_node("pc", type="host", ip="10.1.0.1")
    graph.add_edge("Köln", "New York", bw=10, delay="40ms")
    graph.add_edge("Köln", "New York", LinkSpeedRaw=1e9)
    graph.add_edge("pc", "New York")
    write(graph, tmp_path / f"net{suffix}")
    topology = load_topology(str(tmp_path / f"net{suffix}"))
    assert topology.roles == {"Köln": "core", "New York": "edge"} and topology.switches["Köln"].cpu == 50
    assert [(link.capacity, link.delay) for link in topology.links] == [(10**7, 0.04), (10**9, None)]
    assert topology.hosts["pc"].switch == "New York"
    assert topology.link((1, 2), 0, 1).capacity == 10**7, "one of two parallel cables gets the worse figures"


@pytest.mark.parametrize(("suffix", "write"), [(".graphml", nx.write_graphml), (".gml", nx.write_gml)])
@pytest.mark.parametrize(
    ("there", "back", "megabits", "warns"),
    [
        ([10], [100], [10], True),
        ([100], [10], [10], True),
        ([10], [10], [10], False),
        ([], [10], [10], False),
        ([10, 100], [100, 10], [10, 100], False),
        ([10, 100], [100], [10, 100], False),
        ([40], [20, 30], [20, 30], True),
    ],
)
def test_a_directed_link_gets_its_slower_way(tmp_path, capsys, suffix, write, there, back, megabits, warns):
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(["a", "b", ("pc", {"type": "host"})])
    edges = [*(("a", "b", bw) for bw in there), *(("b", "a", bw) for bw in back), ("pc", "a", 1), ("a", "pc", 1)]
    graph.add_edges_from((one, other, f"e{key}", {"bw": bw}) for key, (one, other, bw) in enumerate(edges))
    write(graph, tmp_path / f"net{suffix}")
    topology = load_topology(str(tmp_path / f"net{suffix}"))
    assert [link.capacity / 1e6 for link in topology.links] == megabits and topology.hosts["pc"].switch == "a"
    assert ("between a and b differs by direction" in capsys.readouterr().err) == warns


def test_a_directed_link_gets_the_worse_of_each_figure(tmp_path):
    there = 'edge [ source 1 target 2 bw 10 delay "1ms" loss "2%" ]'
    back = 'edge [ source 2 target 1 delay "5ms" jitter "1ms" loss "1%" ]'
    (link,) = load(tmp_path, f"graph [ directed 1 node [ id 1 ] node [ id 2 ] {there} {back} ]", ".gml").links
    assert (link.capacity, link.delay, link.jitter, link.loss) == (10**7, 0.005, 0.001, 0.02)


@pytest.mark.parametrize("name", ["topozoo/Abilene.dot", "topozoo/Abilene.graphml.gz", "topozoo/Abilen", "net.txt"])
def test_a_file_in_another_format_is_told_the_formats(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("topozoo").mkdir()
    Path(name).write_text("graph { a -- b }")
    with pytest.raises(InputError, match="no format that is read: give YAML, JSON, GraphML or GML"):
        load_topology(name)


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".yaml", "switches: [a]\nlink: []", "net.yaml: link: unknown key"),
        (".yaml", "switches: {a: {cores: 3}}", "switches.a.cores: unknown key"),
        (".yaml", "switches: [a]\nlinks: [[a, b]]", "links.0: there is no switch 'b'"),
        (".yaml", "switches: [a, b]\nlinks: [{ends: [a, b], capacity: 20}]", "links.0.capacity: '20' is not a rate"),
        (".yaml", "switches:\n  a:\n  a:\n", "net.yaml, line 3: 'a' is given twice"),
        (".yaml", "switches: {a: {dpid: 2}, b: {}}", "the dpid 2 is used twice"),
        (".yaml", "switches: [a]\nhosts: {'$(x)': a}", "hosts"),
        (".yaml", "switches: [a\n", "net.yaml, line 1"),
        (".yaml", "", "switches: Field required"),
        (".yaml", "a b", "expected lines of"),
        (".yaml", b"\xff\x00\x01", "not UTF-8"),
        (".yaml", "#" * (8 * 2**20 + 1), "larger than the limit"),
        (
            ".gml",
            "graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 delay 5 ] ]",
            "links.0.delay: '5' is not a time",
        ),
        (".yaml", one_link("delay: 1ms, jitter: 2ms"), "links.0: .* `delay` must be at least as long"),
        (".yaml", one_link("jitter: 2ms"), "`delay` must be at least as long"),
        (".yaml", one_link("loss: 1"), "links.0.loss: '1' is ambiguous: write 1% or 100%"),
        (".yaml", one_link("loss: 5"), "'5' is not a loss"),
        (".yaml", one_link("loss: '0,5%'"), "'0,5%' is not a loss"),
        (".gml", one_edge("loss 0.5"), "loss 0.5 needs a percent sign"),
        (".gml", "graph [", "not valid gml"),
        (".graphml", "<html>", "not valid graphml"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_names_the_cause(tmp_path, suffix, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, suffix)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fattree:3", "even"),
        ("fattree", "expected fattree:K"),
        ("topozoo/Abilen", "did you mean topozoo/Abilene"),
        ("missing.yaml", "No such file"),
        ("topozoo/Abilene.dot", "or a YAML, GraphML or GML file"),
        ("/", "it is a folder"),
        ("star", "expected fattree:K, leafspine"),
    ],
)
def test_a_bad_name_names_the_cause(name, message):
    with pytest.raises(InputError, match=message):
        load_topology(name)


def test_a_large_network_is_drawn_untangled_and_beside_its_islands():
    graph = nx.relabel_nodes(nx.grid_2d_graph(15, 15), str)
    graph.add_node("alone")
    points = lay_out(graph, set(graph))
    assert points == lay_out(graph, set(graph)) and points["alone"] == max(points.values())
    assert all(0.5 < math.dist(points[a], points[b]) < 2.5 for a, b in graph.edges)
    assert math.dist(points["(0, 0)"], points["(14, 14)"]) > 20
