"""Rate control: Cubic, BBR, Aurora and the default take turns on one bottleneck, and then share it."""

import time
from collections.abc import Iterator

from controller_apps.rate_control.shares import jain_index
from mininet_scripts.scenes.check import Check
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import Bottleneck

APPS = ("controller_apps.rate_control",)

_SECONDS, _WARM_UP_SECONDS = 2.0, 1.0
_SECONDS_TO_FAIRNESS, _FAIRNESS_SECONDS = 1.0, 0.5


def play(testbed: Testbed) -> Iterator[Check]:
    bottleneck = Bottleneck(testbed)
    with bottleneck.probes:
        with bottleneck.delayed():
            # First, while the link has carried nothing else that the controller would make room for.
            yield from _arrivals(bottleneck)
            yield from _side_by_side(bottleneck)
            yield from _beside_cubic(bottleneck)
            with bottleneck.lossy(0.01):
                yield _keeps_link(bottleneck, "default's part of the link, with 1% random loss", 0.9)
        yield _keeps_link(bottleneck, "default's part of the link, with an RTT under 1 ms", None)


def _arrivals(bottleneck: Bottleneck) -> Iterator[Check]:
    gap = _SECONDS_TO_FAIRNESS + _FAIRNESS_SECONDS
    with bottleneck.transfers(*["default"] * 3, hints=True, gap=gap) as transfers:
        time.sleep(gap)
    indices = []
    for count in (2, 3):
        start = transfers[count - 1].started + _SECONDS_TO_FAIRNESS
        indices.append(jain_index([t.goodput(start, start + _FAIRNESS_SECONDS) for t in transfers[:count]]))
    yield Check.at_least("Jain index of three flows, 1 s after each arrival", min(indices), "", 0.99, 0.9)


def _side_by_side(bottleneck: Bottleneck) -> Iterator[Check]:
    hinted = bottleneck.measure("default", seconds=_SECONDS, warm_up=_WARM_UP_SECONDS, hints=True)
    found = {
        name: bottleneck.measure(name, seconds=_SECONDS, warm_up=_WARM_UP_SECONDS)
        for name in ("default", "aurora", "bbr", "cubic")
    }
    for name in ("cubic", "bbr", "aurora"):
        # Aurora has no guards, and a busy machine's noise can throw it.
        least = bottleneck.best_goodput / (20 if name == "aurora" else 2)
        yield Check.at_least(f"{name}: goodput", found[name].goodput / 1e6, "Mbit/s", None, least / 1e6)
        yield Check.at_most(f"{name}: queueing delay, p95", found[name].p95_queue * 1000, "ms", None, 250)
    bbr, cubic = found["bbr"], found["cubic"]
    for name, figures, part in (("with the controller", hinted, 0.1), ("alone", found["default"], 0.5)):
        yield Check.at_least(
            f"default {name}: goodput over BBR's", figures.goodput / max(bbr.goodput, 1), "share", 0.96, 0.8
        )
        target, limit = round(part * bbr.p95_queue * 1000, 2), cubic.p95_queue * 1000 / 3
        yield Check.at_most(f"default {name}: queueing delay, p95", figures.p95_queue * 1000, "ms", target, limit)


def _beside_cubic(bottleneck: Bottleneck) -> Iterator[Check]:
    figures = bottleneck.measure("cubic", "default", seconds=3, warm_up=1.5, hints=True)
    least = min(figures.goodputs) / bottleneck.best_goodput
    yield Check.at_least("the smaller part of the link, for default beside Cubic", least, "share", 0.3, 0.2)


def _keeps_link(bottleneck: Bottleneck, check: str, target: float | None) -> Check:
    figures = bottleneck.measure("default", seconds=_SECONDS, warm_up=_WARM_UP_SECONDS)
    return Check.at_least(check, figures.goodput / bottleneck.best_goodput, "share", target, 0.7)
