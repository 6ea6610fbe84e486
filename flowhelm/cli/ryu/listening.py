"""The socket that switches dial, in plain TCP or in TLS, and the switches that the controller dials."""

import asyncio
import logging
import socket
import ssl
from contextlib import suppress
from typing import NoReturn

from os_ken.cfg import CONF
from os_ken.controller import controller

from flowhelm.cli.ryu.switchboard import Line, Switchboard
from flowhelm.core.sockets import bind
from flowhelm.core.tls import server_context

log = logging.getLogger("ryu-manager")

_OPENFLOW_PORT = 6653
_HANDSHAKE_SECONDS = 10


def listen() -> str:
    """Binds before the apps load: a switch that finds no controller waits seconds before it dials again."""
    tls = None
    if CONF.ctl_privkey or CONF.ctl_cert or CONF.ca_certs:
        tls = server_context(CONF.ctl_privkey, CONF.ctl_cert, CONF.ca_certs, CONF.ciphers)
    host = CONF.ofp_listen_host
    port = (CONF.ofp_ssl_listen_port if tls else CONF.ofp_tcp_listen_port) or _OPENFLOW_PORT
    listener = bind(host, port, "listen for switches")
    # With no port set, os-ken would listen on 6633 as well.
    CONF.set_override("ofp_tcp_listen_port", port)
    controller.OpenFlowController.__call__ = lambda _: asyncio.run(_accept(listener, tls))
    security = "" if not tls else ", with mutual TLS" if CONF.ca_certs else ", with TLS that lets any switch in"
    return f"{host}:{port}{security}"


async def _accept(listener: socket.socket, tls: ssl.SSLContext | None) -> NoReturn:
    switchboard = Switchboard()
    listener.setblocking(False)
    async with asyncio.TaskGroup() as tasks:
        for address in CONF.ofp_switch_address_list:
            tasks.create_task(_dial(switchboard, controller._split_addr(address)))
        while True:
            try:
                tasks.create_task(_serve(switchboard, *await switchboard.loop.sock_accept(listener), tls))
            except OSError as error:
                log.error("cannot accept a switch: %s", error.strerror)
                await asyncio.sleep(1)


async def _dial(switchboard: Switchboard, address: tuple[str, int]) -> NoReturn:
    while True:
        with suppress(OSError):
            await _serve(switchboard, await asyncio.to_thread(socket.create_connection, address), address, None)
        await asyncio.sleep(CONF.ofp_switch_connect_interval)


async def _serve(
    switchboard: Switchboard, connection: socket.socket, address: tuple[str, int], tls: ssl.SSLContext | None
) -> None:
    line, patience = Line(switchboard, connection, address), _HANDSHAKE_SECONDS if tls else None
    try:
        await switchboard.loop.connect_accepted_socket(
            lambda: line, connection, ssl=tls, ssl_handshake_timeout=patience
        )
    except OSError as error:
        log.warning("refused the switch at %s: %s", address[0], str(error) or "it hung up")
    else:
        await line.ended
