"""The one loop that runs a policy, for the simulator and the live agent."""

from typing import Protocol

import numpy as np

from switch_models.cache.compiling import inlined
from switch_models.cache.directory import NOWHERE, find
from switch_models.cache.requests import Action, Records, Request
from switch_models.cache.slots import Slots, hand_over, is_full, key_in, occupy, vacate

NO_KEY = -1
OUTCOME = np.dtype([("victim", "i8"), ("slot", "i4"), ("held", "?")], align=True)


class Policy(Protocol):
    """Made from a `Shape`. It hears of each request through `hit`, `miss` or `remove`."""

    def hit(self, slot: int, request: Request) -> None: ...

    def miss(self, request: Request) -> None:
        """If the key is to enter, `evict` follows when its set is full, and then `admit`."""

    def evict(self, request: Request) -> int:
        """Chooses a slot of the request's set, and forgets what it held."""

    def admit(self, slot: int, request: Request) -> None: ...

    def remove(self, slot: int, request: Request) -> None:
        """The slot was freed without the policy's say."""


@inlined
def serve_one(slots: Slots, policy: Policy, request: Request, slot: int, enters: bool) -> tuple[int, int]:
    """Takes the slot that holds the key, if any. Gives the slot that does afterwards, and the key evicted from it."""
    victim = NO_KEY
    if slot != NOWHERE:
        policy.hit(slot, request)
    else:
        policy.miss(request)
        if enters:
            if is_full(slots, request.set):
                slot = policy.evict(request)
                victim = key_in(slots, slot)
                hand_over(slots, slot, request.key)
            else:
                slot = occupy(slots, request.set, request.key)
            policy.admit(slot, request)
    return slot, victim


def serve(slots: Slots, policy: Policy, requests: Records, outcomes: Records, hits_are_seen: bool) -> None:
    sets = len(slots.used)
    for index in range(len(requests)):
        request, outcome = requests[index], outcomes[index]
        request.set = request.key % sets if sets > 1 else 0
        slot, victim = find(slots.directory, request.key), NO_KEY
        outcome.held = slot != NOWHERE
        if request.action == Action.REMOVE:
            if outcome.held:
                policy.remove(slot, request)
                vacate(slots, request.set, slot)
        elif hits_are_seen or not outcome.held or request.action == Action.POLLED:
            slot, victim = serve_one(slots, policy, request, slot, request.action == Action.ENTER)
        outcome.slot, outcome.victim = slot, victim
