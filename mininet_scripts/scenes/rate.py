"""Rate control: Cubic, BBR, Aurora and the default take turns on one bottleneck, and then share it."""

import time
from collections.abc import Iterator

from controller_apps.rate_control.policies import Kernel
from controller_apps.rate_control.shares import jain_index
from controller_apps.rate_control.shim import control_beneath
from flowhelm.core.errors import InputError, SetupError
from mininet_scripts.scenes.check import Check
from mininet_scripts.system import is_guest
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import BUFFER_SECONDS, RTT, Bottleneck, Figures, FlowFigures

APPS = ("controller_apps.rate_control",)
TOPOLOGY = "leafspine:1,2" if is_guest() else "fattree:4"

_SECONDS, _WARM_UP_SECONDS = 2.0, 1.0
_SECONDS_TO_FAIRNESS, _FAIRNESS_SECONDS = 1.0, 0.5
_SECONDS_FOR_A_HINT = 0.6
_LOSS = 0.01
_NO_BBR = "this kernel has no BBR"


def play(testbed: Testbed) -> Iterator[Check]:
    try:
        bottleneck = Bottleneck(testbed)
    except InputError as error:
        yield Check.skipped("every check of rate control", str(error))
        return
    with bottleneck.probes:
        with bottleneck.delayed():
            # First, while the link has carried nothing else that the controller would make room for.
            hinted, checks = with_hints(testbed, bottleneck)
            yield from checks
            yield from _side_by_side(bottleneck, hinted)
            yield beside_cubic(bottleneck)
            with bottleneck.lossy(_LOSS):
                yield under_loss(bottleneck)
        yield _on_a_short_path(bottleneck)


def with_hints(testbed: Testbed, bottleneck: Bottleneck) -> tuple[Figures, list[Check]]:
    """One flow runs alone, two more arrive, and the controller then halves their shares. Gives the first's figures."""
    with bottleneck.transfers("default", hints=True) as transfers:
        alone = bottleneck.watch(transfers, transfers[0].started + _WARM_UP_SECONDS, _SECONDS)
        with bottleneck.transfer("default", hints=True) as second:
            two = bottleneck.watch([*transfers, second], second.started + _SECONDS_TO_FAIRNESS, _FAIRNESS_SECONDS)
            with bottleneck.transfer("default", hints=True) as third:
                transfers = [*transfers, second, third]
                three = bottleneck.watch(transfers, third.started + _SECONDS_TO_FAIRNESS, _FAIRNESS_SECONDS)
                testbed.configure(rate_control={"headroom": 0.5})
                halved = bottleneck.watch(transfers, time.time() + _SECONDS_FOR_A_HINT, _FAIRNESS_SECONDS)
    testbed.configure()

    index = min(jain_index(figures.goodputs) for figures in (two, three))
    fair = Check.at_least("Jain index of three flows, 1 s after each arrival", index, "", 0.99, 0.95)
    fair = fair.provided(min(two.goodput, three.goodput) > bottleneck.best_goodput / 2, "the link was half empty")
    # With half of the link empty, nothing but the hints can hold the flows down.
    part = halved.goodput / bottleneck.best_goodput
    held = Check.near(
        "the flows' part of the link, when the controller hands out half", part, "share", 0.5, 0.025, 0.15
    )
    return alone, [_if_hinted(fair, *two.flows, *three.flows), held]


