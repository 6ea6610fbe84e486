"""Runs the agents of many bridges in one loop, and finds a bridge again after it has restarted."""

import errno
import logging
import math
import selectors
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from flowhelm.core.errors import SetupError
from switch_models.agent.accounts import REVIEW_SECONDS
from switch_models.agent.agent import Agent, Options
from switch_models.agent.bridges import agent_port_name, bridges_with_agent_ports, management_socket
from switch_models.agent.management import Management
from switch_models.agent.messages import STATUS_SECONDS
from switch_models.agent.port import AgentPort
from switch_models.cache.polling import POLL_SECONDS
from switch_models.cache.slots import Shape
from switch_models.cache.table import Table
from switch_models.flows.history import History
from switch_models.flows.packets import parse_frames
from switch_models.flows.records import HEAD
from switch_models.flows.tracker import FlowTracker

log = logging.getLogger("agent")

# A quiet agent answers each copy at once. A busy one lets them gather, since a batch costs little more than one.
_QUIET_SHARE = 0.25  # Of the time, over about the last `_MEMORY_SECONDS`.
_MEMORY_SECONDS = 0.2
_LONGEST_REST_SECONDS = 0.01
# Open vSwitch forwards nothing for a moment after any number of changes. So they go together, and after the report.
# But each packet of a flow is copied until then.
_GATHERING_SECONDS = 0.002
_GATHERING_SECONDS_IN_A_FLOOD = 0.08


class _Served(NamedTuple):
    agent: Agent
    resources: ExitStack


class Server:
    def __init__(self, bridges: Sequence[str], options: Options) -> None:
        """With no bridge named, it serves all that have an agent port, now or later."""
        self._named, self._options = bridges, options
        self._served: dict[str, _Served] = {}
        self._selector = selectors.DefaultSelector()
        _warm_up(options)

    def run(self) -> NoReturn:
        try:
            for bridge in self._named or bridges_with_agent_ports():
                self._join(bridge)
            log.info("serving %s", ", ".join(self._served))
            self._loop()
        finally:
            for served in self._served.values():
                with served.resources, suppress(OSError):
                    served.agent.management.clear()
                    served.agent.management.flush()

    def _loop(self) -> NoReturn:
        chores: dict[float, Callable[[], None]] = {
            POLL_SECONDS: partial(self._for_each, Agent.poll),
            REVIEW_SECONDS: partial(self._for_each, lambda agent: agent.review(time.time_ns())),
            STATUS_SECONDS: self._keep_house,
        }
        due, rested = dict.fromkeys(chores, time.monotonic()), 0.0
        flush_due = math.inf
        while True:
            events = self._selector.select(min(flush_due, *due.values()) - time.monotonic())
            woken = time.monotonic()
            for key, _ in events:
                self._attempt(*key.data)
            now = time.monotonic()
            for period, chore in chores.items():
                if now >= due[period]:
                    due[period] = max(due[period] + period, now + period / 2)
                    chore()
            if now >= flush_due:
                flush_due = math.inf
                self._for_each(lambda agent: agent.management.flush())
            agents = [served.agent for served in self._served.values()]
            if flush_due == math.inf and any(agent.management.has_unsent for agent in agents):
                is_flood = any(agent.is_flooded(time.time_ns()) for agent in agents)
                flush_due = now + (_GATHERING_SECONDS_IN_A_FLOOD if is_flood else _GATHERING_SECONDS)
            rested = min(max(rested, now - _MEMORY_SECONDS) + (now - woken) / _QUIET_SHARE, now + _MEMORY_SECONDS)
            if rested > now and not any(agent.port.is_behind for agent in agents):
                time.sleep(min(rested - now, _LONGEST_REST_SECONDS))

    def _keep_house(self) -> None:
        self._options.classifier.refresh()
        for bridge in bridges_with_agent_ports():
            if bridge not in self._served and (bridge in self._named or not self._named):
                with suppress(SetupError):
                    self._join(bridge)
                    log.info("serving %s", bridge)
        self._for_each(Agent.send_status)

    def _join(self, bridge: str) -> None:
        with ExitStack() as resources:
            claim, connection = (resources.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
            try:
                claim.bind(f"\0flowhelm/{agent_port_name(bridge)}")  # The name is free again when the process ends.
                port = AgentPort(agent_port_name(bridge))
                resources.enter_context(port.socket)
                connection.setblocking(False)
                connection.connect(str(management_socket(bridge)))
            except OSError as error:
                causes = {errno.EADDRINUSE: "another agent has it", errno.EPERM: "that needs root"}
                raise SetupError(f"cannot serve {bridge}: {causes.get(error.errno or 0, error.strerror)}") from None
            agent = Agent(port, Management(connection), self._options)
            for source, take in ((port.socket, Agent.take_copies), (connection, Agent.take_counters)):
                self._selector.register(source, selectors.EVENT_READ, (bridge, partial(_at_present, take)))
                resources.callback(self._selector.unregister, source)
            self._served[bridge] = _Served(agent, resources.pop_all())

    def _for_each(self, work: Callable[[Agent], None]) -> None:
        for bridge in list(self._served):
            self._attempt(bridge, work)

    def _attempt(self, bridge: str, work: Callable[[Agent], None]) -> None:
        try:
            if served := self._served.get(bridge):
                work(served.agent)
        except OSError as error:
            log.warning("lost %s: %s", bridge, error.strerror or error)
            self._served.pop(bridge).resources.close()


def _at_present(take: Callable[[Agent, int], None], agent: Agent) -> None:
    take(agent, time.time_ns())


def _warm_up(options: Options) -> None:
    """Loads or compiles every kernel before a copy can wait for it."""
    log.info("loading; the first start after an install compiles for some seconds")
    FlowTracker(1).feed(parse_frames([], []))
    History(1).recall(np.zeros(1, HEAD))
    Table(Shape(sets=1, ways=options.table_size), options.policy)
