"""Flows and agents as the API shows them, with rates in bit/s and times in seconds."""

from pydantic import BaseModel, Field

from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.state import Flow, Stage
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Role
from switch_models.agent.messages import STATISTICS


class FlowView(BaseModel):
    name: str
    src: str
    dst: str
    sport: int
    dport: int
    proto: int
    stage: Stage
    pre_score: float | None = Field(description="The agent's. Null, as is `score`, if it did not report the flow.")
    score: float | None = Field(description="The fine classifier's.")
    judged: float | None = Field(description="When the controller gave its verdict, in Unix seconds.")
    bytes: int
    rate: float = Field(description="As last measured.")
    steered: bool = Field(description="It has a rule of its own. Otherwise its path is the fabric's choice.")
    moves: int
    path: list[str]
    links: list[tuple[str, str]]


class AgentView(BaseModel):
    switch: str
    problem: str | None = Field(description="Why the switch's flows are not classified, and what to do.")
    statistics: dict[str, int] = Field(description=" ".join(f"`{name}`: {text}" for name, text in STATISTICS.items()))
    statistics_age: float | None = None
    # These are the controller's own counts.
    report_bytes: int = 0
    reports_lost: int = 0
    verdicts: int = 0


def flow_view(fabric: Fabric, elephants: Elephants, flow: Flow) -> FlowView:
    network = fabric.network
    path = flow.track.path if flow.track else elephants.steering.roads.taken_by(flow.id)
    links = [(end, port.peer) for end in path if (port := network.port(end)) and port.peer]
    pre_score, score = flow.scores or (None, None)
    return FlowView(
        name=str(flow.id.key),
        **flow.id.key._asdict(),
        stage=flow.stage,
        pre_score=pre_score,
        score=score,
        judged=flow.judged,
        bytes=flow.bytes,
        rate=flow.rate,
        steered=flow.track is not None,
        moves=flow.moves,
        path=[network.switch_name(dpid) for dpid in (flow.id.dpid, *(far.dpid for _, far in links))],
        links=[(network.port_name(near), network.port_name(far)) for near, far in links],
    )


def agent_views(fabric: Fabric, elephants: Elephants) -> list[AgentView]:
    agents, views = elephants.agents, []
    for dpid, switch in sorted(fabric.network.switches.items()):
        if contact := agents.contacts.get(dpid):
            silence = None if agents.is_running(dpid) else "no agent answers: run `flowhelm agent` beside it"
            views.append(
                AgentView(
                    switch=switch.name,
                    problem=contact.problem or silence,
                    statistics=contact.statistics,
                    statistics_age=agents.status_age(dpid),
                    report_bytes=contact.bytes,
                    reports_lost=contact.messages_lost,
                    verdicts=contact.verdicts,
                )
            )
        elif switch.numbers(Role.HOST):
            problem = "no agent port: run `flowhelm testbed attach`, and then `flowhelm agent`"
            views.append(AgentView(switch=switch.name, problem=problem, statistics={}))
    return views
