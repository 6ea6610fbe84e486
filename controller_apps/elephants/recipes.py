"""What a training method is given, and what it hands back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from switch_models.flows.records import ELEPHANT_BYTES, HEAD_PACKETS

if TYPE_CHECKING:
    import onnx

METHODS = {
    "default": "controller_apps.elephants.boosting:fit_default",
    "resam": "controller_apps.elephants.resam:fit",
    "trees": "controller_apps.elephants.boosting:fit_trees",
    "threshold": "controller_apps.elephants.boosting:fit_threshold",
}


@dataclass(frozen=True)
class Recipe:
    method: str = "default"
    seed: int = 0
    elephant_bytes: int = ELEPHANT_BYTES
    packets: int = HEAD_PACKETS
    recall: float = 0.91  # That the default method aims for.
    epochs: int = 30  # Of each of Res-AM's networks.


class Stage(NamedTuple):
    graph: "onnx.ModelProto"
    features: tuple[str, ...]
    scaling: str


class Stages(NamedTuple):
    pre: Stage | None
    fine: Stage
    ranking: tuple[tuple[str, float], ...] = ()  # Features by importance, if the method chose among them.
