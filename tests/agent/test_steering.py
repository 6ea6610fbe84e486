import itertools
import random
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller_apps.elephants import rules
from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.placement import Demand, Loads, candidate_paths, rearrange
from controller_apps.elephants.settings import Settings
from controller_apps.elephants.state import Stage
from controller_apps.elephants.upkeep import Upkeep
from controller_apps.elephants.views import agent_views, flow_view
from controller_apps.fabric.channel import PortCounters
from controller_apps.fabric.fabric import TICK_SECONDS
from controller_apps.fabric.network import PortId
from flowhelm.core.config import Config
from flowhelm.core.errors import InputError
from switch_models.agent.messages import RECORDS, Subject, decode, encode
from switch_models.entries import Rule
from switch_models.flows import collected
from switch_models.flows.packets import parse_frames
from switch_models.flows.records import UDP, FlowKey
from switch_models.flows.tracker import FlowTracker
from switch_models.pipeline import Kind, Owner, Table
from tests.agent.bench import frame, random_records
from tests.logic.world import World, arp_frame, mac
from topologies.catalogue import load_topology

MBIT = 1_000_000
CAPACITY = 10 * MBIT
# Three ways from 1 to 5.
DIAMOND = [(1, 2), (1, 3), (1, 4), (2, 5), (3, 5), (4, 5)]


class Herd(World):
    """Flows are UDP from host 1, and are known by their destination port."""

    def __init__(self, edges=DIAMOND, **settings):
        self.settings = Settings(classifier="threshold", **settings)
        self.wants = {}  # Bits a second that each flow would send.
        super().__init__(edges, capacity=CAPACITY)
        self.agent_port, self.numbers = self.add_port(1, "s1-agent"), itertools.count()
        self.run(0.3)

    def start_controller(self, **options):
        super().start_controller(connect=False, keep_state=options.get("keep_state", True))
        self.elephants = Elephants(self.fabric, clock=lambda: self.now)
        self.elephants.configure(self.settings)
        self.upkeep = Upkeep(self.elephants)
        self.upkeep.work()
        self.fabric.network.touch_all()
        for dpid in self.switches if options.get("connect", True) else ():
            self.connect(dpid)

    def head(self, port, size=1500):
        packets = parse_frames([frame(FlowKey("10.0.0.1", "10.0.0.5", 40000, port, UDP), size)] * 5, 10**18)
        return FlowTracker(1).feed(packets).heads[0]

    def report(self, subject, *record, through=None):
        for message in encode(subject, np.array([record], RECORDS[subject]), self.numbers):
            self.arrive(through or self.agent_port, message)
        self.pump()

    def suspect(self, port, size=1500, **options):
        self.report(Subject.SUSPECTS, self.head(port, size), (5).to_bytes(6), 0.9, **options)

    def start(self, port, rate):
        self.wants[port] = rate
        self.report(Subject.COUNTS, self.head(port)["key"], (5).to_bytes(6), 50_000, self.rate(port))

    def rate(self, port):
        """Flows that ask too much of a link share it."""
        sharing = [rate for other, rate in self.wants.items() if self.way(other) == self.way(port)]
        return self.wants[port] * min(CAPACITY / max(sum(sharing), 1), 1)

    def carry(self, seconds):
        for _ in range(round(seconds / TICK_SECONDS)):
            for rule in self.steering_rules():
                port, counts = dict(rule.match).get("udp_dst"), self.switches[1].matched_bytes
                sent = self.rate(port) * TICK_SECONDS / 8 if port in self.wants else 0
                counts[rule.cookie] = counts.get(rule.cookie, 0) + round(sent)
            self.run(TICK_SECONDS)

    def way(self, port):
        return tuple(self.send(1, 5, port)[1])

    def flow(self, port):
        (found,) = (flow for flow in self.elephants.flows() if flow.id.key.dport == port)
        return found

    def steering_rules(self):
        return [rule for rule in self.rules_of(Kind.ELEPHANT) if rule.table == Table.STEER]

    def rules_of(self, kind):
        entries = (entry for switch in self.switches.values() for entry in switch.entries.values())
        return [entry for entry in entries if isinstance(entry, Rule) and Owner.of(entry.cookie).kind == kind]

    def colliding(self, count):
        return [port for port in range(5000, 5100) if self.way(port) == self.way(5000)][:count]


