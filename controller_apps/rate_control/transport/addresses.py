"""HOST:PORT as users type it, and sockets whose errors name it."""

import os
import re
import socket
from typing import NamedTuple, Self

from flowhelm.core.errors import InputError, RefusedError, SetupError

PATIENCE_SECONDS = 10  # For a connection to be made.
SILENCE_SECONDS = 30  # After which either end of a transfer takes the other for dead.
_FORM = re.compile(r"(?:(\[[^]]+\]|[^:\s]*):)?([0-9]{1,5})")


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_host: str | None = None) -> Self:
        found = _FORM.fullmatch(text.strip())
        host = (found and found[1]) or default_host
        if not found or host is None or not 0 < int(found[2]) < 2**16:
            form = "HOST:PORT" if default_host is None else "PORT or HOST:PORT"
            raise InputError(f"{text[:60]!r} is not {form}, such as 10.0.0.2:5201 or [fd00::2]:5201")
        return cls(host.strip("[]"), int(found[2]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host or '*'}:{self.port}"

    def resolve(self) -> list[tuple[socket.AddressFamily, tuple[object, ...]]]:
        try:
            return [(found[0], found[4]) for found in socket.getaddrinfo(*self, type=socket.SOCK_STREAM)]
        except (socket.gaierror, UnicodeError):
            raise InputError(f"there is no host {self.host!r}") from None

    def listen(self, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        """With no host, on every address."""
        everywhere = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
        family, address = min(Endpoint(self.host or everywhere, self.port).resolve())
        listener = socket.socket(family, kind)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen(socket.SOMAXCONN)
        except OSError as error:
            listener.close()
            raise SetupError(f"cannot listen on {self}: {cause(error)}") from None
        return listener

    def unreachable(self, error: OSError) -> RefusedError:
        return RefusedError(f"cannot reach {self}: {cause(error)}")


def cause(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "timed out"
