"""Mends what Ryu apps rely on and os-ken 5.0 gets wrong, mostly since its move from eventlet to threads."""

import threading
from typing import Any

from os_ken.lib import hub, ofctl_nicira_ext


def install() -> None:
    # Its own event never times out, which stalls the stock topology app.
    hub.Event = threading.Event

    # `ofctl` shows an Open vSwitch action that it has no name for by its bytes, which the parser does not keep.
    describe = ofctl_nicira_ext.action_to_str

    def describe_with_bytes(action: Any, describe_other: Any) -> Any:
        action.data = bytes(action.serialize_body())
        return describe(action, describe_other)

    ofctl_nicira_ext.action_to_str = describe_with_bytes
