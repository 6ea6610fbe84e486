"""Serves the routes of every loaded app that has a `routes` method, on loopback and on a Unix socket."""

import os
import secrets
import socket
from pathlib import Path
from typing import Any

from os_ken.base import app_manager
from os_ken.lib import hub

from flowhelm.core import settings
from flowhelm.core.errors import SetupError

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
        try:
            loopback = socket.create_server(("127.0.0.1", self.CONF.api_port))
        except OSError as error:
            raise SetupError(
                f"cannot serve the API on 127.0.0.1:{self.CONF.api_port}: {os.strerror(error.errno or 0)}. "
                "Choose another --api-port"
            ) from None
        # Accepted connections inherit this. Without it, a reply in two writes waits 40 ms for an ACK.
        loopback.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (directory / settings.API_SOCKET).unlink(missing_ok=True)
        with settings.api_socket_address(directory) as address:
            local = socket.create_server(address, family=socket.AF_UNIX)
        port = loopback.getsockname()[1]
        self.logger.info("API on http://127.0.0.1:%d/docs, token in %s", port, directory / settings.TOKEN_FILE)
        hub.spawn(self._serve, [loopback, local], token)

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
