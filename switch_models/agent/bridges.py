"""Where an agent finds its bridges. OpenFlow cannot make their agent ports: `flowhelm testbed attach` does."""

import os
import socket
from pathlib import Path

from switch_models.pipeline import AGENT_PORT_SUFFIX

_LONGEST_INTERFACE_NAME = 15


def agent_port_name(bridge: str) -> str:
    return bridge[len(AGENT_PORT_SUFFIX) - _LONGEST_INTERFACE_NAME :] + AGENT_PORT_SUFFIX


def management_socket(bridge: str) -> Path:
    return _run_dir() / f"{bridge}.mgmt"


def bridges_with_agent_ports() -> list[str]:
    interfaces = {name for _, name in socket.if_nameindex()}
    return sorted(path.stem for path in _run_dir().glob("*.mgmt") if agent_port_name(path.stem) in interfaces)


def _run_dir() -> Path:
    return Path(os.environ.get("OVS_RUNDIR", "/var/run/openvswitch"))
