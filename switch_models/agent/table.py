"""The switch's bounded table of exact matches. The cache policy says who is in it, and the switch is told."""

import time
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.agent.management import Management
from switch_models.cache.policies import Maker
from switch_models.cache.requests import Action, make_requests
from switch_models.cache.serving import NO_KEY
from switch_models.cache.slots import Shape
from switch_models.cache.table import Table
from switch_models.flows.records import SECOND, Records
from switch_models.flows.tracker import Integers

_GENERATIONS = 2**20
_BURST_SECONDS = 0.2
_ENTRY = np.dtype(
    [
        ("flow", "i8"),
        ("key", "i8", (5,)),
        ("number", "i8"),  # The slot, plus the table's size for each entry that has left it.
        ("counted", "i8", (2,)),  # Packets and bytes, as last read.
        ("copied", "i8", (2,)),  # See `discount`.
    ]
)


class Hits(NamedTuple):
    flows: Integers
    bytes: Integers


class FlowTable:
    def __init__(
        self, management: Management, size: int, policy: Maker, per_second: int, statistics: Counter[str]
    ) -> None:
        self._management, self._statistics = management, statistics
        self._cache = Table(Shape(sets=1, ways=size), policy)
        self._entries = np.zeros(size, _ENTRY)
        self._entries["flow"], self._entries["number"] = NO_KEY, np.arange(size)
        self._asked: Integers | None = None  # The numbers of the entries whose counters are awaited.
        self._per_second, self._allowance, self._allowed_at = per_second, 0.0, 0
        self._deferred_at = 0
        statistics["table_size"] = size

    def __len__(self) -> int:
        return len(self._cache)

    @property
    def fallbacks(self) -> int:
        return self._cache.fallbacks

    def is_at_its_limit(self, now: int) -> bool:
        """Whether flows have lately had to wait for an entry."""
        return abs(now - self._deferred_at) < _BURST_SECONDS * SECOND

    def missed(self, flows: Integers, packets: Records, may_enter: NDArray[np.bool_], now: int) -> Integers:
        """Takes a batch of copies, and returns the slot that each one's flow was in or got, or else -1."""
        earned = self._per_second * abs(now - self._allowed_at) / SECOND
        self._allowance, self._allowed_at = min(self._allowance + earned, self._per_second * _BURST_SECONDS), now
        if self._allowance <= 0:
            self._statistics["deferred"] += int(may_enter.sum())
            may_enter, self._deferred_at = np.zeros_like(may_enter), now
        requests = make_requests(
            flows,
            action=np.where(may_enter, Action.ENTER, Action.PASS),
            time=packets["time"] / SECOND,
            length=packets["size"],
            flags=packets["flags"],
            protocol=_protocols(packets),
        )
        start = time.perf_counter_ns()
        outcomes = self._cache.serve(requests)
        elapsed = time.perf_counter_ns() - start
        entering = np.flatnonzero(may_enter & ~outcomes["held"])
        for slot, flow, key in zip(
            outcomes["slot"][entering].tolist(),
            flows[entering].tolist(),
            packets["key"][entering].tolist(),
            strict=True,
        ):
            self._vacate(slot)
            number = int(self._entries["number"][slot])
            self._entries[slot] = flow, key, number, 0, 0
            self._management.add(number, key)
        self._allowance -= len(entering)
        evictions = int(np.count_nonzero(outcomes["victim"] != NO_KEY))
        self._statistics.update(insertions=len(entering), evictions=evictions, eviction_ns=elapsed * bool(evictions))
        slots: Integers = outcomes["slot"]
        return slots

    def discount(self, slots: Integers, packets: Integers | int, sizes: Integers) -> None:
        """Keeps packets that the agent has seen as copies from being counted again, as hits.

        Open vSwitch counts a flow's packets in its datapath, and later credits them to the rules that match by then.
        """
        np.add.at(self._entries["copied"][:, 0], slots, packets * (slots >= 0))
        np.add.at(self._entries["copied"][:, 1], slots, sizes * (slots >= 0))

    def remove(self, flows: Integers, now: int) -> None:
        outcomes = self._cache.serve(make_requests(flows, action=Action.REMOVE, time=now / SECOND))
        for slot in outcomes["slot"][outcomes["held"]].tolist():
            self._vacate(slot)

    def poll(self) -> None:
        if self._asked is None and len(self):
            self._asked = self._entries["number"][self._entries["flow"] != NO_KEY]
            self._management.ask_for_counters()

    def polled(self, counters: Records, now: int) -> Hits:
        """What the entries have matched since the last poll."""
        if self._asked is not None and len(self._asked) > len(counters):
            # The switch refused these, or someone deleted them. Their flows' next copies bring them back.
            self.remove(self._entries["flow"][self._slots(np.setdiff1d(self._asked, counters["number"]))], now)
        self._asked = None
        counters = counters[(counters["packets"] > 0) & self._is_current(counters["number"])]
        slots = counters["number"] % len(self._entries)
        entries, counted = self._entries[slots], np.column_stack([counters["packets"], counters["bytes"]])
        before = np.where(entries["counted"] > 0, entries["counted"], entries["copied"])
        self._entries["counted"][slots] = counted
        was_hit = (counted > before).all(axis=1)
        entries, (packets, sizes) = entries[was_hit], (counted - before)[was_hit].T
        hits = {"packets": packets, "length": np.minimum(sizes, 2**32 - 1), "protocol": _protocols(entries)}
        self._cache.serve(make_requests(entries["flow"], action=Action.POLLED, time=now / SECOND, **hits))
        self._statistics["hits"] += int(packets.sum())
        return Hits(entries["flow"], sizes)

    def _is_current(self, numbers: Integers) -> NDArray[np.bool_]:
        slots = numbers % len(self._entries)
        is_current: NDArray[np.bool_] = self._entries["number"][slots] == numbers
        return is_current

    def _slots(self, numbers: Integers) -> Integers:
        return numbers[self._is_current(numbers)] % len(self._entries)

    def _vacate(self, slot: int) -> None:
        flow, key, number, *_ = self._entries[slot].item()
        if flow != NO_KEY:
            self._management.delete(number, key.tolist())
            size = len(self._entries)
            self._entries["flow"][slot], self._entries["number"][slot] = NO_KEY, (number + size) % (size * _GENERATIONS)


def _protocols(records: Records) -> Integers:
    protocols: Integers = records["key"][:, 4] >> 32 & 0xFF
    return protocols
