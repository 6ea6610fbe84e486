import lzma

import pytest

from controller_apps.multicast.steiner.instances import Wishes, load_instance
from flowhelm.core.errors import InputError
from tests.programs.support import EXAMPLES

RING = (EXAMPLES / "ring.stp").read_text()
SKIPPED = "SECTION Tree Decomposition\ns td 2 3 6\nb 1 1 2\nE 1 2 0\n1 2\nEND\nSECTION Presolve\nT 5\nEND\nEOF"


def read(tmp_path, content, **wishes):
    path = tmp_path / "a.stp"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_instance(str(path), Wishes(**wishes))


def facts(instance):
    problem = instance.problem
    return problem.nodes, problem.ends.tolist(), problem.costs.tolist(), problem.source, problem.terminals.tolist()


@pytest.mark.parametrize(
    "content",
    [
        RING[RING.index("SECTION Graph") :],
        RING.lower(),
        "\ufeff" + RING.replace("\n", "\r\n"),
        RING.replace("\n", "\r"),
        RING.replace(" ", "\t  ").replace("\n", " # a remark\n\n"),
        RING.replace("EOF", SKIPPED),
        RING.replace("END\n\nEOF\n", ""),
        RING.replace("E 1 2 7", "E 1 2 0.7e1"),
        RING.replace("Terminals 4", "Terminals 5\nT 1"),
        RING.replace("Four sites", "Voß").encode("latin-1"),
        lzma.compress(RING.encode()),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    nodes, ends, costs, source, terminals = facts(read(tmp_path, content))
    assert (nodes, ends[0], ends[-1], source, terminals) == (6, [0, 1], [4, 5], 0, [1, 2, 3])
    assert costs == [7, 8, 7, 8, 4, 4, 4, 4, 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("E 1 2 7", "E 1 2 -7", "line 10: the weight -7 is negative"),
        ("E 1 2 7", "E 1 2 nan", "line 10: the weight nan is not a number"),
        ("E 1 2 7", "E 1 2 1e400", "not a number up to"),
        ("E 1 2 7", "E 1 2 7,5", "'7,5' is not a number"),
        ("E 1 2 7", "E 1 2", "expected an edge"),
        ("E 1 2 7", "E 0 2 7", "no node '0'"),
        ("E 1 2 7", "A 1 2 7", "directed arcs"),
        ("E 1 2 7\n", "", "announces 9 edges, but lists 8"),
        ("T 4", "T 7", "no node '7'"),
        ("T 4", "TP 4 10", "prizes"),
        ("T 4\n", "", "announces 4 terminals"),
        ("Nodes 6", "Nodes 9999999999", "from 1 to 5,000,000 nodes"),
        ("Nodes 6", "", "`Nodes` line must come first"),
        ("EOF", RING, "a second graph section"),
        (RING[RING.index("SECTION Terminals") :], "", "cut off"),
        (RING, "", "Expected an STP or PACE file"),
    ],
    ids=range(16),
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, RING.replace(old, new))


def test_the_root_is_the_source_unless_the_user_names_one(tmp_path):
    rooted = RING.replace("T 1", "Root 5\nT 1")
    assert facts(read(tmp_path, rooted))[3:] == (4, [0, 1, 2, 3])
    assert facts(read(tmp_path, rooted, source="2", members=["6"]))[3:] == (1, [5])


def test_a_topology_has_its_hosts_as_members():
    instance = load_instance("leafspine:2,3", Wishes())
    assert len(instance.problem.terminals) == 2 and set(instance.problem.costs) == {1}
    with pytest.raises(InputError, match="states no delay"):
        load_instance("leafspine:2,3", Wishes(max_delay=1))
    with pytest.raises(InputError, match="no switch or host 'nobody'"):
        load_instance("sndlib/geant", Wishes(members=["nobody"]))
