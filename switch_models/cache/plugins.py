"""Runs a user's own Python policy from the compiled loop. LRU decides whenever it fails."""

from collections import OrderedDict, defaultdict
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numba

from flowhelm.core.errors import InputError
from flowhelm.core.plugins import explain
from flowhelm.learning.decisions import Decisions
from switch_models.cache.compiling import inlined
from switch_models.cache.requests import Request
from switch_models.cache.serving import Policy

_EVENTS = "hit", "miss", "evict", "admit", "remove"
_HIT, _MISS, _EVICT, _ADMIT, _REMOVE = range(len(_EVENTS))
_supervisors: "WeakValueDictionary[int, Supervisor]" = WeakValueDictionary()


class Supervisor:
    def __init__(self, policy: Any, decisions: Decisions) -> None:
        self._policy, self._decisions, self._name = policy, decisions, type(policy).__name__
        self._by_recency: defaultdict[int, OrderedDict[int, None]] = defaultdict(OrderedDict)  # By set.
        if not hasattr(policy, "evict"):
            raise InputError(f"the cache policy {self._name} has no method `evict`")

    def handle(self, event: str, slot: int, request: Request) -> int:
        held = self._by_recency[request.set]
        if event == "evict":
            return self._evict(held, request)
        if event == "miss":
            self._tell(event, request)
            return slot
        held.pop(slot, None)
        if event != "remove":
            held[slot] = None
        self._tell(event, slot, request)
        return slot

    def _evict(self, held: OrderedDict[int, None], request: Request) -> int:
        def fall_back() -> int:
            slot = next(iter(held))
            self._tell("remove", slot, request)
            return slot

        return int(
            self._decisions.consult(
                self._name,
                lambda: self._policy.evict(request),
                lambda slot: None if slot in held else f"it chose {slot!r}, which is no slot of the set",
                fall_back,
            )
        )

    def _tell(self, event: str, *arguments: object) -> None:
        if method := getattr(self._policy, event, None):
            try:
                method(*arguments)
            except (Exception, SystemExit) as error:
                self._decisions.fell_back(self._name, explain(error, f"{type(error).__name__}: {error}"))


def _handle(call: tuple[Any, ...]) -> int:
    supervisor, event, slot, *fields = call
    return _supervisors[supervisor].handle(_EVENTS[event], slot, Request(*fields))


@inlined
def _call(supervisor: int, event: int, slot: int, request: Request) -> int:
    # Plain numbers reach Python several times as fast as a record.
    when = request.key, request.time, request.number, request.set, request.packets, request.length
    what = request.pc, request.offset, request.access, request.protocol, request.flags, request.action
    call = (supervisor, event, slot) + when + what  # noqa: RUF005 (numba unpacks no tuples here)
    with numba.objmode(answer="int64"):
        answer = _handle(call)
    return answer  # noqa: RET504 (numba cannot return from inside the block)


class Plugin(NamedTuple):
    supervisor: int

    def hit(self, slot: int, request: Request) -> None:
        _call(self.supervisor, _HIT, slot, request)

    def miss(self, request: Request) -> None:
        _call(self.supervisor, _MISS, 0, request)

    def evict(self, request: Request) -> int:
        return _call(self.supervisor, _EVICT, 0, request)

    def admit(self, slot: int, request: Request) -> None:
        _call(self.supervisor, _ADMIT, slot, request)

    def remove(self, slot: int, request: Request) -> None:
        _call(self.supervisor, _REMOVE, slot, request)


def supervise(policy: Policy, decisions: Decisions) -> tuple[Policy, Supervisor | None]:
    """What the compiled loop can run, and what must be kept for as long as it does."""
    if isinstance(policy, tuple) and type(policy).__module__.startswith(str(__package__)):
        return policy, None
    supervisor = Supervisor(policy, decisions)
    _supervisors[id(supervisor)] = supervisor
    return Plugin(id(supervisor)), supervisor
