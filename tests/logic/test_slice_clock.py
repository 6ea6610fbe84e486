"""Slices under a wall clock that steps. The world's own clock is the steady one."""

import time

import pytest

from controller_apps.fabric.fabric import Fabric
from controller_apps.slicing.slices import Slices
from tests.logic.test_slices import view
from tests.logic.world import World

each_step = pytest.mark.parametrize("step", [3600, -3600])


@pytest.fixture
def set_clock(monkeypatch):
    true_time = time.time
    return lambda step: monkeypatch.setattr(time, "time", lambda: true_time() + step)


@each_step
def test_the_controllers_own_clock_does_not_follow_a_step(set_clock, step):

    world = World([(1, 2)], capacity=10**8)
    world.fabric = Fabric(world.store, clock=lambda: world.now)
    world.slices = Slices(world.fabric)
    for dpid in world.switches:
        world.connect(dpid)
    world.run(1)
    world.ask(name="long", port=1, duration="10min")
    world.ask(name="short", port=2, duration="1s")
    set_clock(step)
    time.sleep(1)
    world.run(0.3)
    assert [slice_.name for slice_ in world.slices.by_id.values()] == ["long"]
    assert 500 < view(world, "long").expires - time.time() < 600


@each_step
@pytest.mark.parametrize("restarts", [False, True])
def test_a_slice_lasts_its_duration_across_a_step(set_clock, step, restarts):
    world = World([(1, 2)], capacity=10**8)
    before = world.ask(name="before", port=1, duration="10s").expires
    world.run(3)
    set_clock(step)
    world.ask(name="after", port=2, duration="10s")
    sent = world.changes_sent()
    world.run(1)
    if restarts:
        world.start_controller()
    world.run(5)
    assert view(world, "before").expires == pytest.approx(before + step, abs=0.3) and world.changes_sent() == sent
    world.run(2)
    assert [slice_.name for slice_ in world.slices.by_id.values()] == ["after"]
    world.run(3)
    assert not world.slices.by_id


def test_time_with_no_controller_counts(set_clock):
    world = World([(1, 2)], capacity=10**8)
    world.ask(name="short", port=1, duration="10min")
    world.ask(name="long", port=2, duration="2h")
    set_clock(3600)
    world.start_controller()
    assert [slice_.name for slice_ in world.slices.by_id.values()] == ["long"]


def test_a_start_under_a_clock_that_is_far_behind_adds_no_more_than_the_duration(set_clock):
    world = World([(1, 2)], capacity=10**8)
    world.ask(duration="10s")
    set_clock(-(10**8))
    world.start_controller()
    world.run(1)
    set_clock(0)
    world.run(8)
    assert world.slices.by_id
    world.run(2)
    assert not world.slices.by_id
