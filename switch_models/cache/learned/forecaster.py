"""Evicts, of a few candidates, the one that promises the fewest hits for the time that it would stay.

For each span of age, the network gives the chance that a key is used then if it has not been yet. One forecast so
serves until the key's next use, and is made only once the key is a candidate.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import as_int, inlined, new_records, prefetch
from switch_models.cache.directory import draw
from switch_models.cache.learned import lanes
from switch_models.cache.learned.history import History, hold, new_history, place_of, record_use, release
from switch_models.cache.learned.lanes import above, load, store
from switch_models.cache.learned.network import Network, descend, forward, sigmoid
from switch_models.cache.learned.samples import Samples, close, keep, known_until
from switch_models.cache.learned.spans import EDGES, NUMBERS, SPANS, TURNOVER, WIDTHS, span_of
from switch_models.cache.requests import Action, Request
from switch_models.cache.slots import Shape

_SWEPT = 32  # Candidates that the hand passes for one eviction.
_LEARNING_RATE = 0.004
_LESSONS_PER_EVICTION = 0.3
_EARLY_LESSONS = 2000  # Before so many, it learns several times as often.
_TURNOVERS_SAMPLED = 16  # A sample lasts about so many turnovers of the cache.
_SUREST = 0.9  # No key is so sure to be used in a span that its later ones do not matter.
_CERTAIN = np.float32(1e18)  # Stands for a chance of 1, so that the least chance is still a normal float.
_NO_FORECAST = -1.0
_SLOT_BITS = 32
_FORECAST = np.dtype([("waiting", "f4", (SPANS,)), ("wait", "f4", (SPANS,))])


class Forecaster(NamedTuple):
    network: Network
    history: History
    samples: Samples
    entries: Any  # By slot.
    forecasts: Any  # By slot: at the end of each span, the chance of still `waiting`, and the `wait` still to come.
    clocks: NDArray[np.float64]  # By set, as is the next.
    sweeps: Any
    due: NDArray[np.int64]  # Room for the candidates whose worth is out of date.
    state: Any
    ways: int

    def hit(self, slot: int, request: Request) -> None:
        _use(self, self.entries[slot].place, False, request)
        self.entries[slot].valid_until = _NO_FORECAST

    def miss(self, request: Request) -> None:
        place, is_new = place_of(self.history, request.key)
        _use(self, place, is_new, request)
        self.state[0].missed_place = place

    def evict(self, request: Request) -> int:
        victim, state = _choose(self, request.set), self.state[0]
        self.remove(victim, request)
        state.lessons_due += _LESSONS_PER_EVICTION * (1 + 5 * _EARLY_LESSONS / (state.lessons + _EARLY_LESSONS / 2))
        while state.lessons_due >= 1:
            state.lessons_due -= 1
            state.lessons += _learn(self)
        return victim

    def admit(self, slot: int, request: Request) -> None:
        entry = self.entries[slot]
        entry.place, entry.valid_until = self.state[0].missed_place, _NO_FORECAST
        hold(self.history, entry.place)
        self.state[0].held += 1

    def remove(self, slot: int, request: Request) -> None:
        release(self.history, self.entries[slot].place)
        self.state[0].held -= 1


def new_forecaster(shape: Shape, network: Network, samples: Samples, of_packets: bool) -> Forecaster:
    return Forecaster(
        network,
        new_history(shape.size, of_packets),
        samples,
        entries=new_records(shape.size, valid_until="f8", used_at="f8", worth="f4", place="i4"),
        forecasts=lanes.new_rows(2 * shape.size).ravel().view(_FORECAST),
        clocks=np.zeros(shape.sets),
        sweeps=new_records(shape.sets, hand="i4", runner_up="i4", newest="i4"),
        due=np.zeros(_SWEPT + 2, np.int64),
        state=new_records(1, missed_place="i8", held="i8", lessons="i8", lessons_due="f8"),
        ways=shape.ways,
    )


@inlined
def tick(forecaster: Forecaster, set_: int) -> None:
    """For each of LRU's misses."""
    forecaster.clocks[set_] += TURNOVER / forecaster.ways


@inlined
def _use(forecaster: Forecaster, place: int, is_new: bool, request: Request) -> None:
    key = forecaster.history.keys[place]
    # A flow that must count its packets again had ended, and holding it would have saved nothing.
    if key.sample and (is_new or request.action != Action.PASS):
        close(forecaster.samples, key.sample - 1, place, forecaster.clocks, not is_new)
    key.sample = 0
    record_use(forecaster.history, place, is_new, request, forecaster.clocks[request.set])


