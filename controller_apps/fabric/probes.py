"""Probe frames, signed with a key that never leaves this process.

A hello goes to the controller from whichever switch receives it, and so finds links. A ping is sent straight
back, as a pong, by a rule in that switch, and so tests both directions without the far switch's connection.
"""

import hmac
import secrets
import struct
from enum import StrEnum
from typing import NamedTuple

from controller_apps.fabric.network import PortId
from switch_models.pipeline import PROBE_ETH_TYPE

CONTROLLER_MAC = "0e:f1:00:00:00:00"

_HEADER = struct.Struct("!6s6sH")
_BODY = struct.Struct("!QId")
_SIGNATURE_BYTES = 26  # Fills the smallest Ethernet frame.


class ProbeKind(StrEnum):
    """By destination address. Unlike LLDP's, these pass unmanaged switches, so loops through those are found."""

    HELLO = "0f:f1:00:00:00:01"
    PING = "0f:f1:00:00:00:02"
    PONG = "0f:f1:00:00:00:03"


_ADDRESSES = {kind: bytes.fromhex(kind.replace(":", "")) for kind in ProbeKind}
_KINDS = {address: kind for kind, address in _ADDRESSES.items()}
_SOURCE = bytes.fromhex(CONTROLLER_MAC.replace(":", ""))


class Probe(NamedTuple):
    kind: ProbeKind
    origin: PortId
    sent: float


def is_probe(frame: bytes) -> bool:
    return int.from_bytes(frame[12:14]) == PROBE_ETH_TYPE


class Signer:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def frame(self, probe: Probe) -> bytes:
        body = _BODY.pack(*probe.origin, probe.sent)
        return _HEADER.pack(_ADDRESSES[probe.kind], _SOURCE, PROBE_ETH_TYPE) + body + self._sign(probe.kind, body)

    def verify(self, frame: bytes) -> Probe | None:
        """None unless the frame is a probe that this controller sent."""
        kind = _KINDS.get(frame[:6])
        body = frame[_HEADER.size :][: _BODY.size]
        signature = frame[_HEADER.size + _BODY.size :][:_SIGNATURE_BYTES]
        if kind is None or not hmac.compare_digest(signature, self._sign(kind, body)):
            return None
        dpid, number, sent = _BODY.unpack(body)
        return Probe(kind, PortId(dpid, number), sent)

    def _sign(self, kind: ProbeKind, body: bytes) -> bytes:
        # A switch turns a ping into a pong, so those two sign alike. A hello cannot pass for either.
        return hmac.digest(self._key, bytes([kind is ProbeKind.HELLO]) + body, "sha256")[:_SIGNATURE_BYTES]
