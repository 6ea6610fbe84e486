"""Lets the forecaster decide only for as long as it does no worse than LRU.

Each of the two advisers runs a cache of its own, of keys alone, on every request. The real cache follows the one that
has missed less lately, by evicting a key that this one no longer holds.

A table of flows also has a firm limit. Each key that it holds and LRU does not can cost it one miss, and it takes that
risk only with misses that it has saved or is allowed. Other caches go without, since they would be slow to learn.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.classical.simple import new_lru
from switch_models.cache.compiling import as_int, inlined, new_records
from switch_models.cache.directory import NOWHERE, expect, find
from switch_models.cache.learned.forecaster import Forecaster, tick
from switch_models.cache.learned.history import expect_uses
from switch_models.cache.queues import Queues, length, new_queues, oldest, push, unlink
from switch_models.cache.requests import Action, Request
from switch_models.cache.serving import Policy, serve_one
from switch_models.cache.slots import Shape, Slots, new_slots, vacate

_TOLERANCE, _FIRM_LIMIT = 1.01, 1.02  # Of LRU's misses.
_SLACK = 8  # Misses, as is the next.
_LEAST_MEMORY = 1024
_TURNOVERS_REMEMBERED = 16


class Adviser(NamedTuple):
    policy: Any
    slots: Slots
    real_slots: NDArray[np.int32]  # For each of its slots, the real one with the same key, or NOWHERE.
    own_slots: NDArray[np.int32]  # And the other way round.
    dropped: Queues  # For each set, the real slots whose keys it no longer holds.
    state: Any


def _new_adviser(policy: Policy, shape: Shape) -> Adviser:
    real_slots, own_slots = np.full((2, shape.size), NOWHERE, np.int32)
    state = new_records(1, recent_misses="f8", latest_slot="i8")
    return Adviser(policy, new_slots(shape), real_slots, own_slots, new_queues(shape.size, shape.sets), state)


class Guarded(NamedTuple):
    model: Adviser
    lru: Adviser
    credit: NDArray[np.float64]  # By set: how many misses it is below the firm limit.
    state: Any

    @property
    def fallbacks(self) -> int:
        return int(self.state["evictions_by_lru"][0])

    def expect(self, soon: int, later: int) -> None:
        expect(self.model.slots.directory, soon, later)
        expect(self.lru.slots.directory, soon, later)
        expect_uses(self.model.policy.history, soon, later)

    def hit(self, slot: int, request: Request) -> None:
        _consult(self, request, slot)

    def miss(self, request: Request) -> None:
        _consult(self, request, NOWHERE)

    def evict(self, request: Request) -> int:
        # The adviser has made room for the new key, so it lacks one that the real cache has.
        state = self.state[0]
        gives_way = state.gives_way or self.credit[request.set] < 1 + length(self.lru.dropped, request.set)
        slot = oldest(self.lru.dropped if gives_way else self.model.dropped, request.set)
        state.evictions_by_lru += gives_way
        _part(self.model, slot)
        _part(self.lru, slot)
        return slot

    def admit(self, slot: int, request: Request) -> None:
        self.credit[request.set] -= 1
        _pair(self.model, slot)
        _pair(self.lru, slot)

    def remove(self, slot: int, request: Request) -> None:
        _remove(self.model, slot, request)
        _remove(self.lru, slot, request)


def new_guarded(forecaster: Forecaster, shape: Shape) -> Guarded:
    state = new_records(1, gives_way="?", evictions_by_lru="i8")
    credit = np.full(shape.sets, 0.0 if shape.of_packets else np.inf)
    return Guarded(_new_adviser(forecaster, shape), _new_adviser(new_lru(shape), shape), credit, state)


@inlined
def _consult(guard: Guarded, request: Request, real_slot: int) -> None:
    lru_missed = _serve(guard.lru, request, real_slot)
    if lru_missed:
        tick(guard.model.policy, request.set)
        guard.credit[request.set] += _FIRM_LIMIT
    _serve(guard.model, request, real_slot)
    if lru_missed:
        model, lru, state = guard.model.state[0], guard.lru.state[0], guard.state[0]
        fading = 1 - 1 / (_LEAST_MEMORY + _TURNOVERS_REMEMBERED * guard.model.policy.state[0].held)
        model.recent_misses *= fading
        lru.recent_misses *= fading
        allowed = lru.recent_misses if state.gives_way else lru.recent_misses * _TOLERANCE + _SLACK
        state.gives_way = model.recent_misses > allowed


@inlined
def _serve(adviser: Adviser, request: Request, real_slot: int) -> bool:
    """Whether it missed a key that it then had to insert."""
    is_held = real_slot != NOWHERE
    before = as_int(adviser.own_slots[real_slot]) if is_held else find(adviser.slots.directory, request.key)
    enters = is_held or request.action == Action.ENTER
    slot, _ = serve_one(adviser.slots, adviser.policy, request, before, enters)
    adviser.state[0].latest_slot = slot
    if slot == before:
        return False
    adviser.state[0].recent_misses += 1
    dropped = as_int(adviser.real_slots[slot])
    if dropped != NOWHERE:
        adviser.own_slots[dropped] = adviser.real_slots[slot] = NOWHERE
        push(adviser.dropped, request.set, dropped)
    if is_held:
        _pair(adviser, unlink(adviser.dropped, real_slot))
    return True


@inlined
def _pair(adviser: Adviser, real_slot: int) -> None:
    slot = adviser.state[0].latest_slot
    adviser.own_slots[real_slot], adviser.real_slots[slot] = slot, real_slot


@inlined
def _part(adviser: Adviser, real_slot: int) -> int:
    slot = as_int(adviser.own_slots[real_slot])
    if slot == NOWHERE:
        unlink(adviser.dropped, real_slot)
    else:
        adviser.real_slots[slot] = NOWHERE
    return slot


@inlined
def _remove(adviser: Adviser, real_slot: int, request: Request) -> None:
    slot = _part(adviser, real_slot)
    if slot != NOWHERE:
        adviser.policy.remove(slot, request)
        vacate(adviser.slots, request.set, slot)
