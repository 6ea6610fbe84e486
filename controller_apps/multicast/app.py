"""Multicast as a Ryu app. Its logic runs on the fabric's thread, and its solver in a process of its own."""

from typing import TYPE_CHECKING, Any

from os_ken.base import app_manager

from controller_apps.multicast.groups import Groups
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.worker import Worker

if TYPE_CHECKING:
    from fastapi import APIRouter

app_manager.require_app("controller_apps.fabric")
app_manager.require_app("controller_apps.api")


class MulticastApp(app_manager.OSKenApp):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.name = "multicast"
        self._fabric_app = app_manager.lookup_service_brick("fabric")
        self.groups = Groups(self._fabric_app.fabric, Worker().submit)
        self.decisions = self.groups.decisions
        self._fabric_app.config.follow(Settings, self.groups.configure)

    def routes(self) -> "APIRouter":
        from controller_apps.multicast.routes import build_router

        return build_router(self._fabric_app.fabric, self.groups, self._fabric_app.call)
