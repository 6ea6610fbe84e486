"""Things that go wrong. Each lasts for a `with` block, and whoever caused it then takes the cause away."""

import os
import random
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from mininet_scripts.agents import Agents
from mininet_scripts.emulation import OPENFLOW_PORT, deepen_port_buffers, ovs_ofctl, start_vswitchd, vswitchd_pid
from mininet_scripts.system import run, run_batch
from mininet_scripts.testbed import Crossing, Testbed
from switch_models.pipeline import COOKIE_MARK, COOKIE_MARK_MASK, Table


class Faults:
    def __init__(self, testbed: Testbed, agents: Agents, chance: random.Random) -> None:
        self._testbed, self._agents, self._chance = testbed, agents, chance
        self._links: list[Crossing] = [link["ends"] for link in testbed.api.get("/network")["links"]]
        self.by_name: dict[str, Callable[[], AbstractContextManager[None]]] = {
            "link cut": lambda: testbed.link_down(self._link()),
            "link flapping": self._flapping_link,
            "link silent": self._silent_link,
            "switch restarted": self._restarted_switch,
            "Open vSwitch killed": self._killed_switches,
            "controller killed": self._killed_controller,
            "agent killed": self._killed_agent,
            "rules edited": self._edited_rules,
            "table full": self._full_table,
            "connection stalled": self._stalled_connection,
            "switches stalled": self._stalled_switches,
            "disk full": self._full_disk,
        }

    def _link(self) -> Crossing:
        return self._chance.choice(self._links)

    def _bridge(self) -> str:
        return self._chance.choice(list(self._testbed.bridges.values()))

    @contextmanager
    def _flapping_link(self) -> Iterator[None]:
        link = self._link()
        for _ in range(5):
            with self._testbed.link_down(link):
                time.sleep(self._chance.uniform(0, 0.1))
            time.sleep(self._chance.uniform(0, 0.1))
        yield

    @contextmanager
    def _silent_link(self) -> Iterator[None]:
        with self._testbed.link_silent(self._link()):
            time.sleep(self._chance.uniform(0, 1.2))  # Sometimes it is noticed, and sometimes not yet.
            yield

    @contextmanager
    def _restarted_switch(self) -> Iterator[None]:
        """It comes back with empty tables."""
        bridge = self._bridge()
        for command in ("del-flows", "del-groups", "del-meters"):
            ovs_ofctl(command, bridge)
        run("ovs-appctl", "bridge/reconnect", bridge)
        yield

    @contextmanager
    def _killed_switches(self) -> Iterator[None]:
        """While they work on what the block asks of the controller. All come back with empty tables."""
        pid = vswitchd_pid()
        killer = threading.Timer(self._chance.uniform(0, 0.03), os.kill, [pid, signal.SIGKILL])
        killer.start()
        yield
        os.waitpid(pid, 0)  # As the sandbox's first process, this one is the parent of every daemon.
        start_vswitchd(self._testbed.folder, self._testbed.datapath)
        deepen_port_buffers()

    @contextmanager
    def _killed_controller(self) -> Iterator[None]:
        """While it works on what the block asks of it."""
        killer = threading.Timer(self._chance.uniform(0, 0.03), self._testbed.controller.kill)
        killer.start()
        yield
        killer.join()
        self._testbed.controller.start()

    @contextmanager
    def _killed_agent(self) -> Iterator[None]:
        self._agents.kill()
        yield
        self._agents.start()

    @contextmanager
    def _edited_rules(self) -> Iterator[None]:
        bridge, ours = self._bridge(), f"cookie={COOKIE_MARK:#x}/{COOKIE_MARK_MASK:#x}"
        deleted, changed = self._chance.sample(list(Table), 2)
        ovs_ofctl("del-flows", bridge, f"table={deleted.value},{ours}")
        ovs_ofctl("mod-flows", bridge, f"table={changed.value},{ours},actions=drop")
        ovs_ofctl("add-flow", bridge, f"table={Table.ROUTE.value},priority=999,cookie={COOKIE_MARK:#x},actions=drop")
        yield

    @contextmanager
    def _full_table(self) -> Iterator[None]:
        """No switch has room for another slice's path."""
        tables = run("ovs-vsctl", "--bare", "--columns=_uuid", "find", "Flow_Table", "name=slice_path").split()

        def for_each(verb: str, setting: str) -> None:
            run("ovs-vsctl", *(word for table in tables for word in ("--", verb, "Flow_Table", table, setting)))

        for_each("set", "flow_limit=0")
        yield
        for_each("clear", "flow_limit")

    @contextmanager
    def _stalled_connection(self) -> Iterator[None]:
        """One switch goes on forwarding, but nothing that the controller sends it arrives."""
        sockets = run("ss", "--no-header", "--tcp", "--numeric", "state", "established", f"dport = {OPENFLOW_PORT}")
        port = self._chance.choice(sorted(re.findall(rf":(\d+)\s+\S+:{OPENFLOW_PORT}", sockets)))
        stall = ["qdisc add dev lo root handle 1: htb", "class add dev lo parent 1: classid 1:1 htb rate 1gbit"]
        stall += ["qdisc add dev lo parent 1:1 pfifo limit 0"]
        run_batch("tc", lines=[*stall, f"filter add dev lo parent 1: u32 match ip dport {port} 0xffff flowid 1:1"])
        waker = threading.Timer(self._chance.uniform(0.2, 3), run, ["tc", "qdisc", "del", "dev", "lo", "root"])
        waker.start()
        yield
        waker.join()

    @contextmanager
    def _stalled_switches(self) -> Iterator[None]:
        pid = vswitchd_pid()
        waker = threading.Timer(self._chance.uniform(0.2, 3), os.kill, [pid, signal.SIGCONT])
        os.kill(pid, signal.SIGSTOP)
        waker.start()
        yield
        waker.join()

    @contextmanager
    def _full_disk(self) -> Iterator[None]:
        """The testbed's folder must be a small file system of its own."""
        filler, room = self._testbed.folder / "filler", os.statvfs(self._testbed.folder)
        if not self._testbed.folder.is_mount():
            raise ValueError(f"{self._testbed.folder} is no file system of its own")
        with suppress(OSError):
            filler.write_bytes(bytes(room.f_blocks * room.f_frsize))
        yield
        filler.unlink()
