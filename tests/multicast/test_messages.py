import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.igmp import IGMPv3_MQ
from scapy.layers.inet import IP
from scapy.layers.inet6 import ICMPv6MLQuery2, IPv6, in6_chksum
from scapy.layers.l2 import Ether
from scapy.utils import checksum

from controller_apps.multicast.messages import OLDER_HOSTS, query_frame, read_report, read_stream
from tests.logic.world import mac
from tests.multicast import frames
from tests.multicast.frames import ALLOW, BLOCK, IS_EXCLUDE, TO_EXCLUDE, TO_INCLUDE

SAMPLES = [
    frames.report(1, (ALLOW, "232.1.1.1", "10.0.0.2", "10.0.0.3"), (TO_EXCLUDE, "239.1.1.1")),
    frames.report(1, (BLOCK, "ff35::1", "fd00::2"), (TO_INCLUDE, "ff15::1")),
    frames.older_report(1, "239.1.1.1"),
    frames.older_leave(1, "ff15::1"),
]


def test_each_version_is_read():
    assert [read_report(frame)[1:] for frame in SAMPLES] == [
        (mac(1), [(ALLOW, "232.1.1.1", {"10.0.0.2", "10.0.0.3"}), (TO_EXCLUDE, "239.1.1.1", set())]),
        (mac(1), [(BLOCK, "ff35::1", {"fd00::2"}), (TO_INCLUDE, "ff15::1", set())]),
        (OLDER_HOSTS, [(IS_EXCLUDE, "239.1.1.1", set())]),
        (OLDER_HOSTS, [(TO_INCLUDE, "ff15::1", set())]),
    ]


@pytest.mark.parametrize(
    ("skipped", "kept"),
    [
        ([(TO_EXCLUDE, "224.0.0.251"), (TO_EXCLUDE, "10.0.0.1"), (9, "239.2.2.2", "10.0.0.2")], "224.0.1.1"),
        ([(TO_EXCLUDE, "ff02::1:ff00:1"), (TO_EXCLUDE, "ff12::5"), (TO_EXCLUDE, "fd00::1")], "ff05::2"),
    ],
)
def test_link_local_groups_other_addresses_and_unknown_records_are_skipped(skipped, kept):
    assert read_report(frames.report(1, *skipped, (TO_EXCLUDE, kept))).records == [(TO_EXCLUDE, kept, set())]


@pytest.mark.parametrize("frame", SAMPLES[:2], ids=["igmp", "mld"])
def test_a_report_that_is_cut_short_or_damaged_is_dropped_whole(frame):
    assert not any(read_report(frame[:length]) for length in range(len(frame)))
    for at in range(len(frame) - 24, len(frame)):
        assert read_report(frame[:at] + bytes([frame[at] ^ 4]) + frame[at + 1 :]) is None


@given(st.sampled_from(SAMPLES), st.dictionaries(st.integers(12, 59), st.integers(0, 255)), st.integers(0, 130))
def test_whatever_is_read_from_a_mangled_frame_is_a_group(frame, changes, length):
    mangled = bytes(changes.get(at, byte) for at, byte in enumerate(frame))[:length]
    report, stream = read_report(mangled), read_stream(mangled)
    for group in [record.group for record in (report.records if report else ())] + list(stream or ())[1:]:
        assert group.startswith("ff") or 224 <= int(group.partition(".")[0]) < 240


@pytest.mark.parametrize(("group", "interval", "code"), [(None, 125, 125), ("239.1.1.1", 3584, 0xCC)])
def test_an_igmp_query_is_as_rfc_3376_has_it(group, interval, code):
    packet = Ether(query_frame(4, group, 2.5, 3, interval))
    header = bytes(packet[IP])[:36]
    assert checksum(header[:24]) == checksum(header[24:]) == 0
    assert (packet[IP].dst, packet[IP].ttl, packet[IP].options[0].option) == (group or "224.0.0.1", 1, 20)
    query = packet[IGMPv3_MQ]
    assert (query.mrcode, query.gaddr, query.qrv, query.qqic) == (25, group or "0.0.0.0", 3, code)


def test_an_mld_query_is_as_rfc_3810_has_it():
    frame = query_frame(6, "ff15::1", 2.5, 2, 125)
    packet = Ether(frame)
    assert (packet.dst, packet[IPv6].hlim, packet[IPv6].src[:6]) == ("33:33:00:00:00:01", 1, "fe80::")
    query = ICMPv6MLQuery2(frame[62:])
    assert (query.type, query.mrd, query.mladdr, query.QRV, query.QQIC) == (130, 2500, "ff15::1", 2, 125)
    assert in6_chksum(58, packet[IPv6], frame[62:]) == 0
    assert read_report(frame) is None
