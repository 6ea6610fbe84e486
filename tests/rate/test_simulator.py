import gzip
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.rate_control import environment, evaluate, policies
from controller_apps.rate_control.links import MEGABIT, Capacity, Link, cellular_link, wired_link
from controller_apps.rate_control.monitor import Pace
from controller_apps.rate_control.simulate import Case, Sender, simulate
from controller_apps.rate_control.traces import read_trace
from flowhelm.core.errors import InputError


def steady(megabits=20, rtt=0.03, queue=200, **noise):
    return Link(Capacity.in_steps([megabits * MEGABIT]), rtt, queue, **noise)


def at_rate(rate, link, seconds=10, step=0.1):
    """The outcome for a sender that keeps one rate, and the intervals that it saw."""
    seen = []

    class Constant:
        def decide(self, interval):
            seen.append(interval)
            return Pace(rate, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(policies.POLICIES.built_in, "constant", Constant)
        return simulate(Case(link, seconds, [Sender("constant")])), seen


def test_a_slow_sender_meets_no_queue():
    outcome, seen = at_rate(10 * MEGABIT, steady())
    assert outcome.utilisation == pytest.approx(0.5, abs=0.005)
    assert (outcome.p95_queue, outcome.loss) == (pytest.approx(0, abs=1e-6), 0)
    assert seen[-1].rtt == pytest.approx(0.03)
    assert seen[-1].in_flight == pytest.approx(10 * MEGABIT * 0.03, abs=1)


def test_a_fast_sender_fills_the_queue_and_loses_the_excess():
    outcome, seen = at_rate(40 * MEGABIT, steady())
    assert outcome.utilisation == pytest.approx(1, abs=0.005)
    assert outcome.p95_queue == pytest.approx(200 / (20 * MEGABIT), rel=0.01)
    assert outcome.loss == pytest.approx(0.5, abs=0.01)
    assert seen[-1].lost == pytest.approx(seen[-1].acked, abs=2)


def test_random_loss_and_jitter_are_as_stated():
    outcome, seen = at_rate(10 * MEGABIT, steady(loss=0.05, jitter=0.001), seconds=30)
    assert outcome.loss == pytest.approx(0.05, abs=0.005)
    assert np.mean([interval.rtt for interval in seen[5:]]) == pytest.approx(0.0305, abs=0.00005)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 400), min_size=1, max_size=150), st.integers(1, 30), st.integers(50, 1000))
