"""Multicast as a Ryu app. Its logic runs on the fabric's thread, and its solver in a process of its own."""

from os_ken.base import app_manager

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.feature_app import FeatureApp
from controller_apps.multicast.groups import Groups
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.worker import Worker
from flowhelm.core.config import Config

app_manager.require_app("controller_apps.api")


class MulticastApp(FeatureApp):
    def attach(self, fabric: Fabric, config: Config) -> Groups:
        groups = Groups(fabric, Worker().submit)
        self.decisions = groups.decisions
        config.follow(Settings, groups.configure)
        return groups
