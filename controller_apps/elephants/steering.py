"""Gives the flows that matter to a link a rule and a path of their own, and takes them back by their counters."""

import itertools
import math
import random
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from controller_apps.elephants import rules
from controller_apps.elephants.placement import Demand, Loads, Path, rearrange
from controller_apps.elephants.roads import Roads
from controller_apps.elephants.settings import Settings
from controller_apps.elephants.state import Flow, FlowId, Stage, Track
from controller_apps.elephants.tracks import Tracks
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId
from flowhelm.core.store import Records
from switch_models.pipeline import Owner, Table

REVIEW_SECONDS = 0.55  # Open vSwitch brings its counters up to date at least every half second.
_SECONDS_TO_PROVE_ITSELF = 1.0
_SECONDS_UNTIL_LIGHT = 2.5  # Longer than TCP's usual timeouts.
_FIRST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 0.5, 60
_PREDICTIONS_WEIGHED_A_REVIEW, _WEIGHINGS_IN_A_RULE = 150, 5
_PREDICTED_DEMAND = 0.25  # Of its path's capacity, since most that are predicted soon end.
_SATURATED = 0.8
_SECONDS_STILL_GREEDY = 3  # After a move, the counters take a while to show that a link is saturated again.


@dataclass
class _Watch:
    """Of one steered flow."""

    flow: Flow
    track: Track
    heavy_at: float
    may_move_at: float = 0.0
    held_back_at: float = -math.inf
    samples: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=3))  # Times and bytes.


