"""Whatever has happened, what is held and installed equals what the surviving slices need."""

from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from controller_apps.fabric.fabric import Fabric
from controller_apps.slicing.settings import Settings
from controller_apps.slicing.slices import Slices
from flowhelm.core.errors import RefusedError
from flowhelm.core.store import Store
from tests.logic.graphs import connected_edges
from tests.logic.world import World, ring

CAPACITY = 20_000_000
index = st.integers(0, 100)


class Histories(RuleBasedStateMachine):
    @initialize(extra=connected_edges(most=5), upfs=st.booleans())
    def build(self, extra, upfs):
        self.world = World(ring(5) + extra[-2:], capacity=CAPACITY, upfs=upfs)

    @rule(
        kind=st.sampled_from(["embb", "urllc", "mmtc"]),
        hosts=st.permutations(range(1, 6)),
        mbit=st.sampled_from([1, 4, 9]),
        seconds=st.sampled_from([1, 2, 1000]),
        port=st.integers(1, 4),
    )
    def add(self, kind, hosts, mbit, seconds, port):
        with suppress(RefusedError):
            self.world.ask(kind, *hosts[:2], bandwidth=mbit * 10**6, duration=seconds, port=port)

    @precondition(lambda self: self.world.slices.by_id)
    @rule(which=index)
    def remove(self, which):
        slices = list(self.world.slices.by_id.values())
        self.world.slices.remove(slices[which % len(slices)].name)
        self.world.pump()

    @rule(which=index)
    def flip_a_link(self, which):
        cable = self.world.cables[which % len(self.world.cables)]
        self.world.set_up(cable, not self.world.is_up(cable[0]))
        self.world.run(0.3)

    @rule(which=st.integers(1, 5))
    def flip_a_upf_host(self, which):
        if port := self.world.upfs.get(which):
            self.world.set_up([port], not self.world.is_up(port))
            self.world.run(0.3)

    @rule(policy=st.sampled_from(["aar", "nr", "default"]), tariff=st.booleans())
    def change_the_policy(self, policy, tariff):
        self.world.slices.intake.configure(Settings(policy=policy, tariff=tariff))

    @rule()
    def wait(self):
        self.world.run(1.05)

    @rule()
    def restart(self):
        self.world.start_controller()
        self.world.run(0.3)

    @invariant()
    def free_capacity_is_what_the_slices_leave(self):
        world, bandwidth, cpu = self.world, Counter(), Counter()
        for slice_ in world.slices.by_id.values():
            assert slice_.expires > world.now
            if embedding := slice_.embedding:
                for link in embedding.legs[0] + embedding.legs[1]:
                    bandwidth[link] += slice_.terms.bandwidth
                for virtual, path in zip(slice_.running.graph.links, embedding.paths, strict=True):
                    bandwidth.update(dict.fromkeys(path, virtual.bandwidth))
                for name, function in slice_.running.graph.functions.items():
                    cpu[embedding.nodes[name]] += function.cpu
        assert all(world.is_up(link.a) for link in bandwidth)
        for link in world.fabric.network.links():
            assert 0 <= world.fabric.ledger.free(link) == CAPACITY * 0.9 - bandwidth[link]
        for dpid in world.switches:
            assert 0 <= world.slices.resources.free_cpu(dpid) == world.slices.resources.cpu(dpid) - cpu[dpid]

    @invariant()
    def the_tables_are_what_a_new_controller_would_compute(self):
        copy = Store(":memory:")
        self.world.store._db.backup(copy._db)
        fresh = Fabric(copy, clock=lambda: self.world.now)
        Slices(fresh, clock=lambda: self.world.now)
        fresh.catch_up()
        for dpid, switch in self.world.switches.items():
            assert set(switch.entries.values()) == set(fresh.reconciler.wanted(dpid))

    @invariant()
    def packets_follow_the_embedding(self):
        world = self.world
        for slice_ in world.slices.by_id.values():
            if embedding := slice_.embedding:
                a, b = (endpoint.port.dpid for endpoint in slice_.endpoints)
                exits, crossed = world.send(a, b, slice_.terms.port)
                upf = [{world.upfs[embedding.nodes["upf"]]}] if world.upfs else []
                expected = [*map(set, embedding.legs[0]), *upf, *map(set, embedding.legs[1])]
                assert exits == [world.hosts[b]]
                assert [{end, world.wires[end]} for end in crossed] == expected
                for name, function in slice_.running.graph.functions.items():
                    assert embedding.nodes[name] != embedding.nodes.get(function.backup_of)


TestHistories = pytest.mark.slow(Histories.TestCase)
TestHistories.settings = settings(max_examples=25, stateful_step_count=25)
