"""Elephant steering as a Ryu app. Its logic runs on the fabric's thread, and its upkeep on another."""

import threading
from typing import TYPE_CHECKING, Any

from os_ken.base import app_manager
from os_ken.lib import hub

from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.settings import Settings

if TYPE_CHECKING:
    from fastapi import APIRouter

app_manager.require_app("controller_apps.fabric")
app_manager.require_app("controller_apps.api")

_UPKEEP_SECONDS = 1.0


class ElephantsApp(app_manager.OSKenApp):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.name = "elephants"
        self._fabric_app = app_manager.lookup_service_brick("fabric")
        self.elephants = Elephants(self._fabric_app.fabric)
        self.decisions = self.elephants.decisions
        self._reconfigured = threading.Event()
        self._fabric_app.config.follow(Settings, self._configure)

    def start(self) -> None:
        super().start()
        hub.spawn(self._keep_up)

    def routes(self) -> "APIRouter":
        from controller_apps.elephants.routes import build_router

        return build_router(self._fabric_app.fabric, self.elephants, self._fabric_app.call)

    def _configure(self, settings: Settings) -> None:
        self.elephants.configure(settings)
        self._reconfigured.set()

    def _keep_up(self) -> None:
        from controller_apps.elephants.upkeep import Upkeep  # Here, so that switches need not wait for onnxruntime.

        upkeep = Upkeep(self.elephants)
        while self.is_active:
            self._reconfigured.clear()
            upkeep.work()
            self._reconfigured.wait(_UPKEEP_SECONDS)
