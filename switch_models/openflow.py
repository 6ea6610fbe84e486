"""Entries as OpenFlow 1.3 messages, with four Open vSwitch actions: bundle, resubmit, load and output_trunc."""

import re
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from os_ken.ofproto import nicira_ext
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from switch_models.entries import (
    Action,
    Bucket,
    Change,
    ClearInPort,
    Copy,
    Group,
    Match,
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
from switch_models.pipeline import COOKIE_MARK_MASK
from switch_models.replies import BUCKET, GROUP_TYPES, HASH_SYMMETRIC_L3L4_UDP, ITEM, PROTOCOL, REMEMBERED, decode_match

_WHOLE_IN_PORT = nicira_ext.ofs_nbits(0, 15)
_METER_UNITS = {"kbit": ofp.OFPMF_KBPS, "packets": ofp.OFPMF_PKTPS}
_FULL_MASK = re.compile(r"255(\.255){3}|ff(:ff){5}|ffff(:ffff){7}")
_FLOW_MOD = struct.Struct("!2sHIQQBB4xH12s4x")
_FLOW_MOD_START = bytes([ofp.OFP_VERSION, ofp.OFPT_FLOW_MOD])
_ANYWHERE = struct.pack("!3I", ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY)
_GROUP_MOD = struct.Struct(ofp.OFP_HEADER_PACK_STR + ofp.OFP_GROUP_MOD_PACK_STR[1:])


def serialize(message: Any, xid: int = 0) -> bytes:
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


def encode_change(change: Change, xid: int) -> bytes:
    entry = change.new or change.old
    if isinstance(entry, Rule):
        return _encode_rule(entry, change.new is None, xid)
    # Groups and meters number their commands alike.
    command = ofp.OFPGC_DELETE if not change.new else ofp.OFPGC_MODIFY if change.old else ofp.OFPGC_ADD
    if isinstance(entry, Group):
        body = b"".join(map(_encode_bucket, entry.buckets if change.new else ()))
        header = (ofp.OFP_VERSION, ofp.OFPT_GROUP_MOD, _GROUP_MOD.size + len(body), xid)
        return _GROUP_MOD.pack(*header, command, GROUP_TYPES.index(entry.type), entry.id) + body
    assert entry is not None
    flags = _METER_UNITS[entry.unit] | ofp.OFPMF_BURST | ofp.OFPMF_STATS if change.new else 0
    bands = [parser.OFPMeterBandDrop(entry.per_second, entry.burst)] if change.new else []
    return serialize(parser.OFPMeterMod(PROTOCOL, command, flags, entry.id, bands), xid)


def encode_packet_out(port: int, frame: bytes) -> bytes:
    return _packet_out_header(port, len(frame)) + frame


def as_read_back(fields: Mapping[str, Value]) -> Match:
    """A match as a switch would report it, whichever way its addresses were spelled."""
    try:
        encoded = _encode_match(tuple(fields.items()))
    except Exception as error:  # os-ken lets through whatever its conversions raise.
        raise ValueError(f"cannot match {dict(fields)}: {error}") from None
    return tuple((name, _without_full_mask(value)) for name, value in decode_match(encoded))


def _without_full_mask(value: Value) -> Value:
    return value[0] if isinstance(value, tuple) and _FULL_MASK.fullmatch(str(value[1])) else value


def _encode_rule(rule: Rule, delete: bool, xid: int) -> bytes:
    """Rules share most fields and actions, so os-ken, which is slow, encodes each only once."""
    table, priority, match, actions, goto, meter, cookie = rule
    if delete:
        body, mask, command = _encode_match(match), COOKIE_MARK_MASK, ofp.OFPFC_DELETE_STRICT
    else:
        body, mask, command = _encode_match(match) + _encode_instructions(actions, goto, meter), 0, ofp.OFPFC_ADD
    size = _FLOW_MOD.size + len(body)
    return _FLOW_MOD.pack(_FLOW_MOD_START, size, xid, cookie, mask, table, command, priority, _ANYWHERE) + body


@lru_cache(REMEMBERED)
def _encode_match(match: Match) -> bytes:
    fields = b"".join(sorted(map(_encode_field, match)))  # By their numbers, so prerequisites come first.
    return ITEM.pack(ofp.OFPMT_OXM, ITEM.size + len(fields)) + fields + bytes(-(ITEM.size + len(fields)) % 8)


@lru_cache(REMEMBERED)
def _encode_field(field: tuple[str, Value]) -> bytes:
    match = _encoded(parser.OFPMatch(**dict([field])))
    return match[ITEM.size : ITEM.unpack_from(match)[1]]


@lru_cache(REMEMBERED)
def _encode_instructions(actions: tuple[Action, ...], goto: int | None, meter: int | None) -> bytes:
    instructions = [_encoded(parser.OFPInstructionMeter(meter))] if meter else []
    if body := b"".join(map(_encode_action, actions)):
        instructions.append(
            struct.pack(ofp.OFP_INSTRUCTION_ACTIONS_PACK_STR, ofp.OFPIT_APPLY_ACTIONS, 8 + len(body)) + body
        )
    if goto is not None:
        instructions.append(_encoded(parser.OFPInstructionGotoTable(goto)))
    return b"".join(instructions)


@lru_cache(REMEMBERED)
def _encode_bucket(bucket: Bucket) -> bytes:
    body = b"".join(map(_encode_action, bucket.actions))
    return BUCKET.pack(BUCKET.size + len(body), 0, bucket.watch_port, bucket.watch_group) + body


@lru_cache(maxsize=2**12)
def _packet_out_header(port: int, size: int) -> bytes:
    actions = [parser.OFPActionOutput(port)]
    message = parser.OFPPacketOut(PROTOCOL, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, actions, bytes(size))
    return serialize(message)[:-size]


def _encoded(part: Any) -> bytes:
    buffer = bytearray()
    part.serialize(buffer, 0)
    return bytes(buffer)


@lru_cache(REMEMBERED)
def _encode_action(action: Action) -> bytes:
    return _encoded(_as_os_ken_has_it(action))


def _as_os_ken_has_it(action: Action) -> Any:
    match action:
        case Output(port):
            return parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER)
        case Copy(port, length):
            return parser.NXActionOutputTrunc(port, length)
        case Spread(basis, ports):
            hashing = (nicira_ext.NX_BD_ALG_HRW, HASH_SYMMETRIC_L3L4_UDP, basis)
            return parser.NXActionBundle(*hashing, nicira_ext.NXM_OF_IN_PORT, len(ports), 0, 0, ports)
        case ToGroup(group):
            return parser.OFPActionGroup(group)
        case SetField(name, value):
            return parser.OFPActionSetField(**{name: value})
        case Resubmit(table):
            return parser.NXActionResubmitTable(table_id=table)
        case PushTag():
            return parser.OFPActionPushVlan()
        case PopTag():
            return parser.OFPActionPopVlan()
        case ClearInPort():
            return parser.NXActionRegLoad(_WHOLE_IN_PORT, "in_port_nxm", 0)
    raise ValueError(f"cannot install {action}")
