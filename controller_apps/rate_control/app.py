"""Rate control as a Ryu app. Its logic runs on the fabric's thread, and hosts reach it through their switches."""

from os_ken.base import app_manager

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.feature_app import FeatureApp
from controller_apps.rate_control.flows import Flows
from controller_apps.rate_control.settings import Settings
from flowhelm.core.config import Config

app_manager.require_app("controller_apps.api")


class RateControlApp(FeatureApp):
    def attach(self, fabric: Fabric, config: Config) -> Flows:
        flows = Flows(fabric)
        self.decisions = flows.decisions
        config.follow(Settings, flows.configure)
        return flows
