"""The shipped `default`, on the links where Aurora is known to fail."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.rate_control.links import MEGABIT, Capacity, Link
from controller_apps.rate_control.monitor import Interval
from controller_apps.rate_control.policies import ask, make_policy
from controller_apps.rate_control.shares import jain_index
from controller_apps.rate_control.simulate import Case, Sender, simulate
from controller_apps.rate_control.traces import read_trace
from tests.rate.test_simulator import steady


def interval(number, **changes):
    usual = Interval(number * 0.015, 0.015, rate=1000, sent=15, acked=15, lost=0, in_flight=30, rtt=0.03, rtt_rise=0)
    return usual._replace(**changes)


@pytest.mark.parametrize(
    ("link", "seconds", "most_delay"),
    [
        (steady(), 10, 0.012),
        (steady(loss=0.01), 10, 0.012),
        (steady(rtt=0.0002, jitter=0.002, stall=0.01), 3, 0.012),
        (steady(rtt=0.0002, burst=45), 10, 0.07),
        (steady(1, rtt=0.1), 40, 0.08),
        (steady(1000, rtt=0.01, queue=1000), 2, 0.01),
    ],
)
def test_it_fills_the_link_and_not_the_queue(link, seconds, most_delay):
    outcome = simulate(Case(link, seconds, [Sender("default")]))
    assert outcome.utilisation > 0.9 and outcome.p95_queue < most_delay and outcome.loss < link.loss + 0.05


def test_a_tiny_buffer_costs_some_loss_and_a_hint_spares_it():
    """Alone it cannot tell a few percent of overflow from random loss, which it must ignore."""
    alone, hinted = (simulate(Case(steady(queue=4), 10, [Sender("default")], has_controller=c)) for c in (False, True))
    assert alone.utilisation > 0.9 and alone.loss < 0.07
    assert hinted.utilisation > 0.95 and hinted.loss == 0


def test_a_hint_empties_the_queue():
    outcome = simulate(Case(steady(jitter=0.001), 5, [Sender("default")], has_controller=True))
    assert outcome.utilisation > 0.95 and outcome.p95_queue < 0.001


def test_a_hint_that_is_too_high_is_not_trusted():
    # The controller goes by the mean, which is twice what this link has in its first 6 s.
    link = Link(Capacity.in_steps([10 * MEGABIT, 30 * MEGABIT], 6), 0.03, 200)
    outcome = simulate(Case(link, 6, [Sender("default")], has_controller=True))
    assert outcome.utilisation > 0.9 and outcome.p95_queue < 0.04 and outcome.loss < 0.01


@pytest.mark.parametrize(("has_controller", "least"), [(True, 0.99), (False, 0.95)])
def test_flows_that_arrive_in_turn_soon_share_alike(has_controller, least):
    senders = [Sender("default", start) for start in (0, 2.1, 4.2)]
    outcome = simulate(Case(steady(jitter=0.001), 7, senders, has_controller=has_controller))
    assert jain_index(outcome.delivery(np.array([5.7, 6.2]))[:, 0].tolist()) > least


@pytest.mark.slow
def test_a_newcomer_that_mistook_the_queue_for_the_path_learns_better():
    link, random = steady(jitter=0.001, burst=2), np.random.default_rng(1)
    for seed in range(6):
        starts = [0, *np.cumsum(random.uniform(1, 3, 2) + 15 * (seed > 3))]
        outcome = simulate(Case(link, starts[-1] + 9, [Sender("default", start) for start in starts], seed))
        assert jain_index(outcome.delivery(starts[-1] + np.array([2, 9]))[:, 0].tolist()) > 0.988


def test_a_flow_that_stays_alone_stops_draining():
    outcome = simulate(Case(steady(rtt=0.06), 30, [Sender("default")]))
    assert outcome.delivery(np.array([14, 30]))[0, 0] > 0.99 * 20 * MEGABIT


@pytest.mark.parametrize("has_controller", [True, False])
def test_neither_it_nor_cubic_starves(has_controller):
    case = Case(steady(jitter=0.001), 30, [Sender("default"), Sender("cubic", 2)], has_controller=has_controller)
    assert min(simulate(case).figures(case)["shares"]) > 0.3


def test_it_is_back_soon_after_an_outage():
    link = Link(Capacity.in_steps([20 * MEGABIT, 0, 20 * MEGABIT], 3), 0.03, 1000)
    outcome = simulate(Case(link, 9, [Sender("default")]))
    assert outcome.loss == 0 and outcome.delivery(np.array([7.5, 9]))[0, 0] > 18 * MEGABIT


def test_silence_stops_it_and_not_aurora():
    rates = {}
    for name in ("default", "aurora"):
        policy, rate = make_policy(name), 1000
        for number in range(40):
            rate = ask(policy, interval(number, rate=rate, acked=15 * (number < 10))).rate
        rates[name] = rate
    assert rates["default"] < 5 and rates["aurora"] > 500


def test_a_rate_that_the_application_does_not_use_neither_grows_nor_shrinks():
    policy = make_policy("default")
    rates = {ask(policy, interval(n, sent=1, acked=1, in_flight=2, is_idle=True)).rate for n in range(500)}
    assert rates == {1000}


amounts = st.sampled_from([0, 0.3, 1, 50, 1e6])
intervals = st.builds(
    Interval,
    time=st.just(0),
    seconds=st.sampled_from([0.005, 0.1, 60]),
    rate=st.sampled_from([2, 1000]),
    sent=amounts,
    acked=st.sampled_from([0, 1, 50, 1e6]),
    lost=amounts,
    in_flight=amounts,
    rtt=st.sampled_from([1e-6, 0.03, 0.1, 100]),
    rtt_rise=st.floats(-1, 1),
    burst=st.sampled_from([1, 45]),
    is_idle=st.booleans(),
    share=st.sampled_from([0, 2, 1000, 1e9]),
    is_contested=st.booleans(),
)


@settings(max_examples=60)
@given(st.lists(intervals, max_size=25), st.sampled_from(["default", "aurora", "vivace"]))
def test_any_history_gives_a_finite_rate(history, name):
    policy, now = make_policy(name), 0
    for seen in history:
        pace = ask(policy, seen._replace(time=(now := now + seen.seconds)))
        assert math.isfinite(pace.rate)
        assert name != "default" or not seen.share or pace.rate <= seen.share


@pytest.mark.slow
def test_it_beats_aurora_on_a_real_radio_link(shared_data):
    capacity = read_trace(shared_data / "links/mahimahi/Verizon-LTE-short.down.xz")
    ours, aurora = (simulate(Case(Link(capacity, 0.04, 200), 140, [Sender(name)])) for name in ("default", "aurora"))
    assert ours.utilisation > max(0.75, 0.9 * aurora.utilisation) and ours.p95_queue < aurora.p95_queue / 2
