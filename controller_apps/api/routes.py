"""The routes that look across apps: learned decisions, metrics, and where to draw the switches."""

from collections.abc import Mapping
from functools import lru_cache

import networkx as nx
from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from controller_apps.api.metrics import NetworkCollector
from controller_apps.api.views import DecisionsView, decisions_view
from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Role
from flowhelm.learning.decisions import Decisions
from topologies.layout import Point, lay_out

Shape = tuple[tuple[tuple[str, bool], ...], tuple[tuple[str, str], ...]]


def build_router(fabric: Fabric, call: Call, decisions: Mapping[str, Decisions]) -> APIRouter:
    router = APIRouter(tags=["overview"])
    registry = CollectorRegistry(auto_describe=False)
    registry.register(NetworkCollector(fabric, call, decisions))
    ProcessCollector(registry=registry)

    @router.get("/decisions")
    def list_decisions() -> list[DecisionsView]:
        """Each app's latest learned decisions, newest first, and how often a policy fell back."""
        return call(lambda: [decisions_view(app, made) for app, made in decisions.items()])

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus, which sends the token as its `authorization`."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/layout")
    def layout() -> dict[str, Point]:
        """A position for each switch."""
        return _lay_out(call(lambda: _shape(fabric)))

    return router


def _shape(fabric: Fabric) -> Shape:
    network = fabric.network
    switches = tuple((switch.name, bool(switch.numbers(Role.HOST))) for _, switch in sorted(network.switches.items()))
    links = sorted(network.links())
    return switches, tuple((network.switch_name(link.a.dpid), network.switch_name(link.b.dpid)) for link in links)


@lru_cache(maxsize=1)
def _lay_out(shape: Shape) -> dict[str, Point]:
    switches, links = shape
    graph: nx.Graph[str] = nx.Graph()
    graph.add_nodes_from(name for name, _ in switches)
    graph.add_edges_from(links)
    return lay_out(graph, {name for name, has_hosts in switches if has_hosts})
