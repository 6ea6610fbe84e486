"""Rate control's part of the REST API. Hosts do not use it: they report in band."""

from fastapi import APIRouter

from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.rate_control.flows import Flows
from controller_apps.rate_control.views import FlowView, flow_views


def build_router(fabric: Fabric, flows: Flows, call: Call) -> APIRouter:
    router = APIRouter(tags=["rate control"])

    @router.get("/paced")
    def list_paced_flows() -> list[FlowView]:
        """The flows that hosts have reported in the last second, with their shares."""
        return call(lambda: flow_views(fabric, flows))

    return router
