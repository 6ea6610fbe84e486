import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowhelm.core.errors import InputError
from switch_models.cache.requests import Access, Action, make_requests
from switch_models.cache.simulate import simulate
from switch_models.cache.slots import Shape
from switch_models.cache.table import Table
from switch_models.cache.traces import Kind
from switch_models.cache.workloads import make_up
from tests.cache import references
from tests.cache.support import ALL, ONLINE, misses, outcomes_of, run_of, victims
from tests.programs.support import EXAMPLES

seeds, sizes = st.integers(0, 2**31), st.integers(1, 48)


def blend(seed, size, length=600):
    return make_up(np.random.default_rng(seed), length, size)


def packets_of(keys, size, is_polled, seed):
    """Now and then all flows fall silent for long enough to end."""
    rng = np.random.default_rng(seed)
    times = (rng.exponential(0.01, 10_000) + 6 * (rng.random(10_000) < 0.002)).cumsum()[: len(keys)]
    return run_of(keys, size, is_polled=is_polled, kind=Kind.PACKETS, time=times, protocol=6, length=100)


@settings(max_examples=40)
@given(seeds, sizes)
def test_the_classical_policies_evict_as_their_definitions_say(seed, size):
    keys, rng = blend(seed, size).tolist(), np.random.default_rng(seed)
    pcs, accesses = rng.integers(1, 5, len(keys)).tolist(), rng.integers(len(Access), size=len(keys)).tolist()
    expected = {
        "lru": references.oldest_first(keys, size, hits_renew=True),
        "fifo": references.oldest_first(keys, size, hits_renew=False),
        "arc": references.arc(keys, size),
        "srrip": references.rrip(keys, pcs, size, uses_signatures=False),
        "ship": references.rrip(keys, pcs, size, uses_signatures=True),
        "rlr": references.rlr(keys, accesses, size),
    }
    for policy, evicted in expected.items():
        assert victims(policy, keys, size, pc=pcs, access=accesses) == list(evicted), policy


@given(st.lists(st.integers(0, 5), min_size=1, max_size=25), st.integers(1, 4))
def test_belady_is_the_optimum(keys, size):
    assert misses("belady", keys, size) == references.fewest_misses(keys, size)