def test_colliding_elephants_are_steered_apart_and_no_packet_is_lost_meanwhile():
    world = Herd()
    ports = world.colliding(3)

    def all_arrive():
        assert all(world.reaches(1, 5, port) for port in ports)

    world.after_each_change = all_arrive
    for port in ports:
        world.start(port, CAPACITY)
    world.carry(3)
    assert len({world.way(port) for port in ports}) == 3
    assert sorted(world.flow(port).moves for port in ports) == [0, 1, 1]
    for port in ports:
        view = flow_view(world.fabric, world.elephants, world.flow(port))
        assert view.steered and view.rate == pytest.approx(CAPACITY, rel=0.01)
        assert [sender for sender, _ in view.links] == [f"s{dpid}:{number}" for dpid, number in world.way(port)]
    world.wants.clear()
    world.carry(8)
    assert not world.rules_of(Kind.ELEPHANT) and not world.rules_of(Kind.ELEPHANT_PATH)


def test_flows_are_parted_on_their_agents_word_before_their_own_rules_have_counted():
    world = Herd()
    ports, shared = world.colliding(2), world.way(5000)[0]
    for rate in (CAPACITY // 8, CAPACITY // 2):
        for port in ports:
            world.start(port, rate)
        world.run(TICK_SECONDS)
    assert world.way(ports[0]) != world.way(ports[1])
    for seconds in (0, 1):  # What they sent there together reaches the ledger later, and is no background.
        counters = {shared.number: PortCounters(0, seconds * CAPACITY // 8)}
        world.fabric.ledger.measure(1, counters, world.now + 100 + seconds)
    assert world.elephants.steering.roads.background(shared) == 0


@pytest.mark.slow
def test_more_elephants_than_paths_settle_and_are_not_moved_again():
    world = Herd()
    for port in (ports := world.colliding(7)):
        world.start(port, CAPACITY)
    world.carry(3)
    sent = world.changes_sent()
    assert sorted(Counter(map(world.way, ports)).values()) == [2, 2, 3]
    world.carry(6)
    assert world.changes_sent() - sent == 0


def test_only_flows_that_matter_to_a_link_get_a_rule_and_those_that_fit_stay_put():
    world = Herd()
    light, predicted, *modest = world.colliding(4)
    way = world.way(light)
    world.start(light, CAPACITY // 50)
    world.suspect(predicted)
    assert (world.flow(light).stage, world.flow(predicted).stage) == (Stage.CAUGHT, Stage.PREDICTED)
    assert not world.steering_rules()
    assert flow_view(world.fabric, world.elephants, world.flow(light)).path == ["s1", f"s{way[1].dpid}", "s5"]
    for port in modest:
        world.start(port, CAPACITY // 4)
    world.carry(3)
    assert len(world.steering_rules()) == 2 and {world.way(port) for port in modest} == {way}


def test_a_prediction_avoids_a_busy_link_at_once_and_is_released_if_it_was_false():
    world = Herd()
    false, true, mouse = world.colliding(3)
    busy = world.way(false)
    for seconds in (0, 1):
        counters = {busy[0].number: PortCounters(0, seconds * CAPACITY // 8)}
        world.fabric.ledger.measure(1, counters, world.now + 100 + seconds)
    world.carry(0.6)
    for port, size in ((false, 1500), (true, 1500), (mouse, 70)):
        world.suspect(port, size)
    assert len({world.way(false), world.way(true), busy}) == 3 and world.way(mouse) == busy
    world.start(true, CAPACITY)
    world.carry(2)
    assert [world.flow(port).stage for port in (false, true, mouse)] == [
        Stage.RELEASED,
        Stage.CONFIRMED,
        Stage.REJECTED,
    ]
    assert world.way(false) == busy != world.way(true)
    assert [decision.outcome for decision in world.elephants.decisions.recent] == ["elephant", "elephant", "mouse"]


@pytest.mark.parametrize("hop", [0, 1])
def test_a_steered_flow_outlives_its_link_before_and_after_the_controller_acts(hop):
    world = Herd()
    world.start(5000, CAPACITY)
    end = world.way(5000)[hop]
    cable = end, world.wires[end]
    for dpid, number in cable:
        world.switches[dpid].ports[number] = world.switches[dpid].ports[number]._replace(up=False)
    assert world.reaches(1, 5)
    world.set_up(cable, False)
    world.carry(1)
    assert world.flow(5000).track.path == world.way(5000) and end not in world.way(5000) and world.reaches(1, 5)
    world.set_up(cable, True)
    world.carry(1)
    assert any(end in path for path in world.elephants.steering.roads.choices(world.flow(5000).id))


def test_a_steered_flow_follows_a_host_that_moves():
    world = Herd()
    world.start(5000, CAPACITY)
    world.hosts[5] = world.add_port(2)
    world.run(1)
    world.arrive(world.hosts[5], arp_frame(5))
    world.pump()
    assert world.reaches(1, 5)


def test_a_restart_rewrites_no_rule_and_still_releases():
    world = Herd()
    for port in world.colliding(3):
        world.start(port, CAPACITY)
    world.carry(5)
    sent = world.changes_sent()
    world.start_controller()
    world.carry(4)
    assert world.changes_sent() == sent and len(world.steering_rules()) == 3
    world.wants.clear()
    world.carry(4)
    assert not world.steering_rules()


def test_a_switch_that_is_gone_leaves_nothing_behind():
    world = Herd()
    world.start(5000, CAPACITY)
    world.switches[1].stalled = True  # So that its counters are still awaited.
    world.carry(1)
    world.disconnect(1)
    for cable in world.cables[:3]:
        world.set_up(cable, False)
    world.now += 400
    world.carry(4)
    steering = world.elephants.steering
    assert 1 not in world.fabric.network.switches and not world.fabric.reconciler.wanted(1)
    assert not (world.elephants.flows() or world.elephants.agents.contacts or steering._by_switch or steering._counting)


def test_reports_that_come_before_the_fabric_has_caught_up_steer_onto_no_lost_link():
    world = Herd()
    world.start(5000, CAPACITY)
    lost = world.way(5000)[0]
    world.fabric.port_removed(lost)
    for port in range(5000, 5010):
        counts = np.array([(world.head(port)["key"], (5).to_bytes(6), 50_000, CAPACITY)], RECORDS[Subject.COUNTS])
        world.fabric.packet_in(world.agent_port, Table.AGENT_REPORT, *encode(Subject.COUNTS, counts, world.numbers))
    world.pump()
    tracks = [flow.track for flow in world.elephants.flows() if flow.track]
    assert tracks and not any(lost in track.path for track in tracks)


def test_the_settings_bound_the_rules():
    world = Herd(max_rules=2)
    for port in world.colliding(4):
        world.start(port, CAPACITY)
    assert len(world.steering_rules()) == 2
    world.elephants.configure(Settings(steer=False))
    world.start(6000, CAPACITY)
    assert not world.steering_rules()


def test_neither_a_slice_nor_multicast_meets_the_agent_or_a_steering_rule():
    world = Herd()
    world.start(5000, CAPACITY)
    world.ask("embb", 1, 5, bandwidth="1Mbit")
    fields = rules.header_fields(world.flow(5000).id) | {"eth_src": mac(1)}
    for packet in (fields, fields | {"eth_dst": "01:00:5e:01:01:01"}):
        met = world.switches[1].process(world.hosts[1].number, packet).rules
        assert met and not {rule.table for rule in met} & {Table.AGENT, Table.STEER}


def test_a_host_cannot_forge_a_report():
    world = Herd()
    world.suspect(5000, through=world.hosts[1])
    suspects = np.array([(world.head(5000), bytes(6), 1)], RECORDS[Subject.SUSPECTS])
    (message,) = encode(Subject.SUSPECTS, suspects, itertools.count())
    world.fabric.packet_in(world.hosts[1], Table.AGENT_REPORT, message)
    assert not world.elephants.flows()
    world.fabric.packet_in(world.agent_port, Table.AGENT_REPORT, message)
    assert world.elephants.flows()


def test_reports_of_any_content_do_no_harm():
    world, chance = Herd(), np.random.default_rng(0)
    for subject in [*Subject] * 10:
        records = random_records(subject, 3, chance)
        if "mac" in records.dtype.names:
            records["mac"] = (5).to_bytes(6)
        for message in encode(subject, records, world.numbers):
            world.arrive(world.agent_port, message)
        world.pump()
    world.carry(0.6)
    assert world.reaches(1, 5) and world.steering_rules()
    assert all(flow_view(world.fabric, world.elephants, flow).model_dump_json() for flow in world.elephants.flows())


def test_an_agent_gets_its_orders_and_its_flows_are_collected(tmp_path):
    world = Herd(collect=tmp_path / "flows.csv")

    def problems():
        return {view.switch: view.problem for view in agent_views(world.fabric, world.elephants)}

    assert "run `flowhelm agent`" in problems()["s1"] and "testbed attach" in problems()["s2"]
    world.report(Subject.STATUS, *np.zeros(1, RECORDS[Subject.STATUS])[0].item())
    assert decode(world.taps[world.agent_port]).records.tolist() == [(CAPACITY // 10, True)] and not problems()["s1"]
    next(world.numbers)
    world.report(Subject.ENDED, world.head(5000), 123_456)
    world.upkeep.work()
    heads, sizes, _ = collected.read(tmp_path / "flows.csv")
    assert heads[0] == world.head(5000) and sizes.tolist() == [123_456]
    assert world.elephants.agents.contacts[1].messages_lost == 1
    world.arrive(world.agent_port, bytes(12) + b"\x88\xb6 from another version")
    world.pump()
    assert "another version" in problems()["s1"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("classifier=none.onnx", "none.onnx"), ("collect=no/such/folder.csv", "folder"), ("heavy_share=0", "heavy_share")],
)
def test_settings_that_cannot_work_are_refused(setting, cause):
    with pytest.raises(InputError, match=cause):
        Config(None, [f"elephants.{setting}"])


def exits_of(edges):
    exits = defaultdict(dict)
    for a, b in edges:
        exits[a][len(exits[a]) + 1], exits[b][len(exits[b]) + 1] = b, a
    return exits.__getitem__


def fat_tree(ports):
    """Its exits, and each host's switch."""
    topology = load_topology(f"fattree:{ports}")
    exits = exits_of([topology.dpids[end] for end in link.ends] for link in topology.links)
    return exits, [topology.dpids[host.switch] for host in topology.attached_hosts.values()]


def loads_of(paths):
    return Loads(lambda link: 1, Counter(link for path in paths for link in path).__getitem__)


@given(st.integers(0, 1000))
def test_the_candidates_are_the_simple_paths_of_at_most_one_hop_more(seed):
    graph = nx.connected_watts_strogatz_graph(9, 4, 0.5, seed=seed)
    expected = nx.all_simple_paths(graph, 0, 4, cutoff=nx.shortest_path_length(graph, 0, 4) + 1)
    found = [[*(link.dpid for link in path), 4] for path in candidate_paths(exits_of(graph.edges), 0, 4)]
    assert sorted(found) == sorted(expected) and [*map(len, found)] == sorted(map(len, found))


def test_permutations_on_a_fat_tree_end_free_of_collisions_within_three_tries():
    (exits, edges), chance = fat_tree(4), random.Random(0)
    for _ in range(20):
        pairs = [(a, b) for a, b in zip(edges, chance.sample(edges, len(edges)), strict=True) if a != b]
        choices = [candidate_paths(exits, *pair) for pair in pairs]
        paths = [chance.choice(options) for options in choices]
        loads = loads_of(paths)
        for _ in range(3):
            paths = rearrange([Demand(1, p, c.copy) for p, c in zip(paths, choices, strict=True)], loads, chance)
        assert max(Counter(link for path in paths for link in path).values()) == 1


def test_where_paths_are_too_many_to_offer_all_pairs_together_still_use_every_uplink():
    exits = exits_of((end, middle) for end in range(10) for middle in range(100, 200))
    offered = [candidate_paths(exits, 0, end) for end in range(1, 10)]
    assert max(map(len, offered)) < len({path[0] for paths in offered for path in paths}) == 100


def test_a_collision_is_undone_among_thousands_of_flows_and_only_its_flows_are_asked_for_their_paths():
    crowded, free = (PortId(0, 1),), (PortId(0, 2),)
    demands = [Demand(1, (PortId(switch, 1),), pytest.fail) for switch in range(1, 5000)]
    demands += [Demand(1, crowded, [crowded, free].copy)] * 2
    paths = rearrange(demands, loads_of(demand.path for demand in demands), random.Random(0))
    assert sorted(paths[-2:]) == [crowded, free]


@pytest.mark.parametrize(("seconds", "stages", "fallbacks"), [(2, [Stage.REJECTED], 0), (61, [], 1)])
def test_a_suspect_that_comes_before_the_classifier_has_loaded_waits_a_minute_for_it(seconds, stages, fallbacks):
    herd = Herd()
    herd.elephants.classifier = None
    herd.suspect(1, size=100)
    herd.run(seconds)
    herd.upkeep.work()
    herd.run(0.3)
    assert [flow.stage for flow in herd.elephants.flows()] == stages
    assert herd.elephants.decisions.fallbacks.total() == fallbacks
