"""Slicing as a Ryu app. Its logic runs on the fabric's thread, and its requests come through the API."""

from os_ken.base import app_manager

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.feature_app import FeatureApp
from controller_apps.slicing.settings import Settings
from controller_apps.slicing.slices import Slices
from flowhelm.core.config import Config

app_manager.require_app("controller_apps.api")


class SlicingApp(FeatureApp):
    def attach(self, fabric: Fabric, config: Config) -> Slices:
        slices = Slices(fabric)
        self.decisions = slices.intake.decisions
        config.follow(Settings, slices.intake.configure)
        return slices
