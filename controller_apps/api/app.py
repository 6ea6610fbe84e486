"""Serves the routes of every loaded app that has a `routes` method, on loopback and on a Unix socket."""

import secrets
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

from os_ken.base import app_manager
from os_ken.lib import hub

from flowhelm.core import settings
from flowhelm.core.sockets import bind, unix_address

if TYPE_CHECKING:
    from fastapi import APIRouter

app_manager.require_app("controller_apps.fabric")


class ApiApp(app_manager.OSKenApp):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.name = "api"

    def start(self) -> None:
        """By now the fabric holds the state directory, so no other controller's socket is in it."""
        super().start()
        directory = Path(self.CONF.state_dir)
        token = _read_or_make_token(directory / settings.TOKEN_FILE)
        loopback = bind("127.0.0.1", self.CONF.api_port, "serve the API")
        (directory / settings.API_SOCKET).unlink(missing_ok=True)
        with unix_address(directory / settings.API_SOCKET) as address:
            local = socket.create_server(address, family=socket.AF_UNIX)
        port = loopback.getsockname()[1]
        self.logger.info(
            "dashboard and API on http://127.0.0.1:%d/, token in %s", port, directory / settings.TOKEN_FILE
        )
        hub.spawn(self._serve, [loopback, local], token)

    def routes(self) -> "APIRouter":
        from controller_apps.api.routes import build_router
        from flowhelm.learning.decisions import Decisions

        fabric_app = app_manager.lookup_service_brick("fabric")
        decisions = {
            type(app).__module__.removeprefix("controller_apps.").removesuffix(".app"): app.decisions
            for app in app_manager.SERVICE_BRICKS.values()
            if isinstance(getattr(app, "decisions", None), Decisions)
        }
        return build_router(fabric_app.fabric, fabric_app.call, decisions)

    def _serve(self, listeners: list[socket.socket], token: str) -> None:
        # Imported here, so that switches need not wait for it.
        import uvicorn

        from controller_apps.api.server import build_api

        apps = [app for app in app_manager.SERVICE_BRICKS.values() if callable(getattr(app, "routes", None))]
        api = build_api([app.routes() for app in apps], token)
        uvicorn.Server(uvicorn.Config(api, log_config=None, log_level="warning")).run(listeners)


def _read_or_make_token(path: Path) -> str:
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(32) + "\n")
    return path.read_text().strip()
