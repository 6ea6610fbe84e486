"""Listening sockets, and the addresses of Unix sockets."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowhelm.core.errors import SetupError


def bind(host: str, port: int, purpose: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(f"cannot {purpose} on {host}:{port}: {cause}") from None
    # Accepted connections inherit this. Without it, a reply in two writes waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def unix_address(path: Path) -> Iterator[str]:
    """A short name for a socket's file, since a Unix address holds only 107 bytes of path."""
    handle = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{handle}/{path.name}"
    finally:
        os.close(handle)
