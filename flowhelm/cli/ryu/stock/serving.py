"""Serves the `WSGIApplication` that users' apps have filled. It has no token, so web pages are kept out."""

import logging
import re
from ipaddress import ip_address
from typing import Any

import webob.dec
import webob.exc
from os_ken.lib import hub
from waitress.server import create_server

from flowhelm.cli.ryu.stock.wsgi import Request, WSGIApplication
from flowhelm.core.sockets import bind

MAX_REQUEST_BYTES = 2**24
_NO_SITES_NAME = re.compile(r"localhost|[\d.]+|\[.*\]")


def serve(application: WSGIApplication, host: str, port: int) -> None:
    listener = bind(host, port, "serve ryu.app.wsgi (--wsapi-port)")
    address, port = listener.getsockname()[:2]

    def guard(request: Request) -> Any:
        # A site can point its own name at loopback, and its pages then seem to be ours.
        is_rebound = ip_address(address).is_loopback and not _NO_SITES_NAME.fullmatch(request.domain)
        origin, site = request.headers.get("Origin", request.host_url), request.headers.get("Sec-Fetch-Site", "none")
        if is_rebound or origin != request.host_url or site not in ("none", "same-origin"):
            return webob.exc.HTTPForbidden("This API has no token, so it does not answer other sites' pages.")
        return application.answer(request)

    guarded: Any = webob.dec.wsgify(guard)
    hub.spawn(create_server(guarded, sockets=[listener], max_request_body_size=MAX_REQUEST_BYTES).run)
    logging.getLogger("ryu-manager").info("ryu.app.wsgi on http://%s:%d, with no token", address, port)
