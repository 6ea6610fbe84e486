"""A plain Ryu app. Try: ryu-manager --observe-links controller_apps.fabric examples/link_watcher.py"""

from ryu.base import app_manager
from ryu.controller import ofp_event
from ryu.controller.handler import DEAD_DISPATCHER, set_ev_cls
from ryu.lib import hub
from ryu.topology import api, event


class LinkWatcher(app_manager.RyuApp):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.changed = hub.Event()
        self.threads.append(hub.spawn(self.report))

    @set_ev_cls([event.EventLinkAdd, event.EventLinkDelete])
    def on_link(self, ev):
        self.changed.set()

    @set_ev_cls(ofp_event.EventOFPStateChange, DEAD_DISPATCHER)
    def on_switch_gone(self, ev):
        self.logger.info("switch %s is gone", ev.datapath.id)

    def report(self):
        while self.is_active:
            if self.changed.wait(timeout=1):
                self.changed.clear()
                self.logger.info("%d one-way links", len(api.get_all_link(self)))
