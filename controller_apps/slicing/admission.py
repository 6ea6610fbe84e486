"""Decides on requests, in the simulator and live: does it fit, do the floors allow it, and does the policy want it?"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from controller_apps.slicing.demand import Demand
from controller_apps.slicing.embedding import embed
from controller_apps.slicing.floors import Floors
from controller_apps.slicing.policy import Offer, Policy
from controller_apps.slicing.substrate import Placement, Substrate
from flowhelm.core.errors import RefusedError
from flowhelm.learning.decisions import Decisions


class Admission:
    """Where a policy fails, requests are admitted if they fit, in order of arrival."""

    def __init__(self, name: str, policy: Policy, floors: Mapping[str, float], decisions: Decisions) -> None:
        self.name, self.policy, self.floors, self.decisions = name, policy, Floors(floors), decisions
        self.embedding_seconds = 0.0
        self.inputs: Mapping[str, float | str] = {}  # Of the last decision, if the policy had a say in it.

    def prioritise(self, demands: Sequence[Demand], substrate: Substrate) -> Sequence[int]:
        as_they_came = list(range(len(demands)))
        return self.decisions.consult(
            self.name,
            lambda: [int(position) for position in self.policy.prioritise(demands, substrate)],
            lambda order: None if sorted(order) == as_they_came else "its order must hold each request once",
            lambda: as_they_came,
        )

    def decide(self, demand: Demand, substrate: Substrate, now: float, dry_run: bool = False) -> Placement:
        """Takes nothing of the substrate. Raises RefusedError with the reason. A dry run teaches nothing either."""
        self.inputs = {}
        try:
            placement = self._embed(demand, substrate)
        except RefusedError:
            if not dry_run and (self.policy.learns or self.floors.has_floor(demand.type)):
                with suppress(RefusedError):  # What could never fit is no demand for capacity.
                    wanted = embed(demand, substrate, "ranked", as_if_idle=True)
                    self._learn(_offer(demand, wanted, substrate, now), substrate, fits=False, is_admitted=False)
            raise
        offer = _offer(demand, placement, substrate, now)
        objection = None
        if not self.floors.owes(demand.type):
            objection = self.floors.object_to(offer, substrate) or self._consult(offer, substrate)
        if not dry_run:
            self._learn(offer, substrate, fits=True, is_admitted=not objection)
        if objection:
            raise RefusedError(objection)
        return placement

    def _embed(self, demand: Demand, substrate: Substrate) -> Placement:
        start = time.perf_counter()
        try:
            return embed(demand, substrate, self.policy.placement)
        finally:
            self.embedding_seconds += time.perf_counter() - start

    def _consult(self, offer: Offer, substrate: Substrate) -> str | None:
        objection = self.decisions.consult(
            self.name,
            lambda: self.policy.object_to(offer, substrate),
            lambda answer: None if isinstance(answer, str | None) else f"it objected with {answer!r}, which is no text",
            lambda: None,
        )
        self.inputs = self.policy.inputs
        return f"price: {objection}" if objection else None

    def _learn(self, offer: Offer, substrate: Substrate, fits: bool, is_admitted: bool) -> None:
        self.floors.count(offer, fits, is_admitted)
        if self.policy.learns:
            self.decisions.consult(
                self.name, lambda: self.policy.observe(offer, substrate), lambda _: None, lambda: None
            )


def _offer(demand: Demand, placement: Placement, substrate: Substrate, now: float) -> Offer:
    return Offer(demand, demand.profit(placement, substrate), substrate.footprint(placement), now)
