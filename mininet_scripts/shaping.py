"""The `tc` commands that give a switch port its capacity and its priority queues.

They sit on an ifb device, to which the port's packets are diverted. All ports of the userspace datapath share
one socket buffer, so a backlog on the port itself would make every other port drop packets too.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from controller_apps.slicing.rules import TCP_BURST_SECONDS
from mininet_scripts.system import run, run_batch
from switch_models.pipeline import PROBE_ETH_TYPE, Lane

IFB_PREFIX = "flowhelm"
EVERY_PACKET = "protocol all u32 match u32 0 0"
_FRAME = 1518
_HEADERS = 64  # More than Ethernet and any tags add to an MTU.


class _Queue(NamedTuple):
    minor: int
    priority: int
    seconds: float
    frames_a_turn: int = 1


# In strict order of priority. Meters keep slices within the capacity, and their queues hold the bursts of all but
# the smallest.
_PROBES = _Queue(0x10, 0, 0.05)
_URGENT = _Queue(0x11, 1, TCP_BURST_SECONDS + 0.1)
_SLICES = _Queue(0x12, 2, TCP_BURST_SECONDS + 0.1)
# These two take turns, so that a short flow waits behind no elephant's backlog, and neither can starve the other.
_BEST_EFFORT = _Queue(0x13, 3, 0.05, frames_a_turn=4)
_BULK = _Queue(0x14, 3, 0.05)
_QUEUES = _PROBES, _URGENT, _SLICES, _BULK, _BEST_EFFORT

# Classic BPF, as (operation, jump if true, jump if false, operand). It reads the fabric's own tag, which no host
# can set. The kernel datapath keeps that tag beside the frame and the userspace one in it; u32 sees only one.
_LOAD_WORD, _LOAD_HALF, _JUMP, _JUMP_IF_EQUAL, _AND, _RETURN = 0x20, 0x28, 0x05, 0x15, 0x54, 0x06
_SIDE_TAG, _HAS_SIDE_TAG = 0xFFFFF000 + 44, 0xFFFFF000 + 48
_LANE, _ODD_LABEL = 1 << 13, 1  # Their lowest bits in a tag.
_CLASSIFIER = (
    (_LOAD_WORD, 0, 0, _HAS_SIDE_TAG),
    (_JUMP_IF_EQUAL, 2, 0, 0),
    (_LOAD_WORD, 0, 0, _SIDE_TAG),
    (_JUMP, 0, 0, 4),
    (_LOAD_HALF, 0, 0, 12),
    (_JUMP_IF_EQUAL, 7, 0, PROBE_ETH_TYPE),
    (_JUMP_IF_EQUAL, 0, 10, 0x8100),
    (_LOAD_HALF, 0, 0, 14),
    (_AND, 0, 0, 7 * _LANE | _ODD_LABEL),
    (_JUMP_IF_EQUAL, 6, 0, Lane.ELEPHANT * _LANE | _ODD_LABEL),
    (_AND, 0, 0, 7 * _LANE),
    (_JUMP_IF_EQUAL, 2, 0, Lane.URGENT * _LANE),
    (_JUMP_IF_EQUAL, 2, 4, Lane.SLICE * _LANE),
    *((_RETURN, 0, 0, 1 << 16 | queue.minor) for queue in _QUEUES),
)


def ifb_name(port_index: int) -> str:
    return f"{IFB_PREFIX}{port_index}"


def queue_commands(port: str, ifb: str, rate: int, mtu: int = 1500) -> Iterator[str]:
    # This TBF limits no rate. It cuts offloaded packets of up to 64 KB into frames, so that URLLC waits for one only.
    yield f"qdisc add dev {ifb} root handle 2: tbf rate 1tbit burst {mtu + _HEADERS} limit {mtu + _HEADERS}"
    # Five milliseconds of credit make up for late timers.
    burst = max(rate // 8 // 200, 2 * _FRAME)
    ceiling = f"ceil {rate}bit cburst {burst}"
    yield f"qdisc add dev {ifb} parent 2:1 handle 1: htb default {_BEST_EFFORT.minor:x}"
    yield f"class add dev {ifb} parent 1: classid 1:1 htb rate {rate}bit burst {burst} quantum {_FRAME} {ceiling}"
    for minor, priority, seconds, frames_a_turn in _QUEUES:
        # With next to no rate of its own, a class has to borrow, and borrowing goes by priority.
        own = f"prio {priority} rate 1kbit burst {_FRAME} quantum {frames_a_turn * _FRAME}"
        limit = min(max(round(rate / 8 * seconds), 10 * _FRAME), 2**30)
        yield f"class add dev {ifb} parent 1:1 classid 1:{minor:x} htb {own} {ceiling}"
        yield f"qdisc add dev {ifb} parent 1:{minor:x} bfifo limit {limit}"
    program = ",".join([str(len(_CLASSIFIER)), *(" ".join(map(str, step)) for step in _CLASSIFIER)])
    yield f"filter add dev {ifb} parent 1: protocol all bpf bytecode '{program}'"
    yield from redirect_commands(port, "egress", ifb)


def set_buffers(size: int) -> None:
    """Gives each queue of ordinary traffic this many bytes. Only for a sandbox, where all that is shaped is ours."""
    shaped = [qdisc["dev"] for qdisc in json.loads(run("tc", "-json", "qdisc")) if qdisc["kind"] == "htb"]
    queues = (f"dev {ifb} parent 1:{queue.minor:x}" for ifb in shaped for queue in (_BEST_EFFORT, _BULK))
    run_batch("tc", lines=(f"qdisc replace {queue} bfifo limit {size}" for queue in queues))


def redirect_commands(device: str, direction: str, target: str) -> Iterator[str]:
    yield f"qdisc add dev {device} clsact"
    yield f"filter add dev {device} {direction} {EVERY_PACKET} action mirred egress redirect dev {target}"


def quietly_up(device: str) -> str:
    """`ip` commands that leave a device with no IPv6 address, and so with no packets or routes of its own."""
    return f"link set {device} addrgenmode none\nlink set {device} up"
