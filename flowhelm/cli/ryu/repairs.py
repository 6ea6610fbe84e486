"""Mends what Ryu apps rely on and os-ken 5.0 gets wrong, mostly since its move from eventlet to threads."""

import threading
from functools import lru_cache, partial
from typing import Any

from os_ken.controller.controller import Datapath
from os_ken.lib import hub, ofctl_nicira_ext
from os_ken.ofproto.ofproto_v1_3_parser import OFPBucket


def install() -> None:
    # Its own event never times out, which stalls the stock topology app.
    hub.Event = threading.Event

    # When a switch hangs up, the sender waits on its queue for ever, and no app hears that the switch is gone.
    receive = Datapath._recv_loop

    def receive_then_wake_sender(datapath: Any) -> None:
        try:
            receive(datapath)
        finally:
            datapath.send(b"", close_socket=True)

    Datapath._recv_loop = receive_then_wake_sender

    # `ofctl` shows an Open vSwitch action that it has no name for by its bytes, which the parser does not keep.
    describe = ofctl_nicira_ext.action_to_str

    def describe_with_bytes(action: Any, describe_other: Any) -> Any:
        action.data = bytes(action.serialize_body())
        return describe(action, describe_other)

    ofctl_nicira_ext.action_to_str = describe_with_bytes

    # Multicast trees repeat a few hundred buckets tens of thousands of times, and each audit reads them all.
    parse_once = lru_cache(maxsize=2**14)(partial(OFPBucket.parser, offset=0))

    def parse_bucket(buffer: bytes, offset: int) -> Any:
        return parse_once(bytes(buffer[offset : offset + int.from_bytes(buffer[offset : offset + 2])]))

    OFPBucket.parser = parse_bucket
