"""The one loop that runs a policy, for the simulator and the live agent."""

from typing import Any, Protocol

import numpy as np

from switch_models.cache.compiling import inlined
from switch_models.cache.directory import NOWHERE, expect, find
from switch_models.cache.requests import Action, Records, Request
from switch_models.cache.slots import Slots, hand_over, is_full, key_in, occupy, vacate

NO_KEY = -1
_LARGE = 2**14  # Slots, whose records no longer fit the processor's cache.
OUTCOME = np.dtype([("victim", "i8"), ("slot", "i4"), ("held", "?")], align=True)


class Policy(Protocol):
    """Made from a `Shape`. It hears of each request through those of these methods that it has:

    - `hit(slot, request)`
    - `miss(request)`. If the key is to enter, `evict` follows when its set is full, and then `admit(slot, request)`.
    - `remove(slot, request)`, when a slot was freed without its say
    - `expect(soon, later)`, if it is compiled: two coming keys, only so that it can fetch their records ahead
    """

    def evict(self, request: Request) -> int:
        """Chooses a slot of the request's set, and forgets what it held."""


@inlined
def serve_one(slots: Slots, policy: Any, request: Request, slot: int, enters: bool) -> tuple[int, int]:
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


def serve(slots: Slots, policy: Any, requests: Records, outcomes: Records, hits_are_seen: bool) -> None:
    sets, last = len(slots.used), len(requests) - 1
    for index in range(len(requests)):
        request, outcome = requests[index], outcomes[index]
        if len(slots.directory.places) > _LARGE:
            soon, later = requests[min(index + 2, last)].key, requests[min(index + 4, last)].key
            expect(slots.directory, soon, later)
            policy.expect(soon, later)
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
