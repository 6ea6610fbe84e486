"""What a training method is given, and what it hands back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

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
    elephant_bytes: int = 10_000  # These two are `flows.records`' too, whose numpy would slow every command.
    packets: int = 5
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