@pytest.mark.parametrize("policy", ONLINE)
@settings(max_examples=10)
@given(seed=seeds, size=sizes, is_polled=st.booleans())
def test_no_policy_sees_the_future_or_beats_belady(policy, seed, size, is_polled):
    keys = blend(seed, size) % (4 * size)
    cut = max(len(keys) // 2, size)
    runs = [packets_of(both, size, is_polled, seed) for both in (keys, [*keys[:cut], *blend(seed + 1, size)])]
    one, other = (outcomes_of(run, policy)[:cut][["victim", "slot", "held"]].tolist() for run in runs)
    assert one == other
    assert simulate(runs[0], policy).misses >= simulate(runs[0], "belady").misses


@settings(max_examples=60)
@given(seeds, sizes, st.integers(1, 3))
def test_default_is_at_no_point_of_a_capture_more_than_two_percent_over_lru(seed, ways, sets):
    keys = blend(seed, ways * sets)
    run = run_of(keys, ways * sets, ways, kind=Kind.PACKETS, time=np.arange(len(keys)) / 100, protocol=6)
    default, lru = ((~outcomes_of(run, policy)["held"]).cumsum() for policy in ("default", "lru"))
    assert (default <= 1.02 * lru).all()


@pytest.mark.parametrize("policy", ["lru", "arc", "default"])
def test_a_large_table_that_fetches_ahead_decides_as_if_it_got_one_request_at_a_time(policy):
    shape, rng = Shape(1, 2**14 + 1, of_packets=False), np.random.default_rng(0)
    filling, requests = make_requests(np.arange(shape.size)), make_requests(rng.integers(2 * shape.size, size=500))
    together, singly = Table(shape, policy), Table(shape, policy)
    for table in together, singly:
        table.serve(filling)
    assert together.serve(requests).tolist() == [singly.serve(one).item() for one in requests[:, None]]


def test_belady_does_see_the_future():
    assert victims("belady", [1, 2, 3, 1], 2)[0] == 2
    assert victims("belady", [1, 2, 3, 2], 2)[0] == 1


@pytest.mark.parametrize("policy", [*ONLINE, f"{EXAMPLES}/least_used.py:LeastUsed"])
@settings(max_examples=10)
@given(seed=seeds, sets=st.integers(1, 3), ways=st.sampled_from([1, 2, 5, 16, 40]))
def test_a_table_holds_what_it_says_and_never_more_than_its_size(policy, seed, sets, ways):
    rng, shape = np.random.default_rng(seed), Shape(sets, ways)
    actions = rng.choice(len(Action), 1500, p=[0.7, 0.1, 0.1, 0.1])
    requests = make_requests(rng.integers(3 * shape.size, size=len(actions)), action=actions, time=rng.random(1500))
    table, slots = Table(shape, policy), {}
    for (key, action), (victim, slot, held) in zip(
        requests[["key", "action"]].tolist(), table.serve(requests).tolist(), strict=True
    ):
        assert held == (key in slots)
        if victim >= 0:
            assert sum(other % sets == key % sets for other in slots) == ways
            assert slots.pop(victim) == slot
        if action == Action.REMOVE:
            assert slots.pop(key, -1) == slot
        elif action == Action.ENTER and not held:
            assert slot // ways == key % sets and slot not in slots.values()
            slots[key] = slot
        else:
            assert (slot, victim) == (slots.get(key, -1), -1)
    assert len(table) == len(slots) <= shape.size
    assert not table.decisions.fallbacks


@pytest.mark.parametrize("policy", ALL)
def test_corner_cases_have_their_one_right_answer(policy):
    assert misses(policy, [1, 1, 2, 2, 2, 1], 1) == 3
    assert misses(policy, [3, 1, 2] * 20, 10**12) == 3
    assert misses(policy, range(2000), 50) == 2000


def test_a_loop_one_key_longer_than_the_cache_defeats_lru_and_not_default():
    loop = list(range(101)) * 100
    assert misses("lru", loop, 100) == misses("fifo", loop, 100) == len(loop)
    assert misses("belady", loop, 100) == 100 + (len(loop) - 1) // 100
    assert misses("default", loop, 100) < len(loop) / 5


def test_sets_are_caches_of_their_own():
    keys = blend(1, 32)
    for policy in "lru", "arc", "s3fifo", "srrip", "belady":
        assert misses(policy, keys, 48, ways=16) == sum(misses(policy, keys[keys % 3 == n], 16) for n in range(3))


def test_s3fifo_keeps_keys_that_were_used_again_through_a_scan():
    keys = [*range(100, 120), *[1, 2, 3] * 3, *range(200, 400), 1, 2, 3]
    assert outcomes_of(run_of(keys, 20), "s3fifo")["held"][-3:].all()
    assert not outcomes_of(run_of(keys, 20), "lru")["held"][-3:].any()


def test_rlr_evicts_useless_prefetches_first():
    # Each of 12 lines that the program loops over brings a prefetch that is never used.
    keys = np.column_stack([np.tile(np.arange(12), 50), 100 + np.arange(600)]).ravel()
    typed = outcomes_of(run_of(keys, 16, access=np.where(keys < 100, Access.LOAD, Access.PREFETCH)), "rlr")
    assert (typed["victim"][typed["victim"] >= 0] >= 100).all()
    assert (~typed["held"]).sum() == 12 + 600 < misses("rlr", keys, 16)


def test_the_agents_view_inserts_at_the_fifth_packet_and_ends_a_flow_after_five_seconds():
    times = [*np.arange(7) / 100, *np.arange(7) / 100 + 5.1]
    for policy in ALL:
        assert misses(policy, [9] * 14, 4, is_polled=True, time=times) == 10
        assert misses(policy, [9] * 14, 4, is_polled=True, time=np.arange(14) * 4.9) == 5


@pytest.mark.parametrize(("third_enters_at", "victim"), [(0.09, 1), (0.11, 2)])
def test_the_agents_view_shows_a_hit_only_at_the_next_poll(third_enters_at, victim):
    keys, times = [*[1] * 5, *[2] * 5, 1, *[3] * 5], [*[0] * 10, 0.05, *[third_enters_at] * 5]
    assert victims("lru", keys, 2, is_polled=True, time=times) == [victim]


def test_a_poll_gives_each_entrys_packets_and_bytes():
    polled = []

    class Listener:
        def __init__(self, shape):
            self.evict = lambda request: 0

        def hit(self, slot, request):
            polled.append((request.key, request.action, request.time, request.packets, request.length))

    times = [0, 0, 0, 0, 0, 0.01, 0.02, 0.35]
    outcomes_of(run_of([7] * 8, 2, is_polled=True, time=times, length=[0, 0, 0, 0, 0, 60, 70, 80]), Listener)
    assert polled == [(7, Action.POLLED, 0.1, 2, 130), (7, Action.POLLED, 0.4, 1, 80)]


@pytest.mark.parametrize("answer", [lambda: 99, lambda: None, list, lambda: 1 / 0])
def test_lru_decides_when_a_users_policy_fails_in_a_live_table(answer):
    class Faulty:
        def __init__(self, shape):
            self.evict = lambda request: answer()

    run = run_of(blend(2, 8), 8)
    table, lru = Table(run.shape, Faulty), simulate(run, "lru")
    assert ((~table.serve(run.requests)["held"]).sum(), table.fallbacks) == (lru.misses, lru.evictions)
    assert table.decisions.last_failure


def test_a_live_table_refuses_belady_and_requests_of_another_form():
    with pytest.raises(InputError, match="future"):
        Table(Shape(1, 4), "belady")
    with pytest.raises(TypeError):
        Table(Shape(1, 4), "lru").serve(make_requests(np.arange(8))[::2])
