"""The numbers that models see. They come from a flow's head alone, so they are the same offline and live."""

import numpy as np
from numpy.typing import NDArray

from flowhelm.learning.kernels import compiled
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
_ROW = np.dtype(
    [
        *((quantity, "f4", (HEAD_PACKETS,)) for quantity in OF_PACKETS),
        *((name, "f4") for name in (*OF_FLOW, *SUMMARIES)),
        ("history", "f4", (len(KIN), len(MEMORIES))),
    ]
)


def compute(heads: Records) -> Matrix:
    """A row for each head, with a column for each of `NAMES`."""
    rows = np.zeros(len(heads), _ROW)
    rows["history"] = heads["history"]
    _fill(rows, heads.copy())  # A view, or a read-only array, would compile the kernel again.
    return rows.view(np.float32).reshape(len(heads), len(NAMES))


@compiled()
def _fill(rows: Records, heads: Records) -> None:
    for index in range(len(heads)):
        row, head = rows[index], heads[index]
        sport, dport = head["key"][4] >> 16 & 0xFFFF, head["key"][4] & 0xFFFF
        row["sport"], row["dport"], row["proto"] = sport, dport, head["key"][4] >> 32 & 0xFF
        row["server_port"], row["from_server"] = min(sport, dport), sport < dport
        _describe_packets(row, head["forward"])
        _summarise_data(row, head["forward"])
        _summarise_gaps(row)


@compiled()
def _describe_packets(row: np.void, packets: Records) -> None:
    total, last_at, last_payload, first_ack = 0.0, 0.0, 0.0, -1
    for place in range(HEAD_PACKETS):
        packet = packets[place]
        at, size, payload = np.float64(packet["at"]), np.float64(packet["size"]), np.float64(packet["payload"])
        total += size
        row["total"][place], row["duration"][place], row["rate"][place] = total, at, total / (abs(at) + 1)
        row["size"][place], row["payload"][place], row["header"][place] = size, payload, size - payload
        row["flags"][place], row["window"][place], row["ttl"][place] = packet["flags"], packet["window"], packet["ttl"]
        row["gap"][place], row["growth"][place] = max(at - last_at, 0), payload - last_payload
        last_at, last_payload = at, payload
        # Sequence numbers tell what was sent, and acknowledgements how much came the other way.
        row["sent"][place] = np.int32(packet["seq"] - packets[0]["seq"]) if size else 0
        if packet["flags"] & ACK:
            first_ack = packet["ack"] if first_ack < 0 else first_ack
            row["acked"][place] = np.int32(packet["ack"] - first_ack)


@compiled()
def _summarise_data(row: np.void, packets: Records) -> None:
    for place in range(HEAD_PACKETS):
        payload, flags = row["payload"][place], packets[place]["flags"]
        row["syns"] += flags & SYN > 0
        row["closed"] += flags & (FIN | RST) > 0
        row["pushes"] += flags & PSH > 0
        row["pushed_bytes"] += payload if flags & PSH else 0
        if payload:
            if row["data_packets"] == 0:
                row["first_payload"], row["wait_for_data"] = payload, row["gap"][place]
            elif row["data_packets"] == 1:
                row["second_payload"] = payload
            row["data_packets"] += 1
            row["payload_total"] += payload
            row["last_payload"], row["payload_max"] = payload, max(row["payload_max"], payload)
    row["payload_spread"] = row["payload_max"] * HEAD_PACKETS - row["payload_total"]
    for place in range(HEAD_PACKETS):
        row["fill"][place] = row["payload"][place] / max(row["payload_max"], 1)


@compiled()
def _summarise_gaps(row: np.void) -> None:
    _, a, b, c, d = row["gap"]
    least, most = min(a, b, c, d), max(a, b, c, d)
    row["gap_min"], row["gap_max"], row["gap_spread"] = least, most, (most - least) / (most + np.float32(1))
    row["gap_median"] = (max(min(a, b), min(c, d)) + min(max(a, b), max(c, d))) / 2
