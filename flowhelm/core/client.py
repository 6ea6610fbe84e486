"""Asks a running controller. It goes through the API's Unix socket, which reaches into a testbed too."""

import http.client
import json
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from flowhelm.core import settings
from flowhelm.core.errors import FlowhelmError, InputError, NotFoundError, RefusedError, SetupError
from flowhelm.core.sockets import unix_address

HTTP_STATUS: dict[type[FlowhelmError], int] = {
    NotFoundError: 404,
    RefusedError: 409,
    InputError: 422,
    SetupError: 503,
}
_TIMEOUT = 120


class Client:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    @classmethod
    def find(cls) -> "Client":
        """The controller that uses the state directory, or else that of the one running testbed."""
        own = cls(settings.state_dir())
        if own.is_listening():
            return own
        testbeds = [c for c in map(cls, settings.testbeds_dir().glob("*")) if c.is_listening()]
        if len(testbeds) > 1:
            raise InputError("several testbeds are up: run this through `flowhelm testbed exec --testbed ID`")
        return testbeds[0] if testbeds else own

    def is_listening(self) -> bool:
        try:
            self.connect().close()
        except OSError:
            return False
        return True

    def token(self) -> str:
        return (self._state_dir / settings.TOKEN_FILE).read_text().strip()

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path, **query)

    def request(self, method: str, path: str, body: object = None, **query: object) -> Any:
        target = f"{path}?{urlencode({key: value for key, value in query.items() if value is not None})}"
        connection = http.client.HTTPConnection("localhost")
        try:
            connection.sock = self.connect()
            headers = {"Authorization": f"Bearer {self.token()}", "Content-Type": "application/json"}
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            content = response.read()
        except (FileNotFoundError, ConnectionRefusedError):
            raise SetupError(
                f"no controller serves the API from {self._state_dir}: start `ryu-manager "
                "controller_apps.fabric controller_apps.api` or `flowhelm testbed up` as this user"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise SetupError(f"the controller did not answer: {error}") from None
        finally:
            connection.close()
        if response.status < 300:
            return json.loads(content) if content else None
        for error_type, status in HTTP_STATUS.items():
            if status == response.status:
                raise error_type(json.loads(content)["detail"])
        raise SetupError(f"the controller answered {response.status} {response.reason}")

    def connect(self) -> socket.socket:
        with unix_address(self._state_dir / settings.API_SOCKET) as address, socket.socket(socket.AF_UNIX) as attempt:
            attempt.settimeout(_TIMEOUT)
            attempt.connect(address)
            return attempt.dup()
