import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from os_ken.ofproto import ofproto_v1_3_parser as parser

from benchmarks.simulated import Network
from switch_models import replies
from switch_models.entries import Change, Foreign, Rule
from switch_models.openflow import encode_change
from tests.logic.world import World, ring
from topologies.catalogue import load_topology

READERS = replies.read_rules, replies.read_groups, replies.read_meters


@pytest.fixture(scope="module")
def entries():
    world = World([*ring(4), (1, 3)], upfs=True, capacity=50_000_000)
    world.ask("urllc", 1, 3, port=80)
    return world.tables()[1].values()


@pytest.fixture(scope="module")
def bodies(entries):
    switch = Network(load_topology("ba:3")).switches["s1"]
    switch.receive(b"".join(encode_change(Change(None, entry), 0) for entry in entries))
    return [b"".join(items) for items in (switch.rule_stats(), switch.group_stats(), switch.meter_stats())]


def test_entries_are_read_back_as_they_were_sent(entries, bodies):
    assert {found.entry for read, body in zip(READERS, bodies, strict=True) for found in read(body)} == set(entries)


def test_a_match_is_encoded_as_os_ken_would(entries):
    for rule in (entry for entry in entries if isinstance(entry, Rule)):
        parser.OFPMatch(**dict(rule.match)).serialize(expected := bytearray(), 0)
        assert encode_change(Change(rule, None), 0)[48:] == expected


def test_an_action_that_os_ken_cannot_read_hides_no_rule():
    unknown = struct.pack("!HH4x", 4, 16) + struct.pack("!HH4x", 999, 8)
    (found,) = replies.read_rules(struct.pack("!H46xHH4x", 56 + len(unknown), 1, 4) + unknown)
    assert isinstance(found.entry.actions[0], Foreign)


@given(st.integers(0, 2), st.integers(0, 400), st.binary(min_size=1, max_size=4), st.integers(0, 500))
def test_a_damaged_reply_is_read_or_refused(bodies, which, place, junk, length):
    damaged = (bodies[which][:place] + junk + bodies[which][place + len(junk) :])[:length]
    with suppress(struct.error):
        assert len(list(READERS[which](damaged))) <= len(damaged) / 8
