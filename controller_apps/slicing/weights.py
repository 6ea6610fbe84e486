"""SARA and DSARA: once a window, an agent looks at the substrate and gives each type of request a weight."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from controller_apps.slicing.demand import TYPES, Demand
from controller_apps.slicing.policy import Offer, Policy
from controller_apps.slicing.substrate import Substrate
from flowhelm.core.errors import InputError

KIND = "slice admission"
# SARA sees the first three.
FEATURES = ("free_edge_cpu", "free_core_cpu", "free_bandwidth", *(f"running_{kind}" for kind in TYPES))
_LEVELS = (100, 75, 50, 25, 10)
# Weights in percent, in the order of TYPES.
ACTIONS = (
    *product(_LEVELS, [100], _LEVELS),
    *((100, 75, mmtc) for mmtc in (100, 75, 50)),
    *((100, 50, mmtc) for mmtc in (100, 50)),
)

State = NDArray[np.float32]


def state_of(substrate: Substrate) -> State:
    """Every feature is a share, so a model suits networks of any size."""
    graph, running = substrate.graph, substrate.running
    free = [substrate.free(tier) / (substrate.capacity(tier) or 1) for tier in ("edge", "core")]
    mix = [running[kind] / (running.total() or 1) for kind in TYPES]
    return np.array([*free, graph.free.sum() / (graph.capacity.sum() or 1), *mix], np.float32).clip(0, 1)


class Weighted(Policy):
    """With quotas, as in the authors' code, a weight is also the share of a type's requests that may be admitted."""

    placement = "ranked"
    uses_windows = True

    def __init__(self, choose: Callable[[State], int], quotas: bool = True) -> None:
        self._choose, self.quotas = choose, quotas
        self._weights: dict[str, int] = {}
        self._over_quota: dict[int, Demand] = {}  # By identity, since equal requests may fall on either side.

    def prioritise(self, demands: Sequence[Demand], substrate: Substrate) -> Sequence[int]:
        """In batches that hold the types in the ratio of their weights, the heaviest type first."""
        self._over_quota = {}
        state = state_of(substrate)
        action = ACTIONS[self._choose(state)]
        self._weights = dict(zip(TYPES, action, strict=True))
        self.inputs = {"weights": ":".join(map(str, action)), **dict(zip(FEATURES, state.tolist(), strict=True))}
        turns = []
        for kind, weight in self._weights.items():
            queue = [position for position, demand in enumerate(demands) if demand.type == kind]
            batch = weight // math.gcd(*action)
            turns += [(place // batch, -weight, position) for place, position in enumerate(queue)]
            if self.quotas:
                over = queue[math.ceil(len(queue) * weight / 100) :]
                self._over_quota |= {id(demands[position]): demands[position] for position in over}
        return [position for *_, position in sorted(turns)]

    def object_to(self, offer: Offer, substrate: Substrate) -> str | None:
        if id(offer.demand) in self._over_quota and any(map(substrate.is_busy, offer.footprint)):
            kind = offer.demand.type
            return f"only {self._weights[kind]}% of this window's {kind} requests may enter, to leave room for others"
        return None


def from_model(path: Path) -> Callable[[], Policy]:
    from flowhelm.learning.models import Model

    model = Model(path, KIND, None)
    count = len(model.card.features)
    if not count or model.card.features != FEATURES[:count]:
        raise InputError(f"{path}: its features must be the first few of {', '.join(FEATURES)}")

    def choose(state: State) -> int:
        (values,) = model(state[np.newaxis, :count])[0]
        if values.shape != (len(ACTIONS),) or not np.isfinite(values).all():
            raise InputError(f"{path}: it must give a number for each of the {len(ACTIONS)} actions")
        return int(values.argmax())

    return partial(Weighted, choose)
