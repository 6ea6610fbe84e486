"""Gives each suspect its verdict, and corrects the verdicts by the agents' byte counters."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from controller_apps.elephants.agents import Agents
from controller_apps.elephants.settings import Settings
from controller_apps.elephants.state import Flow, FlowId, Stage
from controller_apps.elephants.steering import Steering
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId
from flowhelm.learning.decisions import Decisions
from switch_models.agent.messages import ELEPHANT_SECONDS, Subject
from switch_models.flows.records import CUT, KIN, Records, flow_keys, head_bytes
from switch_models.pipeline import Kind, Table

if TYPE_CHECKING:
    from switch_models.agent.models import LiveClassifier

MOST_FLOWS = 4096
_SECONDS_LISTED = 2 * ELEPHANT_SECONDS
_MOST_MESSAGES_UNWRITTEN = 4096
_MOST_MESSAGES_WAITING, _LONGEST_WAIT_SECONDS = 256, 60


class Elephants:
    def __init__(self, fabric: Fabric, clock: Callable[[], float] = time.monotonic) -> None:
        self._fabric, self._clock = fabric, clock
        self.agents, self.steering, self.decisions = Agents(fabric, clock), Steering(fabric, clock), Decisions()
        self.settings = Settings()
        # Another thread loads the one, and takes the other to the disk.
        self.classifier: LiveClassifier | None = None
        self.collected: deque[tuple[Path, Records]] = deque(maxlen=_MOST_MESSAGES_UNWRITTEN)
        self._recent: OrderedDict[FlowId, tuple[float, Flow]] = OrderedDict()
        self._waiting: deque[tuple[float, int, Records]] = deque()  # Suspects that came before the classifier loaded.
        fabric.on_packet_in[Table.AGENT_REPORT] = self._receive
        fabric.on_tick += [self._judge_waiting, self._forget_old]
        fabric.owner_names[Kind.AGENT] = lambda owner: "agent"
        fabric.owner_names[Kind.ELEPHANT] = self.steering.name
        fabric.owner_names[Kind.ELEPHANT_PATH] = lambda owner: f"elephants' path {owner.number}"

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.steering.configure(settings)

    def flows(self) -> list[Flow]:
        """The steered ones first, and then those last heard of."""
        steered = self.steering.flows()
        return [*steered.values(), *(flow for _, flow in reversed(self._recent.values()) if flow.id not in steered)]

    def _receive(self, port_id: PortId, frame: bytes) -> None:
        match self.agents.read(port_id, frame):
            case (Subject.SUSPECTS, suspects, _):
                self._judge(port_id.dpid, suspects)
            case (Subject.COUNTS, counts, _):
                self._count(port_id.dpid, counts)
            case (Subject.ENDED, ended, _) if self.settings.collect:
                self.collected.append((self.settings.collect, ended))
            case (Subject.STATUS, statuses, _):
                collects = self.settings.collect is not None
                self.agents.answer_status(port_id, statuses, self.steering.least_heavy_rate, collects)

    def _judge_waiting(self) -> None:
        while self._waiting:
            since, dpid, suspects = self._waiting[0]
            if self.classifier:
                if dpid in self.agents.contacts:
                    self._judge(dpid, suspects)
            elif len(self._waiting) > _MOST_MESSAGES_WAITING or self._clock() > since + _LONGEST_WAIT_SECONDS:
                self.decisions.fell_back(self.settings.classifier, "it has not been loaded yet", len(suspects))
            else:
                return
            self._waiting.popleft()

    def _judge(self, dpid: int, suspects: Records) -> None:
        heads, classifier = suspects["head"].copy(), self.classifier
        if classifier is None:
            self._waiting.append((self._clock(), dpid, suspects))
            return
        scores, judged = classifier.scores(heads, self.decisions).tolist(), time.time()
        self.agents.contacts[dpid].verdicts += len(heads)
        columns = _flow_ids(dpid, suspects["mac"], heads), heads, head_bytes(heads).tolist(), suspects["score"].tolist()
        for flow_id, head, size, suspicion, score in zip(*columns, scores, strict=True):
            stage = Stage.PREDICTED if score >= CUT else Stage.REJECTED
            # A flow that is judged again while it is steered has only met a new agent.
            flow = self.steering.find(flow_id) or Flow(flow_id, stage, size, 0, (suspicion, score), judged)
            self._remember(flow)
            if stage is Stage.PREDICTED:
                self.steering.predicted(flow)
            outcome = "elephant" if stage is Stage.PREDICTED else "mouse"
            reason = f"it scores {score:.2f}, and {suspicion:.2f} at the switch; an elephant needs {CUT} of both"
            self.decisions.record(classifier.name, str(flow_id.key), outcome, reason, **_explain(head))

    def _count(self, dpid: int, counts: Records) -> None:
        columns = _flow_ids(dpid, counts["mac"], counts), counts["bytes"].tolist(), counts["rate"].tolist()
        for flow_id, size, rate in zip(*columns, strict=True):
            _, recent = self._recent.get(flow_id, (0, None))
            flow = self.steering.find(flow_id) or recent or Flow(flow_id, Stage.CAUGHT, size)
            flow.stage = Stage.CAUGHT if flow.stage in (Stage.REJECTED, Stage.CAUGHT) else Stage.CONFIRMED
            self._remember(flow)
            self.steering.reported(flow, size, rate)

    def _remember(self, flow: Flow) -> None:
        self._recent[flow.id] = self._clock(), flow
        self._recent.move_to_end(flow.id)
        if len(self._recent) > MOST_FLOWS:
            self._recent.popitem(last=False)

    def _forget_old(self) -> None:
        while self._recent and self._clock() - next(iter(self._recent.values()))[0] > _SECONDS_LISTED:
            self._recent.popitem(last=False)


def _flow_ids(dpid: int, macs: Records, keyed: Records) -> list[FlowId]:
    return [FlowId(dpid, mac.hex(":"), key) for mac, key in zip(macs.tolist(), flow_keys(keyed), strict=True)]


def _explain(head: np.void) -> dict[str, float | str]:
    """The few inputs that tell a person most about a verdict."""
    packets = head["forward"]
    ended, elephants = head["history"][KIN.index("service"), :2].tolist()
    return {
        "sizes": " ".join(map(str, packets["size"].tolist())),
        "duration": int(packets["at"].max()) / 1e6,
        "service_flows": ended,
        "service_elephants": round(elephants / 255, 2),
    }
