"""The entries that hand hosts' reports to the controller, at a bounded rate."""

from collections.abc import Iterator

from controller_apps.fabric.network import Role, Switch
from controller_apps.rate_control.messages import PORT
from switch_models.entries import CONTROLLER, Entry, Meter, Output
from switch_models.pipeline import RATE_METER_IDS, Kind, Owner, Table

OWNER = Owner(Kind.RATE, 0)


def report_entries(switch: Switch, per_second: int) -> Iterator[Entry]:
    ports = switch.numbers(Role.HOST)
    for eth_type in (0x0800, 0x86DD) if ports else ():
        yield OWNER.rule(Table.SOURCE, 400, goto=Table.RATE, eth_type=eth_type, ip_proto=17, udp_dst=PORT)
    for port in ports:
        yield (meter := Meter(RATE_METER_IDS[port % len(RATE_METER_IDS)], per_second, per_second, "packets"))
        yield OWNER.rule(Table.RATE, 100, Output(CONTROLLER), meter=meter.id, in_port=port)
