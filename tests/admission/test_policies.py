from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from controller_apps.slicing import environment
from controller_apps.slicing.bound import hindsight_bound
from controller_apps.slicing.demand import TYPES, Demand
from controller_apps.slicing.policies import POLICIES
from controller_apps.slicing.policy import Policy
from controller_apps.slicing.scenarios import PAPER_BLUEPRINTS, Workload
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.simulate import Simulation
from controller_apps.slicing.substrate import Substrate
from controller_apps.slicing.weights import ACTIONS, Weighted
from tests.admission.support import admission, figures


@cache
def workload(scenario="paper", rate=20, seed=0):
    return Setup.of(scenario, windows=60).workload(rate, seed, "test")


@cache
def plain(scenario, policy):
    return figures(workload(scenario), policy)


def paper_demands(kinds):
    return [Demand(kind, kind, PAPER_BLUEPRINTS[kind], 10, markup=1.0) for kind in kinds]


def admitted_names(played, policy):
    simulation, names = Simulation(played, admission(policy)), []
    for time, batch in played.windows:
        simulation.expire(time)
        names.append([demand.name for demand, _ in simulation.decide(time, batch)])
    return names


@pytest.mark.slow
def test_the_learned_policies_beat_node_ranking_and_the_default_nears_the_bound():
    nr, sara, dsara, default = (plain("paper", name)["profit"] for name in ("nr", "sara", "dsara", "default"))
    assert sara > 1.12 * nr and dsara > 1.15 * nr
    assert default > max(dsara, 0.92 * hindsight_bound(workload()) / 60)


def test_in_a_market_the_default_picks_the_requests_that_pay():
    assert plain("market", "default")["profit"] > 0.87 * hindsight_bound(workload("market")) / 60


def test_the_default_embeds_nearly_all_of_waxman():
    assert figures(Setup.of("waxman", windows=2000).workload(None, 0, "test"), "default")["acceptance"] >= 0.97


def test_the_default_decides_by_earlier_requests_alone():
    whole = workload("market")._replace(windows=workload("market").windows[:40])
    time, last = whole.windows[29]
    cut = whole._replace(windows=[*whole.windows[:29], (time, last[:10])])
    full, short = admitted_names(whole, "default"), admitted_names(cut, "default")
    assert short[:29] == full[:29] and short[29] == full[29][: len(short[29])]


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(25, 5), (5, 20)])
def test_the_default_follows_a_change_of_load(before, after):
    """After five mean durations it earns what it would have, had the load always been the new one."""
    steady = workload("market", after)
    past = [(time - 75, batch) for time, batch in workload("market", before, 1).windows if time < 75]
    changed = steady._replace(windows=[*past, *steady.windows])
    assert figures(changed, "default")["profit"] == pytest.approx(figures(steady, "default")["profit"], rel=0.03)


@pytest.mark.parametrize("policy", POLICIES.built_in)
def test_once_the_network_is_idle_again_even_the_poorest_requests_are_admitted(policy):
    poor = [demand._replace(markup=1e-6) for demand in paper_demands(TYPES * 5)]
    busy = workload("market").windows[:15]
    assert len(admitted_names(Workload(workload().network, [*busy, (1000, poor)], 0, 1001), policy)[-1]) == len(poor)


@pytest.mark.parametrize("policy", ["dsara", "default"])
def test_floors_keep_types_from_starving(policy):
    assert plain("market", policy)["mmtc.acceptance"] < 0.2
    held = figures(workload("market"), policy, mmtc=0.3, embb=0.1)
    assert 0.295 < held["mmtc.acceptance"] < 0.4 and held["embb.acceptance"] > 0.1 and held["urllc.acceptance"] > 0.05


def test_the_prioritiser_takes_batches_in_the_ratio_of_the_weights():
    """The paper's example: five batches of 2, 1 and 1, and then five of the two that are left."""
    demands = paper_demands(TYPES * 10)
    order = Weighted(lambda _: ACTIONS.index((100, 50, 50))).prioritise(demands, Substrate(*workload().network))
    assert [demands[n].type for n in order] == ["embb", *TYPES] * 5 + ["urllc", "mmtc"] * 5
    assert [n for n in order if demands[n].type == "embb"] == list(range(0, 30, 3))
    assert len(set(ACTIONS)) == 30


def test_weights_are_quotas_unless_they_only_set_the_order():
    capped, ordered = (
        figures(workload(), Weighted(lambda _: ACTIONS.index((10, 100, 10)), quotas)) for quotas in (True, False)
    )
    assert capped["refused.price"] > 0.1 and ordered["refused.price"] == 0


def test_a_policy_that_fails_is_counted_and_requests_are_admitted_as_they_fit():
    class Broken(Policy):
        uses_windows = True

        def prioritise(self, demands, substrate):
            return [0] * len(demands)

        def object_to(self, offer, substrate):
            return 1 / 0

    short, deciding = workload()._replace(windows=workload().windows[:10], start=0), admission(Broken())
    assert admitted_names(short, Broken()) == admitted_names(short, "compact")
    Simulation(short, deciding).decide(*short.windows[0])
    assert deciding.decisions.fallbacks["tested"] == 1 + len(short.windows[0][1])


@pytest.mark.slow
def test_the_environment_passes_gymnasiums_checker_and_rewards_better_weights():
    env = gymnasium.make("flowhelm/SliceAdmission-v0")
    assert isinstance(env.unwrapped, environment.SliceAdmission)
    check_env(env.unwrapped)
    rewards = []
    for weights in ((100, 50, 100), (10, 100, 10)):
        env.reset(seed=1)
        rewards.append(np.mean([env.step(ACTIONS.index(weights))[1] for _ in range(80)]))
    assert 0 < 1.15 * rewards[0] < rewards[1] < 1
