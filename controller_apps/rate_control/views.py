"""Paced flows as the API shows them, with rates in bit/s, headers included."""

from pydantic import BaseModel, Field

from controller_apps.fabric.fabric import Fabric
from controller_apps.rate_control.flows import Flows


class FlowView(BaseModel):
    name: str = Field(description="Its protocol, addresses and ports.")
    host: str
    rate: int = Field(description="What it sends, by its own report.")
    share: int | None = Field(description="What it may send. None while its path is not known.")
    idle: bool = Field(description="It has less to send than it may.")
    contested: bool = Field(description="Its path carries traffic that is not paced.")
    links: list[tuple[str, str]] = Field(description="The links that it crosses, each from sender to receiver.")


def flow_views(fabric: Fabric, flows: Flows) -> list[FlowView]:
    network = fabric.network
    return [
        FlowView(
            name=flow.name,
            host=fabric.hosts.name(flow.envelope.source_mac),
            rate=round(flow.rate),
            share=flow.hint.share or None,
            idle=not flow.is_busy,
            contested=flow.hint.is_contested,
            links=[
                (network.port_name(end), network.port_name(port.peer))
                for end in flow.crossings
                if (port := network.port(end)) and port.peer
            ],
        )
        for flow in flows.by_key.values()
    ]
