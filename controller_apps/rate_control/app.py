"""Rate control as a Ryu app. Its logic runs on the fabric's thread, and hosts reach it through their switches."""

from typing import TYPE_CHECKING, Any

from os_ken.base import app_manager

from controller_apps.rate_control.flows import Flows
from controller_apps.rate_control.settings import Settings

if TYPE_CHECKING:
    from fastapi import APIRouter

app_manager.require_app("controller_apps.fabric")
app_manager.require_app("controller_apps.api")


class RateControlApp(app_manager.OSKenApp):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.name = "rate_control"
        self._fabric_app = app_manager.lookup_service_brick("fabric")
        self.flows = Flows(self._fabric_app.fabric)
        self.decisions = self.flows.decisions
        self._fabric_app.config.follow(Settings, self.flows.configure)

    def routes(self) -> "APIRouter":
        from controller_apps.rate_control.routes import build_router

        return build_router(self._fabric_app.fabric, self.flows, self._fabric_app.call)