def _side_by_side(bottleneck: Bottleneck, hinted: Figures) -> Iterator[Check]:
    def alone(policy: str, seconds: float = _SECONDS) -> Figures:
        return bottleneck.measure(policy, seconds=seconds, warm_up=_WARM_UP_SECONDS)

    default, on_cubic, aurora = alone("default"), alone("default on cubic", 1.5), alone("aurora", 1)
    bbr, cubic = alone("bbr", 1.5) if _has_bbr() else None, alone("cubic")
    best, buffer_ms = bottleneck.best_goodput / 1e6, BUFFER_SECONDS * 1000

    yield Check.at_least("cubic: goodput", cubic.goodput / 1e6, "Mbit/s", None, best / 2)
    # The other delays prove nothing unless the probes see Cubic's queue, on a path with the RTT that it should have.
    queue = Check.at_least("cubic: queueing delay, p95", cubic.p95_queue * 1000, "ms", None, buffer_ms / 2)
    yield queue.provided(default.flows[0].least_rtt > 0.9 * RTT, "the path was not delayed")
    if bbr:
        check = Check.at_least("bbr: goodput", bbr.goodput / 1e6, "Mbit/s", None, best / 2)
        yield check.provided(bbr.flows[0].control == "bbr", "the socket did not run BBR")
        yield Check.at_most("bbr: queueing delay, p95", bbr.p95_queue * 1000, "ms", None, 0.9 * buffer_ms)
    else:
        yield from (Check.skipped(f"bbr: {figure}", _NO_BBR) for figure in ("goodput", "queueing delay, p95"))
    # Aurora has no guards, and a busy machine's noise can throw it.
    yield _if_paced(Check.at_least("aurora: goodput", aurora.goodput / 1e6, "Mbit/s", None, best / 20), *aurora.flows)
    yield Check.at_most("aurora: queueing delay, p95", aurora.p95_queue * 1000, "ms", None, 0.9 * buffer_ms)

    for name, figures, part in (
        ("with the controller", hinted, 0.1),
        ("alone", default, 0.5),
        ("on Cubic", on_cubic, 0.5),
    ):
        rival, (flow,) = "BBR's" if bbr else "Cubic's", figures.flows
        ratio = figures.goodput / max((bbr or cubic).goodput, 1)
        target, limit = round(part * bbr.p95_queue * 1000, 2) if bbr else None, cubic.p95_queue * 1000 / 3
        for check in (
            Check.at_least(f"default {name}: goodput over {rival}", ratio, "share", 0.96, 0.8),
            Check.at_most(f"default {name}: queueing delay, p95", figures.p95_queue * 1000, "ms", target, limit),
        ):
            check = check.provided(figures is not on_cubic or flow.control == "cubic", "Cubic was not beneath it")
            yield _if_hinted(check, flow) if figures is hinted else _if_paced(check, flow)


def beside_cubic(bottleneck: Bottleneck) -> Check:
    figures = bottleneck.measure("cubic", "default", seconds=2.5, warm_up=1.5, hints=True)
    least = min(figures.goodputs) / bottleneck.best_goodput
    check = Check.at_least("the smaller part of the link, for default beside Cubic", least, "share", 0.3, 0.2)
    return _if_hinted(check, figures.flows[1])


def under_loss(bottleneck: Bottleneck) -> Check:
    name = f"default's part of the link, with {_LOSS:.0%} random loss"
    if not _has_bbr():
        return Check.skipped(name, f"{_NO_BBR}, and loss slows Cubic whatever its cap")
    figures = bottleneck.measure("default", seconds=1.5, warm_up=_WARM_UP_SECONDS)
    check = Check.at_least(name, figures.goodput / bottleneck.best_goodput, "share", 0.9, 0.7)
    return _if_paced(check.provided(figures.flows[0].lost, "no packet was lost"), *figures.flows)


def _on_a_short_path(bottleneck: Bottleneck) -> Check:
    name = f"default's part of the link, at the path's own RTT of {2000 * bottleneck.least_delay:.1f} ms"
    figures = bottleneck.measure("default", seconds=_SECONDS, warm_up=_WARM_UP_SECONDS)
    return _if_paced(
        Check.at_least(name, figures.goodput / bottleneck.best_goodput, "share", None, 0.7), *figures.flows
    )


def _if_paced(check: Check, *flows: FlowFigures) -> Check:
    """The kernel's own control would fill the link too."""
    for flow in flows:
        check = check.provided(flow.sent_over_rate < 1.25, "the socket sent faster than the policy's rate")
        check = check.provided(not flow.failure, f"the policy failed: {flow.failure}")
    return check


def _if_hinted(check: Check, *flows: FlowFigures) -> Check:
    """The policy alone would come near these figures too."""
    is_hinted = all(flow.within_hint > 0.9 for flow in flows)
    return _if_paced(check.provided(is_hinted, "a flow had no hint, or did not keep to it"), *flows)


def _has_bbr() -> bool:
    try:
        return control_beneath(Kernel("bbr")) == "bbr"
    except SetupError:
        return False
