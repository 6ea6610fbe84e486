"""One switch's agent: copies in, reports and entries out. It never waits for the switch or the controller."""

import itertools
import logging
import secrets
from collections import Counter
from dataclasses import dataclass

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.learning.decisions import Decisions
from switch_models.agent.accounts import Accounts
from switch_models.agent.management import Management
from switch_models.agent.messages import RECORDS, STATISTICS, Subject, decode, encode
from switch_models.agent.models import LiveClassifier
from switch_models.agent.port import AgentPort
from switch_models.agent.table import FlowTable
from switch_models.cache.policies import Maker
from switch_models.cache.polling import POLL_SECONDS
from switch_models.flows.history import History
from switch_models.flows.records import CUT, HEAD, SECOND, Records, head_bytes
from switch_models.flows.tracker import FlowTracker, Integers

log = logging.getLogger("agent")


@dataclass(frozen=True)
class Options:
    classifier: LiveClassifier
    policy: Maker
    table_size: int
    insertions: int  # The most in a second.
    most_flows: int = 2**16  # Past their fifth packet. It follows twice as many before that.


class Agent:
    def __init__(self, port: AgentPort, management: Management, options: Options) -> None:
        self.port, self.management = port, management
        self._classifier, self._decisions = options.classifier, Decisions()
        self._statistics = Counter[str]()
        self._tracker, self._history = FlowTracker(2 * options.most_flows), History()
        self._accounts = Accounts(options.most_flows)
        self._table = FlowTable(management, options.table_size, options.policy, options.insertions, self._statistics)
        self._orders = np.zeros(1, RECORDS[Subject.ORDERS])[0]
        self._numbers = itertools.count()
        # Secret, so that no sender can make two flows look like one.
        self._salts = np.frombuffer(secrets.token_bytes(2 * HEAD["key"].itemsize), np.uint64)

    def is_flooded(self, now: int) -> bool:
        return self._table.is_at_its_limit(now)

    def take_copies(self, now: int) -> None:
        packets, macs, messages = self.port.receive()
        for message in messages:
            self._obey(message)
        self._statistics["copies"] += len(packets)
        flows = (packets["key"].view(np.uint32) @ self._salts >> 1).view(np.int64)
        is_judged = self._accounts.has(flows)
        young = np.flatnonzero(~is_judged)
        heads, completing, numbers = self._tracker.feed(packets[young])
        fifth = young[completing]
        if len(heads):
            self._judge(heads, macs[fifth])

        is_judged[young[numbers >= 0]] = True
        if not is_judged.any():
            self._table.missed(flows, packets, is_judged, now)
            return
        self._make_room(int(is_judged.sum()), now)
        self._accounts.open(flows[fifth], heads, macs[fifth], head_bytes(heads) - packets["size"][fifth], now)
        if len(forgotten := np.flatnonzero(is_judged & ~self._accounts.has(flows))):
            blank = np.zeros(len(forgotten), HEAD)
            blank["key"] = packets["key"][forgotten]
            self._accounts.open(flows[forgotten], blank, macs[forgotten], head_bytes(blank), now)
        sizes = packets["size"][is_judged].astype(np.int64)
        self._accounts.add(flows[is_judged], sizes, now)
        slots = self._table.missed(flows, packets, is_judged, now)
        self._table.discount(slots[is_judged], 1, sizes)
        self._discount_heads(slots[fifth], heads)

    def take_counters(self, now: int) -> None:
        if (counters := self.management.receive()) is not None:
            self._accounts.add(*self._table.polled(counters, now), now)

    def poll(self) -> None:
        self._table.poll()

    def review(self, now: int) -> None:
        """Tells the controller of elephants, and ends the flows that have fallen silent."""
        if not self._accounts:
            return
        heavy_rate = int(self._orders["heavy_rate"])
        self._send(Subject.COUNTS, self._accounts.review(self._classifier.elephant_bytes, heavy_rate, now))
        flows, ended = self._accounts.close_idle(now)
        self._table.remove(flows, now)
        self._history.learn(ended["head"].copy(), ended["bytes"])
        if self._orders["collect"]:
            self._send(Subject.ENDED, ended)

    def send_status(self) -> None:
        statistics = self.statistics()
        self._send(Subject.STATUS, np.array([(self._orders, *statistics.values())], RECORDS[Subject.STATUS]))

    def statistics(self) -> dict[str, int]:
        found = self._statistics + Counter(
            entries=len(self._table),
            eviction_fallbacks=self._table.fallbacks,
            copies_lost=self.port.count_lost(),
            refusals=self.management.refusals,
            forgotten=self._tracker.dropped,
        )
        return {name: found[name] for name in STATISTICS}

    def _judge(self, heads: Records, macs: Records) -> None:
        self._history.recall(heads)
        failures = self._decisions.fallbacks.total()
        scores = self._classifier.scores(heads, self._decisions)
        is_suspect = scores >= CUT
        suspects = np.empty(np.count_nonzero(is_suspect), RECORDS[Subject.SUSPECTS])
        suspects["head"], suspects["mac"], suspects["score"] = heads[is_suspect], macs[is_suspect], scores[is_suspect]
        self._send(Subject.SUSPECTS, suspects)
        fallbacks = len(heads) * (self._decisions.fallbacks.total() - failures)
        self._statistics.update(classified=len(heads), suspects=len(suspects), fallbacks=fallbacks)

    def _make_room(self, count: int, now: int) -> None:
        if len(flows := self._accounts.make_room(count)):
            self._table.remove(flows, now)
            self._statistics["forgotten"] += len(flows)

    def _discount_heads(self, slots: Integers, heads: Records) -> None:
        """The switch credits a flow's first packet at once, and the others within the time between two polls."""
        between = heads["forward"][:, 1:-1]
        is_recent = heads["forward"]["at"][:, -1:] - between["at"] < POLL_SECONDS * SECOND // 1000
        self._table.discount(slots, is_recent.sum(axis=1), (between["size"] * is_recent).sum(axis=1, dtype=np.int64))

    def _obey(self, frame: bytes) -> None:
        try:
            subject, records, _ = decode(frame)
        except InputError as error:
            log.warning("the controller sent %s", error)
            return
        if subject is Subject.ORDERS:
            self._orders = records[0]

    def _send(self, subject: Subject, records: Records) -> None:
        for frame in encode(subject, records, self._numbers, self.port.mtu):
            self.port.send(frame)
