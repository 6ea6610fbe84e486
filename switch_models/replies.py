"""What a switch says in OpenFlow 1.3: its entries, counters, errors and packets.

A switch repeats a few fields and actions many times, so os-ken, which is slow, reads each only once. A message that
is malformed raises `struct.error`.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache

from os_ken.ofproto import nicira_ext, ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from switch_models.entries import (
    Action,
    Bucket,
    ClearInPort,
    Copy,
    Counted,
    Foreign,
    Group,
    Match,
    Meter,
    Output,
    PopTag,
    PushTag,
    Resubmit,
    Rule,
    SetField,
    Spread,
    ToGroup,
    Value,
)

PROTOCOL = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)
HASH_SYMMETRIC_L3L4_UDP = 3
GROUP_TYPES = ("all", "select", "indirect", "failover")  # In the order of their numbers.
ITEM = struct.Struct("!HH")  # The type and length of a match, an instruction or an action.
BUCKET = struct.Struct(ofp.OFP_BUCKET_PACK_STR)
REMEMBERED = 2**13  # Of each kind of part: the routes of a large network fit, and churn fills it in minutes.

_LENGTH, _WORD = struct.Struct("!H"), struct.Struct("!I")
_FLOW = struct.Struct("!HB9xH10xQQQ2xH")  # Length, table, priority, cookie, packets, bytes, and the match's length.
_GROUP, _METER, _BAND = struct.Struct("!2xBxI"), struct.Struct("!2xHI"), struct.Struct("!H2xII")
_PORT = struct.Struct("!I4xQ16xQ72x")  # Its number, received packets and sent bytes.
_PACKET_IN = struct.Struct("!15xB8x2xH")  # The table, and the match's length.
_DESCRIPTION = struct.Struct(f"!{ofp.OFP_DESC_SIZE - ofp.DESC_STR_LEN}x{ofp.DESC_STR_LEN}s")


def read_rules(body: bytes) -> Iterator[Counted]:
    start = 0
    while start < len(body):
        length, table, priority, cookie, packets, size, match_length = _FLOW.unpack_from(body, start)
        match_start = start + ofp.OFP_FLOW_STATS_0_SIZE
        match_end, start = match_start + _padded(match_length), start + length
        if not match_start < match_end <= start <= len(body):
            raise struct.error("a rule has the wrong length")
        match, instructions = decode_match(body[match_start:match_end]), _decode_instructions(body[match_end:start])
        yield Counted(Rule(table, priority, match, *instructions, cookie), packets, size)


def read_groups(body: bytes) -> Iterator[Counted]:
    for item in _items(body, length_at=0):
        kind, number = _GROUP.unpack_from(item)
        buckets = tuple(map(_decode_bucket, _items(item[_GROUP.size :], length_at=0)))
        yield Counted(Group(number, buckets, GROUP_TYPES[kind] if kind < len(GROUP_TYPES) else f"type {kind}"))


def read_meters(body: bytes) -> Iterator[Counted]:
    for item in _items(body, length_at=0):
        flags, number = _METER.unpack_from(item)
        bands = map(_BAND.unpack_from, _items(item[_METER.size :]))
        rate, burst = next((band[1:] for band in bands if band[0] == ofp.OFPMBT_DROP), (0, 0))
        yield Counted(Meter(number, rate, burst, "packets" if flags & ofp.OFPMF_PKTPS else "kbit"))


def read_port_counters(body: bytes) -> Iterator[tuple[int, int, int]]:
    return _PORT.iter_unpack(body)


def read_description(body: bytes) -> Iterator[str]:
    """Of the datapath."""
    yield _DESCRIPTION.unpack(body)[0].partition(b"\0")[0].decode(errors="replace")


def read_error(message: bytes) -> str:
    kind, code = ITEM.unpack_from(message, ofp.OFP_HEADER_SIZE)
    if kind == ofp.OFPET_EXPERIMENTER:
        return f"experimenter error {code}"
    return str(ofp.ofp_error_code_to_str(kind, code)).partition("(")[0]


def read_packet_in(message: bytes) -> tuple[int, int, bytes]:
    """The port, the table that sent it, and the frame."""
    table, match_length = _PACKET_IN.unpack_from(message)
    start = _PACKET_IN.size - ITEM.size
    end = start + _padded(match_length)
    return _in_port(message[start:end]), table, message[end + 2 :]


@lru_cache(REMEMBERED)
def decode_match(match: bytes) -> Match:
    fields, start, end = [], ITEM.size, ITEM.unpack_from(match)[1]
    while start < end:
        field_end = start + _WORD.size + (_WORD.unpack_from(match, start)[0] & 0xFF)
        fields.append(_decode_field(match[start:field_end]))
        start = field_end
    return tuple(sorted(fields, key=lambda field: field[0]))


@lru_cache(maxsize=2**12)
def _in_port(match: bytes) -> int:
    return next((value for name, value in decode_match(match) if name == "in_port" and isinstance(value, int)), 0)


@lru_cache(REMEMBERED)
def _decode_field(field: bytes) -> tuple[str, Value]:
    try:
        name, value = ofp.oxm_to_user(*ofp.oxm_parse(field, 0)[:3])
    except Exception:  # os-ken lets through whatever its conversions raise.
        return "unknown", field.hex()
    return name, value


@lru_cache(REMEMBERED)
def _decode_instructions(instructions: bytes) -> tuple[tuple[Action, ...], int | None, int | None]:
    """The actions, the next table and the meter."""
    actions: list[Action] = []
    goto = meter = None
    for item in _items(instructions):
        kind, _ = ITEM.unpack_from(item)
        if kind == ofp.OFPIT_APPLY_ACTIONS:
            actions += map(_decode_action, _items(item[8:]))
        elif kind == ofp.OFPIT_GOTO_TABLE:
            goto = item[ITEM.size]
        elif kind == ofp.OFPIT_METER:
            (meter,) = _WORD.unpack_from(item, ITEM.size)
        else:
            try:
                actions.append(Foreign(str(parser.OFPInstruction.parser(item, 0))))
            except Exception:
                actions.append(Foreign(f"instruction {item.hex()}"))
    return tuple(actions), goto, meter


@lru_cache(REMEMBERED)
def _decode_bucket(bucket: bytes) -> Bucket:
    _, _, watch_port, watch_group = BUCKET.unpack_from(bucket)
    return Bucket(tuple(map(_decode_action, _items(bucket[BUCKET.size :]))), watch_port, watch_group)


@lru_cache(REMEMBERED)
def _decode_action(item: bytes) -> Action:
    try:
        action = parser.OFPAction.parser(item, 0)
    except Exception:  # Another owner's rule may hold anything.
        return Foreign(f"action {item.hex()}")
    match action:
        case parser.OFPActionOutput():
            return Output(action.port)
        case parser.NXActionOutputTrunc():
            return Copy(action.port, action.max_len)
        case parser.NXActionBundle(algorithm=nicira_ext.NX_BD_ALG_HRW) if action.fields == HASH_SYMMETRIC_L3L4_UDP:
            return Spread(action.basis, tuple(action.slaves))
        case parser.OFPActionGroup():
            return ToGroup(action.group_id)
        case parser.OFPActionSetField():
            return SetField(action.key, action.value)
        case parser.NXActionResubmitTable():
            return Resubmit(action.table_id)
        case parser.OFPActionPushVlan(ethertype=0x8100):
            return PushTag()
        case parser.OFPActionPopVlan():
            return PopTag()
        case parser.NXActionRegLoad(dst="in_port_nxm", value=0):
            return ClearInPort()
    return Foreign(str(action))


def _items(body: bytes, length_at: int = 2) -> Iterator[bytes]:
    start = 0
    while start < len(body):
        (length,) = _LENGTH.unpack_from(body, start + length_at)
        if not 8 <= length <= len(body) - start:
            raise struct.error("an item has the wrong length")
        yield body[start : start + length]
        start += length


def _padded(length: int) -> int:
    return (length + 7) // 8 * 8
