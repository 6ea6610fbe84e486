"""What an API thread needs from the fabric and has to wait for: hosts that must be asked, and flow tables."""

import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from functools import partial
from threading import Event

from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.hosts import Address, Host
from controller_apps.fabric.network import Role
from controller_apps.fabric.probes import CONTROLLER_MAC
from controller_apps.fabric.reconciler import STALL_SECONDS
from flowhelm.core.errors import NotFoundError
from switch_models.entries import Counted
from switch_models.solicitation import solicitation

# How long to wait before each look for a host. It is asked again before each of the longer waits.
_LOOKUP_WAITS = (0, 0.005, 0.005, 0.01, 0.02, 0.06, 0.1, 0.2, 0.3, 0.3, 0.5)
_READ_SECONDS = 10


def known(fabric: Fabric, names: Iterable[str]) -> list[Host | None]:
    """On the fabric's thread: the hosts, as far as they are known to be on connected switches."""
    found = (fabric.hosts.find(fabric.hosts.identify(name)) for name in names)
    return [host if host and host.port.dpid in fabric.channels else None for host in found]


def locate(fabric: Fabric, call: Call, *names: str) -> list[Host]:
    """Finds hosts by name or address, also those that have never sent a packet."""
    identities = [fabric.hosts.identify(name) for name in names]

    def look(ask: bool) -> list[Host | None]:
        found = known(fabric, names)
        for identity, host in zip(identities, found, strict=True):
            if ask and not host and not isinstance(identity, str):
                _solicit(fabric, identity)
        return found

    for seconds in _LOOKUP_WAITS:
        time.sleep(seconds)
        hosts = call(partial(look, ask=seconds == 0 or seconds >= 0.1))
        if all(hosts):
            return [host for host in hosts if host]
    name, identity = names[hosts.index(None)], identities[hosts.index(None)]
    address = "" if name == str(identity) else f" ({identity})"
    raise NotFoundError(f"host {name}{address} does not answer on any port")


def wait_until_installed(fabric: Fabric, call: Call) -> None:
    """For what is declared by now, but no longer than for one stalled switch."""
    installed = Event()
    call(lambda: fabric.reconciler.when_installed(installed.set))
    installed.wait(STALL_SECONDS)


def read_tables(fabric: Fabric, call: Call, dpids: Iterable[int]) -> dict[int, list[Counted]]:
    """What these switches hold right now, whoever installed it. Those that do not answer are left out."""
    results: dict[int, Future[list[Counted]]] = {}

    def ask() -> None:
        for dpid in fabric.channels.keys() & dpids:
            results[dpid] = Future()
            fabric.channels[dpid].read(results[dpid].set_result, foreign_rules=True)

    call(ask)
    pending = set(results.values())
    while pending and (answered := wait(pending, _READ_SECONDS, "FIRST_COMPLETED").done):
        pending -= answered
    return {dpid: result.result() for dpid, result in results.items() if result.done()}


def _solicit(fabric: Fabric, address: Address) -> None:
    frame = solicitation(CONTROLLER_MAC, address)
    for port_id, port in fabric.network.ports():
        if port.role is Role.HOST:
            fabric.emit(port_id, frame)
