"""A Ryu app with a REST handler of its own. Try: curl http://127.0.0.1:8080/switches/count"""

from typing import ClassVar

from ryu.app.wsgi import ControllerBase, Response, WSGIApplication, route
from ryu.base import app_manager
from ryu.controller import dpset


class Counter(app_manager.RyuApp):
    _CONTEXTS: ClassVar = {"dpset": dpset.DPSet, "wsgi": WSGIApplication}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        kwargs["wsgi"].register(CounterController, {"switches": kwargs["dpset"]})


class CounterController(ControllerBase):
    @route("count", "/switches/count", methods=["GET"])
    def count(self, req):
        return Response(content_type="application/json", body=str(len(self.data["switches"].get_all())))
