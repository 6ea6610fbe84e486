"""The socket that switches dial, in plain TCP or in TLS."""

import logging
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from os_ken.cfg import CONF
from os_ken.controller import controller
from os_ken.lib import hub

from flowhelm.core.sockets import bind
from flowhelm.core.tls import server_context

log = logging.getLogger("ryu-manager")

T = TypeVar("T")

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
    controller.OpenFlowController.server_loop = lambda *_: _accept(listener, tls)
    security = "" if not tls else ", with mutual TLS" if CONF.ca_certs else ", with TLS that lets any switch in"
    return f"{host}:{port}{security}"


def _accept(listener: socket.socket, tls: ssl.SSLContext | None) -> NoReturn:
    while True:
        try:
            hub.spawn(_serve, *listener.accept(), tls)
        except OSError as error:
            log.error("cannot accept a switch: %s", error.strerror)
            time.sleep(1)


def _serve(connection: Any, address: tuple[str, int], tls: ssl.SSLContext | None) -> None:
    if tls:
        connection.settimeout(_HANDSHAKE_SECONDS)
        try:
            connection = _SharedTlsSocket(tls.wrap_socket(connection, server_side=True))
        except OSError as error:
            log.warning("refused the switch at %s: %s", address[0], error)
            return
    controller.datapath_connection_factory(connection, address)


class _SharedTlsSocket:
    """os-ken reads on one thread and writes on another, and OpenSSL allows only one at a time in a connection."""

    def __init__(self, secure: ssl.SSLSocket) -> None:
        secure.setblocking(False)
        self._secure, self._turn = secure, threading.Lock()
        self._timeout: float | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._secure, name)

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def recv(self, size: int) -> bytes:
        return self._when_ready(self._secure.recv, size)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self._secure.send, rest) :]

    def shutdown(self, how: int) -> None:
        # SSLSocket's own would drop the encryption, and let the other thread go on in the clear.
        socket.socket.shutdown(self._secure, how)

    def _when_ready(self, operation: Callable[[Any], T], argument: object) -> T:
        while True:
            try:
                with self._turn:
                    return operation(argument)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wish:
                waiter = select.poll()
                waiter.register(
                    self._secure, select.POLLIN if wish.errno == ssl.SSL_ERROR_WANT_READ else select.POLLOUT
                )
            except ssl.SSLError as error:
                raise ConnectionResetError(error.errno, str(error)) from None  # os-ken would retry for ever.
            if not waiter.poll(None if self._timeout is None else self._timeout * 1000):
                raise TimeoutError
