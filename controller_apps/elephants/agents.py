"""The controller's side of the switch agents: feeds them, hears from them, and tells them what it wants."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from controller_apps.elephants import rules
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId, Role
from flowhelm.core.errors import InputError
from switch_models.agent.messages import RECORDS, STATISTICS, STATUS_SECONDS, Message, Subject, decode, encode
from switch_models.flows.records import Records

log = logging.getLogger("elephants")

_STATUSES_UNTIL_SILENT = 3


@dataclass
class Contact:
    """With one switch's agent."""

    heard: float = -np.inf
    statistics: dict[str, int] = field(default_factory=dict)
    status_time: float = -np.inf
    next_number: int | None = None
    messages_lost: int = 0
    bytes: int = 0
    verdicts: int = 0
    problem: str | None = None


class Agents:
    def __init__(self, fabric: Fabric, clock: Callable[[], float]) -> None:
        self._fabric, self._clock = fabric, clock
        self.contacts: dict[int, Contact] = {}
        fabric.equip(rules.AGENTS, rules.switch_entries)
        fabric.on_network_change.append(self._follow_network)

    def is_running(self, dpid: int) -> bool:
        return self._clock() - self.contacts[dpid].heard < _STATUSES_UNTIL_SILENT * STATUS_SECONDS

    def status_age(self, dpid: int) -> float | None:
        contact = self.contacts[dpid]
        return self._clock() - contact.status_time if contact.statistics else None

    def read(self, port_id: PortId, frame: bytes) -> Message | None:
        """None for all that is not a whole message from an agent's port."""
        port, contact = self._fabric.network.port(port_id), self.contacts.get(port_id.dpid)
        if not (port and contact and port.role is Role.AGENT):
            return None
        try:
            message = decode(frame)
        except InputError as error:
            if not contact.problem:
                log.error("the agent of %s sent %s", self._fabric.network.switch_name(port_id.dpid), error)
            contact.problem = f"its agent sent {error}"
            return None
        if contact.next_number is not None:
            contact.messages_lost += max(message.number - contact.next_number, 0)
        contact.heard, contact.next_number, contact.problem = self._clock(), message.number + 1, None
        contact.bytes += len(frame)
        return message

    def answer_status(self, port_id: PortId, statuses: Records, heavy_rate: float, collect: bool) -> None:
        """A status repeats the agent's orders, so they are sent only when it is new or they have changed."""
        contact, (known, *figures) = self.contacts[port_id.dpid], statuses[0].item()
        contact.statistics, contact.status_time = dict(zip(STATISTICS, figures, strict=True)), self._clock()
        if known != (orders := (round(heavy_rate), collect)):
            for frame in encode(Subject.ORDERS, np.array([orders], RECORDS[Subject.ORDERS]), itertools.count()):
                self._fabric.emit(port_id, frame)

    def _follow_network(self) -> None:
        for dpid in self._fabric.touched:
            if (switch := self._fabric.network.switches.get(dpid)) and switch.numbers(Role.AGENT):
                self.contacts.setdefault(dpid, Contact())
            else:
                self.contacts.pop(dpid, None)
