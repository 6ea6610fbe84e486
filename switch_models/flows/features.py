"""The numbers that models see. They come from a flow's head alone, so they are the same offline and live."""

import numpy as np
from numpy.typing import NDArray

from switch_models.flows.records import ACK, FIN, HEAD_PACKETS, KIN, MEMORIES, PSH, RST, SYN, Records

Matrix = NDArray[np.float32]

# Res-AM's five come first. Times are in microseconds.
OF_PACKETS = (
    *("total", "duration", "rate", "gap", "size"),
    *("payload", "header", "flags", "window", "ttl", "sent", "acked", "growth", "fill"),
)
OF_FLOW = "sport", "dport", "proto", "server_port", "from_server"
SUMMARIES = (
    *("data_packets", "pushes", "syns", "closed", "payload_total", "payload_max", "payload_spread", "pushed_bytes"),
    *("first_payload", "second_payload", "last_payload", "wait_for_data", "gap_min", "gap_median", "gap_max"),
    "gap_spread",
)
HISTORY = tuple(f"{kin}_{memory}" for kin in KIN for memory in MEMORIES)


def name_at(quantity: str, packet: int) -> str:
    """`size_1` is the first packet's size. A quantity of the whole flow has one name."""
    return f"{quantity}_{packet}" if quantity in OF_PACKETS else quantity


NAMES = (
    *(name_at(quantity, packet + 1) for quantity in OF_PACKETS for packet in range(HEAD_PACKETS)),
    *OF_FLOW,
    *SUMMARIES,
    *HISTORY,
)
COLUMNS = {name: column for column, name in enumerate(NAMES)}


def compute(heads: Records) -> Matrix:
    """A row for each head, with a column for each of `NAMES`."""
    # Packets run down and flows across, since numpy is slow to reduce a short last axis.
    packets, flows = heads["forward"].T, np.arange(len(heads))
    at, size, payload = (packets[field].astype(np.float32, order="C") for field in ("at", "size", "payload"))
    flags, seq, ack = packets["flags"].copy(), packets["seq"], packets["ack"]
    total, gap, largest = size.cumsum(axis=0), np.maximum(_steps(at), 0), payload.max(axis=0)

    # Sequence numbers tell what was sent, and acknowledgements how much came the other way.
    has_ack = flags & ACK > 0
    sent = (seq - seq[0]).astype(np.int32) * (size > 0)
    acked = (ack - ack[has_ack.argmax(axis=0), flows]).astype(np.int32) * has_ack
    of_packets = (
        *(total, at, total / (np.abs(at) + 1), gap, size),
        *(payload, size - payload, flags, packets["window"], packets["ttl"], sent, acked, _steps(payload)),
        payload / np.maximum(largest, 1),
    )

    ports = heads["key"][:, 4]
    sport, dport = ports >> 16 & 0xFFFF, ports & 0xFFFF
    of_flow = sport, dport, ports >> 32 & 0xFF, np.minimum(sport, dport), sport < dport

    has_data, pushed, gaps = payload > 0, flags & PSH > 0, np.sort(gap[1:], axis=0)
    data_so_far = has_data.cumsum(axis=0)
    first, second, last = (has_data & (data_so_far == nth) for nth in (1, 2, data_so_far[-1]))
    sums = np.array(
        [has_data, pushed, flags & SYN > 0, flags & (FIN | RST) > 0, payload, payload * pushed],
        np.float32,
    ).sum(axis=1)
    picked = np.array([payload * first, payload * second, payload * last, gap * first]).sum(axis=1)
    summaries = (
        *sums[:5],
        *(largest, largest * HEAD_PACKETS - sums[4], sums[5]),
        *picked,
        *(gaps[0], (gaps[1] + gaps[2]) / 2, gaps[-1], (gaps[-1] - gaps[0]) / (gaps[-1] + 1)),
    )
    history = heads["history"].reshape(len(heads), len(HISTORY)).T
    rows = np.array([*of_flow, *summaries], np.float32)
    return np.concatenate([*of_packets, rows, history], dtype=np.float32).T


def explain(head: np.void) -> dict[str, float | str]:
    """The few inputs that tell a person most about a verdict."""
    packets = head["forward"]
    ended, elephants = head["history"][KIN.index("service"), :2].tolist()
    return {
        "sizes": " ".join(map(str, packets["size"].tolist())),
        "duration": int(packets["at"].max()) / 1e6,
        "service_flows": ended,
        "service_elephants": round(elephants / 255, 2),
    }


def _steps(values: Matrix) -> Matrix:
    steps = values.copy()
    steps[1:] -= values[:-1]
    return steps
