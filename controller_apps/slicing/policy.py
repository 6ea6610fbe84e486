"""What an admission policy is. A user's own is a subclass of `Policy`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller_apps.slicing.demand import Demand
from controller_apps.slicing.substrate import Footprint, Substrate


class Offer(NamedTuple):
    """A request, with what it would earn and take."""

    demand: Demand
    profit: float  # For each second.
    footprint: Footprint
    time: float


class Policy:
    """Admits whatever fits, in order of arrival. A policy can reorder and refuse, but never oversubscribe."""

    placement = "compact"  # Or "ranked", which is Algorithm 3, or "first".
    uses_windows = False  # Whether requests wait for the end of a window, to be put in order.
    learns = False  # Whether to call `observe`.
    inputs: Mapping[str, float | str] = {}  # What the last decision went by, for the operator to see.

    def prioritise(self, demands: Sequence[Demand], substrate: Substrate) -> Sequence[int]:
        """The positions of a window's requests, in the order in which to decide them."""
        return range(len(demands))

    def object_to(self, offer: Offer, substrate: Substrate) -> str | None:
        """Why to refuse a request that fits. Dry runs come here too, so it should change nothing."""
        return None

    def observe(self, offer: Offer, substrate: Substrate) -> None:
        """Sees each request after the decision. One that found no room comes as placed on an idle network."""


class NodeRanking(Policy):
    placement = "ranked"


class AlwaysAdmit(Policy):
    placement = "first"
