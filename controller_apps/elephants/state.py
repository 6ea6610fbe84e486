"""What the controller knows of a flow. That of a steered one is stored."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from controller_apps.elephants.placement import Path
from switch_models.flows.records import FlowKey


class Stage(StrEnum):
    REJECTED = "rejected"  # The agent suspected it, and the fine classifier took it for a mouse.
    PREDICTED = "predicted"  # Both took it for an elephant.
    CONFIRMED = "confirmed"  # So did its byte counter.
    CAUGHT = "caught"  # Only its byte counter did.
    RELEASED = "released"  # It was predicted and steered, but stayed small.


class FlowId(NamedTuple):
    dpid: int  # Where it enters the network.
    mac: str  # Of its destination.
    key: FlowKey


class Track(NamedTuple):
    """A path with a label, which all flows that are steered along it share."""

    path: Path
    is_bulk: bool  # For heavy flows, which have a queue of their own.


@dataclass
class Flow:
    id: FlowId
    stage: Stage
    bytes: int
    rate: float = 0.0
    scores: tuple[float, float] | None = None  # The agent's, and the controller's.
    judged: float | None = None  # In Unix seconds.
    moves: int = 0
    # While it is steered:
    track: Track | None = None
    label: int = 0
    number: int = 0
