"""What a stream loses while something fails."""

import time

from mininet_scripts.scenes.check import Check
from mininet_scripts.testbed import Crossing, Testbed
from mininet_scripts.traffic.streams import Stream

NO_SPARE_LINK = "no link on the path has a way round"
_SECONDS_WATCHED = 0.3


def loss_of(check: str, stream: Stream, target: float, limit: float, numbers: range | None = None) -> Check:
    """Of these packets, or of all. A stream that never comes back fails, however soon after the failure it ends."""
    numbers = range(stream.sent) if numbers is None else numbers
    is_back = bool(numbers) and stream.has_delivered(numbers[-1])
    loss = Check.at_most(check, stream.lost_ms(numbers), "ms", target, limit)
    return loss.provided(is_back, "the stream's end did not arrive")


def is_crossing(testbed: Testbed, stream: Stream, link: Crossing) -> bool:
    """Whether the link carries as many packets as the running stream sends. To cut another would prove nothing."""
    carried, sent = testbed.packets_over(link), stream.sent
    time.sleep(_SECONDS_WATCHED)
    sent = stream.sent - sent
    stream.has_delivered(stream.sent - 1)
    return testbed.packets_over(link) - carried >= sent / 2 > 0
