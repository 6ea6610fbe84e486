import subprocess
import sys

PROGRAM = """
import socket, threading, time
from controller_apps.rate_control.monitor import Pace
from controller_apps.rate_control.shim import pace

class Slow:
    def decide(self, interval):
        asked.set()
        time.sleep(0.5)
        print("answered", flush=True)
        return Pace(100)

asked = threading.Event()
with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as connection:
    with pace(connection, Slow, use_hints=False):
        asked.wait(10)
"""


def test_a_program_exits_only_once_its_policy_has_answered():
    """A thread that the exit catches inside a model aborts the process, although its transfer has succeeded."""
    assert subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stdout == "answered\n"
