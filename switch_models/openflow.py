"""Entries to and from OpenFlow 1.3, with four Open vSwitch actions: bundle, resubmit, load and output_trunc."""

import re
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from os_ken.ofproto import nicira_ext, ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from switch_models.entries import (
    Action,
    Bucket,
    Change,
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
from switch_models.pipeline import COOKIE_MARK_MASK

PROTOCOL = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)

_HASH_SYMMETRIC_L3L4_UDP = 3
_WHOLE_IN_PORT = nicira_ext.ofs_nbits(0, 15)
_GROUP_TYPES = ("all", "select", "indirect", "failover")  # In the order of their numbers.
_METER_UNITS = {"kbit": ofp.OFPMF_KBPS, "packets": ofp.OFPMF_PKTPS}
_FULL_MASK = re.compile(r"255(\.255){3}|ff(:ff){5}|ffff(:ffff){7}")
_FLOW_MOD = struct.Struct(ofp.OFP_HEADER_PACK_STR + ofp.OFP_FLOW_MOD_PACK_STR0[1:])
_GROUP_MOD = struct.Struct(ofp.OFP_HEADER_PACK_STR + ofp.OFP_GROUP_MOD_PACK_STR[1:])


def serialize(message: Any, xid: int) -> bytes:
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
        return _GROUP_MOD.pack(*header, command, _GROUP_TYPES.index(entry.type), entry.id) + body
    assert entry is not None
    flags = _METER_UNITS[entry.unit] | ofp.OFPMF_BURST | ofp.OFPMF_STATS if change.new else 0
    bands = [parser.OFPMeterBandDrop(entry.per_second, entry.burst)] if change.new else []
    return serialize(parser.OFPMeterMod(PROTOCOL, command, flags, entry.id, bands), xid)


def encode_packet_out(port: int, frame: bytes) -> bytes:
    return _packet_out_header(port, len(frame)) + frame


def decode_entry(stats: Any) -> Counted:
    """One item of a flow, group description or meter configuration reply."""
    if isinstance(stats, parser.OFPGroupDescStats):
        return Counted(Group(stats.group_id, tuple(map(_decode_bucket, stats.buckets)), _GROUP_TYPES[stats.type]))
    if isinstance(stats, parser.OFPMeterConfigStats):
        drop = next((band for band in stats.bands if band.type == ofp.OFPMBT_DROP), parser.OFPMeterBandDrop())
        unit = "packets" if stats.flags & ofp.OFPMF_PKTPS else "kbit"
        return Counted(Meter(stats.meter_id, drop.rate, drop.burst_size, unit))
    return Counted(_decode_rule(stats), stats.packet_count, stats.byte_count)


def as_read_back(fields: Mapping[str, Value]) -> Match:
    """A match as a switch would report it, whichever way its addresses were spelled."""
    try:
        encoded = _encode_parts([parser.OFPMatch(**fields)])
    except Exception as error:  # os-ken lets through whatever its conversions raise.
        raise ValueError(f"cannot match {dict(fields)}: {error}") from None
    return tuple(
        sorted((name, _without_full_mask(value)) for name, value in parser.OFPMatch.parser(encoded, 0).items())
    )


def _without_full_mask(value: Value) -> Value:
    return value[0] if isinstance(value, tuple) and _FULL_MASK.fullmatch(str(value[1])) else value


def describe_error(error: Any) -> str:
    if error.type == ofp.OFPET_EXPERIMENTER:
        return f"experimenter error {error.exp_type}"
    return str(ofp.ofp_error_code_to_str(error.type, error.code)).partition("(")[0]


def _encode_rule(rule: Rule, delete: bool, xid: int) -> bytes:
    """Switches share most matches and instructions, so os-ken, which is slow, encodes each only once."""
    body = _encode_match(rule.match)
    if not delete:
        body += _encode_instructions(rule.actions, rule.goto, rule.meter)
    header = (ofp.OFP_VERSION, ofp.OFPT_FLOW_MOD, _FLOW_MOD.size + len(body), xid)
    command = ofp.OFPFC_DELETE_STRICT if delete else ofp.OFPFC_ADD
    fixed = (rule.cookie, COOKIE_MARK_MASK if delete else 0, rule.table, command, 0, 0, rule.priority)
    return _FLOW_MOD.pack(*header, *fixed, ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY, 0) + body


@lru_cache(maxsize=2**15)
def _encode_match(match: Match) -> bytes:
    return _encode_parts([parser.OFPMatch(**dict(match))])


@lru_cache(maxsize=2**15)
def _encode_instructions(actions: tuple[Action, ...], goto: int | None, meter: int | None) -> bytes:
    instructions = [parser.OFPInstructionMeter(meter)] if meter else []
    if actions:
        encoded = [_encode_action(action) for action in actions]
        instructions.append(parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, encoded))
    if goto is not None:
        instructions.append(parser.OFPInstructionGotoTable(goto))
    return _encode_parts(instructions)


@lru_cache(maxsize=2**15)
def _encode_bucket(bucket: Bucket) -> bytes:
    actions = [_encode_action(action) for action in bucket.actions]
    return _encode_parts([parser.OFPBucket(0, bucket.watch_port, bucket.watch_group, actions)])


@lru_cache(maxsize=2**12)
def _packet_out_header(port: int, size: int) -> bytes:
    actions = [parser.OFPActionOutput(port)]
    return serialize(parser.OFPPacketOut(PROTOCOL, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, actions, bytes(size)), 0)[
        :-size
    ]


def _encode_parts(parts: Iterable[Any]) -> bytes:
    buffer = bytearray()
    for part in parts:
        part.serialize(buffer, len(buffer))
    return bytes(buffer)


def _encode_action(action: Action) -> Any:
    match action:
        case Output(port):
            return parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER)
        case Copy(port, length):
            return parser.NXActionOutputTrunc(port, length)
        case Spread(basis, ports):
            hashing = (nicira_ext.NX_BD_ALG_HRW, _HASH_SYMMETRIC_L3L4_UDP, basis)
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


@lru_cache(maxsize=2**14)
def _decode_bucket(bucket: Any) -> Bucket:
    """The launcher has os-ken return one object for equal buckets."""
    return Bucket(tuple(map(_decode_action, bucket.actions)), bucket.watch_port, bucket.watch_group)


def _decode_rule(stats: Any) -> Rule:
    actions: list[Action] = []
    goto = meter = None
    for instruction in stats.instructions:
        if instruction.type == ofp.OFPIT_APPLY_ACTIONS:
            actions += map(_decode_action, instruction.actions)
        elif instruction.type == ofp.OFPIT_GOTO_TABLE:
            goto = instruction.table_id
        elif instruction.type == ofp.OFPIT_METER:
            meter = instruction.meter_id
        else:
            actions.append(Foreign(str(instruction)))
    match = tuple(sorted(stats.match.items()))
    return Rule(stats.table_id, stats.priority, match, tuple(actions), goto, meter, stats.cookie)


def _decode_action(action: Any) -> Action:
    match action:
        case parser.OFPActionOutput():
            return Output(action.port)
        case parser.NXActionOutputTrunc():
            return Copy(action.port, action.max_len)
        case parser.NXActionBundle(algorithm=nicira_ext.NX_BD_ALG_HRW) if action.fields == _HASH_SYMMETRIC_L3L4_UDP:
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
