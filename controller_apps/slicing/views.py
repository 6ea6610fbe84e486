"""Slices as the API shows them, with rates in bit/s and times in seconds."""

from typing import Literal

from pydantic import BaseModel, Field

from controller_apps.fabric.fabric import Fabric
from controller_apps.slicing.intake import Intake
from controller_apps.slicing.request import Snssai
from controller_apps.slicing.resources import Resources
from controller_apps.slicing.state import Embedding, Slice


class SliceView(BaseModel):
    name: str
    type: str
    snssai: Snssai
    state: Literal["active", "degraded", "feasible"]
    reason: str = Field(description="Why it is degraded.")
    service: Literal["guaranteed", "policed", "best effort"]
    notes: list[str] = Field([], description="What is off for this slice, and what to do about it.")
    endpoints: tuple[str, str]
    port: int | None
    bandwidth: int
    expires: float = Field(description="Unix seconds.")
    max_delay: float | None
    price: float | None
    delay: float | None = None
    functions: dict[str, str] = Field({}, description="The node of each function.")
    upf: str | None = Field(None, description="The node of the UPF that carries the traffic.")
    path: list[str] = Field([], description="The switches from the first endpoint to the second.")
    links: list[tuple[str, str]] = Field([], description="The links of that path, each from sender to receiver.")


class NodeView(BaseModel):
    name: str
    role: str
    cpu: float
    free_cpu: float
    has_upf_host: bool


class TypeView(BaseModel):
    requests: int
    admitted: int
    floor: float


class AdmissionView(BaseModel):
    policy: str
    window: float | None = Field(description="Null for a policy that answers at once.")
    waiting: int = Field(description="Requests in the window that is open.")
    types: dict[str, TypeView]


def admission_view(intake: Intake) -> AdmissionView:
    return AdmissionView(
        policy=intake.settings.policy,
        window=intake.settings.window if intake.admission.policy.uses_windows else None,
        waiting=len(intake.waiting),
        types={
            kind: TypeView(requests=intake.requests[kind], admitted=intake.admitted[kind], floor=floor)
            for kind, floor in intake.settings.floors.items()
        },
    )


def slice_view(fabric: Fabric, resources: Resources, slice_: Slice) -> SliceView:
    terms = slice_.terms
    view = SliceView(
        name=slice_.name,
        state="degraded" if slice_.failure else "active" if slice_.id else "feasible",
        reason=slice_.reason,
        service="best effort",
        endpoints=(slice_.endpoints[0].name, slice_.endpoints[1].name),
        expires=slice_.expires,
        **terms.model_dump(include={"type", "snssai", "port", "bandwidth", "max_delay", "price"}),
    )
    if slice_.embedding:
        _show_embedding(view, fabric, resources, slice_, slice_.embedding)
    return view


def node_views(fabric: Fabric, resources: Resources) -> list[NodeView]:
    return [
        NodeView(
            name=fabric.network.switch_name(dpid),
            role=tier,
            cpu=resources.cpu(dpid),
            free_cpu=resources.free_cpu(dpid),
            has_upf_host=dpid in resources.upf_ports,
        )
        for dpid, tier in sorted(resources.tiers.items())
    ]


def _show_embedding(view: SliceView, fabric: Fabric, resources: Resources, slice_: Slice, embedding: Embedding) -> None:
    network, links = fabric.network, embedding.legs[0] + embedding.legs[1]
    upf, here = embedding.nodes[slice_.terms.graph.upf], slice_.endpoints[0].port.dpid
    view.service = "guaranteed"
    view.delay = resources.delay(embedding)
    view.functions = {name: network.switch_name(dpid) for name, dpid in embedding.nodes.items()}
    view.upf = network.switch_name(upf)
    view.path = [network.switch_name(here)]
    for link in links:
        near, far = link.seen_from(here)
        view.links.append((network.port_name(near), network.port_name(far)))
        view.path.append(network.switch_name(here := far.dpid))
    if bare := [link for link in links if not fabric.ledger.figures[link].has_queues]:
        view.service = "policed"
        view.notes.append(
            f"link {network.link_name(bare[0])} has no queues, so other traffic can crowd the slice out: "
            "`flowhelm testbed attach` adds them"
        )
    for endpoint in slice_.endpoints:
        if (host := fabric.hosts.by_mac.get(endpoint.mac)) and host.port != endpoint.port:
            view.notes.append(
                f"{endpoint.name} was last seen on {network.port_name(host.port)}, but the slice stays on "
                f"{network.port_name(endpoint.port)} while that port is up: add it anew if the host has moved"
            )
    if upf not in resources.upf_ports:
        view.notes.append(
            f"{view.upf} has no UPF host, so packets pass only through the switch: `flowhelm testbed attach` adds one"
        )
