"""A Ryu app that declares rules, and leaves it to the fabric to install them, repair them and take them away."""

from ryu.base import app_manager

from controller_apps.fabric.filters import allow, drop

app_manager.require_app("controller_apps.fabric")

TELNET = {"eth_type": 0x0800, "ip_proto": 6, "tcp_dst": 23}


class BlockTelnet(app_manager.RyuApp):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        fabric = app_manager.lookup_service_brick("fabric")
        fabric.declare("no telnet", [drop(**TELNET), allow(priority=1, ipv4_src="10.0.0.0/31", **TELNET)])