@inlined
def _candidate(forecaster: Forecaster, set_: int, turn: int) -> int:
    """A hand sweeps the set. Before it, at turns -2 and -1, come the key that entered last and the last runner-up."""
    ways, sweep = forecaster.ways, forecaster.sweeps[set_]
    way = as_int(sweep.hand + turn if turn >= 0 else sweep.runner_up if turn == -1 else sweep.newest)
    return set_ * ways + (way if way < ways else way - ways)


@inlined
def _choose(forecaster: Forecaster, set_: int) -> int:
    """In several passes, so that the candidates' records are fetched together."""
    ways, sweep, now = forecaster.ways, forecaster.sweeps[set_], forecaster.clocks[set_]
    first, count, due = set_ * ways, min(_SWEPT, ways), 0
    turns = range(-2 if count < ways else 0, count)
    for turn in turns:
        slot = forecaster.due[due] = _candidate(forecaster, set_, turn)
        due += forecaster.entries[slot].valid_until <= now
    for slot in forecaster.due[:due]:
        entry = forecaster.entries[slot]
        prefetch(forecaster.forecasts, slot)
        prefetch(forecaster.history.keys, entry.place if entry.valid_until == _NO_FORECAST else 0)
    for slot in forecaster.due[:due]:
        if forecaster.entries[slot].valid_until == _NO_FORECAST:
            _forecast(forecaster, slot, set_)
        _appraise(forecaster, slot, now)
    # A bid is a worth's bits and then its slot. That keeps the order, and needs no branch to find the lowest.
    lowest = second_lowest = 2**63 - 2**_SLOT_BITS | first
    for turn in turns:
        slot = _candidate(forecaster, set_, turn)
        bid = as_int(np.float32(forecaster.entries[slot].worth).view(np.int32)) << _SLOT_BITS | slot
        second_lowest = second_lowest if bid == lowest else min(second_lowest, max(bid, lowest))
        lowest = min(lowest, bid)
    victim: int = lowest & 2**_SLOT_BITS - 1
    sweep.hand = (sweep.hand + count) % ways
    sweep.runner_up, sweep.newest = (second_lowest & 2**_SLOT_BITS - 1) - first, victim - first
    return victim


@inlined
def _forecast(forecaster: Forecaster, slot: int, set_: int) -> None:
    place, samples = forecaster.entries[slot].place, forecaster.samples
    key, inputs = forecaster.history.keys[place], lanes.rough_log2(load(forecaster.history.rows[place]) + 1)
    forecaster.entries[slot].used_at = key.used_at
    if draw(samples.dice, _TURNOVERS_SAMPLED * forecaster.state[0].held) < len(samples.fates):
        key.sample = 1 + keep(samples, inputs, place, set_, key.used_at, forecaster.clocks[set_])
    stays_unused = 1 - _SUREST * sigmoid(forward(forecaster.network, inputs))
    waiting = lanes.product_so_far(stays_unused) * _CERTAIN
    wait_within = (waiting / stays_unused + waiting) * load(WIDTHS)
    store(forecaster.forecasts[slot].waiting, waiting)
    store(forecaster.forecasts[slot].wait, lanes.sum_from_here(wait_within) - wait_within)


@inlined
def _appraise(forecaster: Forecaster, slot: int, now: float) -> None:
    """Its worth is its best ratio of hits to time held, over all ages at which it could go: a Gittins index."""
    entry = forecaster.entries[slot]
    age = now - entry.used_at
    span = span_of(age)
    if span == SPANS:
        entry.worth, entry.valid_until = 0, np.inf
        return
    waiting, wait = forecaster.forecasts[slot].waiting, forecaster.forecasts[slot].wait
    left = np.float32(max(EDGES[span + 1] - age, 1e-3))
    waiting_now = waiting[span] + ((waiting[span - 1] if span else _CERTAIN) - waiting[span]) * left / WIDTHS[span]
    hits = (waiting_now - load(waiting)) * above(load(NUMBERS), span - 1)
    held = lanes.maximum(wait[span] - load(wait) + (waiting_now + waiting[span]) * left, 1e-20)
    entry.worth, entry.valid_until = lanes.largest(hits / held), now + WIDTHS[span]


@inlined
def _learn(forecaster: Forecaster) -> bool:
    """One step of gradient descent on a random sample, if anything is known of it yet."""
    samples = forecaster.samples
    sample = draw(samples.dice, samples.kept[0])
    fate, spans = samples.fates[sample], load(NUMBERS)
    until = known_until(fate, forecaster.clocks)
    if until <= fate.first:
        return False
    chances = sigmoid(forward(forecaster.network, load(samples.inputs[sample])))
    returned, known = above(spans, fate.last - 1), above(spans, fate.first - 1) * above(until, spans)
    descend(forecaster.network, (returned - chances) * known * _LEARNING_RATE)
    return True
