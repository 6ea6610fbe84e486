"""Entries as text: close to what `ovs-ofctl` prints, with names in place of numbers."""

from switch_models.entries import ANY, Action, Entry, Group, Match, Meter, Resubmit, Rule, SetField, Value
from switch_models.pipeline import AGENT_ETH_TYPE, ANY_TAG, PROBE_ETH_TYPE, TAG_PRESENT, Lane, Table

_TABLE_NAMES = {int(table): table.name.lower() for table in Table}
_VALUE_NAMES: dict[str, dict[Value, str]] = {
    "eth_type": {
        0x0800: "ipv4",
        0x0806: "arp",
        0x86DD: "ipv6",
        0x88CC: "lldp",
        PROBE_ETH_TYPE: "probe",
        AGENT_ETH_TYPE: "agent",
    },
    "ip_proto": {1: "icmp", 2: "igmp", 6: "tcp", 17: "udp", 58: "icmpv6"},
    "vlan_pcp": {int(lane): lane.name.lower() for lane in Lane},
    "vlan_vid": {ANY_TAG: "any", 0: "none"},
}


def table_name(table: int) -> str:
    return _TABLE_NAMES.get(table, str(table))


def format_match(match: Match) -> str:
    return ",".join(f"{name}={_format_value(name, value)}" for name, value in match) or "any"


def format_actions(rule: Rule) -> str:
    steps = [f"meter:{rule.meter}"] if rule.meter else []
    steps += map(_format_action, rule.actions)
    if rule.goto is not None:
        steps.append(f"goto:{table_name(rule.goto)}")
    return ",".join(steps) or "drop"


def format_entry(entry: Entry) -> str:
    match entry:
        case Meter():
            return f"meter {entry.id}: {entry.per_second} {entry.unit}/s, burst {entry.burst}"
        case Group():
            buckets = (
                ("" if port == ANY else f"if port {port} is up ")
                + (",".join(map(_format_action, actions)) or "nothing")
                for actions, port, _ in entry.buckets
            )
            joint = "; else " if entry.type == "failover" else "; "
            return f"group {entry.id} ({entry.type}): {joint.join(buckets)}"
    return f"rule {table_name(entry.table)} {format_match(entry.match)} -> {format_actions(entry)}"


def _format_action(action: Action) -> str:
    match action:
        case SetField(name, value):
            return f"set:{name}={_format_value(name, value)}"
        case Resubmit(table):
            return f"run:{table_name(table)}"
    return str(action)


def _format_value(name: str, value: Value) -> str:
    if value in _VALUE_NAMES.get(name, ()):
        return _VALUE_NAMES[name][value]
    if isinstance(value, tuple):
        return f"{value[0]}/{value[1]}"
    if name == "vlan_vid":
        return str(int(value) & ~TAG_PRESENT)
    return f"{value:#06x}" if name == "eth_type" else str(value)
