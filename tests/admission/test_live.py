"""The controller's admission, on simulated switches."""

import pytest

from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.settings import Settings
from controller_apps.slicing.views import admission_view
from flowhelm.core.documents import validate
from flowhelm.core.errors import InputError, RefusedError
from tests.logic.world import World, mac, ring
from tests.programs.support import EXAMPLES

UPF_ONLY = {"functions": {"upf": {"kind": "upf", "cpu": 0}}}


def one_link(**settings):
    """It has room for 18 slices of 1Mbit."""
    world = World([(1, 2)], capacity=20_000_000)
    world.slices.intake.configure(Settings(**settings))
    return world


def request(port, kind="embb", **terms):
    terms = {"bandwidth": "1Mbit", "graph": UPF_ONLY} | terms
    return SliceRequest(type=kind, endpoints=("h1", "h2"), port=port, **terms), [mac(1), mac(2)]


def ask(world, *arguments, **terms):
    result = world.slices.add(*request(*arguments, **terms))
    world.pump()
    return result.result(timeout=0)


def crowded(**settings):
    world = one_link(**settings)
    for port in range(1, 17):
        ask(world, port, price=100)
    return world


def test_a_busy_link_refuses_a_low_price_and_takes_a_high_one_or_none():
    world = crowded()
    with pytest.raises(RefusedError, match=r"price: it pays 1, and what it takes is worth \d+"):
        ask(world, 20, price=1)
    decision = world.slices.intake.decisions.recent[-1]
    assert (decision.subject, decision.outcome) == ("embb from h1 to h2", "refused")
    assert decision.inputs["link_cost"] > decision.inputs["profit"] == 1
    assert ask(world, 21, price=100).embedding and ask(world, 22).embedding
    with pytest.raises(RefusedError, match="no capacity"):
        ask(world, 23, price=10**6)
    assert admission_view(world.slices.intake).types["embb"].model_dump() == {
        "requests": 20,
        "admitted": 18,
        "floor": 0,
    }


def test_a_busy_link_does_not_raise_the_price_of_another():
    world = World([(1, 2), (2, 3)], capacity=20_000_000)
    for port in range(1, 17):
        ask(world, port, price=100)
    assert world.ask("embb", 2, 3, price=0, bandwidth="1Mbit", graph=UPF_ONLY).embedding


def test_under_the_tariff_a_request_with_no_price_can_be_outbid():
    world = one_link(tariff=True)
    for port in range(1, 17):
        ask(world, port, price=10**4)
    with pytest.raises(RefusedError, match="price: it pays 70,"):
        ask(world, 20)


def test_prices_outlast_a_reload_and_dry_runs_do_not_move_them():
    world = crowded()
    reasons = set()
    for _ in range(3):
        with pytest.raises(RefusedError, match="price") as refusal:
            world.slices.plan(*request(20, price=1))
        reasons.add(str(refusal.value))
        world.slices.plan(*request(20, price=10**6))
        world.slices.intake.configure(Settings(window="2s"))
    assert len(reasons) == 1 and len(world.slices.by_id) == 16


def test_a_floor_overrides_the_price_and_then_keeps_room():
    world = crowded(floor_mmtc="100%")
    assert [ask(world, port, "mmtc", price=0).embedding is not None for port in (20, 21)] == [True, True]
    with pytest.raises(RefusedError, match="no capacity: no path"):
        ask(world, 22, "mmtc")
    world.slices.remove("embb-1")
    with pytest.raises(RefusedError, match="no capacity: what is left is kept for mmtc, whose floor is 100%"):
        ask(world, 23, price=10**6)
    assert ask(world, 22, "mmtc").embedding


def test_a_price_is_stored():
    world = one_link()
    name = ask(world, 1, price=2.5).name
    world.start_controller()
    assert world.slices.get(name).terms.price == 2.5


def test_dsara_answers_at_the_end_of_the_window_each_request_for_itself():
    world = one_link(policy="dsara", window="0.5s")
    twins = [world.slices.add(*request(1)) for _ in range(2)]
    large = world.slices.add(*request(2, bandwidth="1Gbit"))
    assert world.slices.plan(*request(3)).embedding, "a dry run needs no window"
    world.run(0.45)
    assert not any(result.done() for result in (*twins, large)) and admission_view(world.slices.intake).waiting == 3
    world.run(0.15)
    assert twins[0].result(0).expires == world.now + 3600
    assert "carries this traffic already" in str(twins[1].exception(0)) and "no capacity" in str(large.exception(0))
    assert "weights" in world.slices.intake.decisions.recent[0].inputs


def test_requests_in_a_window_are_answered_after_a_change_of_policy_or_the_loss_of_a_switch():
    world = World(ring(4))
    world.slices.intake.configure(Settings(policy="sara"))
    results = [world.slices.add(SliceRequest(type="embb", endpoints=("h1", f"h{n}")), [mac(1), mac(n)]) for n in (2, 3)]
    world.slices.intake.configure(Settings(policy="nr"))
    world.disconnect(3)
    world.run(1.2)
    assert results[0].result(0).embedding and "h3 is not connected" in str(results[1].exception(0))


def test_a_users_own_policy_runs_live():
    world = one_link(policy=f"{EXAMPLES}/short_stays.py:ShortStays")
    large = {"functions": {"upf": {"kind": "upf", "cpu": 250}}}
    with pytest.raises(RefusedError, match="price: the core is nearly full"):
        ask(world, 1, graph=large)
    assert ask(world, 1, graph=large, duration="5s").embedding


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"policy": "best"}, "there is no admission policy 'best'"),
        ({"policy": "missing.onnx"}, "missing.onnx"),
        ({"policy": "collections:Counter"}, "no subclass"),
        ({"floor_mmtc": "30"}, "floor_mmtc: Input should be less than or equal to 1"),
        ({"floor_mmtc": "some"}, "'some' is not a share"),
        ({"window": "0s"}, "window: "),
    ],
)
def test_bad_settings_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        validate(Settings, values, "config")
