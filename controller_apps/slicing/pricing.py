"""The default policy: a request is admitted if it pays for what its capacity would have earned later.

Each resource is priced as a loss system whose callers are the recent requests for it. The best rule for such a
system is a price that depends on how much is free, and policy iteration finds it.
"""

import math
from array import array
from collections import defaultdict

import numpy as np

from controller_apps.slicing.arrays import TIERS, Floats
from controller_apps.slicing.policy import Offer, Policy
from controller_apps.slicing.substrate import Substrate

# These times are in mean durations. A request that much older counts e times less toward the mix of requests, and
# toward their pace, which changes sooner.
_MIX_MEMORY, _PACE_MEMORY = 4.0, 1.0
_SHORTAGE_LASTS = 0.3
_PRICES_LAST = 0.25
_NEWS_SHARE = 1 / 32  # Prices are also computed again when this share of the bids is new.

_MOST_BIDS = 4096
_BID_COLUMNS = 7
_LATEST = 256  # Bids that give the mean duration.
_MOST_SLOTS = 96
_STRANDED_SLOTS = 1  # The last free capacity lies in scraps that no slice can use.
_ITERATIONS = 3


class Market:
    """The price of one resource, for each unit and second. It is counted in slots, each the size of a usual request."""

    def __init__(self) -> None:
        self.usual_price = 0.0
        self._top_price = 0.0
        self._prices = np.zeros(1)  # Of the last free slot, the last but one, and so on.
        self._slot = self._duration = 1.0
        self._bids = array("d")
        self._new_bids = 0
        self._expires = -math.inf

    def record(self, offer: Offer, amount: float, toll: float) -> None:
        """`toll` is what the request usually pays for links."""
        cpu = (offer.footprint.get(tier, 0.0) for tier in TIERS)
        self._bids.extend((offer.time, offer.demand.duration, amount, offer.profit, toll, *cpu))
        self._new_bids += 1
        if len(self._bids) > 1.25 * _MOST_BIDS * _BID_COLUMNS:
            del self._bids[: -_MOST_BIDS * _BID_COLUMNS]

    def is_stale(self, now: float) -> bool:
        count = len(self._bids) // _BID_COLUMNS
        return count > 0 and (self._new_bids > _NEWS_SHARE * count or now > self._expires)

    def quote(self, amount: float, free: float, duration: float) -> float:
        """For each second. A passing shortage or glut matters less to a slice that outlasts it."""
        place = min(max((free - amount / 2) / self._slot - 0.5 - _STRANDED_SLOTS, 0), len(self._prices) - 1)
        below, share = int(place), place % 1
        spot = self._prices.item(below) * (1 - share) + self._prices.item(math.ceil(place)) * share
        spells = max(duration / (_SHORTAGE_LASTS * self._duration), 1e-9)
        exposure = (1 + 1 / _SHORTAGE_LASTS) * -math.expm1(-spells) / spells  # 1 on average, over the time sold.
        price = self.usual_price + (spot - self.usual_price) * exposure
        return amount * min(max(price, 0.0), self._top_price)

    def compute(self, capacity: float, now: float, cpu_prices: list[float], is_link: bool) -> None:
        """A bid must cover its other resources, at `cpu_prices` and its toll, before it offers anything here."""
        bids = np.array(self._bids).reshape(-1, _BID_COLUMNS)
        times, durations, amounts, profits, tolls = bids[:, :5].T
        self._duration = float(durations[-_LATEST:].mean())
        self._new_bids, self._expires = 0, now + _PRICES_LAST * self._duration
        ages = np.maximum(now - times, 0) / self._duration
        mix, pace = _weigh(ages, _MIX_MEMORY), _weigh(ages, _PACE_MEMORY)
        loads = mix * (pace.sum() / (mix.sum() or 1)) * durations / self._duration * amounts
        offers = (profits - bids[:, 5:] @ cpu_prices - (0 if is_link else tolls)) / amounts
        order = np.argsort(-offers)[: np.count_nonzero(offers > 0)]
        offers, loads, amounts = offers[order], loads[order], amounts[order]
        if loads.sum() <= 1e-9 * capacity:
            self.usual_price = self._top_price = 0.0
            return
        slots = min(max(round(capacity / np.average(amounts, weights=loads)), 1), _MOST_SLOTS)
        guess = np.interp(np.linspace(0, 1, slots), np.linspace(0, 1, len(self._prices)), self._prices)
        self._slot, self._top_price = capacity / slots, offers.item(0) * (1 - 1e-9)
        self._prices, self.usual_price = _improve(np.minimum(guess, self._top_price), offers, loads / self._slot)


