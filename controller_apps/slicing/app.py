"""Slicing as a Ryu app. Its logic runs on the fabric's thread, and its requests come through the API."""

from typing import TYPE_CHECKING, Any

from os_ken.base import app_manager

from controller_apps.slicing.settings import Settings
from controller_apps.slicing.slices import Slices

if TYPE_CHECKING:
    from fastapi import APIRouter

app_manager.require_app("controller_apps.fabric")
app_manager.require_app("controller_apps.api")


class SlicingApp(app_manager.OSKenApp):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._fabric_app = app_manager.lookup_service_brick("fabric")
        self.slices = Slices(self._fabric_app.fabric)
        self.decisions = self.slices.intake.decisions
        self._fabric_app.config.follow(Settings, self.slices.intake.configure)

    def routes(self) -> "APIRouter":
        from controller_apps.slicing.routes import build_router

        return build_router(self._fabric_app.fabric, self.slices, self._fabric_app.call)
