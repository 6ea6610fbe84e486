"""What the policy remembers of each key, also after its eviction. A key's record starts with the network's features.

Gaps and ages are on the forecaster's clock, so they mean the same for a cache of any size. Uses that follow each other
closely make one visit, and the gap between two visits is an absence. Every feature is a number from 0 up, of which the
network gets the logarithm.
"""

from typing import Any, NamedTuple

import numpy as np

from switch_models.cache.compiling import inlined, new_records, prefetch
from switch_models.cache.directory import NOWHERE, expect, find, scramble
from switch_models.cache.learned.lanes import Floats, load, store
from switch_models.cache.queues import Queues, new_queues, pop, push, unlink
from switch_models.cache.requests import Access, Action, Request
from switch_models.cache.slots import Shape, Slots, hand_over, is_full, new_slots, occupy
from switch_models.flows.records import FIN, PSH, RST, SYN, UDP

_OF_ANY_KEY = (
    *("uses", "visits", "lifetime", "gap", "gap_before", "absence", "absence_before", "third_absence", "usual_absence"),
    *("visit_uses", "visit_uses_before", "visit_length", "recent_visits", "earlier_visits", "hits", "new_keys_lately"),
)
PACKET_FEATURES = (
    *_OF_ANY_KEY,
    *("pause", "pause_before", "silence", "silence_before", "visit_time", "time_since_any", "polled_packets"),
    *("length", "length_before", "usual_length", "visit_bytes", "udp", "syn", "saw_syn", "push", "closing"),
)
KEY_FEATURES = (
    *_OF_ANY_KEY,
    *("page_gap", "page_absence", "page_returns", "page_keys", "area_absence", "area_returns", "stride", "same_stride"),
    *("last_key_gap", "last_key_uses", "absences_lately", "absences_usually", "new_keys_usually", "requests_between"),
    *("prefetch", "write"),
)


def _key_record() -> Any:
    """A record has one kind of features or the other, in the same bytes."""
    fields: Any = {name: ("f4", 4 * at) for names in (PACKET_FEATURES, KEY_FEATURES) for at, name in enumerate(names)}
    rest = {"used_at": "f8", "time": "f8", "request": "i8", "sample": "i4", "is_held": "i4"}
    offset = 4 * len(KEY_FEATURES)
    for name, kind in rest.items():
        fields[name] = kind, offset
        offset += np.dtype(kind).itemsize
    return np.dtype(fields)


_KEY = _key_record()
_VISIT_GAP = 2.0
_PAGE_BITS, _AREA_BITS = 6, 10
_REGIONS = 2**14
_SHARE = 15  # A share is kept as a number up to this, which the logarithm spreads well.
_TICKS = 1e4  # In a second.
_LONGEST_PAUSE = 1e9


class History(NamedTuple):
    places: Slots
    keys: Any  # A record for each place.
    rows: Floats  # The same memory, as numbers.
    unheld: Queues  # The places of keys that the cache does not hold, which are reused oldest first.
    regions: Any  # Pages and areas: keys that are near each other.
    stream: Any  # One record, on the latest requests.
    of_packets: bool


def new_history(size: int, of_packets: bool) -> History:
    places = size + min(max(32 * size, 2**14 if of_packets else 2**15), 2**18)
    keys = np.zeros(places, _KEY)
    regions = new_records(_REGIONS, name="i8", request="i8", absence="f4", returns="f4", keys="f4")
    trends = "gap", "uses", "absences_lately", "absences_usually", "new_keys_lately", "new_keys_usually"
    stream = new_records(1, requests="i8", key="i8", stride="i8", time="f8", **dict.fromkeys(trends, "f8"))
    rows = keys.view(np.float32).reshape(places, -1)
    return History(new_slots(Shape(1, places)), keys, rows, new_queues(places, 1), regions, stream, of_packets)


@inlined
def expect_uses(history: History, soon: int, later: int) -> None:
    place = expect(history.places.directory, soon, later)
    prefetch(history.keys, place)
    prefetch(history.unheld.links, place)
    prefetch(history.regions, scramble(_page_of(soon)) % _REGIONS)


@inlined
def place_of(history: History, key: int) -> tuple[int, bool]:
    """And whether it is new to the key. Such a place keeps the record of its last key until `record_use`."""
    place = find(history.places.directory, key)
    if place != NOWHERE:
        return place, False
    if is_full(history.places, 0):
        place = pop(history.unheld, 0)
        hand_over(history.places, place, key)
    else:
        place = occupy(history.places, 0, key)
    push(history.unheld, 0, place)
    return place, True


@inlined
def hold(history: History, place: int) -> None:
    history.keys[unlink(history.unheld, place)].is_held = True


@inlined
def release(history: History, place: int) -> None:
    history.keys[place].is_held = False
    push(history.unheld, 0, place)


@inlined
def record_use(history: History, place: int, is_new: bool, request: Request, now: float) -> None:
    key, stream = history.keys[place], history.stream[0]
    if is_new:
        store(history.rows[place], load(history.rows[place]) * 0)
        key.used_at, key.time, key.request = now, request.time, stream.requests
    gap = now - key.used_at
    returns = gap >= _VISIT_GAP
    _note_use(key, request, gap, is_new or returns)
    if history.of_packets:
        _note_packet(key, stream, request, returns)
    else:
        _note_regions(history, key, request, is_new, returns)
        _note_stream(key, stream, request, is_new, returns)
    key.new_keys_lately = stream.new_keys_lately
    stream.new_keys_lately = _average(stream.new_keys_lately, _SHARE * is_new, 8)
    stream.requests += 1
    key.used_at, key.request = now, stream.requests


