"""os-ken 5.0 moved from eventlet to threads, and two things that Ryu apps rely on broke on the way."""

import threading
from typing import Any

from os_ken.controller.controller import Datapath
from os_ken.lib import hub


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
