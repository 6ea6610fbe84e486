"""Elephant steering as a Ryu app. Its logic runs on the fabric's thread, and its upkeep on another."""

import threading

from os_ken.base import app_manager
from os_ken.lib import hub

from controller_apps.elephants.elephants import Elephants
from controller_apps.elephants.settings import Settings
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.feature_app import FeatureApp
from flowhelm.core.config import Config

app_manager.require_app("controller_apps.api")

_UPKEEP_SECONDS = 1.0


class ElephantsApp(FeatureApp):
    def attach(self, fabric: Fabric, config: Config) -> Elephants:
        self._elephants, self._reconfigured = Elephants(fabric), threading.Event()
        self.decisions = self._elephants.decisions
        config.follow(Settings, self._configure)
        return self._elephants

    def start(self) -> None:
        super().start()
        hub.spawn(self._keep_up)

    def _configure(self, settings: Settings) -> None:
        self._elephants.configure(settings)
        self._reconfigured.set()

    def _keep_up(self) -> None:
        from controller_apps.elephants.upkeep import Upkeep  # Here, so that switches need not wait for onnxruntime.

        upkeep = Upkeep(self._elephants)
        while self.is_active:
            self._reconfigured.clear()
            upkeep.work()
            self._reconfigured.wait(_UPKEEP_SECONDS)
