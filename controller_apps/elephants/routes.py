"""The elephants' part of the REST API."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query

from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.views import AgentView, FlowView, agent_views, flow_view
from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric


def build_router(fabric: Fabric, elephants: Elephants, call: Call) -> APIRouter:
    router = APIRouter(tags=["elephants"])

    @router.get("/elephants")
    def list_flows(limit: Annotated[int, Query(ge=1)] = 100) -> list[FlowView]:
        """The steered flows, and then the others that the agents have reported in the last 10 s, latest first."""
        # One call each, because finding a hashed path takes a while, and verdicts should not wait for them all.
        return [call(partial(flow_view, fabric, elephants, flow)) for flow in call(elephants.flows)[:limit]]

    @router.get("/agents")
    def list_agents() -> list[AgentView]:
        """For each switch with hosts, its agent's statistics, or what keeps it from having any."""
        return call(lambda: agent_views(fabric, elephants))

    return router