class Steering:
    def __init__(self, fabric: Fabric, clock: Callable[[], float]) -> None:
        self._fabric, self._clock = fabric, clock
        self.settings = Settings()
        self.roads, self._tracks = Roads(fabric), Tracks(fabric)
        self._stored = Records(fabric.store, "elephants", Flow)
        self._unsaved: dict[str, Flow | None] = {}
        self._watches: dict[FlowId, _Watch] = {}
        self._by_switch: dict[int, dict[int, _Watch]] = {}  # And then by the flow's number.
        self._counting: dict[int, object] = {}  # For each switch, the channel whose counters are awaited.
        self._loads = Loads(self.roads.capacity, self.roads.background)
        self._reviewed, self._predictions_left, self._has_news = clock(), _PREDICTIONS_WEIGHED_A_REVIEW, False
        self._chance = random.Random(0)

        stored = self._stored.load()
        self._numbers = itertools.count(max((flow.number for flow in stored), default=0) + 1)
        for flow in stored:
            self._unsaved[str(flow.number)] = None
            if flow.track and self.roads.serves(flow.track.path, flow.id):
                self._tracks.lay(flow.track, flow.label)
                self._put(flow, flow.track)
        fabric.on_network_change.append(self._follow_network)
        fabric.on_host_change.append(lambda: self._repair(list(self._watches.values())))
        fabric.on_catch_up.append(self._save)
        fabric.on_tick.append(self._tick)

    @property
    def least_heavy_rate(self) -> float:
        """No slower flow matters to any link."""
        return self.settings.heavy_share * self.roads.narrowest()

    def flows(self) -> dict[FlowId, Flow]:
        return {flow_id: watch.flow for flow_id, watch in self._watches.items()}

    def find(self, flow_id: FlowId) -> Flow | None:
        return self._watches[flow_id].flow if flow_id in self._watches else None

    def name(self, owner: Owner) -> str:
        keys = (watches[owner.number].flow.id.key for watches in self._by_switch.values() if owner.number in watches)
        return f"elephant {next(keys, owner.number)}"

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        for watch in [] if settings.steer else list(self._watches.values()):
            self._release(watch.flow)

    def predicted(self, flow: Flow) -> None:
        """It has no rate yet, so it matters only if the hash might put it on a busy link."""
        if flow.track or self._predictions_left <= 0 or not self._has_room(flow):
            return
        choices = self.roads.choices(flow.id)
        self._predictions_left -= 1
        if len(choices) > 1 and any(map(self.roads.is_busy, set[PortId]().union(*choices))):
            demand = _PREDICTED_DEMAND * self.roads.width(choices[0])
            self._predictions_left -= _WEIGHINGS_IN_A_RULE - 1
            self._put(flow, Track(path := self._loads.cheapest(choices, demand), is_bulk=False))
            self._loads.add(path, demand)

    def reported(self, flow: Flow, size: int, rate: float) -> None:
        """By its agent. A heavy flow's own rule counts better, once that has been read."""
        if not (flow.track and flow.track.is_bulk):
            flow.bytes, flow.rate = size, rate
            self._measured(flow)
        elif len(self._watches[flow.id].samples) < 2:
            flow.rate, self._has_news = rate, True

    def _measured(self, flow: Flow) -> None:
        """A flow that proves heavy gets a rule where it is. Whether it moves is decided with all the others."""
        if flow.track:
            if not flow.track.is_bulk and self._is_heavy(flow, flow.track.path):
                self._put(flow, Track(flow.track.path, is_bulk=True))
            return
        choices = self.roads.choices(flow.id) if flow.rate >= self.least_heavy_rate and self._has_room(flow) else []
        if choices and self._is_heavy(flow, min(choices, key=self.roads.width)):
            path = self.roads.taken_by(flow.id)
            may_stay = self.roads.serves(path, flow.id) and self.roads.takes_rules(path)
            self._put(flow, Track(path if may_stay else self._loads.cheapest(choices, flow.rate), is_bulk=True))

    def _has_room(self, flow: Flow) -> bool:
        return self.settings.steer and len(self._by_switch.get(flow.id.dpid, ())) < self.settings.max_rules

    def _is_heavy(self, flow: Flow, path: Path, margin: float = 1) -> bool:
        return flow.rate * margin >= self.settings.heavy_share * self.roads.width(path)

    def _put(self, flow: Flow, track: Track) -> None:
        if not self.roads.serves(track.path, flow.id) or (label := self._tracks.lay(track)) is None:
            return
        watch = self._watches.setdefault(flow.id, _Watch(flow, track, heavy_at=self._clock()))
        if not flow.number:
            watch.samples.append((self._clock(), 0))
        watch.track = flow.track = track
        flow.label, flow.number = label, flow.number or next(self._numbers)
        self._by_switch.setdefault(flow.id.dpid, {})[flow.number] = watch
        self._fabric.reconciler.declare(rules.flow_owner(flow), rules.flow_entries(flow))
        self._unsaved[str(flow.number)] = flow
        self._has_news |= track.is_bulk

    def _release(self, flow: Flow) -> None:
        self._fabric.reconciler.withdraw(rules.flow_owner(flow))
        del self._watches[flow.id], self._by_switch[flow.id.dpid][flow.number]
        if not self._by_switch[flow.id.dpid]:
            del self._by_switch[flow.id.dpid]
            self._counting.pop(flow.id.dpid, None)
        self._unsaved[str(flow.number)] = flow.track = None
        if flow.stage is Stage.PREDICTED:
            flow.stage = Stage.RELEASED

    def _follow_network(self) -> None:
        self.roads.refresh(touched := self._fabric.touched)
        self._repair([watch for watch in self._watches.values() if any(d in touched for d, _ in watch.track.path)])

    def _repair(self, watches: list[_Watch]) -> None:
        """For flows whose link has failed, or whose destination has moved."""
        for watch in watches:
            if not self.roads.serves(watch.track.path, watch.flow.id):
                self._release(watch.flow)
                self._measured(watch.flow)

    def _save(self) -> None:
        if self._unsaved:
            unsaved, self._unsaved = self._unsaved, {}
            self._stored.save_soon(unsaved)

    def _tick(self) -> None:
        now = self._clock()
        if self._fabric.network.changed:
            return  # The roads are out of date until the fabric has caught up.
        if now - self._reviewed >= REVIEW_SECONDS:
            self._reviewed, self._predictions_left = now, _PREDICTIONS_WEIGHED_A_REVIEW
            self._tracks.clear_away({watch.track for watch in self._watches.values()}, now)
            self.roads.start_review()
            self._weigh()
            for dpid in self._by_switch:
                if (channel := self._fabric.channels.get(dpid)) and self._counting.get(dpid) is not channel:
                    self._counting[dpid] = channel
                    channel.count(Table.STEER, partial(self._counted, dpid))
        if self._has_news:
            self._rearrange(now)

    def _counted(self, dpid: int, counters: Mapping[int, int]) -> None:
        now = self._clock()
        self._counting.pop(dpid, None)
        self._has_news = True
        counted = {owner.number: count for cookie, count in counters.items() if (owner := Owner.of(cookie))}
        for watch in list(self._by_switch.get(dpid, {}).values()):
            flow, samples = watch.flow, watch.samples
            count = counted.get(flow.number, 0)  # A rule that the switch refused has carried nothing.
            if samples and now - samples[-1][0] < REVIEW_SECONDS / 2:
                continue
            if samples and count < samples[-1][1]:
                samples.clear()
            samples.append((now, count))
            if len(samples) == 1:
                continue
            (then, first), (_, previous) = samples[0], samples[-2]
            flow.bytes += count - previous
            flow.rate = 8 * (count - first) / (now - then) if count > previous else 0.0
            if self._is_heavy(flow, watch.track.path, margin=2):
                watch.heavy_at = now
                self._measured(flow)
            elif now - watch.heavy_at >= (_SECONDS_UNTIL_LIGHT if watch.track.is_bulk else _SECONDS_TO_PROVE_ITSELF):
                self._release(flow)

    def _weigh(self) -> dict[FlowId, float]:
        """Brings the loads up to date with what each heavy flow would send if it could.

        One that has its part of a saturated link is held back by it, and would take a whole path.
        """
        roads, now = self.roads, self._clock()
        carried, largest = defaultdict[PortId, float](float), defaultdict[PortId, float](float)
        for watch in self._watches.values():
            for link in watch.track.path:
                carried[link] += watch.flow.rate
                largest[link] = max(largest[link], watch.flow.rate)
        roads.explain(carried)
        saturated = {
            link for link, rate in carried.items() if rate + roads.background(link) >= _SATURATED * roads.capacity(link)
        }
        self._loads, demands = Loads(roads.capacity, roads.background), {}
        for flow_id, watch in self._watches.items():
            rate, path = watch.flow.rate, watch.track.path
            if watch.track.is_bulk:
                if any(link in saturated and 4 * rate >= largest[link] for link in path):
                    watch.held_back_at = now
                is_greedy = rate > 0 and now - watch.held_back_at < _SECONDS_STILL_GREEDY
                demands[flow_id] = max(rate, roads.width(path)) if is_greedy else rate
                self._loads.add(path, demands[flow_id])
        return demands

    def _rearrange(self, now: float) -> None:
        """Each move of a flow doubles the time until it may move again."""
        rates = self._weigh()
        free = [watch for flow_id in rates if now >= (watch := self._watches[flow_id]).may_move_at]
        demands = [Demand(rates[w.flow.id], w.track.path, partial(self.roads.choices, w.flow.id)) for w in free]
        for watch, path in zip(free, rearrange(demands, self._loads, self._chance), strict=True):
            if path != watch.track.path:
                hold = _FIRST_HOLD_SECONDS * 2 ** min(watch.flow.moves, 10)
                watch.may_move_at = now + min(hold, _LONGEST_HOLD_SECONDS)
                watch.flow.moves += 1
                self._put(watch.flow, Track(path, is_bulk=True))
        self._has_news = False
