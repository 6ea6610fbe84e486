import gc
import sqlite3
from concurrent.futures import Future
from types import FunctionType, ModuleType

import pytest

from controller_apps.multicast.worker import Solution
from flowhelm.learning.decisions import Decisions
from tests.logic.world import FakeSwitch, World, ring
from tests.multicast.world import MulticastWorld

# The last two keep up to 200 things each: the latest decisions, and weak references to past cursors.
NOT_STATE = World, FakeSwitch, type, ModuleType, FunctionType, Decisions, sqlite3.Connection


def objects_held(*roots):
    """All that the controller's state refers to, counting each entry of a container."""
    seen, pending, count = set(), list(roots), 0
    while pending:
        held = pending.pop()
        if id(held) not in seen and not isinstance(held, NOT_STATE):
            seen.add(id(held))
            pending += gc.get_referents(held)
            count += len(held) if isinstance(held, dict | set | list) else 0
    return count


def give_up(job):
    result = Future()
    result.set_result([Solution([], False, "no solver")] * len(job.tasks))
    return result


@pytest.mark.slow
def test_what_has_come_and_gone_leaves_nothing_in_the_controller():
    world = MulticastWorld(ring(4), give_up, settings={"stream_timeout": 1})

    def cycles(numbers):
        for number in numbers:
            group, name = f"239.9.0.{number}", world.ask("embb", 1, 3, port=number).name
            world.hosts[100 + number] = world.add_port(2, number=100 + number)
            world.run(1)
            world.speak(100 + number)
            world.join(3, 100 + number, group=group)
            world.cast(1, group)
            for is_up in (False, True):
                world.set_up(world.cables[number % 4], is_up)
                world.run(0.3)
            world.leave(3, group=group)
            world.slices.remove(name)
            port = world.hosts.pop(100 + number)
            del world.switches[2].ports[port.number]
            world.fabric.port_removed(port)
        world.run(10)
        return objects_held(world.fabric, world.slices, world.groups)

    cycles(range(1, 13))
    # After 24 cycles the broadcast tree has the same shape again.
    assert cycles(range(13, 25)) >= cycles(range(25, 49))
