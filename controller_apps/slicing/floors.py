"""Keeps each type's share of admitted requests above the operator's floor, whatever the policy thinks of it."""

from collections.abc import Mapping

from controller_apps.slicing.policy import Offer
from controller_apps.slicing.substrate import Substrate

# In requests. Without these limits, a good or bad spell long ago would still count.
_MOST_CREDIT = 1
_MOST_DEBT = 30
_KEPT_SHARE = 0.25  # Of a debt. Its requests come one by one, so room for all of them would lie idle.
_HEADROOM = 0.01  # A debt takes a while to pay, so aiming at the floor itself would often end just under it.


class Floors:
    def __init__(self, shares: Mapping[str, float]) -> None:
        self.shares = {kind: share for kind, share in shares.items() if share > 0}
        self._aims = {kind: min(share + _HEADROOM, 1) for kind, share in self.shares.items()}
        self._debts = dict.fromkeys(self.shares, 0.0)  # How many admissions each type is behind.
        self._crowded_out: dict[str, Offer] = {}  # Each type's last request that found no room.

    def has_floor(self, kind: str) -> bool:
        return kind in self.shares

    def owes(self, kind: str) -> bool:
        """Whether to refuse the next request would leave its type under the floor."""
        return kind in self.shares and self._debts[kind] + self._aims[kind] > 1e-9

    def count(self, offer: Offer, fits: bool, is_admitted: bool) -> None:
        if (kind := offer.demand.type) in self.shares:
            self._debts[kind] = min(max(self._debts[kind] + self._aims[kind] - is_admitted, -_MOST_CREDIT), _MOST_DEBT)
            if not fits:
                self._crowded_out[kind] = offer

    def object_to(self, offer: Offer, substrate: Substrate) -> str | None:
        """Keeps room for what a type is owed, for as long as its last crowded-out request would have run."""
        for kind, missed in self._crowded_out.items():
            if self._debts[kind] > 0 and offer.time < missed.time + missed.demand.duration:
                for resource in filter(missed.footprint.__contains__, offer.footprint):
                    kept = max(_KEPT_SHARE * self._debts[kind], 1) * missed.footprint[resource]
                    if substrate.is_busy(resource) and substrate.free(resource) - offer.footprint[resource] < kept:
                        return f"no capacity: what is left is kept for {kind}, whose floor is {self.shares[kind]:.0%}"
        return None
