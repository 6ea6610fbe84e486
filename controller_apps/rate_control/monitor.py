"""What a policy sees of a flow, and what it answers. The simulator, TCP and UDP all speak this."""

from typing import NamedTuple, Protocol

PACKET_BITS = 1500 * 8
SHORTEST_INTERVAL = 0.005  # Python cannot keep a much quicker beat beside real traffic.
LONGEST_INTERVAL = 60.0
LONGEST_DECISION = 2.0  # A live policy that takes longer to answer has failed.
SLOWEST_RATE, FASTEST_RATE = 2.0, 1e7
_FIRST_PACKETS = 10  # TCP's initial window.


class Interval(NamedTuple):
    """One monitor interval. Amounts are in full-size packets, rates in packets a second, and times in seconds."""

    time: float  # When it ended: Unix time, or the simulator's.
    seconds: float
    rate: float  # That was set for it.
    sent: float
    acked: float
    lost: float
    in_flight: float
    rtt: float  # The mean. With no ACK, the last one known.
    rtt_rise: float  # From the interval's first half to its second.
    burst: float = 1.0  # How many packets leave back to back.
    is_idle: bool = False  # The application or the receiver held the flow back, not the rate.
    share: float = 0.0  # The hint of the controller, or else of the flow's crowd. 0 without one.
    is_contested: bool = False  # The controller sees traffic on the path that follows no hint.


class Pace(NamedTuple):
    rate: float
    seconds: float = 0.0  # Until the next decision. 0 stands for half the RTT.


class Policy(Protocol):
    """Each flow has an instance of its own. One that ignores `share` says so with `follows_hints = False`."""

    def decide(self, interval: Interval) -> Pace: ...


def first_pace(rtt: float) -> Pace:
    rtt = max(rtt, 2 * SHORTEST_INTERVAL)
    return Pace(_FIRST_PACKETS / rtt, rtt / 2)


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
