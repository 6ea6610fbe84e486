"""The entries that feed the agents, and those that steer a flow along a labelled path."""

from collections.abc import Iterator

from controller_apps.elephants.placement import Path
from controller_apps.elephants.state import Flow, FlowId
from controller_apps.fabric.network import Network, Role, Switch
from controller_apps.fabric.rules import Placed
from switch_models.agent.messages import COPY_BYTES
from switch_models.entries import CONTROLLER, Copy, Entry, Meter, Output, PopTag, Resubmit, Spread, ToGroup, Value
from switch_models.flows.records import TCP, UDP
from switch_models.pipeline import (
    AGENT_ETH_TYPE,
    ANY_TAG,
    GroupBlock,
    Kind,
    Lane,
    MeterBlock,
    Owner,
    Table,
    push_tag,
    set_tag,
    vid,
)

AGENTS = Owner(Kind.AGENT, 0)
MESSAGES_A_SECOND = 1000  # From one agent.
_UNICAST = ("00:00:00:00:00:00", "01:00:00:00:00:00")
# A hash among ports that lead nowhere makes Open vSwitch cache each flow by itself. Otherwise it would count several
# flows together, and credit them all to the first that gets an entry.
_COUNT_APART = Spread(0, (0xFFFF, 0xFFFF))
_ETH_TYPES = {4: 0x0800, 6: 0x86DD}


def switch_entries(switch: Switch) -> Iterator[Entry]:
    """A path may lead through any switch. A slice's own rules come before an agent's, and multicast passes them by."""
    yield AGENTS.rule(Table.TAG, 100, goto=Table.ELEPHANT_PATH, vlan_vid=ANY_TAG, vlan_pcp=Lane.ELEPHANT.value)
    if not (port := min(switch.numbers(Role.AGENT), default=0)):
        return
    yield AGENTS.rule(Table.SLICE, 1, Resubmit(Table.AGENT), goto=Table.STEER, eth_dst=_UNICAST)
    yield AGENTS.rule(Table.STEER, 0, goto=Table.DESTINATION)
    for eth_type in _ETH_TYPES.values():
        for proto in (TCP, UDP):
            yield AGENTS.rule(Table.AGENT, 0, Copy(port, COPY_BYTES), _COUNT_APART, eth_type=eth_type, ip_proto=proto)
    # Only the agent's port leads to this table, so no host can send a report.
    meter = Meter(MeterBlock.REPORTS.id(port), MESSAGES_A_SECOND, MESSAGES_A_SECOND, "packets")
    yield meter
    yield AGENTS.rule(Table.PORT, 300, goto=Table.AGENT_REPORT, in_port=port, eth_type=AGENT_ETH_TYPE)
    yield AGENTS.rule(Table.AGENT_REPORT, 100, Output(CONTROLLER), meter=meter.id, in_port=port)


def header_fields(flow: FlowId) -> dict[str, int | str]:
    src, dst, sport, dport, proto = flow.key
    version, name = 6 if ":" in src else 4, "tcp" if proto == TCP else "udp"
    addresses = {f"ipv{version}_src": src, f"ipv{version}_dst": dst}
    ports = {f"{name}_src": sport, f"{name}_dst": dport}
    return {"eth_dst": flow.mac, "eth_type": _ETH_TYPES[version], "ip_proto": proto, **addresses, **ports}


def flow_owner(flow: Flow) -> Owner:
    return Owner(Kind.ELEPHANT, flow.number)


def flow_entries(flow: Flow) -> Iterator[Placed]:
    """One rule, so that a move is one change."""
    tag = push_tag(Lane.ELEPHANT, flow.label)
    match: dict[str, Value] = {**header_fields(flow.id)}
    yield flow.id.dpid, flow_owner(flow).rule(Table.STEER, 100, *tag, goto=Table.ELEPHANT_PATH, meter=None, **match)


def path_owner(label: int) -> Owner:
    return Owner(Kind.ELEPHANT_PATH, label)


def path_entries(label: int, path: Path, end: int, network: Network) -> Iterator[Placed]:
    """Where a link is down, the packet goes on by the ordinary route, without waiting for the controller."""
    owner, as_routed = path_owner(label), set_tag(Lane.ROUTE, network.switches[end].label)
    for dpid, port in path:
        actions = Output(port), *as_routed, ToGroup(GroupBlock.ROUTE_IF_DOWN + port)
        yield dpid, owner.rule(Table.ELEPHANT_PATH, 100, *actions, vlan_vid=vid(label))
    yield end, owner.rule(Table.ELEPHANT_PATH, 100, PopTag(), goto=Table.DELIVER, vlan_vid=vid(label))
