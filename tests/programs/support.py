import http.client
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).parents[2] / "examples"


def command(program, *arguments, status=0, **options):
    """Runs one of the installed commands, and checks its exit status."""
    result = subprocess.run(
        [BIN / program, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def http_request(controller, path, token=None, body=None, method=None):
    connection = http.client.HTTPConnection(
        "127.0.0.1", int(re.search(r"API on http://.*:(\d+)/", controller.log())[1])
    )
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    connection.request(method or ("POST" if body else "GET"), path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def shake_hands(port, dpid, secure=lambda plain: plain):
    """As much of OpenFlow 1.3 as it takes to connect a switch without ports."""
    switch = secure(socket.create_connection(("127.0.0.1", port), timeout=10))
    switch.sendall(struct.pack("!BBHI", 4, 0, 8, 1))
    while True:
        _, kind, length, xid = struct.unpack("!BBHI", _receive(switch, 8))
        _receive(switch, length - 8)
        if kind == 5:
            switch.sendall(struct.pack("!BBHIQIBB2xII", 4, 6, 32, xid, dpid, 0, 254, 0, 0, 0))
        elif kind == 18:
            switch.sendall(struct.pack("!BBHIHH4x", 4, 19, 16, xid, 13, 0))
            return switch


def _receive(connection, size):
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data