@inlined
def _average(mean: float, value: float, count: float) -> float:
    """A moving one. It stops just short of 0, near which floats are slow."""
    return mean + (value + 1e-9 - mean) / count


@inlined
def _note_use(key: Any, request: Request, gap: float, starts_visit: bool) -> None:
    key.uses += request.packets
    key.hits = key.hits + 1 if key.is_held else 0
    key.lifetime += gap
    key.gap, key.gap_before = gap, key.gap
    key.recent_visits = key.recent_visits / (1 + gap / 128) + 4 * starts_visit
    key.earlier_visits = key.earlier_visits / (1 + gap / 2048) + 4 * starts_visit
    if starts_visit:
        key.usual_absence = _average(key.usual_absence, gap, min(max(key.visits, 1), 8))
        key.visits += 1
        key.absence, key.absence_before, key.third_absence = gap, key.absence, key.absence_before
        key.visit_uses, key.visit_uses_before, key.visit_length = request.packets, key.visit_uses, 0
    else:
        key.visit_uses += request.packets
        key.visit_length += gap


@inlined
def _ticks_between(earlier: float, later: float) -> float:
    return min(max(later - earlier, 0.0) * _TICKS, _LONGEST_PAUSE)


@inlined
def _note_packet(key: Any, stream: Any, request: Request, returns: bool) -> None:
    """Pauses and silences are gaps and absences in real time, which is what protocols' timers keep."""
    pause = _ticks_between(key.time, request.time)
    key.pause, key.pause_before = pause, key.pause
    if returns:
        key.silence, key.silence_before, key.visit_time, key.visit_bytes = pause, key.silence, 0, 0
    else:
        key.visit_time += pause
    key.time_since_any = _ticks_between(stream.time, request.time) * 100
    key.time = stream.time = request.time
    key.polled_packets = request.packets if request.action == Action.POLLED else 0

    key.length, key.length_before = max(request.length / max(request.packets, 1) - 56, 0), key.length
    key.usual_length = _average(key.usual_length, key.length, min(max(key.uses, 1), 8))
    key.visit_bytes += request.length / 64
    key.udp, key.syn, key.push = request.protocol == UDP, request.flags & SYN != 0, request.flags & PSH != 0
    key.saw_syn = max(key.saw_syn, key.syn)
    # Its logarithm counts the stages: a FIN, a packet after it, and a reset.
    if request.flags & (FIN | RST):
        key.closing = 7 if request.flags & RST else 1
    else:
        key.closing = 3 if key.closing and not key.syn else 0


@inlined
def _note_regions(history: History, key: Any, request: Request, is_new: bool, returns: bool) -> None:
    now = history.stream[0].requests
    page = _region(history, _page_of(request.key))
    key.page_gap, key.page_absence = now - page.request, page.absence
    key.page_returns, key.page_keys = page.returns, page.keys
    _note_in_region(page, key.gap, now, is_new, returns)
    area = _region(history, request.key >> _AREA_BITS << 1 | 1)
    key.area_absence, key.area_returns = area.absence, area.returns
    _note_in_region(area, key.gap, now, is_new, returns)


@inlined
def _page_of(key: int) -> int:
    """Its name among the regions, in which areas have the odd ones."""
    return key >> _PAGE_BITS << 1


@inlined
def _region(history: History, name: int) -> Any:
    region = history.regions[scramble(name) % _REGIONS]
    if region.name != name + 1:
        region.name, region.request = name + 1, history.stream[0].requests
        region.absence = region.returns = region.keys = 0
    return region


@inlined
def _note_in_region(region: Any, gap: float, now: int, is_new: bool, returns: bool) -> None:
    region.request = now
    region.keys += is_new
    if is_new or returns:
        region.returns = _average(region.returns, _SHARE * returns, 8)
    if returns:
        region.absence = _average(region.absence, gap, 4 if region.absence else 1)


@inlined
def _note_stream(key: Any, stream: Any, request: Request, is_new: bool, returns: bool) -> None:
    stride = request.key - stream.key
    key.stride, key.same_stride = min(abs(stride), 2**12), stride == stream.stride
    key.last_key_gap, key.last_key_uses = stream.gap, stream.uses
    key.absences_lately, key.absences_usually = stream.absences_lately, stream.absences_usually
    key.new_keys_usually, key.requests_between = stream.new_keys_usually, min(stream.requests - key.request, 64)
    key.prefetch = request.access == Access.PREFETCH
    key.write = request.access == Access.STORE or request.access == Access.WRITEBACK
    stream.key, stream.stride, stream.gap, stream.uses = request.key, stride, key.gap, key.uses
    stream.new_keys_usually = _average(stream.new_keys_usually, _SHARE * is_new, 512)
    if returns:
        stream.absences_lately = _average(stream.absences_lately, key.gap, 4)
        stream.absences_usually = _average(stream.absences_usually, key.gap, 256)
