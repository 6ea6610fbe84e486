"""What the guest runs: the server at its end of the serial line, or a function that was pickled for it."""

import asyncio
import ctypes
import os
import pickle
import sys
import traceback
import tty
from pathlib import Path

from mininet_scripts.guest.remote import open_reader, open_writer, serve_command
from mininet_scripts.guest.tunnel import Tunnel
from mininet_scripts.sandbox import run_sandboxed

COMMAND_SOCKET = Path("/run/commands.sock")
READY = b"ready\n"
_POWER_OFF = 0x4321FEDC


def serve() -> None:
    """Powers the guest off when the line closes, which it does however the host's end dies."""
    try:
        asyncio.run(_serve())
    except Exception:
        traceback.print_exc()
    ctypes.CDLL(None).reboot(_POWER_OFF)


async def _serve() -> None:
    line = os.open("/dev/tty1", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(line)
    (reader, _), writer = await open_reader(line), await open_writer(os.dup(line))
    await asyncio.start_unix_server(serve_command, COMMAND_SOCKET)
    writer.write(READY)  # What the host sent before the line was raw would have been mangled.
    await Tunnel(reader, writer).run()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        serve()
    else:
        body, options = pickle.loads(Path(sys.argv[1]).read_bytes())
        sys.exit(run_sandboxed(body, **options))
