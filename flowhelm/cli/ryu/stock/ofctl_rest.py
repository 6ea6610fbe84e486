"""`ryu.app.ofctl_rest`, as far as it only reads: os-ken's `ofctl` modules ask the switch, and shape the JSON."""

import inspect
from typing import Any, ClassVar

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import dpset, ofp_event
from os_ken.controller.handler import MAIN_DISPATCHER, set_ev_cls
from os_ken.lib import ofctl_v1_0, ofctl_v1_2, ofctl_v1_3, ofctl_v1_4, ofctl_v1_5

from flowhelm.cli.ryu.stock.wsgi import ControllerBase, Request, Response, WSGIApplication, route

_OFCTL_BY_VERSION = {1: ofctl_v1_0, 3: ofctl_v1_2, 4: ofctl_v1_3, 5: ofctl_v1_4, 6: ofctl_v1_5}
# Each call's functions, of which the first that the switch's version has is used.
_QUERIES = {
    "desc": "desc_stats",
    "flow": "flow_stats",
    "flowdesc": "flow_desc_stats flow_stats",
    "aggregateflow": "aggregate_flow_stats",
    "table": "table_stats",
    "tablefeatures": "table_features",
    "port": "port_stats",
    "portdesc": "port_desc",
    "queue": "queue_stats",
    "queueconfig": "queue_config",
    "queuedesc": "queue_desc",
    "meter": "meter_stats",
    "meterconfig": "meter_config",
    "meterdesc": "meter_desc",
    "meterfeatures": "meter_features",
    "group": "group_stats",
    "groupdesc": "group_desc",
    "groupfeatures": "group_features",
    "role": "role",
}
_FILTERED = ("flow", "flowdesc", "aggregateflow")
_REPLIES = [event for name, event in vars(ofp_event).items() if name.startswith("EventOFP") and name.endswith("Reply")]


class RestStatsApi(OSKenApp):
    _CONTEXTS: ClassVar = {"dpset": dpset.DPSet, "wsgi": WSGIApplication}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.switches = kwargs["dpset"]
        self.waiters: dict[int, dict[int, tuple[Any, list[Any]]]] = {}  # By dpid and xid, as `ofctl` fills it.
        kwargs["wsgi"].register(_Stats, self)

    @set_ev_cls(_REPLIES, MAIN_DISPATCHER)
    def _on_reply(self, event: Any) -> None:
        message = event.msg
        waiting = self.waiters.get(message.datapath.id, {})
        if waiter := waiting.get(message.xid):
            done, messages = waiter
            messages.append(message)
            if not getattr(message, "flags", 0) & 1:  # "More follows" is this bit in every version.
                waiting.pop(message.xid, None)
                done.set()


class _Stats(ControllerBase):
    data: RestStatsApi

    @route("switches", "/stats/switches", ["GET"])
    def list_switches(self, request: Request) -> Response:
        return Response(json=list(self.data.switches.dps))

    @route("stats", "/stats/{query}/{dpid}")
    @route("stats of one", "/stats/{query}/{dpid}/{numbers:.+}")
    def ask(self, request: Request, query: str, dpid: str, numbers: str = "") -> Response:
        if request.method != "GET" and not (request.method == "POST" and query in _FILTERED):
            return _refusal(405, "only the calls that read are served: change rules from an app")
        if query not in _QUERIES:
            return _refusal(404, f"choose from {', '.join(_QUERIES)}")
        try:
            if not (datapath := self.data.switches.get(int(dpid, 0))):
                return _refusal(404, "no switch with that dpid is connected")
            ofctl = _OFCTL_BY_VERSION[datapath.ofproto.OFP_VERSION]
            functions = [f for name in _QUERIES[query].split() if (f := getattr(ofctl, f"get_{name}", None))]
            if not functions:
                return _refusal(501, "the switch's version of OpenFlow has no such request")
            if query in _FILTERED:
                arguments: list[Any] = [request.json if request.body else {}]
            else:
                takes = inspect.signature(functions[0]).parameters.keys() - {"dp", "waiters", "to_user"}
                arguments = [None if n == "ALL" else int(n, 0) for n in numbers.split("/") if n][: len(takes)]
            return Response(json=functions[0](datapath, self.data.waiters, *arguments))
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            if not (request.body or isinstance(error, ValueError)):
                raise  # `ofctl` checks no filter, but without one the fault is not the user's.
            return _refusal(400, f"a bad number or filter: {error}")


def _refusal(status: int, why: str) -> Response:
    return Response(status=status, json={"detail": why})
