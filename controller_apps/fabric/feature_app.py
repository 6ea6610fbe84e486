"""What the apps of the features share. Each has its logic on the fabric's thread, and a `routes.py` for the API."""

import pkgutil
from typing import TYPE_CHECKING, Any

from os_ken.base import app_manager

from controller_apps.fabric.fabric import Fabric
from flowhelm.core.config import Config

if TYPE_CHECKING:
    from fastapi import APIRouter


class FeatureApp(app_manager.OSKenApp):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.name = type(self).__module__.split(".")[1]
        self._fabric_app = app_manager.lookup_service_brick("fabric")
        self.logic = self.attach(self._fabric_app.fabric, self._fabric_app.config)

    def attach(self, fabric: Fabric, config: Config) -> Any:
        """Makes the logic, has it follow its settings, and sets `decisions`."""
        raise NotImplementedError

    def routes(self) -> "APIRouter":
        build_router = pkgutil.resolve_name(f"controller_apps.{self.name}.routes:build_router")
        router: APIRouter = build_router(self._fabric_app.fabric, self.logic, self._fabric_app.call)
        return router