def _weigh(ages: Floats, memory: float) -> Floats:
    """Weights that add up to the recent number of requests in a mean duration, which is the unit of the ages."""
    # A first burst counts as all the demand of a mean duration, not as a pace that will go on.
    watched = max(ages.item(0), 1e-9 if len(ages) >= _MOST_BIDS else 1)
    return np.exp(-ages / memory) / (memory * -math.expm1(-watched / memory))


def _improve(prices: Floats, offers: Floats, loads: Floats) -> tuple[Floats, float]:
    """Better prices by the number of free slots, and their mean over time. `offers` fall, and `loads` are erlangs."""
    total_loads, total_earnings = (np.concatenate(([0], np.cumsum(each))) for each in (loads, loads * offers))
    leaving = np.arange(len(prices), 0, -1.0)  # Slices that run, and so may leave, with 0, 1, ... slots free.
    for _ in range(_ITERATIONS):
        admitted = np.searchsorted(-offers, -prices)
        coming, earning = total_loads[admitted], total_earnings[admitted]
        # A slot is worth what having it earns now, and then what the slot above or below is, as slices come and go.
        balance = np.diag(coming + leaving) - np.diag(coming[:-1], -1) - np.diag(leaving[1:], 1)
        prices = np.asarray(np.linalg.solve(balance, np.diff(earning, prepend=0)), np.float64)
    log_chances = np.cumsum(np.log(leaving / np.maximum(coming, 1e-9)))
    return prices, float(np.average(prices, weights=np.exp(log_chances - log_chances.max())))


class Pricing(Policy):
    """A request that has no price is admitted if it fits, and so is any whose resources are not busy."""

    learns = True

    def __init__(self) -> None:
        self._markets: defaultdict[str, Market] = defaultdict(Market)

    def object_to(self, offer: Offer, substrate: Substrate) -> str | None:
        self.inputs = {}
        if not offer.demand.is_priced:
            return None
        quotes = {
            resource: self._quote(resource, offer, substrate)
            for resource in offer.footprint
            if substrate.is_busy(resource)
        }
        cpu_cost = sum(quotes.pop(tier, 0.0) for tier in TIERS)
        # Links in a row are wanted by the same requests, so only the dearest counts.
        link_cost = max(quotes.values(), default=0.0)
        self.inputs = {"profit": offer.profit, "cpu_cost": cpu_cost, "link_cost": link_cost}
        if (cost := cpu_cost + link_cost) > max(offer.profit, 0):
            return f"it pays {offer.profit:.4g}, and what it takes is worth {cost:.4g} to later requests"
        return None

    def observe(self, offer: Offer, substrate: Substrate) -> None:
        if offer.demand.is_priced:
            links = (link for link in offer.footprint if link not in TIERS)
            toll = max((self._usual_price(link, substrate) * offer.footprint[link] for link in links), default=0.0)
            for resource, amount in offer.footprint.items():
                self._markets[resource].record(offer, amount, toll)

    def _quote(self, resource: str, offer: Offer, substrate: Substrate) -> float:
        market = self._markets[resource]
        if market.is_stale(offer.time):
            others = [0.0 if tier == resource else self._usual_price(tier, substrate) for tier in TIERS]
            market.compute(substrate.capacity(resource), offer.time, others, resource not in TIERS)
        return market.quote(offer.footprint[resource], substrate.free(resource), offer.demand.duration)

    def _usual_price(self, resource: str, substrate: Substrate) -> float:
        return self._markets[resource].usual_price if substrate.is_busy(resource) else 0.0