def test_a_trace_is_served_as_mahimahi_would(times, queue, rate):
    """Against a plain model that gives each of the trace's times to the packet at the head of the queue."""
    times, rate, seconds = sorted(times), rate + 0.123, 1.0005
    outcome, (first, *_) = at_rate(rate, Link(Capacity.at_times(np.array(times) / 1000), 0.0200123, queue), seconds, 2)
    sends = [number / first.rate for number in range(round(first.sent))]
    resumes = first.time + (first.sent / first.rate - first.time) * first.rate / rate
    sends += np.arange(resumes, seconds, 1 / rate).tolist()
    laps = range(1000 // times[-1] + 1)
    chances = [t for lap in laps for time in times if (t := (lap * times[-1] + time) / 1000) <= seconds]
    waiting = delivered = 0
    for _, is_chance in sorted([(time, False) for time in sends] + [(time, True) for time in chances]):
        delivered += is_chance and waiting > 0
        waiting = max(waiting - 1, 0) if is_chance else min(waiting + 1, queue)
    assert outcome.utilisation * len(chances) == pytest.approx(delivered)


def test_an_outage_gives_intervals_with_no_ack():
    _, seen = at_rate(100, Link(Capacity.in_steps([1000, 0, 1000]), 0.02, 1000), seconds=3)
    silent = [interval for interval in seen if 1.2 < interval.time < 1.9]
    assert silent and all(interval.acked == 0 and interval.rtt == pytest.approx(0.02) for interval in silent)
    assert max(interval.rtt for interval in seen) > 0.4


def test_cubic_fills_the_buffer_shares_it_and_fears_random_loss():
    alone = simulate(Case(steady(), 30, [Sender("cubic")]))
    assert alone.utilisation > 0.98 and 0.1 < alone.p95_queue < 0.121
    two = Case(steady(), 60, [Sender("cubic"), Sender("cubic", 1)])
    assert simulate(two).figures(two)["jain"] > 0.9
    # Mathis's formula gives 1.22 / (RTT sqrt(p)), which is a quarter of this link.
    assert simulate(Case(steady(loss=0.01), 60, [Sender("cubic")])).utilisation == pytest.approx(0.25, abs=0.07)


def test_vivace_finds_the_capacity_despite_random_loss():
    outcome = simulate(Case(steady(loss=0.01), 30, [Sender("vivace")]))
    assert outcome.utilisation > 0.7 and outcome.p95_queue < 0.03


def test_the_seed_alone_decides_the_result():
    results = [simulate(Case(steady(loss=0.02), 3, [Sender("cubic")], seed))[:3] for seed in (1, 1, 2)]
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize("draw", [wired_link, cellular_link])
def test_no_policy_gets_more_than_a_random_link_has(draw):
    random = np.random.default_rng(0)
    for link in (draw(random) for _ in range(5)):
        outcome = simulate(Case(link, 2, [Sender("cubic"), Sender("vivace", 0.5)]))
        acked = sum(history[history[:, 0] <= 2][-1, 1] for history in outcome.histories)
        assert 0 < acked <= link.capacity.packets_until(2) + 1


@pytest.mark.filterwarnings("ignore:.*Box action spaces")
def test_the_environment_passes_gymnasiums_checker():
    check_env(gymnasium.make("flowhelm/Aurora-v0").unwrapped, skip_render_check=True)


def test_the_environment_takes_other_links_and_rivals():
    def reward(rivals):
        env = environment.AuroraEnv(history=2, links=lambda _: steady(), cubic_rivals=rivals)
        env.reset(seed=1)
        steps = [env.step(np.array([math.nan if step == 7 else 0])) for step in range(400)]
        assert [step[3] for step in steps] == [False] * 399 + [True]
        assert all(step[0] in env.observation_space for step in steps)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(np.zeros(1))
        return sum(step[1] for step in steps)

    assert reward(rivals=1) < reward(rivals=0)


def test_aurora_earns_the_reward_of_its_authors_setting():
    aurora, constant = (
        evaluate.mean_reward(actor, 10, 150, seed=0).mean
        for actor in (evaluate.load_actor(None)[0], evaluate.BASELINES["constant"])
    )
    assert aurora > 750 and aurora > constant + 200


@pytest.mark.parametrize(
    "content",
    [
        b"1\n1\n5\n",
        b"\xef\xbb\xbf1\r\n1\r\n5",
        b"# radio\n\n 1 \n1.0\t\n\n5 # last\n",
        gzip.compress(b"1\n1\n5\n", mtime=0),
    ],
)
def test_a_trace_reads_the_same_however_it_is_saved(tmp_path, content):
    (tmp_path / "trace").write_bytes(content)
    capacity = read_trace(tmp_path / "trace")
    assert (capacity.schedule[:, 0].tolist(), capacity.mean) == ([0.001, 0.001, 0.005], 600)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the trace is empty"),
        ("# nothing\n\n", "the trace is empty"),
        ("1\n\n9\n4\n", "line 4: 4 comes after 9"),
        ("0\n0\n", "it ends at 0 ms"),
        ("1700000000000\n", "lasts from 1 ms to a day"),
        ("1\n-2\n", "line 2: expected one time"),
        ("1\nnan\n", "line 2: expected one time"),
        ("1 20\n", "line 1: expected one time"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "trace").write_text(content)
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path / "trace")
